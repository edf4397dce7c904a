"""The field for each name in a header. A name in another letter case or spacing is the same field."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from kit.values.names import free_name


class Fields:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: set[str] = set()
        self._by_fold: dict[str, str] = {}
        self._learn(known)

    def match(self, names: Sequence[str]) -> list[str]:
        """The field for each name of one file. Names that meet in a file stay apart."""
        exact, fields = self._known.intersection(names), dict[str, None]()
        for at, name in enumerate(names):
            name = name or f"column_{at + 1}"
            alike = name if name in exact else self._by_fold.get(_fold(name), name)
            is_taken = alike != name and (alike in exact or alike in fields)
            fields[free_name(name if is_taken else alike, fields)] = None
        self._learn(fields)
        return list(fields)

    def _learn(self, fields: Iterable[str]) -> None:
        for field in fields:
            self._known.add(field)
            self._by_fold.setdefault(_fold(field), field)


def _fold(name: str) -> str:
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", unicodedata.normalize("NFC", name).casefold().strip())
