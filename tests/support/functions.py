"""Plays the Functions host: indexes function_app.py as the runtime does, and calls what it registered."""

import asyncio
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import azure.functions as func
import grpc
from azure.durable_functions.internal.serialization import DEFAULT_FUNCTIONS_DATA_CONVERTER
from azure.functions.timer import TimerRequest
from azure_functions_runtime import functions, loader
from azure_functions_runtime.bindings.meta import load_binding_registry
from durabletask.client import TaskHubGrpcClient
from durabletask.internal.orchestrator_service_pb2_grpc import add_TaskHubSidecarServiceServicer_to_server

from lakeferry.durable import local_host
from support.servers import ROOT, wait_until


def index():
    """The functions by name. This raises for anything that the host's indexing would reject."""
    for name in [name for name in sys.modules if name.split(".")[0] in ("function_app", "orchestrators")]:
        del sys.modules[name]
    load_binding_registry()
    indexed = loader.index_function_app(str(ROOT / "function_app.py"))
    # The host supplies its protobuf classes; indexing only fills them in.
    protos = mock.Mock(BindingInfo=type("BindingInfo", (SimpleNamespace,), {"in": 0, "out": 1, "inout": 2}))
    loader.process_indexed_function(protos, functions.Registry(), indexed, str(ROOT))
    return {function.get_function_name(): function for function in indexed}


def trigger(function):
    return json.loads(
        function.get_raw_bindings()[[each.type.endswith("Trigger") for each in function.get_bindings()].index(True)]
    )


def client_binding(address):
    return json.dumps(
        {"taskHubName": "tests", "rpcBaseUrl": address, "httpBaseUrl": "http://127.0.0.1/runtime"}
        | {"requiredQueryStringParameters": "code=the-system-key"}
    )


class Host:
    def __init__(self, registered, address, client):
        self.functions, self.client = registered, client
        self._binding = client_binding(address)

    def _call(self, name, **arguments):
        async def invoke():
            result = self.functions[name].get_user_function()(client=self._binding, **arguments)
            return await result if asyncio.iscoroutine(result) else result

        # The browser's driver has a loop of its own on this thread.
        with ThreadPoolExecutor(1) as apart:
            return apart.submit(asyncio.run, invoke()).result()

    def fire(self, name):
        self._call(name, timer=TimerRequest(past_due=False))

    def http(self, method, path, body=None, headers=()):
        content = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        request = func.HttpRequest(
            method, f"https://app.test{path}", headers={"Host": "app.test", **dict(headers)}, body=content
        )
        response = self._call("api", req=request)
        assert "the-system-key" not in f"{dict(response.headers)}{response.get_body()}"
        return response

    def get(self, path):
        return json.loads(self.http("GET", path).get_body())

    def finished(self, run_id):
        wait_until(lambda: self.client.get_orchestration_state(run_id))
        self.client.wait_for_orchestration_completion(run_id, timeout=120)
        return self.get(f"/api/runs/{run_id}")

    def run(self, group, body=None):
        response = self.http("POST", f"/api/groups/{group}/runs", body)
        assert response.status_code == 202, response.get_body()
        return self.finished(response.headers["Location"].removeprefix("/api/runs/"))


def _as_activity(name, function):
    def activity(_, order):
        return function.get_user_function()(**{trigger(function)["name"]: order})

    activity.__name__ = name
    return activity


@contextmanager
def functions_host():
    registered = index()
    kinds = {name: trigger(function)["type"] for name, function in registered.items()}
    orchestrators = [
        registered[name].get_user_function().orchestrator_function
        for name in kinds
        if kinds[name] == "orchestrationTrigger"
    ]
    activities = [_as_activity(name, registered[name]) for name in kinds if kinds[name] == "activityTrigger"]
    with (
        backend() as address,
        local_host.worker(
            orchestrators, activities, host_address=address, data_converter=DEFAULT_FUNCTIONS_DATA_CONVERTER
        ),
        TaskHubGrpcClient(host_address=address) as client,
    ):
        yield Host(registered, address, client)


@contextmanager
def backend():
    """Behind a socket, as the Functions host is. Its own `start` would listen on every interface."""
    with tempfile.TemporaryDirectory() as private:
        hub, server = local_host.Backend(), grpc.server(ThreadPoolExecutor(16))
        add_TaskHubSidecarServiceServicer_to_server(hub, server)
        server.add_insecure_port(f"unix:{private}/hub")
        server.start()
        try:
            yield f"unix:{private}/hub"
        finally:
            hub.stop()
            server.stop(None)
