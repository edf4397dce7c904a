"""One task's pages, from its first request to its last, with the checks that nothing was missed."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import scrub
from kit.sources.calls import call
from kit.sources.paths import elements
from kit.sources.rest.client import Session
from kit.sources.rest.hints import next_page
from kit.sources.rest.messages import Page, Request
from kit.sources.rest.paging import Counting, count_at
from kit.sources.rest.selection import Selector, refuse_graphql_errors
from kit.sources.rest.workers import in_background

if TYPE_CHECKING:
    from kit.sources.rest.stream import Stream

MAX_AHEAD = 8


class UnsoundPagesError(SourceError):
    """The pages do not add up, so those already kept cannot be trusted either."""


@dataclass
class Arrival:
    page: Page | None  # None for an ignored response
    before: int  # records received before it
    first: bool
    last: bool
    upcoming: Request | None = None  # where a resumed read can go on
    total: int | None = None
    seen: Sequence[bytes] = ()  # digests of its request and its records


class Fetcher:
    def __init__(self, stream: "Stream", session: Session, ahead: int = 0) -> None:
        self.stream, self.session, self._ahead = stream, session, min(ahead, MAX_AHEAD)
        self.selector = Selector(stream.records, stream.meta, stream.optional)
        self._hinted = False

    def pages(self, request: Request, resumed: Arrival | None = None) -> Iterator[Arrival]:
        paging, first = self.stream.paging, resumed is None
        received, total, seen = (
            (resumed.before, resumed.total, set(resumed.seen)) if resumed else (0, None, set())
        )
        early: dict[bytes, Future[Page | None]] = {}
        guessing, repeats = self._ahead > 1 and isinstance(paging, Counting), 0
        while True:
            marks = [_mark(request)] if paging else []
            guessing = guessing and (not early or marks[0] in early)
            page = early.pop(marks[0]).result() if early and marks[0] in early else self._get(request)
            if page is None and not first and not isinstance(paging, Counting):
                raise SourceError(f"{request!r} gave an ignored response partway through the pages.")
            before, upcoming = received, None
            if page:
                received, total = received + page.count, self._total(page, total, first)
                upcoming = self._upcoming(request, page, received, total)
                if isinstance(paging, Counting) and page.count:
                    marks.append(hashlib.sha1(page.array).digest())
                    repeats = repeats + 1 if marks[1] in seen else 0
                    self._refuse_repeats(page, repeats)
            seen.update(marks)
            if upcoming is None:
                self._check_end(request, page, received, total, first)
            elif _mark(upcoming) in seen:
                raise UnsoundPagesError(
                    f"Paging has come back to a request that it already made: {upcoming!r}.",
                    next_step="Check `paging` against the API's documentation.",
                )
            elif guessing and page and page.count and total:
                for likely in islice(paging.likely(upcoming, page, total - received), self._ahead):
                    if (mark := _mark(likely)) not in early:
                        early[mark] = in_background(self._get, likely)
            yield Arrival(page, before, first, upcoming is None, upcoming, total, marks)
            if upcoming is None:
                return
            request, first = upcoming, False

    def _get(self, request: Request) -> Page | None:
        stream = self.stream
        if page := self.session.send(request, stream.ignore, stream.on_response, stream.format):
            refuse_graphql_errors(page)
            self.selector.select(page)
        return page

    def _total(self, page: Page, earlier: int | None, first: bool) -> int | None:
        """The highest total so far: one that falls midway can hide a skipped record."""
        if (path := getattr(self.stream.paging, "total", None)) is None:
            return None
        total = count_at(page, path)
        if total is None and first and page.count:
            raise SourceError(f"{page!r} with no total at {path}.", next_step="Correct `total`.")
        return earlier if total is None else max(total, earlier or 0)

    def _upcoming(self, sent: Request, page: Page, received: int, total: int | None) -> Request | None:
        paging = self.stream.paging
        if paging is None:
            return None
        # More than the total shows that it is no limit, so only the exact count ends the paging.
        if isinstance(paging, Counting) and received == total and not paging.says_more(page):
            return None
        [upcoming] = call("paging", partial(paging.next_request, sent), [page], "a page")
        if not isinstance(upcoming, Request | None):
            raise ConfigError("next_request must give a request, such as sent.set(name, value), or None.")
        return upcoming

    def _refuse_repeats(self, page: Page, repeats: int) -> None:
        # Without a key, records that are all alike can fill several pages by chance.
        if repeats and (self.stream.key or repeats >= 10 or len(set(map(bytes, elements(page.array)))) > 1):
            raise UnsoundPagesError(
                f"{page!r} with the same records as an earlier page, so the API ignores the paging.",
                next_step="Check the parameter's name. If the API repeats its last page, give `total`, "
                "`pages` or `more`.",
            )

    def _check_end(
        self, sent: Request, page: Page | None, received: int, total: int | None, first: bool
    ) -> None:
        if total is not None and received < total:
            raise UnsoundPagesError(
                f"The API declared {total:,} records, and its pages ended after {received:,}, at {sent!r}.",
                next_step="If records were deleted meanwhile, run again. If the API caps its results, read "
                "them in smaller windows with a cursor's `step`.",
            )
        notices = self.session.tally.notices
        if total is not None and received > total:
            notices["More records arrived than the API's total declared."] = "warning"
        if (
            page
            and first
            and total is None
            and not self._hinted
            and not isinstance(self.stream.paging, Counting)
        ):
            self._hinted = True
            if not getattr(self.stream.paging, "more", None) and (hint := next_page(page, self.stream)):
                notices[f"Only one page was read, and there seem to be more: {hint}."] = "warning"


def _mark(request: Request) -> bytes:
    return hashlib.sha1(scrub(repr((request.address(), request.headers, request.body))).encode()).digest()
