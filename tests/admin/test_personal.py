import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import ibis
import pyarrow as pa
import pytest
from ibis import _

import kit
from kit.admin.masks import Masker
from kit.engines.entries import update
from kit.store.commit import Commit
from tests.support import expect

PLANTED = "qzplant"


def person(number, **more):
    return {"id": number, "email": f"{PLANTED}{number}@x.org", "city": "Oslo"} | more


@pytest.fixture
def marked(project, request):
    """The targets dev and copy, on one engine."""
    snowflake = project.settings["targets"]["dev"]["engine"] == "snowflake"
    copy = request.getfixturevalue("snowflake_target")() if snowflake else {"engine": "duckdb"}
    project.configure(targets={"copy": copy}, project={"personal": ["raw.people.email"]})
    return project


def mark(local, *columns):
    local.configure(targets={"copy": {"engine": "duckdb"}}, project={"personal": list(columns)})


def dump(target):
    """Every value of every table and view, the kit's own too."""
    warehouse = kit.connect(target).warehouse
    with warehouse.hold():
        tables = {name: f"SELECT * FROM {warehouse.dialect.table(name)}" for name in warehouse.shapes()}
        return {name: str(warehouse.rows(select)) for name, select in tables.items()}


def leaks(target="copy"):
    return [name for name, text in dump(target).items() if PLANTED in text.lower()]


def files_that_leak(project):
    files = (file for file in project.root.rglob("*") if file.is_file() and not file.name.startswith("dev."))
    return [file.name for file in files if PLANTED.encode() in file.read_bytes()]


def derive(target="dev", day=1):
    stage = kit.stage("staging/people", target)
    picked = kit.pick(stage.table("raw.people"), "id", "email", "city", phone="profile.phone")
    people = stage.write("staging.people", picked.mutate(loud=_.email.upper()), key="id")
    stage.write("staging.cities", people.select("id", "city"), key="id")
    stage.view("staging.contacts", people.select("id", contact=_.email))
    stage.history(
        "staging.past", people.select("email", "city"), key="email", at=f"2024-01-0{day}", deletes=False
    )
    return stage.publish()


def test_a_clone_holds_no_planted_value_and_its_joins_and_next_run_work(marked):
    marked.configure(project={"personal": ["raw.people.email", "staging.people.phone"]})
    marked.suite(
        "raw.people", expect("expect_column_values_to_not_be_null", column="city", on_fail="quarantine")
    )
    rows = [person(n, profile={"phone": f"{PLANTED}-{n}", "age": 30}) for n in (1, 2, 3)]
    marked.load("raw.people", [*rows[:2], rows[2] | {"city": None}], key="id")
    derive()
    marked.load("raw.people", [rows[0] | {"email": f"{PLANTED}9@x.org"}, rows[1]], key="id", mode="merge")
    derive(day=2)
    assert {"_kit.undo__raw__people", "_kit.held__raw__people", "_kit.seen__staging__past"} < {*leaks("dev")}

    code, printed = marked.cli("clone", "dev", "copy")
    assert (code, leaks(), files_that_leak(marked)) == (0, [], [])
    assert "Masked in staging.people: email, phone, loud." in printed
    assert "Masked in staging.past: email, checksum." in printed
    emails = marked.rows("raw.people", "id", "email", target="copy")
    assert emails == marked.rows("staging.contacts", target="copy")
    assert emails[0][1] != emails[1][1]
    assert marked.rows("staging.cities", target="copy") == [(1, "Oslo"), (2, "Oslo")]
    phones = marked.rows("staging.people", "id", "phone", target="copy")

    receipt = derive("copy", day=3)
    assert receipt["staging.people"].refresh == "rebuilt"
    assert marked.rows("staging.people", "id", "phone", target="copy") == phones
    assert marked.rows("staging.people", "loud", target="copy") == sorted((e.upper(),) for _, e in emails)
    assert receipt["staging.past"].inserted == 0
    with pytest.raises(kit.ConfigError, match="past of raw"):
        kit.connect("copy").table("raw.people", as_of=1)

    assert marked.cli("clone", "dev", "copy", "--at", "2", "--yes")[0] == 0
    assert leaks() == []
    assert len(marked.rows("staging.past", target="copy")) == 2
    assert marked.rows("raw.people", "id", "email", target="copy")[1] != emails[1]  # another key


