"""What the records of several runs say about each stage and table."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from kit.gates.verdict import result_status
from kit.project.context import TableReceipt
from kit.runs.records import Run


@dataclass
class Table:
    name: str
    stage: str
    receipt: TableReceipt  # the newest
    run: str
    published: datetime
    changed: datetime | None = None  # when a run last changed a row
    rows: dict[str, int] = field(default_factory=dict)  # after each run

    @property
    def layer(self) -> str:
        return self.name.partition(".")[0]


def tables(runs: list[Run], layers: list[str]) -> list[Table]:
    """Every table that the runs, newest first, committed."""
    found: dict[str, Table] = {}
    for run in runs:
        for stage in run.stages.values():
            when = stage.ended or run.as_of
            for name, receipt in stage.committed().items():
                table = found.setdefault(name, Table(name, stage.name, receipt, run.id, when))
                table.rows[run.id] = receipt.rows
                if receipt.inserted or receipt.updated or receipt.deleted:
                    table.changed = table.changed or when
    order = {layer: place for place, layer in enumerate(layers)}
    return sorted(found.values(), key=lambda table: (order.get(table.layer, len(order)), table.name))


def timeline(run: Run, now: datetime) -> dict[str, list[tuple[float, float, str]]]:
    """Each stage's tries: the start and the length in percent of the run, and the status."""
    began = run.started or run.as_of
    times = [time for stage in run.stages.values() for time in (stage.started, stage.ended) if time]
    end = run.ended or (now if run.status == "running" else max(times, default=began))
    percent = max((end - began).total_seconds(), 0.001) / 100
    return {
        name: [
            (
                (attempt.started - began).total_seconds() / percent,
                ((attempt.ended or end) - attempt.started).total_seconds() / percent,
                stage.status if attempt is stage else "failed",
            )
            for attempt in stage.tries
            if attempt.started and stage.status != "reused"
        ]
        for name, stage in run.stages.items()
    }


def gates(run: Run) -> list[tuple[str, str, dict[str, Any]]]:
    """Each gated table's verdict and result, the worst first."""
    results = [item for stage in run.stages.values() for item in stage.outcome.gates.items()]
    results += [(f"{table}, after the last stage", result) for table, result in run.deferred.items()]
    verdicts = [(table, result_status(result), result) for table, result in results]
    return sorted(verdicts, key=lambda verdict: ["failed", "warning", "passed"].index(verdict[1]))


def schema_changes(runs: list[Run]) -> list[tuple[Run, str, list[str]]]:
    return [
        (run, name, receipt.schema_changes)
        for run in runs
        for stage in run.stages.values()
        for name, receipt in stage.committed().items()
        if receipt.schema_changes
    ]
