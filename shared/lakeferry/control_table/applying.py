"""Makes the control table match a list of rows. Rows are matched by source, so their ids last."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from lakeferry.control_table.checking import destination
from lakeferry.control_table.csv_file import COLUMNS, masked, tidied
from lakeferry.control_table.order import Node, Order
from lakeferry.control_table.own_columns import OwnColumns
from lakeferry.control_table.rows import Row, ingest_control, read_rows
from lakeferry.ledger.tables import lock
from lakeferry.model.entity import Entity
from lakeferry.model.errors import LakeferryError, Refused, brief
from lakeferry.model.names import connection_wildcard

_KINDS = {"load_type": "full", "target_type": "parquet"}


@dataclass
class Difference:
    added: list[Row] = field(default_factory=list)
    changed: list[tuple[Row, Row]] = field(default_factory=list)
    """The stored row, and the values that it is to take."""
    missing: list[Row] = field(default_factory=list)
    """Enabled rows that the file lacks, of the connections that it names."""
    unchanged: int = 0


def _source(row: Row) -> tuple[str, ...]:
    cells = tidied(row)
    system = connection_wildcard(cells["source_system"] or "")
    return tuple(str(part).casefold() for part in (system, cells["source_schema"], cells["source_table"]))


def _identity(row: Row) -> tuple[str, ...]:
    return *_source(row), destination(tidied(row)).casefold()


def _options(row: Row) -> dict[str, Any]:
    with suppress(ValueError):
        return found if isinstance(found := json.loads(row["options"] or "{}"), dict) else {}
    return {}


def check_distinct(numbered: Sequence[tuple[int, Row]]) -> None:
    first_line: dict[tuple[str, ...], int] = {}
    for line, row in numbered:
        target = (*_identity(row), str(_options(row).get("path") or ""))
        if row["is_enabled"] and first_line.setdefault(target, line) != line:
            raise Refused(
                f"Line {line} has the same source and target as line {first_line[target]}. Nothing was changed."
            )


def _changes(stored: Row, wanted: Row) -> Row:
    def meaning(row: Row, name: str) -> Any:
        if name == "options":
            with suppress(ValueError):
                return json.loads(row[name] or "{}")
        if name in _KINDS:
            return str(row[name] or _KINDS[name]).lower()
        return row[name]

    own = [name for name in wanted if name not in COLUMNS]
    current = tidied(stored, own)
    # A cell that was masked on export stays as it is.
    return {
        name: wanted[name]
        for name in wanted
        if meaning(wanted, name) not in (meaning(current, name), meaning(masked(current), name))
    }


def compare(stored: Sequence[Row], wanted: Sequence[Row]) -> Difference:
    candidates: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in stored:
        candidates[_source(row)].append(row)
    difference, unmatched = Difference(), list(wanted)
    # A table may have several rows. Exact twins are paired first, and then those with the same target.
    rounds: list[Callable[[Row, Row], bool]] = [
        lambda old, new: not _changes(old, new),
        lambda old, new: _identity(old) == _identity(new),
        lambda old, new: True,
    ]
    for is_its in rounds:
        left, unmatched = unmatched, []
        for row in left:
            fitting = [each for each in candidates[_source(row)] if is_its(each, row)]
            if not fitting:
                unmatched.append(row)
                continue
            closest = min(fitting, key=lambda each: len(_changes(each, row)))
            candidates[_source(row)].remove(closest)
            if changes := _changes(closest, row):
                difference.changed.append((closest, changes))
            else:
                difference.unchanged += 1
    difference.added, systems = unmatched, {_source(row)[0] for row in wanted}
    difference.missing = [
        row for source, left in candidates.items() for row in left if row["is_enabled"] and source[0] in systems
    ]
    return difference


def check_order(stored: Sequence[Row], difference: Difference, disable_missing: bool) -> None:
    """Of the table as it would be."""
    changes = {row["entity_id"]: values for row, values in difference.changed}
    changes |= {row["entity_id"]: {"is_enabled": False} for row in difference.missing if disable_missing}
    rows = [row | changes.get(row["entity_id"], {}) for row in stored]
    rows += [row | {"entity_id": -number} for number, row in enumerate(difference.added, 1)]
    nodes = []
    for row in rows:
        with suppress(LakeferryError):
            each = Entity.from_row(row)
            node = Node(
                each.entity_id,
                each.load_group,
                each.source_system,
                each.name,
                each.name,
                each.options.after,
                each.is_wildcard,
            )
            # Which tables a wildcard has is not known here. `validate` finds a cycle through one.
            nodes += [node] if row["is_enabled"] and not each.is_wildcard else []
    if cycles := dict.fromkeys(Order(nodes).cycles.values()):
        raise Refused(f"{' '.join(cycles)} Nothing was changed.")


def apply(transaction: sa.Connection, wanted: Sequence[Row], disable_missing: bool, own: OwnColumns) -> None:
    # Two at once would both add the same rows. Runs take turns on the lock's other row.
    transaction.execute(lock.update().where(lock.c.lock_id == 2).values(lock_id=2))
    stored = own.on(read_rows(transaction))
    difference, table = compare(stored, wanted), ingest_control.to_metadata(sa.MetaData())
    for name in own.names:
        table.append_column(sa.Column(name))
    # Where no row leaves its kind empty, the column may be the user's own, and take no NULL.
    spelled = {name: kind for name, kind in _KINDS.items() if stored and all(row[name] for row in stored)}

    def cells(values: Row) -> Row:
        return {name: spelled.get(name) if cell is None else own.stored(name, cell) for name, cell in values.items()}

    disabled = [(row, {"is_enabled": False}) for row in difference.missing if disable_missing]
    for row, values in (*difference.changed, *disabled):
        transaction.execute(table.update().where(table.c.entity_id == row["entity_id"]).values(cells(values)))
    # A column of the user's that a new row leaves empty takes its default.
    added = (
        {name: cell for name, cell in cells(row).items() if name in COLUMNS or cell is not None}
        for row in difference.added
    )
    for _, alike in groupby(added, key=list):
        transaction.execute(table.insert(), list(alike))
    # A varchar column turns what its code page lacks into other characters, with no error.
    left = compare(read_rows(transaction), list(map(tidied, wanted)))
    for row in (*left.added, *(values for _, values in left.changed)):
        suspects = ", ".join(f"{name} {brief(cell)}" for name, cell in row.items() if not str(cell).isascii())
        raise Refused(f"The control table cannot hold {suspects or 'a row'} as it is written. Nothing was changed.")
