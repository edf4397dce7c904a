"""The checks that every table gets, with or without a suite."""

from collections.abc import Iterator
from typing import Any

from kit.display.blocks import Grid
from kit.engines import measures
from kit.gates.checks import Check, Finding
from kit.gates.expectations.counting import can_skip_stored_rows
from kit.gates.expectations.scope import Scope
from kit.gates.expectations.tables import no_rows
from kit.gates.suite import QUERY, Expectation

ROW_COUNT = "expect_table_row_count_to_be_between"
FEW_ROWS = 10  # a share of fewer says nothing


def built_in_checks(scope: Scope, needs_rows: bool) -> Iterator[tuple[Expectation, Finding | Check | None]]:
    """Each check as an expectation; with its outcome, or the way to one, where its type does not give it."""
    subject, key = scope.subject, list(scope.subject.key)
    limit = scope.warehouse.project.settings.max_quarantine
    held: dict[str, Any] = {}  # where quarantine is why a check fails, its rows are the evidence
    if subject.held:
        held = {
            "sample": Grid(("held for", "rows"), list(subject.held_reasons.items())),
            "failing": subject.held_rows,
        }
    if subject.incoming >= FEW_ROWS and subject.held / subject.incoming > limit:
        counts = {"element_count": subject.incoming, "unexpected_count": subject.held}
        rule = f"at most {limit * 100:g}% of the incoming rows go to quarantine (max_quarantine)"
        yield _query(rule), Finding(False, counts | {"observed_value": subject.held}, **held)
    proven = Finding(True) if subject.key_proven else None
    for column in key:
        rule = f"the key column {column} is never null"
        yield _named(rule, "expect_column_values_to_not_be_null", column=column), proven
    if key:
        rule = f"the key ({', '.join(key)}) is unique"
        yield _named(rule, "expect_compound_columns_to_be_unique", column_list=key), proven
    if subject.history:
        rule = "a key's periods never overlap, and only an open one is current"
        yield _query(rule), Finding(True) if subject.periods_proven else no_rows(scope, _overlaps(scope))
    if subject.empties and not subject.allow_empty:
        rule = "a load or write does not empty the table, unless allow_empty=True"
        yield _named(rule, ROW_COUNT, min_value=1), Finding(False, {"observed_value": 0})
    elif needs_rows and not subject.allow_empty:
        rule = "a table with a suite is not empty, unless allow_empty=True"
        all_held = Finding(False, {"observed_value": 0}, **held) if held and subject.rows == 0 else None
        yield _named(rule, ROW_COUNT, min_value=1), all_held


def _named(rule: str, type_: str, **kwargs: Any) -> Expectation:
    return Expectation(type_, kwargs, {"built_in": True}, description=rule)


def _query(rule: str) -> Expectation:
    return _named(rule, QUERY, unexpected_rows_query="SELECT * FROM {batch} -- built in")


def _overlaps(scope: Scope) -> str:
    """Each version but a key's last must end by the next one's start, so at most one is open."""
    entity = scope.subject.key[:-1]
    start, end, current = map(scope.dialect.name, ("valid_from", "valid_to", "is_current"))
    following = f"LEAD({start}) OVER (PARTITION BY {scope.dialect.names(entity)} ORDER BY {start})"
    changed = measures.among_rows(scope.dialect, scope.dialect.name(entity[0]), scope.subject.added or "")
    tests = [changed] if can_skip_stored_rows(scope) else []
    return (
        f"{scope.select(f'{scope.dialect.names(entity)}, {start}, {end}, {current}', *tests)} "
        f"QUALIFY COALESCE({end} > {following}, {following} IS NOT NULL) OR {end} < {start} "
        f"OR {current} IS DISTINCT FROM ({end} IS NULL)"
    )
