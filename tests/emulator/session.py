"""A session: its transaction, temporary tables and stages."""

import re
import shutil
import threading
import time
from copy import deepcopy
from itertools import count

import duckdb
from fakesnow import statement_type

from . import Refused, results
from .objects import Facts
from .rewrite import plan

NAME = r'(?:"[^"]+"|[\w$]+)(?:\.(?:"[^"]+"|[\w$]+))*'
DEFAULTS = {"TIMEZONE": "America/Los_Angeles", "LOCK_TIMEOUT": 43200}
_numbers = count(1)
_commands = []


def command(pattern):
    """Handle a statement that is no query, DML or table DDL."""

    def register(method):
        _commands.append((re.compile(pattern.replace("NAME", NAME), re.IGNORECASE | re.DOTALL), method))
        return method

    return register


def parts_of(name):
    return [
        part.strip('"') if part[0] == '"' else part.upper() for part in re.findall(r'"[^"]+"|[\w$]+', name)
    ]


class Session:
    def __init__(self, account, user, role, asked, parameters):
        self.account, self.user, self.role, self.id = account, user, role, next(_numbers)
        self.parameters = DEFAULTS | parameters
        defaults = account.access.users.get(user, {})
        self.warehouse = (asked.get("warehouse") or defaults.get("DEFAULT_WAREHOUSE", "COMPUTE")).strip('"')
        self.database = self.schema = self.socket = self.account_name = None
        self.unreachable = self.ended = False
        self.duck = account.duck.cursor()
        self.duck.execute(f"SET TimeZone = '{self.parameters['TIMEZONE']}'")
        self.temporary = {}  # full name, to DuckDB's temporary table
        self.stages = {}
        self.lag, self.sent = 0, ""  # the statement that is running
        self.done = None  # the open transaction's statements
        self.busy = threading.RLock()
        # As on Snowflake, a database or schema that is not there fails no sign-in.
        database, schema = (parts_of(asked.get(key, "")) for key in ("databaseName", "schemaName"))
        if database and database[0] in account.schemas:
            self.enter(database[0], schema[0] if schema else None)

    def enter(self, database, schema=None):
        self.database = database
        self.schema = next((one for one in (schema, "PUBLIC") if one in self.account.schemas[database]), None)
        self.duck.execute(f"""SET search_path = '"{database}".main,memory.main'""")

    def end(self):
        with self.busy:
            if not self.ended:
                self.ended = True
                self.duck.close()
                self.account.unlock(self)
                shutil.rmtree(self.account.files / str(self.id), ignore_errors=True)

    def full(self, parts):
        if len(parts) < 3 and not self.database:
            raise Refused(90105, "This session does not have a current database.", "22000")
        return ".".join([self.database, self.schema or "PUBLIC"][: 3 - len(parts)] + list(parts))

    def require(self, privilege, name):
        self.account.access.require(self.role, privilege, name)

    def execute(self, sql, values=(), describe=False):
        sql = sql.strip().removesuffix(";")
        entry = {"sql": sql[:20_000], "user": self.user, "warehouse": self.warehouse, "session": self.id}
        self.account.statements[self.database].append(entry | {"tag": self.parameters.get("QUERY_TAG")})
        time.sleep(self.account.delay(self.database, sql))
        context = {"ROLE": self.role, "ACCOUNT_NAME": self.account_name, "ORGANIZATION_NAME": "EMULATED"}
        if not re.match(r"CREATE [A-Z ]+ POLICY", sql):
            sql = re.sub(rf"CURRENT_({'|'.join(context)})\(\)", lambda found: f"'{context[found[1]]}'", sql)
        roles = self.account.access.roles
        sql = re.sub(r"IS_ROLE_IN_SESSION\('(.*?)'\)", lambda found: str(found[1] in roles(self.role)), sql)
        with self.busy:
            try:
                for pattern, method in _commands:
                    if found := pattern.fullmatch(sql):
                        return method(self, *found.groups()) or results.status()
                self.sent, bare = sql, re.sub(r"""COLLATE\(("\w+"), ''\)""", r"(\1 COLLATE C)", sql)
                if sql.startswith(("CREATE", "ALTER")):
                    bare = bare.replace(" DEFAULT_DDL_COLLATION = ''", "", 1).replace(" COLLATE ''", "")
                return self.run(plan(bare, self.account.functions), values, describe)
            except duckdb.Error as error:
                self.recover()
                raise _as_snowflake(error) from None
            finally:
                if self.done is None:
                    self.account.unlock(self)

    def recover(self):
        """On Snowflake a failed statement leaves its transaction open, with the earlier ones in it."""
        if self.done:
            self.duck.execute("ROLLBACK; BEGIN")
            for sql, values in self.done:
                self.duck.execute(sql, values)

    def run(self, planned, values=(), describe=False):
        name = planned.target and self.full(planned.target)
        if planned.kind == "DDL":
            self.finish("COMMIT")
            self.before_ddl(planned, name)
        elif name and name not in self.temporary:
            self.require(planned.kind.replace("MERGE", "UPDATE"), name)
            if planned.kind != "INSERT":
                self.account.lock(name, self)
            elif self.done is not None:
                self.account.lock(f"inserts into {name}", self)
        if planned.tables:
            self.require("USAGE", self.warehouse)
        sqls = [self.resolved(sql, planned) for sql in planned.statements]
        if planned.kind == "SELECT":
            self.lag -= bool(self.lag and self.done)
            self.duck.execute(f"FROM ({sqls[0]}) LIMIT 0" if describe else sqls[0], values)
            description = self.duck.description
            if describe:  # a subquery renames repeated names
                names = [row[0] for row in self.duck.execute(f"DESCRIBE {sqls[0]}", values).fetchall()]
                self.duck.execute(f"FROM ({sqls[0]}) LIMIT 0", values)
                description = [(name, *rest) for name, (_, *rest) in zip(names, description, strict=True)]
            return results.rows(description, self.duck.to_arrow_table())
        if planned.kind == "DDL":
            for sql in sqls:
                self.duck.execute(sql, values)
            self.after_ddl(planned, name)
            return results.status()
        return self.change(planned.kind, sqls, values)

    def wait_for_writers(self, name):
        """DuckDB cannot alter a table under another's open transaction."""
        self.account.lock(name, self)
        self.account.lock(f"inserts into {name}", self)

    def change(self, kind, sqls, values):
        # DuckDB's snapshot starts here, after any wait for the lock, so it sees what the holder committed.
        if self.done == []:
            self.duck.execute("BEGIN")
            self.done.append(("SELECT 1", ()))
        for sql in sqls:
            answer = self.duck.execute(sql, values).fetchall()
        if self.done:
            self.done.append((sqls[-1], values))
        verb = {"INSERT": "inserted", "DELETE": "deleted"}.get(kind, "updated")
        return results.listing([f"number of rows {verb}"], answer, getattr(statement_type, kind))

    def resolved(self, sql, planned):
        def physical(found):
            parts = planned.tables[int(found[1])]
            name = self.full(parts)
            if name in self.temporary:
                read = parts != planned.target
                return self.as_seen(Facts(), name, self.temporary[name]) if read else self.temporary[name]
            database, schema, table = name.split(".")
            if schema == "INFORMATION_SCHEMA":
                raise Refused(2, "The emulator has no INFORMATION_SCHEMA, which the kit must not need.")
            if self.lag and planned.kind == "SELECT" and name.endswith(("._KIT.VERSIONS", "._KIT.COMMITS")):
                return f'temp.main."STALE_{table}"'
            # A view keeps names as written, so that one without a database reads its own.
            stored = f'"{schema}"."{table}"' if len(parts) < 3 else f'"{database}"."{schema}"."{table}"'
            if parts == planned.target:
                return stored
            self.require("SELECT", name)
            facts = self.account.facts.get(name)
            if facts is None or planned.object == "VIEW" or self.cloned(planned):
                return stored
            return self.as_seen(facts, name, stored)

        return re.sub(r'"@table(\d+)"', physical, sql)

    def as_seen(self, facts, name, stored):
        """A tag on the table, its schema or its database masks each column of one of its policies' types."""
        account = self.account
        tags = account.tags[name.partition(".")[0]] | account.tags[name.rpartition(".")[0]]
        tags |= facts.columns[""].get("TAG", {})
        inherited = {
            column: policy
            for tag in tags
            for policy in account.tag_policies[tag]
            for column, type_, *_ in self.duck.execute(f"DESCRIBE {stored}").fetchall()
            if account.policies[policy].fits(type_)
        }
        return facts.as_seen(stored, account.policies, self.role, inherited)

    def cloned(self, planned):
        found = planned.kind == "DDL" and re.fullmatch(rf"CREATE [A-Z ]+ {NAME} CLONE ({NAME})", self.sent)
        return found and self.account.facts[self.full(parts_of(found[1]))]

    def before_ddl(self, planned, name):
        database, schema, _ = name.split(".")
        if schema not in self.account.schemas.get(database, ()) and planned.action != "DROP":
            raise Refused(2003, f"Schema '{database}.{schema}' does not exist or not authorized.", "02000")
        if (source := self.cloned(planned)) and source.transient and " TRANSIENT " not in self.sent:
            raise Refused(2120, "Transient object cannot be cloned to a permanent object.")
        if planned.action == "ALTER" or (planned.action == "CREATE" and not planned.temporary):
            self.wait_for_writers(name)
        if planned.temporary:
            self.require("USAGE", f"{database}.{schema}")
            self.temporary.setdefault(name, f'temp.main."{name}"')
        elif name not in self.temporary:
            if planned.action in ("CREATE", "REPLACE"):
                self.require(f"CREATE {planned.object}", f"{database}.{schema}")
            if planned.action != "CREATE" and name in self.account.access.kinds:
                self.require("OWNERSHIP", name)

    def after_ddl(self, planned, name):
        access = self.account.access
        if planned.action in ("DROP", "REPLACE"):
            self.account.loaded.pop(self.history_key(name), None)
        if name in self.temporary:
            if planned.action == "DROP":
                del self.temporary[name]
        elif planned.action == "DROP":
            access.dropped(name)
            self.account.facts.pop(name, None)
        elif planned.action == "REPLACE" or (planned.action == "CREATE" and name not in access.kinds):
            access.created(self.role, planned.object, name, planned.copy_grants)
            facts = self.account.facts[name] = deepcopy(self.cloned(planned)) or Facts(text=self.sent)
            words = self.sent.partition('"')[0].split()
            facts.transient, facts.secure = "TRANSIENT" in words, "SECURE" in words
            self.collate(name)
        elif planned.action == "ALTER":
            self.collate(name)

    def collate(self, name):
        """Text that is declared without a collation takes the database's default, here always `en-ci`."""
        default = self.account.settings[name.partition(".")[0]].get("DEFAULT_DDL_COLLATION")
        for column in re.findall(r'"(\w+)" VARCHAR(?! COLLATE)', self.sent) if default else ():
            table = '"{}"."{}"."{}"'.format(*name.split("."))
            self.duck.execute(f'ALTER TABLE {table} ALTER "{column}" TYPE VARCHAR COLLATE NOCASE')
            self.account.facts[name].columns[column]["collation"] = default

    def history_key(self, name):
        return (name, self.id if name in self.temporary else None)

    @command(r"BEGIN(?: TRANSACTION| WORK)?")
    def begin(self):
        self.done = self.done or []

    @command(r"(COMMIT|ROLLBACK)(?: WORK)?")
    def finish(self, verb):
        done, self.done = self.done, None
        if done:
            self.duck.execute(verb)
        self.account.unlock(self)

    @command(r"CREATE (?:TRANSIENT )?DATABASE (IF NOT EXISTS )?(NAME)( \w+ = .*)?")
    def create_database(self, tolerant, name, options):
        (database,) = parts_of(name)
        if not (tolerant and database in self.account.schemas):
            self.duck.execute(f"""ATTACH ':memory:' AS "{database}"; CREATE SCHEMA "{database}".PUBLIC""")
            self.account.schemas[database] = {"PUBLIC"}
            self.account.settings[database] = dict(re.findall(r"(\w+) = (\w+)", options or ""))
        self.enter(database)

    @command(r"DROP DATABASE (?:IF EXISTS )?(NAME)")
    def drop_database(self, name):
        (database,) = parts_of(name)
        if database == self.database:
            self.database = self.schema = None
            self.duck.execute("USE memory")
        self.duck.execute(f'DETACH DATABASE IF EXISTS "{database}"')
        self.account.schemas.pop(database, None)
        self.account.statements.pop(database, None)
        for name in [name for name in list(self.account.access.kinds) if name.startswith(f"{database}.")]:
            self.account.access.dropped(name)

    @command(r"CREATE SCHEMA (IF NOT EXISTS )?(NAME)")
    def create_schema(self, tolerant, name):
        self.finish("COMMIT")
        database, schema, _ = self.full([*parts_of(name), ""]).split(".")
        self.require("CREATE SCHEMA", database)  # even where the schema is there already
        self.duck.execute(f'CREATE SCHEMA {tolerant or ""} "{database}"."{schema}"')
        self.account.schemas[database].add(schema)
        self.enter(database, schema)

    @command(r"USE (DATABASE|SCHEMA) (NAME)")
    def use(self, kind, name):
        parts = parts_of(name)
        database, schema = (*parts, "PUBLIC") if kind.upper() == "DATABASE" else [self.database, *parts][-2:]
        if schema not in self.account.schemas.get(database, ()):
            raise Refused(2043, "Object does not exist, or operation cannot be performed.", "02000")
        self.enter(database, schema)

    @command(r"SHOW TERSE SCHEMAS IN DATABASE (NAME)")
    def show_schemas(self, name):
        (database,) = parts_of(name)
        if database not in self.account.schemas:
            raise Refused(2043, "Object does not exist, or operation cannot be performed.", "02000")
        usable = [
            s
            for s in self.account.schemas[database]
            if self.account.access.may(self.role, "USAGE", f"{database}.{s}")
        ]
        return results.listing(
            ["created_on", "name"], [["", schema] for schema in usable], statement_type.SHOW
        )

    @command(r"SELECT SYSTEM\$CANCEL_ALL_QUERIES\(\d+\)")
    def cancel_queries(self):
        """A session here runs one statement at a time, so there is none."""

    @command(r"ALTER SESSION SET (.*)")
    def alter_session(self, settings):
        for name, text, bare in re.findall(r"(\w+) *= *(?:'((?:[^']|'')*)'|(\w+))", settings):
            self.parameters[name.upper()] = int(bare) if bare.isdigit() else text or bare
        self.duck.execute(f"SET TimeZone = '{self.parameters['TIMEZONE']}'")

    @command(r"USE WAREHOUSE (NAME)")
    def use_warehouse(self, name):
        (self.warehouse,) = parts_of(name)

    @command(r"GRANT (OWNERSHIP|SELECT) ON (TABLE|VIEW) (NAME) TO ROLE (NAME)(?: COPY CURRENT GRANTS)?")
    def grant_as_owner(self, privilege, kind, name, role):
        """An owner may let anyone read an object, and may give it to a role below its own."""
        self.finish("COMMIT")
        name, (role,) = self.full(parts_of(name)), parts_of(role)
        allowed = privilege == "SELECT" or role in self.account.access.roles(self.role)
        self.require("OWNERSHIP", name if allowed else "ACCOUNT")
        self.account.access.administer(f"GRANT {privilege} ON {kind} {name} TO ROLE {role}")

    @command(r"((?:GRANT|REVOKE|(?:CREATE|ALTER) (?:USER|ROLE|REPLICATION GROUP)) .*)")
    def administer(self, sql):
        self.require("OWNERSHIP", "ACCOUNT")
        if not self.account.access.administer(sql):
            raise Refused(2, f"The emulator does not support: {sql}", "0A000")

    @command(r"CREATE (?:SCOPED )?TEMP(?:ORARY)? STAGE (?:IF NOT EXISTS )?(NAME)")
    def create_stage(self, name):
        self.finish("COMMIT")
        name = self.full(parts_of(name))
        self.require("USAGE", name.rpartition(".")[0])
        self.stages.setdefault(name, self.account.files / str(self.id) / str(len(self.stages)))

    def staged(self, stage, path):
        name = self.full(parts_of(stage))
        if name not in self.stages:
            raise Refused(2003, f"Stage '{name}' does not exist or not authorized.", "02000")
        return self.stages[name] / path.strip("/")

    @command(r"PUT '?file://(.*?)'? +'?@(NAME)([\w/]*)'?( .*)?")
    def put(self, source, stage, path, options):
        folder = self.staged(stage, path)
        folder.mkdir(parents=True, exist_ok=True)
        if self.account.settings[self.database].get("EMULATE_BLOCKED_STORAGE") == "TRUE":
            folder = folder / "unreachable"
            folder.touch()  # the client cannot put a file there
        return {
            "command": "UPLOAD",
            "stageInfo": {"locationType": "LOCAL_FS", "location": str(folder), "creds": {}},
            "src_locations": [re.sub(r"\\(.)", r"\1", source).replace("''", "'")],
            "parallel": 4,
            "autoCompress": not re.search(r"AUTO_COMPRESS *= *FALSE", options or "", re.IGNORECASE),
            "sourceCompression": "auto_detect",
            "overwrite": False,
        }

    @command(r"LIST @(NAME)([\w/]*)")
    def list_files(self, stage, path):
        files = [[file.name] for file in self.staged(stage, path).rglob("*") if file.is_file()]
        return results.listing(["name"], files, statement_type.SHOW)

    @command(r"COPY INTO (NAME) FROM \(SELECT (.*) FROM @(NAME)([\w/]*)\) (.*)")
    def copy(self, table, fields, stage, path, options):
        """Parquet through a transform, with the defaults that change values."""
        options = options.upper().replace(" ", "")
        loaded = self.account.loaded[self.history_key(self.full(parts_of(table)))]
        report = []
        for file in sorted(self.staged(stage, path).glob("*")):
            if file in loaded:
                continue
            read = []
            for column, type_, *_ in self.duck.execute(f"DESCRIBE FROM '{file}'").fetchall():
                value = f'"{column}"'
                if type_ == "VARCHAR" and "NULL_IF=()" not in options:
                    value = rf"nullif({value}, '\N')"
                if type_ == "BLOB" and "BINARY_AS_TEXT=FALSE" not in options:
                    value = f"decode({value})"
                if type_.startswith("TIMESTAMP") and "USE_LOGICAL_TYPE=TRUE" not in options:
                    value = f"to_timestamp(epoch_us({value}))"
                read.append(f'{value} AS "{column}"')
            self.duck.execute(f"CREATE OR REPLACE TEMP VIEW staged AS SELECT {', '.join(read)} FROM '{file}'")
            self.temporary["@.@.STAGED"] = "temp.main.staged"
            selected = re.sub(r'\$1:"?(\w+)"?', r"\1", fields).replace("PARSE_JSON(", "UPLOADED_JSON(")
            answer = self.run(
                plan(f'INSERT INTO {table} SELECT {selected} FROM "@"."@".STAGED', self.account.functions)
            )
            rows = int(answer["rowset"][0][0])
            report.append([file.name, "LOADED", rows, rows])
            loaded.add(file)
            if "PURGE=TRUE" in options:
                file.unlink()
        if not report:
            return results.status("Copy executed with 0 files processed.")
        return results.listing(["file", "status", "rows_parsed", "rows_loaded"], report, statement_type.COPY)


def _as_snowflake(error):
    message = str(error).partition("\n\nLINE ")[0].partition("\n\nAt:\n")[0]
    if isinstance(error, duckdb.CatalogException) and "does not exist" in message:
        return Refused(
            2003, f"SQL compilation error:\nObject does not exist or not authorized. {message}", "42S02"
        )
    if isinstance(error, duckdb.BinderException | duckdb.ParserException | duckdb.CatalogException):
        return Refused(904, f"SQL compilation error:\n{message}")
    if number := re.search(r'Could not convert string "(.*)" to DECIMAL', message, re.DOTALL):
        message = f"Numeric value '{number[1]}' is not recognized"
    return Refused(100038, message, "22018")
