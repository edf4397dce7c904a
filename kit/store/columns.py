"""Which columns and types a table needs for its stored rows and a draft's."""

from collections.abc import Sequence
from dataclasses import dataclass

from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.engines.widening import Values, narrowest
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
    sql, differing = catalog.warehouse.dialect, {}
    for name in (name for name in new if name in stored and new[name].type not in (wide[name], types.NULL)):
        differing[name] = [
            Values(f"({catalog.select(table)}) AS probed", sql.name(name), stored[name].type),
            Values(f"{rows} AS probed", sql.name(name), new[name].type),
        ]
    wide |= narrowest(catalog.warehouse.rows, sql, differing)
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
    return Layout(tuple(columns), wide, schema_changes(stored, columns) if entry else [])


def schema_changes(stored: dict[str, Column], columns: Sequence[Column]) -> list[str]:
    kept = {column.name for column in columns}
    changes = {name: f"dropped {name}" for name in stored if name not in kept}
    for column in columns:
        if column.name not in stored:
            changes[column.name] = f"added {column.name} ({column.type})"
        elif stored[column.name].type != column.type:
            changes[column.name] = f"changed {column.name} from {stored[column.name].type} to {column.type}"
    return [change for name, change in changes.items() if not name.startswith(PREFIX)]
