"""A stream's settings, and the requests that they make."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from urllib.parse import urljoin, urlsplit

from kit.project.credentials import register_sent
from kit.project.errors import ConfigError
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.base import Duplicates
from kit.sources.cursor import points
from kit.sources.cursor.fingerprint import Fingerprint
from kit.sources.cursor.options import Cursor
from kit.sources.cursor.windows import Window
from kit.sources.naming import label, labels
from kit.sources.rest import template
from kit.sources.rest.client import Client, Judge, Session, without_local_port
from kit.sources.rest.messages import Request, query_of, same_site, segment
from kit.sources.rest.paging import Paging
from kit.sources.rest.selection import meta_paths
from kit.values.times import EPOCH

# Any other value in a path is escaped, so that it cannot lead the request elsewhere.
_LINK = re.compile(r"(?i)\{parent\.[^{}]*(url|uri|link|href|self)\}")


@dataclass(frozen=True)
class Job:
    poll: str | None
    status: Any
    done: list[str]
    failed: list[str]
    download: str
    every: float  # seconds, like the deadline
    deadline: float


@dataclass(eq=False, repr=False, kw_only=True)
class Endpoint:
    """The arguments of `Api.stream`. Its secrets stay masked, except in the copy that `revealed` gives."""

    client: Client
    path: str
    records: paths.JsonPath | None
    key: Any
    params: Any
    method: Any
    body: Any
    paging: Any
    cursor: Cursor | None
    parent: Any
    meta: Any
    where: Callable[[Any], Any] | None
    add: Any
    drop: Any
    rename: Any
    types: Any
    ignore: Any
    headers: Any
    form: Any
    format: str | None
    optional: bool
    parent_where: Callable[[Any], Any] | None
    on_response: Judge | None
    on_schema_change: str | None
    duplicates: Duplicates
    job: Job | None = None

    def __post_init__(self) -> None:
        self.path, self.body = str(self.path), self.body if self.form is None else dict(self.form)
        self.params, self.headers = dict(self.params or {}), dict(self.headers or {})
        self.add, self.rename = dict(self.add or {}), dict(self.rename or {})
        in_body = "body" in (getattr(self.paging, "into", None), getattr(self.cursor, "into", None))
        self.method = (self.method or ("POST" if in_body or self.body is not None else "GET")).upper()
        self.ignore = [self.ignore] if isinstance(self.ignore, int) else list(self.ignore or ())
        self.key = list(map(self.renamed, labels(self.key)))
        self.types = {self.renamed(label(name)): type_ for name, type_ in (self.types or {}).items()}
        if isinstance(self.parent, Iterator):
            self.parent = list(self.parent)
        meta_paths(self.meta)
        for cause in self.revealed(Session(self.client))._faults():
            raise ConfigError(f"The stream {self.path} {cause}.")

    def revealed(self, session: Session) -> "Endpoint":
        """A copy with the secrets of the session's target, and with the path's query among its `params`."""
        clear = copy(self)
        path, params, clear.headers, clear.body = session.reveal(self.sent)
        clear.path, _, query = path.partition("?")
        clear.params = query_of(query) | params
        register_sent(clear.sent)
        register_sent(clear.headers, unless_harmless=True)
        return clear

    def _faults(self) -> Iterator[str]:
        paging, cursor, used = self.paging, self.cursor, [self.sent, self.add]
        if paging and not hasattr(paging, "next_request"):
            yield "needs `paging` from kit.paging, or with next_request()"
        slots = {paging.param, paging.size_param} if getattr(paging, "into", None) == "path" else set()
        left = set(re.findall(r"\{([^{}]*)\}", template.PLACEHOLDER.sub("", self.path)))
        if left - slots and (not paging or hasattr(paging, "into")):
            yield "has a placeholder that is not {parent.field} or {window.start}"
        if slots and paging.param not in left and not self.job:
            yield "needs its paging's {param} in the path"
        if (windows := set(template.names(used, "window"))) - {"start", "end"}:
            yield "can use {window.start} and {window.end}, and no other part of a window"
        if windows and not cursor:
            yield "uses a window, so it needs a `cursor`"
        if template.names(self.sent, "record") or template.names(used, "job"):
            yield "uses a value that it cannot know"
        if self.parent is None and template.names(used, "parent"):
            yield "uses {parent...}, so it needs a `parent`"
        if self.parent is not None and not self.parent_fields:
            yield "has a `parent`, but its request uses no {parent.field}"
        if cursor and cursor.start is None and "start" in template.names(self.sent, "window"):
            yield "uses {window.start}, so its cursor needs a `start`"
        if cursor and cursor.step and not self.sends("start"):
            yield "has a `step`, so it must send `param` or {window.start}"
        if cursor and self.parent is not None and not (self.key or cursor.step):
            yield "is a child with a cursor, so it needs a `key` or a `step`"

    def renamed(self, name: str) -> str:
        """A field's name, or a path that starts with one, after `rename`."""
        head, dot, rest = name.partition(".")
        return self.rename.get(name) or self.rename.get(head, head) + dot + rest

    @property
    def sent(self) -> list[Any]:
        return [self.path, self.params, self.headers, self.body]

    @cached_property
    def parent_fields(self) -> list[str]:
        return template.names(self.sent, "parent")

    def sends(self, bound: str) -> bool:
        param = self.cursor and (self.cursor.param if bound == "start" else self.cursor.end_param)
        return bool(param) or bound in template.names(self.sent, "window")

    def lookup(
        self, window: Window | None, parent: Mapping[str, Any], now: datetime, like: Any
    ) -> template.Lookup:
        def value(scope: str, name: str, spec: str | None) -> Any:
            if scope == "parent":
                return template.formatted(parent[name], spec)
            assert window and self.cursor
            bound = _sent_bound(self.cursor, window, name, now, like)
            return template.formatted(bound, spec) if spec else points.spell(bound, self.cursor.format, like)

        return value

    def request(self, session: Session, lookup: template.Lookup) -> Request:
        params, headers, body = template.fill([self.params, self.headers, self.body], lookup)
        link = _LINK.match(self.path)
        path = template.fill(self.path[link.end() if link else 0 :], lookup, segment)
        if link:
            path = urljoin(session.base_url, str(template.fill(link[0], lookup))) + path
            if not same_site(session.base_url, path):
                return self.paged(Request("GET", path))
        form = self.form is not None
        request = session.request(self.method, path, params=params, headers=headers, body=body, form=form)
        if cursor := self.cursor:
            for param, bound in ((cursor.param, "start"), (cursor.end_param, "end")):
                if param and (value := lookup("window", bound, None)) is not None:
                    request = request.set(param, value, cursor.into)
        return request if self.job else self.paged(request)

    def paged(self, request: Request) -> Request:
        return self.paging.first_request(request) if hasattr(self.paging, "first_request") else request

    def fingerprint(self, session: Session) -> Fingerprint:
        """What decides which records the stream gives."""
        request, cursor = session.request("GET", session.reveal(self.path)), self.cursor
        url, parent = urlsplit(without_local_port(request.url)), self.parent
        in_address = session.masked({**session.params, **request.params}, self.path)
        return Fingerprint(
            host=url.netloc,
            path=session.masked(url.path, self.path),
            params=in_address
            | {n: v for n, v in self.client.params.items() if n not in request.params}
            | self.params,
            body=self.body,
            records=".".join(paths.keys(self.records)) or None,
            paging=_paging_settings(self.paging) if self.paging else None,
            where=self.where,
            parent_where=self.parent_where,
            cursor=cursor and [label(cursor.field or ""), cursor.param],
            parent=parent.fingerprint(Session(parent.client, session.place))
            if isinstance(parent, Endpoint)
            else None,
        )

    def title(self, session: Session) -> str:
        return scrub(f"{self.method} {session.request('GET', session.reveal(self.path)).url}")


def _paging_settings(paging: Any) -> Any:
    """With other paging, the cursor may have passed pages that were never read. Their size does not matter."""
    if not isinstance(paging, Paging):
        return type(paging).__name__
    return {name: value for name, value in vars(paging).items() if value and not name.startswith("size")}


def _sent_bound(cursor: Cursor, window: Window, name: str, now: datetime, like: Any) -> Any:
    """Where the API speaks in days, the bounds widen to whole ones. With a granularity, the end is the
    last value inside the window, for an API whose end is inclusive."""
    in_days, day = points.is_day(like) and not cursor.format, timedelta(days=1)
    if name == "start":
        return window.start - (window.start - EPOCH) % day if in_days and window.start else window.start
    end = window.end
    if end is None and (isinstance(window.start, datetime | None) or cursor.format):
        end = now
    if in_days and end == now:
        end += (EPOCH - end) % day
    if end is None or not cursor.granularity:
        return end
    origin = EPOCH if isinstance(end, datetime) else 0
    return end - ((end - origin) % cursor.granularity or cursor.granularity)
