"""A run's processes for SQL models, and one try of one model."""

import pickle
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from kit.project.config import Project, Target
from kit.project.context import RunContext
from kit.project.secrets import register
from kit.runs.execution import Execution, StageProcess, launch
from kit.runs.parameters import is_hidden
from kit.runs.records import Failure, plain_failure

CLOSE_SECONDS = 600  # closing a DuckDB file writes out all that is new in it


class Worker(StageProcess):
    def __init__(self, project: Project, target: Target) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `close` does
        self._program: Any = launch(project, target, ["kit.runs.worker", target.engine], self._errors)
        super().__init__(self._program.pid)

    def ask(self, request: Any) -> Failure | None:
        try:
            self._send(request)
            while isinstance(answer := pickle.load(self._program.stdout), str):
                register(answer)
            return answer
        except (EOFError, OSError, pickle.UnpicklingError):
            self.end()
            self._errors.seek(0)
            failure = plain_failure("WorkerDied", "The model's process died. It may have run out of memory.")
            failure.traceback = self._errors.read().decode(errors="replace")[-2000:]
            return failure

    def close(self, patience: float) -> None:
        with suppress(OSError):
            self._send(None)
        self.end(patience)
        with suppress(OSError), self._errors, self._program:  # leaving it closes the pipes, and waits
            pass

    def _send(self, request: Any) -> None:
        pickle.dump(request, self._program.stdin)
        self._program.stdin.flush()


class Workers:
    """They start when needed, and each runs many models."""

    def __init__(self, project: Project, target: Target) -> None:
        self.project, self._target = project, target
        self._idle: list[Worker] = []
        self._used = False

    def warm(self) -> None:
        self._idle = self._idle or [Worker(self.project, self._target)]

    def take(self) -> Worker:
        self._used = True
        with suppress(IndexError):
            return self._idle.pop()
        return Worker(self.project, self._target)

    def give_back(self, worker: Worker) -> None:
        self._idle.append(worker)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close(CLOSE_SECONDS if self._used else 0)


class ModelExecution(Execution):
    def __init__(
        self, file: Path, values: dict[str, Any], context: RunContext, timeout: float | None, workers: Workers
    ) -> None:
        super().__init__(context, timeout)
        self.file, self.values, self.workers = file, values, workers

    def run(self) -> Failure | None:
        hidden = [value for value in self.values.values() if isinstance(value, str) and is_hidden(value)]
        worker = self.workers.take()
        self.began(worker)
        failure = self.halted or worker.ask((self.context, self.file, self.values, hidden))
        self.process = None  # it is no longer this stage's to interrupt
        if self.halted or not worker.alive():
            worker.close(patience=0)
        else:
            self.workers.give_back(worker)
        if not failure:
            return None
        failure = self.halted or failure
        failure.file = self.workers.project.relative(self.file)
        if failure.line:
            with suppress(OSError, UnicodeError, IndexError):
                failure.source = self.file.read_text(encoding="utf-8-sig").split("\n")[failure.line - 1]
        return failure
