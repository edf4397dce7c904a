"""Comparing two targets. Each engine sums its rows into buckets, and only buckets that differ are fetched."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from kit.display.blocks import Block, Grid, Shown
from kit.engines.base import Shape, Warehouse, physical
from kit.engines.catalog import Catalog, own_columns
from kit.engines.entries import HistoryEntry
from kit.project.errors import ConfigError, WarehouseError, nearest
from kit.project.secrets import MASK
from kit.query.personal import Marks
from kit.sources.frames import transfer
from kit.stages.connection import Connection
from kit.store.delta import unkeyed_delta
from kit.store.keys import count_keys, describe_fault, equal
from kit.store.work import scratch_warehouse
from kit.values import types
from kit.values.names import table_name

EXAMPLES = 10
VERSION = "_kit_version"  # a version's place among its key's, where the clock stamped the periods
_HASHABLE = (types.TEXT, types.INTEGER, types.BOOLEAN, types.DATE, types.TIMESTAMP, types.INSTANT)
_CLOCK_STAMPED = ("valid_from", "valid_to")


@dataclass
class TableDiff:
    table: str
    schema: list[str] = field(default_factory=list)
    only_a: int = 0
    only_b: int = 0
    changed: int = 0
    columns: dict[str, int] = field(default_factory=dict)  # how many rows differ in each
    examples: list[tuple[str, str]] = field(default_factory=list)  # a key, and how it differs

    @property
    def same(self) -> bool:
        return not (self.schema or self.only_a or self.only_b or self.changed)


@dataclass(repr=False)
class Diff(Shown):
    a: str
    b: str
    tables: list[TableDiff]

    @property
    def same(self) -> bool:
        return all(table.same for table in self.tables)

    def blocks(self) -> Iterator[Block]:
        differing = [table for table in self.tables if not table.same]
        verdict = f"{len(differing)} differ" if differing else "no difference"
        yield f"Compared {len(self.tables)} tables and views of {self.a} and {self.b}: {verdict}."
        for table in differing:
            counts = {
                f"only in {self.a}": table.only_a,
                f"only in {self.b}": table.only_b,
                "changed": table.changed,
            }
            yield f"\n{table.table}: " + "; ".join(
                [*table.schema, *(f"{n:,} {how}" for how, n in counts.items() if n)]
            )
            if table.columns:
                yield "  Columns: " + ", ".join(f"{name} ({rows:,})" for name, rows in table.columns.items())
            if table.examples:
                yield Grid(["key", "difference"], table.examples)


def diff(a: Connection, b: Connection, name: str | None = None, key: Sequence[str] = ()) -> Diff:
    if key and name is None:
        raise ConfigError("--key is for one table.", next_step="Name the table after the two targets.")
    with a.warehouse.hold(), b.warehouse.hold():  # opening a DuckDB file takes longer with each table in it
        catalogs = a.catalog(), b.catalog()
        tables = list(catalogs[0].tables() | catalogs[1].tables())
        if name is not None:
            if (table := table_name(name, a.project.layers)) not in tables:
                raise catalogs[0].no_such(table, *tables)
            tables = [table]
        with closing(scratch_warehouse(a.project, a.warehouse.folder)) as local, local.hold():
            return Diff(
                a.target.name, b.target.name, [_compare(table, catalogs, local, key) for table in tables]
            )


def _compare(
    table: str, catalogs: tuple[Catalog, Catalog], local: Warehouse, given: Sequence[str]
) -> TableDiff:
    names = [catalog.warehouse.target.name for catalog in catalogs]
    for name, other in zip(names, reversed(catalogs), strict=True):
        if table not in other.entries:
            return TableDiff(table, [f"only in {name}"])
    entries = [catalog.entry(table) for catalog in catalogs]
    a, b = (physical(own_columns(entry.shape)) for entry in entries)
    found = TableDiff(table)
    for column in (column for column in a | b if a.get(column) != b.get(column)):
        found.schema.append(
            f"{column} is {a.get(column, 'missing')} in {names[0]}, {b.get(column, 'missing')} in {names[1]}"
        )
    clocked = any(_is_clocked(catalog, table, set()) for catalog in catalogs)
    common = [name for name in a if name in b and not (clocked and name in _CLOCK_STAMPED)]
    key = list(entries[0].key) if entries[0].key == entries[1].key else []
    if clocked and key and all(entry.kind == "history" for entry in entries):
        key[-1] = VERSION
    key = key if set(key) <= {*common, VERSION} else []
    if given:
        key = list(given)
        for catalog in catalogs:
            _refuse_unsound_key(catalog, table, key, common)
    shape = {
        name: types.JSON if a.get(name) == b.get(name) == types.JSON else types.TEXT
        for name in (*key, *common)
    }
    shape = shape or {VERSION: types.TEXT}
    large = any(entry.kind == "view" or entry.rows > 100_000 for entry in entries)
    # An engine's own hash is several times as fast as SHA1, but means nothing to another engine.
    one_engine = type(catalogs[0].warehouse) is type(catalogs[1].warehouse)
    native = [name for name in shape if a.get(name) == b.get(name) in _HASHABLE] if one_engine else None
    sides = [
        (catalog.warehouse, _hashed(catalog, table, shape, key, 65_536 if large else 4096, native))
        for catalog in catalogs
    ]
    try:
        sums = [_summary(warehouse, rows, one_engine) for warehouse, rows in sides]
    except WarehouseError as error:  # such as a view whose table lost a column
        return TableDiff(table, [f"cannot be read: {error.cause.splitlines()[0]}"])
    if buckets := ", ".join({str(bucket) for bucket, *_ in sums[0] ^ sums[1]}):
        left, right = (
            transfer(
                side,
                f"SELECT {side.dialect.names(shape)} FROM {rows} AS h WHERE kit_bucket IN ({buckets})",
                dict.fromkeys(shape, types.TEXT),
                local,
            )
            for side, rows in sides
        )
        hidden = {name for catalog in catalogs for name in Marks(catalog).hidden(table, shape)}
        _explain(found, local, left, right, shape, key, names, hidden)
    return found


def _refuse_unsound_key(catalog: Catalog, table: str, key: list[str], columns: list[str]) -> None:
    for name in (name for name in key if name not in columns):
        raise ConfigError(
            f"--key names {name}, which is no column of {table} on both targets. {nearest(name, columns)}"
        )
    warehouse, rows = catalog.warehouse, _rows(catalog, table)
    if not (count := count_keys(warehouse, rows, key, catalog.entries[table].shape)).sound:
        fault = describe_fault(warehouse, rows, key, count)
        fault = fault.partition("\n")[0] if Marks(catalog).hidden(table, key) else fault
        raise ConfigError(
            f"--key does not suit {table} on {warehouse.target.name}: {fault}",
            next_step="Give columns that tell every row apart, or leave out --key.",
        )


def _rows(catalog: Catalog, table: str) -> str:
    return catalog.warehouse.dialect.table(table) if catalog.view(table) else f"({catalog.select(table)})"


def _summary(warehouse: Warehouse, rows: str, native: bool) -> set[tuple[int, ...]]:
    sums = "COUNT(*), SUM(kit_hash)"
    sums = f"CAST(HASH({sums}) % {2**62} AS BIGINT)" if native else sums  # wide integers are slow to fetch
    return set(warehouse.rows(f"SELECT kit_bucket, {sums} FROM {rows} AS h GROUP BY kit_bucket"))


def _is_clocked(catalog: Catalog, table: str, seen: set[str]) -> bool:
    entry = catalog.entries.get(table)
    if entry is None or table in seen:
        return False
    seen.add(table)
    if isinstance(entry, HistoryEntry):
        return entry.clocked
    return any(_is_clocked(catalog, read, seen) for read in entry.reads)


def _hashed(
    catalog: Catalog, table: str, shape: Shape, key: list[str], buckets: int, native: list[str] | None
) -> str:
    """The relation of a table's values as text, with each row's hash and bucket.
    With `native` it uses the engine's own hash, and hashes those columns as they are stored."""
    sql, entry = catalog.warehouse.dialect, catalog.entries[table]
    stored = physical(entry.shape)

    def text(name: str) -> str:
        if name == VERSION:
            place = (
                f"ROW_NUMBER() OVER (PARTITION BY {sql.names(key[:-1])} ORDER BY valid_from)" if key else "1"
            )
            return f"CAST({place} AS VARCHAR)"
        return (
            sql.json_text(sql.name(name))
            if stored[name] == types.JSON
            else sql.text(sql.name(name), stored[name])
        )

    def hashed(columns: list[str]) -> str:
        if native is not None:
            return f"HASH({sql.names(copies.get(name, name) for name in columns)})"
        parts = (f"COALESCE(CAST(LENGTH({c}) AS VARCHAR) || ':' || {c}, '-')" for c in map(sql.name, columns))
        return sql.hex_number(f"LEFT(SHA1(CONCAT({', '.join(parts)})), 15)")

    copies = {name: f"_kit_stored_{number}" for number, name in enumerate(native or ())}
    fields = [f"{text(name)} AS {sql.name(name)}" for name in shape]
    fields += [f"t.{sql.name(name)} AS {sql.name(copy)}" for name, copy in copies.items()]
    texts = f"SELECT {', '.join(fields)} FROM {_rows(catalog, table)} AS t"
    # JSON text can differ where the values do not, so it must not choose the bucket.
    stable = key or [name for name, type_ in shape.items() if type_ != types.JSON]
    bucket = f"ABS({hashed(stable)} % {buckets})" if stable else "0"
    return f"(SELECT x.*, {hashed(list(shape))} AS kit_hash, {bucket} AS kit_bucket FROM ({texts}) AS x)"


