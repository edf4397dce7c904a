"""`kit.pick`: typed columns from JSON paths, alike on both engines."""

from collections.abc import Sequence
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import ibis.expr.rules as rules

from kit.engines.casts import cast
from kit.engines.dialect import Dialect
from kit.project.errors import ConfigError, nearest
from kit.query.preview import previewed
from kit.values import types
from kit.values.casts import Cast
from kit.values.names import snake_case

Path = tuple[str, ...]
Place = tuple[str, Path]  # a column, and the keys inside it
PATHS_PER_READ = 50  # each column's SQL lists all the paths that are read with its own


class Pick(ops.Value):
    """The first of several places in JSON columns whose value fits a type."""

    columns: tuple[ops.Value, ...]
    paths: tuple[Path, ...]
    read_with: tuple[tuple[Path, ...], ...]  # for each place, the paths that one parse of its column gives
    to: Cast
    output: str  # the column's name
    label: str  # for messages
    shape = rules.shape_like("columns")

    @property
    def dtype(self) -> dt.DataType:
        return dt.dtype(self.to.type)

    def sql(self, dialect: Dialect, columns: Sequence[str]) -> str:
        documents = []
        for sql, column, path in zip(columns, self.columns, self.paths, strict=True):
            type_ = types.stored_type(column.dtype)
            inside_text = path and type_ == types.TEXT  # as from a CSV file, or after a trip through Polars
            documents.append(
                dialect.parse_json(sql) if inside_text else dialect.convert(sql, type_, types.JSON)
            )
        places = list(zip(documents, self.paths, self.read_with, strict=True))
        if self.to.type == types.JSON:
            return f"COALESCE({', '.join(dialect.json_value(*place) for place in places)}, NULL)"
        found = [dialect.json_string(*place) for place in places]
        return dialect.let(found, lambda *found: self._first_fit(dialect, documents, found))

    def _first_fit(self, dialect: Dialect, documents: Sequence[str], found: Sequence[str]) -> str:
        misfit = f"COALESCE({', '.join(found)}, NULL)"
        values = ", ".join(
            dialect.json_scalar(document, path, cast(dialect, text, self.to), self.to.type)
            for document, path, text in zip(documents, self.paths, found, strict=True)
        )
        cause = dialect.string(f'kit.pick: {self.label} cannot be read as {self.to.type}: "')
        advice = dialect.string(f'". {self._advice()}')
        return dialect.or_fail(values, f"{cause} || LEFT({misfit}, 200) || {advice}", self.to.type)

    def _advice(self) -> str:
        if self.to.zone != "UTC" and not self.to.rule:
            return f"""For an hour that the clocks repeat or skip, write "timestamp('{self.to.zone}') earlier"."""
        return "Give it another type, or add a path that fits."


def pick(table: ibis.Table, /, *keep: str, **columns: Any) -> ibis.Table:
    """Take typed columns out of JSON. A missing value is null, and one that fits no path is an error.

    It reads text that holds JSON too. `next=[["page", "@odata.next"]]` spells a key that holds a dot. A column
    that is null in every row gets a notice. As text, a number keeps its value but not its spelling: `1.10` is "1.1".

    Args:
        table: An Ibis table, as from `stage.table`.
        keep: The columns to keep beside the picked ones. With none, all are kept.
        columns: For each new column a path, a list of paths, or a tuple of either and a type. A path starts
            with a column's name. It is dotted text, or a list of keys inside a list of paths. The first path
            whose value fits is taken. The type is any that `types=` takes, and text by default.

    Example:
        orders = kit.pick(
            stage.table("raw.orders"), "id", city=["buyer.city", "city"], cents=("lines.0.cents", "int")
        )
    """
    if not isinstance(table, ibis.Table):
        raise ConfigError(
            f"kit.pick takes an Ibis table, not a {type(table).__name__}.", next_step="Use stage.table."
        )
    if unknown := [name for name in keep if name not in table.columns]:
        raise ConfigError(f"kit.pick: there is no column {unknown[0]}. {nearest(unknown[0], table.columns)}")
    wanted = {name: _parse(table, name, given) for name, given in columns.items()}
    reads = _reads([(place, to) for places, to, _ in wanted.values() for place in places])
    picked = {}
    for name, (places, to, label) in wanted.items():
        sources, paths = [table[column] for column, _ in places], [path for _, path in places]
        if paths == [()] and types.stored_type(sources[0].type()) == to.type:
            picked[name] = sources[0]
        else:
            read_with = [reads[place, to.type == types.JSON] for place in places]
            picked[name] = Pick(sources, paths, read_with, to, name, label).to_expr()
    return previewed(table.select(*keep, **picked) if keep else table.mutate(**picked))


def _reads(wanted: Sequence[tuple[Place, Cast]]) -> dict[tuple[Place, bool], tuple[Path, ...]]:
    """For each place, as JSON or not, the paths that are read from its column together."""
    by_column: dict[tuple[str, bool], dict[Path, None]] = {}
    for (column, path), to in wanted:
        by_column.setdefault((column, to.type == types.JSON), {})[path] = None
    reads: dict[tuple[Place, bool], tuple[Path, ...]] = {}
    for (column, nested), paths in by_column.items():
        for start in range(0, len(paths), PATHS_PER_READ):
            together = tuple(paths)[start : start + PATHS_PER_READ]
            reads |= {((column, path), nested): together for path in together}
    return reads


def _parse(table: ibis.Table, name: str, given: Any) -> tuple[list[Place], Cast, str]:
    """One keyword's places, type and label."""
    paths, dtype = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    paths = [paths] if isinstance(paths, str) else paths
    if not isinstance(paths, list) or not paths:
        raise ConfigError(f'kit.pick: write {name}="a.b", {name}=("a.b", "int") or {name}=["a.b", "c"].')
    split = [path.split(".") if isinstance(path, str) else list(map(str, path)) for path in paths]
    if any("*" in keys for keys in split):
        raise ConfigError(
            f"kit.pick: {name} has a * in its path, and a column takes one value from each row.",
            next_step="Give a position such as items.0.id, or load the list as a stream of its own.",
        )
    places = [
        (column, tuple(keys))
        for first, *keys in split
        for column in [first if first in table.columns else snake_case(first)]
        if column in table.columns
    ]
    if not places:
        raise ConfigError(
            f"kit.pick: {name} starts at {split[0][0]}, which is no column. {nearest(split[0][0], table.columns)}",
            next_step="For a field that the source sends only at times, declare it with types= in the load.",
        )
    label = f"{name} ({' or '.join('.'.join(keys) for keys in split)})"
    return places, Cast.parse(name, types.TEXT if dtype is None else dtype), label
