"""`kit.run`: plan a run, claim its target, execute it, and tell of it."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from kit.project.config import Project, Schedule, load_project
from kit.project.context import Options
from kit.project.errors import ConfigError, KitError, nearest
from kit.project.system import collector_paused
from kit.runs import alerts, resuming, summary
from kit.runs.claims import claim_machine, claim_warehouse
from kit.runs.kernels import Kernels
from kit.runs.plan import Node, read_graph, select
from kit.runs.recording import recording
from kit.runs.records import Run, RunError, StageRun
from kit.runs.redaction import note_surroundings
from kit.runs.stopping import Stop

if TYPE_CHECKING:
    from kit.runs.notebooks import Notebook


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
    """Run stages or layers, by default all, as `kit run` does. A run that fails raises a RunError."""
    project = load_project(Path(root) if root else None)
    names = [name for given in stages for name in _listed(given)]
    timetable = schedule_named(project, schedule) if schedule else Schedule(cron="")
    if reset_cursor and keep_cursor:
        raise ConfigError("A cursor cannot be both kept and reset.", next_step="Give one of the two options.")
    if jobs is not None and jobs < 1:
        raise ConfigError("jobs must be 1 or more.")
    chosen, now = project.target(target or timetable.target), datetime.now(UTC)
    record = Run(id="", project=project.settings.name, target=chosen.name, as_of=now, schedule=schedule)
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
            graph = read_graph(project)
            selected = select(project, graph, names or timetable.stages, upstream, downstream)
            if reconcile and len(selected) != 1:
                raise ConfigError(f"Reconcile one stage at a time: {', '.join(selected)}.")
            if not dry_run:
                stack.enter_context(claim_machine(project, chosen, say))
                kernels = stack.enter_context(closing(Kernels(project, chosen)))  # they warm up meanwhile
            history = resuming.history(project, chosen.name)  # a newer kit's records are refused here
            if resume and not history:
                say(f"This machine has no earlier run on {chosen.name} to resume, so this one starts afresh.")
            elif resume:
                earlier = resuming.unfinished_run(history, selected, schedule)
                if earlier is None:
                    say(f"Nothing to resume: no run on {chosen.name} has a stage left to finish.")
                    return history[0]
                selected = resuming.take_over(record, earlier, history, graph, selected)
            record.graph = {node.name: node.needs for node in graph.values()}
            nodes = [graph[name] for name in selected]
            notebooks = _plan(project, record, nodes, dict(params or {}), whole=not (names or resume))
        except KitError as error:
            if schedule and not dry_run:  # nobody is watching
                alerts.tell_refusal(project, chosen, schedule, error)
            raise
        if dry_run:
            say(summary.plan_text(record))
            return record
        with collector_paused():
            from kit.runs.dispatch import Dispatcher  # papermill loads while the kernels do

        stop = Stop()
        dispatcher = Dispatcher(record, notebooks, kernels, jobs or project.settings.jobs, stop, say)
        with suppress(KitError), recording(project, chosen, record), stop:  # the record keeps the error
            resumes = f", resuming {record.resumes}" if record.resumes else ""
            say(f"Run {record.id} on {chosen.name}{resumes}")
            with claim_warehouse(project, chosen, record.id, stop, say):
                dispatcher.run()
            written = [
                n for s in record.stages.values() for n, t in s.committed().items() if t.kind == "history"
            ]
            for table in sorted(set(record.options.discard_history) - set(written)):
                record.problems.append(f"No history was discarded for {table}. {nearest(table, written)}")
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


def _plan(
    project: Project, record: Run, nodes: list[Node], given: dict[str, Any], whole: bool
) -> dict[str, "Notebook"]:
    with collector_paused():
        from kit.runs.notebooks import prepare, refuse_undeclared
        from kit.runs.parameters import saved

    scheduled = project.schedules[record.schedule].params if record.schedule in project.schedules else {}
    notebooks = prepare(project, project.target(record.target), nodes, scheduled | record.params | given)
    # A part of a schedule need not declare all of the schedule's parameters.
    refuse_undeclared(
        [*given, *(scheduled if whole else ())], notebooks.values(), "No selected stage declares"
    )
    for name, notebook in notebooks.items():
        resuming.check_parameters(record, notebook, given)
        reused = record.stages.pop(name, None)
        record.stages[name] = reused or StageRun(name=name, params=notebook.saved_values())
    record.params = record.params | {name: saved(value) for name, value in given.items()}
    return notebooks
