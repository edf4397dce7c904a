"""Taking personal values out of what a gate found."""

import re

from kit.display.blocks import Grid
from kit.gates.dependencies import tables_of
from kit.gates.subject import Subject
from kit.gates.suite import Expectation
from kit.gates.verdict import ExpectationResult, Verdict
from kit.project.secrets import MASK
from kit.query.personal import HIDDEN, Marks
from kit.values.names import REASON

# What these types observe is a count, a name or a type, and never a value.
_COUNTS = re.compile("_count_|proportion|_type|expect_table_|unexpected_rows")


def mask_verdict(verdict: Verdict, subject: Subject, marks: Marks) -> None:
    if subject.columns:  # else no record has come yet
        marks.refuse_unknown(subject.table, subject.columns)
    verdict.held = _masked(verdict.held, subject, marks)
    for entry in verdict.judged:
        finding, project = entry.finding, marks.catalog.warehouse.project
        named = [name.strip('"').lower() for name in _columns(entry)]
        readable = {subject.table, *tables_of(project, subject.table, entry.expectation)}
        if finding.error and "\n" in finding.error and marks.touches(readable):
            finding.error = f"{finding.error.splitlines()[0]}\n{HIDDEN}"
        finding.sample = _masked(finding.sample, subject, marks)
        if not (marks.hidden(subject.table, named) if named else marks.touches(readable)):
            continue
        if finding.sample and not (named or entry.built_in):  # a query may give any value any name
            finding.sample = Grid(finding.sample.header, [[MASK] * len(row) for row in finding.sample.rows])
        for name, value in finding.result.items():
            if (
                name.endswith(("_count", "_percent", "_percent_total", "_percent_nonmissing"))
                or value is None
            ):
                continue
            if name.startswith("partial_"):
                finding.result[name] = [MASK] * len(value) if name.endswith("_list") else []
            elif name == "details" and "expect_table_" not in entry.expectation.type:
                finding.result[name] = {}
            elif not _COUNTS.search(entry.expectation.type):
                finding.result[name] = MASK


def _columns(entry: ExpectationResult) -> list[str]:
    """With its parameters and a custom type's defaults filled in."""
    return Expectation(entry.expectation.type, entry.kwargs).columns


def _masked(sample: Grid | None, subject: Subject, marks: Marks) -> Grid | None:
    if sample is None:
        return None
    names = [name.strip('"').lower() for name in sample.header]
    # Its other columns hold the kit's own words and counts.
    names = [name if name in subject.columns else REASON for name in names]
    return Grid(sample.header, marks.mask_rows(subject.table, names, sample.rows))
