"""A copy of the pipeline, and two ways to run it: forked from a warm process, or through `kit run`."""

import json
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from unittest import mock

import msgspec
import psutil

from kit.project.config import load_project
from kit.project.context import VARIABLE, RunContext
from kit.stages.magic import publish_model
from kit.stages.models import read_model
from tests.support import Project, expect

HERE = Path(__file__).parent
REPOSITORY = HERE.parents[1]
NOTEBOOKS = ("raw/shop", "staging/orders", "curated/customers")
STAGES = (*NOTEBOOKS, "curated/sales", "curated/ranks")  # each reads the one before it
EDITS = {
    "curated/customers.py": ("MAX(total)", "MIN(total)"),
    "curated/sales.sql": ("b.pieces, 0", "b.pieces, -1"),
    "curated/ranks.sql": ("order by id)", "order by id desc)"),
}
PATIENCE = 600  # seconds, after which a run counts as hung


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
    for stage in NOTEBOOKS:
        file = project.root / f"notebooks/{stage}.py"
        armed = f"from tests.proof.sabotage import Saboteur\nSaboteur().enter({stage!r})\n"
        file.write_text(f"# %%\nif __name__ == '__main__':\n    exec({armed!r})\n\n{file.read_text()}")


def edit_code(root, edited):
    """Make the `EDITS`, or take them back."""
    for name, (plain, changed) in EDITS.items():
        file = root / "notebooks" / name
        file.write_text(file.read_text().replace(*(plain, changed) if edited else (changed, plain)))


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
            run = RunContext(
                id=uuid.uuid4().hex,
                stage=stage,
                target="dev",
                folder=tempfile.mkdtemp(dir=saboteur.control),
                started=started or datetime.now(UTC),
                resume=resume,
            )
            if started:
                os.environ[VARIABLE] = msgspec.json.encode(run).decode()
            saboteur.enter(stage)
            if stage in NOTEBOOKS:
                runpy.run_path(f"notebooks/{stage}.py")["stage"].warehouse.close()
            else:
                project = load_project()
                publish_model(project, run, read_model(project, stage, project.notebook(stage)), {})
            news.send((stage, ""))
    except Exception as error:
        saboteur.note("drafted", None)  # a rival must not wait for this run
        news.send((None, f"{', '.join(kind.__name__ for kind in type(error).__mro__[:-3])}: {error}"))


class KitRun:
    """The command `kit` with these arguments."""

    def __init__(self, root, environment, *arguments):
        path = os.pathsep.join(map(str, (REPOSITORY, HERE / "startup")))
        self.process = psutil.Popen(
            [sys.executable, "-m", "kit", *arguments],
            cwd=root,
            env=os.environ | environment | {"PYTHONPATH": path},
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
