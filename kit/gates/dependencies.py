"""What a suite's verdict depends on, besides its table's rows.

Queries are searched as text, since importing a SQL parser would cost an idle run more than the rest of its
work. A doubt errs on the safe side: a table is gated again, or a check runs after the last stage.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kit.engines.catalog import Catalog
from kit.gates.expectations.registry import TYPES, is_parameter
from kit.gates.expectations.tables import RELATIONSHIP, other_table
from kit.gates.suite import Expectation, Suite
from kit.project.config import Project

QUERIES = ("unexpected_rows_query", "base_query", "comparison_query")
_COMMENT_OR_STRING = re.compile(r"""("[^"]*")|'[^']*'|--[^\n]*|/\*.*?\*/""", re.S)
_UNVERSIONED = re.compile(
    r"\b(now|today|age|ago|getdate|sysdate|systimestamp|transaction_timestamp|getenv|glob|query|query_table"
    r"|random|uuid\w*|gen_random_uuid|read_\w+|\w+_scan|identifier|table)\s*\("
    r"|current_|\blocaltime|\b(table)?sample\b|\b_kit\W|\b(from|join)\s*['@]|'(now|today)'",
    re.I,
)


def tables_of(project: Project, table: str, expectation: Expectation) -> set[str]:
    """The other tables that one of a table's expectations reads."""
    name, kwargs = expectation.compiled_as()
    texts = {key: value for key, value in kwargs.items() if isinstance(value, str)}
    sql = " ".join(_COMMENT_OR_STRING.sub(r" \1", texts.get(key, "")) for key in QUERIES).lower()
    pattern = rf"\b({'|'.join(project.layers)})\W?\s*\.\s*\W?(\w+)"
    found = {".".join(parts) for parts in re.findall(pattern, sql)}
    if name == RELATIONSHIP and "to" in texts:
        found.add(texts["to"].lower().rpartition(".")[0])
    if "other_table_name" in texts:
        found.add(other_table(table, texts["other_table_name"]))
    return found - {table}


def tables_read(project: Project, suite: Suite | None) -> set[str]:
    """The other tables that a suite reads."""
    if suite is None:
        return set()
    return {name for each in suite.expectations for name in tables_of(project, suite.table, each)}


def fingerprint(
    project: Project, suite: Suite | None, parameters: Mapping[str, Any], previous_rows: int | None = None
) -> str | None:
    """A hash of a suite and the parameters that it uses. None if the same rows may get another verdict."""
    known = {**parameters, "previous_row_count": previous_rows}
    used: dict[str, Any] = {}
    for expectation in suite.expectations if suite else ():
        if expectation.type not in TYPES:  # custom code may read anything
            return None
        for key, value in expectation.kwargs.items():
            if is_parameter(value):
                text = str(value["$PARAMETER"])
                if key in (*QUERIES, "to", "other_table_name") or _UNVERSIONED.search(text):
                    return None
                used |= {name: known[name] for name in (text, *re.findall(r"\w+", text)) if name in known}
            elif key in QUERIES and _UNVERSIONED.search(value):
                return None
    written = suite and (suite.expectations, suite.parameters, project.settings.sql_dialect)
    return hashlib.sha256(repr((written, used)).encode()).hexdigest()[:16]


def written_later(
    catalog: Catalog, stages: Collection[str], drafted: Collection[str]
) -> Callable[[str], bool]:
    """Tells whether one of the stages that are still to run may write a table, or a table under a view."""

    def may_be_written(table: str) -> bool:
        if table in drafted or not stages:
            return False
        entries = [catalog.entries.get(base) for base in catalog.bases(table)]
        return any(entry is None or entry.owner in stages for entry in entries)

    return may_be_written
