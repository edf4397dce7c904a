"""A Snowflake database, through one Snowpark session. Work tables and the stage for uploads are
temporary, so Snowflake drops them with the session, after a crash too."""

import glob
import os
import shutil
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from threading import Event, RLock
from typing import TYPE_CHECKING, Any

from kit.engines.base import CommitUnknownError, Shape, Warehouse, physical
from kit.engines.catalog import take_lock
from kit.engines.snowflake.connection import ConnectionLostError, explained, settings_for, sign_in
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.engines.snowflake.transfer import COPY_OPTIONS, as_batches, result_type, stored_type, write_parquet
from kit.project.config import LayerAccess, Project, Target
from kit.project.errors import ConfigError, ConflictError, WarehouseError

if TYPE_CHECKING:
    import pyarrow as pa

_STAGE = '@"_KIT"."UPLOADS"'
_TRIAL = "_kit.work_clone"
_LOCK_RENEWAL = 60.0  # seconds; Snowflake may abort a transaction that blocks another and is idle for 300
# For the whole process, so that a relation of one session never names a table of another.
_numbers = count(1)


class SnowflakeWarehouse(Warehouse):
    dialect = SnowflakeDialect()
    transactional_ddl = hold_is_snapshot = False
    has_stages = True

    def __init__(self, project: Project, target: Target, layer: str | None = None, tag: str = "") -> None:
        super().__init__(project, target)
        self.layer, self.tag = layer, tag
        self.database = self.dialect.name(target.database or "")
        self._lock = RLock()  # a session has one transaction, whichever thread uses it
        self._session: Any = None
        self._end_session: Any = lambda: None
        self._in_transaction = self._has_stage = False
        self._schemas: set[str] = set()

    @cached_property
    def account(self) -> tuple[str, ...]:
        return self.rows("SELECT CURRENT_ORGANIZATION_NAME(), CURRENT_ACCOUNT_NAME()")[0]

    @property
    def session(self) -> Any:
        if self._session is None:
            if self._in_transaction:
                raise ConnectionLostError("The connection to Snowflake was lost inside a transaction.")
            access = self.target.layers.get(self.layer or "", LayerAccess())
            settings = settings_for(self.project, self.target, access)
            session = sign_in(settings | {"database": self.database, "schema": "_KIT"}, self.tag or "kit")
            # Now that the network is back, end a lost session: that settles its transaction and frees its lock.
            self._end_session()
            self._session, self._end_session = session, weakref.finalize(self, _end, session, os.getpid())
        return self._session

    @contextmanager
    def _cursor(self) -> Iterator[Any]:
        from snowflake.connector.errors import Error

        session = self.session
        try:
            with session.connection.cursor() as cursor:
                yield cursor
        except (Error, OSError) as error:
            failure = explained(error, session, self.database)
            if isinstance(failure, ConnectionLostError):
                self._forget_session()
            raise failure from None

    def _forget_session(self) -> None:
        self._session, self._has_stage = None, False
        self.work.clear()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            yield from self._transaction()

    def _transaction(self) -> Iterator[None]:
        self.rows("BEGIN")
        self._in_transaction = True
        try:
            yield
            try:
                self.rows("COMMIT")
            except WarehouseError as error:
                raise CommitUnknownError(f"COMMIT got no answer. {error.cause}") from None
        except BaseException:
            with suppress(WarehouseError):
                self.rows("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self._lock, self._cursor() as cursor:
            assert not (self._in_transaction and sql.startswith(("CREATE", "ALTER", "DROP"))), (
                "DDL would commit"
            )
            return cursor.execute(sql).fetchall()

    def batches(self, sql: str) -> Iterator["pa.RecordBatch"]:
        with self._cursor() as cursor:
            yield from as_batches(cursor.execute(sql))

    def shapes(self) -> dict[str, Shape]:
        schemas = ", ".join(self.dialect.string(name.upper()) for name in [*self.project.layers, "_kit"])
        found: dict[str, Shape] = {}
        for schema, table, column, *type_ in self.rows(
            "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE "
            f"FROM {self.database}.INFORMATION_SCHEMA.COLUMNS WHERE TABLE_SCHEMA IN ({schemas}) "
            "AND NOT (TABLE_SCHEMA = '_KIT' AND REGEXP_LIKE(TABLE_NAME, '(WORK|SNOWPARK_TEMP)_.*')) "
            "ORDER BY ORDINAL_POSITION"
        ):
            found.setdefault(f"{schema}.{table}".lower(), {})[column.lower()] = stored_type(*type_)
            self._schemas.add(schema.lower())
        return found

    def describe(self, sql: str) -> dict[str, Any]:
        import ibis

        with self._cursor() as cursor:
            return {column.name.lower(): ibis.dtype(result_type(column)) for column in cursor.describe(sql)}

    def create_schema(self, schema: str) -> None:
        """Even with IF NOT EXISTS this takes a privilege that the layers' roles lack, so look first."""
        if schema not in self._schemas:
            self._schemas |= {
                row[1].lower() for row in self.rows(f"SHOW TERSE SCHEMAS IN DATABASE {self.database}")
            }
        if schema not in self._schemas:
            super().create_schema(schema)
            self._schemas.add(schema)

    def ingest(self, select: str, shape: Shape) -> str:
        sql = self.dialect
        relation = self._create(
            f"({', '.join(f'{sql.name(name)} {sql.type(type_)}' for name, type_ in shape.items())})"
        )
        folder = self.folder / f"upload_{next(_numbers)}"  # a new name: COPY skips a file that it has seen
        try:
            sent, fields = write_parquet(select, shape, folder)
            loaded = self._copy(folder, relation, fields) if sent else 0
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        if loaded != sent:
            raise WarehouseError(
                f"Snowflake loaded {loaded:,} of {sent:,} rows.", next_step="Run the stage again."
            )
        return relation

    def _copy(self, folder: Path, relation: str, fields: str) -> int:
        if not self._has_stage:
            self.rows(f"CREATE TEMPORARY STAGE {_STAGE[1:]}")
            self._has_stage = True
        files = self.dialect.string(f"file://{glob.escape(folder.as_posix())}/*.parquet")
        self.rows(f"PUT {files} {_STAGE}/{folder.name}/ AUTO_COMPRESS = FALSE")
        report = self.rows(
            f"COPY INTO {relation} FROM (SELECT {fields} FROM {_STAGE}/{folder.name}/) {COPY_OPTIONS}"
        )
        return sum(file[3] for file in report if len(file) > 3)

    def materialize(self, select: str) -> str:
        return self._create(f"AS {select}")

    def _create(self, definition: str) -> str:
        self.create_schema("_kit")
        relation = self.dialect.table(f"_kit.work_{next(_numbers)}")
        self.rows(f"CREATE TEMPORARY TABLE {relation} {definition}")
        self.work[relation] = "TABLE"
        return relation

    def release(self, relations: Iterable[str]) -> None:
        for relation in self.work.keys() & relations:
            del self.work[relation]
            self.rows(f"DROP TABLE IF EXISTS {relation}")

    def _disconnect(self) -> None:
        self._forget_session()
        self._end_session()

    def reshape(
        self,
        table: str,
        has: Mapping[str, str] | None,
        wanted: Mapping[str, str],
        verify: Callable[[], None] = lambda: None,
    ) -> None:
        wanted = physical(wanted)
        if all(wanted.get(column) == type_ for column, type_ in (has or {}).items()):
            return super().reshape(table, has, wanted)
        # A rebuild would lose rows that another run commits meanwhile. DDL ends its own session's
        # transaction, so a second session holds the lock that every publisher takes.
        with (
            closing(SnowflakeWarehouse(self.project, self.target, self.layer, self.tag)) as guard,
            _locked(guard),
        ):
            verify()
            if self.shapes().get(table) != has:
                raise ConflictError(
                    f"Another run changed the columns of {table}.", next_step="Run the stage again."
                )
            return super().reshape(table, has, wanted)

    def add_columns(self, table: str, definitions: Sequence[str]) -> None:
        try:
            self.rows(f"ALTER TABLE {self.dialect.table(table)} ADD COLUMN {', '.join(definitions)}")
        except WarehouseError as error:
            if "already exists" not in error.cause:
                raise
            raise ConflictError(
                f"Another run added the same column to {table}.", next_step="Run the stage again."
            ) from None

    def _replace(self, kind: str, name: str, select: str) -> None:
        sql = self.dialect
        schema, table = map(sql.string, name.upper().split("."))
        owners = self.rows(
            f"SELECT TABLE_OWNER, CURRENT_ROLE() FROM {self.database}.INFORMATION_SCHEMA.TABLES "
            f"WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}"
        )
        shared = any(name in map(str.lower, share.views) for share in self.target.provision.shares.values())
        secure = "SECURE " if shared and kind == "VIEW" else ""  # only a secure view can be in a share
        # COPY GRANTS would keep future grants from a new object, and it copies all but ownership.
        keep = "COPY GRANTS " if owners else ""
        self.rows(f"CREATE OR REPLACE {secure}{kind} {sql.table(name)} {keep}AS {select}")
        for owner in (owner.replace('"', '""') for owner, role in owners if owner and owner != role):
            self.rows(f'GRANT OWNERSHIP ON {kind} {sql.table(name)} TO ROLE "{owner}" COPY CURRENT GRANTS')

    def can_clone(self, source: Warehouse, tables: Iterable[str]) -> bool:
        """It depends on this role's grants and on the kinds of database and table, so try each."""
        if not isinstance(source, SnowflakeWarehouse) or source.account != self.account:
            return False
        if source.database == self.database:  # through two connections, which `identity` cannot see
            raise ConfigError(f"{source.target.name} and {self.target.name} are the same warehouse.")
        try:
            for table in tables:
                self.clone_table(source, table, _TRIAL)
        except WarehouseError:
            return False
        finally:
            with suppress(WarehouseError):
                self.drop(_TRIAL)
        return True

    def clone_table(self, source: Warehouse, table: str, name: str | None = None) -> None:
        sql, name = self.dialect, name or table
        self.create_schema(name.partition(".")[0])
        database = sql.name(source.target.database or "")
        self.rows(f"CREATE OR REPLACE TABLE {sql.table(name)} CLONE {database}.{sql.table(table)}")

    def snowpark_query(self, frame: Any) -> str:
        from snowflake.snowpark.exceptions import SnowparkClientException

        if frame.session is not self.session:
            raise ConfigError(
                "This Snowpark DataFrame is another session's.", next_step="Build it on stage.session."
            )
        try:
            steps = frame.queries["queries"]
            if len(steps) > 1 or "?" in steps[0]:  # it uploads rows or binds values first
                steps = frame.cache_result().queries["queries"]
            fields = ", ".join(f"{name} AS {self.dialect.name(_unquoted(name))}" for name in frame.columns)
        except SnowparkClientException as error:
            raise WarehouseError(f"Snowpark: {error.message}") from None
        return f"SELECT {fields} FROM ({steps[0]})"


@contextmanager
def _locked(guard: Warehouse) -> Iterator[None]:
    done = Event()

    def renew() -> None:
        while not done.wait(_LOCK_RENEWAL):
            guard.session.connection.cursor().execute("UPDATE _kit.head SET commit_id = commit_id")

    with guard.transaction(), ThreadPoolExecutor(1) as pool:
        take_lock(guard)
        pool.submit(renew)
        try:
            yield
        finally:
            done.set()


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


def _end(session: Any, owner: int) -> None:
    if owner == os.getpid():  # a forked child must leave its parent's session
        with suppress(Exception):
            session.connection.close(retry=False)
        with suppress(Exception):
            session.close()
