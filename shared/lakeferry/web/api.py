"""The routes. No request can carry SQL, a path or a connection: only numbers, names and dates."""

import datetime
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.exceptions import HTTPException

from lakeferry import Project, Run
from lakeferry.checks import deep
from lakeferry.checks.deep import Echo
from lakeferry.checks.doctor import Check, as_json, examine
from lakeferry.durable.driver import Driver
from lakeferry.model import events
from lakeferry.model.errors import GroupBusy, LakeferryError, NotFound, Refused, TransientError, brief
from lakeferry.runs.finish import finish_run
from lakeferry.runs.services import Services
from lakeferry.web.pages import View, render

Launch = Callable[[str], None]
_STATUS_CODES = ((GroupBusy, 409), (NotFound, 404), (Refused, 400), (TransientError, 503), (LakeferryError, 500))


class RunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    entities: list[str | int] | None = Field(
        None, min_length=1, description="SCHEMA.TABLE or entity_id; all if absent."
    )
    date: datetime.date | None = Field(None, description="A past date to load.")
    force: bool = Field(False, description="With date: also run full loads to the lake.")
    sweep: bool = Field(False, description="Sweep each watermark load, even if that is not due.")


async def _run_request(request: Request) -> RunRequest:
    """The body is JSON whatever its Content-Type says. Ignoring it would load more than was asked."""
    try:
        return RunRequest.model_validate_json((await request.body()).strip() or b"{}")
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from error


class _Launched(Driver):
    """Hands a run to the host, and does not wait for it."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def drive(self, services: Services, admit: Callable[[], str]) -> str:
        run_id = admit()
        try:
            self._launch(run_id)
        except Exception as error:
            reason = f"The orchestration could not be started. {events.classified(error)}"
            finish_run(services, run_id, reason, is_last_try=True)
            raise TransientError(reason) from error
        return run_id


def _without_query(request: Request) -> None:
    """Ignoring one would load more than was asked. `code` is the function key."""
    if request.method == "POST" and (unknown := sorted(request.query_params.keys() - {"code"})):
        raise Refused(f"A POST takes no {brief(unknown[0])} in its query. Give a run's options in its JSON body.")


def create_api(services: Callable[[], Services], launch: Launch | None = None, echo: Echo | None = None) -> FastAPI:
    """Without `launch` and `echo`, each request brings its own in its state."""
    api = FastAPI(
        title="lakeferry",
        version="1",
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(_without_query)],
    )
    for kind in (LakeferryError, RequestValidationError, HTTPException):
        api.add_exception_handler(kind, _problem)

    def accepted(run: Run) -> Response:
        return JSONResponse({"run_id": run.run_id, "status": run.status}, 202, {"Location": f"/api/runs/{run.run_id}"})

    def launching(request: Request) -> Project:
        return Project(services(), _Launched(launch or request.state.launch))

    body = {"requestBody": {"content": {"application/json": {"schema": RunRequest.model_json_schema()}}}}

    @api.post("/api/groups/{group}/runs", status_code=202, openapi_extra=body)
    def start_run(group: int, request: Request, asked: Annotated[RunRequest, Depends(_run_request)]) -> Response:
        """Starts a run. 409 while another run of the group is alive."""
        return accepted(launching(request).run(group, asked.entities or (), asked.date, asked.force, asked.sweep))

    @api.get("/api/runs")
    def list_runs(
        group: Annotated[int | None, Query(ge=0, le=255)] = None,
        offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> dict[str, Any]:
        """The runs, newest first. `next` is the following page's address."""
        found = Project(services()).status(group=group, offset=offset, limit=limit + 1)
        following = f"/api/runs?offset={offset + limit}&limit={limit}" + ("" if group is None else f"&group={group}")
        return {"runs": [each.as_json() for each in found[:limit]], "next": following if found[limit:] else None}

    @api.get("/api/runs/{run_id}")
    def get_run(run_id: str) -> Response:
        """One run with its entities."""
        return JSONResponse(Project(services()).status(run_id).as_json())

    @api.post("/api/runs/{run_id}/retry", status_code=202)
    def retry_run(run_id: str, request: Request) -> Response:
        """Starts a run that redoes what did not succeed."""
        return accepted(launching(request).retry(run_id))

    @api.post("/api/runs/{run_id}/cancel", status_code=202)
    def cancel(run_id: str) -> Response:
        """Stops a run. It is Cancelled once its copies have stopped."""
        return accepted(Project(services()).cancel(run_id, wait=False))

    @api.get("/api/health")
    def health() -> Response:
        """The checks of `lakeferry doctor`. 503 if one fails."""
        return _health(examine(services))

    @api.post("/api/health")
    def deep_health(request: Request) -> Response:
        """The checks of `lakeferry doctor --deep`. 503 if one fails."""
        return _health(examine(services, partial(deep.trials, echo=echo or request.state.echo)))

    @api.get("/api/ui")
    def page(view: Annotated[View, Query()]) -> Response:
        """The status page."""
        return render(services, view)

    @api.get("/", include_in_schema=False)
    @api.get("/api", include_in_schema=False)
    @api.get("/api/", include_in_schema=False)
    def root(request: Request) -> Response:
        # The query may hold the function key.
        return RedirectResponse("/api/ui" + (f"?{request.url.query}" if request.url.query else ""))

    return api


def _health(checks: list[Check]) -> Response:
    found = as_json(checks)
    return JSONResponse(found, 200 if found["ok"] else 503)


def _problem(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        problems = (f"{'.'.join(map(str, each['loc'])) or 'body'}: {each['msg']}." for each in error.errors())
        error = Refused(" ".join(problems))
    status = next(code for kind, code in _STATUS_CODES if isinstance(error, kind))
    return JSONResponse(
        {"error": str(error)} | ({"run_id": error.run_id} if isinstance(error, GroupBusy) else {}), status
    )
