"""Which incoming rows go to quarantine, and why."""

from kit.engines.base import Warehouse
from kit.gates.checks import EVALUATION_ERRORS, ExpectationError, explain
from kit.gates.expectations.scope import all_of, relation
from kit.gates.expectations.tables import users_query
from kit.gates.judging import CompiledExpectation, compile_expectation
from kit.gates.subject import Subject
from kit.gates.suite import QUERY, Suite
from kit.project.errors import GateError
from kit.values.names import REASON


def with_reasons(warehouse: Warehouse, subject: Subject, suite: Suite) -> str:
    """The subject's rows with a further column, which names each quarantine expectation that a row fails."""
    dialect, source, parts = warehouse.dialect, relation(subject.select), []
    joins: list[str] = []
    for expectation in (each for each in suite.expectations if each.quarantines):
        try:
            fails = _fails(compile_expectation(warehouse, subject, suite, expectation), joins)
        except EVALUATION_ERRORS as error:
            if not warehouse.rows(f"SELECT 1 FROM {source} LIMIT 1"):
                continue  # no row came in, and so perhaps no column
            cause = f"{expectation.label} ({suite.file}) cannot be evaluated: {explain(error)}"
            if warehouse.project.settings.personal:  # its later lines may quote a value
                cause = cause.partition("\n")[0]
            raise GateError(f"{subject.table} failed its gate: {cause}", "", "Correct the suite.") from None
        parts.append(f"CASE WHEN {fails} THEN {dialect.string(f'; {expectation.label}')} ELSE '' END")
    reason = f"NULLIF(SUBSTR({' || '.join(parts)}, 3), '')" if parts else dialect.null("string")
    return f"SELECT judged.*, {reason} AS {dialect.name(REASON)} FROM {source} {' '.join(joins)}"


def _fails(prepared: CompiledExpectation, joins: list[str]) -> str:
    """True in the rows to hold. A query adds to `joins`, since Snowflake allows EXISTS only in WHERE."""
    scope = prepared.scope
    if prepared.name == QUERY:
        select, key = users_query(scope, prepared.kwargs["unexpected_rows_query"]), scope.subject.key
        if not key or not set(key) <= {name.lower() for name in scope.warehouse.describe(select)}:
            raise ExpectationError("to quarantine rows, the table needs a key and the query must return it.")
        aliases = {scope.dialect.name(name): f"_kit_found_{len(joins)}_{at}" for at, name in enumerate(key)}
        fields = ", ".join(f"{name} AS {alias}" for name, alias in aliases.items())
        same = all_of(f"judged.{name} = {alias}" for name, alias in aliases.items())
        joins.append(f"LEFT JOIN (SELECT DISTINCT {fields} FROM ({select}) AS q) AS q{len(joins)} ON {same}")
        return f"{next(iter(aliases.values()))} IS NOT NULL"
    _, rule = prepared.build()
    if rule is None:
        raise ExpectationError("Great Expectations did not say which rows fail it.")
    judged = all_of([scope.where, rule.considered])
    if rule.parents:
        found = f"_kit_found_{len(joins)}"
        parents = f"(SELECT _kit_parent AS {found} FROM ({rule.parents}) AS p) AS q{len(joins)}"
        joins.append(f"LEFT JOIN {parents} ON {scope.column(rule.columns[0]).sql} = {found}")
        return all_of([judged, f"{found} IS NULL"])
    if not rule.windowed:
        return all_of([judged, rule.bad])
    if not rule.distinct:
        raise ExpectationError(
            "incoming rows have no place in the table's order yet, so it cannot quarantine any."
        )
    alike = f"PARTITION BY {', '.join(rule.distinct)}"
    return f"{judged} AND COUNT(CASE WHEN {judged} THEN 1 END) OVER ({alike}) > 1"
