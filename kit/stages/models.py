"""SQL models: a query under a header of comments, from a `.sql` file or a `%%kit` cell."""

import inspect
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kit.project.config import Project
from kit.project.errors import ConfigError, KitError, nearest
from kit.values.names import snake_case, table_name

if TYPE_CHECKING:
    from sqlglot import exp

METHODS = {"table": "write", "history": "history", "view": "view"}  # the stage's, for each kind
_HEADER = re.compile(r"(?:\s|--[^\n]*|/\*.*?\*/)*", re.DOTALL)
_SETTING = re.compile(r"--\s*([A-Za-z_]+)\s*:(?!//)\s*(.*)")
_OWN = ("table", "kind", "description", "params", "dialect")
# Any other setting goes to the stage's method. These need more than text.
_COLUMN_LISTS = ("key", "by", "track", "cluster_by")
_FLAGS = ("allow_empty", "deletes", "transient")
_KNOWN = (*_OWN, *_COLUMN_LISTS, *_FLAGS, "references", "mode", "at")
_JINJA = re.compile(r"\{\{\s*\w+[.(]|\{%-? ")
_MISREAD = re.compile(r"yes|no|on|off|[-+]?0[0-7]+|[1-9]\d*(:[0-5]?\d)+", re.IGNORECASE)  # by YAML
_REFERENCE = re.compile(r"(\w+)\s*->\s*(\w+\.\w+\.\w+)")


