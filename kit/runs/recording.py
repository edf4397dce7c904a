"""The beginning and the end of a run's record, for stages and for other commands that commit."""

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from kit.project.config import Project, Target
from kit.runs import alerts, records, summary, tables
from kit.runs.claims import claim_machine, claim_warehouse
from kit.runs.records import Run, failure_of
from kit.runs.stopping import Stop


@contextmanager
def recording(project: Project, target: Target, record: Run) -> Iterator[None]:
    """Give the record its id and folder; afterwards settle it, store it, and alert."""
    record.started = datetime.now(UTC)
    record.id = f"{record.started:%Y%m%d-%H%M%S-%f}"[:-3] + f"-{uuid.uuid4().hex[:4]}"
    record.folder = str(project.private("runs", record.id))
    with suppress(OSError, subprocess.SubprocessError):
        git = ["git", "describe", "--always", "--dirty", "--exclude=*", "--abbrev=64"]
        found = subprocess.check_output(
            git, cwd=project.root, text=True, stderr=subprocess.DEVNULL, timeout=20
        )
        record.git_commit, record.git_dirty = found.strip().removesuffix("-dirty"), "-dirty" in found
    with FileLock(Path(record.folder, records.ALIVE)):
        record.save()
        try:
            yield
        except BaseException as error:
            record.error = failure = failure_of(error)
            # No row has been read before the first stage, so a failed sign-in, say, may go in an alert.
            if record.is_ordinary and any(stage.status == "pending" for stage in record.stages.values()):
                failure.summary = failure.cause
            raise
        finally:
            record.ended = datetime.now(UTC)
            record.close()
            _tell(project, target, record)


@contextmanager
def command_run(project: Project, target: Target, label: str) -> Iterator[str]:
    """A run without stages, such as a rollback. It holds the target's claim, and gives its id."""
    now = datetime.now(UTC)
    record = Run(id="", project=project.settings.name, target=target.name, as_of=now, command=label)
    list(records.read_runs(project))  # a newer kit's records are refused here
    with (
        claim_machine(project, target, summary.say),
        recording(project, target, record),
        claim_warehouse(project, target, record.id, Stop(), summary.say),
    ):
        yield record.id


def _tell(project: Project, target: Target, record: Run) -> None:
    """Nothing here changes the run's result."""
    recovered: list[str] = []
    try:
        record.save()
    except Exception as error:
        record.problems.append(f"The run's record could not be saved. {error}")
    try:
        recovered = tables.store(project, target, record)
    except Exception as error:
        why = getattr(error, "cause", error)
        record.problems.append(f"The run is not in _kit.runs yet; the next run adds it. {why}")
    if record.is_ordinary:
        record.problems += alerts.tell(project, target, record, recovered)
    with suppress(OSError):
        record.save()
    records.prune(project, target.name)
    for problem in record.problems:
        summary.warn(problem)
