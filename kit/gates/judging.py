"""Compiles a table's checks and runs them together, so that those over the same rows share one query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kit.display.blocks import Grid
from kit.engines.base import Warehouse
from kit.engines.catalog import Catalog
from kit.gates.builtin import built_in_checks
from kit.gates.checks import EVALUATION_ERRORS, Aggregates, Check, Finding, NeedsLibraryError, Rule, explain
from kit.gates.dependencies import tables_of
from kit.gates.expectations.conditions import parse_condition
from kit.gates.expectations.counting import count_rule, failing_rows
from kit.gates.expectations.parameters import fill
from kit.gates.expectations.registry import TYPES
from kit.gates.expectations.scope import Scope, all_of, relation
from kit.gates.gx import fallback
from kit.gates.masking import mask_verdict
from kit.gates.subject import Subject
from kit.gates.suite import QUERY, REFERENCES, Expectation, Suite, own_arguments
from kit.gates.values import plain
from kit.gates.verdict import SHOWN_ROWS, ExpectationResult, Verdict
from kit.project.errors import WarehouseError
from kit.query.personal import Marks
from kit.values.names import REASON, names

MAX_SAMPLES = 200
DEFERRED = "deferred"  # in a memo: the table was published with checks still to run


@dataclass
class CompiledExpectation:
    name: str
    kwargs: dict[str, Any]
    scope: Scope
    mostly: float = 1

    def build(self) -> tuple[Finding | Check | None, Rule | None]:
        """What gives the result, unless a rule's counts do; and the rule, for a row-level type."""
        try:
            if self.name not in TYPES:
                raise NeedsLibraryError
            type_ = TYPES[self.name]
            arguments = type_.arguments(own_arguments(self.kwargs))
            self.mostly = arguments.pop("mostly", 1) if type_.per_row else 1
            self.scope.where  # noqa: B018  (a condition in pandas' syntax raises)
            built = type_.function(self.scope, **arguments)
        except NeedsLibraryError:
            return fallback.run(self.scope, self.name, self.kwargs)
        return (None, built) if isinstance(built, Rule) else (built, None)


def compile_expectation(
    warehouse: Warehouse, subject: Subject, suite: Suite | None, expectation: Expectation
) -> CompiledExpectation:
    known = {
        **(suite.parameters if suite else {}),
        **subject.parameters,
        "previous_row_count": subject.previous_rows,
    }
    name, written = expectation.compiled_as()
    kwargs = fill(written, known)
    condition = parse_condition(kwargs.get("row_condition"), kwargs.get("condition_parser"))
    meta = expectation.meta or {}
    order_by = None if meta.get("order_by") is None else names(meta["order_by"])
    return CompiledExpectation(
        name, kwargs, Scope(warehouse, subject, condition, _samples(kwargs.get("result_format")), order_by)
    )


def _samples(result_format: Any) -> int:
    """A suite may ask that no values be listed, to keep them out of results."""
    options = result_format if isinstance(result_format, dict) else {"result_format": result_format}
    if options.get("result_format") == "BOOLEAN_ONLY" or options.get("exclude_unexpected_values"):
        return 0
    wanted = options.get("partial_unexpected_count")
    return min(max(wanted, 0), MAX_SAMPLES) if isinstance(wanted, int) else 20


def judge(warehouse: Warehouse, subject: Subject, suite: Suite | None) -> Verdict:
    """The built-in checks and the suite's, on a table as it would look."""
    with warehouse.hold():
        if suite and subject.rows is None:
            subject = replace(
                subject, rows=warehouse.value(f"SELECT COUNT(*) FROM {relation(subject.select)}")
            )
        judged = [
            ExpectationResult(each, each.kwargs, False) for each in (suite.expectations if suite else ())
        ]
        checks = [_check(warehouse, subject, suite, entry, None) for entry in judged]
        needs_rows = suite is not None and suite.file != REFERENCES and not subject.view
        for expectation, built in built_in_checks(Scope(warehouse, subject), needs_rows):
            judged.append(ExpectationResult(expectation, expectation.kwargs, True))
            checks.append(_check(warehouse, subject, suite, judged[-1], built))
        for entry, finding in zip(judged, _run_together(warehouse, checks), strict=True):
            entry.finding = finding
        verdict = Verdict(subject.table, suite, judged, _held_sample(warehouse, subject, suite), subject.held)
        if warehouse.project.settings.personal:
            mask_verdict(verdict, subject, subject.marks or Marks(Catalog.read(warehouse)))
        return verdict


def _held_sample(warehouse: Warehouse, subject: Subject, suite: Suite | None) -> Grid | None:
    """Some held rows: their keys, the columns that quarantine judges, and the reasons."""
    rules = [each for each in (suite.expectations if suite else ()) if each.quarantines]
    if not subject.held_rows or not all(_samples(each.kwargs.get("result_format")) for each in rules):
        return None
    named = [Scope(warehouse, subject).spelling(name) for each in rules for name in each.columns]
    key = subject.key[:-1] if subject.history else subject.key
    shown = [name for name in dict.fromkeys([*key, *named]) if name in subject.columns]
    fields = warehouse.dialect.names([*shown, REASON])
    rows = warehouse.rows(f"SELECT {fields} FROM ({subject.held_rows}) AS held LIMIT {SHOWN_ROWS}")
    return Grid([*shown, "held for"], rows)


def _check(
    warehouse: Warehouse,
    subject: Subject,
    suite: Suite | None,
    entry: ExpectationResult,
    built: Finding | Check | None,
) -> Check:
    if built is not None:
        return built if isinstance(built, Finding) else (yield from built)
    others = tables_of(warehouse.project, subject.table, entry.expectation)
    # Quarantine cannot wait: it has already judged the rows against the tables as they are.
    if not entry.expectation.quarantines and (later := sorted(filter(subject.written_later, others))):
        note = f"Runs after the run's last stage, since {', '.join(later)} may still be written."
        return Finding(True, deferred=True, note=note, memo={DEFERRED: [1]})
    prepared = compile_expectation(warehouse, subject, suite, entry.expectation)
    entry.kwargs, scope = plain(prepared.kwargs), prepared.scope
    built, rule = prepared.build()
    if built is None:
        assert rule
        built = count_rule(scope, rule, prepared.mostly)
    finding = built if isinstance(built, Finding) else (yield from built)
    finding.failing = failing_rows(scope, rule) if rule else finding.failing
    if entry.expectation.quarantines and not (finding.success or subject.view):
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
        asked: dict[int, Aggregates] = {}
        for at, answer in answers.items():
            resume = checks[at].throw if isinstance(answer, WarehouseError) else checks[at].send
            try:
                asked[at] = resume(answer)
            except StopIteration as end:
                findings[at] = end.value
            except EVALUATION_ERRORS as error:
                findings[at] = Finding(False, error=explain(error))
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
