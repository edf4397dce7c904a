"""Suite parameters: a name, or arithmetic on names and times as Great Expectations allows."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from kit.gates.checks import ExpectationError
from kit.gates.expectations.registry import is_parameter
from kit.project.errors import nearest

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "now": lambda: datetime.now(UTC),
    "today": lambda: datetime.now(UTC).date(),
    "datetime": datetime,
    "timedelta": timedelta,
    "abs": abs,
    "round": round,
    "trunc": math.trunc,
}


def fill(kwargs: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _value(given, known) if is_parameter(given) else given for name, given in kwargs.items()}


def _value(given: dict[str, Any], known: Mapping[str, Any]) -> Any:
    text = str(given["$PARAMETER"])
    if text in known:
        return known[text]
    if f"$PARAMETER.{text}" in given:
        return given[f"$PARAMETER.{text}"]
    try:
        return _evaluate(ast.parse(text.strip(), mode="eval").body, known)
    except ExpectationError:
        raise
    except (ArithmeticError, RecursionError, SyntaxError, TypeError, ValueError):
        raise ExpectationError(
            f"the suite parameter {text!r} has no value, and cannot be computed."
        ) from None


def _evaluate(node: ast.expr, known: Mapping[str, Any]) -> Any:
    def apply(function: Callable[..., Any], *operands: ast.expr, **named: ast.expr) -> Any:
        values = [_evaluate(operand, known) for operand in operands]
        if None in values:  # such as previous_row_count at a first publish: no bound
            return None
        if any(isinstance(value, str | list) for value in values):
            raise TypeError
        return function(*values, **{name: _evaluate(value, known) for name, value in named.items()})

    match node:
        case ast.Constant(value=int() | float()):
            return node.value
        case ast.Name(id=name) if name in known:
            return known[name]
        case ast.Name(id=name):
            raise ExpectationError(f"the suite parameter {name!r} has no value. {nearest(name, known)}")
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            return apply(OPERATORS[type(sign)], left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return apply(OPERATORS[type(sign)], operand)
        case ast.Call(ast.Name(id=name), operands, named) if name in FUNCTIONS:
            return apply(FUNCTIONS[name], *operands, **{str(each.arg): each.value for each in named})
    raise SyntaxError
