import json
import subprocess
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal
from itertools import count
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kit
from kit.engines.catalog import Catalog
from tests.support import Reply, snowflake_if_slow


def paths_asked(server):
    asked = sorted(f"{r.path}?{urlencode(r.query)}".rstrip("?") for r in server.requests)
    server.requests.clear()
    return asked


def files_text(project):
    return b"".join(file.read_bytes() for file in project.root.glob(".kit/**/*") if file.is_file())


@pytest.mark.parametrize(
    ("runs", "type_", "values"),
    [
        ([[4] * 30_000 + [4.25]], "float64", [4] * 30_000 + [4.25]),
        ([[70000000000000000001, 70000000000000000002]], "decimal(38, 0)", [7 * 10**19 + 1, 7 * 10**19 + 2]),
        ([[9007199254740995], [0.5]], "decimal(38, 18)", [9007199254740995, Decimal("0.5")]),
        (
            [["03-04-2031", "2031-04-03T08:00:00+05:30"]],
            "string",
            ["03-04-2031", "2031-04-03T08:00:00+05:30"],
        ),
        ([[None], [7]], "int64", [None, 7]),
        ([[{}, []]], "json", [{}, []]),
    ],
    ids=["late fraction", "long ids", "widened later", "dates as text", "null first", "empty"],
)
def test_values_read_back_as_they_were_sent(project, server, runs, type_, values):
    stream, ids = kit.api(server.url).stream("a", key="id"), count()
    for run in runs:
        server.routes["/a"] = [{"id": next(ids), "v": value} for value in run]
        receipt = project.load("raw.a", stream, mode="merge")
        assert "v" in receipt.columns
    assert (receipt.columns["v"], [row["v"] for row in project.records("raw.a")]) == (type_, values)


def test_colliding_fields_keep_their_columns_across_runs(project, server):
    for record in ({"Id": 1, "id": 2, "a-b": 3, "a b": 4}, {"a-b": 7, "Id": 5}):
        server.routes["/a"] = record
        project.load("raw.a", kit.api(server.url).stream("a"), mode="append")
    assert project.rows("raw.a", "id_2", "id", "a_b_2", "a_b") == [(1, 2, 3, 4), (5, None, 7, None)]


def records_for(engine):
    floats = inside = st.floats(allow_nan=False, allow_infinity=False)
    if engine == "snowflake":  # inside JSON, it refuses a double that needs 17 digits and an exponent
        inside = floats.map(lambda x: x if 1e-20 < abs(x) < 1e37 else float(f"{x / 2:.14e}"))
    plain = st.none() | st.booleans() | st.integers() | st.text()
    nested = st.recursive(
        plain | inside,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    )
    fields = st.sampled_from(["a", "A", "b c", ""]) | st.text(max_size=3)
    # A field that holds both plain and nested values becomes JSON, so any double has a field of its own.
    mixed = st.dictionaries(fields, plain | inside | nested, max_size=4)
    return st.tuples(mixed, st.fixed_dictionaries({}, optional={"double": floats})).map(
        lambda two: two[0] | two[1]
    )


def exact(text):
    return json.loads(text, parse_float=Decimal)


def is_same(stored, type_, sent):
    """Whether a stored value, which may have been widened, still says what was sent."""
    sent = exact(json.dumps(sent))
    if type_ == "json" and stored is not None:
        stored = exact(stored)
    if isinstance(stored, str) and not isinstance(sent, str):
        stored = exact(stored)
    stored = Decimal(repr(stored)) if isinstance(stored, float) else stored
    return stored == sent and isinstance(stored, bool) == isinstance(sent, bool)


@pytest.mark.parametrize("examples", [8, pytest.param(300, marks=pytest.mark.slow)])
@snowflake_if_slow
def test_any_json_survives_several_runs(project, server, examples):
    tables, record = count(), records_for(project.settings["targets"]["dev"]["engine"])

    @settings(max_examples=examples)
    @given(st.lists(st.lists(record, min_size=1, max_size=5), min_size=2, max_size=3))
    def check(runs):
        table, sent = f"raw.t{next(tables)}", []
        for run in runs:
            records = [{"serial": len(sent) + at, **record} for at, record in enumerate(run)]
            server.routes["/a"] = lambda r, records=records: records[(int(r.query["page"]) - 1) * 2 :][:2]
            stage = kit.stage("raw/a")
            stage.load(
                table, kit.api(server.url).stream("a", key="serial", paging=kit.paging.page()), mode="merge"
            )
            stage.publish()
            sent += records
        columns = Catalog.read(stage.warehouse).entries[table].columns
        rows = kit.connect().table(table).order_by("serial").to_pyarrow().to_pylist()
        assert {column.field for column in columns} == {field for record in sent for field in record}
        for row, record in zip(rows, sent, strict=True):
            for column in columns:
                assert is_same(row[column.name], column.type, record.get(column.field)), column

    check()


