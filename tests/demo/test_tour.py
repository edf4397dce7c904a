from datetime import date

import nbformat
import papermill
import pytest

import kit
from kit.demo import season
from kit.project.config import load_project
from kit.runs.records import find_run
from tests.demo.pipeline import changes, install, warnings


def test_the_demo_makes_a_project_loads_more_each_time_and_can_be_explored(local):
    (local.root / "kit.toml").unlink()

    first = local.kit("demo", "--days", 12)
    second = local.kit("demo", "--days", 2)

    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert "Loading 2023-10-22 to 2023-10-23" in second.stdout
    table = season.records(date(2023, 10, 23))
    assert f"1  {table[0][0].name}" in second.stdout
    assert local.rows("analytics.league_table", "team", "points", target="demo") == sorted(
        (team.abbrev, record["points"]) for team, record in table
    )
    record = find_run(load_project(), "last")
    assert warnings(record) == []
    assert changes(record)["raw.standings"] == 64
    assert record.stages["raw/nhl"].committed()["raw.standings"].requests < 14
    for stage, table in (("staging/games", "staging.plays"), ("curated/games", "curated.player_games")):
        receipt = record.stages[stage].committed()[table]
        assert 0 < receipt.received == receipt.inserted < receipt.rows / 4
        assert receipt.refresh == "incremental"
    assert not (local.root / ".kit" / "dev.duckdb").exists()
    warehouse = kit.connect("demo")
    for table in map(warehouse.describe, warehouse.tables()):
        assert table.description and all(column.description for column in table.columns), table
        assert not table.behind

    papermill.execute_notebook("notebooks/explore/nhl.ipynb", "out.ipynb", progress_bar=False)
    outputs = [output for cell in nbformat.read("out.ipynb", 4).cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2


def test_the_demo_leaves_another_project_alone(local):
    done = local.kit("demo")

    assert done.returncode == 2
    assert "does not hold the NHL pipeline" in done.stderr
    assert [file.name for file in local.root.iterdir()] == ["kit.toml"]


@pytest.mark.slow
def test_the_demo_gives_the_same_tables_on_snowflake(local, snowflake_target):
    install(local)
    local.configure(targets={"demo": {"engine": "duckdb", "path": "demo.duckdb"}, "snow": snowflake_target()})

    for target in ("demo", "demo", "snow", "snow"):
        done = local.kit("demo", "--days", 2, "--target", target, "--yes")
        assert done.returncode == 0, done.stderr

    compared = local.kit("diff", "demo", "snow")
    assert compared.returncode == 0, compared.stdout + compared.stderr
    assert local.rows("analytics.league_table", target="snow") == local.rows(
        "analytics.league_table", target="demo"
    )
