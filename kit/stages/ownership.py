"""What becomes of a table once the stage that published it is renamed, deleted, or writes it no more."""

from kit.engines.catalog import Catalog
from kit.engines.entries import CatalogEntry
from kit.project.config import Project
from kit.project.context import RunContext, command
from kit.project.errors import UNCHANGED, ConfigError
from kit.stages.scanning import Usage, scan

_scanned: dict[tuple[object, ...], Usage] = {}  # each read and each draft asks


def is_declared(project: Project, stage: str, table: str) -> bool:
    """Whether the project has a file for this stage that may write the table. A script has none."""
    file = project.notebook(stage)
    if file is None:
        return False
    version = (stage, file, file.stat().st_mtime_ns, file.stat().st_size)
    if version not in _scanned:
        _scanned[version] = scan(project, stage, file)
    return _scanned[version].may_write(table)


def is_abandoned(catalog: Catalog, entry: CatalogEntry) -> bool:
    """Whether one of the project's files published the table, and no longer writes it."""
    if is_declared(catalog.warehouse.project, entry.owner, entry.name):
        return False
    if entry.in_project is not None:
        return entry.in_project
    # Older entries do not say, but only the project's files are stages of a run.
    commits = catalog.commits(f"commit_id = {entry.commit:d}")
    return any(commit.run and commit.stage == entry.owner for commit in commits)


def refuse_stale_read(catalog: Catalog, entry: CatalogEntry | None, run: RunContext | None) -> None:
    """In a run, a stage reads only what was brought up to date before it, or what a script publishes."""
    if entry is None or run is None or run.upstream is None or entry.owner == run.stage:
        return
    project, table = catalog.warehouse.project, entry.name
    if is_abandoned(catalog, entry):
        if any(is_declared(project, stage, table) for stage in (run.stage, *run.upstream)):
            return
        raise ConfigError(
            f"{run.stage} reads {table}, which no stage writes any more: {entry.owner} did.",
            UNCHANGED,
            f"Read the table that took its place, then remove this one with {command('drop', table)}. "
            "If another stage now writes it, add that stage to `needs` in kit.toml.",
            summary=f"No stage writes {table} any more.",
        )
    if entry.owner not in run.upstream and is_declared(project, entry.owner, table):
        raise ConfigError(
            f"{run.stage} reads {table}, but its writer {entry.owner} is not upstream of it, "
            "so it could read stale rows.",
            UNCHANGED,
            f'In kit.toml, add "{entry.owner}" to `needs` under [stages."{run.stage}"].',
        )
