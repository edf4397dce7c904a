"""Signing in to Snowflake, and saying what went wrong there."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from filelock import FileLock

from kit.engines.failures import row_error
from kit.engines.snowflake.dialect import FAILURE, SnowflakeDialect
from kit.project import secrets
from kit.project.config import LayerAccess, Project, Target
from kit.project.context import command
from kit.project.errors import ConfigError, WarehouseError, nearest

_SECRET = ("password", "token", "private_key", "private_key_file_pwd", "oauth_client_secret")
_PLAIN = (
    *("account", "user", "authenticator", "private_key_file", "token_file_path", "oauth_client_id"),
    *("workload_identity_provider", "workload_identity_entra_resource"),
    *("host", "port", "protocol", "role", "warehouse"),
)
_PROMPTING = ("externalbrowser", "username_password_mfa", "oauth_authorization_code")
_RETRY_WAITS = (0, 1, 2, 4, 8, 15, 30, 30, 30)
# An account's or a user's own defaults must not change what the kit's SQL means.
_PARAMETERS = {
    "TIMEZONE": "UTC",
    "AUTOCOMMIT": True,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "TIMESTAMP_TYPE_MAPPING": "TIMESTAMP_NTZ",
    "DATE_INPUT_FORMAT": "AUTO",
    "TIME_INPUT_FORMAT": "AUTO",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",
    "DATE_OUTPUT_FORMAT": "YYYY-MM-DD",
    "TIME_OUTPUT_FORMAT": "HH24:MI:SS",
    "TIMESTAMP_NTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF3",
    "TIMESTAMP_LTZ_OUTPUT_FORMAT": "YYYY-MM-DD HH24:MI:SS.FF3 TZHTZM",
    "DEFAULT_NULL_ORDERING": "LAST",
    "WEEK_START": 0,
    "WEEK_OF_YEAR_POLICY": 0,
    "JSON_INDENT": 0,
}
_OWN_SESSION = {
    "ABORT_DETACHED_QUERY": True,
    "CLIENT_TELEMETRY_ENABLED": False,
    # A dead client's transaction holds its lock for five minutes more, so a rerun must outwait that.
    "LOCK_TIMEOUT": 3600,
}
_SESSION_GONE = {390111, 390112, 390114}


class ConnectionLostError(WarehouseError):
    """The session is gone, and its work tables with it."""


def settings_for(project: Project, target: Target, access: LayerAccess) -> dict[str, Any]:
    """The connector's arguments: kit.toml's over the environment's over connections.toml's."""
    from snowflake.connector.config_manager import CONFIG_MANAGER
    from snowflake.connector.errors import Error

    variables = project.env_files(target) | dict(os.environ)

    def from_variables(prefix: str) -> dict[str, str]:
        names = {key: re.sub(r"\W", "_", f"{prefix}_{key}").upper() for key in (*_PLAIN, *_SECRET)}
        return {key: variables[name] for key, name in names.items() if variables.get(name)}

    name = access.connection or target.connection
    if name is None and "account" in from_variables("SNOWFLAKE"):
        settings: dict[str, Any] = from_variables("SNOWFLAKE")
    else:
        try:
            name, saved = name or CONFIG_MANAGER["default_connection_name"], CONFIG_MANAGER["connections"]
        except Error as error:
            line = getattr(error.__cause__, "line", None)  # the parser's own words may quote a password
            raise ConfigError(
                f"Snowflake's settings cannot be read{f', at line {line}' if line else ''}. {_message(error)}",
                next_step="Correct that file. It must be TOML that only you can read and write.",
            ) from None
        settings = dict(saved.get(name, {})) | from_variables(f"SNOWFLAKE_CONNECTIONS_{name}")
        if "account" not in settings:
            raise ConfigError(
                f"Snowflake's connections.toml has no connection {name!r} with an account. {nearest(name, saved)}",
                next_step=f"Add [{name}] to {CONFIG_MANAGER.file_path.with_name('connections.toml')}, "
                f"or set SNOWFLAKE_CONNECTIONS_{name.upper()}_ACCOUNT, _USER and _PRIVATE_KEY.",
            )
    for key in settings.keys() & _SECRET:
        secrets.register(str(settings[key]))
    chosen = {"warehouse": access.warehouse or target.warehouse, "role": access.role}
    if not access.connection:  # the target's role is not granted to a layer's own user
        chosen["role"] = access.role or target.role
    return settings | {key: value for key, value in chosen.items() if value}


def sign_in(project: Project, settings: dict[str, Any], tag: str) -> Any:
    """A Snowpark session."""
    from snowflake.snowpark import Session

    arguments = {
        "client_session_keep_alive": True,  # an idle notebook keeps its drafts
        "platform_detection_timeout_seconds": 0.0,  # or it probes cloud metadata addresses
        # On Linux the connector would otherwise prompt for each stage.
        "client_store_temporary_credential": True,
        "client_request_mfa_token": True,
        "backoff_policy": _retry_waits,
        **settings,
        "arrow_number_to_decimal": True,
        "session_parameters": {
            **settings.get("session_parameters", {}),
            **_PARAMETERS,
            **_OWN_SESSION,
            "QUERY_TAG": tag or "kit",
        },
    }
    prompts = str(settings.get("authenticator")).lower() in _PROMPTING
    who = f"{settings.get('user', 'the user')} at {settings['account']}"
    try:
        if file := arguments.get("private_key_file"):
            arguments["private_key_file"] = os.path.expanduser(file)
        if "-----BEGIN" in arguments.get("private_key", ""):
            arguments["private_key"] = _key_from(
                arguments["private_key"], arguments.get("private_key_file_pwd")
            )
        # Stages that start together take turns, so that the later ones find the first one's token.
        with FileLock(project.private("locks") / "sign-in.lock") if prompts else nullcontext():
            return Session.builder.configs(arguments).create()
    except Exception as error:
        cause, next_step = _why_no_sign_in(error)
        raise WarehouseError(f"Could not sign in to Snowflake as {who}: {cause}", "", next_step) from None


def require_session(given: Any) -> Any:
    from snowflake.snowpark import Session

    if not isinstance(given, Session):
        raise ConfigError(
            f"session= takes a Snowpark session, not a {type(given).__name__}.",
            next_step="Pass a snowflake.snowpark.Session, or leave out session= to use the target's connection.",
        )
    return given


def adopt(session: Any, database: str) -> Any:
    """The user's own session, with the settings that the kit's SQL depends on."""
    from snowflake.connector.errors import Error

    session.connection.arrow_number_to_decimal_setter = True  # or decimals come back as doubles
    pinned = ", ".join(f"{name} = {SnowflakeDialect().literal(value)}" for name, value in _PARAMETERS.items())
    try:
        session.connection.cursor().execute(f"ALTER SESSION SET {pinned}")
    except Error as error:
        raise WarehouseError(
            f"The given session cannot be prepared for {database}: {_message(error)}",
            next_step="Give an open session that may run ALTER SESSION, or leave out session=.",
        ) from None
    return session


@contextmanager
def upload_errors() -> Iterator[None]:
    """PUT sends its files to cloud storage, not to Snowflake's own host, so its failure leaves the session."""
    from snowflake.connector.errors import Error

    try:
        yield
    except (Error, OSError) as error:
        if isinstance(error, Error) and not 253000 <= (error.errno or 0) < 254000:  # a transfer's numbers
            raise
        said = re.sub(r"\?\S+", "", _message(error))  # the query of a signed URL is a credential
        raise WarehouseError(
            f"The upload to Snowflake's cloud storage (PUT) failed: {said}",
            "The stage's other drafts are kept.",
            "If a proxy or a firewall is in the way, allow the STAGE hosts that `SELECT SYSTEM$ALLOWLIST()` "
            "lists. Then make this call again.",
        ) from None


