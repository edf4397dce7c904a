import kit

DOCUMENTS = ["123", "true", "[1]", 2**60 + 1, None, {"zip": "02134"}, [1, None]]


def test_json_reaches_pandas_as_it_was_stored(project):
    stage = kit.stage("raw/docs")
    rows = [{"id": n, "doc": {"v": value}} for n, value in enumerate(DOCUMENTS)]
    stage.load("raw.docs", rows, key="id")
    table = kit.pick(stage.table("raw.docs"), "id", v=("doc.v", "json")).order_by("id")

    assert table.to_pandas()["v"].tolist() == DOCUMENTS
    assert table.filter(table.id.isin([3, 4])).order_by("id").v.to_pandas().tolist() == DOCUMENTS[3:5]
