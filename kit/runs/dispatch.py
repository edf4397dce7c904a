"""Starts each stage when those it needs have finished, and tries it again where kit.toml says so."""

import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.project.config import Project, Target
from kit.project.context import Outcome, RunContext
from kit.project.system import collector_paused
from kit.runs import summary
from kit.runs.execution import Execution
from kit.runs.notebooks.kernels import Kernels
from kit.runs.parameters import saved
from kit.runs.records import Attempt, Failure, Run, StageRun, plain_failure
from kit.runs.stopping import Stop
from kit.runs.workers import ModelExecution, Workers

if TYPE_CHECKING:
    from kit.runs.tasks import Task

NOT_RETRIED = ("ConfigError", "GateError", "Interrupted")  # another try would end the same way
MAX_PAUSE = 60


class Processes:
    """Kernels for notebooks and workers for SQL models. Neither starts unless a stage needs it."""

    def __init__(self, project: Project, target: Target) -> None:
        self.project, self.target = project, target
        self.kernels: Kernels | None = None
        self.workers = Workers(project, target)

    def warm(self, files: Iterable[Path]) -> None:
        """Start what these stages' files need, so that it loads while the runner does."""
        suffixes = {file.suffix for file in files}
        if ".sql" in suffixes:
            self.workers.warm()
        if suffixes - {".sql"}:
            self.kernels = self.kernels or Kernels(self.project, self.target)
            with collector_paused():
                import_module("kit.runs.notebooks.execution")  # papermill is slow to import

    def close(self) -> None:
        self.workers.close()
        if self.kernels:
            self.kernels.close()


