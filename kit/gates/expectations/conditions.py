"""Row conditions, in the form that Great Expectations saves them and in its older text form."""

import re
from typing import Any, Literal

import msgspec

from kit.gates.checks import ExpectationError

Operator = Literal["==", "!=", "<", "<=", ">", ">="]


class Named(msgspec.Struct):
    name: str


class Node(msgspec.Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class Nullity(Node, tag="nullity"):
    column: Named
    is_null: bool


class Comparison(Node, tag="comparison"):
    column: Named
    operator: Literal[Operator, "IN", "NOT_IN"]
    parameter: Any


class ColumnComparison(Node, tag="column_comparison"):
    column: Named
    operator: Operator
    other_column: Named


class And(Node, tag="and"):
    conditions: "list[Condition]"


class Or(Node, tag="or"):
    conditions: "list[Condition]"


class PassThrough(Node, tag="pass_through"):
    """In pandas' syntax, which only Great Expectations can run."""

    pass_through_filter: str


Condition = Nullity | Comparison | ColumnComparison | And | Or | PassThrough

_TEXT = re.compile(
    r"""col\("(?P<column>[^"]+)"\)\s*(?:(?i:\.notnull\(\))|(?P<operator>[<>]=?|[=!]=)\s*"""
    r"""(?:(?P<number>[+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)|(?:date\()?["'](?P<text>[^"']*)["']\)?))"""
)


def parse_condition(written: Any, parser: str | None) -> Condition | None:
    if not written:
        return None
    if not isinstance(written, str):
        try:
            return msgspec.convert(written, Condition)
        except msgspec.ValidationError as error:
            raise ExpectationError(f"its row_condition is not valid: {error}.") from None
    if not str(parser).startswith("great_expectations"):
        return PassThrough(written)
    found = _TEXT.fullmatch(written.strip())
    if not found:
        raise ExpectationError(
            'its row_condition is not of the form col("name") > 1 or col("name").notnull().'
        )
    if not found["operator"]:
        return Nullity(Named(found["column"]), is_null=False)
    value = found["number"] or found["text"]  # a number's text is exact, and takes the column's type later
    return Comparison(Named(found["column"]), found["operator"], value)  # type: ignore[arg-type]
