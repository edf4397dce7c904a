"""`types=` casts in Python and `kit.pick` in SQL. They must take the same text, and give the same values."""

import kit
from kit.engines.casts import cast
from kit.sources import pieces
from kit.sources.declared import Declared

NUMBERS = """7 -7 +7 007 7. 7.0 7.5 .5 1.505 1.50000 1e3 15e-1 1500E-2 1.2e-7 1e999 1e-999 0e5 -0.0 1_000 0x10
1,5 x true 9223372036854775807 9223372036854775808 99999999.99 100000000 inf -Infinity"""
CLOCKS = "08 08:00 0800 080000 08:00:00.5 08:00:00,5 00:00:00 08:00:00.123456000 08:00:00.1234567 25:00 8:00"
OFFSETS = ["", "Z", "+05:30", "+0530", "-02", " +05:30"]
MOMENTS = [
    *[
        "2031-04-03",
        "20310403",
        "2031-02-30",
        "2031-4-3",
        "03/04/2031",
        "0",
        "1704067200",
        "1704067200.25",
        "-100000000",
        "1704067200000",
        "7",
    ],
    *(f"2031-04-03T{clock}{offset}" for clock in CLOCKS.split() for offset in OFFSETS),
    *["2031-04-03 08:00", "20310403T080000Z", "2024-11-03 01:30", "2024-03-10 02:30", "2024-11-03 02:30"],
    *["2024-11-02 01:30", "2024-11-04 01:30", "2024-03-09 02:30", "2024-03-11 02:30"],
]
TEXTS = {
    "boolean": ["true", "false", "TRUE", "Yes", "no", "t", "F", "1", "0", "2", "on"],
    "int64": NUMBERS.split(),
    "decimal(10, 2)": NUMBERS.split(),
    "float64": [text for text in NUMBERS.split() if len(text) < 19],  # SQL takes the nearest double
    "time": [*CLOCKS.split(), "T08:00", "08:00Z"],
    "date": MOMENTS,
    "timestamp": MOMENTS,
    "timestamp('UTC')": MOMENTS,
    "timestamp('America/Toronto')": MOMENTS,
    "timestamp('America/Toronto') earlier": MOMENTS,
    "timestamp('America/Toronto') later": MOMENTS,
}


def in_python(declared, text):
    try:
        return declared.from_pieces({"string": pieces.texts([text.encode()])})[declared.type][0].as_py()
    except kit.SourceError:
        return None


def test_sql_and_python_cast_alike(project):
    warehouse = kit.stage("raw/t").warehouse
    sql = warehouse.dialect
    for type_, texts in TEXTS.items():
        declared, texts = Declared.parse("v", type_), [*texts, f" {texts[0]}\n", ""]
        rows = ", ".join(f"({n}, {sql.string(text)})" for n, text in enumerate(texts))
        found = warehouse.rows(
            f"SELECT {cast(sql, 'v', declared.cast)} FROM (VALUES {rows}) AS t(n, v) ORDER BY n"
        )

        expected = {text: in_python(declared, text) for text in texts}
        assert {text: value for text, (value,) in zip(texts, found, strict=True)} == expected, type_
        assert None in expected.values() and any(expected.values())
