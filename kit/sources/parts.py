"""Arrow tables of any size and any columns, written as Parquet files that DuckDB takes in quickly."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kit.warehouse.duckdb import ROW_GROUP

MAX_BYTES = 32 * 2**20
MAX_CELLS = 2**22  # a column that most records lack still takes room in each row


class PartWriter:
    """DuckDB stores a whole row group as it comes. A shorter one it first copies together with others."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, list[Path]()
        self._waiting: list[pa.Table] = []
        self._columns: set[str] = set()
        self._rows = self._bytes = 0

    def add(self, table: pa.Table) -> None:
        if (self._rows + len(table)) * len(self._columns.union(table.column_names)) > MAX_CELLS:
            self.flush()
        while self._rows + len(table) > ROW_GROUP:
            room = ROW_GROUP - self._rows
            self._waiting.append(table.slice(0, room))
            self.flush()
            table = table.slice(room)
        self._waiting.append(table)
        self._columns.update(table.column_names)
        self._rows, self._bytes = self._rows + len(table), self._bytes + table.nbytes
        if self._bytes > MAX_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self.files.append(self.folder / f"{len(self.files)}.parquet")
            table = pa.concat_tables(self._waiting, promote_options="default")
            pq.write_table(
                table, self.files[-1], use_dictionary=False, write_statistics=False, store_schema=False
            )
        self._waiting, self._columns, self._rows, self._bytes = [], set(), 0, 0
