"""The narrowest type that holds a column's values, asked of the values themselves."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kit.engines.dialect import Dialect
from kit.values import types

Rows = Callable[[str], list[tuple[Any, ...]]]


class Values(NamedTuple):
    """Some of a column's values, all of one type."""

    relation: str  # it can follow FROM
    sql: str
    type: str


def narrowest(rows: Rows, sql: Dialect, columns: Mapping[str, Sequence[Values]]) -> dict[str, str]:
    """For each column, the first type that all its values fit exactly. With only nulls, it is the first given."""
    candidates = {name: types.wider(*(one.type for one in held)) for name, held in columns.items()}
    asked = [
        (one, to)
        for name, held in columns.items()
        for one in held
        for to in (one.type, *candidates[name][:-1])
    ]
    fitting = count_fitting(rows, sql, asked)

    def choose(name: str) -> str:
        filled = [one for one in columns[name] if fitting[one, one.type]]
        if len({one.type for one in filled}) < 2:
            return (filled or columns[name])[0].type
        *exact, last = candidates[name]
        return next(
            (to for to in exact if all(fitting[one, to] == fitting[one, one.type] for one in filled)), last
        )

    return {name: choose(name) for name in columns}


def count_fitting(
    rows: Rows, sql: Dialect, asked: Iterable[tuple[Values, str]]
) -> dict[tuple[Values, str], int]:
    """How many of these values are exactly the same in each type. It takes one query for each relation."""
    probes: dict[str, dict[tuple[Values, str], str]] = {}
    for values, to in asked:
        count = f"COUNT(CASE WHEN {_fits(sql, values, to)} THEN {values.sql} END)"
        probes.setdefault(values.relation, {})[values, to] = count
    counts: dict[tuple[Values, str], int] = {}
    for relation, wanted in probes.items():
        [row] = rows(f"SELECT {', '.join(wanted.values())} FROM {relation}")
        counts |= zip(wanted, row, strict=True)
    return counts


def _fits(sql: Dialect, values: Values, to: str) -> str:
    if values.type == to:
        return "TRUE"
    if to in (types.NULL, types.BINARY):
        return "FALSE"
    if types.is_number(values.type) and types.is_number(to):
        return sql.fits(values.sql, values.type, to)
    back = sql.convert(_try_convert(sql, values, to), to, values.type)
    return sql.same(back, values.sql, values.type)


def exactly_as(sql: Dialect, values: Values, to: str) -> str:
    """Each value in a narrower type, or null where it does not fit."""
    return f"CASE WHEN {_fits(sql, values, to)} THEN {_try_convert(sql, values, to)} END"


def _try_convert(sql: Dialect, values: Values, to: str) -> str:
    text = sql.convert(values.sql, values.type, types.TEXT)
    return sql.convert(text, types.TEXT, to) if to in (types.NULL, types.TEXT) else sql.try_cast(text, to)
