"""Rows on their way to Snowflake as Parquet, and back as Arrow."""

import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.engines.base import Shape
from kit.engines.failures import row_error
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.config import Project
from kit.values import types

if TYPE_CHECKING:
    import pyarrow as pa

# The defaults misread timestamps and binary values, and turn the text \N into null.
COPY_OPTIONS = (
    "FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()) "
    "ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
)
_TYPES = {
    "BOOLEAN": types.BOOLEAN,
    "TEXT": types.TEXT,
    "BINARY": types.BINARY,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIMESTAMP_NTZ": types.TIMESTAMP,
    **dict.fromkeys(["FLOAT", "REAL"], types.DOUBLE),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "MAP"], types.JSON),
    **dict.fromkeys(["TIMESTAMP_LTZ", "TIMESTAMP_TZ"], types.INSTANT),
}
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*"|(-?[0-9][0-9.eE+-]*)')
_MAY_BE_ROUNDED = rf"(^|[:,\[\s])-?([0-9.]+[eE]|[0-9.]{{{types.MAX_DIGITS + 1}}})"


def stored_type(name: str, precision: int | None, scale: int | None) -> str:
    if name not in ("NUMBER", "FIXED"):
        return _TYPES.get(name, name.lower())
    return types.INTEGER if (precision, scale) == (19, 0) else types.decimal(precision or 38, scale or 0)


def result_type(column: Any) -> str:
    """Snowflake has no integer type: a count, a sum and a literal are each a NUMBER of some width."""
    from snowflake.connector.constants import FIELD_ID_TO_NAME

    name = FIELD_ID_TO_NAME[column.type_code]
    whole = name == "FIXED" and not column.scale and column.precision <= 19
    return types.INTEGER if whole else stored_type(name, column.precision, column.scale)


def _exact_json(text: str) -> str | None:
    """JSON whose numbers a VARIANT gives back as they are, or None. One with an exponent or over 38 digits
    would be stored as a double, and come back with 16 digits."""

    def spelt(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        number = Decimal(found[1])
        if (
            abs(number.adjusted()) < types.MAX_DIGITS
            and sum(map(str.isdigit, f"{number:f}")) <= types.MAX_DIGITS
        ):
            return f"{number:f}"
        if (
            len(number.as_tuple().digits) <= types.MAX_DIGITS
            and Decimal(repr(float(f"{float(number):.15e}"))) == number
        ):
            return found[1]
        raise ArithmeticError

    try:
        return _STRING_OR_NUMBER.sub(spelt, text)
    except ArithmeticError:
        return None


def write_parquet(project: Project, select: str, shape: Shape, folder: Path) -> tuple[int, str]:
    """Write a DuckDB query's rows into `folder`. Gives their count, and the fields that COPY reads them with."""
    import duckdb.func

    from kit.engines.duckdb.warehouse import DuckDBWarehouse, scratch_connection

    local, remote = DuckDBWarehouse.dialect, SnowflakeDialect()
    written, read = [], []
    for number, (name, type_) in enumerate(shape.items()):
        as_text = type_ in (types.JSON, types.TIME, types.NULL)
        value = f"CAST({local.name(name)} AS {local.type(types.TEXT if as_text else type_)})"
        if type_ == types.JSON:
            refusal = local.string(
                f"{name} holds a number of over 38 digits inside JSON, counted without an exponent, "
                "which Snowflake would round. Send it as text."
            )
            exact = f"COALESCE(exact_json({value}), error({refusal}))"
            value = f"CASE WHEN regexp_matches({value}, '{_MAY_BE_ROUNDED}') THEN {exact} ELSE {value} END"
        written.append(f"{value} AS c{number}")
        field = f'$1:"c{number}"'
        read.append(
            f"PARSE_JSON({field}::VARCHAR)" if type_ == types.JSON else f"{field}::{remote.type(type_)}"
        )
    try:
        with scratch_connection(folder.parent) as connection:
            connection.create_function("exact_json", _exact_json, null_handling=duckdb.func.SPECIAL)
            ((count,),) = connection.execute(
                f"COPY (SELECT {', '.join(written)} FROM ({select})) TO {local.string(str(folder))} "
                "(FORMAT parquet, FILE_SIZE_BYTES '128MB')"
            ).fetchall()
    except duckdb.Error as error:
        raise row_error(project, f"DuckDB: {error} The rows could not be staged for Snowflake.") from None
    return count, ", ".join(read)


def as_batches(cursor: Any) -> Iterator["pa.RecordBatch"]:
    """A result in one schema. Snowflake sends each batch in the narrowest types that hold it."""
    import ibis
    import pyarrow as pa

    schema = pa.schema(
        (column.name.lower(), pa.string() if type_ == types.JSON else ibis.dtype(type_).to_pyarrow())
        for column in cursor.description
        for type_ in [result_type(column)]
    )
    if not cursor.rowcount:
        yield pa.RecordBatch.from_pylist([], schema)
    for table in cursor.fetch_arrow_batches(force_microsecond_precision=True):
        yield from table.rename_columns(schema.names).cast(schema).to_batches()
