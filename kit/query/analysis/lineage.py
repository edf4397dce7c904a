"""Where each column's values come from."""

from collections.abc import Iterator
from functools import cache

from sqlglot import exp

from kit.query.analysis.relations import Relation, Scan, Select, SetOperation
from kit.query.translate.nodes import Node


def lineage(root: Relation) -> tuple[dict[str, list[str]], list[str]]:
    """Each column's origins as `layer.table.column`, and the columns that pass one on unchanged."""

    @cache
    def trace(relation: Relation, name: str) -> tuple[frozenset[str], bool]:
        if isinstance(relation, Scan):
            return frozenset([f"{relation.name}.{name}"]), True
        if isinstance(relation, SetOperation):
            found, unchanged = list(map(trace, relation.sides, relation.pairs[name])), True
        else:
            value = relation.fields[name].unnest()
            found = [trace(source, column) for source, column in _inputs(relation, value, set())]
            unchanged = isinstance(value, exp.Column) and value.table in relation.sources
        origins = frozenset().union(*(origins for origins, _ in found))
        return origins, unchanged and len(origins) == 1 and all(same for _, same in found)

    traced = {name: trace(root, name) for name in root.columns}
    return {name: sorted(found[0]) for name, found in traced.items()}, [n for n in traced if traced[n][1]]


def _inputs(select: Select, value: Node, followed: set[str]) -> Iterator[tuple[Relation, str]]:
    """A window's partition and order place a row, and lend it no value."""
    for node in value.walk(prune=_places_rows):
        if not isinstance(node, exp.Column) or _places_rows(node):
            continue
        if source := select.sources.get(node.table):
            yield source.relation, node.name
            continue
        if not node.table:  # sqlglot leaves the arguments of a table function as they are
            named = (one.relation for one in select.sources.values() if node.name in one.relation.columns)
            yield from ((relation, node.name) for relation in named)
        for alias in [node.table] if node.table else select.inline:
            if alias in select.inline and alias not in followed:
                yield from _inputs(select, select.inline[alias], followed | {alias})


def _places_rows(node: Node) -> bool:
    return isinstance(node.parent, exp.Window) and node.arg_key != "this"
