"""Reverse ETL: a table's committed rows go to a sink, until it has acknowledged their current version."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Protocol

from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog, own_columns, side_table
from kit.project.context import Notice
from kit.project.errors import ConfigError, KitError, SourceError
from kit.project.secrets import scrub
from kit.sources.pieces import exact_number
from kit.sources.spool import Spool
from kit.values import types
from kit.values.names import COMMIT, SEQUENCE

LEDGER = {
    "sink": types.TEXT,
    "row_key": types.TEXT,  # the key's values as text, joined by |
    "row_commit": types.INTEGER,
    "status": types.TEXT,  # accepted or rejected
    "reason": types.TEXT,
    "sent_at": types.INSTANT,
}
SAVE_SECONDS = 5
HOPELESS = 100  # so many rows rejected, and none accepted, is a fault of the sink's settings


Rows = Mapping[str, dict[str, Any]]  # by an id that is the same whenever that version of the row is sent


class Receiver(Protocol):
    """What a sink's `open(project, target)` gives, for one send."""

    name: str  # its acknowledgements are stored under it
    rows_at_once: int  # how many rows keep it busy
    stats: Any  # `requests`, `retries`, and `notices` as {message: kind}

    def had_name(self, stored: str) -> bool: ...

    def first_body(self, rows: Rows) -> Any: ...

    def deliver(self, rows: Rows) -> Generator[list[tuple[str, str | None]], None, None]:
        """As the answers come: each row's id, and why it was rejected or None."""


def send(warehouse: Warehouse, sink: Any, table: str, preview: bool = False) -> dict[str, Any]:
    """Gives the counts and, under "notices", what a person should hear of; for a preview, the first body."""
    if not hasattr(sink, "open"):
        raise ConfigError("stage.send needs a sink, such as api.sink(path), and then a table's name.")
    catalog, receiver = Catalog.read(warehouse), sink.open(warehouse.project, warehouse.target)
    if preview and table not in catalog.entries:
        return {"table": table, "sink": receiver.name, "pending": 0, "body": None}
    delivery = _Delivery(catalog, receiver, table)
    return delivery.preview() if preview else delivery.run()


