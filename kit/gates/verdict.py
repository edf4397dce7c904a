"""What a gate found, for people and as Great Expectations' result JSON."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from kit.display.blocks import Grid
from kit.gates.checks import Finding
from kit.gates.suite import Expectation, Suite
from kit.gates.values import plain
from kit.project.context import Notice

SHOWN_ROWS = 5


@dataclass
class ExpectationResult:
    expectation: Expectation
    kwargs: dict[str, Any]  # with the suite's parameters filled in
    built_in: bool
    finding: Finding = field(default_factory=lambda: Finding(False))

    @property
    def blocks(self) -> bool:
        finding = self.finding
        critical = self.expectation.severity == "critical" and not finding.tolerated
        return not finding.success and (critical or finding.error is not None)

    @property
    def title(self) -> str:
        label, description = self.expectation.label, self.expectation.description
        if self.built_in:
            return f'the check "{description}"'
        return f"{label} [{' '.join(description.split())}]" if description else label

    @property
    def extent(self) -> str:
        """How many rows are at fault. Like `summary`, it holds no row values."""
        result = self.finding.result
        count = result.get("unexpected_count") or 0
        if "element_count" in result:
            return f"{count:,} of {result['element_count']:,} rows" if count else ""
        if "distinct" in self.expectation.type:
            count += result.get("missing_count", 0)
            return f"{count:,} value{'s' * (count != 1)}" if count else ""
        if self.finding.failing:  # a query's
            count = result.get("observed_value") or count
        return f"{count:,} row{'s' * (count != 1)}" if count else ""

    @property
    def summary(self) -> str:
        if self.finding.error:
            return f"{self.title} cannot be evaluated: {self.finding.error.splitlines()[0].rstrip('.')}"
        return f"{self.title} fails" + (f" for {self.extent}" if self.extent else "")

    def as_json(self) -> dict[str, Any]:
        expectation, finding = self.expectation, self.finding
        optional = {name: getattr(expectation, name) for name in ("description", "notes", "id")}
        ours: dict[str, Any] = {"note": finding.note}
        if not finding.success:
            ours |= {"summary": self.summary, "sample": finding.sample and plain(vars(finding.sample))}
        return {
            "success": finding.success,
            "expectation_config": {
                "type": expectation.type,
                "kwargs": plain(self.kwargs),
                "meta": plain(expectation.meta or {}),
                "severity": expectation.severity,
            }
            | {name: value for name, value in optional.items() if value},
            "result": plain(finding.result),
            "meta": {"blocks": self.blocks} | {name: value for name, value in ours.items() if value},
            "exception_info": {
                "raised_exception": finding.error is not None,
                "exception_message": finding.error,
                "exception_traceback": finding.error and "",
            },
        }


@dataclass
class Verdict:
    table: str
    suite: Suite | None
    judged: list[ExpectationResult]
    held: Grid | None = None  # some of the rows that quarantine sets aside
    held_count: int = 0
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def success(self) -> bool:
        return not any(entry.blocks for entry in self.judged)

    @property
    def memo(self) -> dict[str, list[int]]:
        return {name: bounds for entry in self.judged for name, bounds in entry.finding.memo.items()}

    @property
    def notices(self) -> list[Notice]:
        return [
            Notice(
                "info" if entry.expectation.severity == "info" else "warning", self.table, f"{entry.summary}."
            )
            for entry in self.judged
            if not entry.finding.success and not entry.blocks
        ]

    @cached_property
    def result(self) -> dict[str, Any]:
        """As Great Expectations would give it for the suite. A built-in check is listed only if it failed."""
        ran = [entry for entry in self.judged if not entry.finding.deferred]
        results = [entry.as_json() for entry in ran if not (entry.built_in and entry.finding.success)]
        passed = sum(result["success"] for result in results)
        return {
            "success": passed == len(results),
            "results": results,
            "suite_name": self.suite.name if self.suite else self.table,
            "suite_parameters": {},
            "statistics": {
                "evaluated_expectations": len(results),
                "successful_expectations": passed,
                "unsuccessful_expectations": len(results) - passed,
                "success_percent": passed / len(results) * 100 if results else None,
            },
            "meta": {
                "table": self.table,
                "blocks": not self.success,
                "built_in": [entry.expectation.description for entry in self.judged if entry.built_in],
                "deferred": [entry.title for entry in self.judged if entry.finding.deferred],
                "validation_time": self.at.strftime("%Y%m%dT%H%M%S.%fZ"),
            },
            "id": None,
        }


def result_status(result: dict[str, Any]) -> str:
    """One word for a `Verdict.result`."""
    return "failed" if result["meta"]["blocks"] else "passed" if result["success"] else "warning"
