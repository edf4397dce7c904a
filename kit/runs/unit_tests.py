"""Running one stage on fixtures, in this process."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from kit.project.config import Project, Target, using
from kit.project.context import RunContext, running
from kit.project.errors import ConfigError, KitError, nearest
from kit.project.system import share_project_code
from kit.runs.discovery import layer_of
from kit.runs.graph import read_graph
from kit.runs.scratch import Scratch
from kit.runs.tasks import Task, prepare, refuse_undeclared
from kit.stages import stage as open_stage
from kit.stages.connection import Connection
from kit.stages.magic import publish_model, run_cell
from kit.stages.models import Model
from kit.stages.scanning import kit_cell, python_tree
from kit.values.names import PREFIX, table_name


def run_on_fixtures(
    project: Project, stage: str, given: dict[str, Any], params: dict[str, Any], gates: bool
) -> dict[str, Any]:
    graph = read_graph(project)
    if stage not in graph:
        raise ConfigError(f"There is no stage {stage!r}. {nearest(stage, graph)}")
    if error := graph[stage].usage.error:
        raise error
    target = _default_target(project)
    [task] = prepare(project, target, [graph[stage]], params).values()
    task.refuse_missing()
    refuse_undeclared(params, [task], f"{stage} does not declare")
    scratch = Scratch(project, target)
    given = {table_name(table, project.layers): rows for table, rows in given.items()}
    columns = _put_fixtures(scratch, given, _stored_shapes(project, target), task)
    if gates:
        _copy_suites(project, scratch, task)
    context = scratch.context(stage, task.open_values(), gates)
    if task.node.is_model:
        model = _with_null_columns(task.node.usage.models[0], columns)
        publish_model(scratch.project, context, model, task.values)
    else:
        _run_notebook(scratch.project, context, task, columns)
    outcome = context.read_outcome()
    if not outcome.published:
        raise ConfigError(f"Every cell of {stage} ran, but the notebook did not end in stage.publish().")
    tables = {name: scratch.connection.table(name) for name in outcome.tables}
    return {name: t.select([c for c in t.columns if not c.startswith(PREFIX)]) for name, t in tables.items()}


def _default_target(project: Project) -> Target:
    with suppress(ConfigError):
        return project.target()
    target = Target(engine="duckdb")
    target.__dict__["name"] = "scratch"
    return target


def _put_fixtures(
    scratch: Scratch, given: dict[str, Any], stored: dict[str, dict[str, str]], task: Task
) -> dict[str, set[str]]:
    """Publish each fixture, with the further columns that a local target knows. Gives each one's columns."""
    import ibis

    found = {}
    for table, rows in given.items():
        owner = task.node.name if table in task.node.usage.writes else f"{layer_of(table)}/_fixtures"
        with using(scratch.project), running(scratch.context(owner)):
            stage = open_stage()
            types = {c: type_ for c, type_ in stored.get(table, {}).items() if not c.startswith(PREFIX)}
            if isinstance(rows, list) and not rows:
                # A table needs a column.
                drafted = stage.load(table, rows, types=types or {"empty": "int64"}, allow_empty=True)
            else:
                drafted = stage.write(table, rows, allow_empty=True)
            if absent := {c: ibis.null(type_) for c, type_ in types.items() if c not in drafted.columns}:
                drafted = stage.write(table, drafted.mutate(**absent), allow_empty=True)
            found[table] = set(drafted.columns)
            stage.publish()
        scratch.context(owner).file(".outcome.json").unlink()
    return found


def _stored_shapes(project: Project, target: Target) -> dict[str, dict[str, str]]:
    if target.is_file:
        with suppress(KitError), Connection(project, target) as connection:
            return {name: entry.shape for name, entry in connection.catalog().tables().items()}
    return {}


