"""A stream's read as an Extract: its rows in the spool, the slice they replace, and the receipt."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import datetime
from functools import partial
from typing import Any

from kit.engines.slices import Groups, Ranges, Slice, Whole
from kit.project.context import Notice, TableReceipt
from kit.project.errors import SourceError
from kit.project.secrets import scrub
from kit.sources.base import Deleted, Extract, Reading, Source
from kit.sources.batch import Batch
from kit.sources.naming import spellings
from kit.sources.rest.audit import Miscounts, ReadAgainError
from kit.sources.rest.client import Session
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.fetch import checks_boundaries
from kit.sources.rest.parents import parent_field
from kit.sources.rest.reader import CURSOR, PLACES, WINDOW, Reader
from kit.sources.spool import Spool
from kit.values.names import ORDER
from kit.values.types import INSTANT


def load(stream: Endpoint, reading: Reading) -> Extract:
    session, miscounts = Session(stream.client, (reading.project, reading.target)), Miscounts()
    saved = stream.fingerprint(session).usable_state(reading)
    new_reader = partial(Reader, stream, reading, saved, session.stats, miscounts)
    _clear_folder(new_reader())
    return _extract(stream, session, new_reader)


def _extract(stream: Endpoint, session: Session, new_reader: Callable[[], Reader]) -> Extract:
    while True:  # each task may ask once to be read again; the journal gives back the others
        reader = new_reader()
        spool, receipt = open_spool(reader), TableReceipt(source=stream.title(session))
        with suppress(ReadAgainError):
            parts = _fill(spool, reader, receipt)
            break
        shutil.rmtree(spool.folder)

    def confirm(deleted: Deleted) -> Extract | None:
        try:
            _confirm(reader, deleted, [spool.column(name) or name for name in spool.key])
        except ReadAgainError:
            return _extract(stream, session, new_reader)
        receipt.requests, receipt.retries = session.stats.requests, session.stats.retries
        return None

    reading, fingerprint = reader.reading, stream.fingerprint(session)
    plans = [plan for level in _levels(reader) for plan in level.plans.values()]
    if len(plans) == 1 or (plans and not reader.cursor):
        receipt.cursor_before, receipt.cursor_after = plans[0].before, plans[0].after
    state, definition = reader.state(), fingerprint.hashes
    is_untouched = reading.scope == "backfill" and reading.on_new_definition == "reset"
    if reading.scope == "backfill" and reading.state:  # the saved cursor still belongs to what it read
        definition = reading.state.get("definition", definition)
    notices, incomplete = session.stats.notices, None
    if unread := sum(len(level.unread) for level in _levels(reader)):
        cause = f"{unread:,} requests got an ignored status that does not say whether they have records"
        notices[f"{cause}. Their stored rows stay, and the next load asks again."] = "warning"
        incomplete = SourceError(
            f"{cause}, so no row of {reading.table} can be deleted.",
            next_step="Run again later, or leave such parents out with `parent_where`.",
        )
    extract = spool.finish(
        order=ORDER if reader.field else None,
        order_limit=min(filter(None, (plan.order_limit for plan in reader.plans.values())), default=None),
        parts=parts,
        duplicates=stream.duplicates,
        slice=_replaced(reader),
        confirm=confirm if any(checks_boundaries(level.stream.paging) for level in _levels(reader)) else None,
        incomplete=incomplete if reading.scope == "all" else None,
        state=reading.state if is_untouched else {"definition": definition} | state if state else None,
        rereads=bool(plans),
        receipt=receipt,
        notices=[Notice(kind, reading.table, scrub(message)) for message, kind in notices.items()],
        parent=stream.parent if isinstance(stream.parent, Source) else None,
    )
    extract.cursor = (reader.field and spool.column(reader.field)) if reader.cursor else ""
    return extract


def open_spool(reader: Reader) -> Spool:
    stream, reading = reader.stream, reader.reading
    above = list(map(parent_field, stream.parent_fields))
    key = [*above, *stream.key] if stream.key else []
    wanted = [
        *above,
        *([reader.field, CURSOR] if reader.field else []),
        *([WINDOW] if reader.by_window else []),
    ]
    spool = Spool(reading.folder, reading.columns, key=key, types=stream.types, wanted=wanted)
    if reader.by_window and stream.cursor and isinstance(stream.cursor.start, datetime):
        spool.declare(WINDOW, INSTANT)
    return spool


def _fill(spool: Spool, reader: Reader, receipt: TableReceipt) -> list[int]:
    """Gives the place at which each page starts."""
    parts, stats = [], reader.session.stats
    with closing(reader.pages(lambda: reader.reading.progress(stats.requests, receipt.received))) as pages:
        for task, saved in pages:
            place = task.number * PLACES + saved.before
            parts += [place] if saved.received and not saved.continues else []
            parts += [place + saved.tombstone_count + row for row in saved.parts]
            filtered = Batch(saved.tombstone_count, saved.tombstones)
            for batch in (filtered, Batch(saved.count, saved.columns)):
                if batch.count and not (batch is filtered and reader.reading.merge):
                    if batch.columns.get(CURSOR, b"").strip(b"nul\0")[:1] == b'"':
                        spool.declare(CURSOR, INSTANT)
                    spool.add_batch(batch, place)
                place += batch.count
            receipt.received += saved.received
            receipt.filtered += saved.received - saved.count
            if saved.last and saved.total is not None and getattr(reader.stream.paging, "total", None):
                receipt.declared_total = (receipt.declared_total or 0) + saved.total
    receipt.requests, receipt.retries = stats.requests, stats.retries
    return parts


def _confirm(reader: Reader, deleted: Deleted, key: list[str]) -> None:
    """Check the pages that could have held a row that is to be deleted, or its parent."""
    fields = reader.stream.parent_fields
    columns = [spellings(parent_field(name))[1] for name in fields]
    own_key = key[len(fields) :] if len(key) == len(fields) + 1 else []
    missing: dict[tuple[str, ...], list[Any]] = {}
    for row in deleted([*columns, *own_key]) if columns or own_key else ():
        missing.setdefault(tuple(map(str, row[: len(fields)])), []).extend(row[len(fields) :])
    tasks = [(task, tuple(str(task.parent[name]) for name in fields)) for task in reader.answered]
    if missing and missing.keys() <= {parent for _, parent in tasks}:
        reader.confirm([(task, missing[parent]) for task, parent in tasks if parent in missing])
    else:
        for level in _levels(reader):
            level.confirm([(task, []) for task in level.answered])


def _levels(reader: Reader | None) -> Iterator[Reader]:
    while reader:
        yield reader
        reader = reader.above


def _clear_folder(reader: Reader) -> None:
    """Leave only the journals that a resumed read can use."""
    reading = reader.reading
    usable = {level.name for level in _levels(reader)} if reading.resume else set()
    reading.folder.mkdir(parents=True, exist_ok=True)
    for left in reading.folder.iterdir():
        if left.name.startswith("parts-") and reading.resume:
            shutil.rmtree(left)
        elif left.suffix in (".journal", ".bounds") and left.stem not in usable:
            left.unlink()


def _replaced(reader: Reader) -> Slice:
    """The stored rows that the read speaks for. Only a full refresh takes in those of an ignored response."""
    stream, answered, window = reader.stream, reader.answered, spellings(WINDOW)[1]
    columns = [spellings(parent_field(name))[1] for name in stream.parent_fields]

    def group(parent: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(parent[name] for name in stream.parent_fields)

    if reader.reading.scope == "all":
        return Whole() if answered or columns or reader.cursor else None
    if not (reader.is_partial or any(level.unread for level in _levels(reader.above))):
        if not reader.ignored:
            return Whole()
        return (
            Groups(columns, [group(task.parent) for task, _ in reader.ignored], outside=True)
            if columns
            else None
        )
    if reader.cursor and stream.key:
        return None
    if reader.by_window and stream.parent is None:
        return Ranges(window, [task.window for task in answered if task.window]) if answered else None
    if stream.parent is None:
        return reader.plans[""].slice(ORDER, keyed=False) if answered else None
    if reader.by_window:
        groups = [(*group(task.parent), task.window.start) for task in answered if task.window]
        return Groups([*columns, window], groups) if groups else None
    groups = list(map(group, [*(task.parent for task in answered), *reader.removed_parents]))
    return Groups(columns, groups) if groups else None
