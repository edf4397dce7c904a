"""What an engine supplies. Table names are `schema.table` in lower case; SQL is in the engine's dialect."""

import os
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from filelock import FileLock, Timeout

from kit.engines.dialect import Dialect
from kit.project.config import Project, Target
from kit.project.errors import ConfigError, WarehouseError
from kit.values import types

if TYPE_CHECKING:
    import pyarrow as pa

Shape = dict[str, str]  # column name to type, in order


def physical(shape: Mapping[str, str]) -> Shape:
    """A column that has held only nulls is stored as text."""
    return {name: types.TEXT if type_ == types.NULL else type_ for name, type_ in shape.items()}


class CommitUnknownError(WarehouseError):
    """COMMIT was sent and no answer came. The warehouse connects again on its next use."""


class TryAgainError(WarehouseError):
    """A statement failed only for an economy that the warehouse has now given up."""


class Warehouse(ABC):
    """Every failure is a WarehouseError. A work relation is SQL text that can follow FROM and take an
    alias; it belongs to this object, and goes with `release`, with `close`, or after a crash."""

    dialect: ClassVar[Dialect]
    transactional_ddl: ClassVar[bool]
    hold_is_snapshot: ClassVar[bool]  # no other process's commit shows inside one `hold`
    has_stages: ClassVar[bool] = False  # it can copy files from a stage of its own

    def __init__(self, project: Project, target: Target) -> None:
        self.project, self.target = project, target
        self.work: dict[str, str] = {}  # the live work relations, with what the engine needs to drop each
        self.schemas = (*project.layers, "_kit")
        self.tag = ""  # who is asking, for the engine's query history
        # The same object at two moments only if nothing was written between them; None where that is unknown.
        self.epoch: object | None = None
        self.shared = False  # inside `sharing`, which closes it

    @property
    def identity(self) -> object:
        """Equal for two targets that are one warehouse."""
        return self.target.connection, (self.target.database or "").upper()

    def stamp(self) -> object | None:
        """A value that changes whenever the warehouse does, where one is to be had without connecting."""
        return None

    def hold(self, write: bool = False) -> AbstractContextManager[Any]:
        """Keep the warehouse open over several calls. Anything that writes must be inside `write=True`."""
        return nullcontext()

    def together(self) -> AbstractContextManager[Any]:
        """DDL around a `transaction`. With `transactional_ddl` it is all one; otherwise DDL lands at once."""
        return self.transaction() if self.transactional_ddl else nullcontext()

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit at the end, or roll back on any error. Without `transactional_ddl`, DML only."""

    @abstractmethod
    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run one statement. JSON comes back as text, and instants in UTC."""

    @abstractmethod
    def batches(self, sql: str) -> Iterator["pa.RecordBatch"]:
        """A query's rows, streamed, with names in lower case and JSON as compact text. Holds no lock."""

    @abstractmethod
    def shapes(self) -> dict[str, Shape]:
        """The columns of every table and view in the layers and `_kit`, as they physically are."""

    @abstractmethod
    def describe(self, sql: str) -> dict[str, Any]:
        """A query's column names and Ibis types, without running it."""

    @abstractmethod
    def ingest(self, select: str, shape: Shape) -> str:
        """A work relation with the rows of a DuckDB SELECT over local Parquet files, which must stay."""

    @abstractmethod
    def materialize(self, select: str) -> str:
        """Run a query once, into a work relation."""

    def unordered(self) -> AbstractContextManager[Any]:
        """Inside, a query's rows may be kept in any order."""
        return nullcontext()

    def copying(self, rows: int, columns: int) -> AbstractContextManager[Any]:
        """Inside, one statement copies or compares so many rows. It may raise TryAgainError."""
        return nullcontext()

    @abstractmethod
    def release(self, relations: Iterable[str]) -> None:
        """Drop work relations."""

    def close(self) -> None:
        """Drop all work relations and disconnect. A later call connects again."""
        if not self.shared:
            self._disconnect()

    @abstractmethod
    def _disconnect(self) -> None: ...

    @property
    def session(self) -> Any:
        """The Snowpark session."""
        raise self._no_snowpark()

    def snowpark_query(self, frame: Any) -> str:
        """The SELECT behind a Snowpark DataFrame."""
        raise self._no_snowpark()

    def _no_snowpark(self) -> ConfigError:
        return ConfigError(
            f"Snowpark needs Snowflake, and the target {self.target.name} is {self.target.engine}.",
            next_step="Choose a Snowflake target, or use stage.table and stage.sql, which work on both.",
        )

    def can_clone(self, source: "Warehouse", tables: Iterable[str]) -> bool:
        """Whether `clone_table` works for all these tables. Asking changes no table of either warehouse."""
        return False

    def clone_table(self, source: "Warehouse", table: str) -> None:
        """Make a zero-copy clone of another warehouse's table, under the same name."""
        raise WarehouseError(f"{self.target.name} cannot clone {table} without copying its rows.")

    def arrow(self, sql: str) -> "pa.Table":
        """A query's rows at once. `batches` gives at least one batch, so an empty result has its columns."""
        import pyarrow as pa

        return pa.concat_tables(
            [pa.Table.from_batches([batch]) for batch in self.batches(sql)], promote_options="permissive"
        )

    def rows_of_each(self, statements: Sequence[str]) -> list[list[tuple[Any, ...]]]:
        """Run statements that do not depend on each other, side by side where that saves time."""
        return [self.rows(sql) for sql in statements]

    def ahead(self, sql: str) -> AbstractContextManager[Any]:
        """Send a statement now, where that saves time, so that `rows(sql)` inside has only to wait for it.
        It must change nothing that is stored, and not depend on what is sent meanwhile."""
        return nullcontext()

    def value(self, sql: str) -> Any:
        return self.rows(sql)[0][0]

    def count_if_unique(self, rows: str, *key: str) -> int | None:
        """The number of rows, where the engine has a quick proof that some integer columns are a sound key."""
        return None

    def insert(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        """Add a few rows of plain values, in the table's column order, with one statement."""
        values = ", ".join(f"({', '.join(map(self.dialect.literal, row))})" for row in rows)
        self.rows(f"INSERT INTO {self.dialect.table(table)} VALUES {values}")

    def create_schema(self, schema: str) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {self.dialect.name(schema)}")

    def reshape(
        self,
        table: str,
        has: Mapping[str, str] | None,
        wanted: Mapping[str, str],
        verify: Callable[[], None] = lambda: None,
        transient: bool = False,
    ) -> None:
        """Create a table, or give it the `wanted` columns, keeping its rows and grants. An engine whose DDL
        is not transactional calls `verify` before it retypes or drops one, once no other run can commit.
        `transient` makes a new table without Snowflake's Fail-safe."""
        sql, name = self.dialect, self.dialect.table(table)
        wanted = physical(wanted)
        added = [f"{sql.name(c)} {sql.type(type_)}" for c, type_ in wanted.items() if c not in (has or {})]
        if has is None:
            self.create_schema(table.partition(".")[0])
            self.rows(f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(added)})")
        elif any(wanted.get(column) != type_ for column, type_ in has.items()):
            self.rows(f"CREATE OR REPLACE TABLE {name} AS {sql.project(name, has, wanted)}")
        else:
            for definition in added:
                self.rows(f"ALTER TABLE {name} ADD COLUMN {definition}")

    def cluster(self, table: str, columns: Sequence[str]) -> None:  # noqa: B027
        """Set the table's clustering key, or drop it for no columns, where the engine has them."""

    def check_policies(
        self, altered: Mapping[str, Collection[str]], compared: Mapping[str, Shape]
    ) -> list[str]:
        """Refuse a change that would lose a policy, or that rests on values which one hides from this role.
        `altered` has each table's columns that are retyped or dropped, and [""] for a redefined view;
        `compared` has the tables whose stored rows are read. Gives those that have a policy."""
        return []

    def protect_copies(self, table: str) -> None:  # noqa: B027
        """Put the table's policies on its undo log and its other copies in `_kit`, before rows go there."""

    def define_view(self, view: str, select: str) -> None:
        self.create_schema(view.partition(".")[0])
        self.rows(f"CREATE OR REPLACE VIEW {self.dialect.table(view)} AS {select}")

    def defined_views(self, selects: Mapping[str, str]) -> set[str]:
        """Those of one layer's views that have these SELECTs already, where asking saves a commit."""
        return set()

    def comment(self, table: str) -> str:
        """A table's comment, from an engine that can give it without computing."""
        raise WarehouseError(f"The comment of {table} cannot be read on {self.target.engine}.")

    def drop(self, name: str, view: bool = False) -> None:
        self.rows(f"DROP {'VIEW' if view else 'TABLE'} IF EXISTS {self.dialect.table(name)}")

    @cached_property
    def folder(self) -> Path:
        """A private local folder that goes when this object does."""
        home = self.project.private("work")
        with FileLock(home / "sweep.lock"):
            for earlier in filter(Path.is_dir, home.iterdir()):
                _remove_if_abandoned(earlier)
            folder = Path(tempfile.mkdtemp(dir=home))
            claim = FileLock(folder / "claim.lock", thread_local=False)
            claim.acquire()
        weakref.finalize(self, _remove, folder, claim, os.getpid())
        return folder


def _remove_if_abandoned(folder: Path) -> None:
    try:
        claim = FileLock(folder / "claim.lock")
        claim.acquire(blocking=False)
    except (Timeout, OSError):
        return
    _remove(folder, claim, os.getpid())


def _remove(folder: Path, claim: FileLock, owner: int) -> None:
    if owner == os.getpid():  # a forked child must leave its parent's files
        claim.release()
        shutil.rmtree(folder, ignore_errors=True)
