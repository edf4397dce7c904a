"""The quick ways through a CSV file must agree with the thorough ones."""

import duckdb
import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kit
from kit.engines.inference import Inference, TextColumn
from kit.sources.files.survey import by_kind, survey
from kit.sources.formats.delimited import Syntax
from kit.sources.widening import SQL
from kit.values import types
from tests.sources.files.test_csv import TABLE, TYPED, assert_typed, load, save

values = st.one_of(
    st.none(),
    st.integers(-200, 200).map(str),
    st.decimals(-20, 20, places=2).map(str),
    st.floats(-1e6, 1e6).map(repr),
    st.from_regex(r"-?[019]{1,20}(\.[05]{1,17})?", fullmatch=True),
    st.text("-.01e/:", max_size=4),
)
parts = st.lists(values, max_size=3)
CONNECTION = duckdb.connect()


@settings(max_examples=150, deadline=None)
@given(
    st.lists(st.lists(parts, max_size=2), min_size=1, max_size=2), st.sampled_from([types.NULL, types.DOUBLE])
)
@example([[["1.10"], ["3"], ["1.2"]]], types.NULL)
@example([[["1.10"], ["3"]], [["1.2"]]], types.NULL)
@example([[["1", "-0"]]], types.NULL)
@example([[["9223372036854775808"]]], types.NULL)
@example([[["0.30000000000000005"]]], types.NULL)
def test_a_surveyed_column_gets_the_type_that_sql_gives_it(files, stored):
    rows = [(value, str(at)) for at, file in enumerate(files) for part in file for value in part]
    listed = ", ".join(f"({SQL.literal(value)}::VARCHAR, '{file}')" for value, file in [*rows, (None, "0")])
    surveys = [[survey(pa.chunked_array([["x", *part]], pa.string())[1:]) for part in file] for file in files]
    plain, surveyed = TextColumn("v", stored), TextColumn("v", stored, known=by_kind(surveys))

    inference = Inference(lambda sql: CONNECTION.execute(sql).fetchall(), SQL)
    inference.settle(f"(VALUES {listed}) AS t(v, _kit_file)", [plain, surveyed])

    assert (surveyed.type, surveyed.advice) == (plain.type, plain.advice)


def test_surveyed_files_load_with_the_same_types(local, monkeypatch):
    monkeypatch.setattr("kit.sources.files.collector.SURVEY_BYTES", 0)
    load(local, TYPED)
    assert_typed(local)


def test_plain_numbers_are_read_once_and_a_late_value_still_decides(local, monkeypatch):
    asked, facts = [], Inference._facts
    monkeypatch.setattr(Inference, "_facts", lambda *given: asked.append(given[1].name) or facts(*given))
    rows = "n,price,late,code\n" + "-12,1.10,7,5\n" * 130_000
    save(local, rows)
    save(local, rows + "3,2.50,0.5,007\n", "b.csv")

    columns = local.load(TABLE, kit.files("in")).columns

    assert columns == {"n": "int64", "price": "decimal(18, 2)", "late": "float64", "code": "string"}
    assert set(asked) == {"t3"}


@given(st.text('",\r\na', max_size=12))
def test_paired_quotes_are_well_quoted(block):
    syntax = Syntax("a.csv", ",", '"')
    assert syntax._is_well_quoted(pa.py_buffer(block.encode())) or not syntax._has_paired_quotes(
        block.encode()
    )
