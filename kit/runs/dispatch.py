"""Starts each stage when those it needs have finished, and tries it again where kit.toml says so."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from datetime import UTC, datetime

from kit.project.context import Outcome
from kit.project.secrets import scrub
from kit.runs import summary
from kit.runs.execution import Execution, save_notebook
from kit.runs.kernels import Kernels
from kit.runs.notebooks import Notebook
from kit.runs.records import Attempt, Failure, Run, StageRun, plain_failure
from kit.runs.stopping import Stop

NOT_RETRIED = ("ConfigError", "GateError", "Interrupted")  # another try would end the same way
MAX_PAUSE = 60


class Dispatcher:
    def __init__(
        self,
        record: Run,
        notebooks: dict[str, Notebook],
        kernels: Kernels,
        jobs: int,
        stop: Stop,
        say: summary.Say,
    ) -> None:
        self.record, self.notebooks, self.kernels = record, notebooks, kernels
        self.jobs, self.stop, self.say = jobs, stop, say
        self._running: dict[Future[Failure | None], Execution] = {}
        self._retry_at: dict[str, float] = {}
        self._ended: list[Execution] = []

    def run(self) -> None:
        self.kernels.expected = sum(not stage.finished for stage in self.record.stages.values())
        with ThreadPoolExecutor(self.jobs) as threads:
            try:
                while self._start_what_is_ready(threads):
                    self._wait()
                    for future in [future for future in self._running if future.done()]:
                        self._end(self._running.pop(future), future.result())
            finally:  # after a fault of the runner's own, such as a full disk
                while not all(future.done() for future in self._running):
                    self.stop.ask("The runner failed.")
                    self._wait()
        self.kernels.close()
        for execution in self._ended:  # a later stage may have named a secret that an earlier one printed
            save_notebook(execution.content, execution.file)

    def _wait(self) -> None:
        if not self._running:
            time.sleep(0.1)
        wait(self._running, timeout=0.1, return_when=FIRST_COMPLETED)
        for execution in self._running.values():
            execution.watch(self.stop.reason)

    def _start_what_is_ready(self, threads: ThreadPoolExecutor) -> bool:
        """False once nothing runs and nothing will."""
        if self.stop.reason:
            return bool(self._running)
        stages = self.record.stages
        for name, stage in stages.items():
            needed = [stages[other] for other in self.notebooks[name].node.upstream if other in stages]
            if stage.status == "pending" and any(other.status == "failed" for other in needed):
                stage.status = "skipped"
                self.say(summary.stage_line(stage))
            ready = stage.status == "pending" and all(other.finished for other in needed)
            due = time.monotonic() >= self._retry_at.get(name, float("inf"))
            if (ready or due) and len(self._running) < self.jobs:
                execution = self._begin(stage)
                self._running[threads.submit(execution.run)] = execution
                self.record.save()
        return bool(self._running or self._retry_at)

    def _begin(self, stage: StageRun) -> Execution:
        if self._retry_at.pop(stage.name, None):
            stage.earlier.append(
                Attempt(**{field: getattr(stage, field) for field in Attempt.__struct_fields__})
            )
        stage.status, stage.attempts = "running", stage.attempts + 1
        stage.started, stage.ended, stage.error, stage.outcome = datetime.now(UTC), None, None, Outcome()
        notebook = self.notebooks[stage.name]
        context = self.record.context(
            stage.name,
            params=notebook.open_values(),
            upstream=notebook.node.upstream,
            resume=bool(self.record.resumes or stage.earlier),
        )
        context.file(".outcome.json").unlink(missing_ok=True)  # an earlier try's
        file = context.file(f".try{stage.attempts}.ipynb" if stage.earlier else ".ipynb")
        stage.notebook, stage.log = file.name, file.with_suffix(".log").name
        self.say(summary.stage_line(stage))
        return Execution(notebook, context, file, self.kernels)

    def _end(self, execution: Execution, failure: Failure | None) -> None:
        stage = self.record.stages[execution.context.stage]
        stage.ended, stage.outcome = datetime.now(UTC), execution.context.read_outcome()
        if not failure and not stage.outcome.published:
            failure = plain_failure(
                "NotPublished", "Every cell ran, but the notebook did not end in stage.publish()."
            )
        stage.error = failure
        stage.status = (
            "succeeded" if not failure else "interrupted" if failure.type == "Interrupted" else "failed"
        )
        self._ended.append(execution)
        _scrub_values(stage.outcome)
        execution.context.write_outcome(stage.outcome)
        self.say(summary.stage_line(stage))
        retries = execution.notebook.node.settings.retries
        if failure and failure.type not in NOT_RETRIED and stage.attempts <= retries:
            stage.status = "running"
            self._retry_at[stage.name] = time.monotonic() + min(2 ** (stage.attempts - 1), MAX_PAUSE)
            self.kernels.expected += 1
        self.record.save()


def _scrub_values(outcome: Outcome) -> None:
    """The kernel has scrubbed the secrets that it knew, but the runner knows more."""
    for result in outcome.gates.values():
        for checked in result.get("results", []):
            checked |= {part: scrub(checked[part]) for part in ("result", "meta") if part in checked}
    for receipt in outcome.tables.values():
        receipt.source, receipt.cursor_before, receipt.cursor_after = scrub(
            (receipt.source, receipt.cursor_before, receipt.cursor_after)
        )
