"""A read that may be incomplete never deletes a row or moves a cursor."""

import gzip
import json
import zlib

import pytest

import kit
from kit import paging
from tests.support import Reply


def ids(*numbers):
    return [{"id": number} for number in numbers]


TWO = ids(1, 2)


@pytest.mark.parametrize(
    ("around", "headers", "advice"),
    [
        ({"has_more": True}, {}, 'more="has_more"'),
        ({"hasMore": "true", "id": "request-1"}, {}, 'more="hasMore"'),
        ({"@odata.nextLink": "https://x/2"}, {}, r'link\("@odata.nextLink"'),
        ({"_links": {"next": {"href": "/a?p=2"}}}, {}, r'link\("_links.next.href"'),
        ({"response_metadata": {"next_cursor": "abc"}}, {}, r'token\("response_metadata.next_cursor"'),
        ({"offset": "itrA1b2C3/rec9"}, {}, r'token\("offset"'),
        ({"meta": {"last_page": 3}}, {}, 'pages="meta.last_page"'),
        ({"totalElements": 3}, {}, 'total="totalElements"'),
        ({"last": False}, {}, "last is False"),
        ({"last": False, "totalPages": 3}, {}, 'pages="totalPages"'),
        ({"LastEvaluatedKey": {"id": {"N": "2"}}}, {}, "LastEvaluatedKey leads"),
        ({"metadata": {"continue": "abc"}}, {}, r'token\("metadata.continue"'),
        ({"links": [{"rel": "self", "href": "/a"}, {"rel": "next", "href": "/b"}]}, {}, "links.1.href"),
        ({}, {"X-Total-Count": 9}, 'total="header:X-Total-Count"'),
        ({}, {"X-Next-Page": 2}, "header:X-Next-Page"),
        ({}, {"Content-Range": "0-1/9"}, "Content-Range is 9"),
        ({}, {}, "as full as limit=2"),
    ],
)
def test_a_sign_of_more_pages_fails_a_stream_without_paging(read, server, around, headers, advice):
    server.routes["/a"] = Reply({"data": TWO} | around, headers=headers)
    with pytest.raises(kit.SourceError, match=f"(?s){advice}.*paging=False"):
        read("a?limit=2", records="data")
    assert read("a?limit=2", records="data", paging=False) == TWO


@pytest.mark.parametrize(
    "around",
    [
        {"count": 2, "next": None, "total_pages": 1},
        {"has_more": False, "next_cursor": "abc"},
        {"code": 415, "errcode": 0, "timed_out": False, "_shards": {"failed": 0}, "links": [{"rel": "self"}]},
        {"id": 7, "total": 4999, "status": "failed", "error": "card declined"},
        {"nextStartDate": "2024-01-08", "offset": "+02:00", "summary": {"total": 4999}},
        {"owner": {"id": 1, "has_more": True}, "errors": [], "error": {"code": 0, "message": "OK"}},
    ],
)
def test_a_whole_response_needs_no_option(read, server, around):
    server.routes["/a"] = {"data": TWO} | around
    assert read("a", records="data") == TWO


def test_every_parent_is_checked_and_stored_rows_stay(local, server):
    stream = kit.api(server.url).stream("{parent.id}", "a.b.c.d.nodes", key="id", parent=ids(1, 2))
    more = set()
    server.routes["*"] = lambda r: {
        "a": {"b": {"c": {"d": {"nodes": TWO[len(more) :], "pageInfo": {"hasNextPage": r.path in more}}}}}
    }
    local.load("raw.a", stream)
    more.add("/2")
    with pytest.raises(kit.SourceError, match="hasNextPage is True"):
        local.load("raw.a", stream)
    assert len(local.rows("raw.a")) == 4


