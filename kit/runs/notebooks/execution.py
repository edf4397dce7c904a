"""One try of one notebook."""

import time
from pathlib import Path
from typing import Any

import msgspec

from kit.project.context import VARIABLE, RunContext
from kit.runs.execution import Execution
from kit.runs.notebooks import papermill_adapter
from kit.runs.notebooks.files import parameterize, plain_traceback, save_notebook
from kit.runs.notebooks.kernels import Kernel, Kernels
from kit.runs.records import Failure, failure_of, plain_failure
from kit.runs.tasks import Task

SAVE_SECONDS = 2


class NotebookExecution(Execution):
    process: Kernel | None

    def __init__(self, task: Task, context: RunContext, output: Path, kernels: Kernels) -> None:
        super().__init__(context, task.timeout)
        self.input, self.output, self.kernels = task.node.file, output, kernels
        self.notebook, handover = parameterize(task.notebook, task.values)
        self.setup = (
            f"__import__('os').environ[{VARIABLE!r}] = {msgspec.json.encode(context).decode()!r}\n"
            f"__import__('kit').project.system.share_project_code(beside={str(self.input.parent)!r})\n{handover}"
        )
        self._next_save = 0.0

    def run(self) -> Failure | None:
        failure = None
        try:
            if kernel := self.kernels.take(give_up=lambda: self.halted):
                self.began(kernel)
                papermill_adapter.execute(self, kernel.connection)
        except papermill_adapter.DeadKernelError:
            failure = plain_failure("KernelDied", "The kernel died. It may have run out of memory.")
        except Exception as error:
            failure = failure_of(error)
        finally:
            if self.process:
                self.kernels.retire(self.process)
        self.save()
        return self._explain(failure)

    def alive(self) -> bool:
        return self.process is not None and self.process.alive()

    def save(self) -> None:
        save_notebook(self.notebook, self.output)

    def autosave(self) -> None:
        if (began := time.monotonic()) >= self._next_save:
            self.save()
            self._next_save = began + max(SAVE_SECONDS, 20 * (time.monotonic() - began))

    def _explain(self, failure: Failure | None) -> Failure | None:
        for cell in self.notebook.cells:
            error = next((out for out in cell.get("outputs", []) if out.output_type == "error"), None)
            if error or cell.metadata.get("papermill", {}).get("exception"):
                failure = self.halted or failure or self._cell_failure(error or {})
                failure.cell, failure.source = cell.metadata.get("kit_cell"), cell.source
                failure.traceback = plain_traceback(error.traceback) if error else ""
                return failure
        return (self.halted or failure) if failure or not self.process else None

    def _cell_failure(self, shown: dict[str, Any]) -> Failure:
        """A magic can show an error that no cell raised."""
        raised = self.process and self.process.failure()
        return raised or Failure(
            type=shown.get("ename", "CellError"), message=shown.get("evalue", ""), summary=""
        )
