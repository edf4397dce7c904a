import pytest

import kit
from kit import paging
from tests.support import Reply

ITEMS = [{"id": number} for number in range(130)]


def ids(*numbers):
    return [{"id": number} for number in numbers]


def queries(server, name):
    return [request.query.get(name) for request in server.requests]


def by_offset(items, total=None, size=50):
    return lambda r: {"data": items[int(r.query["offset"]) :][:size], "total": total or len(items)}


def test_each_parent_starts_at_its_first_page(project, server):
    for shop, count in {"A": 3, "B": 0, "C": 2}.items():
        server.routes[f"/{shop}/orders"] = lambda r, n=count: ids(*range(1, n + 1))[
            int(r.query["page"]) - 1 :
        ][:1]
    shops = [{"shop": name} for name in "ABC"]
    orders = kit.api(server.url).stream("{parent.shop}/orders", key="id", parent=shops, paging=paging.page())
    project.load("raw.orders", orders)
    assert project.rows("raw.orders", "parent_shop", "id") == [
        ("A", 1),
        ("A", 2),
        ("A", 3),
        ("C", 1),
        ("C", 2),
    ]


@pytest.mark.parametrize("path", ["@odata.nextLink", ["@odata.nextLink"]])
def test_a_key_may_hold_a_dot(read, server, path):
    server.routes = {"/a": {"value": ids(1), "@odata.nextLink": f"{server.url}/b"}, "/b": {"value": ids(2)}}
    assert read("a", records="value", paging=paging.link(path)) == ids(1, 2)


def test_tokens_that_loop_fail_at_the_first_repeat(project, server):
    server.routes["/a"] = lambda r: {"data": ids(1), "next": "y" if r.query.get("t") == "x" else "x"}
    stage = kit.stage("raw/a")
    with pytest.raises(kit.SourceError, match=r"already made: GET .*t=x"):
        stage.load("raw.a", kit.api(server.url).stream("a", records="data", paging=paging.token("next", "t")))
    assert queries(server, "t") == [None, "x", "y"]
    with pytest.raises(kit.KitError):
        project.rows("raw.a")


def test_a_filtered_page_does_not_end_the_paging(read, server):
    server.routes["/a"] = lambda r: ids(int(r.query["page"])) if 0 < int(r.query["page"]) < 4 else []
    assert read("a", paging=paging.page(), where=lambda record: record["id"] != 2) == ids(1, 3)
    assert (read.extract.receipt.received, read.extract.receipt.filtered) == (3, 1)


@pytest.mark.parametrize("total", [None, "total"])
def test_the_offset_moves_by_the_records_received(read, server, total):
    items = ids(*range(149))
    server.routes["/a"] = lambda r: by_offset(items, size=49 if r.query["offset"] in ("49", "50") else 50)(r)
    assert read("a", records="data", paging=paging.offset(size_param="limit", size=50, total=total)) == items
    assert total or queries(server, "offset") == ["0", "49", "97", "146", "149"]


def test_an_empty_page_and_a_token_of_zero_lead_on(read, server):
    pages = {None: (ids(1), 0), "0": ([], "b"), "b": (ids(9), None)}
    server.routes["/a"] = lambda r: dict(zip(("data", "next"), pages[r.query.get("t")], strict=True))
    assert read("a", records="data", paging=paging.token("next", param="t")) == ids(1, 9)


def test_page_zero_is_sent(read, server):
    server.routes["/a"] = lambda r: {"data": ids(int(r.query["page"])), "pages": 2}
    assert read("a", records="data", paging=paging.page(start=0, pages="pages")) == ids(0, 1)


def test_links_resolve_against_their_page_and_keep_the_parameters(read, server):
    links = {None: "?page=2", "2": "/v2/items?page=3&state=open", "3": None}
    server.routes["/v2/items"] = lambda r: {
        "data": [{"url": r.handler.path}],
        "next": links[r.query.get("page")],
    }
    api = kit.api(f"{server.url}/v2/", params={"v": 1})
    found = read(api.stream("items?state=open", records="data", paging=paging.link("next")))
    assert [row["url"].removeprefix("/v2/items?") for row in found] == (
        ["v=1&state=open", "page=2&v=1&state=open", "page=3&state=open&v=1"]
    )


