"""`kit.auth`: ways to sign in. Give `kit.api` one of them, or a list."""

from __future__ import annotations

import math
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from kit.project.config import current
from kit.project.credentials import leaves, register_sent
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import register, reveal
from kit.sources.calls import Dict, checked
from kit.sources.rest.client import Auth, Session, Signature, basic_header
from kit.sources.rest.messages import Page
from kit.sources.tokens import TokenStore
from kit.values.names import snake_case
from kit.values.times import duration

__all__ = ["api_key", "basic", "bearer", "certificate", "jwt", "oauth", "session"]

ClientAuth = Annotated[Literal["body", "basic"], Meta(description='"body" or "basic"')]


def _credential(name: str, given: Any, session: Session | None = None) -> str:
    """Each credential passes here when it is declared, and again with the session that sends it."""
    if not isinstance(given, str) or not given.strip():
        raise ConfigError(f"The {name} must be text that is not empty.", next_step='Give kit.secret("NAME").')
    value = (session.reveal if session else reveal)(given).strip("\r\n")
    register(value)
    return value


def _bearer(token: str, lifetime: float | None = None) -> Signature:
    return Signature({"Authorization": f"Bearer {token}"}, lifetime=lifetime)


def _placed(value: str, header: str | None, param: str | None, lifetime: float | None = None) -> Signature:
    return Signature(
        {} if param else {header or "Authorization": value}, {param: value} if param else {}, lifetime
    )


@checked
def bearer(token: str) -> Auth:
    """Send a token in the header `Authorization: Bearer ...`.

    Args:
        token: The token.

    Example:
        kit.auth.bearer(kit.secret("SHOP_TOKEN"))
    """
    _credential("token", token)
    return Auth("bearer", lambda session: _bearer(_credential("token", token, session)))


@checked
def api_key(key: str, header: str | None = None, param: str | None = None, prefix: str = "") -> Auth:
    """Send a key in a header or in the query.

    Args:
        key: The key.
        header: The header that carries it.
        param: The query parameter that carries it, in place of a header.
        prefix: Text to put before it, such as "Token ".

    Example:
        kit.auth.api_key(kit.secret("SHOP_KEY"), header="X-Api-Key")
    """
    _credential("key", key)
    if bool(header) == bool(param):
        raise ConfigError("api_key() needs one of `header` and `param`.")
    return Auth("api_key", lambda session: _placed(prefix + _credential("key", key, session), header, param))


@checked
def basic(user: str, password: str = "") -> Auth:
    """HTTP Basic authentication.

    Args:
        user: The user's name, or a key that needs no password.
        password: The password.

    Example:
        kit.auth.basic("reporting", kit.secret("SHOP_PASSWORD"))
    """
    _credential("password", password or user)
    return Auth("basic", lambda session: Signature(basic_header(*session.reveal([user, password]))))


@checked
def certificate(file: str | Path, key: str | Path | None = None, password: str | None = None) -> Auth:
    """Present a client certificate.

    Args:
        file: Its PEM file, from the project's root.
        key: The PEM file of its private key, unless `file` holds that too.
        password: The private key's password.

    Example:
        kit.auth.certificate("client.pem", key="client.key")
    """
    if password:
        _credential("password", password)
    return Auth("certificate", lambda _: Signature(), (str(file), str(key) if key else None, password))


def _ask(
    session: Session, url: str, body: Any, method: str = "POST", judge: Any = None, **parts: Any
) -> Page:
    request = session.request(method, session.reveal(url), body=body, **parts)
    return session.send(request, judge=judge, signed=False)


def _find(page: Page, name: str) -> Any:
    """An OAuth field of a reply, however it is spelt or wrapped. The least nested one wins."""
    found = [(len(at), value) for at, value in leaves(page.body) if at and snake_case(str(at[-1])) == name]
    return min((pair for pair in found if pair[1]), key=lambda pair: pair[0], default=(0, None))[1]


def _token(page: Page, path: Any) -> str:
    token = page.get(path) or (path == "access_token" and _find(page, path))
    if not token or isinstance(token, dict | list):
        raise SourceError(f"{page!r} with no token at {path}.", next_step="Check the sign-in's settings.")
    return _credential("token", str(token))


def _granted(page: Page, token: str = "access_token", lifetime: Any = None) -> Signature:
    seconds = duration(lifetime).total_seconds() if lifetime else float(_find(page, "expires_in") or math.inf)
    return _bearer(_token(page, token), seconds)


