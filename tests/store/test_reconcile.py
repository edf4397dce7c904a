import kit
from tests.support import snowflake_if_slow


@snowflake_if_slow
def test_reconcile_finds_what_a_cursor_cannot_see_and_fixes_it(project, server):
    records = [{"id": id, "at": id, "v": "old"} for id in (1, 2, 3)]
    server.routes["/t"] = lambda request: [
        r for r in records if r["at"] >= int(request.query.get("since", 0))
    ]
    project.notebook(
        "raw/t",
        f"""import kit
stage = kit.stage()
stage.load("raw.t", kit.api("{server.url}").stream("t", key="id", cursor=kit.cursor("at", param="since")))
stage.load("raw.log", [{{"a": 1}}], mode="append")
stage.publish()""",
    )
    kit.run()
    records[:2] = [{"id": 2, "at": 2, "v": "new"}, {"id": 4, "at": 1, "v": "late"}]

    code, printed = project.cli("reconcile", "raw/t")
    assert (code, ["raw.t", "1", "1", "1"] in [line.split() for line in printed.splitlines()]) == (1, True)
    assert project.rows("raw.t", "id") == [(1,), (2,), (3,)]
    assert project.cli("reconcile", "raw/t", "--fix", "--yes")[0] == 0
    assert project.rows("raw.t", "id", "v") == [(2, "new"), (3, "old"), (4, "late")]
    assert project.rows("raw.log") == [(1,)]
