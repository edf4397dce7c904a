"""A connection fetches only the entries that are new, and never keeps one that is void."""

import kit


def test_an_open_connection_follows_commits_drops_and_clones(project):
    project.configure(targets={"other": {"engine": "duckdb"}})
    for table in ("raw.a", "raw.b"):
        project.load(table, [{"id": 1}])
    dev, other = kit.connect(), kit.connect("other")

    for table in ("raw.a", "raw.b"):
        project.cli("clone", "dev", "other", "--tables", table, "--yes")
        assert other.tables() == [table]

    unchanged = dev.catalog().entries["raw.b"]
    project.load("raw.a", [{"id": 1}, {"id": 2}])
    assert dev.catalog().entries["raw.a"].rows == 2 and dev.catalog().entries["raw.b"] is unchanged

    project.cli("drop", "raw.a", "--yes")
    project.load("raw.c", [{"id": 1}])
    assert dev.tables() == ["raw.b", "raw.c"]
