"""On the NHL project, the plan for an edit is what the real run then does."""

import json
from datetime import date

import pytest

import kit
from kit.demo.api import serve
from kit.gates.verdict import result_status
from tests.admin.test_plan import counts, run_counts, stored
from tests.demo.pipeline import install
from tests.support import expect

pytestmark = pytest.mark.slow
GAMES, TOTALS = "notebooks/curated/games.ipynb", "notebooks/analytics/player_totals.sql"


def edit(project, file, old, new):
    text = (project.root / file).read_text()
    assert old in text
    project.write(file, text.replace(old, new))


def plan_then_run(project, params):
    before, shapes = stored(), {name: entry.shape for name, entry in kit.connect().catalog().tables().items()}
    plan = kit.plan(params=params)
    assert stored() == before
    try:
        run = kit.run(params=params, quiet=True)
    except kit.KitError as error:
        run = error.run
    after = stored()

    assert plan.success == (run.status == "succeeded")
    assert counts(plan.tables) == run_counts(run)
    for planned, real in (("fails", "failed"), ("skipped", "skipped"), ("not planned", None)):
        names = {name for name, stage in plan.stages.items() if stage.status == planned}
        assert names == {name for name, stage in run.stages.items() if stage.status == real}
    results = {
        table: result for stage in run.stages.values() for table, result in stage.outcome.gates.items()
    }
    for table, verdict in plan.gates.items():
        assert verdict == result_status((run.deferred | results)[table])
    for name, entry in kit.connect().catalog().tables().items():
        table = plan.tables.get(name)
        assert (table is None) == (before[name] == after[name]), name
        if table:
            assert set(table.added) == entry.shape.keys() - shapes[name].keys()
            assert set(table.dropped) == shapes[name].keys() - entry.shape.keys()
    return plan


def differing(old, new, key):
    """How many rows differ in each column."""
    was = {tuple(row[name] for name in key): row for row in old}
    found = {c: sum(row[c] != was[tuple(row[name] for name in key)][c] for row in new) for c in new[0]}
    return {column: rows for column, rows in found.items() if rows}


@pytest.fixture
def params(project):
    """Those of the run that has just built the project."""
    install(project)
    project.write("lib/points.py", "PER_GOAL = 1")
    edit(project, GAMES, "import ibis", "import ibis, lib.points")
    edit(project, GAMES, "points=_.goals +", "points=_.goals * lib.points.PER_GOAL +")
    with serve(date(2025, 10, 20)) as url:
        params = {"base_url": url, "start": "2025-10-07", "end": "2025-10-08"}
        kit.run(params=params, quiet=True)
        yield params


def test_edits_to_logic_a_module_a_comment_and_a_suite(project, params):
    edit(project, TOTALS, "count(*) as games", "count(*) + 1 as games")
    plan = plan_then_run(project, params)
    assert list(plan.stages) == ["analytics/player_totals", "analytics/league"]
    assert list(plan.tables["analytics.player_totals"].columns) == ["games"]

    project.write("lib/points.py", "PER_GOAL = 1 + 1")
    old, plan = project.records("curated.player_games"), plan_then_run(project, params)
    assert plan.stages["curated/games"].reason == "lib/points.py changed"
    changes = differing(old, project.records("curated.player_games"), ["game_id", "player_id"])
    assert plan.tables["curated.player_games"].columns == changes != {}

    edit(project, GAMES, "import kit", "import kit  # the gates")
    plan = plan_then_run(project, params)
    assert (list(plan.stages), plan.tables) == (["curated/games"], {})

    suite = project.root / "expectations/curated/games.json"
    tighter = expect("expect_column_values_to_be_between", column="goals", max_value=0)
    project.suite("curated.games", *json.loads(suite.read_text())["expectations"], tighter)
    assert plan_then_run(project, params).gates["curated.games"] == "failed"


def test_a_renamed_column(project, params):
    edit(project, GAMES, '\\"game_type\\",', "_.game_type.name('phase'),")

    plan = plan_then_run(project, params)

    assert plan.tables["curated.player_games"].dropped == ["game_type"]
    assert "game_type" in plan.stages["analytics/player_totals"].error.lower()
