"""SQL text as sqlglot's nodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokens import Token, TokenType

from kit.query.translate.nodes import TAKES_LAMBDA, Node
from kit.query.translate.precedence import double_prefix_nots, rank_tests

# sqlglot rewrites these functions, and loses a format, a flag, an argument or their brackets.
_AS_WRITTEN = {
    "snowflake": r"(?i)(try_)?to_(char|varchar|date|time\w*|double|boolean)|date|initcap|regexp_\w+",
    "duckdb": r"(?i)jaro_winkler_similarity|(list|array)_reverse_sort|decode|time_bucket"
    r"|regexp_full_match|(list|array)_has_(any|all)",
}
_TAKES_UNIT = re.compile(r"(?i)date_?(diff|trunc)")  # sqlglot takes a column there for the unit's own name
_LOOSER_THAN_AT = (exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseLeftShift, exp.BitwiseRightShift, exp.DPipe)
_MARK = "KIT_WRITTEN_"


def parse(text: str, dialect: str) -> list[Node]:
    """The statements in `text`."""
    reader: Node = Dialect.get_or_raise(dialect)
    tokens = reader.tokenize(text)
    for name, after, first in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if name.token_type in (TokenType.VAR, TokenType.DATE) and after.token_type == TokenType.L_PAREN:
            is_computed = dialect == "duckdb" and first.token_type.name not in ("STRING", "PARAMETER")
            if re.fullmatch(_AS_WRITTEN[dialect], name.text) or (
                is_computed and _TAKES_UNIT.fullmatch(name.text)
            ):
                name.text, name.token_type = _MARK + name.text, TokenType.VAR
    if dialect == "duckdb":
        if re.search(
            r"\bIS (NOT )?(NULL|TRUE|FALSE|UNKNOWN) DCOLON",
            " ".join(token.token_type.name for token in tokens),
        ):
            raise ParseError("Add brackets to say what is cast after IS.")
        tokens, as_path = list(_with_columns_kept(tokens)), reader.to_json_path
        reader.to_json_path = lambda path: path if _is_odd_path(path) else as_path(path)
    parsed = reader.parser().parse(double_prefix_nots(tokens), text)
    statements = [one for one in parsed if one and not isinstance(one, exp.Semicolon)]
    for statement in statements:
        for column in [column for column in statement.find_all(exp.Column) if column.table == _MARK]:
            column.set("table", None)
        for node in statement.find_all(exp.Anonymous, exp.Identifier):
            if isinstance(node.this, str):
                node.set("this", node.this.removeprefix(_MARK))
        for remainder in reversed(list(statement.find_all(exp.Mod, bfs=False))):
            _bind_tightly(remainder)
        if dialect == "duckdb":
            _mend_calls(statement)
    return [rank_tests(statement, dialect) for statement in statements]


def _is_odd_path(path: Node) -> bool:
    """These stay as written: to DuckDB 'a.b' is one key, and to sqlglot two."""
    return bool(path and path.is_string and not re.fullmatch(r"\$(\.\w+|\[\d+\])*|[A-Za-z_]\w*", path.name))


@dataclass
class _Bracket:
    opened_by: str  # the word before it
    is_method: bool = False  # as in `items.filter(...)`, whose first argument is outside
    commas: int = 0
    in_key: bool = False

    @property
    def takes_lambda(self) -> bool:
        follows_list = bool(self.commas or self.is_method) and bool(TAKES_LAMBDA.fullmatch(self.opened_by))
        return follows_list or self.opened_by == "columns"


def _with_columns_kept(tokens: list[Token]) -> Iterator[Token]:
    """sqlglot takes the column in `f(doc -> 'a')` for a lambda's parameter, and that in `MAP {k: 1}` for text."""
    kinds, brackets = ["", "", *(token.token_type.name for token in tokens), ""], [_Bracket("")]
    for at, token in enumerate(tokens):
        earlier, before, kind, after = kinds[at : at + 4]
        inside = brackets[-1]
        starts_item = before in ("L_PAREN", "L_BRACE", "COMMA", "DISTINCT", "COLON_EQ", "FARROW")
        if inside.opened_by == "map {" and before in ("L_BRACE", "COMMA") and kind != "R_BRACE":
            inside.in_key = True
            yield Token(TokenType.L_PAREN, "(")
        elif inside.in_key and kind == "COLON":
            inside.in_key = False
            yield Token(TokenType.R_PAREN, ")")
        is_name = kind == "IDENTIFIER" or (kind not in ("STRING", "NULL") and token.text.isidentifier())
        if after == "ARROW" and starts_item and is_name and not inside.takes_lambda:
            yield from (Token(TokenType.VAR, _MARK), Token(TokenType.DOT, "."))
        if kind in ("L_PAREN", "L_BRACKET", "L_BRACE"):
            word = tokens[at - 1].text.lower()
            brackets.append(_Bracket(word if kind == "L_PAREN" else f"{word} {token.text}", earlier == "DOT"))
        elif kind in ("R_PAREN", "R_BRACKET", "R_BRACE") and len(brackets) > 1:
            brackets.pop()
        inside.commas += kind == "COMMA"
        yield token


def _mend_calls(statement: Node) -> None:
    for node in reversed(list(statement.find_all(exp.DateAdd, exp.RegexpFullMatch, exp.Anonymous, exp.Abs))):
        if isinstance(node, exp.DateAdd):
            added = exp.Add(this=exp.paren(node.this), expression=exp.paren(node.expression))
            node.replace(exp.Paren(this=added))
        elif isinstance(node, exp.RegexpFullMatch):  # this was `~`, which from DuckDB 2 on matches any part
            import duckdb

            if not duckdb.__version__.startswith("1."):
                node.replace(exp.RegexpLike(this=node.this, expression=node.expression))
        elif isinstance(node, exp.Abs):
            if not node.meta and isinstance(node.this, _LOOSER_THAN_AT):  # only a call has its position there
                raise ParseError("Add brackets to say what @ applies to.")
        elif node.name.lower() == "regexp_full_match" and not isinstance(node.parent, exp.Dot):
            node.replace(exp.RegexpFullMatch.from_arg_list(node.expressions))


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
