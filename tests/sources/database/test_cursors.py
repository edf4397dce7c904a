from datetime import UTC, datetime, timedelta

import bson
import psycopg
import pytest

import kit
from kit.project.config import current
from kit.sources.base import Reading
from tests.support import expect

TEN = datetime(2024, 3, 1, 10)
MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
KEYED_OR_NOT = pytest.mark.parametrize("key", [None, pytest.param([], marks=pytest.mark.slow)])


def load(project, source, key=None, types=None, **cursor):
    events = source.db.table("events", key=key, types=types, cursor=kit.cursor("at", **cursor))
    return project.load("raw.events", events)


def ids(project):
    return [id_ for (id_,) in project.rows("raw.events", "id")]


def saved(receipt):
    return datetime.fromisoformat(receipt.cursor_after).replace(tzinfo=None)


@KEYED_OR_NOT
def test_a_row_that_shares_the_cursors_time_loads_once(local, source, key):
    source.events((0, TEN - 9 * DAY), (1, TEN))
    load(local, source, key)
    source.events((2, TEN))

    second, third = load(local, source, key), load(local, source, key)

    assert ids(local) == [0, 1, 2]
    assert (second.received, second.inserted) == (2, 1)  # the old row never left the source
    assert (third.inserted, third.updated, third.deleted) == (0, 0, 0)


@KEYED_OR_NOT
def test_a_lookback_finds_a_late_commit_on_both_warehouses(project, postgres, key):
    postgres.events((1, TEN))
    load(project, postgres, key, lookback="5m")
    postgres.events((2, TEN - 2 * MINUTE))
    load(project, postgres, key, lookback="5m")

    assert ids(project) == [1, 2]


@KEYED_OR_NOT
def test_rows_without_a_cursor_value_are_read_every_time(local, source, key):
    source.events((1, 5), (2, None), at="number")
    assert load(local, source, key).cursor_after == 5
    source.events((3, None))
    load(local, source, key)
    assert ids(local) == [1, 2, 3]

    source.events((2, 6), (3, 7))
    load(local, source, key)
    assert local.rows("raw.events", "id", "at") == [(1, 5), (2, 6), (3, 7)]


def test_a_cursor_on_no_field_is_named(local, source):
    source.events((1, TEN))
    with pytest.raises(kit.KitError, match="updated"):
        local.load("raw.events", source.db.table("events", cursor=kit.cursor("updated")))


@pytest.mark.parametrize("key", [None, []], ids=["keyed", "keyless"])
def test_times_in_text_compare_as_instants(local, source, key):
    source.events((0, "2024-03-01T01:00:00Z"), (1, "2024-03-01T12:00:00+02:00"), at="text")
    load(local, source, key)
    source.events((2, "2024-03-01T10:30:00Z"), (3, "2024-02-29 23:45:00-11:00"))

    assert saved(load(local, source, key)) == TEN + 45 * MINUTE
    assert ids(local) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("format", "at", "values", "after"),
    [
        ("%d/%m/%Y", "text", ["31/01/2023", "31/01/2024", "01/02/2024"], "2024-02-01T00:00:00Z"),
        ("%Y%m%d", "number", [20230131, 20240131, 20240201], "2024-02-01T00:00:00Z"),
        ("epoch", "text", ["99", "999999999", "1000000000"], "2001-09-09T01:46:40Z"),
        (None, "text", ["8", "9", "10"], 10),
    ],
)
def test_a_cursor_reads_values_as_an_apis_does(local, sqlite, mongodb, format, at, values, after):
    for table, source, key in (("raw.a", sqlite, None), ("raw.b", sqlite, []), ("raw.c", mongodb, [])):
        sqlite.run("DROP TABLE IF EXISTS events")
        events = source.db.table("events", key=key, cursor=kit.cursor("at", format=format))
        source.events(*enumerate(values[:2]), at=at)
        local.load(table, events)
        source.events((2, values[2]))
        assert local.load(table, events).cursor_after == after
        assert local.rows(table, "id", "at") == list(enumerate(values))


@pytest.mark.parametrize("column", ["at", "id"])
def test_a_transaction_that_commits_after_a_load_is_in_the_next(local, postgres, column):
    postgres.run("CREATE TABLE events (id serial PRIMARY KEY, at timestamptz DEFAULT now())")
    events = postgres.db.table("events", cursor=kit.cursor(column))
    with psycopg.connect(postgres.url) as slow:
        slow.execute("INSERT INTO events DEFAULT VALUES")
        postgres.run("INSERT INTO events DEFAULT VALUES")
        local.load("raw.events", events)
        assert ids(local) == [2]
    local.load("raw.events", events)
    assert ids(local) == [1, 2]


