"""From a query's changed rows to a draft: the rows to write, and the slice of the table that they replace."""

from collections.abc import Sequence

from kit.engines.catalog import Catalog
from kit.engines.entries import TableEntry
from kit.engines.slices import Matching, in_slice
from kit.query.incremental import Delta, Refresh
from kit.query.inputs import UnprovenError
from kit.query.restriction import Keys, column
from kit.stages.evaluating import Query
from kit.store.keys import with_keys
from kit.store.quarantine import held_count
from kit.values import types

Part = tuple[str, Matching]  # a relation in the stored names and types, and its slice


class Replacement:
    def __init__(
        self, refresh: Refresh, delta: Delta, query: Query, catalog: Catalog, stored: TableEntry
    ) -> None:
        self.refresh, self.delta, self.query, self.catalog, self.stored = (
            refresh,
            delta,
            query,
            catalog,
            stored,
        )
        self.warehouse, self.sql, self.root = refresh.warehouse, refresh.sql, refresh.columns.root
        facts = refresh.facts[self.root]
        # The columns by which stored rows can be found, each with the query's name for it.
        fields = {c.name: (c.field or "").lower() for c in query.columns if c.type != types.JSON}
        self.fields = {name: field for name, field in fields.items() if field not in facts.unstable}
        proven = tuple(name for name, field in self.fields.items() if field in facts.key)
        self.unique = proven if len(proven) == len(facts.key) else ()  # no two rows can share these
        self.holds_rows = bool(held_count(catalog, stored.name))  # so it is not quite the query's old rows

    def of_table(self, key: Sequence[str]) -> Part | None:
        """For a table that is just its query's rows. None where none of them changed."""
        kept, shape, region = self.stored.shape, self.query.shape, self.delta.region
        if kept.keys() != shape.keys() or any(
            type_ not in (kept[name], types.NULL) for name, type_ in shape.items()
        ):
            raise UnprovenError("it keeps old columns for held rows")
        identity, repeats_show = key or self.unique, bool(self.unique and set(self.unique) <= set(key))
        if self.holds_rows:
            return self.by_columns(identity or list(self.fields))
        if region and {value.name for value in region.values.values()} <= set(self.fields.values()):
            slice_ = self._slice(region)
            repeats_show |= set(slice_.columns) <= set(key)  # both rows would be in the draft
        elif identity:
            slice_ = self._old_slice(identity)
        else:
            if types.DOUBLE in (shape[name] for name in self.fields):
                self._old_slice(list(self.fields))
            return self.by_columns(list(self.fields))
        rows = self._evaluate(self.delta.rows("new"))
        if key and not repeats_show:
            self._refuse_repeats(rows, key, slice_)
        return rows, slice_

    def by_columns(self, columns: Sequence[str]) -> Part | None:
        """All the rows that share their values in these columns with a changed row."""
        if (keys := self._keys(columns)) is None:
            return None
        complete = self.unique and set(self.unique) <= set(columns) and not self.holds_rows
        select = self.delta.rows("new") if complete else self.refresh.rows(self.root, "new", keys)
        return self._evaluate(select), self._slice(keys)

    def _keys(self, columns: Sequence[str], old_only: bool = False) -> Keys | None:
        if not columns or not set(columns) <= self.fields.keys():
            raise UnprovenError("no column tells its rows apart reliably")
        values = [column(self.fields[name]) for name in columns]
        found = self.refresh.changed_keys(self.root, "kit_rows", values)
        return self.refresh.keys(found[:1] if old_only else found, values)

    def _slice(self, keys: Keys) -> Matching:
        sql, fields = self.sql, {value.name for value in keys.values.values()}
        named = ", ".join(f"{sql.name(key)} AS {sql.name(value.name)}" for key, value in keys.values.items())
        shape = {name: self.query.shape[name] for name, field in self.fields.items() if field in fields}
        select = self.query.over(self.warehouse, f"SELECT {named} FROM {keys.relation} AS k", shape)
        return Matching(list(shape), f"(SELECT DISTINCT * FROM ({select}) AS k)", shape)

    def _old_slice(self, columns: Sequence[str]) -> Matching:
        """The stored rows that went, by their values in these columns."""
        if (keys := self._keys(columns, old_only=True)) is None:
            return self.query.no_rows(self.warehouse, columns)[1]
        old = self._slice(keys)
        if types.DOUBLE in old.shape.values():  # one that is computed again may differ in its last digit
            stored = in_slice(self.sql, f"({self.catalog.select(self.stored.name)})", self.query.shape, old)
            found = f"SELECT COUNT(*) FROM (SELECT DISTINCT {self.sql.names(old.columns)} FROM {stored} AS s) AS found"
            if self.warehouse.value(f"SELECT (SELECT COUNT(*) FROM {old.relation} AS k) - ({found})"):
                raise UnprovenError("its floats came out differently")
        return old

    def _evaluate(self, select: str) -> str:
        return self.refresh.keep(self.query.over(self.warehouse, select))[0]

    def _refuse_repeats(self, rows: str, key: Sequence[str], slice_: Matching) -> None:
        """A new row would take the place of an unchanged one with its key. The gate must see both."""
        sql, shape = self.sql, {name: self.query.shape[name] for name in (*key, *slice_.columns)}
        old = f"({self.catalog.select(self.stored.name, shape)})"
        met = f"({with_keys(sql, old, rows, key)})"
        if self.warehouse.rows(
            f"SELECT 1 FROM {in_slice(sql, met, shape, slice_, inside=False)} AS o LIMIT 1"
        ):
            raise UnprovenError("a key repeats")
