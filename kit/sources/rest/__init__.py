"""`kit.api`: any REST API as a source, or as the receiver of reverse ETL."""

from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from kit.project.credentials import register_sent
from kit.project.errors import ConfigError
from kit.project.secrets import reveal, scrub
from kit.sources.calls import checked, with_options
from kit.sources.rest.auth import Auth, basic
from kit.sources.rest.client import Client, query_of
from kit.sources.rest.job import Job
from kit.sources.rest.messages import text
from kit.sources.rest.pace import Pace
from kit.sources.rest.stream import Stream
from kit.sources.rest.transport import Transport
from kit.values.times import duration

if TYPE_CHECKING:
    from kit.sources.rest.sink import Sink


class Api:
    def __init__(self, client: Client) -> None:
        self._client = client

    @with_options(Stream)
    def stream(self, path: str = "", records: Any = None, **options: Any) -> Stream:
        """An endpoint's records, for `stage.load`.

        Request: params, headers, method, body, form, paging, cursor, parent, parent_where.
        Response: records, meta, format, optional, ignore, on_response.
        Rows: key, where, add, drop, rename, types, on_schema_change.
        """
        return Stream(self._client, path, records, **options)

    @with_options(Stream)
    def job(
        self,
        path: str,
        *,
        poll: str | None = None,
        status: Any = "status",
        done: Any = ("done", "complete", "completed", "finished", "ready", "success", "succeeded"),
        failed: Any = ("failed", "error", "cancelled", "canceled", "aborted", "expired"),
        download: str = "{job.url}",
        every: Any = "10s",
        deadline: Any = "1h",
        **options: Any,
    ) -> Stream:
        """An export that is submitted at `path`, polled and downloaded. It takes a stream's options too."""
        ends = _statuses(done), _statuses(failed)
        job = Job(reveal(poll), status, *ends, reveal(download), duration(every), duration(deadline))
        options.setdefault("method", "POST")
        return Stream(self._client, path, job=job, **options)

    def sink(self, path: str = "", batch: int = 500, **options: Any) -> "Sink":
        """A receiver of rows, for `stage.send`: row, body, method, params, headers, rejected and more."""
        from kit.sources.rest.sink import Sink

        return checked(Sink)(self._client, path, batch, **options)

    def __repr__(self) -> str:
        return scrub(f"kit.api({self._client.base_url!r})")


def _statuses(given: Any) -> list[str]:
    return [text(one).lower() for one in ([given] if isinstance(given, str | int) else given)]


@checked
def api(
    base_url: str,
    auth: Auth | list[Auth] | None = None,
    headers: dict[str, Any] | None = None,
    params: dict[str, Any] | None = None,
    rate: str | float | None = None,
    workers: int = 16,
    timeout: Any = 60,
    retries: int = 5,
    max_wait: Any = "10m",
    verify: bool | str | Path = True,
) -> Api:
    """An API: where it is, how to sign in, and how hard it may be asked."""
    url = urlsplit(reveal(str(base_url) if not isinstance(base_url, str) else base_url))
    auths = list(auth) if isinstance(auth, list) else [] if auth is None else [auth]
    if url.username:
        auths.append(basic(unquote(url.username), unquote(url.password or "")))
    shared = {
        "headers": reveal(dict(headers or {})),
        "params": query_of(url.query) | reveal(dict(params or {})),
    }
    register_sent(shared, unless_harmless=True)
    base = url._replace(netloc=url.netloc.rpartition("@")[2], query="", fragment="").geturl()
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ConfigError(f"{base!r} is not an API's address.", next_step="Start it with https://.")
    if not all(isinstance(one, Auth) for one in auths):
        raise ConfigError(
            "`auth` takes one of kit.auth's sign-ins, such as kit.auth.bearer(token), or a list."
        )
    if not (isinstance(workers, int) and 1 <= workers <= 256 and isinstance(retries, int) and retries >= 0):
        raise ConfigError("`workers` is a whole number from 1 to 256, and `retries` is 0 or more.")
    if not (seconds := duration(timeout).total_seconds()):
        raise ConfigError("`timeout` must be more than zero.")
    pace = Pace(workers, rate, duration(max_wait).total_seconds())
    return Api(
        Client(
            base, auths, retries=retries, pace=pace, transport=Transport(seconds, workers, verify), **shared
        )
    )
