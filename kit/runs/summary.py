"""A run in words: what happened, what state the data is in, and what to type."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kit.display.blocks import Block, Grid, Shown, as_text
from kit.project.context import command
from kit.project.errors import UNCHANGED
from kit.runs.records import Failure, Run, StageRun

Say = Callable[[str], None]
MAX_NAMES = 20
_SUDDEN = ("KernelDied", "WorkerDied", "Timeout", "Interrupted")


def say(text: str) -> None:
    with suppress(OSError):  # a closed pipe or terminal must not end the run
        print(as_text([text]), flush=True)


def warn(text: str) -> None:
    with suppress(OSError):
        print(as_text([f"Warning: {text}"]), file=sys.stderr, flush=True)


def safe_error(error: Failure) -> str:
    """An error without row values."""
    return f"{error.type}: {error.summary}" if error.summary else f"{error.type}."


def broken(run: Run) -> list[StageRun]:
    tried = [stage for stage in run.stages.values() if stage.attempts]
    return [stage for stage in tried if stage.status in ("failed", "interrupted")]


def cause_line(stage: StageRun, safe: bool = False) -> str:
    error = stage.error
    if not error:
        return f"{stage.name} was cut off: the run's process died."
    where = f" in cell {error.cell}" if error.cell else ""
    where += f" in {error.file}, line {error.line}" if safe and error.line and error.file else ""
    where += f" on try {stage.attempts}" if stage.earlier else ""
    return f"{stage.name} {'failed' if stage.status == 'failed' else 'stopped'}{where}. {_what(error, safe)}"


def _what(error: Failure, safe: bool) -> str:
    what = safe_error(error) if safe else f"{error.type}: {(error.cause or error.message)[:4000]}"
    return what + (f" Query id: {error.query_id}." if error.query_id else "")


def state_line(stage: StageRun) -> str:
    """What a stage that did not finish left in the warehouse."""
    error, said = stage.error, []
    if stage.commits:
        said.append(f"{stage.name} had already committed to {', '.join(stage.committed())}, and that stays.")
    if error and error.commit_status == "unknown":
        said.append(
            f"The outcome of the last commit of {stage.name} is unknown: it landed whole or not at all."
        )
    elif error and error.commit_status == "landed":
        said.append(f"The last commit of {stage.name} landed before it failed.")
    elif not said and stage.attempts and (not error or error.type in _SUDDEN):
        said.append(f"{stage.name} reported no commit; one that was under way landed whole or not at all.")
    return " ".join(said) or f"{stage.name} committed nothing."


def details(run: Run) -> str:
    return f"`kit runs {run.id}` and `kit report` have the details."


def next_step(run: Run) -> str:
    if not run.is_ordinary:
        return f"`kit runs {run.id}` has the details."
    if run.failed_deferred_checks:  # resuming would not run the stage that was fixed
        return f"{details(run)} After the fix, run the stages again on {run.target}."
    return f"{details(run)} After the fix, {command('run', '--resume', target=run.target)} finishes the run."


def failure_lines(run: Run, safe: bool = False) -> tuple[str, str, str]:
    """The cause, the state left and the next step."""
    causes = [f"Run {run.id} on {run.target} {'failed' if run.status == 'failed' else 'was interrupted'}."]
    if run.error:
        causes.append(_what(run.error, safe))
    for stage in broken(run):
        causes.append(cause_line(stage, safe).replace("\n", "\n    "))
        if stage.notebook and not safe:
            causes.append(f"    Notebook: {_short_path(run, stage.notebook)}")
    errors = [run.error, *(stage.error for stage in broken(run))]
    own = [error for error in errors if error and not safe]
    states = list(map(state_line, broken(run)))
    if not any(stage.commits for stage in broken(run)):  # an error knows nothing of an earlier commit
        # Said of one stage, "nothing was published" would mislead beside those that finished.
        told = (
            error.state.replace(UNCHANGED, "").strip() for error in own if error.commit_status != "unknown"
        )
        states += dict.fromkeys(filter(None, told))
    finished = [name for name, stage in run.stages.items() if stage.finished]
    waiting = [name for name, stage in run.stages.items() if not stage.finished and not stage.attempts]
    states += [f"Finished: {some(finished)}."] if finished else []
    states += [f"Not run: {some(waiting)}."] if waiting else []
    steps = [*dict.fromkeys(error.next_step for error in own if error.next_step), next_step(run)]
    return as_text(causes), as_text([" ".join(states)]), as_text(["\n      ".join(steps)])


def some(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMES]) + (f" and {len(names) - MAX_NAMES} more" if names[MAX_NAMES:] else "")


def stage_line(stage: StageRun) -> str:
    parts = [f"{stage.seconds:.1f} s"] if stage.seconds is not None else []
    parts += [f"try {stage.attempts}"] if stage.earlier else []
    parts += [stage.error.type] if stage.error else [_changes(stage)] if stage.finished else []
    lines = [f"  {stage.status:<11} {stage.name}" + (f"  ({', '.join(parts)})" if parts else "")]
    lines += [
        f"{table}: {receipt.refresh}" + (f" ({receipt.reason})" if receipt.reason else "")
        for table, receipt in stage.outcome.tables.items()
        if receipt.refresh
    ]
    lines += [f"{note.kind}: {note.table}: {note.message}" for note in stage.outcome.notices]
    return f"\n{'':14}".join(lines)


def closing_line(run: Run) -> str:
    finished = sum(stage.finished for stage in run.stages.values())
    return f"Run {run.status} in {run.seconds or 0:.1f} s: {finished} of {len(run.stages)} stages finished."


def plan_text(run: Run) -> str:
    lines = [f"Plan for {run.target}; nothing has run."]
    for number, stage in enumerate(run.stages.values(), 1):
        lines.append(
            f"{number:>3}. {stage.name}" + (f"  (finished in {run.resumes})" if stage.finished else "")
        )
        needs = [name for name in run.graph[stage.name] if name in run.stages]
        lines += [f"       after {', '.join(needs)}"] if needs else []
        lines += [f"       {name} = {json.dumps(value)}" for name, value in stage.params.items()]
    return "\n".join(lines)


def listing(runs: Iterable[Run]) -> str:
    rows = [
        (
            run.id,
            run.target,
            run.status,
            f"{run.started.astimezone():%Y-%m-%d %H:%M}" if run.started else "",
            _seconds(run.seconds),
            f"{sum(stage.finished for stage in run.stages.values())}/{len(run.stages)}",
            _note(run),
        )
        for run in runs
    ]
    header = ("id", "target", "status", "started", "seconds", "stages", "note")
    return as_text([Grid(header, rows)]) if rows else "No runs yet. Start one with `kit run`."


def reconciliation(run: Run) -> tuple[str, bool]:
    """What `kit reconcile` found, and whether any table differs from its source or its rebuild."""
    kinds = ("missing", "stale", "deleted")
    tables = {
        table: found for stage in run.stages.values() for table, found in stage.outcome.reconciled.items()
    }
    blocks: list[Block] = [
        Grid(("table", *kinds), [(table, *map(found.get, kinds)) for table, found in tables.items()])
    ]
    for table, found in tables.items():
        examples = found.get("examples", {})
        blocks += [f"{table}, {kind}: {'; '.join(map(str, keys))}" for kind, keys in examples.items() if keys]
        blocks += [f"{table}: {found['note']}."] if "note" in found else []
    differs = any(found.get(kind) for found in tables.values() for kind in kinds)
    if not tables:
        blocks = ["The stage drafts no table, so nothing was compared."]
    elif not differs:
        partial = any("note" in found for found in tables.values())
        blocks.append(
            "No difference in what was compared." if partial else "Each table matches a fresh build."
        )
    elif run.options.reconcile == "fix":
        blocks.append("These differences are now fixed.")
    else:
        again = ["reconcile", *run.stages, "--fix", *["--reset-cursor"] * run.options.reset_cursor]
        blocks.append(
            f"Nothing was changed. To fix it: {command(*again, target=run.target, params=run.params)}"
        )
    return as_text(blocks), differs


class ShownRun(Run):
    """A record that shows as its summary."""

    def __repr__(self) -> str:
        return repr(RunSummary(self))

    def _repr_html_(self) -> str:
        return RunSummary(self)._repr_html_()


def shown(run: Run) -> ShownRun:
    return ShownRun(**msgspec.structs.asdict(run))


@dataclass(repr=False)
class RunSummary(Shown):
    run: Run

    def blocks(self) -> Iterator[Block]:
        run = self.run
        if not run.id:
            yield plan_text(run)
            return
        yield f"Run {run.id} on {run.target}: {run.status}"
        dirty = " with uncommitted changes" if run.git_dirty else ""
        facts = {
            "Command": run.command,
            "Parameters": run.params and json.dumps(run.params),
            "Git commit": run.git_commit and run.git_commit[:12] + dirty,
            "Schedule": run.schedule,
            "Resumes": run.resumes,
            "Notebooks and logs": _short_path(run),
        }
        yield from (f"{label}: {value}" for label, value in facts.items() if value)
        stages = run.stages.values()
        rows = [(stage.name, stage.status, stage.attempts, _seconds(stage.seconds)) for stage in stages]
        yield from [Grid(("stage", "status", "tries", "seconds"), rows)] if rows else []
        shown = ("rows", "inserted", "updated", "deleted", "quarantined", "cursor_after")
        receipts = [
            (table, *(getattr(receipt, name) for name in shown))
            for stage in stages
            for table, receipt in stage.committed().items()
        ]
        if receipts:
            yield ""
            yield Grid(("table", *shown[:-1], "cursor"), receipts)
        yield from (
            f"{note.kind}: {note.table}: {note.message}" for stage in stages for note in stage.outcome.notices
        )
        yield from (f"{note.kind}: {note.table}: {note.message}" for note in run.notices)
        yield from (f"Warning: {problem}" for problem in run.problems)
        for stage in broken(run):
            if stage.error and stage.error.source:
                part = "line" if stage.error.file else "cell"
                yield f"\nThe {part} of {stage.name} that failed:\n{stage.error.source}"
        if run.status in ("failed", "interrupted"):
            yield "\n{}\nState: {}\nNext: {}".format(*failure_lines(run))


def _note(run: Run) -> str:
    notable = [
        f"{name} {stage.status}"
        for name, stage in run.stages.items()
        if stage.status in ("failed", "running")
    ]
    return ", ".join(filter(None, [run.command, run.options.reconcile and "reconcile", *notable]))


def _changes(stage: StageRun) -> str:
    counts = {kind: stage.count(kind) for kind in ("inserted", "updated", "deleted", "quarantined")}
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count) or "no row changed"


def _seconds(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)


def _short_path(run: Run, *name: str) -> str:
    path = Path(run.folder, *name)
    return str(path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path)
