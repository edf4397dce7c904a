"""Signing in to Snowflake, and saying what went wrong there."""

import os
import re
from collections.abc import Iterator
from typing import Any

from kit.engines.snowflake.dialect import FAILURE
from kit.project import secrets
from kit.project.config import LayerAccess, Project, Target
from kit.project.errors import ConfigError, WarehouseError, nearest

_SECRET = ("password", "token", "private_key", "private_key_file_pwd", "oauth_client_secret")
_PLAIN = ("account", "user", "authenticator", "private_key_file", "host", "port", "role", "warehouse")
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
    "ABORT_DETACHED_QUERY": True,
    "CLIENT_TELEMETRY_ENABLED": False,
    # A dead client's transaction holds its lock for five minutes more, so a rerun must outwait that.
    "LOCK_TIMEOUT": 3600,
}
_SESSION_GONE = {390111, 390112, 390114}
_PROVISION = "`kit provision` prints the objects and grants that the kit needs."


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


def sign_in(settings: dict[str, Any], tag: str) -> Any:
    """A Snowpark session."""
    from snowflake.snowpark import Session

    arguments = {
        "client_session_keep_alive": True,  # an idle notebook keeps its drafts
        "platform_detection_timeout_seconds": 0.0,  # or it probes cloud metadata addresses
        "backoff_policy": _retry_waits,
        **settings,
        "arrow_number_to_decimal": True,
        "session_parameters": {**settings.get("session_parameters", {}), **_PARAMETERS, "QUERY_TAG": tag},
    }
    who = f"{settings.get('user', 'the user')} at {settings['account']}"
    try:
        if file := arguments.get("private_key_file"):
            arguments["private_key_file"] = os.path.expanduser(file)
        if "-----BEGIN" in arguments.get("private_key", ""):
            arguments["private_key"] = _key_from(
                arguments["private_key"], arguments.get("private_key_file_pwd")
            )
        return Session.builder.configs(arguments).create()
    except Exception as error:
        cause, next_step = _why_no_sign_in(error)
        raise WarehouseError(f"Could not sign in to Snowflake as {who}: {cause}", "", next_step) from None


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


def explained(error: Exception, session: Any, database: str) -> WarehouseError:
    """A statement's failure, as the kit reports it."""
    from snowflake.connector.errors import IntegrityError, ProgrammingError

    said, number = _message(error), getattr(error, "errno", None)
    if raised := re.search(f"'{FAILURE}(.*)' is not recognized", said, re.DOTALL):
        return WarehouseError(raised[1])
    if number in _SESSION_GONE or not isinstance(error, ProgrammingError | IntegrityError):
        return ConnectionLostError(
            f"The connection to Snowflake was lost: {said}",
            next_step="Drafts went with the session. Run the stage again from its start.",
        )
    who = f"the role {session.connection.role} of {session.connection.user}"
    if number == 3001:
        return WarehouseError(f"Snowflake says that {who} lacks a privilege: {said}", next_step=_PROVISION)
    if number in (2003, 2043, 90105) and not session.connection.database:
        return WarehouseError(f"Snowflake shows no database {database} to {who}.", next_step=_PROVISION)
    if number in (2003, 2043, 90105):
        return WarehouseError(f"Snowflake shows no such object to {who}: {said}", next_step=_PROVISION)
    if number == 606:
        return WarehouseError(
            f"No compute warehouse is usable by {who}.",
            next_step=f"Set the target's `warehouse`. {_PROVISION}",
        )
    return WarehouseError(f"Snowflake: {said}")
