"""Runs a table's checks together, so that those that ask about the same rows share one query."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kit.engines.base import Warehouse
from kit.gates.builtin import built_in_checks
from kit.gates.counting import count_rule, failing_rows
from kit.gates.kinds import UNFIT, Ask, Check, Finding, Rule, explained
from kit.gates.prepare import prepare
from kit.gates.scope import Scope, all_of, relation
from kit.gates.subject import Subject
from kit.gates.suite import QUERY, Suite
from kit.gates.values import plain
from kit.gates.verdict import Judged, Verdict
from kit.project.errors import WarehouseError


def judge(warehouse: Warehouse, subject: Subject, suite: Suite | None) -> Verdict:
    """The built-in checks and the suite's, on a table as it would look."""
    with warehouse.hold():
        if suite and subject.rows is None:
            subject = replace(
                subject, rows=warehouse.value(f"SELECT COUNT(*) FROM {relation(subject.select)}")
            )
        judged = [Judged(each, each.kwargs, False) for each in (suite.expectations if suite else ())]
        checks = [_check(warehouse, subject, suite, entry, None) for entry in judged]
        for expectation, built in built_in_checks(Scope(warehouse, subject), suite is not None):
            judged.append(Judged(expectation, expectation.kwargs, True))
            checks.append(_check(warehouse, subject, suite, judged[-1], built))
        for entry, finding in zip(judged, _run_together(warehouse, checks), strict=True):
            entry.finding = finding
    return Verdict(subject.table, suite, judged)


def _check(
    warehouse: Warehouse, subject: Subject, suite: Suite | None, entry: Judged, built: Finding | Check | None
) -> Check:
    if built is not None:
        return built if isinstance(built, Finding) else (yield from built)
    prepared = prepare(warehouse, subject, suite, entry.expectation)
    entry.kwargs, scope = plain(prepared.kwargs), prepared.scope
    built, rule = prepared.build()
    if built is None:
        assert rule
        built = count_rule(scope, rule, prepared.mostly)
    finding = built if isinstance(built, Finding) else (yield from built)
    finding.failing = failing_rows(scope, rule) if rule else finding.failing
    if entry.expectation.quarantines and not finding.success:
        finding.tolerated = _only_stored_rows_fail(scope, rule, finding, prepared.name)
    finding.note = " ".join(scope.notes) or None
    return finding


def _only_stored_rows_fail(scope: Scope, rule: Rule | None, finding: Finding, name: str) -> bool:
    """Quarantine saw the incoming rows alone, which does not settle a rule that relates rows to others."""
    if rule and rule.local:
        return True
    subject, dialect = scope.subject, scope.dialect
    columns = subject.key or (rule.columns if rule else ())
    if subject.added is None or not columns or not (rule or name == QUERY):
        return False
    same = all_of(
        dialect.same(f"f.{dialect.name(c)}", f"a.{dialect.name(c)}", subject.columns[c]) for c in columns
    )
    both = f"({finding.failing}) AS f JOIN ({subject.added}) AS a ON {same}"
    return not scope.warehouse.value(f"SELECT COUNT(*) FROM {both}")


def _run_together(warehouse: Warehouse, checks: Sequence[Check]) -> list[Finding]:
    findings: dict[int, Finding] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(checks)))
    while answers:
        asked: dict[int, Ask] = {}
        for at, answer in answers.items():
            resume = checks[at].throw if isinstance(answer, WarehouseError) else checks[at].send
            try:
                asked[at] = resume(answer)
            except StopIteration as end:
                findings[at] = end.value
            except UNFIT as error:
                findings[at] = Finding(False, error=explained(error))
        answers = {}
        for source in dict.fromkeys(source for source, _ in asked.values()):
            answers |= _answer(
                warehouse, source, {at: ask[1] for at, ask in asked.items() if ask[0] == source}
            )
    return [findings[at] for at in range(len(checks))]


def _answer(warehouse: Warehouse, source: str, asked: dict[int, list[str]]) -> dict[int, Any]:
    """One query for all. If it fails, halves are tried, to tell which checks are at fault."""
    fields = list(dict.fromkeys(field for fields in asked.values() for field in fields))
    listed = ", ".join(f"{field} AS _kit_{at}" for at, field in enumerate(fields))
    try:
        values = dict(zip(fields, warehouse.rows(f"SELECT {listed} FROM {source}")[0], strict=True))
    except WarehouseError as error:
        if len(asked) == 1:
            return dict.fromkeys(asked, error)
        warehouse.rows("SELECT 1")  # a warehouse that is out of reach is no fault of the suite
        items, half = list(asked.items()), len(asked) // 2
        return _answer(warehouse, source, dict(items[:half])) | _answer(warehouse, source, dict(items[half:]))
    return {at: [values[field] for field in fields] for at, fields in asked.items()}
