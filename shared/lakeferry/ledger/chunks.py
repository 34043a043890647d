"""The tasks into which an entity with `chunk_rows` is split."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from lakeferry.ledger.batch import Batch, all_given, given, json_rows
from lakeferry.ledger.leases import THE_TASK, UPDATE_TASK, end_attempt, holder, require_held
from lakeferry.ledger.records import Claim
from lakeferry.ledger.tables import NOW, attempts, tasks
from lakeferry.ledger.tasks import in_family
from lakeferry.model.entity import Entity
from lakeferry.model.record import Chunk
from lakeferry.model.status import Status

_INHERITED = (
    *("run_id", "turn", "entity_id", "entity_key", "entity_name", "source_system", "connection_name"),
    *("entity", "slot_utc", "reading"),
)
_new = json_rows("new_chunks", *tasks.c["task_no", "chunk", "schema_id", "status"])
_numbers = sa.union_all(
    *(
        sa.select(sa.func.max(each.c.task_no).label("last_no")).where(each.c.run_id == given("run"))
        for each in (tasks.alias("other"), attempts)
    )
).subquery()
_VALUES = dict(_new.c.items()) | {
    **{name: tasks.c[name] for name in _INHERITED},
    **dict.fromkeys(("attempts", "failures", "is_chunked"), sa.literal_column("0")),
    "task_no": sa.select(sa.func.max(_numbers.c.last_no)).scalar_subquery() + _new.c.task_no,
    "parent_no": tasks.c.task_no,
    "is_logged": sa.literal(1),
}
_INSERT = tasks.insert().from_select(
    list(_VALUES), sa.select(*(value.label(name) for name, value in _VALUES.items())).where(*THE_TASK)
)
_ITS_CHUNKS = (tasks.c.run_id == given("run"), tasks.c.parent_no == given("task"))
_PARTS = sa.select(tasks.c.chunk, tasks.c.schema_id).where(*_ITS_CHUNKS).order_by(tasks.c.task_no)
_DELETE = tasks.delete().where(*_ITS_CHUNKS)
_SPLIT = UPDATE_TASK.values(status=Status.SPLIT, attempt_id=sa.null())
_STAGE = UPDATE_TASK.values(
    status=Status.SUCCEEDED,
    attempt_id=sa.null(),
    finished_utc=NOW,
    error=sa.null(),
    **all_given("chunk", "schema_id", "rows_so_far"),
)


class Part(NamedTuple):
    chunk: Chunk
    schema_id: str | None = None


def _parts(batch: Batch, run_id: str, parent_no: int) -> list[Part]:
    found = batch.fetch(_PARTS, run=run_id, task=parent_no)
    return [Part(Chunk.model_validate(chunk), schema_id) for chunk, schema_id in found]


def parts_so_far(batch: Batch, claim: Claim) -> list[Part]:
    """The task's own chunks; else, in a retry, those of the last try at the same row and slot."""
    if (own := _parts(batch, claim.run_id, claim.task_no)) or not claim.retry_of:
        return own
    same = (tasks.c.entity_key == claim.entity_key, tasks.c.slot_utc == claim.slot, tasks.c.parent_no.is_(None))
    query = sa.select(tasks).where(in_family(claim.retry_of), tasks.c.run_id != claim.run_id, *same)
    last = batch.reader.execute(query.order_by(tasks.c.finished_utc.desc()).limit(1)).first()
    if not last or not last.entity:
        return []
    earlier = Entity.model_validate(last.entity)
    # A longer deadline is the usual cure for a failed chunk, and changes no row.
    options = earlier.options.model_copy(update={"timeout": claim.entity.options.timeout})
    unchanged = earlier.model_copy(update={"options": options}) == claim.entity
    return _parts(batch, last.run_id, last.task_no) if unchanged else []


def split(batch: Batch, claim: Claim, parts: Sequence[Part]) -> None:
    """Replaces the task's chunks. Those not staged yet are there for any lane to take."""
    rows = [
        {"task_no": number, "chunk": chunk.model_dump(mode="json"), "schema_id": schema_id}
        | {"status": Status.SUCCEEDED if chunk.staged else Status.PENDING}
        for number, (chunk, schema_id) in enumerate(parts, 1)
    ]
    require_held(batch, claim)
    for statement in (_DELETE, _INSERT, _SPLIT):
        batch.add(statement, **holder(claim), new_chunks=rows)
    end_attempt(batch, claim, Status.SUCCEEDED)


def stage(batch: Batch, claim: Claim, part: Part, rows: int | None = None) -> None:
    """Records a chunk's staged file, which then outlives its attempt."""
    require_held(batch, claim)
    batch.add(
        _STAGE, **holder(claim), chunk=part.chunk.model_dump(mode="json"), schema_id=part.schema_id, rows_so_far=rows
    )
    end_attempt(batch, claim, Status.STAGED)
