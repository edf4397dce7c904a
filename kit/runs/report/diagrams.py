"""The report's three diagrams, as boxes laid out from left to right."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from statistics import fmean

from kit.runs.records import Run
from kit.runs.report.facts import Table, span
from kit.values.types import JSON

LETTER, LINE, PADDING, GAP_X, GAP_Y = 7.3, 17, 10, 56, 14  # pixels, in a 12-pixel monospace font
LONGEST_LINE = 34


@dataclass(eq=False)
class Box:
    lines: list[str]  # the first is its title
    style: str
    after: dict[str, str] = field(default_factory=dict)  # the boxes that lead to it, and each line's style
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> float:
        return len(self.lines) * LINE + PADDING

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def shown(self) -> list[str]:
        half = LONGEST_LINE // 2  # names tend to differ at their ends
        return [
            line if len(line) <= LONGEST_LINE else f"{line[: half - 1]}…{line[-half:]}" for line in self.lines
        ]


@dataclass
class Diagram:
    boxes: list[Box]
    edges: list[tuple[Box, Box, str]]
    width: float
    height: float


def stage_graph(run: Run) -> Diagram:
    boxes = {}
    for name, needs in run.graph.items():
        stage = run.stages.get(name)
        detail = (
            stage.status + (f", {span(stage.seconds)}" if stage.seconds else "") if stage else "not selected"
        )
        # What a stage needs through another one would only clutter the picture.
        implied = {far for near in needs for far in run.graph[near]}
        after = {near: "flow" for near in needs if near not in implied}
        boxes[name] = Box([name, detail], stage.status if stage else "idle", after)
    return _lay_out(boxes)


def lineage(tables: list[Table]) -> Diagram:
    boxes: dict[str, Box] = {}
    for table in tables:
        receipt = table.receipt
        sources = [receipt.source] if receipt.source else []
        for name in (*sources, *receipt.reads):
            host, _, path = name.split("://")[-1].partition("/")
            boxes.setdefault(name, Box([line for line in (path, host) if line], "idle"))
        detail = "view" if receipt.kind == "view" else f"{receipt.rows:,} rows"
        boxes[table.name] = Box(
            [table.name, detail], receipt.kind, dict.fromkeys(sources + receipt.reads, "flow")
        )
    return _lay_out(boxes)


def entities(tables: list[Table]) -> dict[str, Diagram]:
    """For each layer: its tables with their keys, what they refer to, and their nested fields."""
    diagrams = {}
    for layer, group in groupby(tables, lambda table: table.layer):
        peers = [table for table in group if table.receipt.kind != "view"]
        boxes = {}
        for table in peers:
            key, columns = table.receipt.key, table.receipt.columns
            nested = [name for name, type_ in columns.items() if type_ == JSON]
            plain = [name for name in columns if name not in (*key, *nested) and not name.startswith("_kit_")]
            lines = [table.name, *(f"key {name}" for name in key), *_first(plain, 4)]
            after = {other.name: "many" for other in peers if _refers(table, other)}
            boxes[table.name] = Box(lines, table.receipt.kind, after)
            if nested:
                boxes[f"{table.name} nested"] = Box(
                    ["nested fields", *_first(nested, 8)], "idle", {table.name: "nested"}
                )
        if boxes:
            diagrams[layer] = _lay_out(boxes)
    return diagrams


def _refers(table: Table, other: Table) -> bool:
    """Whether it is the other's child, or holds the other's key. Each table's `id` is its own."""
    if table.receipt.parent == other.name:
        return True
    key = set(other.receipt.key)
    return key not in (set(), {"id"}, set(table.receipt.key)) and key <= table.receipt.columns.keys()


def _first(names: list[str], count: int) -> list[str]:
    return names if len(names) <= count + 1 else [*names[:count], f"and {len(names) - count} more"]


def _lay_out(boxes: dict[str, Box]) -> Diagram:
    """A column for each step of depth, with each box as level as it can be with its neighbours."""
    depths = _depths({name: set(box.after) for name, box in boxes.items()})
    edges = [(boxes[name], box, style) for box in boxes.values() for name, style in box.after.items()]
    edges = [edge for edge in edges if edge[0] is not edge[1]]
    by_depth = groupby(sorted(boxes, key=depths.__getitem__), depths.__getitem__)
    columns = [[boxes[name] for name in names] for _, names in by_depth]
    x = 1.0
    for column in columns:
        width = max(len(line) for box in column for line in box.shown) * LETTER + 2 * PADDING
        for box in column:
            box.x, box.width = x, width
        _stack(column, [(end, start) for start, end, _ in edges if start.x])
        x += width + GAP_X
    for first in columns[:1]:
        _stack(first, [(start, end) for start, end, _ in edges])
    height = max((box.y + box.height for box in boxes.values()), default=0)
    return Diagram(list(boxes.values()), edges, max(x - GAP_X + 1, 0), height + 1)


def _stack(column: list[Box], neighbours: list[tuple[Box, Box]]) -> None:
    levels: dict[Box, list[float]] = defaultdict(list)
    for box, neighbour in neighbours:
        levels[box].append(neighbour.middle)
    bottom = 1.0
    for box in sorted(column, key=lambda box: round(fmean(levels[box] or [box.middle if box.y else 0]))):
        box.y = max(fmean(levels[box] or [0]) - box.height / 2, bottom)
        bottom = box.y + box.height + GAP_Y


def _depths(after: dict[str, set[str]]) -> dict[str, int]:
    while True:
        try:
            order = list(TopologicalSorter(after).static_order())
            break
        except CycleError as error:  # a table may be computed from itself
            first, second = error.args[1][:2]
            after[second].remove(first)
    depths: dict[str, int] = {}
    for name in order:
        depths[name] = max((depths[before] + 1 for before in after[name]), default=0)
    return depths
