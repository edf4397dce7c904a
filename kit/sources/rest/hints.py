"""What a page suggests about its records, paging, key and cursor. Hints are shown, never acted on."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from kit.sources import paths
from kit.sources.batch import Batch
from kit.sources.cursor import points
from kit.sources.rest.messages import Page, exact
from kit.sources.rest.paging import next_in_header
from kit.values.names import snake_case

if TYPE_CHECKING:
    from kit.sources.rest.stream import Stream

_NEXT = r"(.*_)?(next(_(page|link|url|uri|cursor|token|page_token|page_url|records_url|offset))?|end_cursor)"


def outline(inside: dict[str, Raw], above: paths.Keys = ()) -> Iterator[tuple[paths.Keys, Raw]]:
    """The arrays and plain values of a response, through three levels of objects."""
    for key, value in inside.items():
        if paths.opening(value) == b"{" and len(above) < 3:
            yield from outline(paths.members(value), (*above, key))
        else:
            yield (*above, key), value


def envelope(page: Page) -> list[tuple[paths.Keys, Raw]]:
    return list(outline(page.members)) if paths.opening(page.document) == b"{" else []


def next_page(page: Page, stream: "Stream") -> str | None:
    if next_in_header(page):
        return "paging=kit.paging.link_header()"
    around = [(".".join(path), value) for path, value in envelope(page) if paths.opening(value) not in b"[{"]
    plain = {path: exact(value) for path, value in around}
    ended = any(
        re.search(r"has_(more|next)", snake_case(path)) and not value for path, value in plain.items()
    )
    for path, value in plain.items() if not ended else ():
        name = snake_case(path).removesuffix("_href")
        if value and value is not True and (re.fullmatch(_NEXT, name) or name.endswith("next_after")):
            is_link = isinstance(value, str) and re.match(r"https?://|[/?]", value)
            return (
                f'paging=kit.paging.link("{path}")'
                if is_link
                else f'paging=kit.paging.token("{path}", param=...)'
            )
    for path, value in plain.items() if stream.records and not ended else ():
        if re.fullmatch(r"(.*_)?has_more", snake_case(path)) and value is True:
            return f'paging=kit.paging.token("last:id", param=..., more="{path}")'
        counts = re.fullmatch(
            r"((meta|pagination|paging)_)?(count|total(_count|_results|_items)?)", snake_case(path)
        )
        if counts and isinstance(value, int) and value > page.count:
            return f'paging=kit.paging.offset(total="{path}")'
    return None


def records(page: Page) -> str | None:
    lists = [
        (len(value), path) for path, value in envelope(page) if re.match(rb"\[\s*\{", bytes(value)[:200])
    ]
    return f'records="{".".join(max(lists)[1])}"' if lists else None


def key(batch: Batch) -> str | None:
    for field in sorted(batch.columns, key=len):
        if re.fullmatch(r"(.*_)?(id|uuid|key|code)", snake_case(field)):
            values = set(map(bytes, batch.raw(field)))
            if len(values) == batch.count and b"null" not in values:
                return f'key="{field}"'
    return None


def cursor(batch: Batch) -> str | None:
    for words in ("updated|modified|changed", "created|time|date"):
        for field in batch.columns:
            if re.search(words, snake_case(field)) and _is_time(json.loads(batch.array(field))[0]):
                return f'cursor=kit.cursor("{field}", param=...)'
    return None


def _is_time(value: Any) -> bool:
    with suppress(ValueError):
        return isinstance(found := points.point(value), datetime) or found > 10**9
    return False
