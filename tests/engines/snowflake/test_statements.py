"""What a stage sends to Snowflake, and that sending less hides no other run's commit."""

import re
from datetime import UTC, datetime
from unittest import mock
from weakref import WeakSet

import pytest

import kit
from kit.project.context import RunContext, running
from tests.support import expect


@pytest.fixture
def sent(local, emulator, snowflake_target):
    """Gives the statements since it was last called."""
    target, seen = snowflake_target(), []
    local.configure(targets={"dev": target})

    def since():
        new = emulator.statements(target["database"])[len(seen) :]
        seen.extend(new)
        return [one["sql"] for one in new]

    return since


def in_run(project, name):
    now = datetime.now(UTC)
    with running(RunContext(id="r", stage=name, target="dev", folder=str(project.root), started=now)):
        return kit.stage(name)


def in_another_process():
    return mock.patch("kit.engines.snowflake.session._sessions", WeakSet())


def numbers(*values):
    return [{"id": id, "n": n} for id, n in enumerate(values)]


def test_a_run_reads_the_catalog_once_and_still_sees_an_input_change_before_its_commit(local, sent):
    def draft():
        stage = in_run(local, "staging/t")
        stage.write("staging.t", stage.sql("select id, n * 2 as n from raw.t"), key="id")
        return stage

    local.load("raw.t", numbers(1, 2), key="id")
    draft().publish()
    sent()
    assert draft().publish().commit is None and len(sent()) == 2

    local.load("raw.t", numbers(1, 3), key="id")
    stage = draft()
    with in_another_process():
        local.load("raw.t", numbers(1, 4), key="id")
    receipt = stage.publish().tables["staging.t"]
    assert (receipt.refresh, receipt.reason) == ("rebuilt", "its inputs are small")
    assert local.rows("staging.t") == [(0, 2), (1, 8)]

    stage = draft()
    with in_another_process():
        local.load("raw.late", numbers(5))
    assert stage.table("raw.late").count().execute() == 1


def test_a_run_commits_a_view_only_if_it_is_not_as_defined(local, sent):
    def publish():
        stage = in_run(local, "staging/v")
        stage.view("staging.v", stage.sql("select id, n from raw.t where n > 1"))
        return stage.publish().commit

    local.load("raw.t", numbers(1, 2), key="id")
    assert publish() and publish() is None

    warehouse = kit.connect().warehouse
    warehouse.rows('CREATE OR REPLACE VIEW "STAGING"."V" AS SELECT "ID", "N" FROM "RAW"."T"')
    assert publish() and local.rows("staging.v") == [(1, 2)]
    warehouse.drop("staging.v", view=True)
    assert publish() and local.rows("staging.v") == [(1, 2)]


@pytest.mark.parametrize("options", [{"mode": "replace"}, {"mode": "merge"}, {"by": "n"}], ids=str)
def test_a_changed_write_scans_the_stored_table_twice_besides_its_gate(local, sent, options):
    local.suite("staging.t", expect("expect_column_values_to_not_be_null", column="n"))
    local.publish("write", "staging.t", numbers(1, 2, 1), key="id")
    sent()

    local.publish("write", "staging.t", numbers(1, 5), key="id", **options)

    statements = sent()
    scans = [sql for sql in statements for _ in re.findall(r'(?:FROM|JOIN) "STAGING"\."T"', sql)]
    gate = [] if options.get("mode") == "replace" else ["SELECT"]  # it judges the rows that stay too
    assert [sql.split()[0] for sql in scans] == ["CREATE", *gate, "DELETE"]
    kept = [(2, 1)] if options.get("mode") == "merge" else []
    assert local.rows("staging.t") == [(0, 1), (1, 5), *kept]
