"""The report's catalog: the target's tables as they are now, whichever run is shown."""

from kit.gates.suite import Suite, load_suite
from kit.project.config import Project
from kit.project.errors import KitError
from kit.stages.connection import Connection
from kit.stages.describing import TableFacts, profile, survey


def read_catalog(project: Project, target: str) -> tuple[list[tuple[TableFacts, Suite | None]], str]:
    """Each table with its suite, and what to say if there is none. A report is most needed when things are
    broken, so no error here stops it."""
    found = []
    try:
        with Connection(project, project.target(target)) as connection:
            catalog = connection.catalog()
            for name, table in survey(catalog).items():
                suite = None
                try:
                    profile(catalog, table, with_nulls=False)
                    suite = load_suite(project, name, table.entry.references)
                except KitError as error:
                    table.notes.append(error.cause)
                found.append((table, suite))
    except KitError as error:
        return [], f"The target {target} could not be read: {error.cause}"
    return found, f"No table is published on {target}."
