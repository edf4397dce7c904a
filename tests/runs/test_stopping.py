import json
import signal
import subprocess
import sys

import psutil
import pytest

import kit
from tests.runs.helpers import WAIT, is_gone, loader, model, runs, statuses, until, waiting_run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture
def pipeline(local):
    loader(local, "raw/a")
    loader(local, "staging/a", WAIT)
    loader(local, "curated/a")
    return local


@pytest.mark.parametrize(
    ("number", "warm"),
    [
        (signal.SIGINT, True),
        (signal.SIGTERM, True),
        pytest.param(signal.SIGTERM, False, marks=pytest.mark.slow),
    ],
)
def test_a_signal_leaves_no_kernel_and_an_honest_record(pipeline, number, warm):
    pipeline.configure(project={"warm_kernels": warm})
    with waiting_run(pipeline) as process:
        started = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        assert process.wait(60) != 0

    until(lambda: all(map(is_gone, started)), seconds=5)
    [run] = runs()
    assert (run.status, bool(run.ended), run.in_warehouse) == ("interrupted", True, True)
    assert statuses(run) == {"raw/a": "succeeded", "staging/a": "interrupted", "curated/a": "interrupted"}
    assert run.stages["staging/a"].error.cell == 2


@pytest.mark.parametrize("warm", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_live_run_holds_the_target_and_a_killed_one_does_not(pipeline, warm):
    pipeline.configure(project={"warm_kernels": warm})
    pipeline.configure_target(lock_wait=0.1)
    with waiting_run(pipeline) as process:
        [live] = json.loads(pipeline.kit("runs", "--json").stdout)
        assert (live["status"], live["stages"]["staging/a"]["status"]) == ("running", "running")
        with pytest.raises(kit.ConflictError, match=f"Run {live['id']} is still using the target dev"):
            kit.run()
        started = psutil.Process(process.pid).children(recursive=True)

    until(lambda: all(map(is_gone, started)), seconds=30)
    assert [run.status for run in runs()] == ["interrupted"]
    pipeline.write("go", "")
    assert statuses(kit.run(resume=True)) == {
        "raw/a": "reused",
        "staging/a": "succeeded",
        "curated/a": "succeeded",
    }
    assert pipeline.rows("_kit.runs", "status") == [("interrupted",), ("succeeded",)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_model_ends_with_its_run_and_those_before_it_stay(local, number):
    model(local, "raw/a", "select 1 as id")
    model(local, "staging/a", "select count(*) as n from raw.a, range(10000000000000) t(i) where i % 7 = id")
    with subprocess.Popen([sys.executable, "-m", "kit", "run"], stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: list(local.root.glob(".kit/runs/*/staging.a.outcome.json")))
            workers = psutil.Process(process.pid).children()
            process.send_signal(number)
            until(lambda: process.poll() is not None and all(map(is_gone, workers)))
        finally:
            process.kill()

    [run] = runs()
    assert (len(workers), run.status, run.stages["staging/a"].status) == (1, "interrupted", "interrupted")
    assert local.rows("raw.a") == [(1,)]
    assert run.stages["raw/a"].commits
