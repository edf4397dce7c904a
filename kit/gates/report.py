"""The verdicts of one check or publish, as people see them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kit.display.blocks import Block, Grid, Shown, as_text
from kit.gates.values import plain
from kit.gates.verdict import Judged, Verdict
from kit.project.errors import ConfigError, GateError, nearest

if TYPE_CHECKING:
    import ibis

SHOWN_ROWS = 5
SHOWN_FAILURES = 10
LIMITS = ("min_value", "max_value", "value", "threshold", "value_set", "type_", "type_list", "mostly")


class Report(Shown):
    """What the gates found. `success` is false where a publish would be refused."""

    def __init__(self, verdicts: Iterable[Verdict], table_of: Callable[[str], "ibis.Table"]) -> None:
        self.verdicts = {verdict.table: verdict for verdict in verdicts}
        self._table_of = table_of

    @property
    def success(self) -> bool:
        return all(verdict.success for verdict in self.verdicts.values())

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each table's Great Expectations result JSON."""
        return {table: verdict.result for table, verdict in self.verdicts.items()}

    def failing(
        self, table: str, expectation: int | str | None = None, column: str | None = None
    ) -> "ibis.Table":
        """The rows at fault in one expectation, chosen by its number in the report, its type or its column.

        With no choice, it is the first that blocks, else the first that failed.
        """
        if table not in self.verdicts:
            raise ConfigError(f"The report has no table {table!r}. {nearest(table, self.verdicts)}")
        chosen = [
            entry
            for number, entry in enumerate(self.verdicts[table].judged, 1)
            if entry.finding.failing
            and expectation in (None, number, entry.expectation.type)
            and (column is None or column in entry.expectation.columns)
        ]
        if not chosen:
            raise ConfigError(
                f"No such expectation of {table} judges single rows.",
                next_step="Choose one by its number in the report, or look at the whole table.",
            )
        first = min(chosen, key=lambda entry: (not entry.blocks, entry.finding.success, not entry.extent))
        return self._table_of(str(first.finding.failing))

    def raise_if_failed(self, state: str = "", next_step: str = "") -> None:
        blocking = [(v, entry) for v in self.verdicts.values() for entry in v.judged if entry.blocks]
        if not blocking:
            return
        lines: list[Block] = []
        for number, (verdict, entry) in enumerate(blocking[:SHOWN_FAILURES]):
            origin = "built in" if entry.built_in or not verdict.suite else verdict.suite.file
            more = f" {len(blocking) - 1} more failed." if not number and blocking[1:] else ""
            lines += [
                f"{verdict.table} failed its gate: {entry.summary} ({origin}).{more}",
                *_evidence(entry),
            ]
        error = GateError(as_text(lines), state, next_step)
        error.report = self
        raise error

    def blocks(self) -> Iterator[Block]:
        failed = [table for table, verdict in self.verdicts.items() if not verdict.success]
        count = len(self.verdicts)
        yield (
            f"Gate failed: {', '.join(failed)}"
            if failed
            else f"Gates passed: {count} table{'s' * (count != 1)}"
        )
        for table, verdict in self.verdicts.items():
            passed = sum(entry.finding.success for entry in verdict.judged)
            origin = verdict.suite.file if verdict.suite else "no suite"
            yield f"{table}: {passed} of {len(verdict.judged)} checks passed ({origin})"
            # With several tables, the passes would bury the rest.
            shown = [
                (number, entry)
                for number, entry in enumerate(verdict.judged, 1)
                if count == 1 or not entry.finding.success or entry.finding.note
            ]
            if shown:
                rows = [
                    (
                        n,
                        _status(e),
                        e.expectation.description or e.expectation.label,
                        e.extent or _observed(e),
                    )
                    for n, e in shown
                ]
                yield Grid(("#", "status", "expectation", "found"), rows)
            for number, entry in shown:
                if not entry.finding.success:
                    yield from (f"#{number} {entry.summary}.", *_evidence(entry))
            notes: dict[str, list[str]] = {}
            for number, entry in shown:
                if entry.finding.note:
                    notes.setdefault(entry.finding.note, []).append(f"#{number}")
            yield from (f"{', '.join(numbers)}: {note}" for note, numbers in notes.items())


def _status(entry: Judged) -> str:
    if entry.finding.success:
        return "ok"
    if entry.blocks:
        return "ERROR" if entry.finding.error else "FAILED"
    return "info" if entry.expectation.severity == "info" else "warning"


def _observed(entry: Judged) -> str:
    value = entry.finding.result.get("observed_value")
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(plain(value))


def _evidence(entry: Judged) -> Iterator[Block]:
    """Lines that may hold row values."""
    finding = entry.finding
    if finding.error:
        yield from (f"  {line}" for line in finding.error.splitlines()[1:4])
        return
    facts = [(name, entry.kwargs.get(name)) for name in LIMITS if not entry.built_in]
    if not finding.sample:
        result = finding.result
        facts += [
            ("observed", result.get("observed_value")),
            ("mismatched", result.get("details", {}).get("mismatched")),
        ]
        facts += [(side, result.get(f"partial_{side}_list") or None) for side in ("unexpected", "missing")]
    if stated := [f"{name} {str(plain(value))[:200]}" for name, value in facts if value is not None]:
        yield f"  {', '.join(stated)}"
    if finding.sample:
        rows = [
            ["null" if value is None else value for value in row] for row in finding.sample.rows[:SHOWN_ROWS]
        ]
        yield Grid(finding.sample.header, rows)
