"""Derived tables: whether a query is skipped, refreshed incrementally or rebuilt, and the rows that takes."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic, Literal

from kit import gates
from kit.engines.base import Shape
from kit.engines.catalog import Catalog
from kit.engines.entries import Definition, TableEntry, update
from kit.engines.slices import Matching, in_slice
from kit.project.errors import WarehouseError
from kit.query.inputs import FEW_ROWS, LARGE, UnprovenError
from kit.stages.evaluating import Query
from kit.stages.feeds import Feed
from kit.stages.following import Entry
from kit.stages.workspace import Drafted, Drafting, Workspace
from kit.store.change import Change, Write
from kit.store.changelog import is_logged, read_input
from kit.store.columns import Layout
from kit.store.draft import Draft
from kit.store.keys import KeyCount, equal
from kit.store.pending import Pending
from kit.store.quarantine import held_count
from kit.values import types
from kit.values.names import COMMIT

if TYPE_CHECKING:
    from kit.query.analysis.plan import Plan
    from kit.query.incremental import Delta, Refresh
    from kit.query.restriction import Keys

LARGE_SHARE = 0.2  # of the largest table that a query reads; past it, a rebuild is quicker
UNCHANGED_INPUTS = "nothing changed"
# These judge a row by the table's other rows.
_ACROSS_ROWS = ("be_unique", "z_scores", "be_increasing", "be_decreasing", "unexpected_rows", "query")


@dataclass(frozen=True)
class Computed:
    refresh: Literal["skipped", "incremental", "rebuilt"]
    reason: str
    rows: str = ""  # a relation in the stored names and types
    slice: Matching | None = None  # what the rows of an incremental refresh replace


def definition_of(plan: "Plan", query: Query) -> Definition:
    fields = {column.name: (column.field or "").lower() for column in query.columns}
    return Definition(
        reads={name: columns for name, columns in plan.reads.items() if "." in name},
        origins={name: plan.origins[field] for name, field in fields.items() if field in plan.origins},
        unchanged=tuple(name for name, field in fields.items() if field in plan.unchanged),
    )


class Derivation(Generic[Entry]):
    """One write of a query, and its table as it was last published."""

    def __init__(self, workspace: Workspace, catalog: Catalog, entry: Entry, query: Query, how: Any) -> None:
        """`how` holds the arguments that decide what the query's rows do to the table."""
        self.workspace, self.catalog, self.query, self.table = workspace, catalog, query, entry.name
        self.warehouse, self.stored = workspace.warehouse, catalog.stored(entry.name)
        self.suite = gates.load_suite(workspace.project, entry.name, entry.references)
        self.plan = plan = workspace.plan(catalog, query)
        self.unversioned = self._why_unversioned()
        self.entry: Entry = update(
            entry, reads=workspace.versions(catalog, {*query.reads, *(plan.reads if plan else ())})
        )
        if plan:
            digest = hashlib.sha256(repr((plan.digest, query.columns, how)).encode()).hexdigest()[:32]
            stamped = {"digest": None if self.unversioned else digest, "published": datetime.now(UTC)}
            self.entry = update(self.entry, query=update(definition_of(plan, query), **stamped))

    def _why_unversioned(self) -> str | None:
        if self.plan is None or not self.query.traced:
            return "its rows come from outside the warehouse"
        for name, columns in self.plan.reads.items():
            if name == self.table:
                return "it reads itself"
            if not (self.catalog.stored(name) or name in self.workspace.drafts):
                return f"{name} has no version"
            if COMMIT in columns and self.plan.columns:
                return f"it reads {COMMIT}"
        return self.plan.impure

    def compute(
        self,
        part: "Callable[[Refresh, Delta], Computed]",
        whole: Callable[[], str] | None = None,
        unless: str | None = None,
    ) -> Computed:
        """`part` works out an incremental refresh, and may decline. `whole` stands in for a rebuild's rows, and
        `unless` is a reason for one."""
        try:
            changed = self._changed_inputs()
            if unless:
                raise UnprovenError(unless)
            if not changed:
                return Computed("skipped", UNCHANGED_INPUTS)
            refresh = self._refresh(changed)
            if refresh is None or (delta := refresh.root_delta()) is None:
                return Computed("skipped", "nothing that it reads changed")
            found = part(refresh, delta)
            names = [name for name in changed if refresh.inputs[name].changes]
            return Computed(
                found.refresh, found.reason or f"{', '.join(names)} changed", found.rows, found.slice
            )
        except UnprovenError as error:
            reason = str(error)
        except WarehouseError:  # a step may meet a row that the query's own filters keep from its casts
            reason = "its changed rows could not be computed alone"
        return Computed("rebuilt", reason, whole() if whole else self.everything())

    def drafted(
        self, drafting: Drafting, pending: Pending, computed: Computed, feeds: Sequence[Feed]
    ) -> Drafted:
        follows = {feed.table for feed in feeds}
        return Drafted(
            pending, drafting.work, refresh=computed.refresh, reason=computed.reason, follows=follows
        )

    def skipped(
        self, drafting: Drafting, entry: TableEntry, computed: Computed, feeds: Sequence[Feed]
    ) -> Drafted:
        """A draft that changes no row, made without a statement."""
        stored = self.stored
        assert stored and stored.query and entry.query
        kept = update(stored, owner=entry.owner, code=entry.code, in_project=entry.in_project, restores=None)
        kept = update(
            kept, references=entry.references, allow_empty=entry.allow_empty, cluster_by=entry.cluster_by
        )
        if computed.reason != UNCHANGED_INPUTS:  # so that those changes are not read again
            kept = update(kept, reads=entry.reads)
        draft = Draft(
            table=self.table, rows=self._nothing(stored.shape), columns=stored.columns, key=stored.key
        )
        layout = Layout(stored.columns, stored.shape, [])
        change = Change(catalog=self.catalog, draft=draft, layout=layout, incoming=0, key_proven=True)
        pending = Pending(
            catalog=self.catalog,
            given=draft,
            entry=kept,
            suite=self.suite,
            inputs=self.workspace.inputs,
            draft=draft,
            layout=layout,
            count=KeyCount(0),
            incoming=draft,
            writes=[Write(change, kept)],
        )
        return self.drafted(drafting, pending, computed, feeds)

    def everything(self) -> str:
        plan = self.plan
        if not (
            plan and plan.columns and plan.columns.broke_ties and not (plan.unproven or self.unversioned)
        ):
            return self.query.evaluate(self.warehouse)
        # A later refresh must break ties as this one does.
        select = plan.whole(lambda scan: self.workspace.rows_of(scan.name))
        return self.warehouse.materialize(self.query.over(self.warehouse, select))

    def _changed_inputs(self) -> list[str]:
        """Raises UnprovenError where the table is to be rebuilt whatever they are."""
        stored, suite, workspace = self.stored, self.suite, self.workspace
        if workspace.options.full_refresh:
            raise UnprovenError("a full refresh")
        if self.unversioned:
            raise UnprovenError(self.unversioned)
        if stored is None:
            raise UnprovenError("a new table")
        if stored.query is None or stored.query.digest is None:
            raise UnprovenError("no definition was stored")
        assert self.plan and self.entry.query
        if stored.query.digest != self.entry.query.digest or stored.name not in self.catalog.shapes:
            raise UnprovenError("its query changed")
        may_hold = (suite and suite.quarantines) or held_count(self.catalog, self.table)
        if may_hold and workspace.is_gate_due(self.catalog, stored, suite):
            raise UnprovenError("its quarantine may hold other rows")
        return [
            name
            for name in self.plan.reads
            if workspace.has_changed(self.catalog, name, stored.reads.get(name, 0))
        ]

    def _refresh(self, changed: Sequence[str]) -> "Refresh | None":
        """None where no column that the query reads has changed."""
        from kit.query.incremental import Refresh

        plan, stored, catalog = self.plan, self.stored, self.catalog
        assert plan and stored
        if plan.columns is None:
            raise UnprovenError(plan.unproven)
        limit = max(FEW_ROWS, int(LARGE_SHARE * plan.columns.facts[plan.columns.root].rows))
        inputs = {}
        for name, columns in plan.reads.items():
            entry, since, draft = (
                catalog.stored(name),
                stored.reads.get(name, 0),
                self.workspace.drafted_change(name),
            )
            if entry is None or not is_logged(entry, since):
                raise UnprovenError(f"the changes of {name} are no longer kept")
            if draft and any(draft.layout.shape[column] != entry.shape.get(column) for column in columns):
                raise UnprovenError(f"the columns of {name} changed")
            if draft and draft.inserted + draft.deleted > 2 * limit:
                raise UnprovenError(LARGE)
            inputs[name] = read_input(catalog, entry, columns, since, draft, limit)
        if not any(one.changes for one in inputs.values()):
            return None
        if plan.unproven:
            raise UnprovenError(plan.unproven)
        holding = [rule.type for rule in self.suite.expectations if rule.quarantines] if self.suite else []
        if any(words in type_ for type_ in holding for words in _ACROSS_ROWS):
            raise UnprovenError("its quarantine compares rows")
        return Refresh(self.warehouse, plan, inputs)

    def replacement(self, refresh: "Refresh", delta: "Delta", key: Sequence[str]) -> Computed:
        """The rows to write, and the slice that they replace, for a table that is just its query's rows."""
        assert self.stored
        kept = self.stored.shape
        if kept.keys() != self.query.shape.keys() or any(
            t not in (kept[c], types.NULL) for c, t in self.query.shape.items()
        ):
            raise UnprovenError("it keeps old columns for held rows")
        facts, usable = refresh.facts[refresh.columns.root], self.matchable(refresh)
        stored_as = {field: name for name, field in usable.items()}
        proven = tuple(stored_as[field] for field in facts.key) if set(facts.key) <= stored_as.keys() else ()
        if held_count(self.catalog, self.table):  # so the stored rows are not quite the query's old ones
            return self.by_columns(refresh, key or proven or list(usable))
        if delta.region and all(value.name in stored_as for value in delta.region.values.values()):
            slice_ = self._slice(delta.region)
            proven = proven or (
                tuple(key) if set(slice_.columns) <= set(key) else ()
            )  # a repeat is in the draft
        elif identity := key or proven:
            slice_ = self._slice(self._keys(refresh, identity, old_only=True), identity)
            self._refuse_drift(slice_)
        else:
            return self.by_columns(refresh, list(usable), check=True)
        rows = self._evaluate(refresh, delta.rows("new"))
        if key and not (proven and set(proven) <= set(key)):
            self._refuse_repeats(rows, key, slice_)
        return Computed("incremental", "", rows, slice_)

    def by_columns(self, refresh: "Refresh", columns: Sequence[str], check: bool = False) -> Computed:
        """All the rows that share their values in these columns with a changed row."""
        root = refresh.columns.root
        if (keys := self._keys(refresh, columns)) is None:
            return Computed("skipped", "none of its rows changed")
        if check and any(self.query.shape[name] == types.DOUBLE for name in columns):
            self._refuse_drift(self._slice(self._keys(refresh, columns, old_only=True), columns))
        key, delta = set(refresh.facts[root].key), refresh.delta(root)
        complete = key and key <= {
            value.name for value in keys.values.values()
        }  # no other row has such values
        select = (
            delta.rows("new") if delta and complete and not held_count(self.catalog, self.table) else None
        )
        rows = self._evaluate(refresh, select or refresh.rows(root, "new", keys))
        return Computed("incremental", "", rows, self._slice(keys))

    def no_rows(self, key: Sequence[str]) -> Computed:
        return Computed("incremental", "", self._nothing(self.query.shape), self._slice(None, key))

    def _nothing(self, shape: Shape) -> str:
        return f"({self.warehouse.dialect.project('(SELECT 1 AS one) AS one WHERE FALSE', {}, shape)})"

    def matchable(self, refresh: "Refresh") -> dict[str, str]:
        """The columns by which stored rows can be found, each with the query's name for it."""
        unstable = refresh.facts[refresh.columns.root].unstable
        fields = {c.name: (c.field or "").lower() for c in self.query.columns if c.type != types.JSON}
        return {name: field for name, field in fields.items() if field not in unstable}

    def _keys(self, refresh: "Refresh", columns: Sequence[str], old_only: bool = False) -> "Keys | None":
        from kit.query.restriction import column

        usable = self.matchable(refresh)
        if not columns or not set(columns) <= usable.keys():
            raise UnprovenError("no column tells its rows apart reliably")
        values = [column(usable[name]) for name in columns]
        found = refresh.changed_keys(refresh.columns.root, "kit_rows", values)
        return refresh.keys(found[:1] if old_only else found, values)

    def _slice(self, keys: "Keys | None", columns: Sequence[str] = ()) -> Matching:
        sql = self.warehouse.dialect
        if keys is None:
            shape = {name: self.query.shape[name] for name in columns}
            return Matching(columns, self._nothing(shape), shape)
        named = ", ".join(f"{sql.name(key)} AS {sql.name(value.name)}" for key, value in keys.values.items())
        fields = {value.name for value in keys.values.values()}
        shape = {c.name: c.type for c in self.query.columns if (c.field or "").lower() in fields}
        select = self.query.over(self.warehouse, f"SELECT {named} FROM {keys.relation} AS k", shape)
        return Matching(list(shape), f"(SELECT DISTINCT * FROM ({select}) AS k)", shape)

    def _evaluate(self, refresh: "Refresh", select: str) -> str:
        return refresh.keep(self.query.over(self.warehouse, select))[0]

    def _refuse_drift(self, old: Matching) -> None:
        """A float that is computed again may differ in its last digit, and miss its stored row."""
        if types.DOUBLE not in old.shape.values():
            return
        sql = self.warehouse.dialect
        stored = in_slice(sql, f"({self.catalog.select(self.table)})", self.query.shape, old)
        found = f"SELECT COUNT(*) FROM (SELECT DISTINCT {sql.names(old.columns)} FROM {stored} AS s) AS found"
        if self.warehouse.value(f"SELECT (SELECT COUNT(*) FROM {old.relation} AS k) - ({found})"):
            raise UnprovenError("its floats came out differently")

    def _refuse_repeats(self, rows: str, key: Sequence[str], slice_: Matching) -> None:
        """A new row would take the place of an unchanged one with its key. The gate must see both."""
        sql = self.warehouse.dialect
        shape = {name: self.query.shape[name] for name in (*key, *slice_.columns)}
        same = f"EXISTS (SELECT 1 FROM {rows} AS n WHERE {equal(sql, key, 'n', 'o')})"
        met = f"(SELECT * FROM ({self.catalog.select(self.table, shape)}) AS o WHERE {same})"
        if self.warehouse.rows(
            f"SELECT 1 FROM {in_slice(sql, met, shape, slice_, inside=False)} AS o LIMIT 1"
        ):
            raise UnprovenError("a key repeats")