def test_values_of_earlier_queries_and_dropped_columns_are_masked_when_marked_later(local):
    local.configure_target(keep_days=0)
    local.publish("write", "raw.people", [person(1)], key="id")
    for column in ("email", "city"):
        stage = kit.stage("staging/people")
        now = stage.write("staging.now", stage.table("raw.people").select("id", contact=column), key="id")
        stage.history("staging.past", now, key="id")
        if column == "email":
            stage.write("staging.behind", now, key="id")
        stage.publish()
    local.publish("write", "raw.people", [{"id": 1, "city": "Oslo"}], key="id")
    mark(local, "raw.people.email")

    assert local.cli("clone", "dev", "copy")[0] == 0
    assert leaks() == []
    assert local.rows("staging.now", target="copy") == [(1, "Oslo")]


def test_a_clone_of_the_past_masks_what_a_column_held_then(local):
    mark(local, "raw.people.email")
    local.publish("write", "raw.people", [person(1)], key="id")
    for column in ("email", "city"):
        stage = kit.stage("staging/now")
        stage.write("staging.now", stage.table("raw.people").select("id", contact=column), key="id")
        stage.publish()
    assert (local.cli("clone", "dev", "copy", "--at", "2")[0], leaks()) == (0, [])
    assert local.rows("staging.now", target="copy") == local.rows("raw.people", "id", "email", target="copy")
    assert local.cli("clone", "dev", "copy", "--limit", "0", "--yes")[0] == 0
    assert local.rows("raw.people", target="copy") == []


def test_tables_of_lost_lineage_are_left_out_unless_named(local):
    mark(local, "raw.people.email")
    local.load("raw.people", [{"id": 1, "email": f"{PLANTED}@x.org"}], key="id")
    stage = kit.stage("staging/frames")
    people = stage.table("raw.people")
    frame = people.to_pandas()
    written = stage.write("staging.frame", frame)
    stage.write(
        "staging.joined", people.select("id").join(ibis.memtable(frame.rename(columns={"email": "e"})), "id")
    )
    stage.write("staging.after", written.select(e="email"))
    stage.view("staging.view", written)
    stage.publish()
    local.publish("write", "curated.unseen", kit.connect().table("raw.people").to_pandas())

    printed = " ".join(local.cli("clone", "dev", "copy")[1].split())
    assert "them: curated.unseen, staging.after, staging.frame, staging.joined, staging.view." in printed
    assert (kit.connect("copy").tables(), leaks()) == (["raw.people"], [])

    printed = local.cli("clone", "dev", "copy", "--tables", "staging.frame", "--yes")[1]
    assert "may hold personal values: staging.frame" in printed
    assert (kit.connect("copy").tables(), leaks()) == (["staging.frame"], [])  # by the column's name
    assert local.cli("clone", "dev", "copy", "--include", "staging.frame", "--yes")[0] == 0
    assert kit.connect("copy").tables() == ["raw.people", "staging.frame", "staging.view"]


@pytest.mark.parametrize("frame", [False, True])
def test_a_table_that_is_written_from_its_own_published_rows_stays_marked(local, frame):
    mark(local, "raw.people.email")
    local.load("raw.people", [person(1)], key="id")
    local.load("raw.other", [{"id": 1}], key="id")
    for source, names in (("raw.people", {"mail": "email"}), ("staging.people", {"address": "mail"})):
        stage = kit.stage("staging/people")
        rows = stage.table(source).rename(names).semi_join(stage.table("raw.other"), "id")
        stage.write("staging.people", rows.to_pandas() if frame and "address" in names else rows, key="id")
        short = expect("expect_column_value_lengths_to_equal", column=min(names), value=1, severity="warning")
        local.suite("staging.people", short)
        assert "***" in repr(stage.check())
        stage.publish()
    assert (local.cli("clone", "dev", "copy")[0], leaks()) == (0, [])


def test_a_marked_table_that_is_written_from_a_frame_of_itself_is_not_vouched_for(local):
    mark(local, "raw.people.email")
    local.load("raw.other", [{"id": 1}], key="id")
    local.publish("write", "raw.people", [person(1)], key="id")
    stage = kit.stage(kit.connect().catalog().entry("raw.people").owner)
    frame = stage.table("raw.people").to_pandas()
    stage.write("raw.people", frame.assign(mail=frame.email), key="id")
    stage.publish()

    code, printed = local.cli("clone", "dev", "copy")
    assert (code, leaks()) == (0, [])
    assert "cannot vouch for them: raw.people" in printed


