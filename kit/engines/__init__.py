"""The warehouse interface and its two engines."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from kit.engines.base import Warehouse
from kit.project.config import Project, Target
from kit.project.errors import ConfigError

if TYPE_CHECKING:
    from kit.engines.snowflake.provision import Provisioning

_shared: ContextVar[dict[object, Warehouse] | None] = ContextVar("shared", default=None)


def open_warehouse(project: Project, target: Target, layer: str | None = None, tag: str = "") -> Warehouse:
    """A target's warehouse, signed in as `layer`'s user where it has one. It connects on first use."""
    shared = _shared.get()
    access = target.layers.get(layer or "") if target.engine == "snowflake" else None
    key = project.root, target.name, repr(target), repr(access)
    warehouse = (shared or {}).get(key)
    if warehouse is None and target.engine == "snowflake":
        from kit.engines.snowflake.warehouse import SnowflakeWarehouse

        warehouse = SnowflakeWarehouse(project, target, layer, tag)
    elif warehouse is None:
        from kit.engines.duckdb.warehouse import DuckDBWarehouse

        warehouse = DuckDBWarehouse(project, target)
    warehouse.tag = tag or warehouse.tag
    if shared is not None:
        shared[key], warehouse.shared = warehouse, True
    return warehouse


@contextmanager
def sharing() -> Iterator[None]:
    """Inside, `open_warehouse` gives one object for each target and user, which closes only at the end."""
    opened: dict[object, Warehouse] = {}
    token = _shared.set(opened)
    try:
        yield
    finally:
        _shared.reset(token)
        for warehouse in opened.values():
            warehouse.shared = False
            warehouse.close()


def provisioning(project: Project, target: Target) -> "Provisioning":
    """The statements that set a target up, to print or to run."""
    if target.engine != "snowflake":
        raise ConfigError(
            f"The target {target.name} is {target.engine}, which needs no setting up.",
            next_step="Name a Snowflake target with --target.",
        )
    from kit.engines.snowflake.provision import Provisioning

    return Provisioning(project, target)
