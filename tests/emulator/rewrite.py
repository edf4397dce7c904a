"""Snowflake SQL as DuckDB SQL, in one pass. It uses fakesnow's transforms where they are exact."""

import re
from dataclasses import dataclass, field

from fakesnow import transforms
from sqlglot import Dialect, exp
from sqlglot.errors import ErrorLevel, SqlglotError

from . import Refused, strict
from .functions import MACROS

SNOWFLAKE = Dialect.get_or_raise("snowflake")
Type = exp.DataType.Type
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul)
_plans = {}


@dataclass
class Plan:
    """Each table in `statements` is written "@table<n>", a place in `tables`, for the session to resolve."""

    kind: str
    statements: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    target: tuple | None = None
    action: str = ""
    object: str = ""
    temporary: bool = False
    copy_grants: bool = False


def mangle(name):
    """DuckDB ignores case in names and Snowflake does not, so spell the lower case out."""
    return "".join(f"^{letter.upper()}" if letter.islower() else letter for letter in name)


def unmangle(name):
    return re.sub(r"\^(.)", lambda found: found[1].lower(), name)


def plan(sql, duckdb_functions):
    if sql not in _plans:
        if len(_plans) > 2000:
            _plans.clear()
        try:
            _plans[sql] = _plan(_parse(sql, duckdb_functions))
        except SqlglotError as error:
            raise Refused(1003, "SQL compilation error:\n" + re.sub(r"\x1b\[\d+m", "", str(error))) from None
    return _plans[sql]


def _parse(sql, duckdb_functions):
    tokens = SNOWFLAKE.tokenize(re.sub(r"^CREATE\s+SCOPED", "CREATE", sql))
    for token in strict.called(tokens, duckdb_functions):
        if token.text.upper() in MACROS:
            token.text, token.token_type = f"SF_{token.text.upper()}", type(token.token_type).VAR
    statements = [found for found in SNOWFLAKE.parser().parse(tokens, sql) if found]
    if len(statements) != 1:
        raise Refused(
            8, f"Actual statement count {len(statements)} did not match the desired statement count 1."
        )
    return statements[0]


def _plan(tree):
    nodes = list(tree.walk())
    for node in nodes:
        if type(node) is exp.Identifier:
            strict.check_name(node)
            node.set("this", mangle(node.this) if node.quoted else node.this.upper())
            node.set("quoted", True)
    strict.check(nodes)
    if isinstance(tree, exp.Query):
        planned = Plan("SELECT")
    elif isinstance(tree, exp.Insert | exp.Update | exp.Delete | exp.Merge):
        planned = Plan(tree.key.upper(), target=_parts(tree.this.find(exp.Table)))
    elif isinstance(tree, exp.Create | exp.Drop | exp.Alter) and tree.args["kind"].upper() in (
        "TABLE",
        "VIEW",
    ):
        planned = _ddl(tree)
    else:
        raise Refused(2, f"The emulator does not support: {tree.sql('snowflake')[:200]}", "0A000")
    common = {node.alias for node in nodes if type(node) is exp.CTE}
    for node in reversed(nodes):  # children first
        if type(node) is exp.Table and type(node.this) is exp.Identifier:
            if node.db or node.name not in common:
                _number(node, planned)
        elif (rewritten := _rewritten(node)) is not node:
            _swap(node, rewritten)
    planned.statements = [_duckdb(statement) for statement in _statements(tree)]
    return planned


def _swap(node, rewritten):
    """Put `rewritten` in the node's place. A function is a wrapper, to be called with the node."""
    holder = exp.Null()
    node.replace(holder)
    holder.replace(rewritten(node) if callable(rewritten) else rewritten)


def _parts(table):
    return tuple(part.name for part in table.parts)


def _number(table, planned):
    parts = _parts(table)
    if parts not in planned.tables:
        planned.tables.append(parts)
    if not table.alias and not isinstance(
        table.parent, exp.Schema | exp.Create | exp.Drop | exp.Alter | exp.Insert
    ):
        table.set("alias", exp.TableAlias(this=table.this.copy()))
    table.set("this", exp.to_identifier(f"@table{planned.tables.index(parts)}", quoted=True))
    table.set("db", None)
    table.set("catalog", None)


def _ddl(tree):
    properties = tree.args.get("properties")
    kinds = {type(one) for one in properties.expressions} if properties else set()
    temporary = exp.TemporaryProperty in kinds
    tree.set("properties", exp.Properties(expressions=[exp.TemporaryProperty()]) if temporary else None)
    return Plan(
        "DDL",
        target=_parts((tree.this or tree.args["tables"][0]).find(exp.Table)),
        action="REPLACE" if tree.args.get("replace") else tree.key.upper(),
        object=tree.args["kind"].upper(),
        temporary=temporary,
        copy_grants=exp.CopyGrantsProperty in kinds,
    )


