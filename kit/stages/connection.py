"""`kit.connect`: published tables, read-only."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from kit.display.blocks import Block, Grid, Shown
from kit.engines import past
from kit.engines.catalog import STAMP, Catalog, own_columns, side_table
from kit.gates.subject import Subject
from kit.project.config import load_project
from kit.project.context import current_run
from kit.project.errors import ConfigError
from kit.stages.reader import Reader
from kit.values.names import table_name

if TYPE_CHECKING:
    import ibis


class Connection(Reader, Shown):
    """It holds no lock between queries."""

    def table(self, name: str, as_of: past.Moment | None = None) -> "ibis.Table":
        """A table as it is, or as it was at a time, after a run, or after a commit."""
        if as_of is None:
            return super().table(name)
        table, catalog = table_name(name, self.project.layers), self.catalog()
        return self.backend.from_select(*self._then(catalog, table, past.commit_at(catalog, as_of)))

    def _then(self, catalog: Catalog, table: str, commit: int) -> tuple[str, dict[str, str]]:
        import sqlglot

        past.refuse_forgotten(catalog, table, commit)
        then = catalog.entries_at(commit).get(table)
        if then is None:
            raise ConfigError(
                f"{table} did not exist then, or its past is no longer kept.",
                next_step="Ask for a later time.",
            )
        if then.definition is None:
            return past.rows_at(catalog, then, commit), then.shape | STAMP
        bases = {base: self._then(catalog, base, commit)[0] for base in then.reads}
        tree = sqlglot.parse_one(then.definition, read=self.warehouse.dialect.engine)
        return self.backend.render(tree, bases.get).select, then.shape

    def tables(self) -> list[str]:
        """The names of the published tables and views."""
        return list(self.catalog().tables())

    def quarantined(self, name: str) -> "ibis.Table":
        """A table's held rows, each with its `_kit_reason`."""
        return self._side("held", name, "No row of {} has been quarantined.")

    def rejected(self, name: str) -> "ibis.Table":
        """The incoming rows of a table's last run, where its gate failed."""
        return self._side(
            "rejected", name, "No rejected draft of {} is kept: its last run did not fail a gate."
        )

    def _side(self, kind: str, name: str, missing: str) -> "ibis.Table":
        table = table_name(name, self.project.layers)
        if side_table(kind, table) not in self.catalog().shapes:
            raise ConfigError(missing.format(table))
        return super().table(side_table(kind, table))

    def subject(self, name: str) -> Subject:
        """A stored table, for its gate."""
        table, catalog = table_name(name, self.project.layers), self.catalog()
        entry = catalog.entry(table)
        view = f"SELECT * FROM {self.warehouse.dialect.table(table)}"
        return Subject(
            table=table,
            select=view if entry.kind == "view" else catalog.select(table),
            columns=own_columns(entry.shape),
            key=entry.key,
            history=entry.kind == "history",
            allow_empty=entry.allow_empty,
            parameters=self.target.params,
            translate=self.translate,
        )

    def close(self) -> None:
        self.warehouse.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def blocks(self) -> Iterator[Block]:
        tables = self.catalog().tables()
        yield f"{self.target.name} ({self.target.engine}): {len(tables)} tables and views"
        yield Grid(
            ["table", "kind", "rows", "key", "stage"],
            [
                [e.name, e.kind, None if e.definition else e.rows, ", ".join(e.key), e.owner]
                for e in tables.values()
            ],
        )


def connect(target: str | None = None) -> Connection:
    """A read-only view of a target: `table(name, as_of=None)` and `sql(query)` give Ibis expressions."""
    project, run = load_project(), current_run()
    return Connection(project, project.target(target or (run.target if run else None)))
