"""A stream's first page, fetched and shaped as a load would do it."""

from collections.abc import Iterator
from itertools import islice

from kit.display.blocks import Block, Grid
from kit.project.errors import SourceError
from kit.sources import paths
from kit.sources.base import Extract, Reading
from kit.sources.batch import Batch
from kit.sources.preview import Preview, preview_of
from kit.sources.rest import hints, parents
from kit.sources.rest.client import Tally
from kit.sources.rest.fetch import Arrival, Fetcher
from kit.sources.rest.load import open_spool
from kit.sources.rest.messages import Page, exact
from kit.sources.rest.reader import Reader
from kit.sources.rest.stream import Stream

TRIES = 5  # windows or parents to try for one that has records


class _Look:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.batch = stream, Batch(0, {})
        self.requests: list[tuple[str, object, int]] = []
        self.arrival: Arrival | None = None

    def read(self, reading: Reading) -> Extract:
        reader = Reader(self.stream, reading, {}, Tally())
        self.batch = self._first_batch(reader)
        spool = open_spool(reader)
        spool.add_batch(self.batch)
        return spool.finish()

    def _first_batch(self, reader: Reader) -> Batch:
        stream, values = reader.stream, [dict[str, object]()]
        if stream.parent is not None:
            batches = [(0, self._first_batch(reader.above))] if reader.above else parents.listed(stream)
            values = parents.distinct(stream, islice(batches, 1))
        self.arrival, fetcher = None, Fetcher(stream, reader.session)
        for task in reader.tasks(values[:TRIES])[:TRIES]:
            request = stream.request(task.lookup)
            job = stream.job
            arrival = next(
                job.arrivals(fetcher, request, task.lookup, None) if job else fetcher.pages(request)
            )
            page, entry = arrival.page, reader.entry(task, arrival, request)
            self.requests.append((repr(request), page.status if page else "ignored", entry.received))
            self.arrival = arrival
            if entry.count:
                return Batch(entry.count, entry.columns)
        return Batch(0, {})

    def details(self) -> Iterator[Block]:
        yield Grid(("request", "status", "records"), self.requests)
        page = self.arrival and self.arrival.page
        if page and self.stream.records:
            yield Grid(("in the response", "value"), list(islice(self._envelope(page), 20)))
        if self.arrival and self.arrival.upcoming:
            yield f"Next page: {self.arrival.upcoming!r}"

    def _envelope(self, page: Page) -> Iterator[tuple[str, str]]:
        """What stands around the records, without values that `drop` may be meant to hide."""
        for path, value in hints.envelope(page):
            kind = paths.opening(value)
            plain = "..." if self.stream.drop or kind == b"{" else str(exact(value))
            yield ".".join(path), f"a list of {len(paths.elements(value))}" if kind == b"[" else plain

    def hints(self) -> list[str]:
        stream, page = self.stream, self.arrival and self.arrival.page
        if not page:
            return []
        found = [None if stream.records else hints.records(page)]
        found.append(None if stream.paging or stream.job else hints.next_page(page, stream))
        if self.batch.count and not found[0]:
            found.append(None if stream.key else hints.key(self.batch))
            found.append(None if stream.cursor or stream.parent is not None else hints.cursor(self.batch))
        return list(filter(None, found))


def preview(stream: Stream, rows: int) -> Preview:
    look = _Look(stream)
    try:
        shown = preview_of(stream.title, look.read, rows)
    except SourceError as error:
        error.state = "A preview writes nothing."
        raise
    shown.details, shown.hints = list(look.details()), look.hints()
    return shown
