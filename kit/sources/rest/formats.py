"""Responses in JSON, JSON Lines, CSV and XML, zipped or not, as JSON documents."""

import codecs
import io
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, Protocol, TextIO
from urllib.parse import urlsplit
from xml.parsers.expat import ExpatError

import msgspec
from msgspec import Raw

from kit.project.errors import SourceError
from kit.project.secrets import scrub
from kit.sources import paths
from kit.sources.batch import as_arrays
from kit.sources.formats import unpack

MAX_PAGE = 128 * 2**20  # of a page, or of one line or one JSON or XML file in an export, when unpacked
MAX_RATIO = 200  # of a large export's size to its packed size
_MARKS = {"jsonl": "ndjson|json-?l", "json": "json", "csv": "csv", "tsv": "tsv|tab-separated", "xml": "xml"}
_HTML = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b")
_ERROR_TEXT = re.compile(rb'(?i)\s*(\{\s*"[^"]*"\s*:(?s:.*)|error\b[^:,;\t\n]*:.*\s*)')


class Page(Protocol):
    """A response, as far as its format goes."""

    url: str
    status: int
    headers: Mapping[str, str]
    content: bytes
    format: str | None
    encoding: str | None  # the codec that its headers name
    members: dict[str, Raw]


def too_large(what: object) -> SourceError:
    return SourceError(
        f"{what} with more than {MAX_PAGE // 2**20} MB in one piece, which is the kit's limit.",
        next_step="Ask for smaller pages or windows, or for an export in JSON Lines or CSV.",
    )


def check_unpacked(page: Page, size: int, packed: int) -> None:
    """`packed` is 0 for a page, which must fit in memory, and else an export's size as it came."""
    if size > MAX_PAGE and not packed:
        raise too_large(page)
    if size > max(MAX_PAGE, MAX_RATIO * packed):
        raise SourceError(
            f"{page!r} with a file that unpacks to more than {MAX_RATIO} times its size, which is the limit.",
            next_step="Check the export, or ask for it unpacked.",
        )


def whole(page: Page) -> Raw:
    """A page as one document. Lines and rows make an array."""
    if page.status == 204:
        return paths.NULL
    if page.content[:1] == b"{" and page.content.isascii() and (page.format or _format(page)) == "json":
        with suppress(msgspec.DecodeError, RecursionError):
            page.members = paths.members(Raw(page.content))  # one pass both checks it and opens it
            return Raw(page.content)
    parts = list(documents(page, io.BytesIO(page.content)))
    if len(parts) == 1:
        return parts[0]
    lists = (paths.elements(part) if paths.opening(part) == b"[" else [part] for part in parts)
    return paths.encode([item for items in lists for item in items])


def documents(page: Page, file: IO[bytes], packed: int = 0) -> Iterator[Raw]:
    """A file's content, in chunks where its format allows that."""
    with _parsing(page):
        packing = unpack.packing_of(file.read(16))
        file.seek(0)
        if not packing:
            yield from _plain_documents(page, file, "")
            return
        check = (
            partial(check_unpacked, page, packed=packed)
            if packed
            else lambda size, **_: check_unpacked(page, size, 0)
        )
        for copy_into, name in unpack.members(file, packing, repr(page), check):
            # Unpacked to its end first, so that no record comes from a stream that is too large or cut short.
            with tempfile.TemporaryFile() if packed else io.BytesIO() as plain:
                copy_into(plain)
                yield from _plain_documents(page, plain, name)


def _plain_documents(page: Page, file: IO[bytes], name: str) -> Iterator[Raw]:
    if _HTML.match(head := file.read(4096)):
        raise ValueError("it is an HTML page")
    file.seek(0)
    format = page.format or _format(page, name)
    other = page.encoding if codecs.lookup(page.encoding or "utf-8").name != "utf-8" else None
    if format in ("csv", "tsv"):
        if _ERROR_TEXT.fullmatch(head):  # it would pass for a header above no rows
            raise ValueError(f"it is only the message {scrub(head.decode(errors='replace').strip())[:200]}")
        text = io.TextIOWrapper(file, other or "utf-8-sig", newline="")
        yield from map(Raw, as_arrays(_rows(page, text, format)))
    elif format == "jsonl":
        lines = map(str.encode, _lines(page, io.TextIOWrapper(file, other))) if other else _lines(page, file)
        yield from map(Raw, as_arrays(paths.parse(line) for line in lines if line.strip()))
    elif len(content := file.read(MAX_PAGE + 1)) > MAX_PAGE:
        raise too_large(page)
    elif format == "xml":
        yield _xml(content.decode(other) if other else content)
    else:
        yield paths.parse(content.decode(other).encode() if other else content)


@contextmanager
def _parsing(page: Page) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise paths.too_deep() from None
    except (ValueError, OSError, ExpatError, zlib.error, lzma.LZMAError, zipfile.error) as error:
        raise SourceError(
            f"{page!r}, which could not be read as {page.format or _format(page)}: {error}.",
            next_step="Check the address and the sign-in. If the content type is wrong, set `format`.",
        ) from None


def _format(page: Page, name: str = "") -> str:
    filename = page.headers.get("Content-Disposition", "").rstrip('"')
    names = (name, filename, urlsplit(page.url).path)
    member, *others = (one.removesuffix(".gz").rpartition(".")[2] if "." in one else "" for one in names)
    for clue in (member, page.headers.get("Content-Type", ""), *others):
        for format, marks in _MARKS.items():
            if re.search(marks, clue.lower()):
                return format
    return "json"


def _xml(content: bytes | str) -> Raw:
    import xmltodict

    return paths.encode(xmltodict.parse(content, disable_entities=True))


def _lines(page: Page, file: IO[Any]) -> Iterator[Any]:
    while line := file.readline(MAX_PAGE + 1):
        if len(line) > MAX_PAGE:
            raise too_large(page)
        yield line


def _rows(page: Page, text: TextIO, format: str) -> Iterator[bytes]:
    from kit.sources.formats.delimited import read_delimited
    from kit.sources.formats.fields import Fields
    from kit.sources.formats.options import Options

    try:
        if found := read_delimited(text, repr(page), Options(format=format, skip=0), keep_empty=True):
            fields = Fields().match(found[0].names)
            for batch in found[1]:
                yield from map(msgspec.json.encode, batch.rename_columns(fields).to_pylist())
    except SourceError as error:  # its advice names options that only kit.files has
        error.next_step = "Ask the API for plain CSV under one header, or save the export for kit.files."
        raise
