"""Responses in JSON, JSON Lines, CSV and XML, zipped or not, as JSON documents."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.message import Message
from typing import IO, Any, TextIO
from urllib.parse import urlsplit
from xml.parsers.expat import ExpatError

import msgspec
from msgspec import Raw

from kit.project.errors import SourceError
from kit.sources import paths
from kit.sources.batch import as_arrays
from kit.sources.rest.messages import Page

FORMATS = ("json", "jsonl", "csv", "tsv", "xml")
MAX_PAGE = 128 * 2**20  # of a page, or of one line or one JSON or XML file in an export, when unpacked
MAX_RATIO = 200  # of a large export's size to its packed size
CHUNK = 2**22
_MARKS = {"jsonl": "ndjson|json-?l", "json": "json", "csv": "csv", "tsv": "tsv|tab-separated", "xml": "xml"}
_GZIP, _ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")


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


def documents(page: Page, file: IO[bytes], packed: int = 0, name: str = "") -> Iterator[Raw]:
    """A file's content, in chunks where its format allows that."""
    with _parsing(page):
        start = file.read(512)
        file.seek(0)
        if start.startswith(_ZIP) and not name:
            with zipfile.ZipFile(file) as archive:
                check_unpacked(page, sum(member.file_size for member in archive.infolist()), packed)
                for member in archive.namelist():
                    if not member.endswith("/") and not member.startswith("__MACOSX/"):
                        yield from documents(page, archive.open(member), packed, member)
            return
        if re.match(rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b", start):
            raise ValueError("it is an HTML page")
        unpacked: Any = gzip.GzipFile(fileobj=file) if start.startswith(_GZIP) else file
        if unpacked is not file:  # measured first, since that is far quicker than parsing it
            while unpacked.read(CHUNK):
                check_unpacked(page, unpacked.tell(), packed)
            unpacked.seek(0)
        format = page.format or _format(page, name)
        header = Message()
        header["Content-Type"] = page.headers.get("Content-Type", "")
        encoding = header.get_content_charset("utf-8").replace("utf-8", "utf-8-sig")
        if format in ("csv", "tsv"):
            yield from map(
                Raw, as_arrays(_rows(page, io.TextIOWrapper(unpacked, encoding, newline=""), format))
            )
        elif format == "jsonl":
            lines = (paths.parse(line) for line in _lines(page, unpacked) if line.strip())
            yield from map(Raw, as_arrays(lines))
        else:
            content = (
                page.content
                if page.content and unpacked is file and not name
                else unpacked.read(MAX_PAGE + 1)
            )
            if len(content) > MAX_PAGE:
                raise too_large(page)
            yield _xml(content) if format == "xml" else paths.parse(content.decode(encoding).encode())


@contextmanager
def _parsing(page: Page) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise paths.too_deep() from None
    except (
        ValueError,
        LookupError,
        EOFError,
        OSError,
        ExpatError,
        zlib.error,
        zipfile.error,
    ) as error:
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


def _xml(content: bytes) -> Raw:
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
        if found := read_delimited(text, repr(page), Options(format=format, skip=0)):
            fields = Fields().match(found[0].names)
            for batch in found[1]:
                yield from map(msgspec.json.encode, batch.rename_columns(fields).to_pylist())
    except SourceError as error:  # its advice names options that only kit.files has
        error.next_step = "Ask the API for plain CSV under one header, or save the export for kit.files."
        raise
