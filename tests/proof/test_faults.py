"""A short round of the campaign, proof that its checks can fail, and the cases that it has found."""

import errno
import random
import shutil
from collections import Counter
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from unittest import mock

import msgspec
import pyarrow as pa
import pytest

import kit
from kit.project.context import VARIABLE, RunContext, running
from tests.proof.campaign import play
from tests.proof.checks import BrokenPromise
from tests.proof.episode import Episode, Season
from tests.proof.runs import STAGES
from tests.proof.sabotage import BREAKAGES, STEPS
from tests.proof.shop import API_FAULTS
from tests.support import expect

MONDAY, TUESDAY = datetime(2024, 3, 4, tzinfo=UTC), datetime(2024, 3, 5, tzinfo=UTC)
DAYS = 3  # of the shop's eight: the default suite has little time


def at(stage, step, after=True):
    return {"fault": "kill at a step", "stage": stage, "step": step, "nth": 1, "after": after}


def as_a_run(monkeypatch, started, resume):
    run = RunContext(id="1", stage="raw/t", target="dev", folder=".", started=started, resume=resume)
    monkeypatch.setenv(VARIABLE, msgspec.json.encode(run).decode())


@pytest.fixture(scope="module")
def season(tmp_path_factory):
    """Recorded on DuckDB, and expected of both warehouses."""
    season = Season("short round")
    with Episode(season, tmp_path_factory.mktemp("undisturbed")) as episode:
        return season.record(episode, DAYS)


@pytest.fixture(params=["duckdb", "snowflake"])
def episode(request, season, tmp_path):
    target = address = None
    if request.param == "snowflake":
        address = f"http://127.0.0.1:{request.getfixturevalue('emulator').address['port']}"
        target = request.getfixturevalue("snowflake_target")()
    with Episode(season, tmp_path, target, address) as episode:
        yield episode


@pytest.mark.parametrize(
    "episode", ["duckdb", pytest.param("snowflake", marks=pytest.mark.slow)], indirect=True
)
def test_a_short_round(episode):
    faults = ["race", "connection lost", "kill at a step"]
    tally = play(episode, faults, random.Random(1), 0, Counter())

    assert [tally[fault, "struck"] for fault in faults] == [1, 1, 1]
    assert tally["the reader", "queries"] and tally["derived tables", "incremental"]
    assert episode.days == dict.fromkeys(STAGES, DAYS - 1)


def test_the_faults_can_strike_at_every_step(season):
    assert {step for day in season.steps for _, step, _ in day} >= {*STEPS, "gate", "tidy"}


def test_a_death_while_a_reader_holds_the_file_and_an_edit_that_is_taken_back(season, tmp_path):
    with Episode(season, tmp_path) as episode:
        episode.open_day(0)
        episode.recover(STAGES)
        episode.open_day(1)
        for after in (False, True):
            orders = {"fault": "held file", "step": "copy", "after": after, "held": True}
            assert episode.disturb(orders) == (True, list(STAGES))
        assert episode.try_an_edit(at("curated/sales", "commit"))
        episode.recover(STAGES)


@pytest.mark.slow
@pytest.mark.parametrize("runner", [False, True], ids=["its model", "its command"])
def test_a_plan_that_is_killed_changes_nothing_and_leaves_no_overlay(episode, runner):
    episode.open_day(0)
    episode.recover(STAGES)

    assert episode.strike_a_plan(at("curated/sales", "insert") | {"plan": True, "runner": runner})


def test_a_kernel_whose_disk_is_full_ends_in_an_error_that_says_so(season, tmp_path):
    orders = at("raw/shop", "gate", after=False) | {"fault": "full disk", "room": 0}
    with Episode(season, tmp_path) as episode:
        episode.open_day(0)

        assert episode.disturb(orders, real=True) == (True, list(STAGES))
        episode.recover(STAGES)


def test_a_death_between_the_rows_and_the_cursor_shows_neither(episode):
    episode.open_day(0)

    assert episode.disturb(at("raw/shop", "cursors", after=False)) == (True, list(STAGES))
    assert episode.days["raw/shop"] == -1
    episode.recover(STAGES)


