"""`kit.auth`: ways to sign in. Give `kit.api` one of them, or a list."""

import math
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.project.config import current
from kit.project.credentials import register_sent
from kit.project.errors import ConfigError, KitError, SourceError
from kit.project.secrets import register, reveal
from kit.sources.calls import checked
from kit.sources.rest.messages import Page
from kit.sources.tokens import TokenStore
from kit.values.times import duration

if TYPE_CHECKING:
    from kit.sources.rest.client import Session

__all__ = ["api_key", "basic", "bearer", "certificate", "jwt", "oauth", "session"]


@dataclass(repr=False)
class Signature:
    headers: Mapping[str, str] = field(default_factory=dict)
    params: Mapping[str, str] = field(default_factory=dict)
    lifetime: float | None = None  # None for one that cannot be renewed

    def __post_init__(self) -> None:
        lifetime = math.inf if self.lifetime is None else self.lifetime
        self.good_until = time.time() + lifetime - min(60, lifetime / 4)

    def renew(self) -> bool:
        """The API refused it. Says whether the next one will be new."""
        self.good_until = 0
        return self.lifetime is not None


class Auth:
    def __init__(
        self,
        kind: str,
        obtain: Callable[["Session"], Signature],
        certificate: tuple[str, str | None, str | None] | None = None,
    ) -> None:
        self.kind, self._obtain, self.certificate = kind, obtain, certificate
        self._lock = threading.Lock()
        self._current: Signature | None = None
        self._failed: tuple[Session, KitError] | None = None

    def sign(self, session: "Session") -> Signature:
        with self._lock:  # one request renews the token, however many are waiting
            if self._failed and self._failed[0] is session:
                raise self._failed[1]
            if not self._current or time.time() >= self._current.good_until:
                try:
                    self._current = self._obtain(session)
                except KitError as error:
                    self._failed = session, error
                    raise
            return self._current

    def __repr__(self) -> str:
        return f"kit.auth.{self.kind}(...)"


def _credential(name: str, given: Any) -> str:
    if not isinstance(given, str) or not given.strip():
        raise ConfigError(f"The {name} must be text that is not empty.", next_step='Give kit.secret("NAME").')
    value = reveal(given).strip("\r\n")
    register(value)
    return value


def _basic(user: str, password: str) -> dict[str, str]:
    return {
        "Authorization": "Basic " + _credential("password", b64encode(f"{user}:{password}".encode()).decode())
    }


@checked
def bearer(token: str) -> Auth:
    headers = {"Authorization": f"Bearer {_credential('token', token)}"}
    return Auth("bearer", lambda _: Signature(headers))


@checked
def api_key(key: str, header: str | None = None, param: str | None = None, prefix: str = "") -> Auth:
    """A key in a header or in the query."""
    value = prefix + _credential("key", key)
    if bool(header) == bool(param):
        raise ConfigError("api_key() needs one of `header` and `param`.")
    return Auth(
        "api_key", lambda _: Signature({header: value} if header else {}, {param: value} if param else {})
    )


@checked
def basic(user: str, password: str = "") -> Auth:
    _credential("password", password or user)  # without a password, the user is the key
    headers = _basic(reveal(user), reveal(password))
    return Auth("basic", lambda _: Signature(headers))


@checked
def certificate(file: str | Path, key: str | Path | None = None, password: str | None = None) -> Auth:
    """A client certificate, from PEM files."""
    files = str(file), str(key) if key else None, password and _credential("password", password)
    return Auth("certificate", lambda _: Signature(), files)


def _ask(session: "Session", url: str, body: Any, method: str = "POST", **parts: Any) -> Page:
    request = session.client.request(method, url, body=body, **parts)
    return session.answer(request, signed=False)


def _token(page: Page, path: Any) -> str:
    if not (token := page.get(path)) or isinstance(token, dict | list):
        raise SourceError(f"{page!r} with no token at {path}.", next_step="Check the sign-in's settings.")
    return _credential("token", str(token))


def _granted(page: Page, token: str = "access_token", lifetime: Any = None) -> Signature:
    seconds = duration(lifetime).total_seconds() if lifetime else float(page.get("expires_in") or math.inf)
    return Signature({"Authorization": f"Bearer {_token(page, token)}"}, lifetime=seconds)


