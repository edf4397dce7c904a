"""`check`, `publish` and `send`."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from kit import gates
from kit.engines.catalog import Catalog, own_columns, side_table
from kit.engines.entries import CatalogEntry, TableEntry, ViewEntry, update
from kit.project.context import Notice, TableReceipt, command
from kit.project.errors import UNCHANGED, ConfigError, KitError, SourceError
from kit.stages.drafts import Drafted
from kit.stages.feeds import stage_entry
from kit.stages.workspace import Workspace
from kit.store import rejected
from kit.store.change import Write
from kit.store.commit import Commit, InputChangedError
from kit.store.pending import Pending
from kit.store.receipt import Receipt
from kit.store.reconcile import differences


def receipts(workspace: Workspace) -> dict[str, TableReceipt]:
    tables = {
        name: update(
            drafted.pending.receipt(drafted.extract.receipt if drafted.extract else None),
            refresh=drafted.refresh,
            reason=drafted.reason,
        )
        for name, drafted in workspace.drafts.items()
    }
    return tables | {
        name: TableReceipt(kind="view", columns=view.shape, reads=sorted(view.reads))
        for name, view in workspace.views.items()
    }


def check(workspace: Workspace) -> "gates.Report":
    with workspace.lock:
        workspace.recover()
        return _report(workspace, _judge(workspace, workspace.catalog(), every=True))


def publish(workspace: Workspace, confirm: str | None) -> Receipt:
    run, target = workspace.run, workspace.target
    if not run and target.is_protected and target.name not in (confirm, os.environ.get("KIT_CONFIRM")):
        raise ConfigError(
            f"The target {target.name} is protected.",
            UNCHANGED,
            f'Use `kit run`, or call publish(confirm="{target.name}"), or set KIT_CONFIRM={target.name}.',
        )
    receipt = Receipt(workspace.name, target.name, None)
    with workspace.lock:
        workspace.recover()
        if run and run.reconcile:
            _reconcile(workspace)
        if (workspace.drafts or workspace.views or workspace.feeds or workspace.descriptions) and not (
            run and run.reconcile == "report"
        ):
            try:
                _gate_and_commit(workspace, receipt)
            except InputChangedError:  # the cached catalog was behind
                workspace.forget_catalog()
                receipt.notices.clear()
                _gate_and_commit(workspace, receipt)
        workspace.clear()
        for (_, table), sink in list(workspace.sends.items()):
            if not (run and run.reconcile):
                _send(workspace, sink, table, receipt)
            workspace.unqueue_send(sink, table)
        notices = workspace.take_notices()
        receipt.notices += notices
        with workspace.outcome() as outcome:
            outcome.notices += notices
        workspace.mark_published(True)
    return receipt


def _judge(
    workspace: Workspace, catalog: Catalog, settled: Collection[str] = (), every: bool = False
) -> list["gates.Verdict"]:
    """`every` judges the skipped tables too, whose gates a publish has no need to run."""
    warehouse, run, due = workspace.warehouse, workspace.run, []
    with warehouse.hold():
        _refuse_conflict(workspace, catalog)
        workspace.follow_inputs(catalog)
        if run and not run.gates:
            return []
        known = {*catalog.tables(), *workspace.drafts, *workspace.views}
        gates.refuse_stray_suites(workspace.project, known, workspace.layer)
        workspace.follow_suites()
        workspace.follow_inputs(catalog)
        later = gates.written_later(catalog, run.later if run else (), {*workspace.drafts, *workspace.views})
        for table, drafted in workspace.drafts.items():
            stored = catalog.stored(table)
            if (
                stored
                and not every
                and drafted.refresh == "skipped"
                and not workspace.is_gate_due(catalog, stored, drafted.pending.suite)
            ):
                continue
            subject = replace(_subject(drafted), written_later=later, marks=workspace.marks(catalog))
            due.append((subject, drafted.pending.suite))
        verdicts = gates.judge_all(warehouse, due)
        views = (view for name, view in workspace.views.items() if name not in settled)
        verdicts += filter(None, (_judge_view(workspace, view) for view in views))
    if not all(verdict.success for verdict in verdicts):  # the gate may have read a newer run's rows
        workspace.forget_catalog()
        _refuse_conflict(workspace, workspace.catalog())
    with workspace.outcome() as outcome:
        outcome.gates |= {verdict.table: verdict.result for verdict in verdicts}
    return verdicts


def _refuse_conflict(workspace: Workspace, catalog: Catalog) -> None:
    writes = [write for drafted in workspace.drafts.values() for write in drafted.pending.writes]
    _commit_of(workspace, writes, list(workspace.views.values())).refuse_conflict(catalog)


def _subject(drafted: Drafted) -> "gates.Subject":
    subject = drafted.pending.subject()
    if drafted.refresh == "skipped":
        return replace(subject, added=None)  # what made its gate due may bear on any row
    if drafted.refresh == "incremental" and subject.held:
        # The share that is held is that of the whole query's rows, as in a rebuild.
        held = next(
            w.change.rows for w in drafted.pending.writes if w.entry.name == side_table("held", subject.table)
        )
        return replace(subject, held=held, incoming=drafted.pending.change.rows + held)
    return subject


def _judge_view(workspace: Workspace, view: ViewEntry) -> "gates.Verdict | None":
    """A run judges a view's suite after its last stage."""
    select, inputs = workspace.stand_in(view.name) or "", workspace.inputs
    workspace.warehouse.describe(select)  # a view that cannot be read is never published
    if workspace.run or not (suite := gates.load_suite(workspace.project, view.name, view.references)):
        return None
    subject = gates.Subject(
        table=view.name,
        select=select,
        columns=own_columns(view.shape),
        view=True,
        parameters=inputs.parameters,
        translate=inputs.translate,
        marks=workspace.marks(workspace.catalog()),
    )
    return gates.judge(workspace.warehouse, subject, suite)