def test_a_cursor_that_holds_a_value_is_left_out(local):
    mark(local, "raw.people.email")
    local.publish("write", "raw.people", [person(1)], key="id")
    catalog = kit.connect().catalog()
    entry = update(
        catalog.entry("raw.people"), state={"after": [person(1)["email"]] * 2000}
    )  # kept in chunks
    Commit(catalog.warehouse, "raw/people", entries=[entry]).apply()
    assert "_kit.states" in leaks("dev")
    assert (local.cli("clone", "dev", "copy")[0], leaks()) == (0, [])


def test_a_mark_that_names_no_column_is_refused(local):
    local.load("raw.people", [person(1)], key="id")
    for wrong in ("raw.people.emial", "raw.peple.email", "people.email"):
        mark(local, wrong)
        code, printed = local.cli("clone", "dev", "copy")
        assert (code, "Did you mean raw.people.email?" in printed) == (2, True)
    mark(local, "raw.people.emial")
    with pytest.raises(kit.ConfigError, match="Did you mean"):
        local.load("raw.people", [person(2)], key="id")
    mark(local, "staging.later.email")
    assert local.cli("check")[0] == 2
    local.write("notebooks/staging/later.sql", "select email from raw.people")
    assert local.cli("check")[0] == 0


def test_masks_keep_types_and_tell_values_apart(marked):
    rows = [
        {"n": n, "big": 2**63 - 1 - n, "x": n + 0.5, "d": Decimal(f"-{n}.25"), "day": date(1980, 1, n + 1)}
        | {"at": datetime(1980, 1, 1, n, tzinfo=UTC), "local": datetime(1980, 1, 1, n), "clock": time(n)}
        | {"raw": bytes([n]), "text": str(n), "doc": {"n": n, "a@b.c": [1.5, True, None]}}
        for n in range(3)
    ]
    marked.configure(project={"personal": [f"raw.t.{name}" for name in [*rows[0], "yes", "none"]]})
    marked.load("raw.t", [row | {"yes": True, "none": None} for row in rows], key="n")
    assert marked.cli("clone", "dev", "copy")[0] == 0
    assert kit.connect("copy").table("raw.t").schema() == kit.connect().table("raw.t").schema()
    masked = marked.records("raw.t", "copy")
    for name in rows[0].keys() - {"day"}:  # a day is its own mask once in 73,000
        assert not [row for row in masked if row[name] in [real[name] for real in rows]], name
    assert all(len({str(row[name]) for row in masked}) == 3 for name in rows[0])
    for row in masked:
        assert (row["text"], row["doc"]["n"], row["yes"], row["none"]) == (
            str(row["n"]),
            row["n"],
            False,
            None,
        )
        assert "a@b.c" not in row["doc"]


def test_a_narrow_type_is_permuted_so_a_key_stays_unique():
    values = [Decimal(n) / 10 for n in range(1000)]
    masked = Masker().table(pa.table({"d": values}), {"d": "decimal(3, 1)"}, ())["d"].to_pylist()
    assert sorted(map(Decimal, masked)) == values != list(map(Decimal, masked))


def test_gates_errors_quarantine_and_diff_show_no_planted_value(marked):
    shown = []

    def fails(call, *args, **options):
        with pytest.raises(kit.KitError) as error:
            call(*args, **options)
        shown.append(f"{error.value} {error.value.args}")
        return str(error.value)

    marked.suite(
        "raw.people", expect("expect_column_values_to_not_be_null", column="city", on_fail="quarantine")
    )
    marked.load("raw.people", [person(1), person(2), person(3, city=None)], key="email")
    marked.suite(
        "staging.b",
        expect("expect_column_values_to_be_in_set", column="contact", value_set=["x"]),
        expect("expect_column_values_to_be_in_set", column="city", value_set=["x"]),
        expect("expect_column_distinct_values_to_be_in_set", column="contact", value_set=["x"]),
        expect("expect_column_most_common_value_to_be_in_set", column="contact", value_set=["x"]),
        expect("expect_column_max_to_be_between", column="contact", max_value="a"),
        expect("expect_column_values_to_match_strftime_format", column="contact", strftime_format="%Y"),
        expect("expect_column_unique_value_count_to_be_between", column="contact", min_value=9),
        expect("unexpected_rows_expectation", unexpected_rows_query="select contact as city from {batch}"),
        expect(
            "unexpected_rows_expectation",
            unexpected_rows_query="select * from {batch} where contact::int = 1",
        ),
    )
    stage = kit.stage("staging/people")
    people = stage.table("raw.people")
    first = stage.write("staging.a", people.select("city", address="email"))
    stage.write("staging.b", first.select("city", contact="address"), key="contact")
    report = stage.check()
    shown += [repr(report), report._repr_html_(), json.dumps(report.results)]
    assert "observed 2" in fails(stage.publish)
    assert "Oslo" in repr(report)
    assert "cannot be read as int64" in fails(stage.write, "staging.c", kit.pick(people, n=("email", "int")))
    fails(stage.write, "staging.c", people.select(n=_.email.cast("int")))
    assert "repeat a key" in fails(stage.history, "staging.c", people.union(people), key="email")
    raw = kit.stage("raw/people")
    fails(raw.load, "raw.people", [person(1), person(1, city="Rome")], key="email")
    assert "email holds" in fails(raw.load, "raw.people", [person(1)], key="id", types={"email": "int"})

    other = kit.stage("raw/people", "copy")
    other.load("raw.people", [person(7)], key="email")
    other.publish()
    shown += [
        marked.cli("quarantine")[1],
        marked.cli("diff", "dev", "copy")[1],
    ]
    assert all("***" in text for text in shown[-2:])
    assert [text for text in shown if PLANTED in text] == []


