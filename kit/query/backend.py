"""One read-only Ibis backend for both engines. It looks tables up when a query runs, so that a table
handed out earlier shows the newest draft, and the stored rows after a publish."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import chain, count
from typing import TYPE_CHECKING, Any, NoReturn

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import msgspec
from ibis.backends import BaseBackend

from kit.engines.base import Shape, Warehouse
from kit.project.errors import ConfigError
from kit.project.system import collector_paused
from kit.query.preview import preview_expressions, previewed
from kit.query.rendering import Compiled, StandIn, compile_tree, is_portable, result_types
from kit.values import types

if TYPE_CHECKING:
    import pyarrow as pa

_numbers = count(1)


class Backend(BaseBackend):
    name = "kit"

    def __init__(self, warehouse: Warehouse, stand_in: StandIn, on_fetch: Callable[[set[str]], None]) -> None:
        """`on_fetch` is told the tables behind any rows that leave the warehouse."""
        super().__init__(next(_numbers))  # Ibis tells backends apart by these arguments
        self.warehouse, self.stand_in, self.on_fetch = warehouse, stand_in, on_fetch
        self.unnamed: dict[str, str] = {}  # the SELECTs behind tables that are in no layer
        self.queries: dict[str, Any] = {}  # the tree of each translated query, by its text
        preview_expressions()

    @cached_property
    def compiler(self) -> Any:
        with collector_paused():  # Ibis imports the compiler of every engine
            from kit.query.translate.compiler import make_compiler

            return make_compiler(self.warehouse.dialect, self.queries, is_portable(self.warehouse.project))

    @property
    def dialect(self) -> Any:
        return self.compiler.dialect

    def named(self, table: str, shape: Mapping[str, Any]) -> ibis.Table:
        layer, _, name = table.rpartition(".")
        # Ibis can do little with its null type, and such a column is stored as text.
        schema = ibis.schema({c: types.TEXT if type_ == types.NULL else type_ for c, type_ in shape.items()})
        return ops.DatabaseTable(name, schema, self, ops.Namespace(database=layer or None)).to_expr()

    def from_select(self, select: str, shape: Shape | None = None) -> ibis.Table:
        """A table over the kit's own SQL."""
        name = f"kit_rows_{next(_numbers)}"
        self.unnamed[name] = select
        return previewed(self.named(name, shape or self.warehouse.describe(select)))

    def from_query(self, tree: Any) -> ibis.Table:
        """A table over a user's translated query."""
        text = tree.sql(self.warehouse.dialect.engine)
        self.queries[text] = tree
        schema = ibis.schema(result_types(tree, self.warehouse, self.stand_in))
        return previewed(ops.SQLQueryResult(text, schema, self).to_expr())

    def render(self, tree: Any, stand_in: StandIn | None = None) -> Compiled:
        look_up = stand_in or self.stand_in
        return compile_tree(tree, self.warehouse, lambda table: look_up(table) or self.unnamed.get(table))

    def translate(self, expr: ibis.Expr, stand_in: StandIn | None = None, **options: Any) -> Compiled:
        self._run_pre_execute_hooks(expr)
        try:
            tree = self.compiler.to_sqlglot(expr, limit=options.get("limit"), params=options.get("params"))
        except KeyError as error:
            if not isinstance(error.args[0], ops.ScalarParameter):
                raise
            raise ConfigError("An ibis.param has no value here.", next_step="Use the value itself.") from None
        except ibis.IbisError as error:
            raise ConfigError(
                f"This expression cannot run on {self.warehouse.dialect.engine}: {error}"
            ) from None
        return self.render(tree, stand_in)

    def compile(self, expr: ibis.Expr, /, **options: Any) -> str:
        return self.translate(expr, **options).select

    def _to_fetch(self, expr: ibis.Expr, **options: Any) -> str:
        compiled = self.translate(expr, **options)
        self.on_fetch(compiled.tables)
        return compiled.select

    def to_pyarrow(self, expr: ibis.Expr, /, **options: Any) -> Any:
        table = self._arrow(expr, **options)
        if isinstance(expr, ibis.Table):
            return table
        return table[0] if isinstance(expr, ibis.Column) else table[0][0]

    def _arrow(self, expr: ibis.Expr, **options: Any) -> "pa.Table":
        return _conform(self.warehouse.arrow(self._to_fetch(expr, **options)), expr.as_table().schema())

    def peek(self, table: ibis.Table) -> "pa.Table":
        """Rows for a display. No code of the user's gets them, so `on_fetch` is not told."""
        return _conform(self.warehouse.arrow(self.compile(table)), table.schema())

    def _parts(self, expr: ibis.Expr, **options: Any) -> Iterator["pa.Table"]:
        import pyarrow as pa

        schema, batches = expr.as_table().schema(), self.warehouse.batches(self._to_fetch(expr, **options))
        return (_conform(pa.Table.from_batches([batch]), schema) for batch in batches)

    def to_pyarrow_batches(self, expr: ibis.Expr, /, *, chunk_size: int = 1_000_000, **options: Any) -> Any:
        import pyarrow as pa

        parts = self._parts(expr, **options)
        first = next(parts)  # it may need wider types than Ibis guessed

        def batches() -> Iterator[pa.RecordBatch]:
            for part in chain([first], parts):
                for kept, found in zip(first.schema, part.schema, strict=True):
                    if found.type not in (kept.type, expr.as_table()[kept.name].type().to_pyarrow()):
                        raise ConfigError(
                            f"A later batch of {kept.name} does not fit the first one's type, {kept.type}.",
                            next_step=f"Cast it to a type that holds every value, such as {found.type}.",
                        )
                yield from part.cast(first.schema).to_batches(chunk_size)

        return pa.RecordBatchReader.from_batches(first.schema, batches())

    def to_pandas_batches(self, expr: ibis.Expr, /, *, chunk_size: int = 1_000_000, **options: Any) -> Any:
        for part in self._parts(expr, **options):
            for start in range(0, len(part), chunk_size):
                yield _to_pandas(expr, part.slice(start, chunk_size))

    def execute(self, expr: ibis.Expr, /, **options: Any) -> Any:
        return _to_pandas(expr, self._arrow(expr, **options))

    def to_polars(self, expr: ibis.Expr, /, **options: Any) -> Any:
        import polars

        frame = polars.DataFrame(self._arrow(expr, **options))
        if isinstance(expr, ibis.Table):
            return frame
        return frame.to_series() if isinstance(expr, ibis.Column) else frame.item()

    def _register_in_memory_table(self, op: ops.InMemoryTable) -> None:
        from kit.sources.frames import ingest_frame

        rows, _ = ingest_frame(
            self.warehouse,
            op.data.to_pyarrow(op.schema),
            [name for name, dtype in op.schema.items() if dtype.is_json()],
            keep_nested=self.warehouse.dialect.engine == "duckdb",  # Snowflake's arrays are JSON already
        )
        self.unnamed[op.name.lower()] = f"SELECT * FROM {rows}"

    def _register_udfs(self, expr: ibis.Expr) -> None:
        for call in expr.op().find(ops.ScalarUDF):
            if call.__input_type__.name != "BUILTIN":
                raise ConfigError(
                    f"The Python function {call.__func_name__} cannot run inside the warehouse.",
                    next_step="Apply it to `to_pandas()` or `to_polars()`, and write the result.",
                )

    def _cached_table(self, table: ibis.Table) -> ibis.Table:
        return self.from_select(f"SELECT * FROM {self.warehouse.materialize(self._to_fetch(table))}")

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ConfigError(
            "The kit's Ibis backend only runs expressions.",
            next_step="Use table, sql and write of the stage, or table and sql of kit.connect().",
        )

    create_table = drop_table = create_view = drop_view = table = list_tables = sql = _refuse
    _get_sql_string_view_schema = _refuse
    version = property(lambda self: ibis.__version__)

    def _make_memtable_finalizer(self, name: str) -> None:
        """Work relations go when the warehouse closes."""

    def disconnect(self) -> None:
        self.warehouse.close()


