"""The optional interface of an engine that logs a table's changes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import pyarrow as pa

from lakeferry.model.columns import Changes, Column
from lakeferry.model.errors import LakeferryError
from lakeferry.model.sql import Sql
from lakeferry.model.table import Table


class ChangeLog(ABC):
    """One table's changes since a position, or since the oldest that are kept. It raises if some have been lost."""

    name: str
    after: str
    """The LSN after which `changes` starts."""

    @abstractmethod
    def column_names(self) -> set[str] | None:
        """Folded, of those whose values it has. None if it has all."""

    @abstractmethod
    def reach(self, query: Sql, columns: Sequence[Column], silence: timedelta) -> dict[str, Any]:
        """Fixes its end, and returns that position, with an `lsn`. Raises if it has been silent for longer."""

    @abstractmethod
    def position_at(self, value: str) -> dict[str, Any]:
        """From another tool's note of the last change that it took. Raises ValueError if it is no such note."""

    @abstractmethod
    def missed(self, columns: Sequence[Column]) -> str | None:
        """Why the changes up to its end would not give the table, where a new baseline mends that."""

    @abstractmethod
    def changes(self, columns: Sequence[Column], key: Sequence[Column], marks: Changes) -> Iterator[pa.RecordBatch]:
        """In commit order, each with its operation and LSN."""


def lost_changes(table: Table, cause: str) -> LakeferryError:
    return LakeferryError(
        f"Changes to {table} since the last load cannot be read: {cause}. "
        f"To start over from a snapshot, run: lakeferry reset {table}"
    )
