import json
import math
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from kit.engines.duckdb.warehouse import scratch_connection
from kit.project.errors import ConfigError, SourceError
from kit.sources import paths
from kit.sources.spool import Spool
from kit.values.types import Column


@pytest.fixture
def spooled(tmp_path, monkeypatch):
    """Spool chunks (JSON text, dicts or Arrow), a file for each; give types and values by column."""
    monkeypatch.setattr("kit.sources.spool.FLUSH_CELLS", 0)

    def run(*chunks, stored=(), **options):
        spool = Spool(tmp_path / "odd [folder]", stored, **options)
        for chunk in chunks:
            if isinstance(chunk, str):
                spool.add_json(paths.parse(chunk.encode()))
            elif isinstance(chunk, list):
                spool.add_records(chunk)
            else:
                columns = {
                    name: pa.chunked_array(chunk[name]).combine_chunks() for name in chunk.schema.names
                }
                spool.add_columns(columns, len(chunk))
        run.extract = spool.finish()
        query = f"SELECT * FROM ({run.extract.select}) ORDER BY _kit_seq"
        table = scratch_connection(tmp_path).execute(query).to_arrow_table()
        return {column.name: (column.type, table[column.name].to_pylist()) for column in run.extract.columns}

    return run


def records(*values):
    return "[" + ",".join(f'{{"v":{value}}}' for value in values) + "]"


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize(
    ("written", "type_", "values"),
    [
        (["4", "null", "4.25"], "float64", [4, None, 4.25]),
        (["0.30000000000000004", "1e22", "2"], "float64", [0.30000000000000004, 1e22, 2]),
        (["70000000000000000001", "1"], "decimal(38, 0)", [70000000000000000001, 1]),
        (["9007199254740995", "0.5"], "decimal(38, 18)", [9007199254740995, Decimal("0.5")]),
        (["0.12345678901234567891", "1"], "decimal(38, 20)", [Decimal("0.12345678901234567891"), 1]),
        (["1e400", "1"], "string", ["1E+400", "1"]),
        (["9" * 50, "[]"], "json", ["9" * 50, "[]"]),
        (["4.0", "true", '"x"', "9007199254740995"], "string", ["4", "true", "x", "9007199254740995"]),
        (["4", '"4"', "true", '{"a":1.10}'], "json", ["4", '"4"', "true", '{"a":1.10}']),
        (
            ['"03-04-2031"', '""', r'"a\"\u00e9\u0000"', '"null"'],
            "string",
            ["03-04-2031", "", 'a"é\0', "null"],
        ),
        ([r'"\ud83d"', r'"\ud83d\ude00"'], "string", [r"\ud83d", "😀"]),
        (["Infinity", "1.5"], "float64", [math.inf, 1.5]),
        (["true", "false", "null"], "boolean", [True, False, None]),
        (["{}", "[]"], "json", ["{}", "[]"]),
        (["null", "null"], "null", [None, None]),
    ],
)
def test_json_values_stay_exact_however_they_are_batched(spooled, written, type_, values, apart):
    chunks = [records(one) for one in written] if apart else [records(*written)]
    assert spooled(*chunks) == {"v": (type_, values)}


def test_python_values_keep_their_types(spooled):
    noon = datetime(2024, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))
    record = {"a": date(2024, 1, 2), "b": noon, "c": Decimal("1.50"), "d": b"\0\xff", "e": UUID(int=1)}
    record |= {"f": time(1, 2, 3), "g": {"n": Decimal("0.10"), "x": math.nan}, "h": 2**64, 7: 0.1}
    found = spooled([record])
    assert json.loads(found.pop("g")[1][0]) == {"n": 0.1, "x": "NaN"}
    assert found == {
        "a": ("date", [date(2024, 1, 2)]),
        "b": ("timestamp('UTC')", [noon]),
        "c": ("decimal(38, 2)", [Decimal("1.50")]),
        "d": ("binary", [b"\0\xff"]),
        "e": ("string", [str(UUID(int=1))]),
        "f": ("time", [time(1, 2, 3)]),
        "h": ("decimal(38, 0)", [2**64]),
        "7": ("float64", [0.1]),
    }
    with pytest.raises(SourceError, match="field x, a object cannot be stored"):
        spooled([{"x": object()}])


