"""A DuckDB file, attached for each operation and free in between."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from decimal import Context, Decimal
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb
import msgspec

from kit.engines.base import CommitUnknownError, Shape, TryAgainError, Warehouse
from kit.engines.duckdb.dialect import SORTED_JSON, DuckDBDialect
from kit.engines.duckdb.file import DatabaseFile
from kit.engines.failures import row_error
from kit.project.config import Project, Target
from kit.project.errors import WarehouseError

if TYPE_CHECKING:
    import pyarrow as pa

Result = TypeVar("Result")
CATALOG = "kit_warehouse"
ROW_GROUP = 122_880  # the rows that DuckDB stores together
WIDE_COLUMNS, WIDE_CELLS = 100, 2**24  # a copy of at least so many runs under a lower memory limit
COPY_BYTES, COLUMN_BYTES = 400 * 2**20, 2**20  # that limit at its least, and for each column and thread
_STORAGE = "(STORAGE_VERSION 'v1.5.0')"  # DuckDB 1.5 cannot open a file in DuckDB 2's own format
_DIALECT = DuckDBDialect()
_TYPES = {name: type_ for type_, name in _DIALECT.type_names.items()}
# File locks do not part two holders in one process.
_in_process: dict[Path, threading.RLock] = {}
_WORK = '"memory"."main"."work_'
_HARMLESS = re.compile(rf"SELECT|DESCRIBE|BEGIN|CREATE \w+ {re.escape(_WORK)}")  # these write nothing stored
_DDL = re.compile(r"\s*(CREATE|ALTER|DROP|ROLLBACK)\b(?! SCHEMA IF NOT)", re.IGNORECASE)
_DDL_TARGET = re.compile(r'[A-Z ]+ (?:TABLE|VIEW)[A-Z ]* "(\w+)"\."(\w+)"(?![."]| RENAME TO)')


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
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET python_enable_replacements = false")
    with suppress(duckdb.InvalidInputException):  # in Jupyter without ipywidgets, where there is no bar
        connection.execute("PRAGMA disable_progress_bar")
    if not duckdb.__version__.startswith("1."):  # `n % 0` is null in DuckDB 1, and in the kit's Snowflake SQL
        connection.execute("SET GLOBAL error_on_division_by_zero = false")
    return connection


class DuckDBWarehouse(Warehouse):
    dialect = _DIALECT
    transactional_ddl = hold_is_snapshot = True

    def __init__(self, project: Project, target: Target) -> None:
        super().__init__(project, target)
        self.file = DatabaseFile(project, target)
        self.path = self.file.path
        self._lock = _in_process.setdefault(self.path, threading.RLock())
        self._connection: duckdb.DuckDBPyConnection | None = None
        self._holder: int | None = None  # the thread for which the file is attached
        self._writable = self._compares_json = self._in_transaction = False
        self._shapes: dict[str, Shape] | None = None  # kept while the file is attached
        self._numbers, self._limits_copies = count(1), not target.memory_limit

    @property
    def identity(self) -> Path:
        return self.path

    def stamp(self) -> object | None:
        return self.file.stamp()

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        with self._lock:
            if self._connection is None:
                connection = scratch_connection(self.folder)
                limit = self.target.memory_limit or _default_memory_limit(connection)
                connection.execute(f"SET memory_limit = {self.dialect.string(limit)}")
                self._connection, self._compares_json = connection, False
            return self._connection

    @contextmanager
    def hold(self, write: bool = False) -> Iterator[None]:
        if self._holder == threading.get_ident():
            assert self._writable or not write, "cannot write inside a hold for reading"
            yield
            return
        with self._lock:
            try:
                with self._errors():
                    self._attach(write)
                self._holder, self._writable, self.epoch = threading.get_ident(), write, object()
                yield
                self._detach()
            except BaseException:  # not `finally`: Ctrl-C may have cut the first detach short
                self._detach()
                raise

    def _attach(self, write: bool) -> None:
        execute, string = self.connection.execute, self.dialect.string
        if write and not self.path.exists():
            self.file.create(
                lambda new: execute(f"ATTACH {string(str(new))} AS {CATALOG} {_STORAGE}; DETACH {CATALOG}")
            )
        source = f"{string(str(self.path))} AS {CATALOG} (READ_ONLY {not write})"
        if not self.path.exists():
            source = f"':memory:' AS {CATALOG}"
        self.file.open(lambda: execute(f"ATTACH {source}; USE {CATALOG}"), write)
        self.file.unlock()

    def _detach(self) -> None:
        """Free the file, from whatever state an error or an interrupt left."""
        self._holder = self._shapes = self.epoch = None
        self.file.unlock()
        if self._connection is None:
            return
        self._roll_back()
        try:
            self._connection.execute(f"USE memory; DETACH DATABASE IF EXISTS {CATALOG}")
        except duckdb.Error:
            # A failed checkpoint loses nothing: what was committed is in the log beside the file.
            self._disconnect()

    def _roll_back(self) -> None:
        if self._in_transaction:
            self._shapes, self.epoch = None, self.epoch and object()
            with suppress(duckdb.Error):  # it may have ended, or never begun
                self.connection.execute("ROLLBACK")
            self._in_transaction = False

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException as error:
            raise WarehouseError(
                "DuckDB: " + str(error).partition("\n")[0],
                next_step=f"Raise memory_limit under [targets.{self.target.name}], or free disk space.",
            ) from None
        except (duckdb.Error, OSError) as error:
            raise row_error(self.project, "DuckDB: " + str(error).partition("\n\nLINE ")[0]) from None
        except (KeyboardInterrupt, RuntimeError) as error:
            if isinstance(error, RuntimeError) and str(error) != "Query interrupted":  # DuckDB's Ctrl-C
                raise
            self.connection.interrupt()  # or its threads would go on with the query
            raise KeyboardInterrupt from None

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
            try:
                self._in_transaction = True
                self.rows("BEGIN")
                yield
                try:
                    self.rows("COMMIT")
                except WarehouseError as error:
                    raise CommitUnknownError(error.cause) from None
                self._in_transaction = False
            except BaseException:
                self._roll_back()
                raise

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.hold(), self._errors():
            harmless = _HARMLESS.match(sql)
            if not harmless:
                self.epoch = object()
            if sql.startswith(f"CREATE TABLE {_WORK}"):
                return self._interruptible(sql, lambda connection: connection.execute(sql).fetchall())
            if harmless or self._shapes is None or not _DDL.match(sql):
                return self._connection_for(sql).execute(sql).fetchall()
            shapes, self._shapes = self._shapes, None
            found = self._connection_for(sql).execute(sql).fetchall()
            if changed := _DDL_TARGET.match(sql):
                self._shapes = self._with_current_shape(
                    shapes, changed[1], changed[2], sql.startswith("DROP")
                )
            return found

    def _interruptible(self, sql: str, run: Callable[[duckdb.DuckDBPyConnection], Result]) -> Result:
        """Run a user's query, which may never end, on a thread. DuckDB 2 often misses Ctrl-C while it waits."""
        connection = self._connection_for(sql)
        with ThreadPoolExecutor(1) as thread:
            query = thread.submit(run, connection)
            try:
                return query.result()
            finally:
                while not wait([query], 0.02).done:
                    connection.interrupt()

    def _with_current_shape(
        self, shapes: dict[str, Shape], schema: str, name: str, dropped: bool
    ) -> dict[str, Shape]:
        """Listing every table's columns again would make each publish cost more as a project grows."""
        table = f"{schema}.{name}".lower()
        shapes.pop(table, None)
        if not dropped and schema.lower() in self.schemas:
            described = self.connection.execute(f"DESCRIBE {self.dialect.table(table)}").fetchall()
            shapes[table] = {column.lower(): _stored_type(type_) for column, type_, *_ in described}
        return shapes

    def arrow(self, sql: str) -> "pa.Table":
        with self.hold(), self._errors():
            table = self._interruptible(sql, lambda connection: connection.sql(sql).to_arrow_table())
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

    def count_if_unique(self, rows: str, *key: str) -> int | None:
        """One bit for each possible key is far smaller and quicker than a hash table."""
        names = list(map(self.dialect.name, key))
        bounds = ", ".join(f"MIN({name}), MAX({name})" for name in names)
        [(count, *ends)] = self.rows(f"SELECT COUNT(*), {bounds} FROM {rows} AS k")
        if None in ends:
            return None
        place, size = "0", 1
        for name, low, high in zip(names, ends[::2], ends[1::2], strict=True):
            place, size = f"({place}) * {high - low + 1} + ({name} - ({low}))", size * (high - low + 1)
        if size > min(count * 100, 2**28):
            return None
        distinct = self.value(f"SELECT bit_count(bitstring_agg({place}, 0, {size - 1})) FROM {rows} AS k")
        return count if distinct == count else None

    def shapes(self) -> dict[str, Shape]:
        with self.hold():
            if self._shapes is None:
                found: dict[str, Shape] = {}
                for table, column, type_ in self.rows(
                    "SELECT lower(schema_name || '.' || table_name), lower(column_name), data_type "
                    f"FROM duckdb_columns() WHERE database_name LIKE '{CATALOG}%' AND lower(schema_name) IN "
                    f"({', '.join(map(self.dialect.string, self.schemas))}) ORDER BY column_index"
                ):
                    found.setdefault(table, {})[column] = _stored_type(type_)
                self._shapes = found
            return dict(self._shapes)

    def describe(self, sql: str) -> dict[str, Any]:
        from kit.engines.ibis_internals import ibis_type

        described = self.rows(f"DESCRIBE SELECT * FROM ({sql}) AS described")
        return {name.lower(): ibis_type(type_) for name, type_, *_ in described}

    def ingest(self, select: str, shape: Shape) -> str:
        return self._create("VIEW", select)

    def materialize(self, select: str) -> str:
        return self._create("TABLE", select)

    @contextmanager
    def unordered(self) -> Iterator[None]:
        """Kept in order, rows fill their blocks unevenly, and the next checkpoint writes them all again."""
        with self.hold():
            self.connection.execute("SET preserve_insertion_order = false")
            try:
                yield
            finally:
                self.connection.execute("RESET preserve_insertion_order")

    @contextmanager
    def copying(self, rows: int, columns: int) -> Iterator[None]:
        """DuckDB keeps the blocks that it writes or joins in memory, up to its limit, which wide rows soon fill.
        Most copies need about half a megabyte for each column and thread."""
        if not self._limits_copies or columns < WIDE_COLUMNS or rows * columns < WIDE_CELLS:
            yield
            return
        # The limit is global, and a connection of its own can restore it after the transaction has failed.
        with self.hold(), self._errors(), self.connection.cursor() as settings:
            [(usual, threads, used)] = settings.execute(
                "SELECT current_setting('memory_limit'), current_setting('threads'), "
                "SUM(memory_usage_bytes) FROM duckdb_memory()"
            ).fetchall()
            needed = used + max(threads * columns * COLUMN_BYTES, COPY_BYTES)
            try:
                if needed < _gibibytes(usual) * 2**30:
                    with suppress(duckdb.OutOfMemoryException):
                        settings.execute(f"SET memory_limit = '{needed}B'")
                yield
            except WarehouseError as error:
                if not isinstance(error.__context__, duckdb.OutOfMemoryException):
                    raise
                self._limits_copies = False
                raise TryAgainError(error.cause) from None
            finally:
                settings.execute(f"SET memory_limit = '{usual}'")

    def _create(self, kind: str, select: str) -> str:
        relation = f'{_WORK}{next(self._numbers)}"'
        try:
            self.work[relation] = kind
            self.rows(f"CREATE {kind} {relation} AS {select}")
        except BaseException:
            with suppress(WarehouseError):
                self.release([relation])
            raise
        return relation

    def release(self, relations: Iterable[str]) -> None:
        with self._lock, self._errors():
            for relation in list(relations):
                if kind := self.work.get(relation):
                    self.connection.execute(f"DROP {kind} IF EXISTS {relation}")
                    del self.work[relation]

    def _disconnect(self) -> None:
        with self._lock:
            connection, self._connection, self.work = self._connection, None, {}
            if connection is not None:
                connection.close()


def _default_memory_limit(connection: duckdb.DuckDBPyConnection) -> str:
    """Work tables spill to disk only past the limit. DuckDB's own is 80% of the machine's memory,
    which two stages at once would overrun: take 30% of that, but no less than 1 GiB where there is one."""
    [(shown,)] = connection.execute("SELECT current_setting('memory_limit')").fetchall()
    gib = _gibibytes(shown)
    return f"{max(1, 0.3 * gib):.1f} GiB" if gib > 1 else shown


def _gibibytes(shown: str) -> float:
    """0 for less than one."""
    number, unit = shown.split()
    return float(number) * {"GiB": 1, "TiB": 1024}.get(unit, 0)


def _stored_type(name: str) -> str:
    return _TYPES.get(name) or name.lower().replace(",", ", ")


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
