"""What the loads from a server's own record of changes share."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from lakeferry.engines.change_log import ChangeLog
from lakeferry.loads.base import Extract, Load, Start
from lakeferry.loads.selection import Selection
from lakeferry.model.columns import Changes
from lakeferry.model.entity import listed_names
from lakeferry.model.errors import LakeferryError
from lakeferry.model.record import Note


class LoggedLoad(Load):
    def problems(self) -> list[str]:
        return [f"load_type '{self.entity.load_type}' takes no filter_clause"] if self.entity.filter_clause else []

    def check(self, selection: Selection, position: dict[str, Any] | None) -> Extract:
        return self._captured(selection, self._log(selection, position))

    def position_at(self, selection: Selection, value: str, former: dict[str, Any] | None) -> dict[str, Any]:
        position = self._log(selection, None).position_at(value)
        # This raises if the changes after it are lost, or if the log has not come so far.
        self._log(selection, position).reach(selection.query, selection.columns, self.entity.options.overlap_time)
        return position

    def effect(self, selection: Selection, position: dict[str, Any], former: dict[str, Any] | None = None) -> str:
        self._log(selection, position)
        text = "The next run takes every change after it, and no snapshot."
        if not former or former["lsn"] == position["lsn"]:
            return text
        fate = "land again" if position["lsn"] < former["lsn"] else "never land"
        return f"{text} The changes between it and the old checkpoint {fate}."

    @abstractmethod
    def _log(self, selection: Selection, position: dict[str, Any] | None) -> ChangeLog: ...

    def _captured(self, selection: Selection, log: ChangeLog) -> Extract:
        named, logged = [name.casefold() for name in listed_names(self.entity.column_list)], log.column_names()
        if named != ["*"] and named != [column.name.casefold() for column in selection.columns]:
            raise LakeferryError(
                f"load_type '{self.entity.load_type}' takes only plain column names in column_list, or *."
            )
        kept = [column for column in selection.columns if logged is None or column.name.casefold() in logged]
        extract = Extract(replace(selection, columns=kept), mode="baseline", changes=Changes.beside(kept), is_log=True)
        if missing := ", ".join(f"'{column.name}'" for column in selection.columns if column not in kept):
            problem = f"Capture instance {log.name} does not capture {missing}"
            if named != ["*"]:
                raise LakeferryError(f"{problem}. Take that out of column_list, or add a capture instance that has it.")
            extract.notes.append(Note(kind="advice", text=f"{problem}, so that is not loaded."))
        extract.selection.required_key()
        return extract

    def extract(self, selection: Selection, start: Start) -> Extract:
        log = self._log(selection, start.position)
        extract = self._captured(selection, log)
        selection, marks = extract.selection, Changes.beside(extract.columns)
        extract.position = log.reach(selection.query, extract.columns, self.entity.options.overlap_time)
        extract.bounds = {"after_lsn": None, "to_lsn": extract.position["lsn"]}
        batches: Iterator[pa.RecordBatch] = map(
            partial(marks.on, operation="insert", lsn=extract.position["lsn"]), selection.read()
        )
        if start.position or not (self.has_baseline or start.needs_baseline):
            if missed := log.missed(extract.columns):
                extract.notes.append(Note(kind="reloaded", text=f"{missed} So this load is a new baseline."))
            else:
                extract.mode, extract.bounds["after_lsn"] = "increment", log.after
                batches = log.changes(extract.columns, selection.required_key(), marks)
        return replace(extract, batches=marks.numbered(batches))
