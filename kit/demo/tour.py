"""`kit demo`: run the NHL pipeline on the next days of an invented season."""

from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from kit.demo.api import serve
from kit.demo.scaffold import init
from kit.demo.season import FIRST_DAY, LAST_DAY
from kit.display.blocks import Block, Grid, as_text
from kit.engines import open_warehouse
from kit.project.config import Project, Target, find_root, load_project
from kit.project.errors import ConfigError
from kit.runs.records import RunError
from kit.runs.runner import run
from kit.runs.summary import say

LAST_STAGE = "analytics/league"
OWN_FOLDER = "nhl-demo"


def demo_project() -> Project:
    """The project around the working folder; else a new one, here if the folder is empty."""
    root = find_root()
    if root is None:
        root = Path.cwd() / OWN_FOLDER if any(Path.cwd().iterdir()) else Path.cwd()
        if not (root / "kit.toml").exists():
            say("\n".join(init(root)))
    project = load_project(root)
    if not (project.notebook("raw/nhl") and project.notebook(LAST_STAGE)):
        raise ConfigError(
            f"The project in {root} does not hold the NHL pipeline.",
            next_step="Run `kit demo` in a folder outside it, and it makes a project that does.",
        )
    return project


def demo(project: Project, target: Target, days: int) -> None:
    loaded = _last_day(project, target)
    today = loaded + timedelta(min(days, (LAST_DAY - loaded).days))
    if today > loaded:
        say(f"Loading {loaded + timedelta(1)} to {today} of an invented season, from an API on this machine.")
    else:
        say("The invented season is over. Reading its last days again changes nothing.")
    with serve(today) as base_url:
        params = {"base_url": base_url, "start": FIRST_DAY, "end": today}
        try:
            run(LAST_STAGE, upstream=True, target=target.name, params=params, root=project.root)
        except RunError as error:  # a resumed run would find the API gone
            error.next_step = "`kit report` has the details. Fix the cause, then run the demo again."
            raise
    print(as_text(_results(project, target, today)))


def _last_day(project: Project, target: Target) -> date:
    """The newest day that the target holds, so that the demo keeps no state of its own."""
    with closing(open_warehouse(project, target)) as warehouse:
        sql, table = warehouse.dialect, "raw.standings"
        day = table in warehouse.shapes() and warehouse.value(
            f"SELECT max({sql.name('date')}) FROM {sql.table(table)}"
        )
    return date.fromisoformat(day) if day else FIRST_DAY - timedelta(1)


def _results(project: Project, target: Target, today: date) -> Iterator[Block]:
    shown = {
        "league_rank": "",
        "team_name": "team",
        "games_played": "played",
        "wins": "won",
        "losses": "lost",
    }
    shown |= {"ot_losses": "OT", "points": "points", "goal_difference": "goals +/-"}
    with closing(open_warehouse(project, target)) as warehouse:
        sql = warehouse.dialect
        columns, table = ", ".join(map(sql.name, shown)), sql.table("analytics.league_table")
        rows = warehouse.rows(f"SELECT {columns} FROM {table} ORDER BY 1")
    yield f"\nanalytics.league_table on {today}"
    yield Grid(list(shown.values()), rows)
    yield "\nNext" + (
        "" if Path.cwd().resolve().is_relative_to(project.root) else f", in {project.root.name}/"
    )
    steps = {
        "kit demo"
        + (f" -t {target.name}" if target.name != "demo" else ""): "load the next days, and only those",
        "kit report": "one page on the run: stages, gates, lineage",
        "notebooks/explore/nhl.ipynb": "query each layer, and draw a shot map",
        "notebooks/raw/nhl.ipynb": "see how the pipeline starts",
        "kit run": "run the same notebooks on the real API",
    }
    yield from (f"  {step:<30}{purpose}" for step, purpose in steps.items())
