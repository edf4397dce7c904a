"""Users' tables of any kind, evaluated once into the warehouse."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kit.engines.base import Warehouse
from kit.project.errors import ConfigError, nearest
from kit.values import types
from kit.values.names import PREFIX, free_name, names, snake_case
from kit.values.types import Column

if TYPE_CHECKING:
    import ibis

    from kit.query.backend import Backend, StandIn


@dataclass
class Query:
    """A SELECT in stored names and types. Each column's `field` is the name that the user gave it."""

    select: str
    columns: list[Column]
    reads: set[str] = field(default_factory=set)
    traced: bool = True  # `reads` names everything that the rows came from
    spooled: bool = False  # the rows are in a work relation already
    plain: bool = False  # just columns of a stored table, so reading it again costs no more than a copy
    expression: Any = None  # the Ibis one, where it runs in the warehouse

    @property
    def shape(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}

    def stored_columns(self) -> list[Column]:
        return [Column(*item) for item in self.shape.items()]

    def evaluate(self, warehouse: Warehouse) -> str:
        return f"({self.select})" if self.spooled else warehouse.materialize(self.select)

    def resolve(self, given: str | Sequence[str] | None, argument: str) -> tuple[str, ...]:
        """Columns, named in either spelling."""
        known = {c.name: c.name for c in self.columns} | {c.field: c.name for c in self.columns if c.field}
        for name in (name for name in names(given) if name not in known and self.columns):
            raise ConfigError(
                f"{argument}= names {name!r}, which is no column of the data. {nearest(name, known)}"
            )
        return tuple(known.get(name) or snake_case(name) for name in names(given))


def is_ibis(data: Any) -> bool:
    return "ibis" in sys.modules and isinstance(data, sys.modules["ibis"].Table | sys.modules["ibis"].Value)


def from_ibis(backend: "Backend", expression: "ibis.Table", stand_in: "StandIn | None" = None) -> Query:
    import ibis
    import ibis.expr.operations as ops

    from kit.query.backend import Backend

    expression = expression.as_table()
    warehouse, (sources, _) = backend.warehouse, expression._find_backends()
    if len(sources) > 1:
        raise ConfigError(
            "This expression joins tables from different connections.",
            next_step="Take each table from stage.table, and wrap other data in ibis.memtable.",
        )
    source = sources[0] if sources else backend
    here = isinstance(source, Backend) and source.warehouse.identity == warehouse.identity
    compiled = source.translate(expression, stand_in if source is backend else None) if here else None
    if compiled is None or (source is not backend and compiled.replaced):
        json_columns = [name for name, dtype in expression.schema().items() if dtype.is_json()]
        return from_frame(warehouse, expression.to_pyarrow(), json_columns)
    dtypes = dict(expression.schema())
    if any(dtype.is_decimal() for dtype in dtypes.values()):
        # Ibis underrates the digits of a product or a sum, and a cast to its guess would round.
        actual = warehouse.describe(compiled.select)
        for name, dtype in dtypes.items():
            found = actual.get(name.lower(), dtype)
            if (
                dtype.is_decimal()
                and found.is_decimal()
                and (found.precision, found.scale) != (dtype.precision, dtype.scale)
            ):
                dtypes[name] = ibis.dtype(
                    types.decimal(types.MAX_DIGITS, max(found.scale or 0, dtype.scale or 0))
                )
            elif dtype.is_decimal() and found.is_floating():
                dtypes[name] = found
    query = _typed(warehouse, f"({compiled.select})", dtypes)
    query.reads, query.expression = compiled.tables, expression
    plain = (ops.DatabaseTable, ops.Project, ops.DropColumns, ops.Field)
    query.plain = not compiled.replaced and not expression.op().find(lambda node: not isinstance(node, plain))
    query.traced = not any(table in source.unnamed for table in compiled.tables)
    return query


def from_snowpark(warehouse: Warehouse, frame: Any) -> Query:
    select = warehouse.snowpark_query(frame)
    query = _typed(warehouse, f"({select})", warehouse.describe(select))
    query.traced = False
    return query


def from_frame(warehouse: Warehouse, data: Any, json_columns: Iterable[str] = ()) -> Query:
    from kit.sources.frames import ingest_frame, to_arrow

    table = to_arrow(data)
    places = [place for place, name in enumerate(table.column_names) if not name.lower().startswith(PREFIX)]
    given = [table.column_names[place] for place in places]
    stored = _stored_names(given)
    relation, shape = ingest_frame(
        warehouse,
        table.select(places).rename_columns(stored),
        [name for name, was in zip(stored, given, strict=True) if was in json_columns],
    )
    columns = [Column(name, shape[name], was) for name, was in zip(stored, given, strict=True)]
    return Query(f"SELECT * FROM {relation}", columns, traced=False, spooled=True)


def _typed(warehouse: Warehouse, relation: str, dtypes: Mapping[str, Any]) -> Query:
    sql, given = warehouse.dialect, [name for name in dtypes if not name.lower().startswith(PREFIX)]
    if len({name.lower() for name in given}) < len(given):
        raise ConfigError(
            "Two columns differ only in letter case, which SQL cannot tell apart.", next_step="Rename one."
        )
    columns = []
    for name, was in zip(_stored_names(given), given, strict=True):
        try:
            columns.append(Column(name, types.stored_type(dtypes[was]), was))
        except ConfigError as error:
            raise ConfigError(f"The column {was}: {error.cause}", next_step=error.next_step) from None
    fields = ", ".join(
        f"CAST({sql.name(c.field or '')} AS {sql.type(c.type)}) AS {sql.name(c.name)}" for c in columns
    )
    return Query(f"SELECT {fields} FROM {relation} AS given", columns)


def _stored_names(given: Sequence[str]) -> list[str]:
    """A name in lower case stays as written; any other goes to snake_case."""
    if not given:
        raise ConfigError("The data has no columns.", next_step="Give an empty table its columns too.")
    plain = {name for name in given if name and name == name.upper().lower() and name.isprintable()}
    stored: list[str] = []
    for name in given:
        stored.append(
            name if name in plain and name not in stored else free_name(snake_case(name), {*plain, *stored})
        )
    return stored
