"""Sending a request until it is answered: sign-in, rate limits, redirects and retries."""

import math
import random
import re
import threading
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from http.cookiejar import CookieJar
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from kit.project.config import Project, Target
from kit.project.context import command
from kit.project.credentials import register_sent
from kit.project.errors import ConfigError, KitError, SourceError
from kit.project.secrets import map_inside, register, reveal, scrub
from kit.sources.calls import call
from kit.sources.rest.limiter import RateLimiter, allowance
from kit.sources.rest.messages import Page, Request, query_of, same_site
from kit.sources.rest.transport import NETWORK_ERRORS, Certificate, Transport, method_after
from kit.sources.rest.workers import StoppedError

MAX_REDIRECTS = 10
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 30.0

Judge = Callable[[Page], str | None]  # "retry", "ignore", "accept", "fail", or None for the usual rules


@dataclass(repr=False)
class Signature:
    """What a sign-in adds to each request."""

    headers: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    lifetime: float | None = None  # None for one that cannot be renewed

    def __post_init__(self) -> None:
        lifetime = math.inf if self.lifetime is None else self.lifetime
        self.good_until = time.time() + lifetime - min(60, lifetime / 4)

    def expire(self) -> bool:
        """Call it when the API refuses the signature. Says whether the next one will be new."""
        self.good_until = 0
        return self.lifetime is not None


class Auth:
    """A way to sign in. Each target has its own signature and cookies."""

    def __init__(
        self, kind: str, obtain: Callable[["Session"], Signature], certificate: Certificate | None = None
    ) -> None:
        self.kind, self._obtain, self.certificate = kind, obtain, certificate
        self.cookies = defaultdict[str, CookieJar](CookieJar)
        self._lock = threading.Lock()
        self._signatures: dict[str, Signature] = {}
        self._failed: tuple[Session, KitError] | None = None

    def sign(self, session: "Session") -> Signature:
        with self._lock:  # one request renews the token, however many are waiting
            if self._failed and self._failed[0] is session:
                raise self._failed[1]
            signature = self._signatures.get(session.target_name)
            if not signature or time.time() >= signature.good_until:
                try:
                    signature = self._signatures[session.target_name] = self._obtain(session)
                except KitError as error:
                    self._failed = session, error
                    raise
            return signature

    def __repr__(self) -> str:
        return f"kit.auth.{self.kind}(...)"


@dataclass(repr=False)
class Client:
    """What all of an API's requests share. Its secrets stay masked, until a Session reveals them."""

    base_url: str
    auths: Sequence[Auth]
    headers: dict[str, Any]
    params: dict[str, Any]
    retries: int
    limiter: RateLimiter
    transport: Transport
    cookies: defaultdict[str, CookieJar] = field(default_factory=lambda: defaultdict(CookieJar))


class StatusError(SourceError):
    status: int


@dataclass(repr=False)
class Stats:
    requests: int = 0
    retries: int = 0
    notices: dict[str, Any] = field(default_factory=dict)  # each message, and its kind
    lock: threading.Lock = field(default_factory=threading.Lock)


