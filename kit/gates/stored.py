"""What `kit check` does: validate every suite, then gate the tables that are stored."""

from collections.abc import Callable, Sequence

from kit.engines.catalog import Catalog
from kit.gates.judging import judge
from kit.gates.strays import refuse_stray_suites, refuse_suite_for_view, suite_files
from kit.gates.subject import Subject
from kit.gates.suite import Suite, load_suite
from kit.gates.verdict import Verdict
from kit.project.config import Project
from kit.project.errors import ConfigError, GateError, WarehouseError, nearest
from kit.values.names import table_name


def valid_suites(project: Project) -> dict[str, Suite | None]:
    """Every suite by its table. One error names all that are not valid."""
    suites, errors = {}, []
    for table in filter(None, suite_files(project).values()):
        try:
            suites[table] = load_suite(project, table)
        except GateError as error:
            errors.append(error.cause)
    if errors:
        raise GateError("\n".join(errors), next_step="Correct each file, and check again.")
    return suites


def judge_stored(
    catalog: Catalog, subject_of: Callable[[str], Subject], chosen: Sequence[str]
) -> list[Verdict]:
    """The verdict on each chosen table that is stored, or on all."""
    project, stored, verdicts = catalog.warehouse.project, catalog.tables(), []
    refuse_stray_suites(project, set(stored), None)
    for table in [table_name(table, project.layers) for table in chosen] or sorted(stored):
        suite = load_suite(project, table)
        if table not in stored:
            if not suite:
                raise ConfigError(f"There is no table {table}. {nearest(table, stored)}")
        elif stored[table].kind == "view":
            refuse_suite_for_view(project, table)
            try:
                catalog.warehouse.describe(subject_of(table).select)
            except WarehouseError as error:
                mend = f"Mend and run {stored[table].owner}."
                raise GateError(f"The view {table} cannot be read. {error.cause}", next_step=mend) from None
        else:
            verdicts.append(judge(catalog.warehouse, subject_of(table), suite))
    return verdicts
