"""The fields and columns of one load of files, and the notices about them."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from kit.engines.inference import Inference, TextColumn
from kit.project.context import Notice
from kit.sources.base import Reading
from kit.sources.declared import Declared
from kit.sources.files.spelt import Spelt
from kit.sources.formats.fields import Fields
from kit.sources.formats.grid import Table
from kit.sources.formats.options import Options
from kit.sources.naming import Names, own
from kit.values import types
from kit.values.names import FILE
from kit.values.types import Column

FILE_FIELD = own(FILE)
MAX_NOTICES = 10


class Naming:
    """One load's fields and columns. The user's names count as spellings that a file may vary."""

    def __init__(
        self, reading: Reading, key: Sequence[str], declared: Mapping[str, Any], options: Options
    ) -> None:
        self.reading, self.notices = reading, list[Notice]()
        self._stored = [column.field for column in reading.columns if column.field is not None]
        self.key = [self._spelling(name) for name in key]
        parsed = (Declared.parse(self._spelling(name), type_) for name, type_ in declared.items())
        self.types = {
            d.name: Spelt(d.name, d.type, d.zone, d.rule, options.decimal, options.date_format)
            for d in parsed
        }
        self.fields = self._new_fields()
        self._inferred: Mapping[str, TextColumn] = {}

    def _spelling(self, name: str) -> str:
        return Fields(self._stored).match([Names(self.reading.columns).field(name, self._stored)])[0]

    def _new_fields(self) -> Fields:
        return Fields([*self._stored, *self.key, *self.types])

    def declared(self, header: Sequence[str]) -> list[Declared | None]:
        fields, names = self._new_fields().match(header), Names(self.reading.columns)
        found = {names.field(name, fields): one for name, one in self.types.items()}
        return [found.get(field) for field in fields]

    def may_be_number(self, header: Sequence[str]) -> list[bool]:
        """For each name, whether its column is not known to be text."""
        texts = {column.field for column in self.reading.columns if column.type == types.TEXT}
        return [
            types.is_number(one.type) if one else field not in texts
            for field, one in zip(self._new_fields().match(header), self.declared(header), strict=True)
        ]

    def text_columns(self, aliases: Mapping[str, str], decimal: str | None = None) -> dict[str, TextColumn]:
        """For fields whose values are text, each with its name in a relation."""
        stored = {column.field: column.type for column in self.reading.columns}
        key = {Names(self.reading.columns).field(name, aliases) for name in self.key}
        return {
            f: TextColumn(alias, stored.get(f, types.NULL), f in key, decimal) for f, alias in aliases.items()
        }

    def remark(self, *messages: str, kind: Any = "warning") -> None:
        room = MAX_NOTICES - sum(notice.kind == kind for notice in self.notices)
        self.notices += [Notice(kind, self.reading.table, message) for message in messages[: max(room, 0)]]

    def report(self, table: Table) -> None:
        if table.has_title:
            title = f"{table.file}: the lines above the header are left out; skip= chooses another header."
            self.remark(title, kind="info")

    def infer(self, inference: Inference, relation: str, columns: Mapping[str, TextColumn]) -> None:
        """Settle the types of these fields."""
        inference.settle(relation, list(columns.values()))
        self._inferred = columns
        self.remark(*(f"{f} is read as text: it {c.advice}." for f, c in columns.items() if c.advice))

    def marked(self, columns: Sequence[Column]) -> list[Column]:
        """The columns, with what it takes to infer their types again from the rows that pass quarantine."""
        marks = {field: text.decimal for field, text in self._inferred.items()}
        return [replace(c, inferred=True, decimal=marks[c.field]) if c.field in marks else c for c in columns]
