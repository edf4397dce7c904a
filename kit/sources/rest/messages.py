"""A request, and the page that answers it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import Any
from urllib.parse import parse_qs, quote, unquote_plus, urlencode, urljoin, urlsplit

import msgspec
from msgspec import Raw

from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import MASK, scrub
from kit.sources import paths
from kit.sources.batch import Batch
from kit.sources.rest import formats

_ENCODER = msgspec.json.Encoder(decimal_format="number")
exact = msgspec.json.Decoder(float_hook=Decimal).decode


def text(value: Any) -> str:
    """A value as it goes in a URL or a header."""
    if isinstance(value, bool | dict | list):
        return msgspec.json.encode(value).decode()
    return value.isoformat() if isinstance(value, date) else str(value)


def to_body(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value)
    except TypeError as error:
        raise ConfigError(f"A request's body is not JSON: {error}.") from None


def segment(value: Any) -> str:
    """A value inside a path, where it cannot lead anywhere else."""
    if text(value) in (".", ".."):
        raise SourceError(f"The value {value!r} cannot be part of a request's path.")
    return quote(text(value), safe=":@,")


def encoded(params: Mapping[str, Any]) -> str:
    listed = {name: value if isinstance(value, list | tuple) else [value] for name, value in params.items()}
    pairs = [(name, text(one)) for name, values in listed.items() for one in values if one is not None]
    return urlencode(pairs, quote_via=quote, safe="$,:")


def query_of(query: str) -> dict[str, Any]:
    listed = parse_qs(query, keep_blank_values=True)
    return {name: values if values[1:] else values[0] for name, values in listed.items()}


def same_site(home: str, url: str) -> bool:
    """Whether credentials for `home` may go to `url`: the same scheme, host and port, or its HTTPS side."""
    (scheme, host), (other_scheme, other_host) = _site(home), _site(url)
    return host == other_host and other_scheme in (scheme, "https")


def _site(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: str  # a parameter in its query wins over one in `params`
    params: Mapping[str, Any] = field(default_factory=dict)
    headers: Mapping[str, Any] = field(default_factory=dict)
    body: Any = None  # JSON, unless it is text or bytes
    form: bool = False  # send `body` form-encoded
    slots: Mapping[str, Any] = field(default_factory=dict)  # for each {name} left in `url`

    def set(self, name: str, value: Any, into: str = "query") -> "Request":
        """This request with a value in its query, headers, body (`name` is a dotted path) or path."""
        if into == "body":
            return replace(self, body=_with(self.body, (name,) if self.form else paths.keys(name), value))
        part = {"query": "params", "header": "headers", "path": "slots"}[into]
        changed: dict[str, Any] = {part: {**getattr(self, part), name: value}}
        return replace(self, **changed)

    def get(self, name: str, into: str = "query") -> Any:
        if into != "body":
            return {"query": self.params, "header": self.headers, "path": self.slots}[into].get(name)
        found = self.body
        for key in (name,) if self.form else paths.keys(name):
            found = found.get(key) if isinstance(found, Mapping) else None
        return found

    def address(self, defaults: Mapping[str, Any] | None = None) -> str:
        url = self.url
        for name, value in self.slots.items():
            url = url.replace(f"{{{name}}}", segment(value))
        written = query_of(url.partition("?")[2])
        query = encoded({n: v for n, v in {**(defaults or {}), **self.params}.items() if n not in written})
        return url + ("&" if "?" in url else "?") + query if query else url

    def follow(self, link: str, page: "Page", keep_params: bool = True) -> "Request":
        """The request for a link on a page. Nothing of this request's goes to another host."""
        try:
            target = urlsplit(urljoin(page.url, link))._replace(fragment="")
        except ValueError:
            raise SourceError(f"{self!r} gave a link that is no URL: {link[:200]!r}.") from None
        home = same_site(self.url, target.geturl())
        sent, linked = query_of(urlsplit(page.url).query), query_of(target.query)
        # A secret that the link echoes is taken out. On its own host, the settings that sent it add it
        # again; one that came from an earlier link has no such setting, and must stay.
        stays = query_of(urlsplit(page.request.url).query) if home else {}
        echoed = {n for n, v in linked.items() if n not in stays and sent.get(n) == v and scrub(v) != v}
        pairs = [one for one in target.query.split("&") if unquote_plus(one.partition("=")[0]) not in echoed]
        url = target._replace(query="&".join(pairs)).geturl()
        if not home:
            return Request("GET", url)
        kept = {n: v for n, v in self.params.items() if keep_params or MASK in scrub(text(v))}
        return replace(self, url=url, params=kept)

    def digest(self) -> bytes:
        return hashlib.sha1(scrub(repr((self.address(), self.headers, self.body))).encode()).digest()

    def __repr__(self) -> str:
        return scrub(f"{self.method} {self.address()}")


def _with(body: Any, path: paths.Keys, value: Any) -> Any:
    if not isinstance(body, Mapping | None):
        raise ConfigError('into="body" needs a body that is a dict.')
    inside = body or {}
    return {**inside, path[0]: _with(inside.get(path[0]), path[1:], value) if path[1:] else value}


@dataclass(repr=False)
class Page:
    """A response. Paginators and `on_response` get one."""

    request: Request
    url: str  # after redirects
    status: int
    headers: Mapping[str, str]  # names in any case
    content: bytes
    encoding: str | None = None  # the codec that the response names
    format: str | None = None
    verdict: str | None = None  # "ignore" or "accept", where the stream's `ignore` or `on_response` said so
    redirects: tuple[int, ...] = ()  # the statuses that led here
    # Once its records have been found: them as a JSON array, and as columns.
    array: bytes | Raw = b"[]"
    batch: Batch = field(default_factory=lambda: Batch(0, {}))
    lists: Sequence[int] = ()  # their lengths, where a `*` in the path found several
    upcoming: Request | None = None  # for the next page
    _members: dict[str, Raw] | None = field(default=None, init=False)

    @property
    def ignored(self) -> bool:
        return self.verdict == "ignore"

    @cached_property
    def document(self) -> Raw:
        return formats.whole(self)

    @property
    def members(self) -> dict[str, Raw]:
        document = self.document  # reading it may set the members
        if self._members is None:
            self._members = paths.members(document)
        return self._members

    @members.setter
    def members(self, members: dict[str, Raw]) -> None:
        self._members = members

    @cached_property
    def body(self) -> Any:
        return json.loads(bytes(self.document))

    @property
    def records(self) -> list[Any]:
        return json.loads(bytes(self.array))

    @property
    def count(self) -> int:
        return self.batch.count

    def get(self, where: paths.JsonPath) -> Any:
        """The value at a path in the body, in a header ("header:Name") or in the last record ("last:id")."""
        if isinstance(where, str) and where.startswith("header:"):
            return self.headers.get(where.removeprefix("header:"))
        if isinstance(where, str) and where.startswith("last:"):
            return exact(paths.at(Raw(bytes(self.array)), ("-1", *paths.keys(where.removeprefix("last:")))))
        if not (path := paths.keys(where)):
            return exact(self.document)
        found = [exact(paths.at(self.members[key], rest)) for key, rest in paths.step(self.members, path)]
        return found if path[0] == "*" else next(iter(found), None)

    def __repr__(self) -> str:
        return (
            f"{self.request!r} answered {self.status} ({self.headers.get('Content-Type', 'no content type')})"
        )
