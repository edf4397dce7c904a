"""Hashes of what a stage was built with. `kit plan` compares them with the working copy, and
`stage.changes` gives every row again once they differ."""

import hashlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kit.gates.suite import suite_file, suite_path
from kit.project.config import Project, StageSettings
from kit.project.credentials import is_credential_name
from kit.stages.data_files import data_files
from kit.stages.scanning import project_modules

SETTINGS = "settings"
LARGE_FILE = 2**26  # bytes; past this, its size and time stand for its content
_VARIABLE = re.compile(r"""(?:environ\[|environ\.get\(|getenv\()\s*["'](\w+)""")


def of_stage(project: Project, stage: str, params: Mapping[str, Any]) -> dict[str, str]:
    """A hash, by name, of the stage's file, its modules, the project's files and environment variables that
    they name, and its settings."""
    file, settings = project.notebook(stage), project.settings
    code = _code(project, [file] if file else [])
    needs = project.stages.get(stage, StageSettings()).needs
    chosen = [params, needs, settings.sql_dialect, settings.max_quarantine]
    # The first layer's files and variables are its sources and their addresses, which change without an edit.
    inputs = {} if stage.partition("/")[0] == project.layers[0] else code
    named = data_files(project.root, inputs, params) if inputs else ()
    return (
        {project.relative(file): _of_file(file) for file in named if file.is_relative_to(project.root)}
        | {project.relative(file): _digest(text) for file, text in code.items()}
        | {f"${name}": _digest(repr(value)) for name, value in _variables(inputs).items()}
        | {SETTINGS: _digest(json.dumps(chosen, sort_keys=True, default=str))}
    )


def of_suite(project: Project, table: str) -> dict[str, str]:
    path = suite_path(project, table)
    return {suite_file(table): _digest(path.read_text("utf-8", "replace"))} if path.is_file() else {}


def differences(project: Project, now: Mapping[str, str], stored: Mapping[str, str]) -> set[str]:
    """The names whose hashes differ. A file that git ignores is absent from a checkout without being deleted."""
    names = {name for name, _ in now.items() ^ stored.items()}
    return {name for name in names if name in now or not _is_ignored(project, name)}


def _is_ignored(project: Project, path: str) -> bool:
    asked = ["git", "check-ignore", "--", path]
    return (
        bool(shutil.which("git"))
        and not subprocess.run(asked, cwd=project.root, capture_output=True).returncode
    )


def code_hash(project: Project, stage: str, params: Mapping[str, Any], in_run: bool) -> str | None:
    """A hash of all that decides what the stage makes of its changes. None in a live notebook, where the
    cells that will run are not known yet."""
    if not in_run and "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
        return None
    files = [file for file in (project.notebook(stage), *(() if in_run else _callers())) if file]
    code = _code(project, files)
    data = sorted(map(_of_file, data_files(project.root, code, params)))
    variables = list(_variables(code).values())
    given = sorted(params.items()), () if in_run else sys.argv[1:]
    return _digest(repr((sorted(code.values()), data, variables, given)))


def _variables(code: Mapping[Path, str]) -> dict[str, str | None]:
    """The environment variables that the code names, but for credentials."""
    names = sorted({name for text in code.values() for name in _VARIABLE.findall(text)})
    return {name: os.environ.get(name) for name in names if not is_credential_name(name)}


def _callers() -> Iterator[Path]:
    """The user's files on the call stack."""
    installed = [Path(folder) for folder in (sys.prefix, sys.base_prefix)] + [Path(__file__).parents[1]]
    for frame in inspect.stack(context=0):
        file = Path(frame.filename).absolute()
        if file.is_file() and not any(map(file.is_relative_to, installed)):
            yield file


def _code(project: Project, files: Sequence[Path]) -> dict[Path, str]:
    """The code of these files, and of the project's modules that they import."""
    modules = [module for file in files for module in project_modules(project, file)]
    return {file: _code_of(file) for file in (*files, *modules)}


def _code_of(file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    if file.suffix != ".ipynb":
        return text
    return "\0".join(
        "".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"
    )


def _of_file(file: Path) -> str:
    facts = file.stat()
    if facts.st_size > LARGE_FILE:
        return _digest(f"{facts.st_size} {facts.st_mtime_ns}")
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
