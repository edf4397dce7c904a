"""A run's supply of kernels: each a new process, started while the stage before it still runs."""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from kit.project.config import Project, Target
from kit.project.errors import KitError
from kit.project.secrets import register
from kit.project.system import kill_tree
from kit.runs.execution import GRACE_SECONDS, StageProcess, launch
from kit.runs.notebooks.kernel import FAILURE_SUFFIX
from kit.runs.records import Failure

START_SECONDS = 120


class Kernel(StageProcess):
    def __init__(self, pid: int, connection: str) -> None:
        super().__init__(pid)
        self.connection = connection

    def failure(self) -> Failure | None:
        """The error of the cell that failed, as the kernel left it."""
        file = Path(self.connection).with_suffix(FAILURE_SUFFIX)
        return msgspec.json.decode(file.read_bytes(), type=Failure) if file.exists() else None


class Kernels:
    def __init__(self, project: Project, target: Target) -> None:
        self._project, self._target = project, target
        # A socket's path must be short, which the project's may not be.
        short = None if len(tempfile.gettempdir()) < 60 or sys.platform == "win32" else "/tmp"
        self._folder = tempfile.TemporaryDirectory(prefix="kit-", dir=short, ignore_cleanup_errors=True)
        self._ready: queue.Queue[dict[str, Any]] = queue.Queue()
        self._programs: list[subprocess.Popen[bytes]] = []
        self._threads: list[threading.Thread] = []
        self._retiring: list[threading.Thread] = []
        self._lock = threading.Lock()
        # macOS's system libraries do not survive a fork, and Windows has none.
        self._forker = (
            self._launch("fork") if project.settings.warm_kernels and sys.platform == "linux" else None
        )
        self._spare = 0
        self.expected = 1  # how many more stages will ask; a kernel is kept ready for the next one
        self._order(1)

    def take(self, give_up: Callable[[], Any]) -> Kernel | None:
        with self._lock:
            self.expected -= 1
            self._spare -= 1
            self._order(1 if self.expected > 0 else 0)
        deadline, forker = time.monotonic() + START_SECONDS, self._forker
        news: dict[str, Any] = {"failed": f"It gave no answer in {START_SECONDS} s."}
        while time.monotonic() < deadline:
            if give_up():
                return None
            with suppress(queue.Empty):
                news = self._ready.get(timeout=0.1)
                break
            if forker and forker.poll() is not None:  # it died with our order
                forker = None
                self._launch("plain")
        if "failed" in news:
            raise KitError(f"The kernel did not start. {news['failed'][-2000:]}")
        return Kernel(**news)

    def retire(self, kernel: Kernel) -> None:
        """Let a kernel that was told to shut down do so, without keeping the next stage waiting."""
        self._retiring.append(thread := threading.Thread(target=kernel.end, args=(GRACE_SECONDS,)))
        thread.start()

    def close(self) -> None:
        for thread in self._retiring:
            thread.join()
        for program in self._programs:
            if program.poll() is None:
                with suppress(psutil.Error):
                    kill_tree(psutil.Process(program.pid))
            program.wait()
            program.stdin.close()  # type: ignore[union-attr]
        while not self._ready.empty():  # a spare kernel outlives a forker that died
            if "pid" in (news := self._ready.get()):
                with suppress(psutil.Error):
                    Kernel(**news).end()
        for thread in self._threads:
            thread.join(GRACE_SECONDS)
        self._folder.cleanup()

    def _order(self, spare: int) -> None:
        for _ in range(spare - self._spare):
            self._spare += 1
            if self._forker and self._forker.stdin and self._forker.poll() is None:
                with suppress(BrokenPipeError):
                    os.write(self._forker.stdin.fileno(), b"\n")
            else:
                self._launch("plain")

    def _launch(self, mode: str) -> subprocess.Popen[bytes]:
        errors = tempfile.TemporaryFile()  # noqa: SIM115 - the listener closes it
        arguments = ["kit.runs.notebooks.kernel", self._folder.name, mode, self._target.engine]
        program = launch(self._project, self._target, arguments, errors)
        self._programs.append(program)
        self._threads.append(
            thread := threading.Thread(target=self._listen, args=(program, errors), daemon=True)
        )
        thread.start()
        return program

    def _listen(self, program: Any, errors: Any) -> None:
        started = False
        with program.stdout, errors:
            for news in map(json.loads, program.stdout):
                if "secret" in news:
                    register(news["secret"])
                elif not (started and program is not self._forker):
                    started = True
                    self._ready.put(news)
            if not started:
                errors.seek(0)
                self._ready.put({"failed": errors.read().decode(errors="replace")})
