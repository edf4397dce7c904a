"""A stream's first page, fetched and shaped as a load would do it, with hints at what to declare."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice

from kit.display.blocks import Block, Grid
from kit.project.errors import SourceError
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.base import Extract, Reading
from kit.sources.batch import Batch
from kit.sources.cursor import points
from kit.sources.preview import Preview, preview_of
from kit.sources.rest import parents, signs
from kit.sources.rest.client import Session, Stats
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.fetch import Fetcher
from kit.sources.rest.load import open_spool
from kit.sources.rest.messages import Page, exact
from kit.sources.rest.reader import Reader
from kit.values.names import snake_case

TRIES = 5  # windows or parents to try for one that has records


def preview(stream: Endpoint, rows: int) -> Preview:
    tried: list[tuple[Page, Batch]] = []

    def read(reading: Reading) -> Extract:
        reader = Reader(stream, reading, {}, Stats(), {})
        spool = open_spool(reader)
        spool.add_batch(_first_batch(reader, tried))
        return spool.finish()

    try:
        shown = preview_of(stream.title(Session(stream.client)), read, rows)
    except SourceError as error:
        error.state = "A preview writes nothing."
        raise
    requests = [
        (repr(page.request), "ignored" if page.ignored else page.status, page.count) for page, _ in tried
    ]
    shown.details = [Grid(("request", "status", "records"), requests)]
    if tried and not tried[-1][0].ignored:
        shown.details += _details(stream, tried[-1][0])
        shown.hints = list(_hints(stream, *tried[-1]))
    return shown


def _first_batch(reader: Reader, tried: list[tuple[Page, Batch]]) -> Batch:
    stream, values = reader.stream, [dict[str, object]()]
    if stream.parent is not None:
        batches = [(0, _first_batch(reader.above, tried))] if reader.above else parents.listed(stream)
        values = parents.distinct(stream, islice(batches, 1))
    for task in reader.tasks(values[:TRIES])[:TRIES]:
        saved, page = next(reader.fetch(Fetcher(stream, reader.session), task, []))
        reader.shape(task, saved, page)
        tried.append((page, Batch(saved.count, saved.columns)))
        if saved.count:
            return tried[-1][1]
    return Batch(0, {})


def _envelope(page: Page) -> list[tuple[str, paths.Raw]]:
    outline = signs.outline(page.members) if paths.opening(page.document) == b"{" else ()
    return [(".".join(path), value) for path, value in outline if paths.opening(value) != b"{"]


def _details(stream: Endpoint, page: Page) -> Iterator[Block]:
    def shown(value: paths.Raw) -> str:
        if paths.opening(value) == b"[":
            return f"a list of {len(paths.elements(value))}"
        return "..." if stream.drop else scrub(str(exact(value)))  # `drop` may be meant to hide it

    if stream.records:
        yield Grid(
            ("in the response", "value"), [(path, shown(value)) for path, value in _envelope(page)[:20]]
        )
    if page.upcoming:
        yield f"Next page: {page.upcoming!r}"


def _hints(stream: Endpoint, page: Page, batch: Batch) -> Iterator[str]:
    lists = [
        (len(value), path) for path, value in _envelope(page) if re.match(rb"\[\s*\{", bytes(value)[:200])
    ]
    records = max(lists)[1] if lists and not stream.records else None
    if records:
        yield f'records="{records}"'
    found = signs.find(page, paths.keys(stream.records))
    if stream.paging is None and (more := signs.more_pages(page, found, page.count)):
        yield f"paging={more[1]}"
    if batch.count and not records:
        if not stream.key and (key := _likely_key(batch)):
            yield f'key="{key}"'
        if not stream.cursor and stream.parent is None and (field := _likely_cursor(batch)):
            yield f'cursor=kit.cursor("{field}", param=...)'


def _likely_key(batch: Batch) -> str | None:
    for field in sorted(batch.columns, key=len):
        if re.fullmatch(r"(.*_)?(id|uuid|key|code)", snake_case(field)):
            values = set(map(bytes, batch.raw(field)))
            if len(values) == batch.count and b"null" not in values:
                return field
    return None


def _likely_cursor(batch: Batch) -> str | None:
    for words in ("updated|modified|changed", "created|time|date"):
        for field in [field for field in batch.columns if re.search(words, snake_case(field))]:
            with suppress(ValueError):
                if isinstance(at := points.point(json.loads(batch.array(field))[0]), datetime) or at > 10**9:
                    return field
    return None
