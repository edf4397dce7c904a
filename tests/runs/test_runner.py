import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import pytest

import kit
from tests.runs.helpers import failed_run, fails_until, is_gone, loader, runs, statuses
from tests.support import Reply, expect


def tables(project):
    listed = "select table_schema || '.' || table_name as name from information_schema.tables"
    return {name for name in kit.connect().sql(listed).name.to_list() if not name.startswith("_kit")}


def test_a_run_publishes_in_order_and_keeps_a_record(local):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    loader(local, "raw/a", "print('halfway')", rows="[{'id': 1}, {'id': 2}]")
    local.suite("raw.a", expect("expect_column_values_to_not_be_null", column="id"))
    local.write("notebooks/staging/helpers.py", "FACTOR = 10\n")
    local.write(
        "notebooks/staging/a.py",
        "# %%\nimport kit, helpers\nstage = kit.stage('staging/a')\na = stage.table('raw.a')\n"
        "# %%\nstage.write('staging.a', a.mutate(id=a.id * helpers.FACTOR))\nstage.publish()\n",
    )

    run = kit.run()

    assert local.rows("staging.a") == [(10,), (20,)]
    assert statuses(run) == {"raw/a": "succeeded", "staging/a": "succeeded"}
    assert run.git_commit == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    first = run.stages["raw/a"]
    assert first.outcome.tables["raw.a"].inserted == 2
    assert first.outcome.gates["raw.a"]["success"]
    assert "halfway" in Path(run.folder, first.log).read_text()
    executed = nbformat.read(Path(run.folder, first.notebook), 4)
    nbformat.validate(executed)
    assert [cell.metadata.papermill.status for cell in executed.cells] == ["completed"] * 3
    [listed] = json.loads(local.kit("runs", "--json").stdout)
    assert (listed["id"], listed["status"]) == (run.id, "succeeded")
    assert "staging.a" in local.kit("runs", run.id).stdout
    assert "staging.a" in run._repr_html_()


def test_a_stage_that_does_not_reach_its_end_has_failed_and_stops_only_what_needs_it(local):
    loader(local, "raw/exits", "import sys; sys.exit(0)", "print('never')")
    loader(local, "raw/quits", "exit()")
    loader(local, "raw/dies", "import os; os._exit(0)")
    loader(local, "raw/raises", "1 / 0", parameters="n = 1")
    local.notebook("raw/forgets", "import kit\nkit.stage().load('raw.forgets', [{'id': 1}]);")
    loader(local, "raw/late", after=["stage.load('raw.later', [{'id': 1}]);"])
    loader(local, "raw/good")
    loader(local, "staging/good")
    loader(local, "curated/all")
    local.configure(stages={"staging/good": {"needs": ["raw/good"]}})

    done = local.kit("run", "-p", "n=2")

    assert done.returncode == 1
    [run] = runs()
    assert {name: (s.error.type, s.error.cell) for name, s in run.stages.items() if s.error} == {
        "raw/exits": ("Unfinished", 2),
        "raw/quits": ("Unfinished", 2),
        "raw/dies": ("KernelDied", 2),
        "raw/raises": ("ZeroDivisionError", 3),
        "raw/forgets": ("NotPublished", None),
        "raw/late": ("NotPublished", None),
    }
    assert run.stages["raw/raises"].error.source == "1 / 0"
    assert run.stages["curated/all"].status == "skipped"
    assert tables(local) == {"raw.good", "raw.late", "staging.good"}
    for line in (
        "raw/exits committed nothing.",
        "raw/late had already committed to raw.late,",
        "kit run --resume",
    ):
        assert line in done.stderr


def test_independent_stages_run_side_by_side_in_clean_processes(local):
    meet = """
import os, random, sys, time, numpy
assert not hasattr(sys, "touched")
sys.touched = True
import duckdb
duckdb.sql("SET threads = 1")  # it would hang on threads lost in a fork
open(name, "w").close()
while not (os.path.exists("a") and os.path.exists("b")):
    time.sleep(0.01)
import kit
stage = kit.stage()
stage.load(f"raw.{name}", [{"pid": os.getpid(), "a": random.random(), "b": numpy.random.rand()}])
stage.publish()
"""
    local.notebook("shared/loader", meet, parameters="name = ''")
    shared = {"notebook": "shared/loader.ipynb", "timeout": "1m"}
    local.configure(stages={f"raw/{name}": shared | {"params": {"name": name}} for name in "ab"})

    kit.run()

    [a], [b] = local.rows("raw.a"), local.rows("raw.b")
    assert all(left != right for left, right in zip(a, b, strict=True))
    assert not any(psutil.pid_exists(row[0]) and not is_gone(psutil.Process(row[0])) for row in (a, b))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has warm kernels")
