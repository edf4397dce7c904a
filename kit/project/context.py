"""What `kit run` tells a stage's process, and where the stage answers."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from kit.project.secrets import MASK, scrub
from kit.project.system import replace_file

VARIABLE = "KIT_RUN"


class Options(msgspec.Struct, kw_only=True):
    """What a run passes on to each of its stages."""

    full_refresh: bool = False
    discard_history: list[str] = []
    backfill: bool = False
    reset_cursor: bool = False
    keep_cursor: bool = False
    reconcile: Literal["report", "fix"] | None = None


class RunContext(Options, kw_only=True):
    """It reaches a kernel as JSON, in the KIT_RUN environment variable."""

    id: str
    stage: str
    target: str
    folder: str  # the run's own folder
    started: datetime  # a resumed run and a retry keep the first try's time
    params: dict[str, Any] = {}  # this stage's parameters, without secrets; they also fill suite parameters
    upstream: list[str] | None = None  # the stages whose tables this one may read; None allows all
    later: list[str] = []  # the stages that the run has yet to finish, and that are not upstream
    resume: bool = False
    given: dict[str, Any] = {}  # those of its parameters that came from -p or a schedule
    gates: bool = True  # off only on a scratch warehouse
    overlay: bool = False  # in `kit plan`: commits go to an overlay, and nothing is sent or landed
    fetch: bool = True  # it may read sources; in a plan, only a stage that was named

    def file(self, suffix: str) -> Path:
        """This stage's file of one kind in the run's folder."""
        return Path(self.folder) / f"{self.stage.replace('/', '.')}{suffix}"

    def read_outcome(self) -> "Outcome":
        file = self.file(".outcome.json")
        return msgspec.json.decode(file.read_bytes(), type=Outcome) if file.exists() else Outcome()

    def write_outcome(self, outcome: "Outcome") -> None:
        replace_file(self.file(".outcome.json"), msgspec.json.encode(outcome.scrubbed()))


class Notice(msgspec.Struct, frozen=True):
    """Something that a person should hear of. It holds no row values, so an alert may carry it."""

    kind: Literal["warning", "quarantine", "schema_change", "deprecation", "info"]
    table: str
    message: str


class TableReceipt(msgspec.Struct, kw_only=True):
    """received = filtered + duplicate + quarantined + inserted + updated + unchanged, except in history."""

    kind: Literal["table", "history", "view"] = "table"
    refresh: Literal["skipped", "incremental", "rebuilt"] | None = None  # of a derived table
    reason: str | None = None  # why it was refreshed that way
    requests: int = 0
    retries: int = 0
    declared_total: int | None = None
    received: int = 0
    filtered: int = 0
    duplicate: int = 0
    quarantined: int = 0
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    deleted: int = 0
    rows: int = 0  # in the table afterwards
    cursor_before: Any = None
    cursor_after: Any = None
    schema_changes: list[str] = []
    key: list[str] = []
    columns: dict[str, str] = {}
    reads: list[str] = []  # the tables it was computed from
    source: str | None = None
    parent: str | None = None  # the table of the parent stream


def add_receipts(total: dict[str, TableReceipt], later: dict[str, TableReceipt]) -> None:
    """For a table committed more than once, the counts add up and the rest is as it was last."""
    read = ("requests", "retries", "received", "filtered", "duplicate", "quarantined")
    written = ("inserted", "updated", "unchanged", "deleted", "schema_changes")
    for table, receipt in later.items():
        if first := total.get(table):
            sums = {name: getattr(first, name) + getattr(receipt, name) for name in (*read, *written)}
            receipt = msgspec.structs.replace(receipt, cursor_before=first.cursor_before, **sums)
        total[table] = receipt


class Outcome(msgspec.Struct, kw_only=True):
    """What a stage did. The stage rewrites it as it goes, so it survives a failure."""

    published: bool = False  # it published, and drafted nothing afterwards
    commits: list[int] = []
    tables: dict[str, TableReceipt] = {}
    gates: dict[str, dict[str, Any]] = {}  # Great Expectations result JSON; it holds row values
    notices: list[Notice] = []
    reads: list[str] = []
    sent: list[dict[str, Any]] = []
    reconciled: dict[str, dict[str, Any]] = {}

    def scrubbed(self) -> "Outcome":
        """Only free text is scrubbed: a secret that happens to equal a name must not break the record."""
        replace = msgspec.structs.replace
        texts = ("reason", "source", "cursor_before", "cursor_after", "schema_changes", "key", "columns")
        return replace(
            self,
            tables={
                table: replace(receipt, **{part: scrub(getattr(receipt, part)) for part in texts})
                for table, receipt in self.tables.items()
            },
            gates={table: _scrub_result(result) for table, result in self.gates.items()},
            notices=[replace(notice, message=scrub(notice.message)) for notice in self.notices],
            sent=list(map(_scrub_values, self.sent)),
            reconciled={table: _scrub_values(found) for table, found in self.reconciled.items()},
        )


def _scrub_result(result: dict[str, Any]) -> dict[str, Any]:
    """A gate's result without secrets. The keys of Great Expectations' format stay."""
    checks = [
        {part: _scrub_values(value) if isinstance(value, dict) else value for part, value in check.items()}
        for check in result.get("results", [])
    ]
    return result | {"results": checks, "meta": _scrub_values(result.get("meta", {}))}


def _scrub_values(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: scrub(value) for name, value in fields.items()}


_entered: ContextVar[RunContext | None] = ContextVar("run", default=None)


@contextmanager
def running(context: RunContext) -> Iterator[None]:
    """Make this the current run, for a stage that has no process of its own."""
    token = _entered.set(context)
    try:
        yield
    finally:
        _entered.reset(token)


def current_run() -> RunContext | None:
    text = os.environ.get(VARIABLE)
    return _entered.get() or (msgspec.json.decode(text, type=RunContext) if text else None)


def command(*words: str, target: str | None = None, params: dict[str, Any] | None = None) -> str:
    """A `kit` command for an error's advice, in backticks. It works when pasted: it names the target, by
    default the current run's, and a new `kit run` or `kit reconcile` gets the stage's parameters."""
    run, line = current_run(), ["kit", *words]
    if target := target or (run.target if run else None):
        line += ["--target", target]
    if params is None and run and words[0] in ("run", "reconcile") and "--resume" not in words:
        params = run.given
    for name, value in (params or {}).items():
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        # A secret was not saved, and its mask must not be pasted as a value.
        line += ["-p", f"{name}=${{{name.upper()}}}" if MASK in text else f"{name}={text}"]
    return f"`{shlex.join(line)}`"
