"""A table inherits its schema's and database's tags, and so their masking policies. A copy elsewhere does
not, even a clone, so the kit sets those tags on it. A role cannot tell which tags carry a policy."""

import re

from kit.engines.snowflake.connection import ConnectionLostError
from kit.engines.snowflake.session import SnowflakeSession
from kit.project.errors import WarehouseError

Tags = dict[str, str]  # each name with its value, both as SQL
UNKNOWN = "#UNKNOWN_TAG"  # how GET_DDL names a tag that the role may not apply
_STRING = r"'(?:[^'\\]|\\.|'')*'"
_PART = r'(?:"(?:[^"]|"")+"|[\w$#]+)'
_PAIR = re.compile(rf"({_PART}(?:\.{_PART})*)\s*=\s*({_STRING})", re.DOTALL)
_LIST = rf"((?:{_STRING}|[^';)])*)"


class TagError(WarehouseError):
    """A copy cannot be given the tags that its rows inherit."""


def ddl(session: SnowflakeSession, kind: str, name: str) -> str:
    """The SQL for the definition of an object, whose full name is given as SQL."""
    return f"GET_DDL('{kind}', {session.dialect.string(name)})"


def on_container(definition: str, kind: str, name: str) -> Tags:
    """Those of a SCHEMA or DATABASE. Its definition has an ALTER statement that sets them."""
    named = rf'(?:{_PART}\.)?"?{re.escape(name)}"?' if name else r"\S+"
    found: Tags = {}
    for listed in re.findall(rf"(?ims)^\s*ALTER\s+{kind}\s+{named}\s+SET\s+TAG\b[\s(]*{_LIST}", definition):
        found |= dict(_PAIR.findall(listed)) or {UNKNOWN: ""}
    return found


def on_table(definition: str) -> Tags:
    """Those of the table itself, which come after the line that closes its columns."""
    after = re.split(r"(?m)^\)", definition, maxsplit=1)[-1]
    return dict(_PAIR.findall(" ".join(re.findall(rf"(?is)\bWITH TAG \({_LIST}", after))))


def apply(session: SnowflakeSession, copy: str, tags: Tags, of: str) -> None:
    """Set tags on a table that is to hold rows `of` some tables, or refuse."""
    if not tags:
        return
    why, named = "The role may not see which.", "each of those tags"
    if UNKNOWN not in tags:
        pairs = ", ".join(f"{name} = {value}" for name, value in tags.items())
        try:
            session.rows(f"ALTER TABLE {session.dialect.table(copy)} SET TAG {pairs}")
            return
        except ConnectionLostError:
            raise
        except WarehouseError as error:
            why, named = error.cause, ", ".join(tags)
    raise TagError(
        f"The rows of {of} inherit tags, which may mask them, and the role {session.role} cannot set those "
        f"tags on the kit's copy of the rows. {why}",
        next_step=f"Have that role granted APPLY on {named}, and USAGE on the tag's schema. Then try again.",
    )