@pytest.mark.parametrize("warm", [True, False])
def test_kernels_are_warm_unless_turned_off(local, warm):
    local.configure(project={"warm_kernels": warm})
    cell = "import sys; warm = 'ibis' in sys.modules"
    loader(local, "raw/a", rows="[{'warm': warm, 'python': sys.executable}]", parameters=cell)
    kit.run()
    assert local.rows("raw.a") == [(warm, sys.executable)]


def test_a_warm_kernel_has_all_of_the_kit_that_an_ibis_stage_needs(local):
    local.publish("write", "raw.a", [{"id": 1}], key="id")
    local.notebook(
        "staging/a",
        "import sys; warm = set(sys.modules)\nimport kit\nstage = kit.stage()",
        "stage.write('staging.a', stage.table('raw.a').mutate(n=1), key='id'); stage.publish()",
        "open('late', 'w').write(' '.join(m for m in set(sys.modules) - warm if m.startswith('kit')))",
    )
    kit.run()
    assert (local.root / "late").read_text() == ""


def test_a_kernel_that_cannot_start_says_why(local, monkeypatch):
    local.write("broken/psutil.py", "raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(local.root / "broken"), prepend=os.pathsep)
    loader(local, "raw/a")
    loader(local, "raw/b")
    assert ["half installed" in stage.error.message for stage in failed_run().stages.values()] == [True, True]


def test_retries_keep_each_try_and_what_it_committed(local):
    once = "import os\nif not os.path.exists('tried'):\n    os.mkdir('tried')\n    raise OSError('once')"
    loader(local, "raw/flaky", after=[once])
    # Its second try must not pass on the strength of the first one's outcome.
    local.notebook(
        "raw/hollow",
        "import kit, os\nif not os.path.exists('hollow'):\n    open('hollow', 'w').close()\n"
        "    stage = kit.stage(); stage.load('raw.hollow', [{'id': 1}]); stage.publish(); 1 / 0",
    )
    loader(local, "raw/gated")
    local.suite("raw.gated", expect("expect_column_values_to_be_null", column="id"))
    local.configure(stages={f"raw/{name}": {"retries": 1} for name in ("flaky", "hollow", "gated")})

    run = failed_run()

    flaky, gated, hollow = run.stages.values()
    assert (flaky.status, flaky.attempts, flaky.earlier[0].error.type) == ("succeeded", 2, "OSError")
    assert "once" in Path(run.folder, flaky.earlier[0].log).read_text()
    assert (hollow.status, hollow.error.type, len(hollow.commits)) == ("failed", "NotPublished", 1)
    assert "raw/hollow had already committed to raw.hollow" in repr(run)
    assert (gated.error.type, gated.attempts) == ("GateError", 1)


def test_a_timeout_ends_a_stage_even_if_it_ignores_the_interrupt(local):
    stubborn = """
import signal, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(child.pid, file=open("child", "w"), flush=True)
signal.signal(signal.SIGINT, signal.SIG_IGN)
time.sleep(600)
"""
    local.notebook("raw/a", stubborn)
    local.notebook("raw/b", *["import time; time.sleep(0.3)"] * 50)
    local.configure(stages={"raw/a": {"timeout": 2}, "raw/b": {"timeout": "1s"}})

    run = failed_run()

    assert [(stage.status, stage.error.type) for stage in run.stages.values()] == [("failed", "Timeout")] * 2
    child = int((local.root / "child").read_text())
    assert not psutil.pid_exists(child) or is_gone(psutil.Process(child))


def test_resume_runs_only_what_did_not_finish_with_the_same_parameters(local):
    cell = "from datetime import date\nday = date(2020, 1, 1)"
    loader(local, "raw/a", "print('ran', file=open('count', 'a'), flush=True)", parameters=cell)
    loader(local, "staging/a", fails_until("fixed"), parameters=cell)
    loader(local, "curated/a", rows="[{'day': day.isoformat()}]", parameters=cell)
    first = failed_run(params={"day": "2024-01-02"})
    with pytest.raises(kit.ConfigError, match=r"raw/a finished .* another value of day"):
        kit.run(resume=True, params={"day": "2024-01-03"})
    local.write("fixed", "")

    second = kit.run("staging", resume=True, params={"day": "2024-01-02"})
    third = kit.run(resume=True)

    assert statuses(second) == {"raw/a": "reused", "staging/a": "succeeded"}
    assert statuses(third) == {"raw/a": "reused", "staging/a": "reused", "curated/a": "succeeded"}
    assert (third.resumes, third.as_of) == (first.id, first.as_of)
    assert local.rows("curated.a") == [("2024-01-02",)]
    assert (local.root / "count").read_text() == "ran\n"
    assert kit.run(resume=True).id == third.id


def test_reading_a_table_whose_writer_is_not_upstream_fails(local):
    local.load("raw.a", [{"id": 1}])
    loader(local, "raw/a")
    loader(local, "raw/b", "name = 'raw' + '.a'\nstage.table(name)")
    assert "raw/a" in failed_run("raw/b").stages["raw/b"].error.message


@pytest.mark.slow
def test_kit_run_works_inside_a_kernel(local):
    loader(local, "raw/a")
    look = local.notebook("explore/look", "import kit\nrun = kit.run('raw')\nprint(run.status)")
    command = [sys.executable, "-m", "papermill", "-k", "python3", "-l", "python", look, "out.ipynb"]
    subprocess.run(command, check=True, capture_output=True)
    assert local.rows("raw.a") == [(1,)]


@pytest.mark.slow
def test_reconcile_reports_differences_and_fixes_them_when_told(local, server):
    server.routes["/items"] = [{"id": 1, "at": 1}, {"id": 2, "at": 2}]
    source = f"kit.api({server.url!r}).stream('items', key='id', cursor=kit.cursor('at', start=0))"
    loader(local, "raw/items", rows=source)
    kit.run()
    server.routes["/items"] = [{"id": 2, "at": 2}, {"id": 3, "at": 0}]
    local.configure(alerts={"urls": [server.url.replace("http", "json") + "/alert"]})

    report = local.kit("reconcile", "raw/items")
    assert report.returncode == 1
    assert "raw.items, missing: 3" in report.stdout
    assert local.kit("reconcile", "raw/items", "--fix", input="n\n").returncode == 2
    assert local.rows("raw.items", "id") == [(1,), (2,)]

    assert local.kit("reconcile", "raw/items", "--fix", "--yes").returncode == 0
    assert local.rows("raw.items", "id") == [(2,), (3,)]
    assert "/alert" not in [request.path for request in server.requests]


def test_reconcile_says_what_it_did_not_compare(local):
    loader(local, "raw/log", rows="[{'id': 1}], mode='append'")
    report = local.kit("reconcile", "raw/log", "--reset-cursor")
    assert "raw.log: not compared" in report.stdout
    assert "matches" not in report.stdout
    assert runs()[0].options.reset_cursor


def test_discarding_history_asks_first(local):
    loader(local, "raw/a")
    assert local.kit("run", "--discard-history", "raw.a", input="n\n").returncode == 2
    assert runs() == []
    assert local.kit("run", "--discard-history", "raw.a", "--yes").returncode == 0
    local.configure_target(protected=True)
    for command in (["run", "--discard-history", "raw.a"], ["reconcile", "raw/a", "--fix"]):
        code, said = local.cli(*command, "--yes")
        assert (code, "KIT_CONFIRM=dev" in said, len(runs())) == (2, True, 1)


def test_a_failure_speaks_of_its_own_stage_and_its_commands_name_the_target(local, server):
    loader(local, "raw/a")
    loader(local, "raw/b", rows=f"kit.api({server.url!r}, retries=0).stream('down')")
    server.routes["/down"] = Reply({}, status=503)

    said = local.kit("run").stderr

    assert "State: raw/b committed nothing. raw.b was not drafted. Finished: raw/a.\n" in said
    assert said.count("kit run --resume") == said.count("`kit run --resume --target dev`") == 2
    error = runs()[0].stages["raw/b"].error
    assert (error.type, error.cell, "503" in error.traceback) == ("StatusError", 1, True)


def test_counts_add_up_over_the_tries_of_a_stage(local):
    once = "import os\nif not os.path.exists('again'):\n    open('again', 'w').close()\n    1 / 0"
    loader(local, "raw/a", after=[once])
    local.configure(stages={"raw/a": {"retries": 1}})
    stage = kit.run().stages["raw/a"]
    assert (stage.attempts, stage.count("inserted"), stage.count("rows")) == (2, 1, 1)


def test_a_notebook_that_cannot_be_saved_leaves_no_socket_open(local, monkeypatch):
    from kit.runs.notebooks import papermill_adapter

    contexts = []

    def full_disk(self, **options):
        contexts.append(clients[-1].context)
        raise OSError("No space left on device")

    async def noted(self):
        clients.append(self)
        await enter(self)

    clients, enter = [], papermill_adapter._Client.enter
    monkeypatch.setattr(papermill_adapter._Client, "enter", noted)
    monkeypatch.setattr(papermill_adapter._Manager, "notebook_complete", full_disk)
    local.notebook("raw/t", "pass")
    with pytest.raises(kit.KitError, match="No space"):
        kit.run()

    assert [context.closed for context in contexts] == [True]