def test_a_corrected_time_and_a_row_that_leaves_the_filter_on_both_warehouses(project, postgres):
    events = postgres.db.table("events", cursor=kit.cursor("at"), where="extract(minute from at) = 0")
    postgres.events((1, TEN), (2, TEN), (3, datetime(2062, 1, 1)))
    project.load("raw.events", events)
    postgres.events((2, TEN + MINUTE), (3, TEN + DAY), (4, TEN + MINUTE))
    receipt = project.load("raw.events", events)

    assert project.records("raw.events") == [{"id": 1, "at": TEN}, {"id": 3, "at": TEN + DAY}]
    assert (receipt.received, receipt.updated, receipt.deleted) == (2, 1, 1)


def test_a_merge_keeps_a_row_that_leaves_the_filter(local, sqlite):
    events = sqlite.db.table("events", cursor=kit.cursor("at"), where="at < 5")
    for rows in ([(1, 1), (2, 2)], [(2, 7), (3, 3)]):
        sqlite.events(*rows, at="number")
        local.load("raw.kept", events, mode="merge")
        local.load("raw.events", events)

    assert local.rows("raw.kept") == [(1, 1), (2, 2), (3, 3)]
    assert local.rows("raw.events") == [(1, 1), (3, 3)]


def test_an_excluded_row_does_not_delete_another_that_shares_its_key(local, sqlite, mongodb):
    sqlite.run("CREATE TABLE events (id INT, kind TEXT, at INT)")

    def add(*rows):
        sqlite.connection.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
        mongodb.database.events.insert_many(
            [dict(zip(("id", "kind", "at"), row, strict=True)) for row in rows]
        )

    sources = {"raw.a": (sqlite, "kind = 'order'"), "raw.b": (mongodb, {"kind": "order"})}
    for rows in ([(1, "order", 1), (2, "order", 2)], [(1, "refund", 3), (None, "refund", 4)]):
        add(*rows)
        for table, (source, where) in sources.items():
            local.load(table, source.db.table("events", key="id", cursor=kit.cursor("at"), where=where))
            assert local.rows(table, "id", "kind") == [(1, "order"), (2, "order")]


@pytest.mark.parametrize("key", [None, []], ids=["keyed", "keyless"])
def test_a_date_with_a_zero_day_counts_as_null(local, mariadb, key):
    mariadb.events((0, TEN), (1, "2025-03-00 00:00:00"), (2, "2023-02-30 00:00:00"))
    assert saved(load(local, mariadb, key)) == TEN
    mariadb.events((3, "2020-00-00 00:00:00"), (4, TEN + DAY))

    assert saved(load(local, mariadb, key)) == TEN + DAY
    assert ids(local) == [0, 1, 2, 3, 4]


def test_the_first_invalid_date_loads_though_it_sorts_behind_the_cursor(local, mariadb):
    mariadb.events((0, TEN - 9 * DAY), (1, TEN))
    load(local, mariadb)
    invalid = ["2024-03-00 11:00:00", "2023-02-30 00:00:00", "2020-00-00 00:00:00", "1950-06-00 00:00:00"]
    mariadb.events(*enumerate(invalid, 2))

    assert load(local, mariadb).received == 5
    assert ids(local) == [0, 1, 2, 3, 4, 5]


def test_the_search_for_invalid_dates_uses_the_index(local, mariadb):
    mariadb.events((0, TEN))
    older = "INSERT INTO events SELECT seq, '2023-01-01' + INTERVAL seq HOUR, 0 FROM seq_1_to_9000"
    mariadb.run("ALTER TABLE events ADD n INT, ADD INDEX (at)", older, "ANALYZE TABLE events")
    load(local, mariadb)
    scanned = "SHOW GLOBAL STATUS WHERE variable_name IN ('Handler_read_rnd_next', 'Handler_read_next')"
    before = sum(int(count) for _, count in mariadb.run(scanned))

    assert load(local, mariadb).received == 1
    assert sum(int(count) for _, count in mariadb.run(scanned)) - before < 4000


def test_an_epoch_among_iso_times_is_not_passed_over(local, sqlite):
    sqlite.events((0, TEN))
    load(local, sqlite)
    sqlite.events((1, "1709373600"))
    with pytest.raises(kit.SourceError, match="holds '1709373600'"):
        load(local, sqlite)


def test_a_cursor_of_the_first_release_carries_on(local, sqlite):
    sqlite.events((0, TEN - DAY), (1, TEN))
    definition = {
        "database": '"sqlite:///shop.db"',
        "cursor": '"at"',
        "cursor_zone": '"UTC"',
        "table": '"events"',
    }
    state = {
        "definition": definition | {"where": '"id < :token"', "params": '{"token": "9"}'},
        "cursor": {"covered": [[None, "2024-02-29T10:00:00Z"]]},
    }

    def read(token):
        events = sqlite.db.table(
            "events", cursor=kit.cursor("at"), where="id < :token", params={"token": token}
        )
        project, target = current()
        given = {"folder": project.private("spool"), "started": datetime.now(UTC), "state": state}
        return events.read(Reading(project=project, target=target, table="raw.t", **given))

    assert read("9").receipt.cursor_before == "2024-02-29T10:00:00Z"
    with pytest.raises(kit.ConfigError, match="in params"):
        read("8")


