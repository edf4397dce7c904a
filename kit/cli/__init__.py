"""The `kit` command. Each module here adds commands, and imports the library only inside them."""

import pkgutil
import sys
from importlib import import_module

from kit.cli.app import app
from kit.project.errors import KitError

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="kit")
    except KitError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
