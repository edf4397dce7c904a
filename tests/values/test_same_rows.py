"""One set of rows gives one table, whatever holds them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import kit
from kit.values.names import written_names

NAN, AT = float("nan"), datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
ROW = {"order id": 1, "netRevenueUSD": np.float32(0.1), "scores": [1.5, NAN]}
SQL = """select 1 as "order id", 0.1::float as "netRevenueUSD", [1.5::double, 'nan'::double] as scores"""


def frames(row, **types):
    arrow = pa.table({name: pa.array([value], types.get(name)) for name, value in row.items()})
    return {"dicts": [row], "pandas": pd.DataFrame([row]), "arrow": arrow, "polars": pl.from_arrow(arrow)}


def test_dicts_frames_and_sql_give_the_same_names_types_and_values(project):
    stage = kit.stage("raw/all")
    for name, data in (frames(ROW) | {"sql": stage.sql(SQL)}).items():
        stage.write(f"raw.{name}", data, key="order id")

    for table, receipt in stage.publish().tables.items():
        assert receipt.columns == {"order id": "int64", "net_revenue_usd": "float64", "scores": "json"}, table
        assert project.records(table) == [{"order id": 1, "net_revenue_usd": 0.1, "scores": [1.5, "NaN"]}], (
            table
        )


def test_nested_values_are_spelt_alike(local):
    row = {
        "j": {"at": [AT], "f": np.float32(0.1), "b": b"\xff", "s": 'a "NaN"', "n": -np.inf, "m": {"k": AT}}
    }
    stage = kit.stage("raw/all")
    tables = frames(row)
    tables["map"] = pa.table({"j": pa.array([{"k": AT}], pa.map_(pa.string(), pa.timestamp("us", "UTC")))})
    for name, data in tables.items():
        stage.write(f"raw.{name}", data)
    stage.publish()

    at = "2024-01-02T03:04:05Z"
    assert local.rows("raw.map") == [({"k": at},)]
    for name in frames(row):
        assert local.rows(f"raw.{name}") == [
            ({"at": [at], "f": 0.1, "b": "/w==", "s": 'a "NaN"', "n": "-Infinity", "m": {"k": at}},)
        ], name


def test_python_objects_in_pandas_are_typed_as_in_dicts(local):
    rows = [{"cash": Decimal("1.25"), "big": 2**70, "j": {"a": 1}}, {"cash": None, "big": None, "j": "x"}]
    from_dicts = local.publish("write", "raw.dicts", rows)
    from_pandas = local.publish("write", "raw.pandas", pd.DataFrame(rows, dtype=object))

    assert from_pandas.columns == from_dicts.columns
    assert local.records("raw.pandas") == local.records("raw.dicts")


def test_a_stored_table_keeps_its_names(project):
    project.publish("write", "raw.t", [{"order_id": 0, "netrevenueusd": 0.5, "scores": []}], key="order_id")
    stage = kit.stage("raw/t")

    for data in [*frames(ROW).values(), stage.sql(SQL)]:
        table = stage.write("raw.t", data, key="order id", mode="merge")
        assert table.columns == ("order_id", "netrevenueusd", "scores")
    stage.publish()
    assert project.rows("raw.t", "order_id", "netrevenueusd") == [(0, 0.5), (1, 0.1)]


def test_names_that_meet_keep_their_own_stored_columns():
    given = ["user id", "userId", "Id", "id"]

    assert written_names(given) == ["user id", "user_id", "id_2", "id"]
    assert written_names(given, ["user_id", "user_id_2"]) == ["user_id", "user_id_2", "id_2", "id"]
    assert written_names(["order id", "order_id"], ["order_id"]) == ["order id", "order_id"]


def test_a_nan_among_values_that_are_not_numbers_is_null_as_in_a_frame(local):
    nan, day = float("nan"), date(2024, 1, 2)
    gaps = [{"id": at, "name": nan, "day": nan, "zip": nan} for at in range(150)]  # more than one batch
    filled = {"id": 150, "name": "nan", "day": day, "zip": "01234"}
    local.load("raw.people", [*gaps, filled], key="id", types={"zip": "string"})
    assert local.rows("raw.people")[-2:] == [(149, None, None, None), (150, "nan", day, "01234")]

    local.load("raw.people", [gaps[0] | {"id": 150}], key="id", mode="merge")
    assert local.rows("raw.people")[-1] == (150, None, None, None)
