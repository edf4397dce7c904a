"""A query's tree as SQL over tables as they will look. Nothing here needs Ibis, which is slow to import."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kit.engines.base import Warehouse
from kit.project.config import Project
from kit.project.errors import ConfigError, WarehouseError, nearest
from kit.values.names import PREFIX

StandIn = Callable[[str], str | None]
# The errors in which an engine suggests no other column: DuckDB's for a qualified name, and Snowflake's.
_UNKNOWN_COLUMN = re.compile(r"""(?:have a column named|invalid identifier) ["'](?:\S*\.)?"?(\w+)""")


@dataclass
class Compiled:
    select: str = ""
    tables: set[str] = field(default_factory=set)  # every name that it reads
    replaced: set[str] = field(default_factory=set)  # those for which a SELECT stands in
    tree: Any = None
    holds_secret: bool = False


def is_portable(project: Project) -> bool:
    """Whether its queries must mean the same on both engines."""
    return any(target.engine != "duckdb" for target in project.targets.values())


def compile_tree(tree: Any, warehouse: Warehouse, stand_in: StandIn) -> Compiled:
    """`tree` is used up."""
    from sqlglot import UnsupportedError

    from kit.query.translate.compiler import render
    from kit.query.translate.nodes import list_tuples, sort_sets
    from kit.query.translate.parameters import reveal_secrets

    list_tuples(tree)
    sort_sets(tree)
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
        compiled = compile_tree(tree.copy(), warehouse, stand_in)
        try:
            return warehouse.describe(compiled.select)
        except WarehouseError as error:
            if unknown := _UNKNOWN_COLUMN.search(error.cause):
                with suppress(WarehouseError):
                    error.cause += f"\n{nearest(unknown[1], _columns(compiled.tables, warehouse, stand_in))}"
                    error.args = (error.cause,)
            raise
    from kit.query.translate.binder import stored_type

    return {name: (as_stored and stored_type(type_)) or _ibis(type_) for name, type_ in schema.items()}


def _columns(tables: set[str], warehouse: Warehouse, stand_in: StandIn) -> set[str]:
    selects = (
        stand_in(name) or f"SELECT * FROM {warehouse.dialect.table(name)}" for name in tables if "." in name
    )
    return {name for select in selects for name in warehouse.describe(select) if not name.startswith(PREFIX)}


def _ibis(duckdb_type: str) -> Any:
    from kit.engines.ibis_internals import ibis_type

    return ibis_type(duckdb_type)
