"""The report's three diagrams, as boxes laid out from left to right."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from statistics import fmean

from kit.display.times import span
from kit.runs.records import Run
from kit.runs.report.facts import Table
from kit.values.types import JSON

LETTER, LINE, PADDING, GAP_X, GAP_Y = 7.3, 17, 10, 56, 14  # pixels, in a 12-pixel monospace font
LONGEST_LINE = 34
MANY_BOXES = 30  # with more, a box shows only its name
MANY_EDGES = 12  # more between the same two sets of boxes go through a junction


@dataclass(eq=False)
class Box:
    lines: list[str]  # the first is its title
    style: str
    after: dict[str, str] = field(default_factory=dict)  # the boxes that lead to it, and each line's style
    link: str = ""  # the id of what it opens
    edges: list[tuple["Box", str]] = field(default_factory=list)  # `after`, once laid out
    compact: bool = False
    x: float = 0
    y: float = 0
    width: float = 0

    @property
    def height(self) -> float:
        return len(self.shown) * LINE + PADDING

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def shown(self) -> list[str]:
        half = LONGEST_LINE // 2  # names tend to differ at their ends
        return [
            line if len(line) <= LONGEST_LINE else f"{line[: half - 1]}…{line[-half:]}"
            for line in self.lines[: 1 if self.compact else None]
        ]


@dataclass
class Diagram:
    boxes: list[Box]  # from right to left, so that a box's edges pass behind the boxes before it
    width: float
    height: float
    gap: float  # between columns


def stage_graph(run: Run) -> Diagram:
    boxes, ancestors = {}, dict[str, set[str]]()
    for name in TopologicalSorter(run.graph).static_order():
        needs = run.graph[name]
        stage = run.stages.get(name)
        detail = (
            stage.status + (f", {span(stage.seconds)}" if stage.seconds else "") if stage else "not selected"
        )
        # What a stage needs through another one would only clutter the picture.
        implied = {far for near in needs for far in ancestors[near]}
        ancestors[name] = implied | set(needs)
        after = {near: "flow" for near in needs if near not in implied}
        boxes[name] = Box(
            [name, detail], stage.status if stage else "idle", after, f"stage-{name}" if stage else ""
        )
    return _lay_out(_simplified({name: boxes[name] for name in run.graph}))


def lineage(tables: list[Table]) -> Diagram:
    boxes: dict[str, Box] = {}
    for table in tables:
        receipt = table.receipt
        sources = [receipt.source] if receipt.source else []
        for name in (*sources, *receipt.reads):
            host, _, path = name.split("://")[-1].partition("/")
            boxes.setdefault(name, Box([line for line in (path, host) if line], "idle"))
        rows = f"{receipt.rows:,} row{'s' * (receipt.rows != 1)}"
        detail = {"view": "view", "history": f"history, {rows}"}.get(receipt.kind, rows)
        after = dict.fromkeys(sources + receipt.reads, "flow")
        boxes[table.name] = Box([table.name, detail], receipt.kind, after, f"table-{table.name}")
    return _lay_out(_simplified(boxes))


def _simplified(boxes: dict[str, Box]) -> dict[str, Box]:
    """Keeps a large graph readable. A layer that waits for all of another would need a line for each pair."""
    followers: dict[tuple[str, ...], list[Box]] = defaultdict(list)
    for box in boxes.values():
        box.compact = len(boxes) > MANY_BOXES
        followers[tuple(sorted(box.after))].append(box)
    for number, (before, group) in enumerate(followers.items()):
        if min(len(before), len(group)) > 1 and len(before) * len(group) > MANY_EDGES:
            boxes[f"junction {number}"] = Box([f"all {len(before)}"], "idle", dict.fromkeys(before, "flow"))
            for box in group:
                box.after = {f"junction {number}": "flow"}
    return boxes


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
            boxes[table.name] = Box(lines, table.receipt.kind, after, f"table-{table.name}")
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
    for name, box in boxes.items():
        box.edges = [(boxes[before], style) for before, style in box.after.items() if before != name]
    edges = [(start, end) for end in boxes.values() for start, _ in end.edges]
    by_depth = groupby(sorted(boxes, key=depths.__getitem__), depths.__getitem__)
    columns = [[boxes[name] for name in names] for _, names in by_depth]
    x, gap = 1.0, GAP_X * (2 if len(boxes) > MANY_BOXES else 1)
    for column in columns:
        width = max(len(line) for box in column for line in box.shown) * LETTER + 2 * PADDING
        for box in column:
            box.x, box.width = x, width
        _stack(column, [(end, start) for start, end in edges if start.x])
        x += width + gap
    for first in columns[:1]:
        _stack(first, edges)
    height = max((box.y + box.height for box in boxes.values()), default=0)
    return Diagram(
        [box for column in reversed(columns) for box in column], max(x - gap + 2, 0), height + 2, gap
    )


def _stack(column: list[Box], neighbours: list[tuple[Box, Box]]) -> None:
    levels: dict[Box, list[float]] = defaultdict(list)
    for box, neighbour in neighbours:
        levels[box].append(neighbour.middle)
    bottom = 1.0
    for box in sorted(column, key=lambda box: round(fmean(levels[box] or [box.middle if box.y else 0]))):
        box.y = max(fmean(levels[box] or [0]) - box.height / 2, bottom)
        bottom = box.y + box.height + (GAP_Y / 3 if box.compact else GAP_Y)
    # Stacking only pushes boxes down, so the column moves back up as far as they were pushed on average.
    pushed = [box.middle - fmean(levels[box]) for box in column if levels[box]]
    lift = min(fmean(pushed or [0]), min(box.y for box in column) - 1)
    for box in column:
        box.y -= lift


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
