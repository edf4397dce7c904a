"""A landing folder keeps every load, and gives the table back."""

import shutil
import tarfile
from pathlib import Path

import pytest

import kit
from kit.project.config import load_project
from kit.store import landing
from tests.support import expect

TABLE, FOLDER = "raw.orders", "landing/dev/raw.orders"


@pytest.fixture(autouse=True)
def with_landing(request):
    project = request.getfixturevalue("project" if "project" in request.fixturenames else "local")
    project.configure_target(landing="landing")


def assert_rebuilds(project):
    receipt = project.load("raw.again", kit.files(FOLDER))
    again, original = (kit.connect().table(name) for name in ("raw.again", TABLE))
    assert again.schema() == original.schema()
    assert project.records("raw.again") == project.records(TABLE)
    return receipt


def test_changed_files_and_widened_columns_rebuild(project):
    project.write(
        "in/a.jsonl", '{"id": 1, "n": 4, "o": {"k": [1.10]}}\n{"id": 2, "n": 5}\n{"id": 2, "n": 5}\n'
    )
    project.write("in/b.jsonl", '{"id": 3}\n')
    project.load(TABLE, kit.files("in/*"))
    project.write("in/b.jsonl", '{"id": 4, "n": "x", "late": true}\n')
    project.load(TABLE, kit.files("in/*"))

    assert assert_rebuilds(project).rows == 4


def test_keys_and_cursor_order_rebuild(project, server):
    orders = kit.api(server.url).stream("orders", key="id", cursor=kit.cursor("at", lookback=100))
    for batch in ([(1, 10), (2, 20), (2, 15)], [(1, 30), (2, 12), (3, 25)]):
        server.routes["/orders"] = [{"id": id_, "at": at} for id_, at in batch]
        project.load(TABLE, orders)

    assert assert_rebuilds(project).key == ["id"]
    assert project.rows("raw.again") == [(1, 30), (2, 20), (3, 25)]


def test_replaced_ranges_rebuild(local, server):
    orders = kit.api(server.url).stream("orders", cursor=kit.cursor("at", param="since", lookback="5d"))
    for days in ([1, 3, 4], [3, 5]):
        server.routes["/orders"] = [{"at": f"2024-01-0{day}T00:00:00Z"} for day in days]
        local.load(TABLE, orders)

    assert assert_rebuilds(local).rows == 3


def test_modes_rebuild(local):
    for rows, mode in (([1, 2], None), ([3], "replace"), ([3, 4], "append")):
        local.load(TABLE, [{"id": id_} for id_ in rows], mode=mode)

    assert assert_rebuilds(local).rows == 3


def test_a_lost_warehouse_comes_back_with_its_cursor(local):
    local.write("in/a.csv", "id\n1\n")
    local.load(TABLE, kit.files("in/*"))
    shutil.rmtree(local.root / ".kit")
    local.load(TABLE, kit.files(FOLDER))
    local.write("in/b.csv", "id\n2\n")

    assert local.load(TABLE, kit.files("in/*")).received == 1
    assert assert_rebuilds(local).rows == 2


def test_a_load_that_failed_its_gate_is_not_kept(local):
    local.suite(TABLE, expect("expect_column_values_to_not_be_null", column="id"))
    local.load(TABLE, [{"id": 1}])
    with pytest.raises(kit.GateError):
        local.load(TABLE, [{"id": None}], mode="append")

    assert assert_rebuilds(local).rows == 1


def test_quarantined_rows_stay_out_of_the_rebuilt_table(local):
    local.configure(project={"max_quarantine": 1})
    local.suite(
        TABLE, expect("expect_column_values_to_be_between", column="n", min_value=0, on_fail="quarantine")
    )
    for name, rows in (("a", "1,5\n2,6\n"), ("b", "1,-1\n3,7\n")):
        local.write(f"in/{name}.csv", f"id,n\n{rows}")
        local.load(TABLE, kit.files("in/*", key="id"))

    assert_rebuilds(local)
    assert local.rows("raw.again") == [(1, 5), (2, 6), (3, 7)]


def test_a_folder_named_late_starts_with_the_stored_rows(project):
    project.configure_target(landing="")
    project.load(TABLE, [{"id": 1, "o": {"k": 1}}])
    project.configure_target(landing="landing")
    project.load(TABLE, [{"id": 2}], mode="append")

    assert assert_rebuilds(project).rows == 2


def test_a_crash_between_commit_and_record_is_reported_then_mended(local):
    for id_ in (1, 2):
        local.load(TABLE, [{"id": id_}], mode="append")
    max((local.root / FOLDER).glob("*.json")).unlink()
    stage = kit.stage("raw/again")
    stage.load("raw.again", kit.files(FOLDER))
    assert any("left out" in notice.message for notice in stage.publish().notices)

    local.load(TABLE, [{"id": 3}], mode="append")
    assert assert_rebuilds(local).rows == 3


@pytest.mark.parametrize("lost", ["00000001-*", "00000002-*", "00000002-*.parquet"])
def test_a_gap_among_the_loads_is_an_error(local, lost):
    for id_ in (1, 2, 3):
        local.load(TABLE, [{"id": id_}], mode="append")
    for file in (local.root / FOLDER).glob(lost):
        file.unlink()

    with pytest.raises(kit.SourceError, match="incomplete"):
        local.load("raw.again", kit.files(FOLDER))


def test_forget_removes_one_tables_loads(local):
    local.load(TABLE, [{"id": 1}])
    local.load("raw.other", [{"id": 1}])
    with pytest.raises(kit.SourceError, match="several tables"):
        local.load("raw.again", kit.files("landing"))
    settings = load_project()
    landing.forget(settings, settings.target(), TABLE)

    assert {file.parent.name for file in local.root.glob("landing/*/*/*")} == {"raw.other"}


@pytest.mark.parametrize("key", [None, "id"])
def test_an_append_does_not_double_what_a_cursor_reads_again(project, server, key):
    stream = kit.api(server.url).stream("t", key=key, cursor=kit.cursor("at"))
    first, second, late = ({"id": id_, "at": at, "tags": [id_]} for id_, at in ((1, 1), (2, 5), (3, 5)))
    for records in ([first, second], [first, second], [late], [second, late]):
        server.routes["/t"] = records
        project.load(TABLE, stream, mode="append")

    assert project.rows(TABLE, "id") == [(1,), (2,), (3,)]
    assert_rebuilds(project)


def test_a_folder_that_the_first_release_landed_rebuilds(local):
    """Commit c79b85f wrote the archive, and had these rows. `held` had changed files and quarantined rows."""
    with tarfile.open(Path(__file__).with_name("landing-format-1.tar.xz")) as packed:
        packed.extractall(local.root / "old", filter="data")

    for table, rows in {
        "raw.held": [(1, 5.0), (3, 8.0), (4, 1.5)],
        "raw.ranges": [(f"2024-01-0{day}T00:00:00Z",) for day in (1, 3, 5)],
        "raw.keyed": [(1, 30), (2, 20), (3, 25)],
    }.items():
        local.load(table, kit.files(f"old/landing/dev/{table}"))
        assert local.rows(table) == rows
