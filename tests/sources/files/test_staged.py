"""`stage=`, against the emulator's external stages."""

import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import kit
from kit.sources.files.staged import _KINDS
from kit.values import types
from tests.sources.files.test_csv import MESSY, RECORDS, TYPED, assert_typed, save
from tests.sources.files.test_formats import parquet

TABLE = "raw.orders"


@pytest.fixture
def staged(local, emulator, snowflake_target, snowflake_admin):
    """A Snowflake project whose own folder is the stage public.inbox."""
    target = snowflake_target()
    local.configure(targets={"dev": target})
    local.url = f"s3://emulator{local.root.as_posix()}"
    snowflake_admin.cursor().execute(f"CREATE STAGE {target['database']}.public.inbox URL = '{local.url}/'")
    return local


def source(glob="in/*", **options):
    return kit.files(glob, stage="public.inbox", **options)


def test_only_new_and_changed_files_are_copied(staged):
    orders = source(f"{staged.url}/in/*.csv*", key="id", types={"day": "date"})
    assert staged.load(TABLE, orders).rows == 0
    save(staged, "id,day\n1,2024-01-05\n2,\n", "it's.csv")
    save(staged, "id\n9\n", "deeper/a.csv")
    (staged.root / "in/z.csv.gz").write_bytes(gzip.compress(b"DAY;ID\n2024-01-06;3\n"))
    assert staged.load(TABLE, orders).inserted == 3
    save(staged, "id,day\n1,2024-02-05\n", "it's.csv")

    assert staged.load(TABLE, orders).received == 1
    assert staged.load(TABLE, orders).received == 0
    assert staged.rows(TABLE, "id", "day") == [(1, date(2024, 2, 5)), (3, date(2024, 1, 6))]
    assert f"{staged.url}/in/z.csv.gz" in kit.connect().table(TABLE).to_pyarrow()["_kit_file"].to_pylist()


def test_csv_gets_the_types_that_it_gets_through_the_client(staged):
    save(staged, TYPED)
    staged.load(TABLE, source())
    assert_typed(staged)
    assert source().preview().types["money"] == "decimal(18, 2)"


def test_messy_csv_loads_like_clean(staged):
    names = ["byte-order mark", "empty rows", "semicolons", "spaces", "title", "trailing separators"]
    names += ["comments", "joined"]
    for name in names:
        save(staged, MESSY[name], f"{name}.csv")
    staged.load(TABLE, source())

    assert staged.records(TABLE) == [record for record in RECORDS for _ in names]


@pytest.mark.parametrize(
    "row, message", [("3", "row 3 below the header"), ("3,4,5", "row 3 below"), ("3,4.5", "b holds '4.5'")]
)
def test_a_broken_row_or_value_names_its_file(staged, row, message):
    save(staged, f"a,b\n1,2\n1,2\n{row}\n")
    with pytest.raises(kit.SourceError, match=rf"in/a\.csv.*{message}"):
        staged.load(TABLE, source(types={"b": "int64"}))


def test_a_total_and_an_unclear_number_ask_as_they_do_through_the_client(staged):
    save(staged, "a;b\nx;12\ny;1.500\nTotal;1.512\n")
    with pytest.raises(kit.SourceError, match="footer=1"):
        staged.load(TABLE, source())
    with pytest.raises(kit.SourceError, match=r"b holds 1\.500"):
        staged.load(TABLE, source(footer=1))
    staged.load(TABLE, source(footer=1, decimal=","))

    assert staged.rows(TABLE) == [("x", 12), ("y", 1500)]


def test_declared_types_take_what_they_take_through_the_client(staged):
    save(staged, "at,paid\n2024-07-01 08:00:00,yes\n")
    staged.load(TABLE, source(types={"at": "timestamp('America/Toronto')", "paid": "boolean"}))

    assert staged.rows(TABLE) == [(datetime(2024, 7, 1, 12, tzinfo=UTC), True)]


def test_json_and_parquet(staged):
    save(
        staged,
        '{"id": 1, "n": 9007199254740993, "o": {"k": [1]}, "s": "012"}\n{"id": 2, "n": 0.5}\n',
        "a.jsonl",
    )
    staged.load(TABLE, source("in/*.jsonl"))
    (staged.root / "in/a.parquet").write_bytes(parquet(id=[1], paid=[True], text=[r"\N"]))
    staged.load("raw.other", source("in/*.parquet"))

    assert staged.rows(TABLE) == [(1, 9007199254740993, {"k": [1]}, "012"), (2, Decimal("0.5"), None, None)]
    assert staged.records("raw.other") == [{"id": 1, "paid": True, "text": r"\N"}]


def test_nanoseconds_are_refused_and_not_cut_off(staged, monkeypatch):
    # The emulator gives Parquet's times as text, where Snowflake names their type.
    monkeypatch.setitem(_KINDS, "VARCHAR", types.TIMESTAMP)
    (staged.root / "in").mkdir()
    (staged.root / "in/a.parquet").write_bytes(parquet(at=pa.array([1000], pa.timestamp("ns"))))
    staged.load(TABLE, source())
    (staged.root / "in/b.parquet").write_bytes(parquet(at=pa.array([2001], pa.timestamp("ns"))))
    with pytest.raises(kit.SourceError, match=r"b\.parquet: at has times with nanoseconds"):
        staged.load(TABLE, source())

    assert staged.rows(TABLE) == [(datetime(1970, 1, 1, microsecond=1),)]


@pytest.mark.parametrize("nested", [{"key": "o.k"}, {"types": {"o.k": "int64"}}])
def test_a_nested_name_is_refused(staged, nested):
    save(staged, '{"o": {"k": 1}}\n', "a.jsonl")
    with pytest.raises(kit.ConfigError, match="inside the field o"):
        staged.load(TABLE, source(**nested))


def test_a_stage_name_stays_a_name(staged):
    with pytest.raises(kit.ConfigError, match="not a stage's name"):
        staged.load(TABLE, kit.files("*", stage="public.inbox'; DROP TABLE x"))


def test_on_duckdb_a_whole_url_is_read_through_the_client(local, s3):
    s3.put("a.csv", b"id\n1\n")
    local.load(TABLE, source(f"{s3.url}/*.csv", storage_options=s3.options))

    assert local.rows(TABLE) == [(1,)]
    with pytest.raises(kit.ConfigError, match="needs Snowflake"):
        local.load("raw.other", source())


def test_an_older_file_does_not_win_by_its_name(staged):
    save(staged, "id,qty\n1,1\n", "12-31-2024.csv")
    save(staged, "id,qty\n1,2\n", "01-01-2025.csv")
    with pytest.raises(kit.SourceError, match="looks newer"):
        staged.load(TABLE, source(key="id"))
