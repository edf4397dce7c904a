"""The warehouse interface and its two engines."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kit.engines.base import Warehouse
from kit.project.config import LayerAccess, Project, StageSettings, Target
from kit.project.context import current_run
from kit.project.errors import ConfigError

if TYPE_CHECKING:
    from kit.engines.snowflake.provision import Provisioning

_shared: ContextVar[dict[object, Warehouse] | None] = ContextVar("shared", default=None)


def open_warehouse(
    project: Project,
    target: Target,
    layer: str | None = None,
    tag: str = "",
    *,
    stage: str | None = None,
    session: Any = None,
) -> Warehouse:
    """A target's warehouse, which connects on first use. On Snowflake it signs in as `layer`'s user and
    takes `stage`'s compute warehouse, where they have one; or it works in the given Snowpark session."""
    shared, access = _shared.get(), LayerAccess()
    if target.engine == "snowflake":
        access = target.layers.get(layer or "", access)
        if compute := project.stages.get(stage or "", StageSettings()).warehouse:
            access = replace(access, warehouse=compute)
    elif session is not None:
        raise ConfigError(
            f"A Snowpark session needs Snowflake, and the target {target.name} is {target.engine}.",
            next_step="Choose a Snowflake target, or leave out session=.",
        )
    run, overlay = current_run(), None
    if run and run.overlay and target.name == run.target and target == project.targets.get(run.target):
        overlay, access = (
            Path(run.folder),
            replace(target.plan, warehouse=target.plan.warehouse or access.warehouse),
        )
    key = project.root, target.name, repr(target), repr(access), session, overlay
    warehouse = (shared or {}).get(key)
    if warehouse is None and overlay and target.engine == "snowflake":
        from kit.engines.snowflake.overlay import SnowflakeOverlay

        warehouse = SnowflakeOverlay(project, target, access, session).over(overlay)
    elif warehouse is None and overlay:
        from kit.engines.duckdb.overlay import DuckDBOverlay

        warehouse = DuckDBOverlay(project, target).over(overlay)
    elif warehouse is None and target.engine == "snowflake":
        from kit.engines.snowflake.warehouse import SnowflakeWarehouse

        warehouse = SnowflakeWarehouse(project, target, access, session)
    elif warehouse is None:
        from kit.engines.duckdb.warehouse import DuckDBWarehouse

        warehouse = DuckDBWarehouse(project, target)
    warehouse.tag = tag or warehouse.tag
    if shared is not None:
        shared[key], warehouse.shared = warehouse, True
    return warehouse


def is_remote(target: Target) -> bool:
    """Whether runs on other machines can use it too."""
    return target.engine == "snowflake"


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
