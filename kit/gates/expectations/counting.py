"""A rule's result: how many rows break it, counted over the changed rows where that settles it."""

import hashlib
from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any

from kit.display.blocks import Grid
from kit.engines import measures
from kit.gates.checks import Aggregates, Check, Finding, Rule
from kit.gates.expectations.scope import Scope, relation
from kit.gates.values import plain
from kit.values import types

SMALL_TABLE = 100_000  # up to here every row is judged, since that costs next to nothing


def failing_rows(scope: Scope, rule: Rule, fields: str = "*") -> str:
    if rule.windowed:
        return f"{scope.select(fields, rule.considered)} QUALIFY {rule.bad}"
    return scope.select(fields, rule.considered, rule.bad)


def can_skip_stored_rows(scope: Scope) -> bool:
    subject = scope.subject
    return (
        None not in (subject.added, subject.memo, subject.previous_rows) and (subject.rows or 0) > SMALL_TABLE
    )


def count_rule(scope: Scope, rule: Rule, mostly: float) -> Check:
    """The memo keeps, for each rule, at most how many rows are bad and at least how many are considered."""
    subject = scope.subject
    name = hashlib.sha1(repr((scope.where, rule.considered, rule.bad)).encode()).hexdigest()[:16]
    if can_skip_stored_rows(scope) and name in subject.memo and (rule.local or rule.distinct):
        assert subject.added and subject.rows is not None and subject.previous_rows is not None
        added, rows, considered, bad = yield from _counts(scope, rule, relation(subject.added), changed=True)
        was_bad, was_considered = subject.memo[name]
        left = subject.previous_rows + added - subject.rows
        bounds = [was_bad + bad, max(was_considered - left, 0) + considered]
        if not bounds[0] or (rule.local and bounds[1] and _enough(bounds[0], bounds[1], mostly)):
            scope.notes.append("Counts are of the changed rows; the rest are known from the last publish.")
            return Finding(True, _result(rule, rows, considered, bad, []), memo={name: bounds})
    _, rows, considered, bad = yield from _counts(scope, rule, scope.source, changed=False)
    finding = Finding(_enough(bad, considered, mostly), memo={name: [bad, considered]})
    listed = []
    if bad and scope.samples:
        finding.sample = _sample(scope, rule)
        records = [dict(zip(finding.sample.header, row, strict=True)) for row in finding.sample.rows]
        listed = [plain([record[column] for column in rule.columns]) for record in records]
    finding.result = _result(rule, rows, considered, bad, listed)
    return finding


def _sample(scope: Scope, rule: Rule) -> Grid:
    shown = list(dict.fromkeys([*scope.subject.key, *rule.columns]))
    select = failing_rows(scope, rule, scope.dialect.names(shown))
    return Grid(shown, scope.warehouse.rows(f"{select} LIMIT {scope.samples}"))


def _enough(bad: int, considered: int, mostly: float) -> bool:
    return not considered or (considered - bad) / considered >= mostly


def _counts(
    scope: Scope, rule: Rule, source: str, changed: bool
) -> Generator[Aggregates, Sequence[Any], list[int]]:
    """All rows of `source`, those that the condition selects, those considered, and the bad ones."""
    if rule.distinct:
        bad = _repeats(scope, rule, changed)
    elif rule.windowed or rule.parents:
        bad = f"(SELECT COUNT(*) FROM ({failing_rows(scope, rule, '1 AS one')}) AS failing)"
    else:
        bad = scope.count(rule.considered, rule.bad)
    values = yield source, ["COUNT(*)", scope.count(), scope.count(rule.considered), bad]
    return [int(value or 0) for value in values]


def _repeats(scope: Scope, rule: Rule, changed: bool) -> str:
    subject = scope.subject
    # To a rule NaN is null, and two keys could then be the same.
    exact = all(subject.columns.get(name) != types.DOUBLE for name in subject.key)
    if subject.key and subject.key_proven and exact and set(subject.key) <= set(rule.columns):
        return "0"
    (first, *others), tests = rule.distinct, [rule.considered]
    if changed:
        tests.append(measures.among_rows(scope.dialect, first, subject.added or "", nulls=bool(others)))
    elif (rows := subject.rows or 0) > SMALL_TABLE:
        value = f"HASH({', '.join(rule.distinct)})" if others else first
        integers = not others and subject.columns[rule.columns[0]] == types.INTEGER
        if measures.plainly_unique(scope.warehouse, scope.select(f"{value} AS v", *tests), integers, rows):
            return "0"
    groups = f"{scope.select('COUNT(*) AS _kit_n', *tests)} GROUP BY {', '.join(rule.distinct)}"
    return f"(SELECT SUM(_kit_n) FROM ({groups} HAVING COUNT(*) > 1) AS repeated)"


def _result(rule: Rule, rows: int, considered: int, bad: int, listed: list[list[Any]]) -> dict[str, Any]:
    def percent(part: int, whole: int) -> float | None:
        return part / whole * 100 if whole else None

    single = len(rule.columns) == 1
    return {
        "element_count": rows,
        "unexpected_count": bad,
        "unexpected_percent": percent(bad, considered),
        "missing_count": rows - considered,
        "missing_percent": percent(rows - considered, rows),
        "unexpected_percent_total": percent(bad, rows),
        "unexpected_percent_nonmissing": percent(bad, considered),
        "partial_unexpected_list": [values[0] if single else values for values in listed],
        "partial_unexpected_counts": [
            {"value": values[0] if single else list(values), "count": count}
            for values, count in Counter(map(tuple, listed)).most_common()
        ],
    }
