"""A target as `kit plan` sees it. A table is copied to a scratch schema when it is first changed, and from
then on each statement names the copy. All other names still mean the target's tables."""

import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from kit.engines.base import Shape, Warehouse, physical
from kit.engines.catalog import COMMITS, HEAD, VERSIONS, Catalog
from kit.engines.entries import decode_entry
from kit.project.errors import NotPlannedError, WarehouseError

if TYPE_CHECKING:
    import pyarrow as pa

SCRATCH = "_kit_plan"
_NAME = r'(?<![\w."])("\w+"|\w+)\.("\w+"|\w+)(?![\w."])'
_CHANGE = re.compile(rf"(INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE IF NOT EXISTS) {_NAME}", re.I)
_COMMENT = re.compile(r'COMMENT ON |ALTER \w+ \S+ ALTER COLUMN "[^"]+" COMMENT ')
# Statements that only read, and those about a work table or a copy.
_HARMLESS = re.compile(
    r"[\s(]*(SELECT|WITH|DESCRIBE|SHOW|LIST|BEGIN|COMMIT|ROLLBACK|CREATE TEMPORARY|CREATE SCHEMA IF NOT EXISTS)\b"
    rf'|[A-Z ]+ ("memory"|"_kit"\."work_|"{SCRATCH}")',
    re.I,
)


