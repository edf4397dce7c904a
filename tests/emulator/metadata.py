"""SHOW, GET_DDL and ALTER TABLE, with policies, tags and streams, after Snowflake's documentation."""

import json
import re
from functools import cache

from fakesnow import statement_type

from . import Refused, results
from .objects import Policy
from .rewrite import plan, unmangle
from .session import command, parts_of


def _shown(names, listed):
    return results.listing(names.split(), listed, statement_type.SHOW)


def _duck(name):
    return ".".join(f'"{part}"' for part in name.split("."))


def _visible(session, prefix):
    access = session.account.access
    return sorted(
        name
        for name in list(access.kinds)
        if f"{name}.".startswith(f"{prefix}.") and access.may(session.role, "SELECT", name)
    )


def _columns(session, prefix):
    with session.account.duck.cursor() as duck:  # outside the session's transaction
        listed = duck.execute(
            "SELECT database_name || '.' || schema_name || '.' || table_name AS name, column_name, data_type "
            "FROM duckdb_columns() WHERE starts_with(name || '.', ?) ORDER BY name, column_index",
            [f"{prefix}."],
        ).fetchall()
    visible = set(_visible(session, prefix))
    return [row for row in listed if row[0] in visible]


@cache
def _data_type(duck_type):
    info = results.column("", duck_type)
    return {"type": info["type"].upper(), "precision": info["precision"], "scale": info["scale"]}


def _existing(session, table, privilege):
    name = session.full(parts_of(table))
    if name not in session.account.access.kinds:
        raise Refused(2003, f"Table '{name}' does not exist or not authorized.", "42S02")
    session.require(privilege, name)
    return name, session.account.facts[name]


def _altering(session, table):
    session.finish("COMMIT")
    name, facts = _existing(session, table, "OWNERSHIP")
    session.wait_for_writers(name)
    return name, facts


@command(r"SHOW COLUMNS IN (?:DATABASE |SCHEMA )?(NAME)")
def show_columns(session, scope):
    parts = parts_of(scope)
    if len(parts) == 2 and parts[0] not in session.account.schemas:
        parts = session.full(parts).split(".")
    if parts[0] not in session.account.schemas:
        raise Refused(2043, "Object does not exist, or operation cannot be performed.", "02000")
    listed = []
    for name, column, type_ in _columns(session, ".".join(parts)):
        has = session.account.facts[name].columns.get(column, {})
        data_type = _data_type(type_) | {key: has[key] for key in has.keys() & {"collation"}}
        listed.append(
            [*name.split(".")[:0:-1], unmangle(column), json.dumps(data_type), has.get("comment", "")]
        )
    return _shown("table_name schema_name column_name data_type comment", listed[:10_000])


@command(r"SHOW (?:TERSE )?(TABLE|VIEW|OBJECT)S(?: LIKE '(.*)')? IN SCHEMA (NAME)")
def show_objects(session, kind, like, schema):
    account, listed = session.account, []
    for name in _visible(session, ".".join(parts_of(schema))):
        short, facts, is_a = name.rpartition(".")[2], account.facts[name], account.access.kinds[name]
        if kind in (is_a, "OBJECT") and re.fullmatch(
            (like or "%").replace("_", ".").replace("%", ".*"), short
        ):
            rows = (
                session.duck.execute(f"SELECT COUNT(*) FROM {_duck(name)}").fetchall()[0][0]
                if kind == "TABLE"
                else 0
            )
            about = (
                facts.comment,
                facts.cluster_by,
                rows,
                account.access.owner(name),
                facts.text,
                str(facts.secure),
            )
            listed.append([short, "TRANSIENT" if facts.transient else is_a, *about])
    return _shown("name kind comment cluster_by rows owner text is_secure", listed)


def _tags(session, tags):
    """Inside a string. A role is not told the name of a tag that it may not apply."""
    return ", ".join(
        f"{tag}=''{value}''"
        if session.account.access.may(session.role, "APPLY", tag)
        else "#UNKNOWN_TAG=''#UNKNOWN_VALUE''"
        for tag, value in sorted(tags.items())
    )


def _container_ddl(session, kind, container):
    """Without the objects inside. An ALTER statement sets the tags of each schema, and of the database."""
    name = ".".join(parts_of(container))
    session.require("USAGE", name)
    lines = [f"create or replace {kind.lower()} {name.rpartition('.')[2]};"]
    for owner, tags in list(session.account.tags.items()):
        if tags and f"{owner}.".startswith(f"{name}."):
            is_a = "schema" if "." in owner else "database"
            lines.append(f"alter {is_a} {owner.rpartition('.')[2]} set tag {_tags(session, tags)};")
    return "'" + "\n".join(lines) + "'"


