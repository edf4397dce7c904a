"""SQL text as sqlglot's nodes."""

import re
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.tokens import TokenType

from kit.query.translate.nodes import Node

# sqlglot rewrites the formats and flags of these Snowflake functions, and loses some.
_AS_WRITTEN = re.compile(
    r"(try_)?to_(char|varchar|date|time\w*|double|boolean)|date|initcap|regexp_\w+", re.IGNORECASE
)
_MARK = "KIT_WRITTEN_"
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)


def parse(text: str, dialect: str) -> list[Node]:
    """The statements in `text`."""
    reader = Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(text)
    for name, after in pairwise(tokens) if dialect == "snowflake" else ():
        is_call = name.token_type in (TokenType.VAR, TokenType.DATE) and after.token_type == TokenType.L_PAREN
        if is_call and _AS_WRITTEN.fullmatch(name.text):
            name.text, name.token_type = _MARK + name.text, TokenType.VAR
    parsed = reader.parser().parse(tokens, text)
    statements = [one for one in parsed if one and not isinstance(one, exp.Semicolon)]
    for statement in statements if dialect == "snowflake" else ():
        for node in statement.find_all(exp.Anonymous, exp.Identifier):
            if isinstance(node.this, str):
                node.set("this", node.this.removeprefix(_MARK))
    for statement in statements:
        for remainder in reversed(list(statement.find_all(exp.Mod, bfs=False))):
            _bind_tightly(remainder)
        for comparison in list(statement.find_all(*_COMPARISONS)) if dialect == "duckdb" else ():
            _compare_first(comparison)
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


def _compare_first(comparison: Node) -> None:
    """sqlglot reads `a = b IS NOT TRUE` as `a = (b IS NOT TRUE)`. DuckDB tests the comparison."""
    outer = comparison.right
    test = outer.this if isinstance(outer, exp.Not) else outer
    if isinstance(test, exp.Is | exp.NullSafeEQ | exp.NullSafeNEQ):
        comparison.replace(outer.pop())
        comparison.set("expression", test.this.pop())
        test.set("this", exp.Paren(this=comparison))
