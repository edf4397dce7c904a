"""Writing suites: from Great Expectations' own objects, or as a first guess from a stored table."""

import json
from pathlib import Path
from typing import Any

from kit.engines import measures
from kit.engines.base import Warehouse
from kit.gates.expectations.scope import Scope
from kit.gates.subject import Subject
from kit.gates.suite import parse_suite, suite_file, suite_path
from kit.gates.values import plain
from kit.project.config import Project
from kit.project.errors import ConfigError
from kit.project.system import replace_file
from kit.values import types
from kit.values.names import table_name

ENOUGH_ROWS = 30  # with fewer, a column without nulls or negatives may be chance
TYPE_LISTS = {types.BOOLEAN: ["BOOLEAN"], types.JSON: ["JSON"], types.TEXT: ["VARCHAR"]}


def save_suite(project: Project, table: str, suite: Any) -> Path:
    """Check and write a table's suite, given as an ExpectationSuite, expectations, or the JSON of either."""
    table = table_name(table, project.layers)
    written = _as_json(suite)
    if not (isinstance(written, dict) and "expectations" in written):
        listed = [written] if isinstance(written, dict) else written
        if not isinstance(listed, list | tuple):
            raise ConfigError(f"A {type(suite).__name__} is neither a suite nor a list of expectations.")
        written = {"name": table, "expectations": [_as_json(each) for each in listed]}
    # Ids are new each time a cell runs, and would make the file look changed.
    written = _without_id(written) | {"expectations": [_without_id(each) for each in written["expectations"]]}
    content = (json.dumps(plain(written), indent=2, ensure_ascii=False) + "\n").encode()
    parse_suite(project, table, content)
    path = suite_path(project, table)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content)
    return path


def _as_json(given: Any) -> Any:
    given = getattr(given, "configuration", given)
    return given.to_json_dict() if hasattr(given, "to_json_dict") else given


def _without_id(entry: Any) -> Any:
    return {key: value for key, value in entry.items() if key != "id"} if isinstance(entry, dict) else entry


def suggest(warehouse: Warehouse, subject: Subject) -> Path:
    """Write a first suite. What growth may change is left out, and what it may disprove only warns."""
    project = warehouse.project
    if suite_path(project, subject.table).exists():
        raise ConfigError(
            f"{suite_file(subject.table)} exists, and was left as it is.",
            next_step="Edit it, or remove it to get a new suggestion.",
        )
    scope, fields = Scope(warehouse, subject), ["COUNT(*)"]
    columns = [scope.column(name) for name in subject.columns]
    for column in columns:
        negative = f"{column.sql} < 0" if types.is_number(column.type) else "FALSE"
        fields += [measures.count(column.present), measures.count(negative)]
    rows, *counts = warehouse.rows(scope.select(", ".join(f"{f} AS c{at}" for at, f in enumerate(fields))))[0]
    if not rows and not subject.allow_empty:
        raise ConfigError(f"{subject.table} has no rows to learn from.", next_step="Load some first.")
    suite = [_entry("expect_table_columns_to_match_set", column_set=list(subject.columns), exact_match=False)]
    if len(subject.key) == 1:
        suite.append(_entry("expect_column_values_to_be_unique", column=subject.key[0]))
    elif subject.key:
        suite.append(_entry("expect_compound_columns_to_be_unique", column_list=list(subject.key)))
    for column, present, negative in zip(columns, counts[::2], counts[1::2], strict=True):
        name = column.name
        if name in subject.key:
            suite.append(_entry("expect_column_values_to_not_be_null", column=name))
        elif present == rows >= ENOUGH_ROWS and not (subject.history and name == "valid_to"):
            suite.append(_entry("expect_column_values_to_not_be_null", "warning", column=name))
        if present and (listed := _type_list(column.type)):
            suite.append(_entry("expect_column_values_to_be_in_type_list", column=name, type_list=listed))
        if types.is_number(column.type) and present >= ENOUGH_ROWS and not negative:
            suite.append(_entry("expect_column_values_to_be_between", "warning", column=name, min_value=0))
    return save_suite(project, subject.table, suite)


def _type_list(type_: str) -> list[str] | None:
    """A type and those that it may widen to without changing its meaning."""
    if types.is_number(type_):
        return ["INTEGER", "DECIMAL", "FLOAT"]
    return (
        ["DATE", "TIMESTAMP"]
        if type_ in (types.DATE, types.TIMESTAMP, types.INSTANT)
        else TYPE_LISTS.get(type_)
    )


def _entry(name: str, severity: str = "critical", **kwargs: Any) -> dict[str, Any]:
    return {"type": name, "kwargs": kwargs, "meta": {}, "severity": severity}
