"""A notebook's parameters: read from its parameters cell without running it, then checked and typed."""

import ast
import datetime
import json
import math
import re
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any

import msgspec

from kit.project.credentials import register_credentials
from kit.project.errors import ConfigError
from kit.project.secrets import MASK, Secret, scrub
from kit.values import times

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FROM_TEXT: dict[Any, Callable[[str], Any]] = {
    str: str,
    int: int,
    float: float,
    bool: lambda text: _TRUTH[text.lower()],
    Decimal: Decimal,
    Path: Path,
    datetime.date: datetime.date.fromisoformat,
    datetime.datetime: datetime.datetime.fromisoformat,
    datetime.time: datetime.time.fromisoformat,
    datetime.timedelta: lambda text: duration(text),
    NoneType: lambda text: {"": None, "none": None, "null": None}[text.lower()],
}
_TYPES = {kind.__name__: kind for kind in (*_FROM_TEXT, list, tuple, set, dict, Secret)} | {"secret": Secret}
_MAKER = re.compile(rf"(?:^|\.)({'|'.join(_TYPES)})(?:\.(?:today|now|utcnow|fromisoformat|strptime))?$")


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Any  # Any, where the cell does not tell
    default: Any  # msgspec.UNSET, unless it is a literal

    def typed(self, value: Any, stage: str) -> Any:
        if isinstance(value, Secret) or self.type is Secret:
            value = Secret(str.__str__(value) if isinstance(value, str) else str(value), self.name)
            if self.type in (Any, str, Secret, str | None):
                return value
            value = value.reveal()
        register_credentials({self.name: value})
        try:
            converted = _convert(value, self.type)
        except (ValueError, TypeError, LookupError, ArithmeticError, ConfigError):
            wanted = self.type.__name__ if isinstance(self.type, type) else str(self.type)
            raise ConfigError(
                f"{stage} declares {self.name} as {wanted}, and {value!r} is not one.",
                "No stage has run.",
                "Correct the value. Write a date as 2024-03-20, and a list or a dict as JSON.",
            ) from None
        register_credentials({self.name: converted})  # JSON text has become a dict
        return converted


def declared(cell_source: str) -> dict[str, Parameter]:
    found = {}
    for statement in _statements(cell_source):
        if not isinstance(statement, ast.Assign | ast.AnnAssign):
            continue
        annotation = getattr(statement, "annotation", None)
        for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
            pairs = [(target, statement.value)]
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = list(zip(target.elts, statement.value.elts, strict=False))
            for name, value in pairs:
                if isinstance(name, ast.Name):
                    kind = _annotated_type(annotation) or _default_type(value)
                    found[name.id] = Parameter(name.id, kind, _literal(value))
    return found


def declared_in(cell: Any) -> dict[str, Parameter]:
    tagged = cell.cell_type == "code" and "parameters" in cell.metadata.get("tags", [])
    return declared(cell.source) if tagged else {}


def override(cell_source: str, code: dict[str, str]) -> str:
    """A parameters cell in which what is computed from a parameter follows the run's value: wherever
    the cell goes on to use one, that value is assigned right after the default."""
    lines, used = cell_source.encode().splitlines(keepends=True), set[str]()
    for statement in reversed(_statements(cell_source)):
        if assigned := [name for name in declared(ast.unparse(statement)) if name in used and name in code]:
            row, column = (statement.end_lineno or 1) - 1, statement.end_col_offset
            added = "".join(f"; {name} = {code[name]}" for name in assigned).encode()
            lines[row] = lines[row][:column] + added + lines[row][column:]
        nodes = ast.walk(statement)
        used.update(
            node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        )
    return b"".join(lines).decode()


def _statements(cell_source: str) -> list[ast.stmt]:
    return ast.parse(re.sub(r"(?m)^[%!].*", "", cell_source)).body


def duration(value: str | float) -> datetime.timedelta:
    """A number of seconds may come as text here."""
    with suppress(ValueError):
        return datetime.timedelta(seconds=float(value))
    return times.duration(value)


def is_hidden(value: Any) -> bool:
    """Whether a value is a secret, or holds one."""
    return isinstance(value, Secret) or saved(value) != _plain(value)


