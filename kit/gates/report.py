"""The verdicts of one check or publish, as people see them."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kit.display.blocks import Block, Grid, Shown, Status, as_text, with_nulls
from kit.gates.values import plain
from kit.gates.verdict import SHOWN_ROWS, ExpectationResult, Verdict
from kit.project.context import Notice
from kit.project.errors import ConfigError, GateError, nearest

if TYPE_CHECKING:
    import ibis

SHOWN_FAILURES = 10
LIMITS = ("min_value", "max_value", "value", "threshold", "value_set", "type_", "type_list", "to", "mostly")


class Report(Shown):
    """What the gates found. `success` is false where a publish would be refused."""

    def __init__(
        self,
        verdicts: Iterable[Verdict],
        table_of: Callable[[str], "ibis.Table"],
        is_current: Callable[[str], bool] = lambda table: True,
        remarks: Iterable[Notice] = (),
    ) -> None:
        self.verdicts = {verdict.table: verdict for verdict in verdicts}
        self._table_of, self._is_current = table_of, is_current
        self._remarks = list(remarks)  # on the drafts, from outside their gates

    @property
    def notices(self) -> list[Notice]:
        """The failures that do not block."""
        return [notice for verdict in self.verdicts.values() for notice in verdict.notices]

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
        """The rows that fail one expectation: by default the first that blocks, else the first that failed.

        Args:
            table: The table, as layer.table.
            expectation: Its number in the report, or its type.
            column: A column that it names.

        Example:
            stage.check().failing("raw.orders", column="total").to_pandas()
        """
        if table not in self.verdicts:
            raise ConfigError(f"The report has no table {table!r}. {nearest(table, self.verdicts)}")
        if not self._is_current(table):
            raise ConfigError(
                f"This report is of an earlier draft of {table}, whose rows are gone.",
                next_step=f'Check the present draft: stage.check().failing("{table}").',
            )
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
        """Raise the GateError that a publish would. Its first line holds no row values.

        Args:
            state: What the error says of the warehouse.
            next_step: The advice that it gives.

        Example:
            stage.check().raise_if_failed()
        """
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
        error = GateError(as_text(lines), state, next_step, summary=as_text(lines[:1]))
        error.report = self
        raise error

    def blocks(self) -> Iterator[Block]:
        failed = [table for table, verdict in self.verdicts.items() if not verdict.success]
        count = len(self.verdicts)
        if failed:
            yield Status(f"Gate failed: {', '.join(failed)}", "bad")
        elif count:
            yield Status(f"Gates passed: {count} table{'s' * (count != 1)}", "good")
        else:
            yield "Nothing was checked: no table is drafted."
        for verdict in sorted(self.verdicts.values(), key=lambda verdict: verdict.success):
            yield from _verdict_blocks(verdict, with_passes=count == 1)  # many tables' would bury the rest
        yield from (Status(f"{remark.table}: {remark.message}", "warning") for remark in self._remarks)


def _verdict_blocks(verdict: Verdict, with_passes: bool) -> Iterator[Block]:
    passed = sum(entry.finding.success and not entry.finding.deferred for entry in verdict.judged)
    origin = verdict.suite.file if verdict.suite else "no suite"
    yield f"{verdict.table}: {passed} of {len(verdict.judged)} checks passed ({origin})"
    numbered = sorted(enumerate(verdict.judged, 1), key=lambda e: (not e[1].blocks, e[1].finding.success))
    shown = [(n, e) for n, e in numbered if with_passes or not e.finding.success or e.finding.note]
    rows = [
        (n, _status(e), e.expectation.description or e.expectation.label, e.extent or _observed(e))
        for n, e in shown
    ]
    if rows:
        yield Grid(("#", "status", "expectation", "found"), rows)
    notes: dict[str, list[str]] = {}
    for number, entry in shown:
        if not entry.finding.success:
            yield from (Status(f"#{number} {entry.summary}.", _status(entry).tone), *_evidence(entry))
        if entry.finding.note:
            notes.setdefault(entry.finding.note, []).append(f"#{number}")
    yield from (f"{', '.join(numbers)}: {note}" for note, numbers in notes.items())
    if count := verdict.held_count:
        yield Status(f"Quarantine will hold {count:,} row{'s' * (count != 1)}.", "warning")
        if verdict.held:
            yield _sample(verdict.held)


def _status(entry: ExpectationResult) -> Status:
    if entry.finding.success:
        return Status("deferred" if entry.finding.deferred else "ok", None)
    if entry.blocks:
        return Status("ERROR" if entry.finding.error else "FAILED", "bad")
    return Status("info", None) if entry.expectation.severity == "info" else Status("warning", "warning")


def _sample(sample: Grid) -> Grid:
    return Grid(sample.header, with_nulls(sample.rows[:SHOWN_ROWS]))


def _observed(entry: ExpectationResult) -> str:
    value = entry.finding.result.get("observed_value")
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(plain(value))


def _evidence(entry: ExpectationResult) -> Iterator[Block]:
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
        yield _sample(finding.sample)
