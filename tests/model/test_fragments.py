"""column_list and filter_clause may be any expression, and nothing else."""

import pytest

from support.tables import small_table

ORDINARY = [
    "label <> 'x; DROP TABLE t --' AND id < 3",
    "id < 3 -- it's a comment; with ) in it",
    "/* a ) /* nested */ comment */ id IN (SELECT id FROM t WHERE id = 1 UNION SELECT 2)",
    "REPLACE(label, 'o', '?') LIKE 'r?w' AND CASE WHEN id > 2 THEN 0 ELSE 1 END = 1",
    "label NOT LIKE '\\%' ESCAPE '\\' AND \"id\" <= 2 AND label <> '@window_start'",
    "id = 1\r\nOR id % 3 = 2",
]
HOSTILE = [
    ("filter_clause", "1 = 1; DELETE FROM t"),
    ("filter_clause", "1 = 1)) q DELETE FROM t SELECT * FROM (SELECT 1 a WHERE (1 = 1"),
    ("filter_clause", "1 = 1 DELETE FROM t"),
    ("filter_clause", "1 = 1 /*"),
    ("filter_clause", "label = 'x"),
    ("filter_clause", "id IN (DELETE FROM t RETURNING id)"),
    ("filter_clause", "id = ?"),
    ("filter_clause", "id IN (SELECT id FROM t WITH (NOLOCK))"),
    ("filter_clause", "EXISTS (SELECT 1 FROM OPENQUERY(here, 'DELETE FROM t'))"),
    ("filter_clause", "label = E'\\'' )) q; COMMIT; DELETE FROM t; --'"),
    ("filter_clause", "label = $$'$$ )) q; COMMIT; DELETE FROM t; --'"),
    ("column_list", "* INTO stolen"),
    ("column_list", "1 a) q DELETE FROM t SELECT * FROM (SELECT id"),
    ("column_list", "id FROM t DELETE FROM t SELECT id"),
    ("column_list", "id FROM t UNION SELECT id"),
]


def test_ordinary_expressions_work(ferry, source):
    small_table(source)
    for number, written in enumerate(ORDINARY):
        condition = written.replace("\\", "\\\\").replace('"', "`") if source.engine == "mariadb" else written
        ferry.add(
            source, "t", target_folder=f"f{number}", filter_clause=condition, column_list="id, id * 2 AS twice -- x"
        )
    for entity in ferry.load().entities:
        assert ferry.query(entity["files"]) == [(1, 2), (2, 4)]


def test_nothing_but_an_expression_runs(ferry, source):
    small_table(source)
    for number, (column, text) in enumerate(HOSTILE):
        ferry.add(source, "t", target_folder=f"f{number}", **{column: text})

    result = ferry.run()

    assert result.statuses == ["Failed"] * len(HOSTILE)
    for entity, (column, _) in zip(result.entities, HOSTILE, strict=True):
        assert column in entity["error"]
    assert source.value("SELECT COUNT(*) FROM t") == 3


def test_tsql_idioms_work(ferry, mssql):
    ferry.add(mssql, small_table(mssql), column_list="DISTINCT TOP 5 [label], N'é' AS [a;b)]", filter_clause="DATEADD(day, -7, SYSUTCDATETIME()) < GETDATE()")  # fmt: skip
    assert ferry.query(ferry.load().one["files"]) == [("row", "é")]


def test_postgres_strings_work(ferry, postgres):
    ferry.add(postgres, small_table(postgres, rows=1), column_list="$x$it's$x$::text AS a, E'\\'\\n'::text AS b")
    assert ferry.query(ferry.load().one["files"]) == [("it's", "'\n")]


@pytest.mark.parametrize("call", ["wipe()", "nextval('numbers')"])
def test_function_cannot_write_to_postgres(ferry, postgres, call):
    small_table(postgres)
    postgres.run(
        "CREATE SEQUENCE numbers", "CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM t; SELECT 1' LANGUAGE sql"
    )
    ferry.add(postgres, "t", filter_clause=f"{call} > 0")
    assert "read-only transaction" in ferry.error()
    assert postgres.value("SELECT COUNT(*) FROM t") == 3


def test_misspelt_name_in_double_quotes_is_not_taken_for_text(ferry, sqlite):
    ferry.add(sqlite, small_table(sqlite), column_list='"lable"')
    assert "no column 'lable'" in ferry.error()


@pytest.mark.parametrize("engine", ["sqlite", "mssql"])
def test_quote_in_a_name_neither_hides_a_window_nor_makes_one(ferry, new_db, engine, set_time):
    db = new_db(engine)
    set_time("2026-01-31 10:00")
    db.run(
        f"CREATE TABLE t ([o'k] {db.timestamp}, v varchar(20))",
        "INSERT INTO t VALUES ('2026-01-31 01:00:00', 'x'), ('2026-01-30 01:00:00', 'x')",
    )
    ferry.add(db, "t", filter_clause="[o'k] >= @window_start AND v <> 'y'")
    ferry.add(
        db,
        "t",
        target_folder="w",
        filter_clause="[o'k] IS NOT NULL AND v <> '@window_start'",
        load_type="watermark",
        watermark_column="o'k",
    )
    assert [each["rows"] for each in ferry.load().entities] == [1, 2]


def test_window_in_a_postgres_array_is_a_window(ferry, postgres):
    ferry.add(postgres, small_table(postgres), filter_clause="now() >= ANY(ARRAY[@window_start])")
    assert "window_start" in ferry.manifest(ferry.load().one["files"][0])["bounds"]
