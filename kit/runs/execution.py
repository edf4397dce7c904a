"""One try of one stage, through papermill."""

import json
import queue
import re
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import nbformat
import papermill
from jupyter_client import AsyncKernelClient
from jupyter_core.utils import ensure_event_loop, run_sync
from nbclient.exceptions import DeadKernelError
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, NotebookExecutionManager, papermill_engines

from kit.project.context import VARIABLE, RunContext
from kit.project.system import replace_file
from kit.runs.kernels import GRACE_SECONDS, Kernel, Kernels
from kit.runs.notebooks import Notebook
from kit.runs.records import Failure, plain_failure
from kit.runs.redaction import plain_traceback, scrub_notebook

SAVE_SECONDS = 2


def save_notebook(notebook: dict[str, Any], file: Path) -> None:
    """Write the notebook and its log afresh, so that a secret learnt late is gone from earlier cells too."""
    clean = scrub_notebook(notebook)
    replace_file(file, json.dumps(clean, indent=1).encode())
    lines = []
    for cell in clean["cells"]:
        for output in cell.get("outputs", []):
            text = output.get("text") or output.get("data", {}).get("text/plain")
            text = text or "\n".join(output.get("traceback", []))
            lines.append(f"[cell {cell['metadata'].get('kit_cell', '+')}]\n{text.rstrip()}\n")
    replace_file(file.with_suffix(".log"), "".join(lines).encode(errors="replace"))


class Execution:
    def __init__(self, notebook: Notebook, context: RunContext, file: Path, kernels: Kernels) -> None:
        self.notebook, self.context, self.file, self.kernels = notebook, context, file, kernels
        self.content, self.handover = notebook.parameterized()
        self.kernel: Kernel | None = None
        self.halted: Failure | None = None
        self.deadline = float("inf")
        self.next_save = 0.0

    def run(self) -> Failure | None:
        """Run every cell, or say why not."""
        failure, loop = None, ensure_event_loop(prefer_selector_loop=True)
        try:
            self.kernel = self.kernels.take(give_up=lambda: self.halted)
            if self.kernel:
                if not self.halted:
                    self.deadline = time.monotonic() + (self.notebook.timeout or float("inf"))
                ours = {"engine_name": "kit", "execution": self, "connection": self.kernel.connection}
                papermill.execute_notebook(self.content, None, kernel_name="python3", **ours)
        except papermill.PapermillExecutionError:
            pass  # the notebook holds it
        except DeadKernelError:
            failure = plain_failure("KernelDied", "The kernel died. It may have run out of memory.")
        except Exception as error:
            failure = Failure(type=type(error).__name__, message=str(error), summary="")
        finally:
            loop.close()
            if self.kernel:
                self.kernels.retire(self.kernel)
        save_notebook(self.content, self.file)
        return self._explain(failure)

    def watch(self, stop: Failure | None) -> None:
        """Called often, from another thread: interrupt a stage that must end, then kill it."""
        overdue = time.monotonic() > self.deadline
        if not self.halted and (stop or overdue):
            limit = f"The stage ran past its timeout of {self.notebook.timeout or 0:g} s."
            self.halted = msgspec.structs.replace(stop) if stop else plain_failure("Timeout", limit)
            self.deadline = time.monotonic() + GRACE_SECONDS
            if self.kernel:
                self.kernel.interrupt()
        elif overdue and self.kernel:
            self.kernel.end()

    def autosave(self) -> None:
        if (began := time.monotonic()) >= self.next_save:
            save_notebook(self.content, self.file)
            self.next_save = began + max(SAVE_SECONDS, 20 * (time.monotonic() - began))

    def _explain(self, failure: Failure | None) -> Failure | None:
        for cell in self.content.cells:
            error = next((out for out in cell.get("outputs", []) if out.output_type == "error"), None)
            if error or cell.metadata.get("papermill", {}).get("exception"):
                failure = self.halted or failure or _cell_failure(error or {})
                failure.cell, failure.source = cell.metadata.get("kit_cell"), cell.source
                failure.traceback = plain_traceback(error.traceback) if error else ""
                return failure
        return (self.halted or failure) if failure or not self.kernel else None


def _cell_failure(error: dict[str, Any]) -> Failure:
    name, message = error.get("ename", "CellError"), error.get("evalue", "")
    if name == "SystemExit":
        return plain_failure("Unfinished", "The notebook called exit before its last cell had finished.")
    summary = message.partition("\n")[0]
    # Any message but these two may quote a row.
    if name != "GateError" and not re.fullmatch(
        r"The secret \w+ is not in the environment, \S+ or \.env\.", summary
    ):
        status = re.search(r" answered ([45]\d\d) \(", message)
        summary = f"HTTP {status[1]}." if status else ""
    return Failure(type=name, message=message, summary=summary)


class _Client(AsyncKernelClient):
    execution: Any

    async def is_alive(self) -> bool:
        self.execution.autosave()  # asked each second while a cell runs, even a silent one
        return self.execution.kernel.alive()

    async def enter(self) -> None:
        """Wait until the kernel's output gets through, then make it this stage's."""
        while True:
            self.kernel_info()
            with suppress(queue.Empty):
                await self.get_iopub_msg(timeout=0.05)
                break
            if not await self.is_alive():
                raise DeadKernelError("")
        execution = self.execution
        setup = (
            f"__import__('os').environ[{VARIABLE!r}] = {msgspec.json.encode(execution.context).decode()!r}\n"
            f"__import__('sys').path.append({str(execution.notebook.node.notebook.parent)!r})\n"
        )
        self.execute(setup + execution.handover, silent=True)


class _Manager(NotebookExecutionManager):
    """Papermill's bookkeeping, except that nothing reaches the disk before it is scrubbed."""

    execution: Execution

    def save(self, **options: Any) -> None:
        self.execution.autosave()

    def cell_start(self, cell: nbformat.NotebookNode, cell_index: int | None = None, **options: Any) -> None:
        super().cell_start(cell, cell_index, **options)
        if self.execution.halted:
            raise InterruptedError


class _Engine(Engine):
    @classmethod
    def execute_notebook(
        cls, nb: Any, kernel_name: str, execution: Execution, connection: str, **options: Any
    ) -> Any:
        nb.metadata.papermill.input_path = str(execution.notebook.node.notebook)
        nb.metadata.papermill.output_path = str(execution.file)
        execution.content = nb
        manager, client = _Manager(nb, progress_bar=False), _Client()
        manager.execution = client.execution = execution
        manager.notebook_start()
        # The kernel is running already, so there is nothing for a kernel manager to do.
        cells = PapermillNotebookClient(manager, km=SimpleNamespace(has_kernel=True), iopub_timeout=60)
        cells.kc, client.allow_stdin = client, False
        client.load_connection_file(connection)
        client.start_channels(stdin=False, hb=False)
        try:
            run_sync(client.enter)()
            cells.execute()
        except Exception:
            for cell in [cell for cell in nb.cells if cell.metadata.papermill.start_time][-1:]:
                manager.cell_exception(cell)
            raise
        finally:
            try:
                client.shutdown()
            finally:  # left to the garbage collector, open sockets can block the runner for good
                client.context.destroy(linger=200)
            manager.notebook_complete()  # last, since it saves, which fails on a full disk
        return nb


papermill_engines.register("kit", _Engine)
