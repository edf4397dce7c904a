"""The HTTP half of reverse ETL: rows go out in batches, and each comes back accepted or rejected."""

import hashlib
import json
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kit.project.config import Project, Target
from kit.project.credentials import is_credential_name, leaves, register_sent
from kit.project.errors import SourceError
from kit.project.secrets import MASK, scrub
from kit.sources.calls import call
from kit.sources.paths import Raw
from kit.sources.pieces import to_json
from kit.sources.rest import signs
from kit.sources.rest.client import Client, Session, StatusError, backoff, without_local_port
from kit.sources.rest.messages import Page
from kit.sources.rest.workers import concurrently
from kit.values.names import snake_case

ROWS_AT_FAULT = (400, 409, 413, 422)
# Reasons that blame another row or the receiver, and not the row itself. The words are BigQuery's.
TRANSIENT = {"stopped", "timeout", "backendError", "internalError", "rateLimitExceeded"}
_FAILURES = re.compile(r"(^|_)(errors?|failed|failures?|rejected|invalid|unprocessed)($|_)")

Answer = tuple[str, str | None]  # a row's id, and why it was rejected


class Outgoing(NamedTuple):
    id: str  # the same whenever this version of the row is sent
    mapped: Any
    size: int


@dataclass(eq=False, repr=False, kw_only=True)
class Sink:
    """The arguments of `Api.sink`, with their secrets masked. `open` gives what kit.stages.send calls a sink."""

    client: Client
    path: str
    batch: int
    row: Callable[[dict[str, Any]], Any] | None
    body: Callable[[list[Any]], Any] | None
    method: str
    params: Any
    headers: Any
    id_field: str | None
    id_header: str | None
    rejected: Callable[[Any], Mapping[int, Any]] | None
    max_bytes: float
    name: str | None

    def __post_init__(self) -> None:
        self._shown = Receiver(self, Session(self.client)).name

    def open(self, project: Project, target: Target) -> "Receiver":
        return Receiver(self, Session(self.client, (project, target)))

    def __repr__(self) -> str:
        return f"Sink {self._shown}, {self.batch} rows a request"