class Session:
    """One load's or one send's use of a client, with the secrets of its target.
    With no `place` it has the secrets as they were declared, which is enough to check and show them."""

    def __init__(
        self, client: Client, place: tuple[Project, Target] | None = None, stats: Stats | None = None
    ) -> None:
        self.client, self.stats, self.stop = client, stats or Stats(), threading.Event()
        self.place = place if place and place[0].targets else None  # a preview needs no project
        self.target_name = self.place[1].name if self.place else ""
        url = urlsplit(self.reveal(client.base_url))
        self.base_url = url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="").geturl()
        self.headers = self.reveal(client.headers)
        self.params = query_of(url.query) | self.reveal(client.params)
        register_sent([self.headers, self.params], unless_harmless=True)
        if url.username:
            self.headers |= basic_header(unquote(url.username), unquote(url.password or ""))
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ConfigError(
                f"{self.base_url!r} is not an API's address.", next_step="Start it with https://."
            )
        files = next((auth.certificate for auth in client.auths if auth.certificate), None)
        self._certificate: Any = files and tuple(self.reveal(files))
        # A login may serve several APIs, so its cookies are kept with it.
        keeper = next((auth for auth in client.auths if auth.kind == "session"), client)
        self.cookies = keeper.cookies[self.target_name]

    def reveal(self, setting: Any) -> Any:
        return self.place[0].reveal(setting, self.place[1]) if self.place else reveal(setting)

    def masked(self, value: Any, path: str) -> Any:
        """Part of an address, with the masks of the secrets that the base URL and `path` were given."""
        if not isinstance(value, str):
            return map_inside(lambda part: self.masked(part, path), value)
        for mask in re.findall(r"\*\*\*[\w.-]+\*\*\*", f"{self.client.base_url} {path}"):
            value = value.replace(self.reveal(mask), mask)
        return value

    def request(self, method: str, path: str, **parts: Any) -> Request:
        """A request for a path under the base URL, or for a whole URL."""
        path, _, query = path.partition("?")
        if not re.match(r"https?://", path):
            path = f"{self.base_url.rstrip('/')}/{path.lstrip('/')}" if path else self.base_url
        return Request(method.upper(), path, **parts | {"params": query_of(query) | parts.get("params", {})})

    def sleep(self, seconds: float) -> None:
        if self.stop.wait(seconds):
            raise StoppedError

    def send(
        self,
        request: Request,
        ignore: Collection[int] = (),
        judge: Judge | None = None,
        format: str | None = None,
        into: IO[bytes] | None = None,
        signed: bool = True,
    ) -> Page:
        """The response, once it is successful or ignored. A sign-in's own requests are not `signed`."""
        limiter, failures, renewed = self.client.limiter, 0, False
        while True:
            successes, asked, signatures = limiter.successes, None, list[Signature]()
            self.sleep(0)
            with limiter.acquire(self.stop) if signed else nullcontext(0.0) as sent_at:
                try:
                    page = self._follow(request, signatures if signed else None, into)
                except NETWORK_ERRORS as error:
                    failure, verdict, limited = _unreachable(request, error), "retry", False
                    limiter.record_overload(sent_at)
                else:
                    page.format, limited = format, _is_limited(page)
                    asked = limiter.record_response(page.headers, limited, sent_at)
                    page.verdict = "ignore" if page.status in ignore else judged(page, judge)
                    verdict = page.verdict or _verdict(page)
                    if verdict in ("accept", "ignore"):
                        limiter.record_success()
                        return page
                    if limited or page.status == 503:
                        limiter.record_overload(sent_at)
                    self.register_cookies()
                    failure = _refusal(page, quote=signed)
                    if page.status == 401 and not renewed and sum(one.expire() for one in signatures):
                        verdict, renewed = "again", True
            if verdict == "fail" or (verdict == "retry" and failures >= self.client.retries):
                failure.cause += f" It was tried {failures + 1} times." if failures else ""
                raise failure
            if verdict == "retry":
                if asked is None or failures or not signed:
                    self.sleep(max(backoff(failures), 0 if signed else min(asked or 0, limiter.max_wait)))
                # Being rate-limited while other requests get through is no sign of failure.
                failures += not (limited and limiter.successes > successes)
            with self.stats.lock:
                self.stats.retries += 1

    def register_cookies(self) -> None:
        register_sent([{"cookie": one.value} for one in self.cookies])

    def _follow(self, request: Request, signatures: list[Signature] | None, into: IO[bytes] | None) -> Page:
        """Only the API's own host gets its credentials, whatever the redirects."""
        signing_in, redirects, strangers_cookies = signatures is None, tuple[int, ...](), CookieJar()
        while len(redirects) <= MAX_REDIRECTS:
            params, headers = dict[str, Any](), dict[str, Any]()
            home = same_site(self.base_url, request.url)
            if home and signatures is not None:
                signatures[:] = [auth.sign(self) for auth in self.client.auths]
                for part in (Signature(self.headers, self.params), *signatures):
                    params |= part.params
                    headers |= part.headers
            with self.stats.lock:
                self.stats.requests += 1
            page = self.client.transport.exchange(
                request,
                request.address(params),
                {**headers, **request.headers},
                self._certificate if home or (signing_in and request.body is not None) else None,
                self.cookies if home or signing_in else strangers_cookies,
                into,
            )
            if said := [f"{n}: {page.headers[n]}" for n in ("Deprecation", "Sunset") if n in page.headers]:
                self.stats.notices[f"The API says that it is being retired ({'; '.join(said)})."] = (
                    "deprecation"
                )
            if page.status not in (301, 302, 303, 307, 308) or "Location" not in page.headers:
                page.redirects = redirects
                return page
            request, redirects = _redirected(page, signing_in), (*redirects, page.status)
        raise SourceError(f"{request!r} was redirected more than {MAX_REDIRECTS} times.")


