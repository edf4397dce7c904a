"""A copy of the pipeline, and two ways to run it: forked from a warm process, or through `kit run`."""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import msgspec
import psutil
import pytest

from kit.project.context import VARIABLE, RunContext
from tests.support import Project, expect

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]
STAGES = ("raw/shop", "staging/orders", "curated/customers")
PATIENCE = 600  # seconds, after which a run counts as hung
snowflake_if_slow = pytest.mark.parametrize(
    "project", ["duckdb", pytest.param("snowflake", marks=pytest.mark.slow)], indirect=True
)


def make_project(root, target=None):
    project = Project(root)
    project.configure(project={"layers": ["raw", "staging", "curated"], "max_quarantine": 1})
    project.configure(targets={"dev": target or project.settings["targets"]["dev"] | {"lock_wait": 300}})
    shutil.copytree(HERE / "notebooks", root / "notebooks")
    between = "expect_column_values_to_be_between"
    project.suite("raw.orders", expect(between, column="total", min_value=0, on_fail="quarantine"))
    project.suite("raw.products", expect(between, column="price", min_value=0))
    return project


def arm_notebooks(project):
    """Give each notebook a first cell that brings the saboteur into the kernels of `kit run`."""
    for stage in STAGES:
        file = project.root / f"notebooks/{stage}.py"
        armed = f"from tests.proof.sabotage import Saboteur\nSaboteur().enter({stage!r})\n"
        file.write_text(f"# %%\nif __name__ == '__main__':\n    exec({armed!r})\n\n{file.read_text()}")


@cache
def forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.proof.warm"])
    with mock.patch.dict(os.environ, PYTHONPATH=str(REPOSITORY)):
        multiprocessing.forkserver.ensure_running()
    return context


@dataclass
class Ending:
    finished: list  # the stages that said that they had published
    said: str  # its output, or its error


class Forked:
    """The stages in order, in one process. With `started`, each has the context that `kit run` would give it."""

    def __init__(self, root, environment, stages, resume=False, started=None):
        self._news, sender = forks().Pipe(duplex=False)
        arguments = (root, os.environ | environment, stages, resume, started, sender)
        self.process = forks().Process(target=_run_stages, args=arguments, daemon=True)
        self.process.start()
        sender.close()

    def wait(self):
        ending = Ending([], "killed")
        try:
            while self._news.poll(PATIENCE):
                stage, ending.said = self._news.recv()
                ending.finished += [stage] if stage else []
            raise TimeoutError("the run hangs")
        except EOFError:
            return ending
        finally:
            self.process.kill()
            self.process.join()
            self._news.close()


def _run_stages(root, environment, stages, resume, started, news):
    from tests.proof.sabotage import Saboteur

    os.environ.update(environment)
    os.chdir(root)
    saboteur = Saboteur()
    try:
        for stage in stages:
            if started:
                folder = str(saboteur.control)
                run = RunContext(
                    id=uuid.uuid4().hex,
                    stage=stage,
                    target="dev",
                    folder=folder,
                    started=started,
                    resume=resume,
                )
                os.environ[VARIABLE] = msgspec.json.encode(run).decode()
            saboteur.enter(stage)
            runpy.run_path(f"notebooks/{stage}.py")["stage"].warehouse.close()
            news.send((stage, ""))
    except Exception as error:
        saboteur.note("drafted", None)  # a rival must not wait for this run
        news.send((None, f"{', '.join(kind.__name__ for kind in type(error).__mro__[:-3])}: {error}"))


class KitRun:
    def __init__(self, root, environment, resume=False):
        self.root = root
        self.process = psutil.Popen(
            [sys.executable, "-m", "kit", "run", *["--resume"] * resume],
            cwd=root,
            env=os.environ | environment | {"PYTHONPATH": str(REPOSITORY)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        Path(environment["PROOF_CONTROL"], "runner.pid").write_text(str(self.process.pid))

    def wait(self):
        try:
            said = self.process.communicate(timeout=PATIENCE)[0]
        finally:
            if self.process.poll() is None:
                self.process.kill()
        if self.process.returncode == 0:
            return Ending(list(STAGES), said)
        return Ending([stage for stage in STAGES if f"succeeded   {stage}" in said], said)


def notes(file):
    """What the saboteur or the reader wrote there."""
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
