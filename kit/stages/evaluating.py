"""Users' tables of any kind, evaluated once into the warehouse."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from kit.engines.base import Warehouse
from kit.engines.slices import Matching
from kit.project.errors import ConfigError, nearest
from kit.query.rendering import StandIn, compile_tree, result_types
from kit.stages.reader import Reader, Sql
from kit.values import types
from kit.values.names import PREFIX, SEQUENCE, names, snake_case, written_names
from kit.values.types import Column

if TYPE_CHECKING:
    import ibis

    from kit.query.backend import Backend


@dataclass
class Query:
    """A SELECT in stored names and types. Each column's `field` is the name that the user gave it."""

    select: str
    columns: list[Column]
    reads: set[str] = field(default_factory=set)
    traced: bool = True  # `reads` names everything that the rows came from
    spooled: bool = False  # the rows are in a work relation already
    expression: Any = None  # the Ibis one, where it runs in the warehouse
    tree: Any = None  # its sqlglot tree, before tables give way to their drafts
    holds_secret: bool = False
    casts: Sequence[str] = ()  # the SQL that gives each column its stored type
    spellings: Mapping[str, str] = field(default_factory=dict)  # SQL's quoted names, by their lower case

    @property
    def shape(self) -> dict[str, str]:
        return {column.name: column.type for column in self.columns}

    def stored_columns(self) -> list[Column]:
        return [msgspec.structs.replace(column, field=None) for column in self.columns]

    def named_like(self, warehouse: Warehouse, stored: Collection[str]) -> "Query":
        """The same rows, in which each column that the stored table has keeps its name."""
        given = [self.spellings.get(c.field or "", c.field or "") for c in self.columns]
        return self.renamed(warehouse, written_names(given, stored))

    def renamed(self, warehouse: Warehouse, wanted: Sequence[str]) -> "Query":
        if list(wanted) == list(self.shape):
            return self
        sql, pairs = warehouse.dialect, list(zip(self.columns, wanted, strict=True))
        listed = ", ".join(f"{sql.name(column.name)} AS {sql.name(name)}" for column, name in pairs)
        columns = [msgspec.structs.replace(column, name=name) for column, name in pairs]
        return replace(self, select=f"SELECT {listed} FROM ({self.select}) AS renamed", columns=columns)

    def over(self, warehouse: Warehouse, select: str, only: Collection[str] | None = None) -> str:
        """Another SELECT of the query's own columns, in the stored names and types."""
        named = zip(self.shape, self.casts, strict=True)
        fields = (
            f"{cast} AS {warehouse.dialect.name(name)}" for name, cast in named if not only or name in only
        )
        return f"SELECT {', '.join(fields)} FROM ({select}) AS given"

    def no_rows(self, warehouse: Warehouse, key: Sequence[str] = ()) -> tuple[str, Matching]:
        """An empty relation of its columns, and an empty slice by some of them."""
        rows = f"({warehouse.dialect.project('(SELECT 1 AS one) AS one WHERE FALSE', {}, self.shape)})"
        return rows, Matching(key, rows, {name: self.shape[name] for name in key})

    def evaluate(self, warehouse: Warehouse) -> str:
        return f"({self.select})" if self.spooled else warehouse.materialize(self.select)

    def resolve(self, given: str | Sequence[str] | None, argument: str) -> tuple[str, ...]:
        """Columns, named in either spelling."""
        known = {c.name: c.name for c in self.columns} | {c.field: c.name for c in self.columns if c.field}
        known |= {spelt: known[name] for name, spelt in self.spellings.items() if name in known}
        for name in (name for name in names(given) if name not in known and self.columns):
            raise ConfigError(
                f"{argument}= names {name!r}, which is no column of the data. {nearest(name, known)}"
            )
        return tuple(known.get(name) or snake_case(name) for name in names(given))


def query_of(
    reader: Reader,
    data: Any,
    stored: Collection[str] = (),
    folder: Path | None = None,
    stand_in: StandIn | None = None,
) -> Query:
    """A user's table of any kind. `stored` has the table's present column names, and `folder` takes the
    files behind rows that come from Python."""
    warehouse = reader.warehouse
    if isinstance(data, list | tuple | Iterator):
        return _from_records(warehouse, data, stored, folder or warehouse.folder)
    if isinstance(data, Sql):
        query = from_sql(warehouse, data.tree, stand_in or reader.stand_in)
    elif is_ibis(data):
        query = from_ibis(reader.backend, data, stand_in, folder)
    elif type(data).__module__.startswith("snowflake.snowpark"):
        query = from_snowpark(warehouse, data)
    else:
        query = from_frame(warehouse, data, folder=folder)
    return query.named_like(warehouse, stored)


def is_ibis(data: Any) -> bool:
    return "ibis" in sys.modules and isinstance(data, sys.modules["ibis"].Table | sys.modules["ibis"].Value)


def from_sql(warehouse: Warehouse, tree: Any, stand_in: StandIn) -> Query:
    compiled = compile_tree(tree.copy(), warehouse, stand_in)
    if tree.meta.get("schema_is_exact"):
        dtypes = result_types(tree, warehouse, stand_in, as_stored=True)
    else:
        dtypes = _exact(warehouse, result_types(tree, warehouse, stand_in), compiled.select)
    query = _typed(warehouse, compiled.select, dtypes, tree.meta.get("spellings", {}))
    query.reads, query.tree, query.holds_secret = compiled.tables, compiled.tree, compiled.holds_secret
    return query


