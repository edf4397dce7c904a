"""Users, roles and privileges. An unknown user may do anything; one made by CREATE USER needs a key and grants."""

import base64
import hashlib
import re
from collections import defaultdict

import jwt

from . import Refused

ADMIN = "ACCOUNTADMIN"
PASSWORD = "emulator-password"
TOKEN = "emulator"  # from single sign-on, or cached after it


class Access:
    def __init__(self):
        self.users = defaultdict(dict)
        self.inherits = defaultdict(set)  # a role or user, to the roles granted to it
        self.inherits[ADMIN].add("SYSADMIN")
        self.grants = defaultdict(set)  # an object, to (privilege, role)
        self.future = defaultdict(set)  # (kind, schema), to (privilege, role)
        self.kinds = {}

    def sign_in(self, sent, role):
        """The session's role."""
        name = sent["LOGIN_NAME"].upper()
        if name not in self.users:
            if sent.get("PASSWORD") != PASSWORD and sent.get("TOKEN") != TOKEN:
                raise Refused(390100, "Incorrect username or password was specified.", "08001")
            return ADMIN
        key = base64.b64decode(self.users[name].get("RSA_PUBLIC_KEY", ""))
        issuer = (
            jwt.decode(sent["TOKEN"], options={"verify_signature": False})["iss"] if sent.get("TOKEN") else ""
        )
        if not issuer.endswith(base64.b64encode(hashlib.sha256(key).digest()).decode()):
            raise Refused(390144, "JWT token is invalid.", "08001")
        role = (role or self.users[name]["DEFAULT_ROLE"]).upper()
        if role not in self.roles(f"USER {name}"):
            raise Refused(
                390186, f"Role '{role}' specified in the connect string is not granted to this user.", "08001"
            )
        return role

    def roles(self, role):
        return {role}.union(*map(self.roles, self.inherits[role]))

    def may(self, role, privilege, name):
        held = {has for has, holder in self.grants[name] if holder in self.roles(role)}
        return role == ADMIN or bool(held & {privilege, "OWNERSHIP"})

    def require(self, role, privilege, name):
        if role == ADMIN:
            return
        parts = name.split(".")
        for container in (".".join(parts[:depth]) for depth in range(1, len(parts))):
            self.require(role, "USAGE", container)
        if self.may(role, privilege, name):
            return
        if any(holder in self.roles(role) for _, holder in self.grants[name]):
            raise Refused(
                3001, f"SQL access control error:\nInsufficient privileges to operate on '{name}'", "42501"
            )
        raise Refused(
            2003, f"SQL compilation error:\nObject '{name}' does not exist or not authorized.", "42S02"
        )

    def created(self, role, kind, name, copy_grants=False):
        if copy_grants:  # even for a new object, no future grants apply
            grants = {grant for grant in self.grants[name] if grant[0] != "OWNERSHIP"}
        else:
            # A schema's future grants make Snowflake ignore the database's.
            grants = set(
                self.future[kind, name.rpartition(".")[0]] or self.future[kind, name.partition(".")[0]]
            )
        if not _owns(grants):
            grants.add(("OWNERSHIP", role))
        self.kinds[name], self.grants[name] = kind, grants

    def owner(self, name):
        return next((role for privilege, role in self.grants[name] if privilege == "OWNERSHIP"), None)

    def dropped(self, name):
        self.kinds.pop(name, None)
        self.grants.pop(name, None)

    def administer(self, statement):
        """Record a statement about users, roles or warehouses. False if it is none."""
        sql = " ".join(statement.replace('"', "").split())
        if found := re.fullmatch(r"GRANT ROLE (\w+) TO (?:ROLE )?((?:USER )?\w+)", sql):
            self.inherits[found[2]].add(found[1])
        elif found := re.fullmatch(r"GRANT (.+) ON (.+) TO ROLE (\w+)(?: COPY CURRENT GRANTS)?", sql):
            self._grant({(privilege, found[3]) for privilege in found[1].split(", ")}, found[2])
        elif found := re.fullmatch(r"REVOKE (\w+) ON FUTURE (\w+)S IN SCHEMA (\S+) FROM ROLE (\w+)", sql):
            self.future[found[2], found[3]].discard((found[1], found[4]))
        elif found := re.match(r"(?:CREATE USER IF NOT EXISTS|ALTER USER) (\w+)", sql):
            self.users[found[1]].update(re.findall(r"(\w+) = '?([^' ]+)", sql))
        else:
            return bool(re.match(r"(CREATE|ALTER) ROLE |CREATE REPLICATION GROUP ", sql))
        return True

    def _grant(self, grants, on):
        match on.split():
            case ["FUTURE", kinds, "IN", "SCHEMA" | "DATABASE", schema]:
                if _owns(grants) and _owns(self.future[kinds[:-1], schema]):
                    raise Refused(
                        3504, "A future grant with privilege OWNERSHIP already exists in the schema."
                    )
                self.future[kinds[:-1], schema] |= grants
            case ["ALL", kinds, "IN", "SCHEMA", schema]:
                for name, kind in self.kinds.items():
                    if kind == kinds[:-1] and name.startswith(f"{schema}."):
                        self._grant(grants, f"{kind} {name}")
            case [_, name]:
                if _owns(grants):
                    self.grants[name].discard(("OWNERSHIP", self.owner(name)))
                self.grants[name] |= grants


def _owns(grants):
    return any(privilege == "OWNERSHIP" for privilege, _ in grants)
