"""A suite's file, read and checked without Great Expectations."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from kit.gates.checks import ExpectationError
from kit.gates.expectations import patterns
from kit.gates.expectations.conditions import parse_condition
from kit.gates.expectations.registry import TYPES, is_parameter
from kit.gates.expectations.tables import QUERY, RELATIONSHIP
from kit.gates.gx import adapter, fallback
from kit.project.config import Project
from kit.project.errors import ConfigError, GateError, nearest

FOLDER = "expectations"
REFERENCES = "references="  # stands for the file of a suite that has none
# Arguments that any expectation may have.
COMMON = frozenset(
    ["row_condition", "condition_parser", "result_format", "catch_exceptions", "batch_id", "windows"]
)


class Expectation(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    type: str
    kwargs: dict[str, Any] = {}
    meta: dict[str, Any] | None = None
    severity: Literal["critical", "warning", "info"] = "critical"
    description: str | None = None
    notes: Any = None
    id: str | None = None
    rendered_content: Any = None
    success_on_last_run: bool | None = None
    expectation_context: Any = None

    @property
    def quarantines(self) -> bool:
        return (self.meta or {}).get("on_fail") == "quarantine"

    @property
    def columns(self) -> list[str]:
        named = [self.kwargs.get(name) for name in ("column", "column_A", "column_B")]
        listed = self.kwargs.get("column_list") if "table_columns" not in self.type else None
        return [name for name in (listed if isinstance(listed, list) else named) if isinstance(name, str)]

    @property
    def label(self) -> str:
        return f"{self.type}({', '.join(self.columns)})" if self.columns else self.type

    def compiled_as(self) -> tuple[str, dict[str, Any]]:
        """Its type and arguments; for a subclass that only sets defaults, those of the core type."""
        return (self.type, self.kwargs) if self.type in TYPES else fallback.core_form(self.type, self.kwargs)


class Suite(msgspec.Struct, frozen=True):
    table: str
    file: str  # from the project's root
    name: str
    expectations: list[Expectation]
    parameters: dict[str, Any]

    @property
    def quarantines(self) -> bool:
        return any(expectation.quarantines for expectation in self.expectations)

    @property
    def quarantines_by_query(self) -> bool:
        """Which rows it holds may then depend on the stage's other drafts."""
        return any(each.quarantines and each.compiled_as()[0] == QUERY for each in self.expectations)


class _Written(msgspec.Struct):
    expectations: list[dict[str, Any]]
    name: str | None = None
    suite_parameters: dict[str, Any] | None = None


def suite_file(table: str) -> str:
    return f"{FOLDER}/{table.replace('.', '/')}.json"


def suite_path(project: Project, table: str) -> Path:
    return project.suites / f"{table.replace('.', '/')}.json"


def load_suite(project: Project, table: str, references: Mapping[str, str] | None = None) -> Suite | None:
    """A table's suite, with a relationship for each of `references`: a column and its layer.table.column."""
    path = suite_path(project, table)
    suite = parse_suite(project, table, path.read_bytes()) if path.is_file() else None
    if not references:
        return suite
    suite = suite or Suite(table, REFERENCES, table, [], {})
    for column, to in references.items():
        relationship = Expectation(
            RELATIONSHIP, {"column": column, "to": to}, description=f"{column} references {to}"
        )
        try:
            _validate(project, table, relationship)
        except ExpectationError:
            raise ConfigError(
                f"{table} cannot have the reference {column!r} -> {to!r}.",
                next_step=f"Give a column and a layer.table.column, such as {project.layers[0]}.customers.id.",
            ) from None
        suite.expectations.append(relationship)
    return suite


def parse_suite(project: Project, table: str, content: bytes) -> Suite:
    file = suite_file(table)

    def refusal(problem: str) -> GateError:
        return GateError(
            f"The suite {file} {problem}", next_step="Correct the suite; `kit check` validates it."
        )

    try:
        written = msgspec.convert(json.loads(content), _Written)
    except (RecursionError, ValueError) as error:
        raise refusal(f"does not parse: {error}.") from None
    if not written.expectations:
        raise refusal("has no expectations.")
    expectations = []
    for number, entry in enumerate(written.expectations, 1):
        try:
            expectations.append(_expectation(entry))
            _validate(project, table, expectations[-1])
        except (RecursionError, ExpectationError, msgspec.ValidationError) as error:
            name = entry.get("type") or entry.get("expectation_type") or "no type"
            raise refusal(f"is not valid at expectation {number} ({name}): {error}") from None
    return Suite(table, file, written.name or table, expectations, written.suite_parameters or {})


def own_arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in COMMON}


def _expectation(entry: dict[str, Any]) -> Expectation:
    fields = {("type" if name == "expectation_type" else name): value for name, value in entry.items()}
    if isinstance(fields.get("kwargs"), dict):  # Great Expectations accepts these in either place
        inner = dict(fields["kwargs"])
        fields |= {name: inner.pop(name) for name in ("severity", "description") if name in inner}
        fields["kwargs"] = inner
    fields["severity"] = str(fields.get("severity") or "critical").lower()
    return msgspec.convert(fields, Expectation)


def _validate(project: Project, table: str, expectation: Expectation) -> None:
    if expectation.type not in TYPES and not fallback.is_registered(project.suites, expectation.type):
        suggestion = nearest(expectation.type, TYPES).partition("Valid names")[0]
        raise ExpectationError(
            f"there is no such type. {suggestion}A custom type's class goes in {FOLDER}/*.py."
        )
    on_fail = (expectation.meta or {}).get("on_fail")
    if on_fail not in (None, "quarantine"):
        raise ExpectationError(f'on_fail can only be "quarantine", not {on_fail!r}.')
    name, kwargs = expectation.compiled_as()
    per_row = (TYPES[name].per_row or name == QUERY) if name in TYPES else adapter.is_per_row(name)
    if on_fail and not per_row:
        raise ExpectationError("it judges no single row, so it cannot quarantine any.")
    if not is_parameter(kwargs.get("row_condition")):
        parse_condition(kwargs.get("row_condition"), kwargs.get("condition_parser"))
    if name not in TYPES:
        return
    arguments = TYPES[name].arguments(own_arguments(kwargs))
    if isinstance(to := arguments.get("to"), str):
        if (layer := to.lower().partition(".")[0]) not in project.layers:
            raise ExpectationError(f"{to} is in no layer of this project. {nearest(layer, project.layers)}")
        if on_fail and to.lower().startswith(f"{table}."):
            raise ExpectationError("a row's parent may come in with it, so it cannot quarantine any.")
    low, high = arguments.get("min_value"), arguments.get("max_value")
    if isinstance(low, int | float) and isinstance(high, int | float) and low > high:
        raise ExpectationError("min_value is greater than max_value.")
    for pattern in arguments.get("regex_list") or [arguments.get("regex")]:
        if isinstance(pattern, str):
            patterns.parse(pattern)
