"""The files that a stage's code names and may read: settings, lookups, a trained model."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

FEW_FILES = 50  # a pattern that matches more names each row's own file, such as an image
_QUOTED = re.compile(r"""["']([^"'\n\0]{1,255})(?=["'])""")
_HAS_SUFFIX = re.compile(r"[^/.]\.\w+$")
_WRITES = re.compile(
    r"""\.(to_(csv|parquet|excel|json|pickle|html)|write\w*|save\w*|dump)\(|open\(.*["'][wax]b?["']"""
)
_ASSIGNS = re.compile(r"\s*(\w+)\s*=")


def data_files(root: Path, code: Mapping[Path, str], params: Mapping[str, Any]) -> set[Path]:
    """Each quoted text or parameter may be a path, or a part of one, from the project's root or from the
    folder of the code. A field of an f-string matches any text."""
    texts = [value for value in params.values() if isinstance(value, str) and "\0" not in value]
    texts = list(dict.fromkeys([*(text for source in code.values() for text in _quoted(source)), *texts]))
    folders = {root, *(folder for file in code for folder in file.parents if folder.is_relative_to(root))}
    for text in texts:  # in the code's order, so that `root / "config" / "eu"` is followed down
        if text.strip("./"):
            folders |= {folder / text for folder in folders if os.path.isdir(folder / text)}
    found = set()
    for text in filter(_HAS_SUFFIX.search, texts):
        pattern = re.sub(r"\{[^}]*\}", "*", re.sub(r"^\{[^}]*\}/", "", text)).replace("[", "[[]")
        files = {folder / name for folder in folders for name in glob.iglob(pattern, root_dir=folder)}
        found |= files if len(files) <= FEW_FILES else set()
    readable = (file for file in found if file.is_file() and os.access(file, os.R_OK))
    return {Path(os.path.normpath(file)) for file in readable} - code.keys()


def _quoted(source: str) -> Iterator[str]:
    """The quoted texts, but for the paths that the code writes to: those change with every run."""
    lines = re.split(r"[\n\0]", source)
    written = {word for line in lines if _WRITES.search(line) for word in re.findall(r"\w+", line)}
    for line in lines:
        variable = _ASSIGNS.match(line)
        names_output = variable and variable[1] in written and not re.search(r"read|load|open", line)
        if not (names_output or _WRITES.search(line)):
            yield from _QUOTED.findall(line)