@checked
def oauth(
    token_url: str,
    client_id: str | None = None,
    client_secret: str | None = None,
    refresh_token: str | None = None,
    scopes: str | Sequence[str] = (),
    *,
    client_auth: ClientAuth = "body",
    fields: Dict = None,
    json: bool = False,
    token: str = "access_token",
    lifetime: Any = None,
) -> Auth:
    """OAuth 2: a refresh token where one is given, else client credentials.

    Args:
        token_url: Where tokens are issued: a URL, or a path under the API's base URL.
        client_id: The client's id.
        client_secret: The client's secret.
        refresh_token: The first refresh token. Those that replace it are kept in the token store.
        scopes: The scopes to ask for.
        client_auth: "basic" sends the client's id and secret in a header, and not in the body.
        fields: Fields to add to the token request, or to override in it.
        json: Send the token request as JSON, and not as a form.
        token: The path to the access token in the reply.
        lifetime: How long an access token lasts, in place of the reply's `expires_in`.

    Example:
        kit.auth.oauth("https://id.example.com/token", "reporting", kit.secret("CLIENT_SECRET"))
    """
    for name, given in (("client_secret", client_secret), ("refresh_token", refresh_token)):
        if given:
            _credential(name, given)
    scope = (scopes if isinstance(scopes, str) else " ".join(scopes)) or None

    def ask(session: Session, **grant: str) -> Page:
        user = session.reveal(client_id)
        password = client_secret and _credential("client_secret", client_secret, session)
        client = {"client_id": user, "client_secret": password} if client_auth == "body" else {}
        headers = {"Accept": "application/json"} | ({} if client else basic_header(user, password or ""))
        body = {**grant, **client, "scope": scope, **session.reveal(dict(fields or {}))}
        register_sent(body)
        body = {name: value for name, value in body.items() if value is not None}
        return _ask(session, token_url, body, form=not json, headers=headers)

    def refresh(session: Session) -> Page:
        configured = _credential("refresh_token", refresh_token, session)
        store = TokenStore(*(session.place or current()), "oauth", session.reveal(client_id), configured)
        with store.locked():
            latest = _credential("refresh_token", store.load().get("refresh_token", configured))
            # A store that cannot be written must fail before the token is spent.
            store.save({"refresh_token": latest})
            page = ask(session, grant_type="refresh_token", refresh_token=latest)
            if rotated := _find(page, "refresh_token"):
                store.save({"refresh_token": _credential("refresh_token", str(rotated))})
        return page

    def obtain(session: Session) -> Signature:
        if not refresh_token:
            return _granted(ask(session, grant_type="client_credentials"), token, lifetime)
        # Ctrl-C does not reach an executor's thread, and Python waits for it before it exits.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(bool).result()  # a thread that is still starting would not be waited for
            return _granted(executor.submit(refresh, session).result(), token, lifetime)

    return Auth("oauth", obtain)


@checked
def jwt(
    key: str,
    claims: Dict = None,
    algorithm: str = "RS256",
    lifetime: Any = "10m",
    headers: Dict = None,
    token_url: str | None = None,
) -> Auth:
    """Sign a JSON Web Token, and send it as the bearer or exchange it for one.

    Args:
        key: The private key in PEM form, or the shared secret.
        claims: The token's claims. `iat` and `exp` are added.
        algorithm: The signing algorithm.
        lifetime: How long each signed token lasts.
        headers: Fields of the token's header, such as `kid`.
        token_url: Where to exchange it for an access token, as a Google service account does.

    Example:
        kit.auth.jwt(kit.secret("PRIVATE_KEY"), {"iss": "reporting", "aud": "shop"})
    """
    _credential("key", key)
    seconds = duration(lifetime).total_seconds()

    def obtain(session: Session) -> Signature:
        import jwt as pyjwt

        now, private = int(time.time()), _credential("key", key, session)
        payload = {"iat": now, "exp": now + math.ceil(seconds), **session.reveal(dict(claims or {}))}
        try:
            signed = _credential("token", pyjwt.encode(payload, private, algorithm, session.reveal(headers)))
        except (pyjwt.PyJWTError, ValueError, TypeError, NotImplementedError) as error:
            raise ConfigError(f"The key cannot sign a token with {algorithm}: {error}") from None
        if not token_url:
            return _bearer(signed, seconds)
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
    form: Dict = None,
    method: str = "POST",
    headers: Dict = None,
    param: str | None = None,
    prefix: str = "",
    lifetime: Any = None,
) -> Auth:
    """Log in, then send back the login's cookies, or a token from its reply.

    Args:
        login: Where to log in: a URL, or a path under the API's base URL.
        body: The login's JSON body.
        token: The path to a token in the reply. It goes as a bearer, unless `header` or `param` is given.
        header: The header that carries the token.
        form: The login's form, in place of `body`.
        method: The login's HTTP method.
        headers: The login's headers.
        param: The query parameter that carries the token.
        prefix: Text to put before the token.
        lifetime: How long a login lasts. Without it, the kit logs in again on a 401.

    Example:
        kit.auth.session("login", form={"user": "reporting", "password": kit.secret("SHOP_PASSWORD")})
    """
    declared = [dict(form) if form else body, dict(headers or {})]
    register_sent(reveal(declared[0]))
    register_sent(reveal(declared[1]), unless_harmless=True)
    seconds = duration(lifetime).total_seconds() if lifetime else math.inf

    def obtain(session: Session) -> Signature:
        sent, named = session.reveal(declared)

        def judge(
            page: Page,
        ) -> str | None:  # the page on which a login lands does not matter, only its cookie
            return "accept" if token is None and page.redirects and session.cookies else None

        page = _ask(session, login, sent, method, judge, form=bool(form), headers=named)
        session.register_cookies()
        if token is None:
            return Signature(_cookie_header(session, login, page), lifetime=seconds)
        start = prefix if prefix or header or param else "Bearer "
        return _placed(start + _token(page, token), header, param, seconds)

    return Auth("session", obtain)


def _cookie_header(session: Session, login: str, page: Page) -> dict[str, str]:
    """Nothing, where the jar will send the API a cookie. Else those that the login's own address gets."""
    for url in (session.base_url + "/", session.request("GET", session.reveal(login)).url):
        session.cookies.add_cookie_header(probe := urllib.request.Request(url))
        if cookie := probe.get_header("Cookie"):
            return {} if url == session.base_url + "/" else {"Cookie": cookie}
    if session.cookies:  # they are for a path under the base URL
        return {}
    raise SourceError(f"{page!r} with no cookie.", next_step="Give `token`, the path to the token.")
