import math
import re
import uuid
from datetime import UTC, date, datetime, time
from decimal import Decimal

import bson
import pytest

import kit

ID = "123e4567-e89b-12d3-a456-426614174000"
HUGE = "12345678901234567890123456789012345678901234567890.5"

# A column's type, a value in SQL, and what reads back.
BOTH = [
    ("decimal(20, 4)", "1234567890123456.7891", Decimal("1234567890123456.7891")),
    ("decimal(65, 30)", "123456789012.5", Decimal("123456789012.5")),
    ("decimal(60, 2)", HUGE, HUGE),
    ("bigint", "-9223372036854775808", -(2**63)),
    ("float4", "0.12345678", 0.12345678),
    ("double precision", "0.30000000000000004", 0.30000000000000004),
    ("uuid", f"'{ID}'", ID),
    ("json", """'{"n": 70000000000000000001}'""", {"n": 70000000000000000001}),
    ("text", "'naïve 🏒'", "naïve 🏒"),
    ("date", "'0001-01-01'", date(1, 1, 1)),
    ("time(6)", "'23:59:59.000001'", time(23, 59, 59, 1)),
]
POSTGRES = [
    ("numeric", "-0.000100", Decimal("-0.0001")),
    ("numeric(5, 2)", "'NaN'", "NaN"),
    ("numeric(3, -2)", "12300", Decimal(12300)),
    ("money", "12.5", Decimal("12.5")),
    ("boolean", "true", True),
    ("jsonb", "'[1, null]'", [1, None]),
    ("int[]", "'{{1,2},{3,NULL}}'", [[1, 2], [3, None]]),
    ("mood[]", "'{glad}'", ["glad"]),
    ("mood", "'glad'", "glad"),
    ("pair", "ROW(1, 'x')", {"a": 1, "b": "x"}),
    ("positive", "7", 7),
    ("bytea", r"'\x00ff'", b"\x00\xff"),
    ("interval", "'1 year 2 months 3 days 04:05:06.5'", "P1Y2M3DT4H5M6.5S"),
    ("int4range", "'[1,5)'", "[1,5)"),
    ("inet", "'10.0.0.1'", "10.0.0.1"),
    ("inet", "'10.0.0.0/8'", "10.0.0.0/8"),
    ("timetz", "'10:00+02'", "10:00:00+02"),
    ("time", "'24:00'", "24:00:00"),
    ("date", "'infinity'", "infinity"),
    ("timestamp", "'9999-12-31 23:59:59.999999'", datetime.max),
    ("timestamptz", "'2024-01-01 12:00+02'", datetime(2024, 1, 1, 10, tzinfo=UTC)),
]
MARIADB = [
    ("bigint unsigned", "18446744073709551615", Decimal(2**64 - 1)),
    ("int unsigned", "4294967295", 2**32 - 1),
    ("decimal(4, 2) unsigned", "99.99", Decimal("99.99")),
    ("tinyint(1)", "5", 5),
    ("bit(9)", "b'100000001'", 257),
    ("bit(64)", "0xFFFFFFFFFFFFFFFF", Decimal(2**64 - 1)),
    ("binary(2)", "x'00ff'", b"\x00\xff"),
    ("blob", "x'ff'", b"\xff"),
    ("varchar(5) collate utf8mb4_bin", "'é'", "é"),
    ("text character set latin1", "'é'", "é"),
    ("set('a', 'b')", "'a,b'", "a,b"),
    ("year", "2024", 2024),
    ("time", "'-838:59:59'", "-838:59:59"),
    ("date", "'0000-00-00'", "0000-00-00"),
    ("date", "'2024-02-30'", "2024-02-30"),
    ("datetime(6)", "'9999-12-31 23:59:59.999999'", datetime.max),
    ("timestamp null", "'2024-01-01 15:30:00'", datetime(2024, 1, 1, 10, tzinfo=UTC)),
]


def assert_arrives(project, server, cases, url=None):
    columns = ", ".join(f"c{at} {type_}" for at, (type_, _, _) in enumerate(cases))
    server.run(
        f"CREATE TABLE kinds (id INT PRIMARY KEY, {columns})",
        f"INSERT INTO kinds VALUES (1, {', '.join(value for _, value, _ in cases)})",
        "INSERT INTO kinds (id) VALUES (2)",
    )
    project.load("raw.kinds", kit.database(url or server.url).table("kinds"))
    full, empty = project.rows("raw.kinds")
    assert [(type(value), value) for value in full[1:]] == [(type(value), value) for _, _, value in cases]
    assert set(empty[1:]) == {None}


