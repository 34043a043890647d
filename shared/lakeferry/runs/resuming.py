"""Where an entity's load starts: its query, and the checkpoint that its last load left."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from typing import Any, TypeVar

from lakeferry.config.schedule import Window
from lakeferry.engines.base import Engine
from lakeferry.ledger import entity_state
from lakeferry.ledger.records import Claim, EntityState
from lakeferry.loads.base import Extract, ReadBack
from lakeferry.loads.landed_hashes import PAGE_BYTES, LandedHashes
from lakeferry.loads.selection import Selection, select
from lakeferry.model.columns import Spill
from lakeferry.model.errors import LakeferryError, NotFound
from lakeferry.model.names import connection_key
from lakeferry.runs.entities import Entities
from lakeferry.runs.services import Services
from lakeferry.targets.base import Target

Result = TypeVar("Result")


def selected(
    services: Services, target: Target, source: Engine, window: Window | None, spilled: Collection[str]
) -> Selection:
    """`spilled` names the columns that have had a value which their type cannot hold."""
    entity = target.entity
    bounds = vars(window or Window.empty())
    bounds = bounds | {f"local_{name}": target.schedule.local_bound(each) for name, each in bounds.items()}
    selection = select(source, entity, bounds, lambda: Entities(services).loaded_beside(entity))
    readers = services.settings.readers(entity.source_system, entity.options.readers)
    return spilling(target, replace(selection.shaped(partial(target.taken, source)), readers=readers), spilled)


def spilling(target: Target, selection: Selection, names: Collection[str]) -> Selection:
    return selection.shaped(lambda each: each.spilling() if each.name in names and target.keeps_companions else each)


def as_values_need(target: Target, spilled: Iterable[str], read: Callable[[set[str]], Result]) -> Result:
    """Starts a read again whenever it meets a column that must spill. The entity's state then remembers those."""
    names = set(spilled)
    while True:
        try:
            return read(names)
        except Spill as spill:
            if spill.column.name in names or not target.keeps_companions:
                raise
            names.add(spill.column.name)


def basis(target: Target) -> dict[str, str | None]:
    """What a checkpoint is good for."""
    entity = target.entity
    own = {"source": f"{connection_key(entity.source_system)}: {entity.name}".casefold(), "target": target.key}
    return (
        own
        | target.basis()
        | {"load_type": entity.load_type, "filter_clause": entity.filter_clause}
        | target.load.basis()
    )


def position(target: Target, known: EntityState) -> dict[str, Any] | None:
    """None before the first load. A checkpoint that was taken for another row is refused."""
    entity, checkpoint = target.entity, known.checkpoint
    if not target.load.is_incremental:
        return None
    if not checkpoint and entity.checkpoint_key:
        checkpoint = target.around.control.read(entity_state.named_checkpoint, entity.checkpoint_key)
    if not checkpoint:
        return None
    if changed := [name for name, value in basis(target).items() if checkpoint.basis.get(name, value) != value]:
        raise LakeferryError(
            f"The entity's {' and '.join(changed)} changed since its checkpoint was taken. Change that back, "
            f"or start over with: lakeferry reset {entity.label}"
        )
    return checkpoint.position


def landed_hashes(target: Target, known: EntityState, first_page: bytes | None = None) -> LandedHashes:
    def pages(set_id: str) -> Iterator[bytes]:
        for number in count():
            page = None if number else first_page
            page = page or target.around.control.patient.read(entity_state.hash_page, target.key, set_id, number) or b""
            if page:
                yield page
            if len(page) < PAGE_BYTES:
                return

    checkpoint = known.checkpoint
    return LandedHashes(pages(checkpoint.seen_id) if checkpoint and checkpoint.seen_id else None)


def is_sweep_due(target: Target, claim: Claim) -> bool:
    if (hours := target.load.sweep_hours) is None:
        return False
    # A nightly run must not miss its sweep for being a few minutes earlier than last night.
    is_recent = claim.state.swept_at and timedelta() <= claim.now - claim.state.swept_at < timedelta(hours=0.95 * hours)
    return claim.must_sweep or bool(hours and not is_recent)


@contextmanager
def landed(target: Target, known: EntityState, selection: Selection) -> Iterator[ReadBack]:
    """Nothing where a consumer has taken the target away."""
    with ExitStack() as opened:
        try:
            found = target.read_back(Extract(selection, mode="increment"), known, opened)
        except NotFound:
            if target.entity.options.on_missing_target != "continue":
                raise
            found = ReadBack([])
        yield found
