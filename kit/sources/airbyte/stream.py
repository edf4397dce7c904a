"""One stream of a connector as a source."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kit.engines.slices import Whole
from kit.project.config import current
from kit.project.context import Notice, TableReceipt
from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.airbyte.connector import Connector, had_released_digest
from kit.sources.base import Duplicates, Extract, Reading, Source
from kit.sources.cursor import points
from kit.sources.cursor.column import mark_deleted, order_by
from kit.sources.cursor.fingerprint import rerun_with, source_changed
from kit.sources.preview import Preview, preview_of
from kit.sources.spool import Spool
from kit.sources.widening import SQL
from kit.values.types import INSTANT, JSON

BATCH_BYTES = 2**20
_DELETED_AT = "_ab_cdc_deleted_at"


@dataclass(frozen=True, repr=False)
class Stream(Source):
    connector: Connector
    name: str
    key: Any
    types: Mapping[Any, Any] | None
    duplicates: Duplicates
    keep_deleted: bool
    accept_altered: bool

    def __repr__(self) -> str:
        return f"{self.connector.name} {self.name}"

    def preview(self, rows: int = 5) -> Preview:
        """The first records and their types. It stops the connector early, and saves no state.

        Args:
            rows: How many to show.

        Example:
            stripe.stream("customers").preview(10)
        """
        current()  # a connector needs a project, to keep any credential that it rotates
        return preview_of(repr(self), lambda reading: self.read(reading, max(rows, 1)), rows)

    def read(self, reading: Reading, limit: int | None = None) -> Extract:
        catalog = self.connector.catalog(reading.project, reading.target)
        if self.name not in catalog:
            raise ConfigError(
                f"{self.connector.name} has no stream {self.name}. {nearest(self.name, catalog)}"
            )
        stream = catalog[self.name]
        key = stream.get("source_defined_primary_key") if self.key is None else self.key
        cursor = stream.get("default_cursor_field") or []
        modes = stream.get("supported_sync_modes") or []
        incremental = "incremental" in modes and (key or "full_refresh" not in modes)
        notices: list[Notice] = []
        state, edited = self._state(reading, bool(key)) if incremental else ({}, [])
        configured = {
            "stream": stream,
            "sync_mode": "incremental" if incremental else "full_refresh",
            "destination_sync_mode": "append",
            "cursor_field": cursor,
            "primary_key": stream.get("source_defined_primary_key") or [],
        }
        files = {"catalog": {"streams": [configured]}} | (
            {"state": state["sent"]} if state.get("sent") else {}
        )
        ordered = bool(incremental and key and cursor)
        spool = Spool(
            reading.folder, reading.columns, key=key, types=self.types, wanted=[cursor] if ordered else []
        )
        parts, last = self._spool(reading, files, spool, limit, notices)
        receipt = TableReceipt(source=repr(self))
        extract = spool.finish(receipt=receipt, notices=notices, parts=parts, duplicates=self.duplicates)
        if deleted_at := key and spool.column(_DELETED_AT):
            extract.duplicates = "last"  # a change log is in order
            if not (self.keep_deleted or reading.append):
                mark_deleted(extract, f"CAST({SQL.name(deleted_at)} AS VARCHAR) <> ''")
        if ordered:
            _order(extract, spool.column(cursor), reading)
        if state:
            extract.rereads = bool(key or cursor)
            # Without a key or a saved place, the rows cannot be told from those already stored.
            extract.slice = Whole() if reading.scope == "all" or not (key or state["sent"]) else None
            extract.state = (
                reading.state if reading.scope == "backfill" else state | {"sent": last or state["sent"]}
            )
        if edited:
            _replace_unless_rows_go(extract, reading.table, ", ".join(edited))
        return extract

    def _state(self, reading: Reading, keyed: bool) -> tuple[dict[str, Any], list[str]]:
        """What to save, with under "sent" the connector's own state from the last load; and the edits
        for which that state was dropped."""
        if reading.scope == "backfill" and not keyed:
            raise ConfigError(
                f"{self} has no key, so a backfill would double its rows.", next_step="Give it a `key`."
            )
        fingerprint = self.connector.fingerprint(reading.project.root, self.name)
        saved = reading.state if reading.state and reading.scope == "new" else {}
        changed = fingerprint.changes(saved.get("definition", fingerprint.hashes))
        config = self.connector.config(reading.project, reading.target)
        if "settings" in saved and not had_released_digest(config, saved["settings"]):
            changed.append("config")
        edited = changed if reading.on_new_definition == "stop" else []
        # Nothing says which settings choose the records. With a key it is safe to read again; else ask.
        if edited and not (keyed and all(part.startswith(("config", "manifest")) for part in edited)):
            raise source_changed(reading.table, edited)
        carries_on = not edited and reading.on_new_definition != "reset"
        return {"definition": fingerprint.hashes, "sent": saved.get("sent") if carries_on else None}, edited

    def _spool(
        self, reading: Reading, files: dict[str, Any], spool: Spool, limit: int | None, notices: list[Notice]
    ) -> tuple[list[int], Any]:
        """Gives where the records after each state start, and the last state as the connector takes it back."""
        name, parts, last, altered = files["catalog"]["streams"][0]["stream"]["name"], [0], None, []
        waiting, size = list[Any](), 0
        with closing(self.connector.run(reading.project, reading.target, "read", **files)) as messages:
            for message in messages:
                if (record := message.record) and record.stream == name:
                    waiting.append(record.data)
                    size += len(record.data)
                    if record.meta and record.meta.get("changes"):
                        altered.append(record.meta["changes"][0].get("field"))
                    if spool.count + len(waiting) == limit:
                        break
                    if size > BATCH_BYTES:
                        spool.add_json(waiting)
                        reading.progress(0, spool.count)
                        waiting, size = [], 0
                elif state := message.state:
                    about = (state.get("stream") or {}).get("stream_descriptor", {})
                    if about.get("name", name) == name:
                        parts.append(spool.count + len(waiting))
                        last = [state] if state.get("type") in ("STREAM", "GLOBAL") else state.get("data")
        spool.add_json(waiting)
        if altered:
            fault = (
                f"The connector cut or nulled a value in {len(altered):,} records, the first in {altered[0]}."
            )
            if not (self.accept_altered or limit):
                raise SourceError(fault, next_step="To load them as they are, give accept_altered=True.")
            notices.append(Notice("warning", reading.table, fault))
        return parts, last


def _replace_unless_rows_go(extract: Extract, table: str, edited: str) -> None:
    """A stored row that did not come again may be another account's, or one that the service has expired."""
    cause = f"The connector's {edited} changed, so it read from the start"
    extract.notices.append(Notice("info", table, f"{cause}."))
    extract.slice = Whole()
    extract.incomplete = SourceError(
        f"{cause}, and it no longer gives some of the stored rows.",
        next_step=f"Use {rerun_with('full_refresh')} to delete them, or {rerun_with('reset_cursor')} to keep them.",
    )


def _order(extract: Extract, name: str | None, reading: Reading) -> None:
    column = next(one for one in extract.columns if one.name == name)
    if column.type != JSON and order_by(extract, column, None, reading.folder, False, _time)[0] == INSTANT:
        extract.order_limit = reading.started


def _time(text: str, format: str | None) -> datetime:
    """A catalog gives no format, so a number in text is an epoch in the unit that its size suggests."""
    point = points.point(text)
    if isinstance(point, datetime):
        return point
    units = {10**11: "epoch", 10**14: "epoch_ms", 10**17: "epoch_us"}
    return points.point(point, next((unit for limit, unit in units.items() if point < limit), "epoch_ns"))
