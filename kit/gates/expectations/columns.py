"""The expectation types that judge a measure of a whole column or table."""

import math
from collections.abc import Callable, Generator, Sequence
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from kit.engines import measures
from kit.gates.checks import Aggregates, Check, ExpectationError, Finding
from kit.gates.expectations.registry import Bound, Share, register
from kit.gates.expectations.scope import Scope
from kit.gates.values import TEXTS, TIMES, coerce, instant, refuse_number_bounds
from kit.values import types

MAX_TIES = 1000  # most common values listed in a result
Measure = Generator[Aggregates, Sequence[Any], tuple[Any, str]]  # gives a value and its type


def within(
    value: Any, type_: str, low: Any, high: Any, strict_min: bool = False, strict_max: bool = False
) -> bool:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return False
    refuse_number_bounds(type_, low, high)
    if type_ in TIMES or (type_ in TEXTS and any(isinstance(bound, date) for bound in (low, high))):
        try:
            value, type_ = instant(value), types.INSTANT
        except (OverflowError, ValueError):
            raise ExpectationError("its bounds are times, and the column holds other text.") from None
    above = low is None or (value > coerce(low, type_) if strict_min else value >= coerce(low, type_))
    return above and (
        high is None or (value < coerce(high, type_) if strict_max else value <= coerce(high, type_))
    )


def _aggregate(function: str, scope: Scope, column: str) -> Measure:
    found = scope.column(column)
    if function in ("MIN", "MAX"):
        value, type_ = found.sql, found.type
    elif function == "SUM" and types.digits(found.type):
        value, type_ = found.number, found.type
    else:
        value, type_ = found.double, types.DOUBLE
    (observed,) = yield scope.aggregates(f"{function}({scope.only(value)})")
    return observed, type_


def _mean(scope: Scope, column: str) -> Measure:
    found = scope.column(column)
    total, count = yield scope.aggregates(f"SUM({scope.only(found.number)})", scope.count(found.present))
    return float(Decimal(total) / count) if count else None, types.DOUBLE


def _distinct(scope: Scope, column: str) -> Measure:
    (count,) = yield scope.distinct_counts(f"COUNT(DISTINCT {scope.only(scope.column(column).sql)})")
    return count, types.INTEGER


def _distinct_share(scope: Scope, column: str) -> Measure:
    found = scope.column(column)
    part, whole = yield scope.distinct_counts(
        f"COUNT(DISTINCT {scope.only(found.sql)})", scope.count(found.present)
    )
    return part / whole if whole else 0, types.DOUBLE


def _present_share(scope: Scope, column: str) -> Measure:
    part, whole = yield scope.aggregates(scope.count(scope.column(column).present), scope.count())
    return part / whole if whole else 0, types.DOUBLE


@register("expect_column_min_to_be_between", measure=partial(_aggregate, "MIN"))
@register("expect_column_max_to_be_between", measure=partial(_aggregate, "MAX"))
@register("expect_column_sum_to_be_between", measure=partial(_aggregate, "SUM"))
@register("expect_column_median_to_be_between", measure=partial(_aggregate, "MEDIAN"))
@register("expect_column_stdev_to_be_between", measure=partial(_aggregate, "STDDEV_SAMP"))
@register("expect_column_mean_to_be_between", measure=_mean)
@register("expect_column_unique_value_count_to_be_between", measure=_distinct)
@register("expect_column_proportion_of_unique_values_to_be_between", measure=_distinct_share)
@register("expect_column_proportion_of_non_null_values_to_be_between", measure=_present_share)
def measure_between(
    scope: Scope,
    column: str,
    measure: Callable[[Scope, str], Measure],
    min_value: Bound = None,
    max_value: Bound = None,
    strict_min: bool = False,
    strict_max: bool = False,
) -> Check:
    value, type_ = yield from measure(scope, column)
    return Finding(
        within(value, type_, min_value, max_value, strict_min, strict_max), {"observed_value": value}
    )


class QuantileRanges(msgspec.Struct, forbid_unknown_fields=True):
    quantiles: list[Share]
    value_ranges: list[tuple[int | float | None, int | float | None]]

    def __post_init__(self) -> None:
        if not self.quantiles or len(self.quantiles) != len(self.value_ranges):
            raise ValueError("it needs one value range for each quantile")


@register("expect_column_quantile_values_to_be_between")
def quantiles(
    scope: Scope, column: str, quantile_ranges: QuantileRanges, allow_relative_error: Any = False
) -> Check:
    found, shares = scope.column(column), quantile_ranges.quantiles
    values = yield scope.aggregates(
        *measures.quantiles(scope.dialect, scope.only(found.number), shares, "DISC")
    )
    passed = [
        within(v, found.type, *ends) for v, ends in zip(values, quantile_ranges.value_ranges, strict=True)
    ]
    observed = {"quantiles": shares, "values": list(values)}
    return Finding(all(passed), {"observed_value": observed, "details": {"success_details": passed}})


@register("expect_column_distinct_values_to_be_in_set", only=True, every=False)
@register("expect_column_distinct_values_to_contain_set", only=False, every=True)
@register("expect_column_distinct_values_to_equal_set", only=True, every=True)
def distinct_values(scope: Scope, column: str, value_set: list[Any], only: bool, every: bool) -> Check:
    found = scope.column(column)
    listed = found.among(value_set)
    tests = [f"{found.present} AND NOT ({listed})"] * only + [listed] * every
    counts = yield scope.distinct_counts(
        *(f"COUNT(DISTINCT {scope.only(f'CASE WHEN {t} THEN {found.sql} END')})" for t in tests)
    )

    def values(test: str, limit: int) -> list[Any]:
        select = f"{scope.select(f'DISTINCT {found.sql}', test)} ORDER BY 1 LIMIT {limit}"
        return [value for (value,) in scope.warehouse.rows(select)]

    finding = Finding(True, {"observed_value": None})
    if only:
        unexpected = values(tests[0], scope.samples) if counts[0] else []
        finding.result |= {"unexpected_count": counts[0], "partial_unexpected_list": unexpected}
        finding.success, finding.failing = not counts[0], scope.select("*", tests[0])
    if every:
        wanted = {next(iter(found.members([v])), repr(v)): v for v in value_set if v is not None}
        seen = set(wanted if counts[-1] == len(wanted) else found.members(values(listed, len(wanted))))
        missing = [given for value, given in wanted.items() if value not in seen]
        finding.result |= {"missing_count": len(missing), "partial_missing_list": missing[: scope.samples]}
        finding.success &= not missing
    return finding


@register("expect_column_most_common_value_to_be_in_set")
def most_common(scope: Scope, column: str, value_set: list[Any], ties_okay: bool = False) -> Finding:
    found = scope.column(column)
    values = scope.select(f"{found.sql} AS v, {found.among(value_set)} AS listed", found.present)
    counted = f"SELECT v, listed, COUNT(*) AS n FROM ({values}) AS each_row GROUP BY v, listed"
    rows = scope.warehouse.rows(
        f"SELECT v, listed FROM ({counted}) AS counted QUALIFY n = MAX(n) OVER () "
        f"ORDER BY listed DESC, v LIMIT {MAX_TIES}"
    )
    success = bool(rows and rows[0][1] and (ties_okay or len(rows) == 1))
    return Finding(success, {"observed_value": sorted(value for value, _ in rows)})
