"""Runs as rows of `_kit.runs` and `_kit.stage_runs`. They hold no secrets and no row values."""

import json
from contextlib import closing
from typing import Any

from kit.project.config import Project, Target
from kit.runs.records import Run, StageRun, read_runs
from kit.runs.summary import safe_error
from kit.values.types import BOOLEAN, DOUBLE, INSTANT, INTEGER, TEXT

_COUNTS = ("received", "inserted", "updated", "deleted", "quarantined")
_COMMON = {"status": TEXT, "started": INSTANT, "ended": INSTANT, "seconds": DOUBLE}
_COMMON |= dict.fromkeys(("params", "error", "reconcile"), TEXT)
RUNS = {"run_id": TEXT, "project": TEXT, "target": TEXT, **_COMMON}
RUNS |= {"schedule": TEXT, "resumes": TEXT, "command": TEXT, "git_commit": TEXT, "git_dirty": BOOLEAN}
STAGE_RUNS = {"run_id": TEXT, "stage": TEXT, **_COMMON, "error_cell": INTEGER, "attempts": INTEGER}
STAGE_RUNS |= {"commits": TEXT, **dict.fromkeys(_COUNTS, INTEGER)}


def store(project: Project, target: Target, record: Run) -> list[str]:
    """Add this run, and earlier ones that never got there. Gives the stages that it made good."""
    from kit.engines import open_warehouse
    from kit.engines.catalog import Catalog

    missed = [run for run in read_runs(project, target.name) if run.id != record.id and not run.in_warehouse]
    runs = [record, *missed]
    stage_rows = [_stage_row(run, stage) for run in runs for stage in run.stages.values()]
    contents = {"_kit.stage_runs": (STAGE_RUNS, stage_rows), "_kit.runs": (RUNS, list(map(_run_row, runs)))}
    with closing(open_warehouse(project, target)) as warehouse, warehouse.hold(write=True):
        shapes = Catalog.read(warehouse, as_last_read=True).shapes  # it refuses a newer format
        sql, ids = warehouse.dialect, ", ".join(warehouse.dialect.literal(run.id) for run in missed)
        with warehouse.together():  # where that is no transaction, the next run mends a half-stored one
            for table, (shape, rows) in contents.items():
                if table not in shapes:
                    warehouse.reshape(table, None, shape)
                if missed:
                    warehouse.rows(f"DELETE FROM {sql.table(table)} WHERE run_id IN ({ids})")
                if rows:
                    warehouse.insert(table, rows)
        # For a recovery's alert: the warehouse remembers the last night even where the machine does not.
        last = (
            f"SELECT stage, status FROM {sql.table('_kit.stage_runs')} "
            f"WHERE run_id < {sql.literal(record.id)} AND status IN ('succeeded', 'failed', 'interrupted') "
            "AND reconcile IS NULL QUALIFY ROW_NUMBER() OVER (PARTITION BY stage ORDER BY run_id DESC) = 1"
        )
        before = warehouse.rows(last) if project.alerts.urls else []
    for run in runs:
        run.in_warehouse = True
        run.save()
    broken = {stage for stage, status in before if status != "succeeded"}
    return [name for name, stage in record.stages.items() if stage.status == "succeeded" and name in broken]


def _common(run: Run, part: Run | StageRun) -> list[Any]:
    params, error = json.dumps(part.params), part.error and safe_error(part.error)
    return [part.status, part.started, part.ended, part.seconds, params, error, run.options.reconcile]


def _run_row(run: Run) -> list[Any]:
    origin = (run.schedule, run.resumes, run.command, run.git_commit, run.git_dirty)
    return [run.id, run.project, run.target, *_common(run, run), *origin]


def _stage_row(run: Run, stage: StageRun) -> list[Any]:
    tries = (stage.error and stage.error.cell, stage.attempts, json.dumps(stage.commits))
    return [run.id, stage.name, *_common(run, stage), *tries, *map(stage.count, _COUNTS)]
