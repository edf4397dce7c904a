"""Dropping a table, changing its owner, and replaying its held rows."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from kit import gates
from kit.display.blocks import Block, Grid, Shown
from kit.engines.catalog import VERSIONS, Catalog, companions, own_columns, side_table, take_lock
from kit.engines.entries import update
from kit.engines.states import STATES
from kit.project.errors import UNCHANGED, ConfigError
from kit.stages.connection import Connection
from kit.store import quarantine
from kit.store.commit import Commit
from kit.store.pending import GateInputs
from kit.store.prepare import prepare
from kit.store.receipt import Receipt
from kit.values.names import REASON, stage_layer, table_name

SHOWN_ROWS = 20


def describe_drop(connection: Connection, name: str) -> str:
    catalog, table = connection.catalog(), table_name(name, connection.project.layers)
    entry = catalog.entry(table)
    views = [view for view in catalog.tables() if view != table and table in catalog.bases(view)]
    what = (
        "the view" if entry.kind == "view" else f"the {entry.rows:,} rows, cursor, undo log and held rows of"
    )
    broken = f" These views stop working until it is made again: {', '.join(views)}." if views else ""
    return f"This removes {what} {table} from {connection.target.name} for good.{broken}"


def drop(connection: Connection, name: str) -> None:
    """Remove a table with every copy that the kit keeps."""
    project, target, warehouse = connection.project, connection.target, connection.warehouse
    sql, table = warehouse.dialect, table_name(name, project.layers)
    with warehouse.together():
        catalog = connection.catalog()
        view = catalog.entry(table).kind == "view"
        copies = [copy for copy in (table, *companions(table)) if copy in catalog.shapes]
        # Emptied with their entries, so that a crash leaves nothing that a new table could inherit.
        with warehouse.transaction():
            take_lock(warehouse)
            listed = ", ".join(map(sql.string, (table, *companions(table))))
            for record in catalog.shapes.keys() & {VERSIONS, STATES}:
                warehouse.rows(f"DELETE FROM {sql.table(record)} WHERE name IN ({listed})")
            for copy in () if view else copies:
                warehouse.rows(f"DELETE FROM {sql.table(copy)}")
        for copy in copies:
            warehouse.drop(copy, view and copy == table)
    shutil.rmtree(project.private("spool", target.name) / table, ignore_errors=True)
    if target.landing:
        from kit.store import landing

        landing.forget(project, target, table)


def adopt(connection: Connection, name: str, stage: str) -> str:
    """Hand a table to another stage, with its cursor. Gives the owner that it had."""
    project, table = connection.project, table_name(name, connection.project.layers)
    entry = connection.catalog().entry(table)
    if not table.startswith(f"{stage_layer(stage, project.layers)}."):
        raise ConfigError(
            f"{stage} cannot own {table}: a stage writes to its own layer only.", "The owner is unchanged."
        )
    handed = update(entry, owner=stage, restores=entry.origin)
    Commit(connection.warehouse, f"adopt {table}", entries=[handed]).apply()
    return entry.owner


def replay(connection: Connection, name: str, run: str) -> Receipt:
    """Send a table's held rows through its gate again. Those that still fail stay held."""
    warehouse, table = connection.warehouse, table_name(name, connection.project.layers)
    catalog, receipt = connection.catalog(), Receipt(f"replay {table}", connection.target.name, None)
    entry = update(catalog.entry(table), restores=None)
    if entry.kind == "view" or not quarantine.held_count(catalog, table):
        return receipt
    inputs = GateInputs(connection.translate, connection.target.params)
    pending = prepare(catalog, quarantine.replay_draft(catalog, entry), entry, inputs)
    verdict = gates.judge(warehouse, pending.subject(), pending.suite)
    gates.Report([verdict], connection.table_of).raise_if_failed(
        UNCHANGED, "Fix the suite, then replay again."
    )
    receipt.commit = Commit(
        warehouse, receipt.stage, run, list(pending.with_entry(memo=verdict.memo).writes)
    ).apply()
    receipt.tables[table], receipt.notices = pending.receipt(), [*pending.notices(), *verdict.notices]
    return receipt


@dataclass(repr=False)
class HeldRows(Shown):
    """The held rows of one table, or of all."""

    catalog: Catalog
    table: str | None

    def blocks(self) -> Iterator[Block]:
        catalog, warehouse, sql = self.catalog, self.catalog.warehouse, self.catalog.warehouse.dialect
        asked = [catalog.entry(self.table).name] if self.table else catalog.tables()
        tables = [table for table in asked if quarantine.held_count(catalog, table)]
        if not tables:
            yield f"No rows{f' of {self.table}' if self.table else ''} are held on {warehouse.target.name}."
        for table in tables:
            held, count = side_table("held", table), quarantine.held_count(catalog, table)
            rows, shown = (
                f"({catalog.select(held)})",
                [*own_columns(catalog.entries[held].shape), REASON],
            )
            yield f"{table}: {count:,} held"
            yield Grid(
                ["rows", "reason"], [[n, why] for why, n in quarantine.count_reasons(warehouse, rows).items()]
            )
            limit = SHOWN_ROWS if self.table else 3
            yield Grid(
                shown, warehouse.rows(f"SELECT {sql.names(shown)} FROM {rows} AS h ORDER BY 1 LIMIT {limit}")
            )
            yield f'All of them: kit.connect().quarantined("{table}"). Try again: kit quarantine --replay {table}'
