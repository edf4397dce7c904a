"""One try of one stage, in another process: what notebooks and SQL models share."""

import os
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import msgspec
import psutil

from kit.project.config import Project, Target
from kit.project.context import VARIABLE, RunContext
from kit.project.system import kill_tree
from kit.runs.records import Failure, plain_failure

GRACE_SECONDS = 3
# What a stage's process imports while it waits for work, beside the modules that both engines need.
ENGINE_IMPORTS = {"duckdb": (), "snowflake": ("kit.engines.snowflake.warehouse", "snowflake.snowpark")}


def launch(project: Project, target: Target, arguments: list[str], errors: Any) -> subprocess.Popen[bytes]:
    """Start one of the kit's modules as a program in the project's folder, with pipes to and from it."""
    environment = {**os.environ, "KIT_TARGET": target.name}
    for name in (VARIABLE, "JPY_PARENT_PID", "JPY_INTERRUPT_EVENT"):  # of a kernel that calls kit.run
        environment.pop(name, None)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", *arguments],
        cwd=project.root,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=errors,
        start_new_session=True,  # Ctrl-C goes to the runner alone
    )


class StageProcess:
    def __init__(self, pid: int) -> None:
        self.process = psutil.Process(pid)

    def alive(self) -> bool:
        with suppress(psutil.Error):
            return self.process.is_running() and self.process.status() != psutil.STATUS_ZOMBIE
        return False

    def interrupt(self) -> None:
        """Give the stage the chance to cancel its query and roll back."""
        with suppress(psutil.Error):
            self.process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)

    def end(self, patience: float = 0) -> None:
        deadline = time.monotonic() + patience
        while self.alive() and time.monotonic() < deadline:
            time.sleep(0.005)
        kill_tree(self.process)
        if sys.platform != "win32":
            with suppress(OSError):  # what the stage started, and left behind
                os.killpg(self.process.pid, signal.SIGKILL)


class Execution(ABC):
    def __init__(self, context: RunContext, timeout: float | None) -> None:
        self.context, self.timeout = context, timeout
        self.process: StageProcess | None = None
        self.halted: Failure | None = None
        self.deadline = float("inf")

    @abstractmethod
    def run(self) -> Failure | None:
        """Run the stage to its end, or say why not."""

    def began(self, process: StageProcess) -> None:
        self.process = process
        if not self.halted:
            self.deadline = time.monotonic() + (self.timeout or float("inf"))

    def watch(self, stop: Failure | None) -> None:
        """Called often, from another thread: interrupt a stage that must end, then kill it."""
        overdue = time.monotonic() > self.deadline
        if not self.halted and (stop or overdue):
            limit = f"The stage ran past its timeout of {self.timeout or 0:g} s."
            self.halted = msgspec.structs.replace(stop) if stop else plain_failure("Timeout", limit)
            self.deadline = time.monotonic() + GRACE_SECONDS
            if self.process:
                self.process.interrupt()
        elif overdue and self.process:
            self.process.end()
