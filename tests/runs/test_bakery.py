"""A project as a dbt user would write it: 13 SQL models in subfolders, with keys, relationships and unit
tests, and no `needs`."""

import random
import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from tests.runs.helpers import failed_run, statuses
from tests.support import snowflake_if_slow

NOTEBOOKS = Path(__file__).parent / "bakery" / "notebooks"
# Written out, so that the expected rows do not rest on the kit's own order.
ORDER = [
    *sorted(NOTEBOOKS.glob("staging/*/*.sql")),
    *(NOTEBOOKS / f"curated/sales/{name}.sql" for name in ("lines", "orders", "customers", "shops")),
    *NOTEBOOKS.glob("curated/menu/*.sql"),
    NOTEBOOKS / "analytics/daily_sales.sql",
]


def tills(orders):
    dice, day = random.Random(orders), datetime(2024, 3, 1, 7)
    categories = ["bread", "drink", "bread", None]
    return {
        "customers": [{"id": n, "name": f" Customer {n} "} for n in range(12)],
        "shops": [{"id": n, "town": f"Town {n}", "tax_percent": n, "opened_at": day} for n in range(3)],
        "products": [
            {"sku": f"P{n}", "name": f"Product {n}", "cents": 150 + 35 * n, "category": category}
            for n, category in enumerate(categories)
        ],
        "ingredients": [
            {"sku": f"P{n % 3}", "name": f"Ingredient {n}", "cents": 7 * n, "perishable": n % 2 == 0}
            for n in range(8)
        ],
        "orders": [
            {
                "id": n,
                "customer": dice.randrange(10),
                "shop": n % 3,
                "cents": dice.randrange(2000),
                "placed_at": day + timedelta(hours=5 * n),
            }
            for n in range(orders)
        ],
        "lines": [
            {"id": n, "order_id": dice.randrange(orders), "sku": f"P{n % 4}"} for n in range(2 * orders)
        ],
    }


def deliver(project, data):
    shutil.copytree(NOTEBOOKS, project.root / "notebooks", dirs_exist_ok=True)
    (project.root / "data").mkdir(exist_ok=True)
    for name, rows in data.items():
        pq.write_table(pa.Table.from_pylist(rows), project.root / "data" / f"{name}.parquet")


def assert_rows_of_plain_duckdb(project):
    with duckdb.connect() as plain:
        for layer in ("raw", "staging", "curated", "analytics"):
            plain.execute(f"create schema {layer}")
        for file in project.root.glob("data/*.parquet"):
            plain.execute(f"create table raw.{file.stem} as from '{file}'")
        for file in ORDER:
            table = f"{file.relative_to(NOTEBOOKS).parts[0]}.{file.stem}"
            plain.execute(f"create table {table} as {file.read_text().replace(':regular_from', '3')}")
            expected = plain.execute(f"from {table} order by all").fetchall()
            assert expected and project.rows(table) == expected, table
    assert len(ORDER) == 13


@snowflake_if_slow
def test_the_models_give_the_rows_of_plain_duckdb(project):
    deliver(project, tills(30))
    kit.run()
    assert_rows_of_plain_duckdb(project)


@pytest.mark.slow
def test_a_second_night_follows_and_a_broken_relationship_stops_only_its_readers(local):
    deliver(local, tills(30))
    kit.run()
    deliver(local, data := tills(33))
    kit.run()
    assert_rows_of_plain_duckdb(local)

    data["lines"][0]["order_id"] = 999
    deliver(local, data)
    run = failed_run()

    assert {name: status for name, status in statuses(run).items() if status != "succeeded"} == {
        "staging/sales/lines": "failed",
        "curated/sales/lines": "skipped",
        "curated/sales/orders": "skipped",
        "curated/sales/customers": "skipped",
        "analytics/daily_sales": "skipped",
    }


@pytest.mark.parametrize(("threshold", "standing"), [(2, "regular"), (3, "occasional")])
def test_a_unit_test_of_who_is_a_regular(local, threshold, standing):
    deliver(local, {})
    given = {
        "staging.customers": [{"customer_id": 1}],
        "curated.orders": [{"customer_id": 1, "ordered_on": date(2024, 3, day)} for day in (2, 1)],
    }

    tables = kit.testing.run("curated/sales/customers", given, {"regular_from": threshold})

    assert tables["curated.customers"].to_pyarrow().to_pylist() == [
        {"customer_id": 1, "orders": 2, "first_on": date(2024, 3, 1), "spent": None, "standing": standing}
    ]


def test_a_unit_test_of_an_order_with_no_lines(local):
    deliver(local, {})
    given = {"staging.orders": [{"order_id": 1, "customer_id": 1}], "curated.lines": [{"order_id": 2}]}
    orders = kit.testing.run("curated/sales/orders", given, gates=True)["curated.orders"]
    assert orders.select("items", "has_bread", "visit").to_pyarrow().to_pylist() == [
        {"items": 0, "has_bread": False, "visit": 1}
    ]