def _ddl(session, table):
    """It shows what is set on the table and its columns, and nothing that they inherit."""
    name, facts = _existing(session, table, "SELECT")

    def attached(column):
        return "".join(
            f" WITH TAG ({_tags(session, facts.columns[column][kind])})"
            if kind == "TAG"
            else f" WITH {kind} #UNKNOWN_POLICY"
            for kind in facts.columns.get(column, ())
            if kind.isupper()
        )

    lines = ",\n".join(
        f"\t{column} {type_}{attached(column)}" for _, column, type_ in _columns(session, name)
    )
    return f"'create or replace TABLE {name.rpartition('.')[2]} (\n{lines}\n){attached('')};'"


@command(r"(SELECT GET_DDL\(.*)")
def get_ddl(session, select):
    containers = r"GET_DDL\('(SCHEMA|DATABASE)', '(.*?)'\)"
    select = re.sub(containers, lambda call: _container_ddl(session, *call.groups()), select)
    select = re.sub(r"GET_DDL\('\w+', '(.*?)'\)", lambda call: _ddl(session, call[1]), select)
    return session.run(plan(select, session.account.functions))


@command(r"CREATE (?:MASKING|ROW ACCESS) POLICY (NAME) AS \((\w+) (\w+)\) RETURNS \w+ -> (.*)")
def create_policy(session, policy, argument, type_, body):
    session.account.policies[session.full(parts_of(policy))] = Policy(argument, type_, body)


@command(r"ALTER TAG (NAME) SET MASKING POLICY (NAME)")
def give_tag_a_policy(session, tag, policy):
    session.account.tag_policies[session.full(parts_of(tag))].append(session.full(parts_of(policy)))


@command(r"ALTER (?:SCHEMA|DATABASE) (NAME) SET TAG (NAME) = '(.*)'")
def tag_container(session, container, tag, value):
    """A schema's name needs its database here."""
    session.account.tags[".".join(parts_of(container))][session.full(parts_of(tag))] = value


@command(r"ALTER (?:TABLE|VIEW) (NAME)(?: MODIFY COLUMN (NAME))? SET TAG (.*)")
def set_tags(session, table, column, pairs):
    tags = {session.full(parts_of(tag)): value for tag, value in re.findall(r"(\S+) = '(.*?)'", pairs)}
    for tag in tags:
        session.require("APPLY", tag)
    _altering(session, table)[1].columns[parts_of(column)[0] if column else ""].setdefault("TAG", {}).update(
        tags
    )


@command(r"ALTER (?:TABLE|VIEW) (NAME)(?: MODIFY COLUMN (NAME))? (UN)?SET (MASKING POLICY|TAG)(?: (NAME).*)?")
def attach(session, table, column, unset, kind, what):
    has = _altering(session, table)[1].columns[parts_of(column)[0] if column else ""]
    has.pop(kind) if unset else has.update({kind: session.full(parts_of(what))})


@command(r"ALTER TABLE (NAME) ADD ROW ACCESS POLICY (NAME) ON \((NAME)\)")
def add_row_policy(session, table, policy, column):
    attachment = session.full(parts_of(policy)), parts_of(column)[0]
    _altering(session, table)[1].columns[""]["ROW ACCESS POLICY"] = attachment


@command(r"CREATE STREAM (NAME) ON (?:TABLE|VIEW) (NAME)")
def create_stream(session, stream, table):
    session.account.streams[session.full(parts_of(stream))] = _existing(session, table, "SELECT")


@command(r"SHOW STREAMS")
def show_streams(session):
    """A stream follows one object, and is stale once another has taken its name."""
    return _shown(
        "name stale",
        [
            [stream.rpartition(".")[2], str(session.account.facts.get(table) is not facts).lower()]
            for stream, (table, facts) in session.account.streams.items()
            if stream.startswith(f"{session.database}.")
        ],
    )


def _unescaped(text):
    return re.sub(r"'(')|\\(.)", r"\1\2", text, flags=re.DOTALL)


@command(r"COMMENT ON (?:TABLE|VIEW) (NAME) IS '(.*)'")
def comment(session, table, text):
    session.finish("COMMIT")
    _existing(session, table, "OWNERSHIP")[1].comment = _unescaped(text)


@command(r"ALTER (?:TABLE|VIEW) (NAME) ALTER (COLUMN NAME COMMENT '.*')")
def comment_on_columns(session, table, clauses):
    name, facts = _altering(session, table)
    present = {column for _, column, _ in _columns(session, name)}
    for column, text in re.findall(r"""COLUMN ("[^"]+"|\w+) COMMENT '((?:[^']|'')*)'""", clauses):
        if parts_of(column)[0] not in present:
            raise Refused(904, f"SQL compilation error: invalid identifier '{column}'")
        facts.columns[parts_of(column)[0]]["comment"] = _unescaped(text)


