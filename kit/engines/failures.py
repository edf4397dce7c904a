"""Errors of statements that read rows. An engine may quote any value, in any form, so where a project has
personal columns none of its text is kept in the message. Lineage can then allow it back, with `in_full`."""

import re

from kit.project.config import Project
from kit.project.errors import KitError, WarehouseError
from kit.project.secrets import scrub

WITHHELD = "Its text is hidden, as it may quote a personal value. The error's `withheld` has it."
# These are about the statement, the machine or the account, and quote no row.
_ABOUT_NO_ROW = re.compile(
    r"DuckDB: (Binder|Catalog|Parser|IO|TransactionContext) Error"
    r"|Snow\w+: (SQL compilation error|Statement reached its|The result set size exceed)"
)
# What comes before any value: the engine, its kind of error, and the kit's own words for a failed pick.
_OPENING = re.compile(
    r"(DuckDB: ([A-Za-z ]+? Error: )?|Snow\w+: )?(kit\.pick: .*? cannot be read as .*?: (?=\"))?"
)


def row_error(project: Project, text: str) -> WarehouseError:
    if not project.settings.personal or _ABOUT_NO_ROW.match(text):
        return WarehouseError(text)
    opening = _OPENING.match(text)
    assert opening
    error = WarehouseError(opening[0] + WITHHELD)
    error.withheld = scrub(text[opening.end() :])
    return error


def in_full(error: KitError) -> str:
    """An error's cause, with the text that was withheld."""
    return error.cause.replace(WITHHELD, error.withheld) if error.withheld else error.cause
