"""The status page's three views: all groups, one run, one entity."""

import base64
import hashlib
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi.responses import HTMLResponse
from markupsafe import Markup
from pydantic import BaseModel, Field

from lakeferry.config.settings import Settings
from lakeferry.control_table import rows
from lakeferry.ledger import entity_state, history, runs
from lakeferry.ledger.batch import Reader
from lakeferry.ledger.history import Search
from lakeferry.loads import drift, load_named
from lakeferry.model import clock
from lakeferry.model.columns import Column
from lakeferry.model.errors import LakeferryError, NotFound, Refused
from lakeferry.model.status import Status
from lakeferry.runs.services import Services

_ENTITIES_A_PAGE, _RUNS_A_PAGE, _LOADS_SHOWN = 100, 20, 60
_FOLDER = Path(__file__).parent / "templates"
_STYLE, _SCRIPT = ((_FOLDER / name).read_text("utf-8") for name in ("page.css", "page.js"))


def _allowed(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"


_POLICY = (
    f"default-src 'none'; style-src {_allowed(_STYLE)}; script-src {_allowed(_SCRIPT)}; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


class View(BaseModel):
    run: str = Field("", max_length=64)
    entity: str = Field("", max_length=32)
    q: str = Field("", max_length=260)
    failures: bool = False
    page: int = Field(1, ge=1, le=10**6)

    def search(self, size: int) -> Search:
        """One more than a page, to tell whether another follows."""
        return Search(self.q.strip(), self.failures, (self.page - 1) * size, size + 1)

    def link(self, **changes: object) -> str:
        return "?" + urlencode(self.model_copy(update=changes).model_dump(exclude_defaults=True))


def _seconds(start: datetime | None, end: datetime | None) -> float:
    return max((end - start).total_seconds(), 0) if start and end else 0


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return (
        f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
        if seconds < 3600
        else f"{seconds // 3600:.0f} h {seconds % 3600 // 60:.0f} min"
    )


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "seconds": _seconds, "active": runs.ACTIVE}
_templates.filters |= {
    "number": lambda value: "" if value is None else f"{value:,}",
    "time": lambda moment: f"{moment:%Y-%m-%d %H:%M:%S}" if moment else "",
    "duration": _duration,
}


def render(get_services: Callable[[], Services], view: View) -> HTMLResponse:
    name, build = ("run", _run) if view.run else ("entity", _entity) if view.entity else ("overview", _overview)
    status = 200
    try:
        services = get_services()
        values = services.control.read(build, view, services.settings)
    except LakeferryError as error:
        name, values, status = "problem", {"problem": str(error)}, 404 if isinstance(error, NotFound) else 503
    html = _templates.get_template(f"{name}.html").render(values, view=view)
    return HTMLResponse(html, status, {"Content-Security-Policy": _POLICY})


def _overview(reader: Reader, view: View, settings: Settings) -> dict[str, Any]:
    sizes: Counter[int] = Counter()
    for row in (stored := rows.read_rows(reader)):
        sizes[row["load_group"]] += bool(row["is_enabled"])
    is_searching = bool(view.q.strip() or view.failures)
    search = view.search(_ENTITIES_A_PAGE) if is_searching else Search(failures_only=True)
    names = {row["entity_id"]: f"{row['source_schema']}.{row['source_table']}" for row in stored if row["is_enabled"]}
    entities = history.standing(reader, search, names)
    recent = history.recent(reader, view.search(_RUNS_A_PAGE))
    return {
        "groups": [_group(reader, settings, number, size) for number, size in sorted(sizes.items())],
        "is_searching": is_searching,
        "entities": entities[:_ENTITIES_A_PAGE],
        "runs": recent[:_RUNS_A_PAGE],
        "has_more": bool(recent[_RUNS_A_PAGE:] or entities[_ENTITIES_A_PAGE:]),
        "is_live": bool(runs.active(reader)),
        "now": history.now(reader),
    }


def _group(reader: Reader, settings: Settings, number: int, size: int) -> dict[str, Any]:
    last = next(iter(history.recent(reader, Search(limit=1), number)), None)
    group = {"number": number, "size": size, "last": last, "schedule": settings.group(number).schedule}
    try:
        schedule = settings.schedule(number)
    except Refused as error:
        return group | {"problem": str(error)}
    return group | {"next": schedule.after(clock.now()) if schedule.expression else None}


def _run(reader: Reader, view: View, settings: Settings) -> dict[str, Any]:
    summary, now = history.summary(reader, view.run), history.now(reader)
    entities = history.matching(reader, view.run, view.search(_ENTITIES_A_PAGE))
    troubled = [task.task_no for task in entities if task.attempts > 1 or task.is_chunked]
    return {
        "summary": summary,
        "run": summary.run,
        "entities": entities[:_ENTITIES_A_PAGE],
        "has_more": bool(entities[_ENTITIES_A_PAGE:]),
        "attempts": history.failed_attempts(reader, view.run, troubled),
        "span": _seconds(summary.run.started_utc, summary.run.finished_utc or now) or 1,
        "is_live": summary.run.status in runs.ACTIVE,
        "now": now,
    }


def _entity(reader: Reader, view: View, settings: Settings) -> dict[str, Any]:
    loads = history.of_entity(reader, view.entity, _LOADS_SHOWN)
    if not loads:
        raise NotFound("The ledger has no load of that entity.")
    succeeded = [load for load in reversed(loads) if load.status == Status.SUCCEEDED]
    schemas = {
        schema_id: [Column.model_validate(each) for each in entity_state.read_schema(reader, schema_id) or ()]
        for schema_id in {load.schema_id for load in succeeded}
    }
    known = entity_state.states(reader, [view.entity]).get(view.entity)
    checkpoint = known.checkpoint if known else None
    return {
        "loads": loads,
        "succeeded": succeeded,
        "columns": schemas[succeeded[-1].schema_id] if succeeded else [],
        "changes": [
            (after, change)
            for before, after in reversed(list(pairwise(succeeded)))
            for change in drift.changes(schemas[before.schema_id], schemas[after.schema_id])
        ],
        "checkpoint": checkpoint and load_named(checkpoint.basis["load_type"] or "").describe(checkpoint),
        "is_live": loads[0].status == Status.RUNNING,
        "now": history.now(reader),
    }
