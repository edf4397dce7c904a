"""A query's tree as SQL over tables as they will look. Nothing here needs Ibis, which is slow to import."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from kit.engines.base import Warehouse
from kit.project.errors import ConfigError
from kit.values import types

StandIn = Callable[[str], str | None]
# By DuckDB's names. Any other type is left to Ibis.
_PLAIN = {
    "BOOLEAN": types.BOOLEAN,
    "BIGINT": types.INTEGER,
    "HUGEINT": types.INTEGER,  # a sum, as in Ibis
    "DOUBLE": types.DOUBLE,
    "VARCHAR": types.TEXT,
    "JSON": types.JSON,
    "DATE": types.DATE,
    "INTEGER": types.INTEGER,
    "TIMESTAMP": types.TIMESTAMP,
    "TIMESTAMP WITH TIME ZONE": types.INSTANT,
}


@dataclass
class Compiled:
    select: str = ""
    tables: set[str] = field(default_factory=set)  # every name that it reads
    replaced: set[str] = field(default_factory=set)  # those for which a SELECT stands in
    tree: Any = None
    holds_secret: bool = False


def compile_tree(tree: Any, warehouse: Warehouse, stand_in: StandIn) -> Compiled:
    """`tree` is used up."""
    from sqlglot import UnsupportedError

    from kit.query.translate.compiler import list_tuples, render
    from kit.query.translate.parameters import reveal_secrets

    list_tuples(tree)
    holds_secret = reveal_secrets(tree, warehouse.project, warehouse.target)
    compiled = Compiled(tree=tree.copy(), holds_secret=holds_secret)

    def look_up(table: str) -> str | None:
        select = stand_in(table)
        compiled.tables.add(table)
        compiled.replaced.update([table] if select else [])
        return select

    try:
        compiled.select = render(tree, warehouse.dialect, look_up)
    except UnsupportedError as error:
        raise ConfigError(f"This query cannot run on {warehouse.dialect.engine}: {error}") from None
    return compiled


def result_types(
    tree: Any, warehouse: Warehouse, stand_in: StandIn, as_stored: bool = False
) -> dict[str, Any]:
    """The columns of a translated query, with their Ibis types. `as_stored` allows a stored type in their place."""
    if not (schema := tree.meta.get("schema")):
        return warehouse.describe(compile_tree(tree.copy(), warehouse, stand_in).select)
    if not all(isinstance(type_, str) for type_ in schema.values()):  # TEMPORARY
        return schema
    return {name: (as_stored and _stored(type_)) or _ibis(type_) for name, type_ in schema.items()}


def _stored(duckdb_type: str) -> str | None:
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", duckdb_type):
        return types.decimal(int(digits[1]), int(digits[2]))
    return _PLAIN.get(duckdb_type)


def _ibis(duckdb_type: str) -> Any:
    from kit.engines.ibis_internals import ibis_type

    return ibis_type("BIGINT" if duckdb_type == "HUGEINT" else duckdb_type)
