"""A table, query or collection as a source."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from kit.project.context import Notice, TableReceipt
from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.base import Extract, Reading, Source
from kit.sources.cursor.fingerprint import describe
from kit.sources.cursor.options import Cursor
from kit.sources.database.address import Address
from kit.sources.database.driver import Driver, Selection, connected
from kit.sources.database.follow import Follower
from kit.sources.declared import Declared
from kit.sources.naming import Names, label, labels
from kit.sources.preview import Preview, preview_of
from kit.sources.spool import Spool


class Rows(Source):
    def __init__(
        self,
        address: Address,
        selection: Selection,
        key: Any,
        cursor: Cursor | None,
        types: Mapping[Any, Any] | None,
    ) -> None:
        if cursor is not None and (not isinstance(cursor, Cursor) or not cursor.field):
            raise ConfigError(
                "A database's cursor needs a column to follow.", next_step='Write kit.cursor("updated_at").'
            )
        self.address, self.selection = address, selection
        self.key, self.cursor, self.types = key, cursor, types or {}

    def __repr__(self) -> str:
        return f"{self.address.label} {self.selection.table or 'query'}"

    def preview(self, rows: int = 5) -> Preview:
        """The first rows and their types. It writes nothing."""
        return preview_of(repr(self), lambda reading: self.read(reading, max(rows, 1)), rows)

    def read(self, reading: Reading, limit: int | None = None) -> Extract:
        names, follower = Names(reading.columns), None
        with connected(self.address) as driver:
            driver.selection = self.selection
            fields = self._allowed(driver, names)
            key = self._default_key(driver, fields) if self.key is None else labels(self.key)
            followed = [label(self.cursor.field)] if self.cursor else []
            for name in (*key, *followed, *map(label, self.types)):
                if fields and not names.locate(name, fields):
                    raise ConfigError(
                        f"{name} is not among the columns read from {self}. {nearest(name, fields)}"
                    )
            if self.cursor:
                field = names.field(followed[0], fields)
                declared = {names.field(label(name), fields): given for name, given in self.types.items()}
                zone = Declared.parse(field, declared[field]).zone if field in declared else "UTC"
                part = self._part(fields)
                definition = describe(database=self.address.label, cursor=field, cursor_zone=zone, **part)
                follower = Follower(self.cursor, field, zone, reading, definition, bool(key))
            spool = Spool(reading.folder, reading.columns, key=key, types=self.types, wanted=followed)
            for _ in driver.read(spool, fields, follower, limit):
                reading.progress(1, spool.count)
        extract = spool.finish(receipt=TableReceipt(source=repr(self), requests=1))
        if driver.warning:
            extract.notices.append(Notice("warning", reading.table, driver.warning))
        if follower:
            follower.finish(extract, spool.column(follower.field))
        return extract

    def _part(self, fields: list[str]) -> dict[str, Any]:
        """The selection, as far as it decides which rows and columns a cursor has covered."""
        return asdict(self.selection) | {"columns": sorted(fields) if self.selection.columns else None}

    def _allowed(self, driver: Driver, names: Names) -> list[str]:
        """The fields to read, as the source spells them. It is empty for whole documents."""
        present, listed = driver.fields(), self.selection.columns
        allowed = list(dict.fromkeys(names.field(name, present or ()) for name in listed))
        for name in allowed:
            if present is not None and name not in present:
                raise SourceError(
                    f"{self} has no column {name}. {nearest(name, present)}", next_step="Correct `columns`."
                )
        return allowed or present or []

    def _default_key(self, driver: Driver, fields: list[str]) -> list[str]:
        key = driver.primary_key()
        if not fields or set(key) <= set(fields):
            return key
        if self.cursor:  # without its key, a row that changed would be loaded a second time
            raise ConfigError(
                f"`columns` leaves out the primary key of {self}: {', '.join(key)}.",
                next_step="List it, give another `key`, or say key=[] if rows are only ever added.",
            )
        return []