def _redirected(page: Page, signing_in: bool) -> Request:
    """As a browser does, except that the body follows an endpoint that has only moved: a GET in its
    place would lose a query's filters or a sink's rows."""
    request = page.request
    moved = request.follow(page.headers["Location"], page, keep_params=False)
    old, new = (urlsplit(url).path.rstrip("/") for url in (page.url, moved.url))
    has_moved = not signing_in and (page.status == 301 or (page.status == 302 and old == new))
    if method_after(page) != request.method and not has_moved:
        headers = {name: value for name, value in moved.headers.items() if name.lower() != "content-type"}
        return replace(moved, method="GET", body=None, headers=headers)
    if request.method != "GET" and not same_site(page.url, moved.url):
        raise SourceError(
            f"{page!r}, a redirect to {urlsplit(moved.url).netloc}. A body never follows one.",
            next_step="If you trust that host, make it the base URL.",
        )
    return moved


def basic_header(user: str, password: str) -> dict[str, str]:
    encoded = b64encode(f"{user}:{password}".encode()).decode()
    register(password or user)  # without a password, the user is the key
    register(encoded)
    return {"Authorization": f"Basic {encoded}"}


def without_local_port(url: str) -> str:
    """An address as it is remembered. A local server's port changes at each start."""
    return re.sub(r"^(https?://(?:localhost|127\.0\.0\.1|\[::1\])):\d+", r"\1", url)


def means_empty(status: int) -> bool:
    """Whether an ignored status can mean "nothing here". The others only say that the API did not tell."""
    return status < 500 and status not in (401, 403, 408, 409, 423, 429)


def backoff(failures: int) -> float:
    return min(MAX_BACKOFF, FIRST_BACKOFF * 2 ** min(failures, 10)) * random.uniform(0.5, 1)


def _is_limited(page: Page) -> bool:
    return page.status == 429 or (
        page.status == 403 and ("Retry-After" in page.headers or allowance(page.headers)[0] == 0)
    )


def judged(page: Page, judge: Judge | None) -> str | None:
    try:
        verdict = judge and call("on_response", judge, [page], "a page")[0]
    except SourceError:  # it looked into a body that is not data, such as a gateway's error page
        return None
    if verdict and verdict not in ("retry", "ignore", "accept", "fail"):
        raise ConfigError(f'on_response gave {verdict!r}, not "retry", "ignore", "accept", "fail" or None.')
    return verdict or None


def _verdict(page: Page) -> str:
    if 200 <= page.status < 300:
        return "accept"
    transient = _is_limited(page) or page.status == 408 or (page.status >= 500 and page.status != 501)
    return "retry" if transient else "fail"


def _refusal(page: Page, quote: bool) -> StatusError:
    said = page.content[:20_000].decode(errors="replace")
    if not quote:  # a sign-in's reply may hold credentials that the kit has not been told of
        said = " ".join(re.findall(r'"(?:error|error_description|message)":\s*"([^"]*)"', said))
    said = " ".join(scrub(said).split())[:300]
    error = StatusError(
        f"{page!r}: {said or 'no message'}".rstrip(".") + ".",
        next_step="Check the credentials and what they may read."
        if page.status in (401, 403) or not quote
        else f"Run again later; {command('run', '--resume')} carries on from what has been done."
        if page.status >= 500 or page.status == 429
        else 'Check the path and the parameters. If the status means "nothing here", list it in `ignore`.',
        summary=f"HTTP {page.status}.",
    )
    error.status = page.status
    return error


def _unreachable(request: Request, error: Exception) -> SourceError:
    """The error for a request that is worth another try. It raises the error of one that is not."""
    reason = str(getattr(error.args[0], "reason", error) if error.args else error)
    failure = SourceError(
        f"{request!r} got no answer: {re.sub(r'^[A-Z]+Connection(Pool)?[(].*?[)]: ', '', reason)}.",
        next_step="Check the address and the network, or raise `timeout`. "
        f"{command('run', '--resume')} carries on.",
    )
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        failure.next_step = "If the API uses a private authority, give its PEM file as `verify`."
    elif not isinstance(error, ValueError):  # such as an address that is no URL
        return failure
    raise failure from None
