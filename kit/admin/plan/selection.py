"""Which stages a plan runs, and why."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kit import gates
from kit.admin.stale import awaits_rebuild
from kit.display.blocks import as_text
from kit.engines.catalog import Catalog
from kit.engines.entries import CatalogEntry, update
from kit.project.context import RunContext, TableReceipt
from kit.project.errors import KitError
from kit.runs.discovery import layer_of
from kit.runs.dispatch import Dispatcher, Processes
from kit.runs.records import Run, StageRun
from kit.runs.stopping import Stop
from kit.runs.summary import some
from kit.runs.tasks import Task
from kit.stages import fingerprints
from kit.stages.ownership import is_abandoned


class Selection:
    def __init__(self, catalog: Catalog, tasks: dict[str, Task], named: set[str]) -> None:
        self.catalog, self.project, self.tasks, self.named = catalog, catalog.warehouse.project, tasks, named
        self.owned: dict[str, list[str]] = {name: [] for name in tasks}
        self.abandoned: set[str] = set()
        written = {table for task in tasks.values() for table in task.node.usage.writes}
        for table, entry in catalog.tables().items():
            if entry.owner in tasks and tasks[entry.owner].node.usage.may_write(table):
                self.owned[entry.owner].append(table)
            elif table not in written and is_abandoned(catalog, entry):
                self.abandoned.add(table)
        self.differing: dict[str, set[str]] = {}  # for a stage: its files, variables and settings that do
        self.reasons = {name: why for name in tasks if (why := self._difference(name))}
        self.changed = set(self.abandoned)  # so far, the tables whose readers must run

    def _difference(self, stage: str) -> str | None:
        """How a stage, or what it reads, differs from when it last published its tables."""
        task, entries = self.tasks[stage], self.catalog.entries
        usage, owned = task.node.usage, self.owned[stage]
        if new := sorted(usage.writes.difference(owned)):
            return f"it has not published {some(new)}"
        if not owned and usage.more_writes:
            return "it has published nothing"
        if not all(entries[table].built_with for table in owned):
            return "the target does not record what it was built with"
        own = fingerprints.of_stage(self.project, stage, task.open_values())
        differing = self.differing[stage] = set()
        for table in owned:
            now = own | fingerprints.of_suite(self.project, table)
            differing |= fingerprints.differences(self.project, now, entries[table].built_with)
        if differing:
            names = [
                "its parameters or settings" if n == fingerprints.SETTINGS else n for n in sorted(differing)
            ]
            return f"{some(names)} changed"
        if behind := {name for table in owned for name in self._newer_inputs(entries[table])}:
            return f"it is behind {some(sorted(behind))}"
        if stale := [table for table in owned if awaits_rebuild(entries[table])]:
            return f"it has to rebuild {some(stale)}"
        return "it was named" if stage in self.named else None

    def _newer_inputs(self, entry: CatalogEntry) -> Iterator[str]:
        """Only direct ones: a reader further down is due once its own input turns out to change."""
        catalog = self.catalog
        if entry.kind == "view":  # its rows are never behind, but its columns can be
            bases = filter(None, map(catalog.stored, catalog.bases(entry.name)))
            yield from (base.name for base in bases if base.reshaped > entry.commit)
        for name in catalog.changed_inputs(entry):
            # A first-layer stage's own tables move only with its source.
            if catalog.entries[name].owner != entry.owner or self.may_run(entry.owner):
                yield name

    def may_run(self, stage: str) -> bool:
        """The first layer fetches sources, and its notebooks may do so in any way."""
        return stage in self.named or layer_of(stage) != self.project.layers[0]

    def candidates(self) -> list[str]:
        """The stages that differ, and all that may come to read a changed table."""
        for name in self.tasks if self.abandoned else ():
            self.is_due(name)
        first = set(filter(self.may_run, self.reasons))
        return [
            name
            for name, task in self.tasks.items()
            if name in first or (self.may_run(name) and first.intersection(task.node.upstream))
        ]

    def reads(self, stage: str) -> set[str]:
        """The tables that a stage or its suites may read, with those under views."""
        node = self.tasks[stage].node
        found = node.usage.reads | node.usage.looks
        if node.usage.more_reads:
            earlier = self.project.layers[: self.project.layers.index(layer_of(stage)) + 1]
            found |= {
                table for table in (*self.catalog.tables(), *self.changed) if layer_of(table) in earlier
            }
        for table in self.owned[stage]:
            with suppress(KitError):  # a suite that is not valid has changed, so its stage runs
                suite = gates.load_suite(self.project, table, self.catalog.entries[table].references)
                found |= gates.tables_read(self.project, suite)
        return {base for table in found for base in self.catalog.bases(table)}

    def is_due(self, stage: str) -> bool:
        """Whether a stage must run, once those before it have."""
        if stage not in self.reasons and (changed := self.reads(stage) & self.changed):
            self.reasons[stage] = f"it reads {some(sorted(changed))}"
        return stage in self.reasons

    def checked(self, record: Run) -> dict[str, dict[str, Any]]:
        """The stages whose checks may have waited for the last one, with their parameters."""
        if not all(stage.finished for stage in record.stages.values()):
            return {}  # a run stops before them too
        due = (name for name in self.tasks if name in self.reasons or self.reads(name) & self.changed)
        return {name: self.tasks[name].open_values() for name in due}

    def used_by(self, *stages: StageRun) -> set[str]:
        ran = [stage for stage in stages if stage.attempts]
        return {t for s in ran for t in (*self.reads(s.name), *self.owned[s.name], *s.outcome.reads)}


def has_effect(receipt: TableReceipt) -> bool:
    return bool(receipt.inserted or receipt.updated or receipt.deleted or receipt.schema_changes)


def _progress(text: str) -> None:
    if sys.stderr.isatty():
        print(as_text([text]), file=sys.stderr)


class PlanDispatcher(Dispatcher):
    """Passes over each stage that turns out to read no changed table, and tries none again."""

    def __init__(self, selection: Selection, record: Run, processes: Processes, stop: Stop) -> None:
        tasks = {
            name: replace(task, node=replace(task.node, settings=update(task.node.settings, retries=0)))
            for name, task in selection.tasks.items()
        }
        super().__init__(record, tasks, processes, selection.project.settings.jobs, stop, _progress)
        self.selection = selection

    def _start_what_is_ready(self, threads: ThreadPoolExecutor) -> bool:
        for name in list(self._waiting):  # in the graph's order, so one pass reaches the end of a chain
            if not self._waiting[name] and not self.selection.is_due(name):
                del self._waiting[name]
                self.record.stages[name].status = "reused"
                self._release(self.record.stages[name])
        return super()._start_what_is_ready(threads)

    def _context(self, stage: StageRun) -> RunContext:
        return update(super()._context(stage), overlay=True, fetch=stage.name in self.selection.named)

    def _release(self, stage: StageRun) -> None:
        stored = self.selection.catalog.entries
        for table, receipt in stage.committed().items():
            if has_effect(receipt) or receipt.kind == "view" or table not in stored:
                self.selection.changed.add(table)
        super()._release(stage)
