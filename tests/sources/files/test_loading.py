"""Which files load, and what they replace."""

import os
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import kit
from kit.project.config import current
from kit.sources.base import Reading, Source

TABLE = "raw.orders"


def test_only_new_files_load_and_each_row_names_its_file(project):
    project.write("in/a.csv", "id,qty\n1,5\n2,6\n")
    assert project.load(TABLE, kit.files("in/*.csv")).inserted == 2
    project.write("in/b.csv", "id,qty\n3,7\n")

    assert project.load(TABLE, kit.files("in/*.csv")).received == 1
    assert project.load(TABLE, kit.files("in/*.csv")).received == 0
    stored = kit.connect().table(TABLE).order_by("id").to_pyarrow()
    assert stored["_kit_file"].to_pylist() == ["in/a.csv", "in/a.csv", "in/b.csv"]


@pytest.mark.parametrize("key", [None, "id"])
def test_a_changed_file_replaces_its_own_rows_and_a_removed_one_keeps_them(project, key):
    project.write("in/a.csv", "id,qty\n1,5\n2,6\n")
    removed = project.write("in/b.csv", "id,qty\n3,7\n")
    project.write("in/c.csv", "id,qty\n4,8\n")
    project.load(TABLE, kit.files("in/*.csv", key=key))
    project.write("in/a.csv", "id,qty\n1,9\n")
    project.write("in/c.csv", "id,qty\n")
    removed.unlink()
    project.load(TABLE, kit.files("in/*.csv", key=key), allow_empty=True)

    assert project.rows(TABLE) == [(1, 9), (3, 7)]


@pytest.mark.parametrize("offset", [0, -(10**8), 10**9], ids=["same time", "older", "future"])
def test_a_files_time_never_hides_another_file(local, offset):
    now = time.time()
    os.utime(local.write("in/a.csv", "id\n1\n"), (now, now))
    local.load(TABLE, kit.files("in/*.csv"))
    os.utime(local.write("in/b.csv", "id\n2\n"), (now + offset, now + offset))
    local.load(TABLE, kit.files("in/*.csv"))
    local.write("in/c.csv", "id\n3\n")
    local.load(TABLE, kit.files("in/*.csv"))

    assert local.rows(TABLE) == [(1,), (2,), (3,)]


def test_a_rewrite_of_the_same_size_and_time_loads(local):
    before = local.write("in/a.csv", "id\n1\n").stat()
    local.load(TABLE, kit.files("in/*.csv"))
    os.utime(local.write("in/a.csv", "id\n2\n"), ns=(before.st_atime_ns, before.st_mtime_ns))
    local.load(TABLE, kit.files("in/*.csv"))

    assert local.rows(TABLE) == [(2,)]


def test_the_last_file_by_name_wins_a_key_and_touching_an_old_one_changes_nothing(local):
    local.write("in/day-10.jsonl", '{"id": 1, "qty": 10}\n')
    old = local.write("in/day-9.csv", "id,qty\n1,9\n2,9\n")
    local.write("in/day-11.csv", "id,qty\n2,11\n")
    assert local.load(TABLE, kit.files("in", key="id")).duplicate == 2
    old.touch()

    assert local.load(TABLE, kit.files("in", key="id")).received == 0
    assert local.rows(TABLE, "id", "qty") == [(1, 10), (2, 11)]


@pytest.mark.parametrize("together", [True, False], ids=["one load", "two loads"])
def test_a_changed_file_neither_takes_back_nor_deletes_a_key_that_another_holds(project, together):
    source = kit.files("in", key="id")
    project.write("in/a.csv", "id,qty\n1,1\n2,1\n3,1\n")
    if not together:
        project.load(TABLE, source)
    project.write("in/b.csv", "id,qty\n2,2\n")
    project.load(TABLE, source)

    project.write("in/a.csv", "id,qty\n1,10\n2,1\n")
    project.load(TABLE, source)
    assert project.rows(TABLE) == [(1, 10), (2, 2)]

    project.write("in/b.csv", "id,qty\n4,2\n")
    project.load(TABLE, source)
    assert project.rows(TABLE) == [(1, 10), (2, 1), (4, 2)]


