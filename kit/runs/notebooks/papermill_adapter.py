"""Every use of papermill's and nbclient's internals: an engine that runs a notebook on a kernel that is
running already, and lets nothing reach the disk before it is scrubbed."""

import queue
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

from jupyter_client import AsyncKernelClient
from jupyter_core.utils import ensure_event_loop, run_sync
from nbclient.exceptions import DeadKernelError

from kit.project.system import without

# With these papermill reads notebooks from cloud storage. A program other than the command may want that.
STORAGE = ("papermill.s3", "papermill.abs", "papermill.adl", "pyarrow.fs", "gcsfs", "github")
with without(*STORAGE if "kit.cli" in sys.modules else ()):
    import papermill
    from papermill.clientwrap import PapermillNotebookClient
    from papermill.engines import Engine, NotebookExecutionManager, papermill_engines


class Job(Protocol):
    notebook: Any  # replaced by the copy that gets the outputs
    input: Path
    output: Path
    setup: str  # code that the kernel runs first, and that the notebook does not show
    halted: Any

    def alive(self) -> bool: ...

    def autosave(self) -> None: ...


def execute(job: Job, connection: str) -> None:
    """Run the cells until one fails, on the kernel of this connection file. The notebook holds the error."""
    loop = ensure_event_loop(prefer_selector_loop=True)
    try:
        with suppress(papermill.PapermillExecutionError):
            ours = {"engine_name": "kit", "job": job, "connection": connection}
            papermill.execute_notebook(job.notebook, None, kernel_name="python3", **ours)
    finally:
        loop.close()


class _Client(AsyncKernelClient):
    job: Any

    async def is_alive(self) -> bool:
        self.job.autosave()  # asked each second while a cell runs, even a silent one
        return self.job.alive()

    async def enter(self) -> None:
        """Wait until the kernel's output gets through, then make it this stage's."""
        while True:
            self.kernel_info()
            with suppress(queue.Empty):
                await self.get_iopub_msg(timeout=0.05)
                break
            if not await self.is_alive():
                raise DeadKernelError("")
        self.execute(self.job.setup, silent=True)


class _Manager(NotebookExecutionManager):
    job: Job

    def save(self, **options: Any) -> None:
        self.job.autosave()

    def cell_start(self, cell: Any, cell_index: int | None = None, **options: Any) -> None:
        super().cell_start(cell, cell_index, **options)
        if self.job.halted:
            raise InterruptedError


class _Engine(Engine):
    @classmethod
    def execute_notebook(cls, nb: Any, kernel_name: str, job: Job, connection: str, **options: Any) -> Any:
        nb.metadata.papermill.input_path = str(job.input)
        nb.metadata.papermill.output_path = str(job.output)
        job.notebook = nb
        manager, client = _Manager(nb, progress_bar=False), _Client()
        manager.job = client.job = job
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
