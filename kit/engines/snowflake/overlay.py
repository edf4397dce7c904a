"""A plan's copies are zero-copy clones in the scratch schema of the target's database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from filelock import FileLock

from kit.engines.overlay import SCRATCH, Overlay
from kit.engines.snowflake import policies, roles
from kit.engines.snowflake.warehouse import SnowflakeWarehouse
from kit.project.errors import NotPlannedError, WarehouseError


class SnowflakeOverlay(Overlay, SnowflakeWarehouse):
    string_pattern = r"'(?:[^'\\]|\\.)*'"

    @property
    def session(self) -> Any:
        raise NotPlannedError("It uses the Snowpark session, which could change the target.")

    def snowpark_query(self, frame: Any) -> str:
        return self.session

    @cached_property
    def _commit_lock(self) -> FileLock:
        return FileLock(self.plan_folder / "commit.lock")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A clone ends the transaction, and its lock with it. All of a plan's stages are on this machine."""
        with self._commit_lock, super().transaction():
            yield

    def _make_copy(self, table: str) -> None:
        with self._lock:
            if interrupts := self._in_transaction and table not in self.copies:
                self.rows("COMMIT")
                self._in_transaction = False
            super()._make_copy(table)
            if interrupts:
                self.rows("BEGIN")
                self._in_transaction = True

    def _clone(self, original: str, copy: str) -> None:
        layer = roles.layer_of(self.project, ".".join(original.replace('"', "").lower().split(".")[-2:]))
        inherited = policies.survey(self, schemas=[layer]).inherited[layer] if layer else {}
        with self._with_tags(original, inherited, f"{SCRATCH}.", "TRANSIENT TABLE") as tagged:
            self.rows(f"CREATE TRANSIENT TABLE IF NOT EXISTS {copy} CLONE {tagged}")

    def create_schema(self, schema: str) -> None:
        if schema in (SCRATCH, "_kit"):  # work tables are temporary tables in _kit
            super().create_schema(schema)

    @contextmanager
    def ahead(self, sql: str) -> Iterator[None]:
        with super().ahead(self._redirected(sql)):
            yield

    def _probes(self, schemas: set[str]) -> dict[str, str]:
        """A plan can make no table in the target's schemas, and writes nothing back to them."""
        return {}

    def _rename_column(self, table: str, old: str, new: str) -> None:
        if table.startswith(f"{SCRATCH}."):  # what a crash left in the target is for a run to repair
            super()._rename_column(table, old, new)

    def remove(self, is_over: Callable[[str], bool]) -> None:
        if SCRATCH not in self._list_schemas():
            return
        for one in self.show(f"TERSE OBJECTS IN SCHEMA {self.database}.{self.dialect.name(SCRATCH)}"):
            if is_over(one["name"].lower().partition("__")[0]):
                with suppress(WarehouseError):  # another role's
                    self.drop(f"{SCRATCH}.{one['name'].lower()}", view=one["kind"] == "VIEW")
