"""Building and reading sqlglot's nodes."""

import re
from collections.abc import Sequence
from typing import Any

from sqlglot import exp

Node = Any  # sqlglot types its nodes' arguments too loosely to check
SPLICE = "KIT_SPLICE"
TAKES_LAMBDA = re.compile(r"(?i)((list|array)_)?(transform|apply|filter|reduce)")  # after a list, in DuckDB


def sql(template: str, *nodes: Node) -> Node:
    """SQL text that stays as written, in which {0}, {1} and so on stand for nodes."""
    return spliced(re.split(r"\{(\d+)\}", template), nodes)


def spliced(pieces: Sequence[str], nodes: Sequence[Node]) -> Node:
    """Text and numbers of nodes by turns. The nodes must stay nodes until tables have their names."""
    parts = [nodes[int(piece)].copy() if at % 2 else exp.var(piece or " ") for at, piece in enumerate(pieces)]
    return exp.Tuple(expressions=[exp.Anonymous(this=SPLICE, expressions=parts)])


def is_splice(node: Node) -> bool:
    return isinstance(node, exp.Tuple) and [part.name for part in node.expressions] == [SPLICE]


def table_of(table: exp.Table) -> str | None:
    """`layer.table`, or a bare name; None for a function, or a table in another database."""
    if not isinstance(table.this, exp.Identifier) or table.catalog:
        return None
    return ".".join(part.name for part in table.parts).lower()


def drop_layers(tree: Node) -> None:
    """`layer.table.column` as `table.column`. Other long names are paths into a struct, and stay."""
    for column in [column for column in tree.find_all(exp.Column) if column.db]:
        layer, table, *_ = column.parts
        if f"{layer.name}.{table.name}".lower() in map(table_of, tree.find_all(exp.Table)):
            column.set(layer.arg_key, None)


def list_tuples(tree: Node) -> None:
    """Ibis leaves some nodes in tuples, such as a window's order, and sqlglot's searches do not look there."""
    for node in tree.walk():
        for key, parts in list(node.args.items()):
            if isinstance(parts, tuple):
                node.set(key, [part.copy() if isinstance(part, exp.Expr) else part for part in parts])


def spell_lambdas(tree: Node) -> None:
    """As `lambda x: ...`. Ibis writes `x -> ...`, which DuckDB 2 refuses."""
    for function in tree.find_all(exp.Lambda):
        call = function.parent
        name = call.name if isinstance(call, exp.Anonymous) else call.key.replace("array", "")
        if TAKES_LAMBDA.fullmatch(name) and function is not next(call.iter_expressions()):
            function.set("colon", True)


def sort_sets(tree: Node) -> None:
    """A Python set has another order in each process, which would make the same query a new one."""
    for node in tree.find_all(exp.Star, exp.In):
        part = "except_" if isinstance(node, exp.Star) else "expressions"
        items = node.args.get(part) or ()
        if items and all(isinstance(item, exp.Column | exp.Identifier | exp.Literal) for item in items):
            node.set(part, sorted(items, key=lambda item: item.name))
