"""Which file holds the newest row of a key."""

from collections.abc import Sequence

from kit.engines.base import Shape
from kit.engines.catalog import Catalog, side_table
from kit.values import types
from kit.values.names import FILE


def key_holders(
    catalog: Catalog, table: str, rows: str, has: Shape, key: Sequence[str]
) -> list[tuple[str, str]]:
    """Each file of `rows` that has a key whose newest row is another file's, with that file.
    A row in quarantine is newer than the stored one."""
    sql, file = catalog.warehouse.dialect, catalog.warehouse.dialect.name(FILE)
    held = catalog.stored(side_table("held", table))
    entries = [*([held] if held and held.rows else ()), catalog.entry(table)]
    common, joins = {name: has[name] for name in (*key, FILE)}, ""
    for entry in entries:
        common = {name: types.wider(entry.shape.get(name, types.NULL), t)[-1] for name, t in common.items()}
    for at, entry in enumerate(entries):
        same = " AND ".join(f"n.{sql.name(name)} = o{at}.{sql.name(name)}" for name in key)
        joins += f" LEFT JOIN ({catalog.select(entry.name, common)}) AS o{at} ON {same}"
    holder = f"COALESCE(o0.{file}, o{len(entries) - 1}.{file})"
    return catalog.warehouse.rows(
        f"SELECT DISTINCT n.{file}, {holder} FROM ({sql.project(f'{rows} AS r', has, common)}) AS n{joins} "
        f"WHERE n.{file} <> {holder} ORDER BY 1, 2"
    )
