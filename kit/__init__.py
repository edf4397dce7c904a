"""Notebooks as gated pipeline stages, on DuckDB and Snowflake."""

import sys
from importlib import import_module
from typing import Any

from kit.project.system import collector_paused, share_project_code

# Names load on first use, so that `import kit` and `kit --help` pay for no engine.
_HOMES = {
    "stage": "kit.stages:stage",
    "connect": "kit.stages.connection:connect",
    "pick": "kit.query.pick:pick",
    "valid_at": "kit.query.periods:valid_at",
    "join_valid": "kit.query.periods:join_valid",
    "secret": "kit.project.config:secret",
    "run": "kit.runs.runner:run",
    "plan": "kit.admin.plan:plan",
    "testing": "kit.testing",
    "api": "kit.sources.rest:api",
    "auth": "kit.sources.rest.auth",
    "paging": "kit.sources.rest.paging",
    "cursor": "kit.sources.cursor.options:cursor",
    "database": "kit.sources.database:database",
    "files": "kit.sources.files:files",
    "airbyte": "kit.sources.airbyte:airbyte",
    "KitError": "kit.project.errors:KitError",
    "ConfigError": "kit.project.errors:ConfigError",
    "SourceError": "kit.project.errors:SourceError",
    "WarehouseError": "kit.project.errors:WarehouseError",
    "GateError": "kit.project.errors:GateError",
    "ConflictError": "kit.project.errors:ConflictError",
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


def load_ipython_extension(shell: Any) -> None:
    """Register the `%%kit` cell magic, and shorten the tracebacks of a mistyped column and an interrupt."""

    def kit(line: str, cell: str) -> Any:
        """A SQL model in a cell. With `-- table:` it is drafted in the notebook's stage; without, its rows show."""
        return import_module("kit.stages.magic").run_cell(line, cell, shell.user_ns)

    def show_error(shell: Any, kind: type, error: BaseException, frames: Any, tb_offset: Any = None) -> None:
        if "kit.stages" in sys.modules:
            import_module("kit.stages.notebook").shorten(error, frames)
        shell.showtraceback((kind, error, frames), running_compiled_code=True)

    shell.register_magic_function(kit, "cell")
    if not shell.custom_exceptions:  # there is one handler, and it may be the user's
        shell.set_custom_exc((AttributeError, TypeError, KeyboardInterrupt), show_error)


share_project_code()
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
