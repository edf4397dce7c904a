import pytest

import kit


def test_a_table_is_made_transient_and_follows_its_clustering_key(local, snowflake_target):
    local.configure(targets={"dev": snowflake_target()})

    def load(rows, **options):
        local.load("raw.t", rows, **options)
        shown = kit.connect().warehouse.show_one("TABLE", "raw.t")
        return shown["kind"], shown["cluster_by"] or ""

    rows = [{"id": 1, "day": 2}]
    assert load([], transient=True, cluster_by="day") == ("TRANSIENT", "")
    assert load(rows, transient=True, cluster_by="day") == ("TRANSIENT", 'LINEAR("DAY")')
    with pytest.raises(kit.ConfigError, match="Did you mean day"):
        load(rows, cluster_by="days")
    assert load(rows) == ("TRANSIENT", "")
    assert kit.connect().catalog().stored("raw.t").transient

    stage = kit.stage(kit.connect().catalog().stored("raw.t").owner)
    stage.load("raw.t", rows)
    assert [notice.message[:15] for notice in stage.publish().notices] == ["stays transient"]
