"""One read of one stream: a task for each window and parent, fetched or replayed, and shaped."""

import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec

from kit.project.errors import SourceError
from kit.project.system import replace_file
from kit.sources import paths
from kit.sources.base import DELETED, Reading
from kit.sources.batch import SEPARATOR, Batch
from kit.sources.cursor import points
from kit.sources.cursor.fingerprint import digest
from kit.sources.cursor.windows import Window, WindowPlan
from kit.sources.naming import Names, label, own
from kit.sources.rest import parents, template
from kit.sources.rest.audit import Miscounts, UnsoundPagesError
from kit.sources.rest.client import Session, Stats, means_empty
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.fetch import Fetched, Fetcher, checks_boundaries
from kit.sources.rest.job import export
from kit.sources.rest.journal import Journal, SavedPage
from kit.sources.rest.messages import Page, exact, to_body
from kit.sources.rest.shaping import LIST, Shaper
from kit.sources.rest.workers import concurrently
from kit.values.names import ORDER

CURSOR, WINDOW = own(ORDER), own("_kit_window")
PLACES = 2**32  # each task's records take their places in request order from a range this long
_SHAPE_PAGES = ("method", "headers", "meta", "drop", "rename", "key", "format", "paging", "job")


@dataclass(slots=True)
class Task:
    number: int
    name: str
    parent: Mapping[str, Any]
    window: Window | None
    plan: WindowPlan | None
    lookup: template.Lookup


