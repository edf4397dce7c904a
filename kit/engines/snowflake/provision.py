"""A Snowflake target's set-up, as statements that can run again, and that leave what others have set up."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from kit.engines.catalog import HEAD, Catalog
from kit.engines.overlay import SCRATCH
from kit.engines.snowflake import roles
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.engines.snowflake.warehouse import SnowflakeWarehouse
from kit.project.config import LayerAccess, Project, StorageIntegration, Target
from kit.project.errors import ConfigError, WarehouseError, nearest
from kit.values.names import table_name

_SQL = SnowflakeDialect()
# Each job has a role and a service user, and works in this compute warehouse.
JOBS = {
    "loader": "load",
    "transformer": "transform",
    "reporter": "report",
    "operator": "transform",
    "planner": "transform",
}


@dataclass(frozen=True)
class Provisioning:
    project: Project
    target: Target

    def __post_init__(self) -> None:
        for job in self.target.provision.public_keys.keys() - JOBS.keys():
            raise ConfigError(f"public_keys names no user {job!r}. {nearest(job, JOBS)}")

    def script(self) -> str:
        return "\n\n".join(
            f"-- {title}\n" + "\n".join(f"{statement};" for statement in statements)
            for title, statements in self.sections().items()
        )

    def sections(self) -> dict[str, list[str]]:
        found = {
            "Database and schemas": self._database(),
            "Compute warehouses": self._warehouses(),
            "Roles": self._roles(),
            "Service users, who sign in by key pair": self._users(),
            "Storage integrations": self._integrations(),
            "Shares. Their views must have been published": self._shares(),
            "Replication": self._replication(),
        }
        return {title: statements for title, made in found.items() if (statements := list(made))}

    def apply(self) -> int:
        """Run the script through `provision.connection`, then what depends on the account's present state.
        Gives the number of statements."""
        access, done = LayerAccess(connection=self.target.provision.connection), 0
        with closing(SnowflakeWarehouse(self.project, self.target, access)) as admin:
            admin.tag = "kit provision"
            admin.session  # noqa: B018  (a failed sign-in is no statement's failure)
            for statement in chain(*self.sections().values(), self._for_what_exists(admin)):
                try:
                    admin.rows(statement)
                except WarehouseError as error:
                    raise WarehouseError(
                        f"{statement} failed. {error.cause}",
                        f"{done} statements ran.",
                        "Set provision.connection to an administrator's, publish any view that a share names, "
                        "and apply again: what is there already is kept.",
                        query_id=error.query_id,
                    ) from None
                done += 1
        return done

    def _for_what_exists(self, admin: SnowflakeWarehouse) -> Iterator[str]:
        """Retention is only ever raised, since the days that are cut off are gone for good. Of the tables
        that are there, only the kit's own change hands."""
        if (days := self.target.provision.retention_days) is not None:
            [now] = admin.show(f"PARAMETERS LIKE 'DATA_RETENTION_TIME_IN_DAYS' IN DATABASE {self.database}")
            if int(now["value"]) < days:
                yield f"ALTER DATABASE {self.database} SET DATA_RETENTION_TIME_IN_DAYS = {days}"
        yield f"USE DATABASE {self.database}"
        shapes = admin.shapes()
        kinds = {table: "TABLE" for table in shapes if table.startswith("_kit.")}
        if HEAD in shapes:
            yield f"USE WAREHOUSE {self._compute('operator')[0]}"
            published = Catalog.read(admin).tables().items()
            kinds |= {name: "VIEW" if entry.kind == "view" else "TABLE" for name, entry in published}
        for table in sorted(kinds.keys() & shapes.keys()):
            yield from roles.grants(self.project, self.target, kinds[table], table, _SQL.table(table))

    @property
    def database(self) -> str:
        return _SQL.name(self.target.database or "")

    def named(self, suffix: str) -> str:
        return roles.named(self.target, suffix)

    def _compute(self, job: str) -> list[str]:
        """The warehouses that kit.toml gives to a job's layers, else one named after the job."""
        first, *later = self.project.layers
        if job == "planner":  # it runs the stages of any layer
            used = (name for other in ("operator", "transformer", "loader") for name in self._compute(other))
            return (
                [_SQL.name(self.target.plan.warehouse)]
                if self.target.plan.warehouse
                else list(dict.fromkeys(used))
            )
        layers = {"loader": [first], "transformer": later, "reporter": [], "operator": [""]}[job]
        chosen = (
            self.target.layers.get(layer, LayerAccess()).warehouse or self.target.warehouse
            for layer in layers
        )
        own = self.named(f"{JOBS[job]}_wh")
        if job == "operator" and not self.target.warehouse:
            return self._compute("transformer")
        by_layer = [_SQL.name(name) if name else own for name in chosen] or [own]
        by_stage = [
            _SQL.name(settings.warehouse)
            for stage, settings in self.project.stages.items()
            if settings.warehouse and stage.partition("/")[0] in layers
        ]
        return list(dict.fromkeys([*by_layer, *by_stage]))

    def _schema(self, layer: str) -> str:
        return f"{self.database}.{_SQL.name(layer)}"

    def _database(self) -> Iterator[str]:
        days = self.target.provision.retention_days
        retention = "" if days is None else f" DATA_RETENTION_TIME_IN_DAYS = {days}"
        yield f"CREATE DATABASE IF NOT EXISTS {self.database}{retention}"
        for layer in (*self.project.layers, "_kit", SCRATCH):
            yield f"CREATE SCHEMA IF NOT EXISTS {self._schema(layer)}"

    @property
    def _timeout(self) -> str:
        return f"STATEMENT_TIMEOUT_IN_SECONDS = {self.target.provision.statement_timeout}"

    def _warehouses(self) -> Iterator[str]:
        settings = f"AUTO_SUSPEND = {self.target.provision.auto_suspend} AUTO_RESUME = TRUE"
        own = {self.named(f"{work}_wh") for work in JOBS.values()}
        for name in dict.fromkeys(name for job in JOBS for name in self._compute(job)):
            yield f"CREATE WAREHOUSE IF NOT EXISTS {name} WAREHOUSE_SIZE = XSMALL {settings} INITIALLY_SUSPENDED = TRUE"
            if name in own:  # any other may be shared
                yield f"ALTER WAREHOUSE {name} SET {settings} {self._timeout}"

    def _roles(self) -> Iterator[str]:
        first, *later = self.project.layers
        # Both writers change the catalog in _kit, whichever of them made it, so a role that they share owns it.
        within = [
            ("state", "loader"),
            ("state", "transformer"),
            ("loader", "operator"),
            ("transformer", "operator"),
            ("planner", "operator"),
        ]
        for role in (*JOBS, "state"):
            yield f"CREATE ROLE IF NOT EXISTS {self.named(role)}"
            yield f"GRANT USAGE ON DATABASE {self.database} TO ROLE {self.named(role)}"
        for role, holder in within:
            yield f"GRANT ROLE {self.named(role)} TO ROLE {self.named(holder)}"
        for role in ("operator", "reporter"):
            yield f"GRANT ROLE {self.named(role)} TO ROLE SYSADMIN"
        for job in JOBS:
            for name in self._compute(job):
                yield f"GRANT USAGE ON WAREHOUSE {name} TO ROLE {self.named(job)}"
        for layer, role in {first: "loader", **dict.fromkeys(later, "transformer"), "_kit": "state"}.items():
            schema, to = f"SCHEMA {self._schema(layer)}", f"ROLE {self.named(role)}"
            yield f"GRANT USAGE, CREATE TABLE, CREATE VIEW ON {schema} TO {to}"
            for kind in ("TABLES", "VIEWS"):  # an earlier script granted these
                yield f"REVOKE OWNERSHIP ON FUTURE {kind} IN {schema} FROM {to}"
        yield f"GRANT OWNERSHIP ON FUTURE TABLES IN SCHEMA {self._schema('_kit')} TO ROLE {self.named('state')}"
        planner = f"ROLE {self.named('planner')}"
        yield f"GRANT SELECT ON FUTURE TABLES IN SCHEMA {self._schema('_kit')} TO {planner}"
        yield f"GRANT USAGE, CREATE TABLE, CREATE VIEW ON SCHEMA {self._schema(SCRATCH)} TO {planner}"
        readers = [(layer, "planner") for layer in (*self.project.layers, "_kit")]
        for layer, role in ((first, "transformer"), (self.project.layers[-1], "reporter"), *readers):
            schema, to = f"SCHEMA {self._schema(layer)}", f"ROLE {self.named(role)}"
            yield f"GRANT USAGE ON {schema} TO {to}"
            for kind in ("TABLES", "VIEWS"):
                yield f"GRANT SELECT ON ALL {kind} IN {schema} TO {to}"

    def _users(self) -> Iterator[str]:
        for job in JOBS:
            name = self.named(job)
            defaults = f"DEFAULT_ROLE = {name} DEFAULT_WAREHOUSE = {self._compute(job)[0]} TIMEZONE = 'UTC'"
            yield f"CREATE USER IF NOT EXISTS {name} TYPE = SERVICE"
            yield f"ALTER USER {name} SET {defaults} {self._timeout}"
            yield f"GRANT ROLE {name} TO USER {name}"
            if file := self.target.provision.public_keys.get(job):
                yield f"ALTER USER {name} SET RSA_PUBLIC_KEY = '{self._public_key(file)}'"

    def _public_key(self, file: str) -> str:
        path = self.project.root / file
        text = path.read_text(errors="replace") if path.is_file() else ""
        found = re.fullmatch(r"\s*-----BEGIN PUBLIC KEY-----([\w+/=\s]+)-----END PUBLIC KEY-----\s*", text)
        if not found:  # a private key must never reach the script
            raise ConfigError(
                f"public_keys names {path}, which is not a file that holds only a PEM public key.",
                next_step="Make one with `openssl rsa -in key.p8 -pubout -out key.pub`.",
            )
        return "".join(found[1].split())

    def _integrations(self) -> Iterator[str]:
        for name, storage in self.target.provision.storage.items():
            integration = self.named(name)
            places = f"STORAGE_ALLOWED_LOCATIONS = ({', '.join(map(_SQL.string, storage.locations))})"
            yield (
                f"CREATE STORAGE INTEGRATION IF NOT EXISTS {integration} TYPE = EXTERNAL_STAGE "
                f"STORAGE_PROVIDER = '{storage.provider.upper()}'{_identity(name, storage)} ENABLED = TRUE {places}"
            )
            yield f"ALTER STORAGE INTEGRATION {integration} SET {places}"
            yield f"GRANT USAGE ON INTEGRATION {integration} TO ROLE {self.named('loader')}"
        if self.target.provision.storage:
            yield f"GRANT CREATE STAGE ON SCHEMA {self._schema(self.project.layers[0])} TO ROLE {self.named('loader')}"

    def _shares(self) -> Iterator[str]:
        last = self.project.layers[-1]
        for name, share in self.target.provision.shares.items():
            to = f"TO SHARE {self.named(name)}"
            yield f"CREATE SHARE IF NOT EXISTS {self.named(name)}"
            yield f"GRANT USAGE ON DATABASE {self.database} {to}"
            yield f"GRANT USAGE ON SCHEMA {self._schema(last)} {to}"
            for view in share.views:
                if not table_name(view, self.project.layers).startswith(f"{last}."):
                    raise ConfigError(
                        f"The share {name} names {view}, and only views in {last} can be shared."
                    )
                yield f"ALTER VIEW {self.database}.{_SQL.table(view)} SET SECURE"
                yield f"GRANT SELECT ON VIEW {self.database}.{_SQL.table(view)} {to}"
            if share.accounts:
                yield f"ALTER SHARE {self.named(name)} ADD ACCOUNTS = {_accounts(share.accounts)}"

    def _replication(self) -> Iterator[str]:
        if accounts := self.target.provision.replicate_to:
            group, allowed = self.named("replicas"), f"ALLOWED_ACCOUNTS = {_accounts(accounts)}"
            yield (
                f"CREATE REPLICATION GROUP IF NOT EXISTS {group} OBJECT_TYPES = DATABASES "
                f"ALLOWED_DATABASES = {self.database} {allowed} REPLICATION_SCHEDULE = '60 MINUTE'"
            )


def _identity(name: str, storage: StorageIntegration) -> str:
    if storage.provider == "gcs":
        return ""
    setting, clause = {
        "s3": ("aws_role_arn", "STORAGE_AWS_ROLE_ARN"),
        "azure": ("azure_tenant_id", "AZURE_TENANT_ID"),
    }[storage.provider]
    if not (value := getattr(storage, setting)):
        raise ConfigError(f"The storage integration {name} needs {setting}.")
    return f" {clause} = {_SQL.string(value)}"


def _accounts(accounts: list[str]) -> str:
    for account in accounts:
        if not re.fullmatch(r"[A-Za-z]\w*\.[A-Za-z]\w*", account):
            raise ConfigError(
                f"{account!r} is not an account's name.", next_step="Write it as organization.account."
            )
    return ", ".join(accounts)
