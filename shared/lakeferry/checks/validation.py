"""Checks entities against the live catalogs, as a run would, and copies nothing."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lakeferry.ledger import entity_state
from lakeferry.ledger.records import EntityState
from lakeferry.loads.base import Extract
from lakeferry.model.errors import LakeferryError
from lakeferry.results import Finding
from lakeferry.runs import resuming
from lakeferry.runs.entities import Entities
from lakeferry.runs.services import Services
from lakeferry.targets.base import Target


def validate(services: Services, group: int | None) -> Iterator[Finding]:
    listed = Entities(services).entities(group)
    states = services.control.read(entity_state.states, [each.key for each in listed if each.key])
    unreachable: dict[str, str] = {}
    for each in listed:
        finding = Finding(
            each.name, each.entity_id, [each.error] if each.error else [], [each.own_row] if each.own_row else []
        )
        if each.entity and each.key and not each.own_row:
            with _noted(finding):
                _check(
                    services, services.target(each.entity), states.get(each.key, EntityState()), finding, unreachable
                )
        yield finding


@contextmanager
def _noted(finding: Finding) -> Iterator[None]:
    try:
        yield
    except LakeferryError as error:
        if str(error) not in finding.problems:
            finding.problems.append(str(error))


def _check(
    services: Services, target: Target, known: EntityState, finding: Finding, unreachable: dict[str, str]
) -> None:
    entity, position = target.entity, None
    with _noted(finding):
        services.settings.schedule(entity.load_group)
    with _noted(finding):
        position = resuming.position(target, known)
    connection = services.settings.connection(entity.source_system)
    if connection.setting in unreachable:
        raise LakeferryError(unreachable[connection.setting])
    with ExitStack() as stack:
        try:
            source = stack.enter_context(services.pool.reading(connection))
        except LakeferryError as error:
            unreachable[connection.setting] = str(error)
            raise
        extract = Extract(
            resuming.selected(services, target, source, None, known.spilled),
            mode="baseline" if target.load.is_incremental else "full",
        )
        with _noted(finding):
            extract.selection.key()
        with _noted(finding):
            extract = target.load.check(extract.selection, position)
        finding.notes.extend([*(note.text for note in extract.notes), *target.check(extract)])