class Reader:
    """`state` holds "cursor", or "cursors" with one for each parent, and the parent stream's as "parent"."""

    def __init__(
        self, stream: Endpoint, reading: Reading, state: Mapping[str, Any], stats: Stats, miscounts: Miscounts
    ) -> None:
        self.session = Session(stream.client, (reading.project, reading.target), stats)
        self.stream, self.reading = stream.revealed(self.session), reading
        self._declared, self._saved, self._miscounts = stream, state, miscounts
        self.cursor = cursor = stream.cursor
        self.field = stream.renamed(label(cursor.field)) if cursor and cursor.field else None
        self.by_window = bool(cursor and cursor.step and not stream.key)
        self.shaper = Shaper(stream.where, stream.add, stream.drop, stream.rename)
        self.plans: dict[str, WindowPlan] = {}
        self.answered: list[Task] = []
        self.ignored: list[tuple[Task, int]] = []  # with the status
        self.removed_parents: list[dict[str, Any]] = []  # those that no longer pass the parent's `where`
        self.above: Reader | None = None
        if isinstance(stream.parent, Endpoint):
            # What changes under an old parent is found only by asking every parent.
            scoped = replace(reading, scope="all", full_refresh=False) if cursor else reading
            self.above = Reader(stream.parent, scoped, state.get("parent", {}), stats, miscounts)
        # The journal's name changes with anything that would change its pages, except the cursor's bounds
        # and a time in `add`, which usually come from the clock.
        settings = [getattr(stream, name) for name in _SHAPE_PAGES], stream.client.headers
        added = {name: value for name, value in stream.add.items() if not isinstance(value, datetime)}
        unbounded = cursor and replace(cursor, start=None, end=None, like=None)
        context = reading.scope, state, self.above and self.above.name
        self.name: str = digest([stream.fingerprint(self.session), settings, added, unbounded, context])

    @property
    def is_partial(self) -> bool:
        """Whether the read was not meant to give every record."""
        if self.reading.scope == "all":
            return False
        return bool(self.cursor) or (self.above.is_partial if self.above else self.stream.parent is not None)

    @property
    def unread(self) -> list[Task]:
        """The tasks whose ignored response, such as a 503, leaves open whether they have records."""
        return [task for task, status in self.ignored if not means_empty(status)]

    def state(self) -> dict[str, Any]:
        if self.cursor and self.stream.parent is None:
            return {"cursor": self.plans[""].state()}
        if self.cursor:
            earlier = self._saved.get("cursors", {}) if self.reading.scope != "all" else {}
            return {"cursors": earlier | {name: plan.state() for name, plan in self.plans.items()}}
        # While a parent's request is unread, the parent's cursor must not pass it.
        above = self.above and (self._saved.get("parent") if self.unread else self.above.state())
        return {"parent": above} if above else {}

    def tasks(self, parent_values: list[dict[str, Any]]) -> list[Task]:
        stream, tasks, now = self.stream, list[Task](), points.point(self.reading.started)
        for parent in parent_values:
            identity = _hash([parent[name] for name in stream.parent_fields]) if parent else ""
            plan = None
            if self.cursor:
                saved = self._saved.get("cursors", {}).get(identity) if parent else self._saved.get("cursor")
                plan = WindowPlan(self.cursor, self.reading, saved, self.by_window, keyed=bool(stream.key))
                self.plans[identity] = plan
            for window in plan.windows if plan else [None]:
                lookup = stream.lookup(window, parent, now, plan and plan.like)
                name = identity + ("" if window is None else _hash(list(map(points.save, window))))
                tasks.append(Task(len(tasks), name, parent, window, plan, lookup))
        return tasks

    def pages(
        self, report: Callable[[], None], is_parent: bool = False
    ) -> Generator[tuple[Task, SavedPage], None, None]:
        """Every page of the read. A parent's come from the stage's own load of it, where that has them."""
        journal = self._journal = self._open_journal()
        shared: list[Journal] = self.reading.shared.setdefault(self._declared, [])
        sources = [*(shared if is_parent else ()), journal]
        shared[:] = [journal, *shared] if is_parent else [journal]
        received = has_cursor = False
        with closing(self._replay_and_fetch(self.tasks(self._parent_values(report)), sources)) as pages:
            for task, saved in pages:
                if task.plan:
                    task.plan.note(exact(saved.marks))
                if saved.ignored:
                    self.ignored.append((task, saved.ignored))
                elif saved.last:
                    self.answered.append(task)
                received, has_cursor = received or saved.count > 0, has_cursor or saved.has_cursor
                yield task, saved
                report()
        if self.field and received and not has_cursor:
            raise SourceError(
                f"No record has the cursor field {self.field}.", next_step="Correct the cursor."
            )
        self._uncover_ignored_windows()

    def _replay_and_fetch(
        self, tasks: list[Task], journals: list[Journal]
    ) -> Generator[tuple[Task, SavedPage], None, None]:
        """The last of the journals is this read's own."""
        waiting: list[tuple[Task, list[SavedPage]]] = []
        for task in tasks:
            earlier = []
            for saved in next((one for one in journals if one.finished(task.name)), journals[-1]).replay(
                task.name
            ):
                earlier.append(msgspec.structs.replace(saved, columns={}, tombstones={}))
                yield task, saved
            if not (earlier and earlier[-1].last):
                waiting.append((task, earlier))
        workers = self.stream.client.limiter.workers
        fetcher = Fetcher(self.stream, self.session, self._miscounts, workers // max(1, len(waiting)))

        def fetch(pair: tuple[Task, list[SavedPage]]) -> Iterator[tuple[Task, SavedPage, Page | None]]:
            try:
                yield from ((pair[0], *fetched) for fetched in self.fetch(fetcher, *pair))
            except UnsoundPagesError:
                yield pair[0], SavedPage(first=True), None  # so that the next read starts the task again
                raise

        fetching = concurrently(waiting, fetch, min(workers, len(waiting)), self.session.stop)
        with closing(fetching), journals[-1].appending() as append:
            for task, saved, page in fetching:
                saved.task = task.name
                if page and page.count:
                    self.shape(task, saved, page)
                append(saved)
                yield task, saved

    def confirm(self, tasks: list[tuple[Task, list[Any]]]) -> None:
        """Raise if one of these tasks skipped a record. Each comes with the stored keys that it lacks, if known."""
        if self.stream.job or not checks_boundaries(self.stream.paging):
            return
        journal, fetcher = self._journal, Fetcher(self.stream, self.session, self._miscounts)
        for task, missing in tasks:
            pages = [msgspec.structs.replace(one, columns={}) for one in journal.replay(task.name)]
            try:
                fetcher.confirm(self.stream.request(self.session, task.lookup), pages, missing)
            except UnsoundPagesError:
                with journal.appending() as append:
                    append(SavedPage(task=task.name, first=True))
                raise

    def fetch(self, fetcher: Fetcher, task: Task, earlier: list[SavedPage]) -> Iterator[Fetched]:
        first, job = self.stream.request(self.session, task.lookup), self.stream.job
        if job:
            return export(job, fetcher, first, task.lookup, self.reading.folder)
        return fetcher.pages(first, earlier)

    def _uncover_ignored_windows(self) -> None:
        """An ignored window is asked for again, until the API calls it empty and answers for a later one."""
        latest = {task.plan: task.number for task in sorted(self.answered, key=lambda task: task.number)}
        unread = {
            (task.plan, task.window)
            for task, status in self.ignored
            if task.number > latest.get(task.plan, -1) or not means_empty(status)
        }
        for plan in self.plans.values() if unread else ():
            plan.windows[:] = [window for window in plan.windows if (plan, window) not in unread]

    def _parent_values(self, report: Callable[[], None]) -> list[dict[str, Any]]:
        if not self.above:
            return (
                [{}]
                if self.stream.parent is None
                else parents.distinct(self.stream, parents.listed(self.stream))
            )

        def batches(pages: Iterator[tuple[Task, SavedPage]]) -> Iterator[tuple[int, Batch]]:
            for task, saved in pages:
                if saved.tombstone_count:
                    self.removed_parents += parents.keys(
                        self.stream, Batch(saved.tombstone_count, saved.tombstones)
                    )
                yield task.number * PLACES + saved.before, Batch(saved.count, saved.columns)

        with closing(self.above.pages(report, is_parent=True)) as pages:
            return parents.distinct(self.stream, batches(pages))

    def shape(self, task: Task, saved: SavedPage, page: Page) -> None:
        """Put a page's rows in its saved form."""
        stream = self.stream
        # Under a cursor nothing else would remove the row of a record that has stopped passing `where`.
        tombstones = [*stream.key, *filter(None, [self.field])] if self.cursor and stream.key else []
        batch, filtered = self.shaper.shape(page, task.lookup, tombstones)
        if self.field and batch.count:
            batch = self._under_cursor(task, batch, saved)
        filtered = self._tombstones(filtered, batch) if filtered.count else filtered
        for rows in (batch, filtered):
            for name in stream.parent_fields if rows.count else ():
                rows.fill(parents.parent_field(name), paths.Raw(to_body(task.parent[name])))
        if self.by_window and task.window and batch.count:
            batch.fill(WINDOW, paths.Raw(to_body(task.window.start)))
        # Within a window, lists such as a week's days are in order, so a record may repeat in a later one.
        lists = batch.columns.pop(LIST, b"").split(SEPARATOR)
        if self.cursor and self.cursor.step:
            saved.parts = [at for at in range(1, len(lists)) if lists[at] != lists[at - 1]]
        saved.count, saved.columns = batch.count, batch.columns
        saved.tombstone_count, saved.tombstones = filtered.count, filtered.columns

    def _tombstones(self, filtered: Batch, kept: Batch) -> Batch:
        """`where` may be there to keep out bad records, so no value of theirs fails a load or widens a key."""
        assert self.cursor
        names, stored = Names(self.reading.columns), {one.field: one.type for one in self.reading.columns}
        marked, wanted = Batch(filtered.count, {}), [True] * filtered.count
        for name in self.stream.key:
            field, path = names.locate(name, filtered.columns) or (name, ())
            type_ = self.stream.types.get(name) or stored.get(names.field(name, filtered.columns), "")
            is_whole = "int" in str(type_) or (
                not type_ and kept.count and b'"' not in kept.array(field, path)
            )
            values = exact(filtered.array(field, path))
            fits = (
                v not in (None, "") and not (is_whole and not str(v).lstrip("-").isdecimal()) for v in values
            )
            wanted = [before and now for before, now in zip(wanted, fits, strict=True)]
            marked.put(field, filtered.raw(field))
        if self.field:
            found: list[Any] = [None] * filtered.count
            place = names.locate(self.field, filtered.columns) or (self.field, ())
            for at, value in enumerate(exact(filtered.array(*place))):
                with suppress(ValueError):
                    found[at] = points.point(value, self.cursor.format)
            marked.columns[CURSOR] = _as_column(found)
        marked.fill(own(DELETED), True)
        return marked.keep(wanted)

    def _under_cursor(self, task: Task, batch: Batch, saved: SavedPage) -> Batch:
        """Keep the records within the bounds that the API could not be told, and note their values."""
        assert task.plan and task.window and self.cursor and self.field
        field, path = Names(self.reading.columns).locate(self.field, batch.columns) or (self.field, ())
        written = exact(batch.array(field, path))
        found = task.plan.see(written)
        saved.has_cursor = field in batch.columns and any(any(paths.walk(v, path)) for v in batch.lazy(field))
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
            batch.columns[CURSOR] = _as_column(found)
            saved.marks = to_body([written[found.index(mark)] for mark in task.plan.marks(found)])
        return batch

    def _open_journal(self) -> Journal:
        bounds = self.reading.folder / f"{self.name}.bounds"
        if self.cursor and bounds.exists():
            start, end = (None if one is None else points.point(one) for one in exact(bounds.read_bytes()))
            self.cursor = replace(self.cursor, start=start, end=end)
        elif self.cursor:
            replace_file(bounds, to_body([points.save(self.cursor.start), points.save(self.cursor.end)]))
        return Journal(self.reading.folder / f"{self.name}.journal")


def _as_column(found: list[points.Point]) -> bytes:
    return to_body(found)[1:-1].replace(b",", SEPARATOR)


def _hash(value: Any) -> str:
    """Stored states name each parent's cursor by it."""
    return hashlib.sha1(to_body(value)).hexdigest()[:24]
