"""Finds suites and marks that belong to no table. A misspelt name would leave its table unprotected."""

import json
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from kit.gates.suite import FOLDER, suite_file
from kit.project.config import Project
from kit.project.errors import GateError
from kit.query.personal import Marks


def suite_files(project: Project) -> dict[str, str | None]:
    """Each file that may be meant as a suite, with the table that its path names, if any."""
    found = {}
    for path in sorted(project.suites.rglob("*")):
        parts = path.relative_to(project.suites).parts
        if path.is_file() and not any(part.startswith((".", "__")) for part in parts):
            file = "/".join((FOLDER, *parts))
            named = re.fullmatch(rf"{FOLDER}/(\w+)/([a-z0-9_]+)\.json", file)
            found[file] = f"{named[1]}.{named[2]}" if named and named[1] in project.layers else None
    return found


def refuse_stray_suites(project: Project, tables: set[str], layer: str | None) -> None:
    """For a stage of `layer`, whose neighbours may not have run yet; with no layer, for the whole project."""
    files = suite_files(project)
    in_reach = {
        file: table for file, table in files.items() if not (table and layer) or table.startswith(f"{layer}.")
    }
    unknown = {file: table for file, table in in_reach.items() if table not in tables}
    if unknown:  # a SQL model is named after its table, so most need not be read
        models = (file.relative_to(project.root).parts for file in project.root.glob("notebooks/*/**/*.sql"))
        tables = tables | {f"{parts[1]}.{parts[-1].lower().removesuffix('.sql')}" for parts in models}
    if tables.issuperset(unknown.values()):
        return
    code = dict(_stage_code(project))
    text = "\n".join([*code.values(), (project.root / "kit.toml").read_text("utf-8-sig")]).lower()
    known = tables | set(re.findall(rf"\b(?:{'|'.join(project.layers)})\.\w+", text))
    # A notebook may build names as f"raw.{name}", and a model's header may leave out the layer.
    quoted = set(re.findall(r"(?:[\"'](?=\w+[\"'])|table: *)(\w+)", text))
    ungated = [suite_file(table) for table in known if suite_file(table) not in files]
    for file, table in unknown.items():
        if table in known:
            continue
        home, _, name = (table or "").partition(".")
        meant = _near(file, [other for other in ungated if not table or other.split("/")[1] == home])
        if table is None:
            suffix = Path(file).suffix.lower()
            stray = suffix == ".json" or bool(meant and suffix.startswith(".js"))
        else:
            can_tell = any(path.parts[0] == home for path in code) if layer else bool(known or code)
            stray = bool(meant) or (can_tell and name not in quoted)
        if stray:
            raise GateError(
                f"The suite {file} belongs to no table." + (f" Did you mean {meant}?" if meant else ""),
                next_step=f"Name it {FOLDER}/<layer>/<table>.json after its table, or remove it.",
            )


def refuse_stray_marks(marks: Marks) -> None:
    """A mark's table may be one that is not stored yet, if some stage names it."""
    for table in {mark.rpartition(".")[0] for mark in marks.given}:
        layer, _, name = table.partition(".")
        code = (
            f"{path} {text}"
            for path, text in _stage_code(marks.catalog.warehouse.project)
            if path.parts[0] == layer
        )
        if table in marks.catalog.entries or not any(
            re.search(rf"\b{re.escape(name)}\b", text, re.I) for text in code
        ):
            marks.refuse_unknown(table)


def _near(file: str, files: list[str]) -> str | None:
    stems = {Path(other).stem: other for other in files}
    close = get_close_matches(Path(file).stem.lower().rpartition(".")[2], stems, n=1, cutoff=0.75)
    return stems[close[0]] if close else None


def _stage_code(project: Project) -> Iterator[tuple[Path, str]]:
    """Each stage's path and code. A notebook's outputs may repeat a misspelt name, in this very error."""
    for file in (project.root / "notebooks").rglob("*.*"):
        path = file.relative_to(project.root / "notebooks")
        if path.suffix in (".py", ".ipynb", ".sql") and not path.parent.name.startswith("."):
            text = file.read_text("utf-8", errors="replace")
            try:
                yield path, "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
            except (KeyError, TypeError, ValueError):
                yield path, text
