"""The warehouse interface and the dialects, with the same expected values on both engines."""

import json
import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from kit.engines import open_warehouse
from kit.project.config import load_project
from kit.project.errors import WarehouseError
from kit.values import types


@pytest.fixture
def warehouse(project):
    settings = load_project()
    with closing(open_warehouse(settings, settings.target())) as opened, opened.hold(write=True):
        yield opened


def staged(warehouse, values, type_):
    """A work relation with the columns n and v."""
    file = warehouse.folder / f"{random.getrandbits(64)}.parquet"
    pq.write_table(pa.table({"n": range(len(values)), "v": values}), file)
    local = (
        type_.replace("float64", "double")
        .replace("int64", "bigint")
        .replace("timestamp('UTC')", "timestamptz")
    )
    return warehouse.ingest(f"SELECT n, v::{local} AS v FROM '{file}'", {"n": types.INTEGER, "v": type_})


def column(warehouse, field, relation):
    return warehouse.arrow(f"SELECT {field} AS x FROM {relation} ORDER BY n")["x"].to_pylist()


TEXTS = {
    types.BOOLEAN: {True: "true", False: "false"},
    types.INTEGER: {0: "0", -(2**63): "-9223372036854775808", 100: "100"},
    types.DOUBLE: {4.0: "4", -0.0: "0", 0.1 + 0.2: "0.30000000000000004", 1e16: "1e+16", -math.inf: "-inf"},
    "decimal(38, 4)": {Decimal("400.00"): "400", Decimal("-0.25"): "-0.25", Decimal(0): "0"},
    "decimal(30, 0)": {Decimal(10**29): "1" + "0" * 29, Decimal(7): "7"},
    types.TEXT: {text: text for text in ("", r"\N", "it's", "é\n\\", "NULL", "a\0b")},
    types.BINARY: {b"\xff\x00a": "ff0061", b"": ""},
    types.DATE: {date(1, 1, 1): "0001-01-01", date(9999, 12, 31): "9999-12-31"},
    types.TIME: {time(1, 2, 3, 4): "01:02:03.000004"},
    types.TIMESTAMP: {datetime(9999, 12, 31): "9999-12-31T00:00:00.000000"},
    types.INSTANT: {datetime(1969, 7, 20, 20, 17, 0, 1, UTC): "1969-07-20T20:17:00.000001Z"},
}


@pytest.mark.parametrize("type_", TEXTS)
def test_values_read_back_exactly_and_spell_alike(warehouse, type_):
    sql, values = warehouse.dialect, [*TEXTS[type_], None]
    relation = staged(warehouse, values, type_)

    assert column(warehouse, "v", relation) == values
    assert column(warehouse, sql.text("v", type_), relation) == [*TEXTS[type_].values(), None]
    for wider in (types.TEXT, types.JSON):
        if wider == types.TEXT or type_ != types.DOUBLE:  # JSON has no infinity
            assert (
                column(warehouse, sql.convert(sql.convert("v", type_, wider), wider, type_), relation)
                == values
            )
    assert warehouse.rows(f"SELECT {', '.join(map(sql.literal, values))}") == [tuple(values)]


def test_doubles_spell_as_python_spells_them(warehouse):
    draw = random.Random(1)
    values = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(200)]
    values += [
        round(draw.random(), draw.randint(1, 17)) * 10.0**power for power in range(-8, 22) for _ in range(8)
    ]
    values += [1e-4, 1e15, 1e100, 1e-100, 0.1 + 0.2, math.nan]

    spelt = column(
        warehouse, warehouse.dialect.text("v", types.DOUBLE), staged(warehouse, values, types.DOUBLE)
    )

    assert [text.replace("-nan", "nan") for text in spelt] == [
        repr(value).removesuffix(".0") for value in values
    ]


