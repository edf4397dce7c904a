"""The policies and tags that others have attached to a table, and what they forbid the kit to do."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import NamedTuple

from kit.engines.base import Shape
from kit.engines.snowflake import tags
from kit.engines.snowflake.session import SnowflakeSession
from kit.project.errors import WarehouseError
from kit.values import types

WHOLE = ""  # stands for a column's name where something is attached to the table itself
_ATTACHMENT = re.compile(r"\bWITH (?:((?:[A-Z]+ )+?POLICY)\b|TAG\b[ (]*([^)]*))", re.IGNORECASE)
# Values that a mask would change: it usually hides, hashes, rounds or cuts.
_PROBES = {
    types.BOOLEAN: True,
    types.INTEGER: -1234567891,
    types.DOUBLE: 1234567.891,
    types.BINARY: b"kit probe",
    types.DATE: date(1987, 6, 15),
    types.TIME: time(12, 34, 56),
    types.TIMESTAMP: datetime(1987, 6, 15, 12, 34, 56),
    types.INSTANT: datetime(1987, 6, 15, 12, 34, 56, tzinfo=UTC),
}
_PROBE_TEXT = "Kit.Probe@example.com 123-45-6789"
_PROBED = [*_PROBES, types.TEXT, types.JSON, types.decimal(18, 6)]


class _RollBackError(Exception):
    """Ends the probe's transaction."""


class Survey(NamedTuple):
    definitions: dict[str, str]  # by table
    inherited: dict[str, tags.Tags]  # by schema, without the database's, which `_kit` inherits too
    masked: set[str]  # the schemas whose probe table this role does not see as it was made

    def attachments(self, table: str) -> set[tuple[str, str]]:
        """Each policy or tag, which can carry a policy, after the column that has it."""
        found = set()
        for line in re.sub(r"(?s)'(?:[^'\\]|\\.)*'", "''", self.definitions[table]).splitlines():
            column = re.match(r'\s+(?!WITH )"?(\w+)', line)
            for policy, listed in _ATTACHMENT.findall(line):
                names = [policy] if policy else re.findall(r"[^\s,=']+", listed)
                found |= {(column[1].lower() if column else WHOLE, name) for name in names or ["TAG"]}
        return found

    def protected(self, table: str) -> set[str]:
        return {column for column, _ in self.attachments(table)}


def survey(
    session: SnowflakeSession,
    tables: Iterable[str] = (),
    schemas: Iterable[str] = (),
    probes: Mapping[str, str] | None = None,
) -> Survey:
    """In one statement. GET_DDL shows policies and tags to any role; DESCRIBE leaves out tags, and
    POLICY_REFERENCES what the role may not apply. It does not show what a table inherits."""
    sql, tables, schemas, probes = session.dialect, list(tables), list(schemas), probes or {}
    asked = [tags.ddl(session, "TABLE", f"{session.database}.{sql.table(name)}") for name in tables]
    asked += [tags.ddl(session, "SCHEMA", f"{session.database}.{sql.name(name)}") for name in schemas]
    same = " AND ".join(f"C{place} = {_probe(session, type_)}" for place, type_ in enumerate(_PROBED))
    asked += [f"(SELECT COUNT(*) FROM {sql.table(probe)} WHERE {same})" for probe in probes.values()]
    answers = iter(session.rows(f"SELECT {', '.join(asked)}")[0] if asked else ())
    return Survey(
        {table: next(answers) for table in tables},
        {schema: tags.on_container(next(answers), "SCHEMA", schema) for schema in schemas},
        {schema for schema in probes if not next(answers)},
    )


def probe_row(session: SnowflakeSession) -> str:
    """The SELECT that a probe table is made from: a value of each type that a tag can mask."""
    return "SELECT " + ", ".join(f"{_probe(session, type_)} AS C{n}" for n, type_ in enumerate(_PROBED))


def refuse_loss(table: str, protected: set[str], altered: Collection[str]) -> None:
    """`altered` has the columns that would be made anew or dropped, or WHOLE for all of it."""
    if lost := sorted(protected if WHOLE in altered else protected & set(altered)):
        what = ", ".join(f"{table}.{column}" if column else table for column in lost)
        raise WarehouseError(
            f"{what} has a policy or a tag, which Snowflake cannot keep through this change.",
            next_step="Keep the column, its type and a view's query as they are. Or have the policy or tag "
            "unset, run the stage again, and have it set anew.",
        )


def refuse_hidden(session: SnowflakeSession, table: str, shape: Shape) -> None:
    """Refuse a role that does not see the table as stored: it would compare, log and write back what
    the policy shows it. Snowflake does not say who is masked, so add a row, read it and roll back."""
    sql, name = session.dialect, session.dialect.table(table)
    values = {column: _probe(session, type_) for column, type_ in shape.items()}
    same = " AND ".join(f"{sql.name(column)} = {value}" for column, value in values.items())
    stored = (session.show_one("TABLE", table) or {}).get("rows")
    with suppress(_RollBackError), session.transaction():
        session.rows(f"INSERT INTO {name} ({sql.names(values)}) SELECT {', '.join(values.values())}")
        [(seen, intact)] = session.rows(f"SELECT COUNT(*), COUNT(CASE WHEN {same} THEN 1 END) FROM {name}")
        raise _RollBackError
    if not intact or stored is None or seen != int(stored) + 1:
        raise WarehouseError(
            f"A policy on {table} hides values or rows from the role {session.role}, "
            "which therefore cannot tell what changed, or keep the old rows.",
            next_step="Have the policy show that role the table as it is stored, then run the stage again.",
        )


def _probe(session: SnowflakeSession, type_: str) -> str:
    sql = session.dialect
    if size := types.digits(type_) if type_ not in _PROBES else None:
        whole, places = size[0] - size[1], size[1]
        return f"CAST('{'7' * whole or 0}.{'7' * places or 0}' AS {sql.type(type_)})"
    value = sql.literal(_PROBES.get(type_, _PROBE_TEXT))
    return sql.convert(value, types.TEXT, type_) if type_ == types.JSON else value
