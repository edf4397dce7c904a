"""Unit tests of stages, for pytest or any other test runner."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kit.project.config import load_project
from kit.runs.unit_tests import run_on_fixtures

if TYPE_CHECKING:
    import ibis

__all__ = ["run"]


def run(
    stage: str,
    given: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    gates: bool = False,
) -> dict[str, "ibis.Table"]:
    """Run one stage in this process, on a scratch DuckDB, and give the tables that it wrote by name.

    It needs no target and changes none. Nothing is sent or alerted.

    A notebook runs with no kernel, so `%%kit` is its only magic, and its sources are really fetched. For Ibis
    code, the names of the columns that `given` leaves out come from the default target, if that is a DuckDB
    file with the table. Otherwise give each column in at least one row.

    Args:
        stage: A notebook or a SQL model, such as "staging/orders".
        given: The rows of each table that it reads: a list of dicts, or a pandas, Polars or Arrow table.
            Columns that are left out are null.
        params: Values for its parameters.
        gates: Also run its tables' gates. One that fails raises a `kit.GateError`.

    Example:
        tables = kit.testing.run("staging/orders", given={"raw.orders": [{"id": 1, "cents": 250}]})
        assert tables["staging.orders"].total.to_list() == [2.5]
    """
    return run_on_fixtures(load_project(), stage, dict(given or {}), dict(params or {}), gates)
