"""Offset and numbered pages lose no record at their start or between them."""

from itertools import count

import pytest

import kit
from kit import paging
from tests.support import Reply

RISING = list(range(100, 400, 10))
KEYS = {
    "consecutive": list(range(30)),
    "rising": RISING,
    "falling": RISING[::-1],
    "unordered": [f"k{number * 7 % 30}" for number in range(30)],
}


class Source:
    """Pages by offset or by number. After page `after` it deletes that page's second record, `times` times."""

    def __init__(self, server, keys, size=3, path="/a"):
        self.keys, self.size, self.after, self.times = list(keys), size, 0, 0
        server.routes[path] = self.answer

    def answer(self, request):
        query = request.query
        at = int(query["offset"]) if "offset" in query else (int(query["page"]) - 1) * self.size
        page = [{"id": key} for key in self.keys[at : at + self.size]]
        if self.times and at <= self.after * self.size + 1 < at + self.size:
            self.times -= 1
            del self.keys[at + 1]
        return page

    def stored_in(self, project):
        return project.rows("raw.a", "id") == sorted((key,) for key in self.keys)


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize("around", [lambda rest: {}, lambda rest: {"has_more": rest}])
@pytest.mark.parametrize("pages", [1, 3])
def test_page_zero_is_not_left_out_where_the_api_gives_no_count(read, server, key, around, pages):
    def answer(request):
        number = int(request.query["page"])
        return {"data": [{"id": number}] * (number < pages)} | around(number < pages - 1)

    server.routes["/a"] = answer
    options = {"more": "has_more"} if around(True) else {}
    with pytest.raises(kit.SourceError, match=r"(?s)numbers its pages from 0.*start=0"):
        read("a", records="data", key=key, paging=paging.page(**options))
    assert len(read("a", records="data", key=key, paging=paging.page(start=0, **options))) == pages
    assert len(read("a", records="data", key=key, paging=paging.page(more=False))) == pages - 1


def test_an_api_that_counts_from_one_may_answer_page_zero_as_it_likes(read, server):
    pages, clock = {"1": [{"id": 1}, {"id": 2}], "2": [{"id": 3}]}, count()
    statuses = (400, 403, 404, 409, 422, 500, 501, 502)
    refusals = [*(Reply({}, status) for status in statuses), {"error": "no such page"}, Reply(b"<html>")]
    for zero in [*refusals, [], pages["1"], pages["2"], pages["1"] + pages["2"]]:
        server.routes["/a"] = lambda r, zero=zero: (pages | {"0": zero}).get(r.query["page"], [])
        server.requests.clear()
        assert len(read("a", paging=paging.page())) == 3
        again = ["1", "0"] if getattr(zero, "status", 0) in (500, 502) else []
        assert [r.query["page"] for r in server.requests] == ["1", "2", "3", "0", *again]
    server.routes["/a"] = lambda r: [
        one | {"now": next(clock)} for one in pages.get(r.query["page"].replace("0", "1"), [])
    ]
    assert len(read("a", paging=paging.page())) == 3


@pytest.mark.parametrize("status", [500, 502])
def test_an_outage_does_not_pass_for_a_refusal_of_page_zero(read, server, status):
    pages = {"0": [{"id": 0}], "1": [{"id": 1}]}
    server.routes["/a"] = lambda r: (
        Reply({}, status) if len(server.requests) in (3, 4) else pages.get(r.query["page"], [])
    )
    with pytest.raises(kit.SourceError, match="numbers its pages from 0"):
        read("a", paging=paging.page())
    assert [r.query["page"] for r in server.requests[:6]] == ["1", "2", "0", "1", "1", "0"]


def test_on_response_need_not_expect_the_refusal_of_page_zero(read, server):
    pages = {"0": {"message": "pages start at 1"}, "1": {"ok": True, "data": [{"id": 1}]}}
    server.routes["/a"] = lambda r: pages.get(r.query["page"], {"ok": True, "data": []})
    for judge in (
        lambda page: None if page.body["ok"] else "retry",
        lambda page: None if page.get("ok") else "fail",
    ):
        assert read("a", records="data", paging=paging.page(), on_response=judge) == [{"id": 1}]


