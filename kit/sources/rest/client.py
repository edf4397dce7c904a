"""Sending a request until it is answered: sign-in, pace, redirects and retries."""

import random
import re
import ssl
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import IO, Any
from urllib.parse import parse_qs, urlsplit

import urllib3

from kit.project.config import Project, Target
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import scrub
from kit.sources.calls import call
from kit.sources.rest.auth import Auth, Signature
from kit.sources.rest.messages import Page, Request, same_site
from kit.sources.rest.pace import Pace, StoppedError, allowance
from kit.sources.rest.transport import Transport

MAX_REDIRECTS = 10
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 30.0

Judge = Callable[[Page], str | None]  # "retry", "ignore", "fail", or None for the usual rules


@dataclass(repr=False)
class Client:
    """What all of an API's requests share."""

    base_url: str
    auths: Sequence[Auth]
    headers: Mapping[str, Any]
    params: Mapping[str, Any]
    retries: int
    pace: Pace
    transport: Transport

    def request(self, method: str, path: str, **parts: Any) -> Request:
        """A request for a path under the base URL, or for a whole URL."""
        path, _, query = path.partition("?")
        if not re.match(r"https?://", path):
            path = f"{self.base_url.rstrip('/')}/{path.lstrip('/')}" if path else self.base_url
        return Request(method.upper(), path, **parts | {"params": query_of(query) | parts.get("params", {})})


def lasting(url: str) -> str:
    """An address as it is remembered: without the port of a local server, which changes at each start."""
    return re.sub(r"^(https?://(?:localhost|127\.0\.0\.1|\[::1\])):\d+", r"\1", url)


def query_of(query: str) -> dict[str, Any]:
    listed = parse_qs(query, keep_blank_values=True)
    return {name: values if values[1:] else values[0] for name, values in listed.items()}


class StatusError(SourceError):
    status: int


@dataclass(repr=False)
class Tally:
    requests: int = 0
    retries: int = 0
    notices: dict[str, Any] = field(default_factory=dict)  # each message, and its kind
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(repr=False)
class Session:
    """One load's or one send's use of a client."""

    client: Client
    place: tuple[Project, Target] | None = None  # whose token store to use; by default the current one
    tally: Tally = field(default_factory=Tally)
    stop: threading.Event = field(default_factory=threading.Event)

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
    ) -> Page | None:
        """The successful response, or None for an ignored one."""
        pace, failures, renewed = self.client.pace, 0, False
        while True:
            successes, asked, signatures = pace.successes, None, list[Signature]()
            self.sleep(0)
            with pace.turn(self.stop) if signed else nullcontext(0.0) as went:
                try:
                    page = self._follow(request, signatures if signed else None, into)
                except urllib3.exceptions.HTTPError as error:
                    failure, verdict, limited = _unreachable(request, error), "retry", False
                    pace.strained(went)
                else:
                    page.format, limited = format, _is_limited(page)
                    asked = pace.hear(page.headers, limited, went)
                    verdict = "ignore" if page.status in ignore else _verdict(page, judge)
                    if verdict in ("accept", "ignore"):
                        pace.succeeded()
                        return page if verdict == "accept" else None
                    if limited or page.status == 503:
                        pace.strained(went)
                    failure = refusal(page, quote=signed)
                    if page.status == 401 and not renewed and sum(one.renew() for one in signatures):
                        verdict, renewed = "again", True
            if verdict == "fail" or (verdict == "retry" and failures >= self.client.retries):
                failure.cause += f" It was tried {failures + 1} times." if failures else ""
                raise failure
            if verdict == "retry":
                if asked is None or failures or not signed:
                    self.sleep(max(backoff(failures), 0 if signed else min(asked or 0, pace.max_wait)))
                # Being rate-limited while other requests get through is no sign of failure.
                failures += not (limited and pace.successes > successes)
            with self.tally.lock:
                self.tally.retries += 1

    def answer(self, request: Request, **options: Any) -> Page:
        """The same, where no response may be ignored."""
        if page := self.send(request, **options):
            return page
        raise SourceError(f"{request!r} gave a response that cannot be ignored.")

    def _follow(self, request: Request, signatures: list[Signature] | None, into: IO[bytes] | None) -> Page:
        client = self.client
        for _ in range(MAX_REDIRECTS + 1):
            params, headers, certificate = dict[str, Any](), dict[str, Any](), None
            home = same_site(client.base_url, request.url)
            if home or (signatures is None and request.body is not None):
                certificate = next((auth.certificate for auth in client.auths if auth.certificate), None)
            if home and signatures is not None:
                signatures[:] = [auth.sign(self) for auth in client.auths]
                for part in (Signature(client.headers, client.params), *signatures):
                    params |= part.params
                    headers |= part.headers
            with self.tally.lock:
                self.tally.requests += 1
            url = request.address(params)
            page = client.transport.exchange(request, url, {**headers, **request.headers}, certificate, into)
            self._note_deprecation(page)
            if page.status not in (301, 302, 303, 307, 308) or "Location" not in page.headers:
                return page
            moved = request.follow(page.headers["Location"], page, keep_params=False)
            if page.status == 303:
                moved = replace(moved, method="GET", body=None)
            elif request.method != "GET" and not same_site(url, moved.url):
                raise SourceError(
                    f"{page!r}, a redirect to {urlsplit(moved.url).netloc}. A body never follows one.",
                    next_step="If you trust that host, make it the base URL.",
                )
            request = moved
        raise SourceError(f"{request!r} was redirected more than {MAX_REDIRECTS} times.")

    def _note_deprecation(self, page: Page) -> None:
        if said := [
            f"{name}: {page.headers[name]}" for name in ("Deprecation", "Sunset") if name in page.headers
        ]:
            self.tally.notices[f"The API says that it is being retired ({'; '.join(said)})."] = "deprecation"


