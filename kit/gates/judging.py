"""Compiles a table's checks and runs them together, so that those over the same rows share one query."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kit.display.blocks import Grid
from kit.engines import is_remote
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
    return judge_all(warehouse, [(subject, suite)])[0]


def judge_all(warehouse: Warehouse, tables: Sequence[tuple[Subject, Suite | None]]) -> list[Verdict]:
    """Several tables at once, which saves statements."""
    with warehouse.hold():
        begun = [_begin(warehouse, subject, suite) for subject, suite in tables]
        checks = [check for _, own in begun for _, check in own]
        findings, verdicts = iter(_run_together(warehouse, checks)), []
        for (subject, own), (_, suite) in zip(begun, tables, strict=True):
            judged = [entry for entry, _ in own]
            for entry in judged:
                entry.finding = next(findings)
            held = _held_sample(warehouse, subject, suite)
            verdicts.append(Verdict(subject.table, suite, judged, held, subject.held))
            if warehouse.project.settings.personal:
                mask_verdict(verdicts[-1], subject, subject.marks or Marks(Catalog.read(warehouse)))
        return verdicts


def _begin(
    warehouse: Warehouse, subject: Subject, suite: Suite | None
) -> tuple[Subject, list[tuple[ExpectationResult, Check]]]:
    if suite and subject.rows is None:
        subject = replace(subject, rows=warehouse.value(f"SELECT COUNT(*) FROM {relation(subject.select)}"))
    needs_rows = suite is not None and suite.file != REFERENCES and not subject.view
    own = [
        (ExpectationResult(each, each.kwargs, False), None) for each in (suite.expectations if suite else ())
    ]
    built_in = [
        (ExpectationResult(each, each.kwargs, True), built)
        for each, built in built_in_checks(Scope(warehouse, subject), needs_rows)
    ]
    return subject, [
        (entry, _check(warehouse, subject, suite, entry, built)) for entry, built in (*own, *built_in)
    ]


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
        sources = dict.fromkeys(source for source, _ in asked.values())
        for together in [sources] if is_remote(warehouse.target) and asked else ([one] for one in sources):
            answers |= _answer(warehouse, {at: ask for at, ask in asked.items() if ask[0] in together})
    return [findings[at] for at in range(len(checks))]


def _answer(warehouse: Warehouse, asked: dict[int, Aggregates]) -> dict[int, Any]:
    """One query for all. If it fails, halves are tried, to tell which checks are at fault."""
    by_source: dict[str, dict[str, None]] = {}
    for source, fields in asked.values():
        by_source.setdefault(source, {}).update(dict.fromkeys(fields))
    wanted = [(source, field) for source, fields in by_source.items() for field in fields]
    places = {asked_for: at for at, asked_for in enumerate(wanted)}
    selects = [
        f"SELECT {', '.join(f'{field} AS _kit_{places[source, field]}' for field in fields)} FROM {source}"
        for source, fields in by_source.items()
    ]
    joined = " CROSS JOIN ".join(f"({select}) AS part_{at}" for at, select in enumerate(selects))
    try:
        [row] = warehouse.rows(f"SELECT * FROM {joined}" if selects[1:] else selects[0])
    except WarehouseError as error:
        if len(asked) == 1:
            return dict.fromkeys(asked, error)
        warehouse.rows("SELECT 1")  # a warehouse that is out of reach is no fault of the suite
        items, half = list(asked.items()), len(asked) // 2
        return _answer(warehouse, dict(items[:half])) | _answer(warehouse, dict(items[half:]))
    return {at: [row[places[source, field]] for field in fields] for at, (source, fields) in asked.items()}
