"""What a warehouse holds, and how that differs from what it should."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

from kit.engines import open_warehouse
from kit.engines.catalog import Catalog, side_table
from kit.project.config import load_project
from kit.values import types
from tests.proof.runs import STAGES

HELD = side_table("held", "raw.orders")


class BrokenPromise(AssertionError):
    pass


@dataclass
class Holdings:
    """For each stage: the rows, the column types and the cursor of each of its tables."""

    stages: dict
    untidy: list  # tables that are wider than they were published, and views that do not match their stage
    head: int

    @classmethod
    def read(cls, root):
        project = load_project(root)
        stages, untidy = {stage: {} for stage in STAGES}, []
        with closing(open_warehouse(project, project.target())) as warehouse, warehouse.hold():
            catalog = Catalog.read(warehouse)
            for name, entry in catalog.entries.items():
                if entry.kind == "stage" or (name.startswith("_kit.") and name != HELD):
                    continue
                # A view is read by its published definition. The warehouse's own may follow later.
                select = entry.definition if entry.kind == "view" else catalog.select(name)
                table = {
                    "rows": rows_of(warehouse, select, entry.shape),
                    "cursor": getattr(entry, "state", None),
                }
                stages[entry.owner][name] = table | {"types": {} if name == HELD else entry.shape}
                if catalog.is_untidy(name) or (
                    entry.kind == "view" and catalog.shapes.get(name, {}).keys() != entry.shape.keys()
                ):
                    untidy.append(name)
        return cls(stages, untidy, catalog.head)

    def rows(self):
        return {name: table["rows"] for tables in self.stages.values() for name, table in tables.items()}


def rows_of(warehouse, select, shape):
    names = (
        ("id", "rev") if "_kit_reason" in shape else [name for name in shape if not name.startswith("_kit_")]
    )
    found = warehouse.rows(f"SELECT {warehouse.dialect.names(names)} FROM ({select}) AS t")
    return bag(
        {name: json.loads(v) if shape[name] == types.JSON else v for name, v in zip(names, row, strict=True)}
        for row in found
    )


def bag(rows):
    """Rows in a form that ignores order, and counts copies."""
    return Counter(
        frozenset(
            (name, json.dumps(v, sort_keys=True) if isinstance(v, dict) else v) for name, v in row.items()
        )
        for row in rows
    )


def compare_with_model(holdings, model, when):
    found = holdings.rows()
    for table, wanted in model.items():
        rows = _without_checksums(found.get(HELD if table == "held" else table, Counter()))
        if rows != bag(wanted):
            raise BrokenPromise(f"{when}: {table} differs from the model: {_difference(rows, bag(wanted))}")


def compare_plan(plan, old, new, when):
    """A plan must count the rows that one model has and the other lacks."""
    found = {name: table["inserted"] + table["updated"] for name, table in plan["tables"].items()}
    wanted = {name: (bag(new[name]) - bag(old[name])).total() for name in new}
    if +Counter(found) != +Counter(wanted):
        raise BrokenPromise(f"{when}: the plan counts {found}, and the model {wanted}")


def fits_model(tables, model):
    """Whether a stage's tables have the model's rows."""
    return bool(tables) and all(
        _without_checksums(table["rows"]) == bag(model[name]) for name, table in tables.items()
    )


def _without_checksums(rows):
    return Counter(frozenset(pair for pair in row if pair[0] != "checksum") for row in rows.elements())


def day_of(stage, holdings, undisturbed, when):
    """The day whose undisturbed run left the stage just so; -1 where it has published nothing."""
    tables = holdings.stages[stage]
    days = [{}, *(day.stages[stage] for day in undisturbed)]
    if tables in days:
        return days.index(tables) - 1
    matches = {
        name: [n - 1 for n, day in enumerate(days) if day.get(name) == tables[name]] for name in tables
    }
    strays = [name for name in tables if not matches[name]]
    latest = days[max((day for found in matches.values() for day in found), default=len(days) - 2) + 1]
    details = "".join(
        f"\n{name}: {_difference(tables[name]['rows'], latest[name]['rows'])}"
        + "".join(
            f"; {part} {tables[name][part]}, not {latest[name][part]}"
            for part in ("types", "cursor")
            if tables[name][part] != latest[name][part]
        )
        for name in strays
    )
    raise BrokenPromise(
        f"{when}: {stage} is as no undisturbed run left it. Its tables fit the days {matches}.{details}"
    )


def _difference(rows, wanted):
    lost, extra = ([dict(sorted(row)) for row in some.elements()] for some in (wanted - rows, rows - wanted))
    return f"lost {lost}, extra {extra}"
