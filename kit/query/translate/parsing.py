"""SQL text as sqlglot's nodes."""

import re
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.tokens import TokenType

from kit.query.translate.nodes import Node
from kit.query.translate.precedence import double_prefix_nots, rank_tests

# sqlglot rewrites these functions, and loses a format, a flag, an argument or their brackets.
_AS_WRITTEN = {
    "snowflake": r"(?i)(try_)?to_(char|varchar|date|time\w*|double|boolean)|date|initcap|regexp_\w+",
    "duckdb": r"(?i)jaro_winkler_similarity|(list|array)_reverse_sort|decode",
}
_MARK = "KIT_WRITTEN_"


def parse(text: str, dialect: str) -> list[Node]:
    """The statements in `text`."""
    reader = Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(text)
    for name, after in pairwise(tokens):
        is_call = name.token_type in (TokenType.VAR, TokenType.DATE) and after.token_type == TokenType.L_PAREN
        if is_call and re.fullmatch(_AS_WRITTEN[dialect], name.text):
            name.text, name.token_type = _MARK + name.text, TokenType.VAR
    parsed = reader.parser().parse(double_prefix_nots(tokens), text)
    statements = [one for one in parsed if one and not isinstance(one, exp.Semicolon)]
    for statement in statements:
        for node in statement.find_all(exp.Anonymous, exp.Identifier):
            if isinstance(node.this, str):
                node.set("this", node.this.removeprefix(_MARK))
        for remainder in reversed(list(statement.find_all(exp.Mod, bfs=False))):
            _bind_tightly(remainder)
        for call in reversed(list(statement.find_all(exp.DateAdd))) if dialect == "duckdb" else ():
            added = exp.Add(this=exp.paren(call.this), expression=exp.paren(call.expression))
            call.replace(exp.Paren(this=added))
    return [rank_tests(statement, dialect) for statement in statements]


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
