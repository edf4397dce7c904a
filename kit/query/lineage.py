"""Lineage across tables, from the catalog's entries. A column is named `layer.table.column`."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from kit.engines.entries import CatalogEntry, TableEntry, update

Entries = Mapping[str, CatalogEntry]
Links = dict[str, list[str]]


def inputs(entries: Entries) -> Links:
    """What each table reads, and what each column is computed from. Only a query's columns have inputs."""
    links: Links = {}
    for table, entry in entries.items():
        if entry.kind != "stage":
            links[table] = sorted(entry.reads.keys() - {table})
            origins = entry.query.origins if entry.query else {}
            links |= {f"{table}.{column}": origins[column] for column in entry.shape if column in origins}
    return links


def readers(entries: Entries) -> Links:
    """`inputs`, turned around."""
    links: Links = {}
    for name, sources in sorted(inputs(entries).items()):
        for source in sources:
            links.setdefault(source, []).append(name)
    return links


def walk(links: Links, start: str) -> Iterator[tuple[int, str]]:
    """Depth first, with each name's depth. A name that comes again is not followed again."""
    followed, waiting = set(), [(0, start)]
    while waiting:
        depth, name = waiting.pop()
        yield depth, name
        if name not in followed:
            followed.add(name)
            waiting += [(depth + 1, linked) for linked in reversed(links.get(name, ()))]


def descendants(entries: Entries, names: Iterable[str]) -> set[str]:
    """These columns or tables, and all that are computed from them."""
    links = readers(entries)
    return {found for name in names for _, found in walk(links, name)}


def through_draft(entry: TableEntry, earlier: TableEntry) -> TableEntry:
    """The entry of a table that is computed from its own earlier draft, which will never be published."""
    query, before = entry.query, earlier.query
    if query and before and before.origins:
        steps = {f"{entry.name}.{column}": sources for column, sources in before.origins.items()}
        if not earlier.replaced:  # the draft shows stored rows too
            steps = {own: [own, *sources] for own, sources in steps.items()}
        altered = steps.keys() - {f"{entry.name}.{column}" for column in before.unchanged if earlier.replaced}
        query = update(
            query,
            reads=query.reads | {t: sorted({*c, *query.reads.get(t, ())}) for t, c in before.reads.items()},
            origins={
                column: sorted({far for near in sources for far in steps.get(near, [near])})
                for column, sources in query.origins.items()
            },
            unchanged=tuple(column for column in query.unchanged if query.origins[column][0] not in altered),
        )
    elif earlier.reads:  # its columns could not be traced, so nor can these
        query = None
    return update(entry, query=query, reads=entry.reads | earlier.reads)


def inherited(
    entry: CatalogEntry, entries: Entries, given: Callable[[str], Mapping[str, str]] | None = None
) -> dict[str, str]:
    """For each column that is passed on unchanged, the nearest description upstream. `given` has a table's
    own descriptions, where they are newer than its entry's."""
    found = {}
    for name in entry.query.unchanged if entry.query else ():
        at, column, seen = entry, name, set()
        while (
            at.query and column in at.query.unchanged and (origin := at.query.origins[column][0]) not in seen
        ):
            seen.add(origin)
            table, _, column = origin.rpartition(".")
            if table not in entries:
                break
            at = entries[table]
            if text := (given(table) if given else at.descriptions).get(column):
                found[name] = text
                break
    return found
