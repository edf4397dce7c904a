"""SQL text as sqlglot's nodes."""

import re
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.tokens import TokenType

from kit.query.translate.nodes import Node

# sqlglot rewrites these functions, and loses a format, a flag, an argument or their brackets.
_AS_WRITTEN = {
    "snowflake": r"(?i)(try_)?to_(char|varchar|date|time\w*|double|boolean)|date|initcap|regexp_\w+",
    "duckdb": r"(?i)jaro_winkler_similarity|(list|array)_reverse_sort|decode",
}
_MARK = "KIT_WRITTEN_"
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)


def parse(text: str, dialect: str) -> list[Node]:
    """The statements in `text`."""
    reader = Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(text)
    for name, after in pairwise(tokens):
        is_call = name.token_type in (TokenType.VAR, TokenType.DATE) and after.token_type == TokenType.L_PAREN
        if is_call and re.fullmatch(_AS_WRITTEN[dialect], name.text):
            name.text, name.token_type = _MARK + name.text, TokenType.VAR
    parsed = reader.parser().parse(tokens, text)
    statements = [one for one in parsed if one and not isinstance(one, exp.Semicolon)]
    for statement in statements:
        for node in statement.find_all(exp.Anonymous, exp.Identifier):
            if isinstance(node.this, str):
                node.set("this", node.this.removeprefix(_MARK))
    for statement in statements:
        for remainder in reversed(list(statement.find_all(exp.Mod, bfs=False))):
            _bind_tightly(remainder)
        if dialect == "duckdb":
            _as_in_duckdb(statement)
    return statements


def _bind_tightly(remainder: Node) -> None:
    """sqlglot ranks % with + and -, so it reads `a + b % c * d` as `(a + b) % (c * d)`. The engines rank it with *."""
    if isinstance(remainder.parent, exp.Mul | exp.Div | exp.IntDiv | exp.Pow):
        # This was `a * mod(b, c)`, which sqlglot would write as `a * b % c`.
        remainder.replace(exp.Paren()).set("this", remainder)
    if isinstance(outer := remainder.left, exp.Add | exp.Sub):
        remainder.replace(outer.pop())
        remainder.set("this", outer.right.pop())
        outer.set("expression", remainder)
    while isinstance(outer := remainder.right, exp.Mul | exp.Div | exp.IntDiv):
        remainder.replace(outer.pop())
        remainder.set("expression", outer.left.pop())
        outer.set("this", remainder)


def _as_in_duckdb(statement: Node) -> None:
    for comparison in list(statement.find_all(*_COMPARISONS)):
        _compare_first(comparison)
    for call in reversed(list(statement.find_all(exp.DateAdd))):
        added = exp.Add(this=exp.paren(call.this), expression=exp.paren(call.expression))
        call.replace(exp.Paren(this=added))
    for negation in list(statement.find_all(exp.Not)):
        # `a IS NOT NULL` is written back as `NOT a IS NULL`, which would take in what follows.
        if negation.arg_key == "this" and isinstance(negation.parent, exp.Predicate):
            negation.replace(exp.Paren()).set("this", negation)


def _compare_first(comparison: Node) -> None:
    """sqlglot reads `a = b IS NOT TRUE` as `a = (b IS NOT TRUE)`. DuckDB tests the comparison."""
    outer = comparison.right
    test = outer.this if isinstance(outer, exp.Not) else outer
    if isinstance(test, exp.Is | exp.NullSafeEQ | exp.NullSafeNEQ):
        comparison.replace(outer.pop())
        comparison.set("expression", test.this.pop())
        test.set("this", exp.Paren(this=comparison))
