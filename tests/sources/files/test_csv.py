"""CSV: exact types, and files as people save them."""

import csv
import io
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kit
from kit.sources.formats import delimited
from kit.sources.formats.options import Options
from tests.support import expect

TABLE = "raw.orders"
CLEAN = 'id,full name,amount\n1,"Roy, Zoë",12.5\n2,Al,\n3,Cy,-3.25\n'
RECORDS = [
    {"id": 1, "full_name": "Roy, Zoë", "amount": 12.5},
    {"id": 2, "full_name": "Al", "amount": None},
    {"id": 3, "full_name": "Cy", "amount": -3.25},
]
MESSY = {
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "semicolons": "id;full name;amount\n1;Roy, Zoë;12.5\n2;Al;\n3;Cy;-3.25\n",
    "tabs": "id\tfull name\tamount\n1\tRoy, Zoë\t12.5\n2\tAl\t\n3\tCy\t-3.25\n",
    "hint": "sep=|\nid|full name|amount\n1|Roy, Zoë|12.5\n2|Al|\n3|Cy|-3.25\n",
    "capitals": CLEAN.replace("id,full name,amount", "ID ,FULL_NAME,Amount"),
    "order": 'amount,full name,id\n12.5,"Roy, Zoë",1\n,Al,2\n-3.25,Cy,3\n',
    "all quoted": '"id","full name","amount"\n"1","Roy, Zoë","12.5"\n"2","Al",""\n"3","Cy","-3.25"\n',
    "spaces": 'id, full name, amount\n1, "Roy, Zoë", 12.5\n2, Al, \n3, Cy, -3.25\n',
    "spaces but before quotes": 'id, full name, amount\n1,"Roy, Zoë", 12.5\n2, Al, \n3, Cy, -3.25\n',
    "empty rows": "\n" + CLEAN.replace("2,Al", "\n   \n,,\n2,Al") + ",,\n\n",
    "title": "Orders\n\n" + CLEAN,
    "padded title": "Orders,,\n" + CLEAN,
    "title with a comma": "Orders, March\n" + CLEAN,
    "export details": "Exported,2024-01-01\nBy,system\n\n" + CLEAN,
    "comments": "# by Al, on Monday, at noon\n# second try\n" + CLEAN,
    "joined": CLEAN.replace("2,Al", '\ufeff"id",full name,amount\n2,Al') + "id,full name,amount\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
}


def save(project, text, name="a.csv", encoding="utf-8"):
    project.write(f"in/{name}", "").write_bytes(text.encode(encoding))


def load(project, text, **options):
    save(project, text)
    return project.load(TABLE, kit.files("in/*.csv", **options))


def test_messy_files_load_like_clean_ones(local):
    for name, text in ({"0": CLEAN} | MESSY).items():
        save(local, text, f"{name}.csv")
    local.load(TABLE, kit.files("in/*.csv"))

    stored = kit.connect().table(TABLE).order_by("id").to_pyarrow().to_pylist()
    for name in MESSY:
        rows = [row for row in stored if row["_kit_file"] == f"in/{name}.csv"]
        assert [{k: v for k, v in row.items() if not k.startswith("_kit_")} for row in rows] == RECORDS, name


def test_another_letter_case_in_a_later_load_is_the_same_column_and_key(local):
    load(local, "orderId,Price ($)\n1,5\n", key="order_id", types={"price": "decimal(9, 2)"})
    save(local, "PRICE ($),ORDERID\n6,2\n", "b.csv")
    local.load(TABLE, kit.files("in/*.csv", key="order_id", types={"price": "decimal(9, 2)"}))

    assert local.records(TABLE) == [{"order_id": 1, "price": 5}, {"order_id": 2, "price": 6}]


def test_names_that_meet_in_one_file_stay_apart(local):
    load(local, ",Id,id,id,_kit_file\n0,1,2,3,4\n")

    assert local.records(TABLE) == [{"column_1": 0, "id_3": 1, "id": 2, "id_2": 3, "kit_file": 4}]