@pytest.mark.parametrize("key", [None, []], ids=["keyed", "keyless"])
def test_a_window_without_rows_changes_nothing(project, sqlite, key):
    sqlite.events((1, TEN))
    for _ in range(2):
        receipt = load(project, sqlite, key, start="2024-03-01", step="30d")
    assert (receipt.received, project.rows("raw.events", "id", "at")) == (0, [(1, str(TEN))])


def test_a_new_column_gets_its_default_in_old_rows(local, sqlite):
    sqlite.events((0, TEN - 9 * DAY), (1, TEN))
    load(local, sqlite)
    sqlite.run("ALTER TABLE events ADD COLUMN size INT DEFAULT 5")

    assert [load(local, sqlite).received for _ in range(2)] == [2, 1]
    assert local.rows("raw.events", "id", "size") == [(0, 5), (1, 5)]


def test_text_that_is_no_time_is_refused(local, sqlite):
    sqlite.events((1, "03/01/2024"), at="text")
    with pytest.raises(kit.SourceError, match="03/01/2024"):
        load(local, sqlite)


def test_the_cursor_is_the_highest_value_and_waits_for_the_gate(local, postgres):
    postgres.events((1, 30), (2, 10), (3, 20), at="number")
    suite = local.suite("raw.events", expect("expect_table_row_count_to_equal", value=9))
    with pytest.raises(kit.GateError):
        load(local, postgres)
    suite.unlink()

    receipt = load(local, postgres)
    assert (receipt.inserted, receipt.cursor_before, receipt.cursor_after) == (3, None, 30)


def test_a_future_row_does_not_move_the_cursor_and_a_fraction_is_kept(local, source):
    first = TEN + timedelta(milliseconds=700)
    source.events((1, first), (2, datetime(2099, 1, 1)))
    assert saved(load(local, source)) == first
    source.events((3, first + timedelta(milliseconds=200)))
    load(local, source)

    assert ids(local) == [1, 2, 3]


def test_start_and_end_bound_the_read_and_an_earlier_start_loads_the_gap(local, source):
    source.events(*((day, TEN + day * DAY) for day in range(6)))
    load(local, source, start="2024-03-03", end="2024-03-04")
    assert ids(local) == [2, 3]

    load(local, source, start="2024-03-02", end="2024-03-04")
    assert ids(local) == [1, 2, 3]


def test_windows_replace_their_rows_without_a_key(local, source):
    source.events(*((day, TEN + day * DAY) for day in range(4)))
    windows = {"start": "2024-03-01", "step": "1d"}
    load(local, source, [], end="2024-03-02", **windows)
    load(local, source, [], end="2024-03-03", lookback="1d", **windows)

    assert ids(local) == [0, 1, 2]


@pytest.mark.slow
def test_epochs_follow_a_lookback(local, source):
    at = int(TEN.replace(tzinfo=UTC).timestamp()) * 1000 + 1
    source.events((0, at - 10**7), (1, at), at="number")
    load(local, source, format="epoch_ms", lookback="5m")
    source.events((2, at - 1000))
    receipt = load(local, source, format="epoch_ms", lookback="5m")

    assert (ids(local), receipt.received, saved(receipt)) == ([0, 1, 2], 2, TEN + timedelta(milliseconds=1))


def test_a_date_column_is_a_cursor(local, sql):
    sql.run("CREATE TABLE events (id INT PRIMARY KEY, at DATE)")
    sql.events((0, "2024-02-01"), (1, "2024-03-01"))
    load(local, sql, end="2024-03-02")
    sql.events((2, "2024-03-01"), (3, "2024-03-02"), (4, "2024-03-03"))
    load(local, sql, end="2024-03-02")

    assert ids(local) == [0, 1, 2, 3]


def test_local_times_lose_no_row_when_the_clocks_go_back(local, sql):
    types = {"at": "timestamp('America/Toronto') earlier"}
    sql.events((1, datetime(2024, 11, 3, 1, 50)))
    load(local, sql, types=types)
    sql.events((2, datetime(2024, 11, 3, 1, 10)), (3, datetime(2024, 11, 3, 2, 10)))
    load(local, sql, types=types)

    hours = [(at.astimezone(UTC).hour, at.minute) for _, at in local.rows("raw.events", "id", "at")]
    assert hours == [(5, 50), (5, 10), (7, 10)]
    with pytest.raises(kit.SourceError, match="clocks repeat"):
        local.load("raw.other", sql.db.table("events", types={"at": "timestamp('America/Toronto')"}))


