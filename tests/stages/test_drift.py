"""A column that vanishes from a source is a schema change, and stops the load if it is read."""

import pytest

import kit


def test_a_field_that_every_row_had_stops_the_load_only_while_it_is_read(project):
    project.load("raw.t", [{"id": 1, "a": 1, "b": 1, "rare": 1}, {"id": 2, "a": 2, "b": 2}], key="id")
    stage = kit.stage("staging/t")
    stage.write("staging.t", stage.table("raw.t").select("id", "a", "rare"))
    stage.publish()

    with pytest.raises(kit.GateError, match="b is no longer sent"):
        project.load("raw.t", [{"id": 3, "a": 3}], mode="append", on_schema_change="fail")
    assert project.load("raw.t", [{"id": 3, "a": 3}], mode="append").schema_changes == ["b is no longer sent"]
    assert project.load("raw.t", [], mode="append").schema_changes == []
    with pytest.raises(kit.GateError, match=r"no longer has a, which is read by staging\.t"):
        project.load("raw.t", [{"id": 4}], mode="append")

    accepted = project.load("raw.t", [{"id": 4}], mode="append", on_schema_change="evolve")
    assert accepted.schema_changes == ["a is no longer sent"]
    assert project.load("raw.t", [{"id": 5}], mode="append").schema_changes == []


def test_a_files_column_vanishes_even_if_some_rows_had_no_value(local):
    local.write("in/a.csv", "id,note\n1,x\n2,\n")
    local.load("raw.t", kit.files("in/*"))
    stage = kit.stage("staging/v")
    stage.view("staging.v", stage.table("raw.t").select("note"))
    stage.publish()
    local.write("in/b.csv", "id\n3\n")

    with pytest.raises(kit.GateError, match=r"no longer has note, which is read by staging\.v"):
        local.load("raw.t", kit.files("in/*"))
