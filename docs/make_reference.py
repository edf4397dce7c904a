"""Write docs/reference.md from the docstrings, the commands' help and the settings.

Run `python docs/make_reference.py` after changing any of them. tests/test_docs.py fails until you do.
"""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import typer

import kit
from kit.cli import app
from kit.gates import Report
from kit.project.config import Project
from kit.sources.airbyte import Airbyte
from kit.sources.airbyte.stream import Stream as AirbyteStream
from kit.sources.database import Database
from kit.sources.database.rows import Rows
from kit.sources.files.source import Files
from kit.sources.rest import Api
from kit.sources.rest.stream import Stream
from kit.stages import Stage
from kit.stages.connection import Connection

PAGE = Path(__file__).with_name("reference.md")

# The objects that each function of `kit` leads to, by the names that the examples give them.
OBJECTS = {
    "stage": {"stage": Stage, "report": Report},
    "connect": {"connection": Connection},
    "api": {"api": Api, "stream": Stream},
    "database": {"db": Database, "rows": Rows},
    "files": {"files": Files},
    "airbyte": {"connector": Airbyte, "connector_stream": AirbyteStream},
}
# Methods that only the kit calls. Any other method of those objects is public.
INTERNAL = {
    Connection: "caption catalog hidden named note_fetch note_read parse render_view shape stand_in subject "
    "table_of translate",
    Stream: "fingerprint lookup paged renamed request revealed sends sent title",
    object: "blocks read",
}

# A setting is explained here, or on the page that PAGES gives for it or for its table.
SETTINGS = {
    "project.name": "Shown in alerts and the report",
    "project.default_target": "The target where none is named. By default, the only one.",
    "project.layers": "Each is a schema, and a folder under `notebooks/`",
    "project.sql_dialect": 'Or `"snowflake"`: what models, `sql` and the queries in suites are written in',
    "project.jobs": "How many stages may run at once",
    "project.keep_runs": "How many run folders are kept for each target",
    "project.warm_kernels": "On Linux, fork each kernel from a process that has done its imports",
    "project.max_quarantine": "The largest share of incoming rows that a publish may hold",
    "targets.<name>.engine": '`"duckdb"` or `"snowflake"`',
    "targets.<name>.params": "Values for the stages' parameters",
    "targets.<name>.keep_days": "How long the undo log is kept, for time travel and rollback",
    "targets.<name>.lock_wait": "Seconds to wait for another writer or run",
    "targets.<name>.path": "DuckDB's file. By default, `.kit/<target>.duckdb`.",
    "targets.<name>.memory_limit": 'DuckDB\'s memory, such as `"4GB"`, beyond which work spills to disk. '
    "By default about a quarter of the machine's, and at least 1 GiB.",
}
PAGES = {
    "project.personal": "targets.md",
    "targets.<name>.protected": "targets.md",
    "targets.<name>.send": "reverse-etl.md",
    "targets.<name>.landing": "files.md",
    "targets.<name>.landing_options": "files.md",
    "targets.<name>.token_store": "apis.md",
    "targets.<name>.plan": "plan.md",
    "targets.<name>": "snowflake.md",
    "stages.<name>.warehouse": "snowflake.md",
    "stages.<name>": "operations.md",
    "schedules.<name>": "operations.md",
    "alerts": "operations.md",
}

OPENING = """\
# Reference

Every public [function](#functions), [command](#commands) and [setting](#settings). `docs/make_reference.py` writes this
page from the code. `help(kit.files)`, or `kit.files?` in Jupyter, adds the finer rules and an example."""

COMMANDS = """\
## Commands

`kit COMMAND --help` explains each option. A command exits 0 on success, 1 on a failed run, gate or comparison,
and 2 on a wrong call or setting. One that discards data asks first, unless it gets `--yes`."""

PROJECT = """\
## Settings

The project is the nearest folder upward that holds `kit.toml`, and relative paths start there. A misspelt setting is an
error that names the nearest valid one.

```text
kit.toml
notebooks/<layer>/<name>.ipynb      the stage "<layer>/<name>"; also .py and .sql
notebooks/explore/                  a folder that is no layer holds no stages
expectations/<layer>/<table>.json   a Great Expectations suite
.env, .env.<target>                 secrets; ignored by git
.kit/                               run records, spools and tokens; ignored by git, private to you
```"""

CLOSING = """\
## Environment

| Variable | Meaning |
|---|---|
| `KIT_TARGET` | The target, unless a call or `--target` names one |
| `KIT_CONFIRM` | The name of a protected target that may be changed outside `kit run` |
| `KIT_TEST_SNOWFLAKE` | A connection's name: the kit's own tests then use that account, not the emulator |

## Extras

| `pip install ".[extra]"` | For |
|---|---|
| `postgres`, `mysql`, `mongodb` | Those databases |
| `sql` | Any other with a SQLAlchemy dialect, whose driver you add |
| `s3`, `azure`, `sftp`, `excel` | Those files |
| `all` | All of them |"""


