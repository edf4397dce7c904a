"""The draft that a scheduled run's gate refused, kept in `_kit` so that nobody has to fetch it again."""

from kit.engines.base import Warehouse
from kit.engines.catalog import side_table
from kit.store.draft import Draft


def keep(warehouse: Warehouse, draft: Draft) -> None:
    """It stays until the table's next publish, or its next rejected draft."""
    sql, table = warehouse.dialect, side_table("rejected", draft.table)
    with warehouse.hold(write=True), warehouse.together():
        warehouse.drop(table)
        warehouse.reshape(table, None, draft.shape)
        warehouse.protect_copies(draft.table)  # before any row is in it
        listed = sql.names(draft.shape)
        warehouse.rows(
            f"INSERT INTO {sql.table(table)} ({listed}) SELECT {listed} FROM {draft.rows} AS rejected"
        )