def backoff(failures: int) -> float:
    return min(MAX_BACKOFF, FIRST_BACKOFF * 2 ** min(failures, 10)) * random.uniform(0.5, 1)


def _is_limited(page: Page) -> bool:
    return page.status == 429 or (
        page.status == 403 and ("Retry-After" in page.headers or allowance(page.headers)[0] == 0)
    )


def _verdict(page: Page, judge: Judge | None) -> str:
    try:
        verdict = judge and call("on_response", judge, [page], "a page")[0]
    except SourceError:  # it looked into a body that is not data, such as a gateway's error page
        verdict = None
    if verdict:
        if verdict not in ("retry", "ignore", "fail"):
            raise ConfigError(f'on_response gave {verdict!r}, not "retry", "ignore", "fail" or None.')
        return verdict
    if 200 <= page.status < 300:
        return "accept"
    passing = _is_limited(page) or page.status == 408 or (page.status >= 500 and page.status != 501)
    return "retry" if passing else "fail"


def refusal(page: Page, quote: bool = True) -> StatusError:
    said = page.content[:20_000].decode(errors="replace")
    if not quote:  # a sign-in's reply may hold credentials that the kit has not been told of
        said = " ".join(re.findall(r'"(?:error|error_description|message)":\s*"([^"]*)"', said))
    said = " ".join(scrub(said).split())[:300]
    error = StatusError(
        f"{page!r}: {said or 'no message'}".rstrip(".") + ".",
        next_step="Check the credentials and what they may read."
        if page.status in (401, 403) or not quote
        else "Run again later; `kit run --resume` carries on from what has been done."
        if page.status >= 500 or page.status == 429
        else 'Check the path and the parameters. If the status means "nothing here", list it in `ignore`.',
    )
    error.status = page.status
    return error


def _unreachable(request: Request, error: Exception) -> SourceError:
    reason = re.sub(r"^\w*Connection(Pool)?\(.*?\): ", "", str(error))
    failure = SourceError(
        f"{request!r} got no answer: {reason}.",
        next_step="Check the address and the network, or raise `timeout`. `kit run --resume` carries on.",
    )
    if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
        failure.next_step = "If the API uses a private authority, give its PEM file as `verify`."
        raise failure from None
    if isinstance(error, urllib3.exceptions.LocationValueError):
        raise failure from None
    return failure
