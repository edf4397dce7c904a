"""MongoDB. A collection is a table whose documents each bring their own fields."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import reduce
from itertools import islice
from operator import getitem
from typing import Any

import bson
import pymongo

from kit.project.errors import ConfigError, SourceError, nearest
from kit.sources.database.address import Address
from kit.sources.database.documents import CODEC, add_documents, add_reply
from kit.sources.database.driver import CONNECT_SECONDS, Driver
from kit.sources.database.incremental import Incremental
from kit.sources.spool import Spool
from kit.values import types
from kit.values.times import EPOCH

BATCH_DOCUMENTS = 2000  # so few stay in the processor's cache, which halves the time to decode and type them
_SNAPSHOT_WIRE_VERSION = 13  # MongoDB 5.0
_SNAPSHOT_TOO_OLD = 239


class Mongo(Driver):
    def __init__(self, address: Address) -> None:
        options = {"uuidRepresentation": "standard", **address.options}
        self._wants_snapshot = address.snapshot
        if "serverselectiontimeoutms" not in address.rest.lower():
            options.setdefault("serverSelectionTimeoutMS", CONNECT_SECONDS * 1000)
        self._client: Any = pymongo.MongoClient(address.url(), connect=False, **options)
        self._label = address.label

    def close(self) -> None:
        self._client.close()

    def _database(self, name: str | None = None) -> Any:
        try:
            return self._client.get_database(name)
        except pymongo.errors.ConfigurationError:
            raise ConfigError(
                f"{self._label} names no database.", next_step="End the URL with /name."
            ) from None

    def tables(self, schema: str | None) -> list[str]:
        if schema:
            raise ConfigError("MongoDB has no schemas.", next_step="Name the database in the URL.")
        return [name for name in self._collections(type="collection") if not name.startswith("system.")]

    def _collections(self, **conditions: str) -> list[str]:
        found = self._database().list_collections(
            filter=conditions, nameOnly=True, authorizedCollections=True
        )
        return [one["name"] for one in found]

    def fields(self) -> None:
        name = self.selection.table
        if (
            self.selection.query is not None
            or self.selection.params
            or not isinstance(self.selection.where, Mapping | None)
        ):
            raise ConfigError("MongoDB takes no SQL.", next_step='Use table(name, where={"status": "paid"}).')
        if not self._collections(name=name):  # MongoDB would read it as empty
            raise SourceError(f"{self._label} has no collection {name}. {nearest(name, self.tables(None))}")

    def primary_key(self) -> list[str]:
        return ["_id"]

    def read(
        self, spool: Spool, fields: list[str], incremental: Incremental | None, limit: int | None
    ) -> Iterator[None]:
        collection = self._database()[self.selection.table]
        for field in fields:
            if (
                not collection.find_one({field: {"$exists": True}}, {"_id": 0, field: 1})
                and collection.estimated_document_count()
            ):
                raise SourceError(
                    f"No document of {collection.name} has {field}.", next_step="Correct `columns`."
                )
        hello = self._client.admin.command("isMaster")
        snapshot = ("setName" in hello or hello.get("msg") == "isdbgrid") and self._wants_snapshot
        snapshot = snapshot and hello["maxWireVersion"] >= _SNAPSHOT_WIRE_VERSION
        if self._wants_snapshot and not snapshot:
            self.warning = (
                "This MongoDB server gives no snapshots, so writes during the read may show in part."
            )
        tests = [self.selection.where or {}, _within(incremental)]
        projection = {"_id": 0} | dict.fromkeys(fields, 1) if fields else None
        with self._client.start_session(snapshot=snapshot) as session:
            cursor = collection.with_options(codec_options=CODEC).find(
                {"$and": tests},
                projection,
                session=session,
                limit=limit or 0,
                batch_size=BATCH_DOCUMENTS,
                hint=None if snapshot or tests[1] else self._storage_order(),
            )
            try:
                while add_reply(spool, cursor):
                    yield
            except pymongo.errors.OperationFailure as error:
                if error.code != _SNAPSHOT_TOO_OLD:
                    raise
                raise SourceError(
                    f"The read of {collection.name} outlasted the server's snapshot.",
                    next_step="Raise its minSnapshotHistoryWindowInSeconds, or give snapshot=False.",
                ) from None

    def _storage_order(self) -> dict[str, int] | None:
        """A hint for a read with no snapshot, where an update can move a document behind a scan of an index.
        A view takes no such hint, and a text or geospatial search needs its index."""
        where = self.selection.where
        if not where or re.search(r"\$(text|near)", repr(where)):
            return None
        return {"$natural": 1} if self._collections(name=self.selection.table, type="collection") else None

    def read_excluded(self, spool: Spool, key: list[str], incremental: Incremental) -> Iterator[None]:
        collection = self._database()[self.selection.table].with_options(codec_options=CODEC)
        projection = {"_id": 0} | dict.fromkeys(key, 1)

        def keys_where(*tests: Any) -> Iterator[list[Any]]:
            for document in collection.find({"$and": tests}, projection):
                yield [reduce(getitem, field.split("."), document) for field in key]

        changed = keys_where(_within(incremental), {field: {"$ne": None} for field in key})
        while batch := list(islice(changed, BATCH_DOCUMENTS)):
            among = {field: {"$in": [one[at] for one in batch]} for at, field in enumerate(key)}
            kept = set(map(repr, keys_where(self.selection.where, among)))
            if gone := [dict(zip(key, one, strict=True)) for one in batch if repr(one) not in kept]:
                add_documents(spool, gone)
            yield


def _within(incremental: Incremental | None) -> dict[str, Any]:
    """MongoDB compares within one type, so this rules out what is too old or too new in each type that
    could hold the cursor. A document with no value, or with one of another type, is never passed over."""
    if not incremental or incremental.reads_all:
        return {}
    kinds: list[tuple[str, Callable[[Any], Any]]] = []
    if incremental.by_time:
        kinds += [(types.INSTANT, lambda at: at), (types.TEXT, lambda day: day), (types.INSTANT, _object_id)]
    if incremental.cursor.format or not incremental.by_time:
        kinds += [
            (types.INTEGER, lambda number: number if isinstance(number, int) else bson.Decimal128(number))
        ]
    tests: list[dict[str, Any]] = []
    for type_, spell in kinds:
        if windows := incremental.bounds(type_):
            ends = {"$lt": windows[0].start, "$gt" if spell is _object_id else "$gte": windows[-1].end}
            tests += [
                {incremental.field: {"$not": {op: spell(end)}}} for op, end in ends.items() if end is not None
            ]
    return {"$and": tests or [{} if incremental.windows else {incremental.field: None}]}


def _object_id(at: datetime) -> bson.ObjectId:
    return bson.ObjectId.from_datetime(max(at, EPOCH))
