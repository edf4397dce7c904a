"""A plan's copies are in a file in its folder. The target's file is only ever attached read-only."""

from contextlib import suppress
from functools import cached_property

import duckdb
from msgspec.structs import replace

from kit.engines.duckdb.file import DatabaseFile
from kit.engines.duckdb.warehouse import CATALOG, DuckDBWarehouse
from kit.engines.overlay import SCRATCH, Overlay

_COPIES = f"{CATALOG}_overlay"


class DuckDBOverlay(Overlay, DuckDBWarehouse):
    string_pattern = r"'[^']*'"
    database = CATALOG

    @cached_property
    def _own_file(self) -> DatabaseFile:
        scratch = replace(self.target, path=str(self.plan_folder / "overlay.duckdb"))
        scratch.__dict__["name"] = f"{self.target.name}.plan"
        return DatabaseFile(self.project, scratch)

    def stamp(self) -> object | None:
        return self._own_file.stamp()

    def _attach(self, write: bool) -> None:
        execute, string, file = self.connection.execute, self.dialect.string, self._own_file
        if write and not file.path.exists():
            made = f"AS {_COPIES}; CREATE SCHEMA {_COPIES}.{SCRATCH}; DETACH {_COPIES}"
            file.create(lambda new: execute(f"ATTACH {string(str(new))} {made}"))
        if has_copies := file.path.exists():
            file.open(
                lambda: execute(f"ATTACH {string(str(file.path))} AS {_COPIES} (READ_ONLY {not write})"),
                write,
            )
            file.unlock()
        super()._attach(write=False)
        if has_copies:
            execute(f"SET search_path = '{CATALOG}.main,{_COPIES}.{SCRATCH}'")

    def _detach(self) -> None:
        self._own_file.unlock()
        super()._detach()
        if self._connection is not None:
            with suppress(duckdb.Error):
                self._connection.execute(f"DETACH DATABASE IF EXISTS {_COPIES}")

    def create_schema(self, schema: str) -> None:
        """The file is made with the only one that it needs."""

    def _clone(self, original: str, copy: str) -> None:
        self.rows(f"CREATE TABLE {copy} AS SELECT * FROM {original}")