def test_an_engines_text_is_withheld_only_where_a_marked_value_may_be_in_it(marked):
    marked.load("raw.people", [person(1)], key="id")
    marked.load("raw.towns", [{"name": "Oslo"}])
    stage = kit.stage("staging/people")

    def said(call):
        with pytest.raises(kit.KitError) as error:
            call()
        return error.value

    def drafting(query):
        return said(lambda: stage.write("staging.t", stage.sql(query)))

    errors = [
        drafting("select email::int as n from raw.people"),
        said(stage.sql("select email::int as n from raw.people").to_pyarrow),
    ]
    if marked.settings["targets"]["dev"]["engine"] == "duckdb":  # it does not quote this value
        errors.append(drafting("select error(email)::int as n from raw.people"))
    assert {(PLANTED in f"{e} {e.args}", PLANTED in e.withheld) for e in errors} == {(False, True)}

    stage = kit.stage("staging/towns")
    assert "Oslo" in str(drafting("select name::int as n from raw.towns"))
    assert "absent" in str(drafting("select absent from raw.people")).lower()


def test_a_run_leaves_no_planted_value_in_its_records_report_or_alert(local, server):
    server.routes["*"] = {}
    local.configure(alerts={"urls": [server.url.replace("http", "json")]})
    mark(local, "raw.people.email")
    local.load("raw.people", [person(1), person(2)], key="id")
    local.write("notebooks/staging/people.sql", "-- key: email\nselect email, city from raw.people")
    assert local.cli("run")[0] == 0
    with (warehouse := kit.connect().warehouse).hold(write=True):
        warehouse.rows("UPDATE staging.people SET city = 'Rome'")
    printed = local.cli("reconcile", "staging/people")[1]
    assert "stale: ***" in printed

    local.suite(
        "staging.people", expect("expect_column_values_to_be_in_set", column="email", value_set=["x"])
    )
    local.notebook(
        "staging/cast",
        "import kit\nstage = kit.stage()",
        "stage.write('staging.cast', stage.sql('select email::int as n from raw.people'))",
    )
    code, failed = local.cli("run")
    assert (code, local.cli("report")[0], len(server.requests) > 0) == (1, 0, True)
    assert PLANTED not in printed + failed + str([request.body for request in server.requests])
    assert files_that_leak(local) == []


ROUTES = [
    "select (select max(email) from raw.people) as v",
    "select id, (select max(q.email) from raw.people q where q.id = p.id) as v from raw.people p",
    "select to_json(p) as v from raw.people p",
    "select p::varchar as v from raw.people p",
    "select {'a': email} as v from raw.people",
    "select list(email) as v from raw.people",
    "select unnest([email, city]) as v from raw.people",
    "select u.v from raw.people, unnest([email, city]) as u(v)",
    "select list_transform([1], lambda x: email) as v from raw.people",
    "select email as a, a || '!' as v from raw.people",
    "select max(columns('em.*')) from raw.people",
    'select email as "Mail Address" from raw.people',
    "select * replace (email as city) from raw.people",
    "select city as v from raw.people union all by name select email as v from raw.people",
    "select city as v from raw.people union select email from raw.people",
    "select l.v from raw.people p, lateral (select p.email as v) l",
    "select lag(city, 1, email) over (order by id) as v from raw.people",
    "select arg_max(email, id) as v from raw.people",
    "select v from (select city as v from raw.people) a full join (select email as v from raw.people) b using (v)",
    "select * from (select id, email, city from raw.people) unpivot (v for k in (email, city))",
    "with recursive r(v, n) as (select email, 1 from raw.people union all select v, 2 from r where n < 2) from r",
]


