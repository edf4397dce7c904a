"""`check`, `publish` and `send`, and the stage's answer to its run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kit import gates
from kit.engines.catalog import Catalog, Entry
from kit.project.context import Notice, Outcome, TableReceipt, add_receipts
from kit.project.errors import KitError, SourceError
from kit.stages.loading import Loader
from kit.stages.workspace import Workspace
from kit.store import rejected
from kit.store.commit import UNCHANGED, Commit, refuse_protected
from kit.store.receipt import Receipt
from kit.store.reconcile import differences


class Publisher:
    def __init__(self, workspace: Workspace, loader: Loader) -> None:
        self.workspace, self.loader, self.run = workspace, loader, workspace.run
        self._sends: dict[tuple[int, str], Any] = {}
        self._notices: list[Notice] = []
        self._published = False
        self._recorded_feeds = 0

    @contextmanager
    def outcome(self) -> Iterator[Outcome]:
        """The run's record of this stage. It is read anew, as a notebook may open its stage twice."""
        outcome = self.run.read_outcome() if self.run else Outcome()
        yield outcome
        if self.run:
            outcome.reads = sorted({*outcome.reads, *self.workspace.reads})
            self.run.write_outcome(outcome)

    @contextmanager
    def drafting(self, table: str, kind: str) -> Iterator[tuple[Catalog, Entry]]:
        self._unfinished()
        with self.workspace.drafting(table, kind) as found:
            yield found

    def _unfinished(self) -> None:
        self._published = False
        with self.outcome() as outcome:
            outcome.published = False

    def receipts(self) -> dict[str, TableReceipt]:
        tables = {
            name: drafted.pending.receipt(drafted.read) for name, drafted in self.workspace.drafts.items()
        }
        return tables | {
            name: TableReceipt(kind="view", columns=view.shape, reads=sorted(view.reads))
            for name, view in self.workspace.views.items()
        }

    def check(self) -> "gates.Report":
        return gates.Report(self._judge(), self.workspace.table_of)

    def _judge(self) -> list[Any]:
        workspace, warehouse = self.workspace, self.workspace.warehouse
        with warehouse.hold():
            catalog = workspace.catalog()
            self._commit_of().refuse_conflict(catalog)
            known = {*catalog.tables(), *workspace.drafts, *workspace.views}
            gates.refuse_stray_suites(workspace.project, known, workspace.layer)
            for view in workspace.views:
                gates.refuse_suite_for_view(workspace.project, view)
                warehouse.describe(workspace.stand_in(view) or "")
            for drafted in workspace.drafts.values():
                drafted.pending.follow_suite()
            verdicts = [
                gates.judge(warehouse, d.pending.subject(), d.pending.suite)
                for d in workspace.drafts.values()
            ]
        with self.outcome() as outcome:
            outcome.gates |= {verdict.table: verdict.result for verdict in verdicts}
        return verdicts

    def _commit_of(self) -> Commit:
        workspace = self.workspace
        writes = [write for drafted in workspace.drafts.values() for write in drafted.pending.writes]
        run = self.run.id if self.run else None
        return Commit(workspace.warehouse, workspace.name, run, writes, list(workspace.views.values()))

    def publish(self, confirm: str | None) -> Receipt:
        workspace = self.workspace
        receipt = Receipt(workspace.name, workspace.target.name, None)
        if not self.run:
            refuse_protected(workspace.warehouse, [confirm, os.environ.get("KIT_CONFIRM")])
        if self.run and self.run.reconcile:
            self._reconcile()
        only_report = self.run is not None and self.run.reconcile == "report"
        if not only_report and (
            workspace.drafts or workspace.views or len(workspace.feeds) > self._recorded_feeds
        ):
            self._gate_and_commit(receipt)
        workspace.discard(*workspace.drafts, *workspace.views)
        self.loader.clear()
        self._published = True
        for place in list(self._sends):
            self._send(self._sends[place], place[1], receipt)
            del self._sends[place]
        receipt.notices += self._notices
        with self.outcome() as outcome:
            outcome.notices += self._notices
            outcome.published = True
        self._notices.clear()
        return receipt

    def _reconcile(self) -> None:
        """Record how each load differs from its table. Nothing is sent, and nothing appended once more."""
        drafts = self.workspace.drafts
        with self.outcome() as outcome:
            outcome.reconciled |= {
                name: differences(d.pending.change, d.mode) for name, d in drafts.items() if d.extract
            }
        self.workspace.discard(*(name for name, drafted in drafts.items() if drafted.pending.draft.append))
        self._sends.clear()

    def _gate_and_commit(self, receipt: Receipt) -> None:
        workspace, drafts = self.workspace, self.workspace.drafts
        verdicts = self._judge()
        self._raise_if_failed(verdicts)
        commit = self._commit_of()
        commit.writes = [
            write for verdict in verdicts for write in drafts[verdict.table].pending.passed(verdict)
        ]
        if feeds := list(workspace.feeds.values()):
            was = workspace.catalog().entries.get(workspace.name)
            reads = (was.reads if was and was.code == workspace.code else {}) | {
                f.table: f.until for f in feeds
            }
            commit.entries.append(
                Entry(
                    name=workspace.name, owner=workspace.name, kind="stage", reads=reads, code=workspace.code
                )
            )
        receipt.tables = self.receipts()
        for drafted in drafts.values():
            receipt.notices += [*drafted.notices, *drafted.pending.notices()]
        receipt.notices += [notice for verdict in verdicts for notice in verdict.notices]
        with self._landing(receipt):
            receipt.commit = commit.apply()
        self._recorded_feeds = len(feeds)
        workspace.forget_catalog()
        with self.outcome() as outcome:
            outcome.commits.append(receipt.commit)
            add_receipts(outcome.tables, receipt.tables)
            outcome.notices += receipt.notices

    def _raise_if_failed(self, verdicts: list[Any]) -> None:
        workspace, failed = self.workspace, [verdict.table for verdict in verdicts if not verdict.success]
        if not failed:
            return
        target, look = workspace.target.name, "stage.check().failing(table).to_pandas() gives the rows."
        if self.run:
            # The gate's verdict matters more than a copy that could not be made.
            with suppress(KitError):
                for table in failed:
                    rejected.keep(workspace.warehouse, workspace.drafts[table].pending.incoming_rows)
                opened = f'kit.connect("{target}").rejected("{failed[0]}")'
                look = f"`kit report` shows rows, and {opened} opens the whole draft."
            self.loader.forget_resume()
        rerun = f"run `kit run {workspace.name} --target {target}`" if self.run else "draft and publish again"
        advice = f"{look} Fix the data or the suite, then {rerun}."
        if self.run and self.run.upstream:
            advice += " After a fix at the source, add --upstream to read it again."
        if workspace.saved_suites.intersection(failed):
            advice += " The notebook's save_suite writes the suite's file, so change the suite in that cell."
        gates.Report(verdicts, workspace.table_of).raise_if_failed(UNCHANGED, advice)

    @contextmanager
    def _landing(self, receipt: Receipt) -> Iterator[None]:
        """Copy each load's files to the target's landing place, and confirm them once the commit is in."""
        workspace = self.workspace
        if not workspace.target.landing:
            yield
            return
        from kit.store import landing

        landed = {
            table: landing.land(
                workspace.project, workspace.target, table, drafted.extract, workspace.warehouse
            )
            for table, drafted in workspace.drafts.items()
            if drafted.extract
        }
        yield
        for table, load in landed.items():
            try:
                landing.confirm(load, receipt.commit or 0)
            except SourceError as error:  # the rows are in, and the next load makes up for it
                receipt.notices.append(Notice("warning", table, f"published, but not landed: {error.cause}"))

    def send(self, sink: Any, table: str, preview: bool) -> Any:
        from kit.stages.send import send

        target = self.workspace.target
        self.workspace.shape(self.workspace.catalog(), table)
        if preview:
            return send(self.workspace.warehouse, sink, table, preview=True)
        if not target.send:
            # The same notebook must run on a laptop, so this is no error.
            message = f"not sent, as the target {target.name} does not say send = true"
            self._notices.append(Notice("info", table, message))
            return f"{table}: {message}"
        if self._published and not (self.workspace.drafts or self.workspace.views):
            receipt = Receipt(self.workspace.name, target.name, None)
            self._send(sink, table, receipt)
            return receipt
        self._unfinished()
        self._sends[id(sink), table] = sink
        return None

    def _send(self, sink: Any, table: str, receipt: Receipt) -> None:
        from kit.stages.send import send

        sent = send(self.workspace.warehouse, sink, table)
        notices = sent.pop("notices")
        with self.outcome() as outcome:
            outcome.sent.append(sent)
            outcome.notices += notices
        receipt.sent.append(sent)
        receipt.notices += notices