@dataclass
class Model:
    place: str  # its file, or its cell, for errors
    dialect: str
    query: str = ""  # with blank lines for the header, so that it keeps its line numbers
    table: str | None = None
    kind: str = "table"
    description: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)  # of each setting

    @cached_property
    def tree(self) -> "exp.Expr":
        from sqlglot.errors import ParseError, TokenError

        from kit.query.translate.parameters import spelt_for
        from kit.query.translate.parsing import parse

        try:
            if not (statements := parse(spelt_for(self.query, self.dialect), self.dialect)):
                raise ParseError("It has no query")
            return statements[0]
        except (ParseError, TokenError) as error:
            if jinja := _JINJA.search(self.query):
                raise self.error(
                    self.query.count("\n", 0, jinja.start()) + 1,
                    "A model is plain SQL, with no Jinja: a table is layer.table, and a variable is :name.",
                ) from None
            [first, *_] = getattr(error, "errors", None) or [{}]
            what = first.get("description") or str(error)
            what = re.sub(r" but got <Token.*", "", "Something is missing" if "<class" in what else what)
            near = f", near {first['highlight']!r}" if first.get("highlight") else ""
            raise self.error(first.get("line"), f"This is not {self.dialect} SQL: {what}{near}.") from None

    def reads(self, layers: list[str]) -> set[str]:
        from sqlglot import exp

        named = (table for table in self.tree.find_all(exp.Table) if table.db.lower() in layers)
        return {f"{table.db}.{table.name}".lower() for table in named}

    def reads_elsewhere(self, layers: list[str]) -> bool:
        """Whether it reads a file, a table function, or a table outside the layers."""
        from sqlglot import exp

        return any(
            table.db.lower() not in layers and (table.db or not table.name.isidentifier())
            for table in self.tree.find_all(exp.Table)
        )

    def parameters(self) -> list[str]:
        """Each `:name` in the query and the header."""
        from sqlglot import exp

        in_query = [found.name for found in self.tree.find_all(exp.Placeholder) if found.this]
        in_header = filter(None, map(_parameter_in, self.options.values()))
        return list(dict.fromkeys([*in_query, *in_header]))

    def expression(self, reader: Any, values: Mapping[str, Any]) -> Any:
        """The query as an Ibis table, from a stage or a connection."""
        bound = self._bound(values)
        with self.located():
            return reader.sql(self.query, self.dialect, params=bound)

    def draft(self, stage: Any, values: Mapping[str, Any]) -> None:
        """Draft the model's table in a stage."""
        bound, method = self._bound(values), getattr(stage, METHODS[self.kind])
        self._check_options(method)
        options = {name: bound.get(_parameter_in(value), value) for name, value in self.options.items()}
        with self.located():
            columns = method(self.table, stage._parse(self.query, self.dialect, bound), **options)
            # An empty text takes away a description that is no longer in the model.
            comments = self._comments()
            described = {name: comments.get(snake_case(name), "") for name in columns}
            stage.describe(self.table, self.description or "", **described)

    def error(self, line: int | None, cause: str, next_step: str = "") -> ConfigError:
        error = ConfigError(cause, next_step=next_step)
        self._locate(error, line)
        return error

    def _bound(self, values: Mapping[str, Any]) -> dict[str | None, Any]:
        known = {**self.defaults, **values}
        for name in self.parameters():
            if name not in known:
                raise self.error(
                    self.line_with(f":{name}"),
                    f"The parameter :{name} has no value.",
                    f"Give it a default in the header, as in `-- params: {name} = 1`.",
                )
        return {name: known[name] for name in self.parameters()}

    def _check_options(self, method: Any) -> None:
        _, _, *arguments = inspect.signature(method).parameters.values()
        valid = [argument.name for argument in arguments]
        for name in self.options.keys() - set(valid):
            raise self.error(
                self.lines[name],
                f"A {self.kind} has no setting {name!r}. {nearest(name, [*valid, *_OWN])}",
                "Correct the name. If the line is only a comment, start it with a capital letter.",
            )
        for argument in arguments:
            if argument.default is argument.empty and argument.name not in self.options:
                raise self.error(self.lines["kind"], f"A {self.kind} needs a line `-- {argument.name}: ...`.")

    def _comments(self) -> dict[str, str]:
        """Each output column's comment. One on a line of its own is a heading, and describes none."""
        from sqlglot import exp

        trailing = {text.strip() for text in re.findall(r"(?m)^[ \t]*(?!--)\S.*?--(.*)$", self.query)}
        ctes = {cte.alias.lower(): cte.this for cte in self.tree.find_all(exp.CTE)}
        found: dict[str, str] = {}
        selects: list[Any] = [self.tree] if trailing else []
        for select in selects:  # it grows, to follow `*` into the CTEs
            for column in select.selects:
                said = [text.strip() for node in column.walk() for text in node.comments or ()]
                if said := [text for text in said if text in trailing]:
                    found.setdefault(snake_case(column.output_name), said[-1])
            if select.is_star:
                sources = [table.name.lower() for table in select.find_all(exp.Table) if not table.db]
                selects += [ctes.pop(name) for name in sources if name in ctes]
        return found

    @contextmanager
    def located(self) -> Iterator[None]:
        """Engines give no line for a wrong name, so this takes the first line that has a name they quote."""
        try:
            yield
        except KitError as error:
            if bare := re.search(r"Table with name (\w+) does not exist", error.cause):
                error.cause = f"There is no table or CTE {bare[1]!r}. Name a table as layer.table."
            quoted = re.findall(r"""["']([\w.]+)["']|\b(\w+\.\w+)""", error.cause)
            names = ["".join(forms) for forms in quoted if "".join(forms) != self.table]
            self._locate(error, next(filter(None, map(self.line_with, names)), None))
            raise

    def line_with(self, name: str) -> int | None:
        word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.IGNORECASE)
        code = enumerate((line.partition("--")[0] for line in self.query.split("\n")), 1)
        in_query = (number for number, line in code if word.search(line))
        in_header = (self.lines[key] for key, value in self.options.items() if word.search(str(value)))
        return next(in_query, None) or next(in_header, None)

    def _locate(self, error: KitError, line: int | None) -> None:
        error.line = line or self.query.count("\n", 0, len(self.query) - len(self.query.lstrip())) + 1
        error.cause = f"{self.place}, line {error.line}: {error.cause}"


def read_model(project: Project, stage: str, file: Path) -> Model:
    """A `.sql` file. Its table is by default the stage's layer and the last part of its name."""
    place = project.relative(file)
    try:
        model = parse_model(project, file.read_text(encoding="utf-8-sig"), place)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{place} cannot be read: {error}", next_step="Save it as UTF-8 text.") from None
    layer, *_, name = stage.split("/")
    if not model.table and not re.fullmatch(r"\w+", name, re.ASCII):
        raise model.error(1, f"{name!r} is no name for a table.", "Rename the file, or add `-- table: ...`.")
    model.table = model.table or f"{layer}.{name}".lower()
    return model


