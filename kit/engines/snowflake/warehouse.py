"""A Snowflake database, through one Snowpark session. Work tables and the stage for uploads are
temporary, so Snowflake drops them with the session, after a crash too."""

import glob
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from typing import Any

from kit.engines.base import Shape, Warehouse
from kit.engines.failures import row_error
from kit.engines.snowflake import policies, roles, tags
from kit.engines.snowflake.connection import upload_errors
from kit.engines.snowflake.tables import NO_COLLATION, SnowflakeTables
from kit.engines.snowflake.transfer import COPY_OPTIONS, result_type, write_parquet
from kit.project.config import LayerAccess, Project, Target
from kit.project.errors import ConfigError, WarehouseError

_STAGE = '@"_KIT"."UPLOADS"'
_TRIAL = "_kit.work_clone"
_KEPT_RELEASED = 100  # work tables are left to the session's end, unless this many have piled up
# For the whole process, so that a relation of one session never names a table of another.
_numbers = count(1)


class SnowflakeWarehouse(SnowflakeTables):
    has_stages = True

    def __init__(self, project: Project, target: Target, access: LayerAccess, given: Any = None) -> None:
        super().__init__(project, target, access, given)
        self._has_stage, self._released = False, list[str]()

    @cached_property
    def account(self) -> tuple[str, ...]:
        return self.rows("SELECT CURRENT_ORGANIZATION_NAME(), CURRENT_ACCOUNT_NAME()")[0]

    def _forget_session(self) -> None:
        super()._forget_session()
        self._has_stage, self._released = False, []

    def describe(self, sql: str) -> dict[str, Any]:
        import ibis

        with self.cursor() as cursor:
            return {column.name.lower(): ibis.dtype(result_type(column)) for column in cursor.describe(sql)}

    def ingest(self, select: str, shape: Shape) -> str:
        sql = self.dialect
        columns = ", ".join(f"{sql.name(name)} {sql.type(type_)}" for name, type_ in shape.items())
        relation, create = self._new_work(f"({columns}) {NO_COLLATION}")
        folder = self.folder / f"upload_{next(_numbers)}"  # a new name: COPY skips a file that it has seen
        try:
            with self.ahead(create):
                self.work[relation] = "TABLE"
                sent, fields = write_parquet(self.project, select, shape, folder)
                if sent:
                    self._put(folder)
                self.rows(create)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        copy = f"COPY INTO {relation} FROM (SELECT {fields} FROM {_STAGE}/{folder.name}/) {COPY_OPTIONS}"
        loaded = sum(file[3] for file in self.rows(copy) if len(file) > 3) if sent else 0
        if loaded != sent:
            raise WarehouseError(
                f"Snowflake loaded {loaded:,} of {sent:,} rows.", next_step="Run the stage again."
            )
        return relation

    def _put(self, folder: Path) -> None:
        if not self._has_stage:
            self.rows(f"CREATE TEMPORARY STAGE IF NOT EXISTS {_STAGE[1:]}")
            self._has_stage = True
        files = self.dialect.string(f"file://{glob.escape(folder.as_posix())}/*.parquet")
        with self._lock, self.cursor() as cursor, upload_errors():
            cursor.execute(f"PUT {files} {_STAGE}/{folder.name}/ AUTO_COMPRESS = FALSE")

    def materialize(self, select: str) -> str:
        relation, create = self._new_work(f"{NO_COLLATION} AS {select}")
        self.rows(create)
        self.work[relation] = "TABLE"
        return relation

    def _new_work(self, definition: str) -> tuple[str, str]:
        """A work table's name, and the statement that makes it."""
        self.create_schema("_kit")
        relation = self.dialect.table(f"_kit.work_{next(_numbers)}")
        return relation, f"CREATE TEMPORARY TABLE {relation} {definition}"

    def release(self, relations: Iterable[str]) -> None:
        with self._lock:
            for relation in self.work.keys() & relations:
                del self.work[relation]
                self._released.append(relation)
            # The user's own session may last all day.
            piled = self.given is not None or len(self._released) >= _KEPT_RELEASED
            if piled and not self._in_transaction:
                released, self._released = self._released, []
                self.rows_of_each([f"DROP TABLE IF EXISTS {relation}" for relation in released])

    def _disconnect(self) -> None:
        if self.given is not None:
            with suppress(WarehouseError):
                self.release(list(self.work))
        super()._disconnect()

    def can_clone(self, source: Warehouse, tables: Iterable[str]) -> bool:
        """It depends on this role's grants and on the kinds of database and table, so try each."""
        if not isinstance(source, SnowflakeWarehouse) or source.account != self.account:
            return False
        if source.database == self.database:  # through two connections, which `identity` cannot see
            raise ConfigError(f"{source.target.name} and {self.target.name} are the same warehouse.")
        try:
            for table in tables:
                self.clone_table(source, table, _TRIAL)
        except tags.TagError:  # copying the rows instead would leave them unmasked
            raise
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
        kind = self._kind_of(table, database)
        inherited, schema = {}, table.partition(".")[0]
        if database != self.database:
            definition = self._database_definition(database)
            inherited = tags.on_container(definition, "DATABASE", "")
            inherited |= tags.on_container(
                definition, "SCHEMA", roles.layer_of(self.project, table) or schema
            )
        elif schema != name.partition(".")[0]:
            inherited = policies.survey(self, schemas=[schema]).inherited[schema]
        with self._with_tags(f"{database}.{sql.table(table)}", inherited, name, kind) as original:
            self.rows(f"CREATE OR REPLACE {kind} {sql.table(name)} CLONE {original}")
        self._grant("TABLE", name, sql.table(name))

    @cached_property
    def _database_definition(self) -> Callable[[str], str]:
        """It describes every table, so it is read once for all that are cloned."""
        return cache(lambda database: self.value(f"SELECT {tags.ddl(self, 'DATABASE', database)}"))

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
            raise row_error(self.project, f"Snowpark: {error.message}") from None
        return f"SELECT {fields} FROM ({steps[0]})"


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name
