"""Slices: the part of a table that a read covered in full, and so replaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kit.engines.base import Shape, Warehouse
from kit.engines.dialect import Dialect
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.values import types

NULL_SAFE = "IS NOT DISTINCT FROM"
FEW_GROUPS = 200


@dataclass(frozen=True)
class Whole:
    """The read covered the table."""


@dataclass(frozen=True)
class Ranges:
    """The read covered these half-open ranges of a column; None leaves an end open."""

    column: str
    ranges: Sequence[tuple[Any, Any]]
    nulls: bool = False  # and the rows where it is null
    as_type: str | None = None  # compare as this type: text times as instants, for one


@dataclass(frozen=True)
class Groups:
    """The read covered the rows with these values: parents that answered, files, windows."""

    columns: Sequence[str]
    values: Sequence[tuple[Any, ...]]
    outside: bool = False  # it covered every row except those


Slice = Whole | Ranges | Groups | None  # None replaces nothing: rows merge by key, or append without one


@dataclass(frozen=True)
class Matching:
    """The slice of rows whose `columns` equal, in order, those of some row of a work relation."""

    columns: Sequence[str]
    relation: str  # without repeats
    shape: Shape
    outside: bool = False  # or instead all the other rows
    operator: str = NULL_SAFE  # "=" joins more quickly, where the columns hold no null


def as_matching(warehouse: Warehouse, groups: Groups, shape: Shape) -> Matching:
    typed = {name: shape.get(name, types.NULL) for name in groups.columns}
    # A few ids need no upload. Text stays out of statements, which the warehouse's history keeps.
    inline = len(groups.values) <= FEW_GROUPS and set(typed.values()) == {types.INTEGER}
    inline = inline and all(type(value) is int for row in groups.values for value in row)
    sql = warehouse.dialect if inline else DuckDBDialect()
    rows = ", ".join(
        "("
        + ", ".join(
            f"CAST({sql.literal(v)} AS {sql.type(t)})" for v, t in zip(row, typed.values(), strict=True)
        )
        + ")"
        for row in groups.values
    )
    select = f"SELECT DISTINCT * FROM (VALUES {rows}) AS listed({sql.names(typed)})"
    relation = f"({select})" if inline else warehouse.ingest(select, typed)
    return Matching(groups.columns, relation, typed, groups.outside)


def in_slice(sql: Dialect, rows: str, shape: Shape, slice_: Slice | Matching, inside: bool = True) -> str:
    """The relation of the `rows` inside a slice, or outside it."""
    join, test = slice_test(sql, shape, slice_)
    if join and isinstance(slice_, Matching) and inside != slice_.outside:
        return f"(SELECT s.* FROM {rows} AS s{join.removeprefix(' LEFT')})"
    return f"(SELECT s.* FROM {rows} AS s{join} WHERE {test if inside else f'NOT COALESCE({test}, FALSE)'})"


def slice_test(sql: Dialect, shape: Shape, slice_: Slice | Matching) -> tuple[str, str]:
    """The join, if any, and the condition that tell whether the row `s` is inside a slice."""
    if isinstance(slice_, Ranges) and slice_.column in shape:
        return "", _in_ranges(sql, slice_, shape[slice_.column])
    if isinstance(slice_, Matching) and all(name in shape for name in slice_.columns):
        on = " AND ".join(
            f"s.{sql.name(name)} {slice_.operator} {sql.convert(f'g.{sql.name(own)}', type_, shape[name])}"
            for name, (own, type_) in zip(slice_.columns, slice_.shape.items(), strict=True)
        )
        groups = f"(SELECT {sql.names(slice_.shape)}, TRUE AS kit_found FROM {slice_.relation} AS m) AS g"
        return f" LEFT JOIN {groups} ON {on}", f"g.kit_found IS {'' if slice_.outside else 'NOT '}NULL"
    return "", "TRUE" if isinstance(slice_, Whole) else "FALSE"


def _in_ranges(sql: Dialect, slice_: Ranges, type_: str) -> str:
    value = sql.convert(f"s.{sql.name(slice_.column)}", type_, slice_.as_type or type_)
    return within(value, slice_.ranges if type_ != types.NULL else (), sql.literal, slice_.nulls)


def within(
    value: str, ranges: Sequence[tuple[Any, Any]], literal: Callable[[Any], str], nulls: bool = True
) -> str:
    """A condition in any SQL dialect: the value is in one of the half-open ranges, or is null."""
    tests = [f"{value} IS NULL"] if nulls else []
    for bounds in ranges:
        ends = [
            f"{value} {op} {literal(b)}" for op, b in zip((">=", "<"), bounds, strict=True) if b is not None
        ]
        tests.append(" AND ".join(ends) or f"{value} IS NOT NULL")
    return f"({' OR '.join(tests) or '1 = 0'})"
