"""What a response says around its records: that there are more, how many there are, or that it failed."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Raw

from kit.sources import paths
from kit.sources.rest.messages import Page, exact, query_of
from kit.values.names import snake_case

DEPTH = 3  # of the objects that are searched beside the records path


class Sign(NamedTuple):
    path: str  # as `Page.get` takes it
    value: Any


def is_error(value: Any) -> bool:
    """Whether the value of a field such as `error` reports one."""
    if isinstance(value, dict):
        return any(map(is_error, value.values()))
    return bool(value) and str(value).lower() not in (
        "0",
        "200",
        "false",
        "none",
        "ok",
        "success",
        "no error",
    )


def _one_of(*words: str) -> Callable[[Any], bool]:
    return lambda value: str(value).lower() in words


def _matches(pattern: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str | int) and bool(re.fullmatch(pattern, str(value)))


_is_token = _matches(r"(?i)(?!(0|-1|true|false|null|none)$).+")
_ANY, _PAGING = r"(\w*_)?", r"(\w*(meta|metadata|pagination|paging|pager|pages?|info|links?|wp)_)?"
_FLAG = rf"{_ANY}(has_(more|next)\w*|more_(results|items|records|pages|data)\w*)|{_PAGING}more"
_LAST = rf"{_PAGING}(is_)?last(_page)?|{_ANY}end_of_stream"
_NEXT = (
    rf"({_PAGING}next|{_ANY}next(_(page|link|url|uri|cursor|token|records|offset|marker|after|key))+)(_href)?"
    rf"|{_ANY}continuation(_token)?|{_PAGING}continue"
)
_TOTAL = (
    r"count|total(_?(count|results|items|records|elements|entries|rows|size|hits))?|total_value|odata_count"
)
# Each kind of sign, the names that it goes by in snake case, and the values that make it one.
_SIGNS: list[tuple[str, str, Callable[[Any], bool]]] = [
    (
        "more",
        rf"{_FLAG}|{_PAGING}(is_)?truncated|incomplete_results|exceeded_transfer_limit",
        _one_of("true", "1"),
    ),
    ("more", _LAST, _one_of("false")),
    ("more", _NEXT, _one_of("true")),
    ("end", _FLAG, _one_of("false", "0")),
    ("end", _LAST, _one_of("true")),
    ("next", _NEXT, _is_token),
    ("next", "last_evaluated_key", bool),
    ("no next", _NEXT, lambda value: not value),
    ("cursor", rf"{_ANY}end_cursor", _is_token),
    ("cursor", rf"{_PAGING}(cursor|after|offset)", _matches(r"(?!\d{4}-\d\d)(?=.*[A-Za-z]).{7,}")),
    ("pages", rf"{_PAGING}((total|num|nb)_?pages|pages|page_count|last_page)", _matches(r"[2-9]|[1-9]\d+")),
    ("total", rf"{_PAGING}({_TOTAL})", _matches(r"\d{1,18}")),
    ("error", r"(meta_)?errors?(_message|_msg|_code)?|err_?(code|no)|fault", is_error),
    ("error", r"timed_out|_shards_failed", _matches(r"True|[1-9]\d*")),  # Elasticsearch's partial results
    ("failure code", r"(meta_)?(status|(status_)?code)", _matches(r"(?!404)[45]\d\d")),
    ("error", r"(meta_)?(ok|success)", _one_of("false")),
    ("error", r"(meta_)?(status|stat|result)", _one_of("error", "fail", "failed", "failure")),
]
_ERROR_FIELDS = re.compile(
    r"errors?(_\w+)?|message|code|status\w*|stat|ok|success|details?|request_id|data|extensions"
)
_SIZE = re.compile(r"(page_)?(limit|size)|per_page|max_results|top")


@lru_cache(maxsize=4096)
def candidates(*keys: str) -> list[tuple[str, Callable[[Any], bool]]]:
    """The kinds of sign that a field with this path can be, each with the test of its value."""
    name = "_".join(snake_case(key) for key in keys if not key.isdecimal()).removeprefix("x_")
    return [(kind, test) for kind, names, test in _SIGNS if re.fullmatch(names, name)]


def outline(inside: dict[str, Raw], above: paths.Keys = ()) -> Iterator[tuple[paths.Keys, Raw]]:
    """Each value with its path, through DEPTH levels of objects. One with an `id` is data, and stays shut."""
    for key, value in inside.items():
        yield (*above, key), value
        if (
            paths.opening(value) == b"{"
            and len(above) < DEPTH
            and "id" not in (inner := paths.members(value))
        ):
            yield from outline(inner, (*above, key))


def find(page: Page, records: paths.Keys) -> dict[str, Sign]:
    """The first sign of each kind, in the body and then in the headers."""
    found: dict[str, Sign] = {}
    for kind, sign in (*_in_body(page, records), *_in_headers(page)):
        found.setdefault(kind, sign)
    if "failure code" in found and not page.count:  # beside records, 415 may be an area's or a product's code
        found.setdefault("error", found["failure code"])
    found.pop("failure code", None)
    return found


def _in_body(page: Page, records: paths.Keys) -> Iterator[tuple[str, Sign]]:
    if not records:  # the body is the record or the list of them, unless `records` was forgotten
        if paths.opening(page.document) == b"{" and "id" not in page.members:
            kinds = ["error"] * all(_ERROR_FIELDS.fullmatch(snake_case(key)) for key in page.members)
            if any(paths.opening(value) == b"[" for _, value in outline(page.members)):
                kinds += ["more", "end", "next"]
            yield from (pair for pair in _beside(page.members, ()) if pair[0] in kinds)
        return
    value, above, rest = page.document, tuple[str, ...](), records
    while rest and rest[0] != "*":
        inside = paths.members(value) if above else page.members
        key, rest = next(paths.step(inside, rest), ("", ()))
        for kind, sign in _beside({name: one for name, one in inside.items() if name != key}, above):
            # An order has a `total` and a `status` of its own, beside its lines.
            if "id" not in inside or (kind in ("more", "end", "next") and sign.path.split(".")[-1] != "next"):
                yield kind, sign
        value, above = inside.get(key, paths.NULL), (*above, key)


def _beside(inside: dict[str, Raw], above: paths.Keys) -> Iterator[tuple[str, Sign]]:
    for path, raw in outline(inside):
        if path[-1] in ("links", "_links", "link") and paths.opening(raw) == b"[":
            yield from _in_links(exact(raw), ".".join((*above, *path)))
        for kind, test in candidates(*path):
            if test(value := exact(raw)):
                yield kind, Sign(".".join((*above, *path)), value)


def _in_links(links: list[Any], path: str) -> Iterator[tuple[str, Sign]]:
    """A list such as [{"rel": "next", "href": ...}]."""
    for at, link in enumerate(links):
        if isinstance(link, dict) and "next" in (link.get("rel"), link.get("relation")):
            for name in ("href", "url"):
                if link.get(name):
                    yield "next", Sign(f"{path}.{at}.{name}", link[name])


def _in_headers(page: Page) -> Iterator[tuple[str, Sign]]:
    for name in page.headers:
        for kind, test in candidates(name):
            if kind != "error" and test(page.headers[name]):
                yield kind, Sign(f"header:{name}", page.headers[name])
    if link := next_in_header(page):
        yield "link", Sign("header:Link", link)
    if whole := re.search(r"/(\d{1,18})$", page.headers.get("Content-Range", "")):
        yield "total", Sign("header:Content-Range", whole[1])


def next_in_header(page: Page) -> str | None:
    for target, options in re.findall(r"<([^<>]*)>([^<]*)", page.headers.get("Link", "")):
        if re.search(r'(?i)\brel\s*=\s*(?:"[^"]*?\b)?next\b(?!-)', options):
            return target
    return None


def more_pages(page: Page, found: dict[str, Sign], received: int) -> tuple[str, str] | None:
    """For a read of this page alone: the sign of more in words, and the `paging` that would follow it."""
    if "link" in found:
        return "its Link header names a next page", "kit.paging.link_header()"
    if "end" in found:
        return None
    flag, total = found.get("more"), found.get("total")
    more = f', more="{flag.path}"' if flag else ""
    if sign := found.get("next") or found.get("cursor"):
        is_link = re.match(r"https?://|[/?]", str(sign.value))
        paging = f'link("{sign.path}"{more})' if is_link else f'token("{sign.path}", param=...{more})'
        return f"{sign.path} leads to another page", f"kit.paging.{paging}"
    if sign := found.get("pages"):
        return f"{sign.path} is {sign.value}", f'kit.paging.page(pages="{sign.path}")'
    if flag:
        return f"{flag.path} is {flag.value}", f'kit.paging.token("last:id", param=...{more})'
    if total and int(total.value) > received:
        return f"{total.path} is {total.value}", f'kit.paging.offset(total="{total.path}")'
    if not found and received > 1 and f"={received}" in page.url:
        for name, value in query_of(page.url.partition("?")[2]).items():
            if value == str(received) and _SIZE.fullmatch(snake_case(name)):
                return f"it is as full as {name}={value} allows", "kit.paging.offset(), or page()"
    return None
