"""Which stages a project has, and which of them a name stands for."""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from kit.project.config import STAGE_SUFFIXES, Project
from kit.project.errors import ConfigError, nearest

# A .py file with none of these is a module that the notebooks import.
_IS_NOTEBOOK = re.compile(rb"^# ?%%|^# +jupytext:|\bkit\.stage\(", re.MULTILINE)


def find_stages(project: Project) -> dict[str, Path]:
    """Each stage's file, by layer and then by name."""
    found = {name: _configured(project, name) for name in project.stages}
    # A file that serves other stages is no stage by itself, and nor is its jupytext twin.
    taken = {file.resolve().with_suffix("") for name, file in found.items() if project.stages[name].notebook}
    home = project.root / "notebooks"
    for file in (file for layer in project.layers for file in _stage_files(home / layer)):
        if taken and file.resolve().with_suffix("") in taken:
            continue
        name = file.relative_to(home).with_suffix("").as_posix()
        first = found.setdefault(name, file)
        if first != file and first.stem == file.stem and ".sql" in (first.suffix, file.suffix):
            raise ConfigError(
                f"{project.relative(first)} and {project.relative(file)} would both be the stage {name}.",
                next_step="Rename one. A name that starts with _ is no stage.",
            )
    return dict(sorted(found.items(), key=lambda item: (project.layers.index(layer_of(item[0])), item[0])))


def expand(project: Project, names: Iterable[str], stages: Collection[str], opening: str) -> set[str]:
    """The stages that these names of stages, files, layers and folders stand for."""
    found: set[str] = set()
    for written in names:
        name = re.sub(r"^(\./)?notebooks/|\.(ipynb|py|sql)$|/$", "", written.replace("\\", "/"))
        inside = {stage for stage in stages if stage.startswith(f"{name}/")}
        if name in stages and not (inside and written.endswith("/")):
            found.add(name)
        elif inside or name in project.layers:
            found |= inside
        else:
            raise ConfigError(
                f"{opening} no stage or layer: {written!r}. {nearest(name, [*stages, *project.layers])}"
            )
    return found


def layer_of(name: str) -> str:
    """Of a stage or a table."""
    return re.split(r"[/.]", name)[0]


def _configured(project: Project, name: str) -> Path:
    layer, _, rest = name.partition("/")
    if layer not in project.layers or not rest:
        raise ConfigError(f'[stages."{name}"] must be named <layer>/<name>. {nearest(layer, project.layers)}')
    if not (file := project.notebook(name)):
        expected = project.stages[name].notebook or f"notebooks/{name}.ipynb"
        raise ConfigError(
            f'[stages."{name}"] has no notebook or model: {expected} is missing.',
            next_step="Correct the name in kit.toml, or add the file.",
        )
    return file


def _stage_files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("[!._]*")):  # so an .ipynb file comes before its .py twin
        if path.is_dir():
            yield from _stage_files(path)
        elif path.suffix in STAGE_SUFFIXES and (
            path.suffix != ".py" or _IS_NOTEBOOK.search(path.read_bytes())
        ):
            yield path
