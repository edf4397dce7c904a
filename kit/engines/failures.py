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
_PAST_INT64 = re.compile(r"Type INT128 with value .* type INT64|out of representable range: .*\(19, ?0\)")
_WIDEN = (
    "A whole number, such as a sum, is too large for int64. Cast it, or what is summed, to decimal(38, 0)."
)


def row_error(project: Project, text: str) -> WarehouseError:
    next_step = _WIDEN if _PAST_INT64.search(text) else ""
    if not project.settings.personal or _ABOUT_NO_ROW.match(text):
        return WarehouseError(text, next_step=next_step)
    opening = _OPENING.match(text)
    assert opening
    error = WarehouseError(opening[0] + WITHHELD, next_step=next_step)
    error.withheld = scrub(text[opening.end() :])
    return error


def in_full(error: KitError) -> str:
    """An error's cause, with the text that was withheld."""
    return error.cause.replace(WITHHELD, error.withheld) if error.withheld else error.cause