def parse_cell(project: Project, body: str, place: str) -> Model:
    """What follows the line `%%kit`. In a `.py` notebook it may all be in comments, to stay valid Python."""
    if not re.search(r"(?m)^[^#\s]|^[ \t]+\S", body):
        body = re.sub(r"(?m)^# ?", "", body)
    return parse_model(project, f"\n{body}", place)


def parse_model(project: Project, text: str, place: str) -> Model:
    model, query = Model(place, project.settings.sql_dialect), _HEADER.sub("", text, count=1)
    header = text.removesuffix(query)
    for number, line in enumerate(_without_blocks(header).split("\n"), 1):
        setting = _SETTING.fullmatch(line.strip())
        # "-- TODO: ..." is a comment, but "-- Key: id" must not be taken for one.
        if setting and (setting[1].islower() or setting[1].lower() in _KNOWN):
            try:
                _set(model, setting[1].lower(), setting[2], project.layers)
            except ConfigError as error:
                raise model.error(number, error.cause, error.next_step) from None
            model.lines[setting[1].lower()] = number
    model.query = "\n" * header.count("\n") + query
    if not model.query.strip():
        raise model.error(1, "There is no query.", "Write a SELECT below the header.")
    return model


def _without_blocks(header: str) -> str:
    """The header with only the line breaks of each `/* ... */`."""
    return re.sub(r"(?s)(--[^\n]*)|/\*.*?\*/", lambda found: found[1] or "\n" * found[0].count("\n"), header)


def _set(model: Model, name: str, text: str, layers: list[str]) -> None:
    match name:
        case "description":
            model.description = f"{model.description or ''} {text}".strip()
        case "params":
            model.defaults |= _defaults(text)
        case "references":
            if not (reference := _REFERENCE.fullmatch(text)) or reference[1] in model.options.get(name, {}):
                raise ConfigError(
                    "Write one line for a column: `-- references: column -> layer.table.column`."
                )
            model.options.setdefault(name, {})[reference[1]] = reference[2]
        case _ if name in model.lines:
            raise ConfigError(f"The header sets {name} twice.")
        case "table":
            model.table = table_name(text, layers)
        case "kind" | "dialect":
            valid = list(METHODS) if name == "kind" else ["duckdb", "snowflake"]
            if text not in valid:
                raise ConfigError(f"There is no {name} {text!r}. {nearest(text, valid)}")
            setattr(model, name, text)
        case _ if name in _COLUMN_LISTS:
            model.options[name] = [column.strip(" '\"") for column in text.strip("[]").split(",")]
        case _ if name in _FLAGS:
            if text.lower() not in ("true", "false"):
                raise ConfigError(f"{name} is true or false, not {text!r}.")
            model.options[name] = text.lower() == "true"
        case _:
            model.options[name] = text.strip("'\"")


def _defaults(text: str) -> dict[str, Any]:
    """`rate = 1.25, region = "eu"` as in kit.toml, or `{rate: 1.25}` as in YAML and JSON."""
    mapping = text if text.startswith("{") else f"{{{text}}}"
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"params = {mapping}")["params"]
    import yaml

    with suppress(yaml.YAMLError):
        for token in yaml.scan(mapping):
            if isinstance(token, yaml.ScalarToken) and token.plain and _MISREAD.fullmatch(token.value):
                raise ConfigError(
                    f"YAML reads {token.value} as {yaml.safe_load(token.value)!r}.",
                    next_step="Put it in quotes if it is text, or write it as true, false or a plain number.",
                )
        if all(str(name).isidentifier() for name in yaml.safe_load(mapping)):
            return yaml.safe_load(mapping)
    raise ConfigError('Write the defaults as in `-- params: rate = 1.25, region = "eu", start = 2024-03-01`.')


def _parameter_in(setting: Any) -> str | None:
    return setting[1:] if isinstance(setting, str) and re.fullmatch(r":\w+", setting) else None
