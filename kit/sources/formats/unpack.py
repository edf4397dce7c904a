"""Compressed files, unpacked within a limit."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from kit.project.errors import SourceError
from kit.sources.storage import refuse_too_many

ALWAYS_ALLOWED = 100 * 2**20  # bytes; a small file may compress as well as it likes

_OPENERS: dict[str, Callable[[Path], Any]] = {
    "gz": gzip.open,
    "gzip": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: pa.CompressedInputStream(str(file), "zstd"),
}


def unpack(file: Path, name: str, scratch: Path, max_ratio: float) -> Iterator[tuple[Path, str]]:
    """Each plain file inside `file`, with a name that tells its format. Each lasts until the next."""
    stem, _, suffix = name.rpartition(".")
    if suffix.lower() == "zip":
        with zipfile.ZipFile(file) as archive:
            check_archive(archive, file, name, max_ratio)
            for member in archive.infolist():
                if not (member.is_dir() or Path(member.filename).name.startswith(".")):
                    _copy(archive.open(member), scratch, file, name, max_ratio)
                    yield scratch, f"{name}/{member.filename}"
    elif suffix.lower() in _OPENERS:
        _copy(_OPENERS[suffix.lower()](file), scratch, file, name, max_ratio)
        yield scratch, stem
    else:
        yield file, name
    scratch.unlink(missing_ok=True)


def _copy(stream: Any, scratch: Path, file: Path, name: str, max_ratio: float) -> None:
    scratch.unlink(missing_ok=True)
    with stream, scratch.open("wb") as plain:
        while block := stream.read(2**22):
            plain.write(block)
            check_size(plain.tell(), file, name, max_ratio)


def check_archive(archive: zipfile.ZipFile, file: Path, name: str, max_ratio: float) -> None:
    """The sizes that an archive declares can be trusted: zipfile reads no further."""
    refuse_too_many(len(archive.infolist()))
    check_size(sum(member.file_size for member in archive.infolist()), file, name, max_ratio)


def check_size(unpacked: int, file: Path, name: str, max_ratio: float) -> float:
    """Gives the limit."""
    if unpacked > (limit := max(ALWAYS_ALLOWED, max_ratio * file.stat().st_size)):
        raise SourceError(
            f"{name} unpacks to more than {max_ratio:g} times its size.",
            next_step="If you trust the file, raise max_ratio=.",
        )
    return limit
