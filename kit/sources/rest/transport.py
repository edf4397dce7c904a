"""One exchange over HTTP, through the proxies and certificate authorities that the environment names."""

import logging
import os
import ssl
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import msgspec
import urllib3

from kit.project.config import find_root
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import register, scrub
from kit.sources.rest import formats
from kit.sources.rest.messages import Page, Request, encoded, text

BODY_TIMEOUTS = 10  # a page that trickles in may take this many timeouts in all
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_HEADERS = urllib3.make_headers(accept_encoding=True, user_agent="layerkit")

Certificate = tuple[str, str | None, str | None]  # file, key file, password


def _scrub_log(record: logging.LogRecord) -> bool:
    record.msg, record.args = scrub(record.getMessage()), ()
    return True


logging.getLogger("urllib3.connectionpool").addFilter(_scrub_log)  # its debug lines hold whole URLs


class Transport:
    def __init__(self, timeout: float, connections: int, verify: bool | str | Path) -> None:
        self._timeout, self._connections, self._verify = timeout, connections, verify
        self._pools: dict[Any, urllib3.PoolManager] = {}

    def exchange(
        self,
        request: Request,
        url: str,
        headers: Mapping[str, Any],
        certificate: Certificate | None,
        into: IO[bytes] | None,
    ) -> Page:
        """Raises urllib3's errors. With `into`, a successful body goes to that file, whatever its size."""
        content, kind = _content(request)
        sent = urllib3.HTTPHeaderDict(_HEADERS | ({"Content-Type": kind} if kind else {}))
        for name, value in headers.items():
            if value is not None:
                sent[name] = text(value)
                if not (sent[name].isprintable() and sent[name].isascii()):
                    raise SourceError(
                        f"The header {name} holds a line break or other text that HTTP forbids."
                    )
        response = self._pool(url, certificate).urlopen(
            request.method, url, body=content, headers=sent, redirect=False, retries=False,
            timeout=self._timeout, preload_content=False,
        )  # fmt: skip
        page = Page(request, url, response.status, response.headers, b"")
        try:
            if into and response.status < 300:
                into.seek(0)
                into.truncate()
                while chunk := response.read(2**20):
                    into.write(chunk)
                    formats.check_unpacked(page, into.tell(), response.tell())
                into.seek(0)
            else:
                page.content = self._read(response, page)
        except BaseException:
            response.close()
            raise
        finally:
            response.release_conn()
        return page

    def _read(self, response: urllib3.BaseHTTPResponse, page: Page) -> bytes:
        if (response.length_remaining or 0) > formats.MAX_PAGE:
            raise formats.too_large(page)
        chunks, size, deadline = [], 0, time.monotonic() + self._timeout * BODY_TIMEOUTS
        while chunk := response.read1(2**20, decode_content="Content-Encoding" in page.headers):
            chunks.append(chunk)
            if (size := size + len(chunk)) > formats.MAX_PAGE:
                raise formats.too_large(page)
            if time.monotonic() > deadline:
                raise urllib3.exceptions.TimeoutError("the response timed out while it was arriving")
        return b"".join(chunks)

    def _pool(self, url: str, certificate: Certificate | None) -> urllib3.PoolManager:
        parts = urlsplit(url)
        if (key := (parts.scheme, parts.netloc, certificate)) in self._pools:
            return self._pools[key]
        if parts.scheme not in ("http", "https"):
            raise SourceError(f"{url} is not an HTTP address.")
        options: dict[str, Any] = {"maxsize": self._connections}
        if parts.scheme == "https":
            options["ssl_context"] = context = self._context(certificate)
            options["cert_reqs"] = context.verify_mode
        proxies = urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(parts.netloc):
            return self._pools.setdefault(key, urllib3.PoolManager(**options))
        through = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if through.auth:
            register(unquote(through.auth.partition(":")[2]))
            options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=unquote(through.auth))
        return self._pools.setdefault(key, urllib3.ProxyManager(through.url, **options))

    def _context(self, certificate: Certificate | None) -> ssl.SSLContext:
        import certifi

        root = find_root() or Path.cwd()
        context = ssl.create_default_context()  # the system's authorities, or those of SSL_CERT_FILE
        named = os.environ.get("REQUESTS_CA_BUNDLE") if isinstance(self._verify, bool) else self._verify
        try:
            context.load_verify_locations(root / (named or certifi.where()))
            if certificate:
                file, key, password = certificate
                context.load_cert_chain(root / file, key and root / key, password or "")
        except OSError as error:
            raise ConfigError(
                f"A certificate could not be loaded: {error}.",
                next_step="Check the PEM files given to `verify` and `kit.auth.certificate`.",
            ) from None
        if self._verify is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


def _content(request: Request) -> tuple[bytes | None, str | None]:
    body = request.body
    if body is None or isinstance(body, str | bytes):
        return body.encode() if isinstance(body, str) else body, None
    if request.form:
        return encoded(body).encode(), "application/x-www-form-urlencoded"
    return to_body(body), "application/json"


def to_body(value: Any) -> bytes:
    try:
        return _ENCODER.encode(value)
    except TypeError as error:
        raise ConfigError(f"A request's body is not JSON: {error}.") from None