def test_meta_comes_from_around_each_record(read, server):
    days = [
        {"date": "Mon", "sides": {"home": [{"id": 1}], "away": [{"id": 2}]}},
        {"date": "Tue", "sides": {}},
    ]
    server.routes["/a"] = {"id": 9, "days": [*days, {"date": "Wed", "sides": {"home": [{"id": 3}]}}]}
    meta = {"id": "id", "date": "days.*.date", "side": "days.*.sides.*"}
    assert read("a", records="days.*.sides.*", meta=meta, where=lambda record: record["side"] == "home") == [
        {"id": 1, "id_2": 9, "date": "Mon", "side": "home"},
        {"id": 3, "id_2": 9, "date": "Wed", "side": "home"},
    ]
    assert [row["date"] for row in read("a", records="days.*.sides.*", meta=["days.*.date"])] == [
        "Mon",
        "Mon",
        "Wed",
    ]


@pytest.mark.parametrize(
    "body", [{"data": []}, {"total": 0}, {}, [], {"data": None, "page": 3}, Reply(b"", 204)]
)
def test_an_empty_response_is_no_records(read, server, body):
    server.routes["/a"] = body
    assert read("a", records="data") == []


def test_shaping(read, server):
    server.routes["/a"] = '[{"ID": 1, "user": {"name": "Ann", "n": 1.10}, "oldName": "x"}]'
    add = {
        "shop": "eu",
        "name": "{record.user.name}",
        "tag": "{record.ID}-{record.user.n}",
        "double": lambda r: r["ID"] * 2,
    }
    assert read("a", add=add, rename={"ID": "number", "oldName": "new"}, key="ID", drop="user") == [
        {"number": 1, "new": "x", "shop": "eu", "name": "Ann", "tag": "1-1.10", "double": 2}
    ]
    assert read.extract.key == ["number"]
    with pytest.raises(kit.ConfigError, match="`where` failed on a record: KeyError"):
        read("a", where=lambda record: record["nope"])


def test_a_dropped_field_reaches_no_file(local, server):
    hidden = "do-not-keep"
    record = {"id": 1, "apiToken": hidden, "user": {"ssn": hidden, "cards": [{"pan": hidden, "n": 1}]}}
    record |= {"deep": [{"x": {"password": hidden, "k": 1}}], "by": {"a": {"pin": hidden}}, "a.b": hidden}
    server.routes["/a"] = [record]
    drop = ["*_token", "user.ssn", "user.cards.*.pan", "**.password", "by.*.pin", "a.b"]
    stage, stream = kit.stage("raw/a"), kit.api(server.url).stream("a", drop=drop)
    stage.load("raw.a", stream)
    assert b'"cards"' in files_text(local) and hidden.encode() not in files_text(local)
    assert hidden[:5] not in repr(stream.preview())
    stage.publish()
    assert local.rows("raw.a") == [(1, {"cards": [{"n": 1}]}, [{"x": {"k": 1}}], {"a": {}})]


@pytest.fixture
def season(server):
    """A game a day, each with plays, each with players."""
    plays = {1: [10, 11], 2: [10], 3: [10]}

    def answer(request):
        kind, *ids = request.path.strip("/").split("/")
        if kind == "days":
            return [{"id": int(ids[0][-1])}] * 2
        if int(ids[0]) not in plays:
            return Reply({}, 404)
        return [{"eventId": n} for n in plays[int(ids[0])]] if kind == "plays" else [{"who": "/".join(ids)}]

    def streams(last):
        api = kit.api(server.url)
        cursor = kit.cursor(start="2024-01-01", end=f"2024-01-0{last}", step="1d", lookback="2d")
        games = api.stream("days/{window.start}", key="id", cursor=cursor)
        events = api.stream("plays/{parent.id}", key="eventId", parent=games, ignore=[404])
        return games, events, api.stream("players/{parent.parent_id}/{parent.eventId}", parent=events)

    server.routes["*"], streams.plays = answer, plays
    return streams


def publish(**tables):
    stage = kit.stage("raw/season")
    for name, stream in tables.items():
        stage.load(f"raw.{name}", stream)
    return stage.publish().tables


def test_children_share_their_parents_pages_and_replace_their_own_rows(project, server, season):
    games, plays, _ = season(2)
    publish(games=games, plays=plays)
    assert paths_asked(server) == ["/days/2024-01-01", "/days/2024-01-02", "/plays/1", "/plays/2"]
    season.plays |= {1: [11], 2: []}
    games, plays, _ = season(3)
    assert publish(games=games, plays=plays)["raw.plays"].deleted == 2
    del season.plays[3]
    publish(games=games, plays=plays)
    assert project.rows("raw.plays", "parent_id", "event_id") == [(1, 11), (3, 10)]


