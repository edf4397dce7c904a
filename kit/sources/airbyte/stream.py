"""One stream of a connector as a source."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from kit.project.config import current
from kit.project.context import Notice, TableReceipt
from kit.project.errors import ConfigError, nearest
from kit.sources.airbyte.connector import Connector
from kit.sources.base import Extract, Reading, Source, Whole
from kit.sources.cursor.fingerprint import describe, usable_state
from kit.sources.cursor.ordering import order_by, text_as_instant
from kit.sources.preview import Preview, preview_of
from kit.sources.spool import Spool
from kit.sources.widening import SQL
from kit.values import types as stored_types

BATCH_BYTES = 2**20


class Stream(Source):
    def __init__(self, connector: Connector, name: str, key: Any, types: Mapping[Any, Any] | None) -> None:
        self.connector, self.name, self.key, self.types = connector, name, key, types

    def __repr__(self) -> str:
        return f"{self.connector.name} {self.name}"

    def preview(self, rows: int = 5) -> Preview:
        """The first rows and their types. It writes nothing."""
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
        state = self._state(reading, bool(key), notices) if incremental else None
        configured = {
            "stream": stream,
            "sync_mode": "incremental" if incremental else "full_refresh",
            "destination_sync_mode": "append",
            "cursor_field": cursor,
            "primary_key": stream.get("source_defined_primary_key") or [],
        }
        files = {"catalog": {"streams": [configured]}} | (
            {"state": state["sent"]} if state and state["sent"] else {}
        )
        ordered = bool(incremental and key and cursor)
        spool = Spool(
            reading.folder, reading.columns, key=key, types=self.types, wanted=[cursor] if ordered else []
        )
        checkpoint = self._spool(reading, files, spool, limit, notices)
        extract = spool.finish(receipt=TableReceipt(source=repr(self)), notices=notices)
        if ordered:
            _order(extract, spool.column(cursor))
        if state:
            extract.rereads = bool(key)
            # Without a key or a saved place, the rows cannot be told from those already stored.
            extract.slice = Whole() if reading.scope == "all" or not (key or state["sent"]) else None
            extract.state = (
                reading.state
                if reading.scope == "backfill"
                else state | {"sent": checkpoint or state["sent"]}
            )
        return extract

    def _state(self, reading: Reading, keyed: bool, notices: list[Notice]) -> dict[str, Any]:
        """What to save, with under "sent" the connector's own state from the last load."""
        if reading.scope == "backfill" and not keyed:
            raise ConfigError(
                f"{self} has no key, so a backfill would double its rows.", next_step="Give it a `key`."
            )
        # Nothing says which settings choose the records. With a key it is safe to read again; else ask.
        settings = self.connector.settings_digest()
        definition = describe(
            connector=self.connector.name, stream=self.name, config=None if keyed else settings
        )
        saved = usable_state(reading, definition) if reading.scope == "new" else {}
        if saved.get("settings", settings) != settings and reading.on_new_definition != "keep":
            notices.append(
                Notice("warning", reading.table, "The connector's config changed, so it read from the start.")
            )
            saved = {}
        return {"definition": definition, "settings": settings, "sent": saved.get("sent")}

    def _spool(
        self, reading: Reading, files: dict[str, Any], spool: Spool, limit: int | None, notices: list[Notice]
    ) -> Any:
        """Gives the connector's last state, in the form in which it takes it back."""
        name, checkpoint, altered = files["catalog"]["streams"][0]["stream"]["name"], None, 0
        waiting, size = list[Any](), 0
        with closing(self.connector.run(reading.project, reading.target, "read", **files)) as messages:
            for message in messages:
                if (record := message.record) and record.stream == name:
                    waiting.append(record.data)
                    size += len(record.data)
                    altered += bool(record.meta and record.meta.get("changes"))
                    if spool.count + len(waiting) == limit:
                        break
                    if size > BATCH_BYTES:
                        spool.add_json(waiting)
                        reading.progress(0, spool.count)
                        waiting, size = [], 0
                elif state := message.state:
                    about = (state.get("stream") or {}).get("stream_descriptor", {})
                    if about.get("name", name) == name:
                        checkpoint = (
                            [state] if state.get("type") in ("STREAM", "GLOBAL") else state.get("data")
                        )
        spool.add_json(waiting)
        if altered:
            notices.append(
                Notice(
                    "warning", reading.table, f"The connector cut or nulled a value in {altered:,} records."
                )
            )
        return checkpoint


def _order(extract: Extract, name: str | None) -> None:
    column = next(one for one in extract.columns if one.name == name)
    if column.type == stored_types.TEXT:
        order_by(extract, text_as_instant(SQL.name(column.name)), stored_types.INSTANT)
    elif column.type != stored_types.JSON:
        extract.order = column.name
