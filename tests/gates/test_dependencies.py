"""Relationships, and what else a verdict depends on."""

import pytest

import kit
from kit import gates
from kit.project.config import load_project
from kit.runs.records import read_runs
from tests.support import expect

RELATIONSHIP = "expect_column_values_to_be_in_table"
KNOWN_PERSON = {"column": "person", "to": "raw.people.id"}


def shop(people, orders):
    stage = kit.stage("raw/shop")
    stage.load("raw.people", [{"id": each} for each in people])
    stage.load("raw.orders", [{"n": n, "person": each} for n, each in enumerate(orders)])
    return stage


def test_a_relationship_finds_orphans_and_ignores_nulls_on_both_sides(project):
    project.suite("raw.orders", expect(RELATIONSHIP, **KNOWN_PERSON))

    report = shop([1, 1, None], [1, 2, None]).check()

    assert report.failing("raw.orders").person.to_list() == [2] and "1 of 3 rows" in repr(report)
    assert shop([1, 2], [1, 2, None]).check().success
    assert "compares person (string) with raw.people.id (int64)" in repr(shop([1], ["1"]).check())


def test_a_relationship_can_quarantine_and_the_check_shows_the_rows(project):
    project.suite("raw.orders", expect(RELATIONSHIP, on_fail="quarantine", **KNOWN_PERSON))
    stage = shop([1, 1, None], [1, 777, None])

    shown = repr(stage.check())
    stage.publish()

    assert "Quarantine will hold 1 row." in shown and "777" in shown
    assert [row["n"] for row in project.records("raw.orders")] == [0, 2]


def test_references_join_the_suite_and_are_checked(local):
    project = load_project()
    suite = gates.load_suite(project, "raw.orders", {"person": "staging.People.id"})
    assert gates.tables_read(project, suite) == {"staging.people"}
    for wrong in ("people.id", "rwa.people.id", 'raw.people.i"d'):
        with pytest.raises(kit.ConfigError, match="cannot have the reference"):
            gates.load_suite(project, "raw.orders", {"person": wrong})


def query(text):
    return expect("unexpected_rows_expectation", unexpected_rows_query=text)


def suite_of(local, *expectations):
    local.suite("raw.t", *expectations)
    return gates.load_suite(load_project(), "raw.t")


def test_the_tables_that_a_suite_reads(local):
    suite = suite_of(
        local,
        query(
            """FROM {batch} b, "RAW"."A" JOIN staging . b ON x = 'raw.text' /* raw.no */, raw.t -- raw.no"""
        ),
        expect("expect_table_row_count_to_equal_other_table", other_table_name="c"),
    )

    assert gates.tables_read(load_project(), suite) == {"raw.a", "staging.b", "raw.c"}


def test_a_fingerprint_follows_the_suite_and_only_the_parameters_that_it_uses(local):
    def fingerprint(expectation, previous_rows=1, **parameters):
        return gates.fingerprint(load_project(), suite_of(local, expectation), parameters, previous_rows)

    def at_least(bound):
        return expect("expect_table_row_count_to_be_between", min_value={"$PARAMETER": bound})

    twice, grown = at_least("least * 2"), at_least("previous_row_count")
    assert fingerprint(twice, least=1) == fingerprint(twice, 2, least=1, other=5)
    different = [
        fingerprint(twice, least=1),
        fingerprint(twice, least=2),
        fingerprint(at_least("least * 3"), least=1),
        fingerprint(grown, 1),
        fingerprint(grown, 2),
        fingerprint(query("FROM {batch} WHERE known < 0")),
        gates.fingerprint(load_project(), None, {}),
    ]
    assert len(set(different) - {None}) == len(different)
    unknowable = [at_least("today()"), query("FROM {batch} WHERE at > CURRENT_DATE"), query("FROM 'a.csv'")]
    assert [fingerprint(each) for each in unknowable] == [None] * 3


@pytest.mark.slow_on_snowflake
def test_a_check_of_a_later_table_or_a_view_fails_every_run_until_it_passes(project):
    def outcome():
        code, printed = project.cli("run")
        run = next(read_runs(load_project()))
        assert {stage.status for stage in run.stages.values()} == {"succeeded"}, printed
        return code, [table for table, result in run.deferred.items() if not result["success"]]

    project.load("raw.orders", [{"person": 1}, {"person": 2}])
    orders = "-- references: person -> curated.people.id\nselect * from raw.orders"
    project.write("notebooks/staging/orders.sql", orders)
    project.write("notebooks/curated/people.sql", "select person as id from staging.orders where person < 2")
    project.write("notebooks/analytics/ids.sql", "-- kind: view\nselect id from curated.people")
    project.suite("analytics.ids", expect("expect_table_row_count_to_equal", value=2))

    assert outcome() == outcome() == (1, ["staging.orders", "analytics.ids"])
    code, printed = project.cli("check")
    assert code == 1 and "Gate failed: staging.orders, analytics.ids" in printed
    assert project.cli("report")[0] == 0
    assert "staging.orders, after the last stage" in (project.root / "kit-report/index.html").read_text(
        "utf-8"
    )

    project.write("notebooks/curated/people.sql", "select person as id from staging.orders")
    assert outcome() == (0, [])
    project.write("notebooks/curated/people.sql", "select preson as id from staging.orders")
    code, printed = project.cli("check")
    assert code == 2 and "preson" in printed
