"""Undoing runs, as a new commit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from kit.display.blocks import Block, Grid, Shown
from kit.engines import past
from kit.engines.catalog import Catalog
from kit.engines.entries import CatalogEntry, TableEntry, update
from kit.engines.slices import Matching, Whole
from kit.project.context import command
from kit.project.errors import ConfigError, ConflictError
from kit.store.change import Write
from kit.store.commit import Commit
from kit.store.draft import Draft
from kit.store.prepare import prepare
from kit.values.names import COMMIT

Earlier = tuple[CatalogEntry | None, int]  # a version, if there was one, and a commit at which it held


@dataclass(repr=False)
class Rollback(Shown):
    undoes: list[str]
    commit: Commit

    def blocks(self) -> Iterator[Block]:
        yield f"Rolling back {', '.join(self.undoes)} on {self.commit.warehouse.target.name}:"
        header = ["table", "brought back", "changed back", "removed", "rows after", "cursor", "columns"]
        yield Grid(header, [_summary(write) for write in self.commit.writes])


def _summary(write: Write) -> list[object]:
    change = write.change
    cursor = "moves back" if change.stored and change.stored.state != write.entry.state else ""
    counts = change.inserted, change.updated, change.deleted, change.rows
    return [write.entry.name, *counts, cursor, "; ".join(change.layout.changes)]


def plan_rollback(catalog: Catalog, run: str, cascade: bool) -> Rollback:
    """What it takes to undo a run or a commit; with `cascade`, the later ones that built on it too."""
    target, commits = catalog.warehouse.target.name, {commit.id: commit for commit in catalog.commits()}
    undone = {commit.id for commit in past.commits_of(catalog, run)}
    if not undone:
        raise ConfigError(
            f"{target} has no commit that belongs to {run}.",
            next_step="`kit runs` lists the runs; --target chooses the target. For a publish from a notebook or a "
            f"script, give its commit's number; the last is {catalog.head}.",
        )
    versions, later = catalog.versions(), []
    while (built := _built_on(catalog, versions, undone)) is not None:
        later.append(commits[built].run or str(built))
        undone |= {commit.id for commit in past.commits_of(catalog, later[-1])}
    if later and not cascade:
        named = sorted(
            (c.id, f"{c.run or c.id} ({c.stage})") for c in commits.values() if (c.run or str(c.id)) in later
        )
        raise ConflictError(
            f"Later runs built on {run}: {', '.join(label for _, label in named)}.",
            "The warehouse is unchanged.",
            f"Undo those too with {command('rollback', run, '--cascade', target=target)}.",
        )
    wanted = {name: found for name, history in versions.items() if (found := _before(history, undone))}
    if not wanted:
        raise ConfigError(
            f"Nothing of {run} is left to undo: it was rolled back, dropped, or is older than keep_days."
        )
    return Rollback([run, *later], restore(catalog, wanted, f"rollback {run}"))


def restore(catalog: Catalog, wanted: Mapping[str, Earlier], label: str) -> Commit:
    """A commit that takes tables back. Their rows passed a gate once, and are not judged again."""
    warehouse, commit = catalog.warehouse, Commit(catalog.warehouse, label)
    for name, (then, at) in wanted.items():
        now = catalog.entries[name]
        entry = update(
            then or _blank(now),
            owner=now.owner,
            commit=now.commit,
            memo=None,
            restores=then.origin if then else 0,
        )
        if not isinstance(entry, TableEntry):
            commit.entries.append(entry)
            continue
        if at >= now.created:
            past.refuse_forgotten(catalog, name, at)
        draft = _touched_rows(catalog, entry, at) if then else None
        if draft is None:
            select = past.rows_at(catalog, then, at) if then else f"{catalog.select(name)} WHERE FALSE"
            rows = warehouse.materialize(select)
            draft = Draft(
                table=name, rows=rows, columns=entry.columns, key=entry.key, slice=Whole(), exact_columns=True
            )
        commit.writes += prepare(catalog, draft, entry).writes
    return commit


def _touched_rows(catalog: Catalog, then: TableEntry, at: int) -> Draft | None:
    """For a keyed table whose columns are as they were: a draft of just the rows that later commits touched."""
    warehouse, sql, now = catalog.warehouse, catalog.warehouse.dialect, catalog.stored(then.name)
    if not (now and now.key and now.reshaped <= at):
        return None
    later = warehouse.materialize(
        f"SELECT * FROM ({catalog.select(now.name)}) AS t WHERE {sql.name(COMMIT)} > {at}"
    )
    rows = warehouse.materialize(
        past.undone_rows(catalog, then, at) or f"SELECT * FROM {later} AS t WHERE FALSE"
    )
    written = Matching(now.key, later, {name: now.shape[name] for name in now.key})
    return Draft(table=now.name, rows=rows, columns=now.columns, key=now.key, slice=written, within=later)


def _blank(entry: CatalogEntry) -> CatalogEntry:
    """What stands for a time before the first version: an empty table, the same view, or no reads."""
    if isinstance(entry, TableEntry):
        return type(entry)(name=entry.name, owner=entry.owner, columns=entry.columns, key=entry.key)
    return entry if entry.kind == "view" else update(entry, reads={}, code=None)


def _before(history: list[CatalogEntry], undone: set[int]) -> Earlier | None:
    """The version that stands once `undone` are taken off the top; None where that is the newest."""
    entry: CatalogEntry | None = history[-1]
    found = None
    while entry and (hit := undone & {entry.commit, entry.origin}):
        at = max(hit) - 1
        entry = next((version for version in reversed(history) if version.commit <= at), None)
        found = entry, at
    return found


def _built_on(catalog: Catalog, versions: dict[str, list[CatalogEntry]], undone: set[int]) -> int | None:
    """A commit that would still stand, and that wrote over the undone ones or read what they changed."""
    first_written, first_changed = {}, {}
    for name, history in versions.items():
        for version in (version for version in reversed(history) if version.commit in undone):
            first_written[name] = version.commit
            if version.changed == version.commit:
                first_changed[name] = version.commit
    standing = {name: (_before(history, undone) or (history[-1], 0))[0] for name, history in versions.items()}
    for name, entry in standing.items():
        if entry is None or not entry.origin:
            continue
        if entry.origin > first_written.get(name, catalog.head):
            return entry.origin
        for read, at in entry.reads.items():
            still_there = (
                base
                for base in catalog.bases(read)
                if base in first_changed and _before(versions[base], undone)
            )
            if any(at >= first_changed[base] for base in still_there):
                return entry.origin
    return None
