"""What follows a run's success. Each step is a task that is not listed, so it has a lease, retries and a cancel."""

from typing import Any

import sqlalchemy as sa

from lakeferry.ledger import runs
from lakeferry.ledger.batch import Batch, Found, Reader, all_given, given
from lakeferry.ledger.leases import IS_HELD, UPDATE_TASK, end_attempt, holder
from lakeferry.ledger.records import Claim
from lakeferry.ledger.tables import NOW, tasks
from lakeferry.ledger.tables import runs as run_table
from lakeferry.ledger.tasks import CANCELLED, IS_CANCELLED, in_family, of_run
from lakeferry.model.entity import Entity
from lakeferry.model.names import connection_key
from lakeferry.model.status import Status

NO_PARENT = 0
"""As a task's `parent_no`, it marks such a step."""
_IS_STEP = tasks.c.parent_no == NO_PARENT
_IS_DUE = runs.IS_ACTIVE.where(
    run_table.c.is_planned,
    run_table.c.error.is_(None),
    ~runs.any_task(*runs.UNFINISHED, Status.FAILED, Status.CANCELLED),
    ~runs.any_task(Status.SUCCEEDED).where(_IS_STEP, tasks.c.entity_name == given("entity_name")),
)
_other = tasks.alias("other")
_LAST = sa.select(sa.func.coalesce(sa.func.max(_other.c.task_no), 0)).where(_other.c.run_id == given("run"))
_VALUES: dict[str, sa.ColumnElement[Any]] = {
    "task_no": _LAST.scalar_subquery() + 1,
    "status": sa.case((IS_CANCELLED.correlate(None), Status.CANCELLED.value), else_=Status.PENDING.value),
    "error": sa.case((IS_CANCELLED.correlate(None), CANCELLED)),
    "run_id": run_table.c.run_id,
    "slot_utc": run_table.c.filed_utc,
    **all_given("entity_key", "entity_name", "source_system", "connection_name", "entity"),
    **dict.fromkeys(("parent_no", "turn", "entity_id", "attempts", "failures", "is_chunked"), sa.literal_column("0")),
    "is_logged": sa.literal(1),
}
_ADD = tasks.insert().from_select(
    list(_VALUES), sa.select(*(value.label(name) for name, value in _VALUES.items())).where(runs.THE_RUN)
)
_SUCCEED = UPDATE_TASK.values(status=Status.SUCCEEDED, attempt_id=sa.null(), finished_utc=NOW, error=sa.null())


def add(batch: Batch, run_id: str, step: str, key: str, entity: Entity) -> bool:
    """False unless all of the run's tasks have succeeded, and this step is not among them."""
    named = {"source_system": entity.source_system, "connection_name": connection_key(entity.source_system)}
    batch.require(_IS_DUE, run=run_id, entity_name=step)
    batch.add(_ADD, run=run_id, entity_key=key, entity_name=step, entity=entity.model_dump(mode="json"), **named)
    return batch.send()


def succeed(batch: Batch, claim: Claim) -> None:
    batch.require(IS_HELD, **holder(claim))
    batch.add(_SUCCEED, **holder(claim))
    end_attempt(batch, claim, Status.SUCCEEDED)


def done(reader: Reader, first_run_id: str) -> set[str]:
    query = sa.select(tasks.c.entity_name).where(in_family(first_run_id), _IS_STEP, tasks.c.status == Status.SUCCEEDED)
    return set(reader.scalars(query))


def of(reader: Reader, run_id: str) -> list[Found]:
    return list(reader.execute(sa.select(*tasks.c["entity_name", "status", "error"]).where(of_run(run_id), _IS_STEP)))


def landed(reader: Reader, first_run_id: str) -> list[Found]:
    """By a run and its retries."""
    query = sa.select(*tasks.c["entity_name", "entity_id", "source_system", "slot_utc", "rows_copied", "files"])
    query = query.where(in_family(first_run_id), tasks.c.parent_no.is_(None), tasks.c.status == Status.SUCCEEDED)
    return list(reader.execute(query.where(~tasks.c.is_idle).order_by(tasks.c.entity_id, tasks.c.finished_utc)))
