"""Users' SQL, from the dialect it was written in to the warehouse's.

A query means what it means in its own dialect. It crosses to the other engine only where each of its parts
has a bridge.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError, UnsupportedError

from kit.engines.base import Shape
from kit.project.errors import ConfigError, nearest
from kit.query.translate.binder import Binder, NoColumnError, UnknownError, qualified
from kit.query.translate.from_duckdb import FromDuckDB
from kit.query.translate.from_snowflake import FromSnowflake
from kit.query.translate.nodes import Node, drop_layers
from kit.query.translate.parameters import bind, spelt_for
from kit.query.translate.parsing import parse
from kit.values.names import free_name, snake_case

_BRIDGES = {"duckdb": FromDuckDB, "snowflake": FromSnowflake}
_READ_BY_NAME = {"query", "query_table", "histogram", "histogram_values", "to_query"}
_Type = exp.DataType.Type
# Snowflake has no 32-bit float, and DuckDB keeps no offset.
_ALIKE = {_Type.FLOAT: _Type.DOUBLE, _Type.TIMESTAMPTZ: _Type.TIMESTAMPLTZ}


def translate(
    query: str,
    written_in: str,
    engine: str,
    shape_of: Callable[[str], Shape | None],
    params: Mapping[str, Any] | None = None,
    portable: bool = True,
    database: str | None = None,
) -> exp.Query:
    """One read-only query, ready for `render`. `meta["schema"]` has DuckDB's types for its result, or None.

    With `portable`, SQL that would give other values on the other engine is refused on its own too.
    A table that is named with the target's own `database` is the same as one named without.
    """
    tree = _parse(spelt_for(query, written_in), written_in, database)
    spellings = {
        a.alias.lower(): a.alias for a in tree.find_all(exp.Alias) if a.args["alias"].args.get("quoted")
    }
    bind(tree, written_in, params or {})
    binder = Binder(shape_of)
    if engine == written_in == "duckdb" and not portable:
        chosen = for_duckdb = tree
    else:
        tree, bridged = _bridged(tree, written_in, engine, binder, portable)
        chosen = tree if engine == written_in else bridged
        for_duckdb = tree if written_in == "duckdb" else bridged
    chosen.meta["schema"] = for_duckdb and binder.schema(for_duckdb)
    chosen.meta["schema_is_exact"] = engine == "duckdb"
    chosen.meta["spellings"] = spellings  # of quoted aliases, for the names of stored columns
    return chosen


def _bridged(tree: Node, written_in: str, engine: str, binder: Binder, portable: bool) -> tuple[Node, Node]:
    """The query for its own engine, and for the other one. That is None where it is unproven and not needed."""
    try:
        named = qualified(tree.copy(), written_in, binder.shape_of)
        if _number_repeats(named) and written_in == "snowflake":
            tree = named.copy()
        bridged, unknown = _BRIDGES[written_in](binder).bridge(named)
    except UnsupportedError as error:
        if engine == written_in and not portable:
            return tree, None
        raise ConfigError(
            f"This SQL would give different results on DuckDB and Snowflake: {error}.",
            next_step="Change that part of the query.",
        ) from None
    except UnknownError as error:
        if isinstance(error, NoColumnError) and engine != written_in:
            raise ConfigError(str(error)) from None
        unknown = [str(error)]
    if unknown and engine != written_in:
        raise ConfigError(
            f"This {written_in} SQL has no known equal on {engine}: {'; '.join(dict.fromkeys(unknown))}.",
            next_step=f'Write that part another way, or pass dialect="{engine}" with SQL for this engine.',
        )
    if unknown:
        return tree, None
    for field in list(bridged.find_all(exp.Alias)):
        if isinstance(field.this, exp.Column) and not field.this.table and field.this.name == field.alias:
            field.replace(field.this)  # an unknown column: DuckDB would blame the alias that we gave it
    return tree, bridged


def _parse(query: str, written_in: str, database: str | None) -> Node:
    if written_in not in _BRIDGES:
        raise ConfigError(
            f"{written_in!r} is no SQL dialect of the kit. {nearest(str(written_in), _BRIDGES)}"
        )
    try:
        found = parse(query, written_in)
    except (SqlglotError, RecursionError) as error:
        said = str(error).replace("\x1b[4m", "").replace("\x1b[0m", "")
        raise ConfigError(f"This is not {written_in} SQL: {said}") from None
    found = [
        exp.select("*").from_(exp.Subquery(this=one)) if type(one) is exp.Pivot else one for one in found
    ]
    if query.lower().split()[:1] in (["describe"], ["desc"], ["show"], ["summarize"]):
        raise ConfigError(
            "Only one SELECT is allowed here.",
            next_step='kit.connect().describe() lists the tables, and describe("layer.table") shows its columns.',
        )
    if len(found) != 1 or not _only_reads(tree := found[0]):
        raise ConfigError("Only one SELECT is allowed here.", next_step="Change tables with stage.write.")
    for node in tree.walk():
        if _names_in_text(node):
            raise ConfigError(
                f"The kit cannot follow a table or a column that is named inside {node.sql(written_in)[:60]}.",
                next_step="Name it in the query itself.",
            )
        if database and isinstance(node, exp.Table | exp.Column) and node.catalog.lower() == database.lower():
            node.set("catalog", None)
    drop_layers(tree)
    for type_ in tree.find_all(exp.DataType):
        type_.set("this", _ALIKE.get(type_.this, type_.this))
    # Each engine has its own name for a column that was given none.
    taken = set(tree.named_selects)
    for field in list(tree.selects):
        if not isinstance(field, exp.Alias | exp.Column | exp.Star) and not field.find(exp.Columns):
            taken.discard(field.output_name)
            taken.add(name := free_name(snake_case(field.output_name or field.sql(written_in)), taken))
            field.replace(field.as_(name, quoted=True))
    return tree


def _only_reads(tree: Node) -> bool:
    """Snowflake's system functions change things from inside a SELECT."""
    acts = any(call.name.upper().startswith("SYSTEM$") for call in tree.find_all(exp.Anonymous))
    return isinstance(tree, exp.Query) and not (acts or tree.find(exp.DML, exp.DDL, exp.Into, exp.Lock))


def _names_in_text(node: Node) -> bool:
    """Such a table would have no draft, no place in a run's order and no lineage."""
    if isinstance(node, exp.Table | exp.TableFromRows | exp.Lateral) and isinstance(node.this, exp.Func):
        return isinstance(node.this, exp.Anonymous) and node.this.name.lower() in _READ_BY_NAME
    return isinstance(node, exp.DynamicIdentifier) or (
        isinstance(node, exp.TableFromRows) and not node.find(exp.Func)
    )


def _number_repeats(tree: Node) -> bool:
    """Name repeated columns as DuckDB does, `id` and `id_1`, and say if there were any."""
    seen: Counter[str] = Counter()
    for field in list(tree.selects):
        if (name := field.output_name) and name != "*":
            if seen[name]:
                field.replace(field.unalias().as_(f"{name}_{seen[name]}", quoted=True))
            seen[name] += 1
    return seen.total() > len(seen)
