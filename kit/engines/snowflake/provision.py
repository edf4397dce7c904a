"""A Snowflake target's set-up, as statements that can run again and that drop nothing."""

import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from kit.engines.snowflake.connection import explained, settings_for, sign_in
from kit.engines.snowflake.dialect import SnowflakeDialect
from kit.project.config import LayerAccess, Project, StorageIntegration, Target
from kit.project.errors import ConfigError, WarehouseError, nearest
from kit.values.names import table_name

_SQL = SnowflakeDialect()
# Each job has a role and a service user, and works in this compute warehouse.
JOBS = {"loader": "load", "transformer": "transform", "reporter": "report", "operator": "transform"}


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
        """Run the script through `provision.connection`, and give the number of statements."""
        from snowflake.connector.errors import Error

        statements = [statement for section in self.sections().values() for statement in section]
        access = LayerAccess(connection=self.target.provision.connection)
        with closing(sign_in(settings_for(self.project, self.target, access), "kit provision")) as session:
            for done, statement in enumerate(statements):
                try:
                    session.connection.cursor().execute(statement)
                except Error as error:
                    raise WarehouseError(
                        f"{statement} failed. {explained(error, session, self.database).cause}",
                        f"{done} of {len(statements)} statements ran.",
                        "Set provision.connection to an administrator's, publish any view that a share names, "
                        "and apply again: what is there already is kept.",
                    ) from None
        return len(statements)

    @property
    def database(self) -> str:
        return _SQL.name(self.target.database or "")

    def named(self, suffix: str) -> str:
        return _SQL.name(f"{self.target.provision.prefix or self.target.database}_{suffix}")

    def _compute(self, job: str) -> list[str]:
        """The warehouses that kit.toml gives to a job's layers, else one named after the job."""
        first, *later = self.project.layers
        layers = {"loader": [first], "transformer": later, "reporter": [], "operator": [""]}[job]
        chosen = (
            self.target.layers.get(layer, LayerAccess()).warehouse or self.target.warehouse
            for layer in layers
        )
        own = self.named(f"{JOBS[job]}_wh")
        if job == "operator" and not self.target.warehouse:
            return self._compute("transformer")
        return list(dict.fromkeys(_SQL.name(name) if name else own for name in chosen)) or [own]

    def _schema(self, layer: str) -> str:
        return f"{self.database}.{_SQL.name(layer)}"

    def _database(self) -> Iterator[str]:
        yield f"CREATE DATABASE IF NOT EXISTS {self.database}"
        yield f"ALTER DATABASE {self.database} SET DATA_RETENTION_TIME_IN_DAYS = {self.target.provision.retention_days}"
        for layer in (*self.project.layers, "_kit"):
            yield f"CREATE SCHEMA IF NOT EXISTS {self._schema(layer)}"

    def _warehouses(self) -> Iterator[str]:
        suspend = f"AUTO_SUSPEND = {self.target.provision.auto_suspend} AUTO_RESUME = TRUE"
        for name in dict.fromkeys(name for job in JOBS for name in self._compute(job)):
            yield f"CREATE WAREHOUSE IF NOT EXISTS {name} WAREHOUSE_SIZE = XSMALL {suspend} INITIALLY_SUSPENDED = TRUE"
            yield f"ALTER WAREHOUSE {name} SET {suspend}"

    def _roles(self) -> Iterator[str]:
        first, *later = self.project.layers
        # Both writers change the tables in _kit, whichever of them made one, so a role that they share owns those.
        within = [
            ("state", "loader"),
            ("state", "transformer"),
            ("loader", "operator"),
            ("transformer", "operator"),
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
            yield from self._grants(layer, role, "USAGE, CREATE TABLE, CREATE VIEW", "OWNERSHIP")
        yield from self._grants(first, "transformer", "USAGE", "SELECT")
        yield from self._grants(self.project.layers[-1], "reporter", "USAGE", "SELECT")

    def _grants(self, layer: str, role: str, on_schema: str, on_contents: str) -> Iterator[str]:
        schema, role = f"SCHEMA {self._schema(layer)}", self.named(role)
        owns = on_contents == "OWNERSHIP"
        yield f"GRANT {on_schema} ON {schema} TO ROLE {role}"
        for kind in ("TABLES", "VIEWS"):
            if owns:  # a schema takes one future owner; ON ALL then covers what was made in between
                yield f"REVOKE OWNERSHIP ON FUTURE {kind} IN {schema} FROM ROLE {role}"
            yield f"GRANT {on_contents} ON FUTURE {kind} IN {schema} TO ROLE {role}"
            yield f"GRANT {on_contents} ON ALL {kind} IN {schema} TO ROLE {role}{' COPY CURRENT GRANTS' * owns}"

    def _users(self) -> Iterator[str]:
        for job in JOBS:
            name = self.named(job)
            defaults = f"DEFAULT_ROLE = {name} DEFAULT_WAREHOUSE = {self._compute(job)[0]} TIMEZONE = 'UTC'"
            yield f"CREATE USER IF NOT EXISTS {name} TYPE = SERVICE"
            yield f"ALTER USER {name} SET {defaults}"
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