def test_a_late_file_takes_no_key_from_a_later_one(project):
    source = kit.files("in", key="id")
    project.write("in/2024-02-01.csv", "id,qty\n1,2\n")
    project.load(TABLE, source)
    project.write("in/2024-01-31.csv", "id,qty\n1,1\n2,1\n")
    project.load(TABLE, source)

    assert project.rows(TABLE) == [(1, 2), (2, 1)]


@pytest.mark.parametrize("first, second", [("may", "june"), ("31-01-2024", "01-02-2024")])
def test_names_that_tell_no_order_ask_which_file_wins(local, first, second):
    source = kit.files("in", key="id")
    local.write(f"in/{first}.csv", "id,qty\n1,1\n")
    local.load(TABLE, source)
    local.write("in/0.csv", "id,qty\n2,1\n")
    assert local.load(TABLE, source).received == 1
    local.write(f"in/{second}.csv", "id,qty\n1,2\n")
    with pytest.raises(kit.SourceError, match='mode="merge"'):
        local.load(TABLE, source)
    local.load(TABLE, source, mode="merge")

    assert local.rows(TABLE) == [(1, 2), (2, 1)]
    local.write("in/0.csv", "id,qty\n2,5\n")  # every file is read again, which must not undo the merge
    with pytest.raises(kit.SourceError, match='mode="merge"'):
        local.load(TABLE, source)


def test_a_changed_file_gives_a_key_back_though_files_were_removed_but_takes_none_from_them(local):
    source = kit.files("in", key="id")
    for name, rows in {"1": "1,1\n2,1", "2": "2,2\n3,2", "3": "4,3"}.items():
        local.write(f"in/{name}.csv", f"id,qty\n{rows}\n")
    local.load(TABLE, source)
    (local.root / "in/3.csv").unlink()
    local.write("in/2.csv", "id,qty\n3,2\n")
    local.load(TABLE, source)
    assert local.rows(TABLE) == [(1, 1), (2, 1), (3, 2), (4, 3)]

    local.write("in/2.csv", "id,qty\n3,2\n4,2\n")
    with pytest.raises(kit.SourceError, match=r"in/3\.csv, which is the later file and has been removed"):
        local.load(TABLE, source)


def test_a_file_whose_every_key_a_later_one_holds_is_not_taken_for_emptied(local):
    source = kit.files("in", key="id")
    local.write("in/1.csv", "id,qty\n1,1\n")
    local.write("in/2.csv", "id,qty\n2,2\n")
    local.load(TABLE, source)
    local.write("in/1.csv", "id,qty\n1,5\n")
    local.write("in/2.csv", "id,qty\n1,2\n2,2\n")
    local.load(TABLE, source)

    assert local.rows(TABLE) == [(1, 2), (2, 2)]


@pytest.mark.parametrize("mode", [None, "replace"])
@pytest.mark.parametrize("left", ["", "id\n"], ids=["nothing", "a header"])
def test_an_emptied_file_deletes_no_rows_unasked(local, left, mode):
    local.write("in/a.csv", "id\n1\n")
    local.write("in/b.csv", "id\n2\n")
    local.load(TABLE, kit.files("in"))
    local.write("in/a.csv", left)
    with pytest.raises(kit.KitError, match="allow_empty"):
        local.load(TABLE, kit.files("in"), mode=mode)

    assert local.rows(TABLE) == [(1,), (2,)]


def test_different_rows_with_one_key_in_one_file_are_refused_unless_the_last_is_asked_for(local):
    local.write("in/a.csv", "id,qty\n1,1\n1,2\n")
    with pytest.raises(kit.KitError, match="duplicates="):
        local.load(TABLE, kit.files("in", key="id"))
    local.load(TABLE, kit.files("in", key="id", duplicates="last"))

    assert local.rows(TABLE) == [(1, 2)]


