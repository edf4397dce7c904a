"""A DuckDB file, attached for each operation and free in between."""

import os
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Context, Decimal
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import msgspec
from filelock import FileLock, Timeout

from kit.engines.base import CommitUnknownError, Shape, Warehouse
from kit.engines.duckdb.dialect import SORTED_JSON, DuckDBDialect
from kit.project.config import Project, Target
from kit.project.context import current_run
from kit.project.errors import ConfigError, WarehouseError

if TYPE_CHECKING:
    import pyarrow as pa

CATALOG = "kit_warehouse"
ROW_GROUP = 122_880  # the rows that DuckDB stores together
_DIALECT = DuckDBDialect()
_TYPES = {name: type_ for type_, name in _DIALECT.type_names.items()}
# File locks do not part two holders in one process.
_in_process: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)


def scratch_connection(folder: Path) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB in UTC that spills into `folder` and downloads nothing."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "enable_external_file_cache": False,  # it would hold a copy of the spool
            # A join with up to so many keys skips the blocks that hold none of them. The default is 50.
            "dynamic_or_filter_threshold": 4096,
            "temp_directory": str(folder / "spill"),
        }
    )
    connection.execute(
        "SET GLOBAL TimeZone = 'UTC'; PRAGMA disable_progress_bar; SET python_enable_replacements = false"
    )
    if not duckdb.__version__.startswith("1."):  # `n % 0` is null in DuckDB 1, and in the kit's Snowflake SQL
        connection.execute("SET GLOBAL error_on_division_by_zero = false")
    return connection


