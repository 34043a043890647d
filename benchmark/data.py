"""The benchmark's tables. Each value follows from its row's number, so that any output can be checked."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import pyodbc

from support.databases import odbc_string

DATABASE = "lakeferry_benchmark"
SMALL_ROWS = 100
LARGE_VALUE_BYTES = 5 << 20

# Like TPC-H's lineitem. Each expression means the same in T-SQL and in DuckDB, given a DATEADD.
COLUMNS = {
    "id": ("bigint", "n"),
    "part": ("int", "n * 7919 % 200000"),
    "supplier": ("int", "n * 104729 % 10000"),
    "line": ("int", "n % 7"),
    "quantity": ("decimal(15,2)", "n * 31 % 50"),
    "price": ("decimal(15,2)", "n * 15485863 % 10000000 * 0.01"),
    "discount": ("decimal(15,2)", "n % 11 * 0.01"),
    "tax": ("decimal(15,2)", "n % 9 * 0.01"),
    "returned": ("char(1)", "CASE WHEN n % 3 = 0 THEN 'R' ELSE 'N' END"),
    "state": ("char(1)", "CASE WHEN n % 2 = 0 THEN 'O' ELSE 'F' END"),
    "shipped": ("date", "DATEADD(day, CAST(n * 13 % 2500 AS int), CAST('2019-01-01' AS date))"),
    "promised": ("date", "DATEADD(day, CAST(n * 17 % 2500 AS int), CAST('2019-01-01' AS date))"),
    "received": ("date", "DATEADD(day, CAST(n * 19 % 2500 AS int), CAST('2019-01-01' AS date))"),
    "instruction": ("varchar(25)", "CASE WHEN n % 4 = 0 THEN 'DELIVER IN PERSON' ELSE 'TAKE BACK RETURN' END"),
    "carrier": ("varchar(10)", "CONCAT('TRUCK ', n % 7)"),
    "remark": ("nvarchar(44)", "CONCAT('parcel ', n * 2654435761 % 4294967296, ' for dock ', n % 977)"),
}


NARROW = ("id", "part", "price", "shipped")


def item_values(names: Iterable[str] = COLUMNS) -> str:
    return ", ".join(f"CAST({COLUMNS[name][1]} AS {COLUMNS[name][0]}) AS {name}" for name in names)


class Server:
    """Makes each table when it is first asked for."""

    def __init__(self, setting: str) -> None:
        self.setting = setting
        self.odbc: str = odbc_string(setting)
        self.connection = pyodbc.connect(self.odbc, autocommit=True)
        self.version = " ".join(self.connection.execute("SELECT @@VERSION").fetchval().split())

    def _make(self, name: str, definition: str, select: str | None) -> str:
        if self.connection.execute("SELECT OBJECT_ID(?)", name).fetchval() is None:
            fill = f"INSERT INTO {name} {select};" if select else ""
            self.connection.execute(f"BEGIN TRANSACTION; CREATE TABLE {name} ({definition}); {fill} COMMIT")
            # A new table's first scan is slower, and no tool should pay for it.
            self.connection.execute(f"SELECT COUNT(*) FROM {name}").fetchall()
        return name

    def items(self, rows: int) -> str:
        return self._make(f"items_{rows}", _definition(), f"SELECT {item_values()} FROM {_numbers(rows)}")

    def narrow_items(self, rows: int) -> str:
        return self._make(f"narrow_{rows}", _definition(NARROW), f"SELECT {item_values(NARROW)} FROM {_numbers(rows)}")

    def changing_items(self, rows: int) -> str:
        """With a key, and an indexed watermark."""
        name = f"changing_{rows}"
        if self.connection.execute("SELECT OBJECT_ID(?)", name).fetchval() is None:
            self._make(
                name,
                f"{_definition()}, changed bigint NOT NULL",
                f"SELECT {item_values()}, n FROM {_numbers(rows)} ORDER BY n",
            )
            self.connection.execute(f"ALTER TABLE {name} ADD PRIMARY KEY (id)")
            self.connection.execute(f"CREATE INDEX by_change ON {name} (changed)")
        return name

    def empty_items(self) -> str:
        return self._make("staged", _definition(), None)

    def large_values(self, rows: int) -> str:
        # GUIDs, which do not compress away.
        block = "SELECT STRING_AGG(CAST(CONVERT(varchar(36), NEWID()) AS varchar(max)), '') AS body"
        select = f"SELECT n, LEFT(CONCAT(n, body), {LARGE_VALUE_BYTES}) FROM {_numbers(rows)}"
        return self._make(
            f"documents_{rows}",
            "id int, body varchar(max)",
            f"{select} CROSS JOIN ({block} FROM {_numbers(LARGE_VALUE_BYTES // 36 + 1)}) b",
        )


def _definition(names: Iterable[str] = COLUMNS) -> str:
    return ", ".join(f"{name} {COLUMNS[name][0]} NOT NULL" for name in names)


def _numbers(count: int) -> str:
    places = range(len(str(count - 1)))
    tops = [min(10, -(-count // 10**place)) for place in places]
    digits = [f"(VALUES {', '.join(f'({d})' for d in range(tops[place]))}) d{place}(d)" for place in places]
    total = " + ".join(f"d{place}.d * {10**place}" for place in places)
    return f"(SELECT CAST({total} AS bigint) AS n FROM {' CROSS JOIN '.join(digits)} WHERE {total} < {count}) s"


@contextmanager
def server(setting: str, keep: bool) -> Iterator[Server]:
    with closing(pyodbc.connect(odbc_string(setting), autocommit=True)) as admin:
        if admin.execute("SELECT DB_ID(?)", DATABASE).fetchval() is None:
            admin.execute(f"CREATE DATABASE {DATABASE}")
        made = Server(f"{setting.rstrip(';')};Database={DATABASE}")
        try:
            yield made
        finally:
            made.connection.close()
            if not keep:
                admin.execute(f"DROP DATABASE {DATABASE}")


def small_tables(path: Path, count: int) -> None:
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("BEGIN")
        for table in range(count):
            database.execute(f"CREATE TABLE t{table} (id INTEGER PRIMARY KEY, name TEXT, price REAL, day DATE)")
            ids = range(table * SMALL_ROWS, (table + 1) * SMALL_ROWS)
            database.executemany(
                f"INSERT INTO t{table} VALUES (?, ?, ?, '2026-01-31')", [(n, f"name {n}", n / 4) for n in ids]
            )
