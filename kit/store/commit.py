"""Committing: DDL that widens, the one transaction, and DDL that tidies up."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import msgspec

from kit.engines.base import CommitUnknownError, Shape, TryAgainError, Warehouse, physical
from kit.engines.catalog import (
    COMMITS,
    FORMAT,
    HEAD,
    REMOVED,
    STAMP,
    VERSIONS,
    Catalog,
    save_entries,
    side_table,
    take_lock,
)
from kit.engines.consistency import read_latest, with_head
from kit.engines.entries import CatalogEntry, TableEntry, ViewEntry, update
from kit.project.errors import UNCHANGED, ConflictError, KitError, WarehouseError
from kit.query.personal import earlier_origins
from kit.store.change import Write
from kit.store.columns import Layout
from kit.store.comments import save_comments
from kit.values import types
from kit.values.names import COMMIT

THIS_COMMIT = -1  # in an entry's `reads`: the table was read as drafted in the same stage


class InputChangedError(ConflictError):
    """Another run committed a table of `Commit.inputs`."""


@dataclass
class Commit:
    """Everything that lands together."""

    warehouse: Warehouse
    stage: str
    run: str | None = None
    writes: list[Write] = field(default_factory=list)
    # Entries with no rows of their own: views, stages, new owners. Each `commit` is the version it replaces.
    entries: list[CatalogEntry] = field(default_factory=list)
    inputs: dict[str, int] = field(default_factory=dict)  # the versions that the drafts were checked against
    token: str = field(default_factory=lambda: uuid4().hex)

    def apply(self) -> int:
        """Commit, and give the commit's id."""
        warehouse = self.warehouse
        try:
            with warehouse.together():
                catalog = Catalog.read(warehouse)
                if (
                    warehouse.epoch
                    and not warehouse.hold_is_snapshot
                    and not all(_keeps_columns(catalog, write) for write in self.writes)
                ):
                    warehouse.epoch = object()  # no DDL on the word of a cached catalog
                    catalog = Catalog.read(warehouse)
                self.refuse_conflict(catalog)
                catalog = self._widen(catalog)
                with self._transaction():
                    commit = self._write(catalog)
                with nullcontext() if warehouse.transactional_ddl else _after(commit):
                    self._tidy(catalog, commit)
        except CommitUnknownError as error:
            return self._find_out(error)
        except TryAgainError:
            return self.apply()
        except KitError as error:
            error.state = error.state or UNCHANGED
            error.next_step = error.next_step or "Run the stage again once the cause is mended."
            raise
        return commit

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Where tidying follows the transaction, it must follow one that landed unconfirmed too."""
        try:
            with self.warehouse.transaction():
                yield
        except CommitUnknownError as error:
            self._find_out(error)

    def _find_out(self, error: CommitUnknownError) -> int:
        try:
            commit = self._look_up()
        except WarehouseError as second:
            raise WarehouseError(
                f"COMMIT got no answer ({error.cause}), and asking again failed too: {second.cause}",
                "It is not known whether the stage was published. It landed whole or not at all.",
                "Run the stage again: it carries on from whatever was committed.",
                commit_status="unknown",
            ) from None
        if commit is None:
            raise WarehouseError(
                f"COMMIT failed and did not land: {error.cause}", UNCHANGED, "Run the stage again."
            )
        return commit

    def _look_up(self) -> int | None:
        """This commit's id, if it landed."""
        warehouse, sql = self.warehouse, self.warehouse.dialect
        with warehouse.transaction():
            if HEAD not in warehouse.shapes():
                return None
            take_lock(warehouse)  # waits for a COMMIT that is still under way
            landed = (
                f"SELECT '#landed', MAX(commit_id) FROM {sql.table(COMMITS)} WHERE token = '{self.token}'"
            )
            return read_latest(warehouse, landed)["#landed"]

    def recover(self) -> int | None:
        """After `apply` was cut short: if the commit landed, finish tidying up and give its id."""
        commit = self._look_up()
        if commit is not None and not self.warehouse.transactional_ddl:
            catalog = Catalog.read(self.warehouse)
            if _are_at(catalog, self._expected(), commit):
                self._tidy(catalog, commit)
        return commit

    def _expected(self) -> dict[str, int]:
        written = {w.entry.name: w.change.stored.commit if w.change.stored else 0 for w in self.writes}
        return written | {entry.name: entry.commit for entry in self.entries}

    def refuse_conflict(self, catalog: Catalog) -> None:
        entries = catalog.entries
        self._refuse_conflict({name: entries[name].commit for name in self._expected() if name in entries})

    def _refuse_conflict(self, versions: dict[str, int]) -> None:
        stages = {entry.name for entry in self.entries if entry.kind == "stage"}
        for name, expected in self._expected().items():
            if versions.get(name, 0) != expected and name not in stages:
                raise ConflictError(
                    f"Another run changed {name} after this stage drafted it.",
                    f"{name} holds the other run's rows. Nothing from this one was published.",
                    "Run the stage again from the top, so that it drafts from the new rows.",
                )

    def _widen(self, catalog: Catalog) -> Catalog:
        """DDL that loses nothing if the transaction never happens."""
        warehouse, shapes = self.warehouse, dict(catalog.shapes)
        catalog.create_state_tables([*self.entries, *(write.entry for write in self.writes)])
        governed = self._check_policies(catalog)
        for write in self.writes:
            table, change = write.entry.name, write.change
            wanted = {table: change.layout.wide | STAMP}
            if change.updated or change.deleted:
                undo = side_table("undo", table)
                wanted[undo] = _holding_both(shapes.get(undo, {}), wanted[table] | {REMOVED: types.INTEGER})
            for name, shape in wanted.items():
                warehouse.reshape(
                    name,
                    shapes.get(name),
                    shape,
                    lambda: self.refuse_conflict(Catalog.read(warehouse)),
                    transient=write.entry.transient,
                )
                shapes[name] = physical(shape)
        # Before the commit, so that a crash cannot leave an entry whose clustering key was never set.
        for entry in (*self.entries, *(write.entry for write in self.writes)):
            was = catalog.stored(entry.name)
            if isinstance(entry, TableEntry) and entry.cluster_by != (was.cluster_by if was else ()):
                warehouse.cluster(entry.name, entry.cluster_by)
        for table in governed:
            warehouse.protect_copies(table)
        return replace(catalog, shapes=shapes)

    def _check_policies(self, catalog: Catalog) -> list[str]:
        """Refuse what would lose or bypass a policy. Gives the tables that have one."""
        altered: dict[str, list[str]] = {}
        compared: dict[str, Shape] = {}
        adds_rows = any(any(_counts(write).values()) for write in self.writes)
        for write in self.writes:
            name, layout = write.entry.name, write.change.layout
            has = catalog.shapes.get(name, {})
            wide, final = physical(layout.wide | STAMP), physical(layout.shape | STAMP)
            changed = [
                column for column, type_ in has.items() if not wide.get(column) == final.get(column) == type_
            ]
            # Rows that seem unchanged may only seem so: a null can equal a masked value.
            if has and (changed or adds_rows or write.change.delta):
                altered[name] = changed
                if write.change.delta:
                    compared[name] = has
        for entry in self.entries:
            if _redefines(catalog, entry) and entry.name in catalog.shapes:
                altered[entry.name] = [""]
        return self.warehouse.check_policies(altered, compared) if altered or adds_rows else []

    def _write(self, catalog: Catalog) -> int:
        warehouse, sql = self.warehouse, self.warehouse.dialect
        now = datetime.now(UTC)
        expired = now - timedelta(days=warehouse.target.keep_days)
        names = ", ".join(map(sql.string, self._expected())) or "NULL"
        warehouse.rows(f"UPDATE {sql.table(HEAD)} SET commit_id = commit_id + 1, format_version = {FORMAT}")
        watched = ", ".join([names, *map(sql.string, self.inputs)])
        latest = (
            f"SELECT name, MAX(commit_id) FROM {sql.table(VERSIONS)} WHERE name IN ({watched}) GROUP BY name "
            f"UNION ALL SELECT '#expired', COALESCE(MAX(commit_id), 0) FROM {sql.table(COMMITS)} "
            f"WHERE committed_at <= {sql.literal(expired)}"
        )
        needs_columns = not warehouse.transactional_ddl and any(
            any(_counts(write).values()) or not _keeps_columns(catalog, write) for write in self.writes
        )
        with warehouse.ahead(with_head(warehouse, latest)):
            shapes = warehouse.shapes() if needs_columns else catalog.shapes
            found = read_latest(warehouse, latest, taken=1)
        self._refuse_conflict(found)
        for name, version in self.inputs.items():
            if found.get(name) != version:
                raise InputChangedError(f"Another run changed {name} while this stage was reading it.")
        for name in (write.entry.name for write in self.writes):
            if shapes.get(name) != catalog.shapes[name]:
                raise ConflictError(
                    f"Another run changed the columns of {name} while this stage was publishing."
                )
        commit = found["#head"]
        horizon = found["#expired"] if warehouse.target.keep_days else commit
        entries: list[CatalogEntry] = [self._write_table(catalog, w, commit, horizon) for w in self.writes]
        entries += [_stamped(catalog, entry, commit) for entry in self.entries]
        if entries:
            save_entries(warehouse, entries)
        changed = msgspec.json.encode({w.entry.name: _counts(w) for w in self.writes}).decode()
        warehouse.insert(COMMITS, [(commit, self.token, now, self.run, self.stage, changed)])
        if horizon:
            warehouse.rows(
                f"DELETE FROM {sql.table(VERSIONS)} USING (SELECT name AS kit_name, MAX(commit_id) AS kit_kept "
                f"FROM {sql.table(VERSIONS)} WHERE name IN ({names}) AND commit_id <= {horizon} GROUP BY name) AS k "
                "WHERE name = k.kit_name AND commit_id < k.kit_kept"
            )
        return commit

    def _write_table(self, catalog: Catalog, write: Write, commit: int, horizon: int) -> TableEntry:
        warehouse, sql, change = self.warehouse, self.warehouse.dialect, write.change
        stored, wide, undo = change.stored, change.layout.wide, side_table("undo", write.entry.name)
        table = sql.table(write.entry.name)
        if change.updated or change.deleted:
            removed = (
                f"(SELECT o.*, {commit} AS {sql.name(REMOVED)} FROM {change.draft.within or table} AS o "
                f"JOIN {change.delta} AS d ON {change.matches('o')} WHERE d.kit_old > 0) AS removed"
            )
            logged = wide | STAMP | {REMOVED: types.INTEGER}
            wanted = {name: catalog.shapes[undo][name] for name in logged}
            warehouse.rows(
                f"INSERT INTO {sql.table(undo)} ({sql.names(wanted)}) {sql.project(removed, logged, wanted)}"
            )
            warehouse.rows(
                f"DELETE FROM {table} AS o USING {change.delta} AS d WHERE {change.matches('o')} AND d.kit_old > 0"
            )
        if change.inserted or change.updated:
            with nullcontext() if change.delta else warehouse.copying(change.inserted, len(wide)):
                warehouse.rows(
                    f"INSERT INTO {table} ({sql.names([*wide, COMMIT])}) "
                    f"SELECT {sql.names(wide)}, {commit} FROM {change.added()} AS added"
                )
        last_logged = commit if change.updated or change.deleted else stored.changed if stored else 0
        if stored and min(horizon, last_logged) > stored.horizon and undo in catalog.shapes:
            warehouse.rows(f"DELETE FROM {sql.table(undo)} WHERE {sql.name(REMOVED)} <= {horizon}")
        same_form = stored and (stored.shape, stored.key) == (change.layout.shape, change.draft.key)
        reshaped = stored.reshaped if stored and same_form else commit
        return update(
            write.entry,
            commit=commit,
            created=stored.created if stored else commit,
            changed=commit if any(_counts(write).values()) or not stored else max(stored.changed, reshaped),
            reshaped=reshaped,
            transient=(stored or write.entry).transient,  # a table stays as it was made
            horizon=max(stored.horizon, horizon) if stored else commit,
            columns=change.layout.columns,
            key=change.draft.key,
            rows=change.rows,
            earlier=earlier_origins(stored, write.entry),
            reads={name: commit if at == THIS_COMMIT else at for name, at in write.entry.reads.items()},
        )

    def _tidy(self, catalog: Catalog, commit: int) -> None:
        def still_ours() -> None:
            if not _are_at(Catalog.read(self.warehouse), [write.entry.name for write in self.writes], commit):
                raise ConflictError("A later run has published these tables, and tidies them itself.")

        def reshape(shape_of: Callable[[Layout], Shape]) -> None:
            for write in self.writes:
                name, wanted = write.entry.name, physical(shape_of(write.change.layout) | STAMP)
                with suppress(ConflictError):
                    self.warehouse.reshape(name, catalog.shapes[name], wanted, still_ours)
                    catalog.shapes[name] = wanted

        # A new view needs the new types, and an old one the old columns.
        views = [entry for entry in self.entries if isinstance(entry, ViewEntry)]
        if views:
            reshape(lambda layout: layout.wide | layout.shape)
        for view in views:
            self.warehouse.define_view(view.name, view.definition)
        reshape(lambda layout: layout.shape)
        written = [update(write.entry, columns=write.change.layout.columns) for write in self.writes]
        before = {name: entry for name, entry in catalog.entries.items() if entry.commit != commit}
        save_comments(self.warehouse, [*written, *self.entries], before)
        for rejected in {
            side_table("rejected", write.entry.name) for write in self.writes
        } & catalog.shapes.keys():
            self.warehouse.drop(rejected)


