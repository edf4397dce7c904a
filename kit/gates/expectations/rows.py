"""The expectation types that judge each row."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

from kit.engines import measures
from kit.gates.checks import ExpectationError, NeedsLibraryError, Rule
from kit.gates.expectations.patterns import portable
from kit.gates.expectations.registry import Bound, Names, register, register_per_row
from kit.gates.expectations.scope import Column, Scope, all_of, any_of, compared
from kit.gates.values import TEXTS, coerce, refuse_number_bounds
from kit.values import types

MatchOn = Literal["any", "all"]
IgnorePair = Literal["both_values_are_missing", "either_value_is_missing", "neither"]
IgnoreRow = Literal["all_values_are_missing", "any_value_is_missing", "never"]
BOTH: IgnorePair = "both_values_are_missing"
ALL: IgnoreRow = "all_values_are_missing"


def _values(column: Column, good: str, **options: Any) -> Rule:
    return Rule([column.name], column.present, f"NOT ({good})", **options)


def _considered(columns: Sequence[Column], ignore: str) -> str:
    present = [column.present for column in columns]
    return (
        "TRUE" if ignore in ("neither", "never") else (any_of if ignore in (BOTH, ALL) else all_of)(present)
    )


def _rows(columns: Sequence[Column], ignore: str, good: str) -> Rule:
    return Rule([c.name for c in columns], _considered(columns, ignore), f"NOT COALESCE({good}, FALSE)")


def _same(left: Column, right: Column) -> str:
    return f"COALESCE({compared(left, '=', right)}, NOT ({left.present} OR {right.present}))"


def _limits(low: Any, high: Any, strict_min: bool, strict_max: bool) -> list[tuple[str, Any]]:
    if low is None and high is None:
        raise ExpectationError("it needs min_value or max_value.")
    limits = ((">" if strict_min else ">=", low), ("<" if strict_max else "<=", high))
    return [(sign, value) for sign, value in limits if value is not None]


@register_per_row("expect_column_values_to_be_null", wanted=False)
@register_per_row("expect_column_values_to_not_be_null", wanted=True)
def presence(scope: Scope, column: str, wanted: bool) -> Rule:
    found = scope.column(column)
    return Rule([found.name], "TRUE", f"{'NOT ' * wanted}({found.present})")


@register_per_row("expect_column_values_to_be_between")
def between(
    scope: Scope,
    column: str,
    min_value: Bound = None,
    max_value: Bound = None,
    strict_min: bool = False,
    strict_max: bool = False,
) -> Rule:
    found, limits = scope.column(column), _limits(min_value, max_value, strict_min, strict_max)
    refuse_number_bounds(found.type, min_value, max_value)
    return _values(found, all_of(found.compare(sign, value) for sign, value in limits))


@register_per_row("expect_column_values_to_be_in_set", wanted=True)
@register_per_row("expect_column_values_to_not_be_in_set", wanted=False)
def membership(scope: Scope, column: str, value_set: list[Any], wanted: bool) -> Rule:
    found = scope.column(column)
    return _values(found, f"{'NOT ' * (not wanted)}({found.among(value_set)})")


@register_per_row("expect_column_value_lengths_to_be_between")
def lengths(
    scope: Scope,
    column: str,
    min_value: int | None = None,
    max_value: int | None = None,
    strict_min: bool = False,
    strict_max: bool = False,
) -> Rule:
    found, limits = scope.column(column), _limits(min_value, max_value, strict_min, strict_max)
    if found.type not in (*TEXTS, types.INTEGER, types.DATE, types.NULL):
        raise NeedsLibraryError  # the length depends on how the value is spelt, as in 4.50 or 4.5
    length = f"LENGTH({found.text})"
    return _values(found, all_of(f"{length} {sign} {value:d}" for sign, value in limits))


@register_per_row("expect_column_value_lengths_to_equal")
def length(scope: Scope, column: str, value: int) -> Rule:
    return lengths(scope, column, value, value)


def _matches(column: Column, tests: list[str], match_on: str) -> Rule:
    good = all_of(tests) if match_on == "all" else f"{'NOT ' * (match_on == 'none')}({any_of(tests)})"
    return _values(column, good)


@register_per_row("expect_column_values_to_match_regex_list")
@register_per_row("expect_column_values_to_not_match_regex_list", match_on="none")
def regexes(scope: Scope, column: str, regex_list: Names, match_on: MatchOn = "any") -> Rule:
    found = scope.column(column)
    tests = [measures.search(scope.dialect, found.text, portable(regex)) for regex in regex_list]
    return _matches(found, tests, match_on)


@register_per_row("expect_column_values_to_match_regex", match_on="any")
@register_per_row("expect_column_values_to_not_match_regex", match_on="none")
def regex(scope: Scope, column: str, match_on: MatchOn, regex: str = "") -> Rule:
    return regexes(scope, column, [regex], match_on)


@register_per_row("expect_column_values_to_match_like_pattern_list")
@register_per_row("expect_column_values_to_not_match_like_pattern_list", match_on="none")
def likes(
    scope: Scope, column: str, like_pattern_list: Names, match_on: MatchOn = "any", escape: str = ""
) -> Rule:
    found, string = scope.column(column), scope.dialect.string
    clause = f" ESCAPE {string(escape)}" if escape else ""
    return _matches(found, [f"{found.text} LIKE {string(p)}{clause}" for p in like_pattern_list], match_on)


@register_per_row("expect_column_values_to_match_like_pattern", match_on="any")
@register_per_row("expect_column_values_to_not_match_like_pattern", match_on="none")
def like(scope: Scope, column: str, like_pattern: str, match_on: MatchOn, escape: str = "") -> Rule:
    return likes(scope, column, [like_pattern], match_on, escape)


@register_per_row("expect_compound_columns_to_be_unique")
def unique_together(scope: Scope, column_list: Names, ignore_row_if: IgnoreRow = ALL) -> Rule:
    columns = [scope.column(name) for name in column_list]
    values = [column.text if column.type == types.NULL else column.sql for column in columns]
    return Rule(
        [column.name for column in columns],
        _considered(columns, ignore_row_if),
        f"COUNT(*) OVER (PARTITION BY {', '.join(values)}) > 1",
        local=False,
        windowed=True,
        distinct=values,
    )


@register_per_row("expect_column_values_to_be_unique")
def unique(scope: Scope, column: str) -> Rule:
    return unique_together(scope, [column])


@register_per_row("expect_column_values_to_be_increasing", sign=">")
@register_per_row("expect_column_values_to_be_decreasing", sign="<")
def ordered(scope: Scope, column: str, sign: str, strictly: bool = False) -> Rule:
    found, order = scope.column(column), scope.order(required=True)
    before = measures.previous(scope.dialect, found.sql, [scope.column(name).sql for name in order])
    return _values(found, f"{found.sql} {sign}{'=' * (not strictly)} {before}", local=False, windowed=True)


def _statistics(scope: Scope, *aggregates: str) -> list[float] | None:
    values = scope.warehouse.rows(scope.select(", ".join(aggregates)))[0]
    return [float(v) for v in values] if all(v is not None and math.isfinite(v) for v in values) else None


def _spread(scope: Scope, column: Column) -> list[float] | None:
    return _statistics(scope, f"AVG({column.double})", f"STDDEV_SAMP({column.double})")


@register_per_row("expect_column_value_z_scores_to_be_less_than")
def z_scores(scope: Scope, column: str, threshold: float, double_sided: bool) -> Rule:
    found, literal, good = scope.column(column), scope.dialect.literal, "TRUE"
    if (spread := _spread(scope, found)) and spread[1]:
        score = f"({found.double} - {literal(spread[0])}) / {literal(spread[1])}"
        good = (
            f"ABS({score}) < {literal(abs(threshold))}" if double_sided else f"{score} < {literal(threshold)}"
        )
    return _values(found, good, local=False)


@register_per_row("expect_column_values_to_not_be_outliers")
def outliers(
    scope: Scope, column: str, method: Literal["iqr", "std"] = "iqr", multiplier: float = 1.5
) -> Rule:
    found, literal, good = scope.column(column), scope.dialect.literal, "TRUE"
    if method == "iqr":
        if quartiles := _statistics(
            scope, *measures.quantiles(scope.dialect, found.double, (0.25, 0.75), "CONT")
        ):
            low, high = quartiles
            reach = multiplier * (high - low)
            good = f"{found.double} BETWEEN {literal(low - reach)} AND {literal(high + reach)}"
    elif spread := _spread(scope, found):
        distance, reach = f"ABS({found.double} - {literal(spread[0])})", multiplier * spread[1]
        good = f"{distance} < {literal(reach)}" if reach > 0 else f"{distance} = 0"
    return _values(found, good, local=False)


@register_per_row("expect_column_pair_values_to_be_equal")
def pair_equal(scope: Scope, column_A: str, column_B: str, ignore_row_if: IgnorePair = BOTH) -> Rule:
    left, right = scope.column(column_A), scope.column(column_B)
    return _rows([left, right], ignore_row_if, compared(left, "=", right))


@register_per_row("expect_column_pair_values_a_to_be_greater_than_b")
def pair_greater(
    scope: Scope, column_A: str, column_B: str, or_equal: bool = False, ignore_row_if: IgnorePair = BOTH
) -> Rule:
    left, right = scope.column(column_A), scope.column(column_B)
    good = any_of([compared(left, ">", right), *([_same(left, right)] if or_equal else [])])
    return _rows([left, right], ignore_row_if, good)


@register_per_row("expect_column_pair_values_to_be_in_set")
def pair_in_set(
    scope: Scope,
    column_A: str,
    column_B: str,
    value_pairs_set: list[tuple[Any, Any]],
    ignore_row_if: IgnorePair = BOTH,
) -> Rule:
    columns = [scope.column(column_A), scope.column(column_B)]
    return _rows(columns, ignore_row_if, one_of_rows(columns, value_pairs_set))


def one_of_rows(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> str:
    """True where the columns hold one of these rows of values."""

    def holds(column: Column, values: Sequence[Any]) -> str:
        return any_of([column.among(values), *([f"NOT ({column.present})"] if None in values else [])])

    last: dict[tuple[Any, ...], list[Any]] = {}
    for *others, value in rows:
        last.setdefault(tuple(others), []).append(value)
    return any_of(
        all_of(map(holds, columns, [*([other] for other in others), values]))
        for others, values in last.items()
    )


@register_per_row("expect_multicolumn_sum_to_equal")
def row_sum(scope: Scope, column_list: Names, sum_total: Bound, ignore_row_if: IgnoreRow = ALL) -> Rule:
    columns = [scope.column(name) for name in column_list]
    exact = all(column.type != types.DOUBLE for column in columns)
    total = scope.dialect.literal(coerce(sum_total, types.INTEGER if exact else types.DOUBLE))
    return _rows(columns, ignore_row_if, f"{' + '.join(column.number for column in columns)} = {total}")


@register_per_row("expect_multicolumn_values_to_be_equal")
def row_equal(scope: Scope, column_list: Names, ignore_row_if: IgnoreRow = ALL) -> Rule:
    columns = [scope.column(name) for name in column_list]
    return _rows(columns, ignore_row_if, all_of(_same(columns[0], other) for other in columns[1:]))


@register_per_row("expect_select_column_values_to_be_unique_within_record")
def row_distinct(scope: Scope, column_list: Names, ignore_row_if: IgnoreRow = ALL) -> Rule:
    columns = [scope.column(name) for name in column_list]
    return _rows(columns, ignore_row_if, f"NOT ({any_of(_same(*pair) for pair in combinations(columns, 2))})")


# These ask what Python's parsers accept, or need SciPy. Their signatures still check a suite.


@register_per_row("expect_column_values_to_be_dateutil_parseable")
@register_per_row("expect_column_values_to_be_json_parseable")
def parseable(scope: Scope, column: str) -> Rule:
    raise NeedsLibraryError


@register_per_row("expect_column_values_to_match_json_schema")
def json_schema(scope: Scope, column: str, json_schema: dict[str, Any]) -> Rule:
    raise NeedsLibraryError


@register_per_row("expect_column_values_to_match_strftime_format")
def strftime(scope: Scope, column: str, strftime_format: str) -> Rule:
    raise NeedsLibraryError


@register("expect_column_kl_divergence_to_be_less_than")
def divergence(
    scope: Scope,
    column: str,
    partition_object: dict[str, Any] | None = None,
    threshold: float | None = None,
    internal_weight_holdout: float = 0,
    tail_weight_holdout: float = 0,
    bucketize_data: bool = True,
    min_value: Bound = None,
    max_value: Bound = None,
) -> Rule:
    raise NeedsLibraryError
