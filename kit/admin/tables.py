"""Changing a table's owner, and listing and replaying its held rows."""

from collections.abc import Iterator
from dataclasses import dataclass

from kit import gates
from kit.display.blocks import Block, Grid, Shown
from kit.engines.catalog import Catalog, own_columns, side_table
from kit.engines.entries import update
from kit.project.context import command
from kit.project.errors import UNCHANGED, ConfigError
from kit.query.personal import Marks
from kit.stages.connection import Connection
from kit.stages.ownership import is_declared
from kit.store import quarantine
from kit.store.commit import Commit
from kit.store.pending import GateInputs
from kit.store.prepare import prepare
from kit.store.receipt import Receipt
from kit.values.names import REASON, stage_layer, table_name

SHOWN_ROWS = 20


def adopt(connection: Connection, name: str, stage: str) -> str:
    """Hand a table to another stage, with its cursor. Gives the owner that it had."""
    project, table = connection.project, table_name(name, connection.project.layers)
    entry = connection.catalog().entry(table)
    if not table.startswith(f"{stage_layer(stage, project.layers)}."):
        raise ConfigError(
            f"{stage} cannot own {table}: a stage writes to its own layer only.", "The owner is unchanged."
        )
    handed = update(entry, owner=stage, in_project=is_declared(project, stage, table), restores=entry.origin)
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
    query = entry.query and update(entry.query, gate=None)  # these rows never passed the suite that it names
    writes = list(pending.with_entry(memo=verdict.memo, query=query).writes)
    receipt.commit = Commit(warehouse, receipt.stage, run, writes).apply()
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
            some = warehouse.rows(f"SELECT {sql.names(shown)} FROM {rows} AS h ORDER BY 1 LIMIT {limit}")
            yield Grid(shown, Marks(catalog).mask_rows(table, shown, some))
            target = warehouse.target.name
            again = command("quarantine", "--replay", table, target=target)
            yield f'All of them: kit.connect("{target}").quarantined("{table}"). Try again: {again}'
