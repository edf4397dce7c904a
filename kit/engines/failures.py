"""Errors of statements that read rows. An engine may quote any value, in any form, so where a project has
personal columns none of its text is kept in the message. Lineage can then allow it back, with `reveal`."""

import re

from kit.project.config import Project
from kit.project.errors import KitError, WarehouseError
from kit.project.secrets import scrub

WITHHELD = "Its text is hidden, as it may quote a personal value."
# What comes before any value: the engine, its kind of error, and the kit's own words for a failed pick.
_OPENING = re.compile(
    r"((DuckDB|Snow\w+): )?((?<=DuckDB: )[A-Za-z ]+? Error: )?(kit\.pick: .*? read as .*?: )?"
)


def row_error(project: Project, text: str) -> WarehouseError:
    if not project.settings.personal:
        return WarehouseError(text)
    opening = _OPENING.match(text)
    assert opening
    error = WarehouseError(opening[0] + WITHHELD)
    vars(error)["withheld"] = scrub(text[opening.end() :])
    return error


def reveal(error: KitError) -> None:
    """For an error of a statement that is known to read no personal value."""
    if withheld := vars(error).pop("withheld", None):
        error.cause = error.cause.replace(WITHHELD, withheld)
        error.args = (error.cause,)
