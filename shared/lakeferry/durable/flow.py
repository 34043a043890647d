"""The orchestrators. They are replayed, so they only decide; the ledger holds the work and the steps do it.

Changing the order of their calls strands the runs in flight.
"""

from collections.abc import Generator
from datetime import datetime, timedelta
from typing import Any

from durabletask import task

from lakeferry.config.settings import Settings
from lakeferry.model.backoff import back_off

Message = dict[str, Any]
Flow = Generator[task.Task[Any], Any, Any]

# Every wake-up replays the whole history, so a lane starts a new one after this many steps.
_STEPS_PER_HISTORY = 20
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# Each step is the run's heartbeat, so a lane that waits must come back well within the lease.
_PAUSES_PER_LEASE = 4


def order_for(settings: Settings, run_id: str, firing: tuple[int, datetime] | None = None) -> Message:
    """The input of `run_group`. A timer's firing is admitted by the first step, where it can be retried."""
    order: Message = {
        "run_id": run_id,
        "retries": settings.retries,
        "retry_seconds": settings.retry_seconds,
        "pause": min(_LONGEST_PAUSE, settings.lease_seconds / _PAUSES_PER_LEASE),
    }
    return order | {"group": firing[0], "slot": firing[1].isoformat()} if firing else order


def run_group(context: task.OrchestrationContext, order: Message) -> Flow:
    rounds = order.get("rounds", 0)
    reply = yield from _step(context, "start_run", order)
    if reply["next"] != "wait":
        broken = reply.get("error")
        lanes: list[task.Task[Any]] = [
            context.call_sub_orchestrator(run_lane, input=order, instance_id=f"{order['run_id']}.{rounds}.{number}")
            for number in range(reply.get("lanes", 0))
        ]
        if lanes:
            errors = yield task.when_all(lanes)
            # The lanes that are left share the work of one that gives up.
            broken = errors[0] if all(errors) else None
        reply = yield from _step(context, "finish_run", order | {"broken": broken})
        if reply["next"] != "wait":
            return reply.get("error") or (yield from _follow(context, order, reply.get("followers", [])))
    yield _pause(context, order, rounds)
    context.continue_as_new(order | {"rounds": rounds + 1})
    return None


def _follow(context: task.OrchestrationContext, order: Message, run_ids: list[str]) -> Flow:
    """Runs the groups that come after this one, and returns the first error that kept one from being closed."""
    shared = {name: order[name] for name in ("retries", "retry_seconds", "pause")}
    runs: list[task.Task[Any]] = [
        context.call_sub_orchestrator(run_group, input=shared | {"run_id": each}, instance_id=each) for each in run_ids
    ]
    errors = (yield task.when_all(runs)) if runs else []
    return next(filter(None, errors), None)


def run_lane(context: task.OrchestrationContext, order: Message) -> Flow:
    """Returns None when no work is left for it, or the error that made it give up."""
    waits = order.get("waits", 0)
    for _ in range(_STEPS_PER_HISTORY):
        reply = yield from _step(context, "load_entity", order)
        if reply["next"] == "again":
            waits = 0
        elif reply["next"] == "wait":
            yield _pause(context, order, waits)
            waits += 1
        else:
            return reply.get("error")
    context.continue_as_new(order | {"waits": waits})
    return None


def run_echo(context: task.OrchestrationContext, order: Message) -> Flow:
    """For `doctor --deep`."""
    return (yield context.call_activity("echo", input=order))


def _pause(context: task.OrchestrationContext, order: Message, earlier: int) -> task.Task[Any]:
    return context.create_timer(timedelta(seconds=min(_SHORTEST_PAUSE * 1.3 ** min(earlier, 20), order["pause"])))


def _step(context: task.OrchestrationContext, name: str, order: Message) -> Flow:
    """Calls an activity until it has no transient fault, or no try left."""
    failures = 0
    while True:
        is_last_try = failures >= order["retries"]
        try:
            reply = yield context.call_activity(name, input=order | {"is_last_try": is_last_try})
        except task.TaskFailedError as error:
            reply = {"next": "retry", "error": f"The host ended the step {name}: {error.details.error_type}."}
        if reply["next"] != "retry" or is_last_try:
            return reply
        failures += 1
        yield context.create_timer(timedelta(seconds=back_off(failures, order["retry_seconds"])))


ORCHESTRATORS = (run_group, run_lane, run_echo)