def test_a_renamed_file_does_not_double_its_rows(local):
    empty, full = local.write("in/a.csv", "id\n"), local.write("in/b.csv", "id\n1\n")
    local.load(TABLE, kit.files("in"))
    empty.rename(local.root / "in/c.csv")
    local.load(TABLE, kit.files("in"))
    full.rename(local.root / "in/d.csv")
    with pytest.raises(kit.SourceError, match=r"in/d\.csv has the content of in/b\.csv"):
        local.load(TABLE, kit.files("in"))


def test_another_way_to_read_the_files_stops_the_stage(local):
    local.write("in/a.csv", "qty\n1.500\n")
    local.load(TABLE, kit.files("in"))
    local.load(TABLE, kit.files("in", max_ratio=300))
    with pytest.raises(kit.ConfigError, match="in decimal"):
        local.load(TABLE, kit.files("in", decimal=","))


def test_files_that_share_no_key_are_not_read_again_when_one_changes(local):
    local.write("in/b.csv", "id,qty\n2,2\n")
    received = []
    for qty in (1, 10, 100):
        local.write("in/a.csv", f"id,qty\n1,{qty}\n")
        received.append(local.load(TABLE, kit.files("in", key="id")).received)

    assert received == [2, 1, 1]


def test_each_of_many_files_keeps_its_name_and_place(local, monkeypatch):
    monkeypatch.setattr("kit.sources.files.collector.FILES_PER_SCAN", 2)
    for number in range(11):
        local.write(f"in/{number}.csv", f"id,n\n{number // 3},{number}\n")
    local.load(TABLE, kit.files("in", key="id"))

    stored = kit.connect().table(TABLE).order_by("id").to_pyarrow().to_pylist()
    assert [(row["n"], row["_kit_file"]) for row in stored] == [(n, f"in/{n}.csv") for n in (2, 5, 8, 10)]


def test_a_long_list_of_loaded_files_is_stored_once_and_sent_in_short_statements(project, monkeypatch):
    class LoadedEarlier(Source):
        def read(self, reading):
            extract = source.read(reading)
            names = (f"in/archive/orders-{number:06}.csv" for number in range(50_000))
            extract.state["files"] |= {name: [name[-12:], name[-20:]] for name in names}
            return extract

    def stored():
        """The characters in the catalog."""
        with closing(kit.connect().warehouse) as warehouse:
            return sum(
                warehouse.value(f"SELECT SUM(LENGTH({warehouse.dialect.name(column)})) FROM _kit.{table}")
                for table, column in (("versions", "entry"), ("states", "chunk"))
            )

    source, lengths, engine = kit.files("in"), [], type(kit.connect().warehouse)
    rows = engine.rows
    monkeypatch.setattr(engine, "rows", lambda self, sql: lengths.append(len(sql)) or rows(self, sql))
    project.write("in/a.csv", "id\n1\n")
    project.load(TABLE, LoadedEarlier())
    first = stored()
    assert project.load(TABLE, source).cursor_after == "50,001 files"
    idle = stored()
    project.write("in/b.csv", "id\n2\n")
    assert project.load(TABLE, source).received == 1

    assert first > 3_000_000 and idle - first < 10_000 and stored() - idle < 50_000
    assert max(lengths) < 600_000


