"""Of the records with one key the newest wins, and two records with no order never become one unasked."""

from dataclasses import replace

import pytest

import kit
from kit.engines.slices import Groups, Ranges, Whole
from kit.sources.base import DELETED, Source
from kit.sources.spool import Spool
from kit.values.types import Column
from tests.support import expect

TABLE = "raw.t"


class Feed(Source):
    """Records that merge by `id`. One with `gone` is a tombstone."""

    def __init__(self, *records, **extract):
        self.records, self.extract = records, {"slice": None} | extract

    def read(self, reading):
        spool = Spool(reading.folder, reading.columns, key="id")
        spool.add_records({"gone": False} | record for record in self.records)
        found = spool.finish(**self.extract)
        columns = [Column(DELETED, c.type) if c.name == "gone" else c for c in found.columns]
        return replace(
            found, select=f"SELECT * RENAME (gone AS {DELETED}) FROM ({found.select})", columns=columns
        )


def test_differing_records_of_one_key_are_refused_unless_the_last_is_asked_for(project):
    records = [{"id": n % 100, "n": n, "same": {"a": 1}} for n in range(1000)]

    with pytest.raises(
        kit.GateError, match=r'(?s)900 records.*id = 0 differ in n\..*duplicates="last"'
    ) as error:
        project.load(TABLE, records, key="id")
    assert "id = 0" not in error.value.summary and kit.connect().tables() == []

    assert project.load(TABLE, records, key="id", duplicates="last").duplicate == 900
    assert project.rows(TABLE, "n") == [(n,) for n in range(900, 1000)]
    copies = [{"id": 1, "same": {"a": 1, "b": 2}}, {"id": 1, "same": {"b": 2, "a": 1}}]
    assert project.load(TABLE, copies, key="id").duplicate == 1


def test_a_later_page_file_or_cursor_orders_the_records(project):
    records = [{"id": 1, "v": "a", "at": 2}, {"id": 2, "v": "x", "at": 1}, {"id": 1, "v": "b", "at": 1}]

    project.load("raw.pages", Feed(*records, parts=[2, 0]))
    project.load("raw.cursor", Feed(*records, order="at"))
    for name, value in ("a1", "b2"):
        project.write(f"in/{name}.csv", f"id,v\n1,{value}\n")
    project.load("raw.files", kit.files("in/*", key="id"))

    assert project.rows("raw.pages", "v") == [("b",), ("x",)]
    assert project.rows("raw.cursor", "v") == [("a",), ("x",)]
    assert project.rows("raw.files") == [(1, 2)]
    for tied in (Feed(*records, parts=[0, 3]), Feed(*records, {"id": 1, "v": "c", "at": 2}, order="at")):
        with pytest.raises(kit.GateError, match="differ in v"):
            project.load(TABLE, tied)


@pytest.mark.parametrize("large", [False, True])
def test_a_tombstone_deletes_its_key_unless_a_newer_record_has_it(project, monkeypatch, large):
    if large:
        monkeypatch.setattr("kit.store.change.LARGE", -1000)
    project.configure_target(landing="landing")
    project.load(TABLE, Feed(*({"id": n, "at": 5} for n in range(1, 7)), order="at"))
    dead = [
        {"id": id_, "at": at, "gone": True} for id_, at in [(1, 6), (2, 4), (3, 6), (4, 7), (5, 6), (9, 6)]
    ]
    live = [{"id": 3, "at": 7}, {"id": 4, "at": 6}, {"id": 5, "at": 6}]

    receipt = project.load(TABLE, Feed(*live, *dead, {"id": None, "gone": True}, order="at"))

    assert project.rows(TABLE) == [(2, 5), (3, 7), (5, 6), (6, 5)]
    assert (receipt.deleted, receipt.updated, receipt.duplicate) == (2, 2, 1)
    assert DELETED not in kit.connect().table(TABLE).columns
    project.load("raw.again", kit.files(f"landing/dev/{TABLE}"))
    assert project.rows("raw.again") == project.rows(TABLE)


def test_a_tombstone_takes_its_key_out_of_quarantine_and_may_not_empty_the_table(project):
    project.configure(project={"max_quarantine": 1})
    project.suite(TABLE, expect("expect_column_values_to_not_be_null", column="v", on_fail="quarantine"))
    project.load(TABLE, Feed({"id": 1, "v": None}, {"id": 2, "v": 1}))

    project.load(TABLE, Feed({"id": 1, "gone": True}))
    assert kit.connect().quarantined(TABLE).count().execute() == 0
    with pytest.raises(kit.GateError, match="allow_empty"):
        project.load(TABLE, Feed({"id": 2, "gone": True}))
    assert project.load(TABLE, Feed({"id": 2, "gone": True}), allow_empty=True).rows == 0


def test_replaced_ranges_and_groups_may_not_empty_the_table(project):
    project.load(TABLE, Feed({"id": 1}, {"id": 2}, {"id": 3}))
    project.load(TABLE, Feed({"id": 3}, slice=Groups(["id"], [(2,)], outside=True)))
    assert project.rows(TABLE) == [(2,), (3,)]

    for part in (Ranges("id", [(0, None)]), Groups(["id"], [(2,), (3,)])):
        with pytest.raises(kit.GateError, match="allow_empty"):
            project.load(TABLE, Feed({"id": 9, "gone": True}, slice=part))


def test_a_cursor_above_the_limit_holds_back_no_correction(project):
    project.load(TABLE, Feed({"id": 1, "at": 2062}, {"id": 2, "at": 2026}, order="at"))
    project.load(TABLE, Feed({"id": 1, "at": 2025}, {"id": 2, "at": 2025}, order="at", order_limit=2027))

    assert project.rows(TABLE) == [(1, 2025), (2, 2026)]


@pytest.mark.parametrize("part", [None, Ranges("at", [(0, None)]), Groups(["id"], [(1,), (2,), (3,)])])
def test_an_older_record_never_takes_the_place_of_a_held_one(project, part):
    def load(at, *values, **extract):
        records = ({"id": id_, "at": at, "v": v} for id_, v in enumerate(values, 1))
        project.load(TABLE, Feed(*records, order="at", **extract))
        held = kit.connect().quarantined(TABLE).to_pyarrow().to_pylist()
        return sorted((row["id"], row["at"]) for row in held)

    project.suite(TABLE, expect("expect_column_values_to_not_be_null", column="v", on_fail="quarantine"))
    load(5, None, None, 1)

    assert load(3, 1, None, 1, slice=part) == [(1, 5), (2, 5)]
    assert load(6, 1, None, 1, slice=part) == [(2, 6)]
    assert load(2, 1, 1, 1, slice=Whole()) == []
