"""Incremental refresh. Each relation of a query gets two small ones, `before` and `after`, such that
new = old - before + after."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from sqlglot import exp

from kit.query.analysis.normalize import aliases_in
from kit.query.analysis.relations import Link, Relation, Scan, Select, SetOperation
from kit.query.inputs import UnprovenError
from kit.query.restriction import Keys, Restriction, Version, column, routes_from
from kit.query.translate.nodes import Node

VERSIONS: tuple[Version, ...] = ("old", "new")
UNSTABLE = "it chooses rows by a value that can vary, such as a sum of floats"
_GROUPING = ("expressions", "distinct", "group", "having", "qualify", "order")


@dataclass(frozen=True)
class Delta:
    rows: Callable[[Version], str]  # the SELECT of `before` for "old", and of `after` for "new"
    region: Keys | None = None  # where those are simply all the old and all the new rows with these keys


class Refresh(Restriction):
    def root_delta(self) -> Delta | None:
        """None where no row can differ."""
        self._deltas: dict[Relation, Delta | None] = {}
        return self.delta(self.columns.root)

    def delta(self, relation: Relation) -> Delta | None:
        if relation not in self._deltas:
            if isinstance(relation, Scan):
                found = self._of_scan(relation)
            elif isinstance(relation, SetOperation):
                found = self._of_set_operation(relation)
            else:
                found = self._of_select(relation)
            self._deltas[relation] = found and Delta(cache(found.rows), found.region)
        return self._deltas[relation]

    def changed_keys(
        self, relation: Relation, alias: str, values: Sequence[Node], nulls: bool = True
    ) -> list[str]:
        """SELECTs of some values in each of a relation's changed rows, old and new."""
        if (delta := self.delta(relation)) is None:
            return []
        read = {node.name for value in values for node in value.find_all(exp.Column)}
        if (
            delta.region
            and read <= (names := {value.name: key for key, value in delta.region.values.items()}).keys()
        ):
            listed = ", ".join(
                f"{self.sql.name(key)} AS {self.sql.name(name)}" for name, key in names.items()
            )
            return [
                self.key_select(f"SELECT {listed} FROM {delta.region.relation} AS k", alias, values, nulls)
            ]
        if self.facts[relation].unstable_rows or read & self.facts[relation].unstable:
            raise UnprovenError(UNSTABLE)
        return [self.key_select(delta.rows(version), alias, values, nulls) for version in VERSIONS]

    def _of_scan(self, scan: Scan) -> Delta | None:
        if (changes := self.inputs[scan.name].changes) is None:
            return None
        select = f"SELECT {self.sql.names(scan.columns)} FROM {changes} AS kit_changes WHERE kit_sign ="
        return Delta(lambda version: f"{select} {-1 if version == 'old' else 1}")

    def _of_set_operation(self, operation: SetOperation) -> Delta | None:
        deltas = [self.delta(side) for side in operation.sides]
        if not any(deltas):
            return None

        def sides(version: Version) -> list[str]:
            # A side with no change still has a say in the columns' types.
            return [
                delta.rows(version) if delta else self.where(self.rows(side, version), "kit_rows", ["FALSE"])
                for side, delta in zip(operation.sides, deltas, strict=True)
            ]

        if operation.operator == "UNION ALL":
            return Delta(lambda version: self.plan.combine(operation, sides(version)))
        if self.facts[operation].unstable_rows:
            raise UnprovenError(UNSTABLE)
        everything = SetOperation("UNION ALL", operation.sides, operation.pairs)
        values = [column(name) for name in operation.columns]
        found = [
            self.key_select(self.plan.combine(everything, sides(v)), "kit_rows", values) for v in VERSIONS
        ]
        keys = self.keys(found, values)
        return Delta(lambda version: self.rows(operation, version, keys), keys) if keys else None

    def _of_select(self, select: Select) -> Delta | None:
        changed = [alias for alias, source in select.sources.items() if self.delta(source.relation)]
        if not changed:
            return None
        if select.partition == []:
            raise UnprovenError("it has a total, or a window over all rows")
        driver, routes = self._choose_driver(select, changed)
        if (driving := self._driving_rows(select, driver, routes)) is None:
            return None
        if select.partition is None:
            region = driving.region and self._as_output(select, driving.region)
            return Delta(
                lambda version: self.joined(select, version, {driver: driving.rows(version)}), region
            )
        if (groups := self._changed_groups(select, driver, driving)) is None:
            return None
        return Delta(lambda version: self.of_keys(select, version, groups), self._as_output(select, groups))

    def _choose_driver(self, select: Select, changed: list[str]) -> tuple[str, dict[str, list[Link]]]:
        """The source by whose rows the SELECT's are told apart: one that each of them has a row of, and from
        which equalities lead to every change. The largest has the fewest for each of its own."""
        links = [
            link
            for link in select.links
            if self.columns.is_stable(select, link.parent_value)
            and self.columns.is_stable(select, link.child_value)
        ]
        inner = [alias for alias, source in select.sources.items() if source.role == "inner"]
        inner.sort(key=lambda alias: ([alias] != changed, -self.facts[select.sources[alias].relation].rows))
        for driver in inner:
            routes = routes_from([driver], links)
            if set(changed) <= {driver, *routes}:
                return driver, routes
        raise UnprovenError("a changed table is joined with no equality")

    def _driving_rows(self, select: Select, driver: str, routes: dict[str, list[Link]]) -> Delta | None:
        """The driver's changed rows, and its others that join with a change."""
        relation = select.sources[driver].relation
        own, touched = self.delta(relation), self._touched(select, driver, routes)
        if not touched:
            if own is None or own.region is None:
                return own
            named = {key: column(value.name, driver) for key, value in own.region.values.items()}
            return Delta(own.rows, own.region.on(named))

        def rows(version: Version) -> str:
            parts = [self.of_source(select, driver, version, keys) for keys in touched]
            parts += [own.rows(version)] if own else []
            outside = [f"NOT {self.matches(keys)}" for keys in touched]  # so that no row comes twice
            return " UNION ALL ".join(self.where(part, driver, outside[:at]) for at, part in enumerate(parts))

        return Delta(rows)

    def _touched(self, select: Select, parent: str, routes: dict[str, list[Link]]) -> list[Keys]:
        """The keys of a source's rows that join with a change in the sources beyond it."""
        touched = []
        for child, links in ((child, links) for child, links in routes.items() if links[0].parent == parent):
            relation, values = select.sources[child].relation, [link.child_value for link in links]
            found = self.changed_keys(relation, child, values, links[0].null_safe)
            # Its changed rows are counted already, and its others are the same in both versions.
            for keys in self._touched(select, child, routes):
                if self.facts[relation].unstable_rows:
                    raise UnprovenError(UNSTABLE)
                rows = self.of_source(select, child, "new", keys)
                found.append(self.key_select(rows, child, values, links[0].null_safe))
            if found and links[0].three_valued:
                if (probe := self.keys(found, values)) and probe.nulls:
                    raise UnprovenError("a null came or went under NOT IN")
                found.append("SELECT NULL")  # a null is NOT IN only an empty list
            if found and (joining := self.keys(found, [link.parent_value for link in links])):
                touched.append(joining)
        return touched

    def _changed_groups(self, select: Select, driver: str, driving: Delta) -> Keys | None:
        values = [value for value in select.partition or () if self.columns.is_stable(select, value)]
        if not values:
            raise UnprovenError(UNSTABLE)
        if (region := driving.region) and all(value in values for value in region.values.values()):
            return region
        if self.facts[select].unstable_input:
            raise UnprovenError(UNSTABLE)
        tree = select.tree.copy()
        for part in _GROUPING:
            tree.set(part, None)
        tree.set("expressions", self.key_list(values))
        if all(aliases_in(value) == {driver} for value in values) and len(select.sources) > 1:
            # Groups that turn out to have no row cost less than the joins that would rule them out.
            found = [self.key_select(driving.rows(version), driver, values) for version in VERSIONS]
        else:
            found = [self.joined(select, v, {driver: driving.rows(v)}, tree=tree) for v in VERSIONS]
        return self.keys(found, values)

    def _as_output(self, select: Select, keys: Keys) -> Keys | None:
        """The same keys, matched with the SELECT's own columns, if it passes them all on."""
        names = {value.unnest(): name for name, value in select.fields.items()}
        if not all(value in names for value in keys.values.values()):
            return None
        return keys.on({key: column(names[value]) for key, value in keys.values.items()})
