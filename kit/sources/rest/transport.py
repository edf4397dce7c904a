"""One exchange over HTTP, by requests: its proxies, certificate variables, cookies and redirect rule.

It is used at the level of its adapter, since a whole `requests.Session` takes twice the CPU for each request.
"""

import codecs
import logging
import ssl
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from http.cookiejar import CookieJar
from itertools import chain
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.cookies import extract_cookies_to_jar

from kit.project.credentials import register_credentials
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import scrub
from kit.project.system import find_root
from kit.sources.rest import formats
from kit.sources.rest.messages import Page, Request, encoded, text, to_body

BODY_TIMEOUTS = 10  # a page that trickles in may take this many timeouts in all
CHUNK = 2**20
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)
_HEADERS = {"Accept-Encoding": "gzip, deflate", "User-Agent": "layerkit"}
_GZIP = b"\x1f\x8b"
_RULES = requests.Session()

Certificate = tuple[str, str | None, str | None]  # file, key file, password


def _scrub_log(record: logging.LogRecord) -> bool:
    record.msg, record.args = scrub(record.getMessage()), ()
    return True


logging.getLogger("urllib3.connectionpool").addFilter(_scrub_log)  # its debug lines hold whole URLs


class _Adapter(HTTPAdapter):
    """The connections to one host. They share one TLS context, which is slow to make."""

    def __init__(self, url: str, size: int, verify: bool | str, certificate: Certificate | None) -> None:
        super().__init__(pool_maxsize=size)
        settings: Any = _RULES.merge_environment_settings(url, {}, True, verify, None)
        self.proxies = settings["proxies"]
        self._pool: Any = None
        register_credentials(self.proxies)
        self._tls = _tls_settings(settings["verify"], certificate) if url.lower().startswith("https") else {}

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        self._pool = self._pool or super().get_connection_with_tls_context(*arguments, **options)
        return self._pool

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        return super().build_connection_pool_key_attributes(request, verify)[0], self._tls

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The TLS context holds the certificates already."""

    def build_response(self, req: Any, resp: Any) -> Any:
        """urllib3's own response is enough, and a requests.Response is slow to build."""
        return resp


def _tls_settings(verify: bool | str, certificate: Certificate | None) -> dict[str, Any]:
    root = find_root() or Path.cwd()
    context = ssl.create_default_context()  # the system's authorities, or those of SSL_CERT_FILE
    named = root / (requests.utils.DEFAULT_CA_BUNDLE_PATH if isinstance(verify, bool) else verify)
    try:
        context.load_verify_locations(**{"capath" if named.is_dir() else "cafile": str(named)})
        if certificate:
            file, key, password = certificate
            context.load_cert_chain(root / file, key and root / key, password or "")
    except OSError as error:
        raise ConfigError(
            f"A certificate could not be loaded: {error}.",
            next_step="Check the PEM files in `verify`, REQUESTS_CA_BUNDLE and `kit.auth.certificate`.",
        ) from None
    if verify is False:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return {"ssl_context": context, "cert_reqs": context.verify_mode}


