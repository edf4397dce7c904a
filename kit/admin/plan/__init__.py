"""`kit.plan`: a run whose commits go to an overlay, and a review of what it did there."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from kit.admin.plan.review import Plan
from kit.project.config import load_project
from kit.project.errors import ConflictError
from kit.project.system import collector_paused
from kit.runs import summary
from kit.runs.discovery import expand, find_stages
from kit.runs.dispatch import Processes
from kit.runs.redaction import note_surroundings

TRIES = 3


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
    files = find_stages(project)
    named = expand(project, stages, files, "There is")
    for _ in range(TRIES):
        with closing(Processes(project, chosen)) as processes:
            processes.warm(file for file in files.values() if file.suffix == ".sql")
            with collector_paused():
                from kit.admin.plan.attempt import attempt  # it loads while that process does

            result, moved = attempt(processes, named, dict(params or {}), rows)
        if not moved:
            return result
    raise ConflictError(
        f"A run on {chosen.name} changed {summary.some(sorted(moved))} during each of {TRIES} tries.",
        "The plan changed nothing.",
        "Plan again once that run has ended.",
    )
