"""One query over a spool's parts, with each column in the narrowest type that holds all its values."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.duckdb.warehouse import scratch_connection
from kit.engines.widening import Rows, Values, count_fitting, narrowest
from kit.sources.pieces import NUMERAL
from kit.values import types
from kit.values.names import SEQUENCE
from kit.values.types import Column

SQL = DuckDBDialect()


def local_rows(folder: Path, query: str) -> list[tuple[Any, ...]]:
    """The rows of a query over spooled files."""
    with closing(scratch_connection(folder)) as connection:
        return connection.execute(query).fetchall()


@dataclass(frozen=True)
class Part:
    relation: str
    columns: Mapping[tuple[str, str], str]  # the column that holds each field's values of one type
    place: str  # gives `_kit_seq`

    def by_field(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = {}
        for (field, type_), column in self.columns.items():
            if type_ != types.NULL:
                found.setdefault(field, {})[type_] = column
        return found


def combine(
    parts: Sequence[Part], names: Mapping[str, str], fixed: Mapping[str, str], folder: Path
) -> tuple[str, dict[str, Column]]:
    """The query, and each field's column. Every value is converted once, from the type it arrived in."""
    parts = parts or [Part("(SELECT 1 WHERE FALSE)", {}, "0")]
    held = [(part, part.by_field()) for part in parts]
    values = {
        field: [
            Values(part.relation, column, types.TEXT if type_ == NUMERAL else type_)
            for part, has in held
            for type_, column in has.get(field, {}).items()
        ]
        for field in names
    }
    chosen = {
        field: fixed.get(field) or (some[0].type if some else types.NULL) for field, some in values.items()
    }
    mixed = {field: some for field, some in values.items() if any(one.type != chosen[field] for one in some)}
    narrower = {}
    if mixed:
        with closing(scratch_connection(folder)) as connection:

            def rows(query: str) -> list[tuple[Any, ...]]:
                return connection.execute(query).fetchall()

            chosen |= narrowest(rows, SQL, mixed) | dict(fixed)
            narrower = {field: _arrived_as(rows, some) for field, some in mixed.items()}
    selects = []
    for part, has in held:
        listed = [f"{_merged(has.get(f, {}), type_)} AS {SQL.name(names[f])}" for f, type_ in chosen.items()]
        listed.append(f"CAST({part.place} AS BIGINT) AS {SEQUENCE}")
        selects.append(f"SELECT {', '.join(listed)} FROM {part.relation}")
    columns = {
        field: Column(names[field], chosen[field], field, narrower=narrower.get(field, ())) for field in names
    }
    return _union(selects), columns


def _arrived_as(rows: Rows, values: Sequence[Values]) -> tuple[str, ...]:
    """The types that came. One that a string could pass for is left out, since the string "5" is no number."""
    came = sorted({one.type for one in values})
    texts = [one for one in values if one.type == types.TEXT]
    others = [type_ for type_ in came if type_ not in (types.TEXT, types.JSON)]
    passing = count_fitting(rows, SQL, [(one, type_) for one in texts for type_ in others])
    return tuple(type_ for type_ in came if not any(passing.get((one, type_)) for one in texts))


def _union(selects: Sequence[str]) -> str:
    if len(selects) == 1:
        return selects[0]
    half = len(selects) // 2  # balanced, because DuckDB limits a query's depth
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"


def _merged(columns: Mapping[str, str], wanted: str) -> str:
    converted = [
        f"CAST({column} AS {SQL.type(wanted)})"
        if type_ in (NUMERAL, types.JSON)
        else SQL.convert(column, type_, wanted)
        for type_, column in columns.items()
    ]
    return f"COALESCE({', '.join(converted)})" if len(converted) > 1 else [*converted, SQL.null(wanted)][0]