def _report(workspace: Workspace, verdicts: Sequence["gates.Verdict"]) -> "gates.Report":
    def version(table: str) -> object:
        return workspace.drafts[table].work if table in workspace.drafts else workspace.views.get(table)

    judged = {verdict.table: version(verdict.table) for verdict in verdicts}
    remarks = [notice for drafted in workspace.drafts.values() for notice in drafted.notices]
    return gates.Report(verdicts, workspace.table_of, lambda table: version(table) is judged[table], remarks)


def _commit_of(workspace: Workspace, writes: list[Write], entries: list[CatalogEntry]) -> Commit:
    return Commit(
        workspace.warehouse, workspace.name, workspace.run.id if workspace.run else None, writes, entries
    )


def _reconcile(workspace: Workspace) -> None:
    """Record how each table differs from a full read or a rebuild. Nothing is appended once more."""
    drafts, marks = workspace.drafts, workspace.marks(workspace.catalog())
    with workspace.outcome() as outcome:
        outcome.reconciled |= {
            name: differences(d.pending.change, d.mode, marks) for name, d in drafts.items()
        }
    workspace.discard(*(name for name, drafted in drafts.items() if drafted.pending.given.append))


def _gate_and_commit(workspace: Workspace, receipt: Receipt) -> None:
    catalog = workspace.catalog()
    settled = _settled_views(workspace, catalog)
    verdicts, writes = _judge(workspace, catalog, settled), list[Write]()
    _raise_if_failed(workspace, verdicts)
    memos = {verdict.table: verdict.memo for verdict in verdicts}
    for table, drafted in workspace.drafts.items():
        pending = drafted.pending
        pending = replace(
            pending, entry=workspace.described(pending.catalog, pending.entry, pending.layout.shape)
        )
        if drafted.refresh != "skipped" or table in memos or _needs_commit(pending):
            writes += _passed(workspace, pending, memos.get(table, pending.entry.memo))
        receipt.notices += [*drafted.notices, *drafted.pending.notices()]
    receipt.notices += [notice for verdict in verdicts for notice in verdict.notices]
    receipt.tables = receipts(workspace)
    others = [entry for entry in _other_entries(workspace, catalog) if entry.name not in settled]
    commit = _commit_of(workspace, writes, others)
    if workspace.caches_catalog:
        skipped = (d.pending.suite for d in workspace.drafts.values() if d.refresh == "skipped")
        read = workspace.reads.union(*(gates.tables_read(workspace.project, suite) for suite in skipped))
        read = workspace.bases(catalog, read) & catalog.entries.keys()
        commit.inputs = {name: catalog.entries[name].commit for name in read}
    if not (commit.writes or commit.entries):
        workspace.record(receipt)
        return
    with _landing(workspace, receipt):
        workspace.commit(commit, receipt)


def _settled_views(workspace: Workspace, catalog: Catalog) -> set[str]:
    """The views that a run finds just as it would make them. They need no commit."""
    selects = {}
    for name, view in workspace.views.items() if workspace.caches_catalog else ():
        if not ((was := catalog.view(name)) and name in catalog.shapes):
            continue
        now = update(workspace.described(catalog, view, view.shape), created=was.created, changed=was.changed)
        if now == was and not any(
            _has_other_columns(workspace, catalog, base, was.commit)
            for base in workspace.bases(catalog, view.reads)
        ):
            selects[name] = view.definition
    return workspace.warehouse.defined_views(selects)


def _has_other_columns(workspace: Workspace, catalog: Catalog, table: str, since: int) -> bool:
    stored = catalog.entries.get(table)
    if stored is None or (table in workspace.drafts and workspace.drafts[table].pending.layout.changes):
        return True
    if table in workspace.views and workspace.views[table].shape != stored.shape:
        return True
    return (stored.reshaped if isinstance(stored, TableEntry) else stored.changed) > since


