"""`kit.api`: any REST API as a source, or as the receiver of reverse ETL."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from kit.project.errors import ConfigError
from kit.project.secrets import scrub
from kit.sources.calls import Dict, Function, checked
from kit.sources.cursor.options import CursorOption, DuplicatesOption
from kit.sources.rest.client import Auth, Client, Session
from kit.sources.rest.endpoint import Job
from kit.sources.rest.limiter import RateLimiter
from kit.sources.rest.messages import text
from kit.sources.rest.stream import Stream
from kit.sources.rest.transport import Transport
from kit.values.times import duration

Count = Annotated[int, Meta(ge=1, description="a whole number above 0")]
Retries = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
Workers = Annotated[int, Meta(ge=1, le=256, description="a whole number from 1 to 256")]
Paths = Annotated[Iterable[Any] | None, Meta(description="a path or a list of paths")]
Statuses = Annotated[int | list[int] | None, Meta(description="a list of statuses, such as [404],")]
Format = Annotated[
    Literal["json", "jsonl", "csv", "tsv", "xml"] | None, Meta(description="json, jsonl, csv, tsv or xml")
]
SchemaChange = Annotated[Literal["evolve", "fail"] | None, Meta(description='"evolve" or "fail"')]


class Api:
    def __init__(self, client: Client) -> None:
        self._client, self._base_url = client, Session(client).base_url  # a session checks the settings

    @checked
    def stream(
        self,
        path: str = "",
        records: Any = None,
        *,
        key: Any = None,
        params: Dict = None,
        headers: Dict = None,
        method: str | None = None,
        body: Any = None,
        form: Dict = None,
        paging: Any = None,
        cursor: CursorOption = None,
        parent: Any = None,
        parent_where: Function = None,
        meta: Paths = None,
        format: Format = None,
        optional: bool = False,
        ignore: Statuses = None,
        on_response: Function = None,
        where: Function = None,
        add: Dict = None,
        drop: Paths = None,
        rename: Dict = None,
        types: Dict = None,
        duplicates: DuplicatesOption = "refuse",
        on_schema_change: SchemaChange = None,
    ) -> Stream:
        """An endpoint's records, for `stage.load`.

        In a path into JSON, -1 is the last element, and a key with a dot, such as @odata.nextLink, works as
        written. A `*` that `meta` shares with `records` is the same match, and a `meta` path that ends in it
        gives the matched key. Text is in the response's charset, else UTF-8. CSV needs a header on its first
        line. CSV and XML values are text, an empty one is null, and an attribute is `@name`.

        Placeholders work in `path` (escaped), `params`, `headers`, `body`, `form` and `add`, and text that is
        just one keeps the value's type. They are {window.start}, {window.end}, {parent.team.id}, and in `add`
        {record.address.city}. {parent.parent_id} is what the parent kept of its own parent. One that starts
        the path is a link to follow if its name ends in url, uri, link, href or self.

        Args:
            path: Under the base URL. It may hold a query, and placeholders such as {parent.id}.
            records: The path to the records. Without it, the body is the record or the list of them.
            key: The field that identifies a record, or a list of them.
            params: Query parameters. A list repeats one, and None leaves it out.
            headers: The request's headers.
            method: The HTTP method. A stream's default is GET, or POST where there is a body.
            body: A JSON body. Text and bytes go as they are.
            form: A form, in place of `body`.
            paging: How to get the next page, from `kit.paging`. False reads one page on purpose.
            cursor: A `kit.cursor`, to read only what is new.
            parent: A stream, a list of dicts, a DataFrame or a table. Each of its records gets a request.
            parent_where: A function that says whether a parent gets a request.
            meta: Paths to values around the records, to add as columns: a list, or {column: path}.
            format: "json", "jsonl", "csv", "tsv" or "xml", where the response does not say.
            optional: Whether the API leaves out the `records` path when it has no records.
            ignore: Statuses that do not fail the load, such as [404]. Their stored rows stay.
            on_response: A function of a page that gives "retry", "ignore", "accept", "fail" or None.
            where: A function that says whether to keep a record. Under a cursor and a key, one that stops
                passing loses its row, unless mode="merge".
            add: Fields to set: {name: a value, text with placeholders, or a function of the record}.
            drop: Paths of fields to leave out. `*` is any key or part of one, and `**` any depth.
            rename: New names for top-level fields: {old: new}.
            types: Column types: {field: an Ibis type's name}.
            duplicates: "last" keeps the last of differing records that share a key, and does not refuse them.
            on_schema_change: "fail" stops the stage when a column would be added or widened.

        Example:
            shop.stream("orders", records="data", key="id", paging=kit.paging.token("next", param="after"))
        """
        return Stream(**self._settings(locals()))

    @checked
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
        records: Any = None,
        key: Any = None,
        params: Dict = None,
        headers: Dict = None,
        method: str | None = "POST",
        body: Any = None,
        form: Dict = None,
        paging: Any = None,
        cursor: CursorOption = None,
        parent: Any = None,
        parent_where: Function = None,
        meta: Paths = None,
        format: Format = None,
        optional: bool = False,
        ignore: Statuses = None,
        on_response: Function = None,
        where: Function = None,
        add: Dict = None,
        drop: Paths = None,
        rename: Dict = None,
        types: Dict = None,
        duplicates: DuplicatesOption = "refuse",
        on_schema_change: SchemaChange = None,
    ) -> Stream:
        """An export that is submitted, polled and downloaded, for `stage.load`.

        A cursor or a parent gives one export for each window or parent. CSV and JSON Lines downloads may be
        of any size; while one is read, it sits whole in an unnamed temporary file. A resumed run submits an
        unfinished export again.

        Args:
            path: Where to submit it.
            poll: Where to ask for its status; by default the Location header. {job.id} is the submission's `id`.
            status: The path to the status in the reply to a poll.
            done: The statuses of a finished export, in any case.
            failed: The statuses of a failed one.
            download: A path, or a placeholder for a link or a list of links in either reply.
            every: The longest pause between polls.
            deadline: How long to wait for the export.
            <the arguments of a stream>

        Example:
            shop.job("reports", body={"kind": "orders"}, poll="reports/{job.id}", download="{job.result.url}")
        """
        settings = self._settings(locals())
        for name in ("poll", "status", "done", "failed", "download", "every", "deadline"):
            del settings[name]
        seconds = duration(every).total_seconds(), duration(deadline).total_seconds()
        return Stream(
            **settings, job=Job(poll, status, _statuses(done), _statuses(failed), download, *seconds)
        )

    @checked
    def sink(
        self,
        path: str = "",
        batch: Count = 500,
        *,
        row: Function = None,
        body: Function = None,
        method: str = "POST",
        params: Dict = None,
        headers: Dict = None,
        id_field: str | None = None,
        id_header: str | None = "Idempotency-Key",
        rejected: Function = None,
        max_bytes: float = 9_000_000,
        name: str | None = None,
    ) -> Any:
        """A receiver of rows, for `stage.send`.

        A 2xx reply accepts the rows, except those that it lists as {"index": ...} under `errors`,
        `insertErrors`, `rejected` or `failed`; one with a transient `reason`, such as "timeout", is retried.
        On 400, 409, 413 or 422 the batch is halved until the rows at fault are found. Any other reply or sign
        of failure fails the send, and the rows stay pending. Decimals go as exact numbers, times as ISO 8601
        and bytes as base64. Batches go side by side; `workers=1` on the API sends them in key order.

        Args:
            path: Under the base URL.
            batch: The most rows in a request.
            row: A function from a row's dict to what is sent for it. JSON columns arrive parsed.
            body: A function from a batch's list of mapped rows to the JSON body.
            method: The HTTP method.
            params: Query parameters.
            headers: The request's headers.
            id_field: A field to add to each row, with a key that is the same for that version of the row.
            id_header: The header with a key that is the same for the same batch. None leaves it out.
            rejected: A function from the reply's JSON to {position in the batch: reason}.
            max_bytes: The most bytes of rows in a request.
            name: What acknowledgements are kept under; by default the method and the address.

        Example:
            crm.sink("contacts/batch", body=lambda rows: {"contacts": rows})
        """
        settings = self._settings(locals())
        from kit.sources.rest.sink import Sink  # it imports Arrow

        return Sink(**settings)

    def _settings(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name != "self"} | {"client": self._client}

    def __repr__(self) -> str:
        return scrub(f"kit.api({self._base_url!r})")


_SHARED = str(Api.stream.__doc__).partition("{parent.id}.")[2].partition("Example:")[0].strip()
Api.job.__doc__ = str(Api.job.__doc__).replace("<the arguments of a stream>", _SHARED)


def _statuses(given: Any) -> list[str]:
    return [text(one).lower() for one in ([given] if isinstance(given, str | int) else given)]


@checked
def api(
    base_url: str,
    auth: Auth | list[Auth] | None = None,
    headers: Dict = None,
    params: Dict = None,
    rate: str | float | None = None,
    workers: Workers = 16,
    timeout: Any = 60,
    retries: Retries = 5,
    max_wait: Any = "10m",
    verify: bool | str | Path = True,
) -> Api:
    """An API: where it is, how to sign in, and how fast it may be asked.

    Proxies, NO_PROXY and REQUESTS_CA_BUNDLE work as in `requests`; the system's authorities and
    SSL_CERT_FILE are trusted too. Redirects work as in a browser, ten at most, but a body follows a 301, or
    a 302 to the same path, on its own host. The wait before a retry doubles from half a second to 30, and a
    timeout, 429 or 503 halves the number of workers for a while.

    Args:
        base_url: The address to which paths are added.
        auth: A sign-in from `kit.auth`, or a list of them.
        headers: Headers for every request to this host.
        params: Query parameters for every request to this host.
        rate: The most requests in a period, such as "10/s", "100/min" or "50/10s". They are spaced evenly.
        workers: The most requests at once, up to 256.
        timeout: Seconds, or a duration, to connect and for each read. A page may take ten of them in all.
        retries: How often a request is tried again.
        max_wait: The stage fails if the API asks for a longer wait.
        verify: A PEM file or folder of private authorities, or False to check no certificate.

    Example:
        shop = kit.api("https://shop.example.com/v2", kit.auth.bearer(kit.secret("SHOP_TOKEN")), rate="10/s")
    """
    auths = list(auth) if isinstance(auth, list) else [] if auth is None else [auth]
    if not all(isinstance(one, Auth) for one in auths):
        raise ConfigError(
            "`auth` takes one of kit.auth's sign-ins, such as kit.auth.bearer(token), or a list."
        )
    if not (seconds := duration(timeout).total_seconds()):
        raise ConfigError("`timeout` must be more than zero.")
    limiter = RateLimiter(workers, rate, duration(max_wait).total_seconds())
    transport = Transport(seconds, workers, verify)
    return Api(
        Client(str(base_url), auths, dict(headers or {}), dict(params or {}), retries, limiter, transport)
    )
