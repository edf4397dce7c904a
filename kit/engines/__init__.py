"""The warehouse interface and its two engines."""

from typing import TYPE_CHECKING

from kit.engines.base import Warehouse
from kit.project.config import Project, Target
from kit.project.errors import ConfigError

if TYPE_CHECKING:
    from kit.engines.snowflake.provision import Provisioning


def open_warehouse(project: Project, target: Target, layer: str | None = None, tag: str = "") -> Warehouse:
    """A target's warehouse, signed in as `layer`'s user where it has one. It connects on first use."""
    if target.engine == "snowflake":
        from kit.engines.snowflake.warehouse import SnowflakeWarehouse

        return SnowflakeWarehouse(project, target, layer, tag)
    from kit.engines.duckdb.warehouse import DuckDBWarehouse

    return DuckDBWarehouse(project, target)


def provisioning(project: Project, target: Target) -> "Provisioning":
    """The statements that set a target up, to print or to run."""
    if target.engine != "snowflake":
        raise ConfigError(
            f"The target {target.name} is {target.engine}, which needs no setting up.",
            next_step="Name a Snowflake target with --target.",
        )
    from kit.engines.snowflake.provision import Provisioning

    return Provisioning(project, target)
