"""A query's `:name` parameters and its secrets, bound as values."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import TokenError
from sqlglot.tokens import TokenType

from kit.engines.duckdb.dialect import DuckDBDialect
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.config import Project, Target
from kit.project.errors import ConfigError, nearest
from kit.project.secrets import MASK
from kit.query.translate.nodes import Node

_DIALECTS = {"duckdb": DuckDBDialect(), "snowflake": SnowflakeDialect()}


def spelt_for(query: str, written_in: str) -> str:
    """DuckDB spells a parameter `$name`: `select :name` would be its way to write an alias."""
    if written_in != "duckdb" or ":" not in query:
        return query
    with suppress(TokenError):  # the parser says what is wrong
        for token in sqlglot.tokenize(query, read=written_in):
            before, after = query[token.start - 1 : token.start], query[token.start + 1 : token.start + 2]
            if (
                token.token_type == TokenType.COLON
                and after.isidentifier()
                and not re.match(r"""[\w'"\][)]""", before)
            ):
                query = f"{query[: token.start]}${query[token.start + 1 :]}"
    return query


def bind(tree: Node, written_in: str, params: Mapping[str, Any]) -> None:
    """Put a literal node in each parameter's place. A list is for `in :name` or `in (:name)`."""
    for place in list(tree.find_all(exp.Placeholder)):
        if place.name not in params:
            raise ConfigError(
                f"The query's parameter :{place.name} has no value. {nearest(place.name, params)}",
                next_step="Give it one in `params`.",
            )
        value, test = params[place.name], place.parent
        if not isinstance(value, list | tuple | set):
            place.replace(_literal(value, written_in))
        elif not isinstance(test, exp.In) or place.arg_key == "this" or len(test.expressions) > 1:
            raise ConfigError(f"The parameter :{place.name} is a list, which can only follow IN.")
        elif value:
            items = sorted(value, key=repr) if isinstance(value, set) else value
            test.set("field", None)
            test.set("expressions", [_literal(item, written_in) for item in items])
        else:
            test.replace(exp.false())


def reveal_secrets(tree: Node, project: Project, target: Target) -> bool:
    """A secret in an f-string or a literal arrives as its mask. Give it its value, and say if there was one."""
    found = False
    for literal in tree.find_all(exp.Literal):
        if MASK in literal.name and (value := project.reveal(literal.name, target)) != literal.name:
            literal.set("this", value)
            found = True
    return found


def _literal(value: Any, written_in: str) -> Node:
    if isinstance(value, str | PurePath):
        return exp.Literal.string(str(value))  # a secret stays masked until the query runs
    if isinstance(value, float) and "e" not in repr(value) and "n" not in repr(value):
        return exp.paren(exp.Literal.number(repr(value)))  # as if typed, so that decimals stay exact
    return sqlglot.parse_one(_DIALECTS[written_in].literal(value), read=written_in)