def _statements(tree):
    if isinstance(tree, exp.Create) and (clone := tree.args.get("clone")):
        tree.set("clone", None)
        tree.set("expression", exp.select("*").from_(clone.this))
    if isinstance(tree, exp.Alter):
        return transforms.alter_table_add_multiple_columns(tree)
    if isinstance(tree, exp.Merge) and tree.find(exp.Update):
        repeats = exp.select(call("error", exp.Literal.string("Duplicate row detected during DML action")))
        repeats = repeats.from_(tree.this.copy()).join(tree.args["using"].copy(), on=tree.args["on"].copy())
        return [
            repeats.group_by(exp.column("rowid", tree.this.alias, quoted=True)).having("count(*) > 1"),
            tree,
        ]
    return [tree]


def _duckdb(tree):
    return tree.sql("duckdb", copy=False, unsupported_level=ErrorLevel.IGNORE)


def call(name, *arguments):
    return exp.Anonymous(this=name, expressions=list(arguments))


def _variant(value):
    return call("sf_to_variant", value)


def _rewritten(node):
    kind = type(node)
    if kind in (exp.Cast, exp.TryCast):
        return _cast(node)
    if kind is exp.DataType:
        return _type(node)
    if kind is exp.Coalesce and any(text.name == "kit says: " for text in node.find_all(exp.Literal)):
        # Snowflake does not promise to stop at the first value, which matters where a later one raises.
        return call("sf_first", call("list_value", node.this, *node.expressions))
    if kind in _ARITHMETIC and isinstance(node.left, exp.Column) and _is_selected(node):
        _swap(node.left, lambda value: call("sf_wide", value))
    if kind is exp.Sum and not isinstance(node.this, exp.Distinct | exp.Literal):
        _swap(node.this, lambda value: call("sf_number", value))
    if kind is exp.Median and not isinstance(node.parent, exp.Window):
        # Of decimals it has three more places. Doubles stay doubles in this sum.
        _swap(node.this, lambda value: exp.Add(this=exp.paren(value), expression=exp.Literal.number("0.000")))
    if kind is exp.Div:
        return call("sf_divide", node.this, node.expression)
    if kind is exp.DPipe:
        for side in (node.left, node.right):
            # A macro repeats its argument, so a long chain of them would never bind.
            if isinstance(side, exp.Column | exp.Paren) and not isinstance(side.unnest(), exp.DPipe):
                _swap(side, lambda side: call("sf_text", side))
    if kind is exp.ToNumber and set(node.text("format")) == {"X"}:
        return exp.cast(exp.DPipe(this=exp.Literal.string("0x"), expression=node.this), "bigint")
    if kind is exp.ToNumber and node.text("format") == "TM":
        node.set("format", None)
    if kind in (exp.ArgMax, exp.ArgMin):
        return call(f"arg_{node.key[3:]}_null", node.this, node.expression)
    if kind is exp.Pad:
        _swap(node.expression, lambda length: exp.cast(length, "int", copy=False))
    if kind in (exp.Transform, exp.ArrayFilter):
        items = exp.Cast(this=node.this, to=exp.DataType.build("json[]", dialect="duckdb"))
        return _variant(
            call("list_filter" if kind is exp.ArrayFilter else "list_transform", items, node.expression)
        )
    if kind is exp.WithinGroup and isinstance(node.this, exp.PercentileCont):
        return call("quantile_cont", node.expression.expressions[0].this, node.this.this)
    if kind is exp.Mod:
        return exp.Mod(this=node.this, expression=call("sf_divisor", node.expression))
    if kind is exp.Literal and node.is_string and "\0" in node.this:
        return call("decode", call("unhex", exp.Literal.string(node.this.encode().hex())))
    if kind is exp.Bracket:
        return call("sf_get", node.this, node.expressions[0])
    if kind is exp.JSONExtract:
        return lambda node: exp.Paren(this=node)
    if kind is exp.Array:
        return call("to_json", exp.Array(expressions=[_variant(item) for item in node.expressions]))
    if kind is exp.ArrayConstructCompact:
        return call("sf_compact", exp.Array(expressions=[_variant(item) for item in node.expressions]))
    if kind is exp.CountIf and not isinstance(node.parent, exp.Window):
        return lambda node: call("nullif", node, exp.Literal.number(0))
    if kind is exp.GroupConcat and not isinstance(node.parent, exp.Window):
        node.set("separator", node.args.get("separator") or exp.Literal.string(""))
        return lambda node: call("coalesce", node, exp.Literal.string(""))
    if kind is exp.RegexpExtract:
        found = call("regexp_matches", node.this.copy(), node.expression.copy())
        return lambda node: exp.Case(ifs=[exp.If(this=found, true=node)])
    if kind in (exp.Struct, exp.JSONObject):
        pairs = [(_key(pair.this), _variant(pair.expression)) for pair in node.expressions]
        kept = exp.Boolean(this=kind is exp.JSONObject)
        return call("sf_object", call("json_object", *(part for pair in pairs for part in pair)), kept)
    if kind in (exp.ArrayAgg, exp.WithinGroup, exp.Window):
        return _aggregate(node)
    if kind is exp.Avg and not isinstance(node.parent, exp.Window):
        return lambda node: call(
            "sf_scaled", node, node.this.copy() if node.find(exp.Star) else _sample(node)
        )
    if kind is exp.DateAdd and node.unit.name.upper() in ("DAY", "WEEK", "MONTH", "QUARTER", "YEAR"):
        return lambda node: call("cast_to_type", node, _dated(node.this.copy()))
    if kind in (exp.TimestampTrunc, exp.DateTrunc):
        return lambda node: call("cast_to_type", node, node.this.copy())
    if transform := _FAKESNOW.get(kind):
        return transform(node)
    return node


