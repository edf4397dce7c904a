"""A table takes its types from the rows that pass quarantine, so one held "N/A" makes no column text."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import combinations_with_replacement

from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.engines.inference import Inference, TextColumn, respelt
from kit.engines.slices import Matching, Ranges
from kit.engines.widening import Values, count_fitting, exactly_as
from kit.store.columns import Layout, lay_out, schema_changes
from kit.store.draft import Draft
from kit.store.keys import count_keys
from kit.store.pending import Pending
from kit.values import types
from kit.values.names import REASON
from kit.values.types import Column


def narrow_types(pending: Pending) -> Pending:
    """Rid the rows that passed quarantine, and their layout, of any widening that only held rows needed."""
    catalog, given = pending.catalog, pending.given
    if not (pending.held or given.replay):
        return pending
    sql, entry = catalog.warehouse.dialect, catalog.entries.get(given.table)
    stored = {column.name: column for column in entry.columns} if entry else {}
    found = _passing_types(catalog, given, pending.draft, {name: c.type for name, c in stored.items()})
    if not found:
        return pending
    numbers = {name for name, type_ in found.items() if type_ == types.NULL or types.is_number(type_)}
    marked = (c for c in given.columns if c.type == types.TEXT and c.name in numbers)
    pending = _with_plain_numbers(pending, {c.name: c.decimal for c in marked if c.decimal})
    rest, layout = pending.draft, pending.layout
    rows = f"({sql.project(f'{rest.rows} AS passed', rest.shape, rest.shape | found)})"
    widened = lay_out(catalog, given.table, rows, [Column(*item) for item in found.items()], exact=False).wide
    wide = {name: widened[name] for name in found}
    final = wide | {
        n: t for n, t in found.items() if given.exact_columns and not rest.spare and t != types.NULL
    }
    columns = tuple(Column(c.name, final.get(c.name, c.type), c.field) for c in layout.columns)
    narrowed = replace(
        rest,
        rows=f"({sql.project(f'{rows} AS narrowed', rest.shape | found, rest.shape | wide)})",
        columns=[Column(*item) for item in (rest.shape | wide).items()],
        spare=_spared_keys(catalog, rest, wide),
    )
    changes = schema_changes(stored, columns) if entry else []
    return replace(pending, draft=narrowed, layout=Layout(columns, layout.wide | wide, changes))


def _with_plain_numbers(pending: Pending, marks: Mapping[str, str]) -> Pending:
    """7,25 becomes 7.25 in these columns. It does in the held rows too, since a replay knows no mark."""
    if not marks:
        return pending
    sql, rest = pending.catalog.warehouse.dialect, pending.draft
    plain = {name: respelt(sql, sql.name(name), mark, sql.name(name)) for name, mark in marks.items()}

    def select(relation: str, names: Iterable[str]) -> str:
        listed = (f"{plain.get(name, sql.name(name))} AS {sql.name(name)}" for name in names)
        return f"SELECT {', '.join(listed)} FROM {relation} AS written"

    spare = rest.spare and f"({select(rest.spare, rest.identity)})"
    rows = f"({select(rest.rows, rest.shape)})"
    if marks.keys() & rest.key:  # 1.001 and 1001 have become one key
        pending = replace(
            pending, count=count_keys(pending.catalog.warehouse, rows, rest.identity, rest.shape)
        )
    return replace(
        pending,
        draft=replace(rest, rows=rows, spare=spare),
        incoming=replace(pending.incoming, rows=f"({select(pending.incoming.rows, rest.shape)})"),
        held_rows=select(f"({pending.held_rows})", [*rest.shape, REASON]),
    )


def _spared_keys(catalog: Catalog, rest: Draft, narrowed: Shape) -> str | None:
    """The held keys in their new types. One that does not fit has no stored row to spare."""
    sql = catalog.warehouse.dialect
    if not rest.spare or narrowed.keys().isdisjoint(rest.key):
        return rest.spare
    keys = {name: Values(rest.spare, sql.name(name), rest.shape[name]) for name in rest.identity}
    listed = (
        f"{exactly_as(sql, key, narrowed.get(name, key.type))} AS {key.sql}" for name, key in keys.items()
    )
    return f"(SELECT DISTINCT {', '.join(listed)} FROM {rest.spare} AS spared)"


def _passing_types(catalog: Catalog, given: Draft, rest: Draft, stored: Shape) -> Shape:
    """The columns whose values in `rest` all fit a narrower type, with that type."""
    rows, sql, shape = catalog.warehouse.rows, catalog.warehouse.dialect, rest.shape
    # These are declared, or compared with values that are in the wide type already.
    fixed = {rest.order, *given.exact_types, *(rest.key if rest.tombstones else ())}
    if isinstance(rest.slice, Ranges | Matching):
        fixed.update([rest.slice.column] if isinstance(rest.slice, Ranges) else rest.slice.columns)
    columns = [column for column in given.columns if column.name in shape.keys() - fixed]
    passed = f"{rest.rows} AS passed"
    values = {c.name: Values(passed, sql.name(c.name), shape[c.name]) for c in columns}
    options = {c.name: some for c in columns if (some := _options(given, c, stored.get(c.name)))}
    counts = count_fitting(
        rows, sql, [(values[n], to) for n, some in options.items() for to in (shape[n], *some)]
    )
    found = {}
    for name, some in options.items():
        if fitting := [to for to in some if counts[values[name], to] == counts[values[name], shape[name]]]:
            found[name] = fitting[0]
    texts = [
        TextColumn(c.name, stored.get(c.name, types.NULL), c.name in rest.key, c.decimal)
        for c in columns
        if c.inferred and c.type == shape[c.name] == types.TEXT and c.name not in found
    ]
    Inference(rows, sql).settle(passed, texts)
    return found | {text.name: text.type for text in texts if text.type != types.TEXT}


def _options(given: Draft, column: Column, stored: str | None) -> list[str]:
    """The types that a column may have without its held values, best first."""
    came = (stored,) if given.replay and stored else column.narrower
    options = [wide for pair in combinations_with_replacement(came, 2) for wide in types.wider(*pair)]
    options.sort(key=lambda type_: (type_ == types.TEXT, type_ not in came, type_ != types.INTEGER))
    if given.collapse and column.type in (types.TEXT, types.JSON) and column.type != stored:
        options.insert(0, types.NULL)  # its only values may be in held rows
    return [type_ for type_ in dict.fromkeys(options) if type_ != column.type]
