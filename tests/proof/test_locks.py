"""An idle notebook locks nothing, and nobody waits for DuckDB's file without end."""

import subprocess
import sys
from contextlib import closing, contextmanager

import duckdb
import pytest
from jupyter_client.manager import run_kernel

import kit
from tests.proof.reader import add_beside_a_reader, hold_again_and_again
from tests.proof.runs import forks
from tests.support import snowflake_if_slow

EXPLORING = """
import ibis, kit
ibis.options.interactive = True
table = kit.connect().table("raw.t")
shown = repr(table), table.to_pandas()
unfinished = iter(table.to_pyarrow_batches())
next(unfinished)
stage = kit.stage("raw/t")
stage.load("raw.t", [{"n": 9}])
stage.check()
try:
    stage.sql("SELECT CAST('x' || n AS BIGINT) AS n FROM raw.t").execute()
except kit.KitError:
    pass
"""


@snowflake_if_slow
def test_an_idle_notebook_blocks_no_run(project):
    project.configure_target(lock_wait=1)
    project.load("raw.t", [{"n": 1}])
    project.notebook(
        "raw/t", "import kit; stage = kit.stage()", "stage.load('raw.t', [{'n': 2}]); stage.publish()"
    )

    with run_kernel(cwd=project.root) as notebook:

        def run_cell(code):
            reply = notebook.execute_interactive(code, timeout=300)["content"]
            return reply.get("ename", "ok")

        assert run_cell(EXPLORING) == "ok"
        assert kit.run(quiet=True).status == "succeeded"
        assert run_cell("assert table.n.to_list() == [2]") == "ok"
        assert run_cell("stage.publish()") == "ConflictError"

    assert project.rows("raw.t") == [(2,)]


@contextmanager
def another_program(read_only):
    """Its process id, and a function that asks it for the sum of raw.t."""
    holding = f"""if True:
        import duckdb, sys
        held = duckdb.connect('.kit/dev.duckdb', {read_only})
        for _ in sys.stdin:
            print(held.execute('SELECT SUM(n) FROM raw.t').fetchone()[0], flush=True)"""
    with subprocess.Popen(
        [sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as holder:

        def ask():
            holder.stdin.write(b"\n")
            return int(holder.stdout.readline())

        ask()
        yield holder.pid, ask


def test_a_reader_keeps_its_snapshot_and_the_file_is_copied_only_for_it(local):
    local.configure_target(lock_wait=0)
    local.load("raw.t", [{"n": 1}])
    file = local.root / ".kit/dev.duckdb"
    file.chmod(0o640)
    first = file.stat().st_ino
    local.load("raw.t", [{"n": 2}])
    assert file.stat().st_ino == first

    with another_program(read_only=True) as (_, ask):
        local.load("raw.t", [{"n": 3}])
        second = file.stat().st_ino
        local.load("raw.t", [{"n": 4}])
        assert ask() == 2

    assert local.rows("raw.t") == [(4,)]
    assert (file.stat().st_ino, file.stat().st_mode & 0o777) == (second, 0o640)


def test_a_crashs_log_and_half_made_copy_lose_nothing_beside_a_reader(local):
    local.load("raw.t", [{"n": 1}])
    crashing = (
        "import duckdb, os; held = duckdb.connect('.kit/dev.duckdb'); "
        "held.execute('CREATE TABLE raw.logged AS SELECT 7 AS n'); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", crashing])
    assert (local.root / ".kit/dev.duckdb.wal").exists()
    leftover = local.write(".kit/dev.duckdb.new", "cut short")

    with another_program(read_only=True) as (_, ask):
        local.load("raw.t", [{"n": 2}])
        assert ask() == 1

    assert (local.rows("raw.t"), local.rows("raw.logged"), leftover.exists()) == ([(2,)], [(7,)], False)


def test_writers_of_two_projects_beside_readers_lose_no_commit(local):
    local.load("raw.t", [{"n": 0}])
    file = local.root / ".kit/dev.duckdb"
    writers = [
        forks().Process(target=add_beside_a_reader, args=(local.root / name, file, 5), daemon=True)
        for name in "ab"
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(120)

    assert ([writer.exitcode for writer in writers], local.rows("raw.t")) == ([0, 0], [(10,)])


def test_with_no_room_for_a_copy_the_writer_waits_and_says_why(local, monkeypatch):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    local.configure_target(lock_wait=0.2)
    local.load("raw.t", [{"n": 1}])
    monkeypatch.setattr("shutil.copyfileobj", no_room)

    with another_program(read_only=True), pytest.raises(kit.WarehouseError, match=r"held by .*No space"):
        local.load("raw.t", [{"n": 2}])
    assert (local.rows("raw.t"), list(local.root.glob(".kit/*.new"))) == ([(1,)], [])


def test_another_writer_gives_a_bounded_wait_and_is_named(local):
    local.configure_target(lock_wait=0.2)
    local.load("raw.t", [{"n": 1}])

    with another_program(read_only=False) as (pid, _), pytest.raises(kit.WarehouseError) as refusal:
        local.load("raw.t", [{"n": 2}])

    refusal.match(rf"held by .*python.* \(PID {pid}\), still after 0.2 s")
    assert local.rows("raw.t") == [(1,)]
    assert local.load("raw.t", [{"n": 2}]).inserted == 1


def test_a_connection_of_the_notebooks_own_is_refused_too(local):
    """The system's file locks do not part two connections in one process, and both would write."""
    local.configure_target(lock_wait=0.2)
    local.load("raw.t", [{"n": 1}])

    with closing(duckdb.connect(".kit/dev.duckdb")), pytest.raises(kit.WarehouseError, match=r"dev\.duckdb"):
        local.load("raw.t", [{"n": 2}])

    assert local.rows("raw.t") == [(1,)]


def test_readers_that_always_overlap_do_not_starve_a_writer(local):
    local.load("raw.t", [{"n": 1}])
    pipes = [forks().Pipe() for _ in range(3)]
    readers = [
        forks().Process(target=hold_again_and_again, args=(local.root, far), daemon=True) for _, far in pipes
    ]
    for reader in readers:
        reader.start()
    for near, _ in pipes:
        assert near.poll(120) and near.recv() == 1

    local.load("raw.t", [{"n": 2}])

    assert all(near.poll(120) and near.recv() == 2 for near, _ in pipes)
