"""From what the stages did in the overlay to a review. Rows are compared inside the warehouse."""

import re
from typing import Any

from kit.admin.plan.review import Plan, StagePlan, TablePlan
from kit.admin.plan.selection import Selection, has_effect
from kit.engines.base import Shape, physical
from kit.engines.catalog import Catalog, own_columns
from kit.engines.overlay import Overlay
from kit.gates.stored import judge_stored
from kit.gates.suite import suite_file
from kit.gates.verdict import result_status
from kit.project.context import TableReceipt, command
from kit.project.errors import NotPlannedError, WarehouseError
from kit.query.personal import Marks
from kit.runs.records import Failure, Run, StageRun
from kit.runs.summary import safe_error
from kit.stages.connection import Connection
from kit.store.delta import unkeyed_delta
from kit.store.keys import equal
from kit.values import types
from kit.values.names import COMMIT

SAMPLE = 5
# These errors are about code, and quote no row.
_ABOUT_CODE = re.compile(
    r"(Name|Attribute|Syntax|Import|ModuleNotFound|Ibis\w*|Integrity|Relation)Error"
    r"|ConfigError.*(\.sql\b|no table|no column|belongs to the stage|no stage writes|not upstream)"
    r"|WarehouseError.*((Binder|Catalog|Parser) Error|SQL compilation error)"
)


def review_stages(
    connection: Connection, selection: Selection, record: Run, last: dict[str, Any], rows: bool
) -> Plan:
    """`last` has the results of the checks that ran after the last stage."""
    before, after, plan = selection.catalog, connection.catalog(), Plan(record.target)
    marks = Marks(after, past=True)
    results, receipts = dict[str, Any](), dict[str, TableReceipt]()
    for name in selection.tasks:
        stage, reason = record.stages.get(name), selection.reasons.get(name, "")
        if stage and stage.status != "reused":
            # The kit masks its own errors, but cannot tell what a notebook's quote.
            is_masked = not stage.error or stage.error.cause or not marks.touches(selection.used_by(stage))
            plan.stages[name] = _stage_plan(stage, reason, rows, bool(is_masked))
            results |= stage.outcome.gates
            receipts |= stage.committed()
        elif reason and not selection.may_run(name):
            # A source's new suite can still be tried on the rows that are stored.
            differing = selection.differing.get(name, set())
            if suites := [table for table in selection.owned[name] if suite_file(table) in differing]:
                results |= judge_stored(connection, suites).results
            allow = f"It may fetch a source. To allow that: {command('plan', name, target=record.target)}"
            only_suites = suites and len(suites) == len(differing)
            plan.stages[name] = (
                StagePlan("checked", reason) if only_suites else StagePlan("not planned", reason, allow)
            )
    _follow_unplanned(plan, selection, after)
    for table in after.tables():
        redefined = after.view(table) and after.changed_since(table, before.head)
        receipt = receipts.get(table, TableReceipt())
        if redefined or has_effect(receipt) or table not in before.entries:
            found = Comparison(before, after, table).result(receipt, rows)
            plan.tables |= {table: found} if found.differs else {}
    for table, result in (*results.items(), *last.items()):
        if plan.gates.get(table, "passed") == "passed" or result["meta"]["blocks"]:
            plan.gates[table] = result_status(result)
        for check in (check["meta"] for check in result["results"] if not check["success"]):
            plan.checks.append((table, check["blocks"], check["summary"]))
    for table, found in plan.tables.items():
        found.gate = plan.gates.get(table)
    plan.abandoned = sorted(selection.abandoned)
    return plan


def _follow_unplanned(plan: Plan, selection: Selection, after: Catalog) -> None:
    """What fails or waits only for want of a stage that was not planned is not known to fail."""
    for name, stage in plan.stages.items():
        node = selection.tasks[name].node
        upstream = {other: plan.stages[other].status for other in node.upstream if other in plan.stages}
        unplanned = [selection.tasks[o].node for o, status in upstream.items() if status == "not planned"]
        for table in sorted(node.usage.reads - after.shapes.keys()) if stage.status == "fails" else ():
            if makers := [other.name for other in unplanned if other.usage.may_write(table)]:
                stage.status, stage.error = (
                    "not planned",
                    f"It reads {table}, which {makers[0]} has yet to make.",
                )
        if stage.status == "skipped":
            stage.reason = stage.reason or "it comes after a stage that did not finish"
            stage.status = "skipped" if "fails" in upstream.values() else "not planned"


def _stage_plan(stage: StageRun, reason: str, rows: bool, is_masked: bool) -> StagePlan:
    if not (error := stage.error):
        return StagePlan("runs" if stage.finished else "skipped", reason)
    if error.type == NotPlannedError.__name__:
        return StagePlan("not planned", reason, error.cause)
    if (
        error.type == "GateError"
        and not rows
        and any(r["meta"]["blocks"] for r in stage.outcome.gates.values())
    ):
        return StagePlan("fails", reason)  # the plan lists its checks
    return StagePlan("fails", reason, _error_text(error, rows, is_masked))


def _error_text(error: Failure, rows: bool, is_masked: bool) -> str:
    full = f"{error.type}: {(error.cause or error.message)[:2000]}"
    where = f"In cell {error.cell}: " if error.cell else ""
    if (rows and is_masked) or _ABOUT_CODE.match(full):
        return where + full
    why = (
        " Its text may hold row values: --rows shows it."
        if is_masked
        else " Its text may hold personal values."
    )
    return where + safe_error(error) + ("" if error.summary else why)