@command(r"ALTER TABLE (NAME) ALTER COLUMN (NAME) SET DATA TYPE (.*)")
def set_type(session, table, column, type_):
    name, _ = _altering(session, table)
    [old] = [_data_type(has) for _, own, has in _columns(session, name) if [own] == parts_of(column)]
    new = re.fullmatch(r"(?:NUMBER|DECIMAL)\((\d+), (\d+)\)", type_)
    if not new or (old["type"], old["scale"]) != ("FIXED", int(new[2])):
        raise Refused(2108, f"SQL compilation error: cannot change column {column} to {type_}", "22000")
    session.run(
        plan(f"ALTER TABLE {table} ALTER COLUMN {column} SET DATA TYPE {type_}", session.account.functions)
    )


@command(r"ALTER TABLE (NAME) RENAME COLUMN (NAME) TO (NAME)")
def rename_column(session, table, old, new):
    (name, facts), (old,), (new,) = _altering(session, table), parts_of(old), parts_of(new)
    session.duck.execute(f'ALTER TABLE {_duck(name)} RENAME COLUMN "{old}" TO "{new}"')
    facts.columns[new] = facts.columns.pop(old, {})
    facts.cluster_by = facts.cluster_by.replace(f'"{old}"', f'"{new}"')


@command(r"ALTER TABLE (NAME) DROP COLUMN (IF EXISTS )?(.*)")
def drop_columns(session, table, tolerant, columns):
    name, facts = _altering(session, table)
    present, columns = {column for _, column, _ in _columns(session, name)}, parts_of(columns)
    needed = [*parts_of(facts.cluster_by), *facts.columns[""].get("ROW ACCESS POLICY", ())]
    for column in columns:
        if column in needed or not (tolerant or column in present):
            raise Refused(904, f"SQL compilation error: cannot drop the column '{column}'")
    for column in present.intersection(columns):
        session.duck.execute(f'ALTER TABLE {_duck(name)} DROP COLUMN "{column}"')
        facts.columns.pop(column, None)


@command(r"ALTER TABLE (NAME) (?:CLUSTER BY (\(.*\))|DROP CLUSTERING KEY)")
def cluster(session, table, key):
    _altering(session, table)[1].cluster_by = f"LINEAR{key}" if key else ""


@command(r"TRUNCATE TABLE (NAME)")
def truncate(session, table):
    session.duck.execute(f"DELETE FROM {_duck(_existing(session, table, 'TRUNCATE')[0])}")


def _move(session, old, new):
    account = session.account
    session.duck.execute(f'ALTER TABLE {_duck(old)} RENAME TO "{new.rpartition(".")[2]}"')
    for kept in (account.access.kinds, account.access.grants, account.facts):
        kept[new] = kept.pop(old)


@command(r"ALTER TABLE (NAME) (RENAME TO|SWAP WITH) (NAME)")
def rename(session, table, verb, other):
    name, other = _altering(session, table)[0], session.full(parts_of(other))
    if verb == "SWAP WITH":
        session.require("OWNERSHIP", other)
        _move(session, other, f"{other}_SWAPPING")
    _move(session, name, other)
    if verb == "SWAP WITH":
        _move(session, f"{other}_SWAPPING", name)


@command(r"ALTER DATABASE (NAME) SET (\w+) = '?(.*?)'?")
def set_parameter(session, database, parameter, value):
    session.require("OWNERSHIP", "ACCOUNT")
    session.account.settings[parts_of(database)[0]][parameter] = value


@command(r"SHOW PARAMETERS LIKE '(\w+)' IN (?:DATABASE|WAREHOUSE) (NAME)")
def show_parameter(session, parameter, name):
    return _shown("key value", [[parameter, session.account.settings[parts_of(name)[0]].get(parameter, "1")]])


@command(r"(CREATE|ALTER) WAREHOUSE (?:IF NOT EXISTS )?(NAME)(.*)")
def set_up_warehouse(session, verb, name, options):
    session.require("OWNERSHIP", "ACCOUNT")
    settings = session.account.settings[parts_of(name)[0]]
    if verb == "ALTER" or not settings:
        settings.update(re.findall(r"(\w+) = (\w+)", options))


@command(r"EMULATE LAG (\d+)")
def lag(session, queries):
    """No statement of Snowflake's. The session misses what others commit to the catalog from now on, until
    it has run so many queries inside a transaction: by default Snowflake promises no more."""
    session.lag = int(queries)
    for table in ("VERSIONS", "COMMITS"):
        session.duck.execute(f'CREATE OR REPLACE TEMP TABLE "STALE_{table}" AS FROM "_KIT"."{table}"')
