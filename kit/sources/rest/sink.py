"""The HTTP half of reverse ETL: rows go out in batches, and each comes back accepted or rejected."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kit.project.credentials import register_sent
from kit.project.errors import ConfigError, SourceError
from kit.project.secrets import reveal, scrub
from kit.sources.calls import call
from kit.sources.paths import Raw
from kit.sources.pieces import to_json
from kit.sources.rest.client import Client, Session, StatusError, backoff, lasting
from kit.sources.rest.messages import Page
from kit.sources.rest.workers import concurrently

ROWS_AT_FAULT = (400, 409, 413, 422)
# Reasons that blame another row or the receiver, and not the row itself. The words are BigQuery's.
PASSING = {"stopped", "timeout", "backendError", "internalError", "rateLimitExceeded"}


@dataclass(frozen=True)
class Outgoing:
    id: str  # the same whenever this version of the row is sent
    mapped: Any
    size: int


Answer = tuple[Outgoing, str | None]  # and why it was rejected


@dataclass(eq=False, repr=False)
class Sink:
    client: Client
    path: str
    batch: int
    row: Callable[[dict[str, Any]], Any] | None = None
    body: Callable[[list[Any]], Any] | None = None
    method: str = "POST"
    params: Any = None
    headers: Any = None
    id_field: str | None = None
    id_header: str | None = "Idempotency-Key"
    rejected: Callable[[Any], Mapping[int, Any]] | None = None
    max_bytes: int = 9_000_000
    name: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.batch, int) or self.batch < 1:
            raise ConfigError("A sink's `batch` is a number of rows, 1 or more.")
        if not all(one is None or callable(one) for one in (self.row, self.body, self.rejected)):
            raise ConfigError("A sink's `row`, `body` and `rejected` are functions.")
        settings = reveal({"params": dict(self.params or {}), "headers": dict(self.headers or {})})
        self.request = self.client.request(self.method, reveal(self.path), **settings)
        register_sent(self.request.params)
        register_sent(self.request.headers, unless_harmless=True)
        self.name = self.name or scrub(f"{self.request.method} {lasting(self.request.address())}")

    def prepare(self, ids: Sequence[str], rows: Sequence[dict[str, Any]]) -> list[Outgoing]:
        mapped = call("row", self.row, rows) if self.row else rows
        if self.id_field:
            mapped = call("id_field", lambda at: {self.id_field: ids[at], **mapped[at]}, range(len(ids)))
        sizes = map(len, call("row", to_json, mapped))
        return [Outgoing(*parts) for parts in zip(ids, mapped, sizes, strict=True)]

    def batches(self, rows: Iterable[Outgoing]) -> Iterator[list[Outgoing]]:
        batch, size = list[Outgoing](), 0
        for row in rows:
            if batch and (len(batch) == self.batch or size + row.size > self.max_bytes):
                yield batch
                batch, size = [], 0
            batch.append(row)
            size += row.size + 1
        yield from [batch] if batch else ()

    def content(self, batch: Sequence[Outgoing]) -> bytes:
        return call(
            "body", lambda rows: to_json(self.body(rows) if self.body else rows), [[r.mapped for r in batch]]
        )[0]

    def deliver(self, session: Session, rows: Sequence[Outgoing]) -> Iterator[list[Answer]]:
        batches = list(self.batches(rows))
        workers = min(self.client.pace.workers, len(batches))
        return concurrently(batches, lambda batch: self._settle(session, batch), workers, session.stop)

    def _settle(self, session: Session, batch: list[Outgoing], failures: int = 0) -> Iterator[list[Answer]]:
        request = replace(self.request, body=Raw(self.content(batch)))
        if self.id_header:
            request = request.set(
                self.id_header, hashlib.sha1("".join(r.id for r in batch).encode()).hexdigest(), "header"
            )
        try:
            page = session.answer(request)
        except StatusError as error:
            if error.status not in ROWS_AT_FAULT:
                raise
            if len(batch) == 1:
                yield [(batch[0], error.cause)]
            for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]) if batch[1:] else ():
                yield from self._settle(session, half)
            return
        reasons = self._rejections(page, len(batch))
        again = [at for at, reason in reasons.items() if _is_passing(reason)]
        said = {
            at: why if isinstance(why, str) else json.dumps(why, default=str) for at, why in reasons.items()
        }
        yield [(row, said.get(at)) for at, row in enumerate(batch) if at not in again]
        if len(again) == len(batch):
            if failures >= self.client.retries:
                raise SourceError(
                    f"{page!r}, and took none of the rows: {said[0][:300]}", next_step="Run again later."
                )
            session.sleep(backoff(failures))
        if again:
            yield from self._settle(
                session, [batch[at] for at in sorted(again)], failures + (len(again) == len(batch))
            )

    def _rejections(self, page: Page, sent: int) -> Mapping[int, Any]:
        reply: Any = page.content.decode(errors="replace")
        if reply.lstrip().lower().startswith(("<!doctype html", "<html")):
            raise SourceError(f"{page!r} with an HTML page.", next_step="Check the address and the sign-in.")
        with suppress(ValueError):
            reply = json.loads(reply)
        found = (call("rejected", self.rejected, [reply])[0] or {}) if self.rejected else _listed(reply)
        if not isinstance(found, Mapping) or not all(at in range(sent) for at in found):
            raise SourceError(
                f"{page!r} with errors that name no rows of the batch: {scrub(str(reply))[:300]}",
                next_step="Give the sink `rejected`, a function from the reply to {row position: reason}.",
            )
        return found

    def __repr__(self) -> str:
        return f"Sink {self.name}, {self.batch} rows a request"


def _listed(reply: Any) -> dict[int, Any] | None:
    """The rejections in the usual shapes of reply; None where it reports a failure in some other way."""
    if not isinstance(reply, dict):
        return {}
    errors: Any = next(
        filter(None, map(reply.get, ("insertErrors", "errors", "rejected", "failed", "error"))), []
    )
    if not isinstance(errors, list) or not all(isinstance(one, dict) and "index" in one for one in errors):
        return None
    if not errors and any(reply.get(flag) is False for flag in ("ok", "success")):
        return None
    return {one["index"]: one.get("errors") or one for one in errors}


def _is_passing(reason: Any) -> bool:
    listed = reason if isinstance(reason, list) and reason else [reason]
    return all(str(one.get("reason") if isinstance(one, dict) else one) in PASSING for one in listed)
