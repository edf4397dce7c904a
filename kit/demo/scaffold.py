"""`kit init`: a new project, with secrets and notebook outputs kept out of git."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from kit.project.config import ProjectSettings, load_project
from kit.project.errors import ConfigError

_PACKAGED = Path(__file__).parent / "project"
EXAMPLE = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]  # a wheel, or a checkout

GIT_RULES = {
    ".gitignore": [".kit/", ".env", ".env.*", ".ipynb_checkpoints/", "__pycache__/"],
    ".gitattributes": ["*.ipynb filter=nbstripout"],
}
EMPTY_SETTINGS = """[project]
name = {name}
default_target = "dev"

[targets.dev]
engine = "duckdb"
path = ".kit/dev.duckdb"
"""


def init(folder: Path, empty: bool = False) -> list[str]:
    """Make a project, and say what was done. A file that is there keeps all it holds."""
    try:
        if (folder / "kit.toml").exists():
            said = [f"{folder} is a project already, so its files stay as they are."]
        else:
            files = _empty_files(folder) if empty else _example_files()
            kept = [name for name in files if (folder / name).exists()]
            for name in (name for name in files if name not in kept):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(files[name])
            said = [f"Made a project in {folder.resolve()}.", *(f"Kept your {name}." for name in kept)]
        for name, rules in GIT_RULES.items():
            _add_lines(folder / name, rules)
    except OSError as error:
        raise ConfigError(
            f"A project cannot be made in {folder}: {error}",
            "No file was overwritten.",
            "Choose a folder that you may write to.",
        ) from None
    return said + _strip_outputs(folder)


def add_workflow(folder: Path) -> str:
    """Write the GitHub workflow that reviews pull requests, and say what was done."""
    from kit.runs.schedules.exports import plan_workflow

    file, text = plan_workflow(load_project(folder.resolve()))
    if file.exists():
        return f"Kept your {file}."
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return f"Wrote {file}. Its first lines name the secrets that it needs."


def _example_files() -> dict[str, bytes]:
    # kit.toml comes last: a folder that has it is a finished project.
    patterns = ("notebooks/*/*.ipynb", "notebooks/*/*.sql", "expectations/*/*.json", "kit.toml")
    found = [file for pattern in patterns for file in EXAMPLE.glob(pattern)]
    test = {"tests/test_standings.py": (Path(__file__).parent / "test_standings.py.txt").read_bytes()}
    return test | {file.relative_to(EXAMPLE).as_posix(): file.read_bytes() for file in found}


def _empty_files(folder: Path) -> dict[str, bytes]:
    folders = [f"notebooks/{name}" for name in (*ProjectSettings().layers, "explore")] + [
        "expectations",
        "tests",
    ]
    settings = EMPTY_SETTINGS.format(name=json.dumps(folder.resolve().name, ensure_ascii=False))
    return {f"{name}/.gitkeep": b"" for name in folders} | {"kit.toml": settings.encode()}


def _add_lines(file: Path, lines: list[str]) -> None:
    present = file.read_bytes() if file.exists() else b""
    if missing := [line.encode() for line in lines if line.encode() not in present.splitlines()]:
        with file.open("ab") as opened:
            opened.write((b"\n" if present else b"") + b"\n".join(missing) + b"\n")


def _strip_outputs(folder: Path) -> list[str]:
    """Have git drop a notebook's outputs as it is added. The setting lives in the repository, so make one."""

    def git(*arguments: str) -> bool:
        return not subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode

    settings = {
        "clean": shlex.join([Path(sys.executable).as_posix(), "-m", "nbstripout", "--keep-id"]),
        "smudge": "cat",
        "required": "true",  # without this Python, git refuses a notebook rather than take its outputs
    }
    if (
        shutil.which("git")
        and (git("rev-parse", "--git-dir") or git("init"))
        and all(git("config", f"filter.nbstripout.{name}", value) for name, value in settings.items())
    ):
        return ["Git will leave out secrets (.env), .kit/ and notebook outputs."]
    return ["Git could not be set up to leave out notebook outputs. Run `kit init` here again once it works."]