def _time_slice(node):
    """Slices are counted from 1970, and weeks from the Monday before."""
    unit = node.args["unit"].name.upper()
    origin = exp.cast(exp.Literal.string("1969-12-29" if unit == "WEEK" else "1970-01-01"), "timestamp")
    size = exp.cast(exp.Literal.string(f"{node.expression.name} {unit}"), "interval")
    return call("time_bucket", size, node.this, origin)


_FAKESNOW = {
    exp.TimeSlice: _time_slice,
    exp.Lateral: transforms.flatten,
    exp.TableFromRows: transforms.flatten,
    exp.Values: transforms.values_columns,
    exp.ObjectAgg: transforms.object_agg,
    exp.HexString: transforms.hex_string,
    exp.ToNumber: transforms.to_decimal,
    exp.CurrentVersion: transforms.current_version,
}


def _is_selected(node):
    """Only a whole column is widened, since DuckDB's functions take no decimal for an integer."""
    while isinstance(node.parent, (*_ARITHMETIC, exp.Paren)):
        node = node.parent
    return isinstance(node.parent, exp.Alias | exp.Select)


def _sample(average):
    value = average.this.expressions[0] if isinstance(average.this, exp.Distinct) else average.this
    return call("min", value.copy())


def _dated(value):
    return exp.cast(value, "timestamp") if value.is_string else value


def _key(key):
    return exp.Literal.string(unmangle(key.name)) if isinstance(key, exp.Identifier) else key


def _aggregate(node):
    """ARRAY_AGG gives a VARIANT without the nulls, wherever its WITHIN GROUP and OVER end."""
    inner = node
    while isinstance(inner, exp.WithinGroup | exp.Window):
        inner = inner.this
    if type(inner) is not exp.ArrayAgg or (
        isinstance(node.parent, exp.WithinGroup | exp.Window) and node.arg_key == "this"
    ):
        return node
    return lambda node: call("sf_compact", node)


def _type(node):
    if node.this in (Type.VARIANT, Type.ARRAY, Type.OBJECT):
        return exp.DataType(this=Type.JSON)
    if node.this == Type.DECIMAL and [size.name for size in node.expressions] in (["19", "0"], ["19"]):
        return exp.DataType(this=Type.BIGINT)
    if node.this in exp.DataType.INTEGER_TYPES:
        wide = isinstance(node.parent, exp.ColumnDef)
        return exp.DataType.build("decimal(38, 0)" if wide else "bigint")
    if node.this == Type.DECIMAL and not node.expressions:
        return exp.DataType.build("decimal(38, 0)")
    if node.this == Type.TIMESTAMPNTZ and [size.name for size in node.expressions] == ["9"]:
        return exp.DataType(this=Type.TIMESTAMP_NS)
    plain = {Type.FLOAT: Type.DOUBLE, Type.TIMESTAMPLTZ: Type.TIMESTAMPTZ, Type.TIMESTAMPNTZ: Type.TIMESTAMP}
    if node.this in exp.DataType.TEMPORAL_TYPES or node.this in plain:
        return exp.DataType(this=plain.get(node.this, node.this))
    return node


def _cast(node):
    value, to = node.this, node.to.this
    if isinstance(value, exp.Null):
        return node
    moment = to in (Type.TIMESTAMP, Type.TIMESTAMPTZ)
    if to == Type.DECIMAL:
        for inner in value.find_all(exp.Anonymous):
            inner.set("this", inner.this.replace("SF_GET", "sf_exact_get"))
    if type(node) is exp.TryCast:
        if not (node.args.get("requires_string") and to not in exp.DataType.TEXT_TYPES):
            return node
        text = call("sf_only_text", value)
        return exp.TryCast(this=call("sf_try_moment", text) if moment else text, to=node.to)
    if moment and isinstance(value, exp.Column | exp.RegexpReplace | exp.DPipe | exp.Paren | exp.Concat):
        _swap(value, lambda value: call("sf_moment", value))
    if to == Type.JSON:
        return _variant(value)
    if to in exp.DataType.TEXT_TYPES:
        return value if value.is_string else call("sf_text", value)
    if to == Type.BIGINT and not isinstance(value, exp.Literal):
        return call("sf_whole", value)
    return transforms.timestamp_offsets(node)
