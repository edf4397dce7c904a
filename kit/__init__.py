"""Notebooks as gated pipeline stages, on DuckDB and Snowflake."""

from importlib import import_module
from typing import Any

from kit.system.memory import collector_paused

# Names load on first use, so that `import kit` and `kit --help` pay for no engine.
_HOMES = {
    "stage": "kit.stages:stage",
    "connect": "kit.stages.connection:connect",
    "pick": "kit.warehouse.pick:pick",
    "valid_at": "kit.drafts.periods:valid_at",
    "join_valid": "kit.drafts.periods:join_valid",
    "secret": "kit.config:secret",
    "run": "kit.runs.runner:run",
    "api": "kit.sources.rest:api",
    "auth": "kit.sources.rest.auth",
    "paging": "kit.sources.rest.paging",
    "cursor": "kit.sources.cursor:cursor",
    "database": "kit.sources.database:database",
    "files": "kit.sources.files:files",
    "airbyte": "kit.sources.airbyte:airbyte",
    "KitError": "kit.errors:KitError",
    "ConfigError": "kit.errors:ConfigError",
    "SourceError": "kit.errors:SourceError",
    "WarehouseError": "kit.errors:WarehouseError",
    "GateError": "kit.errors:GateError",
    "ConflictError": "kit.errors:ConflictError",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kit' has no attribute {name!r}")
    module, _, attribute = _HOMES[name].partition(":")
    with collector_paused():
        found = import_module(module)
    return getattr(found, attribute) if attribute else found


def __dir__() -> list[str]:
    return __all__
