"""The draft that a scheduled run's gate refused, kept in `_kit` so that nobody has to fetch it again."""

from kit.engines.base import Warehouse
from kit.engines.catalog import side_table
from kit.store.draft import Draft


def keep(warehouse: Warehouse, draft: Draft) -> None:
    """It stays until the table's next publish, or its next rejected draft."""
    sql = warehouse.dialect
    with warehouse.hold(write=True):
        warehouse.create_schema("_kit")
        warehouse.rows(
            f"CREATE OR REPLACE TABLE {sql.table(side_table('rejected', draft.table))} AS "
            f"SELECT {sql.names(draft.shape)} FROM {draft.rows} AS rejected"
        )