def test_weeks_of_loads_store_little_and_stop_growing(local, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, zone=None):
            return datetime.now(zone) + timedelta(days=day)

    def stored():
        with closing(kit.connect().warehouse) as warehouse:
            return warehouse.value(
                "SELECT (SELECT SUM(LENGTH(entry)) FROM _kit.versions) + SUM(LENGTH(chunk)) FROM _kit.states"
            )

    monkeypatch.setattr("kit.store.commit.datetime", Clock)
    monkeypatch.setattr("kit.engines.states.CHUNK", 1000)  # so that 100 files make a long list
    for number in range(100):
        local.write(f"in/{number:03}.csv", f"id\n{number}\n")
    sizes = []
    for day in range(0, 24, 2):
        if day % 4 == 0:
            local.write("in/050.csv", f"id\n{1000 + day}\n")
        local.load(TABLE, kit.files("in"))
        sizes.append(stored())

    assert sizes[1] - sizes[0] < sizes[0] / 8
    assert sizes[-1] < sizes[5] + 100


def test_a_broken_file_saves_nothing_of_its_load(local):
    local.write("in/a.csv", "id,qty\n1,5\n")
    local.load(TABLE, kit.files("in/*.csv"))
    local.write("in/b.csv", "id,qty\n2,6\n")
    local.write("in/c.csv", "id,qty\n3,7\n4\n")
    with pytest.raises(kit.SourceError, match=r"in/c\.csv, line 3"):
        local.load(TABLE, kit.files("in/*.csv"))
    assert local.rows(TABLE) == [(1, 5)]

    local.write("in/c.csv", "id,qty\n3,7\n")
    assert local.load(TABLE, kit.files("in/*.csv")).inserted == 2


@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"key": "id", "types": {"id": "int64"}}])
def test_no_matching_file_is_a_success(project, options):
    project.write("in/notes.md", "nothing yet")
    assert project.load(TABLE, kit.files("in/*.csv", **options)).rows == 0

    project.write("in/a.csv", "ID\n1\n")
    project.load(TABLE, kit.files("in/*.csv", **options))
    assert project.records(TABLE) == [{"id": 1}]


def test_a_first_load_of_a_mistyped_name_is_an_error(project):
    file = project.write("in/orders.csv", "id\n1\n")
    with pytest.raises(kit.SourceError, match=r"No file matches in/oders\.csv"):
        project.load(TABLE, kit.files("in/oders.csv"))

    project.load(TABLE, kit.files("in/orders.csv"))
    file.unlink()  # an inbox is emptied after each load
    project.load(TABLE, kit.files("in/orders.csv"))
    assert project.records(TABLE) == [{"id": 1}]


@pytest.mark.parametrize("glob", ["absent/*.csv", "absent/a.csv", "absent/"])
def test_a_missing_folder_is_an_error(local, glob):
    with pytest.raises(kit.SourceError, match="does not exist"):
        local.load(TABLE, kit.files(glob))


def test_patterns_cross_folders_and_letter_case_and_pass_over_hidden_files(local):
    names = ["a.csv", "B.CSV", "y=2024/it's [2].csv", ".partial.csv", "~$a.csv", ".git/x.csv", "a.csv.tmp"]
    for number, name in enumerate(names):
        local.write(f"in/{name}", f"id\n{number}\n")
    if os.name == "posix":
        (local.root / "in/loop").symlink_to(local.root / "in")
    local.load(TABLE, kit.files("in/**/*.csv"))
    local.load("raw.one", kit.files(local.root / "in" / names[2]))

    assert local.rows(TABLE) == [(0,), (1,), (2,)]
    assert local.rows("raw.one") == [(2,)]


def test_replace_reads_every_file_and_drops_the_rest(local):
    local.write("in/a.csv", "id\n1\n")
    removed = local.write("in/b.csv", "id\n2\n")
    local.load(TABLE, kit.files("in/*.csv"))
    removed.unlink()
    local.load(TABLE, kit.files("in/*.csv"), mode="replace")

    assert local.rows(TABLE) == [(1,)]
    assert local.load(TABLE, kit.files("in/*.csv")).received == 0


