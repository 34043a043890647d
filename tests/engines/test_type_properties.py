"""Values of every type, held against the server's own text for each, which comes through ODBC."""

import json
import math
import random
import struct
from datetime import date, datetime
from decimal import Decimal
from functools import partial

import polars as pl
import pytest

from support import drawn_values

ROWS = 40


@pytest.fixture(params=["postgres", "mariadb", "mysql"])
def filled(request, new_db):
    db, back = new_db(request.param), new_db(request.param)
    types = getattr(drawn_values, request.param.upper())
    draw = random.Random(request.config.getoption("--fault-seed"))
    for each in (db, back):
        each.run(*(["SET sql_mode = 'ALLOW_INVALID_DATES'"] if db.is_mysql else drawn_values.POSTGRES_SETUP))
        each.run(
            *[] if db.is_mysql else ["SET TIME ZONE 'UTC'; SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 3"]
        )
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{n} {kind}' for n, kind in enumerate(types))})")
    cells = [
        [each if db.is_mysql else f"{each}::{kind}" for each in drawn_values.literals(choices, draw, ROWS, db.is_mysql)]
        for kind, choices in types.items()
    ]
    for number, row in enumerate(zip(*cells, strict=True)):
        db.run(f"INSERT INTO t VALUES ({number}, {', '.join(row)})")
    return db, back, {f"c{n}": kind for n, kind in enumerate(types)}


def server_text(db, name, kind, as_json=False):
    if not db.is_mysql:
        text = f"format('%s', {name})" if kind.startswith(("char", "bool")) else f"{name}::text"
        text = f"(SELECT COALESCE(json_agg(e::text), '[]') FROM unnest({name}) e)::text" if as_json else text
        spelled = f"CASE WHEN num_nulls({name}) = 0 THEN encode(convert_to({text}, 'UTF8'), 'hex') END"
    elif kind.startswith(("bit(6", "bin", "varbin", "longblob", "point", "geo")):
        spelled = f"HEX(CONCAT('\\\\x', HEX(CAST({name} AS BINARY))))"
    elif kind.startswith(("float", "double")):
        return [each if each is None else repr(each) for (each,) in db.rows(f"SELECT {name} FROM t ORDER BY id")]
    else:
        exact = f"{name} + 0" if kind == "bit(1)" else name
        spelled = f"HEX(CONVERT(CONCAT({exact}) USING utf8mb4))"
    return [each and bytes.fromhex(each).decode() for (each,) in db.rows(f"SELECT {spelled} FROM t ORDER BY id")]


def is_same(kind, value, text):
    match value:
        case None:
            return text is None
        case bool():
            return text in (("t", "true", "1") if value else ("f", "false", "0"))
        case int() | Decimal():
            return value == Decimal(text.replace("$", "").replace(",", ""))
        case float():
            pack = partial(struct.pack, "f" if kind == "real" else "d")
            return text == "NaN" if math.isnan(value) else pack(value) == pack(float(text))
        case datetime():
            return value == datetime.fromisoformat(text)
        case date():
            return value == date.fromisoformat(text)
        case bytes():
            return value == bytes.fromhex(text[2:])
        case list():
            return all(is_same(kind, *pair) for pair in zip(value, json.loads(text), strict=True))
    return value == text


@pytest.mark.parametrize("target_type", ["parquet", "delta"])
def test_every_value_can_be_recovered_from_the_lake(ferry, filled, target_type):
    db, _, kinds = filled
    ferry.add(db, "t", target_type=target_type)
    ferry.load()

    (path,) = ferry.files()
    landed = pl.read_parquet(ferry.content(path)).sort("id")

    for name, kind in kinds.items():
        values, own = landed[name], server_text(db, name, kind)
        if target_type == "delta" and kind.startswith(("timestamp", "datetime")) and kind != "timestamptz":
            values = values.cast(pl.List(pl.Datetime("us")) if kind.endswith("[]") else pl.Datetime("us"))
        spilled = landed[f"{name}__text"] if f"{name}__text" in landed else [None] * ROWS
        texts = server_text(db, name, kind, as_json=True) if values.dtype == pl.List else own
        for value, kept, whole, text in zip(values.to_list(), spilled, own, texts, strict=True):
            assert kept == whole if kept else is_same(kind, value, text), (kind, value, kept, whole)
    assert ferry.cli("verify", 1).out.startswith("Verified")


@pytest.mark.parametrize("load", [{}, {"load_type": "watermark", "watermark_column": "id"}], ids=["full", "watermark"])
def test_every_value_goes_back_unchanged(ferry, filled, load):
    db, back, kinds = filled
    ferry.stage(db, "t", back, **load)
    for _ in range(2):
        ferry.load()
        for name, kind in kinds.items():
            assert server_text(back, name, kind) == server_text(db, name, kind), kind
    assert ferry.cli("verify", 1).out.startswith("Verified")
