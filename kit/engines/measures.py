"""Where the gates' SQL differs between DuckDB and Snowflake."""

from collections.abc import Sequence

from kit.engines.base import Warehouse
from kit.engines.dialect import Dialect

SHORT_LIST = 12
SORTED_HASHES = 1_000_000  # from this many rows, sorting hashes repays the import of NumPy


def count(where: str) -> str:
    """Snowflake has no FILTER clause, and its COUNT_IF gives null for none."""
    return "COUNT(*)" if where == "TRUE" else f"COALESCE(COUNT_IF({where}), 0)"


def without_nan(dialect: Dialect, double: str) -> str:
    """Over Parquet, whose statistics leave NaN out, DuckDB takes `= 'nan'` for false."""
    if dialect.engine == "duckdb":
        return f"CASE WHEN isnan({double}) THEN NULL ELSE {double} END"
    return f"NULLIF({double}, {dialect.literal(float('nan'))})"


def among_texts(dialect: Dialect, text: str, literals: Sequence[str]) -> str:
    """On DuckDB a list is searched once for each word of a dictionary, and IN once for each row."""
    if dialect.engine == "duckdb" and len(literals) <= SHORT_LIST:
        return f"list_contains([{', '.join(literals)}], {text})"
    return f"{text} IN ({', '.join(literals)})"


def among_rows(dialect: Dialect, value: str, rows: str, nulls: bool = False) -> str:
    """True at least where a SELECT has the same value. With `nulls`, null counts as a value."""
    if nulls and dialect.engine == "snowflake":  # it takes no subquery under OR, but null has a hash
        value, nulls = f"HASH({value})", False
    return f"{value} IN (SELECT {value} FROM ({rows}) AS added)" + f" OR {value} IS NULL" * nulls


def plainly_unique(warehouse: Warehouse, values: str, integers: bool, rows: int = 0) -> bool:
    """Whether DuckDB can show without a hash table that a SELECT of `v` has no repeats: its values ascend
    as they are stored, or they are integers close enough together for a bitmap, or their hashes differ."""
    if warehouse.dialect.engine != "duckdb":
        return False
    paired = f"SELECT v, LAG(v) OVER () AS before FROM ({values})"
    # Each ascending run starts with one such row, also where the engine starts afresh on a UNION's part.
    if len(warehouse.rows(f"SELECT 1 FROM ({paired}) WHERE COALESCE(v <= before, TRUE) LIMIT 2")) < 2:
        return True
    if integers and warehouse.count_if_unique(f"({values})", "v") is not None:
        return True
    if rows < SORTED_HASHES:
        return False
    import numpy as np

    batches = warehouse.batches(f"SELECT hash(v) FROM ({values})")
    hashes = np.concatenate([np.empty(0, np.uint64), *(batch[0].to_numpy() for batch in batches)])
    hashes.sort()
    return not (hashes[1:] == hashes[:-1]).any()


def search(dialect: Dialect, text: str, pattern: str) -> str:
    """True where a pattern matches anywhere. Snowflake's REGEXP_LIKE anchors both ends."""
    if dialect.engine == "snowflake":
        return f"REGEXP_LIKE({text}, {dialect.string(f'.*({pattern}).*')}, 's')"
    return f"regexp_matches({text}, {dialect.string(pattern)})"


def quantiles(dialect: Dialect, number: str, shares: Sequence[float], method: str) -> list[str]:
    """An aggregate for each share, by the method DISC (a value of the column) or CONT (interpolated)."""
    listed = [f"{share:.10f}" for share in shares]
    if dialect.engine == "snowflake":
        return [f"PERCENTILE_{method}({share}) WITHIN GROUP (ORDER BY {number})" for share in listed]
    # DuckDB computes a repeated aggregate once, so the column is held in memory once.
    return [f"QUANTILE_{method}({number}, [{', '.join(listed)}])[{at + 1}]" for at in range(len(listed))]


def previous(dialect: Dialect, value: str, order: Sequence[str]) -> str:
    """The value in the row before. Snowflake's LAG needs an ORDER BY, even where there is no order."""
    terms = ", ".join(order) or ("NULL" if dialect.engine == "snowflake" else "")
    return f"LAG({value}) OVER ({f'ORDER BY {terms}' if terms else ''})"