def test_no_form_of_query_carries_a_value_into_a_clone(local):
    mark(local, "raw.people.email")
    local.load("raw.people", [person(1), person(2)], key="id")
    stage = kit.stage("staging/routes")
    for number, query in enumerate(ROUTES):
        stage.write(f"staging.t{number}", stage.sql(query))
    stage.publish()
    assert (local.cli("clone", "dev", "copy")[0], leaks()) == (0, [])
    assert len(kit.connect("copy").tables()) >= 16  # the others cannot be traced
    assert len(leaks("dev")) == len(ROUTES) + 1


def test_a_value_that_a_query_made_a_json_key_is_masked(local):
    mark(local, "raw.people.login", "raw.people.profile")
    people = [{"id": n, "login": f"{PLANTED}{n}", "profile": {"home": {"town": PLANTED}}} for n in (1, 2)]
    local.load("raw.people", people, key="id")
    stage = kit.stage("staging/keys")
    queries = {
        "by_login": "select json_group_object(login, id) as doc from raw.people",
        "by_town": "select json_object((profile ->> '$.home.town'), id) as doc from raw.people",
        "homes": "select profile -> 'home' as doc from raw.people",
        "profiles": "select profile as doc from raw.people",
    }
    for name, query in queries.items():
        stage.write(f"staging.{name}", stage.sql(query))
    stage.write("staging.again", stage.sql("select doc from staging.by_login"))
    stage.publish()

    assert (local.cli("clone", "dev", "copy")[0], leaks()) == (0, [])
    copied = dump("copy")
    assert {f"staging.{name}" for name in (*queries, "again")} <= copied.keys()
    assert '"town"' in copied["staging.homes"]
    assert local.cli("clone", "dev", "copy", "--tables", "staging.profiles", "--yes")[0] == 0
    assert '"town"' in dump("copy")["staging.profiles"]


def test_a_pivot_by_personal_values_stays_out_of_a_clone(local):
    mark(local, "raw.people.email")
    local.load("raw.people", [person(1), person(2)], key="id")
    stage = kit.stage("staging/wide")
    stage.write("staging.wide", stage.sql("pivot raw.people on email using count(*) group by city"))
    stage.publish()
    assert (local.cli("clone", "dev", "copy")[0], leaks()) == (0, [])
    assert "staging.wide" not in dump("copy")


def test_picks_and_casts_work_on_masked_json(local):
    mark(local, "raw.t.doc")
    doc = {
        "price": 12.5,
        "cents": "-250",
        "at": "2024-01-02T03:04:05+01:00",
        "day": "2024-01-02",
        "huge": 10**30,
    }
    local.load("raw.t", [{"id": 1, "doc": doc}], key="id")
    assert local.cli("clone", "dev", "copy")[0] == 0
    types = {"price": "decimal(18, 2)", "cents": "int", "at": "timestamp('UTC')", "day": "date"}
    real, masked = (
        kit.pick(kit.connect(target).table("raw.t"), "id", **{n: (f"doc.{n}", t) for n, t in types.items()})
        .to_pyarrow()
        .to_pylist()[0]
        for target in ("dev", "copy")
    )
    assert all(masked[name] not in (None, real[name]) for name in ("price", "cents", "at"))
    assert masked["day"] == masked["at"].date()


@pytest.mark.parametrize(
    ("file", "text", "options"),
    [
        ("a.csv", f"id,email\n1,a\n2,{PLANTED},more\n", {}),
        ("a.csv", f'id,email\n1,a\n2,"{PLANTED}\n', {}),
        ("a.csv", f"id,email\n1,{PLANTED}\n", {"types": {"email": "int"}}),
        ("a.jsonl", f'{{"id": 1}}\n{{"id": 2, "email": {PLANTED}}}\n', {}),
    ],
)
def test_a_bad_file_is_not_quoted(local, file, text, options):
    mark(local, "raw.people.email")
    local.write(f"in/{file}", text)
    with pytest.raises(kit.KitError, match=file) as error:
        local.load("raw.people", kit.files(f"in/{file}", **options))
    assert PLANTED not in str(error.value)