def _copy_suites(project: Project, scratch: Scratch, task: Task) -> None:
    """Only its own: a suite of a table that the scratch lacks would look misspelt."""
    suites = [f for f in project.suites.glob("*/*.json") if f.parent.name == layer_of(task.node.name)]
    own = [file for file in suites if task.node.usage.may_write(f"{file.parent.name}.{file.stem}")]
    for file in (*own, *project.suites.glob("*.py")):
        copy = scratch.project.suites / file.relative_to(project.suites)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _with_null_columns(model: Model, columns: dict[str, set[str]]) -> Model:
    """The model, with each fixture given the columns that the query wants of it. They are added in the
    query, since only there can a null have whichever type its use needs."""
    absent: dict[str, list[str]] = defaultdict(list)
    for scope in traverse_scope(model.tree):
        aliases = {field.alias.lower(): field for field in scope.expression.expressions if field.alias}
        for column in (column for column in scope.columns if not column.is_star):
            name, tables = column.name.lower(), list(_origins(scope, column))
            is_alias = (
                not column.table and name in aliases and column.find_ancestor(exp.Alias) is not aliases[name]
            )
            lacking = all(t in columns and name not in {*columns[t], *absent[t]} for t in tables)
            if tables and lacking and not is_alias:
                absent[tables[0]].append(name)  # type: ignore[index]
    query = model.query
    tables_read = [table for table in model.tree.find_all(exp.Table) if absent.get(_name(table))]
    for table in sorted(tables_read, key=lambda table: -table.this.meta["end"]):
        start, end = table.args["db"].meta["start"], table.this.meta["end"] + 1
        nulls = ", ".join(f"NULL AS {exp.to_identifier(name).sql()}" for name in absent[_name(table)])
        alias = "" if table.alias else f" AS {table.this.sql()}"
        query = f"{query[:start]}(SELECT *, {nulls} FROM {query[start:end]}){alias}{query[end:]}"
    return replace(model, query=query)


def _origins(scope: Scope, column: exp.Column, qualifier: str | None = None) -> Iterator[str | None]:
    """The tables that a column may come from, through any `*`. None stands for a query that names it."""
    qualifier = column.table.lower() if qualifier is None else qualifier
    for alias, (_, source) in scope.selected_sources.items():
        if qualifier not in ("", alias.lower()):
            continue
        if isinstance(source, exp.Table):
            yield _name(source)
        elif not isinstance(source.expression, exp.Select) or column.name in source.expression.named_selects:
            yield None
        else:
            for star in (field for field in source.expression.selects if field.is_star):
                yield from _origins(source, column, star.text("table").lower())


def _name(table: exp.Table) -> str:
    return f"{table.db}.{table.name}".lower()


def _run_notebook(project: Project, context: RunContext, task: Task, columns: dict[str, set[str]]) -> None:
    """Cell by cell, with no kernel. Magics other than `%%kit` need one."""
    from kit.runs.notebooks.files import parameterize

    notebook, handover = parameterize(task.notebook, task.values)
    variables: dict[str, Any] = {"__name__": "__main__", "display": lambda *shown, **options: None}
    variables["get_ipython"] = _Shell
    with using(project), running(context), chdir(project.root), _importing(project, task.node.file.parent):
        exec(handover, variables)
        for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
            if magic := kit_cell(cell.source):
                run_cell(*magic, variables, adapt=partial(_with_null_columns, columns=columns))
            else:
                place = f"<{task.node.name}, cell {cell.metadata.get('kit_cell', '+')}>"
                exec(compile(python_tree(cell.source), place, "exec"), variables)


class _Shell:
    """What a magic calls. Those that only set up a session are passed over."""

    def run_line_magic(self, name: str, *arguments: str) -> None:
        if name not in ("matplotlib", "load_ext", "autoreload", "config"):
            raise ConfigError(f"kit.testing has no kernel, so it cannot run the magic {name!r}.")

    run_cell_magic = system = run_line_magic


@contextmanager
def _importing(project: Project, folder: Path) -> Iterator[None]:
    """The modules beside a notebook are its own: another folder may have some of the same names."""
    share_project_code(project.root, beside=str(folder))
    before = set(sys.modules)
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(folder):
                del sys.modules[name]
