"""The record of a run: `.kit/runs/<id>/run.json`, beside its executed notebooks and logs."""

import shutil
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec

from kit.project.config import Project
from kit.project.context import Notice, Options, Outcome, RunContext, TableReceipt, add_receipts
from kit.project.errors import CommitStatus, ConfigError, KitError
from kit.project.secrets import scrub
from kit.project.system import replace_file

FORMAT = 1
RECORD = "run.json"
ALIVE = "alive.lock"  # held by the run's process for as long as the run lasts

# `skipped`: a stage that it needs failed. `reused`: it finished in the run that this one resumes.
StageStatus = Literal["pending", "running", "succeeded", "reused", "failed", "skipped", "interrupted"]


class Failure(msgspec.Struct, kw_only=True):
    type: str
    message: str  # it may hold row values
    summary: str  # it holds none, so it may leave this machine
    cell: int | None = None  # counted from 1 in the stage's own notebook
    source: str = ""
    traceback: str = ""
    file: str | None = None  # a SQL model's, from the project's root
    line: int | None = None
    # The parts of an error that the kit raised:
    cause: str = ""
    state: str = ""
    next_step: str = ""
    commit_status: CommitStatus = "none"
    query_id: str | None = None


def failure_of(error: BaseException) -> Failure:
    """An error as data, which can leave the process that raised it."""
    if isinstance(error, SystemExit):
        return plain_failure("Unfinished", "The notebook called exit before its last cell had finished.")
    failure = Failure(type=type(error).__name__, message=str(error), summary="")
    if isinstance(error, KitError):
        for part in ("cause", "state", "next_step", "summary", "commit_status", "query_id", "line"):
            setattr(failure, part, getattr(error, part))
    return failure


def plain_failure(type: str, message: str) -> Failure:
    """A failure in the runner's own words, which hold no row values."""
    return Failure(type=type, message=message, summary=message)


class Timed(msgspec.Struct, kw_only=True):
    started: datetime | None = None
    ended: datetime | None = None

    @property
    def seconds(self) -> float | None:
        return (self.ended - self.started).total_seconds() if self.started and self.ended else None


class Attempt(Timed, kw_only=True):
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    error: Failure | None = None
    notebook: str | None = None  # file names in the run's folder
    log: str | None = None


class StageRun(Attempt, kw_only=True):
    """A stage in a run. Its own fields tell of the last try, and `earlier` of those before it."""

    name: str
    status: StageStatus = "pending"
    params: dict[str, Any] = {}
    attempts: int = 0
    earlier: list[Attempt] = []

    @property
    def finished(self) -> bool:
        return self.status in ("succeeded", "reused")

    @property
    def tries(self) -> list[Attempt]:
        return [*self.earlier, self]

    @property
    def commits(self) -> list[int]:
        return [commit for attempt in self.tries for commit in attempt.outcome.commits]

    def committed(self) -> dict[str, TableReceipt]:
        """Each table's receipt, over all tries."""
        total: dict[str, TableReceipt] = {}
        for attempt in self.tries:
            add_receipts(total, attempt.outcome.tables)
        return total

    def count(self, kind: str) -> int:
        """One figure of the receipts, over all tables."""
        return sum(getattr(receipt, kind) for receipt in self.committed().values())

    def notices(self) -> list[Notice]:
        return list(dict.fromkeys(note for attempt in self.tries for note in attempt.outcome.notices))


class _Versioned(msgspec.Struct):
    format: int = FORMAT


