"""A table as its gate sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kit.query.personal import Marks


@dataclass(frozen=True, kw_only=True)
class Subject:
    """Each query is a SELECT in the warehouse's dialect."""

    table: str
    select: str  # the whole table, as it would look
    columns: Mapping[str, str]  # name to type, without the kit's own columns
    rows: int | None = None  # where the write path already knows the count
    previous_rows: int | None = None  # at the last publish; None for a new table
    key: Sequence[str] = ()  # a history table's ends with valid_from
    key_proven: bool = False  # the write path has shown that the key is unique and not null
    view: bool = False
    history: bool = False
    periods_proven: bool = False  # a first snapshot gives each key one version, so none can overlap
    empties: bool = False  # the draft leaves no (current) row where there were some
    allow_empty: bool = False
    incoming: int = 0  # rows that came in, of which
    held: int = 0  # these were set aside by quarantine
    held_reasons: Mapping[str, int] = field(default_factory=dict)
    held_rows: str | None = None
    added: str | None = None  # the inserted and updated rows; None where every row must be judged
    memo: Any = None  # `Verdict.memo` of the last publish: what is known of the rows that stay
    parameters: Mapping[str, Any] = field(default_factory=dict)  # for {"$PARAMETER": ...}
    marks: Marks | None = None  # by default those of the stored tables
    written_later: Callable[[str], bool] = lambda table: False  # checks that read such a table are deferred
    # Turns a user's query, in the project's sql_dialect, into the warehouse's, with each `layer.table`
    # as it will look. The second argument gives further names and the SELECTs that they stand for.
    translate: Callable[[str, Mapping[str, str]], str]
