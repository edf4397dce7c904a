"""What a plan found, for a terminal, Jupyter, a pull request or a program."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kit.display.blocks import CELL_WIDTH, Block, Grid, Shown, Status, Tone
from kit.project.secrets import scrub

_TONES: dict[str | None, Tone] = {"passed": "good", "failed": "bad", "fails": "bad"}
_TONES |= dict.fromkeys(("warning", "skipped", "not planned"), "warning")


@dataclass
class StagePlan:
    # `checked`: only its suites differ, and they were tried on the stored rows.
    status: Literal["runs", "checked", "fails", "skipped", "not planned"]
    reason: str  # why the plan took it up
    error: str | None = None


@dataclass(kw_only=True)
class TablePlan:
    kind: str
    new: bool
    inserted: int
    updated: int
    deleted: int
    rows: int | None  # afterwards; None for a view
    added: dict[str, str]
    dropped: list[str]
    retyped: dict[str, tuple[str, str]]
    columns: dict[str, int] = field(default_factory=dict)  # how many rows change in each
    gate: str | None = None
    sample: list[dict[str, Any]] = field(default_factory=list)

    @property
    def differs(self) -> bool:
        return any(
            (self.new, self.inserted, self.updated, self.deleted, self.added, self.dropped, self.retyped)
        )

    def column_changes(self) -> Iterator[tuple[str, str]]:
        yield from ((name, f"added as {type_}") for name, type_ in self.added.items() if not self.new)
        yield from ((name, "dropped") for name in self.dropped)
        yield from ((name, f"retyped from {old} to {new}") for name, (old, new) in self.retyped.items())
        yield from ((name, f"changes in {_count(n, 'row')}") for name, n in self.columns.items())


@dataclass(repr=False)
class Plan(Shown):
    target: str
    stages: dict[str, StagePlan] = field(default_factory=dict)
    tables: dict[str, TablePlan] = field(default_factory=dict)  # only those that differ
    gates: dict[str, str] = field(default_factory=dict)  # "passed", "warning" or "failed", where one ran
    # Those that fail: the table, whether the check blocks, and how it fails.
    checks: list[tuple[str, bool, str]] = field(default_factory=list)
    abandoned: list[str] = field(default_factory=list)  # the tables that no stage writes any more

    @property
    def fails(self) -> bool:
        """Whether a stage or a gate would fail."""
        return bool(self._stages("fails")) or "failed" in self.gates.values()

    @property
    def not_planned(self) -> list[str]:
        """The stages whose effects are unknown."""
        return self._stages("not planned")

    @property
    def success(self) -> bool:
        """Whether the review is complete, and every stage and gate would pass."""
        return not (self.fails or self.not_planned)

    def _stages(self, status: str) -> list[str]:
        return [name for name, stage in self.stages.items() if stage.status == status]

    def _headline(self) -> Status:
        said = ["the run would fail"] * self.fails
        if self.not_planned:
            said.append(f"incomplete, with {_count(len(self.not_planned), 'stage')} not planned")
        if self.tables:
            said.append(f"{_count(len(self.tables), 'table')} would change")
        elif self.success:
            said = ["no row would change" if self.stages else "no stage differs from what was last published"]
        tone: Tone = "good" if self.success else "bad" if self.fails else "warning"
        return Status(f"Plan for {self.target}: {'; '.join(said)}.", tone)

    def blocks(self) -> Iterator[Block]:
        yield self._headline()
        if self.stages:
            yield Grid(
                ["stage", "outcome", "why"],
                [(name, _status(stage.status), stage.reason) for name, stage in self.stages.items()],
            )
        for name, stage in self.stages.items():
            if stage.error:
                yield f"\n{name} {'would fail' if stage.status == 'fails' else 'was not planned'}. {stage.error}"
        for table, blocks, summary in self.checks:
            yield f"\n{table} would {'fail its gate' if blocks else 'get a warning'}: {summary}."
        if self.abandoned:
            yield f"\nNo stage writes {', '.join(self.abandoned)} any more. `kit drop` removes a table."
        if self.tables:
            yield from self._table_blocks()

    def _table_blocks(self) -> Iterator[Block]:
        yield "\nTables"
        yield Grid(
            ["table", "inserted", "updated", "deleted", "rows after", "gate"],
            [
                (name + " (new)" * t.new, t.inserted, t.updated, t.deleted, t.rows, _status(t.gate or ""))
                for name, t in self.tables.items()
            ],
        )
        if changes := [(name, *change) for name, t in self.tables.items() for change in t.column_changes()]:
            yield "\nColumns"
            yield Grid(["table", "column", "change"], changes)
        for name, table in self.tables.items():
            if table.sample:
                yield f"\nSome rows of {name}, before (-) and after (+)"
                yield Grid(list(table.sample[0]), [list(row.values()) for row in table.sample])

    def to_json(self) -> str:
        """The review as `kit plan --json` prints it."""
        checks = [dict(zip(("table", "blocks", "summary"), check, strict=True)) for check in self.checks]
        tables = {name: asdict(t) | {"sample": scrub(t.sample)} for name, t in self.tables.items()}
        found = asdict(self) | {"success": self.success, "checks": checks, "tables": tables}
        return json.dumps(found, indent=2, default=str)

    def to_markdown(self) -> str:
        """The review for a pull request."""
        title, *blocks = self.blocks()
        parts = [f"### {_escaped(title)}"]
        for block in blocks:
            if isinstance(block, Grid):
                head, *body = (
                    [_escaped(v, CELL_WIDTH * 3) for v in row] for row in (block.header, *block.rows)
                )
                rule = ["--:" if isinstance(value, int) else "---" for value in block.rows[0]]
                parts.append("\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body)))
            else:
                parts.append(_escaped(block.strip()))
        return "\n\n".join(parts) + "\n"


def _status(word: str) -> Status:
    return Status(word, _TONES.get(word))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _escaped(value: Any, width: int | None = None) -> str:
    """Text that Markdown shows as it is. The word joiner keeps @name from notifying anyone."""
    text = scrub("" if value is None else str(value))[:width]
    text = re.sub(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)
    text = re.sub(r"\r\n?|\n", "<br>", text.replace("@", "@\u2060"))
    return f"**{text}**" if isinstance(value, Status) and value.tone == "bad" else text