def test_a_number_fits_another_type_only_exactly(warehouse):
    fits = warehouse.dialect.fits
    doubles = staged(warehouse, [0.1, 1e-30, 1e30, math.nan], types.DOUBLE)
    integers = staged(warehouse, [2**53, 2**53 + 1], types.INTEGER)

    assert column(warehouse, fits("v", types.DOUBLE, "decimal(38, 18)"), doubles) == [
        True,
        False,
        False,
        False,
    ]
    assert column(warehouse, fits("v", types.INTEGER, types.DOUBLE), integers) == [True, False]


def test_json_numbers_with_an_exponent_keep_their_digits(warehouse):
    numbers = [1e-07, -1.2345678901234567e-05, 1.2345678901234567e-19, 1e16, 1.5e-300, 5e-324, "1e-07"]
    documents = [*numbers, {"a": numbers}]

    read = column(warehouse, "v", staged(warehouse, list(map(json.dumps, documents)), types.JSON))

    assert list(map(json.loads, read)) == documents


def test_json_compares_by_value(warehouse):
    documents = ['{"a":1,"b":[2.50]}', '{"b": [2.5], "a": 1.0}', '{"a":"1","b":[2.5]}', None]
    relation = staged(warehouse, documents, types.JSON)
    pairs = f"(SELECT x.n, x.v, y.v AS w FROM {relation} x JOIN {relation} y ON y.n = 0) AS pairs"

    assert column(warehouse, warehouse.dialect.same_json("v", "w"), pairs) == [True, True, False, False]
    assert json.loads(column(warehouse, "v", relation)[1]) == {"a": 1, "b": [2.5]}


def test_a_query_fails_with_the_kits_message_only_where_reached(warehouse):
    relation = staged(warehouse, ["fine", "bad"], types.TEXT)
    field = (
        f"CASE WHEN v = 'bad' THEN {warehouse.dialect.fail('''v || ' value' ''', types.INTEGER)} ELSE 1 END"
    )

    assert warehouse.rows(f"SELECT {field} FROM {relation} WHERE n = 0") == [(1,)]
    with pytest.raises(WarehouseError, match=r"bad value(\nQuery id: \S+)?$"):
        column(warehouse, field, relation)


def test_a_table_has_the_types_that_it_was_given_even_when_empty(warehouse):
    shape = {f"c{number}": type_ for number, type_ in enumerate([*TEXTS, types.JSON, "decimal(38, 0)"])}
    warehouse.reshape("raw.t", None, dict(list(shape.items())[:2]))
    warehouse.reshape("raw.t", warehouse.shapes()["raw.t"], shape)
    warehouse.materialize("SELECT 1 AS one")

    assert warehouse.shapes() == {"raw.t": shape}
    assert warehouse.arrow("SELECT * FROM raw.t").column_names == list(shape)
    assert [types.stored_type(t) for t in warehouse.describe("SELECT * FROM raw.t").values()] == list(
        shape.values()
    )


def test_a_failed_statement_rolls_back_its_whole_transaction(warehouse):
    warehouse.reshape("raw.t", None, {"id": types.INTEGER})
    with warehouse.transaction():
        warehouse.insert("raw.t", [[1]])
    with pytest.raises(WarehouseError), warehouse.transaction():
        warehouse.insert("raw.t", [[2]])
        warehouse.insert("raw.t", [["two"]])

    assert warehouse.rows("SELECT id FROM raw.t") == [(1,)]


def test_threads_that_share_a_warehouse_keep_their_transactions_apart(project):
    warehouse = kit.connect().warehouse

    def add(number):
        work = warehouse.materialize(f"SELECT {number} AS n")
        with suppress(ZeroDivisionError), warehouse.transaction():
            warehouse.rows(f"INSERT INTO raw.t SELECT n FROM {work} AS w")
            1 / (number % 2)
        warehouse.release([work])

    with warehouse.hold(write=True):
        warehouse.reshape("raw.t", None, {"n": types.INTEGER})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, range(40)))

    assert warehouse.rows("SELECT n FROM raw.t ORDER BY n") == [(n,) for n in range(1, 40, 2)]
    assert warehouse.work == {}
