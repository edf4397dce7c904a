"""Tests that nest without brackets, such as `a = b IS NULL` or `f = NOT g IN (1, 2)`.

DuckDB ranks NOT, then IS, then comparisons, then BETWEEN, IN and LIKE, loosest first. sqlglot has other ranks, and
writes `a IS NOT NULL` back as `NOT a IS NULL`. Snowflake documents no ranks.
"""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokens import Token, TokenType

from kit.query.translate.nodes import Node

_NOT, _IS = 0, 1
_RANKS: dict[type, int] = {
    **dict.fromkeys((exp.Is, exp.NullSafeEQ, exp.NullSafeNEQ), _IS),
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE), 2),
    **dict.fromkeys((exp.Between, exp.In, exp.Like, exp.ILike, exp.Glob, exp.SimilarTo), 3),
}
_TESTS = (exp.Not, exp.Escape, *_RANKS)
_NEGATABLE = {"IN", "BETWEEN", "LIKE", "ILIKE", "GLOB", "SIMILAR_TO", "RLIKE", "IRLIKE", "TILDE", "NULL"}
_BEFORE_OPERAND = """
EQ NEQ LT LTE GT GTE NOT AND OR L_PAREN L_BRACKET COMMA COLON CASE WHEN THEN ELSE
SELECT DISTINCT FROM ON WHERE HAVING QUALIFY GROUP_BY ORDER_BY PARTITION_BY
""".split()  # noqa: SIM905
UNRANKED = "unranked"  # in the meta of each test of such a run: whether one has a NOT of its own


class _Operator(NamedTuple):
    rank: int
    test: Node  # it has the operands
    whole: Node  # the test with its ESCAPE and its own NOT
    right: str | None  # the test's key for an operand that follows


def double_prefix_nots(tokens: list[Token]) -> list[Token]:
    """sqlglot gives `NOT a IS NULL` and `a IS NOT NULL` one tree. `rank_tests` tells them apart by the count."""
    doubled = []
    for before, token, after in zip(
        [*tokens[-1:], *tokens], tokens, [*tokens[1:], *tokens[:1]], strict=False
    ):
        if token.token_type == TokenType.NOT and before.token_type != TokenType.IS:
            infix = after.token_type.name in _NEGATABLE or after.text.upper() == "MATERIALIZED"
            if not infix or before.token_type.name in _BEFORE_OPERAND:
                doubled.append(token)
            elif after.token_type == TokenType.NULL:  # sqlglot would bracket `a NOT NULL` too early
                doubled.append(Token(TokenType.IS, "IS"))
        doubled.append(token)
    return doubled


def rank_tests(statement: Node, dialect: str) -> Node:
    """Nest each run of tests as DuckDB does. In Snowflake SQL, mark a run that could be read in two ways."""
    holder: Node = exp.Paren(this=statement)
    for first in reversed([node for node in holder.find_all(*_TESTS, bfs=False) if not _continues(node)]):
        run = deque(_in_order(first))
        if len(run) <= 3 and type(first) is not exp.Not:
            continue
        if _is_cut_short(first, run):
            raise ParseError("Too many tests follow each other. Add brackets to say which comes first.")
        if dialect == "duckdb":
            first.replace(place := exp.Null())
            place.replace(_nested(run, _NOT))
        else:
            _keep_as_written(run)
    bracket_tests(holder)
    return holder.this.pop()


def bracket_tests(tree: Node) -> None:
    """Bracket each test that is an operand, so that any engine reads the text as the tree has it."""
    for test in list(tree.find_all(*_TESTS)):
        if isinstance(test.parent, _TESTS):
            is_operand = _continues(test) and not isinstance(test.parent, exp.Not | exp.Escape)
        else:
            is_operand = isinstance(test.parent, exp.Add | exp.Sub | exp.Mul | exp.Div | exp.DPipe)
        if is_operand and UNRANKED not in test.meta:
            test.replace(exp.Paren()).set("this", test)


def _continues(test: Node) -> bool:
    return isinstance(test.parent, _TESTS) and test.arg_key in ("this", _right_of(test.parent))


def _is_cut_short(first: Node, run: deque[Node]) -> bool:
    """sqlglot brackets all that comes before a NOT IN if a test follows, so those may not be the user's brackets."""
    negated = type(first) is exp.Not and isinstance(first.this, exp.In | exp.Between)
    after_is = any(isinstance(part, _Operator) and part.rank == _IS for part in run)
    return bool(negated and after_is and type(first.parent) is exp.Paren and _continues(first.parent))


def _right_of(test: Node) -> str | None:
    if isinstance(test, exp.Is | exp.In) or _is_quantified(test):
        return None
    return "high" if isinstance(test, exp.Between) else "expression"


def _is_quantified(test: Node) -> bool:
    """As in `a = ANY (...)`, which ranks with IN."""
    right = test.args.get("expression")
    is_call = isinstance(right, exp.Anonymous) and right.name.lower() in ("all", "some")  # of a list
    return is_call or isinstance(right, exp.Any | exp.All)


def _in_order(node: Node) -> Iterator[Node]:
    """A run's operands and operators, as they were written."""
    test = node.this if type(node) is exp.Not else node
    if type(test) is exp.Not:
        yield _Operator(_NOT, test, node, "this")
        yield from _in_order(test.this)
        return
    test = test.this if type(test) is exp.Escape else test
    if type(test) not in _RANKS:
        yield node
        return
    right = _right_of(test)
    yield from _in_order(test.this)
    yield _Operator(_RANKS[exp.In if _is_quantified(test) else type(test)], test, node, right)
    yield from _in_order(test.args[right]) if right else ()


def _nested(run: deque[Node], loosest: int) -> Node:
    """Precedence climbing: take from the run an operand, and each following operator of at least this rank."""
    left = run.popleft()
    if isinstance(left, _Operator):
        left = exp.Not(this=_nested(run, _NOT))
    while run and run[0].rank >= loosest:
        operator = run.popleft()
        operator.test.set("this", left)
        if operator.right:
            operator.test.set(operator.right, _nested(run, operator.rank + 1))
        left = operator.whole
    return left


def _keep_as_written(run: deque[Node]) -> None:
    operators = [part for part in run if isinstance(part, _Operator)]
    tests = [operator for operator in operators if operator.rank != _NOT]
    # Two operators contend for the operand between them.
    if any(a.rank and a.right and b.rank for a, b in pairwise(operators)):
        negated = any(type(operator.whole) is exp.Not for operator in tests)
        for operator in operators:
            operator.test.meta[UNRANKED] = operator.whole.meta[UNRANKED] = negated
    for operator in operators:
        if operator.rank == _NOT:
            operator.whole.replace(operator.test.pop())