@contextmanager
def _after(commit: int) -> Iterator[None]:
    try:
        yield
    except WarehouseError as error:
        error.commit_status = "landed"
        error.state = (
            f"The rows and cursors were published as commit {commit}; views or columns are not yet tidied."
        )
        raise


def _are_at(catalog: Catalog, names: Iterable[str], commit: int) -> bool:
    """Whether nobody has published or dropped any of them since that commit."""
    return all(name in catalog.entries and catalog.entries[name].commit == commit for name in names)


def _stamped(catalog: Catalog, entry: CatalogEntry, commit: int) -> CatalogEntry:
    """The version that a commit stores for an entry whose rows it does not write."""
    was = catalog.entries.get(entry.name)
    if was is None:
        return update(entry, commit=commit, created=commit, changed=commit)
    entry = update(entry, commit=commit, created=was.created, changed=was.changed)
    if isinstance(entry, TableEntry) and entry.shape != was.shape:
        return update(entry, changed=commit, reshaped=commit)
    return update(entry, changed=commit) if _redefines(catalog, entry) else entry


def _redefines(catalog: Catalog, entry: CatalogEntry) -> bool:
    was = catalog.view(entry.name)
    return isinstance(entry, ViewEntry) and was is not None and was.definition != entry.definition


def _keeps_columns(catalog: Catalog, write: Write) -> bool:
    stored, layout = write.change.stored, write.change.layout
    return bool(stored and stored.shape == layout.shape == layout.wide) and not catalog.is_untidy(
        write.entry.name
    )


def _counts(write: Write) -> dict[str, int]:
    return {
        "inserted": write.change.inserted,
        "updated": write.change.updated,
        "deleted": write.change.deleted,
    }


def _holding_both(log: Shape, table: Shape) -> Shape:
    """The undo log outlives changes of type, so a column that has had two becomes text or JSON."""
    both = dict(log)
    for name, type_ in physical(table).items():
        if both.setdefault(name, type_) != type_:
            both[name] = types.JSON if types.JSON in (both[name], type_) else types.TEXT
    return both
