"""The kit's errors. Each gives the cause, the state left and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any, Literal

from kit.project.secrets import scrub

UNCHANGED = "Nothing was published: the tables and cursors are as they were."
CommitStatus = Literal["none", "unknown", "landed"]


class KitError(Exception):
    """The base of every error that the kit raises."""

    exit_code = 1
    line: int | None = None  # in the SQL model that failed
    withheld = ""  # an engine's text, where the message leaves it out for fear of a personal value

    def __init__(
        self,
        cause: str,
        state: str = "",
        next_step: str = "",
        *,
        summary: str = "",
        commit_status: CommitStatus = "none",
        query_id: str | None = None,
    ) -> None:
        super().__init__()
        self.cause, self.state, self.next_step = scrub((cause, state, next_step))
        self.args = (self.cause,)
        self.summary = scrub(summary)  # the cause without row values, which an alert may carry
        self.commit_status = commit_status  # of the commit that was under way
        self.query_id = query_id  # the warehouse's id of the statement that failed

    def __str__(self) -> str:
        lines = (
            ("", self.cause),
            ("Query id: ", self.query_id),
            ("State: ", self.state),
            ("Next: ", self.next_step),
        )
        return "\n".join(label + text for label, text in lines if text)

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this, instead of a screen of the kit's own frames."""
        return f"{type(self).__name__}: {self}".splitlines()


class ConfigError(KitError):
    """A wrong call, setting or parameter."""

    exit_code = 2


class NotPlannedError(ConfigError):
    """A stage asked for something that `kit plan` holds back."""


class SourceError(KitError):
    """A source could not be read in full and exactly."""


class WarehouseError(KitError):
    """The warehouse could not be reached, or refused a statement."""


class GateError(KitError):
    """A table failed its gate. `report` holds the results, where the gate ran to its end."""

    report: Any = None


class ConflictError(KitError):
    """Another run changed one of the stage's tables first."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that points from a wrong name to the valid ones."""
    names = sorted(valid)
    close = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return (f"Did you mean {close[0]}? " if close else "") + f"Valid names: {listed or 'none'}."
