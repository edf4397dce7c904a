"""Suites that are wrong, and suites that belong to no table."""

import json
import subprocess
import sys

import pytest

import kit
from tests.support import expect

ROWS = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
FILE = "expectations/raw/orders.json"
NOT_NULL = expect("expect_column_values_to_not_be_null", column="id")


def suite(*expectations):
    return json.dumps({"expectations": expectations})


def between(**kwargs):
    return expect("expect_column_values_to_be_between", **{"column": "id"} | kwargs)


WRONG = [
    ("{", "does not parse"),
    ("[]", "does not parse"),
    ("[" * 100_000, "does not parse"),
    (suite(), "no expectations"),
    (
        suite(expect("expect_column_values_to_not_be_nul", column="id")),
        "mean expect_column_values_to_not_be_null",
    ),
    (suite(between(min_valeu=1)), "Did you mean min_value"),
    (suite(between()), "needs min_value or max_value"),
    (suite(between(min_value=2, max_value=1)), "greater than max_value"),
    (suite(between(min_value=[1])), "min_value must be"),
    (suite(between(min_value=1, mostly=90)), "mostly"),
    (suite(between(min_value=1, severity="fatal")), "fatal"),
    (suite(between(min_value=1, on_fail="quarantin")), "on_fail"),
    (suite(between(min_value=1, row_condition={"type": "like"})), "row_condition"),
    (suite(between(min_value=1) | {"severty": "warning"}), "severty"),
    (
        suite(expect("expect_column_values_to_be_increasing", column="id") | {"meta": {"order_by": 5}}),
        "cannot be",
    ),
    (suite(between(min_value=1, column="di", severity="info")), "no column 'di'"),
    (suite(between(min_value=1, column="name")), "bounds are numbers"),
    (suite(between(min_value="0) OR (TRUE")), "cannot be compared"),
    (suite(between(min_value={"$PARAMETER": "least"})), "'least' has no value"),
    (suite(between(min_value={"$PARAMETER": "open('made', 'w')"})), "cannot be computed"),
    (suite(expect("expect_column_values_to_be_increasing", column="id")), "no key to order its rows by"),
    (
        suite(expect("expect_column_values_to_not_be_in_set", column="id", value_set=[{"$PARAMETER": "a"}])),
        "not for one item",
    ),
    (
        suite(
            expect(
                "expect_query_results_to_match_comparison",
                **dict.fromkeys(["base_query", "comparison_query"], "SELECT id FROM {batch}"),
                comparison_data_source_name="elsewhere",
            )
        ),
        "match itself",
    ),
    (suite(expect("expect_column_values_to_be_in_table", column="id", to="raw.people")), "to is not valid"),
    (suite(expect("expect_column_values_to_be_in_set", column="id")), "needs the argument value_set"),
    (suite(expect("expect_column_values_to_match_regex", column="name", regex="(")), "regular expression"),
    (suite(expect("expect_column_values_to_be_of_type", column="id", type_="INTEGR")), "no known type"),
    (suite(expect("expect_column_mean_to_be_between", column="name", min_value=1)), "needs numbers"),
    (suite(expect("expect_table_row_count_to_equal", value=2, on_fail="quarantine")), "cannot quarantine"),
    (suite(expect("expect_table_row_count_to_equal_other_table", other_table_name="x; --")), "cannot be"),
    (
        suite(expect("unexpected_rows_expectation", unexpected_rows_query="DROP TABLE raw.orders")),
        "cannot be",
    ),
]


@pytest.mark.parametrize(("content", "cause"), WRONG, ids=[cause for _, cause in WRONG])
def test_l9_a_wrong_suite_is_named_and_nothing_is_published(local, content, cause):
    local.load("raw.orders", ROWS)
    local.write(FILE, content)

    with pytest.raises(kit.GateError) as raised:
        local.load("raw.orders", [{"id": 3, "name": "c"}])

    assert FILE in str(raised.value) and cause in str(raised.value)
    assert local.records("raw.orders") == ROWS


@pytest.mark.parametrize(
    "file",
    [
        "raw/ordres.json",
        "raw/order.json",
        "raw/orders.jsn",
        "rwa/orders.json",
        "orders.json",
        "raw.orders.json",
    ],
)
def test_a_misspelt_file_name_stops_the_publish(local, file):
    local.write(f"expectations/{file}", suite(NOT_NULL))

    with pytest.raises(kit.GateError, match=f"expectations/{file} belongs to no table. Did you mean {FILE}"):
        local.load("raw.orders", ROWS)


def test_the_suites_of_stages_that_have_not_run_do_not_block(local):
    for table in ("staging.orders", "raw.orders_2", "raw.customers"):
        local.suite(table, NOT_NULL)
    local.notebook(
        "raw/more", 'stage.load("raw.orders_2", [])', 'for n in ["customers"]: stage.load(f"raw.{n}", [])'
    )
    local.write("notebooks/raw/shop/items.sql", "select 1 as id")
    local.suite("raw.items", NOT_NULL)
    local.write("expectations/README.md", "Notes")

    assert local.load("raw.orders", ROWS).inserted == 2

    local.suite("raw.clients", NOT_NULL)
    with pytest.raises(kit.GateError, match=r"raw/clients\.json belongs to no table"):
        local.load("raw.orders", ROWS)


def test_a_gate_imports_neither_the_library_nor_pandas(local):
    local.suite(
        "raw.orders", NOT_NULL, expect("expect_column_values_to_match_regex", column="name", regex=r"\w")
    )
    program = (
        f"import kit, sys; s = kit.stage('raw/orders'); s.load('raw.orders', {ROWS}); s.publish();"
        "print({'great_expectations', 'pandas'} & set(sys.modules))"
    )

    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert done.stdout.splitlines()[-1] == "set()"
