"""`kit run`, `kit runs`, `kit reconcile` and `kit schedule`."""

import atexit
import gc
import json
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from kit.cli.app import TargetOption, YesOption, app
from kit.cli.tables import confirm_discard
from kit.project.errors import ConfigError

if TYPE_CHECKING:
    from kit.project.config import Target

ParamOption = Annotated[
    list[str] | None,
    Option("--param", "-p", metavar="NAME=VALUE", help="Set a parameter. ${NAME} in a value is that secret."),
]
ResetOption = Annotated[bool, Option("--reset-cursor", help="A source changed: start over.")]


def _params(written: list[str] | None) -> dict[str, str]:
    if not all("=" in pair for pair in written or ()):
        raise ConfigError("A parameter has no `=`.", next_step="Write each one as -p NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in written or ())


def _target(name: str | None, schedule: str | None = None) -> "Target":
    from kit.project.config import load_project

    project = load_project()
    scheduled = project.schedules.get(schedule or "")
    return project.target(name or (scheduled.target if scheduled else None))


@app.command()
def run(
    stages: Annotated[list[str] | None, Argument(help="Stages, folders or layers. By default, all.")] = None,
    param: ParamOption = None,
    target: TargetOption = None,
    upstream: Annotated[bool, Option("--upstream", help="Also run what these stages need.")] = False,
    downstream: Annotated[bool, Option("--downstream", help="Also run what needs these stages.")] = False,
    resume: Annotated[bool, Option("--resume", help="Run only what a failed run left unfinished.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the stages and show their order.")] = False,
    jobs: Annotated[int | None, Option("--jobs", "-j", help="How many stages may run at once.")] = None,
    full_refresh: Annotated[
        bool, Option("--full-refresh", help="Ignore saved state; read it all again.")
    ] = False,
    discard_history: Annotated[
        list[str] | None, Option(metavar="TABLE", help="Start this history table again from nothing.")
    ] = None,
    backfill: Annotated[bool, Option("--backfill", help="Read a past range again; keep the cursor.")] = False,
    reset_cursor: ResetOption = False,
    keep_cursor: Annotated[bool, Option("--keep-cursor", help="A source changed: carry on.")] = False,
    schedule: Annotated[
        str | None, Option(metavar="NAME", help="Take the stages, target and parameters of this schedule.")
    ] = None,
    yes: YesOption = False,
) -> None:
    """Run the notebooks and SQL models, each after those it needs."""
    import kit

    if discard_history and not dry_run:
        confirm_discard(
            _target(target, schedule), f"Discard every past version in {', '.join(discard_history)}?", yes
        )
    atexit.register(gc.freeze)  # a last collection over papermill's imports would only delay the exit
    kit.run(
        stages or [],
        target=target,
        params=_params(param),
        upstream=upstream,
        downstream=downstream,
        resume=resume,
        dry_run=dry_run,
        jobs=jobs,
        full_refresh=full_refresh,
        discard_history=discard_history or [],
        backfill=backfill,
        reset_cursor=reset_cursor,
        keep_cursor=keep_cursor,
        schedule=schedule,
    )


@app.command()
def runs(
    id: Annotated[str | None, Argument(help="A run's id, or `last`.")] = None,
    target: TargetOption = None,
    as_json: Annotated[bool, Option("--json", help="Print the whole records as JSON.")] = False,
) -> None:
    """List the runs, newest first, or show one."""
    import msgspec

    from kit.project.config import load_project
    from kit.runs import records, summary

    project = load_project()
    listed = records.read_runs(project, target and project.target(target).name)
    if as_json:
        print(
            json.dumps(msgspec.to_builtins(records.find_run(project, id) if id else list(listed)), indent=2)
        )
    else:
        print(summary.shown(records.find_run(project, id)) if id else summary.listing(listed))


@app.command()
def reconcile(
    stage: Annotated[str, Argument(help="The stage that writes the tables.")],
    fix: Annotated[bool, Option("--fix", help="Make the tables match a fresh build.")] = False,
    reset_cursor: ResetOption = False,
    param: ParamOption = None,
    target: TargetOption = None,
    yes: YesOption = False,
) -> None:
    """Compare a stage's tables with their sources read in full, or with a rebuild."""
    import kit
    from kit.runs.summary import reconciliation

    if fix:
        confirm_discard(
            _target(target),
            f"Add, overwrite and delete rows so that the tables of {stage} match a fresh build?",
            yes,
        )
    record = kit.run(
        stage,
        target=target,
        params=_params(param),
        reconcile="fix" if fix else "report",
        reset_cursor=reset_cursor,
        quiet=True,
    )
    text, differs = reconciliation(record)
    print(text)
    raise typer.Exit(int(differs and not fix))


@app.command()
def schedule(
    names: Annotated[list[str] | None, Argument(help="Schedules in kit.toml. By default, all.")] = None,
    export: Annotated[
        Literal["cron", "github", "airflow"] | None, Option(help="Print the schedules for this tool instead.")
    ] = None,
    now: Annotated[bool, Option("--now", help="Run them once, at once.")] = False,
    if_due: Annotated[bool, Option("--if-due", help="Run once those that are due this minute.")] = False,
) -> None:
    """Run the schedules in kit.toml until stopped, or export them."""
    from kit.project.config import load_project
    from kit.runs.schedules import exports, scheduler

    project = load_project()
    if export:
        print(exports.export(project, export, names or ()), end="")
    elif now or if_due:
        scheduler.run_once(project, names or (), only_due=if_due)
    else:
        scheduler.serve(project, names or ())
