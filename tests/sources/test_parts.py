import pyarrow as pa
import pyarrow.parquet as pq

from kit.sources import parts


def test_tables_of_any_size_and_columns_become_whole_row_groups_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "ROW_GROUP", 4)
    writer = parts.PartWriter(tmp_path)
    writer.add(pa.table({"n": [0, 1, 2]}))
    writer.add(pa.table({"n": range(3, 10), "late": list("abcdefg")}))
    writer.flush()

    files = [pq.read_table(file).to_pydict() for file in writer.files]
    assert [file["n"] for file in files] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [value for file in files for value in file["late"]] == [None] * 3 + list("abcdefg")
