"""A user's function as data: its syntax tree and the values that it reads from outside."""

import ast
import dis
import linecache
import os
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_KIT = f"{Path(__file__).parents[2]}{os.sep}"
_INSTALLED = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), _KIT, "<frozen")


def is_installed(filename: str | None) -> bool:
    """Whether a file is Python's or a library's. Upgrading those must not look like an edit."""
    return filename is None or filename.startswith(_INSTALLED)


def syntax_of(function: FunctionType) -> Any:
    """The same whatever the layout, the comments, the docstring, and the names of it and its arguments."""
    code = function.__code__
    node = _node(code, "".join(linecache.getlines(code.co_filename, function.__globals__)))
    if node is None:  # typed at a bare prompt, or made by exec
        return [
            [one.co_code.hex(), one.co_names, [c for c in one.co_consts if not isinstance(c, CodeType)]]
            for one in _nested(code)
        ]
    if isinstance(node, ast.Lambda):
        body: list[ast.stmt] = [ast.Return(node.body)]
    else:
        body = node.body[ast.get_docstring(node) is not None :]
    tree, arguments = ast.Module(body, []), code.co_varnames[: code.co_argcount]
    for name in ast.walk(tree):
        if isinstance(name, ast.Name) and name.id in arguments:
            name.id = f"_{arguments.index(name.id)}"
    return ast.unparse(tree)


def captured_by(function: FunctionType) -> dict[str, Any]:
    """Its defaults, its closure, the globals that it reads, and what it takes from the user's modules."""
    code = function.__code__
    steps = [step for one in _nested(code) for step in dis.get_instructions(one)]
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: value for name, value in function.__globals__.items() if name in read}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    defaults = zip(
        code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
    )
    found |= dict(defaults) | (function.__kwdefaults__ or {})
    attributes = {name for one in _nested(code) for name in one.co_names}
    for name, module in list(found.items()):
        if isinstance(module, ModuleType) and not is_installed(getattr(module, "__file__", None)):
            found[name] = {key: value for key, value in vars(module).items() if key in attributes}
    return found


def released_form(code: CodeType) -> list[str]:
    """How the first release stored a function: its names, constants and comparisons."""
    words = set(code.co_names) | set(code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            words.update(released_form(constant))
        elif constant is not None:
            words.update(map(repr, constant) if isinstance(constant, frozenset) else [repr(constant)])
    for step in dis.get_instructions(code):
        if step.opname == "COMPARE_OP":
            words.add(step.argval)
        elif step.opname in ("CONTAINS_OP", "IS_OP", "UNARY_NOT"):
            words.add(f"{step.opname}:{step.arg}")
    return sorted(words)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _node(code: CodeType, source: str) -> ast.Lambda | ast.FunctionDef | None:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return None
    # A line may hold several lambdas: take the innermost one whose body spans all of the instructions.
    spans: list[Any] = [span for span in code.co_positions() if span[3]]
    found: ast.Lambda | ast.FunctionDef | None = None
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if code.co_firstlineno == min([node.lineno, *(one.lineno for one in node.decorator_list)]):
                return node
        elif isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == (
            "<lambda>",
            node.lineno,
        ):
            body = node.body
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            if all(start <= (top, left) and (bottom, right) <= end for top, bottom, left, right in spans):
                found = node
    return found
