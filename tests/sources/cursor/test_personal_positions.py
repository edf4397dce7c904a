"""A cursor's position is a row's value, so it is hidden where that value is personal."""

import pytest

import kit
from tests.support import Reply


def positions(local, source, table="raw.a"):
    return [(one.cursor_before, one.cursor_after) for one in (local.load(table, source) for _ in range(2))]


HIDDEN = [(None, "***"), ("***", "***")]


@pytest.mark.parametrize(
    ("marked", "field", "shown"),
    [
        ("card_number", "cardNumber", HIDDEN),
        ("user_profile", "userProfile.number", HIDDEN),
        ("user_profile", "cardNumber", [(None, 4711), (4711, 4711)]),
    ],
)
def test_an_apis_position(local, server, marked, field, shown):
    local.configure(project={"personal": [f"raw.a.{marked}"]})
    records = [{"id": 1, "cardNumber": 4711, "userProfile": {"number": 4711}}]
    server.routes["/a"] = lambda request: [] if "since" in request.query else records
    server.routes["/a/1"] = [{"id": 2}]
    api, cursor = kit.api(server.url), kit.cursor(field, param="since")
    stream = api.stream("a", key="id", cursor=cursor)

    assert positions(local, stream) == shown
    assert positions(local, api.stream("a/{parent.id}", parent=stream), "raw.b") == HIDDEN


def test_errors_quote_no_position(local, server):
    local.configure(project={"personal": ["raw.a.n"]})
    server.routes["/a"] = lambda request: (
        Reply({}, 400) if "since" in request.query else [{"id": 1, "n": 471100}]
    )
    stream, later = (
        kit.api(server.url).stream("a", key="id", cursor=kit.cursor("n", param="since", start=start))
        for start in (None, 5)
    )
    local.load("raw.a", stream)
    for source, refresh, cause in ((stream, False, "answered 400"), (later, True, "would cover less")):
        with pytest.raises(kit.KitError, match=cause) as error:
            kit.stage("raw/a", full_refresh=refresh).load("raw.a", source)
        assert "471100" not in str(error.value)


def test_a_databases_position(local, sqlite):
    local.configure(project={"personal": ["raw.a.at"]})
    sqlite.events((1, 4711), at="number")

    assert positions(local, sqlite.db.table("events", cursor=kit.cursor("at"))) == HIDDEN


def test_a_masked_clone_holds_no_copy_that_a_load_made(local, server):
    local.configure(
        targets={"copy": {"engine": "duckdb"}}, project={"personal": ["raw.a.born", "raw.a.profile"]}
    )
    server.routes["/a"] = [{"born": "1971-03-04", "profile": {"code": "qzplant"}, "city": "Oslo"}]
    local.load("raw.a", kit.api(server.url).stream("a", key="profile.code", cursor=kit.cursor("born")))
    assert local.cli("clone", "dev", "copy")[0] == 0

    [row] = kit.connect("copy").table("raw.a").to_pyarrow().to_pylist()
    assert row["city"] == "Oslo"
    assert "qzplant" not in str(row)
    assert row["_kit_cursor"].date().isoformat() != "1971-03-04"
