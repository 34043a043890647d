"""SQL text together with the values bound to its `?` marks."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Sql:
    text: str
    values: tuple[object, ...] = ()

    def __add__(self, other: "Sql | str") -> "Sql":
        if isinstance(other, str):
            return Sql(self.text + other, self.values)
        return Sql(self.text + other.text, self.values + other.values)

    def __radd__(self, other: str) -> "Sql":
        return Sql(other + self.text, self.values)

    def join(self, parts: Iterable["Sql"]) -> "Sql":
        listed = list(parts)
        return Sql(
            self.text.join(part.text for part in listed), tuple(value for part in listed for value in part.values)
        )


def over(query: Sql, select: Sql | str = "*", where: Sql | None = None) -> Sql:
    """A query on the rows of another, which it calls `q`."""
    outer = Sql("SELECT ") + select + " FROM (" + query + ") q"
    return outer + " WHERE " + where if where else outer


def literal(text: str) -> str:
    """For a query that a person is to paste."""
    return "'" + text.replace("'", "''") + "'"
