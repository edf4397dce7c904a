"""The order of a project's stages, from the tables that each reads and writes."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

from kit import gates
from kit.project.config import Project, StageSettings
from kit.project.errors import ConfigError, KitError
from kit.runs.discovery import expand, find_stages, layer_of
from kit.stages.scanning import Usage, scan


@dataclass(frozen=True)
class Node:
    name: str
    file: Path
    settings: StageSettings
    usage: Usage
    needs: list[str]  # the stages that it waits for
    upstream: list[str]  # those, and all that they wait for

    @property
    def is_model(self) -> bool:
        return self.usage.is_model


Graph = dict[str, Node]
Edges = dict[str, dict[str, str]]  # for each stage: the stages that it waits for, and why


def read_graph(project: Project) -> Graph:
    """Every stage, each after those it needs."""
    files = find_stages(project)
    stages = _Stages(project, {name: _usage(project, name, file) for name, file in files.items()})
    edges = {name: stages.required(name) for name in files}
    _order(edges)
    _add_unless_circular(edges, {name: stages.cautious(name) for name in files})
    graph: Graph = {}
    for name in _order(edges):
        needs = sorted(edges[name])
        upstream = sorted(set(needs).union(*(graph[other].upstream for other in needs)))
        settings = project.stages.get(name, StageSettings())
        graph[name] = Node(name, files[name], settings, stages.usages[name], needs, upstream)
    return graph


def select(
    project: Project, graph: Graph, names: Iterable[str], upstream: bool = False, downstream: bool = False
) -> list[str]:
    """The named stages, folders and layers, or all of them, in the graph's order."""
    named = expand(project, names or project.layers, graph, "There is")
    chosen = set(named)
    if upstream:
        chosen.update(*(graph[name].upstream for name in named))
    if downstream:
        chosen.update(node.name for node in graph.values() if named.intersection(node.upstream))
    if not chosen:
        raise ConfigError(
            "There is no stage to run.",
            next_step="Add a notebook or a .sql file under notebooks/<layer>/. "
            f"The layers are {', '.join(project.layers)}.",
        )
    return [name for name in graph if name in chosen]


def _usage(project: Project, stage: str, file: Path) -> Usage:
    """With what its SQL reads. A stage whose SQL is broken fails when it runs, and stops only its readers."""
    usage = scan(project, stage, file)
    for model in usage.models:
        try:
            usage.reads |= model.reads(project.layers)
        except ConfigError as error:
            usage.error, usage.more_reads = usage.error or error, True
    return usage


class _Stages:
    def __init__(self, project: Project, usages: dict[str, Usage]) -> None:
        self.project, self.usages = project, usages
        self.writers: dict[str, list[str]] = defaultdict(list)
        for name, usage in usages.items():
            for table in usage.writes:
                self.writers[table].append(name)
        self.unknown_writers = [name for name, usage in usages.items() if usage.more_writes]
        for table, names in self.writers.items():
            # Notebooks may share a table's name in branches that only one of them takes.
            if len(names) > 1 and any(map(self._is_model, names)):
                raise ConfigError(
                    f"The stages {' and '.join(names)} both write {table}.",
                    next_step="Rename one of them, or give it a line `-- table: ...` with another name.",
                )

    def required(self, name: str) -> dict[str, str]:
        """The writers of the tables that it reads, and its `needs`."""
        usage, written = self.usages[name], self._needs(name) or []
        found = {
            writer: f"reads {table} from"
            for table in sorted(usage.reads - usage.writes)
            for writer in self.writers.get(table, ())
        }
        needed = expand(self.project, written, self.usages, f"{name} needs what is")
        return dict.fromkeys(sorted(needed if name in written else needed - {name}), "needs") | found

    def cautious(self, name: str) -> set[str]:
        """The stages that may write what it reads, or that write what its checks read."""
        usage, rank = self.usages[name], self._rank(name)
        others = {table for table in usage.looks | self._checked(usage) if self._rank(table) <= rank}
        found = {writer for table in others for writer in self.writers.get(table, ())}
        unclaimed = {layer_of(table) for table in (usage.reads | others) if table not in self.writers}
        found.update(other for other in self.unknown_writers if layer_of(other) in unclaimed)
        # A notebook that reads no table may read files that the layers before it leave.
        reads_none = not (usage.reads - usage.writes or self._is_model(name) or self._needs(name) is not None)
        if usage.more_reads or reads_none:
            found.update(other for other in self.usages if self._rank(other) < rank)
        return found - {name}

    def _checked(self, usage: Usage) -> set[str]:
        found: set[str] = set()
        for table in usage.writes:
            with suppress(KitError):  # the stage will say what is wrong with its suite
                suite = gates.load_suite(self.project, table, usage.references.get(table))
                found |= gates.tables_read(self.project, suite)
        return found

    def _needs(self, name: str) -> list[str] | None:
        return self.project.stages[name].needs if name in self.project.stages else None

    def _is_model(self, name: str) -> bool:
        return self.usages[name].is_model

    def _rank(self, name: str) -> int:
        layers, layer = self.project.layers, layer_of(name)
        return layers.index(layer) if layer in layers else len(layers)


def _order(edges: Edges) -> list[str]:
    try:
        return list(TopologicalSorter(edges).static_order())
    except CycleError as error:
        links = [f"{name} {edges[name][other]} {other}" for name, other in pairwise(reversed(error.args[1]))]
        raise ConfigError(
            f"The stages form a cycle: {'; '.join(links)}.",
            "No stage has run.",
            "Take away one of those reads or `needs`, or write the tables in one notebook.",
        ) from None


def _add_unless_circular(edges: Edges, wanted: dict[str, set[str]]) -> None:
    dependents = defaultdict(list)
    for name, needs in edges.items():
        for other in needs:
            dependents[other].append(name)
    for name, others in wanted.items():
        downstream, frontier = set[str](), [name] if others else []
        while frontier:
            new = set(dependents[frontier.pop()]) - downstream
            downstream |= new
            frontier += new
        for other in sorted(others - downstream - edges[name].keys()):
            edges[name][other] = "waits for"
            dependents[other].append(name)