def test_paging_that_ends_before_the_api_does_fails(read, server):
    server.routes["/a"] = {"data": TWO, "next": "b"}
    with pytest.raises(kit.SourceError, match="where next says there is more"):
        read("a", records="data", paging=paging.token("nxt", "after"))
    assert read("a", records="data", paging=paging.token("nxt", "after", more=False)) == TWO
    server.routes["/a"] = {"data": TWO, "total_count": 5000}
    with pytest.raises(kit.SourceError, match="declared 5,000 records"):
        read("a", records="data", paging=paging.link_header())
    assert read("a", records="data", paging=paging.link_header(total=False)) == TWO


def test_a_total_that_counts_one_page_does_not_end_the_paging(read, server):
    pages = {"0": {"data": TWO, "count": 2, "has_more": True}, "2": {"data": ids(3), "count": 1}}
    server.routes["/a"] = lambda r: pages.get(r.query["offset"], {"data": []})
    assert read("a", records="data", paging=paging.offset(total="count")) == ids(1, 2, 3)


def shifting(server, change, times, counted=True):
    """Offset pages of two over six records, which `change` rearranges after each of the first page ones."""
    records, left = ids(1, 2, 3, 4, 5, 6), [times]

    def answer(request):
        at = int(request.query["offset"])
        reply = {"data": records[at : at + 2]} | ({"total": len(records)} if counted else {})
        if at == 0 and left[0]:
            left[0] -= 1
            change(records)
        return reply

    server.routes["/a"] = answer


@pytest.mark.parametrize(("total", "counted"), [("total", True), (None, True), (None, False)])
def test_a_record_that_moves_between_pages_is_noticed(read, server, total, counted):
    stream = {"records": "data", "key": "id", "paging": paging.offset(total=total)}
    stream["where"] = lambda record: record["id"] != 1  # even where the record that moved is filtered out
    shifting(server, lambda records: records.append(records.pop(0)), times=1, counted=counted)
    assert read("a", **stream) == ids(2, 3, 4, 5, 6)
    assert read.extract.receipt.received == 6
    shifting(server, lambda records: records.append(records.pop(0)), times=9, counted=counted)
    with pytest.raises(kit.SourceError, match="5 distinct keys in 6 records, on two reads"):
        read("a", **stream)


@pytest.mark.parametrize("counted", [True, False])
def test_a_record_that_is_added_at_the_front_loses_none(read, server, counted):
    shifting(server, lambda records: records.insert(0, {"id": 0}), times=9, counted=counted)
    assert read("a", records="data", key="id", paging=paging.offset()) == ids(1, 2, 2, 3, 4, 5, 6)


@pytest.mark.parametrize(
    ("reply", "options"),
    [
        (
            {"data": {"n": TWO}, "errors": [{"message": "slow"}]},
            {"records": "data.n", "body": '{"query":"{n}"}'},
        ),
        ({"data": {"n": TWO}, "errors": [{"message": "slow"}]}, {"params": {"query": "{n}"}}),
        ({"data": [], "success": False}, {"records": "data"}),
        ({"data": [], "meta": {"status": "error"}}, {"records": "data"}),
        ({"error": {"code": 17}}, {"records": "data", "optional": True}),
        ({"error": "slow down"}, {}),
        ({"data": None, "code": 500, "msg": "busy"}, {"records": "data"}),
        ({"data": [], "errcode": 40001}, {"records": "data"}),
        ({"hits": {"hits": TWO}, "timed_out": True}, {"records": "hits.hits"}),
        ({"hits": {"hits": TWO}, "_shards": {"failed": 1}}, {"records": "hits.hits"}),
        (Reply([], 202), {}),
    ],
)
def test_an_error_inside_a_success_fails_unless_it_is_accepted(read, server, reply, options):
    server.routes["/a"] = reply
    with pytest.raises(kit.SourceError, match="with an error in"):
        read("a", **options)
    read("a", **options, on_response=lambda page: "accept")


