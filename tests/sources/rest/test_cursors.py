from datetime import UTC, date, datetime, timedelta

import pytest

import kit
from tests.support import Reply


def at(clock):
    return f"2024-05-01T{clock}"


@pytest.fixture
def feed(server):
    """An API that gives the records whose `at` is not before `since`, and those without one."""
    records = []

    def answer(request):
        def order(value):
            return datetime.fromisoformat(value) if "T" in str(value) else int(value)

        since = request.query.get("since")
        return [r for r in records if not since or r.get("at") is None or order(r["at"]) >= order(since)]

    server.routes["/a"] = answer
    return records


def following(server, key="id", param="since", **options):
    return kit.api(server.url).stream("a", key=key, cursor=kit.cursor("at", param=param, **options))


def counts(receipt):
    return receipt.inserted, receipt.updated, receipt.deleted


@pytest.mark.parametrize(("key", "param"), [("id", "since"), (None, "since"), ("id", None), (None, None)])
def test_a_record_with_the_cursors_own_time_arrives_later(project, server, feed, key, param):
    stream = following(server, key, param)
    feed += [{"id": 0, "at": at("09:00:00Z")}, {"id": 1, "at": at("10:00:00Z")}]
    project.load("raw.a", stream)
    feed.append({"id": 2, "at": at("10:00:00Z")})
    second = project.load("raw.a", stream)
    assert (counts(second), second.filtered) == ((1, 0, 0), 0 if param or key else 1)
    assert counts(project.load("raw.a", stream)) == (0, 0, 0)
    assert project.rows("raw.a", "id") == [(0,), (1,), (2,)]


@pytest.mark.parametrize(
    ("first", "later", "options", "sent", "after"),
    [
        ([at("10:00:00Z")], at("09:58:00Z"), {"lookback": "5m"}, at("09:55:00Z"), at("10:00:00Z")),
        ([at("12:00:00+02:00")], at("10:30:00Z"), {}, at("11:00:00+02:00"), at("10:30:00Z")),
        ([30, 10, 20], 31, {}, "30", 31),
        (["9", "10"], "11", {}, "10", 11),
        ([at("08:00:00Z"), "2099-01-01T00:00:00Z"], at("09:00:00Z"), {}, at("07:00:00Z"), at("09:00:00Z")),
        ([at("08:00:01.700")], at("08:00:01.900"), {}, at("07:00:01.700"), at("08:00:01.9Z")),
        ([1714550401700], 1714550401900, {"format": "epoch_ms"}, "1714546801700", at("08:00:01.9Z")),
    ],
    ids=["late", "zones", "unordered", "numbers as text", "future", "fractions", "epochs"],
)
def test_the_next_run_loses_and_doubles_nothing(project, server, feed, first, later, options, sent, after):
    feed += [{"id": number, "at": value} for number, value in enumerate(first)]
    project.load("raw.a", following(server, **options))
    feed.append({"id": 99, "at": later})
    receipt = project.load("raw.a", following(server, **options))
    assert (server.requests[-1].query["since"], receipt.cursor_after) == (sent, after)
    assert project.records("raw.a") == feed


@pytest.mark.parametrize("key", ["id", None])
def test_records_without_a_cursor_value_load_once(project, server, feed, key):
    feed += [{"id": 1, "at": 5}, {"id": 2, "at": None}, {"id": 3}]
    assert [project.load("raw.a", following(server, key)).cursor_after for _ in range(2)] == [5, 5]
    assert project.rows("raw.a") == [(1, 5), (2, None), (3, None)]
    feed[:] = [{"id": 4}]
    with pytest.raises(kit.SourceError, match="No record has the cursor field at"):
        project.load("raw.a", following(server, key))


