"""A query as a graph of relations: scans of tables, SELECTs over sources, and set operations."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from sqlglot import exp

from kit.engines.base import Shape
from kit.engines.dialect import Dialect
from kit.query.analysis.normalize import (
    aliases_in,
    conjuncts,
    distinct_on,
    from_items,
    is_aggregate,
    is_correlated,
    own_nodes,
    resolve_order,
    split_windows,
    windows_of,
)
from kit.query.inputs import UnprovenError
from kit.query.translate.functions import kind_of
from kit.query.translate.nodes import Node, table_of

SLOT = "\0"  # around a source's name in a SELECT's text, where its rows go
_CLAUSES = {
    "expressions",
    "distinct",
    "from_",
    "joins",
    "laterals",
    "where",
    "group",
    "having",
    "qualify",
    "order",
}
_TABLE_PARTS = {"this", "db", "alias"}
# Where a bare name is no value.
_NAMING = (exp.Column, exp.Table, exp.TableAlias, exp.ColumnDef, exp.DataType)
_NAMING_PARTS = {
    (exp.Dot, "expression"),
    (exp.Collate, "expression"),
    (exp.Anonymous, "this"),
    (exp.Kwarg, "this"),
}


@dataclass(frozen=True)
class Table:
    """What the analysis is told of a table."""

    shape: Shape
    key: tuple[str, ...] = ()
    rows: int = 0


@dataclass(eq=False)
class Scan:
    name: str
    table: Table
    columns: list[str]


@dataclass(eq=False)
class SetOperation:
    operator: str  # as SQL
    sides: tuple["Relation", "Relation"]
    pairs: dict[str, tuple[str, str]]  # each column's name on each side

    @property
    def columns(self) -> list[str]:
        return list(self.pairs)


@dataclass(frozen=True)
class Source:
    relation: "Relation"
    # "inner": each of the SELECT's rows has one of this source's. "outer": it may have nulls in their place,
    # or only asks whether there are any. "nested": the same as "inner", but for a subquery.
    role: Literal["inner", "outer", "nested"]


@dataclass(frozen=True)
class Link:
    """For a row of `parent`, only those rows of `child` matter whose values equal the parent's."""

    parent: str
    child: str
    parent_value: Node
    child_value: Node
    null_safe: bool = False
    three_valued: bool = False  # as with NOT IN, where a null on either side matters too


@dataclass(eq=False)
class Select:
    """A SELECT with its correlated subqueries. Its tree has a slot for each source."""

    tree: Node
    sources: dict[str, Source] = field(default_factory=dict)
    inline: dict[str, Node] = field(default_factory=dict)  # sources that stay as written, such as an unnest
    links: list[Link] = field(default_factory=list)
    # Rows that differ in one of these never meet in a group, a window or a DISTINCT. None: no rows meet.
    partition: list[Node] | None = None

    @property
    def fields(self) -> dict[str, Node]:
        return {item.alias_or_name: item.unalias() for item in self.tree.expressions}

    @property
    def columns(self) -> list[str]:
        return [item.alias_or_name for item in self.tree.expressions]


Relation = Scan | Select | SetOperation


def inputs_of(relation: Relation) -> list[Relation]:
    if isinstance(relation, Select):
        return [source.relation for source in relation.sources.values()]
    return list(relation.sides) if isinstance(relation, SetOperation) else []


def bottom_up(root: Relation) -> list[Relation]:
    """Each relation once, after all that it reads."""
    ordered: dict[Relation, None] = {}

    def visit(relation: Relation) -> None:
        if relation not in ordered:
            for below in inputs_of(relation):
                visit(below)
            ordered[relation] = None

    visit(root)
    return list(ordered)


def group_values(tree: Node, dialect: Dialect) -> list[Node] | None:
    """What a SELECT groups by: nothing for a total or a rollup, and None where it does not aggregate."""
    group = tree.args.get("group")
    if group is None:
        return [] if any(is_aggregate(node, dialect) for node in own_nodes(tree)) else None
    if group.args.get("all"):
        return [item.unalias() for item in tree.expressions if is_plain(item, dialect)]
    several = any(group.args.get(part) for part in ("rollup", "cube", "grouping_sets"))
    return [] if several or group.find(exp.Rollup, exp.Cube, exp.GroupingSets) else list(group.expressions)


def partition_of(tree: Node, dialect: Dialect) -> list[Node] | None:
    """The values that all of a SELECT's groups, windows and DISTINCT go by; None where it has none of those."""
    lists = [window.args.get("partition_by") or [] for window in windows_of(tree)]
    if (groups := group_values(tree, dialect)) is not None:
        lists.append(groups)
    if tree.args.get("distinct"):
        lists.append(distinct_on(tree) or [item.unalias() for item in tree.expressions])
    if not lists:
        return None
    first, *others = ([value.unnest() for value in values] for values in lists)
    shared = (value for value in first if all(value in other for other in others))
    return list(dict.fromkeys(v for v in shared if is_plain(v, dialect) and v.find(exp.Column)))


