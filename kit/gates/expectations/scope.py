"""What one expectation sees of a table. Every name and value of a suite becomes SQL here."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

from kit.engines import measures
from kit.engines.base import Warehouse
from kit.engines.dialect import Dialect
from kit.gates.checks import Aggregates, ExpectationError, NeedsLibraryError
from kit.gates.expectations import conditions
from kit.gates.subject import Subject
from kit.gates.values import TEXTS, coerce
from kit.project.errors import nearest
from kit.values import types


def all_of(tests: Iterable[str]) -> str:
    return " AND ".join(f"({test})" for test in tests if test != "TRUE") or "TRUE"


def any_of(tests: Iterable[str]) -> str:
    return " OR ".join(f"({test})" for test in tests) or "FALSE"


def relation(select: str) -> str:
    return f"({select}) AS judged"


@dataclass(frozen=True)
class Column:
    """NaN is missing, as it is to Great Expectations; JSON is its text."""

    dialect: Dialect
    name: str
    type: str

    @cached_property
    def sql(self) -> str:
        name = self.dialect.name(self.name)
        if self.type == types.DOUBLE:
            return measures.without_nan(self.dialect, name)
        if self.type == types.JSON:
            return self.dialect.unquoted(name)
        return "NULL" if self.type == types.NULL else name

    @property
    def present(self) -> str:
        return f"{self.dialect.name(self.name) if self.type == types.JSON else self.sql} IS NOT NULL"

    @property
    def text(self) -> str:
        if self.type == types.NULL:
            return self.dialect.null(types.TEXT)
        return self.sql if self.type in TEXTS else self.dialect.text(self.sql, self.type)

    @property
    def number(self) -> str:
        if self.type in (types.BOOLEAN, types.NULL):
            return f"CAST({self.sql} AS INTEGER)"
        if not types.is_number(self.type):
            raise ExpectationError(f"it needs numbers, and the column {self.name} is {self.type}.")
        return self.sql

    @property
    def double(self) -> str:
        return f"CAST({self.number} AS DOUBLE)"

    def compare(self, sign: str, value: Any) -> str:
        return f"{self.sql} {sign} {self._literal(coerce(value, self.type))}"

    def members(self, values: Iterable[Any]) -> list[Any]:
        """Those of a set's values that the column could hold, in its type."""
        found = []
        for value in values:
            with suppress(ExpectationError):
                found += [] if value is None else [coerce(value, self.type)]
        return list(dict.fromkeys(found))

    def among(self, values: Iterable[Any]) -> str:
        literals = [self._literal(value) for value in self.members(values)]
        if not literals or self.type == types.NULL:
            return "FALSE"
        if self.type == types.TEXT:
            return measures.among_texts(self.dialect, self.sql, literals)
        return f"{self.sql} IN ({', '.join(literals)})"

    def _literal(self, value: Any) -> str:
        if (size := types.digits(self.type)) and Decimal(value).is_finite():
            exact = Decimal(value)
            scale = max(size[1], -int(exact.as_tuple().exponent))
            if max(size[0] - size[1], exact.adjusted() + 1) + scale > types.MAX_DIGITS:
                value = float(value)  # no decimal type holds both sides
        return self.dialect.literal(value)


@dataclass
class Scope:
    warehouse: Warehouse
    subject: Subject
    condition: conditions.Condition | None = None
    samples: int = 20  # how many failing values a result lists
    order_by: Sequence[str] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def dialect(self) -> Dialect:
        return self.warehouse.dialect

    @property
    def source(self) -> str:
        return relation(self.subject.select)

    @cached_property
    def where(self) -> str:
        return self._test(self.condition) if self.condition else "TRUE"

    def spelling(self, name: str) -> str:
        """A suite that was written against Snowflake has its names in upper case, or quoted."""
        return name if name in self.subject.columns else name.strip('"').lower()

    def column(self, name: str) -> Column:
        subject, spelt = self.subject, self.spelling(name)
        if spelt in subject.columns:
            return Column(self.dialect, spelt, subject.columns[spelt])
        if subject.allow_empty and subject.rows == 0 and not subject.previous_rows:
            return Column(self.dialect, spelt, types.NULL)  # no record has yet brought its columns
        raise ExpectationError(f"{subject.table} has no column {name!r}. {nearest(name, subject.columns)}")

    def order(self, required: bool) -> list[str]:
        """The columns that order the rows: meta's order_by, then the key, which breaks ties."""
        if required and self.order_by is None and not self.subject.key:
            raise ExpectationError(
                'the table has no key to order its rows by. Add "meta": {"order_by": ["a_column"]}, '
                "or an empty list to accept whichever order the warehouse gives."
            )
        return list(dict.fromkeys([*(self.order_by or ()), *self.subject.key]))

    def only(self, value: str) -> str:
        """A value in the rows that the condition selects, and null in the others."""
        return value if self.where == "TRUE" else f"CASE WHEN {self.where} THEN {value} END"

    def count(self, *tests: str) -> str:
        return measures.count(all_of([self.where, *tests]))

    def aggregates(self, *aggregates: str) -> Aggregates:
        return self.source, list(aggregates)

    def distinct_counts(self, *aggregates: str) -> Aggregates:
        """These get a pass of their own. Beside other aggregates, DuckDB 2 spends 500 MB and a third more time."""
        return relation(f"SELECT * FROM {self.source}"), list(aggregates)

    def select(self, fields: str, *tests: str) -> str:
        return f"SELECT {fields} FROM {self.source} WHERE {all_of([self.where, *tests])}"

    def _test(self, condition: conditions.Condition) -> str:
        match condition:
            case conditions.And(parts):
                return all_of(map(self._test, parts))
            case conditions.Or(parts):
                return any_of(map(self._test, parts))
            case conditions.Nullity(named, is_null):
                return f"{'NOT ' * is_null}({self.column(named.name).present})"
            case conditions.Comparison(named, "IN" | "NOT_IN" as sign, values):
                if not isinstance(values, list):
                    raise ExpectationError(f"{sign} in its row_condition needs a list.")
                column = self.column(named.name)
                return all_of([column.present, f"{'NOT ' * (sign != 'IN')}({column.among(values)})"])
            case conditions.Comparison(named, sign, value):
                return self.column(named.name).compare(sign.replace("==", "="), value)
            case conditions.ColumnComparison(named, sign, other):
                return compared(self.column(named.name), sign.replace("==", "="), self.column(other.name))
        raise NeedsLibraryError


def compared(left: Column, sign: str, right: Column) -> str:
    refuse_mixed_types(left, right)
    return f"{left.sql} {sign} {right.sql}"


def refuse_mixed_types(left: Column, right: Column) -> None:
    """The engines would cast text to a number each in its own way, so none may."""
    if types.wider(left.type, right.type) == [types.TEXT] and not (
        {left.type, right.type} <= {types.TEXT, types.NULL}
    ):
        raise ExpectationError(f"it compares {left.name} ({left.type}) with {right.name} ({right.type}).")
