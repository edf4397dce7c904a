"""`kit.run`: plan a run, claim its target, execute it, and tell of it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from kit.project.config import Project, Schedule, Target, load_project
from kit.project.context import Options, Outcome, current_run
from kit.project.errors import ConfigError, KitError, NotPlannedError, nearest
from kit.project.system import collector_paused
from kit.runs import alerts, resuming, summary
from kit.runs.claims import claim_machine, claim_warehouse
from kit.runs.discovery import expand, find_stages
from kit.runs.dispatch import Dispatcher, Processes
from kit.runs.parameters import saved
from kit.runs.recording import recording
from kit.runs.records import Run, RunError, StageRun
from kit.runs.redaction import note_surroundings
from kit.runs.stopping import Stop

if TYPE_CHECKING:
    from kit.runs.graph import Node
    from kit.runs.tasks import Task


def run(
    *stages: str | Iterable[str],
    target: str | None = None,
    params: Mapping[str, Any] | None = None,
    resume: bool = False,
    full_refresh: bool = False,
    upstream: bool = False,
    downstream: bool = False,
    dry_run: bool = False,
    jobs: int | None = None,
    discard_history: str | Iterable[str] = (),
    backfill: bool = False,
    reset_cursor: bool = False,
    keep_cursor: bool = False,
    reconcile: Literal["report", "fix"] | None = None,
    schedule: str | None = None,
    quiet: bool = False,
    root: str | Path | None = None,
) -> Run:
    """Run stages, each after those whose tables it reads, as `kit run` does, and give the run's record.

    A run that fails raises a `kit.KitError` whose `.run` is the record.

    Args:
        stages: Stages, folders or layers. By default, all.
        target: A target in kit.toml. By default KIT_TARGET, else `default_target`.
        params: Values for the stages' parameters. `${NAME}` in a value is that secret.
        resume: Run only what the last failed run left unfinished, with its parameters.
        full_refresh: Ignore saved state: read each source again, and rebuild each table.
        upstream: Also run the stages that these need.
        downstream: Also run the stages that need these.
        dry_run: Check the stages' code and parameters, and show their order. Nothing runs.
        jobs: How many stages may run at once. By default, `jobs` in kit.toml.
        discard_history: History tables that may start again from nothing.
        backfill: Read a past range again, and leave the cursors where they are.
        reset_cursor: Where a source's definition changed, read it from the start.
        keep_cursor: Where a source's definition changed, carry on from its cursor.
        reconcile: Build one stage's tables afresh, and "report" or "fix" how the stored ones differ.
        schedule: Take the stages, target and parameters of this schedule in kit.toml.
        quiet: Print no progress.
        root: The project's folder. By default, the nearest one upward that holds kit.toml.

    Example:
        run = kit.run("staging/orders", upstream=True, params={"start": "2024-03-01"})
        run.stages["staging/orders"].outcome.tables["staging.orders"].inserted
    """
    if (outer := current_run()) and outer.overlay:
        raise NotPlannedError("It starts a run of its own, which would change the target.")
    project = load_project(Path(root) if root else None)
    names = [name for given in stages for name in _listed(given)]
    timetable = schedule_named(project, schedule) if schedule else Schedule(cron="")
    if reset_cursor and keep_cursor:
        raise ConfigError("A cursor cannot be both kept and reset.", next_step="Give one of the two options.")
    if jobs is not None and jobs < 1:
        raise ConfigError("jobs must be 1 or more.")
    chosen, now = project.target(target or timetable.target), datetime.now(UTC)
    record = summary.ShownRun(
        id="", project=project.settings.name, target=chosen.name, as_of=now, schedule=schedule
    )
    record.options = Options(
        full_refresh=full_refresh,
        discard_history=_listed(discard_history),
        backfill=backfill,
        reset_cursor=reset_cursor,
        keep_cursor=keep_cursor,
        reconcile=reconcile,
    )
    note_surroundings(project, chosen)
    say: summary.Say = (lambda text: None) if quiet else summary.say
    with ExitStack() as stack:
        try:
            alerts.check_settings(project)
            files = find_stages(project)
            named = expand(project, names or timetable.stages or project.layers, files, "There is")
            if not dry_run:
                stack.enter_context(claim_machine(project, chosen, say))
                processes = stack.enter_context(closing(Processes(project, chosen)))
                processes.warm(files[name] for name in named)
            with collector_paused():
                from kit import engines  # these load while those processes do
                from kit.runs.graph import read_graph, select

                graph = read_graph(project)
            selected = select(project, graph, names or timetable.stages, upstream, downstream)
            if reconcile and len(selected) != 1:
                raise ConfigError(f"Reconcile one stage at a time: {', '.join(selected)}.")
            history = resuming.history(project, chosen.name)  # a newer kit's records are refused here
            if resume and not history:
                say(f"This machine has no earlier run on {chosen.name} to resume, so this one starts afresh.")
            elif resume:
                earlier = resuming.unfinished_run(history, selected, schedule)
                if earlier is None:
                    say(f"Nothing to resume: no run on {chosen.name} has a stage left to finish.")
                    return summary.shown(history[0])
                selected = resuming.take_over(record, earlier, history, graph, selected)
            record.graph = {node.name: node.needs for node in graph.values()}
            nodes = [graph[name] for name in selected]
            tasks = plan_tasks(project, record, nodes, dict(params or {}), whole=not (names or resume))
        except KitError as error:
            if schedule and not dry_run:  # nobody is watching
                alerts.tell_refusal(project, chosen, schedule, error)
            raise
        if dry_run:
            from kit.runs.validation import validate_tasks

            validate_tasks(project, chosen, graph, tasks, say)
            say(summary.plan_text(record))
            return record
        stop = Stop()
        # The record keeps the error. The claim, the last checks and the record share one sign-in.
        with suppress(KitError), engines.sharing(), recording(project, chosen, record), stop:
            resumes = f", resuming {record.resumes}" if record.resumes else ""
            say(f"Run {record.id} on {chosen.name}{resumes}")
            with claim_warehouse(project, chosen, record.id, stop, say):
                Dispatcher(record, tasks, processes, jobs or project.settings.jobs, stop, say).run()
                if record.is_ordinary and all(stage.finished for stage in record.stages.values()):
                    _judge_deferred(project, chosen, record, tasks, say)
            _note_histories_kept(record)
    say(summary.closing_line(record))
    stop.pass_on()
    if record.status != "succeeded":
        failure = RunError(*summary.failure_lines(record))
        failure.run = record
        raise failure
    return record


def schedule_named(project: Project, name: str) -> Schedule:
    if name not in project.schedules:
        raise ConfigError(f"kit.toml has no schedule {name!r}. {nearest(name, project.schedules)}")
    return project.schedules[name]


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def plan_tasks(
    project: Project, record: Run, nodes: list["Node"], given: dict[str, Any], whole: bool
) -> dict[str, "Task"]:
    """Settle each stage's parameters, and enter the stages in the record."""
    from kit.runs.tasks import prepare, refuse_undeclared

    scheduled = project.schedules[record.schedule].params if record.schedule in project.schedules else {}
    with collector_paused():
        tasks = prepare(project, project.target(record.target), nodes, scheduled | record.params | given)
    # A part of a schedule need not declare all of the schedule's parameters.
    refuse_undeclared([*given, *(scheduled if whole else ())], tasks.values(), "No selected stage declares")
    for name, task in tasks.items():
        task.refuse_missing()
        resuming.check_parameters(record, task, given)
        reused = record.stages.pop(name, None)
        record.stages[name] = reused or StageRun(name=name, params=task.saved_values())
    record.params = record.params | {name: saved(value) for name, value in given.items()}
    return tasks


def _judge_deferred(
    project: Project, target: Target, record: Run, tasks: dict[str, "Task"], say: summary.Say
) -> None:
    """Run the checks that had to wait for the last stage: those of views, and those that read later tables."""
    from kit import gates
    from kit.stages.connection import Connection

    with Connection(project, target) as connection:
        report = gates.judge_deferred(connection, {name: task.open_values() for name, task in tasks.items()})
    last = Outcome(gates=report.results, notices=list(report.notices)).scrubbed()
    record.deferred, record.notices = last.gates, last.notices
    for notice in record.notices:
        say(f"  {notice.kind}: {notice.table}: {notice.message}")
    report.raise_if_failed("Every stage was published before these checks could run, and that stays.", "")


def _note_histories_kept(record: Run) -> None:
    tables = (table for stage in record.stages.values() for table in stage.committed().items())
    histories = [name for name, receipt in tables if receipt.kind == "history"]
    for table in sorted(set(record.options.discard_history) - set(histories)):
        record.problems.append(f"No history was discarded for {table}. {nearest(table, histories)}")