def is_plain(value: Node, dialect: Dialect) -> bool:
    """Whether a value comes from one row, and is one value."""
    return not any(
        isinstance(node, exp.Window | exp.Query)
        or (isinstance(node, exp.Func) and kind_of(node, dialect) != "row")
        for node in value.walk()
    )


class Builder:
    """Turns a normalized tree into relations. `unproven` gathers the reasons why its rows must be rebuilt."""

    def __init__(self, dialect: Dialect, table_named: Callable[[str], Table | None]) -> None:
        self.dialect, self.table_named = dialect, table_named
        self.scans: dict[str, Scan] = {}
        self.unproven: list[str] = []

    def relation(self, query: Node, ctes: dict[str, Relation]) -> Relation:
        if with_ := query.args.pop("with_", None):
            if with_.recursive:
                raise UnprovenError("it is recursive")
            for cte in with_.expressions:
                ctes = ctes | {cte.alias: self.relation(cte.this, ctes)}
        if isinstance(query, exp.Select):
            return self._select(query, ctes)
        self._check_parts(query, {"this", "alias", "expression", "distinct", "order"})
        if isinstance(query, exp.Subquery) and not query.alias_column_names:
            return self.relation(query.this, ctes)
        if not isinstance(query, exp.SetOperation):
            raise UnprovenError(f"its {query.key} cannot be traced")
        if isinstance(query, exp.Intersect) and isinstance(query.this, exp.Union | exp.Except):
            raise UnprovenError("it has an INTERSECT without brackets")  # which sqlglot ranks wrongly
        sides = self.relation(query.this, ctes), self.relation(query.expression, ctes)
        operator = query.key.upper() + ("" if query.args.get("distinct") else " ALL")
        pairs = zip(sides[0].columns, sides[1].columns, strict=False)
        return SetOperation(operator, sides, {pair[0]: pair for pair in pairs})

    def _check_parts(self, node: Node, known: set[str]) -> None:
        for part in (part for part, value in node.args.items() if value and part not in known):
            if part not in ("limit", "offset") or not isinstance(node, exp.Select):
                raise UnprovenError(f"its {part.strip('_').replace('_', ' ')} cannot be traced")
            self.unproven.append("it has a limit")

    def _select(self, tree: Node, ctes: dict[str, Relation]) -> Relation:
        partitions = {frozenset(window.args.get("partition_by") or ()) for window in windows_of(tree)}
        layered = len(partitions) > 1 or (partitions and tree.args.get("distinct"))
        if (
            layered
            and all(partitions)
            and not partition_of(tree, self.dialect)
            and not tree.args.get("limit")
        ):
            tree = split_windows(resolve_order(tree), self.dialect)
        elif distinct_on(tree):
            resolve_order(tree)
        select = Select(tree)
        self._gather(select, tree, ctes)
        if len(set(select.columns)) < len(select.columns):
            raise UnprovenError("it has two columns of one name")
        for node in tree.walk():
            if isinstance(node, exp.Columns | exp.PositionalColumn | exp.TableColumn) or _is_open_star(node):
                raise UnprovenError("its columns cannot be told apart")
            if isinstance(node, exp.Column) and not self._is_known(select, node):
                raise UnprovenError(f"{node.name} cannot be traced")
            if _hides_column(select, node, self.dialect):
                raise UnprovenError(f"its use of {node.name} cannot be traced")
        return select

    def _is_known(self, select: Select, column: Node) -> bool:
        if column.table in select.sources:
            return column.name in select.sources[column.table].relation.columns
        # A nested ORDER BY may name an alias; DuckDB's table functions bring columns that sqlglot does not know.
        return bool(column.table or select.inline or column.find_ancestor(exp.Order, exp.Lambda))

    def _gather(self, select: Select, tree: Node, ctes: dict[str, Relation]) -> None:
        """Take in the sources and links of the SELECT itself, or of one of its correlated subqueries."""
        self._check_parts(tree, _CLAUSES)
        items = from_items(tree)
        own = {item.alias for item in items}
        shared = conjuncts(tree.args["where"].this if tree.args.get("where") else None)
        outer_conditions = {}
        for item in items:
            join = item.parent if isinstance(item.parent, exp.Join) else None
            is_outer = bool(join and (join.side or join.kind in ("SEMI", "ANTI")))
            if join and (join.method == "NATURAL" or join.args.get("using")):
                raise UnprovenError("the columns of its join cannot be traced")
            if join and (join.side not in ("", "LEFT") or join.method):
                self.unproven.append(f"it has a {(join.method or join.side).lower()} join")
            if join and is_outer:
                outer_conditions[item.alias] = conjuncts(join.args.get("on"))
            elif join:
                shared += conjuncts(join.args.get("on"))
            if (relation := self._source(item, ctes)) is None:
                select.inline[item.alias] = item
                continue
            role = "outer" if is_outer else "inner" if tree is select.tree else "nested"
            select.sources[item.alias] = Source(relation, role)  # type: ignore[arg-type]
            item.replace(_slot(item.alias))
        for query in _subqueries(tree):
            self._gather_subquery(select, query, ctes)
        for child, tests in outer_conditions.items():
            select.links += [link for link in self._links(select, tests, exempt=child) if link.child == child]
        select.links += [link for link in self._links(select, shared) if link.child in own]

    def _source(self, item: Node, ctes: dict[str, Relation]) -> Relation | None:
        if isinstance(item, exp.Subquery) and not is_correlated(item) and item.find(exp.Table):
            return self.relation(item, ctes)
        if not isinstance(item, exp.Table) or (name := table_of(item)) is None:
            return None
        self._check_parts(item, _TABLE_PARTS)
        if item.alias_column_names:
            raise UnprovenError(f"it renames the columns of {name} by position")
        if name not in ctes and name not in self.scans:
            if (table := self.table_named(name)) is None:
                raise UnprovenError(f"{name} cannot be traced")
            self.scans[name] = Scan(name, table, list(table.shape))
        return ctes.get(name) or self.scans[name]

    def _gather_subquery(self, select: Select, query: Node, ctes: dict[str, Relation]) -> None:
        if is_correlated(query) or not query.find(exp.Table):
            if isinstance(query, exp.Select):
                self._gather(select, query, ctes)
            else:
                self._check_parts(query, {"this", "expression", "distinct"})
                for side in _subqueries(query):
                    self._gather_subquery(select, side, ctes)
            return
        alias, stand_in = f"{from_items(query.find(exp.Table).parent_select)[0].alias}_q", exp.Select()
        query.replace(stand_in)
        relation = self.relation(query, ctes)
        values = [exp.column(name, alias, quoted=True) for name in relation.columns]
        stand_in.set("expressions", values)
        stand_in.set("from_", exp.From(this=_slot(alias)))
        select.sources[alias] = Source(relation, "nested")
        listed = stand_in.parent
        test = listed.parent if isinstance(listed, exp.Subquery) and listed.arg_key == "query" else None
        if isinstance(test, exp.In) and len(values) == 1:
            # False and null are the same only where the test is, or is part of, a filter.
            around = test.parent
            while isinstance(around, exp.And | exp.Or | exp.Paren):
                around = around.parent
            exact = isinstance(around, exp.Where | exp.Having)
            for link in self._links(select, [exp.EQ(this=test.this.copy(), expression=values[0].copy())]):
                parent_is_null = select.sources[link.parent].role == "outer"
                if link.child == alias and (exact or not parent_is_null):
                    select.links.append(
                        Link(link.parent, alias, link.parent_value, values[0], not exact, not exact)
                    )

    def _links(self, select: Select, tests: list[Node], exempt: str = "") -> Iterator[Link]:
        """Both directions of each equality between two sources."""
        for test in tests:
            if not isinstance(test, exp.EQ | exp.NullSafeEQ):
                continue
            if any(isinstance(side, exp.Predicate | exp.Not) for side in (test.this, test.expression)):
                continue  # without brackets, an engine may rank them otherwise
            null_safe, sides = isinstance(test, exp.NullSafeEQ), {}
            for value in (test.this.unnest(), test.expression.unnest()):
                alias, *more = aliases_in(value) or {""}
                if more or alias not in select.sources or not is_plain(value, self.dialect):
                    break
                # The nulls of an outer join stand for no row, so they must fail the test.
                uncast = value.this if type(value) is exp.Cast else value
                rejects_nulls = isinstance(uncast, exp.Column) and not null_safe
                if rejects_nulls or alias == exempt or select.sources[alias].role != "outer":
                    sides[alias] = value
            if len(sides) == 2:
                one, other = sides
                yield Link(one, other, sides[one], sides[other], null_safe)
                yield Link(other, one, sides[other], sides[one], null_safe)


