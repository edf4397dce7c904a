"""The one owner of a stage's state: its drafts, and how they are added, followed and committed.

Loading, writing and publishing are functions that read a workspace and call its methods.
"""

import errno
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kit import gates
from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.engines.entries import CatalogEntry, TableEntry, ViewEntry, update
from kit.project.config import Project, Target, choose_target
from kit.project.context import Notice, Outcome, RunContext, add_receipts, command
from kit.project.errors import UNCHANGED, ConfigError, KitError, nearest
from kit.project.secrets import scrub
from kit.query.lineage import inherited
from kit.stages import fingerprints, ownership
from kit.stages.drafts import Drafted, Drafting, DraftReader, StageOptions
from kit.stages.evaluating import Query
from kit.store.commit import Commit
from kit.store.draft import Draft
from kit.store.pending import GateInputs, Pending
from kit.store.prepare import follow_suite, prepare
from kit.store.receipt import Receipt, draft_lines
from kit.store.work import Work
from kit.values.names import COMMIT, table_name

if TYPE_CHECKING:
    pass

Entry = TypeVar("Entry", bound=CatalogEntry)
_SPENT = "gate-failed"  # a file in a spool that must not be resumed


@dataclass(frozen=True)
class LoadBatch:
    """What the loads between two publishes share."""

    started: datetime  # "now" for every cursor
    shared: dict[Any, Any] = field(default_factory=dict)  # the sources' own, such as a parent's pages


