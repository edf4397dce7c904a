"""What a saved cursor was reading, so that it is never applied to something else."""

import json
from collections.abc import Mapping
from typing import Any

from kit.project.errors import ConfigError
from kit.project.secrets import scrub
from kit.sources.base import Reading


def describe(**parts: Any) -> dict[str, str]:
    """A definition as it is saved: text, without secrets or empty parts."""
    return {
        name: json.dumps(scrub(part), sort_keys=True, default=str)
        for name, part in parts.items()
        if part not in (None, {}, [], ())
    }


def usable_state(reading: Reading, definition: Mapping[str, str]) -> dict[str, Any]:
    """The saved state, or an empty one where the user reset it. Save `definition` under "definition"."""
    state = reading.state or {}
    if reading.on_new_definition == "reset":
        return {}
    before = state.get("definition", definition)
    if before == definition or reading.on_new_definition == "keep" or reading.scope == "all":
        return state
    changes = "; ".join(
        f"{name} was {before.get(name, 'unset')} and is now {definition.get(name, 'unset')}"
        for name in sorted({*before, *definition})
        if before.get(name) != definition.get(name)
    )
    raise ConfigError(
        f"The source of {reading.table} has changed since its cursor was saved: {changes}.",
        next_step="Run with --keep-cursor to carry on from it, --reset-cursor to read again from the start, "
        "or --full-refresh to replace the table.",
    )
