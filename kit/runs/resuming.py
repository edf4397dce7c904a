"""What `--resume` takes over from a run that did not finish."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from kit.project.config import Project
from kit.project.errors import ConfigError
from kit.project.secrets import MASK
from kit.runs.records import Run, StageRun, read_runs

if TYPE_CHECKING:
    from kit.runs.graph import Graph
    from kit.runs.tasks import Task


def history(project: Project, target: str) -> list[Run]:
    return [run for run in read_runs(project, target) if run.is_ordinary]


def unfinished_run(runs: list[Run], selected: Iterable[str], schedule: str | None = None) -> Run | None:
    """The newest run with a selected stage that neither it nor a later run finished.
    A run whose last checks failed has those left to finish."""
    if runs and runs[0].failed_deferred_checks and schedule in (None, runs[0].schedule):
        return runs[0]
    left = set(selected)
    for run in runs:
        left -= {name for name, stage in run.stages.items() if stage.finished}
        if left & run.stages.keys() and schedule in (None, run.schedule):
            return run
    return None


def take_over(record: Run, earlier: Run, runs: list[Run], graph: "Graph", selected: list[str]) -> list[str]:
    """Give a record the earlier run's time, parameters, options and finished stages. Gives its stages."""
    record.resumes, record.as_of = earlier.id, earlier.as_of
    record.params, record.schedule = earlier.params, earlier.schedule
    given = {name: value for name, value in msgspec.structs.asdict(record.options).items() if value}
    record.options = msgspec.structs.replace(earlier.options, **given)
    since = [run.stages for run in runs if run.id >= earlier.id]
    again: set[str] = set()
    for name in (name for name in graph if name in earlier.stages):
        last = next(stages[name] for stages in since if name in stages)
        if earlier.stages[name].finished or (last.finished and not again.intersection(graph[name].upstream)):
            record.stages[name] = StageRun(name=name, status="reused", params=last.params)
        elif name in selected:
            again.add(name)
    return [name for name in graph if name in record.stages or name in again]


def check_parameters(record: Run, task: "Task", given: dict[str, Any]) -> None:
    """The two halves of a run must see the same values."""
    reused = record.stages.get(task.node.name)
    for name, value in task.saved_values().items():
        if reused and name in given and reused.params.get(name, task.default(name)) != value:
            raise ConfigError(
                f"{reused.name} finished in run {record.resumes} with another value of {name}.",
                next_step="Resume without that parameter, or start a new run without --resume.",
            )
        if not reused and name not in given and MASK in str(record.params.get(name)):
            raise ConfigError(
                f"The parameter {name} is a secret, so run {record.resumes} did not save it.",
                next_step=f"Give it again: kit run --resume -p '{name}=${{NAME}}'.",
            )
