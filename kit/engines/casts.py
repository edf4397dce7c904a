"""The rule of `kit.values.casts` in SQL that runs on both engines."""

from kit.engines.dialect import Dialect
from kit.values import types
from kit.values.casts import BOOLEANS, EPOCH_SECONDS, NUMBER, Cast

_OFFSET = "(Z|[+-][0-9]{2}(:?[0-9]{2})?)"
_CLOCK = "[0-9]{2}(:?[0-9]{2}(:?[0-9]{2}([.,][0-9]{1,6}0*)?)?)?"
_MOMENT = f"[0-9]{{4}}-?[0-9]{{2}}-?[0-9]{{2}}([Tt ]{_CLOCK} ?{_OFFSET}?)?"
_DAY, _TIME = "[0-9]{4}-[0-9]{2}-[0-9]{2}", "[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,6})?"
# The usual spellings, which each engine's own cast reads exactly.
_USUAL = {
    types.DATE: _DAY,
    types.TIME: _TIME,
    types.TIMESTAMP: f"{_DAY}[T ]{_TIME}",
    types.INSTANT: f"{_DAY}[T ]{_TIME}(Z|[+-][0-9]{{2}}:[0-9]{{2}})",
}
# In this order, they give any other ISO 8601 time its dashes, colons and seconds.
_TO_USUAL = [
    ("^([0-9]{4})-?([0-9]{2})-?([0-9]{2}).?", r"\1-\2-\3T"),
    (" ", ""),
    ("T$", "T00"),
    ("T([0-9]{2})([0-9]{2})", r"T\1:\2"),
    ("(T..:..)([0-9]{2})", r"\1:\2"),
    ("(T..)([-+Z]|$)", r"\1:00\2"),
    ("(T..:..)([-+Z]|$)", r"\1:00\2"),
    ("[.,]([0-9]{1,6})0*", r".\1"),
]
_SPACE = " \t\r\n"
_MICROSECONDS_A_DAY = 86_400 * 10**6


def cast(sql: Dialect, text: str, to: Cast) -> str:
    """Text as a declared type, or null where it does not fit. A float64 is the nearest one."""
    if to.type in (types.TEXT, types.NULL):
        return text
    if to.type == types.JSON:
        return sql.parse_json(text)
    if to.type == types.BINARY:
        return sql.utf8(text)
    return sql.let([text], lambda text: _plain(sql, text, to))


def _plain(sql: Dialect, text: str, to: Cast) -> str:
    trimmed = f"TRIM({text}, {sql.string(_SPACE)})"
    if to.type == types.BOOLEAN:
        cases = " ".join(f"WHEN '{word}' THEN {sql.literal(value)}" for word, value in BOOLEANS.items())
        other = sql.let([f"LOWER({trimmed})"], lambda word: f"CASE {word} {cases} END")
        return f"CASE {text} WHEN 'true' THEN TRUE WHEN 'false' THEN FALSE ELSE {other} END"
    if types.is_number(to.type):
        _, scale = types.digits(to.type) or (0, 99)
        usual = f"-?[0-9]{{1,38}}([.][0-9]{{1,{scale}}})?" if scale else "-?[0-9]+"
        other = sql.let([trimmed], lambda text: _number(sql, text, to.type))
    else:
        usual, other = _USUAL[to.type], sql.let([trimmed], lambda text: _temporal(sql, text, to))
    return f"CASE WHEN {sql.matches(text, usual)} THEN {sql.try_cast(text, to.type)} ELSE {other} END"


def _number(sql: Dialect, text: str, type_: str) -> str:
    if type_ == types.DOUBLE:
        value, infinity = sql.try_cast(text, type_), sql.literal(float("inf"))
        in_range = f"ABS({value}) < {infinity} AND ({value} <> 0 OR {significant_digits(text)} = '')"
        named = sql.matches(f"LOWER({text})", "[+-]?(nan|inf|infinity)")
        return f"CASE WHEN {named} OR {sql.matches(text, NUMBER)} AND {in_range} THEN {value} END"
    _, scale = types.digits(type_) or (0, 0)
    value = f"CAST({sql.try_cast(text, types.decimal(types.MAX_DIGITS, scale))} AS VARCHAR)"
    exact = f"{sql.matches(text, NUMBER)} AND {significant_digits(text)} = {significant_digits(value)}"
    return f"CASE WHEN {exact} THEN {sql.try_cast(text, type_)} END"


def significant_digits(number: str) -> str:
    """Of a number's text. Rounding always changes them."""
    return f"TRIM(REPLACE(SPLIT_PART(LOWER({number}), 'e', 1), '.', ''), '+-0')"


def _temporal(sql: Dialect, text: str, to: Cast) -> str:
    wanted = sql.type(to.type)
    if to.type == types.TIME:
        clock = _moment(sql, f"'2000-01-01T' || LTRIM({text}, 'T')")
        return f"CASE WHEN {sql.matches(text, f'T?{_CLOCK}')} THEN CAST({clock} AS {wanted}) END"
    # A date is the day as written, whatever the offset.
    written = _moment(
        sql, sql.replace(text, f"([Tt ]{_CLOCK}) ?{_OFFSET}$", r"\1") if to.type == types.DATE else text
    )
    if to.zone != "UTC":
        has_offset = sql.matches(text, f".{{8}}.*[Tt ].*{_OFFSET}")
        written = sql.let(
            [written], lambda at: f"CASE WHEN {has_offset} THEN {at} ELSE {_from_local(sql, at, to)} END"
        )
    microseconds = f"CAST({sql.try_cast(text, types.decimal(30, 6))} * 1000000 AS BIGINT)"
    from_epoch = sql.add_microseconds(f"CAST('1970-01-01' AS {sql.type(types.TIMESTAMP)})", microseconds)
    moment = (
        f"CASE WHEN {sql.matches(text, EPOCH_SECONDS)} THEN {from_epoch} "
        f"WHEN {sql.matches(text, _MOMENT)} THEN {written} END"
    )
    if to.type == types.DATE:
        return sql.let(
            [moment], lambda at: f"CASE WHEN {at} = CAST({at} AS DATE) THEN CAST({at} AS DATE) END"
        )
    return f"CAST({moment} AS {wanted})"


def _moment(sql: Dialect, text: str) -> str:
    """ISO 8601 text as a timestamp in UTC."""
    for pattern, replacement in _TO_USUAL:
        text = sql.replace(text, pattern, replacement)
    return f"CAST({sql.try_cast(text, types.INSTANT)} AS {sql.type(types.TIMESTAMP)})"


def _from_local(sql: Dialect, local: str, to: Cast) -> str:
    """A local time in UTC. It has two readings, by the zone's offsets a day before and a day after."""
    readings = [
        sql.add_microseconds(
            sql.in_zone(sql.add_microseconds(local, str(shift)), to.zone, "UTC"), str(-shift)
        )
        for shift in (-_MICROSECONDS_A_DAY, _MICROSECONDS_A_DAY)
    ]

    def choose(one: str, other: str) -> str:
        shows, other_shows = (f"{sql.in_zone(at, 'UTC', to.zone)} = {local}" for at in (one, other))
        unclear = {"earlier": f"LEAST({one}, {other})", "later": f"GREATEST({one}, {other})", None: "NULL"}
        return (
            f"CASE WHEN {one} <> {other} AND ({shows}) = ({other_shows}) THEN {unclear[to.rule]} "
            f"WHEN {shows} THEN {one} ELSE {other} END"
        )

    return sql.let(readings, choose)
