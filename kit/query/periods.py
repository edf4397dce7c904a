"""Reading history tables."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime

import ibis

from kit.project.errors import ConfigError, nearest
from kit.query.preview import previewed
from kit.values import types
from kit.values.names import PREFIX, free_name, names
from kit.values.times import instant
from kit.values.types import PERIOD


def valid_at(history: ibis.Table, when: str | date | datetime) -> ibis.Table:
    """The version of each key that was valid at a time.

    Args:
        history: A table that `stage.history` wrote.
        when: A time, or a date, which means its midnight in UTC.

    Example:
        kit.valid_at(stage.table("curated.customers"), "2024-02-15")
    """
    valid = _covers(history, ibis.literal(instant(when), types.INSTANT))
    return previewed(history.filter(valid))


def join_valid(
    facts: ibis.Table,
    history: ibis.Table,
    on: str | Sequence[str] | Mapping[str, str],
    at: str,
    suffix: str = "_right",
) -> ibis.Table:
    """Each fact with the version that was valid at its time, or with nulls if none was.

    Args:
        facts: A table whose rows each have a time.
        history: A table that `stage.history` wrote.
        on: The key's column or columns, or a mapping from the facts' names to the history's.
        at: The column of `facts` that holds the time.
        suffix: Added to the name of a history's column that the facts have too.

    Example:
        kit.join_valid(orders, customers, on={"customer_id": "id"}, at="placed_at")
    """
    pairs = dict(on) if isinstance(on, Mapping) else {name: name for name in names(on)}
    for table, wanted in ((facts, [*pairs, at]), (history, list(pairs.values()))):
        for name in (name for name in wanted if name not in table.columns):
            raise ConfigError(f"kit.join_valid: there is no column {name}. {nearest(name, table.columns)}")
    wanted = [
        n for n in history.columns if n not in PERIOD and n not in pairs.values() and not n.startswith(PREFIX)
    ]
    added: dict[str, ibis.Value] = {}
    for name in wanted:
        free = free_name(name + suffix, {*facts.columns, *wanted, *added}) if name in facts.columns else name
        added[free] = history[name]
    matches = [facts[left] == history[right] for left, right in pairs.items()]
    valid = _covers(history, facts[at].cast(types.INSTANT))
    return previewed(
        facts.left_join(history, [*matches, valid], rname="kit_{name}_of_history").select(
            *facts.columns, **added
        )
    )


def _covers(history: ibis.Table, time: ibis.Value) -> ibis.Value:
    if not {"valid_from", "valid_to"} <= set(getattr(history, "columns", ())):
        raise ConfigError(
            "This is not a history table, which has valid_from and valid_to.",
            next_step="Pass stage.table(name).",
        )
    return (history.valid_from <= time) & (history.valid_to.isnull() | (time < history.valid_to))