def test_a_generator_may_reuse_its_dict(tmp_path):
    def reused(record):
        for record["n"] in range(3):
            record["nested"]["n"] = record["n"]
            yield record

    spool = Spool(tmp_path)
    spool.add_records(reused({"nested": {}}))
    rows = scratch_connection(tmp_path).execute(spool.finish().select).fetchall()
    assert rows == [(f'{{"n":{n}}}', n, n) for n in range(3)]


def test_arrow_batches_widen_with_other_input(spooled):
    batch = pa.table(
        {
            "n": pa.array([1], pa.int8()),
            "f": pa.array([0.1], pa.float32()),
            "s": [{"k": [1]}],
            "t": pa.array([1], pa.timestamp("ns")),
        }
    )
    assert spooled(batch, '[{"n": 0.5}]', key="s.k.0", types={"s.k.0": "string"}, wanted=["f"]) == {
        "n": ("float64", [1, 0.5]),
        "f": ("float64", [0.1, None]),
        "s": ("json", ['{"k":[1]}', None]),
        "t": ("string", ["1970-01-01T00:00:00.000000001", None]),
        "s_k_0": ("string", ["1", None]),
    }


@pytest.mark.parametrize(("types", "type_", "first"), [({}, "string", "7"), ({"Id": "int64"}, "int64", 7)])
def test_a_query_is_adopted_beside_other_input(tmp_path, types, type_, first):
    spool = Spool(tmp_path, types=types)
    spool.add_select("SELECT '7', '[1]'::JSON, 0", {"Id": "string", "tags": "json"})
    spool.count += 1
    spool.add_json([b'{"tags": 2, "file": "b"}'])
    extract = spool.finish()
    assert [(c.name, c.type) for c in extract.columns] == [
        ("id", type_),
        ("tags", "json"),
        ("file", "string"),
    ]
    rows = scratch_connection(tmp_path).execute(f"FROM ({extract.select}) ORDER BY _kit_seq").fetchall()
    assert rows == [(first, "[1]", None, 0), (None, "2", "b", 1)]


def test_colliding_fields_keep_their_columns(spooled):
    first = spooled('[{"Id":1,"id":2,"a-b":3,"a b":4,"q\\"":5,"_kit_commit":6}]')
    assert {name: values[0] for name, (_, values) in first.items()} == (
        {"id_2": 1, "id": 2, "a_b_2": 3, "a_b": 4, "q": 5, "kit_commit": 6}
    )
    assert spooled('[{"a-b":3,"Id":1}]', stored=spooled.extract.columns, key="id_2").keys() == {
        "a_b_2",
        "id_2",
    }


@pytest.mark.parametrize("key", ["teamAbbrev.default", "team_abbrev.default", [["teamAbbrev", "default"]]])
def test_a_nested_key_gets_a_column(spooled, key):
    found = spooled('[{"teamAbbrev": {"default": "TOR"}}]', key=key)
    assert found["team_abbrev_default"] == ("string", ["TOR"])
    assert spooled.extract.key == ["team_abbrev_default"]


def test_declared_columns_exist_without_records_and_wait_for_their_field(spooled):
    assert spooled(key="gameId", types={"start_time": "date", "game_id": "int64"}) == (
        {"game_id": ("int64", []), "start_time": ("date", [])}
    )
    spooled('[{"startTime": "2024-01-01"}]', stored=spooled.extract.columns, types={"start_time": "date"})
    assert spooled.extract.columns == [Column("start_time", "date", "startTime")]


TORONTO = "timestamp('America/Toronto')"