@pytest.mark.parametrize(("header", "bits"), [("gzip", 31), ("deflate", 15), ("deflate", -15), (None, 31)])
def test_a_compressed_body_that_stops_early_is_retried(read, server, header, bits):
    packer, lines = zlib.compressobj(wbits=bits), [json.dumps(one).encode() + b"\n" for one in TWO]
    cut = packer.compress(lines[0]) + packer.flush(zlib.Z_FULL_FLUSH)
    bodies = [cut, cut, cut, cut + packer.compress(lines[1]) + packer.flush()]
    start = "HTTP/1.1 200 OK\r\nConnection: close\r\n" + (f"Content-Encoding: {header}\r\n" if header else "")
    server.routes["/a"] = lambda r: r.handler.wfile.write(f"{start}\r\n".encode() + bodies.pop(0)) and None
    stream = kit.api(server.url, retries=1).stream("a", format="jsonl")
    with pytest.raises(kit.SourceError, match=r"cut short\. It was tried 2 times"):
        read(stream)
    assert read(stream) == TWO
    server.routes["/a"] = Reply(b"".join(map(gzip.compress, lines)), headers={"Content-Encoding": "gzip"})
    assert read(stream) == TWO


def test_an_export_that_is_only_the_first_page_fails(read, server):
    server.routes = {"/job": {"status": "done", "url": "/file"}, "/file": {"data": TWO, "has_more": True}}
    with pytest.raises(kit.SourceError, match="has_more is True"):
        read(kit.api(server.url).job("job", poll="job", records="data"))


def test_a_paged_export_that_falls_short_is_submitted_twice_at_most(read, server):
    server.routes["/job"] = lambda r: {"status": "done", "url": f"/file/{len(server.requests)}"}
    server.routes["*"] = {"data": TWO, "total": 3}
    with pytest.raises(kit.SourceError, match="declared 3 records"):
        read(kit.api(server.url).job("job", poll="job", records="data", paging=paging.link("next")))
    assert [r.method for r in server.requests].count("POST") == 2


def test_an_outage_is_not_the_end_of_numbered_pages(read, server):
    server.routes["/a"] = lambda r: Reply({}, 503) if r.query["page"] == "2" else TWO
    with pytest.raises(kit.SourceError, match="partway"):
        read("a", paging=paging.page(), ignore=[503])


def test_an_ignored_parent_keeps_its_rows_and_a_removed_one_does_not(project, server):
    api = kit.api(server.url)
    child = api.stream("c/{parent.id}", key="id", parent=api.stream("p"), ignore=[403])
    server.routes = {"/p": ids(1, 2, 3), "*": TWO}
    project.load("raw.c", child)
    server.routes = {"/p": ids(1, 2), "/c/1": Reply({}, 403), "/c/2": ids(1)}
    project.load("raw.c", child)
    with pytest.raises(kit.SourceError, match=r"no row of raw\.c can be deleted"):
        project.load("raw.c", child, mode="replace")
    assert project.rows("raw.c", "parent_id", "id") == [(1, 1), (1, 2), (2, 1)]


def test_a_cursor_does_not_pass_what_was_ignored(read, server):
    def asked(stream):
        server.requests.clear()
        read(stream, {"state": read.extract.state})
        return sorted(r.path for r in server.requests)

    api = kit.api(server.url)
    server.routes = {"/1": Reply({}, 404), "/2": Reply({}, 503), "/3": ids(3), "/4": Reply({}, 404)}
    windows = api.stream("{window.start}", cursor=kit.cursor(start=1, end=5, step=1), ignore=[404, 503])
    read(windows)
    assert asked(windows) == ["/2", "/4"]

    server.routes = {"/p": lambda r: TWO[int(r.query.get("since", 1)) - 1 :], "/1": Reply({}, 503), "*": TWO}
    parent = api.stream("p", cursor=kit.cursor("id", param="since"))
    child = api.stream("{parent.id}", parent=parent, ignore=[503])
    read(child)
    del server.routes["/1"]
    assert (asked(child), asked(child)) == (["/1", "/2", "/p"], ["/2", "/p"])


