"""Time travel: a table as it was, from its rows and its undo log."""

from datetime import date, datetime

from kit.engines.catalog import REMOVED, STAMP, Catalog, CommitRecord
from kit.engines.entries import CatalogEntry
from kit.project.errors import ConfigError
from kit.values.names import COMMIT
from kit.values.times import instant

Moment = str | int | date | datetime  # a run's id, a commit's number, or a time


def commits_of(catalog: Catalog, run: str) -> list[CommitRecord]:
    """The commits of a run, or the one with that number."""
    numbered = f" OR commit_id = {int(run)}" if run.isdecimal() and len(run) < 19 else ""
    return catalog.commits(f"run_id = {catalog.warehouse.dialect.string(run)}{numbered}")


def commit_at(catalog: Catalog, moment: Moment) -> int:
    """The last commit up to a time, or of a run."""
    if not isinstance(moment, date) and (found := commits_of(catalog, str(moment))):
        return found[-1].id
    try:
        time = instant(moment)
    except ConfigError:
        raise ConfigError(
            f"{moment!r} is no time, run or commit of {catalog.warehouse.target.name}, "
            f"whose last commit is {catalog.head}.",
            next_step="`kit runs` lists the runs. Write a time like 2024-03-01T06:00Z.",
        ) from None
    found = catalog.commits(f"committed_at <= {catalog.warehouse.dialect.literal(time)}")
    return found[-1].id if found else 0


def refuse_forgotten(catalog: Catalog, table: str, commit: int) -> None:
    entry = catalog.entry(table)
    if entry.kind != "view" and commit < entry.horizon:
        [earliest] = catalog.commits(f"commit_id = {entry.horizon}")
        raise ConfigError(
            f"The past of {table} is kept from {earliest.at:%Y-%m-%d %H:%M:%S} UTC (commit {earliest.id}) on: "
            f"before that it did not exist, or keep_days = {catalog.warehouse.target.keep_days:g} has passed.",
            next_step="Only a later time or run can be reached. Raise keep_days to keep more from now on.",
        )


def rows_at(catalog: Catalog, then: CatalogEntry, commit: int) -> str:
    """A SELECT of a table's rows after `commit`, in the columns that it had then."""
    sql = catalog.warehouse.dialect
    kept = f"({catalog.select(then.name, then.shape)}) AS kept WHERE {sql.name(COMMIT)} <= {commit}"
    select, undone = f"SELECT {sql.names(then.shape | STAMP)} FROM {kept}", undone_rows(catalog, then, commit)
    return f"{select} UNION ALL {undone}" if undone else select


def undone_rows(catalog: Catalog, then: CatalogEntry, commit: int) -> str | None:
    """A SELECT of those of them that a later commit updated or deleted; None where there is no undo log."""
    sql, undo = catalog.warehouse.dialect, catalog.undo_select(then.name, then.shape)
    there = f"{sql.name(COMMIT)} <= {commit} AND {sql.name(REMOVED)} > {commit}"
    return undo and f"SELECT {sql.names(then.shape | STAMP)} FROM ({undo}) AS undone WHERE {there}"
