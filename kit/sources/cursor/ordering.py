"""The kit's own typed copy of a cursor field, for a field that does not sort as it stands."""

from kit.sources.base import Extract
from kit.sources.naming import own
from kit.sources.widening import SQL
from kit.values.names import ORDER
from kit.values.types import Column


def text_as_instant(name: str) -> str:
    """DuckDB's SQL for ISO text as an instant, and null for other text."""
    return rf"CASE WHEN {name} SIMILAR TO '\d{{4}}-\d\d-\d\d.*' THEN TRY_CAST({name} AS TIMESTAMPTZ) END"


def order_by(extract: Extract, value: str, type_: str) -> None:
    """Order the extract by `value`, an expression over its columns."""
    extract.select = f"SELECT *, CAST({value} AS {SQL.type(type_)}) AS {ORDER} FROM ({extract.select})"
    extract.columns = [*extract.columns, Column(ORDER, type_, own(ORDER))]
    extract.order = ORDER
