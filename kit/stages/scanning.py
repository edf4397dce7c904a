"""Which tables a stage's file reads and writes, found without running it."""

import ast
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from pathlib import Path

from kit.project.config import Project
from kit.project.errors import ConfigError
from kit.stages.models import METHODS, Model, parse_cell, read_model

# For each method of a stage or a connection: the place and the name of the argument that names a table.
_WRITES = dict.fromkeys(("load", *METHODS.values()), (0, "table"))
_READS = dict.fromkeys(("table", "changes", "quarantined", "rejected"), (0, "name")) | {"send": (1, "table")}
_HARMLESS = ("publish", "check", "save_suite", "describe", "close", "name", "target", "project")
_OPENERS = ("stage", "connect")
_OPENS = re.compile(r"\bkit\.(stage|connect)\b|\bfrom kit import\b|\bimport kit as\b")
_MAGIC = re.compile(r"\s*%%kit\b(.*)\n?")


@dataclass
class Usage:
    is_model: bool = False  # a .sql file
    reads: set[str] = field(default_factory=set)  # besides those of `models`
    writes: set[str] = field(default_factory=set)
    looks: set[str] = field(default_factory=set)  # read through kit.connect, which sees published rows
    models: list[Model] = field(default_factory=list)  # its SQL: the file, %%kit cells, calls of stage.sql
    references: dict[str, dict[str, str]] = field(default_factory=dict)  # by the table that has them
    more_reads: bool = False  # it may read tables that it does not name plainly
    more_writes: bool = False
    error: ConfigError | None = None  # why it could not be read

    def may_write(self, table: str) -> bool:
        return self.more_writes or table in self.writes

    def add(self, model: Model) -> None:
        self.models.append(model)
        if model.table:
            self.writes.add(model.table)
            self.references[model.table] = model.options.get("references", {})


def scan(project: Project, stage: str, file: Path) -> Usage:
    """What cannot be read may use any table."""
    usage = Usage(is_model=file.suffix == ".sql")
    try:
        if usage.is_model:
            usage.add(read_model(project, stage, file))
        else:
            _scan_notebook(project, file, usage)
    except ConfigError as error:
        usage.error, usage.more_reads, usage.more_writes = error, True, True
    return usage


def kit_cell(source: str) -> tuple[str, str] | None:
    """The rest of the first line and the body of a `%%kit` cell."""
    found = _MAGIC.match(source)
    return (found[1], source[found.end() :]) if found else None


def project_modules(project: Project, file: Path) -> list[Path]:
    """The project's own modules that a stage's file imports or runs with `%run`, directly or not."""
    found = [] if file.suffix == ".sql" else [file]
    folders = [file.parent, project.root, project.root / "src"]
    for importer in found:  # it grows
        with suppress(ConfigError):
            nodes = [node for tree in _trees(project, importer) for node in ast.walk(tree)]
            folders += [folder for node in nodes for folder in _added_folders(project, importer, node)]
            for node in nodes:
                imported = _imported(node, importer, folders)
                found += [module for module in dict.fromkeys(imported) if module not in found]
    return found[1:]


def _added_folders(project: Project, importer: Path, node: ast.AST) -> Iterator[Path]:
    """The project's folders that a call such as `sys.path.append(root / "lib")` may mean."""
    match node:
        case ast.Call(ast.Attribute(ast.Attribute(ast.Name("sys"), "path")), [*_, added]):
            constants = [part for part in ast.walk(added) if isinstance(part, ast.Constant)]
            constants.sort(key=lambda part: (part.lineno, part.col_offset))
            names = [part.value for part in constants if isinstance(part.value, str)]
            for start in importer.parents:
                folder = Path(os.path.normpath(start.joinpath(*names)))
                if folder.is_relative_to(project.root):
                    yield folder


def _imported(node: ast.AST, importer: Path, folders: list[Path]) -> Iterator[Path]:
    match node:
        case ast.Import(aliases):
            names = [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level):
            names = [f"{module or ''}.{alias.name}" for alias in aliases]
            folders = list(importer.parents)[level - 1 : level] if level else folders
        case ast.Call(
            ast.Attribute(_, "import_module") | ast.Name("import_module"), [ast.Constant(str(name))]
        ):
            names = [name]
        case ast.Call(ast.Attribute(_, "run_line_magic"), [ast.Constant("run"), ast.Constant(str(line))]):
            names = []
            for word, folder, suffix in product(line.split(), folders, ("", ".py")):
                file = Path(os.path.normpath(folder / (word.strip("'\"") + suffix)))
                if file.suffix in (".py", ".ipynb") and file.is_file():
                    yield file
        case _:
            return
    for parts in (name.strip(".").split(".") for name in names):
        for length in range(1, len(parts) + 1) if parts[0] != "kit" else ():
            stems = [folder.joinpath(*parts[:length]) for folder in folders]
            files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
            yield from filter(Path.is_file, files)


def _cells(file: Path) -> dict[int | None, str]:
    """The code of each cell, by its number. A Python file that has no `%%kit` cell is read as a whole."""
    try:
        changed = file.stat()
        return _read_cells(file, changed.st_mtime_ns, changed.st_size)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ConfigError(
            f"{file} cannot be read: {type(error).__name__}: {str(error)[:200]}",
            next_step="Open the notebook and correct it.",
        ) from None


@lru_cache(maxsize=64)
def _read_cells(file: Path, *version: int) -> dict[int | None, str]:
    text = file.read_text(encoding="utf-8-sig")
    if file.suffix == ".py" and not re.search(r"(?m)^(# ?)?%(?!%\s|%$)%?\w", text):
        return {None: text}
    if file.suffix == ".py":  # it has magics, which jupytext keeps in comments
        import jupytext

        cells = jupytext.reads(text, fmt="py").cells
    else:
        cells = json.loads(text)["cells"]
    return {n: "".join(cell["source"]) for n, cell in enumerate(cells, 1) if cell["cell_type"] == "code"}


