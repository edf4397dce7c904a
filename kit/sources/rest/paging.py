"""`kit.paging`: how an API gives its next page. A paginator holds no state.

Your own needs one method, `next_request(sent, page)`, which gives the next request or None.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kit.project.errors import ConfigError, SourceError
from kit.sources.calls import checked
from kit.sources.rest.messages import PLACES, Page, Request

__all__ = ["link", "link_header", "offset", "page", "token"]


@dataclass(frozen=True, kw_only=True)
class Paging:
    param: str = ""
    size_param: str | None = None
    size: int | None = None
    total: Any = None  # the path to the count of all records
    more: Any = None  # the path to a flag that is false on the last page
    into: str = "query"

    def __post_init__(self) -> None:
        if self.into not in PLACES:
            raise ConfigError(f"`into` is one of {', '.join(PLACES)}, not {self.into!r}.")
        if self.size_param and not self.size:
            raise ConfigError("`size_param` needs a `size`.")

    def first_request(self, request: Request) -> Request:
        if not self.size_param:
            return request
        in_query = self.into == "path" and f"{{{self.size_param}}}" not in request.url
        return request.set(self.size_param, self.size, "query" if in_query else self.into)

    def says_more(self, page: Page) -> bool | None:
        if self.more is None:
            return None
        if (flag := page.get(self.more)) is None and page.count:
            raise SourceError(f"{page!r} with nothing at {self.more}.", next_step="Correct `more`.")
        return flag not in (None, False, "false", "0", "")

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


def next_in_header(page: Page) -> str | None:
    for target, options in re.findall(r"<([^<>]*)>([^<]*)", page.headers.get("Link", "")):
        if re.search(r'(?i)\brel\s*=\s*(?:"[^"]*?\b)?next\b(?!-)', options):
            return target
    return None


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
        if more is None and self.total is not None and not self.by_records:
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
    into: str = "query",
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    more: Any = None,
) -> Token:
    """Send back a value from the body, from a header ("header:Name") or from the last record ("last:id")."""
    return Token(path=path, param=param, into=into, size_param=size_param, size=size, total=total, more=more)


@checked
def offset(
    param: str = "offset",
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    *,
    start: int = 0,
    into: str = "query",
    more: Any = None,
) -> Counting:
    """Send the number of records received so far."""
    return Counting(
        param=param, size_param=size_param, size=size, total=total, start=start, into=into, more=more,
        by_records=True,
    )  # fmt: skip


@checked
def page(
    param: str = "page",
    start: int = 1,
    size_param: str | None = None,
    size: int | None = None,
    total: Any = None,
    *,
    pages: Any = None,
    into: str = "query",
    more: Any = None,
) -> Counting:
    """Send page numbers."""
    return Counting(
        param=param, size_param=size_param, size=size, total=total, start=start, into=into, more=more,
        by_records=False, pages=pages,
    )  # fmt: skip


@checked
def link(path: Any, *, total: Any = None, more: Any = None, keep_params: bool = True) -> Link:
    """Follow a URL in the body."""
    return Link(path=path, total=total, more=more, keep_params=keep_params)


@checked
def link_header(*, total: Any = None, keep_params: bool = True) -> Link:
    """Follow the Link header's `rel="next"`."""
    return Link(total=total, keep_params=keep_params)