def _to_pandas(expr: ibis.Expr, table: "pa.Table") -> Any:
    import pyarrow as pa

    frame, schema = table.to_pandas(), dict(expr.as_table().schema())
    for name, dtype in schema.items():
        column = table[name]
        large = pa.types.is_integer(column.type) and column.null_count and frame[name].abs().max() >= 2**53
        if dtype.is_nested() or dtype.is_json() or large:  # pandas would make such integers doubles
            with collector_paused():
                values = _documents(column) if dtype.is_json() else column.to_pylist()
            frame[name] = type(frame[name])(values, dtype=object)
            schema[name] = dtype if dtype.is_nested() else dt.unknown
        elif dtype.is_numeric() and (pa.types.is_decimal(column.type) or column.type != dtype.to_pyarrow()):
            schema[name] = dt.unknown  # or Ibis would make each value again
    return expr.__pandas_result__(frame, schema=ibis.schema(schema))


def _documents(column: "pa.ChunkedArray") -> list[Any]:
    """JSON as Python's values. A number that no double holds is a Decimal."""
    import pyarrow.compute as pc

    from kit.sources.pieces import exact_number

    long = pc.any(pc.match_substring_regex(column, r"[0-9.]{16}|[0-9][eE][+-]?[0-9]{3}")).as_py()
    decode = msgspec.json.Decoder(float_hook=exact_number if long else None).decode
    return [text and _decoded(text, decode) for text in column.to_pylist()]


def _decoded(text: str, decode: Callable[[str], Any]) -> Any:
    try:
        return decode(text)
    except msgspec.DecodeError:  # an engine also takes NaN and the like, which Ibis knows what to do with
        from ibis.formats.pandas import PandasData

        return PandasData.convert_JSON_element(dt.json)(text)


def _conform(table: "pa.Table", schema: ibis.Schema) -> "pa.Table":
    """A result in the expression's names and types."""
    import pyarrow as pa

    by_name = all(table.column_names.count(name.lower()) == 1 for name in schema.names)
    columns = []
    for place, wanted in enumerate(schema.to_pyarrow()):
        column = table[wanted.name.lower() if by_name else place]
        if pa.types.is_nested(wanted.type) and not pa.types.is_nested(column.type):
            number = Decimal if "decimal128(" in str(wanted.type) else float
            values = [text and json.loads(text, parse_float=number) for text in column.to_pylist()]
            column = pa.array(values, wanted.type)
        elif pa.types.is_null(wanted.type):
            column = pa.nulls(len(column))
        elif pa.types.is_floating(column.type) and pa.types.is_decimal(wanted.type):
            pass  # a mean or a power, whose cast would drop digits or invent them
        elif column.type != wanted.type:
            # Where Ibis guessed a type that would lose digits, the engine's stays.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                column = column.cast(wanted.type)
        columns.append(column)
    return pa.table(columns, list(schema.names))