@pytest.mark.parametrize(
    "orders",
    [
        at("raw/shop", "commit", after=False) | {"fault": "full disk", "room": 4096},
        {"fault": "kill at a moment", "stage": "raw/shop", "seconds": 0.05},
    ],
    ids=lambda orders: orders["fault"],
)
def test_a_stage_that_is_cut_short_resumes(season, tmp_path, orders):
    with Episode(season, tmp_path) as episode:
        episode.open_day(1)
        assert episode.disturb(orders) == (True, list(STAGES))
        episode.recover(STAGES, resume=True)


def test_every_fault_of_the_api_stops_the_stage_and_a_resume_finishes_it(season, tmp_path):
    with Episode(season, tmp_path) as episode:
        episode.open_day(1)
        for fault in API_FAULTS:
            orders = {"fault": fault, "stream": "products", "skip": 1, "times": 9}
            assert episode.disturb(orders) == (True, list(STAGES))
        episode.recover(STAGES, resume=True)


@pytest.mark.slow
def test_kit_run_resumes_after_its_kernel_is_killed(season, tmp_path):
    with Episode(season, tmp_path) as episode:
        episode.open_day(0)
        assert episode.disturb(at("staging/orders", "commit"), real=True) == (True, list(STAGES[1:]))
        assert episode.days["staging/orders"] == 0
        episode.recover(STAGES[1:], resume=True, real=True)


@pytest.mark.parametrize(
    ("broken", "orders", "complaint"),
    [
        ("no transaction", at("raw/shop", "cursors", after=False), "lost"),
        ("no gate", {"fault": "bad batch"}, r"extra .*'sku': 999"),
        ("no delete", at("staging/orders", "draft"), r"lost \[\], extra \[{"),
        (
            "no conflict check",
            {"fault": "race", "stage": "raw/shop"},
            "raw/shop is as no undisturbed run left it",
        ),
        ("table by table", at("staging/orders", "draft"), "the reader: it saw raw as no day had it"),
    ],
    ids=lambda given: given if given in list(BREAKAGES) else "",
)
def test_the_checks_notice_a_product_that_is_broken_on_purpose(season, tmp_path, broken, orders, complaint):
    with Episode(season, tmp_path) as episode:
        episode.open_day(0)
        episode.start({}, STAGES[:1]).wait()
        episode.open_day(1)
        episode.standing_orders["broken"] = broken
        with (
            pytest.raises(BrokenPromise, match=complaint),
            episode.reading() if "reader" in complaint else nullcontext(),
        ):
            episode.disturb(orders)


def test_the_checks_notice_a_derived_table_that_a_fresh_build_would_not_give(season, tmp_path):
    with Episode(season, tmp_path) as episode:
        episode.open_day(0)
        episode.recover(STAGES)

        episode.standing_orders["broken"] = "blind to edits"
        with pytest.raises(BrokenPromise, match="curated/customers is neither as it was nor as the edit"):
            episode.try_an_edit({})

        episode.standing_orders["broken"] = "no undo log"
        episode.open_day(1)
        with pytest.raises(BrokenPromise, match=r"(staging|curated)/\w+ is as no undisturbed run left it"):
            episode.recover(STAGES)


@pytest.mark.parametrize("how", ["source", "gate", "transaction"])
def test_a_replace_that_fails_keeps_every_old_column_and_value(project, monkeypatch, how):
    old = [{"id": id, "name": name, "code": id * 7} for id, name in enumerate("abc")]
    project.publish("write", "raw.t", old, key="id")
    project.suite("raw.t", expect("expect_column_values_to_be_between", column="id", max_value=8))
    stage = kit.stage("raw/t")
    rows = stage.warehouse.rows

    def new():
        yield {"id": 9 if how == "gate" else 1, "code": "007", "extra": True}
        if how == "source":
            raise kit.SourceError("It ends halfway.")

    def refuse_the_new_rows(sql):
        return rows("SELECT no_such_column" if sql.upper().startswith('INSERT INTO "RAW"') else sql)

    monkeypatch.setattr(stage.warehouse, "rows", refuse_the_new_rows)
    error = {"source": kit.SourceError, "gate": kit.GateError, "transaction": kit.WarehouseError}[how]
    with pytest.raises(error, match="Nothing was published"):
        stage.write("raw.t", new(), key="id")
        stage.publish()

    assert project.records("raw.t") == old