class Receiver:
    def __init__(self, sink: Sink, session: Session) -> None:
        self.sink, self.session, self.stats = sink, session, session.stats
        self.rows_at_once = sink.batch * sink.client.limiter.workers
        path, params, headers = session.reveal([sink.path, dict(sink.params or {}), dict(sink.headers or {})])
        self.request = request = session.request(sink.method, path, params=params, headers=headers)
        register_sent(request.params)
        register_sent(request.headers, unless_harmless=True)
        self._address = f"{request.method} {without_local_port(request.address())}"
        # What is scrubbed varies between processes and can make two addresses alike. So a name with a mask
        # in it ends in a hash of the address, which stays the same when a credential rotates.
        named = session.masked(request.params, sink.path) | dict(sink.params or {})
        lasting = sorted(
            f"{name}={value}"
            for name, value in named.items()
            if MASK in str(value) or not is_credential_name(name)
        )
        identity = request.method, without_local_port(session.masked(request.url, sink.path)), lasting
        self._suffix = " #" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
        shown = scrub(self._address)
        self.name = str(sink.name or shown + (self._suffix if shown != self._address else ""))

    def had_name(self, stored: str) -> bool:
        """Whether acknowledgements under another name are this sink's, from a run that masked other text."""
        masks = re.fullmatch("(.+)".join(map(re.escape, stored.split(MASK))), self._address)
        is_same = masks is not None and all(scrub(hidden) == MASK for hidden in masks.groups())
        return not self.sink.name and (is_same or stored.endswith(self._suffix))

    def first_body(self, rows: Mapping[str, dict[str, Any]]) -> Any:
        return next((json.loads(self._content(batch)) for batch in self._batches(rows)), None)

    def deliver(self, rows: Mapping[str, dict[str, Any]]) -> Generator[list[Answer], None, None]:
        batches = list(self._batches(rows))
        workers = min(self.sink.client.limiter.workers, len(batches))
        return concurrently(batches, self._post, workers, self.session.stop)

    def _batches(self, rows: Mapping[str, dict[str, Any]]) -> Iterator[list[Outgoing]]:
        sink, ids, mapped = self.sink, list(rows), list(rows.values())
        if sink.row:
            mapped = call("row", sink.row, mapped)
        if sink.id_field:
            mapped = call("id_field", lambda at: {sink.id_field: ids[at], **mapped[at]}, range(len(ids)))
        batch, size = list[Outgoing](), 0
        for row in map(Outgoing, ids, mapped, map(len, call("row", to_json, mapped))):
            if batch and (len(batch) == sink.batch or size + row.size > sink.max_bytes):
                yield batch
                batch, size = [], 0
            batch.append(row)
            size += row.size + 1
        yield from [batch] if batch else ()

    def _content(self, batch: Sequence[Outgoing]) -> bytes:
        body = self.sink.body or list
        return call("body", lambda rows: to_json(body(rows)), [[row.mapped for row in batch]])[0]

    def _post(self, batch: list[Outgoing], failures: int = 0) -> Iterator[list[Answer]]:
        request = replace(self.request, body=Raw(self._content(batch)))
        if self.sink.id_header:
            key = hashlib.sha1("".join(row.id for row in batch).encode()).hexdigest()
            request = request.set(self.sink.id_header, key, "header")
        try:
            page = self.session.send(request)
        except StatusError as error:
            if error.status not in ROWS_AT_FAULT:
                raise
            if len(batch) == 1:
                yield [(batch[0].id, error.cause)]
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if batch[1:] else ():
                yield from self._post(half)
            return
        reasons = self._rejections(page, batch)
        again = [at for at, reason in reasons.items() if _is_transient(reason)]
        said = {
            at: why if isinstance(why, str) else json.dumps(why, default=str) for at, why in reasons.items()
        }
        yield [(row.id, said.get(at)) for at, row in enumerate(batch) if at not in again]
        if len(again) == len(batch):
            if failures >= self.sink.client.retries:
                raise SourceError(
                    f"{page!r}, and took none of the rows: {scrub(said[0])[:300]}",
                    next_step="Run again later.",
                )
            self.session.sleep(backoff(failures))
        if again:
            yield from self._post([batch[at] for at in sorted(again)], failures + (len(again) == len(batch)))

    def _rejections(self, page: Page, batch: Sequence[Outgoing]) -> Mapping[int, Any]:
        reply: Any = page.content.decode(page.encoding or "utf-8", errors="replace")
        own = self.sink.rejected
        if reply.lstrip().lower().startswith(("<!doctype html", "<html")):
            raise SourceError(f"{page!r} with an HTML page.", next_step="Check the address and the sign-in.")
        if page.request.body is None and 303 not in page.redirects and not own:
            raise SourceError(
                f"{self.request!r} was redirected to {page.request!r}, so the rows may not have arrived.",
                next_step="Correct the address. If the reply there tells of the rows, give the sink `rejected`.",
            )
        with suppress(ValueError):
            reply = json.loads(reply)
        found = (call("rejected", own, [reply])[0] or {}) if own else _listed(reply, batch)
        if not isinstance(found, Mapping) or not all(at in range(len(batch)) for at in found):
            raise SourceError(
                f"{page!r} with errors that name no rows of the batch: {scrub(str(reply))[:300]}",
                next_step="Give the sink `rejected`, a function from the reply to {row position: reason}.",
            )
        return found


def _listed(reply: Any, batch: Sequence[Outgoing]) -> dict[int, Any] | None:
    """The rejections in the usual shapes of reply; None where it reports a failure in some other way."""
    for name in ("insertErrors", "errors", "rejected", "failed") if isinstance(reply, dict) else ():
        listed = reply.get(name)
        if (
            listed
            and isinstance(listed, list)
            and all(isinstance(one, dict) and "index" in one for one in listed)
        ):
            return {one["index"]: one.get("errors") or one for one in listed}
    failures = set(_failures(reply))
    # A reply may echo the rows, and a row may well have a `status` of "failed".
    return (
        None if failures and failures - set(_failures(json.loads(to_json([r.mapped for r in batch])))) else {}
    )


def _failures(value: Any) -> Iterable[tuple[str, Any]]:
    """The fields, at any depth, that tell of a failure."""
    for path, leaf in leaves(value):
        names = [key for key in path if isinstance(key, str)]
        name = names[-1] if names else ""
        is_status = name in ("status", "statusCode") and re.fullmatch(r"[45]\d\d", str(leaf))
        if (
            is_status
            or any(kind == "error" and test(leaf) for kind, test in signs.candidates(name))
            or (signs.is_error(leaf) and any(_FAILURES.search(snake_case(one)) for one in names))
        ):
            yield name, leaf


def _is_transient(reason: Any) -> bool:
    listed = reason if isinstance(reason, list) and reason else [reason]
    return all(str(one.get("reason") if isinstance(one, dict) else one) in TRANSIENT for one in listed)
