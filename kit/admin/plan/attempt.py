"""One try at a plan: make an overlay, run the stages that differ, review them, and remove it."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kit import gates
from kit.admin.plan.comparing import review_stages
from kit.admin.plan.review import Plan
from kit.admin.plan.selection import PlanDispatcher, Selection
from kit.engines.overlay import Overlay
from kit.project.config import Project, Target
from kit.project.context import running
from kit.project.errors import KitError
from kit.project.system import collector_paused
from kit.runs.dispatch import Processes
from kit.runs.graph import read_graph
from kit.runs.records import ALIVE, Run, StageRun
from kit.runs.stopping import Stop
from kit.runs.tasks import prepare, refuse_undeclared
from kit.stages.connection import Connection

ABANDONED_AFTER = timedelta(days=1)  # another machine's plan cannot be asked whether it still runs


def attempt(
    processes: Processes, named: set[str], params: dict[str, Any], rows: bool
) -> tuple[Plan, set[str]]:
    """A plan, and the tables that it used which a run changed meanwhile. With any, it cannot be trusted."""
    project, target = processes.project, processes.target
    record = Run(id="", project=project.settings.name, target=target.name, as_of=datetime.now(UTC))
    with ExitStack() as stack:
        stack.callback((stop := Stop()).pass_on)  # last, once the overlay is gone
        with collector_paused():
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
        with overlay.hold():
            last = (
                gates.judge_deferred(connection, selection.checked(record)).results if record.stages else {}
            )
            result = review_stages(connection, selection, record, last, rows)
            moved = overlay.changed_in_target(before.head)
        return result, moved & selection.used_by(*record.stages.values())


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
