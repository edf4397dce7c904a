"""Everything that the kit knows of one query."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from sqlglot import exp

from kit.engines.dialect import Dialect
from kit.query.analysis.columns import Columns
from kit.query.analysis.lineage import lineage
from kit.query.analysis.normalize import normalized
from kit.query.analysis.relations import SLOT, Builder, Relation, Scan, Select, SetOperation, Table, bottom_up
from kit.query.inputs import UnprovenError
from kit.query.translate.binder import column_names
from kit.query.translate.compiler import render
from kit.query.translate.functions import impurity
from kit.query.translate.nodes import Node, table_of
from kit.query.translate.parsing import parse


@dataclass
class Plan:
    dialect: Dialect
    reads: dict[str, list[str]]  # the columns that it needs of each table
    impure: str | None  # why it may give other rows from the same tables
    unproven: str | None = None  # why it cannot be refreshed incrementally
    columns: Columns | None = None  # None where the query could not be traced
    origins: dict[str, list[str]] = field(default_factory=dict)
    unchanged: list[str] = field(default_factory=list)
    written: str = ""  # its text, where it could not be traced
    _templates: dict[Select, list[str]] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """The same for two queries that differ only in comments, layout, aliases, or columns that none reads."""

        def scan(relation: Scan) -> str:
            typed = [(name, relation.table.shape[name]) for name in sorted(relation.columns)]
            return f"{relation.name} {typed}"

        return hashlib.sha256((self.whole(scan) if self.columns else self.written).encode()).hexdigest()[:32]

    @property
    def is_copy(self) -> bool:
        """Whether it gives just columns of one table, so that reading it again costs no more than a copy."""
        relations = (
            bottom_up(self.columns.root) if self.columns and not self.impure and not self.unproven else []
        )
        simple = (
            isinstance(r, Scan) or (isinstance(r, Select) and len(r.sources) == 1 and r.partition is None)
            for r in relations
        )
        return bool(relations) and all(simple) and len(self.unchanged) == len(self.origins)

    @property
    def is_unordered(self) -> bool:
        """Whether it neither sorts its rows nor has a value that their order may decide."""
        assert self.columns
        facts = self.columns.facts
        sorts = any(isinstance(one, Select) and one.tree.args.get("order") for one in facts)
        return not sorts and not any(one.unstable or one.unstable_rows for one in facts.values())

    def whole(self, scan: Callable[[Scan], str]) -> str:
        """The SELECT of all its rows, given that of each table."""
        assert self.columns
        return self._selects(scan)[self.columns.root]

    def _selects(self, scan: Callable[[Scan], str]) -> dict[Relation, str]:
        assert self.columns
        selects: dict[Relation, str] = {}
        for relation in bottom_up(self.columns.root):
            if isinstance(relation, Scan):
                selects[relation] = scan(relation)
            elif isinstance(relation, SetOperation):
                selects[relation] = self.combine(relation, [selects[side] for side in relation.sides])
            else:
                given = {alias: selects[source.relation] for alias, source in relation.sources.items()}
                selects[relation] = self.fill(relation, given)
        return selects

    def refuse_spread_structs(self) -> None:
        """DuckDB's `unnest` of a struct is several columns, and only the types tell it from that of a list."""
        assert self.columns
        unnesting = [
            one
            for one in self.columns.facts
            if isinstance(one, Select)
            and any(isinstance(v.unnest(), exp.Explode) for v in one.fields.values())
        ]
        if unnesting and self.dialect.engine == "duckdb":
            selects = self._selects(lambda scan: self.dialect.project("(SELECT 1)", {}, scan.table.shape))
            if any(column_names(selects[one]) != one.columns for one in unnesting):
                raise UnprovenError("its columns cannot be told apart")

    def text(self, node: Node) -> str:
        copy = node.copy()
        for part in copy.walk():
            part.comments = None
        return render(copy, self.dialect, lambda table: None)

    def fill(self, select: Select, sources: dict[str, str], where: str = "TRUE", tree: Node = None) -> str:
        """A SELECT's SQL, or that of a variant of its `tree`, over these sources and with a further filter."""
        if tree is not None or select not in self._templates:
            filtered = (select.tree if tree is None else tree).where(exp.var(SLOT * 2))
            pieces = self.text(filtered).split(SLOT)
            if tree is None:
                self._templates[select] = pieces
        else:
            pieces = self._templates[select]
        return "".join(
            (f"({sources[piece]})" if piece else where) if at % 2 else piece
            for at, piece in enumerate(pieces)
        )

    def combine(self, operation: SetOperation, sides: list[str]) -> str:
        return f" {operation.operator} ".join(
            f"SELECT {self.dialect.names(pair[at] for pair in operation.pairs.values())} FROM ({side}) AS kit_side"
            for at, side in enumerate(sides)
        )


def with_views(tree: Node, dialect: Dialect, definition: Callable[[str], str | None]) -> Node:
    """The query with each view's SELECT in its place. It changes `tree`."""
    own = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    for table in list(tree.find_all(exp.Table)):
        if (name := table_of(table)) and name not in own and (select := definition(name)):
            inner = with_views(parse(select, dialect.engine)[0], dialect, definition)
            alias = table.args.get("alias") or exp.TableAlias(this=table.this)
            table.replace(exp.Subquery(this=inner, alias=alias))
    return tree


def analyze(tree: Node, dialect: Dialect, table_named: Callable[[str], Table | None]) -> Plan:
    """`tree` is in the engine's SQL, with its views written out."""
    own = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    names = sorted({name for table in tree.find_all(exp.Table) if (name := table_of(table))} - own)
    tables = {name: table for name in names if (table := table_named(name))}
    plan = Plan(dialect, {name: list(tables[name].shape) if name in tables else [] for name in names}, None)
    plan.impure = impurity(tree, dialect)
    builder = Builder(dialect, tables.get)
    try:
        shapes = {name: table.shape for name, table in tables.items()}
        plan.columns = Columns(builder.relation(normalized(tree.copy(), dialect, shapes.get), {}), dialect)
        plan.refuse_spread_structs()
    except UnprovenError as error:
        plan.columns, plan.unproven = None, str(error)
        plan.written = f"{plan.text(tree)} {shapes}"
        return plan
    relations = bottom_up(plan.columns.root)
    plan.reads = {relation.name: relation.columns for relation in relations if isinstance(relation, Scan)}
    plan.origins, plan.unchanged = lineage(plan.columns.root)
    plan.unproven = next(iter(builder.unproven), None)
    return plan
