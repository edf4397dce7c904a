"""Small stages, and runs that go on in the background."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import kit
from kit.project.config import load_project
from kit.runs.records import RunError, read_runs

# A cell that leaves its process id in `waiting`, then waits for a file named `go`.
WAIT = """
import os, pathlib, time
pathlib.Path("waiting.new").write_text(str(os.getpid()))
os.replace("waiting.new", "waiting")
while not os.path.exists("go"):
    time.sleep(0.02)
"""


def loader(project, stage, *middle, rows="[{'id': 1}]", after=(), parameters=None):
    """A stage that loads `rows` into the table of its own name, runs `middle`, and publishes."""
    load = f"import kit\nstage = kit.stage()\nstage.load({stage.replace('/', '.')!r}, {rows});"
    return project.notebook(stage, load, *middle, "stage.publish()", *after, parameters=parameters)


def model(project, stage, *lines):
    return project.write(f"notebooks/{stage}.sql", "\n".join(lines) + "\n")


def fails_until(flag):
    return f"import os\nassert os.path.exists({flag!r}), 'row value 4711'"


def failed_run(*stages, **options):
    with pytest.raises(RunError) as raised:
        kit.run(*stages, **options)
    return raised.value.run


def statuses(run):
    return {name: stage.status for name, stage in run.stages.items()}


def runs():
    return list(read_runs(load_project()))


def saved_text(run):
    return "\n".join(file.read_text() for file in Path(run.folder).iterdir() if file.is_file())


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def waiting_run(project, *arguments):
    """`kit run`, once a stage has reached the WAIT cell."""
    command = [sys.executable, "-m", "kit", "run", *arguments]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: (project.root / "waiting").exists() or process.poll() is not None)
            assert process.poll() is None
            yield process
        finally:
            process.kill()
