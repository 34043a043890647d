"""Where a watermark load may start next time: its floor, below which no row can still arrive."""

from datetime import datetime, timedelta
from typing import Any

import pyarrow.compute as pc

from lakeferry.engines.base import ordered
from lakeferry.loads.open_transactions import still_open
from lakeferry.loads.selection import Selection
from lakeferry.model import clock
from lakeferry.model.columns import Column, Kind
from lakeferry.model.sql import Sql, over
from lakeferry.model.values import as_text

Floor = int | datetime | str | None
"""A text is one of the column's own values, for a column that only the server can put in order."""
TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT)
OVERLAP_NUMBERS = 10_000
_FEWEST_ROWS = 100


def scale_of(column: Column) -> str | None:
    """None for a column that cannot be a watermark."""
    if column.kind in TIMES or column.native == "rowversion":
        return "time" if column.kind in TIMES else "rowversion"
    if column.kind is Kind.INTEGER or (column.kind is Kind.DECIMAL and column.scale == 0):
        return "number"
    return "value" if column.kind in (Kind.DECIMAL, Kind.FLOAT, Kind.TEXT) else None


def parsed(column: Column, floor: int | str | None) -> Floor:
    return datetime.fromisoformat(floor) if isinstance(floor, str) and column.kind in TIMES else floor


def stored(floor: Floor) -> int | str | None:
    return floor.isoformat(" ") if isinstance(floor, datetime) else floor


def compared(selection: Selection, column: Column, operator: str, bound: Floor) -> Sql:
    """`bound` is a floor, or one of the column's values as text."""
    source = selection.source
    if bound is None:
        return Sql(f"{source.comparable(column)} IS NOT NULL")
    if isinstance(bound, str) and scale_of(column) != "number":
        return f"{source.comparable(column)} {operator} " + source.parameter(column, bound)
    return f"{source.comparable(column)} {operator} " + source.watermark(
        int(bound) if isinstance(bound, str) else bound
    )


def from_floor(selection: Selection, column: Column, floor: Floor) -> Sql | None:
    if floor is None:
        return None
    is_null = f" OR {selection.source.comparable(column)} IS NULL" if column.nullable else ""
    return "(" + compared(selection, column, ">=", floor) + f"{is_null})"


def advance(selection: Selection, column: Column, position: dict[str, Any], now: datetime) -> dict[str, Any]:
    """The position's next `watermark`, `floor` and `waits`. `now` is on the column's own clock."""
    floor = parsed(column, position.get("floor"))
    top, proposed = (_by_time if column.kind in TIMES else _by_rows)(selection, column, floor, now)
    waits = None
    if _higher(floor, proposed) != floor and (found := still_open(selection)):
        # A first load has no floor to stay at. For a time, the oldest start will do, if every start is known.
        goes_by_start = floor is None and column.kind in TIMES and all(each.seconds is not None for each in found)
        if not goes_by_start and (writers := sorted(each.name for each in found if each.may_have_written)):
            # A writer's rows may lie anywhere above the old floor. The new one is good once those writers have ended.
            waits, earlier = {"floor": stored(proposed), "for": writers}, position.get("waits")
            if earlier and {each.name for each in found} & set(earlier["for"]):
                waits, earlier = earlier, None
            proposed = parsed(column, earlier and earlier["floor"])
        if isinstance(proposed, datetime):
            began = now - timedelta(seconds=max(each.seconds or 0 for each in found))
            proposed = min(proposed, _less_overlap(selection, column, began) or datetime.min)
    return {"watermark": top or position.get("watermark"), "floor": stored(_higher(floor, proposed)), "waits": waits}


def _higher(first: Any, second: Any) -> Floor:
    # A text was found at or above the floor, in the server's own order.
    highest: Floor = (
        second if isinstance(second, str) else max((each for each in (first, second) if each is not None), default=None)
    )
    return highest


def _by_rows(selection: Selection, column: Column, floor: Floor, now: datetime) -> tuple[str | None, Floor]:
    """The overlap spans that many rows, and that many whole numbers too. So no stray value or wide gap shortens it."""
    source, overlap, is_whole = selection.source, selection.entity.options.overlap, scale_of(column) == "number"
    overlap = OVERLAP_NUMBERS if overlap is None else overlap
    rows = max(min(overlap, OVERLAP_NUMBERS) if is_whole else overlap, _FEWEST_ROWS)
    name, order = source.quote(column.name), f"{source.comparable(column)} DESC"
    newest = source.first(over(selection.query, name, compared(selection, column, ">=", floor)), name, order, rows)
    count, ends = 0, []
    for batch in source.read(newest, [column], ordered(order)):
        count += len(batch)
        texts = as_text(column, batch)
        if column.spills:
            texts = texts.filter(pc.match_substring_regex(texts, r"^-?\d+$" if is_whole else r"^-?[\d.]+$"))
        ends += [texts[0].as_py(), texts[-1].as_py()] if len(texts) else []
    if count < rows or not ends:
        return next(iter(ends), None), None
    return ends[0], min(int(ends[0]) - overlap, int(ends[-1])) if is_whole else ends[-1]


def _by_time(selection: Selection, column: Column, floor: Floor, now: datetime) -> tuple[str | None, Floor]:
    """Leaves out times that may lie in the future: one would hide every row written before it came."""
    source = selection.source
    limits = compared(selection, column, ">=", floor) + " AND " + compared(selection, column, "<=", now)
    (batch,) = source.read(
        over(selection.query, f"{source.highest(column)} AS {source.quote(column.name)}", limits), [column]
    )
    top: str | None = as_text(column.model_copy(update={"spills": False}), batch)[0].as_py()
    return top, _less_overlap(selection, column, datetime.fromisoformat(top)) if top else None


def _less_overlap(selection: Selection, column: Column, moment: datetime) -> datetime | None:
    try:
        floor = (
            moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta()) - selection.entity.options.overlap_time
        )
    except OverflowError:
        return None
    # Every type of time holds a whole minute exactly.
    return clock.midnight(floor.date()) if column.kind is Kind.DATE else floor.replace(second=0, microsecond=0)
