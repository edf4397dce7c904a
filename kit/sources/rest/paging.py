"""`kit.paging`: how an API gives its next page. A paginator holds no state.

Your own needs one method, `next_request(sent, page)`, which gives the next request or None.
A request has `set(name, value, into="query")`, `get(name, into)` and `follow(link, page)`. A page has
`status`, `headers`, `url`, `content`, `body`, `get(path)`, `records` and `count`; `on_response` sees it before
its records are found. An optional `first_request(request)` changes the first request.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from kit.project.errors import ConfigError, SourceError
from kit.sources.calls import checked
from kit.sources.rest.messages import Page, Request
from kit.sources.rest.signs import next_in_header

__all__ = ["link", "link_header", "offset", "page", "token"]

Into = Annotated[Literal["query", "header", "body", "path"], Meta(description="query, header, body or path")]


@dataclass(frozen=True, kw_only=True)
class Paging:
    param: str = ""
    size_param: str | None = None
    size: int | None = None
    total: Any = None  # the path to the count of all records; None looks for one, and False does not
    more: Any = None  # the path to a flag that is false on the last page; None and False likewise
    into: str = "query"

    def __post_init__(self) -> None:
        if self.size_param and not self.size:
            raise ConfigError("`size_param` needs a `size`.")

    def first_request(self, request: Request) -> Request:
        if not self.size_param:
            return request
        in_query = self.into == "path" and f"{{{self.size_param}}}" not in request.url
        return request.set(self.size_param, self.size, "query" if in_query else self.into)

    def says_more(self, page: Page) -> bool | None:
        if not self.more:
            return None
        if (flag := page.get(self.more)) is None and page.count:
            raise SourceError(f"{page!r} with nothing at {self.more}.", next_step="Correct `more`.")
        return str(flag).lower() not in ("none", "false", "0", "")

    def onward(self, page: Page, found: Any) -> bool:
        """Whether a token or link leads on. 0 is a token like any other."""
        more, present = self.says_more(page), found not in (None, "") and found is not False
        if more and not present:
            raise SourceError(
                f"{page!r} and says that there is more, but gives no way to it.",
                next_step="Correct the path in `paging`.",
            )
        return present and more is not False


@dataclass(frozen=True, kw_only=True)
class Token(Paging):
    path: Any

    def first_request(self, request: Request) -> Request:
        request = super().first_request(request)
        return request.set(self.param, "", "path") if self.into == "path" else request

    def next_request(self, sent: Request, page: Page) -> Request | None:
        found = page.get(self.path)
        return sent.set(self.param, found, self.into) if self.onward(page, found) else None


@dataclass(frozen=True, kw_only=True)
class Link(Paging):
    path: Any = None  # None for the Link header
    keep_params: bool = True

    def next_request(self, sent: Request, page: Page) -> Request | None:
        found = next_in_header(page) if self.path is None else page.get(self.path)
        return sent.follow(str(found), page, self.keep_params) if self.onward(page, found) else None


@dataclass(frozen=True, kw_only=True)
class Counting(Paging):
    """It ends on an empty page or at the total, never on a short page."""

    start: int
    by_records: bool
    pages: Any = None  # the path to the count of pages

    def first_request(self, request: Request) -> Request:
        return super().first_request(request).set(self.param, self.start, self.into)

    def next_request(self, sent: Request, page: Page) -> Request | None:
        following = sent.get(self.param, self.into) + (page.count if self.by_records else 1)
        more = self.says_more(page)
        if self.pages is not None and (pages := count_at(page, self.pages)) is not None:
            more = following - self.start < pages
        if more is None and self.total and not self.by_records:
            more = page.count > 0 or following - self.start < self._most_pages(page)
        onward = page.count > 0 if more is None else more
        return sent.set(self.param, following, self.into) if onward else None

    def _most_pages(self, page: Page) -> int:
        return -(-(count_at(page, self.total) or 0) // self.size) if self.size else 0

    def likely(self, upcoming: Request, page: Page, left: int) -> Iterator[Request]:
        """`upcoming` and the requests after it, if the `left` records come in pages as full as this one."""
        at = upcoming.get(self.param, self.into)
        for number in range(-(-left // page.count)):
            yield upcoming.set(self.param, at + number * (page.count if self.by_records else 1), self.into)


def count_at(page: Page, path: Any) -> int | None:
    found = page.get(path)
    if found is None or re.fullmatch(r"\d{1,18}(\.0*)?", str(found)):
        return found and int(float(found))
    raise SourceError(f"{page!r} with no count at {path}.", next_step="Correct `paging`.")


@checked
def token(
    path: Any,
    param: str,
    *,
    into: Into = "query",
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    more: Any = None,
) -> Token:
    """Send back a token from each page, until it is missing, null or empty.

    Args:
        path: The token's path in the body, "header:Name", or "last:id" for a field of the last record.
        param: The parameter that carries the token.
        into: Where it goes: "query", "header", "body" (`param` is then a dotted path) or "path" (as {param}).
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        total: The path to the count of all records. False leaves a count in the response unchecked.
        more: The path to a flag such as `has_more`. False leaves signs of more pages unchecked.

    Example:
        kit.paging.token("meta.next", param="after")
    """
    return Token(**locals())


@checked
def offset(
    param: str = "offset",
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    *,
    start: int = 0,
    into: Into = "query",
    more: Any = None,
) -> Counting:
    """Send the number of records received so far, until the total or an empty page.

    Without `total`, each page starts one record early, to show that no record was skipped.

    Args:
        param: The parameter that carries the offset.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        total: The path to the count of all records. False leaves a count in the response unchecked.
        start: The first record's offset.
        into: Where it goes: "query", "header", "body" (`param` is then a dotted path) or "path" (as {param}).
        more: The path to a flag such as `has_more`. False leaves signs of more pages, and skipped
            records, unchecked.

    Example:
        kit.paging.offset(size_param="limit", size=500, total="count")
    """
    return Counting(**locals(), by_records=True)


@checked
def page(
    param: str = "page",
    start: int = 1,
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    *,
    pages: Any = None,
    into: Into = "query",
    more: Any = None,
) -> Counting:
    """Send page numbers, until the total, the count of pages or an empty page.

    Args:
        param: The parameter that carries the number.
        start: The first page's number.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        total: The path to the count of all records. False leaves a count in the response unchecked.
        pages: The path to the count of pages.
        into: Where it goes: "query", "header", "body" (`param` is then a dotted path) or "path" (as {param}).
        more: The path to a flag such as `has_more`. False leaves signs of more pages, a page 0 and
            skipped records unchecked.

    Example:
        kit.paging.page(size_param="per_page", size=100, pages="header:X-Total-Pages")
    """
    return Counting(**locals(), by_records=False)


@checked
def link(path: Any, *, total: Any = None, more: Any = None, keep_params: bool = True) -> Link:
    """Follow a URL in each page's body, until there is none.

    Args:
        path: The URL's path in the body.
        total: The path to the count of all records. False leaves a count in the response unchecked.
        more: The path to a flag such as `has_more`. False leaves signs of more pages unchecked.
        keep_params: Send again the parameters that the link lacks.

    Example:
        kit.paging.link("links.next")
    """
    return Link(**locals())


@checked
def link_header(*, total: Any = None, more: Any = None, keep_params: bool = True) -> Link:
    """Follow the Link header's `rel="next"`, until there is none.

    Args:
        total: The path to the count of all records. False leaves a count in the response unchecked.
        more: The path to a flag such as `has_more`. False leaves signs of more pages unchecked.
        keep_params: Send again the parameters that the link lacks.

    Example:
        kit.paging.link_header()
    """
    return Link(**locals())
