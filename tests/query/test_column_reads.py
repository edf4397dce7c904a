"""However SQL names a column, a change to it reaches the table, and so does its mark as personal."""

import duckdb
import ibis
import pytest

import kit

PLANTED = "qzplant"


def people(project, word):
    rows = [
        {"id": 1, "email": f"{word}@x.org", "doc": {"mail": word, "tags": [word] * len(word), "a.b": word}},
        {"id": 2, "email": "b@x.org", "doc": {"mail": "b", "tags": []}},
    ]
    project.publish("write", "raw.people", rows, key="id")


def derive(query):
    stage = kit.stage("staging/t")
    stage.write("staging.t", stage.sql(query))
    return stage.publish()["staging.t"]


@pytest.mark.parametrize(
    ("query", "refresh"),
    [
        ("select id, coalesce(doc -> 'mail', '0')::varchar as v from raw.people", "incremental"),
        ("""select id, upper("doc" -> 'tags' ->> 0) as v from raw.people""", "incremental"),
        (
            "select id, count(distinct doc -> 'mail')::text || max(doc -> 'mail') v from raw.people group by id",
            "incremental",
        ),
        (
            "select id, list_transform([doc], lambda x: lower(x -> 'mail'))[1] as v from raw.people",
            "incremental",
        ),
        (
            "select id, list_transform((doc -> 'tags')::text[], lambda x: upper(x))[1] as v from raw.people",
            "incremental",
        ),
        ("select id, map_keys(map {p.email: 1})[1] as v from raw.people p", "incremental"),
        ("select p.id, j.value::varchar as v from raw.people p, json_each(doc) j", "incremental"),
        ("select id, lower((doc) -> 'mail') as v from raw.people", "rebuilt"),
        ("select id, email.upper() as v from raw.people", "rebuilt"),
        ("select id, trim(p.email).upper() as v from raw.people p", "rebuilt"),
        ("select email.max() as v from raw.people", "rebuilt"),
        ("select b from (select unnest({'p': id, 'q': email}), id from raw.people) t(a, b)", "rebuilt"),
        ("select id, unnest([email]) as v from raw.people", "incremental"),
        ("select id, unnest({'v': email, 'w': id}) from raw.people", "rebuilt"),
    ],
)
def test_a_change_arrives_and_a_clone_holds_no_personal_value(local, query, refresh):
    marks = {"personal": ["raw.people.email", "raw.people.doc"]}
    local.configure(targets={"copy": {"engine": "duckdb"}}, project=marks)
    for word in ("first", PLANTED):
        people(local, word)
        receipt = derive(query)
    rows = kit.connect().table("raw.people").to_pyarrow()
    with duckdb.connect() as plain:
        plain.register("given", rows)
        plain.execute(
            "CREATE SCHEMA raw; CREATE TABLE raw.people AS SELECT id, email, doc::JSON doc FROM given"
        )
        expected = plain.sql(query).fetchall()

    assert sorted(local.rows("staging.t"), key=str) == sorted(expected, key=str)
    assert PLANTED in str(expected).lower()
    assert receipt.refresh == refresh, receipt.reason
    assert local.cli("clone", "dev", "copy", "--yes")[0] == 0
    copy = kit.connect("copy")
    assert ("staging.t" in copy.tables()) == (refresh == "incremental")
    assert PLANTED not in str([copy.table(name).to_pyarrow().to_pylist() for name in copy.tables()]).lower()


def test_json_inside_a_call_and_a_key_with_a_dot_mean_the_same_on_both_engines(project):
    for word in ("ab", "abc"):
        people(project, word)
        derive(
            "select json_array_length(doc -> 'tags') as n, doc ->> 'a.b' as v from raw.people where id = 1"
        )

    assert project.rows("staging.t") == [(3, "abc")]


@pytest.mark.parametrize(
    ("query", "dialect"),
    [
        ("select email from query_table('raw.people')", "duckdb"),
        ("select * from query('select email from raw.people')", "duckdb"),
        ("select * from histogram(raw.people, email)", "duckdb"),
        ("select email from identifier('raw.people')", "snowflake"),
        ("select identifier('email') from raw.people", "snowflake"),
        ("select email from table('raw.people')", "snowflake"),
        ("select * from table(to_query('select email from raw.people'))", "snowflake"),
    ],
)
def test_a_name_in_text_is_refused(local, query, dialect):
    with pytest.raises(kit.ConfigError, match="cannot follow a table or a column that is named inside"):
        kit.connect().sql(query, dialect=dialect)


@pytest.mark.parametrize("project", ["snowflake"], indirect=True)
def test_a_table_that_is_named_with_its_database_has_its_version_and_lineage(project):
    people(project, "a")
    query = f"select email from {kit.connect().target.database}.raw.people"

    assert [derive(query).refresh for _ in range(2)] == ["rebuilt", "skipped"]
    assert "raw.people.email" in project.cli("lineage", "staging.t.email")[1]


def test_ibis_array_functions_run_and_follow_a_change(local):
    for word in ("first", "a,b"):
        people(local, word)
        stage = kit.stage("staging/t")
        table = stage.table("raw.people")
        parts = table.email.replace("@x.org", "").split(",")
        arrays = {
            "mapped": parts.map(lambda part: part.upper()),
            "kept": parts.filter(lambda part: part != "a"),
            "removed": parts.remove("b"),
            "distinct": parts.repeat(2).unique().sort(),
            "shared": parts.intersect(["b"]),
            "paired": parts.zip(parts).map(lambda pair: pair.f1 + pair.f2),
        }
        stage.write(
            "staging.t", table.select("id", **{name: a.join("|") for name, a in arrays.items()}), key="id"
        )
        receipt = stage.publish()["staging.t"]

    assert receipt.refresh == "incremental", receipt.reason
    assert local.rows("staging.t")[0] == (1, "A|B", "b", "a", "a|b", "b", "aa|bb")


@pytest.mark.parametrize("options", [{}, {"offset": "place"}, {"keep_empty": True}])
def test_a_table_that_ibis_unnests_keeps_its_lineage_and_its_definition(local, options):
    for word in ("first", "a,b"):
        people(local, word)
        stage = kit.stage("staging/t")
        table = stage.table("raw.people")
        parts = table.select("id", part=table.email.split(",")).unnest("part", **options)
        stage.write("staging.t", parts.select("id", "part"))
        receipt = stage.publish()["staging.t"]

    assert receipt.refresh == "incremental", receipt.reason
    assert local.rows("staging.t") == [(1, "a"), (1, "b@x.org"), (2, "b@x.org")]
    assert "raw.people.email" in local.cli("lineage", "staging.t.part")[1]


def test_a_parameter_of_ibis_is_given_when_fetching_and_refused_in_a_draft(local):
    people(local, "a")
    stage, wanted = kit.stage("staging/t"), ibis.param("int64")
    table = stage.table("raw.people").filter(ibis._.id == wanted)

    assert table.id.execute(params={wanted: 2}).to_list() == [2]
    with pytest.raises(kit.ConfigError, match="has no value here"):
        stage.write("staging.t", table)
