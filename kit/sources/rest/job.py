"""Asynchronous exports: submit, poll, download."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kit.project.errors import SourceError
from kit.sources.rest import formats, template
from kit.sources.rest.fetch import Arrival, Fetcher
from kit.sources.rest.messages import Page, Request, same_site, segment, text
from kit.values.times import duration

FIRST_POLL = 0.1


@dataclass(frozen=True)
class Job:
    poll: str | None
    status: Any
    done: Sequence[str]
    failed: Sequence[str]
    download: str
    every: Any
    deadline: Any

    def arrivals(
        self, fetcher: Fetcher, submit: Request, lookup: template.Lookup, folder: Path | None
    ) -> Iterator[Arrival]:
        stream, session = fetcher.stream, fetcher.session
        submitted = session.send(submit, stream.ignore, stream.on_response)
        if submitted is None:
            yield Arrival(None, 0, first=True, last=True)
            return
        received, first = 0, True
        for request in self._requests(
            self.download, [self._wait(fetcher, submitted, lookup), submitted], fetcher, lookup
        ):
            for page in self._download(fetcher, request, folder):
                yield Arrival(page, received, first, last=False)
                received, first = received + page.count, False
        yield Arrival(Page(submit, submitted.url, 204, {}, b""), received, first, last=True)

    def _wait(self, fetcher: Fetcher, submitted: Page, lookup: template.Lookup) -> Page:
        if self.poll:
            poll = self._requests(self.poll, [submitted], fetcher, lookup)[0]
        elif "Location" in submitted.headers:
            poll = _link(submitted.headers["Location"], submitted)
        else:
            raise SourceError(f"{submitted!r} with no Location header.", next_step="Give `poll`.")
        limit, pause = duration(self.deadline).total_seconds(), FIRST_POLL
        end = time.monotonic() + limit
        while True:
            page = fetcher.session.answer(poll, judge=fetcher.stream.on_response)
            if (found := page.get(self.status)) is None:
                raise SourceError(f"{page!r} with no status at {self.status}.", next_step="Correct `status`.")
            status = text(found).lower()
            if status in self.done:
                return page
            if status in self.failed:
                raise SourceError(
                    f"The export at {poll!r} ended as {found}.", next_step="Run again to submit it anew."
                )
            if time.monotonic() >= end:
                raise SourceError(
                    f"The export at {poll!r} was still {found} at its deadline of {limit:g} s.",
                    next_step="Raise `deadline`, or add that status to `done` or `failed`.",
                )
            pause = min(pause * 2, duration(self.every).total_seconds())
            fetcher.session.sleep(min(pause, end - time.monotonic()))

    def _requests(
        self, path: str, pages: list[Page], fetcher: Fetcher, lookup: template.Lookup
    ) -> list[Request]:
        def in_job(scope: str, name: str, spec: str | None) -> Any:
            if scope != "job":
                return lookup(scope, name, spec)
            for page in pages:
                if (found := page.get(name)) is not None:
                    return found
            raise SourceError(
                f"{pages[0]!r} with nothing at {name}.", next_step="Correct `poll` or `download`."
            )

        if template.PLACEHOLDER.fullmatch(path):
            links = template.fill(path, in_job)
            return [_link(str(link), pages[0]) for link in (links if isinstance(links, list) else [links])]
        filled = template.fill(path, in_job, segment)
        submit, request = pages[-1].request, fetcher.session.client.request("GET", filled)
        return [replace(request, headers=submit.headers) if same_site(submit.url, request.url) else request]

    def _download(self, fetcher: Fetcher, request: Request, folder: Path | None) -> Iterator[Page]:
        stream = fetcher.stream
        if stream.paging:
            for arrival in fetcher.pages(stream.paged(request)):
                if arrival.page is None and arrival.first:
                    raise SourceError(f"The finished export at {request!r} gave an ignored response.")
                yield from [arrival.page] if arrival.page else ()
            return
        with tempfile.TemporaryFile(dir=folder) as file:  # it has no name, and goes even after a kill
            head = fetcher.session.answer(request, format=stream.format, into=file)
            for document in formats.documents(head, file, os.fstat(file.fileno()).st_size):
                page = replace(head)
                page.document = document
                fetcher.selector.select(page)
                yield page


def _link(link: str, page: Page) -> Request:
    return replace(page.request.follow(link, page, keep_params=False), method="GET", body=None)
