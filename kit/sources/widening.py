"""One query over a spool's parts, with each column in the narrowest type that holds all its values."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.duckdb.warehouse import scratch_connection
from kit.sources.pieces import NUMERAL
from kit.values import types
from kit.values.names import SEQUENCE

SQL = DuckDBDialect()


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


Held = Sequence[tuple[str, Mapping[str, str]]]  # for one field: each relation, and its columns by type


def combine(
    parts: Sequence[Part], names: Mapping[str, str], fixed: Mapping[str, str], folder: Path
) -> tuple[str, dict[str, str]]:
    """The query, and each field's type. Every value is converted once, from the type it arrived in."""
    parts = parts or [Part("(SELECT 1 WHERE FALSE)", {}, "0")]
    held = [(part, part.by_field()) for part in parts]
    chosen = {
        field: fixed.get(field)
        or _narrowest([(part.relation, has.get(field, {})) for part, has in held], folder)
        for field in names
    }
    selects = []
    for part, has in held:
        listed = [f"{_merged(has.get(f, {}), type_)} AS {SQL.name(names[f])}" for f, type_ in chosen.items()]
        listed.append(f"CAST({part.place} AS BIGINT) AS {SEQUENCE}")
        selects.append(f"SELECT {', '.join(listed)} FROM {part.relation}")
    return _union(selects), chosen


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


def _narrowest(held: Held, folder: Path) -> str:
    present = {types.TEXT if type_ == NUMERAL else type_ for _, columns in held for type_ in columns}
    candidates = [types.NULL]
    for type_ in sorted(present):
        candidates = list(dict.fromkeys(wide for one in candidates for wide in types.wider(one, type_)))
    candidates.sort(key=lambda type_: type_ == types.TEXT)
    return next((type_ for type_ in candidates[:-1] if _all_fit(held, type_, folder)), candidates[-1])


def _all_fit(held: Held, wanted: str, folder: Path) -> bool:
    with closing(scratch_connection(folder)) as connection:
        return not any(
            connection.execute(
                f"SELECT 1 FROM {relation} WHERE {column} IS NOT NULL "
                f"AND NOT ({SQL.fits(column, type_, wanted)}) LIMIT 1"
            ).fetchall()
            for relation, columns in held
            for type_, column in columns.items()
            if type_ != wanted
        )
