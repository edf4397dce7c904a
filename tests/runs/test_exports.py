import json
import os
import subprocess
import sys

import pytest
import yaml

import kit
from benchmarks.harness import peer_python
from kit.project.config import load_project
from kit.runs.schedules.exports import export
from tests.runs.helpers import loader, runs
from tests.servers import program
from tests.support import Project

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tools do not run on Windows")
SNOWFLAKE = {"engine": "snowflake", "connection": "nhl", "database": "NHL"}


@pytest.fixture
def pipeline(local, tmp_path, monkeypatch):
    project = Project(tmp_path / "it's 100% {{ odd }} $HOME")
    monkeypatch.chdir(project.root)
    loader(project, "raw/a", rows="[{'n': n}]", parameters="n = 0")
    loader(project, "staging/a", rows="stage.table('raw.a').select('n').to_pyarrow().to_pylist()")
    loader(project, "curated/a")
    project.configure(
        schedules={"nightly": {"cron": "15 3 * * *", "timezone": "Europe/Oslo", "params": {"n": 7}}}
    )
    return project


def crontab_line(project, zone):
    lines = project.kit("schedule", "--export", "cron", env={"TZ": zone}).stdout.splitlines()
    [line] = [line for line in lines if not line.startswith("#")]
    *times, command = line.split(" ", 5)
    return " ".join(times), command


def test_the_crontab_line_runs_the_schedule_in_crons_bare_environment(pipeline):
    times, command = crontab_line(pipeline, "Europe/Berlin")

    assert times == "15 3 * * *"
    assert "%" not in command.replace("\\%", "")
    subprocess.run(
        ["/bin/sh", "-c", command.replace("\\%", "%")], cwd="/", env={"PATH": "/usr/bin:/bin"}, check=True
    )
    assert pipeline.rows("staging.a") == [(7,)]


def test_in_another_zone_cron_asks_each_hour(pipeline):
    times, command = crontab_line(pipeline, "Asia/Kolkata")
    assert (times, "schedule nightly --if-due" in command) == ("45 * * * *", True)


def test_the_workflow_passes_actionlint_and_names_each_secret(pipeline):
    loader(pipeline, "raw/b", 'kit.secret("PARTNER_KEY")')
    pipeline.configure(targets={"dev": SNOWFLAKE}, alerts={"urls": ["${SLACK}"]})
    pipeline.configure(schedules={"1-hourly": {"cron": "0 * * * 6-7", "stages": ["staging"]}})
    text = export(load_project(), "github")

    checked = subprocess.run(
        [program("actionlint"), pipeline.write("kit.yml", text)], capture_output=True, text=True
    )

    assert (checked.returncode, checked.stdout) == (0, "")
    workflow = yaml.safe_load(text)
    assert {"cron": "15 3 * * *", "timezone": "Europe/Oslo"} in workflow["on"]["schedule"]
    step = workflow["jobs"]["run-nightly"]["steps"][-1]
    assert "kit run --schedule nightly --target dev" in step["run"]
    assert set(step["env"]) == {"PARTNER_KEY", "SLACK", "SNOWFLAKE_CONNECTIONS", "SNOWFLAKE_PRIVATE_KEY"}


def test_a_blank_machine_is_refused_what_it_would_lose(pipeline):
    with pytest.raises(kit.ConfigError, match="DuckDB file"):
        export(load_project(), "github")
    loader(pipeline, "raw/b", "kit.auth.oauth(url, refresh_token=kit.secret('REFRESH'))")
    for store in ({}, {"token_store": "tokens"}):
        pipeline.configure(targets={"dev": SNOWFLAKE | store})
        with pytest.raises(kit.ConfigError, match="renewed tokens"):
            export(load_project(), "github")
    pipeline.configure_target(token_store="s3://bucket/tokens")
    assert "secrets.REFRESH" in export(load_project(), "github")


@pytest.mark.slow
def test_airflow_runs_the_dag_with_a_task_for_each_stage(pipeline, tmp_path):
    home = tmp_path / "airflow"
    (home / "dags").mkdir(parents=True)
    (home / "dags" / "nightly.py").write_text(export(load_project(), "airflow"))
    python = peer_python(("apache-airflow>=3,<4",))
    settings = os.environ | {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}

    def call(*arguments):
        done = subprocess.run([python, *arguments], env=settings, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    call("-m", "airflow", "db", "migrate")
    call("-m", "airflow", "dags", "test", "test_nightly")

    assert [list(run.stages) for run in reversed(runs())] == [["raw/a"], ["staging/a"], ["curated/a"]]
    assert pipeline.rows("staging.a") == [(7,)]
    look = (
        "import json, runpy; tasks = runpy.run_path('dags/nightly.py')['tasks']; dag = tasks['raw/a'].dag;"
        "print(json.dumps([str(dag.timezone), {t.task_id: list(t.upstream_task_ids) for t in dag.tasks}]))"
    )
    assert json.loads(call("-c", look).splitlines()[-1]) == [
        "Europe/Oslo",
        {"raw.a": [], "staging.a": ["raw.a"], "curated.a": ["staging.a"]},
    ]


def test_the_workflow_looks_into_the_modules_that_a_stage_imports(pipeline):
    pipeline.write(
        "lib/auth.py", "import kit\nauth = kit.auth.oauth(url, refresh_token=kit.secret('REFRESH'))"
    )
    pipeline.write("notebooks/raw/helpers.py", "from lib.auth import auth")
    loader(pipeline, "raw/b", "import helpers")
    pipeline.configure(targets={"dev": SNOWFLAKE})
    with pytest.raises(kit.ConfigError, match="renewed tokens"):
        export(load_project(), "github")
    pipeline.configure_target(token_store="s3://bucket/tokens")
    assert "secrets.REFRESH" in export(load_project(), "github")
