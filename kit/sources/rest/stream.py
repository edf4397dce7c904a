"""A stream: one endpoint, declared. It holds no state, so it can be loaded and previewed again."""

import dis
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING, Any
from urllib.parse import urljoin, urlsplit

from kit.display.blocks import Block, Grid, Shown
from kit.project.credentials import register_sent
from kit.project.errors import ConfigError
from kit.project.secrets import reveal
from kit.project.system import collector_paused
from kit.sources import paths
from kit.sources.base import Extract, Reading, Source
from kit.sources.cursor import points
from kit.sources.cursor.fingerprint import describe
from kit.sources.cursor.options import Cursor
from kit.sources.cursor.windows import Window
from kit.sources.naming import label, labels
from kit.sources.rest import template
from kit.sources.rest.client import Client, Judge, lasting, query_of
from kit.sources.rest.formats import FORMATS
from kit.sources.rest.job import Job
from kit.sources.rest.messages import Request, same_site, segment
from kit.sources.rest.paging import Paging
from kit.sources.rest.selection import meta_paths
from kit.values.times import EPOCH

if TYPE_CHECKING:
    from kit.sources.preview import Preview

# Any other value in a path is escaped, so that it cannot lead the request elsewhere.
_LINK = re.compile(r"(?i)\{parent\.[^{}]*(url|uri|link|href|self)\}")


@dataclass(eq=False, repr=False)
class Stream(Shown, Source):
    client: Client
    path: str
    records: paths.JsonPath | None = None
    key: Any = None
    params: Any = None
    method: str | None = None
    body: Any = None
    paging: Any = None
    cursor: Cursor | None = None
    parent: Any = None
    meta: Any = None
    where: Callable[[Any], Any] | None = None
    add: Any = None
    drop: Any = None
    rename: Any = None
    types: Any = None
    ignore: Any = ()
    headers: Any = None
    form: Any = None
    format: str | None = None
    optional: bool = False
    parent_where: Callable[[Any], Any] | None = None
    on_response: Judge | None = None
    on_schema_change: str | None = None
    job: Job | None = None

    def __post_init__(self) -> None:
        self.path, _, query = reveal(str(self.path)).partition("?")
        self.params = query_of(query) | reveal(dict(self.params or {}))
        self.headers, self.add = reveal(dict(self.headers or {})), dict(self.add or {})
        self.body = reveal(self.body if self.form is None else dict(self.form))
        register_sent(self.sent)
        register_sent(self.headers, unless_harmless=True)
        in_body = "body" in (getattr(self.paging, "into", None), getattr(self.cursor, "into", None))
        self.method = (self.method or ("POST" if in_body or self.body is not None else "GET")).upper()
        self.ignore = [self.ignore] if isinstance(self.ignore, int) else list(self.ignore or ())
        self.rename = dict(self.rename or {})
        self.key = list(map(self.renamed, labels(self.key)))
        self.types = {self.renamed(label(name)): type_ for name, type_ in (self.types or {}).items()}
        if isinstance(self.parent, Iterator):
            self.parent = list(self.parent)
        for name in ("meta", "drop"):
            if not isinstance(getattr(self, name), Iterable | None):
                raise ConfigError(f"`{name}` takes a path, or a list of paths.")
        meta_paths(self.meta)
        for cause in self._faults():
            raise ConfigError(f"The stream {self.path} {cause}.")

    def _faults(self) -> Iterator[str]:
        paging, cursor, used = self.paging, self.cursor, [self.sent, self.add]
        if paging and not hasattr(paging, "next_request"):
            yield "needs `paging` from kit.paging, or with next_request()"
        if not isinstance(cursor, Cursor | None):
            yield "needs a `cursor` made by kit.cursor(...)"
        for name in ("where", "parent_where", "on_response"):
            if not (getattr(self, name) is None or callable(getattr(self, name))):
                yield f"needs a function as `{name}`"
        if not all(isinstance(status, int) for status in self.ignore):
            yield "needs a list of statuses, such as [404], as `ignore`"
        if self.format not in (None, *FORMATS):
            yield f"needs one of {', '.join(FORMATS)} as `format`"
        if self.on_schema_change not in (None, "evolve", "fail"):
            yield "needs evolve or fail as `on_schema_change`"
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

    def request(self, lookup: template.Lookup) -> Request:
        params, headers, body = template.fill([self.params, self.headers, self.body], lookup)
        link = _LINK.match(self.path)
        path = template.fill(self.path[link.end() if link else 0 :], lookup, segment)
        if link:
            path = urljoin(self.client.base_url, str(template.fill(link[0], lookup))) + path
            if not same_site(self.client.base_url, path):
                return self.paged(Request("GET", path))
        form = self.form is not None
        request = self.client.request(
            str(self.method), path, params=params, headers=headers, body=body, form=form
        )
        if cursor := self.cursor:
            for param, bound in ((cursor.param, "start"), (cursor.end_param, "end")):
                if param and (value := lookup("window", bound, None)) is not None:
                    request = request.set(param, value, cursor.into)
        return request if self.job else self.paged(request)

    def paged(self, request: Request) -> Request:
        return self.paging.first_request(request) if hasattr(self.paging, "first_request") else request

    def definition(self) -> dict[str, str]:
        """What decides which records the stream gives."""
        url, cursor = urlsplit(lasting(self.client.request("GET", self.path).url)), self.cursor
        return describe(
            host=url.netloc,
            path=url.path,
            params={**self.client.params, **self.params},
            body=self.body,
            records=".".join(paths.keys(self.records)) or None,
            paging=self.paging and _way_onward(self.paging),
            where=code_of(self.where),
            parent_where=code_of(self.parent_where),
            cursor=cursor and [label(cursor.field or ""), cursor.param],
            parent=self.parent.definition() if isinstance(self.parent, Stream) else None,
        )

    def read(self, reading: Reading) -> Extract:
        with collector_paused():
            from kit.sources.rest.load import load

        return load(self, reading)

    def preview(self, rows: int = 5) -> "Preview":
        """Fetch the first page, and show the requests, the response, some rows and their types."""
        from kit.sources.rest.preview import preview

        return preview(self, rows)

    @property
    def title(self) -> str:
        return f"{self.method} {self.client.request('GET', self.path).url}"

    def blocks(self) -> Iterable[Block]:
        yield f"Stream {self.title}"
        cursor = self.cursor
        settings = {
            "records": ".".join(paths.keys(self.records)),
            "key": ", ".join(self.key),
            "paging": self.paging and type(self.paging).__name__.lower(),
            "cursor": cursor
            and f"{cursor.field or 'windows'} from {points.save(cursor.start) or 'the beginning'}",
            "parent": self.parent.title if isinstance(self.parent, Stream) else ", ".join(self.parent_fields),
        }
        yield Grid(("setting", "value"), [pair for pair in settings.items() if pair[1]])


def _way_onward(paging: Any) -> Any:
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


def code_of(function: Any) -> list[str] | None:
    """The names, constants and comparisons in a function, which stay the same across Python versions."""
    code = function if isinstance(function, CodeType) else getattr(function, "__code__", None)
    if code is None:
        return None if function is None else [type(function).__name__]
    words = set(code.co_names) | set(code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words.update(code_of(constant) or ())
        elif constant is not None:
            words.update(map(repr, constant) if isinstance(constant, frozenset) else [repr(constant)])
    tests = ("COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_NOT")
    words.update(
        one.argval if one.opname == "COMPARE_OP" else f"{one.opname}:{one.arg}"
        for one in dis.get_instructions(code)
        if one.opname in tests
    )
    return sorted(words)
