import pyarrow as pa

from kit.sources import row_groups


def test_tables_of_any_size_and_columns_become_whole_row_groups_in_order(monkeypatch):
    monkeypatch.setattr(row_groups, "ROW_GROUP", 4)
    written = []
    groups = row_groups.RowGroups(lambda table: written.append(table.to_pydict()))
    groups.add(pa.table({"n": [0, 1, 2]}))
    groups.add(pa.table({"n": range(3, 10), "late": list("abcdefg")}))
    groups.flush()

    assert [group["n"] for group in written] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [value for group in written for value in group["late"]] == [None] * 3 + list("abcdefg")