class Overlay(Warehouse):
    """Mixed into an engine's own warehouse, whose methods do the work."""

    string_pattern: str  # of the engine's text literals
    database: str  # the target's, as SQL

    def over(self, folder: Path) -> Self:
        """`folder` is the plan's own, and its name tells this plan's copies from another's."""
        self.plan_folder, self._prefix = folder, f"{SCRATCH}.{folder.name}__"
        self._own_schemas, self.schemas = self.schemas, (*self.schemas, SCRATCH)
        self._copies: set[str] | None = None
        self._names = re.compile(rf'{self.string_pattern}|/\*.*?\*/|{_NAME}|"[^"]*"', re.DOTALL)
        return self

    def begin(self, head: int) -> None:
        """Take the catalog as it was after a commit, so that a run on the target cannot add to it."""
        with self.hold(write=True), self.together():
            if HEAD in self.shapes():
                for table in (VERSIONS, COMMITS):
                    self.rows(f"DELETE FROM {self.dialect.table(table)} WHERE commit_id > {head}")
                self.rows(f"UPDATE {self.dialect.table(HEAD)} SET commit_id = {head}")

    def changed_in_target(self, head: int) -> set[str]:
        """The tables that runs on the target have changed since a commit."""
        select = f"SELECT entry FROM {self.dialect.table(VERSIONS)} WHERE commit_id > {head}"
        found = self.rows(self.in_target(select)) if VERSIONS in self._stored() else ()
        return {entry.name for (text,) in found for entry in [decode_entry(text)] if entry.changed > head}

    def in_target(self, select: str) -> str:
        """A query that reads the target's tables, even where they have copies."""
        return self._renamed(select, self._original)

    def remove(self, is_over: Callable[[str], bool]) -> None:
        """Drop the copies of each plan whose name is given a yes. A plan's folder goes without this."""

    def _stored(self) -> dict[str, Shape]:
        return super().shapes()  # type: ignore[safe-super]

    def shapes(self) -> dict[str, Shape]:
        stored = self._stored()
        copies = {
            f"{schema}.{name.removeprefix(start)}": shape
            for schema in self._own_schemas
            for start in [self._place(f"{schema}.")]
            for name, shape in stored.items()
            if name.startswith(start)
        }
        self._copies = set(copies)
        return {name: shape for name, shape in stored.items() if not name.startswith(f"{SCRATCH}.")} | copies

    @property
    def copies(self) -> set[str]:
        if self._copies is None:
            self.shapes()
        assert self._copies is not None
        return self._copies

    def _place(self, table: str) -> str:
        return table if table.startswith(f"{SCRATCH}.") else self._prefix + table.replace(".", "__")

    def _original(self, table: str) -> str:
        return f"{self.database}.{self.dialect.table(table)}"

    def _renamed(self, sql: str, new_name: Callable[[str], str | None]) -> str:
        """A statement with other names for the target's tables."""

        def rename(found: re.Match[str]) -> str:
            table = found[0].replace('"', "").lower()
            return (table.partition(".")[0] in self._own_schemas and new_name(table)) or found[0]

        return self._names.sub(rename, sql)

    def _redirected(self, sql: str) -> str:
        if _COMMENT.match(sql):
            return "SELECT 1"  # it changes no row, and is not worth a copy
        if change := _CHANGE.match(sql):
            table = f"{change[2]}.{change[3]}".replace('"', "").lower()
            if change[1] == "DELETE FROM" and table.startswith("_kit.undo__") and table not in self.copies:
                return "SELECT 1"  # old rows need not expire
            if not _HARMLESS.match(sql):
                self._make_copy(table)
        sql = self._renamed(
            sql, lambda name: self.dialect.table(self._place(name)) if name in self.copies else None
        )
        if not _HARMLESS.match(sql):
            raise NotPlannedError(f"It runs a statement ({sql.split()[0]}) that could change the target.")
        return sql

    def _make_copy(self, table: str) -> None:
        """Make the name mean a copy from now on. Where the target has no such table, the caller makes it."""
        if table in self.copies:
            return
        catalog = Catalog.read(self)  # a stage in another process may have made it
        if table not in self.copies:
            self.create_schema(SCRATCH)
            if table in catalog.shapes:
                self._clone(self._original(table), self.dialect.table(self._place(table)))
            self.copies.add(table)
            self._redefine_views(catalog, table)

    @abstractmethod
    def _clone(self, original: str, copy: str) -> None: ...

    def _redefine_views(self, catalog: Catalog, table: str) -> None:
        for name in catalog.entries:
            if (view := catalog.view(name)) and table in view.reads:
                with suppress(WarehouseError):  # it is broken, and its own stage says so
                    self.define_view(name, view.definition)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return super().rows(self._redirected(sql))  # type: ignore[safe-super]

    def rows_of_each(self, statements: Sequence[str]) -> list[list[tuple[Any, ...]]]:
        return super().rows_of_each(list(map(self._redirected, statements)))

    def batches(self, sql: str) -> Iterator["pa.RecordBatch"]:
        return super().batches(self._redirected(sql))  # type: ignore[safe-super]

    def arrow(self, sql: str) -> "pa.Table":
        return super().arrow(self._redirected(sql))

    def describe(self, sql: str) -> dict[str, Any]:
        return super().describe(self._redirected(sql))  # type: ignore[safe-super]

    def reshape(
        self,
        table: str,
        has: Mapping[str, str] | None,
        wanted: Mapping[str, str],
        verify: Callable[[], None] = lambda: None,
        transient: bool = False,
    ) -> None:
        if has == physical(wanted):
            return
        if has is not None:
            self._make_copy(table)
        super().reshape(self._place(table), has, wanted, verify, transient=True)
        self.copies.add(table)

    def define_view(self, view: str, select: str) -> None:
        # A view looks for a name that has no database in its own.
        is_first = view not in self.copies
        super().define_view(self._place(view), self.in_target(self._redirected(select)))
        if is_first:
            self._redefine_views(Catalog.read(self), view)

    def drop(self, name: str, view: bool = False) -> None:
        super().drop(self._place(name), view)
        self.copies.discard(name)

    def check_policies(
        self, altered: Mapping[str, Collection[str]], compared: Mapping[str, Shape]
    ) -> list[str]:
        """The same refusals as in a run. A copy has its table's policies, and is probed in its place."""
        if originals := compared.keys() - self.copies:  # their rows may be unchanged, so copy only to probe
            for table in super().check_policies(dict.fromkeys(originals, ()), {}):
                self._make_copy(table)
        super().check_policies(
            {self._place(name) if name in self.copies else name: lost for name, lost in altered.items()},
            {self._place(name): shape for name, shape in compared.items() if name in self.copies},
        )
        return []

    def protect_copies(self, table: str) -> None:
        """Only the plan's own role can read an overlay."""

    def cluster(self, table: str, columns: Sequence[str]) -> None:
        """It changes no row."""
