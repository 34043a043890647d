"""Any ODBC source, through pyodbc and what the driver says about itself."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from decimal import InvalidOperation
from typing import Any, ClassVar

import pyarrow as pa

from lakeferry.config.connections import Connection
from lakeferry.engines import ENGINES, engine_named
from lakeferry.engines.base import Engine, cannot_connect, ordered
from lakeferry.engines.odbc import types
from lakeferry.engines.odbc.drivers import load_pyodbc
from lakeferry.engines.odbc.faults import odbc_fault
from lakeferry.engines.python_rows import fetch_rows, to_batches
from lakeferry.model.columns import Column, Kind, check_names
from lakeferry.model.errors import LakeferryError, TransientError
from lakeferry.model.fragments import Lexicon
from lakeferry.model.sql import Sql, over
from lakeferry.model.table import Table

_NO_ROW = Sql("1 = 0")
_LIMITS = ("|LIMIT {}", "|FETCH FIRST {} ROWS ONLY", "TOP {}|")
_AS_TEXT = ("CAST({} AS CHAR(64))", "CAST({} AS STRING)", "{{fn CONVERT({}, SQL_VARCHAR)}}")

_HAVE_THEIR_OWN = {
    "SQL Server": "Server=<host>;Database=<name>",
    "PostgreSQL": "postgresql://<user>:<password>@<host>/<database>",
    **dict.fromkeys(("MySQL", "MariaDB"), "mysql://<user>:<password>@<host>/<database>"),
}


class Odbc(Engine):
    # The dialect is unknown, so a fragment may hold only what every dialect reads alike.
    lexicon = Lexicon(
        string=r"[Nn]?'(?:[^'\\]|'')*'",
        name=r""""[^"'\\();]*"|`[^`"'\\();]*`|\[[^\]`"'\\();]*\]""",
        unsafe=r"""['"`\[;?$#\\]""",
    )

    spelled: ClassVar[dict[Kind, str]] = {}
    """For the kinds that this product's driver alters: an expression that it carries whole."""
    convert = staticmethod(types.convert)

    def __init__(self, connection: Connection, native: Any) -> None:
        super().__init__(connection, native)
        pyodbc = load_pyodbc()
        # pyodbc can meet a dropped connection halfway through a number or a string.
        self.driver_errors = (pyodbc.Error, InvalidOperation, UnicodeError)
        self.quote_mark = native.getinfo(pyodbc.SQL_IDENTIFIER_QUOTE_CHAR).strip() or '"'
        self._forms: dict[str, str] = {}

    @classmethod
    def connect(cls, connection: Connection, writable: bool) -> Engine:
        pyodbc = load_pyodbc()
        try:
            native = pyodbc.connect(connection.address, autocommit=True, timeout=connection.login_seconds)
            product = native.getinfo(pyodbc.SQL_DBMS_NAME)
        except pyodbc.Error as error:
            if error.args[0] in ("IM002", "01000"):
                raise LakeferryError(
                    f"{connection.setting} names an ODBC driver or DSN that is not installed. "
                    f"Drivers found: {', '.join(cls.drivers()) or 'none'}."
                ) from error
            raise cannot_connect(connection.setting, odbc_fault(error)) from error
        for name, form in _HAVE_THEIR_OWN.items():
            if name in product:
                native.close()
                raise LakeferryError(
                    f"{connection.setting} reaches {name} through a DSN or another driver, which would alter "
                    f"values. Give {form} instead."
                )
        return (engine_named(f"odbc:{product}") if f"odbc:{product}" in ENGINES else cls)(connection, native)

    @classmethod
    def drivers(cls) -> list[str]:
        return list(load_pyodbc().drivers())

    def fault(self, error: Exception) -> LakeferryError:
        if isinstance(error, InvalidOperation):
            return TransientError("The connection broke while a number was being read.")
        if isinstance(error, UnicodeError):
            return LakeferryError(f"The source holds broken text ({error}). Cast that column to binary.")
        return odbc_fault(error)

    def begin_reading(self) -> None:
        with self.translated():
            self._native.autocommit = False

    def end_reading(self) -> None:
        with self.translated():
            self._native.rollback()

    def tables(self) -> list[Table]:
        return self._listed("TABLE")

    def views(self) -> list[Table]:
        return self._listed("VIEW")

    def _listed(self, kind: str) -> list[Table]:
        with self.translated():
            found = self._cursor.tables(tableType=kind).fetchall()
        return [Table(row[1] or row[0] or "main", row[2]) for row in found]

    def primary_key(self, table: Table) -> list[str]:
        with self.translated():
            # Where a product has no schemas, `tables` gives its catalogs in their place.
            owner = "schema" if self._native.getinfo(load_pyodbc().SQL_SCHEMA_USAGE) else "catalog"
            found = self._cursor.primaryKeys(table.name, **{owner: table.schema}).fetchall()
        return [row[3] for row in sorted(found, key=lambda row: row[4])]

    def fields(self, query: Sql) -> list[Any]:
        # Some drivers count a name's length in bytes, and so give what lies behind its end too.
        described = self.execute(over(query, where=Sql("1 = 0"))).description
        fields = [(name.partition("\0")[0], *rest) for name, *rest in described]
        check_names(field[0] for field in fields)
        return fields

    def describe(self, table: Table, select: str = "*") -> list[Column]:
        fields = self.fields(Sql(f"SELECT {select} FROM {self.qualified(table)}"))
        return [types.described_column(field) for field in fields]

    def _accepted(self, forms: Sequence[str], trial: Callable[[str], Sql]) -> str:
        """The first of some dialects' forms that this server takes."""
        if forms[0] not in self._forms:
            for form in forms:
                try:
                    self.rows(trial(form))
                except LakeferryError as error:
                    if type(error) is not LakeferryError or form == forms[-1]:
                        raise
                else:
                    self._forms[forms[0]] = form
                    break
        return self._forms[forms[0]]

    def first(self, query: Sql, select: str, order_by: str, count: int) -> Sql:
        def limited(form: str, rows: Sql) -> Sql:
            top, _, end = form.format(count).partition("|")
            return over(rows, f"{top} {select}") + f"{ordered(order_by)} {end}"

        return limited(self._accepted(_LIMITS, lambda form: limited(form, over(query, where=_NO_ROW))), query)

    def _selected(self, query: Sql, column: Column) -> list[str]:
        name = self.quote(column.name)
        if column.kind in self.spelled:
            return [self.spelled[column.kind].format(name)]
        if column.kind is not Kind.INTEGER and column.kind not in types.WITNESSED:
            return [name]
        text = self._accepted(_AS_TEXT, lambda form: over(query, form.format(name), _NO_ROW)).format(name)
        return [text] if column.kind is Kind.INTEGER else [name, text]

    def _read(self, query: Sql, columns: Sequence[Column], order_by: str) -> Iterator[pa.RecordBatch]:
        selected = [self._selected(query, column) for column in columns]
        # The witnesses come last, so that each column's own value keeps its place.
        witnessed = [place for place, parts in enumerate(selected) if parts[1:]]
        expressions = [*(parts[0] for parts in selected), *(selected[place][1] for place in witnessed)]
        cursor = self.execute(over(query, ", ".join(expressions)) + order_by)

        def rows() -> Iterator[list[Any]]:
            try:
                for (*row,) in cursor:
                    for place in reversed(witnessed):
                        row[place] = types.Witnessed((row[place], row.pop()))
                    yield row
            except ValueError as error:
                if isinstance(error, UnicodeError):
                    raise
                names = " or ".join(repr(columns[place].name) for place in witnessed)
                raise LakeferryError(
                    f"Column {names} holds no real date or time ({error}). Cast it to text."
                ) from error

        return to_batches(fetch_rows(self, rows(), columns), columns, self.convert)

    def parameter(self, column: Column, text: str) -> Sql:
        return Sql("?", (types.PARSERS.get(column.kind, str)(text),))

    def moment(self, moment: datetime) -> Sql:
        return Sql("?", (moment,))
