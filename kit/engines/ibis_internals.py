"""The parts of Ibis's SQL layer that the kit uses. Ibis does not document them, so a release may move them."""

from typing import Any

import ibis.expr.datatypes as dt
from ibis.backends.sql.compilers.duckdb import DuckDBCompiler
from ibis.backends.sql.compilers.snowflake import SnowflakeCompiler
from ibis.backends.sql.datatypes import DuckDBType
from ibis.backends.sql.rewrites import exclude_unsupported_window_frame_from_ops

__all__ = ["DuckDBCompiler", "DuckDBType", "SnowflakeCompiler", "exclude_unsupported_window_frame_from_ops"]


def ibis_type(duckdb_type: str) -> dt.DataType:
    """DuckDB 2 gives a bare NULL a type that Ibis does not know."""
    return dt.null if duckdb_type == '"NULL"' else DuckDBType.from_string(duckdb_type)


def backends_of(expression: Any) -> list[Any]:
    """Every backend that an expression reads from. Ibis's public call refuses more than one."""
    return list(expression._find_backends()[0])