def test_instants_ignore_the_servers_own_zone(local, postgres, mariadb):
    for name, server, type_ in (("p", postgres, "timestamptz"), ("m", mariadb, "TIMESTAMP NULL")):
        server.run(f"CREATE TABLE events (id INT PRIMARY KEY, at {type_})")
        events = server.db.table("events", cursor=kit.cursor("at"))
        server.events((0, TEN - 61 * MINUTE), (1, TEN))
        assert saved(local.load(f"raw.{name}", events)) == TEN - 330 * MINUTE
        server.events((2, TEN + MINUTE))
        assert local.load(f"raw.{name}", events).received == 2


@pytest.mark.parametrize("key", [None, []], ids=["keyed", "keyless"])
def test_a_zero_date_in_the_cursor_counts_as_null(local, mariadb, key):
    mariadb.events((0, TEN - DAY), (1, TEN))
    load(local, mariadb, key)
    mariadb.events((2, "0000-00-00 00:00:00"))
    assert saved(load(local, mariadb, key)) == TEN
    assert ids(local) == [0, 1, 2]

    mariadb.events((2, TEN + DAY))
    load(local, mariadb, key)
    assert local.rows("raw.events", "id", "at")[2:] == [(2, "2024-03-02T10:00:00.000000")]


def test_an_object_id_is_a_cursor(local, mongodb):
    events = mongodb.db.table("events", cursor=kit.cursor("_id"))
    for id_ in range(3):
        mongodb.database.events.insert_one({"_id": bson.ObjectId.from_datetime(TEN + id_ * DAY), "id": id_})
        receipt = local.load("raw.events", events)

    assert (ids(local), receipt.received, saved(receipt)) == ([0, 1, 2], 2, TEN + 2 * DAY)


def test_a_nested_mongo_cursor_finds_absent_values_and_other_types(local, mongodb):
    events = mongodb.db.table("events", cursor=kit.cursor("meta.changedAt"))
    add = mongodb.database.events.insert_many
    add([{"id": 0, "meta": {"changedAt": TEN - DAY}}, {"id": 1, "meta": {"changedAt": TEN}}])
    local.load("raw.events", events)
    add([{"id": 2}, {"id": 3, "meta": {"changedAt": "2024-03-01T11:00:00Z"}}])

    assert local.load("raw.events", events).received == 3
    assert ids(local) == [0, 1, 2, 3]


def test_a_changed_filter_stops_the_stage(local, postgres):
    postgres.events((1, TEN))
    local.load("raw.events", postgres.db.table("events", cursor=kit.cursor("at"), where="id > 0"))
    with pytest.raises(kit.ConfigError, match=r"has changed .* in where"):
        load(local, postgres)


def test_a_keyless_table_that_gains_a_cursor_is_not_doubled(local, sqlite):
    sqlite.events((1, TEN))
    local.load("raw.events", sqlite.db.table("events", key=[]))
    load(local, sqlite, [])

    assert ids(local) == [1]


def test_a_zone_declared_later_stops_the_stage_since_it_moves_the_cursor(local, sqlite):
    sqlite.events((1, "2024-01-01 10:00:00"))
    local.load("raw.t", sqlite.db.table("events", cursor=kit.cursor("at")))
    zoned = sqlite.db.table("events", cursor=kit.cursor("at"), types={"at": "timestamp('Asia/Tokyo')"})
    with pytest.raises(kit.ConfigError, match=r"has changed .* in cursor_zone"):
        local.load("raw.t", zoned)


def test_a_full_refresh_may_not_drop_what_a_backfill_brought(local, sqlite):
    def run(start, **flags):
        stage = kit.stage("raw/t", **flags)
        stage.load("raw.t", sqlite.db.table("events", cursor=kit.cursor("at", start=start)))
        return stage.publish().tables["raw.t"].rows

    sqlite.events((1, 1), (2, 5), at="number")
    assert [run(3), run(0, backfill=True), run(3)] == [1, 2, 2]
    with pytest.raises(kit.ConfigError, match="would cover less"):
        run(3, full_refresh=True)
    assert run(3, full_refresh=True, reset_cursor=True) == run(3, full_refresh=True) == 1


def test_an_epoch_in_the_future_hides_no_later_row(local, sqlite):
    sqlite.run("CREATE TABLE events (id INT PRIMARY KEY, at BIGINT)")
    events = sqlite.db.table("events", cursor=kit.cursor("at"))
    for rows in ([(1, 1_700_000_000), (2, 2_900_000_000)], [(2, 1_700_000_100), (3, 1_700_000_200)]):
        sqlite.connection.executemany("INSERT OR REPLACE INTO events VALUES (?, ?)", rows)
        local.load("raw.events", events)

    assert local.rows("raw.events") == [(1, 1_700_000_000), *rows]
