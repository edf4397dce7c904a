"""pandas, Polars and Arrow tables, taken into the warehouse."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from kit.engines.base import Shape, Warehouse
from kit.engines.duckdb.dialect import DuckDBDialect, read_parquet
from kit.project.errors import ConfigError
from kit.sources import pieces
from kit.values import types
from kit.values.arrow import plain_type

_LOCAL = DuckDBDialect()


def to_arrow(data: Any) -> pa.Table:
    """The same rows as an Arrow table."""
    try:
        return _as_arrow(data)
    except pa.ArrowException as error:
        raise ConfigError(
            f"This {type(data).__name__} cannot be read as a table: {error}",
            next_step="Pass a DataFrame whose columns Arrow can hold.",
        ) from None


def _as_arrow(data: Any) -> pa.Table:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        # An index with a name is data, as after a groupby.
        copies = [name for name in data.index.names if name in data.columns and _is_index(data, name)]
        frame = data.reset_index(copies, drop=True) if copies else data
        frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
        names = [
            "_".join(filter(None, map(str, c))) if isinstance(c, tuple) else str(c) for c in frame.columns
        ]
        return pa.table([_from_pandas(column) for _, column in frame.items()], names)
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame):
        return data.lazy().collect().to_arrow(compat_level=polars.CompatLevel.oldest())
    if isinstance(data, pa.RecordBatch) or hasattr(type(data), "__arrow_c_stream__"):
        return data if isinstance(data, pa.Table) else pa.table(data)
    raise ConfigError(
        f"A {type(data).__name__} is not a table.",
        next_step="Pass an Ibis, pandas, Polars, Arrow or Snowpark table, or a list of dicts.",
    )


def _is_index(frame: Any, column: Any) -> bool:
    return frame.index.get_level_values(column).equals(sys.modules["pandas"].Index(frame[column]))


def _from_pandas(column: Any) -> pa.Array:
    try:
        if column.dtype != object or sys.modules["pandas"].api.types.infer_dtype(column) == "string":
            return pa.array(column, from_pandas=True)
        # Python objects are typed as in dicts. Arrow would give each nested dict the keys of all the others.
        values = column.where(column.notna(), None).tolist()
        found = pieces.from_python(values)
        if types.JSON in found:
            mixed = (None if value is None else pieces.to_json(value) for value in values)
            text = found[types.JSON] if len(found) == 1 else pieces.texts(list(mixed))
            return pa.json_(text.type).wrap_array(text)
        if len(found) > 1 and not all(map(types.is_number, found)):
            raise TypeError(f"it mixes {' and '.join(found)}")
        return found.popitem()[1] if len(found) == 1 else pa.array(values)
    except (pa.ArrowException, OverflowError, AttributeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The column {column.name} does not hold values of one type: {error}",
            next_step="Convert it with astype, or pass the rows as dicts, which widen to fit.",
        ) from None


def ingest_frame(
    warehouse: Warehouse,
    table: pa.Table,
    json_columns: Collection[str] = (),
    keep_nested: bool = False,
    folder: Path | None = None,
) -> tuple[str, Shape]:
    """A work relation with the table's rows, and its columns. Names must differ in more than case."""
    shape = {
        field.name: types.JSON if field.name in json_columns else _stored_type(field)
        for field in table.schema
    }
    file = (folder or warehouse.folder) / f"{uuid4().hex}.parquet"
    try:
        pq.write_table(table, file, coerce_timestamps="us", compression="none")
    except pa.ArrowException as error:
        raise ConfigError(
            f"These rows cannot be stored exactly: {error}",
            next_step="Round times to microseconds, or convert the column to text.",
        ) from None
    fields = ", ".join(
        name
        if keep_nested and pa.types.is_nested(field.type)
        else f"{_LOCAL.stored(name, shape[field.name], field.type)} AS {name}"
        for field in table.schema
        for name in [_LOCAL.name(field.name)]
    )
    source = read_parquet([file])
    return warehouse.ingest(f"SELECT {fields} FROM {source}", shape), shape


def transfer(
    source: Warehouse,
    select: str,
    shape: Shape,
    to: Warehouse,
    change: Callable[[pa.Table], pa.Table] = lambda rows: rows,
) -> str:
    """A work relation in one warehouse with the rows of a query in another, streamed through Arrow."""
    folder = to.folder / uuid4().hex
    folder.mkdir()
    for number, batch in enumerate(source.batches(select)):
        pq.write_table(
            change(pa.table(batch.columns, list(shape))),
            folder / f"{number:09}.parquet",
            coerce_timestamps="us",
        )
    fields = ", ".join(
        f"CAST({_LOCAL.name(c)} AS {_LOCAL.type(type_)}) AS {_LOCAL.name(c)}" for c, type_ in shape.items()
    )
    files = read_parquet(sorted(folder.iterdir()), by_name=True)
    return to.ingest(f"SELECT {fields} FROM {files}", shape)


def _stored_type(field: pa.Field) -> str:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_nested(kind) or isinstance(kind, pa.JsonType):
        return types.JSON
    if found := plain_type(kind):
        return found
    if kind in (pa.null(), pa.uuid()):
        return types.NULL if kind == pa.null() else types.TEXT
    raise ConfigError(
        f"The column {field.name} has the type {kind}, which the warehouses cannot both store.",
        next_step="Convert it to a number or to text.",
    )
