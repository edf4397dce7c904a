"""Types come from the rows that pass quarantine."""

import pytest

import kit
from tests.support import expect


def hold(project, *allowed):
    project.suite(
        "raw.t",
        expect(
            "expect_column_values_to_be_in_set",
            column="state",
            value_set=["ok", *allowed],
            on_fail="quarantine",
        ),
    )


def test_a_held_value_widens_no_column(project):
    hold(project)
    good = {"id": 1, "state": "ok", "n": 1, "x": 1.5, "flag": True, "zip": "10", "late": None}
    bad = {"id": "?", "state": "bad", "n": "N/A", "x": {"error": 1}, "flag": "N/A", "zip": 0, "late": "N/A"}
    first = project.load("raw.t", [good, bad], key="id")
    # The good row with the key 1 stays, although this load replaces the table.
    second = project.load("raw.t", [good | {"id": 2, "late": 3}, bad, bad | {"id": 1}], key="id")

    types = {
        "id": "int64",
        "state": "string",
        "n": "int64",
        "x": "float64",
        "flag": "boolean",
        "zip": "string",
    }
    assert (first.columns, second.columns) == (types | {"late": "null"}, types | {"late": "int64"})
    assert project.records("raw.t") == [good, good | {"id": 2, "late": 3}]
    assert kit.connect().quarantined("raw.t").n.to_list() == ["N/A", "N/A"]


def test_a_replayed_row_widens_a_column_only_if_it_must(local):
    hold(local)
    states = {"ok": 1, "new": 2, "bad": "N/A"}
    local.publish("write", "raw.t", [{"state": state, "n": n} for state, n in states.items()], key="state")

    for allowed, values in [(["new"], [2, 1]), (["new", "bad"], ["N/A", "2", "1"])]:
        hold(local, *allowed)
        assert local.cli("quarantine", "--replay", "raw.t")[0] == 0
        assert [n for _, n in local.rows("raw.t", "state", "n")] == values


def test_a_csv_column_is_inferred_from_the_rows_that_pass(project):
    hold(project)
    file = project.write("t.csv", "state,n,price,code\nok,1,1.10,007\nok,2,2.25,8\nbad,N/A,N/A,N/A\n")

    receipt = project.load("raw.t", kit.files(str(file)))

    assert receipt.columns == {"state": "string", "n": "int64", "price": "decimal(18, 2)", "code": "string"}
    assert project.rows("raw.t", "n", "code") == [(1, "007"), (2, "8")]


def test_a_decimal_mark_holds_for_the_rows_that_pass_and_for_those_replayed(project):
    hold(project)
    rows = "id;state;price;note\n1.001;ok;1.234,5;1,5\n1.002;ok;7,25;x\n1.003;new;2.000,75;\n"
    file = project.write("t.csv", rows + "N/A;bad;N/A;\n")
    receipt = project.load("raw.t", kit.files(str(file), key="id", decimal=","))
    assert receipt.columns == {"id": "int64", "state": "string", "price": "float64", "note": "string"}

    # The stored row of a key that is now held stays.
    project.write("t.csv", rows.replace("ok;7,25", "bad;N/A") + "N/A;bad;N/A;\n")
    project.load("raw.t", kit.files(str(file), key="id", decimal=","))
    hold(project, "new")
    assert project.cli("quarantine", "--replay", "raw.t")[0] == 0

    passed = [(1001, 1234.5, "1,5"), (1002, 7.25, "x"), (1003, 2000.75, None)]
    assert project.rows("raw.t", "id", "price", "note") == passed


def test_a_decimal_mark_holds_for_a_replay_when_every_row_was_held(project):
    hold(project)
    first = project.write("in/a.csv", "id;state;price\n1;ok;7,25\n")
    project.load("raw.t", kit.files("in", decimal=","))
    first.unlink()
    project.write("in/b.csv", "id;state;price\n2;new;1.234\n3;bad;N/A\n")
    project.load("raw.t", kit.files("in", decimal=","))
    hold(project, "new")

    assert project.cli("quarantine", "--replay", "raw.t")[0] == 0
    assert project.rows("raw.t", "id", "price") == [(1, 7.25), (2, 1234)]


def test_two_spellings_of_one_key_do_not_both_pass(local):
    hold(local)
    local.write("t.csv", "id;state;n\n1.001;ok;1\n1001;ok;2\nN/A;bad;3\n")
    with pytest.raises(kit.GateError, match="1001"):
        local.load("raw.t", kit.files("t.csv", key="id", decimal=","))
