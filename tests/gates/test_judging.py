"""Built-in checks, severities, parameters and what a failure shows."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import kit
from kit.gates import Subject, judge
from tests.support import expect

ROWS = [
    {"id": 1, "name": "Ada", "n": 5},
    {"id": 2, "name": None, "n": 987654},
    {"id": 3, "name": "Bo", "n": 7},
]
NOT_NULL = expect("expect_column_values_to_not_be_null", column="id")
SMALL = {"column": "n", "max_value": 10}


def checked(project, data, *expectations, **options):
    project.suite("raw.t", *expectations)
    stage = kit.stage("raw/t")
    stage.write("raw.t", pa.Table.from_pylist(data) if isinstance(data, list) else data, **options)
    return stage.check()


def outcomes(report):
    results = report.results["raw.t"]["results"]
    assert [r["exception_info"]["exception_message"] for r in results] == [None] * len(results)
    return [(r["success"], r["result"].get("unexpected_count")) for r in results]


def test_l8_an_empty_table_fails_unless_it_is_allowed_to_be_empty(project):
    project.suite("raw.t", NOT_NULL)
    empty = pa.table({"id": pa.array([], pa.int64())})

    with pytest.raises(kit.GateError, match="allow_empty=True"):
        project.publish("write", "raw.t", empty)

    assert project.publish("write", "raw.t", empty, allow_empty=True).rows == 0


def test_a_first_load_of_no_records_has_no_columns_to_hold_against_the_suite(project):
    project.suite("raw.t", NOT_NULL, expect("expect_column_values_to_be_between", **SMALL))

    assert project.load("raw.t", [], allow_empty=True).rows == 0
    with pytest.raises(kit.GateError, match="no column 'n'"):
        project.load("raw.t", [{"id": 1}], allow_empty=True)


def test_a_replace_does_not_empty_a_table_that_has_no_suite(project):
    project.load("raw.t", ROWS)

    with pytest.raises(kit.GateError, match="does not empty"):
        project.load("raw.t", [])

    assert project.records("raw.t") == ROWS


def judged(select, **facts):
    subject = Subject(table="raw.t", select=select, translate=None, **facts)
    return judge(kit.connect().warehouse, subject, None)


@pytest.mark.parametrize(("ids", "cause"), [("1), (1", "fails for 2 of 2 rows"), ("1), (NULL", "never null")])
def test_a_key_is_unique_and_never_null(project, ids, cause):
    verdict = judged(f"SELECT id FROM (VALUES ({ids})) AS t(id)", columns={"id": "int64"}, key=["id"])

    (failed,) = verdict.result["results"]
    assert not verdict.success and cause in failed["meta"]["summary"]


@pytest.mark.parametrize(
    ("periods", "sound"),
    [
        ("(1, 1, 2, FALSE), (1, 2, NULL, TRUE), (2, 1, NULL, TRUE)", True),
        ("(1, 1, 2, FALSE), (1, 5, 6, FALSE)", True),
        ("(1, 1, 3, FALSE), (1, 2, NULL, TRUE)", False),
        ("(1, 1, NULL, TRUE), (1, 2, NULL, TRUE)", False),
        ("(1, 1, 2, TRUE), (1, 2, NULL, TRUE)", False),
        ("(1, 2, 1, FALSE)", False),
    ],
)
def test_a_history_has_periods_that_never_overlap_and_one_current_row(project, periods, sound):
    columns = {"id": "int64", "valid_from": "int64", "valid_to": "int64", "is_current": "boolean"}
    select = f"SELECT * FROM (VALUES {periods}) AS t({', '.join(columns)})"

    assert judged(select, columns=columns, key=["id", "valid_from"], history=True).success == sound


def test_a_failure_says_which_expectation_and_how_many_rows_and_shows_some(project):
    project.suite(
        "raw.t",
        expect("expect_column_values_to_be_between", **SMALL),
        expect("expect_column_max_to_be_between", **SMALL),
        expect("expect_column_values_to_not_be_null", column="name", severity="warning"),
    )

    with pytest.raises(kit.GateError) as raised:
        project.publish("write", "raw.t", pa.Table.from_pylist(ROWS), key="id")

    first, _, rest = str(raised.value).partition("\n")
    assert "expect_column_values_to_be_between(n) fails for 1 of 3 rows" in first and "987654" not in first
    assert "2  987654" in rest and "observed 987654" in rest
    report = raised.value.report
    assert report.failing("raw.t").n.to_list() == [987654]
    assert report.failing("raw.t", column="name").id.to_list() == [2]
    assert "FAILED" in repr(report) and "<td" in report._repr_html_()
    with pytest.raises(kit.ConfigError, match="single rows"):
        report.failing("raw.t", 2)


@pytest.mark.parametrize("severity", ["warning", "info"])
def test_a_lesser_severity_is_recorded_without_row_values_and_does_not_block(local, severity):
    local.suite("raw.t", expect("expect_column_max_to_be_between", severity=severity, **SMALL))
    stage = kit.stage("raw/t")
    stage.load("raw.t", ROWS)

    (notice,) = [notice for notice in stage.publish().notices if notice.kind == severity]

    assert "expect_column_max_to_be_between(n)" in notice.message and "987654" not in notice.message
    assert local.records("raw.t") == ROWS


def test_a_query_that_breaks_fails_the_gate_and_keeps_its_value_off_the_first_line(project):
    query = "SELECT * FROM {batch} WHERE CAST(name AS INTEGER) > 0"
    broken = expect("unexpected_rows_expectation", unexpected_rows_query=query, severity="info")

    report = checked(project, ROWS, broken, NOT_NULL)

    assert [result["success"] for result in report.results["raw.t"]["results"]] == [False, True]
    with pytest.raises(kit.GateError, match="cannot be evaluated") as raised:
        report.raise_if_failed()
    assert "Ada" not in str(raised.value).splitlines()[0]


def test_one_broken_aggregate_leaves_the_others_their_results(local):
    rows = [{"id": 1, "a": 2**62, "b": 2**62}]
    overflows = expect("expect_multicolumn_sum_to_equal", column_list=["a", "b"], sum_total=1)

    results = checked(local, rows, NOT_NULL, overflows, NOT_NULL).results["raw.t"]["results"]

    assert [result["exception_info"]["raised_exception"] for result in results] == [False, True, False]


def test_a_foreign_key_sees_the_other_table_as_it_will_look(project):
    query = (
        "SELECT * FROM {batch} AS o WHERE NOT EXISTS (SELECT 1 FROM raw.people AS p WHERE p.id = o.person)"
    )
    project.suite("raw.orders", expect("unexpected_rows_expectation", unexpected_rows_query=query))
    stage = kit.stage("raw/shop")
    stage.load("raw.people", [{"id": 1}])
    stage.load("raw.orders", [{"person": 1}])
    stage.publish()

    stage.load("raw.orders", [{"person": 1}, {"person": 2}])
    assert stage.check().failing("raw.orders").person.to_list() == [2]
    stage.load("raw.people", [{"id": 1}, {"id": 2}])
    assert stage.check().success


def test_values_of_a_suite_stay_values(project):
    odd = ["x' OR '1'='1", "\\'); DROP TABLE raw.t; --", "{batch}", "$$", "%s :1 ?"]
    condition = {"type": "comparison", "column": {"name": "v"}, "operator": "!=", "parameter": odd[1]}

    report = checked(
        project,
        [{"v": value} for value in [*odd, "other"]],
        expect("expect_column_values_to_be_in_set", column="v", value_set=odd),
        expect("expect_column_values_to_not_match_like_pattern", column="v", like_pattern=odd[0]),
        expect("expect_column_values_to_not_match_regex", column="v", regex=odd[0]),
        expect("expect_column_values_to_be_null", column="v", row_condition=condition),
    )

    assert outcomes(report) == [(False, 1), (False, 1), (False, 1), (False, 5)]


def test_exact_values_are_compared_exactly(project):
    data = pa.table(
        {
            "big": [2**53 + 1, 2**53],
            "wide": pa.array([Decimal("0.100000000000000001"), Decimal("0.1")], pa.decimal128(38, 18)),
            "at": [datetime(2024, 1, 1, 10, 30, tzinfo=UTC), datetime(2024, 1, 1, 9, tzinfo=UTC)],
            "day": [date(2024, 1, 1), date(2024, 1, 2)],
        }
    )
    limits = [
        ("big", float(2**53)),
        ("wide", 0.1),
        ("at", "2024-01-01T12:00+02:00"),
        ("day", "2024-01-01T12:00"),
    ]
    listed = [expect("expect_column_values_to_be_between", column=c, max_value=high) for c, high in limits]
    far = expect("expect_column_values_to_be_between", column="WIDE", min_value=-1e300, max_value=1e25)

    assert outcomes(checked(project, data, *listed, far)) == [(False, 1)] * 4 + [(True, 0)]


def test_json_columns_and_columns_of_only_nulls_can_be_judged(project):
    project.suite(
        "raw.t",
        expect("expect_column_values_to_not_be_null", column="doc"),
        expect("expect_column_values_to_match_regex", column="doc", regex="Oslo"),
        expect("expect_column_values_to_match_json_schema", column="doc", json_schema={"type": "object"}),
        expect("expect_column_values_to_be_between", column="later", min_value=1),
        expect("expect_column_values_to_be_in_set", column="later", value_set=[1]),
        expect("expect_column_values_to_be_unique", column="later"),
        expect("expect_column_values_to_match_regex", column="later", regex="a"),
    )
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"doc": doc, "later": None} for doc in ({"city": "Oslo"}, "Oslo", [1], None)])

    report = stage.check()

    assert outcomes(report) == [(False, 1), (False, 1), (False, 2)] + [(True, 0)] * 4
    assert report.failing("raw.t", 3).count().execute() == 2


@pytest.mark.parametrize(("hours", "fresh"), [(1, True), (49, False)])
def test_freshness_of_times_and_of_their_text(project, hours, fresh):
    moment = datetime.now(UTC) - timedelta(hours=hours)
    recent = {"$PARAMETER": "now() - timedelta(days=2)"}
    listed = [expect("expect_column_max_to_be_between", column=c, min_value=recent) for c in ("at", "text")]

    report = checked(project, [{"at": moment, "text": moment.isoformat()}], *listed)

    assert outcomes(report) == [(fresh, None)] * 2


def test_row_count_against_the_previous_publish(project):
    least = {"$PARAMETER": "previous_row_count * 0.9"}
    project.suite("raw.t", expect("expect_table_row_count_to_be_between", min_value=least))
    for count in (10, 9):
        assert project.load("raw.t", [{"id": n} for n in range(count)]).rows == count

    with pytest.raises(kit.GateError, match=r"min_value 8\.1, observed 8"):
        project.load("raw.t", [{"id": n} for n in range(8)])


def test_the_older_text_conditions_work(local):
    conditions = ['col("n") > 6', 'col("name").notnull()', 'col("name") == "Bo"']
    listed = [
        expect(
            "expect_column_values_to_be_null",
            column="id",
            row_condition=c,
            condition_parser="great_expectations",
        )
        for c in conditions
    ]

    assert outcomes(checked(local, ROWS, *listed)) == [(False, 2), (False, 2), (False, 1)]


def test_order_is_the_keys_unless_meta_gives_another(project):
    rising = expect("expect_column_values_to_be_increasing", column="n")

    report = checked(project, ROWS[::-1], rising, rising | {"meta": {"order_by": "n"}}, key="id")

    assert outcomes(report) == [(False, 1), (True, 0)]
    assert report.failing("raw.t").id.to_list() == [3]


def test_a_suite_can_keep_row_values_out_of_results(local):
    report = checked(
        local, ROWS, expect("expect_column_values_to_be_between", result_format="BOOLEAN_ONLY", **SMALL)
    )

    assert not report.success and "987654" not in f"{report} {report.results}"


def test_long_sets_work(local):
    report = checked(
        local,
        ROWS,
        expect("expect_column_values_to_be_in_set", column="n", value_set=list(range(20_000))),
        expect(
            "expect_column_pair_values_to_be_in_set",
            column_A="id",
            column_B="n",
            value_pairs_set=[[n, 5] for n in range(1500)],
        ),
    )

    assert outcomes(report) == [(False, 1), (False, 2)]


def test_the_display_puts_failures_first_and_says_when_nothing_is_drafted(local):
    assert repr(kit.stage("raw/t").check()) == "Nothing was checked: no table is drafted."

    report = checked(local, ROWS, NOT_NULL, expect("expect_column_values_to_be_between", **SMALL))

    assert repr(report).index("FAILED") < repr(report).index(" ok ")
    marked = re.findall(r"<span[^>]*>(.*?)</span>", report._repr_html_())
    assert "FAILED" in marked and "ok" not in marked


def test_failing_rows_of_an_earlier_draft_are_refused_with_the_reason(local):
    local.suite("raw.t", expect("expect_column_values_to_be_between", **SMALL))
    stage = kit.stage("raw/t")
    stage.load("raw.t", ROWS)
    earlier = stage.check()
    stage.load("raw.t", [{"id": 9, "n": 11}])

    with pytest.raises(kit.ConfigError, match="earlier draft"):
        earlier.failing("raw.t")
    assert stage.check().failing("raw.t").id.to_list() == [9]
