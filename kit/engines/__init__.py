"""The warehouse interface and its two engines."""

from kit.engines.base import Warehouse
from kit.project.config import Project, Target


def open_warehouse(project: Project, target: Target, layer: str | None = None, tag: str = "") -> Warehouse:
    """A target's warehouse, signed in as `layer`'s user where it has one. It connects on first use."""
    if target.engine == "snowflake":
        from kit.engines.snowflake.warehouse import SnowflakeWarehouse

        return SnowflakeWarehouse(project, target, layer, tag)
    from kit.engines.duckdb.warehouse import DuckDBWarehouse

    return DuckDBWarehouse(project, target)
