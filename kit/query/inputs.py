"""What incremental refresh is told of a table, and how it declines."""

from collections.abc import Sequence
from dataclasses import dataclass

LARGE = "a large change"
FEW_ROWS = 1000  # so many changed rows are never a large change


class UnprovenError(Exception):
    """A query is to be rebuilt, and not refreshed incrementally. The text says why in a few words."""


@dataclass(frozen=True)
class Input:
    """A table's rows when the query last ran, and now. Each is the union of some SELECTs."""

    old: Sequence[str]
    new: Sequence[str]
    changes: str | None  # a work relation of the rows that went, with `kit_sign` -1, and that came, with 1