def public_functions() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Each public function or method, after the name in `kit` that leads to it and its own name."""
    for name in kit.__all__:
        value, group = getattr(kit, name), f"kit.{name}"
        if inspect.ismodule(value):
            yield from ((group, f"{group}.{each}", getattr(value, each)) for each in value.__all__)
        elif not inspect.isclass(value):
            yield group, group, value
        for variable, kind in OBJECTS.get(name, {}).items():
            internal = f"{INTERNAL[object]} {INTERNAL.get(kind, '')}".split()
            for method in dict.fromkeys(each for base in kind.__mro__ for each in vars(base)):
                if callable(getattr(kind, method, None)) and method[0] != "_" and method not in internal:
                    yield group, f"{variable}.{method}", getattr(kind, method)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    given = inspect.signature(function).parameters.values()
    return [each.replace(annotation=each.empty) for each in given if each.name != "self"]


def section(function: Callable[..., Any], title: str) -> str:
    """The text under a heading of a docstring, such as `Args:`."""
    found = re.search(rf"(?m)^{title}:\n((?: .*\n|\n)*)", (inspect.getdoc(function) or "") + "\n")
    return textwrap.dedent(found[1]).strip() if found else ""


def arguments(function: Callable[..., Any]) -> dict[str, str]:
    entries = re.findall(r"(?m)^\**(\w+): (.*(?:\n .*)*)", section(function, "Args"))
    return {name: " ".join(text.split()) for name, text in entries}


def summary(function: Callable[..., Any]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def function_blocks() -> Iterator[str]:
    yield "## Functions"
    yield "An argument that is not explained under its function means what it last meant above."
    explained: dict[str, str] = {}
    for group, members in groupby(public_functions(), key=lambda member: member[0]):
        yield f"### {group}"
        for _, name, function in members:
            yield f"**`{name}`**`{inspect.Signature(parameters(function))}`"
            yield summary(function)
            new = {each: text for each, text in arguments(function).items() if explained.get(each) != text}
            yield "\n".join(f"- `{each}`: {_as_text(text)}" for each, text in new.items())
            explained |= new
    yield "### Errors"
    errors = [value for name in kit.__all__ if inspect.isclass(value := getattr(kit, name))]
    yield "\n".join(f"- `kit.{error.__name__}`: {summary(error)}" for error in errors)


def commands() -> dict[str, Any]:
    return dict(sorted(typer.main.get_command(app).commands.items()))  # type: ignore[attr-defined]


def command_blocks() -> Iterator[str]:
    yield COMMANDS
    for name, command in commands().items():
        usage, options = [f"kit {name}"], []
        for option in (each for each in command.params if not getattr(each, "hidden", False)):
            if option.param_type_name == "argument":
                written = (option.metavar or option.name.upper()) + "..." * (option.nargs < 0)
                usage.append(written if option.required else f"[{written}]")
            else:
                options.append(option.opts[0])
        yield f"**`{' '.join(usage)}`**: {' '.join(command.help.split())} {_listed(options)}".rstrip()


def settings(shape: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting of kit.toml, as a dotted path, with its field."""
    for field in (shape or msgspec.inspect.type_info(Project)).fields:
        inner, name = field.type, path + field.encode_name
        if isinstance(getattr(inner, "value_type", None), msgspec.inspect.StructType):
            inner, name = inner.value_type, f"{name}.<name>"
        if isinstance(inner, msgspec.inspect.StructType):
            yield from settings(inner, f"{name}.")
        else:
            yield name, field


def page_of(setting: str) -> str | None:
    """The page that explains a setting, if the reference does not."""
    tables = [table for table in PAGES if f"{setting}.".startswith(f"{table}.")]
    return PAGES[max(tables, key=len)] if tables and setting not in SETTINGS else None


def setting_blocks() -> Iterator[str]:
    yield PROJECT
    tables: dict[str, dict[str, Any]] = {}
    for setting, field in settings():
        table = re.match(r"\w+(\.<name>)?", setting)[0]  # type: ignore[index]
        tables.setdefault(table, {})[setting] = field
    for table, fields in tables.items():
        yield f"### `[{table.split('.')[0]}]`"
        rows, elsewhere = [], dict[str, list[str]]()
        for setting, field in fields.items():
            name = setting.removeprefix(f"{table}.")
            if page := page_of(setting):
                elsewhere.setdefault(page, []).append(name.split(".")[0])
            else:
                rows.append(f"| `{name}` | {_default(field)} | {SETTINGS[setting]} |")
        if rows:
            yield "\n".join([f"| `[{table}]` | Default | Meaning |", "|---|---|---|", *rows])
        yield "\n".join(
            f"- {_listed(list(dict.fromkeys(names)))}: see [{page}]({page})."
            for page, names in elsewhere.items()
        )


def _default(field: Any) -> str:
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    return "" if value in (None, msgspec.NODEFAULT, {}, []) else f"`{json.dumps(value)}`"


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _as_text(text: str) -> str:
    """Escape what Markdown would take for markup, outside code."""
    return re.sub(r"(`.*?`)|[*<$]", lambda found: found[1] or f"\\{found[0]}", text)


def page() -> str:
    blocks = [OPENING, *function_blocks(), *command_blocks(), *setting_blocks(), CLOSING]
    return "\n\n".join(block for block in blocks if block) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
