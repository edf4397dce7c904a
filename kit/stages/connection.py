"""`kit.connect`: published tables, read-only."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kit.display.blocks import Block, Shown
from kit.engines import past
from kit.engines.base import Shape
from kit.engines.catalog import STAMP, Catalog, side_table
from kit.engines.entries import ViewEntry
from kit.gates.stored import stored_subject
from kit.gates.subject import Subject
from kit.project.config import Project, Target, load_project
from kit.project.context import current_run
from kit.project.errors import ConfigError, KitError
from kit.stages.describing import find, overview, profile, survey
from kit.stages.reader import Reader
from kit.values.names import table_name

if TYPE_CHECKING:
    import ibis


class Connection(Reader, Shown):
    """A target's published tables, read-only. It holds no lock between queries."""

    def __init__(self, project: Project, target: Target) -> None:
        super().__init__(project, target)
        self._past: dict[str, tuple[str, int]] = {}  # a table and a commit, by the name that stands for them

    def table(self, name: str, as_of: past.Moment | None = None) -> "ibis.Table":
        """A table as it is, or as it was.

        Args:
            name: The table, as layer.table.
            as_of: A time, a run's id or a commit's number, within the target's keep_days. Later publishes
                do not change the result.

        Example:
            kit.connect().table("raw.orders", as_of="2024-03-01T06:00Z").count().execute()
        """
        if as_of is None:
            return super().table(name)
        table, catalog = table_name(name, self.project.layers), self.catalog()
        commit, alias = past.commit_at(catalog, as_of), f"kit_past_{len(self._past)}"
        _, shape = self._then(catalog, table, commit)
        self._past[alias] = table, commit
        return self.named(alias, shape)

    def stand_in(self, table: str) -> str | None:
        if table in self._past:  # looked up for each query, as a later commit moves rows to the undo log
            return self._then(self.catalog(), *self._past[table])[0]
        return super().stand_in(table)

    def _then(self, catalog: Catalog, table: str, commit: int) -> tuple[str, dict[str, str]]:
        past.refuse_forgotten(catalog, table, commit)
        then = catalog.entries_at(commit).get(table)
        if then is None:
            raise ConfigError(
                f"{table} did not exist then, or its past is no longer kept.",
                next_step="Ask for a later time.",
            )
        if not isinstance(then, ViewEntry):
            return past.rows_at(catalog, then, commit), then.shape | STAMP
        bases = {base: self._then(catalog, base, commit)[0] for base in then.reads}
        return self.render_view(then, bases.get), then.shape

    def tables(self) -> list[str]:
        """The names of the published tables and views, in layer order.

        Example:
            "raw.orders" in kit.connect().tables()
        """
        return list(self.catalog().tables())

    def describe(self, table: str | None = None) -> Shown:
        """What the tables are and how fresh; or one table's columns, with their lineage and JSON fields.

        JSON fields are listed as `kit.pick` paths, and every item of a list counts as item 0. It reads up to
        500,000 documents of a column and lists the 200 commonest fields. It lists none for a personal column,
        since keys can be values.

        Args:
            table: The table, as layer.table, or one of its columns, as layer.table.column. It is read,
                to count its nulls and fields.

        Example:
            kit.connect().describe("raw.orders")
        """
        if table is None:
            return self
        catalog = self.catalog()
        self._refuse_empty(catalog, table)
        entry, column = find(catalog, table)
        return profile(catalog, survey(catalog)[entry.name], column)

    def shape(self, catalog: Catalog, table: str) -> Shape:
        if catalog.shape(table) is None:
            self._refuse_empty(catalog, table)
        return super().shape(catalog, table)

    def _refuse_empty(self, catalog: Catalog, table: str) -> None:
        if not catalog.tables():
            cause = f"The target {self.target.name} has no table {table}, nor any other."
            raise ConfigError(cause, next_step=self._where_tables_are())

    def quarantined(self, name: str) -> "ibis.Table":
        """The rows that a table's suite set aside, each with its `_kit_reason`.

        Args:
            name: The table, as layer.table.

        Example:
            kit.connect().quarantined("raw.orders").to_pandas()
        """
        return self._side("held", name, "No row of {} has been quarantined.")

    def rejected(self, name: str) -> "ibis.Table":
        """The incoming rows of a table whose gate failed under `kit run`. They stay until its next publish.

        Args:
            name: The table, as layer.table.

        Example:
            kit.connect("prod").rejected("raw.orders").to_pandas()
        """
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
        return stored_subject(self, self.catalog(), name)

    def close(self) -> None:
        """Disconnect. A `with` block does it too, and a later query connects again.

        Example:
            with kit.connect() as warehouse:
                names = warehouse.tables()
        """
        self.warehouse.close()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def blocks(self) -> Iterator[Block]:
        tables = survey(self.catalog())
        count = f"{len(tables)} tables and views" if len(tables) != 1 else "1 table"
        yield f"{self.target.name} ({self.target.engine}): {count}"
        if tables:
            yield overview(tables)
            yield f'describe("{next(iter(tables))}") shows the columns of one.'
        else:
            yield self._where_tables_are()

    def _where_tables_are(self) -> str:
        """Only targets that are files are looked at: another could start a sign-in."""
        found = []
        for other in map(self.project.target, self.project.targets):
            if other.is_file:
                with suppress(KitError), Connection(self.project, other) as connection:
                    if count := len(connection.tables()):
                        found.append(
                            f'The target {other.name} has {count}: kit.connect("{other.name}") opens it.'
                        )
        return " ".join(found) or "Tables come with a stage's first publish(), or with `kit run`."


def connect(target: str | None = None) -> Connection:
    """Open a target's published tables, read-only.

    Args:
        target: Its name in kit.toml. By default the run's, else KIT_TARGET, else default_target.

    Example:
        kit.connect("prod").table("analytics.shops").to_pandas()
    """
    project, run = load_project(), current_run()
    return Connection(project, project.target(target or (run.target if run else None)))
