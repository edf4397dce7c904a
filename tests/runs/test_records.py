import subprocess
import sys
import threading
from contextlib import closing

import duckdb
import pytest

import kit
from kit.engines import open_warehouse
from kit.project.config import load_project
from kit.runs import claims, summary
from kit.runs.recording import command_run
from kit.runs.stopping import Stop
from tests.runs.helpers import failed_run, fails_until, loader, runs, until


def test_runs_land_in_the_warehouse_without_row_values(project):
    loader(project, "raw/a", rows="[{'id': 1}, {'id': 2}]")
    project.notebook("staging/a", fails_until("never"), parameters="note = ''")

    run = failed_run(params={"note": "it's \\ text"})

    assert run.problems == []
    assert project.rows("_kit.runs", "run_id", "status", "started", "params") == [
        (run.id, "failed", run.started, '{"note": "it\'s \\\\ text"}')
    ]
    assert project.rows("_kit.stage_runs", "stage", "status", "inserted", "error", "error_cell") == [
        ("raw/a", "succeeded", 2, None, None),
        ("staging/a", "failed", 0, "AssertionError.", 2),
    ]


def test_a_run_that_cannot_be_stored_keeps_its_result_and_is_stored_later(local, capsys):
    local.configure(project={"keep_runs": 1})
    loader(local, "raw/a")
    with duckdb.connect(load_project().private() / "dev.duckdb") as connection:
        connection.execute("CREATE SCHEMA _kit; CREATE TABLE _kit.runs (other INTEGER)")
    first = kit.run()
    assert "not in _kit.runs yet" in capsys.readouterr().err
    with duckdb.connect(".kit/dev.duckdb") as connection:
        connection.execute("DROP TABLE _kit.runs")

    second = kit.run()

    assert local.rows("_kit.runs", "run_id", "status") == [(first.id, "succeeded"), (second.id, "succeeded")]
    assert [folder.name for folder in (local.root / ".kit/runs").iterdir()] == [second.id]


def test_another_command_is_recorded_as_a_run_and_holds_the_target(project):
    project.configure_target(lock_wait=0)
    loader(project, "raw/a")
    settings = load_project()
    with command_run(settings, settings.target(), "rollback 1") as first, pytest.raises(kit.ConflictError):
        kit.run()
    with pytest.raises(ValueError), command_run(settings, settings.target(), "rollback 2") as second:
        raise ValueError

    assert project.rows("_kit.runs", "run_id", "command", "status") == [
        (first, "rollback 1", "succeeded"),
        (second, "rollback 2", "failed"),
    ]
    assert "rollback 2" in summary.listing(runs())


def test_kit_runs_skips_a_damaged_record_and_loads_no_engine(local):
    local.write(".kit/runs/20240101-000000-000-abcd/run.json", "")
    command = [sys.executable, "-X", "importtime", "-m", "kit", "runs"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "No runs yet" in done.stdout
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not loaded & {"duckdb", "ibis", "papermill", "nbformat", "rich", "filelock"}
    assert local.kit("runs", "nope").returncode == 2


@pytest.fixture
def claim(local, snowflake_target, monkeypatch):
    """Claims a Snowflake target as a run on some other machine would."""
    local.configure(targets={"dev": snowflake_target() | {"lock_wait": 0}})
    monkeypatch.setattr(claims, "LEASE_SECONDS", 4.0)
    project = load_project()
    return lambda run, stop=None: claims.claim_warehouse(
        project, project.target(), run, stop or Stop(), summary.say
    )


def give_claim_to(run):
    project = load_project()
    with closing(open_warehouse(project, project.target())) as warehouse:
        lease = claims._Lease(warehouse, run)
        lease.update(run, "TRUE")
        lease._beat()


def test_a_run_on_another_machine_holds_the_target_until_it_ends(local, claim):
    loader(local, "raw/a")
    with claim("far-away"), pytest.raises(kit.KitError, match="far-away, on another machine, is still using"):
        kit.run()
    assert runs()[0].stages["raw/a"].attempts == 0
    with claim("next"):
        assert local.rows("_kit.run_claim", "run_id") == [("next",)]


def test_a_dead_machines_claim_lapses_and_one_of_two_waiters_gets_it(local, claim):
    with claim("setup"):
        pass
    give_claim_to("dead")
    outcomes = []

    def wait_for_claim(name):
        try:
            with claim(name):
                outcomes.append("held")
                until(lambda: len(outcomes) == 2)
        except kit.KitError:
            outcomes.append("refused")

    waiters = [threading.Thread(target=wait_for_claim, args=(name,)) for name in "ab"]
    for waiter in waiters:
        waiter.start()
    for waiter in waiters:
        waiter.join()
    assert sorted(outcomes) == ["held", "refused"]


def test_a_run_that_loses_its_claim_stops(local, claim):
    stop = Stop()
    with claim("slow", stop):
        give_claim_to("other")
        until(lambda: stop.reason)
    assert local.rows("_kit.run_claim", "run_id") == [("other",)]


def test_a_record_in_a_newer_format_is_refused_before_anything_runs(local):
    local.write(".kit/runs/20240101-000000-000-abcd/run.json", '{"format": 2}')
    local.notebook("raw/a", "open('ran', 'w')")
    with pytest.raises(kit.KitError, match="format 2"):
        kit.run()
    assert not (local.root / "ran").exists()
