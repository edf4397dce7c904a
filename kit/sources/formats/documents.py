"""JSON and JSON Lines. The content tells which a file is, since each often bears the other's name."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

from msgspec import Raw

from kit.project.errors import SourceError
from kit.sources import paths
from kit.sources.batch import ARRAY_BYTES, as_arrays
from kit.sources.formats.options import Options

MAX_DOCUMENT = 2**30  # characters; a document is held in memory


def read_json(text: TextIO, file: str, options: Options) -> Iterator[bytes]:
    """The file's records, as JSON arrays."""
    path, documents = paths.keys(options.records), _documents(text, file, options.skip or 0)
    return as_arrays(record for document in documents for record in _records(document, file, path))


def _documents(text: TextIO, file: str, skip: int) -> Iterator[Raw]:
    numbered = islice(enumerate(iter(lambda: text.readline(MAX_DOCUMENT), ""), 1), skip, None)
    lines = ((number, line) for number, line in numbered if not line.isspace())
    for number, line in lines:
        try:
            first = _parse(line, file, number)
        except SourceError:
            parts, size = [line], len(line)
            while size < MAX_DOCUMENT and (part := text.read(ARRAY_BYTES)):
                parts.append(part)
                size += len(part)
            yield _parse("".join(parts), file, number)
        else:
            yield from chain([first], (_parse(line.rstrip(), file, number) for number, line in lines))


def _parse(document: str, file: str, line: int) -> Raw:
    if len(document) >= MAX_DOCUMENT:
        raise SourceError(
            f"{file} holds a JSON document of over {MAX_DOCUMENT:,} characters, which is the limit.",
            next_step="Write it as JSON Lines, one record a line.",
        )
    try:
        return paths.parse(document.encode())
    except ValueError as error:
        cause = str(error)
    try:
        json.loads(document, object_pairs_hook=len)  # slower, but it knows the line
    except json.JSONDecodeError as error:
        cause, line = f"{error.msg} at column {error.colno}", line + error.lineno - 1
    raise SourceError(
        f"{file}, line {line}: this is not JSON ({cause}).",
        next_step="Correct the file. For lines above the data, pass skip=.",
    )


def _records(document: Raw, file: str, path: paths.Keys) -> Iterator[Raw]:
    found = list(paths.walk(document, path))
    if not found and "*" not in path:
        raise SourceError(f"{file} has nothing at {'.'.join(path)}.", next_step="Correct records=.")
    for value in found:
        if paths.opening(value) == b"[":
            yield from paths.elements(value)
        elif value != paths.NULL:
            yield value
