"""The `kit` command. Each module here adds commands, and imports the library only inside them."""

import pkgutil
import sys
from importlib import import_module

from kit.cli.app import app
from kit.project.errors import KitError

# Libraries import these if they can, and each is slow to. papermill's read notebooks from cloud storage;
# jsonschema's comes with JupyterLab, and spends a second on a grammar for a format that no schema here has.
UNUSED = ("papermill.s3", "papermill.abs", "papermill.adl", "rfc3987_syntax")

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def main(arguments: list[str] | None = None) -> None:
    for name in UNUSED:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    try:
        app(arguments, prog_name="kit")
    except KitError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