def _slot(alias: str) -> Node:
    name = exp.TableAlias(this=exp.to_identifier(alias, quoted=True))
    return exp.Table(this=exp.var(f"{SLOT}{alias}{SLOT}"), alias=name)


def _subqueries(tree: Node) -> list[Node]:
    """The queries directly inside another."""

    def is_inner(node: Node) -> bool:
        return node is not tree and isinstance(node, exp.Select | exp.SetOperation)

    return [node for node in tree.walk(prune=is_inner) if is_inner(node)]


def _hides_column(select: Select, node: Node, dialect: Dialect) -> bool:
    """Whether it may read a column that sqlglot does not take for one, as in DuckDB's `name.lower()`."""
    if isinstance(node, exp.Func) and isinstance(node.parent, exp.Dot) and node.arg_key == "expression":
        return dialect.engine == "duckdb"
    if not isinstance(node, exp.Identifier) or isinstance(node.parent, _NAMING) or node.arg_key == "alias":
        return False
    if (type(node.parent), node.arg_key) in _NAMING_PARTS:
        return False
    is_bound = any(node in function.expressions for function in select.tree.find_all(exp.Lambda))
    return not is_bound or any(node.name in one.relation.columns for one in select.sources.values())


def _is_open_star(node: Node) -> bool:
    return isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
