"""Compressed files and archives, unpacked whole and within a limit."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from kit.project.errors import SourceError
from kit.sources.storage import refuse_too_many

ALWAYS_ALLOWED = 100 * 2**20  # bytes; a small file may compress as well as it likes

SizeCheck = Callable[[int], Any]  # raises if so many unpacked bytes are too many

# By suffix: how such a file starts, and what opens it.
PACKINGS: dict[str, tuple[bytes | tuple[bytes, ...], Callable[[Any], Any]]] = {
    "zip": ((b"PK\x03\x04", b"PK\x05\x06"), zipfile.ZipFile),
    "gz": (b"\x1f\x8b", gzip.open),
    "gzip": (b"\x1f\x8b", gzip.open),
    "bz2": (tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)), bz2.open),
    "xz": (b"\xfd7zXZ\0", lzma.open),
    "zst": (b"\x28\xb5\x2f\xfd", lambda file: pa.CompressedInputStream(file, "zstd")),
}


class TruncatedError(SourceError):
    """A compressed stream ends before its end marker."""


def packing_of(start: bytes) -> str | None:
    """How a file that starts with these bytes is packed, if at all."""
    return next((suffix for suffix, (magic, _) in PACKINGS.items() if start.startswith(magic)), None)


def members(
    file: IO[bytes], packing: str, name: str, check: Callable[..., Any]
) -> Iterator[tuple[Callable[[IO[bytes]], None], str]]:
    """What unpacks each plain file inside a packed one, with its name if it has one. Each lasts until the next.

    `check` is a SizeCheck that also takes `packed`, where the bytes came from only so much of the file.
    """
    with PACKINGS[packing][1](file) as opened:
        if packing != "zip":
            # A stream declares no size. Held against the whole file's, it could fill the disk before it failed.
            yield partial(_copy, opened, name, lambda size: check(size, packed=file.tell())), ""
            return
        check_archive(opened, check)
        for member in opened.infolist():
            if not (member.is_dir() or PurePosixPath(member.filename).name.startswith(".")):
                yield partial(_copy, opened.open(member), name, check), member.filename


def _copy(stream: IO[bytes], name: str, check: SizeCheck, into: IO[bytes]) -> None:
    """Unpack a member to its end, and rewind the copy."""
    try:
        while block := stream.read(2**22):
            into.write(block)
            check(into.tell())
    except (EOFError, OSError) as error:
        if isinstance(error, EOFError) or "Truncated" in str(error):  # Arrow has no class for it
            raise TruncatedError(
                f"{name} could not be read: its compressed data is cut short.",
                next_step="If it is still being written, run again when it is complete.",
            ) from None
        raise
    into.seek(0)


def check_archive(archive: zipfile.ZipFile, check: SizeCheck) -> None:
    """The sizes that an archive declares can be trusted: zipfile reads no further."""
    refuse_too_many(len(archive.infolist()))
    check(sum(member.file_size for member in archive.infolist()))


def size_check(file: Path, name: str, max_ratio: float) -> Callable[..., float]:
    """A check that gives the limit, where it passes."""
    size = file.stat().st_size

    def check(unpacked: int, packed: int = size) -> float:
        if unpacked > (limit := max(ALWAYS_ALLOWED, max_ratio * packed)):
            raise SourceError(
                f"{name} unpacks to more than {max_ratio:g} times its size.",
                next_step="If you trust the file, raise max_ratio=.",
            )
        return limit

    return check