def _place(project: Project, file: Path, cell: int | None) -> str:
    return project.relative(file) + (f", cell {cell}" if cell else "")


def _trees(project: Project, file: Path) -> Iterator[ast.Module]:
    for number, source in _cells(file).items():
        if not kit_cell(source):
            try:
                yield python_tree(source)
            except SyntaxError as error:
                where = f"{_place(project, file, number)}, line {error.lineno}"
                raise ConfigError(f"{where}: This is not Python: {error.msg}.") from None


@lru_cache(maxsize=256)
def python_tree(source: str) -> ast.Module:
    """A cell's syntax tree, in which each magic is a call of a method of `get_ipython()`."""
    with suppress(SyntaxError):
        return ast.parse(source)
    from IPython.core.inputtransformer2 import TransformerManager

    return ast.parse(TransformerManager().transform_cell(source))


def _scan_notebook(project: Project, file: Path, usage: Usage) -> None:
    for number, source in _cells(file).items():
        if cell := kit_cell(source):
            usage.add(parse_cell(project, cell[1], _place(project, file, number)))
    code = ast.Module([statement for tree in _trees(project, file) for statement in tree.body], [])
    _Scanner(project, project.relative(file), code, _has_parameters(file), usage).scan()
    if any(_OPENS.search(module.read_text("utf-8", "replace")) for module in project_modules(project, file)):
        usage.more_reads = usage.more_writes = True
    if not any("kit.stage(" in source for source in _cells(file).values()):
        usage.more_writes = True  # an installed package opens the stage for it


def _has_parameters(file: Path) -> bool:
    """Whether a run may change the notebook's variables."""
    return b'"parameters"' in file.read_bytes().replace(b"'", b'"')


class _Scanner:
    """Follows each use of a stage or a connection. One that is no plain call of a method may do anything."""

    def __init__(
        self, project: Project, place: str, code: ast.Module, parameters: bool, usage: Usage
    ) -> None:
        self.project, self.place, self.usage = project, place, usage
        self.nodes = list(ast.walk(code))
        self.parent = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.constants = {} if parameters else self._constants(code)

    def scan(self) -> None:
        handles: dict[str, str] = {}  # each variable that holds a stage or a connection, and which
        for node in self.nodes:
            match node:
                case ast.Attribute(ast.Name("kit"), opener) if opener in _OPENERS:
                    call = self.parent[node]
                    match self.parent.get(call):
                        case ast.Assign([ast.Name(name)]) | ast.withitem(_, ast.Name(name)) if _calls(
                            call, node
                        ):
                            handles[name] = opener
                        case _:
                            self._use(call if _calls(call, node) else node, opener)
        for node in self.nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in handles:
                self._use(node, handles[node.id])
            elif _hides_code(node, [*handles, "kit"]):
                self.usage.more_reads = self.usage.more_writes = True

    def _use(self, handle: ast.AST, opener: str) -> None:
        usage, parent = self.usage, self.parent[handle]
        method, call = getattr(parent, "attr", None), self.parent.get(parent)
        if isinstance(parent, ast.Expr) or method in _HARMLESS:
            return
        if (
            not isinstance(call, ast.Call)
            or call.func is not parent
            or method not in (*_WRITES, *_READS, "sql")
        ):
            usage.more_reads = True
            usage.more_writes |= opener == "stage"
        elif method == "sql":
            self._query(call, opener)
        elif (table := self._text(call, *(_WRITES | _READS)[method])) is None:
            usage.more_writes |= method in _WRITES
            usage.more_reads |= method in _READS
        elif method in _WRITES:
            usage.writes.add(table.lower())
            with suppress(ValueError, StopIteration):
                given = next(keyword.value for keyword in call.keywords if keyword.arg == "references")
                usage.references[table.lower()] = ast.literal_eval(given)
        else:
            (usage.reads if opener == "stage" else usage.looks).add(table.lower())

    def _query(self, call: ast.Call, opener: str) -> None:
        query, dialect = self._text(call, 0, "query"), self._text(call, 1, "dialect")
        if query is None or opener != "stage":
            self.usage.more_reads = True
        else:
            dialect = dialect or self.project.settings.sql_dialect
            self.usage.add(Model(f"{self.place}, a query of stage.sql", dialect, query))

    def _text(self, call: ast.Call, place: int, name: str) -> str | None:
        by_name = [keyword.value for keyword in call.keywords if keyword.arg == name]
        match call.args[place : place + 1] or by_name:
            case [ast.Constant(str(text))]:
                return text
            case [ast.Name(variable)]:
                return self.constants.get(variable)
        return None

    def _constants(self, code: ast.Module) -> dict[str, str]:
        """The variables that are given text once, and nothing else."""
        bound = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in self.nodes
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )
        found = {}
        for statement in code.body:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Constant(str(text))) if bound[name] == 1:
                    found[name] = text
        return found


def _calls(call: ast.AST, function: ast.AST) -> bool:
    return isinstance(call, ast.Call) and call.func is function


def _hides_code(node: ast.AST, handles: list[str]) -> bool:
    """Whether a stage could be used here under another name, or from code that is held as text."""
    match node:
        case ast.ImportFrom("kit", names):
            return any(alias.name in (*_OPENERS, "*") for alias in names)
        case ast.alias("kit", asname):
            return asname is not None
        case ast.Name("exec" | "eval" | "globals" | "locals"):
            return True
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython"))), arguments):
            return bool(
                re.search(rf"^'run'|\b({'|'.join(handles)})\.", " ".join(map(ast.unparse, arguments)))
            )
    return False