class DuckDBWarehouse(Warehouse):
    dialect = _DIALECT
    transactional_ddl = True

    def __init__(self, project: Project, target: Target) -> None:
        super().__init__(project, target)
        self.path = (project.root / Path(target.path or f".kit/{target.name}.duckdb").expanduser()).resolve()
        if "?" in str(self.path):  # it takes the rest for a URL's query, and misplaces its log
            raise ConfigError(
                f"DuckDB cannot use a path that holds ?: {self.path}",
                next_step="Rename the folder, or set `path`.",
            )
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._held_for_writing: bool | None = None
        self._compares_json = self._in_transaction = False
        self._numbers = count(1)

    @property
    def identity(self) -> Path:
        return self.path

    def stamp(self) -> object | None:
        with suppress(OSError):
            file = self.path.stat()
            # A commit may sit in the log alone; and a coarse clock would hide a second commit.
            if file.st_mtime_ns % 10**7 and not Path(f"{self.path}.wal").exists():
                return file.st_ino, file.st_size, file.st_mtime_ns
        return None

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        if self._connection is None:
            self._connection, self._compares_json = scratch_connection(self.folder), False
            if self.target.memory_limit:
                self._connection.execute(
                    f"SET memory_limit = {self.dialect.string(self.target.memory_limit)}"
                )
        return self._connection

    @contextmanager
    def hold(self, write: bool = False) -> Iterator[None]:
        with _in_process[self.path]:
            if self._held_for_writing is not None:
                assert self._held_for_writing or not write, "cannot write inside a hold for reading"
                yield
                return
            with self._errors():
                self._attach(write)
            self._held_for_writing = write
            try:
                yield
            finally:
                self._held_for_writing = None
                self._detach()

    def _attach(self, write: bool) -> None:
        if write and not self.path.exists():
            self._create_file()
        statement = f"ATTACH {self.dialect.string(str(self.path))} AS {CATALOG} (READ_ONLY {not write})"
        if not self.path.exists():
            statement = f"ATTACH ':memory:' AS {CATALOG}"
        siblings = _join_run()
        # A waiter keeps the turnstile, so that a stream of readers cannot starve a writer.
        turnstile = self._turnstile()
        began = since = time.monotonic()
        try:
            while True:
                with suppress(Timeout):
                    turnstile.acquire(blocking=False)
                if turnstile.is_locked or time.monotonic() - began > 1:
                    try:
                        self.connection.execute(f"{statement}; USE {CATALOG}")
                        return
                    except duckdb.IOException as error:
                        holder = re.search(r"(?:held|open) in\s+(.*?\(PID (\d+)\))", str(error), re.DOTALL)
                        if not holder and not re.search("Could not set lock|another process", str(error)):
                            raise
                    if holder and siblings and (siblings / holder[2]).exists():
                        since = time.monotonic()
                    elif time.monotonic() - since > self.target.lock_wait:
                        raise WarehouseError(
                            f"{self.path} is held by {holder[1] if holder else 'another program'}, "
                            f"still after {self.target.lock_wait:g} s.",
                            "The warehouse is unchanged by this call.",
                            "Close that program's connection, or raise lock_wait for the target; then try again.",
                        )
                time.sleep(0.01)
        finally:
            turnstile.release(force=True)

    def _turnstile(self) -> FileLock:
        return FileLock(self.project.private("locks") / f"{self.target.name}.turnstile")

    def _create_file(self) -> None:
        """Under another name first: DuckDB cannot open a file whose creation was cut short."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._turnstile():
            if not self.path.exists():
                partial = self.path.with_name(self.path.name + ".new")
                partial.unlink(missing_ok=True)
                self.connection.execute(f"ATTACH {self.dialect.string(str(partial))} AS made; DETACH made")
                partial.replace(self.path)

    def _detach(self) -> None:
        if self._connection is None:
            return
        try:
            self._connection.execute(f"USE memory; DETACH {CATALOG}")
        except duckdb.Error:
            # A failed checkpoint loses nothing: what was committed is in the log beside the file.
            self.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            raise WarehouseError("DuckDB: " + str(error).partition("\n\nLINE ")[0]) from None

    def _connection_for(self, sql: str) -> duckdb.DuckDBPyConnection:
        connection = self.connection
        if not self._compares_json and f"{SORTED_JSON}(" in sql:
            connection.create_function(SORTED_JSON, _sorted_json, ["VARCHAR"], "VARCHAR")
            self._compares_json = True
        return connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.hold(write=True):
            if self._in_transaction:
                yield
                return
            self.rows("BEGIN")
            self._in_transaction = True
            try:
                yield
            except BaseException:
                with suppress(WarehouseError):
                    self.rows("ROLLBACK")
                raise
            finally:
                self._in_transaction = False
            try:
                self.rows("COMMIT")
            except WarehouseError as error:
                raise CommitUnknownError(error.cause) from None

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.hold(), self._errors():
            return self._connection_for(sql).execute(sql).fetchall()

    def arrow(self, sql: str) -> "pa.Table":
        with self.hold(), self._errors():
            table = self._connection_for(sql).sql(sql).to_arrow_table()
        return table.rename_columns([name.lower() for name in table.column_names])

    def batches(self, sql: str) -> Iterator["pa.RecordBatch"]:
        import pyarrow as pa

        copy = self.materialize(sql)  # so that a slow reader does not hold the file
        try:
            with self._errors(), self.connection.cursor() as cursor:
                reader = cursor.sql(f"SELECT * FROM {copy}").to_arrow_reader(ROW_GROUP)
                names = [name.lower() for name in reader.schema.names]
                nothing = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in reader.schema], names)
                yield next(reader, nothing).rename_columns(names)
                yield from (batch.rename_columns(names) for batch in reader)
        finally:
            self.release([copy])

    def count_if_unique(self, rows: str, column: str) -> int | None:
        """One bit for each possible value is far smaller and quicker than a hash table."""
        name = self.dialect.name(column)
        [(count, low, high)] = self.rows(f"SELECT COUNT(*), MIN({name}), MAX({name}) FROM {rows} AS k")
        if low is None or high - low > min(count * 100, 2**28):
            return None
        distinct = self.value(
            f"SELECT bit_count(bitstring_agg({name} - ({low}), 0, {high - low})) FROM {rows} AS k"
        )
        return count if distinct == count else None

    def shapes(self) -> dict[str, Shape]:
        schemas = ", ".join(map(self.dialect.string, [*self.project.layers, "_kit"]))
        found: dict[str, Shape] = {}
        for table, column, type_ in self.rows(
            "SELECT lower(schema_name || '.' || table_name), lower(column_name), data_type FROM duckdb_columns() "
            f"WHERE database_name = '{CATALOG}' AND lower(schema_name) IN ({schemas}) ORDER BY column_index"
        ):
            found.setdefault(table, {})[column] = _TYPES.get(type_) or type_.lower().replace(",", ", ")
        return found

    def describe(self, sql: str) -> dict[str, Any]:
        from kit.engines.ibis_internals import DuckDBType

        described = self.rows(f"DESCRIBE SELECT * FROM ({sql}) AS described")
        return {name.lower(): DuckDBType.from_string(type_) for name, type_, *_ in described}

    def ingest(self, select: str, shape: Shape) -> str:
        return self._create("VIEW", select)

    def materialize(self, select: str) -> str:
        return self._create("TABLE", select)

    def _create(self, kind: str, select: str) -> str:
        relation = f'"memory"."main"."work_{next(self._numbers)}"'
        self.rows(f"CREATE {kind} {relation} AS {select}")
        self.work[relation] = kind
        return relation

    def release(self, relations: Iterable[str]) -> None:
        with _in_process[self.path], self._errors():
            for relation in relations:
                if kind := self.work.pop(relation, None):
                    self.connection.execute(f"DROP {kind} {relation}")

    def close(self) -> None:
        connection, self._connection, self.work = self._connection, None, {}
        if connection is not None:
            connection.close()


def _join_run() -> Path | None:
    """List this process among its run's stages, which wait for each other without a limit."""
    run = current_run()
    if run is None:
        return None
    siblings = Path(run.folder) / ".processes"
    siblings.mkdir(exist_ok=True)
    (siblings / str(os.getpid())).touch()
    return siblings


def _plain_number(spelling: str) -> int | Decimal:
    number = Decimal(spelling).normalize(Context(prec=len(spelling)))
    return int(number) if number.adjusted() < 100 and number == number.to_integral_value() else number


_decode = msgspec.json.Decoder(float_hook=_plain_number).decode
_encode = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def _sorted_json(text: str) -> str:
    """One spelling for each JSON value."""
    try:
        return _encode(_decode(text)).decode()
    except (msgspec.DecodeError, ArithmeticError):  # NaN, or half a surrogate pair
        return text
