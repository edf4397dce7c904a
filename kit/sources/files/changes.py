"""Which files a load must read, so that the table is what a fresh load would give.

The state maps each loaded file's name to its stamp and digest. New names go at the end, so that the
catalog stores only the end again.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from kit.engines.catalog import Catalog
from kit.engines.slices import Groups, Whole
from kit.project.errors import ConfigError, SourceError
from kit.sources.base import Extract, Reading
from kit.sources.cursor.fingerprint import Fingerprint
from kit.sources.files.order import are_numbered, contrary_ages
from kit.sources.holders import key_holders
from kit.sources.storage import Entry, name_order
from kit.sources.widening import SQL, local_rows
from kit.values import types
from kit.values.names import FILE, SEQUENCE

Marks = dict[str, list[str]]  # by file: its stamp and its digest
# Reads these files, but for those whose content has the given digest. Gives each file's digest too.
Reader = Callable[[Sequence[Entry], Mapping[str, str]], tuple[Extract, list[str]]]

_START_OVER = "--full-refresh --reset-cursor to keep only the files that are there"


def read_new(reading: Reading, fingerprint: Fingerprint, entries: Sequence[Entry], reader: Reader) -> Extract:
    saved: Marks = fingerprint.usable_state(reading).get("files", {})
    gone = saved.keys() - {entry.name for entry in entries}
    if reading.full_refresh and gone:
        raise ConfigError(
            f"A full refresh would drop the rows of {len(gone):,} removed files, such as {min(gone)}.",
            next_step="Put the files back, or add --reset-cursor to give up their rows.",
        )
    loaded = {} if reading.scope == "all" else saved
    extract, marks = _read(entries, reader, loaded)
    if extract.key and extract.duplicates != "last" and not (reading.append or reading.full_refresh):
        _refuse_older_winner(reading, extract)
    if loaded and extract.files:
        replaces = not (reading.append or reading.merge)
        if replaces and not extract.key:
            _refuse_renamed(reading, marks, loaded, gone)
        if _needs_spellings(reading, extract, gone) or (
            replaces and extract.key and _needs_other_files(reading, extract, loaded)
        ):
            changed, not_text = extract.files, extract.not_text
            extract, marks = _read(entries, reader, {})
            extract.not_text = not_text
            # Reading by name must not undo what a removed file, or one that came out of order, brought.
            if extract.key and (gone or list(loaded) != sorted(loaded, key=name_order)):
                _refuse_taking_back(reading, extract, changed, gone)
    # An older file may lack a column that later ones added.
    extract.has_schema &= bool(entries) and entries[-1].name in extract.files
    if reading.scope == "all":
        extract.slice = Whole()
    extract.state = {"definition": fingerprint.hashes, "files": loaded | marks}
    extract.receipt.cursor_before = f"{len(saved):,} files"
    extract.receipt.cursor_after = f"{len(extract.state['files']):,} files"
    return extract


def _read(entries: Sequence[Entry], reader: Reader, loaded: Marks) -> tuple[Extract, Marks]:
    stamps = {name: stamp for name, (stamp, _) in loaded.items()}
    digests = {name: digest for name, (_, digest) in loaded.items()}
    suspects = [entry for entry in entries if not entry.stamp or entry.stamp != stamps.get(entry.name)]
    extract, found = reader(suspects, digests)
    marks = {entry.name: [entry.stamp, digest] for entry, digest in zip(suspects, found, strict=True)}
    extract.files = [name for name, (_, digest) in marks.items() if digest != digests.get(name)]
    extract.slice = Groups([FILE], [(name,) for name in extract.files]) if extract.files else None
    return extract, marks


def _refuse_renamed(reading: Reading, marks: Marks, loaded: Marks, gone: Collection[str]) -> None:
    """Without a key, a file that was renamed would give its rows a second time."""
    new = {digest: name for name, (_, digest) in marks.items() if name not in loaded}
    twins = {name: new[loaded[name][1]] for name in gone if loaded[name][1] in new}
    if not (twins and (warehouse := reading.warehouse)):
        return
    stored = Catalog.read(warehouse).select(reading.table, {FILE: types.TEXT})
    for (name,) in warehouse.rows(f"SELECT DISTINCT {warehouse.dialect.name(FILE)} FROM ({stored}) AS o"):
        if name in twins:
            raise SourceError(
                f"{twins[name]} has the content of {name}, which was loaded and is gone. "
                "If it was renamed, its rows would be there twice.",
                next_step=f'Give it its name back, or run with {_START_OVER}. mode="append" adds the rows again.',
            )


def _needs_spellings(reading: Reading, extract: Extract, gone: Collection[str]) -> bool:
    """Whether a column becomes text that has lost its spelling: 1.10 was stored as the number 1.1."""
    texts = {c.name for c in extract.columns if c.type == types.TEXT and c.field}
    # A CSV file spells an integer in one way, but a worksheet may show 501 as 00501.
    has_sheet = any(re.search(r"\.xls[xm]", name, re.IGNORECASE) for name in extract.files)
    respelt = [
        column.name
        for column in reading.columns
        if column.name in texts
        and (column.type == types.BOOLEAN or types.is_number(column.type))
        and (column.type != types.INTEGER or has_sheet)
    ]
    if not (gone or reading.append or reading.merge):
        return bool(respelt)
    for name in sorted(set(respelt) - set(extract.declared)):
        extract.not_text[name] = SourceError(  # quarantine may yet hold the value
            f"A new value makes {name} text, and the earlier files cannot all be read again. "
            "Their rows would read 1.1 for 1.10, and true for TRUE.",
            next_step=f'Correct the value, or accept those spellings with types={{"{name}": "string"}}.',
        )
    return False


def _needs_other_files(reading: Reading, extract: Extract, loaded: Marks) -> bool:
    """A key belongs to the last file that holds it. Only the files know which that is after a change."""
    others, taken = loaded.keys() - extract.files, False
    if name_order(extract.files[0]) < max(map(name_order, others), default=("", "")):
        for name, holder in _shared_keys(reading, extract):
            if holder in others and name_order(name) < name_order(holder):
                if name not in loaded:
                    _refuse_unordered(name, holder)
                taken = True
    return taken or (reading.keys_overlap and any(name in loaded for name in extract.files))


def _refuse_taking_back(
    reading: Reading, extract: Extract, changed: Sequence[str], gone: Collection[str]
) -> None:
    for name, holder in _shared_keys(reading, extract):
        if name_order(holder) < name_order(name):
            if name not in changed:
                _refuse_unordered(holder, name)
        elif holder in gone:
            raise SourceError(
                f"{name} would overwrite rows of {holder}, which is the later file and has been removed.",
                next_step='Put it back, or pass mode="merge" to let the changed file win, '
                f"or run with {_START_OVER}.",
            )


def _refuse_unordered(late: str, other: str) -> None:
    if not are_numbered(late, other):
        raise SourceError(
            f"{late} shares a key with {other}. It came later but its name sorts earlier, "
            "so either could be the newer one.",
            next_step='Pass mode="merge" to let the file that loads last win, '
            "or run with --full-refresh to let the last name win.",
        )


def _refuse_older_winner(reading: Reading, extract: Extract) -> None:
    """Among the files of one read the last name wins, which is wrong for 12-31-2024 and 01-01-2025."""
    for ages in contrary_ages(extract.files) if extract.receipt.received else ():
        for loser, winner in _contests(reading, extract):
            if ages[loser] > ages[winner]:
                raise SourceError(
                    f"{loser} shares a key with {winner}. It looks newer, but its name sorts earlier.",
                    next_step="Rename the files so that the newest sorts last, as with 2024-12-31.csv. "
                    'To let the last name win, give kit.files duplicates="last".',
                )


def _contests(reading: Reading, extract: Extract) -> list[tuple[str, str]]:
    """Each file of this read, with each file of it that wins one of its keys."""
    warehouse = reading.warehouse if extract.in_warehouse else None
    sql = warehouse.dialect if warehouse else SQL
    file, window = sql.name(FILE), f"PARTITION BY {sql.names(extract.key)} ORDER BY {sql.name(SEQUENCE)} DESC"
    query = f"SELECT DISTINCT {file}, FIRST_VALUE({file}) OVER ({window}) FROM ({extract.select}) AS n"
    return warehouse.rows(query) if warehouse else local_rows(reading.folder, query)


def _shared_keys(reading: Reading, extract: Extract) -> list[tuple[str, str]]:
    warehouse = reading.warehouse
    if not (warehouse and extract.receipt.received):
        return []
    has = {column.name: column.type for column in extract.columns if column.name in (*extract.key, FILE)}
    rows = f"({extract.select})"
    if not extract.in_warehouse:
        rows = warehouse.ingest(f"SELECT {SQL.names(has)} FROM {rows}", has)
    pairs = key_holders(Catalog.read(warehouse), reading.table, rows, has, extract.key)
    warehouse.release([rows])
    return pairs
