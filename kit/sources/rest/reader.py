"""One read of one stream: a task for each window and parent, fetched or replayed, and shaped."""

import hashlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, fields, replace
from datetime import date, datetime
from typing import Any

import msgspec

from kit.project.errors import SourceError
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.base import Reading
from kit.sources.batch import SEPARATOR, Batch
from kit.sources.cursor import points
from kit.sources.cursor.windows import Scan, Window
from kit.sources.naming import Names, label, own
from kit.sources.rest import parents, template
from kit.sources.rest.client import Session, Tally
from kit.sources.rest.fetch import Arrival, Fetcher, UnsoundPagesError
from kit.sources.rest.journal import Entry, Journal
from kit.sources.rest.messages import Request, exact
from kit.sources.rest.shaping import Shaper
from kit.sources.rest.stream import Stream, code_of
from kit.sources.rest.transport import to_body
from kit.sources.rest.workers import concurrently
from kit.values.names import ORDER

CURSOR, WINDOW = own(ORDER), own("_kit_window")
PLACES = 2**32  # each task's records take their places in request order from a range this long


@dataclass(slots=True)
class Task:
    number: int
    name: str
    parent: Mapping[str, Any]
    window: Window | None
    scan: Scan | None
    lookup: template.Lookup


class Reader:
    """`state` holds "cursor", or "cursors" with one for each parent, and the parent stream's as "parent"."""

    def __init__(self, stream: Stream, reading: Reading, state: Mapping[str, Any], tally: Tally) -> None:
        self.stream, self.reading, self._saved = stream, reading, state
        self.session = Session(stream.client, (reading.project, reading.target), tally)
        self.shaper = Shaper(stream.where, stream.add, stream.drop, stream.rename)
        self.scans: dict[str, Scan] = {}
        self.above: Reader | None = None
        self.cursor = stream.cursor
        self.field = self.cursor and self.cursor.field and stream.renamed(label(self.cursor.field))
        self.by_window = bool(self.cursor and self.cursor.step and not stream.key)
        if isinstance(stream.parent, Stream):
            # What changes under an old parent is found only by asking every parent.
            scoped = replace(reading, scope="all", full_refresh=False) if self.cursor else reading
            self.above = Reader(stream.parent, scoped, state.get("parent", {}), tally)
        self.name: str = self._fingerprint()

    @property
    def is_partial(self) -> bool:
        """Whether there may be records that this read does not give."""
        if self.reading.scope == "all":
            return False
        return bool(self.cursor) or (self.above.is_partial if self.above else self.stream.parent is not None)

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if self.cursor and self.stream.parent is None:
            state["cursor"] = self.scans[""].state()
        elif self.cursor:
            earlier = self._saved.get("cursors", {}) if self.reading.scope != "all" else {}
            state["cursors"] = earlier | {name: scan.state() for name, scan in self.scans.items()}
        elif self.above and (above := self.above.state()):
            state["parent"] = above
        return state

    def tasks(self, parent_values: list[dict[str, Any]]) -> list[Task]:
        tasks: list[Task] = []
        now = points.point(self.reading.started)
        for parent in parent_values:
            identity = _digest([parent[name] for name in self.stream.parent_fields]) if parent else ""
            scan = None
            if self.cursor:
                saved = self._saved.get("cursors", {}).get(identity) if parent else self._saved.get("cursor")
                scan = self.scans[identity] = Scan(self.cursor, self.reading, saved, self.by_window)
            for window in scan.windows if scan else [None]:
                lookup = self.stream.lookup(window, parent, now, scan and scan.like)
                name = identity + ("" if window is None else _digest(list(map(points.save, window))))
                tasks.append(Task(len(tasks), name, parent, window, scan, lookup))
        return tasks

    def entries(self, report: Callable[[], None], is_parent: bool = False) -> Iterator[tuple[Task, Entry]]:
        """Every page of the read. A parent's come from the stage's own load of it, where that has them."""
        journal = self._open_journal()
        shared: list[Journal] = self.reading.shared.setdefault(self.stream, [])
        sources = [*(shared if is_parent else ()), journal]
        shared[:] = [journal, *shared] if is_parent else [journal]
        waiting: list[tuple[Task, Entry | None]] = []
        received = has_cursor = False
        tasks = self.tasks(self._parent_values(report))

        def all_entries() -> Iterator[tuple[Task, Entry]]:
            for task in tasks:
                entry, seen = None, list[bytes]()
                for entry in next((one for one in sources if one.finished(task.name)), journal).replay(
                    task.name
                ):
                    seen += entry.seen
                    yield task, entry
                if not (entry and entry.last):
                    waiting.append((task, entry and msgspec.structs.replace(entry, columns={}, seen=seen)))
            workers = self.stream.client.pace.workers
            fetcher = Fetcher(self.stream, self.session, workers // max(1, len(waiting)))
            fetching = concurrently(
                waiting,
                lambda pair: self._fetch(fetcher, *pair),
                min(workers, len(waiting)),
                self.session.stop,
            )
            with closing(fetching), journal.appending() as append:  # type: ignore[type-var]
                for task, arrival, first in fetching:
                    append(entry := self.entry(task, arrival, first))
                    yield task, entry

        with closing(all_entries()) as pages:  # type: ignore[type-var]
            for task, entry in pages:
                if task.scan:
                    task.scan.note(exact(entry.marks))
                received, has_cursor = received or entry.count > 0, has_cursor or entry.has_cursor
                yield task, entry
                report()
        if self.field and received and not has_cursor:
            raise SourceError(
                f"No record has the cursor field {self.field}.", next_step="Correct the cursor."
            )

    def _parent_values(self, report: Callable[[], None]) -> list[dict[str, Any]]:
        if self.stream.parent is None:
            return [{}]
        if not self.above:
            return parents.distinct(self.stream, parents.listed(self.stream))
        with closing(self.above.entries(report, is_parent=True)) as entries:  # type: ignore[type-var]
            batches = ((task.number * PLACES + e.before, Batch(e.count, e.columns)) for task, e in entries)
            return parents.distinct(self.stream, batches)

    def _fetch(
        self, fetcher: Fetcher, task: Task, last: Entry | None
    ) -> Iterator[tuple[Task, Arrival, Request]]:
        first = self.stream.request(task.lookup)
        if self.stream.job:
            arrivals = self.stream.job.arrivals(fetcher, first, task.lookup, self.reading.folder)
        elif last and last.upcoming:
            resumed = Arrival(
                None, last.before + last.received, first=False, last=False, total=last.total, seen=last.seen
            )
            arrivals = fetcher.pages(_restored(first, last.upcoming), resumed)
        else:
            arrivals = fetcher.pages(first)
        try:
            yield from ((task, arrival, first) for arrival in arrivals)
        except UnsoundPagesError:
            # A resumed read starts the task again.
            yield task, Arrival(None, 0, first=True, last=False), first
            raise

    def entry(self, task: Task, arrival: Arrival, first: Request) -> Entry:
        entry = Entry(task=task.name, before=arrival.before, first=arrival.first, last=arrival.last)
        entry.total, entry.ignored = arrival.total, arrival.page is None and arrival.first
        entry.seen = list(arrival.seen)
        entry.upcoming = _difference(first, arrival.upcoming) if arrival.upcoming else None
        if not arrival.page:
            return entry
        batch = self.shaper.shape(arrival.page, task.lookup)
        if self.field and batch.count:
            batch = self._under_cursor(task, batch, entry)
        if batch.count:
            for name in self.stream.parent_fields:
                batch.fill(parents.parent_field(name), paths.Raw(to_body(task.parent[name])))
            if self.by_window and task.window:
                batch.fill(WINDOW, paths.Raw(to_body(task.window.start)))
        entry.received, entry.count, entry.columns = arrival.page.count, batch.count, batch.columns
        return entry

    def _under_cursor(self, task: Task, batch: Batch, entry: Entry) -> Batch:
        """Keep the records within the bounds that the API could not be told, and note their values."""
        assert task.scan and task.window and self.cursor and self.field
        field, path = Names(self.reading.columns).locate(self.field, batch.columns) or (self.field, ())
        written = exact(batch.array(field, path))
        found = task.scan.see(written)
        entry.has_cursor = field in batch.columns and any(any(paths.walk(v, path)) for v in batch.lazy(field))
        low = None if self.stream.sends("start") else task.window.start
        high = None if self.stream.sends("end") else task.window.end if self.by_window else self.cursor.end
        if not (self.stream.key or self.by_window):
            high = self.cursor.end  # no later read would replace a row beyond it
        # An inclusive end gives the boundary's records to two windows, and only a key could merge them.
        edge = task.window.end if self.by_window else None
        if (low, high, edge) != (None, None, None):
            wanted = [
                one is None or (one != edge and (low is None or one >= low) and (high is None or one < high))
                for one in found
            ]
            batch = batch.keep(wanted)
            found, written = (
                [v for v, keep in zip(vs, wanted, strict=True) if keep] for vs in (found, written)
            )
        if batch.count:
            batch.columns[CURSOR] = to_body(found)[1:-1].replace(b",", SEPARATOR)
            entry.marks = to_body([written[found.index(mark)] for mark in task.scan.marks(found)])
        return batch

    def _fingerprint(self) -> str:
        """It changes with anything that would change the journal's pages, except the cursor's bounds."""
        stream, cursor = self.stream, self.cursor
        settings = [getattr(stream, one.name) for one in fields(stream) if one.name not in _NOT_IN_PAGES]
        bounds = cursor and replace(cursor, start=None, end=None, like=None)
        shared = [stream.client.headers, self.reading.scope, self._saved, self.above and self.above.name]
        return _digest([stream.definition(), _plain([*settings, bounds, bool(stream.key), *shared])])

    def _open_journal(self) -> Journal:
        bounds = self.reading.folder / f"{self.name}.bounds"
        if self.cursor and bounds.exists() and (saved := bounds.read_bytes()):
            start, end = (None if one is None else points.point(one) for one in exact(saved))
            self.cursor = replace(self.cursor, start=start, end=end)
        elif self.cursor:
            bounds.write_bytes(to_body([points.save(self.cursor.start), points.save(self.cursor.end)]))
        return Journal(self.reading.folder / f"{self.name}.journal")


_NOT_IN_PAGES = ("client", "cursor", "parent", "key", "types", "ignore", "on_response", "on_schema_change")


def _plain(setting: Any) -> Any:
    if isinstance(setting, Mapping):
        return {str(name): _plain(value) for name, value in setting.items()}
    if isinstance(setting, list | tuple):
        return list(map(_plain, setting))
    if inspect.isfunction(setting):
        outer = inspect.getclosurevars(setting)
        read = {**outer.nonlocals, **outer.globals}.items()
        return [
            code_of(setting),
            {name: _plain(v) for name, v in read if isinstance(v, str | int | float | date)},
        ]
    if callable(setting):
        return code_of(setting)
    if hasattr(setting, "__dict__") and not isinstance(setting, str):
        return [
            type(setting).__name__,
            _plain(vars(setting)) if hasattr(setting, "__dataclass_fields__") else None,
        ]
    return "a time" if isinstance(setting, datetime) else repr(setting)  # such as a constant from now()


def _digest(value: Any) -> str:
    return hashlib.sha1(to_body(value)).hexdigest()[:24]


def _difference(first: Request, upcoming: Request) -> bytes | None:
    changed: dict[str, Any] = {}
    for name, after in vars(upcoming).items():
        before = getattr(first, name)
        if isinstance(before, Mapping) and isinstance(after, Mapping):
            kept = [key for key in after if key in before and before[key] == after[key]]
            changed[name] = {"kept": kept, "new": {key: after[key] for key in after if key not in kept}}
        elif before != after:
            changed[name] = {"value": after}
    saved = to_body(changed)
    return saved if scrub(saved.decode()) == saved.decode() and not isinstance(upcoming.body, bytes) else None


def _restored(first: Request, difference: bytes) -> Request:
    changes = {
        name: change["value"]
        if "value" in change
        else {key: getattr(first, name)[key] for key in change["kept"]} | change["new"]
        for name, change in exact(difference).items()
    }
    return replace(first, **changes)
