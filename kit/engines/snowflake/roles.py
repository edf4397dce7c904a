"""Which of `kit provision`'s roles owns a table, and which read it.

The kit grants these on each table that it makes. A future grant on a layer's schema would take in other
tools' tables, and would make Snowflake ignore the database's own future grants there.
"""

import re

from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.config import Project, Target

_SQL = SnowflakeDialect()


def named(target: Target, suffix: str) -> str:
    return _SQL.name(f"{target.provision.prefix or target.database}_{suffix}")


def layer_of(project: Project, table: str) -> str | None:
    """A copy of a table's rows in `_kit` belongs with the table. None for the state that all layers share."""
    for layer in sorted(project.layers, key=len, reverse=True):
        if re.match(rf"{layer}\.|_kit\.(undo__)?[a-z]+__{layer}__", table):
            return layer
    return None


def owner(project: Project, target: Target, table: str) -> str | None:
    layer = layer_of(project, table)
    return layer and named(target, "loader" if layer == project.layers[0] else "transformer")


def grants(project: Project, target: Target, kind: str, table: str, as_name: str) -> list[str]:
    """The grants for a table or view, which is called `as_name` in SQL for now."""
    role, readers = owner(project, target, table) or named(target, "state"), ["planner"]
    if role == named(target, "loader"):
        readers.append("transformer")
    if table.startswith(f"{project.layers[-1]}."):
        readers.append("reporter")
    return [
        f"GRANT OWNERSHIP ON {kind} {as_name} TO ROLE {role} COPY CURRENT GRANTS",
        *(f"GRANT SELECT ON {kind} {as_name} TO ROLE {named(target, job)}" for job in readers),
    ]
