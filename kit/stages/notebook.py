"""What a person in a notebook is told: short errors, and which drafts are still unpublished."""

import re
import sys
import traceback
from collections.abc import Callable
from difflib import get_close_matches
from types import TracebackType
from typing import Any
from weakref import WeakValueDictionary

from kit.project.errors import nearest
from kit.stages.workspace import Workspace

_NO_COLUMN = re.compile(r"Column '(.*?)' is not found in table\. Existing columns: (.*)\.", re.DOTALL)
_newest = WeakValueDictionary[tuple[object, ...], Workspace]()


def note_opened(workspace: Workspace) -> None:
    """Running a notebook's first cell again leaves the earlier stage's drafts behind."""
    key = workspace.project.root, workspace.target.name, workspace.name
    dropped = _drafted(earlier) if (earlier := _newest.get(key)) else []
    _newest[key] = workspace

    def tell() -> None:
        if lost := [table for table in dropped if table not in _drafted(workspace)]:
            print(
                f"{workspace.name} starts again, and drops its unpublished drafts: {', '.join(lost)}. "
                "Run their cells again.",
                file=sys.stderr,
            )

    if dropped:
        _after_cell(tell)  # which may well draft them again


def _after_cell(action: Callable[[], None]) -> None:
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not shell:
        action()
        return

    def once(result: Any) -> None:
        shell.events.unregister("post_run_cell", once)
        action()

    shell.events.register("post_run_cell", once)


def _drafted(workspace: Workspace) -> list[str]:
    return [*workspace.drafts, *workspace.views]


def shorten(error: BaseException, frames: TracebackType | None) -> None:
    """Have IPython show a mistyped column or an interrupt without the libraries' frames."""
    if isinstance(error, KeyboardInterrupt):
        said = [_still_drafted(workspace) for workspace in _newest.values()]
    else:
        said = _no_column(error)
        error.args = tuple(said) or error.args  # a run's record has only the message
    if said:
        lines = [*_users_frames(frames), f"{type(error).__name__}: {' '.join(said)}"]
        error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]


def _still_drafted(workspace: Workspace) -> str:
    if workspace.in_doubt:
        return f"{workspace.name} was publishing. It lands whole or not at all: call publish() again."
    drafted = ", ".join(_drafted(workspace))
    return f"{workspace.name} " + (f"still has drafted: {drafted}." if drafted else "has nothing drafted.")


def _no_column(error: BaseException) -> list[str]:
    ibis: Any = sys.modules.get("ibis")
    if ibis and isinstance(error, AttributeError) and isinstance(error.obj, ibis.Table):
        if "did you mean" in str(error):  # Ibis knows the method that was meant
            return [str(error)]
        name, columns = error.name or "", error.obj.columns
        meant = get_close_matches(name, [*columns, *dir(ibis.Table)], 1, 0.8)
        if meant and meant[0] not in columns:
            return [f"The table has no column or method {name!r}. Did you mean {meant[0]}?"]
    elif found := _NO_COLUMN.search(str(error)):
        name, columns = found[1], re.findall(r"'(.*?)'", found[2])
    else:
        return []
    return [f"The table has no column {name!r}. {nearest(name, columns)}"]


def _users_frames(frames: TracebackType | None) -> list[str]:
    libraries = {"kit", "ibis", "IPython", *sys.stdlib_module_names}
    lines = []
    for (frame, _), place in zip(traceback.walk_tb(frames), traceback.extract_tb(frames), strict=True):
        module = frame.f_globals.get("__name__", "")
        if (
            module.partition(".")[0] not in libraries and "-packages" not in place.filename
        ) or module == "__main__":
            where = "" if module == "__main__" else f" of {module}"
            lines.append(f"Line {place.lineno}{where}: {place.line}")
    return lines[-5:]