def test_a_full_refresh_keeps_the_rows_of_files_that_are_gone(local):
    local.write("in/a.csv", "id\n1\n")
    removed = local.write("in/b.csv", "id\n2\n")
    local.load(TABLE, kit.files("in/*.csv"))
    local.notebook(
        "raw/orders",
        "import kit\nstage = kit.stage('raw/orders')",
        "stage.load('raw.orders', kit.files('in/*.csv'))\nstage.publish()",
    )
    removed.unlink()
    done = local.kit("run", "--full-refresh")

    assert done.returncode and "in/b.csv" in done.stdout + done.stderr
    assert local.rows(TABLE) == [(1,), (2,)]


def test_a_moved_folder_stops_the_stage_instead_of_doubling_rows(local):
    local.write("in/a.csv", "id\n1\n")
    local.load(TABLE, kit.files("in/*.csv"))
    (local.root / "in").rename(local.root / "moved")

    with pytest.raises(kit.ConfigError, match="--keep-cursor"):
        local.load(TABLE, kit.files("moved/*.csv"))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"seperator": ";"}, "Did you mean separator"),
        ({"separator": "::"}, "one ASCII character"),
        ({"format": "xml"}, "no format 'xml'"),
        ({"encoding": "klingon"}, "not a codec"),
        ({"skip": -1}, "number of rows"),
        ({"duplicates": "first"}, '"refuse" or "last"'),
        ({"header": True}, "list of names"),
        ({"types": {"id": "integr"}}, "not an Ibis type"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, message):
    with pytest.raises(kit.ConfigError, match=message):
        kit.files("in/*.csv", **options)


def test_a_preview_shows_files_rows_and_types_and_writes_nothing(local):
    local.write("in/a.csv", "id,code\n1,012\n")
    local.write("in/b.csv", "id,code\n2,013\n")
    shown = repr(kit.files("in/*.csv").preview())

    assert all(text in shown for text in ("match: 2", "in/b.csv", "012", "int64"))
    assert not (local.root / ".kit" / "dev.duckdb").exists()


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("12-31-2024", "01-01-2025"),
        ("s_31012024", "s_01022024"),
        ("May 2024", "June 2024"),
        ("export", "export (1)"),
    ],
)
def test_an_older_file_does_not_win_by_its_name_in_one_load(local, older, newer):
    local.write(f"in/{older}.csv", "id,qty\n1,1\n")
    local.write(f"in/{newer}.csv", "id,qty\n2,2\n")
    assert local.load(TABLE, kit.files("in", key="id")).inserted == 2
    local.write(f"in/{newer}.csv", "id,qty\n1,2\n")
    with pytest.raises(kit.SourceError, match="looks newer"):
        local.load("raw.fresh", kit.files("in", key="id"))
    local.load("raw.fresh", kit.files("in", key="id", duplicates="last"))

    assert local.rows("raw.fresh") == [(1, 1)]


def test_names_that_sort_by_their_dates_need_no_option(local):
    for qty, day in enumerate(["01-02-2024", "01-31-2024", "02-01-2024"]):
        local.write(f"in/{day}.csv", f"id,qty\n1,{qty}\n")
    local.load(TABLE, kit.files("in", key="id"))

    assert local.rows(TABLE) == [(1, 2)]


def test_a_cursor_of_the_first_release_carries_on(local):
    local.write("in/a.csv", "id;qty\n1;5\n")
    local.write("in/b.csv", "id;qty\n2;6\n")
    saved = {"in/a.csv": ["d3089e45f7fa", "3e88f7784096e93f3e43"]}
    state = {"definition": {"files": '"in/*.csv"'}, "files": saved, "shared_keys": False}
    project, target = current()
    place = {"folder": project.private("spool"), "started": datetime.now(UTC), "state": state}
    reading = Reading(project=project, target=target, table=TABLE, **place)

    # That release did not save the separator.
    extract = kit.files("in/*.csv", key="id", separator=";").read(reading)
    assert (extract.files, list(extract.state["files"])) == (["in/b.csv"], ["in/a.csv", "in/b.csv"])
    with pytest.raises(kit.ConfigError, match="in files"):
        kit.files("in/*").read(reading)
