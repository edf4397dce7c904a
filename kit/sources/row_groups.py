"""Arrow tables of any size and any columns, gathered into row groups that DuckDB takes in quickly."""

from collections.abc import Callable

import pyarrow as pa

from kit.engines.duckdb.warehouse import ROW_GROUP

MAX_BYTES = 32 * 2**20
MAX_CELLS = 2**22  # a column that most records lack still takes room in each row


class RowGroups:
    """DuckDB stores a whole row group as it comes. A shorter one it first copies together with others."""

    def __init__(self, write: Callable[[pa.Table], None]) -> None:
        self._write = write
        self._waiting: list[pa.Table] = []
        self._columns: set[str] = set()
        self._rows = self._bytes = 0

    def add(self, table: pa.Table) -> int:
        """Gives the table's size in bytes."""
        size, count = table.nbytes, len(table)
        if (self._rows + len(table)) * len(self._columns.union(table.column_names)) > MAX_CELLS:
            self.flush()
        while self._rows + len(table) > ROW_GROUP:
            room = ROW_GROUP - self._rows
            self._waiting.append(table.slice(0, room))
            self.flush()
            table = table.slice(room)
        self._waiting.append(table)
        self._columns.update(table.column_names)
        self._rows, self._bytes = self._rows + len(table), self._bytes + size * len(table) // max(count, 1)
        if self._bytes > MAX_BYTES:
            self.flush()
        return size

    def flush(self) -> None:
        if self._waiting:
            self._write(pa.concat_tables(self._waiting, promote_options="default"))
        self._waiting, self._columns, self._rows, self._bytes = [], set(), 0, 0
