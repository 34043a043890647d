"""Each entity's and group's record of health, and the runs that have yet to be folded into those."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from lakeferry.ledger.batch import Batch, Found, Reader, json_rows
from lakeferry.ledger.runs import RUNS, THESE_RUNS, Run
from lakeferry.ledger.tables import NOW, health, runs, tasks

_these = json_rows("these_records", *health.c["health_id", "record"])
_IS_GIVEN = health.c.health_id == _these.c.health_id
_CREATE = health.insert().from_select(["health_id"], sa.select(_these.c.health_id).where(~sa.exists().where(_IS_GIVEN)))
_STORE = health.update().where(_IS_GIVEN).values(record=_these.c.record)
_DROP_EMPTY = health.delete().where(
    health.c.health_id.in_(sa.select(_these.c.health_id).where(_these.c.record.is_(None)))
)
_ACKNOWLEDGE = health.update().where(health.c.health_id.in_(sa.select(_these.c.health_id))).values(seen_utc=NOW)
_MARK_FOLDED = runs.update().where(runs.c.run_id.in_(THESE_RUNS), ~runs.c.is_folded).values(is_folded=True)
_TASKS = sa.select(
    *tasks.c["run_id", "entity_id", "entity_name", "entity_key", "source_system", "label", "slot_utc", "status"],
    *tasks.c["is_blocked", "is_idle", "rows_copied", "finished_utc", "notes", "error"],
    sa.case((tasks.c.reading.is_(None), 0), else_=1).label("is_windowed"),
).where(tasks.c.parent_no.is_(None))


class Ledger(NamedTuple):
    runs: list[Run]
    """Those not yet folded, oldest first. Every active run is among them."""
    tasks: dict[str, list[Found]]
    records: dict[str, dict[str, Any]]
    seen: dict[str, datetime]
    """When each was last acknowledged."""


def read(reader: Reader, group: int | None = None) -> Ledger:
    """Three queries. The runs come first: one that is folded meanwhile is then met twice, which does no harm."""
    which = [~runs.c.is_folded, *([] if group is None else [runs.c.load_group == group])]
    unfolded = sorted(reader.execute(RUNS.where(*which)), key=lambda run: run.created_utc)
    found = defaultdict(list)
    # The last thousand keep the query within every server's limit.
    ids = [run.run_id for run in unfolded if run.is_planned][-1000:]
    for task in reader.execute(_TASKS.where(tasks.c.run_id.in_(ids)).order_by(tasks.c.task_no)):
        found[task.run_id].append(task)
    stored = reader.execute(sa.select(health)).all()
    records = {row.health_id: row.record for row in stored if row.record}
    return Ledger(unfolded, found, records, {row.health_id: row.seen_utc for row in stored if row.seen_utc})


def store(batch: Batch, run_ids: Collection[str], records: Mapping[str, dict[str, Any] | None]) -> None:
    """Refused if those runs have been folded meanwhile. None drops a record."""
    batch.require(_MARK_FOLDED, these_runs=[{"run_id": each} for each in run_ids])
    for statement in (_CREATE, _STORE, _DROP_EMPTY):
        batch.add(statement, these_records=[{"health_id": key, "record": each} for key, each in records.items()])


def acknowledge(batch: Batch, health_ids: Collection[str]) -> None:
    for statement in (_CREATE, _ACKNOWLEDGE):
        batch.add(statement, these_records=[{"health_id": each} for each in health_ids])
