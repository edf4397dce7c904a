from datetime import UTC, datetime

import pytest

import kit
from kit.store.quarantine import held_count
from tests.support import expect

JAN, FEB, MAR = (datetime(2024, month, 1, tzinfo=UTC) for month in (1, 2, 3))


def limit(project, most, table="raw.t"):
    project.suite(
        table, expect("expect_column_values_to_be_between", column="n", max_value=most, on_fail="quarantine")
    )


def rows(**values):
    return [{"id": id, "n": n} for id, n in values.items()]


def held(table="raw.t"):
    return sorted((row["id"], row["n"]) for row in kit.connect().quarantined(table).to_pyarrow().to_pylist())


def test_a_held_update_keeps_the_old_row_and_is_held_once(project):
    limit(project, 5)
    project.load("raw.t", rows(a=1, b=2, gone=3), key="id")
    for _ in range(2):
        receipt = project.load("raw.t", rows(a=9, b=3, c=8), key="id")

    assert (receipt.received, receipt.quarantined, receipt.unchanged) == (3, 2, 1)
    assert (project.rows("raw.t"), held()) == ([("a", 1), ("b", 3)], [("a", 9), ("c", 8)])
    assert "expect_column_values_to_be_between" in project.cli("quarantine")[1]


def test_replay_publishes_what_passes_now_and_never_over_a_newer_row(project):
    limit(project, 5)
    project.load("raw.t", rows(a=6, b=6, c=9, d=1), key="id")
    project.load("raw.t", rows(b=2), key="id", mode="merge")
    limit(project, 7)

    assert project.cli("quarantine", "--replay", "raw.t")[0] == 0
    assert (project.rows("raw.t"), held()) == ([("a", 6), ("b", 2), ("d", 1)], [("c", 9)])


def test_a_held_row_that_left_the_source_is_not_brought_back(local):
    limit(local, 5)
    local.load("raw.t", rows(a=1, b=9))
    local.load("raw.t", rows(a=1))

    assert held() == []


def test_too_many_held_rows_fail_the_stage(local):
    limit(local, 8)
    assert local.load("raw.t", [{"id": n, "n": n} for n in range(10)], key="id").quarantined == 1
    with pytest.raises(kit.GateError, match="max_quarantine"):
        local.load("raw.t", [{"id": n, "n": n + 1} for n in range(10)], key="id")
    assert held() == [(9, 9)]


def test_a_held_row_neither_opens_nor_closes_a_version(project):
    limit(project, 5)
    for at, values in ((JAN, rows(a=1, b=1)), (FEB, rows(a=9, b=2))):
        project.publish("history", "raw.t", values, key="id", at=at)
    assert project.rows("raw.t", "id", "n", "valid_to") == [("a", 1, None), ("b", 1, FEB), ("b", 2, None)]

    limit(project, 9)
    assert project.cli("quarantine", "--replay", "raw.t")[0] == 0
    assert project.rows("raw.t", "id", "n", "valid_from")[:2] == [("a", 1, JAN), ("a", 9, FEB)]
    assert held() == []


def test_a_null_key_can_be_held(project):
    project.suite("raw.t", expect("expect_column_values_to_not_be_null", column="id", on_fail="quarantine"))
    for _ in range(2):
        project.load("raw.t", [{"id": None, "n": 1}, {"id": "a", "n": 2}], key="id", mode="merge")

    assert (project.rows("raw.t"), held()) == ([("a", 2)], [(None, 1)])


def test_a_suite_saved_after_the_draft_still_holds_rows_back(local):
    stage = kit.stage("raw/t")
    drafted = stage.load("raw.t", rows(a=1, b=9))
    limit(local, 5)
    stage.publish()

    assert (drafted.id.to_list(), held()) == (["a"], [("b", 9)])


def test_a_row_with_a_null_key_stays_held_through_a_replay(project):
    limit(project, 5)
    project.publish("write", "raw.t", [{"id": None, "n": 9}, *rows(a=1, b=9)], key="id")
    (project.root / "expectations/raw/t.json").unlink()

    assert project.cli("quarantine", "--replay", "raw.t")[0] == 0
    assert (project.rows("raw.t"), held()) == ([("a", 1), ("b", 9)], [(None, 9)])


