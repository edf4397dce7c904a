"""The catalog as people read it: what each table means, where it comes from and how fresh it is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from kit.display.blocks import Block, Grid, Prose, Shown, Status
from kit.display.times import ago, moment
from kit.engines.catalog import Catalog
from kit.engines.entries import TableEntry, ViewEntry
from kit.project.errors import ConfigError, nearest
from kit.query import lineage
from kit.query.personal import Marks
from kit.query.profile import Field, count_nulls, json_fields
from kit.stages.ownership import is_abandoned
from kit.values import types

STAGE_RUNS = "_kit.stage_runs"


@dataclass(frozen=True)
class ColumnFacts:
    name: str
    type: str
    description: str
    origins: list[list[str]]  # the columns that it is computed from, then theirs, and so on
    nulls: float | None = None  # their share of the rows
    fields: list[Field] = field(default_factory=list)


@dataclass(repr=False)
class TableFacts(Shown):
    """One published table. `profile` fills in its columns."""

    entry: TableEntry | ViewEntry
    rows: int | None
    published: datetime | None  # when its stage last brought it up to date, with or without a change
    changed: datetime | None
    behind: list[str]  # the inputs that have changed since, or are behind themselves
    columns: list[ColumnFacts] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def description(self) -> str:
        return self.entry.descriptions.get("", "")

    def sentences(self) -> Iterator[str]:
        """What it is, what it reads and how fresh it is."""
        entry = self.entry
        size = "" if self.rows is None else f" of {self.rows:,} row{'s' * (self.rows != 1)}"
        key = f", with the key {', '.join(entry.key)}" if entry.key else ""
        inputs = ", ".join(sorted(entry.reads.keys() - {entry.name}))
        yield f"A {entry.kind}{size}{key}, from the stage {entry.owner}." + (
            inputs and f" It reads {inputs}."
        )
        times = {"Last published": self.published, "Last changed": self.changed}
        yield " ".join(f"{what} {moment(when)} ({ago(when)})." for what, when in times.items() if when)
        if self.behind:
            yield Status(f"It is behind {', '.join(self.behind)}.", "warning")

    def blocks(self) -> Iterator[Block]:
        yield self.entry.name + (f": {self.description}" if self.description else "")
        yield from self.sentences()
        header = ["column", "type", "nulls", "description", "comes from"]
        rows = [
            [c.name, c.type, _share(c.nulls), Prose(c.description), Prose(_chain(c))] for c in self.columns
        ]
        shown = 5 if any(column.origins for column in self.columns) else 4
        yield Grid(header[:shown], [row[:shown] for row in rows])
        if fields := [[Prose(f.path), f.type, f.rows] for column in self.columns for f in column.fields]:
            yield Grid(["JSON field, for kit.pick", "type", "rows"], fields)
        yield from self.notes


def _share(nulls: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if nulls is None:
        return ""
    return "<1%" if 0 < nulls < 0.01 else ">99%" if 0.99 < nulls < 1 else f"{nulls:.0%}"


def _chain(column: ColumnFacts) -> str:
    return "\n".join(f"← {', '.join(step)}" for step in column.origins)


def survey(catalog: Catalog) -> dict[str, TableFacts]:
    """Every table and its freshness, without reading any."""
    tables = catalog.tables()
    if not tables:
        return {}
    ids = {number for entry in tables.values() for number in (entry.origin, entry.changed)}
    at = {commit.id: commit.at for commit in catalog.commits(f"commit_id IN ({', '.join(map(str, ids))})")}
    ran, links = _last_successes(catalog), lineage.inputs(catalog.entries)
    outdated = {name: catalog.changed_inputs(entry) for name, entry in tables.items()}
    behind = lineage.descendants(catalog.entries, [name for name in tables if outdated[name]])
    found = {}
    for name, entry in tables.items():
        published = at.get(entry.origin)
        # A skipped table has no new commit, so its stage's last run tells. A rollback undoes that run.
        may_be_skipped = entry.query and entry.restores is None and not outdated[name]
        if published and may_be_skipped and entry.in_project and not is_abandoned(catalog, entry):
            published = max(published, ran.get(entry.owner, published))
        changed = max(catalog.entries[base].changed for base in catalog.bases(name) if base in tables)
        late = [source for source in links[name] if source in behind or source in outdated[name]]
        rows = entry.rows if isinstance(entry, TableEntry) else None
        found[name] = TableFacts(entry, rows, published, at.get(changed), late)
    return found


def _last_successes(catalog: Catalog) -> dict[str, datetime]:
    if STAGE_RUNS not in catalog.shapes:
        return {}
    found = catalog.warehouse.rows(
        f"SELECT stage, MAX(ended) FROM {catalog.warehouse.dialect.table(STAGE_RUNS)} "
        "WHERE status = 'succeeded' AND reconcile IS NULL GROUP BY stage"
    )
    return dict(found)


def profile(
    catalog: Catalog, table: TableFacts, only: str | None = None, with_nulls: bool = True
) -> TableFacts:
    """Add the columns, or `only` one. That reads the table once for its nulls, and once for each JSON column."""
    warehouse, entry, links = catalog.warehouse, table.entry, lineage.inputs(catalog.entries)
    is_view = entry.kind == "view"
    select = f"SELECT * FROM {warehouse.dialect.table(entry.name)}" if is_view else catalog.select(entry.name)
    texts = lineage.inherited(entry, catalog.entries) | entry.descriptions
    nulls, personal = dict[str, int](), Marks(catalog).hidden(entry.name, entry.shape)
    shape = {only: entry.shape[only]} if only else entry.shape
    if with_nulls:
        table.rows, nulls = count_nulls(warehouse, select, shape)
    for name, type_ in shape.items():
        fields = list[Field]()
        if type_ == types.JSON and name in personal:  # its keys may be values
            table.notes.append(f"{name} is personal, so its fields are not listed.")
        elif type_ == types.JSON:
            fields, notes = json_fields(warehouse, select, name)
            table.notes += notes
        share = nulls[name] / table.rows if nulls and table.rows else None
        origins = _steps(links, f"{entry.name}.{name}")
        table.columns.append(ColumnFacts(name, type_, texts.get(name, ""), origins, share, fields))
    return table


def _steps(links: lineage.Links, column: str) -> list[list[str]]:
    steps: dict[int, set[str]] = {}
    for depth, name in lineage.walk(links, column):
        steps.setdefault(depth, set()).add(name)
    return [sorted(names) for depth, names in steps.items() if depth]


def overview(tables: Mapping[str, TableFacts]) -> Grid:
    rows = []
    for name, table in tables.items():
        published, changed = (ago(when) if when else "" for when in (table.published, table.changed))
        if table.behind:
            published = Status(f"{published}, behind its inputs", "warning")
        size, key = "view" if table.rows is None else table.rows, ", ".join(table.entry.key)
        rows.append([name, size, key, table.entry.owner, published, changed, Prose(table.description)])
    return Grid(["table", "rows", "key", "stage", "published", "changed", "description"], rows)


def find(catalog: Catalog, name: str) -> tuple[TableEntry | ViewEntry, str | None]:
    """The table and the column that `layer.table[.column]` names."""
    parts = str(name).lower().split(".", 2)
    entry, column = catalog.entry(".".join(parts[:2])), next(iter(parts[2:]), None)
    if column is not None and column not in entry.shape:
        raise ConfigError(f"{entry.name} has no column {column}. {nearest(column, entry.shape)}")
    return entry, column


def lineage_lines(catalog: Catalog, name: str, downstream: bool) -> Iterator[str]:
    """A tree of what a table or a column comes from, or of what is built on it."""
    entry, column = find(catalog, name)
    links = (lineage.readers if downstream else lineage.inputs)(catalog.entries)
    tree = list(lineage.walk(links, name.lower()))
    yield from ("  " * depth + found for depth, found in tree)
    tables = {".".join(found.split(".")[:2]) for _, found in tree}
    untraced = [
        (table, inputs)
        for table, other in (catalog.tables() if column else {}).items()
        if (inputs := sorted(other.reads)) and not (other.query and other.query.origins)
        if (tables.intersection(inputs) if downstream else table in tables)
    ]
    for table, inputs in untraced:
        yield f"{table} reads {', '.join(inputs)}, but its columns cannot be traced."
    if not tree[1:] and not untraced:
        yield "Nothing is built on it." if downstream else f"It has no known input. {entry.owner} writes it."
