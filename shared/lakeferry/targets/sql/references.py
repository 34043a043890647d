"""Foreign keys between tables that one run loads, each in a transaction of its own.

A child's new row needs its parent's, and a parent's old row can go only after its children. So a parent adds its
rows first, and whoever must wait is loaded again in the run's next round.
"""

from collections.abc import Callable, Sequence

from lakeferry.engines.writer import Reference, Writer
from lakeferry.model.columns import Column
from lakeferry.model.errors import LakeferryError, MustWait
from lakeferry.model.table import Table
from lakeferry.targets.sql.mapping import Mapping

Neighbours = Callable[[Sequence[Table]], dict[Table, bool]]
"""Of some tables, those that this run loads, each with whether that is still to come."""

_ALL_RELATED = Table("lakeferry", "foreign keys")


class Relations:
    def __init__(self, writer: Writer, mapping: Mapping, neighbours: Neighbours) -> None:
        self._writer, self._mapping, self._quote = writer, mapping, writer.database.quote
        own, found = mapping.table.folded(), [] if mapping.create else writer.references(mapping.table)
        self.is_recursive = any(each.child == each.parent for each in found)
        self._children = [each for each in found if each.child.folded() != own]
        self._parents = [each for each in found if each.parent.folded() != own]
        others = [each.child for each in self._children] + [each.parent for each in self._parents]
        self._in_run = neighbours(others) if others else {}
        self._columns = {column.name.casefold(): column for column in mapping.columns}

    @property
    def is_referenced(self) -> bool:
        return bool(self._children)

    def referenced_key(self) -> list[Column]:
        """The loaded columns by which other tables refer to this one's rows; its primary key, if they differ."""
        keys = [[parent.casefold() for _, parent in each.columns] for each in self._children]
        if len(set(map(frozenset, keys))) != 1:
            keys.insert(0, [name.casefold() for name in self._writer.database.primary_key(self._mapping.table)])
        return next(
            ([self._columns[name] for name in key] for key in keys if key and self._columns.keys() >= set(key)), []
        )

    def lock(self) -> None:
        """Related tables take turns, or their checks of each other would deadlock."""
        if self._in_run:
            self._writer.lock(_ALL_RELATED)

    def check_parents(self) -> None:
        for each in self._parents:
            if each.parent in self._in_run and all(child.casefold() in self._columns for child, _ in each.columns):
                given = " AND ".join(
                    f"s.{self._quote(self._columns[child.casefold()].name)} IS NOT NULL" for child, _ in each.columns
                )
                parent = (
                    f"SELECT 1 FROM {self._writer.database.qualified(each.parent)} p WHERE "
                    f"{self._joined(each, 's', 'p')}"
                )
                if self._writer.database.has_rows(
                    f"SELECT 1 AS n FROM {self._writer.stage} s WHERE s.{self._mapping.gone.name} = 0 AND {given} "
                    f"AND NOT EXISTS ({parent})"
                ):
                    is_mutual = any(other.child == each.parent for other in self._children)
                    raise MustWait(
                        f"{each.child} keeps its old rows: some of the new refer to rows that {each.parent} lacks."
                        + " The two refer to each other, so neither can go first. Drop one foreign key." * is_mutual
                    )

    def holders(self, table: str, leaving: str, may_cascade: bool) -> list[Table]:
        """The tables that have yet to let go of the rows `t` for which `leaving` holds."""
        found = []
        for each in self._children:
            # Any other foreign key is left to the server, as its table may be one that the login cannot read.
            if (each.cascades and may_cascade) or not (each.cascades or each.child in self._in_run):
                continue
            child = (
                f"SELECT 1 FROM {self._writer.database.qualified(each.child)} c WHERE {self._joined(each, 'c', 't')}"
            )
            if not self._writer.database.has_rows(f"SELECT 1 AS n FROM {table} t WHERE {leaving} AND EXISTS ({child})"):
                continue
            if not self._in_run.get(each.child):
                raise (MustWait if each.child in self._in_run else LakeferryError)(
                    f"Replacing the rows of {each.parent} would delete or change rows of {each.child}, or leave them "
                    "with no parent. Load both in one group, or drop that foreign key."
                )
            found.append(each.child)
        return found

    def _joined(self, reference: Reference, child: str, parent: str) -> str:
        return " AND ".join(f"{child}.{self._quote(c)} = {parent}.{self._quote(p)}" for c, p in reference.columns)
