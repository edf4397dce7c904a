"""Which rows quarantine holds."""

import pyarrow as pa
import pytest

import kit
from tests.support import expect

POSITIVE = expect("expect_column_values_to_be_between", column="n", min_value=0, on_fail="quarantine")


def merge(project, *rows):
    table = pa.Table.from_pylist([dict(zip(("id", "n"), row, strict=True)) for row in rows])
    return project.publish("write", "raw.t", table, key="id", mode="merge")


def test_a_row_is_held_once_with_every_reason(project):
    listed = expect("expect_column_values_to_be_in_set", column="n", value_set=[1, -1], on_fail="quarantine")
    project.suite("raw.t", POSITIVE, listed)

    assert merge(project, (1, 1), (2, -1), (3, -2), (4, None)).quarantined == 2

    assert project.rows("raw.t") == [(1, 1), (4, None)]


def test_rows_that_were_stored_before_only_warn(project):
    merge(project, (1, -1))
    project.suite("raw.t", POSITIVE)

    assert merge(project, (2, 2), (3, -3)).quarantined == 1

    assert project.rows("raw.t") == [(1, -1), (2, 2)]


def test_repeats_among_incoming_rows_are_held_and_a_repeat_of_a_stored_row_blocks(project):
    project.suite("raw.t", expect("expect_column_values_to_be_unique", column="n", on_fail="quarantine"))
    assert merge(project, (1, 1), (2, 2), (3, 2), (4, None), (5, None)).quarantined == 2

    with pytest.raises(kit.GateError, match="to_be_unique"):
        merge(project, (6, 1))

    assert project.rows("raw.t", "id") == [(1,), (4,), (5,)]


def test_a_query_holds_the_rows_whose_keys_it_returns(project):
    project.load("raw.known", [{"n": 1}])
    query = "SELECT id FROM {batch} WHERE n NOT IN (SELECT n FROM raw.known)"
    project.suite(
        "raw.t", expect("unexpected_rows_expectation", unexpected_rows_query=query, on_fail="quarantine")
    )

    assert merge(project, (1, 1), (2, 2)).quarantined == 1

    assert project.rows("raw.t") == [(1, 1)]


def test_a_type_that_runs_in_the_library_holds_rows_too(project):
    dated = {"column": "n", "strftime_format": "%Y-%m-%d", "on_fail": "quarantine"}
    project.suite("raw.t", expect("expect_column_values_to_match_strftime_format", **dated))

    assert merge(project, (1, "2024-02-29"), (2, "2023-02-29"), (3, None)).quarantined == 1

    assert project.rows("raw.t", "id") == [(1,), (3,)]


@pytest.mark.parametrize(
    ("rows", "bad", "passes"), [(9, 8, True), (10, 1, True), (10, 2, False), (30, 3, True)]
)
def test_too_many_held_rows_fail_the_stage(local, rows, bad, passes):
    local.suite("raw.t", POSITIVE)
    incoming = [(n, n - bad) for n in range(rows)]

    if passes:
        assert merge(local, *incoming).quarantined == bad
    else:
        with pytest.raises(kit.GateError, match=r"10% .*max_quarantine.* 2 of 10 rows"):
            merge(local, *incoming)


def test_a_query_sees_a_table_that_was_drafted_later(project):
    project.load("raw.known", [{"n": 1}])
    query = "SELECT id FROM {batch} WHERE n NOT IN (SELECT n FROM raw.known)"
    project.suite(
        "raw.t", expect("unexpected_rows_expectation", unexpected_rows_query=query, on_fail="quarantine")
    )
    stage = kit.stage("raw/known")
    stage.write("raw.t", pa.table({"id": [1, 2], "n": [2, 3]}), key="id")
    stage.load("raw.known", [{"n": 2}])

    stage.publish()

    assert project.rows("raw.t") == [(1, 2)]
