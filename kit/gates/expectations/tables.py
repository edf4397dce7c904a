"""The expectation types that judge a table's size and shape, or run a query."""

import re
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from kit.display.blocks import Grid
from kit.gates.checks import Aggregates, Check, ExpectationError, Finding, Rule
from kit.gates.expectations.columns import within
from kit.gates.expectations.registry import Bound, ColumnPath, Names, Share, register, register_per_row
from kit.gates.expectations.scope import Column, Scope, refuse_mixed_types
from kit.values import types
from kit.values.names import PREFIX, table_name

BATCH = f"{PREFIX}batch"
QUERY = "unexpected_rows_expectation"
RELATIONSHIP = "expect_column_values_to_be_in_table"  # the one type that Great Expectations lacks

# What SQL engines, pandas and Spark call each stored type: lower case, without a size or a "Type" ending.
TYPE_NAMES = {
    types.INTEGER: "int integer bigint smallint tinyint byteint biginteger long short number numeric",
    types.DOUBLE: "float double real double_precision",
    "decimal": "decimal numeric number",
    types.TEXT: "string str text varchar char nvarchar unicode object o",
    types.BOOLEAN: "bool boolean",
    types.DATE: "date",
    types.TIME: "time",
    types.TIMESTAMP: "timestamp datetime timestamp_ntz timestampntz",
    types.INSTANT: "timestamp datetime timestamp_tz timestamp_ltz timestamptz datetimetz",
    types.BINARY: "binary bytes blob varbinary bytea",
    types.JSON: "json jsonb variant object array dict list struct map",
}


def _row_count(scope: Scope) -> Generator[Aggregates, Sequence[Any], int]:
    if scope.subject.rows is not None and scope.condition is None:
        return scope.subject.rows
    return (yield scope.aggregates(scope.count()))[0]


@register("expect_table_row_count_to_be_between")
def row_count_between(
    scope: Scope,
    min_value: Bound = None,
    max_value: Bound = None,
    strict_min: bool = False,
    strict_max: bool = False,
) -> Check:
    rows = yield from _row_count(scope)
    return Finding(
        within(rows, types.INTEGER, min_value, max_value, strict_min, strict_max), {"observed_value": rows}
    )


@register("expect_table_row_count_to_equal")
def row_count(scope: Scope, value: int) -> Check:
    return row_count_between(scope, value, value)


def other_table(table: str, name: str) -> str:
    """The full name of a table that a suite names. With no layer, it is in the gated table's."""
    return name.lower() if "." in name else f"{table.partition('.')[0]}.{name.lower()}"


def _select_from(scope: Scope, fields: str, table: str) -> str:
    layer, name = table_name(table, scope.warehouse.project.layers).split(".")
    return scope.subject.translate(f'SELECT {fields} FROM "{layer}"."{name}"', {})


@register_per_row(RELATIONSHIP)
def relationship(scope: Scope, column: str, to: ColumnPath) -> Rule:
    table, _, name = to.lower().rpartition(".")
    found, select = scope.column(column), _select_from(scope, f'"{name}" AS _kit_parent', table)
    (dtype,) = scope.warehouse.describe(select).values()
    parent = Column(scope.dialect, "_kit_parent", types.stored_type(dtype))
    if found.type == types.NULL:
        return Rule([found.name], "FALSE", "FALSE")
    refuse_mixed_types(found, replace(parent, name=to))
    parents = f"SELECT DISTINCT {parent.sql} AS _kit_parent FROM ({select}) AS other WHERE {parent.present}"
    missing = f"{found.sql} NOT IN ({parents})"
    return Rule([found.name], found.present, missing, local=False, parents=parents)


@register("expect_table_row_count_to_equal_other_table")
def same_row_count(scope: Scope, other_table_name: str) -> Check:
    theirs = scope.warehouse.value(
        _select_from(scope, "COUNT(*) AS n", other_table(scope.subject.table, other_table_name))
    )
    ours = yield from _row_count(scope)
    return Finding(ours == theirs, {"observed_value": {"self": ours, "other": theirs}})


@register("expect_table_column_count_to_be_between")
def column_count_between(scope: Scope, min_value: Bound = None, max_value: Bound = None) -> Finding:
    count = len(scope.subject.columns)
    return Finding(within(count, types.INTEGER, min_value, max_value), {"observed_value": count})


@register("expect_table_column_count_to_equal")
def column_count(scope: Scope, value: int) -> Finding:
    return column_count_between(scope, value, value)


@register("expect_column_to_exist")
def column_exists(scope: Scope, column: str, column_index: int | None = None) -> Finding:
    names = list(scope.subject.columns)
    return Finding(scope.spelling(column) in (names if column_index is None else names[column_index:][:1]))


