"""Reading the catalog under the commit lock. On Snowflake a session may miss another's commit for a moment."""

import time
from typing import Any

from kit.engines.base import Warehouse
from kit.engines.catalog import COMMITS, HEAD
from kit.project.errors import ConflictError

_WAITS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8)


def with_head(warehouse: Warehouse, select: str) -> str:
    """The statement that `read_latest` sends."""
    sql = warehouse.dialect
    return (
        f"{select} UNION ALL SELECT '#head', commit_id FROM {sql.table(HEAD)} "
        f"UNION ALL SELECT '#seen', COALESCE(MAX(commit_id), 0) FROM {sql.table(COMMITS)}"
    )


def read_latest(warehouse: Warehouse, select: str, taken: int = 0) -> dict[str, Any]:
    """A SELECT of names and numbers, with '#head', from a snapshot that has every earlier commit.

    The transaction has updated the head, so it sees the true count, of which it has `taken` so many for
    itself. A statement has one snapshot, so where that has the last commit's record it has its entries.
    """
    for wait in _WAITS:
        found = dict(warehouse.rows(with_head(warehouse, select)))
        if warehouse.hold_is_snapshot or found["#seen"] >= found["#head"] - taken:
            return found
        time.sleep(wait)
    raise ConflictError(
        f"This session still does not see commit {found['#head'] - taken} in {COMMITS}.",
        next_step="Run the stage again.",
    )
