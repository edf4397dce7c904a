"""Which columns and types a table needs for its stored rows and a draft's."""

from collections.abc import Sequence
from dataclasses import dataclass

from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.project.errors import ConfigError
from kit.values import types
from kit.values.names import PREFIX
from kit.values.types import Column


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]  # afterwards
    wide: Shape  # during the transaction: it holds every old and new value
    changes: list[str]

    @property
    def shape(self) -> Shape:
        return {column.name: column.type for column in self.columns}


def lay_out(
    catalog: Catalog,
    table: str,
    rows: str,
    incoming: Sequence[Column],
    exact: bool,
    exact_types: Sequence[str] = (),
) -> Layout:
    """With `exact` the table ends with the incoming columns; otherwise columns are only added and widened."""
    entry = catalog.entries.get(table)
    stored = {column.name: column for column in entry.columns} if entry else {}
    new = {column.name: column for column in incoming}
    wide = {name: column.type for name, column in (new | stored).items()}
    wide = {name: wide[name] for name in stored | new}
    differing = {name: (stored[name].type, new[name].type) for name in new if name in stored}
    differing = {name: pair for name, pair in differing.items() if pair[1] not in (pair[0], types.NULL)}
    if differing:
        wide |= _widen(catalog, f"({catalog.select(table)})", rows, differing)
    if len(wide) > types.MAX_COLUMNS + 10:  # the kit's own come on top
        raise ConfigError(
            f"{table} would have {len(wide):,} columns, and the limit is {types.MAX_COLUMNS:,}.",
            next_step="Keep fields whose names vary inside one JSON column, or drop them.",
        )
    if exact:
        # A column of nulls says nothing of its type.
        columns = [
            Column(c.name, wide[c.name] if c.type == types.NULL else c.type, c.field) for c in incoming
        ]
    else:
        fields = {
            name: c.field for source in (new, stored) for name, c in source.items() if c.field is not None
        }
        final = wide | {name: new[name].type for name in exact_types}
        columns = [Column(name, type_, fields.get(name)) for name, type_ in final.items()]
    return Layout(tuple(columns), wide, _changes(stored, columns) if entry else [])


def _widen(catalog: Catalog, old_rows: str, new_rows: str, pairs: dict[str, tuple[str, str]]) -> Shape:
    """For each column, the first type that the values on both sides fit. One query for each side."""
    sql = catalog.warehouse.dialect
    candidates = {name: types.wider(*pair) for name, pair in pairs.items()}
    counts = []
    for side, rows in enumerate((old_rows, new_rows)):
        probes = {(name, ""): f"COUNT({sql.name(name)})" for name in pairs}
        for name, pair in pairs.items():
            for type_ in candidates[name][:-1]:
                fits = "TRUE" if type_ == pair[side] else sql.fits(sql.name(name), pair[side], type_)
                probes[name, type_] = f"COUNT(CASE WHEN {sql.name(name)} IS NOT NULL AND {fits} THEN 1 END)"
        [row] = catalog.warehouse.rows(f"SELECT {', '.join(probes.values())} FROM {rows} AS probed")
        counts.append(dict(zip(probes, row, strict=True)))

    def choose(name: str) -> str:
        for side in (1, 0):
            if not counts[side][name, ""]:  # only nulls here, so the other side's type serves
                return pairs[name][1 - side]
        *exact, last = candidates[name]
        return next((type_ for type_ in exact if all(c[name, type_] == c[name, ""] for c in counts)), last)

    return {name: choose(name) for name in pairs}


def _changes(stored: dict[str, Column], columns: Sequence[Column]) -> list[str]:
    kept = {column.name for column in columns}
    changes = {name: f"dropped {name}" for name in stored if name not in kept}
    for column in columns:
        if column.name not in stored:
            changes[column.name] = f"added {column.name} ({column.type})"
        elif stored[column.name].type != column.type:
            changes[column.name] = f"changed {column.name} from {stored[column.name].type} to {column.type}"
    return [change for name, change in changes.items() if not name.startswith(PREFIX)]