class Transport:
    def __init__(self, timeout: float, connections: int, verify: bool | str | Path) -> None:
        self._timeout, self._connections = timeout, connections
        self._verify = verify if isinstance(verify, bool) else str(verify)
        self._adapters: dict[Any, _Adapter] = {}

    def exchange(
        self,
        request: Request,
        url: str,
        headers: Mapping[str, Any],
        certificate: Certificate | None,
        cookies: CookieJar,
        into: IO[bytes] | None,
    ) -> Page:
        """Raises NETWORK_ERRORS. With `into`, a successful body goes to that file, whatever its size."""
        prepared, adapter = _prepared(request, url, headers), self._adapter(url, certificate)
        if cookies:
            prepared.prepare_cookies(cookies)
        raw: Any = adapter.send(prepared, stream=True, timeout=self._timeout, proxies=adapter.proxies)
        try:
            if "Set-Cookie" in raw.headers:
                extract_cookies_to_jar(cookies, prepared, raw)
            page = Page(request, url, raw.status, raw.headers, b"", _encoding(raw.headers))
            if into and page.status < 300:
                into.seek(0)
                into.truncate()
                for chunk in _body(raw):
                    into.write(chunk)
                    formats.check_unpacked(page, into.tell(), raw.tell())
                into.seek(0)
            else:
                page.content = self._content(raw, page)
        except BaseException:
            raw.close()
            raise
        finally:
            raw.release_conn()
        return page

    def _content(self, raw: urllib3.HTTPResponse, page: Page) -> bytes:
        formats.check_unpacked(page, raw.length_remaining or 0, 0)
        chunks, size, deadline = [], 0, time.monotonic() + self._timeout * BODY_TIMEOUTS
        for chunk in _body(raw):
            chunks.append(chunk)
            formats.check_unpacked(page, size := size + len(chunk), 0)
            if time.monotonic() > deadline:
                raise requests.Timeout("the response timed out while it was arriving")
        return b"".join(chunks)

    def _adapter(self, url: str, certificate: Certificate | None) -> _Adapter:
        scheme, host, *_ = urlsplit(url)
        if scheme not in ("http", "https"):
            raise SourceError(f"{url} is not an HTTP address.")
        return self._adapters.get(key := (scheme, host, certificate)) or self._adapters.setdefault(
            key, _Adapter(url, self._connections, self._verify, certificate)
        )


def method_after(page: Page) -> str:
    """The method with which a browser would follow a redirect."""
    prepared, response = requests.PreparedRequest(), requests.Response()
    prepared.method, response.status_code = page.request.method, page.status
    _RULES.rebuild_method(prepared, response)
    return prepared.method


def _prepared(request: Request, url: str, headers: Mapping[str, Any]) -> requests.PreparedRequest:
    prepared, body = requests.PreparedRequest(), request.body
    sent = {name: text(value) for name, value in headers.items() if value is not None}
    for name, value in sent.items():
        if not (value.isprintable() and value.isascii()):
            raise SourceError(f"The header {name} holds a line break or other text that HTTP forbids.")
    if not isinstance(body, str | bytes | None):
        kind = "application/x-www-form-urlencoded" if request.form else "application/json"
        body, sent = encoded(body) if request.form else to_body(body), {"Content-Type": kind} | sent
    prepared.method, prepared.url = request.method, url
    prepared.headers = requests.structures.CaseInsensitiveDict(_HEADERS | sent)
    prepared.body = body.encode() if isinstance(body, str) else body
    prepared.prepare_content_length(prepared.body)
    return prepared


def _encoding(headers: Any) -> str | None:
    """The charset that a response names. As in a browser, an unknown one counts as none."""
    if "charset" in headers.get("Content-Type", "").lower():
        with suppress(LookupError):
            return codecs.lookup(requests.utils.get_encoding_from_headers(headers) or "").name
    return None


def _body(raw: urllib3.HTTPResponse) -> Iterable[bytes]:
    """urllib3 does not notice a compressed body that stops early, so gzip and deflate are unpacked here.
    So is a gzip file of no stated length, whose own end is the only proof that it all arrived."""
    encoding, unmeasured = raw.headers.get("Content-Encoding", "").lower(), raw.length_remaining is None
    ours = encoding in ("gzip", "x-gzip", "deflate")
    chunks = iter(lambda: raw.read1(CHUNK, decode_content=bool(encoding) and not ours), b"")
    first = next(chunks, b"")
    whole = chain([first], chunks)
    return _inflated(whole) if ours or (unmeasured and first.startswith(_GZIP)) else whole


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    stream = None
    try:
        for chunk in chunks:
            while chunk:
                if stream is None or stream.eof:  # gzip may hold several members, and padding after them
                    if stream and chunk[0] != _GZIP[0]:
                        break
                    has_header = chunk[0] == _GZIP[0] or chunk[0] & 15 == zlib.DEFLATED
                    stream = zlib.decompressobj(32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
                yield stream.decompress(chunk, CHUNK)
                chunk = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush() if stream else b""
    except zlib.error as error:
        raise requests.exceptions.ContentDecodingError(f"its compressed body is damaged ({error})") from None
    if stream and not stream.eof:
        raise requests.ConnectionError("its compressed body was cut short")
