"""What runs in Great Expectations itself."""

import math
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import kit
from kit.gates.gx.adapter import import_gx, temporary_context
from tests.support import expect

ROWS = [{"n": 2, "kind": "a"}, {"n": 3, "kind": "a"}, {"n": 5, "kind": "b"}]
CUSTOM = """
import great_expectations.expectations as gxe
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import ColumnMapExpectation
from great_expectations.expectations.metrics import ColumnMapMetricProvider, column_condition_partial


class Even(ColumnMapMetricProvider):
    condition_metric_name = "column_values.even"

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, **kwargs):
        return column % 2 == 0


class ExpectColumnValuesToBeEven(ColumnMapExpectation):
    map_metric = "column_values.even"


class ExpectNoFives(gxe.UnexpectedRowsExpectation):
    unexpected_rows_query: str = "SELECT * FROM {batch} WHERE n = 5"


class ExpectSmallNumbers(gxe.ExpectColumnValuesToBeBetween):
    column: str = "n"
    max_value: int = 2
"""


def check(project, *expectations):
    project.suite("raw.t", *expectations)
    stage = kit.stage("raw/t")
    stage.load("raw.t", ROWS)
    return stage.check()


def test_a_custom_type_runs_in_the_library_and_the_report_says_so(project):
    project.write("expectations/custom.py", CUSTOM)
    only_a = {"type": "comparison", "column": {"name": "kind"}, "operator": "==", "parameter": "a"}

    report = check(project, expect("expect_column_values_to_be_even", column="n", row_condition=only_a))

    assert report.failing("raw.t").n.to_list() == [3]
    assert "Ran in Great Expectations, on 2 rows" in repr(report)


def test_a_subclass_that_only_sets_defaults_runs_as_sql(local):
    local.write("expectations/custom.py", CUSTOM)

    report = check(local, expect("expect_no_fives"), expect("expect_small_numbers"))

    assert [sorted(report.failing("raw.t", at).n.to_list()) for at in (1, 2)] == [[5], [3, 5]]
    assert "Ran in" not in repr(report)


def test_a_condition_in_the_syntax_of_pandas_works(local):
    on_pandas = {"row_condition": 'kind == "a"', "condition_parser": "pandas"}

    report = check(local, expect("expect_column_values_to_be_between", column="n", max_value=2, **on_pandas))

    assert report.failing("raw.t").n.to_list() == [3]


def test_past_the_row_limit_the_gate_fails(local, monkeypatch):
    monkeypatch.setattr("kit.gates.gx.fallback.MAX_ROWS", 2)

    report = check(local, expect("expect_column_values_to_be_json_parseable", column="n", severity="warning"))

    with pytest.raises(kit.GateError, match="at most 2 rows"):
        report.raise_if_failed()


def test_an_error_in_the_library_fails_the_gate(local):
    schema = expect(
        "expect_column_values_to_match_json_schema", column="kind", json_schema={}, severity="info"
    )

    with pytest.raises(kit.GateError, match="cannot be evaluated"):
        check(local, schema).raise_if_failed()


def test_a_notebooks_own_context_stays_current(local):
    gx = import_gx()
    context = gx.get_context(mode="ephemeral")
    suite = context.suites.add(gx.ExpectationSuite("mine"))

    assert check(local, expect("expect_column_values_to_match_regex", column="kind", regex=r"\b")).success

    suite.add_expectation(gx.expectations.ExpectColumnToExist(column="n"))
    assert len(context.suites.get("mine").expectations) == 1


def test_columns_that_are_not_text_and_infinite_bins_get_the_librarys_verdict(project):
    gxe = import_gx().expectations
    table = pa.table(
        {
            "n": [20240102, 7],
            "x": [4.0, 0.5],
            "price": pa.array([Decimal("4.50"), Decimal("1.00")], pa.decimal128(5, 2)),
            "day": [date(2024, 1, 2)] * 2,
            "moment": [datetime(2024, 1, 2, 3, 4, 5)] * 2,
            "flag": [True, False],
        }
    )
    halves = {"bins": [-math.inf, 0, 2, 9, math.inf], "weights": [0, 0.5, 0.5, 0]}
    listed = [
        gxe.ExpectColumnKLDivergenceToBeLessThan(column="x", partition_object=halves, threshold=0.1),
        gxe.ExpectColumnValuesToBeJsonParseable(column="n"),
        gxe.ExpectColumnValuesToMatchJsonSchema(column="n", json_schema={"type": "integer"}),
        gxe.ExpectColumnValuesToBeDateutilParseable(column="day"),
        gxe.ExpectColumnValuesToMatchStrftimeFormat(column="n", strftime_format="%Y%m%d", mostly=0.5),
        *(
            gxe.ExpectColumnValueLengthsToEqual(column=column, value=length)
            for column, length in {"n": 8, "x": 3, "price": 4, "day": 10, "moment": 19, "flag": 4}.items()
        ),
    ]
    with temporary_context() as context:
        asset = context.data_sources.add_pandas("frames").add_dataframe_asset("t")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table.to_pandas()})
        expected = [bool(batch.validate(each).success) for each in listed]
    stage = kit.stage("raw/t")
    stage.write("raw.t", table)
    stage.save_suite("raw.t", listed)

    assert [result["success"] for result in stage.check().results["raw.t"]["results"]] == expected
    assert expected.count(True) == 5
