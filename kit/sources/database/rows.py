"""A table, query or collection as a source."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kit.project.context import Notice, TableReceipt
from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.base import Duplicates, Extract, Reading, Source
from kit.sources.cursor.column import mark_deleted
from kit.sources.cursor.fingerprint import Fingerprint
from kit.sources.cursor.options import Cursor
from kit.sources.database.address import Address
from kit.sources.database.driver import Driver, Selection, connected
from kit.sources.database.incremental import Incremental
from kit.sources.declared import Declared
from kit.sources.naming import Names, label, labels
from kit.sources.preview import Preview, preview_of
from kit.sources.spool import Spool
from kit.values.names import SEQUENCE
from kit.values.types import INTEGER

SERIAL_LOOKBACK = 1000  # a transaction takes its ids when it inserts, and may commit after higher ones


@dataclass(frozen=True, repr=False)
class Rows(Source):
    """Its secrets stay unrevealed until a load names the target."""

    address: Address
    selection: Selection
    key: Any
    cursor: Cursor | None
    types: Mapping[Any, Any]
    duplicates: Duplicates

    def __post_init__(self) -> None:
        if self.cursor and not self.cursor.field:
            raise ConfigError(
                "A database's cursor needs a column to follow.", next_step='Write kit.cursor("updated_at").'
            )

    def __repr__(self) -> str:
        return f"{self.address.label} {self.selection.table or 'query'}"

    def preview(self, rows: int = 5) -> Preview:
        """The first rows and their types. It writes nothing.

        Args:
            rows: How many to show.

        Example:
            db.table("orders").preview(10)
        """
        return preview_of(repr(self), lambda reading: self.read(reading, max(rows, 1)), rows)

    def read(self, reading: Reading, limit: int | None = None) -> Extract:
        return replace(self, address=self.address.for_target(reading.project, reading.target))._read(
            reading, limit
        )

    def _read(self, reading: Reading, limit: int | None) -> Extract:
        names, followed = Names(reading.columns), [label(self.cursor.field)] if self.cursor else []
        with connected(self.address) as driver:
            driver.selection = self.selection.revealed(partial(reading.project.reveal, target=reading.target))
            fields = self._allowed(driver, names)
            key = self._default_key(driver, fields) if self.key is None else labels(self.key)
            for name in (*key, *followed, *map(label, self.types)):
                if fields and not names.locate(name, fields):
                    raise ConfigError(
                        f"{name} is not among the columns read from {self}. {nearest(name, fields)}"
                    )
            hidden = not self.address.accept_row_security and driver.may_hide_rows()
            if hidden and reading.scope == "new":  # a row that is shown later would be behind the cursor
                reading = replace(reading, scope="backfill")
            key_fields = [names.field(name, fields) for name in key]
            incremental, definition = self._incremental(reading, names, fields, key_fields)
            spool = Spool(reading.folder, reading.columns, key=key, types=self.types, wanted=followed)
            for _ in driver.read(spool, fields, incremental, limit):
                reading.progress(1, spool.count)
            received, keeps_rows = spool.count, reading.append or reading.merge
            is_update = reading.columns and reading.scope != "all"
            # These come after the rows and move no cursor, so a change between the two reads shows next time.
            if incremental and key and self.selection.where and is_update and not keeps_rows:
                for _ in driver.read_excluded(spool, key_fields, incremental):
                    reading.progress(2, received)
        # A primary key is one record's, though MongoDB without a snapshot can give that record twice.
        duplicates: Duplicates = "last" if self.key is None else self.duplicates
        extract = spool.finish(receipt=TableReceipt(source=repr(self), requests=1), duplicates=duplicates)
        extract.receipt.received, extract.has_schema = received, driver.has_schema
        if spool.count > received:
            mark_deleted(extract, f"{SEQUENCE} >= {received}")
        if incremental:
            incremental.finish(extract, spool.column(incremental.field), driver.allows_invalid_dates)
            extract.state["definition"] = definition
        if driver.warning:
            extract.notices.append(Notice("warning", reading.table, driver.warning))
        if hidden:
            self._mark_incomplete(extract, reading.table)
        return extract

    def _mark_incomplete(self, extract: Extract, table: str) -> None:
        fault = f"A row security policy applies to {self}, so rows may be hidden"
        advice = (
            "Read as a user with BYPASSRLS. If the table should hold only what the policy shows, give "
            "kit.database accept_row_security=True."
        )
        extract.incomplete = SourceError(f"{fault}, and the load would delete stored ones.", next_step=advice)
        extract.notices.append(Notice("warning", table, f"{fault}. Every load reads them all. {advice}"))

    def _incremental(
        self, reading: Reading, names: Names, fields: list[str], key: list[str]
    ) -> tuple[Incremental | None, dict[str, str]]:
        """The read under the cursor, and the definition to save with it."""
        if not (cursor := self.cursor):
            return None, {}
        field = names.field(label(cursor.field), fields)
        declared = {names.field(label(name), fields): given for name, given in self.types.items()}
        zone = Declared.parse(field, declared[field]).zone if field in declared else "UTC"
        is_serial = key == [field] and any((c.field, c.type) == (field, INTEGER) for c in reading.columns)
        if is_serial and cursor.lookback is None and not cursor.format:
            cursor = replace(cursor, lookback=SERIAL_LOOKBACK)
        selected = vars(self.selection) | {"columns": sorted(fields) if self.selection.columns else None}
        # A filter on a column named `token` is no credential.
        fingerprint = Fingerprint(
            lambda name: False, database=self.address.label, cursor=field, cursor_zone=zone, **selected
        )
        state = fingerprint.usable_state(reading)
        # A new column can give old rows a value, by its default or a backfill, and leave their cursor alone.
        read_again = bool(key and not reading.append and set(fields) - {one.field for one in reading.columns})
        return Incremental(cursor, field, zone, reading, state, bool(key), read_again), fingerprint.hashes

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
