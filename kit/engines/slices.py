"""Slices: the part of a table that a read covered in full, and so replaces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kit.engines.base import Shape, Warehouse
from kit.engines.dialect import Dialect
from kit.engines.duckdb.dialect import DuckDBDialect
from kit.values import types

NULL_SAFE = "IS NOT DISTINCT FROM"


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


def as_matching(warehouse: Warehouse, groups: Groups, shape: Shape) -> Matching:
    local = DuckDBDialect()
    typed = {name: shape.get(name, types.NULL) for name in groups.columns}
    rows = ", ".join(
        "("
        + ", ".join(
            f"CAST({local.literal(v)} AS {local.type(t)})" for v, t in zip(row, typed.values(), strict=True)
        )
        + ")"
        for row in groups.values
    )
    select = f"SELECT DISTINCT * FROM (VALUES {rows}) AS listed({local.names(typed)})"
    return Matching(groups.columns, warehouse.ingest(select, typed), typed, groups.outside)


def in_slice(sql: Dialect, rows: str, shape: Shape, slice_: Slice | Matching, inside: bool = True) -> str:
    """The relation of the `rows` inside a slice, or outside it."""
    join, test = "", "TRUE" if isinstance(slice_, Whole) else "FALSE"
    if isinstance(slice_, Ranges) and slice_.column in shape:
        test = _in_ranges(sql, slice_, shape[slice_.column])
    elif isinstance(slice_, Matching) and all(name in shape for name in slice_.columns):
        on = " AND ".join(
            f"s.{sql.name(name)} {NULL_SAFE} {sql.convert(f'g.{sql.name(own)}', type_, shape[name])}"
            for name, (own, type_) in zip(slice_.columns, slice_.shape.items(), strict=True)
        )
        groups = f"(SELECT {sql.names(slice_.shape)}, TRUE AS kit_found FROM {slice_.relation} AS m) AS g"
        inside = inside != slice_.outside
        if inside:
            return f"(SELECT s.* FROM {rows} AS s JOIN {groups} ON {on})"
        join, test = f" LEFT JOIN {groups} ON {on}", "g.kit_found"
    return f"(SELECT s.* FROM {rows} AS s{join} WHERE {test if inside else f'NOT COALESCE({test}, FALSE)'})"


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
