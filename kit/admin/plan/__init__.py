"""`kit.plan`: a run whose commits go to an overlay, and a review of what it did there."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kit import gates
from kit.admin.plan.comparing import review_stages
from kit.admin.plan.review import Plan
from kit.admin.plan.selection import PlanDispatcher, Selection
from kit.engines.overlay import Overlay
from kit.project.config import Project, Target, load_project
from kit.project.context import running
from kit.project.errors import ConflictError, KitError
from kit.runs import summary
from kit.runs.discovery import expand, find_stages
from kit.runs.dispatch import Processes
from kit.runs.graph import read_graph
from kit.runs.records import ALIVE, Run, StageRun
from kit.runs.redaction import note_surroundings
from kit.runs.stopping import Stop
from kit.runs.tasks import prepare, refuse_undeclared
from kit.stages.connection import Connection

TRIES = 3
ABANDONED_AFTER = timedelta(days=1)  # another machine's plan cannot be asked whether it still runs


def plan(
    *stages: str,
    target: str | None = None,
    params: Mapping[str, Any] | None = None,
    rows: bool = False,
    root: str | Path | None = None,
) -> Plan:
    """Show what the working copy would do to a target, as `kit plan` does, and change nothing there.

    It runs the stages that differ from what last published there, and those that read a table which changes.
    It raises nothing for a stage or a gate that would fail (`fails`), or for a stage that it could not plan
    (`not_planned`). Either way the result's `success` is false.

    Args:
        stages: Stages, folders or layers to run even if they do not differ. Only these may fetch a source.
        target: A target in kit.toml. By default KIT_TARGET, else `default_target`.
        params: Values for the stages' parameters.
        rows: Show some of the changed rows, and errors in full. Both may hold row values.
        root: The project's folder. By default, the nearest one upward that holds kit.toml.

    Example:
        kit.plan(target="prod").tables["staging.orders"].updated
    """
    project = load_project(Path(root) if root else None)
    chosen = project.target(target)
    note_surroundings(project, chosen)
    named = expand(project, stages, find_stages(project), "There is")
    for _ in range(TRIES):
        result, moved = _try(project, chosen, named, dict(params or {}), rows)
        if not moved:
            return result
    raise ConflictError(
        f"A run on {chosen.name} changed {summary.some(sorted(moved))} during each of {TRIES} tries.",
        "The plan changed nothing.",
        "Plan again once that run has ended.",
    )


def _try(
    project: Project, target: Target, named: set[str], params: dict[str, Any], rows: bool
) -> tuple[Plan, set[str]]:
    """A plan, and the tables that it used which a run changed meanwhile. With any, it cannot be trusted."""
    record = Run(id="", project=project.settings.name, target=target.name, as_of=datetime.now(UTC))
    with ExitStack() as stack:
        stack.callback((stop := Stop()).pass_on)  # last, once the overlay is gone
        processes = stack.enter_context(closing(Processes(project, target)))
        processes.warm(file for file in find_stages(project).values() if file.suffix == ".sql")
        tasks = prepare(project, target, list(read_graph(project).values()), params)
        refuse_undeclared(params, tasks.values(), "No stage declares")
        connection, overlay = stack.enter_context(_overlay(project, target, record))
        before = connection.catalog()
        selection = Selection(before, tasks, named)
        for name in selection.candidates():
            tasks[name].refuse_missing()
            record.stages[name] = StageRun(name=name)
        if record.stages:
            with stop:
                overlay.begin(before.head)
                PlanDispatcher(selection, record, processes, stop).run()
        if stop.reason:
            raise KitError(stop.reason.message, "The plan changed nothing.")
        last = gates.judge_deferred(connection, selection.checked(record)).results if record.stages else {}
        result = review_stages(connection, selection, record, last, rows)
        return result, overlay.changed_in_target(before.head) & selection.used_by(*record.stages.values())


@contextmanager
def _overlay(project: Project, target: Target, record: Run) -> Iterator[tuple[Connection, Overlay]]:
    """Give the record a folder. At the end, remove this plan's overlay and any that a crash left."""
    home = project.private("plans", target.name)
    record.id = f"{_name_at(record.as_of)}_{uuid.uuid4().hex[:8]}"
    folder = home / record.id
    record.folder = str(folder)
    with running(record.context("", overlay=True)):
        connection = Connection(project, target)
    overlay = connection.warehouse
    assert isinstance(overlay, Overlay)
    with FileLock(home / "sweep.lock"):
        folder.mkdir()
        (alive := FileLock(folder / ALIVE)).acquire()
    try:
        yield connection, overlay
    finally:
        alive.release()
        with FileLock(home / "sweep.lock"), suppress(KitError), connection:  # else the next plan removes it
            ended = {other.name for other in home.iterdir() if other.is_dir() and not _is_running(other)}
            expired = _name_at(record.as_of - ABANDONED_AFTER)
            overlay.remove(lambda name: name in ended or (name.startswith("plan_") and name < expired))
            for name in ended:
                shutil.rmtree(home / name, ignore_errors=True)


def _name_at(moment: datetime) -> str:
    return f"plan_{moment:%Y%m%d%H%M}"


def _is_running(folder: Path) -> bool:
    with suppress(Timeout), FileLock(folder / ALIVE, blocking=False):
        return False
    return True