@register("expect_table_columns_to_match_ordered_list")
def columns_in_order(scope: Scope, column_list: list[str]) -> Finding:
    names = list(scope.subject.columns)
    mismatched = [
        {"Expected Column Position": at, "Expected": wanted, "Found": found}
        for at, (wanted, found) in enumerate(zip_longest(map(scope.spelling, column_list), names))
        if wanted != found
    ]
    details = {"details": {"mismatched": mismatched}} if mismatched else {}
    return Finding(not mismatched, {"observed_value": names} | details)


@register("expect_table_columns_to_match_set")
def columns_in_set(scope: Scope, column_set: list[str], exact_match: bool = True) -> Finding:
    names, wanted = set(scope.subject.columns), set(map(scope.spelling, column_set))
    sides = (("unexpected", names - wanted), ("missing", wanted - names))
    mismatched = {side: sorted(found) for side, found in sides if found}
    details = {"details": {"mismatched": mismatched}} if mismatched else {}
    return Finding(
        names == wanted if exact_match else names >= wanted, {"observed_value": sorted(names)} | details
    )


@register("expect_column_values_to_be_in_type_list")
def type_in_list(scope: Scope, column: str, type_list: Names | None = None, mostly: Share = 1) -> Finding:
    actual = scope.column(column).type
    wanted = {
        re.sub(r"(type|dtype|\d*_?)([(\[].*)?$", "", name.lower().replace(" ", "_"))
        for name in type_list or ()
    }
    if wanted and wanted.isdisjoint(" ".join(TYPE_NAMES.values()).split()):
        raise ExpectationError(f"it names no known type. The column is {actual}.")
    if actual == types.INTEGER and any(
        re.fullmatch(r"decimal\(38, ?0\)", name.lower()) for name in type_list or ()
    ):
        wanted.add("integer")  # Snowflake's name for one
    family = "decimal" if actual.startswith("decimal") else actual
    success = not wanted or actual == types.NULL or not wanted.isdisjoint(TYPE_NAMES[family].split())
    return Finding(success, {"observed_value": actual})


@register("expect_column_type_to_be", mostly=1)
@register("expect_column_values_to_be_of_type")
def type_is(scope: Scope, column: str, type_: str, mostly: Share = 1) -> Finding:
    return type_in_list(scope, column, [type_])


def users_query(scope: Scope, query: str) -> str:
    """A suite's query in the warehouse's dialect. Braces are read as str.format reads them."""
    text = re.sub(
        r"\{batch\}|\{\{|\}\}", lambda found: BATCH if found[0] == "{batch}" else found[0][0], query
    )
    return scope.subject.translate(text, {BATCH: scope.subject.select})


def no_rows(scope: Scope, select: str) -> Check:
    (count,) = yield f"({select}) AS found", ["COUNT(*)"]
    finding = Finding(not count, {"observed_value": count}, failing=select)
    if count and scope.samples:
        rows = scope.warehouse.arrow(f"SELECT * FROM ({select}) AS found LIMIT {scope.samples}")
        names = [name for name in rows.column_names if not name.startswith(PREFIX)]
        records = [{name: row[name] for name in names} for row in rows.to_pylist()]
        finding.result["details"] = {"unexpected_rows": records}
        finding.sample = Grid(names, [list(record.values()) for record in records])
    return finding


@register(QUERY)
def unexpected_rows(scope: Scope, unexpected_rows_query: str) -> Check:
    return no_rows(scope, users_query(scope, unexpected_rows_query))


@register("expect_query_results_to_match_comparison")
def same_results(
    scope: Scope, base_query: str, comparison_data_source_name: str, comparison_query: str, mostly: Share = 1
) -> Check:
    if base_query.split() == comparison_query.split():
        raise ExpectationError("both queries run in this warehouse, so one query would always match itself.")
    scope.notes.append("Both queries ran in this warehouse.")
    sides = []
    for side, query in enumerate((base_query, comparison_query)):
        select = users_query(scope, query)
        names = [name for name in scope.warehouse.describe(select) if not name.lower().startswith(PREFIX)]
        fields = ", ".join(f"{scope.dialect.name(name)} AS c{at}" for at, name in enumerate(names))
        sides.append((len(names), f"SELECT {fields}, {1 - side} AS a, {side} AS b FROM ({select}) AS side"))
    (width, base), (other_width, comparison) = sides
    if width != other_width:
        raise ExpectationError(f"its queries give {width} and {other_width} columns.")
    values = ", ".join(f"c{at}" for at in range(width))
    both = f"({base} UNION ALL {comparison}) AS both_sides"
    tallies = f"SELECT {values}, SUM(a) AS a, SUM(b) AS b FROM {both} GROUP BY {values}"
    total, matched = yield f"({tallies}) AS tallies", ["GREATEST(SUM(a), SUM(b))", "SUM(LEAST(a, b))"]
    total, matched = int(total or 0), int(matched or 0)
    percent = (1 - matched / total) * 100 if total else 0.0
    result = {"unexpected_count": total - matched, "unexpected_percent": percent}
    return Finding(
        100 - percent >= mostly * 100, result, f"SELECT * FROM ({tallies}) AS tallies WHERE a <> b"
    )
