"""Great Expectations itself, for custom types and the few that SQL cannot answer."""

import re
import runpy
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from kit.display.blocks import Grid
from kit.gates.checks import ExpectationError, Finding, Rule
from kit.gates.expectations.conditions import PassThrough
from kit.gates.expectations.registry import TYPES
from kit.gates.expectations.rows import one_of_rows
from kit.gates.expectations.scope import Column, Scope
from kit.gates.gx import adapter
from kit.gates.values import plain
from kit.values import types

MAX_ROWS = 1_000_000
COLUMNS = ("column", "column_A", "column_B")


def is_registered(folder: Path, name: str) -> bool:
    """Whether a custom type's class was defined, by this process or by a file in expectations/."""
    for file in sorted(folder.glob("*.py")):
        _define(file, file.stat().st_mtime_ns)
    return "great_expectations" in sys.modules and adapter.expectation_class(name) is not None


@cache
def _define(file: Path, version: int) -> None:
    adapter.import_gx()
    try:
        runpy.run_path(str(file))
    except Exception as error:
        raise ExpectationError(f"expectations/{file.name} failed: {type(error).__name__}: {error}") from error


def core_form(name: str, kwargs: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A custom type with its defaults filled in, under a core type's name if it changes nothing else."""
    custom = adapter.expectation_class(name)
    defaults = adapter.defaults(custom)
    for unknown in kwargs.keys() - defaults.keys():
        raise ExpectationError(f"it has no argument {unknown!r}.")
    base = next((c for c in custom.__mro__ if getattr(c, "expectation_type", None) in TYPES), None)
    if base and adapter.behaves_as(custom, base):
        name = base.expectation_type
    wanted = ["row_condition", *(TYPES[name].parameters if name in TYPES else [*COLUMNS, "column_list"])]
    given = {key: default for key, default in defaults.items() if key in wanted and default is not None}
    written = {key: default.dict() if hasattr(default, "dict") else default for key, default in given.items()}
    return name, written | dict(kwargs)


def run(scope: Scope, name: str, kwargs: Mapping[str, Any]) -> tuple[Finding, Rule | None]:
    """An expectation's result on pandas, and for a row-level one the rule that finds the failing rows."""
    needed = _needed(scope, kwargs)
    kwargs = {key: value for key, value in kwargs.items() if key not in ("row_condition", "condition_parser")}
    if isinstance(scope.condition, PassThrough):
        kwargs |= {"row_condition": scope.condition.pass_through_filter, "condition_parser": "pandas"}
        scope.where = "TRUE"
    if bins := (kwargs.get("partition_object") or {}).get("bins"):  # JSON holds infinity as text
        kwargs["partition_object"] = kwargs["partition_object"] | {"bins": [float(edge) for edge in bins]}
    columns = [scope.column(given) for given in needed]
    fields = [_given(name, columns[0]), *(column.sql for column in columns)]
    select = scope.select(", ".join(f"{sql} AS _kit_{at}" for at, sql in enumerate(fields)))
    order = ", ".join(scope.column(each).sql for each in scope.order(required="creasing" in name))
    rows = scope.warehouse.arrow(f"{select} {f'ORDER BY {order}' if order else ''} LIMIT {MAX_ROWS + 1}")
    if rows.num_rows > MAX_ROWS:
        raise ExpectationError(f"it runs in Great Expectations, which is given at most {MAX_ROWS:,} rows.")
    scope.notes.append(f"Ran in Great Expectations, on {rows.num_rows:,} rows of at most {MAX_ROWS:,}.")
    outcome = _validate(name, kwargs, rows.drop_columns("_kit_1").rename_columns(needed).to_pandas())
    result = {
        key: value[: scope.samples] if key.startswith("partial_") else value
        for key, value in outcome.result.items()
        if key != "unexpected_list" and "unexpected_index" not in key
    }
    finding = Finding(bool(outcome.success), plain(result))
    if (positions := outcome.result.get("unexpected_index_list")) is None:
        return finding, None
    bad = [list(row.values())[1:] for row in (rows.take(positions).to_pylist() if positions else ())]
    finding.sample = Grid(needed, bad[: scope.samples]) if bad and scope.samples else None
    local = name in TYPES and not re.search("be_unique$|creasing|z_scores|outliers", name)
    return finding, Rule([column.name for column in columns], "TRUE", one_of_rows(columns, bad), local)


def _given(name: str, column: Column) -> str:
    """The first column as a type wants it: a JSON document whole, and text for a regular expression."""
    if column.type == types.JSON and "json" in name:
        return column.dialect.name(column.name)
    return column.text if name in TYPES and "regex" in name else column.sql


def _needed(scope: Scope, kwargs: Mapping[str, Any]) -> list[str]:
    named = [kwargs[key] for key in COLUMNS if key in kwargs]
    named += kwargs.get("column_list") or []
    if named and isinstance(scope.condition, PassThrough):
        named += [name for name in scope.subject.columns if name in scope.condition.pass_through_filter]
    return list(dict.fromkeys(named or scope.subject.columns))


def _validate(name: str, kwargs: dict[str, Any], frame: Any) -> Any:
    with adapter.temporary_context() as context:
        asset = context.data_sources.add_pandas("kit").add_dataframe_asset("rows")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        try:
            kwargs |= {"result_format": "COMPLETE", "catch_exceptions": True}
            outcome = batch.validate(adapter.expectation_class(name)(**kwargs), result_format="COMPLETE")
        except Exception as error:  # a custom expectation may raise anything
            raise ExpectationError(
                f"Great Expectations refused it.\n{type(error).__name__}: {error}"
            ) from error
    info = outcome.exception_info or {}
    for raised in [info] if "raised_exception" in info else info.values():
        if raised["raised_exception"]:
            raise ExpectationError(f"Great Expectations failed on it.\n{raised['exception_message']}")
    return outcome
