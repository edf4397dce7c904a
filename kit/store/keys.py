"""Keys of incoming rows: joining on them, and finding nulls and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass

from kit.engines.base import Shape, Warehouse
from kit.engines.dialect import Dialect
from kit.values import types


@dataclass(frozen=True)
class KeyCount:
    rows: int
    null: int = 0  # rows with a null in their key
    repeated: int = 0  # rows beyond the first of their key

    @property
    def sound(self) -> bool:
        return not (self.null or self.repeated)


def equal(sql: Dialect, columns: Sequence[str], left: str, right: str, operator: str = "=") -> str:
    return " AND ".join(f"{left}.{sql.name(name)} {operator} {right}.{sql.name(name)}" for name in columns)


def with_keys(sql: Dialect, old: str, keys: str, columns: Sequence[str]) -> str:
    """A SELECT of the rows of `old`, once for each row of `keys` that equals them in `columns`."""
    if columns[1:]:  # DuckDB narrows a scan far better by one column than by several
        first = sql.name(columns[0])
        old = f"(SELECT * FROM {old} AS o WHERE {first} IN (SELECT {first} FROM {keys} AS n))"
    return f"SELECT o.* FROM {old} AS o JOIN {keys} AS n ON {equal(sql, columns, 'o', 'n')}"


def differs(sql: Dialect, pairs: Sequence[tuple[str, str, str]]) -> str:
    """True where any (left, right, type) differ. JSON, which is dear, is compared last."""
    plain = " AND ".join(sql.same(*pair) for pair in pairs if pair[2] != types.JSON) or "TRUE"
    nested = "".join(f" WHEN NOT ({sql.same(*pair)}) THEN TRUE" for pair in pairs if pair[2] == types.JSON)
    return f"CASE WHEN NOT ({plain}) THEN TRUE{nested} ELSE FALSE END" if nested else f"NOT ({plain})"


def any_null(sql: Dialect, key: Sequence[str], shape: Shape) -> str:
    """NaN counts too: it is how pandas spells a missing number."""
    tests = [f"{sql.name(name)} IS NULL" for name in key]
    tests += [
        f"{sql.name(name)} = {sql.literal(float('nan'))}" for name in key if shape[name] == types.DOUBLE
    ]
    return f"({' OR '.join(tests)})"


def count_keys(warehouse: Warehouse, rows: str, key: Sequence[str], shape: Shape) -> KeyCount:
    sql = warehouse.dialect
    if not key:
        return KeyCount(warehouse.value(f"SELECT COUNT(*) FROM {rows} AS counted"))
    integers = all(shape[name] == types.INTEGER for name in key)
    if integers and (count := warehouse.count_if_unique(rows, *key)):
        return KeyCount(count)
    [counts] = warehouse.rows(key_counts(sql, rows, key, shape))
    return KeyCount(*(int(count or 0) for count in counts))


def key_counts(sql: Dialect, rows: str, key: Sequence[str], shape: Shape) -> str:
    """A SELECT of a KeyCount's fields."""
    null = any_null(sql, key, shape)
    return (
        f"SELECT SUM(kit_n) AS kit_rows, SUM(CASE WHEN {null} THEN kit_n END) AS kit_null, "
        f"SUM(CASE WHEN NOT {null} THEN kit_n - 1 END) AS kit_repeated "
        f"FROM (SELECT {sql.names(key)}, COUNT(*) AS kit_n FROM {rows} AS counted GROUP BY {sql.names(key)}) AS k"
    )


def describe_fault(
    warehouse: Warehouse, rows: str, key: Sequence[str], count: KeyCount, within: Sequence[str] = ()
) -> str:
    """What is wrong with a key. The first line holds no row values."""
    sql = warehouse.dialect
    if count.null:
        [filled] = warehouse.rows(
            f"SELECT {', '.join(f'COUNT({sql.name(k)})' for k in key)} FROM {rows} AS k"
        )
        empty = ", ".join(name for name, values in zip(key, filled, strict=True) if values < count.rows)
        empty = empty or ", ".join(key) + " (as NaN)"
        return f"{count.null:,} of {count.rows:,} rows have a null in the key column {empty}."
    examples = warehouse.rows(
        f"SELECT {sql.names(key)} FROM {rows} AS k "
        f"GROUP BY {sql.names(within or key)} HAVING COUNT(*) > 1 ORDER BY 1 LIMIT 5"
    )
    shown = "; ".join(", ".join(map(str, example)) for example in examples)
    return f"{count.repeated:,} of {count.rows:,} rows repeat a key ({', '.join(key)}).\nFor example: {shown}"


def without(sql: Dialect, rows: str, others: str, key: Sequence[str]) -> str:
    """The relation of `rows` whose key is not in `others`."""
    return (
        f"(SELECT r.* FROM {rows} AS r LEFT JOIN {others} AS x ON {equal(sql, key, 'r', 'x')} "
        f"WHERE x.{sql.name(key[0])} IS NULL)"
    )
