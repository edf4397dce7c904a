"""Snowflake's functions, as its documentation describes them. A VARIANT is JSON in one canonical spelling,
so that equal values are equal text."""

import json
import re
from datetime import datetime, time
from decimal import Context, Decimal

_EXACT = "regexp_matches(typeof({}), 'INT|DECIMAL')"
# A call to one of these names becomes a call to the macro.
MACROS = {
    "PARSE_JSON": "(x) AS sf_canonical(x::VARCHAR)::JSON",
    # Snowflake shows a VARIANT's double with 16 digits. No kinds are kept here, so uploads are rounded at once.
    "UPLOADED_JSON": "(x) AS sf_canonical(sf_shown(x::VARCHAR))::JSON",
    "TRY_PARSE_JSON": "(x) AS sf_canonical(CASE WHEN json_valid(x::VARCHAR) THEN x::VARCHAR END)::JSON",
    "TO_JSON": "(x) AS x::VARCHAR",
    "TO_VARIANT": "(x) AS sf_canonical(to_json(x)::VARCHAR)::JSON",
    "TO_VARCHAR": "(x) AS sf_text(x), (x, model) AS sf_format(typeof(x), x::VARCHAR, model)",
    "TO_CHAR": "(x) AS sf_text(x), (x, model) AS sf_format(typeof(x), x::VARCHAR, model)",
    "GET": """(x, k) AS json_extract(x, CASE WHEN typeof(k) = 'VARCHAR'
        THEN '$."' || replace(replace(k::VARCHAR, '\\', '\\\\'), '"', '\\"') || '"' ELSE '$[' || k || ']' END)""",
    "STRIP_NULL_VALUE": "(x) AS nullif(x::VARCHAR, 'null')::JSON",
    "IS_NULL_VALUE": "(x) AS x::VARCHAR = 'null'",
    "TYPEOF": """(x) AS CASE json_type(x) WHEN 'NULL' THEN 'NULL_VALUE' WHEN 'UBIGINT' THEN 'INTEGER'
        WHEN 'BIGINT' THEN 'INTEGER' WHEN 'DOUBLE' THEN 'DECIMAL' ELSE json_type(x) END""",
    "IS_ARRAY": "(x) AS json_type(x) = 'ARRAY'",
    "IS_OBJECT": "(x) AS json_type(x) = 'OBJECT'",
    "IS_VARCHAR": "(x) AS json_type(x) = 'VARCHAR'",
    "IS_BOOLEAN": "(x) AS json_type(x) = 'BOOLEAN'",
    "IS_INTEGER": "(x) AS json_type(x) IN ('BIGINT', 'UBIGINT')",
    "IS_DOUBLE": "(x) AS json_type(x) IN ('BIGINT', 'UBIGINT', 'DOUBLE')",
    "AS_ARRAY": "(x) AS CASE WHEN json_type(x) = 'ARRAY' THEN x END",
    "AS_OBJECT": "(x) AS CASE WHEN json_type(x) = 'OBJECT' THEN x END",
    "AS_VARCHAR": "(x) AS CASE WHEN json_type(x) = 'VARCHAR' THEN x ->> '$' END",
    "AS_BOOLEAN": "(x) AS CASE WHEN json_type(x) = 'BOOLEAN' THEN x::BOOLEAN END",
    "AS_INTEGER": "(x) AS CASE WHEN json_type(x) IN ('BIGINT', 'UBIGINT') THEN x::BIGINT END",
    "AS_DOUBLE": "(x) AS CASE WHEN json_type(x) IN ('BIGINT', 'UBIGINT', 'DOUBLE') THEN x::DOUBLE END",
    "OBJECT_KEYS": "(x) AS to_json(json_keys(x))",
    "ARRAY_SIZE": "(x) AS CASE WHEN json_type(x) = 'ARRAY' THEN json_array_length(x)::BIGINT END",
    "ARRAY_CONTAINS": "(item, x) AS list_contains(x::JSON[], item)",
    "ARRAY_CAT": "(x, y) AS to_json(x::JSON[] || y::JSON[])",
    "ARRAY_SLICE": "(x, a, b) AS to_json(list_slice(x::JSON[], a + (a >= 0)::INT, b - (b < 0)::INT))",
    "ARRAY_TO_STRING": "(x, gap) AS array_to_string(list_transform(x ->> '$[*]', lambda s: coalesce(s, '')), gap)",
    "SPLIT": "(x, gap) AS to_json(string_split(x, gap))",
    "HEX_ENCODE": "(x) AS hex(x), (x, upper_case) AS CASE WHEN upper_case = 0 THEN lower(hex(x)) ELSE hex(x) END",
    "TO_BINARY": "(x) AS unhex(x), (x, model) AS CASE WHEN upper(model) = 'HEX' THEN unhex(x) ELSE encode(x) END",
    "TO_TIMESTAMP_NTZ": "(x) AS x::TIMESTAMP, (x, model) AS sf_parsed(x, model)",
    "DAYNAME": "(x) AS strftime(x, '%a')",
    "MONTHNAME": "(x) AS strftime(x, '%b')",
}
_HELPERS = {
    "sf_text": """(x) AS CASE WHEN regexp_matches(typeof(x), '^(JSON|DOUBLE|TIME|BLOB)')
        THEN sf_format(typeof(x), x::VARCHAR, '') ELSE x::VARCHAR END""",
    "sf_only_text": """(x) AS CASE WHEN typeof(x) IN ('VARCHAR', '"NULL"') THEN x::VARCHAR
        ELSE error('Function TRY_CAST cannot be used with arguments of type ' || typeof(x)) END""",
    # AUTO lists no +HHMM straight after a clock, and +HH only after a space and seconds.
    "sf_unlisted": r"""(x) AS typeof(x) = 'VARCHAR'
        AND regexp_matches(x::VARCHAR, '(:[\d.]+[+-]\d\d|T[\d:.]+[+-]| \d\d:\d\d[+-])\d\d$')""",
    "sf_moment": "(x) AS CASE WHEN sf_unlisted(x) THEN error('Timestamp is not recognized') ELSE x END",
    "sf_try_moment": "(x) AS CASE WHEN NOT sf_unlisted(x) THEN x END",
    "sf_first": "(x) AS list_filter(x, lambda v: v IS NOT NULL)[1]",
    "sf_whole": "(x) AS CASE WHEN typeof(x) = 'DOUBLE' THEN round(x::DOUBLE)::BIGINT ELSE x::BIGINT END",
    # A sum or product of NUMBER(19, 0) has more digits, and so is no longer the kit's int64.
    "sf_wide": "(x BIGINT) AS x::DECIMAL(19, 0), (x) AS x",
    "sf_number": "(x) AS CASE WHEN typeof(x) = 'BOOLEAN' THEN error('Invalid argument types: (BOOLEAN)') ELSE x END",
    "sf_divisor": "(y) AS CASE WHEN y = 0 THEN error('Division by zero') ELSE y END",
    # Exact numbers divide to six more places, not to a double's sixteen digits.
    "sf_scale": r"(type_) AS coalesce(try_cast(regexp_extract(type_, ',(\d+)', 1) AS INT), 0)",
    "sf_places": "(type_) AS greatest(sf_scale(type_), least(sf_scale(type_) + 6, 12))",
    "sf_exact_get": "(x, k) AS sf_member(x::VARCHAR, to_json(k)::VARCHAR)::JSON",
    "sf_scaled": f"""(x, sample_) AS CASE WHEN {_EXACT.format("sample_")}
        THEN round(x, sf_places(typeof(sample_))) ELSE x END""",
    "sf_divide": f"""(x, y) AS round(x / sf_divisor(y), CASE WHEN {_EXACT.format("x")} AND {_EXACT.format("y")}
        THEN sf_places(typeof(x)) ELSE 400 END)""",
    "sf_compact": "(x) AS sf_canonical(to_json(coalesce(list_filter(x, lambda v: v IS NOT NULL), []))::VARCHAR)::JSON",
    "sf_object": "(x, keep) AS sf_canonical((CASE WHEN keep THEN x ELSE json_merge_patch('{}', x) END)::VARCHAR)::JSON",
    "sf_information_columns": r"""(db, hidden) AS TABLE SELECT
        database_name AS TABLE_CATALOG, schema_name AS TABLE_SCHEMA, table_name AS TABLE_NAME,
        sf_unmangle(column_name) AS COLUMN_NAME, column_index AS ORDINAL_POSITION,
        CASE WHEN regexp_matches(c.data_type, 'INT|DECIMAL') THEN 'NUMBER' ELSE coalesce(MAP {
            'VARCHAR': 'TEXT', 'DOUBLE': 'FLOAT', 'BLOB': 'BINARY', 'JSON': 'VARIANT', 'TIMESTAMP': 'TIMESTAMP_NTZ',
            'TIMESTAMP WITH TIME ZONE': 'TIMESTAMP_LTZ'}[c.data_type], c.data_type) END AS DATA_TYPE,
        CASE WHEN c.data_type LIKE 'DECIMAL%' THEN c.numeric_precision WHEN c.data_type = 'HUGEINT' THEN 38
            WHEN c.data_type LIKE '%INT%' THEN 19 END AS NUMERIC_PRECISION,
        CASE WHEN c.data_type <> 'DOUBLE' THEN c.numeric_scale END AS NUMERIC_SCALE
        FROM duckdb_columns() AS c WHERE database_name = db
        AND NOT list_contains(hidden, concat_ws('.', database_name, schema_name, table_name))""",
}
_DIGITS = Context(prec=38)
_CLOCK = {
    "YYYY": "%Y",
    "MM": "%m",
    "DD": "%d",
    "HH24": "%H",
    "HH12": "%I",
    "MI": "%M",
    "SS": "%S",
    "MON": "%b",
}
_CLOCK |= {
    "MMMM": "%B",
    "DY": "%a",
    "AM": "%p",
    "PM": "%p",
    "YY": "%y",
    "HH": "%H",
    "TZHTZM": "%z",
    "FF6": "%f",
}
_ELEMENT = re.compile("|".join(['"[^"]*"', "FF3", *sorted(_CLOCK, key=len, reverse=True)]), re.IGNORECASE)
_DEFAULT_MODELS = {"TIME": "HH24:MI:SS", "TIMESTAMP": "YYYY-MM-DD HH24:MI:SS.FF3", "DATE": "YYYY-MM-DD"}


