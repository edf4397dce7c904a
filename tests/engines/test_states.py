"""A large cursor is stored in chunks, and follows its table everywhere."""

import kit
from kit.sources.base import Source
from kit.sources.spool import Spool


class Growing(Source):
    """Its row tells how many names its cursor held."""

    def read(self, reading):
        names = reading.state or [f"é'\\{n}" * 9 for n in range(1000)]
        assert names[999] == "é'\\999" * 9
        spool = Spool(reading.folder)
        spool.add_records([{"names": len(names)}])
        return spool.finish(state=[*names, "one more"])


def test_a_large_cursor_is_kept_once_and_survives_rollback_clone_and_landing(project):
    project.configure(targets={"copy": {"engine": "duckdb", "keep_days": 0}})
    project.configure_target(landing="landing")

    def chunks(target=None):
        return kit.connect(target).warehouse.value("SELECT COUNT(*) FROM _kit.states")

    project.load("raw.t", Growing())
    first = chunks()
    project.load("raw.t", Growing())
    assert first > 3 and chunks() == first + 1

    assert project.cli("rollback", 2, "--yes")[0] == 0
    assert project.cli("clone", "dev", "copy")[0] == 0
    for names in range(1001, 1005):
        stage = kit.stage("raw/t", target="copy")
        assert stage.load("raw.t", Growing())["names"].to_list() == [names]
        stage.publish()
    assert chunks("copy") == first + 1

    project.load("raw.again", kit.files("landing/dev/raw.t"))
    project.load("raw.again", Growing())
    assert project.rows("raw.again") == [(1002,)]
    for table in ("raw.t", "raw.again"):
        project.cli("drop", table, "--yes")
    assert chunks() == 0