def from_ibis(
    backend: "Backend",
    expression: "ibis.Table",
    stand_in: StandIn | None = None,
    folder: Path | None = None,
) -> Query:
    import ibis.expr.operations as ops

    from kit.engines.ibis_internals import backends_of
    from kit.query.backend import Backend

    expression = expression.as_table()
    warehouse, sources = backend.warehouse, backends_of(expression)
    if len(sources) > 1:
        raise ConfigError(
            "This expression joins tables from different connections.",
            next_step="Take each table from stage.table, and wrap other data in ibis.memtable.",
        )
    source = sources[0] if sources else backend
    if source is backend and isinstance(expression.op(), ops.SQLQueryResult):
        return from_sql(warehouse, backend.queries[expression.op().query], stand_in or backend.stand_in)
    here = isinstance(source, Backend) and source.warehouse.identity == warehouse.identity
    compiled = source.translate(expression, stand_in if source is backend else None) if here else None
    if compiled is None or (source is not backend and compiled.replaced):
        json_columns = [name for name, dtype in expression.schema().items() if dtype.is_json()]
        return from_frame(warehouse, expression.to_pyarrow(), json_columns, folder)
    spellings = {
        name: spelt
        for sql in expression.op().find(ops.SQLQueryResult)
        for name, spelt in source.queries[sql.query].meta.get("spellings", {}).items()
    }
    query = _typed(
        warehouse, compiled.select, _exact(warehouse, dict(expression.schema()), compiled.select), spellings
    )
    query.reads, query.expression, query.holds_secret = compiled.tables, expression, compiled.holds_secret
    query.tree = compiled.tree if source is backend else None  # another connection sees no drafts
    query.traced = not any(table in source.unnamed for table in compiled.tables)
    return query


def _exact(warehouse: Warehouse, dtypes: dict[str, Any], select: str) -> dict[str, Any]:
    """Ibis underrates the digits of a product or a sum, and a cast to its guess would round."""
    decimals = {name: dtype for name, dtype in dtypes.items() if dtype.is_decimal()}
    actual = warehouse.describe(select) if decimals else {}
    for name, dtype in decimals.items():
        found = actual.get(name.lower(), dtype)
        if found.is_floating():
            dtypes[name] = found
        elif found.is_decimal() and (found.precision, found.scale) != (dtype.precision, dtype.scale):
            dtypes[name] = found.copy(
                precision=types.MAX_DIGITS, scale=max(found.scale or 0, dtype.scale or 0)
            )
    return dtypes


def from_snowpark(warehouse: Warehouse, frame: Any) -> Query:
    select = warehouse.snowpark_query(frame)
    return replace(_typed(warehouse, select, warehouse.describe(select), {}), traced=False)


def from_frame(
    warehouse: Warehouse, data: Any, json_columns: Iterable[str] = (), folder: Path | None = None
) -> Query:
    from kit.sources.frames import ingest_frame, to_arrow

    table = to_arrow(data)
    places = [place for place, name in enumerate(table.column_names) if not _is_kits(name)]
    given = [table.column_names[place] for place in places]
    stored = _names(given)
    relation, shape = ingest_frame(
        warehouse,
        table.select(places).rename_columns(stored),
        [name for name, was in zip(stored, given, strict=True) if was in json_columns],
        folder=folder,
    )
    columns = [Column(name, shape[name], was) for name, was in zip(stored, given, strict=True)]
    return Query(f"SELECT * FROM {relation}", columns, traced=False, spooled=True)


def _from_records(
    warehouse: Warehouse, records: Iterable[Any], stored: Collection[str], folder: Path
) -> Query:
    """Dicts are typed as a source's records are."""
    from kit.sources.spool import Spool

    spool = Spool(folder)
    spool.add_records(map(_without_kit_fields, records))
    extract = spool.finish()
    shape = {column.name: column.type for column in extract.columns} | {SEQUENCE: types.INTEGER}
    relation = warehouse.ingest(extract.select, shape)
    query = Query(f"SELECT * FROM {relation}", list(extract.columns), traced=False, spooled=True)
    fields = [column.field or "" for column in extract.columns]
    # In sorted order, so that the order of a dict's keys does not decide which name gets a suffix.
    wanted = dict(zip(sorted(fields), written_names(sorted(fields), stored), strict=True))
    return query.renamed(warehouse, [wanted[name] for name in fields])


def _without_kit_fields(record: Any) -> Any:
    if not isinstance(record, dict):
        return record
    return {name: value for name, value in record.items() if not str(name).startswith(PREFIX)}


def _is_kits(name: str) -> bool:
    return name.lower().startswith(PREFIX)


def _typed(
    warehouse: Warehouse, select: str, dtypes: Mapping[str, Any], spellings: Mapping[str, str]
) -> Query:
    sql, given = warehouse.dialect, [name for name in dtypes if not _is_kits(name)]
    if len({name.lower() for name in given}) < len(given):
        raise ConfigError(
            "Two columns differ only in letter case, which SQL cannot tell apart.", next_step="Rename one."
        )
    columns, casts = [], []
    for name, was in zip(_names([spellings.get(name, name) for name in given]), given, strict=True):
        dtype = dtypes[was]
        try:
            type_ = dtype if isinstance(dtype, str) else types.stored_type(dtype)
        except ConfigError as error:
            raise ConfigError(f"The column {was}: {error.cause}", next_step=error.next_step) from None
        kind = (
            dtype.to_pyarrow() if dtype is not type_ and (dtype.is_nested() or dtype.is_float32()) else None
        )
        columns.append(Column(name, type_, was))
        casts.append(sql.stored(sql.name(was), type_, kind))
    query = Query("", columns, casts=casts, spellings=spellings)
    return replace(query, select=query.over(warehouse, select))


def _names(given: Sequence[str]) -> list[str]:
    if not given:
        raise ConfigError("The data has no columns.", next_step="Give an empty table its columns too.")
    return written_names(given)