def test_an_empty_first_load_keeps_the_columns_for_their_fields(project, server):
    stream = kit.api(server.url).stream("a", key="orderId", cursor=kit.cursor("changedAt", param="since"))
    for records in ([], [{"orderId": 1, "changedAt": at("10:00:00Z")}], []):
        server.routes["/a"] = records
        receipt = project.load("raw.a", stream, allow_empty=True)
    assert project.records("raw.a") == [{"order_id": 1, "changed_at": at("10:00:00Z")}]
    assert receipt.cursor_after == at("10:00:00Z")


def test_a_failure_midway_saves_no_cursor(project, server):
    pages = [[{"id": 1, "at": 30}], Reply({}, 400), []]
    server.routes["/a"] = lambda r: pages[int(r.query["page"]) - 1]
    stream = kit.api(server.url).stream(
        "a", key="id", paging=kit.paging.page(), cursor=kit.cursor("at", "since")
    )
    with pytest.raises(kit.SourceError):
        project.load("raw.a", stream)
    pages[1] = [{"id": 2, "at": 10}, {"id": 3, "at": 20}, {"id": 1, "at": 25}]
    receipt = project.load("raw.a", stream)
    assert (receipt.cursor_before, receipt.cursor_after, receipt.duplicate) == (None, 30, 1)
    assert project.rows("raw.a") == [(1, 30), (2, 10), (3, 20)]


@pytest.fixture
def walk(read, server):
    """Read windows, carrying the state from one read to the next. Gives the bounds that were sent."""
    server.routes["/a"] = []
    state = [None]

    def run(now=datetime(2030, 1, 1, tzinfo=UTC), reading=None, **cursor):
        server.requests.clear()
        given = {"state": state[0], "started": now} | (reading or {})
        read("a", given, key="id", cursor=kit.cursor(param="from", end_param="to", **cursor))
        state[0] = read.extract.state
        return sorted((r.query["from"][5:], r.query["to"][5:]) for r in server.requests)

    return run


def test_windows_are_aligned_and_an_unfinished_one_is_read_again(walk):
    week = {"start": date(2024, 1, 1), "step": "7d"}
    assert walk(**week, end="2024-01-09") == [("01-01", "01-08"), ("01-08", "01-10")]
    assert walk(**week, end="2024-01-14") == [("01-08", "01-15")]
    assert walk(**week, end="2024-01-14") == []
    assert walk(**week, end="2024-01-14", lookback="99d") == [("01-01", "01-08"), ("01-08", "01-15")]
    assert walk(start="2023-12-25", end="2024-01-16", step="7d") == [("01-15", "01-17"), ("12-25", "01-01")]
    assert walk(start="2024-01-17", end="2024-01-17", step="7d") == [("01-15", "01-18")]


def test_a_gap_that_a_later_start_left_is_loaded_by_an_earlier_one(walk):
    for day in ("2024-01-01", "2024-01-03"):
        walk(start=day, end=day, step="1d")
    assert walk(start="2024-01-01", end="2024-01-03", step="1d") == [("01-02", "01-03")]


def test_the_future_is_never_covered(walk):
    days = {
        "start": "2024-01-01",
        "end": "2024-01-03",
        "step": "1d",
        "now": datetime(2024, 1, 2, 14, tzinfo=UTC),
    }
    assert len(walk(**days)) == 3
    assert walk(**days) == [("01-02", "01-03"), ("01-03", "01-04")]


def test_bounds_keep_one_style(walk):
    now = datetime(2024, 1, 1, 9, tzinfo=UTC)
    assert walk(now, start="2024-01-01", step="7d") == [("01-01", "01-02")]
    assert walk(now, {"state": None}, start="2024-01-01", step="6h")[0] == (
        "01-01T00:00:00Z",
        "01-01T06:00:00Z",
    )


def test_months_formats_and_inclusive_ends(walk):
    months = {"start": "2024/01/31", "end": "2024/03/30", "step": "1mo", "format": "%Y/%m/%d"}
    assert walk(**months, granularity="1d") == [("01/31", "02/28"), ("02/29", "03/30")]


