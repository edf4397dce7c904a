"""What only DuckDB has: a file to lock, and this machine's memory."""

import os
import signal
import subprocess
import sys
import threading
from itertools import count

import duckdb
import pytest

import kit
from kit.engines import sharing
from kit.engines.duckdb import warehouse as module
from kit.values import types


@pytest.fixture
def warehouse(local):
    local.load("raw.t", [{"n": 0}])
    return kit.connect().warehouse


def test_an_interrupt_at_any_moment_frees_the_file_and_the_next_call_works(warehouse):
    def add_one():
        work = warehouse.materialize("SELECT 1 AS one")
        with warehouse.transaction():
            warehouse.rows(f"UPDATE raw.t SET n = n + one FROM {work}")
            warehouse.rows("UPDATE raw.t SET n = n + 1")

    def interrupt_at(wanted):
        """Python handles a signal on entering a function, and after a call into C."""
        moments, folder = count(), os.path.dirname(module.__file__)

        def profile(frame, event, _):
            ours = frame.f_code.co_filename.startswith(folder)
            if ours and event in ("call", "c_return") and next(moments) == wanted:
                raise KeyboardInterrupt

        return profile

    kept = []  # as a notebook keeps its last traceback
    for moment in count():
        sys.setprofile(interrupt_at(moment))
        try:
            add_one()
            break
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        attached = warehouse.connection.execute("SELECT path FROM duckdb_databases()").fetchall()
        assert (str(warehouse.path),) not in attached and not warehouse._lock._is_owned(), moment
        assert warehouse.value("SELECT n % 2 FROM raw.t") == 0
    assert moment > 50
    opening = f"import duckdb; duckdb.connect('{warehouse.path}')"
    assert subprocess.run([sys.executable, "-c", opening]).returncode == 0


def test_shapes_follow_each_change_inside_one_hold(warehouse):
    def listed():
        warehouse._shapes = None
        return warehouse.shapes()

    first = warehouse.shapes()
    with warehouse.hold(write=True):
        for change in [
            lambda: warehouse.reshape("staging.u", None, {"a": types.decimal(9, 2), "b": types.JSON}),
            lambda: warehouse.reshape("raw.t", first["raw.t"], first["raw.t"] | {"at": types.INSTANT}),
            lambda: warehouse.define_view("staging.v", "SELECT a FROM staging.u"),
            lambda: warehouse.rows("alter table staging.u rename to w"),
            lambda: warehouse.drop("staging.v", view=True),
        ]:
            before = warehouse.shapes()
            change()
            assert before != warehouse.shapes() == listed()
        before = warehouse.shapes()
        with pytest.raises(ZeroDivisionError), warehouse.transaction():
            warehouse.drop("raw.t")
            raise ZeroDivisionError
        assert warehouse.shapes() == before


def test_a_wide_copy_lowers_the_memory_limit_until_it_ends_or_fails(local):
    warehouse, limit = kit.connect().warehouse, "SELECT current_setting('memory_limit')"
    warehouse.rows("SET threads = 2")
    usual = warehouse.value(limit)
    with (
        pytest.raises(kit.WarehouseError, match="stop"),
        warehouse.transaction(),
        warehouse.copying(10**6, 200),
    ):
        assert warehouse.value(limit).endswith("MiB")
        warehouse.rows("SELECT error('stop')")

    assert warehouse.value(limit) == usual


def test_a_copy_that_needs_more_than_the_lower_limit_is_published_under_the_usual_one(local, monkeypatch):
    for name, value in {"WIDE_COLUMNS": 0, "WIDE_CELLS": 0, "COPY_BYTES": 2**20, "COLUMN_BYTES": 1}.items():
        monkeypatch.setattr(module, name, value)
    for text, counts in (("a", (20000, 0)), ("b", (0, 20000))):
        stage = kit.stage("raw/t")
        stage.load("raw.t", ({"id": id, "text": f"{id}{text}" * 200} for id in range(20000)), key="id")
        assert stage.warehouse._limits_copies == (text == "a")  # a comparison gave the limit up
        receipt = stage.publish().tables["raw.t"]

        assert (receipt.inserted, receipt.updated) == counts
        assert not stage.warehouse._limits_copies


def test_a_work_table_larger_than_the_memory_limit_spills(local):
    local.configure_target(memory_limit="40MB")
    warehouse = kit.connect().warehouse

    work = warehouse.materialize("SELECT range AS a, range AS b, range AS c FROM range(4000000)")

    assert warehouse.value("SELECT SUM(memory_usage_bytes) FROM duckdb_memory()") < 41e6
    assert warehouse.value(f"SELECT COUNT(c) FROM {work}") == 4000000


@pytest.mark.parametrize(
    ("duckdbs", "ours"), [("50GiB", "15.0 GiB"), ("2GiB", "1.0 GiB"), ("500MiB", "500.0 MiB")]
)
def test_the_default_memory_limit_leaves_room_for_other_stages(duckdbs, ours):
    with duckdb.connect(config={"memory_limit": duckdbs}) as connection:
        assert module._default_memory_limit(connection) == ours


def test_stages_share_one_warehouse_while_asked_to(local):
    with sharing():
        warehouse = kit.connect().warehouse
        with warehouse.hold(write=True):
            for name in "ab":
                local.load(f"raw.{name}", [{"n": 1}])
                kit.connect().warehouse.close()
        assert kit.stage("staging/c").warehouse is warehouse

    assert kit.connect().warehouse is not warehouse
    assert local.rows("raw.a") == local.rows("raw.b") == [(1,)]


@pytest.mark.parametrize("call", ["materialize", "arrow"])
def test_ctrl_c_stops_a_query_that_would_not_end(local, call):
    warehouse = kit.connect().warehouse
    numbers = warehouse.materialize("SELECT i FROM range(20000) AS r(i)")
    for _ in range(4):  # DuckDB itself misses about every second one
        threading.Timer(0.2, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            getattr(warehouse, call)(
                f"SELECT sum(a.i * b.i % 7 + c.i) FROM {numbers} a, {numbers} b, {numbers} c"
            )

    assert warehouse.rows(f"SELECT count(*) FROM {numbers}") == [(20000,)]