def test_holding_one_of_two_rows_does_not_excuse_their_repeated_key(local):
    limit(local, 5)
    with pytest.raises(kit.GateError, match="repeat a key"):
        local.publish("write", "raw.t", [*rows(a=1), *rows(a=9)], key="id")


@pytest.mark.slow_on_snowflake
def test_a_held_rows_old_version_keeps_its_values_and_its_place(project):
    limit(project, 5, "staging.t")
    for moved, other in (
        ({"n": 1, "g": "x", "s": 1.75}, 1),
        ({"n": 9, "g": "y", "s": 7}, 1),
        ({"n": 9, "g": "y", "s": 7}, 2),
    ):
        project.publish(
            "write", "raw.t", [{"id": "a"} | moved, {"id": "b", "n": other, "g": "x", "s": 5}], key="id"
        )
        stage = kit.stage("staging/t")
        stage.write("staging.t", stage.changes("raw.t", by="g"), key="id")
        stage.publish()

    assert project.rows("staging.t") == [("a", 1, "x", 1.75), ("b", 2, "x", 5)]


def test_the_report_shows_the_rows_that_broke_the_limit(local):
    limit(local, 7)
    stage = kit.stage("raw/t")
    stage.load("raw.t", [{"n": n} for n in range(10)])

    assert sorted(stage.check().failing("raw.t").n.to_list()) == [8, 9]


@pytest.mark.parametrize("form", ["raw.t --replay", "--replay raw.t", "--replay=raw.t"])
def test_the_table_to_replay_goes_before_or_after_the_flag(local, form):
    limit(local, 5)
    local.load("raw.t", rows(a=1, b=9), key="id")
    limit(local, 9)

    assert local.cli("quarantine", "--replay")[0] == 2
    assert local.cli("quarantine", *form.split())[0] == 0
    assert (local.rows("raw.t"), held()) == ([("a", 1), ("b", 9)], [])


def deliver(project, name, **values):
    project.write(f"in/{name}.csv", "id,n\n" + "".join(f"{id},{n}\n" for id, n in values.items()))
    project.load("raw.t", kit.files("in/*.csv", key="id"))
    return dict(project.rows("raw.t")), held() if held_count(kit.connect().catalog(), "raw.t") else []


@pytest.mark.parametrize("names", [("day-1", "day-2"), ("first", "second")])
def test_a_corrected_older_file_leaves_a_later_files_row_held(project, names):
    limit(project, 5)
    deliver(project, names[0], a=1, b=2)
    deliver(project, names[1], b=9, c=3)

    assert deliver(project, names[0], a=4, b=2) == ({"a": 4, "b": 2, "c": 3}, [("b", 9)])
    limit(project, 9)
    assert project.cli("quarantine", "raw.t", "--replay")[0] == 0
    assert project.rows("raw.t") == [("a", 4), ("b", 9), ("c", 3)]


def test_a_late_older_file_does_not_take_a_key_that_is_only_held(project):
    limit(project, 5)
    deliver(project, "day-2", a=1, b=9)

    assert deliver(project, "day-1", b=2, c=3) == ({"a": 1, "c": 3}, [("b", 9)])
    assert deliver(project, "day-2", a=1) == ({"a": 1, "b": 2, "c": 3}, [])


@pytest.mark.parametrize(("older", "newer"), [(2, 9), (8, 9), (8, 2)])
def test_a_key_that_a_file_drops_goes_back_to_the_older_file(project, older, newer):
    limit(project, 5)
    deliver(project, "day-1", a=1, b=older)
    deliver(project, "day-2", b=newer, c=3)
    limit(project, 9)
    assert project.cli("quarantine", "raw.t", "--replay")[0] == 0

    assert deliver(project, "day-2", c=3) == ({"a": 1, "b": older, "c": 3}, [])


def test_a_removed_files_held_row_is_not_overwritten_by_an_older_file(project):
    limit(project, 5)
    deliver(project, "day-1", a=1, b=2)
    deliver(project, "day-2", b=9)
    (project.root / "in/day-2.csv").unlink()

    with pytest.raises(kit.SourceError, match="later file and has been removed"):
        deliver(project, "day-1", a=4, b=2)
    assert deliver(project, "day-1", a=4) == ({"a": 4}, [("b", 9)])