def _explain(
    found: TableDiff,
    local: Warehouse,
    left: str,
    right: str,
    shape: Shape,
    key: list[str],
    names: list[str],
    hidden: set[str],
) -> None:
    sql = local.dialect
    by_value = ", ".join(
        f"{sql.json_text(sql.name(c)) if t == types.JSON else sql.name(c)} AS {sql.name(c)}"
        for c, t in shape.items()
    )
    left, right = (f"(SELECT {by_value} FROM {rows})" for rows in (left, right))
    if not key:
        delta = local.materialize(unkeyed_delta(sql, left, right, shape))
        [(only_a, only_b)] = local.rows(
            f"SELECT SUM(GREATEST(kit_new - kit_old, 0)), SUM(GREATEST(kit_old - kit_new, 0)) FROM {delta}"
        )
        found.only_a, found.only_b = int(only_a or 0), int(only_b or 0)
        shown = ", ".join(sql.string(MASK) if name in hidden else sql.name(name) for name in shape)
        rows = local.rows(
            f"SELECT concat_ws(', ', {shown}), kit_new > kit_old FROM {delta} ORDER BY 1 LIMIT {EXAMPLES}"
        )
        if found.only_a and found.only_b:  # with no key to pair rows, compare each column's values as a bag
            for name in shape:
                surplus = f"SELECT SUM(kit_new - kit_old) AS n FROM {delta} GROUP BY {sql.name(name)}"
                counts = local.rows(f"SELECT SUM(GREATEST(n, 0)), SUM(GREATEST(-n, 0)) FROM ({surplus})")
                if differing := min(counts[0]):
                    found.columns[name] = differing
        found.examples = [(row, f"only in {names[0 if in_a else 1]}") for row, in_a in rows]
        return
    first, values = sql.name(key[0]), [name for name in shape if name not in key]
    flags = ", ".join(
        f"CASE WHEN a.{sql.name(c)} IS DISTINCT FROM b.{sql.name(c)} THEN {sql.string(c)} END" for c in values
    )
    parts = {c: f"COALESCE(a.{sql.name(c)}, b.{sql.name(c)})" for c in key}
    if VERSION in parts:
        parts[VERSION] = f"concat('version ', {parts[VERSION]})"
    shown = ", ".join(sql.string(MASK) if c in hidden else part for c, part in parts.items())
    rows_ = local.materialize(
        f"SELECT concat_ws(', ', {shown}) AS id, b.{first} IS NULL AS only_a, a.{first} IS NULL AS only_b, "
        "CASE WHEN only_a OR only_b THEN [] "
        f"ELSE list_filter([{flags}]::VARCHAR[], lambda c: c IS NOT NULL) END AS changed "
        f"FROM {left} AS a FULL JOIN {right} AS b ON {equal(sql, key, 'a', 'b')} "
        "WHERE only_a OR only_b OR len(changed) > 0"
    )
    [(found.only_a, found.only_b, found.changed)] = local.rows(
        f"SELECT COUNT(*) FILTER (only_a), COUNT(*) FILTER (only_b), COUNT(*) FILTER (len(changed) > 0) FROM {rows_}"
    )
    found.columns = dict(
        local.rows(
            f"SELECT c, COUNT(*) FROM (SELECT unnest(changed) AS c FROM {rows_}) GROUP BY c ORDER BY 2 DESC, 1"
        )
    )
    for id, in_a, columns in local.rows(
        f"SELECT id, only_a, changed FROM {rows_} ORDER BY id LIMIT {EXAMPLES}"
    ):
        found.examples.append((id, ", ".join(columns) or f"only in {names[0 if in_a else 1]}"))