def test_a_child_added_later_starts_from_the_parents_start(project, server, season):
    games, plays, players = season(3)
    publish(games=games)
    server.requests.clear()
    publish(games=games, players=players, plays=plays)
    assert [path for path in paths_asked(server) if "days" in path] == [
        f"/days/2024-01-0{n}" for n in (1, 2, 3)
    ]
    assert project.rows("raw.players", "parent_parent_id", "parent_event_id", "who") == (
        [(1, 10, "1/10"), (1, 11, "1/11"), (2, 10, "2/10"), (3, 10, "3/10")]
    )


def test_embedded_lines_become_a_table_and_leave_with_their_order(project, server):
    def publish(*orders):
        server.routes["/orders"] = [
            dict(zip(("id", "at", "state", "lines"), one, strict=True)) for one in orders
        ]
        stage = kit.stage("raw/shop")
        stage.load("raw.orders", stream)
        stage.publish()
        stage = kit.stage("staging/order_lines")
        stored = stage.table("raw.orders")
        lines = stored.select(order_id=stored.id, line=stored.lines.array.unnest())
        lines = kit.pick(lines, "order_id", sku="line.sku", quantity=("line.qty", "int64"))
        stage.write("staging.order_lines", lines, key=["order_id", "sku"])
        stage.publish()
        return project.rows("staging.order_lines")

    a, b, cursor = {"sku": "a", "qty": 1}, {"sku": "b", "qty": 2}, kit.cursor("at", param="since")
    stream = kit.api(server.url).stream(
        "orders", key="id", cursor=cursor, where=lambda r: r["state"] == "open"
    )
    assert publish((1, 5, "open", [a, b]), (2, 5, "open", [a]), (3, 5, "open", [b]), (4, 5, "open", [])) == (
        [(1, "a", 1), (1, "b", 2), (2, "a", 1), (3, "b", 2)]
    )
    assert publish((1, 6, "open", [b]), (2, 6, "void", [a])) == [(1, "b", 2), (3, "b", 2)]
    assert len(server.requests) == 2


def test_a_table_as_the_parent(project, server, season):
    stage = kit.stage("raw/a")
    games = stage.load("raw.games", [{"gameId": 1}, {"gameId": 2}, {"gameId": None}])
    options = {"parent": games, "key": "eventId", "add": {"parent_game_id": "mine"}}
    with pytest.raises(kit.SourceError, match="has no gameId"):
        stage.load("raw.plays", kit.api(server.url).stream("plays/{parent.gameId}", **options))
    played = kit.api(server.url).stream(
        "plays/{parent.gameId}", **options, parent_where=lambda g: g["game_id"]
    )
    stage.load("raw.plays", played)
    stage.publish()
    assert project.rows("raw.plays", "parent_game_id", "event_id") == [(1, 10), (1, 11), (2, 10)]


def test_each_parent_has_its_own_cursor(local, server):
    server.routes["*"] = lambda r: [{"id": 1, "at": {"/a": 50, "/b": 5}[r.path]}]
    for shops in ("a", "ab", "ab"):
        parent, cursor = [{"shop": shop} for shop in shops], kit.cursor("at", param="since")
        local.load(
            "raw.a", kit.api(server.url).stream("{parent.shop}", key="id", parent=parent, cursor=cursor)
        )
    assert paths_asked(server) == ["/a", "/a?since=50", "/a?since=50", "/b", "/b?since=5"]


@pytest.fixture
def flaky(server):
    """Four linked pages that echo the key. The third fails while `broken` holds it."""
    broken = {3}

    def answer(request):
        page = int(request.query.get("page", 1))
        link = f"?page={page + 1}&key={request.query['key']}" if page < 4 else None
        return Reply({}, 400) if page in broken else {"data": [{"id": page, "at": page}], "next": link}

    server.routes["/a"] = answer
    return broken


def test_a_resumed_read_carries_on_with_the_first_trys_bounds(read, local, server, flaky):
    def stream(start=0, **options):
        api = kit.api(server.url, auth=kit.auth.api_key("the-api-key", param="key"))
        cursor = kit.cursor("at", param="since", start=start)
        return api.stream("a", records="data", paging=kit.paging.link("next"), cursor=cursor, **options)

    def pages(stream, **reading):
        server.requests.clear()
        assert [row["id"] for row in read(stream, reading)] == [1, 2, 3, 4]
        return [(r.query.get("page"), r.query["since"]) for r in server.requests]

    with pytest.raises(kit.SourceError):
        read(stream())
    assert b"the-api-key" not in files_text(local)
    [journal] = local.root.glob(".kit/spool/*.journal")
    journal.write_bytes(journal.read_bytes() + (500).to_bytes(8) + b"\x8b half an entry")
    flaky.clear()
    assert pages(stream(start=1), resume=True) == [("3", "0"), ("4", "0")]
    assert (read.extract.receipt.received, read.extract.receipt.cursor_after) == (4, 4)
    assert pages(stream(), resume=True) == []
    assert len(pages(stream(add={"new": 1}), resume=True)) == 4
    assert len(pages(stream(add={"new": 1}))) == 4