def test_one_parent_asks_for_page_zero(read, server):
    server.routes["*"] = lambda r: [{"id": 1}] * (r.query["page"] == "1")
    parents = [{"id": number} for number in range(5)]
    read(kit.api(server.url, workers=1).stream("{parent.id}", parent=parents, paging=paging.page()))
    assert len(server.requests) == 11


@pytest.mark.parametrize("key", ["id", None])
@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("pages", [paging.offset(), paging.page()], ids=["offset", "page"])
def test_a_deletion_between_pages_deletes_no_other_row(local, server, keys, key, pages):
    source = Source(server, KEYS[keys])
    stream = kit.api(server.url).stream("a", key=key, paging=pages)
    assert local.load("raw.a", stream).requests <= 13  # ten pages and an empty one
    source.after, source.times = 4, 1
    assert local.load("raw.a", stream).deleted == 1
    assert source.stored_in(local)


def test_a_skip_is_found_on_each_warehouse_and_a_second_one_fails(project, server):
    source = Source(server, RISING)
    stream = kit.api(server.url).stream("a", key="id", paging=paging.page())
    project.load("raw.a", stream)
    source.times = 1
    project.load("raw.a", stream)
    assert source.stored_in(project)
    source.times = 99
    with pytest.raises(kit.SourceError, match="others were skipped, on two reads"):
        project.load("raw.a", stream)
    assert len(project.rows("raw.a")) == 29


def test_an_earlier_deletion_costs_a_request_at_most_where_keys_are_in_order(local, server):
    source = Source(server, RISING[:-1])
    stream = kit.api(server.url).stream("a", key="id", paging=paging.page())
    usual = local.load("raw.a", stream).requests
    del source.keys[3]
    receipt = local.load("raw.a", stream)
    assert (receipt.deleted, receipt.requests) == (1, usual + 1)


@pytest.mark.parametrize(
    ("keys", "pages", "size", "after", "cursor"),
    [
        ("unordered", paging.offset(), 6, 2, None),
        ("consecutive", paging.page(), 3, 4, None),
        ("unordered", paging.page(), 29, 0, kit.cursor(start=0, end=1, step=1, param="from")),
    ],
)
def test_a_first_load_skips_no_record(read, server, keys, pages, size, after, cursor):
    source = Source(server, KEYS[keys], size)
    source.after, source.times = after, 1
    assert [row["id"] for row in read("a", key="id", paging=pages, cursor=cursor)] == source.keys


def test_a_skipped_parent_or_child_keeps_its_rows(local, server):
    parents, children = Source(server, RISING[:7], path="/p"), Source(server, RISING[:7], path="/c/100")
    server.routes["*"] = lambda r: [{"id": 1}] * (r.query["page"] == "1")
    api = kit.api(server.url)
    parent = api.stream("p", key="id", paging=paging.page())
    stream = api.stream("c/{parent.id}", key="id", parent=parent, paging=paging.page())
    local.load("raw.a", stream)
    for source in (parents, children):
        source.times = 1
        assert local.load("raw.a", stream).deleted == 1
    assert local.rows("raw.a", "parent_id", "id") == [
        *((100, key) for key in children.keys),
        *((key, 1) for key in parents.keys[1:]),
    ]


def test_offset_pages_overlap_only_where_the_api_allows_it(read, server):
    items, clock = [{"id": number} for number in RISING], count()

    def growing(at):
        page = items[at : at + 10]
        items[:0] = [{"id": -next(clock)}] * (at < 20)
        return page

    for answer in (
        lambda at: Reply({}, 400) if at % 10 else items[at : at + 10],
        lambda at: items[at // 10 * 10 :][:10],
        lambda at: items[-(-at // 10) * 10 :][:10],
        lambda at: [one | {"now": next(clock)} for one in items[at : at + 10]],
        growing,
    ):
        server.routes["/a"] = lambda r, answer=answer: answer(int(r.query["offset"]))
        server.requests.clear()
        assert [row["id"] for row in read("a", paging=paging.offset())] == RISING
        assert len(server.requests) <= 7


def test_on_response_may_look_at_the_records_before_where_does(read, server):
    server.routes["/a"] = [{"id": 1}, {"id": 2}]
    found = read("a", on_response=lambda page: page.records and None, where=lambda record: record["id"] > 1)
    assert found == [{"id": 2}]
