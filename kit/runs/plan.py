"""Which stages a project has, what each one needs, and which of them a run takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from kit.project.config import Project, StageSettings
from kit.project.errors import ConfigError, nearest

# A .py file with none of these is a module that the notebooks import.
_IS_NOTEBOOK = re.compile(rb"^# ?%%|^# +jupytext:|\bkit\.stage\(", re.MULTILINE)


@dataclass(frozen=True)
class Node:
    name: str
    notebook: Path
    settings: StageSettings
    needs: list[str]
    upstream: list[str]  # what it needs, directly or not


Graph = dict[str, Node]


def read_graph(project: Project) -> Graph:
    """Every stage, each after those it needs."""
    notebooks = _notebooks(project)
    needs = {name: _needs(project, name, list(notebooks)) for name in notebooks}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise ConfigError(
            f"The stages form a cycle: {' needs '.join(reversed(error.args[1]))}.",
            next_step="Correct `needs` in kit.toml. Without it, a stage needs every layer before its own.",
        ) from None
    graph: Graph = {}
    for name in order:
        upstream = {*needs[name], *(far for near in needs[name] for far in graph[near].upstream)}
        settings = project.stages.get(name, StageSettings())
        graph[name] = Node(name, notebooks[name], settings, needs[name], sorted(upstream))
    return graph


def select(
    project: Project, graph: Graph, names: Iterable[str], upstream: bool = False, downstream: bool = False
) -> list[str]:
    """The named stages and layers, or all of them, in the graph's order."""
    named = _expand(project, names or project.layers, list(graph), "There is")
    chosen = set(named)
    if upstream:
        chosen.update(*(graph[name].upstream for name in named))
    if downstream:
        chosen.update(node.name for node in graph.values() if named.intersection(node.upstream))
    if not chosen:
        raise ConfigError(
            "There is no stage to run.",
            next_step=f"Add a notebook under notebooks/<layer>/. The layers are {', '.join(project.layers)}.",
        )
    return [name for name in graph if name in chosen]


def _notebooks(project: Project) -> dict[str, Path]:
    found = {}
    for name, settings in project.stages.items():
        layer, _, rest = name.partition("/")
        if layer not in project.layers or not rest:
            raise ConfigError(
                f'[stages."{name}"] must be named <layer>/<name>. {nearest(layer, project.layers)}'
            )
        if not (notebook := project.notebook(name)):
            expected = settings.notebook or f"notebooks/{name}.ipynb"
            raise ConfigError(
                f'[stages."{name}"] has no notebook: {expected} is missing.',
                next_step="Correct the name in kit.toml, or add the notebook.",
            )
        found[name] = notebook
    # A notebook that serves other stages is no stage by itself, and nor is its jupytext twin.
    taken = {notebook.resolve().with_suffix("") for notebook in found.values()}
    for layer in project.layers:
        folder = project.root / "notebooks" / layer
        for file in [*folder.glob("[!._]*.ipynb"), *folder.glob("[!._]*.py")]:
            is_notebook = file.suffix == ".ipynb" or _IS_NOTEBOOK.search(file.read_bytes())
            if is_notebook and file.resolve().with_suffix("") not in taken:
                found.setdefault(f"{layer}/{file.stem}", file)
    return dict(sorted(found.items(), key=lambda item: (project.layers.index(_layer(item[0])), item[0])))


def _needs(project: Project, name: str, stages: list[str]) -> list[str]:
    written = project.stages.get(name, StageSettings()).needs
    if written is None:
        written = project.layers[: project.layers.index(_layer(name))]
    needed = _expand(project, written, stages, f"{name} needs what is")
    return [stage for stage in stages if stage in needed and (stage != name or name in written)]


def _expand(project: Project, names: Iterable[str], stages: list[str], opening: str) -> set[str]:
    found: set[str] = set()
    for written in names:
        name = re.sub(r"^(\./)?notebooks/|\.ipynb$|\.py$|/$", "", written.replace("\\", "/"))
        if name not in (*stages, *project.layers):
            raise ConfigError(
                f"{opening} no stage or layer: {written!r}. {nearest(name, [*stages, *project.layers])}"
            )
        found.update(stage for stage in stages if name in (stage, _layer(stage)))
    return found


def _layer(stage: str) -> str:
    return stage.partition("/")[0]