class Workspace(DraftReader):
    def __init__(
        self, project: Project, target: Target, name: str, run: RunContext | None, options: StageOptions
    ):
        super().__init__(project, target, name, run, options)
        self.built_with = fingerprints.of_stage(project, name, run.params) if run else {}
        self.inputs = GateInputs(self.translate, options.params)
        self.sends: dict[tuple[int, str], Any] = {}  # the sinks that wait for a publish, by id and table
        self.saved_suites: set[str] = set()  # the tables whose suites this notebook writes
        self.descriptions: dict[str, dict[str, str]] = {}
        self.published = False  # and drafted nothing since
        self.committed: set[str] = set()
        self.failed: dict[str, set[str]] = {}  # for a table whose drafting failed, the changes it missed
        self._notices: list[Notice] = []
        self._batch: LoadBatch | None = None
        self._loaded: set[str] = set()  # since the last publish
        self._in_doubt: tuple[Commit, Receipt] | None = None

    def catalog(self) -> Catalog:
        self.recover()
        return super().catalog()

    def stand_in(self, table: str) -> str | None:
        self.recover()
        return super().stand_in(table)

    def caption(self, table: str) -> list[str]:
        if self.in_doubt or not (drafted := self.drafts.get(table)):
            return [f"{table}, a drafted view"] if table in self.views else super().caption(table)
        return [*draft_lines(table, drafted.pending.receipt()), *(n.message for n in drafted.notices)]

    # Drafting

    @contextmanager
    def drafting(self, name: str, kind: str) -> Iterator[Drafting]:
        """Check that this stage may write the table. If drafting fails, no earlier draft of it stays."""
        table, work = table_name(name, self.project.layers), Work(self.warehouse)
        choose_target(self.project, self.target)  # for a generator or a hook that calls kit.secret
        try:
            with self.lock:
                catalog = self.catalog()
                self.mark_published(False)
                self._refuse_foreign(catalog, table, kind)
            yield Drafting(table, catalog, work)
        except BaseException as error:
            with self.lock:
                work.release()
                self.discard(table)
                self.failed[table] = {feed.table for feed in self.followed(None)}
            if isinstance(error, KitError):
                if self._catalog:
                    self.marks(self._catalog).mask_error(error, {table, *self.reads, *self.drafts})
                error.state = error.state or f"{table} was not drafted. {UNCHANGED}"
            elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                state = f"{table} was not drafted. {UNCHANGED}"
                raise KitError(
                    f"The disk is full: {error}", state, "Free some space, and try again."
                ) from None
            raise

    def _refuse_foreign(self, catalog: Catalog, table: str, kind: str) -> None:
        stored, target = catalog.entries.get(table), self.target.name
        if not table.startswith(f"{self.layer}."):
            raise ConfigError(
                f"{self.name} is a stage of the {self.layer} layer, and cannot write {table}.",
                next_step=f"Name the table {self.layer}.{table.partition('.')[2]}, or move the work to its layer.",
            )
        if stored and stored.owner != self.name and not ownership.is_abandoned(catalog, stored):
            adopt = command("adopt", table, self.name, target=target)
            raise ConfigError(
                f"{table} belongs to the stage {stored.owner}.",
                next_step=f"Choose another name, or hand it over with {adopt}.",
            )
        if stored and stored.kind != kind:
            raise ConfigError(
                f"{table} is stored as a {stored.kind}, and cannot be drafted as a {kind}.",
                next_step=f"Choose another name, or remove it with {command('drop', table, target=target)}.",
            )
        # A crash before a first commit leaves an empty table of ours.
        if not stored and (found := catalog.shapes.get(table)):
            rows = f"SELECT COUNT(*) FROM {self.warehouse.dialect.table(table)}"
            if COMMIT not in found or kind == "view" or self.warehouse.value(rows):
                raise ConfigError(
                    f"The warehouse has a table {table} that the kit did not make.",
                    next_step="Choose another name, or rename that table.",
                )

    def begin_load(self, drafting: Drafting) -> tuple[LoadBatch, Path]:
        """What a source shares with the stage's other loads, and the folder for its spool."""
        with self.lock:
            again = drafting.table in self._loaded  # a cell that is run again reads again
            self.discard(drafting.table)
            self._loaded.add(drafting.table)
            if self._batch is None or again:
                self._batch = LoadBatch(self.run.started if self.run else datetime.now(UTC))
            if self.run is None or again:
                return self._batch, drafting.work.new_folder()
            # A run's spool has a fixed place, and outlives a failure, so that a resumed run finds it.
            folder = self._run_spool(drafting.table)
            ours = folder / f"run-{self.run.started.timestamp()}"  # a resumed run keeps the first try's time
            if not (self.run.resume and ours.exists()) or (folder / _SPENT).exists():
                shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            ours.touch()
            return self._batch, folder

    def _run_spool(self, table: str) -> Path:
        if self.run and self.run.overlay:  # a real run may be using the target's
            return self.run.file(f".{table}.spool")
        return self.project.private("spool", self.target.name) / table

    def forbid_resume(self) -> None:
        """After a failed gate the next try must fetch again, but this process may still look at its drafts."""
        for table in self._loaded:
            (self._run_spool(table) / _SPENT).touch()

    @contextmanager
    def working(self, work: Work) -> Iterator[None]:
        """Take a turn at the warehouse. The work tables that are made inside belong to `work`."""
        with self.lock, self.warehouse.hold(), work.collect():
            yield

    def prepare(self, catalog: Catalog, draft: Draft, entry: TableEntry) -> Pending:
        if draft.append and self.run and entry.state is None:
            # With no cursor to tell, a retry or a resume would add again what an earlier try committed.
            this = self.run.started, len(self.run.read_outcome().commits)
            done = stored.appended if (stored := catalog.stored(entry.name)) else None
            if done and done[0] == self.run.started and done >= this:
                draft, this = replace(draft, rows=f"(SELECT * FROM {draft.rows} AS again WHERE FALSE)"), done
            entry = update(entry, appended=this)
        return prepare(catalog, draft, entry, None if self.run and not self.run.gates else self.inputs)

    def add(self, drafted: Drafted) -> None:
        """Put a draft in the place of any earlier one."""
        with self.lock:
            if drafted.pending.entry.name in self.drafts:  # a load's went when it began
                self.discard(drafted.pending.entry.name)
            self.drafts[drafted.pending.entry.name] = drafted

    def add_view(self, view: ViewEntry) -> None:
        self.views[view.name] = view

    def follow_suites(self) -> None:
        for table, drafted in list(self.drafts.items()):
            was, now = (
                drafted.pending.suite,
                gates.load_suite(self.project, table, drafted.pending.entry.references),
            )
            holds_other_rows = was != now and any(suite and suite.quarantines for suite in (was, now))
            if holds_other_rows and drafted.again and drafted.refresh != "rebuilt":
                drafted.again()
                continue
            with self.working(drafted.work):
                self.drafts[table] = replace(drafted, pending=follow_suite(drafted.pending))

    def follow_inputs(self, catalog: Catalog) -> None:
        """Draft again each table whose inputs were drafted again, or changed by another run, since."""
        for rounds_left in range(len(self.drafts), -1, -1):  # drafts that read each other would never settle
            settled = True
            for table, drafted in list(self.drafts.items()):
                for name in (n for n, state in drafted.inputs.items() if self.state_of(catalog, n) != state):
                    # An Ibis expression keeps the types that it was made with.
                    retyped = any(self._shape_now(catalog, one) != was for one, was in drafted.shapes.items())
                    if drafted.again is None or retyped or not rounds_left:
                        raise ConfigError(
                            f"{table} was drafted from {name}, which has changed since.",
                            UNCHANGED,
                            f"Read {name} again, and draft {table} from it.",
                        )
                    drafted.again()
                    settled = False
                    break
            if settled:
                return

    def _shape_now(self, catalog: Catalog, table: str) -> Shape | None:
        return (
            self.shape(catalog, table)
            if table in self.drafts or table in self.views
            else catalog.shape(table)
        )

    def with_inputs(
        self, catalog: Catalog, drafted: Drafted, query: Query, again: Callable[[], object]
    ) -> Drafted:
        """A draft that knows what it was made from. Rows from Python may come from any draft that was fetched."""
        table = drafted.pending.entry.name
        names = self.bases(catalog, query.reads) | (
            set() if query.traced else self.fetched & self.drafts.keys()
        )
        repeatable = query.traced and table not in names
        names = {name for name in names if "." in name and name != table}
        return replace(
            drafted,
            inputs={name: self.state_of(catalog, name) for name in names},
            shapes={name: self._shape_now(catalog, name) for name in names},
            again=again if repeatable else None,
        )

    def discard(self, *tables: str) -> None:
        for table in tables:
            self.views.pop(table, None)
            if drafted := self.drafts.pop(table, None):
                drafted.work.release()
            if self._batch and table in self._loaded:  # what its source shared may lie in its spool
                self._batch = LoadBatch(self._batch.started)

    def describe(self, table: str, texts: Mapping[str, str]) -> None:
        with self.lock:
            catalog = self.catalog()
            shape, stored = self.shape(catalog, table), catalog.entries.get(table)
            if table not in self.drafts and table not in self.views:
                self._refuse_foreign(catalog, table, stored.kind if stored else "table")
            for name, text in texts.items():
                if name and name not in shape:
                    raise ConfigError(f"{table} has no column {name} to describe. {nearest(name, shape)}")
                if not isinstance(text, str):
                    raise ConfigError(f"A description is text, not a {type(text).__name__}.")
            self.descriptions.setdefault(table, {}).update(scrub(dict(texts)))
            self.mark_published(False)

    def described(self, catalog: Catalog, entry: Entry, columns: Collection[str]) -> Entry:
        """An entry with its descriptions: the stored ones, unless this stage gave others. In a run, it
        also says what it was built with."""
        built_with = self.built_with and self.built_with | fingerprints.of_suite(self.project, entry.name)
        entry = update(entry, built_with=built_with)

        def given(table: str) -> dict[str, str]:
            stored = catalog.entries.get(table)
            return (stored.descriptions if stored else {}) | self.descriptions.get(table, {})

        entries = catalog.entries | {name: drafted.pending.entry for name, drafted in self.drafts.items()}
        texts = {n: text for n, text in given(entry.name).items() if text and (not n or n in columns)}
        return update(entry, descriptions=texts, inherited=inherited(entry, entries, given))

    def note_suite(self, table: str) -> None:
        self.saved_suites.add(table)

    # Publishing

    def commit(self, commit: Commit, receipt: Receipt) -> None:
        """Apply a commit, put its id in the receipt, and drop the drafts."""
        self._in_doubt = commit, receipt
        try:
            receipt.commit = commit.apply()
        except KitError as error:
            if error.commit_status == "none":
                self._in_doubt = None
            raise
        self._committed(receipt)

    @property
    def in_doubt(self) -> bool:
        """Whether a publish was cut short, and `recover` has not yet found out how it ended."""
        return self._in_doubt is not None

    def recover(self) -> None:
        """After Ctrl-C or a lost connection inside a publish, find out whether the drafts were committed."""
        if self._in_doubt is None:
            return
        with self.lock:
            if self._in_doubt:
                commit, receipt = self._in_doubt
                receipt.commit = commit.recover()
                self._committed(receipt)

    def _committed(self, receipt: Receipt) -> None:
        self._catalog = None
        if receipt.commit is not None:
            self.record(receipt)
        self._in_doubt = None

    def record(self, receipt: Receipt) -> None:
        """Note what a publish did, and drop the drafts."""
        self.committed |= {self.name, *self.drafts}
        with self.outcome() as outcome:
            if receipt.commit not in outcome.commits:
                outcome.commits += [receipt.commit] if receipt.commit else []
                add_receipts(outcome.tables, receipt.tables)
                outcome.notices += receipt.notices
        self.clear()

    def clear(self) -> None:
        """Drop every draft and spool."""
        for drafted in self.drafts.values():  # first, so that a call that is cut short can be made again
            drafted.work.release()
        for table in self._loaded if self.run else ():
            shutil.rmtree(self._run_spool(table), ignore_errors=True)
        self.drafts, self.views, self._loaded, self._batch = {}, {}, set(), None

    def queue_send(self, sink: Any, table: str) -> None:
        self.mark_published(False)
        self.sends[id(sink), table] = sink

    def unqueue_send(self, sink: Any, table: str) -> None:
        del self.sends[id(sink), table]

    def add_notice(self, notice: Notice) -> None:
        """For the next publish's receipt."""
        self._notices.append(notice)

    def take_notices(self) -> list[Notice]:
        notices, self._notices = self._notices, []
        return notices

    def mark_published(self, published: bool) -> None:
        self.published = published
        with self.outcome() as outcome:
            outcome.published = published

    @contextmanager
    def outcome(self) -> Iterator[Outcome]:
        """The run's record of this stage. It is read anew, as a notebook may open its stage twice."""
        with self.lock:
            outcome = self.run.read_outcome() if self.run else Outcome()
            before = msgspec.json.encode(outcome)
            yield outcome
            outcome.reads = sorted({*outcome.reads, *self.reads})
            if self.run and msgspec.json.encode(outcome) != before:
                try:
                    self.run.write_outcome(outcome)
                except OSError as error:
                    raise KitError(
                        f"The run's record of {self.name} could not be written: {error}",
                        "What the stage has published stays." if self.committed else UNCHANGED,
                        "Mend the cause, such as a full disk, and resume the run.",
                    ) from None
