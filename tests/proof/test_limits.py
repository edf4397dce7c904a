"""Each stated limit, at its real size, in a process whose memory, files and CPU time are capped."""

import bz2
import gzip
import io
import json
import lzma
import re
import sys
import time
import zipfile
from functools import cache

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kit
from kit.engines.catalog import take_lock
from kit.engines.snowflake import connection as snowflake_connection
from tests.proof.capped import load_under_caps
from tests.support import Reply, expect

MB = 2**20
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the caps")
PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda plain: pa.compress(plain, "zstd", asbytes=True),
}
DEEP = b'[{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}]"
JUST_TOO_DEEP = b'[{"a":' + b"[" * 201 + b"]" * 201 + b"}]"
WIDE = json.dumps([{f"field_{n}": n for n in range(2001)}]).encode()
ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "ha"}">' for n in range(10))
LAUGHS = f'<?xml version="1.0"?><!DOCTYPE r [{ENTITIES}]><r><a>&e9;</a></r>'


def bomb(kind, unit=b" "):
    """Four gigabytes when unpacked: each format allows one stream after another."""
    return PACKERS[kind](unit * (MB // len(unit))) * 4096


@cache
def zipped(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, b" " * 130 * MB)
    return packed.getvalue()


def crowded_zip():
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number in range(100_001):
            archive.writestr(zipfile.ZipInfo(f"{number}.csv"), b"")
    return packed.getvalue()


def parquet(column, names="a", **options):
    table = pa.table(dict.fromkeys(names, column))
    pq.write_table(table, packed := io.BytesIO(), compression="zstd", store_schema=False, **options)
    return packed.getvalue()


def repeated(value, times):
    return pa.DictionaryArray.from_arrays(np.zeros(times, "int8"), [value])


def in_one_list(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


def in_structs(values):
    return pa.StructArray.from_arrays([values], ["b"])


def many_rows():
    """A billion nulls. Only the footer, which is all that is read, repeats the row group."""
    about, more = (pq.read_metadata(io.BytesIO(one)) for one in [parquet(pa.nulls(10**6))] * 2)
    for _ in range(999):
        about.append_row_groups(more)
    about.write_metadata_file(packed := io.BytesIO())
    return packed.getvalue()


def workbook(rows, text="x"):
    """`rows` is the XML below a header, in which shared string 0 is `text`."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    space = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = f'<Override PartName="/xl/strings.xml" ContentType="{kind}"/>'
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("<Override", f"{listed}<Override", 1)
    parts["xl/strings.xml"] = f"<sst {space}><si><t>{text}</t></si><si><t>name</t></si></sst>"
    data = f'<sheetData><row><c t="s"><v>1</v></c></row>{rows}</sheetData>'
    parts["xl/worksheets/sheet1.xml"] = f"<worksheet {space}>{data}</worksheet>"
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return packed.getvalue()


SHARED = '<row><c t="s"><v>0</v></c></row>'
REPEATS = {
    "long value.parquet": lambda: parquet(repeated("x" * (MB - 100), 10_000), write_statistics=False),
    "after a null.parquet": lambda: parquet(
        in_structs(pa.DictionaryArray.from_arrays([None] + [0] * 10_000, ["x" * 500_000]))
    ),
    "shorter value.parquet": lambda: parquet(repeated("x" * 16_000, 10**6)),
    "short value.parquet": lambda: parquet(repeated("x" * 1000, 5 * 10**6)),
    "row groups.parquet": lambda: parquet(repeated("x" * 100_000, 20_000), row_group_size=1000),
    "wide rows.parquet": lambda: parquet(repeated("x" * 1000, 120_000), names="abcdefgh"),
    "in a list.parquet": lambda: parquet(in_one_list(repeated("x" * 1000, 10**6))),
    "in structs.parquet": lambda: parquet(in_structs(repeated("x" * 100_000, 10**5))),
    "list items.parquet": lambda: parquet(in_one_list(pa.nulls(10**7))),
    "listed structs.parquet": lambda: parquet(in_one_list(in_structs(pa.repeat(True, 10**6)))),
    "rows.parquet": many_rows,
    "fixed width.parquet": lambda: parquet(pa.nulls(2000, pa.binary(100_000))),
    "prefixes.parquet": lambda: parquet(
        pa.chunked_array([["x" * 100_000] * 100] * 20),
        use_dictionary=False,
        column_encoding="DELTA_BYTE_ARRAY",
    ),
    "shared string.xlsx": lambda: workbook(SHARED * 10_000, "x" * MB),
    "far row.xlsx": lambda: workbook(SHARED.replace("<row", '<row r="2000000000"')),
    "far columns.xlsx": lambda: workbook(SHARED * 200 + '<row><c r="ZZZ1"/></row>' * 100_000),
}
ORDINARY = {
    "constant.parquet": lambda: parquet(repeated("x" * 100, 3 * 10**6)),
    "widest rows.parquet": lambda: parquet(repeated("x" * 1000, 600_000), names="abc"),
    "constant structs.parquet": lambda: parquet(in_structs(repeated("x" * 1000, 400_000))),
    "constant lists.parquet": lambda: parquet(
        pa.FixedSizeListArray.from_arrays(repeated("tag", 3 * 10**6), 3)
    ),
    "longest list.parquet": lambda: parquet(in_one_list(in_structs(pa.repeat(True, 950_000)))),
    "formatted last cell.xlsx": lambda: workbook(SHARED + '<row r="1048576"><c r="XFD1048576"/></row>'),
}


def endless(request):
    request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
    while True:
        request.handler.wfile.write(b" " * MB)


def typed(body, kind):
    return Reply(body, headers={"Content-Type": kind})


PAGES = {
    "a declared size": (lambda _: Reply(b"[]", headers={"Content-Length": 2**40}), "128 MB"),
    "no end": (endless, "128 MB"),
    "a gzip encoding": (lambda _: Reply(bomb("gz"), headers={"Content-Encoding": "gzip"}), "128 MB"),
    "a gzip file": (lambda _: bomb("gz"), "128 MB"),
    "a gzip file of blank lines": (lambda _: typed(bomb("gz", b"\n"), "application/jsonl"), "128 MB"),
    "a gzip file of rows": (lambda _: typed(bomb("gz", b"1\n"), "text/csv"), "128 MB"),
    "a zip file": (lambda _: zipped("a.json"), "128 MB"),
    "deep JSON": (DEEP, "200 levels"),
    "201 levels": (JUST_TOO_DEEP, "200 levels"),
    "deep XML": (typed("<a>" * 100_000 + "</a>" * 100_000, "text/xml"), "200 levels"),
    "XML entities": (typed(LAUGHS, "text/xml"), "entities"),
    "a CSV line": (lambda _: typed(b"a\n" + b"x" * 17 * MB, "text/csv"), "16,777,216"),
    "2,001 fields": (WIDE, "2,000"),
    "redirects": (Reply({}, 302, {"Location": "/t"}), "10 times"),
    "a wait of a day": (Reply({}, 429, {"Retry-After": 86400}), "max_wait"),
}
FILES = {
    **{f"a.csv.{kind}": (lambda kind=kind: bomb(kind), "200 times its size") for kind in PACKERS},
    "a.zip": (lambda: zipped("a.json"), "200 times its size"),
    "a.xlsx": (lambda: zipped("a.json"), "200 times its size"),
    "long.parquet": (lambda: parquet([" " * 130 * MB], write_statistics=False), "200 times its size"),
    **{name: (make, "200 times its size") for name, make in REPEATS.items()},
    "late header.csv": (lambda: b"\n" * 101 + b"a,b\n1,2\n", "100 empty rows"),
    "crowded.zip": (crowded_zip, "100,000"),
    "line.csv": (lambda: b"a\n" + b"x" * 17 * MB, "16,777,216"),
    "wide.csv": (
        lambda: ",".join(f"c{n}" for n in range(2001)).encode() + b"\n" + b"1," * 2000 + b"1\n",
        "2,000",
    ),
    "wide.json": (lambda: WIDE, "2,000"),
    "deep.json": (lambda: DEEP, "200 levels"),
}
SOURCES = {
    "windows": (
        "api.stream('t', cursor=kit.cursor(param='n', start=0, end=10**12, step=1))",
        "1,000,000 windows",
    ),
    "workers": ("kit.api(url, workers=10**6).stream('t')", "256"),
    "a record inside itself": ("[(record := {}).setdefault('a', record)]", "200 levels"),
    "a field for each record": ("({f'f{n}': n} for n in range(10**9))", "2,000"),
    "an export": ("api.job('job', poll='job', every=0.01)", "times its size|MB"),
    "a connector's line": (
        f"kit.airbyte([{sys.executable!r}, '-c', 'while True: print(2**20 * \"x\", end=\"\")']).stream('t')",
        "limit",
    ),
}


def refused(project, source, message, url="", disk=256, **caps):
    said = load_under_caps(project.root, source, url, disk=disk, **caps)
    assert re.match(f"(?s)(Source|Status|Config|Gate)Error: .*({message})", said), said


@pytest.mark.parametrize("case", PAGES)
def test_a_response_past_a_limit_is_refused(local, server, case):
    server.routes["/t"], message = PAGES[case]
    refused(local, "api.stream('t')", message, server.url)


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * ("far " in n)) for n in FILES])
def test_a_file_past_a_limit_is_refused(local, name):
    make, message = FILES[name]
    (local.root / name).write_bytes(make())
    refused(local, f"kit.files({name!r})", message)


@pytest.mark.slow
@pytest.mark.parametrize("name", ORDINARY)
def test_repeats_within_the_limits_load_under_the_cap(local, name):
    if name.startswith("widest"):
        local.configure_target(memory_limit="600MB")  # DuckDB goes by the machine's memory, not by the cap
    (local.root / name).write_bytes(ORDINARY[name]())
    assert load_under_caps(local.root, f"kit.files({name!r})", seconds=60) == "published"


@pytest.mark.slow  # it pauses between tries
def test_a_sixth_retry_is_not_made(local, server):
    server.routes["/t"] = Reply({}, 503, {"Retry-After": 0})
    refused(local, "api.stream('t')", "503", server.url)
    assert len(server.requests) == 6


@pytest.mark.parametrize("pause", [0.02, 1])
def test_a_page_that_trickles_or_stalls_times_out(local, server, pause):
    def trickle(request):
        request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
        while True:
            request.handler.wfile.write(b" ")
            time.sleep(pause)

    server.routes["/t"] = trickle
    refused(local, "kit.api(url, timeout=0.1, retries=0).stream('t')", "timed out", server.url)


@pytest.mark.slow
@pytest.mark.parametrize("project", ["snowflake"], indirect=True)
def test_a_commit_does_not_wait_for_another_for_ever(project, monkeypatch):
    monkeypatch.setitem(snowflake_connection._OWN_SESSION, "LOCK_TIMEOUT", 1)
    project.load("raw.t", [{"a": 1}])
    other = kit.connect().warehouse

    with other.transaction():
        take_lock(other)
        with pytest.raises(kit.KitError, match="lock"):
            project.load("raw.t", [{"a": 2}])
    assert project.rows("raw.t") == [(1,)]


def test_long_names_and_numbers_meet_their_limits(local):
    records = "[{'a' * 10**6: 10**38 - 1, 'b': 10**38}]"
    assert "not a table's name" in load_under_caps(local.root, records, table=f"raw.{'t' * 101}")
    assert load_under_caps(local.root, records, table=(table := f"raw.{'t' * 100}")) == "published"
    assert local.records(table) == [{"a" * 200: 10**38 - 1, "b": str(10**38)}]


def test_more_than_a_tenth_does_not_go_to_quarantine(local):
    local.suite("raw.t", expect("expect_column_values_to_not_be_null", column="a", on_fail="quarantine"))
    refused(local, "[{'a': 1}] * 899 + [{'a': None}] * 101", "max_quarantine")
    assert load_under_caps(local.root, "[{'a': 1}] * 900 + [{'a': None}] * 100") == "published"


@pytest.mark.slow
def test_great_expectations_is_not_given_too_many_rows(local):
    (local.root / "a.parquet").write_bytes(parquet(repeated("2024", 10**6 + 1)))
    local.suite("raw.t", expect("expect_column_values_to_be_dateutil_parseable", column="a"))
    refused(local, "kit.files('a.parquet')", "1,000,000 rows")


@pytest.mark.parametrize("case", SOURCES)
def test_a_source_past_a_limit_is_refused(local, server, case):
    server.routes["/job"] = {"status": "done", "url": f"{server.url}/export.jsonl.gz"}
    server.routes["/export.jsonl.gz"] = lambda _: typed(
        bomb("gz", b'{"a": "%b"}\n' % (b"x" * 500)), "application/jsonl"
    )
    refused(local, *SOURCES[case], server.url)


@pytest.mark.slow  # it falls back on Great Expectations
@pytest.mark.parametrize("regex", ["a{1001}", "((a{100}){100}){100}"])
def test_a_pattern_past_the_limit_is_refused(local, regex):
    local.suite("raw.t", expect("expect_column_values_to_match_regex", column="a", regex=regex))
    refused(local, "[{'a': 'a'}]", "repetition")


@pytest.mark.slow
def test_a_json_document_past_the_limit_is_refused(local):
    with (local.root / "a.json").open("wb") as sparse:
        sparse.truncate(2**31)
    refused(local, "kit.files('a.json')", "1,073,741,824", memory=4096, seconds=60)


def test_the_caps_hold(local):
    assert load_under_caps(local.root, "[{'a': bytearray(2**31)}]").startswith("MemoryError")
    assert load_under_caps(local.root, "[sum(range(10**12))]", seconds=1) == "killed at a cap"
    assert "too large" in load_under_caps(local.root, "open('a', 'wb').write(bytes(2**21))", disk=1)
    assert load_under_caps(local.root, "[{'a': 1}]") == "published"
