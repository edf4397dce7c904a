"""One task's pages, from its first request to its last."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.batch import SEPARATOR
from kit.sources.calls import call
from kit.sources.naming import Names
from kit.sources.rest import signs, template
from kit.sources.rest.audit import Audit, Miscounts, UnsoundPagesError, read_again
from kit.sources.rest.boundaries import Boundary
from kit.sources.rest.client import Session, StatusError, means_empty
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.journal import SavedPage
from kit.sources.rest.messages import Page, Request, exact, to_body
from kit.sources.rest.paging import Counting, Paging, count_at
from kit.sources.rest.selection import Selector
from kit.sources.rest.workers import in_background

MAX_AHEAD = 8
MIN_OVERLAPPED = 5  # records in a page; to overlap smaller ones would take too many more requests
_NO_SUCH_PAGE = {*filter(means_empty, range(400, 500)), 500, 502}  # 502: a crash behind a gateway
_NO_ANSWER = (401, 408, 429, 503, 504)  # these say nothing of the request itself

Fetched = tuple[SavedPage, Page]  # the saved page has no rows yet


class Fetcher:
    """Without `miscounts`, as in a preview, it does not check that the pages are complete."""

    def __init__(
        self, stream: Endpoint, session: Session, miscounts: Miscounts | None = None, ahead: int = 0
    ) -> None:
        self.stream, self.session, self.miscounts = stream, session, miscounts
        self.selector = Selector(stream.records, stream.meta, stream.optional)
        self._ahead = min(ahead, MAX_AHEAD)
        self._starts_at_one = False  # once one task has shown it, no other asks for page 0
        # A cursor would never come back to a skipped record, so a few boundaries are checked on no evidence.
        self._spot_checks = 2 if stream.cursor else 0

    def pages(
        self, first: Request, earlier: Sequence[SavedPage] = (), name: bytes = b""
    ) -> Iterator[Fetched]:
        """`earlier` are the pages that an interrupted read saved. Give a `name` where the first request
        would differ on a second read."""
        paging, audit = self.stream.paging, Audit(self.stream)
        for saved in earlier:
            audit.add(saved)
        request = _restored(first, earlier[-1].upcoming) if earlier else first
        early: dict[bytes, Future[Page]] = {}
        guessing, repeats, is_first = self._ahead > 1 and isinstance(paging, Counting), 0, not earlier
        overlapping = checks_boundaries(paging) and paging.by_records and not paging.total
        while request:
            saved = SavedPage(
                first=is_first, before=audit.received, seen=[request.digest()] if paging else []
            )
            page, saved.suspect = None, bool(earlier) and audit.pages == len(earlier)
            if overlapping and len(audit.boundaries.last_keys) >= MIN_OVERLAPPED:
                page = self._overlapping(request, audit.boundaries.last_keys)
                overlapping = saved.overlapped = page is not None
                saved.suspect = page is None
            guessing = guessing and (not early or saved.seen[0] in early)
            page = page or (early.pop(saved.seen[0]).result() if guessing and early else self._get(request))
            request = page.request if saved.overlapped else request
            found = self.inspect(page)
            upcoming = None
            if page.ignored:
                self._check_ignored(page, is_first)
                saved.ignored = page.status if is_first else 0
            else:
                saved.received, saved.total = page.count, self._total(page, found, is_first)
                upcoming = self._upcoming(request, page, found, saved, audit)
                if isinstance(paging, Counting) and page.count:
                    saved.seen.append(hashlib.sha1(page.array).digest())
                    repeats = repeats + 1 if saved.seen[1] in audit.seen else 0
                    self._refuse_repeats(page, repeats)
                    saved.position, saved.keys = request.get(paging.param, paging.into), self._keys(page)
                elif self.stream.key and (upcoming or not is_first) and (saved.total or audit.totals):
                    saved.keys = self._keys(page)
            audit.add(saved)
            if upcoming is None:
                self._check(audit, first, name, page, found)
            elif upcoming.digest() in audit.seen:
                raise UnsoundPagesError(
                    f"Paging has come back to a request that it already made: {upcoming!r}.",
                    next_step="Check `paging` against the API's documentation.",
                )
            elif guessing and page.count and paging.total and audit.totals:
                left = max(audit.totals) - audit.received
                for likely in islice(paging.likely(upcoming, page, left), self._ahead):
                    if (digest := likely.digest()) not in early:
                        early[digest] = in_background(self._get, likely)
            saved.last, saved.upcoming = upcoming is None, _difference(first, upcoming) if upcoming else None
            page.upcoming = upcoming
            yield saved, page
            request, is_first = upcoming, False

    def _get(self, request: Request) -> Page:
        page = self.session.send(request, self.stream.ignore, self.stream.on_response, self.stream.format)
        if not page.ignored:
            self.selector.select(page)
        return page

    def _probe(self, request: Request, allowed: Request | None = None) -> Page | None:
        """The answer to a request that the API need not allow, if it has records. A crash may be an outage:
        given a request that is `allowed`, wait until that one is answered, and ask once more."""
        stream = self.stream
        try:
            page = self.session.send(
                request, {*_NO_SUCH_PAGE, *stream.ignore}, stream.on_response, stream.format
            )
        except StatusError as error:
            if error.status in _NO_ANSWER:
                raise
            return None
        except ConfigError:  # `on_response` was not written for a refusal
            return None
        if allowed and page.status >= 500:
            self._get(allowed)
            return self._probe(request)
        if not page.ignored:
            with suppress(SourceError):  # a refusal inside a 200
                self.selector.select(page)
                self.inspect(page)
                return page if page.count else None
        return None

    def _overlapping(self, request: Request, before: list[bytes]) -> Page | None:
        """The page at an offset, asked for from one record earlier and given without those that came before.
        None if it does not join on: records have moved, or the API takes only some offsets."""
        paging = self.stream.paging
        offset = request.get(paging.param, paging.into) - 1
        page = self._probe(request.set(paging.param, offset, paging.into))
        if page is None or page.lists:
            return None
        keys = self._keys(page).split(SEPARATOR)
        # More than one come again where records were added at the front.
        ends = (n for n in range(1, len(before)) if before[-n] == keys[0] and before[-n:] == keys[:n])
        again = next(ends, 0)
        if not again or (again == page.count and (paging.says_more(page) or "more" in self.inspect(page))):
            return None
        page.request = request.set(paging.param, offset + again, paging.into)
        page.array = b"[%b]" % b",".join(paths.elements(page.array)[again:])
        page.batch = page.batch.skip(again)
        return page

    def inspect(self, page: Page) -> dict[str, signs.Sign]:
        """The page's signs. It raises for a failure that the API reports inside a success."""
        found = {} if page.ignored else signs.find(page, paths.keys(self.stream.records))
        if page.status == 202 and not page.count:
            found["error"] = signs.Sign("the status", "202 means that the data is not ready")
        if "error" in found and not page.verdict:
            path, value = found["error"]
            raise SourceError(
                f"{page!r} with an error in {path}: {scrub(json.dumps(value, default=str))[:2000]}",
                next_step='Correct the request. `on_response` can give "retry" for such a response, or '
                '"accept" if its records are complete.',
            )
        return found

    def _check(
        self, audit: Audit, first: Request, name: bytes, last: Page, found: dict[str, signs.Sign]
    ) -> None:
        if self.miscounts is not None:
            audit.check_end(last, found)
            paging, name = self.stream.paging, name or first.digest()
            is_counting = checks_boundaries(paging)
            if is_counting and not (paging.by_records or paging.start != 1 or audit.is_counted):
                self._check_page_zero(audit, first)
            if isinstance(paging, Paging):
                audit.check_count(first, name, found, self.miscounts)
            if is_counting and not audit.is_counted:
                self._check_boundaries(audit, first, name, filter(self._is_due, audit.boundaries.open))

    def _check_page_zero(self, audit: Audit, first: Request) -> None:
        """An API that counts from 1 refuses page 0, or gives records that another page holds too."""
        paging = self.stream.paging
        if self._starts_at_one:
            return
        zero = self._probe(first.set(paging.param, 0, paging.into), allowed=first)
        keys = self._keys(zero).split(SEPARATOR) if zero else []
        if zero and not audit.boundaries.were_read(keys).all():
            one = self._get(first)  # the unread records may only be new, and on page 1 by now
            now = self._keys(one).split(SEPARATOR)
            # Records that hold the time of the request are never the same twice, but their other fields are.
            is_same = not (self.stream.key or audit.boundaries.were_read(now).any()) and any(
                zero.batch.columns.get(field) == values for field, values in one.batch.columns.items()
            )
            if not is_same and set(keys).isdisjoint(now):
                raise UnsoundPagesError(
                    f"The API numbers its pages from 0, so the records of {zero.request!r} were left out.",
                    next_step="Give the paging start=0. To leave them out on purpose, set more=False.",
                )
        self._starts_at_one = self._starts_at_one or audit.received > 0

    def _is_due(self, boundary: Boundary) -> bool:
        if boundary.is_suspect:
            return True
        self._spot_checks -= 1
        return self._spot_checks >= 0

    def confirm(self, first: Request, pages: Sequence[SavedPage], missing: Sequence[Any]) -> None:
        """Raise unless stored rows that these pages lack are gone from the API, and were not just skipped.
        `missing` has their keys, where those are known and of one column."""
        audit = Audit(self.stream)
        for saved in pages:
            audit.add(saved)
        near = audit.boundaries.around(pages, missing) if missing and audit.boundaries.open else None
        if near is not None or not audit.is_counted:
            self._check_boundaries(audit, first, first.digest(), near or audit.boundaries.open)

    def _check_boundaries(self, audit: Audit, first: Request, name: bytes, due: Iterable[Boundary]) -> None:
        assert self.miscounts is not None
        paging = self.stream.paging
        for boundary in due:
            page = self._get(first.set(paging.param, boundary.position, paging.into))
            self.inspect(page)
            if audit.boundaries.skipped(boundary, self._keys(page).split(SEPARATOR)):
                read_again(
                    self.miscounts,
                    name,
                    0,
                    f"Records were deleted or moved while the pages were read, so others were skipped, on two "
                    f"reads from {first!r}.",
                    "Run again when the source is quieter, or page by a token or by the last id. To accept "
                    "skipped records, give the paging more=False.",
                )

    def _check_ignored(self, page: Page, is_first: bool) -> None:
        paging = self.stream.paging
        can_end = isinstance(paging, Counting) and not (paging.more or paging.pages)
        if not (is_first or (can_end and means_empty(page.status))):
            raise SourceError(
                f"{page!r}, an ignored response, partway through the pages.",
                next_step="Run again. Past the first page, only the end of numbered pages can be ignored.",
            )

    def _total(self, page: Page, found: dict[str, signs.Sign], is_first: bool) -> int | None:
        paging = self.stream.paging
        if not isinstance(paging, Paging) or paging.total is False:
            return None
        if paging.total is None:
            return int(found["total"].value) if "total" in found else None
        total = count_at(page, paging.total)
        if total is None and is_first and page.count:
            raise SourceError(f"{page!r} with no total at {paging.total}.", next_step="Correct `total`.")
        return total

    def _upcoming(
        self, sent: Request, page: Page, found: dict[str, signs.Sign], saved: SavedPage, audit: Audit
    ) -> Request | None:
        paging = self.stream.paging
        if not paging:
            return None
        if isinstance(paging, Counting) and paging.total:
            # More than the total shows that it is no limit, so only the exact count ends the paging.
            at_total = saved.before + page.count == max([saved.total or 0, *audit.totals])
            leads_on = paging.more is None and "end" not in found and found.keys() & {"more", "link", "next"}
            if at_total and not (paging.says_more(page) or leads_on):
                return None
        [upcoming] = call("paging", partial(paging.next_request, sent), [page], "a page")
        if not isinstance(upcoming, Request | None):
            raise ConfigError("next_request must give a request, such as sent.set(name, value), or None.")
        return upcoming

    def _refuse_repeats(self, page: Page, repeats: int) -> None:
        # Without a key, records that are all alike can fill several pages by chance.
        if repeats and (
            self.stream.key or repeats >= 10 or len(set(map(bytes, paths.elements(page.array)))) > 1
        ):
            raise UnsoundPagesError(
                f"{page!r} with the same records as an earlier page, so the API ignores the paging.",
                next_step="Check the parameter's name. If the API repeats its last page, give `total`, "
                "`pages` or `more`.",
            )

    def _keys(self, page: Page) -> bytes:
        """The keys as they arrived, before `where`. Where none did, the whole record stands in."""
        stream, batch = self.stream, page.batch
        if not (stream.key and page.count):
            return SEPARATOR.join(b"%d" % zlib.crc32(record) for record in paths.elements(page.array))
        original = {new: old for old, new in stream.rename.items()}
        fixed = {
            n for n, value in stream.add.items() if not (callable(value) or template.names(value, "record"))
        }
        names = [name for name in stream.key if name not in fixed]
        places: list[Any] = [Names().locate(original.get(name, name), batch.columns) for name in names]
        if not all(places) or stream.add.keys() & names:
            places = [(field, ()) for field in batch.columns]
        columns = [
            batch.raw(*place) if place[1] else batch.columns[place[0]].split(SEPARATOR) for place in places
        ]
        return SEPARATOR.join(map(b",".join, zip(*columns, strict=True)))


def checks_boundaries(paging: Any) -> bool:
    return isinstance(paging, Counting) and paging.more is not False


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


def _restored(first: Request, difference: Any) -> Any:
    changes = {
        name: change["value"]
        if "value" in change
        else {key: getattr(first, name)[key] for key in change["kept"]} | change["new"]
        for name, change in exact(difference).items()
    }
    return replace(first, **changes)