def _passed(workspace: Workspace, pending: Pending, memo: Any) -> Sequence[Write]:
    """What to commit, with what the gate remembers."""
    if query := pending.entry.query:
        gate = gates.fingerprint(
            workspace.project, pending.suite, workspace.options.params, pending.change.rows
        )
        query = update(query, gate=gate, published=datetime.now(UTC))
    return pending.with_entry(memo=memo, query=query).writes


def _needs_commit(skipped: Pending) -> bool:
    """A skipped table is committed only to note something new, or to tidy up."""
    catalog, entry = skipped.catalog, skipped.entry
    stored, kept = catalog.stored(entry.name), timedelta(days=catalog.warehouse.target.keep_days)
    assert stored and stored.query and stored.query.published
    expired = stored.horizon < stored.changed and stored.query.published + kept < datetime.now(UTC)
    untidy = catalog.is_untidy(entry.name) or side_table("rejected", entry.name) in catalog.shapes
    return entry != update(stored, restores=None) or expired or untidy


def _other_entries(workspace: Workspace, catalog: Catalog) -> list[CatalogEntry]:
    """The views, the tables that are only described, and the stage's place in its changes."""
    entries: list[CatalogEntry] = [workspace.described(catalog, v, v.shape) for v in workspace.views.values()]
    for name in workspace.descriptions.keys() - {*workspace.drafts, *workspace.views}:
        if (stored := catalog.entries.get(name)) and (
            entry := workspace.described(catalog, stored, stored.shape)
        ) != stored:
            entries.append(update(entry, restores=stored.origin))
    if workspace.feeds:
        written = workspace.failed | {
            table: set(drafted.follows) for table, drafted in workspace.drafts.items()
        }
        feeds, first = workspace.feeds.values(), not workspace.committed
        entry = stage_entry(catalog, workspace.name, workspace.code, feeds, written, first)
        entries += [] if entry == catalog.entries.get(workspace.name) else [entry]
    return entries


def _raise_if_failed(workspace: Workspace, verdicts: Sequence["gates.Verdict"]) -> None:
    run, target = workspace.run, workspace.target.name
    if not (failed := [verdict.table for verdict in verdicts if not verdict.success]):
        return
    look = f'stage.check().failing("{failed[0]}").to_pandas() gives the rows.'
    advice = f"{look} Fix the data or the suite, then draft and publish again."
    if run:  # the runner adds the command that carries on
        # The gate's verdict matters more than a copy that could not be made.
        with suppress(KitError):
            for table in failed:
                rejected.keep(workspace.warehouse, workspace.drafts[table].pending.incoming)
            opened = f'kit.connect("{target}").rejected("{failed[0]}")'
            look = f"`kit report` shows rows, and {opened} opens the whole draft."
        workspace.forbid_resume()
        advice = f"{look} Fix the data or the suite."
        if run.upstream:
            again = command("run", workspace.name, "--upstream", target=target)
            advice += f" After a fix at the source, {again} reads it again."
    if workspace.saved_suites.intersection(failed):
        advice += " The notebook's save_suite writes the suite's file, so change the suite in that cell."
    _report(workspace, verdicts).raise_if_failed(UNCHANGED, advice)


@contextmanager
def _landing(workspace: Workspace, receipt: Receipt) -> Iterator[None]:
    """Copy each load's rows to the target's landing folder, and confirm them once the commit is in."""
    if not workspace.target.landing or (workspace.run and workspace.run.overlay):
        yield
        return
    from kit.store import landing

    landed = [landing.land(d.pending, d.extract) for d in workspace.drafts.values() if d.extract]
    yield
    for load in landed:
        try:
            landing.confirm(load, receipt.commit or 0)
        except SourceError as error:  # the rows are in, and the next load makes up for it
            workspace.add_notice(Notice("warning", load.table, f"published, but not landed: {error.cause}"))


def send(workspace: Workspace, sink: Any, table: str, preview: bool) -> Any:
    target, catalog = workspace.target, workspace.catalog()
    workspace.shape(catalog, table)
    workspace.note_read(catalog, table)
    if preview:
        from kit.stages.send import send

        return send(workspace.warehouse, sink, table, preview=True)
    if workspace.run and workspace.run.overlay:
        return f"{table}: not sent, as this is a plan"
    if not target.send:
        # The same notebook must run on a laptop, so this is no error.
        message = f"not sent, as the target {target.name} does not say send = true"
        workspace.add_notice(Notice("info", table, message))
        return f"{table}: {message}"
    if workspace.published:
        receipt = Receipt(workspace.name, target.name, None)
        _send(workspace, sink, table, receipt)
        return receipt
    workspace.queue_send(sink, table)
    return None


def _send(workspace: Workspace, sink: Any, table: str, receipt: Receipt) -> None:
    from kit.stages.send import send

    workspace.forget_catalog()
    sent = send(workspace.warehouse, sink, table)
    notices = sent.pop("notices")
    with workspace.outcome() as outcome:
        outcome.sent.append(sent)
        outcome.notices += notices
    receipt.sent.append(sent)
    receipt.notices += notices
