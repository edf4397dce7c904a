"""A spooled cursor column as times or numbers, by the rules that `points` has for an API's values."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kit.engines.duckdb.dialect import read_parquet
from kit.sources.base import DELETED, Extract
from kit.sources.cursor import points
from kit.sources.naming import own
from kit.sources.widening import SQL, local_rows
from kit.values import types
from kit.values.names import ORDER
from kit.values.times import EPOCH
from kit.values.types import Column

TIMES = (types.DATE, types.TIMESTAMP, types.INSTANT)
_NO_TIME = "(0000-00-00.*|-?infinity|)"  # these count as null
_OBJECT_ID = "[0-9a-f]{24}"  # its first four bytes are the second at which it was made


def order_by(
    extract: Extract,
    column: Column,
    format: str | None,
    folder: Path,
    copy: bool,
    parse: Callable[[Any, str | None], points.Point] = points.point,
) -> tuple[str, list[str]]:
    """Set `extract.order` to the column, or to a typed copy where it does not sort as it stands or `copy`
    is set. Gives that type, and the values that could not be read, which count as null."""
    name, unreadable = SQL.name(column.name), list[str]()
    if column.type in TIMES:
        value, type_ = SQL.convert(name, column.type, types.INSTANT), types.INSTANT
    elif column.type == types.NULL or (types.is_number(column.type) and not format):
        value, type_ = name, column.type
    elif types.is_number(column.type) and points.is_epoch(format):
        per_second = points.spell(EPOCH + timedelta(seconds=1), format)
        microseconds = f"CAST(floor(CAST({name} AS DECIMAL(30, 6)) * 1000000 / {per_second}) AS BIGINT)"
        value, type_ = f"CAST(make_timestamp({microseconds}) AS TIMESTAMPTZ)", types.INSTANT
    else:
        value, type_, unreadable = _from_text(extract, f"CAST({name} AS VARCHAR)", format, folder, parse)
    extract.order = extract.cursor = column.name
    if copy or type_ != column.type:
        extract.select = f"SELECT *, CAST({value} AS {SQL.type(type_)}) AS {ORDER} FROM ({extract.select})"
        extract.columns, extract.order = [*extract.columns, Column(ORDER, type_, own(ORDER))], ORDER
    return type_, unreadable


def _from_text(
    extract: Extract, text: str, format: str | None, folder: Path, parse: Callable[[Any, str | None], Any]
) -> tuple[str, str, list[str]]:
    """DuckDB reads ISO times and ObjectIds, for speed. Each other distinct value goes through `parse`."""
    quick = "NULL"
    if points.is_epoch(format) or points.sorts_as_text(format):
        quick = (
            f"CASE WHEN {text} SIMILAR TO '{_OBJECT_ID}' THEN to_timestamp(CAST('0x' || left({text}, 8) AS BIGINT)) "
            rf"WHEN {text} SIMILAR TO '\d{{4}}-\d\d-\d\d.*' THEN TRY_CAST({text} AS TIMESTAMPTZ) END"
        )
    rest = local_rows(
        folder,
        f"SELECT DISTINCT CASE WHEN {quick} IS NULL THEN {text} END FROM ({extract.select}) "
        f"WHERE {text} NOT SIMILAR TO '{_NO_TIME}' ORDER BY 1",
    )
    written, parsed = [one for (one,) in rest if one is not None], {}
    for one in written:
        with suppress(ValueError):
            parsed[one] = parse(one, format)
    times = {one: point for one, point in parsed.items() if isinstance(point, datetime)}
    if times or len(written) < len(rest) or not parsed:
        parsed, type_ = times, types.INSTANT
    else:
        whole = all(isinstance(point, int) and abs(point) < 2**63 for point in parsed.values())
        quick, type_ = "NULL", types.INTEGER if whole else types.decimal(types.MAX_DIGITS, 9)
    unreadable = [one for one in written if one not in parsed]
    if not parsed:
        return quick, type_, unreadable
    file = folder / "cursor.parquet"
    pq.write_table(pa.table({"kit_text": list(parsed), "kit_point": list(map(str, parsed.values()))}), file)
    found = (
        f"SELECT TRY_CAST(kit_point AS {SQL.type(type_)}) FROM {read_parquet([file])} WHERE kit_text = {text}"
    )
    return f"COALESCE({quick}, ({found}))", type_, unreadable


def mark_deleted(extract: Extract, condition: str) -> None:
    """Make tombstones of the rows that meet a condition in DuckDB's SQL."""
    extract.select = f"SELECT *, {condition} AS {DELETED} FROM ({extract.select})"
    extract.columns = [*extract.columns, Column(DELETED, types.BOOLEAN, own(DELETED))]