def test_a_killed_run_resumes_from_its_spooled_pages(local, server):
    reached, release = threading.Event(), threading.Event()

    def answer(request):
        if request.path == "/c/3" and not reached.is_set():
            release.wait(1)  # for the earlier pages to be written
            reached.set()
            return release.wait(60) and None
        return [{"id": int(request.path[3:])}]

    server.routes["*"] = answer
    program = f"""
import kit
stage, parent = kit.stage("raw/a"), [dict(id=n) for n in range(5)]
stage.load("raw.a", kit.api("{server.url}", workers=1).stream("c/{{parent.id}}", parent=parent))
stage.publish()"""
    run = {"id": "r", "stage": "raw/a", "target": "dev", "folder": str(local.root)}
    run["started"] = datetime.now(UTC).isoformat()

    def start(**more):
        setup = f"import os; os.environ['KIT_RUN'] = {json.dumps(run | more)!r}"
        return subprocess.Popen([sys.executable, "-c", setup + program])

    with start() as first:
        assert reached.wait(60)
        first.kill()
    release.set()
    server.requests.clear()
    assert start(resume=True).wait() == 0
    assert (paths_asked(server), len(local.rows("raw.a"))) == (["/c/3", "/c/4"], 5)
    assert not list(local.root.glob(".kit/spool/**/*.journal"))


def test_a_schema_change_can_be_made_to_fail(local, server):
    stream = kit.api(server.url).stream("a", on_schema_change="fail")
    server.routes["/a"] = [{"id": 1}]
    local.load("raw.a", stream)
    server.routes["/a"] = [{"id": 1, "note": "x"}]
    with pytest.raises(kit.KitError, match="note"):
        local.load("raw.a", stream)


def test_a_preview_points_out_what_to_declare_and_writes_nothing(local, server):
    record = {"orderId": 1, "updatedAt": "2024-01-01T00:00:00Z", "note": "<b>x</b>"}
    server.routes["/a"] = {"orders": [record], "links": {"next": "/a?page=2"}}
    api = kit.api(server.url, auth=kit.auth.api_key("the-api-key", param="key"))
    assert api.stream("a").preview().hints[0] == 'records="orders"'
    preview = api.stream("a", records="orders").preview()
    assert preview.hints == (
        ['paging=kit.paging.link("links.next")', 'key="orderId"', 'cursor=kit.cursor("updatedAt", param=...)']
    )
    assert preview.types == {"order_id": "int64", "updated_at": "string", "note": "string"}
    assert "<b>" not in preview._repr_html_() and "the-api-key" not in repr(preview)
    assert len(server.requests) == 2 and files_text(local) == b"*\n"


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("a", {"recods": "x"}, "Did you mean records"),
        ("a/{id}", {}, "has a placeholder"),
        ("a/{parent.id}", {}, "needs a `parent`"),
        ("a", {"parent": []}, "uses no {parent.field}"),
        ("a/{window.start}", {}, "needs a `cursor`"),
        ("a", {"cursor": kit.cursor(start="2024-01-01", step="1d")}, "must send `param`"),
        ("a", {"meta": ["a.id", "b.id"]}, "a last key of its own"),
        ("a", {"paging": "next"}, "needs `paging` from kit.paging"),
    ],
)
def test_a_wrong_stream_is_refused_before_any_request(server, path, options, message):
    with pytest.raises(kit.ConfigError, match=message):
        kit.api(server.url).stream(path, **options)


def test_a_data_frame_is_a_parent(read, server):
    import pandas as pd

    server.routes["/a/7"] = [{"n": 1}]

    assert read("a/{parent.id}", parent=pd.DataFrame({"id": [7]})) == [{"n": 1, "parent_id": 7}]


class Careless:
    def next_request(self, sent, page):
        return page.records[9]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"params": "key=hidden"}, "a dict as `params`, not a str"),
        ({"types": ["n"]}, "a dict as `types`"),
        ({"ignore": "404"}, "list of statuses"),
        ({"on_response": lambda page: page.headers["Nope"]}, "`on_response` failed on a page"),
        ({"paging": Careless()}, "`paging` failed on a page: IndexError"),
        ({"params": {"day": "{parent.at:%Y}"}, "parent": [{"at": 1700000000}]}, "in the format %Y"),
    ],
)
def test_a_wrong_option_is_named(read, server, wrong, message):
    server.routes["/a"] = [{"n": 1}]
    with pytest.raises(kit.ConfigError, match=message):
        read("a", **wrong)
