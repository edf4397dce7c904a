"""A stream's read as an Extract: its rows in the spool, the slice they replace, and the receipt."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from typing import Any

from kit.project.context import Notice, TableReceipt
from kit.project.secrets import scrub
from kit.sources.base import Extract, Groups, Ranges, Reading, Slice, Whole
from kit.sources.batch import Batch
from kit.sources.cursor.fingerprint import usable_state
from kit.sources.naming import spellings
from kit.sources.rest.client import Tally
from kit.sources.rest.parents import parent_field
from kit.sources.rest.reader import CURSOR, PLACES, WINDOW, Reader, Task
from kit.sources.rest.stream import Stream
from kit.sources.spool import Spool
from kit.values.names import ORDER
from kit.values.types import INSTANT


def load(stream: Stream, reading: Reading) -> Extract:
    definition, tally, receipt = stream.definition(), Tally(), TableReceipt(source=scrub(stream.title))
    reader = Reader(stream, reading, usable_state(reading, definition), tally)
    _clear_folder(reader)
    spool = open_spool(reader)
    answered: list[Task] = []
    with closing(reader.entries(lambda: reading.progress(tally.requests, receipt.received))) as entries:  # type: ignore[type-var]
        for task, entry in entries:
            if entry.count:
                if CURSOR in entry.columns and entry.columns[CURSOR].strip(b"nul\0")[:1] == b'"':
                    spool.declare(CURSOR, INSTANT)
                spool.add_batch(Batch(entry.count, entry.columns), task.number * PLACES + entry.before)
            receipt.received += entry.received
            if entry.last and not entry.ignored:
                answered.append(task)
            if entry.last and entry.total is not None:
                receipt.declared_total = (receipt.declared_total or 0) + entry.total
    receipt.requests, receipt.retries = tally.requests, tally.retries
    receipt.filtered = receipt.received - spool.count
    scans = [scan for level in _levels(reader) for scan in level.scans.values()]
    if len(scans) == 1 or (scans and not reader.cursor):
        receipt.cursor_before, receipt.cursor_after = scans[0].before, scans[0].after
    state = reader.state()
    is_untouched = reading.scope == "backfill" and reading.on_new_definition == "reset"
    if reading.scope == "backfill" and reading.state:  # the saved cursor still belongs to what it read
        definition = reading.state.get("definition", definition)
    return spool.finish(
        order=ORDER if reader.field else None,
        slice=_replaced(reader, answered),
        state=reading.state if is_untouched else {"definition": definition} | state if state else None,
        rereads=bool(state),
        receipt=receipt,
        notices=[Notice(kind, reading.table, scrub(message)) for message, kind in tally.notices.items()],
        parent=stream.parent if isinstance(stream.parent, Stream) else None,
    )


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


def _replaced(reader: Reader, answered: Sequence[Task]) -> Slice:
    stream, window = reader.stream, spellings(WINDOW)[1]
    if not reader.is_partial:
        return Whole() if answered or stream.parent is not None or reader.cursor else None
    if reader.cursor and stream.key:
        return None
    if stream.parent is None and reader.by_window:
        return Ranges(window, [task.window for task in answered if task.window]) if answered else None
    if stream.parent is None:
        return reader.scans[""].slice(ORDER, keyed=False)
    columns = [spellings(parent_field(name))[1] for name in stream.parent_fields]
    groups: list[tuple[Any, ...]] = [
        (*(task.parent[name] for name in stream.parent_fields), *(task.window or ())[:1]) for task in answered
    ]
    return Groups([*columns, window] if reader.by_window else columns, groups) if groups else None