class _Delivery:
    def __init__(self, catalog: Catalog, sink: Receiver, table: str) -> None:
        self.catalog, self.warehouse, self.sink, self.table = catalog, catalog.warehouse, sink, table
        self.entry, self.ledger = catalog.entry(table), side_table("sent", table)
        if self.entry.kind == "view" or not self.entry.key:
            raise ConfigError(
                f"{table} has no key, so the kit cannot tell which of its rows were sent.",
                next_step="Publish it as a table with key=.",
            )
        self.counts = Counter[str]()
        self.unsaved: list[dict[str, Any]] = []
        self.stored_name = sink.name
        if self.ledger in catalog.shapes:
            listed = self.warehouse.rows(
                f"SELECT DISTINCT sink FROM {self.warehouse.dialect.table(self.ledger)}"
            )
            if sink.name not in (names := [name for (name,) in listed]):
                self.stored_name = max(filter(sink.had_name, names), key=len, default=sink.name)

    def _pending(self) -> str:
        sql, entry = self.warehouse.dialect, self.entry
        key = dict.fromkeys([*entry.key, *(["valid_from"] if entry.kind == "history" else [])])
        texts = (sql.convert(sql.name(name), entry.shape[name], types.TEXT) for name in key)
        row_key = " || '|' || ".join(f"REPLACE(REPLACE({text}, '%', '%25'), '|', '%7C')" for text in texts)
        rows = f"(SELECT t.*, {row_key} AS _kit_key FROM ({self.catalog.select(self.table)}) AS t) AS r"
        if self.ledger not in self.catalog.shapes:
            return f"SELECT r.*, FALSE AS _kit_rejected FROM {rows}"
        same = f"a.sink = {sql.literal(self.stored_name)} AND a.row_key = r._kit_key AND a.row_commit = r.{COMMIT}"
        return (
            f"SELECT r.*, a.status IS NOT NULL AS _kit_rejected FROM {rows} "
            f"LEFT JOIN {sql.table(self.ledger)} AS a ON {same} WHERE a.status IS DISTINCT FROM 'accepted'"
        )

    def _rows(self, limit: str = "") -> Generator[dict[str, Any], None, None]:
        order = self.warehouse.dialect.names(self.entry.key, "r")
        for batch in self.warehouse.batches(f"{self._pending()} ORDER BY {order} {limit}"):
            for start in range(0, batch.num_rows, 1000):
                yield from batch.slice(start, 1000).to_pylist()

    def _by_id(self, rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        names = ("_kit_key", *own_columns(self.entry.shape))
        versions = (repr([self.table, row[COMMIT], *(str(row[name]) for name in names)]) for row in rows)
        return {hashlib.sha1(one.encode()).hexdigest(): row for one, row in zip(versions, rows, strict=True)}

    def _plain(self, rows: Rows) -> Rows:
        shape = own_columns(self.entry.shape)
        return {id_: {name: _value(row[name], shape[name]) for name in shape} for id_, row in rows.items()}

    def preview(self) -> dict[str, Any]:
        pending = int(self.warehouse.value(f"SELECT COUNT(*) FROM ({self._pending()}) AS p"))
        body = self.sink.first_body(self._plain(self._by_id(list(self._rows("LIMIT 3")))))
        return {"table": self.table, "sink": self.sink.name, "pending": pending, "body": scrub(body)}

    def run(self) -> dict[str, Any]:
        if self.stored_name != self.sink.name:
            self._rename()
        try:
            self._send_all()
        except KitError as error:
            error.state = (
                f"{self.table} is published. {self.counts['accepted']:,} of its rows were accepted, and the "
                "next run sends the rest."
            )
            raise
        finally:
            self._save()
        notices = [Notice(kind, self.table, message) for message, kind in self.sink.stats.notices.items()]
        if rejected := self.counts["rejected"]:
            message = f"{self.sink.name} rejected {rejected:,} rows; {self.ledger} has the reasons"
            notices.append(Notice("warning", self.table, message))
        return {
            "table": self.table,
            "sink": self.sink.name,
            "sent": self.counts["accepted"] + rejected,
            "accepted": self.counts["accepted"],
            "rejected": rejected,
            "requests": self.sink.stats.requests,
            "retries": self.sink.stats.retries,
            "notices": notices,
        }

    def _send_all(self) -> None:
        saved, newly_rejected = time.monotonic(), 0
        with closing(self._rows()) as waiting:
            while rows := self._by_id(list(islice(waiting, max(1000, self.sink.rows_at_once)))):
                with closing(self.sink.deliver(self._plain(rows))) as replies:
                    for answers in replies:
                        for id_, reason in answers:
                            self._note(rows[id_], reason)
                            newly_rejected += reason is not None and not rows[id_]["_kit_rejected"]
                        if newly_rejected >= HOPELESS and not self.counts["accepted"]:
                            raise SourceError(
                                f"{self.sink.name} rejected {newly_rejected:,} rows and accepted none.",
                                next_step=f"Read the reasons in {self.ledger}, and check `row` and `body`.",
                            )
                        if time.monotonic() - saved > SAVE_SECONDS:
                            self._save()
                            saved = time.monotonic()

    def _rename(self) -> None:
        sql = self.warehouse.dialect
        old, new = sql.literal(self.stored_name), sql.literal(self.sink.name)
        with self.warehouse.hold(write=True), self.warehouse.transaction():
            self.warehouse.rows(f"UPDATE {sql.table(self.ledger)} SET sink = {new} WHERE sink = {old}")
        self.stored_name = self.sink.name

    def _note(self, row: dict[str, Any], reason: str | None) -> None:
        status = "accepted" if reason is None else "rejected"
        self.counts[status] += 1
        values = self.sink.name, row["_kit_key"], int(row[COMMIT]), status, reason and scrub(reason)[:2000]
        self.unsaved.append(dict(zip(LEDGER, (*values, datetime.now(UTC)), strict=True)))

    def _save(self) -> None:
        if not self.unsaved:
            return
        warehouse, sql = self.warehouse, self.warehouse.dialect
        spool, ledger = Spool(warehouse.folder, types=LEDGER), sql.table(self.ledger)
        spool.add_records(self.unsaved)
        answers = warehouse.ingest(spool.finish().select, LEDGER | {SEQUENCE: types.INTEGER})
        with warehouse.hold(write=True):
            warehouse.reshape(self.ledger, None, LEDGER)
            with warehouse.transaction():
                warehouse.rows(
                    f"DELETE FROM {ledger} WHERE sink = {sql.literal(self.sink.name)} "
                    f"AND row_key IN (SELECT row_key FROM {answers} AS a)"
                )
                warehouse.rows(f"INSERT INTO {ledger} SELECT {sql.names(LEDGER)} FROM {answers} AS a")
        warehouse.release([answers])
        self.unsaved = []


def _value(value: Any, type_: str) -> Any:
    return json.loads(value, parse_float=exact_number) if type_ == types.JSON and value is not None else value
