"""What counts as a credential among values that came as plain text."""

import re
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote

from kit.project.secrets import SHORT, register

Place = tuple[str | int, ...]

# Matched against a name's words, so `api_token_prod` and `X-Secret-Id` count, and `author` does not.
_CREDENTIAL = re.compile(
    r"pass(word|wd|phrase)|pwd|secret|token(?!i[sz])|credential|authorization|cookie|signature"
    r"|(^|_)(pass|pin|sig|jwt)(_|$)|_auth(entication)?(_\d+)?$|_json$"
    r"|(api|access|private|account|subscription|auth|app|application|consumer|license|functions|master|signing)_?key"
)
# Such a name says something about a credential, and holds none.
_ABOUT = re.compile(r"_(url|uri|endpoint|path|file|dir|store|type|name|field|header|method|date|at)$")
_HARMLESS = re.compile(
    r"accept(_\w+)?|content_\w+|user_agent|cache_control|connection|prefer|host|origin|x_requested_with"
    r"|(\w+_)?(version|format|locale|lang|language|timezone|tz|currency|region|country)"
    r"|limit|per_page|page_size|fields|include|expand|sort|sort_by|order|order_by|direction|status|state|units"
)
_IN_URL = re.compile(r"://[^/:@\s]*:(\S+)@")  # a password may hold a / or an @
_ASSIGNED = re.compile(r"""([A-Za-z][\w.-]*)\s*=\s*(?:\{(.*?)\}(?=;|$)|'([^']*)'|"([^"]*)"|([^;&\s]+))""")
_SCHEME = re.compile(rf"^[A-Za-z-]+ (?=\S{{{SHORT}}})")  # such as Bearer


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()


def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL.search(words := _words(name))) and not _ABOUT.search(words)


def leaves(settings: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each plain value in JSON-like data, with the path to it."""
    if isinstance(settings, dict | list | tuple):
        for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from leaves(value, (*place, key))
    else:
        yield place, settings


def _named_texts(settings: Any) -> Iterator[tuple[str, str]]:
    for place, value in leaves(settings):
        if value and isinstance(value, str):
            yield next((key for key in reversed(place) if isinstance(key, str)), ""), value


def register_credentials(settings: Any, also: Collection[str] = ()) -> list[str]:
    """Make a secret of each text whose name is a credential's or is among `also`, and give those texts.
    The passwords inside URLs and connection strings become secrets too."""
    found = []
    for name, value in _named_texts(settings):
        if name in also or is_credential_name(name):
            register(value)
            found.append(value)
        inside = _IN_URL.findall(value)
        inside += ["".join(forms) for key, *forms in _ASSIGNED.findall(value) if is_credential_name(key)]
        for password in inside:
            register(password)
            register(unquote(password))
    return sorted(found)


def register_sent(settings: Any, unless_harmless: bool = False) -> None:
    """The same for the parts of a request. No list of names is complete, so for headers and for the
    parameters that go with every request, `unless_harmless` takes any name that is not known to be safe."""
    for name, value in _named_texts(settings):
        suspect = is_credential_name(name) or name.lower() == "key"
        if unless_harmless and not _HARMLESS.fullmatch(_words(name)):
            suspect = True
        if suspect and len(value) >= SHORT and not re.search(r"\{(parent|window|job)\b", value):
            register(value)
            register(_SCHEME.sub("", value))
