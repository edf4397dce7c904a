"""A query in the one form that the analysis reads: each column named by its source, and each source's name
used once."""

from collections.abc import Callable, Iterator
from itertools import count

from sqlglot import exp
from sqlglot.transforms import eliminate_window_clause

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.query.inputs import UnprovenError
from kit.query.translate.binder import UnknownError, qualified
from kit.query.translate.functions import kind_of
from kit.query.translate.nodes import Node

_JOIN_WORDS = ("kind", "side", "method", "on", "using")


def normalized(tree: Node, dialect: Dialect, shape_of: Callable[[str], Shape | None]) -> Node:
    """`tree` is used up."""
    for table in list(tree.find_all(exp.Table)):
        if isinstance(table.this, exp.Subquery):  # a table without its hidden columns
            table.replace(exp.Subquery(this=table.this.this, alias=table.args["alias"]))
    for select in list(tree.find_all(exp.Select)):
        eliminate_window_clause(select)
        joins = select.args.get("joins") or ()
        commas = [at for at, join in enumerate(joins) if not any(map(join.args.get, _JOIN_WORDS))]
        if commas and any(join.args.get("using") for join in joins[commas[0] :]):
            raise UnprovenError("it has USING after a comma")  # sqlglot would look left of the comma
    for node in tree.find_all(exp.Coalesce):
        node.meta["written"] = True
    for name in tree.find_all(exp.Identifier):
        name.meta["spelt"] = name.name
    try:
        tree = qualified(tree, dialect.engine, shape_of)
    except UnknownError:
        raise UnprovenError("its columns cannot be told apart") from None
    for dot in tree.find_all(exp.Dot):  # a key of JSON keeps its case
        if isinstance(key := dot.expression, exp.Identifier):
            key.set("this", key.meta.get("spelt", key.name))
    for node in list(tree.find_all(exp.Coalesce)):
        joins = node.parent_select.args.get("joins") or () if node.parent_select else ()
        if not node.meta.get("written") and all(join.side in ("", "LEFT") for join in joins):
            node.replace(node.this)  # a USING column, which is the left side's
    _name_sources(tree, {}, (f"kit_s{number}" for number in count()))
    return tree


def own_nodes(expression: Node) -> Iterator[Node]:
    """The nodes of an expression, down to its subqueries but not inside them."""
    return expression.walk(prune=lambda node: node is not expression and isinstance(node, exp.Query))


def from_items(select: Node) -> list[Node]:
    first = [select.args["from_"].this] if select.args.get("from_") else []
    return [
        *first,
        *(join.this for join in select.args.get("joins") or ()),
        *(select.args.get("laterals") or ()),
    ]


def windows_of(select: Node) -> list[Node]:
    return [node for node in own_nodes(select) if isinstance(node, exp.Window)]


def distinct_on(select: Node) -> list[Node]:
    on = select.args["distinct"].args.get("on") if select.args.get("distinct") else None
    return (on.expressions or [on]) if on else []


def groups_by_position(select: Node) -> bool:
    """Whether its GROUP BY means something else once its columns change."""
    group = select.args.get("group")
    return bool(
        group and (group.args.get("all") or any(isinstance(v, exp.Literal) for v in group.expressions))
    )


def resolve_order(select: Node) -> Node:
    """Write out the aliases that ORDER BY and DISTINCT ON name."""
    fields = {item.alias_or_name: item.unalias() for item in select.expressions}
    for clause in filter(None, map(select.args.get, ("distinct", "order"))):
        for column in [
            node for node in clause.find_all(exp.Column) if not node.table and node.name in fields
        ]:
            value = fields[column.name].copy()
            if isinstance(value, exp.Literal):  # it would be taken for a position
                raise UnprovenError("it is ordered by a constant")
            column.replace(value)
    return select


def conjuncts(condition: Node | None) -> list[Node]:
    if condition is None:
        return []
    condition = condition.unnest()
    parts = condition.flatten() if isinstance(condition, exp.And) else None
    return [condition] if parts is None else [leaf for part in parts for leaf in conjuncts(part)]


