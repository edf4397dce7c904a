"""The stored types as Arrow's, and back."""

import pyarrow as pa

from kit.values import types

PLAIN = {
    types.BOOLEAN: pa.bool_(),
    types.INTEGER: pa.int64(),
    types.DOUBLE: pa.float64(),
    types.TEXT: pa.large_string(),
    types.BINARY: pa.large_binary(),
    types.DATE: pa.date32(),
    types.TIME: pa.time64("us"),
    types.TIMESTAMP: pa.timestamp("us"),
    types.INSTANT: pa.timestamp("us", "UTC"),
}


def arrow_type(type_: str) -> pa.DataType:
    """JSON is text here, and so is a column that has held only nulls."""
    if type_ in PLAIN:
        return PLAIN[type_]
    return pa.decimal128(*size) if (size := types.digits(type_)) else PLAIN[types.TEXT]


def plain_type(kind: pa.DataType) -> str | None:
    """The stored type of an Arrow type that is not nested, where there is one."""
    is_ = pa.types
    if is_.is_decimal(kind):
        fits = 0 <= kind.scale <= kind.precision <= types.MAX_DIGITS
        return types.decimal(kind.precision, kind.scale) if fits else None
    if is_.is_timestamp(kind):
        return types.INSTANT if kind.tz else types.TIMESTAMP
    for type_, tests in (
        (types.decimal(20, 0), [is_.is_uint64]),
        (types.INTEGER, [is_.is_integer]),
        (types.DOUBLE, [is_.is_floating]),
        (types.BOOLEAN, [is_.is_boolean]),
        (types.TEXT, [is_.is_string, is_.is_large_string, is_.is_string_view]),
        (types.BINARY, [is_.is_binary, is_.is_large_binary, is_.is_binary_view, is_.is_fixed_size_binary]),
        (types.DATE, [is_.is_date]),
        (types.TIME, [is_.is_time]),
    ):
        if any(test(kind) for test in tests):
            return type_
    return None