COLUMNS = {
    "whole": (["12", "-9223372036854775807"], [12, -9223372036854775807]),
    "fraction": (["4", "4.25"], [4.0, 4.25]),
    "pandas": (["1.0", "1e-05"], [1.0, 1e-05]),
    "long_double": (["0.30000000000000004", "1.2345678901234568E-5"], [0.1 + 0.2, 1.2345678901234568e-5]),
    "money": (["1.10", "3"], [Decimal("1.10"), Decimal("3.00")]),
    "huge": (["70000000000000000001", "1"], [Decimal(70000000000000000001), Decimal(1)]),
    "odd": (["9007199254740993", "0.5"], [Decimal(9007199254740993), Decimal("0.5")]),
    "truth": (["TRUE", "false"], [True, False]),
    "gap": (["", "7"], [None, 7]),
    "nothing": (["", ""], [None, None]),
}
STAYS_TEXT = [
    "012",
    "+1",
    "1.10",
    "12E3",
    "1e+999",
    "0x1F",
    "1_000",
    " 1",
    "1.",
    "NaN",
    "NULL",
    "n/a",
    "9" * 39 + "1",
]
COLUMNS |= {f"text_{at}": (["1.5", text],) * 2 for at, text in enumerate(STAYS_TEXT)}
COLUMNS |= {"day": (["2024-01-05", "01-02-03"],) * 2, "letter": (["t", "yes"],) * 2}
TYPED = "".join(
    ",".join(row) + "\n" for row in [COLUMNS, *zip(*(w for w, _ in COLUMNS.values()), strict=True)]
)


def assert_typed(project):
    stored = kit.connect().table(TABLE).order_by("fraction").to_pyarrow()
    for name, (_, values) in COLUMNS.items():
        assert [(type(v), v) for v in stored[name].to_pylist()] == [(type(v), v) for v in values], name


def test_a_column_is_a_number_only_where_every_value_converts_without_loss(project):
    load(project, TYPED)
    assert_typed(project)


def test_a_late_code_makes_the_column_text(project):
    load(project, "code\n" + "12\n" * 30_000 + "012\n1.2.3\n")

    counts = kit.connect().table(TABLE).code.value_counts().to_pyarrow().to_pylist()
    assert {row["code"]: row["code_count"] for row in counts} == {"12": 30_000, "012": 1, "1.2.3": 1}


@pytest.mark.parametrize("between", [False, True], ids=["one load", "three loads"])
def test_values_stay_as_written_when_a_later_file_makes_a_column_text(project, between):
    for name, row in enumerate(["12,1.10,TRUE", "012,1.2.3,maybe", "13,2.50,False"]):
        save(project, f"code,version,flag\n{row}\n", f"{name}.csv")
        if between or name == 2:
            project.load(TABLE, kit.files("in/*.csv"))

    assert project.rows(TABLE) == [("012", "1.2.3", "maybe"), ("12", "1.10", "TRUE"), ("13", "2.50", "False")]


@pytest.mark.parametrize("mode", [None, "append"])
def test_a_spelling_that_cannot_be_restored_is_refused_until_the_type_is_declared(local, mode):
    load(local, "version\n1.10\n")
    if not mode:
        (local.root / "in/a.csv").unlink()
    save(local, "version\n1.2.3\n", "b.csv")
    with pytest.raises(kit.SourceError, match=r"(?s)1\.1 for 1\.10.*types="):
        local.load(TABLE, kit.files("in/*.csv"), mode=mode)
    local.load(TABLE, kit.files("in/*.csv", types={"version": "string"}), mode=mode)

    assert local.rows(TABLE) == [("1.1",), ("1.2.3",)]


def test_keys_that_are_equal_only_as_numbers_stay_two(local):
    save(local, "item\n1.1\n", "b.csv")
    load(local, "item\n1.10\n", key="item")

    assert local.rows(TABLE) == [("1.1",), ("1.10",)]


def test_a_decimal_comma_stays_text_with_advice_until_it_is_declared(local):
    save(local, "a;b;c\n1.234,5;12,50;1.5\n7;1 000,25;2.5\n")
    stage = kit.stage("raw/text")
    stage.load("raw.text", kit.files("in/*.csv"))
    assert any('decimal=","' in notice.message for notice in stage.publish().notices)
    local.load(TABLE, kit.files("in/*.csv", decimal=",", types={"b": "decimal(9, 2)"}))

    assert local.rows("raw.text", "a") == [("1.234,5",), ("7",)]
    assert local.rows(TABLE) == [(7, Decimal("1000.25"), "2.5"), (1234.5, Decimal("12.50"), "1.5")]