class Run(Timed, kw_only=True):
    format: int = FORMAT
    id: str
    project: str
    target: str
    status: Literal["running", "succeeded", "failed", "interrupted"] = "running"
    as_of: datetime  # the "now" of its stages, which a resumed run takes over
    params: dict[str, Any] = {}
    options: Options = msgspec.field(default_factory=Options)
    schedule: str | None = None
    resumes: str | None = None
    command: str | None = None  # of a run without stages, such as a rollback
    git_commit: str | None = None
    git_dirty: bool = False
    stages: dict[str, StageRun] = {}  # the selected ones, each after those it needs
    graph: dict[str, list[str]] = {}  # every stage of the project, and what it needs
    deferred: dict[str, dict[str, Any]] = {}  # the results of the checks that ran after the last stage
    notices: list[Notice] = []  # from those checks
    error: Failure | None = None  # of the run itself, not of a stage
    problems: list[str] = []  # what went wrong without changing the result, such as an alert not sent
    in_warehouse: bool = False
    folder: str = ""

    @property
    def is_ordinary(self) -> bool:
        """Only such a run alerts, or can be resumed."""
        return not (self.command or self.options.reconcile)

    @property
    def failed_deferred_checks(self) -> bool:
        return self.error is not None and any(result["meta"]["blocks"] for result in self.deferred.values())

    def context(self, stage: str, **more: Any) -> RunContext:
        options = msgspec.structs.asdict(self.options)
        return RunContext(
            id=self.id,
            stage=stage,
            target=self.target,
            folder=self.folder,
            started=self.as_of,
            **options,
            **more,
        )

    def close(self) -> None:
        """Settle the statuses, once nothing runs any more."""
        for stage in self.stages.values():
            context = self.context(stage.name)
            if stage.status == "pending" and context.file(".outcome.json").exists():
                stage.status, stage.attempts = "running", 1  # a model that began after the last save
            if stage.status == "running" and not stage.ended:
                stage.outcome = context.read_outcome()
            if stage.status in ("pending", "running"):
                stage.status = "interrupted"
        statuses = {stage.status for stage in self.stages.values()}
        if not self.error and ("interrupted" in statuses or not self.ended):
            self.status = "interrupted"
        else:
            self.status = "failed" if self.error or "failed" in statuses else "succeeded"

    def save(self) -> None:
        # Only free text is scrubbed: a secret that happens to equal a name must not break the record.
        parts: list[Run | StageRun] = [self, *self.stages.values()]
        for part in parts:
            part.params = {name: scrub(value) for name, value in part.params.items()}
        tries = [attempt for stage in self.stages.values() for attempt in stage.tries]
        for error in filter(None, [self.error, *(attempt.error for attempt in tries)]):
            for text in ("message", "summary", "source", "traceback", "cause", "state", "next_step"):
                setattr(error, text, scrub(getattr(error, text)))
        self.problems = scrub(self.problems)
        replace_file(Path(self.folder, RECORD), msgspec.json.encode(self))


class RunError(KitError):
    """A run did not finish. `run` is its record."""

    run: Run


def read_runs(project: Project, target: str | None = None) -> Iterator[Run]:
    """The project's runs, newest first."""
    for file in sorted(project.root.glob(f".kit/runs/*/{RECORD}"), reverse=True):
        try:
            run = _read(file)
        except (FileNotFoundError, msgspec.DecodeError):  # pruned just now, or cut short by a power loss
            continue
        if target in (None, run.target):
            yield run


def find_run(project: Project, id: str) -> Run:
    """The run with this id, or with the only id that starts or ends so; `last` is the newest."""
    runs = list(read_runs(project))
    found = (
        runs[:1] if id == "last" else [run for run in runs if run.id.startswith(id) or run.id.endswith(id)]
    )
    if len(found) != 1:
        raise ConfigError(f"{len(found) or 'No'} runs match {id!r}.", next_step="`kit runs` lists the ids.")
    return found[0]


def prune(project: Project, target: str) -> None:
    for run in list(read_runs(project, target))[project.settings.keep_runs :]:
        shutil.rmtree(run.folder, ignore_errors=True)


def _read(file: Path) -> Run:
    content = file.read_bytes()
    if (format := msgspec.json.decode(content, type=_Versioned).format) > FORMAT:
        raise KitError(
            f"The run record {file} is in format {format}, and this version of the kit reads format {FORMAT}.",
            next_step="Upgrade the kit.",
        )
    run = msgspec.json.decode(content, type=Run)
    abandoned = run.status == "running" and not _alive(file.parent)
    if abandoned:
        run = msgspec.json.decode(file.read_bytes(), type=Run)  # it may have ended since the first look
    run.folder = str(file.parent)
    if abandoned and run.status == "running":
        run.close()
    return run


def _alive(folder: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / ALIVE, blocking=False):
            return False
    except Timeout:
        return True