def define(duck):
    from .rewrite import unmangle

    duck.create_function("sf_canonical", canonical, ["VARCHAR"], "VARCHAR")
    duck.create_function("sf_shown", shown, ["VARCHAR"], "VARCHAR")
    duck.create_function("sf_unmangle", unmangle, ["VARCHAR"], "VARCHAR")
    duck.create_function("sf_member", member, ["VARCHAR"] * 2, "VARCHAR", null_handling="special")
    duck.create_function("sf_parsed", parsed, ["VARCHAR"] * 2, "TIMESTAMP")
    duck.create_function("sf_format", formatted, ["VARCHAR"] * 3, "VARCHAR", null_handling="special")
    for name, body in (_HELPERS | {f"sf_{name}": body for name, body in MACROS.items()}).items():
        duck.execute(f"CREATE MACRO {name}{body}")


class _Number(str):
    """A number's spelling. One with an exponent, or too many digits, is a double."""

    def plain(self):
        number = Decimal(self)
        if "e" in self.lower() or _DIGITS.plus(number) != number or abs(number) >= 10**38:
            number = Decimal(repr(float(self)))
        return f"{_DIGITS.normalize(_DIGITS.plus(number)):{'f' if abs(number.adjusted()) < 38 else 'e'}}"


def _members(pairs):
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("Error parsing JSON: duplicate object attribute")
    return members


_decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, object_pairs_hook=_members).decode
_encode = json.JSONEncoder(ensure_ascii=False).encode


def canonical(text):
    return _spelt(_decode(text))


def shown(text):
    doubles = r'"(?:[^"\\]|\\.)*"|(\d[\d.]*[eE][+-]?\d+)'
    return re.sub(doubles, lambda found: f"{float(found[1]):.15e}" if found[1] else found[0], text)


def member(text, key):
    """GET without DuckDB's JSON reader, which rounds a long decimal to a double."""
    holder, key = _decode(text or "null"), json.loads(key)
    members = dict(enumerate(holder)) if type(holder) is list else holder
    return _spelt(members[key]) if type(members) is dict and key in members else None


def _spelt(value):
    kind = type(value)
    if kind is _Number:
        return value if value.isdigit() and len(value) < 38 else value.plain()
    if kind is dict:
        return "{" + ",".join(f"{_encode(key)}:{_spelt(value[key])}" for key in sorted(value)) + "}"
    if kind is list:
        return "[" + ",".join(map(_spelt, value)) + "]"
    return _encode(value)


def formatted(type_, text, model):
    """TO_VARCHAR. Without a model it loses digits of doubles and times, as Snowflake's does."""
    if text is None or model is None:
        return None
    if type_ == "JSON":
        return None if text == "null" else json.loads(text) if text.startswith('"') else text
    if type_ == "BLOB":
        return text.encode().decode("unicode_escape").encode("latin-1").hex().upper()
    if type_.startswith(("TIME", "DATE")):
        moment = time.fromisoformat(text) if type_ == "TIME" else datetime.fromisoformat(text)
        model = model or _DEFAULT_MODELS.get(type_, "YYYY-MM-DD HH24:MI:SS.FF3 TZHTZM")
        return _ELEMENT.sub(lambda found: _clock_element(moment, found[0]), model)
    if not model:
        return f"{float(text):.10g}".replace("nan", "NaN")
    if scientific := re.fullmatch(r"FM9\.(0+)EEEEE", model):
        mantissa, exponent = f"{float(text):.{len(scientific[1])}e}".split("e")
        return f"{mantissa}E{int(exponent):+04d}"
    raise ValueError(f"The emulator does not know the format {model!r} for {type_}")


def _clock_element(moment, element):
    if element.startswith('"'):
        return element[1:-1]
    if element.upper() == "TZHTZM" and not moment.utcoffset():
        return "Z"
    if element.upper() == "YYYY":
        return f"{moment.year:04d}"
    return moment.strftime("%f")[:3] if element.upper() == "FF3" else moment.strftime(_CLOCK[element.upper()])


def parsed(text, model):
    return datetime.strptime(
        text, _ELEMENT.sub(lambda found: _CLOCK.get(found[0].upper(), found[0].strip('"')), model)
    )
