"""Literals of every type in each server's manual: its extremes, and values drawn at random."""

import struct
import uuid
from datetime import datetime, timedelta

LETTERS = [
    "a",
    "Z",
    " ",
    ",",
    '"',
    "'",
    "\\",
    "\n",
    "\r",
    "\t",
    "{",
    "}",
    "?",
    "%s",
    "é",
    "漢",
    "😀",
    "\ufeff",
    "NULL",
    "\\N",
    "\\.",
]


def text(draw):
    return "".join(draw.choices(LETTERS, k=draw.choice([0, 1, 3, 8, 300])))


def whole(bits, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return [low, high, lambda draw: draw.randint(low, high)]


def decimal(before, after):
    def drawn(draw):
        digits = ["".join(draw.choices("0123456789", k=draw.randint(0, count))) for count in (before, after)]
        return f"{draw.choice(['', '-'])}{digits[0] or 0}.{digits[1] or 0}"

    return [f"{'9' * before or 0}.{'9' * after or 0}", 0, drawn]


def real(form):
    def drawn(draw):
        number = struct.unpack(form, draw.randbytes(struct.calcsize(form)))[0]
        return repr(number if number - number == 0 else 0.1)

    return drawn


def moment(first=datetime.min, last=datetime.max, keep=26):
    def drawn(draw):
        return (first + timedelta(microseconds=draw.randrange((last - first) // timedelta(microseconds=1)))).isoformat(
            " "
        )[:keep]

    return drawn


def array(item):
    def drawn(draw):
        items = [draw.choice([None, item(draw), item(draw)]) for _ in range(draw.randint(0, 4))]
        quoted = (
            "NULL" if each is None else '"' + str(each).replace("\\", "\\\\").replace('"', '\\"') + '"'
            for each in items
        )
        return "{" + ",".join(quoted) + "}"

    return drawn


def bytea(draw):
    return "\\x" + draw.randbytes(draw.choice([0, 1, 40])).hex()


ENDLESS = ["infinity", "-infinity", "0044-03-15 BC", "4713-01-01 BC", "15000-01-01"]
POSTGRES_SETUP = [
    "CREATE EXTENSION hstore", "CREATE EXTENSION citext", "CREATE EXTENSION ltree", "CREATE EXTENSION cube",
    "CREATE TYPE mood AS ENUM ('fine', 'so, so')", "CREATE TYPE pair AS (n int, t text)", "CREATE DOMAIN price AS numeric(6,2)",
]  # fmt: skip
POSTGRES = {
    "boolean": ["t", "f"], "smallint": whole(16), "integer": whole(32), "bigint": whole(64), "oid": whole(32, False),
    "real": ["NaN", "-Infinity", "1e-45", "3.4028235e38", "-0", real("f")], "float8": ["NaN", "Infinity", "5e-324", real("d")],
    "numeric": ["NaN", "Infinity", "1e20", "0.33333333333333333333", "1.50", "1e-400", "9" * 900, *decimal(24, 22)],
    "numeric(38,10)": ["NaN", *decimal(28, 10)], "numeric(5,5)": decimal(0, 5), "numeric(60,20)": decimal(40, 20),
    "numeric(3,-2)": [99900, -100], "numeric(2,5)": ["0.00099"], "price": decimal(4, 2),
    "money": ["-92233720368547758.08", "92233720368547758.07", "1234.50"],
    "text": [text], "varchar(2000)": [text], "char(5)": ["", "a", "é  b"], "name": ["x" * 63], '"char"': ["a", "", "\\377"], "citext": [text],
    "bytea": [bytea], "uuid": [lambda draw: uuid.UUID(int=draw.getrandbits(128))], "bit(3)": ["101"], "varbit": ["", "1" * 70],
    "date": [*ENDLESS, "5874897-12-31", "0001-01-01", moment(keep=10)],
    "timestamp": [*ENDLESS, "294276-12-31 23:59:59.999999", moment()], "timestamp(0)": [moment(keep=19)],
    "timestamptz": [*ENDLESS, "0001-01-01 00:00+01", "9999-12-31 23:00-05", moment()],
    "time": ["24:00", "00:00:00.000001"], "timetz": ["00:00+15:59"], "interval": ["178000000 years", "-1 mon 3 days -0.000001 sec"],
    "json": ['{"a":  1, "a": 2e400}'], "jsonb": ['{"é": [null, 1.50]}', "null"], "jsonpath": ["$.a[*] ? (@ > 1)"],
    "xml": ['<?xml version="1.0" standalone="yes"?><a>é</a>', "text"],
    "inet": ["10.0.0.1", "::1/64"], "cidr": ["10.0.0.0/8"], "macaddr": ["08:00:2b:01:02:03"], "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(0.1,1e-300)"], "line": ["{1,2,3}"], "lseg": ["[(0,0),(1,1)]"], "box": ["(1,1),(0,0)"], "path": ["[(0,0),(1,1)]"],
    "polygon": ["((0,0),(1,1),(1,0))"], "circle": ["<(0,0),1>"], "tsvector": ["a:1 'b c':2A"], "tsquery": ["a & !b"],
    "int4range": ["empty", "[1,)"], "numrange": ["(1.50,2]"], "tstzrange": ["[2026-01-31 10:00+03,infinity)"], "datemultirange": ["{[2026-01-01,2026-02-01)}"],
    "pg_lsn": ["FFFFFFFF/FFFFFFFF"], "pg_snapshot": ["10:20:10,14"], "regclass": ["pg_class"], "tid": ["(1,2)"], "xid8": [2**64 - 1], "int2vector": ["1 2"],
    "mood": ["fine", "so, so"], "pair": ["(,)", '(1,"a ""b""")'], "hstore": ['a=>NULL, "b c"=>"é"'], "ltree": ["a.b"], "cube": ["(1,2),(3,4)"],
    "int[]": ["{{1,2},{3,4}}", "[0:1]={1,2}", array(whole(32)[2])], "text[]": ['{"{",""}', array(text)], "boolean[]": ["{t,NULL,f}"],
    "float8[]": [array(real("d"))], "numeric(9,2)[]": ["{NaN,1}", array(decimal(7, 2)[2])], "date[]": ["{infinity}", array(moment(keep=10))],
    "timestamp[]": [array(moment())], "bytea[]": [array(bytea)], "mood[]": ['{"so, so"}'], "pair[]": ['{"(1,a)"}'], "box[]": ["{(1,1),(0,0);(2,2),(1,1)}"],
}  # fmt: skip


class Raw(str):
    """An expression, where the others are text to be quoted."""


def blob(draw):
    return Raw(f"X'{draw.randbytes(draw.choice([0, 1, 250, 251, 70_000])).hex()}'")


ZEROS = ["0000-00-00", "2026-00-10", "2026-02-31", "0000-01-01"]
MYSQL = {
    **{f"{name}{' unsigned' * (not signed)}": whole(bits, signed) for signed in (True, False)
       for name, bits in {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}.items()},
    "int(10) zerofill": [7], "tinyint(1)": [5], "year": [Raw(0), 1901, 2155], "bit(1)": [Raw(0), Raw(1)], "bit(64)": [Raw(2**64 - 1), Raw(48)],
    "decimal(38,10)": decimal(28, 10), "decimal(5,5)": decimal(0, 5), "decimal(10,0) unsigned": [9999999999], "decimal(8,2) zerofill": ["1.5"],
    "decimal(65,30)": decimal(35, 30), "float": ["16777216", "3.4028234e38", real("f")], "double": ["5e-324", real("d")], "double(10,2)": ["0.1"],
    "date": [*ZEROS, "9999-12-31", moment(keep=10)], "datetime": [*ZEROS, moment(keep=19)], "datetime(6)": ["9999-12-31 23:59:59.999999", moment()],
    "timestamp(3) NULL": ["0000-00-00", "2038-01-19 03:14:07.999", moment(datetime(1971, 1, 1), datetime(2038, 1, 1), 23)],
    "time": ["-838:59:59", "838:59:59"], "time(6)": ["-00:00:00.000001"],
    "char(5)": ["", "é b"], "varchar(2000)": [text], "longtext": ["a\0b", text], "text charset latin1": ["é€"], "varchar(9) charset utf16": ["😀"],
    "enum('a','it''s')": ["a", "it's"], "set('a','b')": ["", "a,b"], "json": ['{"é": [null, 1.5]}'],
    "binary(3)": [Raw("X'00ff'")], "varbinary(300)": [Raw("X'5c000a'")], "longblob": [blob],
    "point": [Raw("Point(0.1, 2)")], "geometry": [Raw("ST_GeomFromText('POLYGON((0 0,1 1,1 0,0 0))')")],
}  # fmt: skip
MARIADB = MYSQL | {"inet6": ["::1"], "inet4": ["10.0.0.1"], "uuid": ["00112233-4455-1677-8899-aabbccddeeff"]}


def literals(choices, draw, count, is_mysql):
    """Every listed value, a NULL, and then random ones."""
    for choice in [*choices, None, *(draw.choice(choices) for _ in range(count))][:count]:
        value = choice(draw) if callable(choice) else choice
        if value is None or isinstance(value, Raw):
            yield value or "NULL"
        elif is_mysql:
            yield f"CONVERT(X'{str(value).encode().hex()}' USING utf8mb4)"
        else:
            yield f"convert_from(decode('{str(value).encode().hex()}', 'hex'), 'UTF8')"