def saved(value: Any) -> Any:
    """A value as JSON, without secrets."""
    if isinstance(value, Secret) or (type(value) is int and scrub(str(value)) == MASK):
        return MASK
    return scrub(_plain(value))


def as_code(value: Any) -> str:
    """An expression for a value. It binds no name, so it cannot shadow one of the notebook's."""
    match value:
        case Secret():
            module = "__import__('kit.project.secrets').project.secrets"
            return f"{module}.Secret({value.reveal()!r}, {str(value).strip('*')!r})"
        case float() if not math.isfinite(value):
            return f"float('{value}')"
        case None | bool() | int() | float() | str() | bytes():
            return repr(value)
        case datetime.date() | datetime.time():
            name = next(name for name in ("datetime", "date", "time") if isinstance(value, _TYPES[name]))
            return f"__import__('datetime').{name}.fromisoformat({value.isoformat()!r})"
        case datetime.timedelta():
            return f"__import__('datetime').timedelta({value.days}, {value.seconds}, {value.microseconds})"
        case Decimal():
            return f"__import__('decimal').{value!r}"
        case PurePath():
            return f"__import__('pathlib').Path({str(value)!r})"
        case dict():
            return "{" + ", ".join(f"{as_code(key)}: {as_code(item)}" for key, item in value.items()) + "}"
        case list():
            return f"[{', '.join(map(as_code, value))}]"
        case tuple() | set():
            return f"{'set' if isinstance(value, set) else 'tuple'}({as_code(list(value))})"
    raise _unfit(value)


def _plain(value: Any) -> Any:
    def other(item: Any) -> str:
        if isinstance(item, str | PurePath):
            return str.__str__(item) if isinstance(item, str) else str(item)
        raise _unfit(item)

    try:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=other))
    except (UnicodeError, TypeError):
        raise _unfit(value) from None


def _unfit(value: Any) -> ConfigError:
    return ConfigError(
        f"This {type(value).__name__} cannot be a parameter.",
        next_step="Pass Unicode text, a number, a date, a path, or a list or dict of them.",
    )


def _convert(value: Any, kind: Any) -> Any:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or type(value) is kind or value is None:
        return value
    if origin in (typing.Union, UnionType):
        if type(value) in members and not isinstance(value, str):
            return value
        for member in members:
            with suppress(ValueError, TypeError, LookupError, ArithmeticError):
                return _convert(value, member)
        raise ValueError(value)
    if origin is typing.Literal:
        return {str(member): member for member in members}[str(value)]
    if kind in _FROM_TEXT:
        # As text, 1.10 in kit.toml would arrive as "1.1".
        if isinstance(value, list | tuple | set | dict) or (kind is str and isinstance(value, float | bool)):
            raise TypeError(value)
        return _FROM_TEXT[kind](str(value))
    return msgspec.convert(json.loads(value) if isinstance(value, str) else value, kind)


def _annotated_type(annotation: ast.expr | None) -> Any:
    if annotation is None:
        return None
    text = annotation.value if isinstance(annotation, ast.Constant) else ast.unparse(annotation)
    without_modules = re.sub(r"""('[^']*'|"[^"]*")|\b[A-Za-z_]\w*\.""", r"\1", str(text))
    with suppress(NameError, TypeError, SyntaxError):  # a type of the notebook's own
        return eval(without_modules, {**vars(typing), **_TYPES, "__builtins__": {}})
    return None


def _default_type(default: ast.expr | None) -> Any:
    if (value := _literal(default)) not in (None, msgspec.UNSET):
        return type(value)
    match default:
        case ast.BinOp(op=ast.Div(), left=left):
            return float if _default_type(left) is int else _default_type(left)
        case ast.BinOp(left=left):
            return _default_type(left)
        case ast.Call(func=function) if made := _MAKER.search(ast.unparse(function)):
            return _TYPES[made[1]]
    return _TYPES.get(type(default).__name__.lower(), Any)  # a List, Dict, Tuple or Set node


def _literal(node: ast.expr | None) -> Any:
    with suppress(ValueError, TypeError):
        if node is not None:
            return ast.literal_eval(node)
    return msgspec.UNSET
