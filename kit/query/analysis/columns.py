"""What holds for a relation's columns: which are needed, which tell its rows apart, and which come out the
same each time."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from sqlglot import exp

from kit.engines.dialect import Dialect
from kit.query.analysis.normalize import distinct_on, groups_by_position, own_nodes, windows_of
from kit.query.analysis.relations import (
    Relation,
    Scan,
    Select,
    SetOperation,
    bottom_up,
    group_values,
    partition_of,
)
from kit.query.translate.functions import kind_of
from kit.query.translate.nodes import Node
from kit.values import types

# These give the same for a group in whatever order its rows come.
_EXACT = (exp.Count, exp.CountIf, exp.Min, exp.Max, exp.LogicalAnd, exp.LogicalOr, exp.Median, exp.Quantile)
_EXACT += (exp.PercentileCont, exp.PercentileDisc, exp.Grouping)  # type: ignore[assignment]
# Over a window these give the same for rows that tie, unless its frame counts rows.
_BLIND_TO_TIES = (*_EXACT, exp.Sum, exp.Avg, exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist)
_POSITIONAL = (exp.RowNumber, exp.Ntile, exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue)
_KEEP_EXACT = (
    exp.Case,
    exp.If,
    exp.Coalesce,
    exp.Abs,
    exp.Nullif,
    exp.Greatest,
    exp.Least,
    exp.Length,
    exp.Sum,
    exp.Min,
    exp.Max,
)


@dataclass
class Facts:
    key: tuple[str, ...] = ()
    floats: set[str] = field(default_factory=set)  # columns that may hold them
    unstable: set[str] = field(
        default_factory=set
    )  # as a sum of floats or any_value: may differ between two runs
    unstable_input: bool = False  # which rows come out of its FROM and WHERE depends on such a value
    unstable_rows: bool = False  # or which come out in the end
    rows: int = 0  # of the largest table beneath it
    groups: bool = False  # it, or something beneath it, groups rows


class Columns:
    """Works out each relation's facts. A window or DISTINCT ON that could choose among tied rows is given
    an order without ties, so that computing it again gives the same rows."""

    def __init__(self, root: Relation, dialect: Dialect) -> None:
        self.root, self.dialect = root, dialect
        self.facts: dict[Relation, Facts] = {}
        self.broke_ties = False
        keys: dict[Relation, tuple[str, ...]] = {}
        for relation in bottom_up(root):
            keys[relation] = self._key(relation, keys)
        self._prune(keys)
        for relation in bottom_up(root):
            self.facts[relation] = facts = self._facts(relation)
            facts.key = keys[relation] if set(keys[relation]) <= set(relation.columns) else ()

    def is_stable(self, select: Select, value: Node) -> bool:
        return not any(self._varies(select, node) for node in value.walk())

    def _varies(self, select: Select, node: Node) -> bool:
        match node:
            case exp.Column() if node.table in select.sources:
                return node.name in self.facts[select.sources[node.table].relation].unstable
            case exp.Column() if made := select.inline.get(node.table):
                return not _inside(node, made) and not self.is_stable(select, made)
            case exp.Sum() | exp.Avg():
                return self._may_be_float(select, node.this)
            case exp.Func() if not isinstance(node, (*_BLIND_TO_TIES, *_POSITIONAL)):
                return kind_of(node, self.dialect) == "aggregate"
            case exp.Window() if _sees_ties(node):
                return not (_is_ordered(node) and node.parent_select is select.tree)  # where ties are broken
        return isinstance(node, exp.Select) and bool(distinct_on(node))

    def _may_be_float(self, select: Select, value: Node) -> bool:
        if isinstance(value, exp.Column):
            source = select.sources.get(value.table)
            return source is None or value.name in self.facts[source.relation].floats
        if isinstance(value, exp.Cast):
            return value.to.is_type(*exp.DataType.FLOAT_TYPES)
        if isinstance(value, exp.Literal):
            return value.is_number and "e" in value.name.lower()
        if isinstance(value, exp.Predicate | exp.Connector | exp.Count):
            return False
        if isinstance(value, exp.Div) or (isinstance(value, exp.Func) and not isinstance(value, _KEEP_EXACT)):
            return True
        return any(self._may_be_float(select, part) for part in value.iter_expressions())

    def _facts(self, relation: Relation) -> Facts:
        if isinstance(relation, Scan):
            floats = {name for name, type_ in relation.table.shape.items() if type_ == types.DOUBLE}
            return Facts(floats=floats, rows=relation.table.rows)
        if isinstance(relation, SetOperation):
            facts = Facts(groups=relation.operator != "UNION ALL")
            below = [self.facts[side] for side in relation.sides]
            for at, own in enumerate(below):
                facts.floats |= {name for name, pair in relation.pairs.items() if pair[at] in own.floats}
                facts.unstable |= {name for name, pair in relation.pairs.items() if pair[at] in own.unstable}
                facts.unstable_rows |= own.unstable_rows or (facts.groups and bool(own.unstable))
            facts.rows, facts.groups = (
                max(f.rows for f in below),
                facts.groups or any(f.groups for f in below),
            )
            return facts
        tree, below = relation.tree, [self.facts[source.relation] for source in relation.sources.values()]

        def unstable(*clauses: Node | None) -> bool:
            return not all(self.is_stable(relation, clause) for clause in clauses if clause)

        fields = relation.fields
        spread = [value for value in fields.values() if _gives_rows(value, self.dialect)]
        joins = tree.args.get("joins") or ()
        unstable_input = any(f.unstable_rows for f in below) or unstable(tree.args.get("where"), *joins)
        distinct = [tree.args["distinct"], *fields.values()] if tree.args.get("distinct") else []
        choosing = [*map(tree.args.get, ("group", "having", "qualify")), *distinct, *spread]
        choosing += [tree.args.get("order")] if distinct_on(tree) else []
        choosing += group_values(tree, self.dialect) or ()
        return Facts(
            floats={name for name, value in fields.items() if self._may_be_float(relation, value)},
            unstable={name for name, value in fields.items() if unstable(value)},
            unstable_input=unstable_input,
            unstable_rows=unstable_input
            or unstable(*choosing)
            or bool(distinct_on(tree) and not _is_ordered(tree)),
            rows=max((f.rows for f in below), default=0),
            groups=relation.partition is not None or any(f.groups for f in below),
        )

    def _key(self, relation: Relation, keys: dict[Relation, tuple[str, ...]]) -> tuple[str, ...]:
        if not isinstance(relation, Select):
            return relation.table.key if isinstance(relation, Scan) else ()
        values = group_values(relation.tree, self.dialect)
        if values is None and len(relation.sources) == 1 and not relation.inline:
            [(alias, source)] = relation.sources.items()
            values = [exp.column(name, alias, quoted=True) for name in keys[source.relation]]
        names = {value: name for name, value in relation.fields.items()}
        spreads = any(_gives_rows(value, self.dialect) for value in names)
        return (
            tuple(names[v] for v in values)
            if values and not spreads and all(v in names for v in values)
            else ()
        )

    def _prune(self, keys: dict[Relation, tuple[str, ...]]) -> None:
        """Drop each column that nothing reads, so that a change to it is no change."""
        needed = {self.root: set(self.root.columns)}
        for relation in (relation for relation in reversed(bottom_up(self.root)) if relation in needed):
            wanted = needed[relation] or {relation.columns[0]}
            if isinstance(relation, Scan):
                relation.columns = [name for name in relation.columns if name in wanted]
            elif isinstance(relation, SetOperation):
                if relation.operator == "UNION ALL":
                    relation.pairs = {name: pair for name, pair in relation.pairs.items() if name in wanted}
                for at, side in enumerate(relation.sides):
                    needed[side] = {pair[at] for pair in relation.pairs.values()}
            else:
                self._narrow(relation, wanted)
                self._break_ties(relation, keys)
                relation.partition = partition_of(relation.tree, self.dialect)
                read = {(column.table, column.name) for column in relation.tree.find_all(exp.Column)}
                for alias, source in relation.sources.items():
                    used = (name for name in source.relation.columns if {(alias, name), ("", name)} & read)
                    needed.setdefault(source.relation, set()).update(used)

    def _narrow(self, select: Select, wanted: set[str]) -> None:
        """Keep only the wanted columns, where the SELECT has the same rows without the others."""
        tree, group = select.tree, select.tree.args.get("group")
        distinct = tree.args.get("distinct") and not distinct_on(tree)
        order = tree.args["order"].expressions if tree.args.get("order") else ()
        if (
            distinct
            or groups_by_position(tree)
            or any(isinstance(item.this, exp.Var) for item in order)  # ORDER BY ALL
            or (not group and group_values(tree, self.dialect) is not None)
        ):
            return
        wanted = wanted | {
            node.name for node in own_nodes(tree) if isinstance(node, exp.Column) and not node.table
        }
        kept = [
            item
            for item in tree.expressions
            if item.alias_or_name in wanted or _gives_rows(item, self.dialect)
        ]
        tree.set("expressions", kept)
        left = {table.alias for table in tree.find_all(exp.Table)}  # a subquery may have gone with its column
        select.sources = {alias: source for alias, source in select.sources.items() if alias in left}
        select.links = [link for link in select.links if {link.parent, link.child} <= left]

    def _break_ties(self, select: Select, keys: dict[Relation, tuple[str, ...]]) -> None:
        tree = select.tree
        choosing = [window for window in windows_of(tree) if _sees_ties(window)] + [tree] * bool(
            distinct_on(tree)
        )
        for node in filter(_is_ordered, choosing):
            within = distinct_on(tree) if node is tree else node.args.get("partition_by") or ()
            order = node.args["order"]
            fixed = [value.unnest() for value in (*within, *(item.this for item in order.expressions))]
            for value in [value for value in self._identity(select, keys) if value not in fixed]:
                order.append("expressions", exp.Ordered(this=value.copy(), nulls_first=False))
                self.broke_ties = True

    def _identity(self, select: Select, keys: dict[Relation, tuple[str, ...]]) -> Iterator[Node]:
        """Values in which any two rows differ, unless the SELECT cannot tell them apart either."""
        if (groups := group_values(select.tree, self.dialect)) is not None:
            yield from (value.unnest() for value in groups if value.find(exp.Column))
            return
        joins = select.tree.args.get("joins") or ()
        asked = {join.this.alias for join in joins if join.kind in ("SEMI", "ANTI")}
        seen: dict[str, dict[Node, None]] = {}
        for node in own_nodes(select.tree):
            if isinstance(node, exp.Column) and node.table not in asked:
                seen.setdefault(node.table, {})[node] = None
        for alias, columns in seen.items():
            key = keys[select.sources[alias].relation] if alias in select.sources else ()
            yield from [exp.column(name, alias, quoted=True) for name in key] or columns


def _is_ordered(node: Node) -> bool:
    """With no order of its own, it may lean on that of its input. Ibis writes ORDER BY NULL for none."""
    order = node.args.get("order")
    return bool(order and (order.find(exp.Column) or order.find(exp.AggFunc)))


def _sees_ties(window: Node) -> bool:
    spec = window.args.get("spec")
    by_rows = spec and str(spec.args.get("kind")).upper() == "ROWS"
    whole = by_rows and all(str(spec.args.get(end)).upper() == "UNBOUNDED" for end in ("start", "end"))
    if spec and not by_rows and any(isinstance(spec.args.get(end), exp.Expr) for end in ("start", "end")):
        return False  # a range of values takes just one column to order by
    ranks = window.this.find(exp.Rank, exp.DenseRank, exp.PercentRank, exp.CumeDist)
    return bool(window.this.find(*_POSITIONAL) or (by_rows and not whole and not ranks))


def _gives_rows(value: Node, dialect: Dialect) -> bool:
    return any(isinstance(node, exp.Func) and kind_of(node, dialect) == "rows" for node in own_nodes(value))


def _inside(node: Node, other: Node) -> bool:
    while node is not None and node is not other:
        node = node.parent
    return node is other