def test_a_backfill_leaves_the_cursor_and_a_full_refresh_may_not_cover_less(walk):
    days = {"start": "2024-01-01", "end": "2024-01-02", "step": "1d"}
    walk(**days)
    assert len(walk(**days | {"start": "2023-12-31"}, reading={"scope": "backfill"})) == 3
    with pytest.raises(kit.ConfigError, match="would cover less"):
        walk(**days, reading={"scope": "all", "full_refresh": True})
    assert walk(**days | {"start": "2023-12-31"}) == [("12-31", "01-01")]
    with pytest.raises(kit.ConfigError, match="would cover less"):
        walk(**days, reading={"scope": "all", "full_refresh": True})


def test_keyless_windows_replace_their_own_rows(project, server):
    by_day = {"2024-01-01": [{"n": 1}, {"n": 1}], "2024-01-02": [{"n": 2}], "2024-01-03": [{"n": 3}]}
    server.routes["*"] = lambda r: by_day.get(r.path[1:], Reply({}, 404))

    def days(start="2024-01-01", step="1d"):
        cursor = kit.cursor(start=start, end="2024-01-03", step=step, lookback=timedelta(days=2))
        return kit.api(server.url).stream("{window.start:%Y-%m-%d}", cursor=cursor, ignore=[404])

    project.load("raw.a", days())
    by_day = {"2024-01-02": [{"n": 20}]}
    project.load("raw.a", days())
    assert project.rows("raw.a") == [(1,), (1,), (3,), (20,)]
    with pytest.raises(kit.ConfigError, match="do not line up"):
        project.load("raw.a", days("2024-01-02", "2d"))


def test_a_changed_source_stops_until_the_cursor_is_kept_or_reset(read, server, feed):
    feed.append({"id": 1, "at": 5})
    cursor = kit.cursor("at", param="since")
    read("a", cursor=cursor, params={"shop": "eu"}, where=lambda r: r["id"] > 0)
    saved = {"state": read.extract.state}
    with pytest.raises(kit.ConfigError, match=r"has changed .* in params\.shop\."):
        read("a", saved, cursor=cursor, params={"shop": "us"}, where=lambda r: r["id"] > 0)
    with pytest.raises(kit.ConfigError, match="in where"):
        read("a", saved, cursor=cursor, params={"shop": "eu"}, where=lambda r: r["id"] >= 0)
    for choice, since in (("keep", "5"), ("reset", None)):
        read("a", saved | {"on_new_definition": choice}, cursor=cursor)
        assert server.requests[-1].query.get("since") == since


def test_corrected_paging_stops_a_cursor_that_may_have_passed_unread_pages(read, server):
    server.routes["/a"] = {"data": [{"id": 1, "at": 5}]}
    stream = {"records": "data", "cursor": kit.cursor("at", param="since")}
    read("a", **stream, paging=kit.paging.token("nxt", param="after"))
    saved = {"state": read.extract.state}

    read("a", saved, **stream, paging=kit.paging.token("nxt", param="after", size_param="limit", size=5))
    for paging in (kit.paging.token("next", param="after"), None):
        with pytest.raises(kit.ConfigError, match=r"in paging\."):
            read("a", saved, **stream, paging=paging)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a `field`"),
        ({"step": "1d"}, "needs a `start`"),
        ({"field": "a", "param": ...}, "as `param`"),
        ({"field": "a", "start": "soon"}, "neither a time nor a number"),
        ({"field": "a", "start": "2024-01-02", "end": "2024-01-01"}, "not after its start"),
        ({"field": "a", "start": 5, "lookback": "1d"}, "mixes times and numbers"),
        ({"field": "a", "lookback": "a while"}, "not a duration"),
        ({"field": "a", "lookbak": "1d"}, "Did you mean lookback"),
    ],
)
def test_a_wrong_cursor_is_refused(options, message):
    with pytest.raises(kit.ConfigError, match=message):
        kit.cursor(**options)
