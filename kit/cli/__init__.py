"""The `kit` command. Each module here adds commands, and imports the library only inside them."""

import pkgutil
import sys
from importlib import import_module

from kit.cli.app import app
from kit.project.errors import KitError
from kit.project.system import without

# They come with JupyterLab, and jsonschema would spend over a second on them, for formats that no schema here has.
FORMATS = ("rfc3987_syntax", "rfc3986_validator", "isoduration", "uri_template", "webcolors")

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def main(arguments: list[str] | None = None) -> None:
    try:
        with without(*FORMATS):
            app(arguments, prog_name="kit")
    except KitError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