def aliases_in(expression: Node) -> set[str]:
    return {column.table for column in expression.find_all(exp.Column)}


def is_correlated(query: Node) -> bool:
    inside = {item.alias for select in query.find_all(exp.Select) for item in from_items(select)}
    return bool(aliases_in(query) - inside - {""})


def is_aggregate(node: Node, dialect: Dialect) -> bool:
    """Whether a node sums up a group. A window's own function does not."""
    if not isinstance(node, exp.Func) or kind_of(node, dialect) != "aggregate":
        return False
    while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
        node = node.parent
    return not (isinstance(node.parent, exp.Window) and node.arg_key == "this")


def _name_sources(root: Node, names: dict[str, str], fresh: Iterator[str]) -> None:
    """`names` maps the aliases in sight to their new ones."""
    items = from_items(root) if isinstance(root, exp.Select) else []
    for item in items:
        _name_sources(item, names, fresh)
        if not item.alias:
            item.set("alias", exp.TableAlias())
        names = names | {item.alias: (name := next(fresh))}
        item.args["alias"].set("this", exp.to_identifier(name, quoted=True))
    done = set(map(id, items))

    def apart(node: Node) -> bool:
        return node is not root and (id(node) in done or isinstance(node, exp.Select))

    for node in list(root.walk(prune=apart)):
        if apart(node) and id(node) not in done:
            _name_sources(node, names, fresh)
        elif isinstance(node, exp.Column) and node.table:
            if node.table not in names:
                raise UnprovenError(f"{node.table}.{node.name} cannot be traced")
            node.set("table", exp.to_identifier(names[node.table], quoted=True))


def split_windows(select: Node, dialect: Dialect) -> Node:
    """The same SELECT with one layer for each way to partition, since each layer has groups of its own."""
    outer = exp.Select(
        **{part: select.args.pop(part, None) for part in ("expressions", "qualify", "distinct", "order")}
    )
    if groups_by_position(select):
        raise UnprovenError("it groups by position beside windows with different partitions")
    if any(isinstance(node, exp.Query) and node is not outer for node in outer.walk()):
        raise UnprovenError("it has subqueries beside windows with different partitions")
    groups = select.args["group"].expressions if select.args.get("group") else []
    prefix = from_items(select)[0].alias

    def column(name: str, layer: int) -> Node:
        return exp.column(name, f"{prefix}_{layer}", quoted=True)

    def is_input(node: Node) -> bool:
        whole = node.this if isinstance(node, exp.Filter | exp.WithinGroup | exp.IgnoreNulls) else node
        return isinstance(node, exp.Column) or node in groups or is_aggregate(whole, dialect)

    inputs: dict[Node, str] = {}
    for node in [node for node in outer.walk(prune=is_input) if is_input(node)]:
        node.replace(column(inputs.setdefault(node.copy(), f"kit_c{len(inputs)}"), 0))
    select.set("expressions", [node.as_(name, quoted=True) for node, name in inputs.items()])
    layers: dict[frozenset[Node], list[Node]] = {}
    for window in outer.find_all(exp.Window):
        layers.setdefault(
            frozenset(node.copy() for node in window.args.get("partition_by") or ()), []
        ).append(window)
    names = list(inputs.values())

    def over(inner: Node, upper: Node, layer: int) -> Node:
        for node in upper.find_all(exp.Column):
            node.set("table", exp.to_identifier(f"{prefix}_{layer}", quoted=True))
        alias = exp.TableAlias(this=exp.to_identifier(f"{prefix}_{layer}", quoted=True))
        upper.set("from_", exp.From(this=exp.Subquery(this=inner, alias=alias)))
        return upper

    for layer, windows in enumerate(layers.values()):
        fields = [column(name, layer).as_(name, quoted=True) for name in names]
        for window in windows:
            names.append(f"kit_c{len(names)}")
            window.replace(column(names[-1], layer))
            fields.append(exp.Alias(this=window, alias=exp.to_identifier(names[-1], quoted=True)))
        select = over(select, exp.Select(expressions=fields), layer)
    return over(select, outer, len(layers))