def test_a_merge_keeps_a_record_that_stops_passing_where(local, server):
    cursor = kit.cursor("at", param="since")
    stream = kit.api(server.url).stream("a", key="id", cursor=cursor, where=lambda record: record["at"] < 5)
    for rows in ([(1, 1), (2, 2)], [(2, 7), (3, 3)]):
        server.routes["/a"] = [{"id": id, "at": at} for id, at in rows]
        local.load("raw.a", stream, mode="merge")

    assert local.rows("raw.a", "id", "at") == [(1, 1), (2, 2), (3, 3)]


def test_a_record_that_stops_passing_where_is_deleted_with_its_children(project, server):
    def publish(*records):
        server.routes["/orders"] = [dict(zip(("id", "at", "state"), one, strict=True)) for one in records]
        stage = kit.stage("raw/shop")
        stage.load("raw.orders", orders)
        stage.load("raw.lines", api.stream("orders/{parent.id}", key="id", parent=orders))
        return stage.publish().tables["raw.orders"]

    api, server.routes["*"] = kit.api(server.url), ids(1)
    orders = api.stream(
        "orders", key="id", cursor=kit.cursor("at", "since"), where=lambda r: r["state"] == "open"
    )
    publish((1, 5, "open"), (2, 5, "open"), (3, 5, "open"), ("demo", "never", "test"), (None, 5, "test"))
    receipt = publish(
        (1, 6, "closed"), (2, 4, "draft"), (4, 6, "closed"), (3, 6, "open"), ("demo", 6, "test")
    )
    assert (receipt.deleted, receipt.filtered, receipt.columns["id"]) == (1, 4, "int64")
    assert project.rows("raw.orders") == [(2, 5, "open"), (3, 6, "open")]
    assert (1,) not in project.rows("raw.lines", "parent_id")


def test_differing_records_of_one_page_share_no_key(local, server):
    server.routes["/a"] = {"days": [{"games": [{"id": 1, "n": n}]} for n in range(2)]}
    stream = {"path": "a", "records": "days.*.games", "key": "id"}
    with pytest.raises(kit.KitError, match='duplicates="last"'):
        local.load("raw.a", kit.api(server.url).stream(**stream))
    local.load("raw.a", kit.api(server.url).stream(**stream, duplicates="last"))
    assert local.rows("raw.a") == [(1, 1)]


@pytest.mark.parametrize("pages", [None, "totalPages"])
def test_pages_that_are_numbered_from_zero_are_noticed(read, server, pages):
    held = {"0": TWO, "1": ids(3)}
    server.routes["/a"] = lambda r: {"data": held.get(r.query["page"], []), "totalPages": 2}
    with pytest.raises(kit.SourceError, match="start=0"):
        read("a", records="data", paging=paging.page(pages=pages))
    assert read("a", records="data", paging=paging.page(pages=pages, start=0)) == ids(1, 2, 3)

    held["0"] = ids(3)  # this API counts from 1, takes 0 for 1, and declares a page too many
    assert read("a", records="data", paging=paging.page(pages=pages)) == ids(3)


def test_an_empty_page_before_the_declared_last_does_not_end_the_read(read, server):
    held = {"1": TWO, "3": ids(3)}
    server.routes["/a"] = lambda r: {"data": held.get(r.query["page"], []), "total_pages": 3}
    with pytest.raises(kit.SourceError, match='pages="total_pages"'):
        read("a", records="data", paging=paging.page())
    assert read("a", records="data", paging=paging.page(pages="total_pages")) == ids(1, 2, 3)


def test_an_error_in_place_of_a_csv_is_no_header(read, server):
    for body in (b"Error: quota exceeded\n", b'{"error": "quota"}'):
        server.routes["/a"] = Reply(body)
        with pytest.raises(kit.SourceError, match=r"only the message .*quota"):
            read("a", format="csv")
    server.routes["/a"] = Reply(b"error,at\n")
    assert read("a", format="csv") == []