class Comparison:
    """One table, in the target and in the overlay."""

    def __init__(self, before: Catalog, after: Catalog, table: str) -> None:
        assert isinstance(after.warehouse, Overlay)
        self.before, self.after, self.table = before, after, table
        self.warehouse, self.sql = after.warehouse, after.warehouse.dialect
        self.entry, self.stored = after.entry(table), before.tables().get(table)
        self.new = physical(own_columns(self.entry.shape))
        self.old = physical(own_columns(self.stored.shape)) if self.stored else {}
        # A retyped column is compared as text.
        self.common = {c: t if t == self.old[c] else types.TEXT for c, t in self.new.items() if c in self.old}

    def result(self, receipt: TableReceipt, rows: bool) -> TablePlan:
        old, new, is_view = self.old, self.new, self.entry.kind == "view"
        found = TablePlan(
            kind=self.entry.kind,
            new=self.stored is None,
            inserted=receipt.inserted,
            updated=receipt.updated,
            deleted=receipt.deleted,
            rows=getattr(self.entry, "rows", None),
            added={name: type_ for name, type_ in new.items() if name not in old},
            dropped=[name for name in old if name not in new],
            retyped={name: (old[name], new[name]) for name in self.common if old[name] != new[name]},
        )
        key = self.entry.key
        try:
            if self.stored and key and key == self.stored.key:
                found.columns = self._by_key(key) if found.updated else {}
            elif self.stored and self.common and (is_view or (found.inserted and found.deleted)):
                inserted, deleted, found.columns = self._without_key()
                found.inserted, found.deleted = (
                    (inserted, deleted) if is_view else (found.inserted, found.deleted)
                )
            found.sample = self._sample() if rows and found.differs and (self.common or found.new) else []
        except WarehouseError:
            if not is_view:  # one whose table lost a column is reported by its stage
                raise
        return found

    def _rows(self, catalog: Catalog, shape: Shape) -> str:
        name, has = self.sql.table(self.table), physical(catalog.entries[self.table].shape)
        source = f"{name} AS v" if catalog.view(self.table) else f"({catalog.select(self.table)}) AS t"
        select = self.sql.project(source, has | {COMMIT: types.INTEGER}, shape)
        return f"({self.warehouse.in_target(select) if catalog is self.before else select})"

    def _by_key(self, key: tuple[str, ...]) -> dict[str, int]:
        """How many of the updated rows differ in each column."""
        sql, shape = (
            self.sql,
            self.common | {name: self.entry.shape[name] for name in key if name not in self.common},
        )
        counts = ", ".join(
            f"SUM(CASE WHEN {sql.same(f'o.{sql.name(c)}', f'n.{sql.name(c)}', t)} THEN 0 ELSE 1 END)"
            for c, t in self.common.items()
        )
        [found] = self.warehouse.rows(
            f"SELECT {counts} FROM {self._rows(self.after, shape | {COMMIT: types.INTEGER})} AS n "
            f"JOIN {self._rows(self.before, shape)} AS o ON {equal(sql, key, 'n', 'o')} "
            f"WHERE n.{sql.name(COMMIT)} > {self.before.head}"
        )
        return {name: int(count) for name, count in zip(self.common, found, strict=True) if count}

    def _delta(self) -> str:
        new, old = (self._rows(catalog, self.common) for catalog in (self.after, self.before))
        return unkeyed_delta(self.sql, new, old, self.common)

    def _without_key(self) -> tuple[int, int, dict[str, int]]:
        """The rows that came and went. Nothing pairs them, so each column's values are compared as a bag."""
        delta = self.warehouse.materialize(self._delta())
        surpluses = [f"SELECT kit_new - kit_old AS n FROM {delta}"] + [
            f"SELECT SUM(kit_new - kit_old) AS n FROM {delta} GROUP BY {self.sql.name(name)}"
            for name in self.common
        ]
        sums = "SELECT COALESCE(SUM(GREATEST(n, 0)), 0), COALESCE(SUM(GREATEST(-n, 0)), 0)"
        [(came, went)], *columns = self.warehouse.rows_of_each(
            [f"{sums} FROM ({one}) AS s" for one in surpluses]
        )
        counts = {name: int(min(found)) for name, [found] in zip(self.common, columns, strict=True)}
        return int(came), int(went), {name: count for name, count in counts.items() if count}

    def _sample(self) -> list[dict[str, Any]]:
        """Some rows as they are ("-") and as they would be ("+"), with personal values masked."""
        shape, sql = self.new, self.sql
        if self.stored is None:
            signed = f"SELECT n.*, 1 AS kit_new, 0 AS kit_old FROM {self._rows(self.after, shape)} AS n"
        else:
            shape = self.new | self.old | self.common
            signed = unkeyed_delta(sql, self._rows(self.after, shape), self._rows(self.before, shape), shape)
        plain = [name for name, type_ in shape.items() if type_ != types.JSON]
        order = sql.names([*([name for name in self.entry.key if name in shape] or plain), "kit_new"])
        found = self.warehouse.rows(
            f"SELECT CASE WHEN kit_new > kit_old THEN '+' ELSE '-' END, {sql.names(shape)} "
            f"FROM ({signed}) AS d ORDER BY {order} LIMIT {2 * SAMPLE}"
        )
        drafts = [entry for entry in self.after.entries.values() if entry.commit > self.before.head]
        values = Marks(self.before, drafts).mask_rows(self.table, list(shape), [row[1:] for row in found])
        if self.stored:  # the old rows have the old lineage
            values = Marks(self.before).mask_rows(self.table, list(shape), values)
        return [
            dict(zip(["", *shape], [row[0], *masked], strict=True))
            for row, masked in zip(found, values, strict=True)
        ]