def test_postgres_values_arrive_exactly(project, postgres):
    postgres.run(
        "CREATE TYPE mood AS ENUM ('glad')",
        "CREATE TYPE pair AS (a int, b text)",
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0)",
    )
    assert_arrives(project, postgres, BOTH + POSTGRES)


def test_mariadb_values_arrive_exactly(project, mariadb):
    assert_arrives(project, mariadb, BOTH + MARIADB)


def test_mariadb_values_arrive_exactly_over_tls(local, mariadb):
    url = mariadb.url.replace("?ssl_disabled=true", "")
    assert_arrives(local, mariadb, BOTH + MARIADB, url)
    cipher = (
        "SELECT variable_value AS v FROM information_schema.session_status WHERE variable_name = 'ssl_cipher'"
    )
    local.load("raw.cipher", kit.database(url).query(cipher))
    assert local.rows("raw.cipher") != [("",)]


def test_one_odd_value_leaves_the_others_in_one_spelling(local, postgres):
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, until timestamp)", "INSERT INTO t VALUES (1, '2024-01-01')"
    )
    local.load("raw.t", postgres.db.table("t"))
    postgres.run("INSERT INTO t VALUES (2, 'infinity')")
    receipt = local.load("raw.t", postgres.db.table("t"))

    assert local.rows("raw.t") == [(1, "2024-01-01T00:00:00.000000"), (2, "infinity")]
    assert receipt.updated == 0


def test_sqlite_keeps_what_each_cell_holds(local, sqlite):
    sqlite.run(
        "CREATE TABLE t (n NUMERIC, b BLOB)", "INSERT INTO t VALUES (9007199254740993, x'ff'), (0.5, NULL)"
    )
    local.load("raw.t", sqlite.db.table("t"))

    assert local.rows("raw.t") == [(Decimal("0.5"), None), (Decimal(2**53 + 1), b"\xff")]


def test_mongo_values_arrive_exactly(project, mongodb):
    oid, at, money = (
        bson.ObjectId("65e1a7a0" + "ab" * 8),
        datetime(2024, 1, 1, tzinfo=UTC),
        "1234567890123456.7891",
    )
    cases = {
        "_id": (oid, str(oid)),
        "money": (bson.Decimal128(money), Decimal(money)),
        "big": (bson.Int64(2**63 - 1), 2**63 - 1),
        "at": (at, at),
        "far": (bson.DatetimeMS(2**60), {"$date": {"$numberLong": str(2**60)}}),
        "early": (datetime(1, 1, 1, tzinfo=UTC), datetime(1, 1, 1, tzinfo=UTC)),
        "code": (bson.Code("f()"), {"$code": "f()"}),
        "least": (bson.MinKey(), {"$minKey": 1}),
        "uuid": (uuid.UUID(ID), ID),
        "blob": (bson.Binary(b"\xff", 128), b"\xff"),
        "infinite": (math.inf, math.inf),
        "pattern": (re.compile(b"^a"), {"$regularExpression": {"pattern": "^a", "options": ""}}),
        "stamp": (bson.Timestamp(1, 2), {"$timestamp": {"t": 1, "i": 2}}),
        "link": (bson.DBRef("users", oid), {"$ref": "users", "$id": str(oid)}),
        "nested": (
            {"ids": [oid], "at": at, "n": bson.Int64(7)},
            {"ids": [str(oid)], "at": "2024-01-01T00:00:00Z", "n": 7},
        ),
    }
    mongodb.database.kinds.insert_one({name: sent for name, (sent, _) in cases.items()})
    project.load("raw.kinds", mongodb.db.table("kinds"))

    assert project.records("raw.kinds") == [{name: stored for name, (_, stored) in cases.items()}]


def test_a_field_of_only_the_last_document_gets_its_column(local, mongodb):
    mongodb.database.orders.insert_many(
        [*({"_id": n} for n in range(20_000)), {"_id": 20_000, "coupon": "LATE"}]
    )
    local.load("raw.orders", mongodb.db.table("orders"))

    assert local.rows("raw.orders", "coupon") == [("LATE",)] + [(None,)] * 20_000


def test_a_value_that_misfits_its_declared_type_is_named(local, mariadb):
    mariadb.events((1, "0000-00-00 00:00:00"))
    with pytest.raises(kit.SourceError, match="0000-00-00"):
        local.load("raw.events", mariadb.db.table("events", types={"at": "timestamp"}))