def test_a_short_read_fails_with_both_counts(project, server):
    stream = kit.api(server.url).stream(
        "a",
        records="data",
        key="id",
        paging=paging.offset(total="total"),
        cursor=kit.cursor("id", param="from"),
    )
    server.routes["/a"] = by_offset(ITEMS[:2])
    assert project.load("raw.a", stream).declared_total == 2
    server.routes["/a"] = by_offset(ITEMS[:100], total=130)
    with pytest.raises(kit.SourceError, match=r"declared 130 records.* after 100"):
        project.load("raw.a", stream)
    server.routes["/a"] = by_offset(ITEMS)
    receipt = project.load("raw.a", stream)
    assert (receipt.cursor_before, receipt.cursor_after, receipt.requests) == (1, 129, 3)


def test_a_short_read_is_not_resumed_from_its_pages(read, server):
    options = {"records": "data", "paging": paging.offset(total="total")}
    server.routes["/a"] = by_offset(ITEMS[:100], total=130)
    with pytest.raises(kit.SourceError, match="declared 130"):
        read("a", **options)
    server.routes["/a"] = by_offset(ITEMS[:100])
    assert read("a", {"resume": True}, **options) == ITEMS[:100]


def test_the_link_header(read, server):
    links = '</z>; rel="prev", </b?ids=1,2>; rel="next last"'
    server.routes = {"/a": Reply(ids(1), headers={"Link": links}), "/b": ids(2)}
    assert read("a", paging=paging.link_header()) == ids(1, 2)
    with pytest.raises(kit.SourceError, match="link_header"):
        read("a")


def test_tokens_come_from_a_header_and_go_in_a_header_or_the_path(read, server):
    first = Reply(ids(1), headers={"X-Next": "a/b"})
    server.routes = {"/a/": first, "/a/a%2Fb": ids(2), "/b": lambda r: ids(3) if r.headers["X-At"] else first}
    assert read("a/{at}", paging=paging.token("header:x-next", "at", into="path")) == ids(1, 2)
    assert read("b", paging=paging.token("header:x-next", "X-At", into="header")) == ids(1, 3)


def test_a_token_from_the_last_record(read, server):
    def after(request):
        rest = ITEMS[int(request.query.get("after", -1)) + 1 :]
        return {"data": rest[:100], "has_more": len(rest) > 100}

    server.routes["/a"] = after
    assert read("a", records="data", paging=paging.token("last:id", "after", more="has_more")) == ITEMS
    assert queries(server, "after") == [None, "99"]


def test_graphql(read, server):
    def answer(request):
        after = request.json()["variables"].get("after")
        info = {"endCursor": f"{after}x", "hasNextPage": after is None}
        return {"data": {"users": {"edges": [{"node": {"id": 2 if after else 1}}], "pageInfo": info}}}

    server.routes["/"] = answer
    info = "data.users.pageInfo"
    users = kit.api(server.url).stream(
        body={"query": "query($after: String) { users { edges { node {id} } } }", "variables": {}},
        records="data.users.edges.*.node",
        paging=paging.token(f"{info}.endCursor", "variables.after", into="body", more=f"{info}.hasNextPage"),
    )
    assert read(users) == ids(1, 2)
    server.routes["/"] = lambda r: answer(r) | {"errors": [{"message": "timed out"}]}
    with pytest.raises(kit.SourceError, match="timed out"):
        read(users)


def test_a_users_paginator_is_one_method(read, server):
    class Doubling:
        def next_request(self, sent, page):
            return sent.set("n", page.records[-1]["id"] * 2) if page.body[0]["id"] < 4 else None

    server.routes["/a"] = lambda r: ids(int(r.query.get("n", 1)))
    assert read("a", paging=Doubling()) == ids(1, 2, 4)


def test_an_api_that_ignores_the_paging_is_caught(read, server):
    server.routes["/a"] = {"data": ITEMS[:50], "total": 100}
    with pytest.raises(kit.SourceError, match="ignores the paging"):
        read("a", records="data", key="id", paging=paging.offset(total="total"))
    with pytest.raises(kit.SourceError, match="no total at count"):
        read("a", records="data", paging=paging.offset(total="count"))


def test_an_ignored_status_ends_numbered_pages_but_not_linked_ones(read, server):
    server.routes["/a"] = lambda r: (
        Reply({}, 404) if r.query.get("page") == "2" else {"d": ids(1), "n": "?page=2"}
    )
    assert read("a", records="d", paging=paging.page(), ignore=[404]) == ids(1)
    with pytest.raises(kit.SourceError, match="partway"):
        read("a", records="d", paging=paging.link("n"), ignore=[404])
