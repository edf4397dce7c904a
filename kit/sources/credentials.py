"""Finding the credentials in settings that the kit only passes on, such as a connector's config."""

from collections.abc import Collection, Iterator
from typing import Any

from kit.secrets import CREDENTIAL_NAME, register

Place = tuple[str | int, ...]


def leaves(settings: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Each plain value in JSON-like data, with the path to it."""
    if isinstance(settings, dict | list):
        for key, value in settings.items() if isinstance(settings, dict) else enumerate(settings):
            yield from leaves(value, (*place, key))
    else:
        yield place, settings


def register_credentials(settings: Any, also: Collection[str] = ()) -> list[str]:
    """Make a secret of each text whose name is a credential's, or is among `also`, and give them."""
    found = []
    for place, value in leaves(settings):
        name = next((key for key in reversed(place) if isinstance(key, str)), "")
        if value and isinstance(value, str) and (name in also or CREDENTIAL_NAME.search(name)):
            register(value)
            found.append(value)
    return sorted(found)