class Dispatcher:
    """Runs the unfinished stages of a record, and fills it in. It claims nothing and alerts nobody."""

    def __init__(
        self,
        record: Run,
        tasks: dict[str, "Task"],
        processes: Processes,
        jobs: int,
        stop: Stop,
        say: summary.Say,
    ) -> None:
        self.record, self.tasks, self.processes = record, tasks, processes
        self.jobs, self.stop, self.say = jobs, stop, say
        self._unfinished = unfinished = [name for name, stage in record.stages.items() if not stage.finished]
        # Each stage that has not begun, and those that it still waits for.
        self._waiting = {name: set(tasks[name].node.upstream).intersection(unfinished) for name in unfinished}
        self._running: dict[Future[Failure | None], Execution] = {}
        self._retry_at: dict[str, float] = {}
        self._notebooks: list[Any] = []
        self._unsaved, self._next_save = False, 0.0

    def run(self) -> None:
        nodes = [self.tasks[name].node for name in self._waiting]
        self.processes.warm(node.file for node in nodes)
        if self.processes.kernels:
            self.processes.kernels.expected = sum(not node.is_model for node in nodes)
        with ThreadPoolExecutor(self.jobs) as threads:
            try:
                while self._start_what_is_ready(threads):
                    self._save()
                    self._wait()
                    for future in [future for future in self._running if future.done()]:
                        self._end(self._running.pop(future), future.result())
            finally:  # after a fault of the runner's own, such as a full disk
                while not all(future.done() for future in self._running):
                    self.stop.ask("The runner failed.")
                    self._wait()
        self.processes.close()
        for execution in self._notebooks:  # a later stage may have named a secret that an earlier one printed
            execution.save()

    def _wait(self) -> None:
        if not self._running:
            time.sleep(0.1)
        wait(self._running, timeout=0.1, return_when=FIRST_COMPLETED)
        for execution in self._running.values():
            execution.watch(self.stop.reason)

    def _save(self, now: bool = False) -> None:
        """Saving the whole record after each of many small models would take longer than they do."""
        if now or (self._unsaved and time.monotonic() >= self._next_save):
            began = time.monotonic()
            self.record.save()
            self._unsaved, self._next_save = False, began + 50 * (time.monotonic() - began)

    def _start_what_is_ready(self, threads: ThreadPoolExecutor) -> bool:
        """False once nothing runs and nothing will."""
        if self.stop.reason:
            return bool(self._running)
        due = [name for name, moment in self._retry_at.items() if time.monotonic() >= moment]
        models = sum(isinstance(execution, ModelExecution) for execution in self._running.values())
        for name in [*due, *(name for name, needs in self._waiting.items() if not needs)]:
            if len(self._running) >= self.jobs:
                break
            is_model = self.tasks[name].node.is_model
            if not (is_model and models and self.processes.target.is_file):
                execution = self._begin(self.record.stages[name])
                self._save(now=not is_model)
                self._running[threads.submit(execution.run)] = execution
                models += is_model
        return bool(self._running or self._retry_at)

    def _begin(self, stage: StageRun) -> Execution:
        self._waiting.pop(stage.name, None)
        if self._retry_at.pop(stage.name, None):
            stage.earlier.append(
                Attempt(**{field: getattr(stage, field) for field in Attempt.__struct_fields__})
            )
        stage.status, stage.attempts = "running", stage.attempts + 1
        stage.started, stage.ended, stage.error, stage.outcome = datetime.now(UTC), None, None, Outcome()
        self._unsaved = True
        task, context = self.tasks[stage.name], self._context(stage)
        context.file(".outcome.json").unlink(missing_ok=True)  # an earlier try's
        self.say(summary.stage_line(stage))
        if task.node.is_model:
            return ModelExecution(task.node.file, task.values, context, task.timeout, self.processes.workers)
        from kit.runs.notebooks.execution import NotebookExecution

        assert self.processes.kernels
        file = context.file(f".try{stage.attempts}.ipynb" if stage.earlier else ".ipynb")
        stage.notebook, stage.log = file.name, file.with_suffix(".log").name
        self._notebooks.append(execution := NotebookExecution(task, context, file, self.processes.kernels))
        return execution

    def _context(self, stage: StageRun) -> RunContext:
        task, record = self.tasks[stage.name], self.record
        scheduled = self.processes.project.schedules.get(record.schedule or "")
        given = (scheduled.params if scheduled else {}) | record.params
        return record.context(
            stage.name,
            params=task.open_values(),
            given={name: saved(value) for name, value in given.items() if name in task.declared},
            upstream=task.node.upstream,
            later=[name for name in self._unfinished if name != stage.name],
            resume=bool(record.resumes or stage.earlier),
        )

    def _end(self, execution: Execution, failure: Failure | None) -> None:
        name = execution.context.stage
        stage, node = self.record.stages[name], self.tasks[name].node
        stage.ended, stage.outcome = datetime.now(UTC), execution.context.read_outcome()
        if not failure and not stage.outcome.published:
            failure = plain_failure(
                "NotPublished", "Every cell ran, but the notebook did not end in stage.publish()."
            )
        stage.error = failure
        stage.status = (
            "succeeded" if not failure else "interrupted" if failure.type == "Interrupted" else "failed"
        )
        stage.outcome = stage.outcome.scrubbed()  # the runner knows more secrets than the stage did
        execution.context.write_outcome(stage.outcome)
        self.say(summary.stage_line(stage))
        if failure and failure.type not in NOT_RETRIED and stage.attempts <= node.settings.retries:
            stage.status = "running"
            self._retry_at[name] = time.monotonic() + min(2 ** (stage.attempts - 1), MAX_PAUSE)
            if self.processes.kernels and not node.is_model:
                self.processes.kernels.expected += 1
        self._release(stage)
        self._unsaved = True
        self._save(now=not node.is_model)

    def _release(self, stage: StageRun) -> None:
        """Tell the stages that wait for this one how it went."""
        if stage.finished:
            self._unfinished.remove(stage.name)
        for name in [name for name, needs in self._waiting.items() if stage.name in needs]:
            if stage.finished:
                self._waiting[name].remove(stage.name)
            elif stage.status == "failed":
                del self._waiting[name]
                self.record.stages[name].status = "skipped"
                self.say(summary.stage_line(self.record.stages[name]))
