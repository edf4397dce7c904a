"""Great Expectations itself, for custom types and the few that SQL cannot answer."""

import os
import re
import runpy
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from kit.display.blocks import Grid
from kit.gates.conditions import PassThrough
from kit.gates.kinds import KINDS, Finding, Rule, UnfitError
from kit.gates.row_kinds import one_of_rows
from kit.gates.scope import Column, Scope
from kit.gates.values import plain
from kit.values import types

MAX_ROWS = 1_000_000
COLUMNS = ("column", "column_A", "column_B")
BEHAVIOUR = ("_validate", "get_validation_dependencies", "map_metric", "metric_dependencies")


def imported() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations

    return great_expectations


@contextmanager
def own_context() -> Iterator[Any]:
    """A context in memory, without progress bars. A notebook's own context stays the current one."""
    gx = imported()
    from great_expectations.data_context.data_context.context_factory import project_manager
    from great_expectations.data_context.types import base

    config = base.DataContextConfig(
        store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
        progress_bars=base.ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    theirs = project_manager._ProjectManager__project
    try:
        with warnings.catch_warnings(action="ignore"):
            yield gx.get_context(mode="ephemeral", project_config=config)
    finally:
        project_manager.set_project(theirs)


def is_registered(root: Path, name: str) -> bool:
    """Whether a custom type's class was defined, by this process or by a file in expectations/."""
    for file in sorted((root / "expectations").glob("*.py")):
        _define(file, file.stat().st_mtime_ns)
    return "great_expectations" in sys.modules and _class(name) is not None


@cache
def _define(file: Path, version: int) -> None:
    imported()
    try:
        runpy.run_path(str(file))
    except Exception as error:
        raise UnfitError(f"expectations/{file.name} failed: {type(error).__name__}: {error}") from error


def _class(name: str) -> Any:
    imported()
    from great_expectations.expectations import registry

    return (
        registry.get_expectation_impl(name)
        if name in registry.list_registered_expectation_implementations()
        else None
    )


def is_per_row(name: str) -> bool:
    return bool(getattr(_class(name), "map_metric", None))


def core_form(name: str, kwargs: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """A custom type with its defaults filled in, under a core type's name if it changes nothing else."""
    custom = _class(name)
    for unknown in kwargs.keys() - custom.__fields__.keys():
        raise UnfitError(f"it has no argument {unknown!r}.")
    base = next((c for c in custom.__mro__ if getattr(c, "expectation_type", None) in KINDS), None)
    if base and all(getattr(custom, part, None) == getattr(base, part, None) for part in BEHAVIOUR):
        name = base.expectation_type
    wanted = ["row_condition", *(KINDS[name].parameters if name in KINDS else [*COLUMNS, "column_list"])]
    defaults = {key: field.default for key, field in custom.__fields__.items() if key in wanted}
    written = {key: d.dict() if hasattr(d, "dict") else d for key, d in defaults.items() if d is not None}
    return name, written | dict(kwargs)


def run(scope: Scope, name: str, kwargs: Mapping[str, Any]) -> tuple[Finding, Rule | None]:
    """An expectation's result on pandas, and for a row-level one the rule that finds the failing rows."""
    needed = _needed(scope, kwargs)
    kwargs = {key: value for key, value in kwargs.items() if key not in ("row_condition", "condition_parser")}
    if isinstance(scope.condition, PassThrough):
        kwargs |= {"row_condition": scope.condition.pass_through_filter, "condition_parser": "pandas"}
        scope.where = "TRUE"
    columns = [scope.column(given) for given in needed]
    fields = [_given(name, columns[0]), *(column.sql for column in columns)]
    select = scope.select(", ".join(f"{sql} AS _kit_{at}" for at, sql in enumerate(fields)))
    order = ", ".join(scope.column(each).sql for each in scope.order_by or scope.subject.key)
    rows = scope.warehouse.arrow(f"{select} {f'ORDER BY {order}' if order else ''} LIMIT {MAX_ROWS + 1}")
    if rows.num_rows > MAX_ROWS:
        raise UnfitError(f"it runs in Great Expectations, which is given at most {MAX_ROWS:,} rows.")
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
    local = name in KINDS and not re.search("be_unique$|creasing|z_scores|outliers", name)
    return finding, Rule([column.name for column in columns], "TRUE", one_of_rows(columns, bad), local)


def _given(name: str, column: Column) -> str:
    """The first column as a type wants it. The core types that parse values take only text."""
    if column.type == types.JSON and "json" in name:
        return column.dialect.name(column.name)
    return column.text if name in KINDS and re.search("regex|parseable|strftime", name) else column.sql


def _needed(scope: Scope, kwargs: Mapping[str, Any]) -> list[str]:
    named = [kwargs[key] for key in COLUMNS if key in kwargs]
    named += kwargs.get("column_list") or []
    if named and isinstance(scope.condition, PassThrough):
        named += [name for name in scope.subject.columns if name in scope.condition.pass_through_filter]
    return list(dict.fromkeys(named or scope.subject.columns))


def _validate(name: str, kwargs: dict[str, Any], frame: Any) -> Any:
    with own_context() as context:
        asset = context.data_sources.add_pandas("kit").add_dataframe_asset("rows")
        batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
        try:
            expectation = _class(name)(**kwargs | {"result_format": "COMPLETE", "catch_exceptions": True})
            outcome = batch.validate(expectation, result_format="COMPLETE")
        except Exception as error:  # a custom expectation may raise anything
            raise UnfitError(f"Great Expectations refused it.\n{type(error).__name__}: {error}") from error
    info = outcome.exception_info or {}
    for raised in [info] if "raised_exception" in info else info.values():
        if raised["raised_exception"]:
            raise UnfitError(f"Great Expectations failed on it.\n{raised['exception_message']}")
    return outcome
