"""A relation's rows for some keys only, with that filter pushed down to the scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sqlglot import exp

from kit.engines.base import Warehouse
from kit.query.analysis.normalize import aliases_in
from kit.query.analysis.plan import Plan
from kit.query.analysis.relations import Link, Relation, Scan, Select, SetOperation, is_plain
from kit.query.inputs import FEW_ROWS, LARGE, Input, UnprovenError
from kit.query.translate.nodes import Node

Version = Literal["old", "new"]
LARGE_SHARE = 0.5  # a step that gives this share of the largest table costs more than a rebuild


@dataclass(frozen=True)
class Keys:
    """A work relation of distinct keys, and what each of its columns is matched with."""

    relation: str
    values: Mapping[str, Node]  # a relation's column as an unqualified one, or a value inside a SELECT
    nulls: bool  # some key holds a null, which matches a null

    def on(self, values: Mapping[str, Node]) -> "Keys":
        return replace(self, values=values)


def column(name: str, alias: str | None = None) -> Node:
    return exp.column(name, alias, quoted=True)


class Restriction:
    def __init__(self, warehouse: Warehouse, plan: Plan, inputs: Mapping[str, Input]) -> None:
        assert plan.columns
        self.warehouse, self.plan, self.inputs, self.sql = warehouse, plan, inputs, warehouse.dialect
        self.columns, self.facts = plan.columns, plan.columns.facts
        self.limit = max(FEW_ROWS, int(LARGE_SHARE * self.facts[plan.columns.root].rows))

    def keep(self, select: str, counted: Sequence[str] = ()) -> tuple[str, int, bool]:
        """Run a step into a work relation. Gives it, its size, and whether a counted column holds a null."""
        relation = self.warehouse.materialize(f"SELECT * FROM ({select}) AS kit_step LIMIT {self.limit + 1}")
        counts = "".join(f", COUNT({self.sql.name(name)})" for name in counted)
        [(rows, *filled)] = self.warehouse.rows(f"SELECT COUNT(*){counts} FROM {relation} AS kit_step")
        if rows > self.limit:
            raise UnprovenError(LARGE)
        return relation, rows, any(count < rows for count in filled)

    def keys(self, selects: Sequence[str], values: Sequence[Node]) -> Keys | None:
        """The distinct rows of SELECTs made by `key_list`, to match with `values`; None if there are none."""
        names = [f"kit_k{at}" for at in range(len(values))]
        pooled = f"SELECT DISTINCT * FROM ({' UNION ALL '.join(selects)}) AS kit_pooled"
        relation, rows, nulls = self.keep(pooled, names)
        return Keys(relation, dict(zip(names, values, strict=True)), nulls) if rows else None

    def key_list(self, values: Sequence[Node]) -> list[Node]:
        return [value.as_(f"kit_k{at}", quoted=True) for at, value in enumerate(values)]

    def key_select(self, rows: str, alias: str, values: Sequence[Node], nulls: bool = True) -> str:
        listed = ", ".join(map(self.plan.text, self.key_list(values)))
        select = f"SELECT {listed} FROM ({rows}) AS {self.sql.name(alias)}"
        filled = " AND ".join(f"({self.plan.text(value)}) IS NOT NULL" for value in values)
        return select if nulls else f"{select} WHERE {filled}"

    def matches(self, keys: Keys, alias: str | None = None) -> str:
        """The test that a row has one of the keys. `alias` names the relation whose columns they match."""
        operator = "IS NOT DISTINCT FROM" if keys.nulls else "="  # only with = can an engine skip blocks
        values = {key: column(value.name, alias) if alias else value for key, value in keys.values.items()}
        tests = " AND ".join(
            f"kit_keys.{self.sql.name(key)} {operator} ({self.plan.text(value)})"
            for key, value in values.items()
        )
        return f"EXISTS (SELECT 1 FROM {keys.relation} AS kit_keys WHERE {tests})"

    def where(self, rows: str, alias: str, tests: Sequence[str]) -> str:
        return f"SELECT * FROM ({rows}) AS {self.sql.name(alias)} WHERE {' AND '.join(tests) or 'TRUE'}"

    def rows(self, relation: Relation, version: Version, keys: Keys | None = None) -> str:
        """A SELECT of just the rows that have one of the keys, or of all."""
        if isinstance(relation, Scan):
            test = self.matches(keys, "kit_rows") if keys else "TRUE"
            return " UNION ALL ".join(
                f"SELECT {self.sql.names(relation.columns)} FROM ({part}) AS {self.sql.name('kit_rows')} WHERE {test}"
                for part in getattr(self.inputs[relation.name], version)
            )
        if isinstance(relation, SetOperation):
            sides = []
            for at, side in enumerate(relation.sides):
                own = (
                    {key: column(relation.pairs[v.name][at]) for key, v in keys.values.items()}
                    if keys
                    else {}
                )
                sides.append(self.rows(side, version, keys and keys.on(own)))
            combined = self.plan.combine(relation, sides)
            # A side matched in its own type, in which the key '05' is 5.
            return self.where(combined, "kit_rows", [self.matches(keys, "kit_rows")]) if keys else combined
        if keys is None:
            return self.joined(relation, version, {})
        fields = relation.fields
        inside = {name: fields[value.name].unnest() for name, value in keys.values.items()}
        inside = {name: value for name, value in inside.items() if self._filters_input(relation, value)}
        select = (
            self.of_keys(relation, version, keys.on(inside)) if inside else self.joined(relation, version, {})
        )
        if len(inside) == len(keys.values):
            return select
        return self.where(select, "kit_rows", [self.matches(keys, "kit_rows")])

    def _filters_input(self, select: Select, value: Node) -> bool:
        """Whether a filter on this value gives the same before the SELECT's groups as after them."""
        if select.partition is not None:
            return value in select.partition
        return is_plain(value, self.sql) and bool(aliases_in(value))

    def of_keys(self, select: Select, version: Version, keys: Keys) -> str:
        """A SELECT over only those rows of its FROM in which some values are among the keys."""
        given, exact = {}, False
        for alias, source in select.sources.items():
            own = {name: value for name, value in keys.values.items() if aliases_in(value) == {alias}}
            if source.role != "inner":  # its missing rows become nulls, which must not pass for keys
                own = {name: v for name, v in own.items() if isinstance(v, exp.Column) and not keys.nulls}
            if own and not exact:
                given[alias] = self.of_source(select, alias, version, keys.on(own))
                exact = source.role == "inner" and len(own) == len(keys.values)
        return self.joined(select, version, given, "TRUE" if exact else self.matches(keys))

    def of_source(self, select: Select, alias: str, version: Version, keys: Keys) -> str:
        """The rows of one source in which some values, written with its alias, are among the keys."""
        plain = {name: value for name, value in keys.values.items() if isinstance(value, exp.Column)}
        rows = self.rows(select.sources[alias].relation, version, keys.on(plain) if plain else None)
        return rows if len(plain) == len(keys.values) else self.where(rows, alias, [self.matches(keys)])

    def joined(
        self, select: Select, version: Version, given: dict[str, str], where: str = "TRUE", tree: Node = None
    ) -> str:
        """A SELECT over the given rows of some sources. Any other source that groups its rows is computed
        only for the keys that join with those: an engine would compute all of it first."""
        given = dict(given)
        if len(select.sources) > 1:  # an engine joins far better when it knows which side is small
            given = {alias: f"SELECT * FROM {self.keep(rows)[0]}" for alias, rows in given.items()}
        usable = [link for link in select.links if not link.three_valued]
        routes = routes_from(list(given), usable)
        wanted = {alias for alias in routes if self.facts[select.sources[alias].relation].groups}
        for alias in reversed(routes):
            wanted |= {routes[alias][0].parent} if alias in wanted else set()
        for alias, links in ((alias, links) for alias, links in routes.items() if alias in wanted):
            parent, null_safe = links[0].parent, links[0].null_safe
            found = self.key_select(given[parent], parent, [link.parent_value for link in links], null_safe)
            keys = self.keys([found], [link.child_value for link in links])
            nothing = self.where(self.rows(select.sources[alias].relation, version), alias, ["FALSE"])
            given[alias] = self.of_source(select, alias, version, keys) if keys else nothing
        for alias, source in select.sources.items():
            given[alias] = given.get(alias) or self.rows(source.relation, version)
        return self.plan.fill(select, given, where, tree)


def routes_from(starts: Sequence[str], links: Sequence[Link]) -> dict[str, list[Link]]:
    """For each source that can be reached, nearest first, its links from the source before it."""
    routes: dict[str, list[Link]] = {}
    reached = list(starts)
    for parent in reached:
        for link in links:
            if link.parent == parent and link.child not in reached:
                reached.append(link.child)
                alike = (parent, link.child, link.null_safe)
                routes[link.child] = [one for one in links if (one.parent, one.child, one.null_safe) == alike]
    return routes
