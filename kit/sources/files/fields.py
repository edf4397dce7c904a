"""The fields of a load's files. A header in another letter case or spacing is the same field."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kit.project.context import Notice
from kit.sources.base import Reading
from kit.sources.declared import Declared
from kit.sources.files.grid import Table
from kit.sources.files.inference import TextColumn
from kit.sources.naming import Names, own
from kit.values import types
from kit.values.names import FILE, free_name

FILE_FIELD = own(FILE)
MAX_NOTICES = 10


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


class Naming:
    """One load's fields and columns. The user's names count as spellings that a file may vary."""

    def __init__(self, reading: Reading, key: Sequence[str], declared: Mapping[str, Any]) -> None:
        self.reading, self.notices = reading, list[Notice]()
        self._stored = [column.field for column in reading.columns if column.field is not None]
        self.key = [self._spelling(name) for name in key]
        self.types = {self._spelling(name): type_ for name, type_ in declared.items()}
        self.fields = self._new_fields()

    def _spelling(self, name: str) -> str:
        return Fields(self._stored).match([Names(self.reading.columns).field(name, self._stored)])[0]

    def _new_fields(self) -> Fields:
        return Fields([*self._stored, *self.key, *self.types])

    def declared(self, header: Sequence[str]) -> list[Declared | None]:
        fields, names = self._new_fields().match(header), Names(self.reading.columns)
        found = {names.field(name, fields): Declared.parse(name, type_) for name, type_ in self.types.items()}
        return [found.get(field) for field in fields]

    def text_columns(self, aliases: Mapping[str, str]) -> dict[str, TextColumn]:
        """For fields whose values are text, each with its name in a relation."""
        stored = {column.field: column.type for column in self.reading.columns}
        key = {Names(self.reading.columns).field(name, aliases) for name in self.key}
        return {f: TextColumn(alias, stored.get(f, types.NULL), f in key) for f, alias in aliases.items()}

    def remark(self, *messages: str, kind: Any = "warning") -> None:
        room = MAX_NOTICES - sum(notice.kind == kind for notice in self.notices)
        self.notices += [Notice(kind, self.reading.table, message) for message in messages[: max(room, 0)]]

    def report(self, table: Table) -> None:
        self.remark(*table.remarks)
        if table.has_title:
            title = f"{table.file}: the lines above the header are left out; skip= chooses another header."
            self.remark(title, kind="info")

    def advise(self, columns: Mapping[str, TextColumn]) -> None:
        self.remark(*(f"{f} stays text: it {c.advice}." for f, c in columns.items() if c.advice))


def _fold(name: str) -> str:
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", "", unicodedata.normalize("NFC", name).casefold().strip())
