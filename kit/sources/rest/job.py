"""Asynchronous exports: submit, poll, download."""

import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kit.project.errors import SourceError
from kit.sources.rest import formats, template
from kit.sources.rest.audit import Audit
from kit.sources.rest.client import judged
from kit.sources.rest.endpoint import Job
from kit.sources.rest.fetch import Fetched, Fetcher
from kit.sources.rest.journal import SavedPage
from kit.sources.rest.messages import Page, Request, same_site, segment, text

FIRST_POLL = 0.1


def export(
    job: Job, fetcher: Fetcher, submit: Request, lookup: template.Lookup, folder: Path | None
) -> Iterator[Fetched]:
    """An export cannot be resumed midway, so none of its pages leads to the next."""
    submitted = fetcher.session.send(submit, fetcher.stream.ignore, fetcher.stream.on_response)
    received, first = 0, True
    if not submitted.ignored:
        finished = _wait(job, fetcher, submitted, lookup)
        for number, request in enumerate(_requests(job.download, [finished, submitted], fetcher, lookup)):
            for page, continues in _download(fetcher, request, submit.digest() + b"%d" % number, folder):
                yield SavedPage(first=first, before=received, received=page.count, continues=continues), page
                received, first = received + page.count, False
    ignored = submitted.status if submitted.ignored else 0
    yield SavedPage(first=first, last=True, ignored=ignored), submitted


def _wait(job: Job, fetcher: Fetcher, submitted: Page, lookup: template.Lookup) -> Page:
    if job.poll:
        poll = _requests(job.poll, [submitted], fetcher, lookup)[0]
    elif "Location" in submitted.headers:
        poll = _link(submitted.headers["Location"], submitted)
    else:
        raise SourceError(f"{submitted!r} with no Location header.", next_step="Give `poll`.")
    pause, end = FIRST_POLL, time.monotonic() + job.deadline
    while True:
        page = fetcher.session.send(poll, judge=fetcher.stream.on_response)
        if (found := page.get(job.status)) is None:
            raise SourceError(f"{page!r} with no status at {job.status}.", next_step="Correct `status`.")
        if text(found).lower() in job.done:
            return page
        if text(found).lower() in job.failed:
            raise SourceError(
                f"The export at {poll!r} ended as {found}.", next_step="Run again to submit it anew."
            )
        if time.monotonic() >= end:
            raise SourceError(
                f"The export at {poll!r} was still {found} at its deadline of {job.deadline:g} s.",
                next_step="Raise `deadline`, or add that status to `done` or `failed`.",
            )
        pause = min(pause * 2, job.every)
        fetcher.session.sleep(min(pause, end - time.monotonic()))


def _requests(path: str, pages: list[Page], fetcher: Fetcher, lookup: template.Lookup) -> list[Request]:
    def in_job(scope: str, name: str, spec: str | None) -> Any:
        if scope != "job":
            return lookup(scope, name, spec)
        for page in pages:
            if (found := page.get(name)) is not None:
                return found
        raise SourceError(f"{pages[0]!r} with nothing at {name}.", next_step="Correct `poll` or `download`.")

    path = fetcher.session.reveal(path)
    if template.PLACEHOLDER.fullmatch(path):
        links = template.fill(path, in_job)
        return [_link(str(link), pages[0]) for link in (links if isinstance(links, list) else [links])]
    submit, request = pages[-1].request, fetcher.session.request("GET", template.fill(path, in_job, segment))
    return [replace(request, headers=submit.headers) if same_site(submit.url, request.url) else request]


def _download(
    fetcher: Fetcher, request: Request, name: bytes, folder: Path | None
) -> Iterator[tuple[Page, bool]]:
    """Each page or chunk of a file, and whether it continues the one before."""
    stream = fetcher.stream
    if stream.paging:
        for saved, page in fetcher.pages(stream.paged(request), name=name):
            if saved.ignored:
                raise SourceError(f"The finished export at {request!r} gave an ignored response.")
            yield page, False
        return
    with tempfile.TemporaryFile(dir=folder) as file:  # it has no name, and goes even after a kill
        head, audit = fetcher.session.send(request, format=stream.format, into=file), Audit(stream)
        last = None
        for document in formats.documents(head, file, os.fstat(file.fileno()).st_size):
            page = replace(head)
            page.document = document
            fetcher.selector.select(page)
            page.verdict = "accept" if judged(page, stream.on_response) == "accept" else None
            audit.received += page.count
            continues, last = bool(last), (page, fetcher.inspect(page))
            yield page, continues
        if last:
            audit.check_end(*last)


def _link(link: str, page: Page) -> Request:
    return replace(page.request.follow(link, page, keep_params=False), method="GET", body=None)
