"""A database's URL, with its credentials registered as secrets."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from kit.project.config import Project, Target
from kit.project.credentials import register_credentials
from kit.project.errors import ConfigError
from kit.project.secrets import Secret, register, reveal

# People write passwords unencoded, so one runs to the last @ before the query.
_URL = re.compile(
    r"(?P<scheme>[a-z][\w+]*)://(?:(?P<user>[^:/?]*)(?::(?P<password>(?:(?!\?\w+=).)*))?@)?"
    r"(?P<place>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Address:
    scheme: str
    label: str  # names the database, and holds no credential
    rest: str = field(repr=False)  # all that follows ://, encoded
    options: dict[str, Any] = field(repr=False)
    given: tuple[str, dict[str, Any]] = field(
        repr=False
    )  # the URL and options, with their secrets unrevealed
    snapshot: bool = True
    accept_row_security: bool = False

    def for_target(self, project: Project, target: Target) -> "Address":
        """The same settings, with the secrets of the target that is being loaded."""
        address = Address.parse(*self.given, partial(project.reveal, target=target))
        return replace(address, snapshot=self.snapshot, accept_row_security=self.accept_row_security)

    @staticmethod
    def parse(url: str, given: dict[str, Any], reveal: Callable[[Any], Any] = reveal) -> "Address":
        text = url if isinstance(url, str) else ""
        whole = isinstance(text, Secret) or text.startswith("***")
        found = _URL.fullmatch((reveal(text) if whole else text).strip())
        if not found:
            raise ConfigError(
                "The database's URL is not valid.",
                next_step="Write one such as postgresql://user:password@host:5432/name or sqlite:///shop.db.",
            )
        # A secret in an f-string is the value itself, so it is revealed after decoding.
        user, password = (reveal(unquote(found[part] or "")) for part in ("user", "password"))
        register(password)
        register(reveal(found["password"] or ""))
        sign_in = quote(user, safe="") + (f":{quote(password, safe='')}" if password else "")
        place, query = reveal(found["place"]), reveal(found["query"] or "")
        settings, options = dict(parse_qsl(query)), reveal(given)
        register_credentials([settings, options])
        odbc = settings.get("odbc_connect", "")
        named = "".join(re.findall(r"(?i)\b(?:server|database|dsn)=[^;]*;?", odbc))
        rest = (f"{sign_in}@" if sign_in else "") + place + (f"?{query}" if query else "")
        return Address(
            found["scheme"],
            f"{found['scheme'].partition('+')[0]}://{place}{named}",
            rest,
            options,
            (url, given),
        )

    def url(self, scheme: str | None = None) -> str:
        return f"{scheme or self.scheme}://{self.rest}"
