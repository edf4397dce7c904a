"""A write never erases what it was not given."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

import kit
from tests.support import expect


@pytest.mark.parametrize("content", ["id,v\n", ""])
def test_an_emptied_file_deletes_no_rows_unless_allowed(project, content):
    project.write("in/a.csv", "id,v\n1,x\n2,y\n")
    project.write("in/b.csv", "id,v\n3,z\n")
    project.load("raw.t", kit.files("in/*"))
    project.write("in/a.csv", content)

    with pytest.raises(kit.GateError, match=r"(?s)a.csv has no rows now.*holds 2.*allow_empty=True"):
        project.load("raw.t", kit.files("in/*"))
    assert len(project.rows("raw.t")) == 3
    assert project.load("raw.t", kit.files("in/*"), allow_empty=True).rows == 1


def test_a_merge_keeps_the_columns_that_it_lacks(project):
    project.configure_target(landing="landing")
    project.load("raw.t", [{"id": n, "email": f"{n}@x", "score": 0} for n in (1, 2)], key="id")

    project.publish("write", "raw.t", pd.DataFrame({"id": [1, 3], "score": [5, 6]}), mode="merge")
    project.load("raw.t", [{"id": 2, "score": 7}], mode="merge")
    project.load("raw.again", kit.files("landing/dev/raw.t"))
    assert project.rows("raw.t") == project.rows("raw.again") == [(1, "1@x", 5), (2, "2@x", 7), (3, None, 6)]

    project.publish("write", "raw.t", [{"id": 1, "email": None}], mode="merge")
    assert project.rows("raw.t")[0] == (1, None, 5)


def test_a_partial_snapshot_keeps_the_columns_that_it_lacks(project):
    project.publish("history", "raw.h", [{"id": 1, "city": "Oslo", "email": "a"}], key="id", at="2024-01-01")
    project.publish("history", "raw.h", [{"id": 1, "city": "Lima"}], key="id", at="2024-02-01", deletes=False)

    assert project.rows("raw.h", "city", "email") == [("Lima", "a"), ("Oslo", "a")]


def test_rows_that_each_have_their_own_time_are_not_taken_for_snapshots(project):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    rows = [{"id": n % 150, "updated_at": start + timedelta(hours=n // 2), "v": n} for n in range(200)]

    for some in (rows, rows[:3]):
        with pytest.raises(kit.ConfigError, match="deletes=False"):
            project.publish("history", "raw.h", some, key="id", at="updated_at")
    project.publish("history", "raw.h", rows, key="id", at="updated_at", deletes=False)
    project.publish("history", "raw.meant", rows[:3], key="id", at="updated_at", deletes=True)

    assert project.rows("raw.h", "is_current").count((True,)) == 150
    assert project.rows("raw.meant", "is_current").count((True,)) == 1


@pytest.mark.parametrize("deletes", [True, False])
def test_a_held_row_of_a_dated_snapshot_outlives_the_next_and_replays_into_its_period(project, deletes):
    project.configure(project={"max_quarantine": 1})
    suite = project.suite(
        "raw.h", expect("expect_column_values_to_be_between", column="n", max_value=9, on_fail="quarantine")
    )
    for month, n in ((1, 1), (2, 99), (3, 3)):
        project.publish(
            "history", "raw.h", [{"id": 1, "n": n}], key="id", at=date(2024, month, 1), deletes=deletes
        )
    suite.unlink()

    assert project.cli("quarantine", "--replay", "raw.h")[0] == 0
    periods = [
        (start.month, end and end.month, n)
        for start, end, n in project.rows("raw.h", "valid_from", "valid_to", "n")
    ]
    assert periods == [(1, 2, 1), (2, 3, 99), (3, None, 3)]
    assert kit.connect().quarantined("raw.h").count().execute() == 0


def test_a_past_table_stays_as_it_was_after_later_publishes(project):
    project.load("raw.t", [{"id": n, "v": 0} for n in range(10)], key="id")
    then = kit.connect().table("raw.t", as_of=1)

    project.load("raw.t", [{"id": n, "v": "new"} for n in range(7)], mode="merge")

    assert then.v.to_list() == [0] * 10
