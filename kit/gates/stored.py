"""Gating tables that are already stored: for `kit check`, and after a run's last stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import msgspec

from kit.engines.catalog import Catalog, own_columns
from kit.engines.entries import TableEntry, ViewEntry
from kit.gates.dependencies import tables_of
from kit.gates.judging import DEFERRED, judge
from kit.gates.report import Report
from kit.gates.strays import refuse_stray_marks, refuse_stray_suites, suite_files
from kit.gates.subject import Subject
from kit.gates.suite import Suite, load_suite
from kit.project.config import Project
from kit.project.errors import ConfigError, GateError, WarehouseError, nearest
from kit.query.personal import Marks
from kit.values.names import table_name


class Connection(Protocol):
    """What gates need of `kit.connect()`."""

    def catalog(self) -> Catalog: ...
    def translate(self, query: str, given: Mapping[str, str]) -> str: ...
    def table_of(self, select: str) -> Any: ...


def valid_suites(project: Project) -> dict[str, Suite | None]:
    """Every suite by its table. One error names all that are not valid."""
    suites, errors = {}, []
    for table in filter(None, suite_files(project).values()):
        try:
            suites[table] = load_suite(project, table)
        except GateError as error:
            errors.append(error.cause)
    if errors:
        raise GateError("\n".join(errors), next_step="Correct each file, and check again.")
    return suites


def stored_subject(connection: Connection, catalog: Catalog, name: str) -> Subject:
    warehouse = catalog.warehouse
    entry = catalog.entry(table_name(name, warehouse.project.layers))
    view = entry.kind == "view"
    return Subject(
        table=entry.name,
        select=f"SELECT * FROM {warehouse.dialect.table(entry.name)}" if view else catalog.select(entry.name),
        columns=own_columns(entry.shape),
        key=entry.key,
        view=view,
        history=entry.kind == "history",
        allow_empty=entry.allow_empty,
        parameters=warehouse.target.params,
        translate=connection.translate,
        marks=Marks(catalog),
    )


def judge_stored(connection: Connection, chosen: Sequence[str]) -> Report:
    """Gate each chosen table that is stored, or all of them, in full."""
    catalog = connection.catalog()
    warehouse, project, stored, verdicts = catalog.warehouse, catalog.warehouse.project, catalog.tables(), []
    refuse_stray_suites(project, set(stored), None)
    refuse_stray_marks(Marks(catalog))
    tables = [table_name(table, project.layers) for table in chosen] or list(stored)
    for table in tables:
        if table not in stored and not load_suite(project, table):
            raise ConfigError(f"There is no table {table}. {nearest(table, stored)}")
    with warehouse.hold():  # opening a DuckDB file takes longer with each table in it
        for entry in (stored[table] for table in tables if table in stored):
            subject, suite = (
                stored_subject(connection, catalog, entry.name),
                load_suite(project, entry.name, entry.references),
            )
            if subject.view:
                _refuse_broken_view(catalog, subject)
            if suite or not subject.view:
                verdicts.append(judge(warehouse, subject, suite))
    return Report(verdicts, connection.table_of)


def judge_deferred(connection: Connection, stages: Mapping[str, Mapping[str, Any]]) -> Report:
    """Run the checks that waited for a run's last stage. `stages` gives each finished stage's parameters."""
    catalog, verdicts = connection.catalog(), []
    for entry in catalog.tables().values():
        if suite := _due(catalog, entry, stages):
            subject = stored_subject(connection, catalog, entry.name)
            # The built-in checks ran at the publish.
            subject = replace(subject, key_proven=True, periods_proven=True, allow_empty=True)
            subject = replace(subject, parameters=stages.get(entry.owner, subject.parameters))
            verdicts.append(judge(catalog.warehouse, subject, suite))
    return Report(verdicts, connection.table_of)


def _due(catalog: Catalog, entry: TableEntry | ViewEntry, stages: Mapping[str, Any]) -> Suite | None:
    """The part of a table's suite that no gate has run on the tables as they are now."""
    project, bases = catalog.warehouse.project, catalog.bases(entry.name) & catalog.entries.keys()
    in_run = any(catalog.entries[base].owner in stages for base in bases)
    suite = load_suite(project, entry.name, entry.references) if in_run else None
    if suite is None or entry.kind == "view":
        return suite
    # The memo outlives the run, so a table that the next run skips cannot hide a check that failed.
    deferred = DEFERRED in (entry.memo or ())
    due = [
        expectation
        for expectation in suite.expectations
        for others in [tables_of(project, entry.name, expectation)]
        if any(deferred or catalog.changed_since(other, entry.commit) for other in others)
    ]
    return msgspec.structs.replace(suite, expectations=due) if due else None


def _refuse_broken_view(catalog: Catalog, view: Subject) -> None:
    try:
        catalog.warehouse.describe(view.select)
    except WarehouseError as error:
        next_step = f"Correct and run {catalog.entries[view.table].owner}."
        raise GateError(f"The view {view.table} cannot be read. {error.cause}", next_step=next_step) from None
