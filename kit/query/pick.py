"""`kit.pick`: typed columns from JSON paths, alike on both engines."""

from collections.abc import Sequence
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.rules as rules

from kit.engines.dialect import Dialect, pick_pattern
from kit.project.errors import ConfigError, nearest
from kit.values import types
from kit.values.names import snake_case

Path = tuple[str | int, ...]


class Pick(ops.Value):
    """The first of several places in JSON columns whose value fits a type."""

    columns: tuple[ops.Value, ...]
    paths: tuple[Path, ...]
    to: str
    output: str  # the column's name
    label: str
    shape = rules.shape_like("columns")

    @property
    def dtype(self) -> dt.DataType:
        return dt.dtype(self.to)

    def sql(self, dialect: Dialect, columns: Sequence[str]) -> str:
        places = []
        for sql, column, path in zip(columns, self.columns, self.paths, strict=True):
            type_ = types.stored_type(column.dtype)
            inside_text = path and type_ == types.TEXT  # as from a CSV file, or after a trip through Polars
            as_json = dialect.parse_json(sql) if inside_text else dialect.convert(sql, type_, types.JSON)
            places.append(dialect.pick(as_json, path, self.to))
        found = f"COALESCE({', '.join(found for _, found in places)}, NULL)"
        cause = dialect.string(f'kit.pick: {self.label} cannot be read as {self.to}: "')
        message = f"""{cause} || LEFT({found}, 200) || '". Give it another type, or add a path that fits.'"""
        values = ", ".join(value for value, _ in places)
        # Snowflake does not promise that COALESCE stops early, and a null message fails nothing.
        failure = dialect.fail(f"CASE WHEN COALESCE({values}, NULL) IS NULL THEN {message} END", self.to)
        return f"COALESCE({values}, CASE WHEN {found} IS NOT NULL THEN {failure} END)"


def pick(table: ibis.Table, /, *keep: str, **columns: Any) -> ibis.Table:
    """`table` with a column for each keyword: a path, a list of paths, or either with a type.

    A path starts with a column's name. It is dotted text, or a list of keys inside a list of paths. The
    first path whose value fits is taken, a missing value is null, and one that fits none is an error.
    With column names before the keywords, only those and the picked ones are kept.
    """
    if not isinstance(table, ibis.Table):
        raise ConfigError(
            f"kit.pick takes an Ibis table, not a {type(table).__name__}.", next_step="Use stage.table."
        )
    if unknown := [name for name in keep if name not in table.columns]:
        raise ConfigError(f"kit.pick: there is no column {unknown[0]}. {nearest(unknown[0], table.columns)}")
    picked = {name: _column(table, name, wanted) for name, wanted in columns.items()}
    return table.select(*keep, **picked) if keep else table.mutate(**picked)


def _column(table: ibis.Table, name: str, wanted: Any) -> ibis.Value:
    paths, dtype = wanted if isinstance(wanted, tuple) and len(wanted) == 2 else (wanted, None)
    paths = [paths] if isinstance(paths, str) else paths
    if not isinstance(paths, list) or not paths:
        raise ConfigError(f'kit.pick: write {name}="a.b", {name}=("a.b", "int") or {name}=["a.b", "c"].')
    type_ = types.stored_type("string" if dtype is None else dtype)
    if type_ not in (types.TEXT, types.JSON):
        pick_pattern(type_)  # refuses a type that JSON cannot hold
    split = [path.split(".") if isinstance(path, str) else list(path) for path in paths]
    if any("*" in keys for keys in split):
        raise ConfigError(
            f"kit.pick: {name} has a * in its path, and a column takes one value from each row.",
            next_step="Give a position such as items.0.id, or load the list as a stream of its own.",
        )
    places = [
        (table[column], tuple(int(key) if str(key).isdecimal() else key for key in keys))
        for first, *keys in split
        for column in [first if first in table.columns else snake_case(first)]
        if column in table.columns
    ]
    if not places:
        raise ConfigError(
            f"kit.pick: {name} starts at {split[0][0]}, which is no column. {nearest(split[0][0], table.columns)}",
            next_step="For a field that the source sends only at times, declare it with types= in the load.",
        )
    if len(places) == 1 and not places[0][1] and types.stored_type(places[0][0].type()) == type_:
        return places[0][0]
    label = f"{name} ({' or '.join('.'.join(map(str, keys)) for keys in split)})"
    sources, inside = zip(*places, strict=True)
    return Pick(sources, inside, type_, name, label).to_expr()
