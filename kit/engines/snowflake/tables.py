"""Making and altering tables and views. A table is never replaced: that would drop its policies, tags
and time travel, and make its streams stale."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from uuid import uuid4

from kit.engines.base import Shape, physical
from kit.engines.catalog import companions, take_lock
from kit.engines.consistency import read_latest
from kit.engines.snowflake import policies, roles, tags
from kit.engines.snowflake.connection import ConnectionLostError
from kit.engines.snowflake.dialect import COLLATED
from kit.engines.snowflake.policies import WHOLE
from kit.engines.snowflake.session import SnowflakeSession
from kit.engines.snowflake.transfer import stored_type
from kit.project.errors import ConflictError, WarehouseError
from kit.values import types
from kit.values.names import COMMIT

NO_COLLATION = "DEFAULT_DDL_COLLATION = ''"  # an account's `en-ci` would make `a` equal `A`
_SHOW_LIMIT = 10_000  # rows, past which SHOW is cut short or fails
_SCRATCH = re.compile(r"_kit\.(work|snowpark_temp)_|\w+\._kit_new_")
_PROBE = re.compile(r"\w+\._kit_probe_")
_TRANSIENT = re.compile(r"_kit\.(undo|held|rejected)__")  # these are not worth paying Fail-safe for
_RETYPING = re.compile(r"_kit_(new|old)_([0-9a-f]{8})_(.+)")


class SnowflakeTables(SnowflakeSession):
    @cached_property
    def _known_schemas(self) -> set[str]:
        return set()

    @cached_property
    def _known_probes(self) -> set[str]:
        return set()

    @cached_property
    def _own_roles(self) -> set[str]:
        """Those of `kit provision`'s writing roles that this session has."""
        names = [roles.named(self.target, job) for job in ("loader", "transformer")]
        asked = (f"IS_ROLE_IN_SESSION({self.dialect.string(name[1:-1])})" for name in names)
        return {
            name for name, has in zip(names, self.rows(f"SELECT {', '.join(asked)}")[0], strict=True) if has
        }

    def _list_schemas(self) -> set[str]:
        self._known_schemas.update(
            row["name"].lower() for row in self.show(f"TERSE SCHEMAS IN DATABASE {self.database}")
        )
        return self._known_schemas

    def create_schema(self, schema: str) -> None:
        """Even with IF NOT EXISTS this takes a privilege that the layers' roles lack, so look first."""
        if schema not in self._known_schemas and schema not in self._list_schemas():
            super().create_schema(schema)
            self._known_schemas.add(schema)

    def shapes(self) -> dict[str, Shape]:
        found = self._shapes()
        if any(map(_half_renamed, found.values())):
            for table, shape in found.items():
                for old, new in {} if self._in_transaction else _half_renamed(shape).items():
                    with suppress(WarehouseError):  # its run was quicker, or this role does not own it
                        self._rename_column(table, old, new)
            found = self._shapes()
        # Better missing than read with nulls in that column's place.
        return {table: shape for table, shape in found.items() if not _half_renamed(shape)}

    def _shapes(self) -> dict[str, Shape]:
        found: dict[str, Shape] = {}
        self._known_probes.clear()
        for row in self._columns():
            schema = row["schema_name"].lower()
            table = f"{schema}.{row['table_name'].lower()}"
            self._known_schemas.add(schema)
            if _PROBE.match(table):
                self._known_probes.add(table)
            elif schema in self.schemas and not _SCRATCH.match(table):
                facts = json.loads(row["data_type"])
                type_ = stored_type(facts["type"], facts.get("precision"), facts.get("scale"))
                found.setdefault(table, {})[row["column_name"].lower()] = (
                    COLLATED if facts.get("collation") else type_
                )
        for table, shape in found.items():
            if COMMIT not in shape or table.startswith("_kit."):  # drafts are never compared with these
                shape.update({name: types.TEXT for name, type_ in shape.items() if type_ == COLLATED})
        return found

    def _columns(self) -> Iterator[dict[str, Any]]:
        """In one statement where they fit; else by schema, and at worst by table."""
        if (listed := self._columns_in(f"DATABASE {self.database}")) is not None:
            yield from listed
            return
        for schema in sorted(self._list_schemas() & set(self.schemas)):
            where = f"{self.database}.{self.dialect.name(schema)}"
            if (listed := self._columns_in(f"SCHEMA {where}")) is not None:
                yield from listed
                continue
            for one in self.show(f"TERSE OBJECTS IN SCHEMA {where}"):
                if one["name"].isupper() and not _SCRATCH.match(f"{schema}.{one['name'].lower()}"):
                    yield from self.show(f"COLUMNS IN {where}.{self.dialect.name(one['name'])}")

    def _columns_in(self, scope: str) -> list[dict[str, Any]] | None:
        try:
            listed = self.show(f"COLUMNS IN {scope}")
        except WarehouseError as error:
            if "exceeds the max number of rows" not in error.cause:
                raise
            return None
        return listed if len(listed) < _SHOW_LIMIT else None

    def reshape(
        self,
        table: str,
        has: Mapping[str, str] | None,
        wanted: Mapping[str, str],
        verify: Callable[[], None] = lambda: None,
        transient: bool = False,
    ) -> None:
        wanted = {
            name: types.TEXT if has is None and type_ == COLLATED else type_
            for name, type_ in physical(wanted).items()
            if not _RETYPING.match(name)
        }
        if has is None:
            self._create_table(table, wanted, transient)
        elif altered := [name for name, type_ in has.items() if wanted.get(name) != type_]:
            found = self._survey([table], [table])
            remade = [name for name in altered if not _same_scale(has[name], wanted.get(name))]
            policies.refuse_loss(table, found.protected(table), remade)
            if found.masked or WHOLE in found.protected(table):
                policies.refuse_hidden(self, table, dict(has))
            self._alter(table, dict(has), wanted, verify)
        elif added := {name: type_ for name, type_ in wanted.items() if name not in has}:
            self._add_columns(table, self._definitions(added))

    def _definitions(self, shape: Shape) -> list[str]:
        sql = self.dialect
        plain = {types.TEXT: " COLLATE ''"}
        return [f"{sql.name(name)} {sql.type(type_)}{plain.get(type_, '')}" for name, type_ in shape.items()]

    def _create_table(self, table: str, shape: Shape, transient: bool) -> None:
        self.create_schema(table.partition(".")[0])
        kind = "TRANSIENT TABLE" if transient or _TRANSIENT.match(table) else "TABLE"
        name, columns = self.dialect.table(table), ", ".join(self._definitions(shape))
        layer = roles.layer_of(self.project, table) if table.startswith("_kit.") else None
        exists = layer in self._known_schemas or (layer and layer in self._list_schemas())
        inherited = policies.survey(self, schemas=[layer]).inherited[layer] if layer and exists else {}
        if not inherited and not self._grants("TABLE", table, name):
            self.rows(f"CREATE {kind} IF NOT EXISTS {name} ({columns})")
            return
        # Under another name until it has its grants and tags, so that a crash leaves none without them.
        new = self.dialect.table(scratch := _scratch_beside(table))
        self.rows(f"CREATE {kind} {new} ({columns})")
        self._grant("TABLE", table, new)
        try:
            tags.apply(self, scratch, inherited, f"the schema {layer}")
            self.rows(f"ALTER TABLE {new} RENAME TO {name}")
        except ConnectionLostError:
            raise
        except WarehouseError as error:
            self.rows(f"DROP TABLE {new}")
            if "already exists" not in error.cause:
                raise

    def _grants(self, kind: str, table: str, name: str) -> list[str]:
        role = roles.owner(self.project, self.target, table)
        return (
            roles.grants(self.project, self.target, kind, table, name)
            if role and role in self._own_roles
            else []
        )

    def _grant(self, kind: str, table: str, name: str) -> None:
        planner = roles.named(self.target, "planner")
        for statement in self._grants(kind, table, name):
            try:
                self.rows(statement)
            except WarehouseError as error:  # an earlier `kit provision` made no such role
                if isinstance(error, ConnectionLostError) or not statement.endswith(planner):
                    raise

    def _add_columns(self, table: str, definitions: Sequence[str]) -> None:
        try:
            self.rows(f"ALTER TABLE {self.dialect.table(table)} ADD COLUMN {', '.join(definitions)}")
        except WarehouseError as error:
            if "already exists" not in error.cause:
                raise
            raise ConflictError(
                f"Another run added the same column to {table}.", next_step="Run the stage again."
            ) from None

    def _rename_column(self, table: str, old: str, new: str) -> None:
        sql = self.dialect
        self.rows(f"ALTER TABLE {sql.table(table)} RENAME COLUMN {sql.name(old)} TO {sql.name(new)}")

    def _drop_columns(self, table: str, columns: Collection[str]) -> None:
        if columns:
            self.rows(
                f"ALTER TABLE {self.dialect.table(table)} DROP COLUMN IF EXISTS {self.dialect.names(columns)}"
            )

    def _alter(self, table: str, has: Shape, wanted: Shape, verify: Callable[[], None]) -> None:
        """A column changes type by way of a new one, which is filled and then takes its name. DDL holds
        no lock, so the working columns are the fence: a run that meets them at its commit gives up, and one
        that drops them as a crash's leftovers makes our rename fail. No step loses a value."""
        sql, name, token = self.dialect, self.dialect.table(table), uuid4().hex[:8]
        self._drop_columns(table, [column for column in has if _RETYPING.match(column)])
        has = {column: type_ for column, type_ in has.items() if not _RETYPING.match(column)}
        retyped = [column for column in has if wanted.get(column, has[column]) != has[column]]
        in_place = [column for column in retyped if _same_scale(has[column], wanted[column])]
        aside = {
            column: f"_kit_old_{token}_{column}"
            for column in has
            if column not in in_place and wanted.get(column) != has[column]
        }
        fresh = {column: f"_kit_new_{token}_{column}" for column in aside if column in wanted}
        added = {column: type_ for column, type_ in wanted.items() if column not in has}
        added |= {new: wanted[column] for column, new in fresh.items()}
        # A drop needs a fence too, or it could take values that another run has just committed.
        fence = f"_kit_new_{token}_{COMMIT}"
        added |= {fence: types.BOOLEAN} if aside.keys() - fresh.keys() else {}
        if added:
            self._add_columns(table, self._definitions(added))
        try:
            with self.transaction():
                take_lock(self)
                read_latest(self, "SELECT '', 0")
                verify()
                if self._shapes().get(table) != has | added:
                    raise _changed_meanwhile(table)
                if fresh:
                    fill = (
                        f"{sql.name(new)} = {sql.convert(sql.name(c), has[c], wanted[c])}"
                        for c, new in fresh.items()
                    )
                    self.rows(f"UPDATE {name} SET {', '.join(fill)}")
        except (ConflictError, WarehouseError) as error:
            if not isinstance(error, ConnectionLostError):
                self._drop_columns(table, [column for column in added if _RETYPING.match(column)])
            raise
        for column in in_place:
            self.rows(
                f"ALTER TABLE {name} ALTER COLUMN {sql.name(column)} SET DATA TYPE {sql.type(wanted[column])}"
            )
        if aside:
            self._swap(table, aside, fresh, fence)

    def _swap(self, table: str, aside: dict[str, str], fresh: dict[str, str], fence: str) -> None:
        sql, name = self.dialect, self.dialect.table(table)
        comments = {row["column_name"].lower(): row["comment"] for row in self.show(f"COLUMNS IN {name}")}
        key = (self.show_one("TABLE", table) or {}).get("cluster_by") or ""
        clustered = aside.keys() & set(re.findall(r"\w+", key.lower()))
        if clustered:  # a column of the key cannot be dropped
            self.cluster(table, ())
        for column, new in fresh.items():
            if comment := comments.get(column):
                self.rows(f"ALTER TABLE {name} ALTER COLUMN {sql.name(new)} COMMENT {sql.string(comment)}")
            self._rename_column(table, column, aside[column])
            try:
                self._rename_column(table, new, column)
            except WarehouseError:
                # `shapes` finishes the rename or undoes it, here or in any other run that came first.
                if aside[column] not in self.shapes().get(table, {}):
                    raise _changed_meanwhile(table) from None
        dropped = [aside[column] if column in fresh else column for column in aside]
        if aside.keys() - fresh.keys():
            try:  # without IF EXISTS, so that nothing is dropped once the fence is gone
                self.rows(f"ALTER TABLE {name} DROP COLUMN {sql.names([fence, *dropped])}")
            except WarehouseError:
                if fence not in self._shapes().get(table, {}):
                    raise _changed_meanwhile(table) from None
                raise
        else:
            self._drop_columns(table, dropped)
        if clustered and clustered <= fresh.keys():
            self.rows(f"ALTER TABLE {name} CLUSTER BY {key.removeprefix('LINEAR')}")

    def cluster(self, table: str, columns: Sequence[str]) -> None:
        change = f"CLUSTER BY ({self.dialect.names(columns)})" if columns else "DROP CLUSTERING KEY"
        self.rows(f"ALTER TABLE {self.dialect.table(table)} {change}")

    def check_policies(
        self, altered: Mapping[str, Collection[str]], compared: Mapping[str, Shape]
    ) -> list[str]:
        tables = {**altered, **compared}
        layers = {table.partition(".")[0] for table in tables} & set(self.project.layers)
        found, governed = self._survey(tables, compared, sorted(layers)), []
        for table in tables:
            protected, schema = found.protected(table), table.partition(".")[0]
            policies.refuse_loss(table, protected, altered.get(table, ()))
            if table in compared and (protected or schema in found.masked):
                policies.refuse_hidden(self, table, compared[table])
            if (protected or found.inherited.get(schema)) and schema != "_kit":
                governed.append(table)
        return governed

    def _survey(
        self, tables: Iterable[str], read: Iterable[str], schemas: Iterable[str] = ()
    ) -> policies.Survey:
        """With a probe of the schemas of the tables that are `read`."""
        probes = self._probes({"_kit", *(table.partition(".")[0] for table in read)})
        found = policies.survey(self, tables, schemas, probes)
        if "_kit" in found.masked:
            raise WarehouseError(
                f"A policy hides values in {probes['_kit']} from the role {self.role}. It comes from a tag on the "
                "schema _kit or on the database, so the role would read its own drafts masked too.",
                next_step="Have the policy show that role the stored values, then run the stage again.",
            )
        return found

    def _probes(self, schemas: set[str]) -> dict[str, str]:
        """A table of one known row in each schema. Each role makes its own, so that it needs no grant."""
        probes = {
            schema: f"{schema}._kit_probe_{_digest(self.role)[:8].lower()}" for schema in sorted(schemas)
        }
        for probe in set(probes.values()) - self._known_probes:
            self.rows(
                f"CREATE TRANSIENT TABLE IF NOT EXISTS {self.dialect.table(probe)} {NO_COLLATION} "
                f"AS {policies.probe_row(self)}"
            )
            self._known_probes.add(probe)
        return probes

    def protect_copies(self, table: str) -> None:
        shapes = self.shapes()
        if table not in shapes:
            return
        schema, copies = table.partition(".")[0], [copy for copy in companions(table) if copy in shapes]
        found = policies.survey(self, [table, *copies], [schema])
        own = tags.on_table(found.definitions[table])
        inherited = {name: own.get(name, value) for name, value in found.inherited[schema].items()}
        for copy in copies:
            columns = {*shapes[copy], *([WHOLE] if _TRANSIENT.match(copy) else [])}
            needed, has = (
                {one for one in found.attachments(table) if one[0] in columns},
                found.attachments(copy),
            )
            if needed - has:
                if has:
                    policies.refuse_hidden(self, copy, shapes[copy])
                self._remake_from_clone(table, copy, shapes, {column for column, _ in needed}, inherited)
            else:
                present = tags.on_table(found.definitions[copy])
                present.pop(tags.UNKNOWN, None)  # two unknown tags need not be the same
                tags.apply(self, copy, dict(sorted(inherited.items() - present.items())), table)

    @contextmanager
    def _with_tags(self, original: str, inherited: tags.Tags, beside: str, kind: str) -> Iterator[str]:
        """What to clone in place of a table, so that the clone has as its own the tags that it inherits."""
        if not inherited:
            yield original
            return
        new = self.dialect.table(scratch := _scratch_beside(beside))
        own = tags.on_table(self.value(f"SELECT {tags.ddl(self, 'TABLE', original)}"))
        self.rows(f"CREATE {kind} {new} CLONE {original}")
        try:
            wanted = {
                name: value for name, value in inherited.items() if name == tags.UNKNOWN or name not in own
            }
            tags.apply(self, scratch, wanted, original.replace('"', "").lower())
            yield new
        finally:
            self.drop(scratch)

    def _remake_from_clone(
        self, table: str, copy: str, shapes: dict[str, Shape], needed: set[str], inherited: tags.Tags
    ) -> None:
        """A clone has its source's policies and tags, and needs no privilege on them."""
        sql, scratch, shape = self.dialect, _scratch_beside(copy), shapes[copy]
        kept = {name for name, type_ in shapes[table].items() if shape.get(name) == type_}
        if differing := sorted(needed - kept - {WHOLE}):
            raise WarehouseError(
                f"{table}.{differing[0]} has a policy or a tag, and {copy} holds that column in another type.",
                next_step=f"Have a policy set on {copy}.{differing[0]} too, then run the stage again.",
            )
        new, kind = sql.table(scratch), "TRANSIENT TABLE" if _TRANSIENT.match(copy) else self._kind_of(table)
        self.rows(f"CREATE {kind} {new} CLONE {sql.table(table)}")
        try:
            self.rows(f"TRUNCATE TABLE {new}")
            tags.apply(self, scratch, inherited, table)
            self._grant("TABLE", copy, new)
            if (self.show_one("TABLE", scratch) or {}).get("cluster_by"):
                self.cluster(scratch, ())
            self._drop_columns(scratch, [name for name in shapes[table] if name not in kept])
            if added := {name: type_ for name, type_ in shape.items() if name not in kept}:
                self._add_columns(scratch, self._definitions(added))
            self.rows(
                f"INSERT INTO {new} ({sql.names(shape)}) SELECT {sql.names(shape)} FROM {sql.table(copy)}"
            )
            self.rows(f"ALTER TABLE {sql.table(copy)} SWAP WITH {new}")
        finally:
            self.drop(scratch)

    def _kind_of(self, table: str, database: str = "") -> str:
        """A transient table's clone must be transient too."""
        transient = (self.show_one("TABLE", table, database) or {}).get("kind") == "TRANSIENT"
        return "TRANSIENT TABLE" if transient else "TABLE"

    def define_view(self, view: str, select: str) -> None:
        sql, name = self.dialect, self.dialect.table(view)
        self.create_schema(view.partition(".")[0])
        columns, was = self.describe(select), self.show_one("VIEW", view)
        # By name, since a view takes `*` by position, and a retyped column moves to its table's end.
        alias = f"KIT_{_digest(select)}_{_digest(columns)}"
        query = f'SELECT {sql.names(columns)} FROM ({select}) AS "{alias}"'
        if was and alias in (was["text"] or ""):
            return
        if was and (protected := policies.survey(self, [view]).protected(view)):
            if select in (was["text"] or ""):
                return
            policies.refuse_loss(view, protected, [WHOLE])
        shared = any(view in map(str.lower, share.views) for share in self.target.provision.shares.values())
        secure = "SECURE " if shared or (was and str(was["is_secure"]).lower() == "true") else ""
        # COPY GRANTS would keep future grants from a new view, and it copies all but ownership.
        self.rows(f"CREATE OR REPLACE {secure}VIEW {name} {'COPY GRANTS ' if was else ''}AS {query}")
        if not was:
            self._grant("VIEW", view, name)
        elif (owner := was["owner"]) and owner != self.value("SELECT CURRENT_ROLE()"):
            role = owner.replace('"', '""')
            self.rows(f'GRANT OWNERSHIP ON VIEW {name} TO ROLE "{role}" COPY CURRENT GRANTS')

    def defined_views(self, selects: Mapping[str, str]) -> set[str]:
        texts = {
            f"{schema}.{one['name'].lower()}": one["text"] or ""
            for schema in {name.partition(".")[0] for name in selects}
            for one in self.show(f"VIEWS IN SCHEMA {self.database}.{self.dialect.name(schema)}")
        }
        return {name for name, select in selects.items() if _digest(select) in texts.get(name, "")}

    def comment(self, table: str) -> str:
        return (self.show_one("TABLE", table) or {}).get("comment") or ""


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16].upper()


def _scratch_beside(table: str) -> str:
    return f"{table.partition('.')[0]}._kit_new_{uuid4().hex}"


def _same_scale(old: str, new: str | None) -> bool:
    """Whether only a number's precision differs, which Snowflake alters in place."""
    sizes = types.digits(old), types.digits(new or "")
    return bool(sizes[0] and sizes[1] and sizes[0][1] == sizes[1][1] and sizes[0][0] < sizes[1][0])


def _half_renamed(shape: Shape) -> dict[str, str]:
    """For each column whose name is free between the two renames of a retyping: the one that takes it."""
    found = {}
    for parts in filter(None, map(_RETYPING.match, shape)):
        if parts[1] == "old" and parts[3] not in shape:
            new = f"_kit_new_{parts[2]}_{parts[3]}"
            found[new if new in shape else parts[0]] = parts[3]
    return found


def _changed_meanwhile(table: str) -> ConflictError:
    return ConflictError(f"Another run changed the columns of {table}.", next_step="Run the stage again.")
