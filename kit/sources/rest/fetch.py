"""One task's pages, from its first request to its last."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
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
from kit.sources.rest.audit import Audit, Miscounts, UnsoundPagesError
from kit.sources.rest.client import Session, means_empty
from kit.sources.rest.endpoint import Endpoint
from kit.sources.rest.journal import SavedPage
from kit.sources.rest.messages import Page, Request, exact, to_body
from kit.sources.rest.paging import Counting, Paging, count_at
from kit.sources.rest.selection import Selector
from kit.sources.rest.workers import in_background

MAX_AHEAD = 8
_NO_SUCH_PAGE = (400, 404, 416, 422, 500)

Fetched = tuple[SavedPage, Page]  # the saved page has no rows yet


class Fetcher:
    """Without `miscounts`, as in a preview, it does not check that the pages are complete."""

    def __init__(
        self, stream: Endpoint, session: Session, miscounts: Miscounts | None = None, ahead: int = 0
    ) -> None:
        self.stream, self.session, self.miscounts = stream, session, miscounts
        self.selector = Selector(stream.records, stream.meta, stream.optional)
        self._ahead = min(ahead, MAX_AHEAD)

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
        while request:
            saved = SavedPage(
                first=is_first, before=audit.received, seen=[request.digest()] if paging else []
            )
            guessing = guessing and (not early or saved.seen[0] in early)
            page = early.pop(saved.seen[0]).result() if guessing and early else self._get(request)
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
                if (upcoming or not is_first) and (
                    isinstance(paging, Counting) or saved.total or audit.totals
                ):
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
            self._check_page_numbers(audit, first, last, found)
            if isinstance(self.stream.paging, Paging):
                audit.check_count(first, name or first.digest(), found, self.miscounts)

    def _check_page_numbers(
        self, audit: Audit, first: Request, last: Page, found: dict[str, signs.Sign]
    ) -> None:
        """An empty page within the API's own count of pages may mean that the read began or ended wrongly."""
        paging = self.stream.paging
        if not isinstance(paging, Counting) or paging.by_records or paging.more is not None:
            return
        if last.ignored or last.count or ("pages" not in found and paging.pages is None):
            return
        path = paging.pages or found["pages"].path
        pages, read = count_at(last, path) or 0, audit.pages
        if read < pages:
            raise UnsoundPagesError(
                f"The paging ended at {last.request!r}, which is empty, though {path} is {pages}.",
                next_step=f'Give the paging pages="{path}" to read on. If the sign is false, set more=False.',
            )
        if read == pages > 1 and paging.start == 1:
            zero = self.session.send(
                first.set(paging.param, 0, paging.into), _NO_SUCH_PAGE, format=self.stream.format
            )
            if not zero.ignored and self._is_unread(zero, audit):
                raise UnsoundPagesError(
                    f"The API numbers its pages from 0, so the records of {zero.request!r} were left out.",
                    next_step="Give the paging start=0.",
                )

    def _is_unread(self, page: Page, audit: Audit) -> bool:
        try:
            self.selector.select(page)
        except SourceError:  # a refusal inside a 200
            return False
        return bool(page.count) and hashlib.sha1(page.array).digest() not in audit.seen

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
        """The keys as they arrived, before `where`. For one that `add` makes, the whole record stands in."""
        stream, batch = self.stream, page.batch
        if not (stream.key and page.count):
            return b""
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