def test_declared_types_read_dates_local_times_and_json(local):
    types = {"Day": "date", "at": "timestamp('America/Toronto')", "tags": "json", "zip": "string"}
    load(local, "DAY,at,tags,zip\n31 Jan 2024,2024-07-01 08:00:00,[1],12\n2024/02/01,,,\n", types=types)

    assert local.rows(TABLE) == [
        (date(2024, 1, 31), datetime(2024, 7, 1, 12, tzinfo=UTC), [1], "12"),
        (date(2024, 2, 1), None, None, None),
    ]


@pytest.mark.parametrize(
    "text, given, message, settled, rows",
    [
        ("a,b\n1,2\n3\n", {}, "line 3: the row has 1 fields.*footer=", {"footer": 1}, [(1, 2)]),
        ("a,b\n1,2\nTotal,2\n", {}, "may be a total.*footer=1", {"footer": 1}, [(1, 2)]),
        ("a,b\nTotal,2\n", {}, "footer=0", {"footer": 0}, [("Total", 2)]),
        ('a,b\n1,"x\n2,y\n', {}, "line 2: .*quote=None", {"quote": None}, [(1, '"x'), (2, "y")]),
        ("a,b;c\n1,2;3\n", {}, "separator=", {"separator": ";"}, [("1,2", 3)]),
        ("By,me\n\na,b\n1,2\n", {}, "skip=0 or skip=2", {"skip": 2}, [(1, 2)]),
        ("Sales\n2023,2024\n1,2\n", {}, "skip=0 or skip=1", {"skip": 1}, [(1, 2)]),
        ("name\nRoy, Zoë\nBo, Al\n", {}, "skip=0", {"separator": "|"}, [("Bo, Al",), ("Roy, Zoë",)]),
        ("1,2\n3,4\n", {}, "header=", {"header": ["a", "b"]}, [(1, 2), (3, 4)]),
        ("al,7\nbo,8\n", {}, "header=", {"header": ["a", "b"]}, [("al", 7), ("bo", 8)]),
        ("al,1990\nbo,1985\n", {}, "header=", {"header": ["a", "b"]}, [("al", 1990), ("bo", 1985)]),
        ("Who,,Money\nid,name,sum\n1,Al,2\n", {}, "skip=1 if it has the names", {"skip": 1}, [(1, "Al", 2)]),
        ("a,,c\nal,x,y\nbo,z,w\n", {}, "skip=0 if", {"skip": 0}, [("al", "x", "y"), ("bo", "z", "w")]),
        ("a,b\n$,-\n1,2\n", {}, "units", {"skip": 2, "header": ["a", "b"]}, [(1, 2)]),
        ("a,b\nm,kg\n1,2\n", {}, "units.*skip=2", {"skip": 2, "header": ["a", "b"]}, [(1, 2)]),
        (
            "id,bike,car\n,Response,Response\nr1,Yes,No\n",
            {},
            r"header=\[...\] and pass skip=2",
            {"skip": 2, "header": ["id", "bike", "car"]},
            [("r1", "Yes", "No")],
        ),
        (
            "price;qty\n7,25;12\n3,5;1.500\n",
            {},
            "qty holds 1.500.*decimal=",
            {"decimal": ","},
            [(3.5, 1500), (7.25, 12)],
        ),
        ('a,b\n"7,25",1.500\n', {}, "decimal=", {"decimal": ","}, [(7.25, 1500)]),
        (
            "a;b\n" + "1;1\n" * 200 + "1;1.000\n",
            {"types": {"b": "int64"}},
            "decimal=",
            {"decimal": "."},
            [(1, 1)] * 201,
        ),
        (
            "day\n01/02/2024\n",
            {"types": {"day": "date"}},
            r"a\.csv: day holds '01/02/2024'.*date_format=",
            {"date_format": "%d/%m/%Y"},
            [(date(2024, 2, 1),)],
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_an_ambiguous_file_names_the_option_that_settles_it(local, text, given, message, settled, rows):
    with pytest.raises(kit.SourceError, match=f"(?s){message}"):
        load(local, text, **given)
    load(local, text, **given, **settled)

    assert local.rows(TABLE) == rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_an_option(local, encoding):
    save(local, CLEAN, encoding=encoding)
    with pytest.raises(kit.SourceError, match="encoding="):
        local.load(TABLE, kit.files("in/*.csv"))
    local.load(TABLE, kit.files("in/*.csv", encoding=encoding))

    assert local.records(TABLE) == RECORDS


@pytest.mark.parametrize("broken", ["7", "7,8,9", '7,"open', '7,"a"b'])
def test_a_broken_row_names_its_line_past_blocks_and_quoted_line_ends(local, monkeypatch, broken):
    monkeypatch.setattr(delimited, "BLOCK", 100)
    with pytest.raises(kit.SourceError, match=r"in/a\.csv, line 602:"):
        load(local, "a,b\r\n" + '1,"x\r\ny"\r\n\r\n' * 200 + f"{broken}\r\n" + "1,2\r\n" * 50)


def test_an_endless_line_is_refused(local, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_LINE", 1000)
    with pytest.raises(kit.SourceError, match="the limit"):
        load(local, "a\n" + "x" * 2000)


cells = st.text(alphabet='ab,"\n\r é\ufeff', max_size=4)


@settings(max_examples=150)
@given(st.lists(st.tuples(cells, cells), max_size=12), st.integers(1, 40), st.sampled_from(["\n", "\r\n"]))
def test_any_cells_read_back_wherever_the_blocks_end(rows, block, line_end):
    text = io.StringIO(newline="")
    csv.writer(text, lineterminator="\r\n").writerows([("x", "y"), *[("1", "2")] * 100, *rows])
    text = io.StringIO(text.getvalue().replace("2\r\n", "2" + line_end), newline="")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK", block)
        _, batches = delimited.read_delimited(text, "a.csv", Options())
        found = [tuple(row.values()) for batch in batches for row in batch.to_pylist()]

    assert found[100:] == [(a or None, b or None) for a, b in rows if (a + b).strip()]


@pytest.mark.parametrize(
    "text, records",
    [
        ("Sales,\n,\nshop,2024\na,1\n", [{"shop": "a", "2024": 1}]),
        ("# sold,shop\n1,a\n", [{"sold": 1, "shop": "a"}]),
        (
            "name,,score\nann,x,n/a\nbob,y,1\n",
            [
                {"name": "ann", "column_2": "x", "score": "n/a"},
                {"name": "bob", "column_2": "y", "score": "1"},
            ],
        ),
        ("land,2023,2024\nse,1,2\n", [{"land": "se", "2023": 1, "2024": 2}]),
        ("a;b\n1.500;2.25\n", [{"a": Decimal("1.500"), "b": 2.25}]),
        ("word\nword\n", [{"word": "word"}]),
        ("a,b\na,\n", [{"a": "a", "b": None}]),
    ],
)
def test_an_odd_header_costs_no_record(local, text, records):
    load(local, text)

    assert local.records(TABLE) == records


def test_a_misspelt_folder_is_an_error(local):
    with pytest.raises(kit.SourceError, match="inbx could not be listed: it does not exist"):
        local.load(TABLE, kit.files("inbx"))


def test_the_last_file_wins_also_where_a_nested_name_is_declared(local):
    save(local, 'id,o\n1,"{""k"": 1}"\n')
    save(local, '{"id": 1, "o": {"k": 2}}', "b.json")
    local.load(TABLE, kit.files("in/*", key="id", types={"o": "json", "o.k": "int64"}))

    assert local.rows(TABLE, "o_k") == [(2,)]


def test_quarantine_holds_a_word_among_decimals_though_the_earlier_file_is_gone(project):
    check = expect(
        "expect_column_values_to_be_in_set", column="state", value_set=["ok"], on_fail="quarantine"
    )
    project.suite(TABLE, check)
    load(project, "state,price\nok,1.10\n")
    (project.root / "in/a.csv").unlink()
    save(project, "state,price\nok,2.50\nbad,N/A\n", "b.csv")

    assert project.load(TABLE, kit.files("in/*.csv")).quarantined == 1
    assert project.rows(TABLE, "price") == [(Decimal("1.10"),), (Decimal("2.50"),)]


def test_numbers_that_an_odd_value_makes_text_get_a_warning(local):
    rows = "n,late,gap,cash,debt,zip,name\n" + "1,1,1,$5,(2),01234,a\n" * 150 + "1,1,n/a,$5,3,10115,7\n" * 100
    save(local, rows + "1,#DIV/0!,1,$5,3,10115,b\n")
    stage = kit.stage("raw/orders")
    stage.load(TABLE, kit.files("in"))

    warned = [notice.message.split()[0] for notice in stage.publish().notices if "as text" in notice.message]
    assert warned == ["late", "gap", "cash", "debt"]
