"""JSON, Parquet, xlsx and compression."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from kit.sources.formats import unpack
from tests.proof import test_limits

TABLE = "raw.orders"


def save(project, name, content):
    project.write(f"in/{name}", "").write_bytes(content)


def parquet(**columns):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream)
    return stream.getvalue()


def workbook(edit=None, /, **sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if edit:
        edit(sheet)
    book.save(stream)
    return stream.getvalue()


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def test_every_format_and_compression_loads_into_the_same_columns(project):
    plain = {
        "csv": b"id,name\n1,x\n",
        "TSV": b"ID\tNAME\n1\tx\n",
        "json": b'\xef\xbb\xbf[\n {"name": "x",\n  "Id": 1}\n]',
        "jsonl": b'\r\n{"ID": 1, "Name": "x"}\r\n  \r\n',
        "parquet": parquet(NAME=["x"], Id=[1]),
        "xlsx": workbook(data=[["Orders of May"], [], [None, "Id", "Name"], [], [None, 1, "x"]]),
    }
    packers = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, "": bytes}
    packers[".zst"] = lambda content: pa.compress(content, "zstd", asbytes=True)
    for suffix, content in plain.items():
        for packed, pack in packers.items():
            save(project, f"a.{suffix}{packed}", pack(content))
        save(project, f"empty.{suffix}", b"" if suffix not in ("parquet", "xlsx") else content)
    save(project, "all.zip", zipped(**{f"a.{suffix}": content for suffix, content in plain.items()}))
    project.load(TABLE, kit.files("in/*"))

    assert project.records(TABLE) == [{"id": 1, "name": "x"}] * (6 * 5 + 2 + 6)


def test_json_keeps_numbers_strings_and_nested_values(local):
    save(local, "a.json", b'{"data": {"items": [{"n": 70000000000000000001, "s": "12", "o": {"k": [1]}}]}}')
    local.load(TABLE, kit.files("in/*", records="data.items"))

    assert local.records(TABLE) == [{"n": 70000000000000000001, "s": "12", "o": {"k": [1]}}]
    with pytest.raises(kit.SourceError, match="nothing at rows"):
        local.load("raw.other", kit.files("in/*", records="rows"))


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.jsonl", b'{"a": 1}\n\n{"a": 2\n{"a": 3}\n', r"in/a\.jsonl, line 3"),
        ("a.json", b'[\n{"a": 1},\n{"a": }\n]', r"in/a\.json, line 3"),
        ("a.json", b"[" * 100_000, "nested more than"),
        ("a.parquet", parquet(a=[1])[:-20], r"in/a\.parquet could not be read"),
        ("a.xlsx", b"id\n1\n", r"in/a\.xlsx could not be read"),
        ("a.csv.gz", gzip.compress(b"id\n1\n" * 99)[:-9], r"in/a\.csv\.gz could not be read"),
        ("a.csv.zst", pa.compress(b"id\n1\n" * 99, "zstd", asbytes=True)[:-3], r"zst could not be read"),
        ("a.dat", b"id\n1\n", "format="),
        ("a.xlsx", workbook(may=[["a", "b"], [1, 2]], june=[["a", "b"], [3, 4]]), "may, june"),
        ("a.xlsx", workbook(cover=[["By", "Al"]], ids=[["id"], [1], [2]]), "cover, ids"),
        ("a.xlsx", workbook(data=[["price", "qty"], ["7,25", "1.500"]]), "decimal="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named(local, name, content, message):
    save(local, name, content)
    with pytest.raises(kit.SourceError, match=message):
        local.load(TABLE, kit.files("in/*"))


def test_parquet_values_arrive_exactly(project):
    at = datetime(2024, 1, 5, 8, 0, 0, 123456, UTC)
    plain = {"n": [2**53 + 1], "d": [Decimal("1234567890123456.7891")], "at": [at], "on": [at.date()]}
    plain |= {"raw": [b"\0\xff"], "clock": [time(8, 30)], "big": pa.array([2**64 - 1], pa.uint64())}
    save(project, "a.parquet", parquet(**plain))
    others = {"o": [{"k": [1]}], "f": pa.array([0.1], pa.float32()), "file_index": [9]}
    save(project, "b.parquet", parquet(n=[0.5], **others))
    project.load(TABLE, kit.files("in/*"))

    second, first = project.records(TABLE)
    assert {name: first[name] for name in plain} == {n: pa.array(v)[0].as_py() for n, v in plain.items()}
    assert [second[name] for name in ("n", *others)] == [Decimal("0.5"), {"k": [1]}, 0.1, 9]


@pytest.mark.parametrize("encoding", [None, "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_of_every_layout_is_measured_and_loads(local, encoding):
    long = "x" * 2000
    columns = {
        "a.b": pa.array([None, long, "y"], pa.large_string()),
        "view": pa.array([None, long, "y"], pa.string_view()),
        "doc": pa.array([None, f'"{long}"', "1"], pa.json_()),
        "none": pa.nulls(3, pa.string()),
        "map": pa.array([None, [("k", long)], []], pa.map_(pa.string(), pa.string())),
        "deep": pa.array([None, [{"n": 1, "s": [long]}], []]),
    }
    file = local.root / "a.parquet"
    pq.write_table(
        pa.table(columns),
        file,
        2,
        use_dictionary=not encoding,
        column_encoding=encoding and dict.fromkeys(("a.b", "view", "doc", "map.key_value.value"), encoding),
    )

    assert local.load(TABLE, kit.files("a.parquet")).inserted == 3
    assert sum(str(row).count(long) for row in local.rows(TABLE)) == 5


def test_a_nan_that_parquet_statistics_hide_is_seen(local):
    save(local, "a.parquet", parquet(n=[1.0, float("nan"), 2.0]))
    drafted = kit.stage("raw/orders").load(TABLE, kit.files("in/*"))

    assert drafted.filter(drafted.n > 5).count().to_pyarrow().as_py() == 1


def test_a_parquet_file_that_changes_after_the_load_does_not_change_the_draft(local):
    save(local, "a.parquet", parquet(id=[1]))
    stage = kit.stage("raw/orders")
    stage.load(TABLE, kit.files("in/*"))
    save(local, "a.parquet", parquet(id=[2]))
    stage.publish()

    assert local.rows(TABLE) == [(1,)]


def test_parquet_files_of_several_shapes_keep_their_order_under_declared_types(local):
    save(local, "1.parquet", parquet(id=[1, 2], n=["1", "1"]))
    save(local, "2.parquet", parquet(id=[1, 2], n=[2, 2]))
    save(local, "3.parquet", parquet(id=[1], n=["3"]))
    local.load(TABLE, kit.files("in/*", key="id", types={"n": "int64"}))

    assert local.rows(TABLE) == [(1, 3), (2, 2)]


def test_worksheet_cells_keep_their_values(local):
    rows = [
        ["id", "zip", "amount", "paid", "day", "at", "ratio"],
        [1, "012", 0.125, True, date(2024, 1, 5), datetime(2024, 1, 5), 2.5],
        [2, 13, 4, False, None, datetime(2024, 1, 6, 8, 30), "#DIV/0!"],
    ]
    save(local, "a.xlsx", workbook(notes=[["Read me"]], data=rows))
    local.load(TABLE, kit.files("in/*"))
    local.load("raw.notes", kit.files("in/*", sheet="Notes", header=["note"]))

    assert local.rows(TABLE) == [
        (1, "012", 0.125, True, date(2024, 1, 5), datetime(2024, 1, 5), "2.5"),
        (2, "13", 4, False, None, datetime(2024, 1, 6, 8, 30), "#DIV/0!"),
    ]
    assert local.rows("raw.notes") == [("Read me",)]


def test_a_worksheet_gives_what_it_shows(local):
    def edit(sheet):
        sheet.merge_cells("A1:C1")
        sheet.merge_cells("A3:A4")
        for cell, format in {"B3": "00000", "B4": r"00000\-0000", "B5": "#,##0"}.items():
            sheet[cell].number_format = format

    rows = [["Shops by region"], ["region", "zip", "note"], ["north", 501, "a_x000D_\nb"]]
    rows += [[None, 5010001, "_x005F_x000D_"], [None, 90210, "c"]]
    save(local, "a.xlsx", workbook(edit, about=[["Made for the board"], ["Figures are final"]], data=rows))
    local.load(TABLE, kit.files("in/*", types={"zip": "string"}))

    assert set(local.rows(TABLE)) == {
        ("north", "00501", "a\r\nb"),
        ("north", "00501-0001", "_x000D_"),
        (None, "90210", "c"),
    }


def test_a_shared_string_is_unescaped_once(local):
    save(local, "a.xlsx", test_limits.workbook(test_limits.SHARED, "_x005F_x000D_ _x000D_"))
    local.load(TABLE, kit.files("in/*"))

    assert local.rows(TABLE) == [("_x000D_ \r",)]


def test_parquet_from_older_and_other_writers_keeps_its_values(local):
    def write(name, table, **options):
        pq.write_table(table, local.root / f"{name}.parquet", store_schema=name == "geo", **options)

    far, point = datetime(9999, 12, 31), bytes.fromhex("0101000000000000000000f03f0000000000000040")
    write("far", pa.table({"a": [far]}), use_deprecated_int96_timestamps=True)
    write("fine", pa.table({"a": pa.array([1], pa.timestamp("ns"))}), use_deprecated_int96_timestamps=True)
    geo = {
        "version": "1.0.0",
        "primary_column": "a",
        "columns": {"a": {"encoding": "WKB", "geometry_types": []}},
    }
    write("geo", pa.table({"a": [point]}, metadata={"geo": json.dumps(geo)}))
    write("lz4", pa.table({"a": [7]}), compression="lz4")
    # Arrow no longer writes the old codec, but reads it. In the footer it follows the column's name.
    raw = (local.root / "lz4.parquet").read_bytes()
    assert raw.count(b"\x01a\x15\x0e") == 1
    (local.root / "lz4.parquet").write_bytes(raw.replace(b"\x01a\x15\x0e", b"\x01a\x15\x0a"))

    for name, value in {"far": far, "fine": "1970-01-01T00:00:00.000000001", "geo": point, "lz4": 7}.items():
        local.load(f"raw.{name}", kit.files(f"{name}.parquet"))
        assert local.rows(f"raw.{name}") == [(value,)]


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, pa.Codec("zstd").compress])
def test_a_stream_that_is_cut_anywhere_is_truncated(pack):
    packed = bytes(pack(b"id\n1\n" * 50))
    for end in range(10, len(packed)):
        with pytest.raises(unpack.TruncatedError):
            cut = io.BytesIO(packed[:end])
            for copy_into, _ in unpack.members(
                cut, unpack.packing_of(packed), "a", lambda size, packed: None
            ):
                copy_into(io.BytesIO())


def test_a_formula_that_was_never_calculated_is_no_null(local):
    save(local, "a.xlsx", workbook(data=[["a", "b"], [1, "=A2*2"]]))
    with pytest.raises(kit.SourceError, match="B2"):
        local.load(TABLE, kit.files("in/*"))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip"])
def test_a_decompression_bomb_is_refused(local, monkeypatch, name):
    monkeypatch.setattr(unpack, "ALWAYS_ALLOWED", 1000)
    content = b"id\n" + b"1\n" * 200_000
    save(local, name, gzip.compress(content) if name.endswith("gz") else zipped(**{"a.csv": content}))
    with pytest.raises(kit.SourceError, match="max_ratio"):
        local.load(TABLE, kit.files("in/*"))

    assert local.load(TABLE, kit.files("in/*", max_ratio=2000)).inserted == 200_000


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_decimal_mark_and_a_date_format_hold_in_every_format(local, format):
    path = local.write(f"in/a.{format}", "")
    at = "DATE '2024-02-01'" if format == "parquet" else "'2024-01-02'"
    duckdb.sql(f"COPY (SELECT '1.234' AS n, '2024-01-02' AS day, {at} AS at) TO '{path}'")
    declared = {"n": "float64", "day": "date", "at": "timestamp"}
    source = kit.files("in", types=declared, decimal=",", date_format="%Y-%d-%m")
    local.load(TABLE, source)

    assert local.records(TABLE) == [{"n": 1234, "day": date(2024, 2, 1), "at": datetime(2024, 2, 1)}]


def test_a_date_format_never_swaps_the_day_and_month_of_a_date_cell(local):
    save(local, "a.xlsx", workbook(days=[["day"], ["03/02/2024"], [date(2024, 2, 1)]]))
    with pytest.raises(kit.SourceError, match="would swap"):
        local.load(TABLE, kit.files("in", types={"day": "date"}, date_format="%Y-%d-%m"))
    local.load(TABLE, kit.files("in", types={"day": "date"}, date_format="%d/%m/%Y"))
    assert sorted(local.rows(TABLE)) == [(date(2024, 2, 1),), (date(2024, 2, 3),)]


def test_json_takes_a_mark_for_its_text_only_and_clear_dates_without_a_format(local):
    local.write("in/a.json", '[{"p": {"n": 1.234}, "day": "31.01.2024"}, {"p": {"n": "1.234"}, "day": null}]')
    local.load(TABLE, kit.files("in", types={"p.n": "float64", "day": "date"}, decimal=","))

    assert local.rows(TABLE, "p_n", "day") == [(1.234, date(2024, 1, 31)), (1234, None)]


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_nanoseconds_and_coarser_times_share_a_spelling(project, order, together):
    second, files = 1_700_000_000 * 10**9, [[0], [0, 123456789]]
    for number in order:
        nanos = pa.array([second + n for n in files[number]])
        plain, zoned = nanos.cast(pa.timestamp("ns")), nanos.cast(pa.timestamp("ns", "America/Toronto"))
        columns = {"plain": plain, "zoned": zoned, "clock": plain.cast(pa.time64("ns")), "declared": zoned}
        pq.write_table(pa.table(columns), project.root / f"{order.index(number)}.parquet")
        if not together or number == order[-1]:
            project.load(TABLE, kit.files("*.parquet", types={"declared": "string"}))

    assert project.rows(TABLE, *columns) == [
        (f"2023-11-14T{clock}", f"2023-11-14T{clock}Z", clock, f"2023-11-14 {clock}Z")
        for clock in ("22:13:20.000000", "22:13:20.000000", "22:13:20.123456789")
    ]