def test_nothing_new_after_a_full_refresh_changes_nothing(project, server):
    records = [{"id": 1, "at": 10}, {"id": 2, "at": 20}]
    server.routes["/t"] = lambda request: [] if "since" in request.query else records

    def run(**options):
        stage = kit.stage("raw/t", **options)
        stage.load("raw.t", kit.api(server.url).stream("t", key="id", cursor=kit.cursor("at", param="since")))
        return stage.publish().tables["raw.t"]

    run()
    run(full_refresh=True)
    receipt = run()

    assert (receipt.received, receipt.cursor_before, receipt.cursor_after) == (0, 20, 20)
    assert server.requests[-1].query == {"since": "20"}
    assert project.records("raw.t") == records


@pytest.mark.parametrize(
    "paging",
    [kit.paging.offset("at", total="total"), kit.paging.page("n", 0), kit.paging.link("next")],
    ids=["offset", "page", "link"],
)
def test_a_page_that_is_served_twice_is_never_loaded_twice(local, server, monkeypatch, paging):
    stale = [2]

    def answer(request):
        at = int(request.query.get("at") or 2 * int(request.query.get("n", 0)))
        at = at - stale.pop() if at == 2 and stale else at
        items = [{"id": id} for id in range(6)[at : at + 2]]
        return {"items": items, "total": 6, "next": f"?at={at + 2}" if at < 4 else None}

    server.routes["/t"] = answer
    for resume in (False, True):
        as_a_run(monkeypatch, MONDAY, resume)
        with suppress(kit.SourceError):
            local.load("raw.t", kit.api(server.url).stream("t", "items", paging=paging))
            break

    assert local.rows("raw.t") == [(id,) for id in range(6)]


def test_a_resumed_run_takes_no_pages_from_an_older_run(local, server, monkeypatch):
    """Monday's run reads the table and dies. Tuesday's dies before it gets that far, and is resumed."""
    server.routes["/t"] = [{"day": "Monday"}]
    as_a_run(monkeypatch, MONDAY, resume=False)
    kit.stage().load("raw.t", kit.api(server.url).stream("t"))

    server.routes["/t"] = [{"day": "Tuesday"}]
    as_a_run(monkeypatch, TUESDAY, resume=True)
    local.load("raw.t", kit.api(server.url).stream("t"))

    assert local.rows("raw.t") == [("Tuesday",)]


def test_a_record_that_cannot_be_written_is_an_error_that_says_what_was_published(local, tmp_path):
    def stage_in(folder):
        folder.mkdir()
        run = RunContext(id="1", stage="raw/t", target="dev", folder=str(folder), started=datetime.now(UTC))
        with running(run):
            stage = kit.stage("raw/t")
        stage.load("raw.t", [{"id": 1}])
        return stage

    stage = stage_in(tmp_path / "before")
    shutil.rmtree(tmp_path / "before")
    with pytest.raises(kit.KitError, match=r"(?s)could not be written.*Nothing was published"):
        stage.publish()

    stage = stage_in(tmp_path / "after")
    full = mock.patch.object(RunContext, "write_outcome", fail_once_committed)
    with full, pytest.raises(kit.KitError, match="has published stays"):
        stage.publish()
    assert local.rows("raw.t") == [(1,)]


def fail_once_committed(run, outcome):
    if outcome.commits:
        raise OSError("No space left on device")


def test_a_frame_that_finds_the_disk_full_is_not_drafted(local):
    stage, rows = kit.stage("raw/t"), pa.table({"id": range(1000)})
    full = mock.patch("pyarrow.parquet.write_table", side_effect=OSError(errno.ENOSPC, "No space left"))
    with full, pytest.raises(kit.KitError, match=r"(?s)disk is full.*raw.t was not drafted"):
        stage.write("raw.t", rows)