def _key_from(pem: str, password: str | None) -> Any:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    return load_pem_private_key(pem.encode(), password.encode() if password else None)


def _retry_waits() -> Iterator[int]:
    """Without an end, the connector retries a lost connection for ever."""
    yield from _RETRY_WAITS
    raise ConnectionError(f"no answer after {len(_RETRY_WAITS)} tries")


def _why_no_sign_in(error: Exception) -> tuple[str, str]:
    said = _message(error)
    if "JWT token is invalid" in said:
        return (
            "it does not accept this private key for that user.",
            "Compare the key's fingerprint with RSA_PUBLIC_KEY_FP in DESCRIBE USER, and check the account's name.",
        )
    if isinstance(error, ValueError | TypeError | FileNotFoundError | PermissionError):
        return (
            f"its private key or another setting cannot be read ({said})",
            "Correct the connection's settings.",
        )
    return said, "Check the connection's account, user, role and credentials, and the network."


def _message(error: Exception) -> str:
    return str(getattr(error, "raw_msg", None) or error)


def explained(error: Exception, session: Any, project: Project, target: Target) -> WarehouseError:
    """A statement's failure, as the kit reports it."""
    failure = _explained(error, session, project, target)
    failure.query_id = getattr(error, "sfqid", None) or failure.query_id
    return failure


def _explained(error: Exception, session: Any, project: Project, target: Target) -> WarehouseError:
    from snowflake.connector.errors import IntegrityError, ProgrammingError

    said, number = _message(error), getattr(error, "errno", None)
    if raised := re.search(f"'{FAILURE}(.*)' is not recognized", said, re.DOTALL):
        return row_error(project, raised[1])
    if number in _SESSION_GONE or not isinstance(error, ProgrammingError | IntegrityError):
        return ConnectionLostError(
            f"The connection to Snowflake was lost: {said}",
            next_step="Drafts went with the session. Run the stage again from its start.",
        )
    who = f"the role {session.connection.role} of {session.connection.user}"
    database = SnowflakeDialect().name(target.database or "")
    provision = (
        f"{command('provision', target=target.name)} prints the objects and grants that the kit needs."
    )
    if number == 3001:
        return WarehouseError(f"Snowflake says that {who} lacks a privilege: {said}", next_step=provision)
    if number in (2003, 2043, 90105) and not session.connection.database:
        return WarehouseError(f"Snowflake shows no database {database} to {who}.", next_step=provision)
    if number in (2003, 2043, 90105):
        return WarehouseError(f"Snowflake shows no such object to {who}: {said}", next_step=provision)
    if number == 606:
        return WarehouseError(
            f"No compute warehouse is usable by {who}.",
            next_step=f"Set the target's `warehouse`. {provision}",
        )
    return row_error(project, f"Snowflake: {said}")