@checked
def oauth(
    token_url: str,
    client_id: str | None = None,
    client_secret: str | None = None,
    refresh_token: str | None = None,
    scopes: str | Sequence[str] = (),
    *,
    client_auth: str = "body",
    fields: Mapping[str, Any] | None = None,
    json: bool = False,
    token: str = "access_token",
    lifetime: Any = None,
) -> Auth:
    """OAuth 2: a refresh token where one is given, else client credentials."""
    if client_auth not in ("body", "basic"):
        raise ConfigError('client_auth is "body" or "basic".')
    url, user = reveal(token_url), reveal(client_id)
    password = client_secret and _credential("client_secret", client_secret)
    configured = refresh_token and _credential("refresh_token", refresh_token)
    client = {"client_id": user, "client_secret": password} if client_auth == "body" else {}
    headers = {"Accept": "application/json"} | ({} if client else _basic(user, password or ""))
    scope = (scopes if isinstance(scopes, str) else " ".join(scopes)) or None

    def ask(session: "Session", **grant: str) -> Page:
        body = {**grant, **client, "scope": scope, **reveal(dict(fields or {}))}
        body = {name: value for name, value in body.items() if value is not None}
        return _ask(session, url, body, form=not json, headers=headers)

    def obtain(session: "Session") -> Signature:
        if not configured:
            return _granted(ask(session, grant_type="client_credentials"), token, lifetime)
        store = TokenStore(*(session.place or current()), "oauth", user, configured)
        with store.locked():
            latest = _credential("refresh_token", store.load().get("refresh_token", configured))
            # A store that cannot be written must fail before the token is spent.
            store.save({"refresh_token": latest})
            page = ask(session, grant_type="refresh_token", refresh_token=latest)
            if page.get("refresh_token"):
                store.save({"refresh_token": _token(page, "refresh_token")})
        return _granted(page, token, lifetime)

    return Auth("oauth", obtain)


@checked
def jwt(
    key: str,
    claims: Mapping[str, Any] | None = None,
    algorithm: str = "RS256",
    lifetime: Any = "10m",
    headers: Mapping[str, Any] | None = None,
    token_url: str | None = None,
) -> Auth:
    """A signed token as the bearer; with `token_url`, it is exchanged there for one."""
    private, seconds = _credential("key", key), duration(lifetime).total_seconds()

    def obtain(session: "Session") -> Signature:
        import jwt as pyjwt

        now = int(time.time())
        payload = {"iat": now, "exp": now + math.ceil(seconds), **reveal(dict(claims or {}))}
        try:
            signed = _credential("token", pyjwt.encode(payload, private, algorithm, reveal(headers)))
        except (pyjwt.PyJWTError, ValueError, TypeError, NotImplementedError) as error:
            raise ConfigError(f"The key cannot sign a token with {algorithm}: {error}") from None
        if not token_url:
            return Signature({"Authorization": f"Bearer {signed}"}, lifetime=seconds)
        grant = {"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": signed}
        return _granted(_ask(session, token_url, grant, form=True))

    return Auth("jwt", obtain)


@checked
def session(
    login: str,
    body: Any = None,
    token: Any = None,
    header: str | None = None,
    *,
    form: Mapping[str, Any] | None = None,
    method: str = "POST",
    headers: Mapping[str, Any] | None = None,
    param: str | None = None,
    prefix: str = "",
    lifetime: Any = None,
) -> Auth:
    """Log in, then send the value at `token`: as a bearer, in `header` or in `param`. With no `token`,
    send back the login's cookies."""
    sent, named = reveal(form or body), reveal(headers or {})
    register_sent(sent)
    register_sent(named, unless_harmless=True)
    seconds = duration(lifetime).total_seconds() if lifetime else math.inf

    def obtain(session: "Session") -> Signature:
        page = _ask(session, reveal(login), sent, method, form=bool(form), headers=named)
        if token is None:
            cookies = [cookie.partition(";")[0] for cookie in page.headers.getlist("Set-Cookie")]  # type: ignore[attr-defined]
            if not cookies:
                raise SourceError(
                    f"{page!r} with no cookie.", next_step="Give `token`, the path to the token."
                )
            register_sent({f"cookie {at}": one.partition("=")[2] for at, one in enumerate(cookies)})
            return Signature({"Cookie": "; ".join(cookies)}, lifetime=seconds)
        value = (prefix if prefix or header or param else "Bearer ") + _token(page, token)
        return Signature(
            {} if param else {header or "Authorization": value}, {param: value} if param else {}, seconds
        )

    return Auth("session", obtain)