@pytest.mark.parametrize(
    ("type_", "written", "value"),
    [
        ("string", "1.10", "1.10"),
        ("int64", '"12"', 12),
        ("int64", "4.0", 4),
        ("float64", "0.10000000000000001", 0.1),
        ("decimal(6, 2)", '"1234.50"', Decimal("1234.5")),
        ("boolean", '"Yes"', True),
        ("json", '"x"', '"x"'),
        ("time", '"10:30"', time(10, 30)),
        ("date", '"2024-02-29"', date(2024, 2, 29)),
        ("timestamp", '"2024-01-01T12:00:00+02:00"', datetime(2024, 1, 1, 10)),
        ("timestamp('UTC')", "1700000000", datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)),
        (TORONTO, '"2024-07-01 12:00"', datetime(2024, 7, 1, 16, tzinfo=UTC)),
        (f"{TORONTO} earlier", '"2024-11-03 01:30"', datetime(2024, 11, 3, 5, 30, tzinfo=UTC)),
        (f"{TORONTO} later", '"2024-11-03 01:30"', datetime(2024, 11, 3, 6, 30, tzinfo=UTC)),
    ],
)
def test_declared_types(spooled, type_, written, value):
    assert spooled(records(written, "null"), types={"v": type_})["v"][1] == [value, None]


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("int64", "4.25"),
        ("int64", "0x1F"),
        ("int64", ""),
        ("int64", "9223372036854775808"),
        ("float64", "9007199254740993"),
        ("decimal(6, 2)", "1.005"),
        ("decimal(6, 2)", "12345"),
        ("boolean", "2"),
        ("date", "2024-01-01T10:00"),
        ("date", "03-04-2031"),
        ("timestamp", "2024-01-01T10:00:00.123456789"),
        (TORONTO, "2024-11-03 01:30"),
        (TORONTO, "2024-03-10 02:30"),
    ],
)
def test_a_misfit_is_named(spooled, type_, value):
    for chunk in (json.dumps([{"v": value}]), [{"v": value}], pa.table({"v": [value]})):
        with pytest.raises(SourceError, match=f"v holds '{value}'"):
            spooled(chunk, types={"v": type_})


def test_bad_input_is_refused(spooled):
    with pytest.raises(SourceError, match=r"key field idd\. Did you mean id"):
        spooled('[{"id": 1}]', key="idd")
    with pytest.raises(ConfigError, match="no known time zone"):
        spooled(types={"v": "timestamp('Mars/Base')"})
    with pytest.raises(SourceError, match="more than 2,000 top-level fields"):
        spooled(json.dumps([dict.fromkeys(range(2001))]))
    for depth in (201, 100_000):
        with pytest.raises(SourceError, match="nested more than 200"):
            spooled(records("[" * depth + "]" * depth))
    assert spooled(records(json.dumps([["[" * 300]] * 300)))["v"][0] == "json"


def test_spooling_imports_no_pandas(tmp_path):
    program = """
import datetime, pathlib, sys
from kit.sources.spool import Spool
spool = Spool(pathlib.Path(sys.argv[1]), types={"t": "timestamp('UTC')", "d": "date"})
spool.add_json(b'[{"a": 1.5, "b": "x", "c": null, "t": "2024-01-01T00:00:00Z", "d": "20240101"}, {"c": [1]}]')
spool.add_records([{"a": 1, "e": datetime.datetime.now(), "f": None}])
spool.finish()
print("pandas" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "False\n"


def test_a_nested_nan_is_told_from_a_nested_null(local):
    local.load("raw.t", [{"o": {"a": None, "b": float("nan")}}, {"o": {"a": None, "b": 1.5}}])

    assert sorted(str(o["b"]) for (o,) in local.rows("raw.t") if o["a"] is None) == ["1.5", "NaN"]


def test_wide_records_keep_their_values_when_split_in_runs(spooled, monkeypatch):
    monkeypatch.setattr("kit.sources.batch.RUN_CELLS", 40)
    rows = [{f"c{at}": row * at for at in range(40) if (row + at) % 7} for row in range(100)]
    rows[-1]["late"] = 1
    found = spooled(*(json.dumps(part) for part in (rows[:7], rows[7:60], rows[60:])))

    assert found == {name: ("int64", [row.get(name) for row in rows]) for name in set().union(*rows)}
