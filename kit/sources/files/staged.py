"""Files that Snowflake copies from a stage itself. Of their rows only the first few reach the client."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import pyarrow.parquet as pq

from kit.engines.base import Warehouse
from kit.engines.casts import cast
from kit.engines.duckdb.dialect import read_parquet
from kit.engines.inference import Inference, number_text
from kit.project.context import TableReceipt
from kit.project.errors import ConfigError, SourceError
from kit.sources.base import Extract
from kit.sources.batch import refuse_wide
from kit.sources.declared import Declared
from kit.sources.files.fields import FILE_FIELD, Naming
from kit.sources.formats.delimited import Syntax, find_layout
from kit.sources.formats.grid import (
    GROUPED_OR_WHOLE,
    PADDING,
    SAMPLE_ROWS,
    Table,
    refuse_total,
    unclear_number,
)
from kit.sources.formats.options import Options
from kit.sources.naming import Names
from kit.sources.storage import Entry, Location, Pattern, in_order, refuse_too_many, short_stamp
from kit.sources.widening import SQL
from kit.values import types
from kit.values.names import FILE, SEQUENCE

FILES_PER_COPY = 500  # of up to 1,024 bytes a name; Snowflake advises statements under 1 MB
ROWS_PER_FILE = 10**12  # room in `_kit_seq`

_NAME = r'(?:[A-Za-z_][\w$]*|"[\w$ .-]+")'
_METADATA = "METADATA$FILENAME, METADATA$FILE_ROW_NUMBER"
_AS_WRITTEN = "NULL_IF = () EMPTY_FIELD_AS_NULL = FALSE ESCAPE_UNENCLOSED_FIELD = NONE"
_FORMATS = {
    "json": "TYPE = JSON STRIP_OUTER_ARRAY = TRUE NULL_IF = ()",
    "parquet": "TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE NULL_IF = ()",
}
# What TYPEOF says of a VARIANT, for the values that keep their type.
_KINDS = {
    "BOOLEAN": types.BOOLEAN,
    "DOUBLE": types.DOUBLE,
    "DATE": types.DATE,
    "TIME": types.TIME,
    "TIMESTAMP_NTZ": types.TIMESTAMP,
    "TIMESTAMP_LTZ": types.INSTANT,
    "TIMESTAMP_TZ": types.INSTANT,
    "BINARY": types.BINARY,
}
_IN_NANOSECONDS = {
    types.TIME: "TIME(9)",
    types.TIMESTAMP: "TIMESTAMP_NTZ(9)",
    types.INSTANT: "TIMESTAMP_LTZ(9)",
}

Selected = dict[str, tuple[str, str]]  # by field: its SQL and its type


class Staged:
    def __init__(self, warehouse: Warehouse, stage: str, options: Options) -> None:
        self.warehouse, self.sql, self.options = warehouse, warehouse.dialect, options
        self.stage = "@" + stage.removeprefix("@")
        if not re.fullmatch(rf"@{_NAME}(\.{_NAME}){{1,2}}", self.stage):
            raise ConfigError(f"{stage!r} is not a stage's name.", next_step="Write schema.stage.")
        for name in ("encoding", "date_format", "sheet", "records"):
            if name in options.changed():
                raise ConfigError(f"{name}= does not work with stage=.", next_step="Leave out one of them.")

    def find(self, location: Location) -> list[Entry]:
        home = (
            self.warehouse.value(f"SELECT GET_STAGE_LOCATION({self.sql.string(self.stage)})").rstrip("/")
            + "/"
        )
        glob = location.path.lstrip("/")
        if location.scheme:
            inside = re.sub(r"^(azure://[^/]+/|\w+://)", "", home)  # from the bucket or container on
            if not (glob := f"{location.host}/{glob}").startswith(inside):
                raise ConfigError(f"{location} is not inside the stage {self.stage}, which is at {home}.")
            glob = glob.removeprefix(inside)
        pattern, entries = Pattern(glob), []
        for name, size, *stamp in self.warehouse.rows(
            f"LIST {self.sql.string(f'{self.stage}/{pattern.folder}')}"
        ):
            # An internal stage lists its own name in place of a URL.
            path = name.removeprefix(home) if name.startswith(home) else name.partition("/")[2]
            if not name.endswith("/") and pattern.matches(path.removeprefix(pattern.folder)):
                entries.append(Entry(path, name, int(size), short_stamp(size, stamp[0] or stamp[1])))
        refuse_too_many(len(entries))
        return in_order(entries)

    def read(
        self, naming: Naming, entries: Sequence[Entry], _: Mapping[str, str]
    ) -> tuple[Extract, list[str]]:
        readers = {self.options.reader(re.sub(r"(?i)\.(gz|bz2|zst)$", "", entry.name)) for entry in entries}
        if len(readers) > 1 or "xlsx" in readers:
            raise ConfigError(
                "stage= takes files of one format: CSV, JSON or Parquet.", next_step="Narrow the pattern."
            )
        self._numbers = {entry.name: number for number, entry in enumerate(entries)}
        if readers <= {"csv"}:
            rows, selected = self._texts(naming, entries)
        else:
            rows, selected = self._variants(naming, entries, readers.pop())
        names, has_header = Names(naming.reading.columns), readers == {"csv"} and bool(selected)
        for name in [*naming.key, *naming.types]:
            if (place := names.locate(name, selected)) and place[1]:
                raise ConfigError(
                    f"{name} is inside the field {place[0]}, and nested names do not work with stage=.",
                    next_step="Leave out stage=, or take the value with kit.pick in a later stage.",
                )
            selected.setdefault(names.field(name, selected), (self.sql.null(types.TEXT), types.NULL))
        for name, declared in naming.types.items():
            field = names.field(name, selected)
            selected[field] = self._declared(rows, *selected[field], declared)
        selected[FILE_FIELD] = self.sql.name(FILE), types.TEXT
        columns = naming.marked(names.describe({field: type_ for field, (_, type_) in selected.items()}))
        listed = [f"{selected[str(column.field)][0]} AS {self.sql.name(column.name)}" for column in columns]
        extract = Extract(
            select=f"SELECT {', '.join(listed)}, {self.sql.name(SEQUENCE)} FROM {rows}",
            columns=columns,
            in_warehouse=True,
            has_schema=has_header,
            declared=[names.columns[names.field(name, selected)] for name in naming.types],
            key=[names.columns[names.field(name, selected)] for name in naming.key],
            receipt=TableReceipt(received=self.warehouse.value(f"SELECT COUNT(*) FROM {rows}")),
            notices=naming.notices,
        )
        return extract, [entry.stamp for entry in entries]

    def sample(self, naming: Naming, entries: Sequence[Entry], rows: int) -> Extract:
        """The first rows, on this machine."""
        extract, file = self.read(naming, entries, {})[0], naming.reading.folder / "sample.parquet"
        pq.write_table(self.warehouse.arrow(f"{extract.select} ORDER BY {SEQUENCE} LIMIT {rows:d}"), file)
        return replace(extract, select=f"FROM {read_parquet([file])}", in_warehouse=False)

    def _copy(self, entries: Sequence[Entry], values: Sequence[str], type_: str, format: str) -> str:
        """A relation of `v1` and on, with each row's `kit_row`, file and sequence number."""
        sql, rows = self.sql, self.warehouse.rows
        empty = [f"{sql.null(type_)} AS v{number}" for number in range(1, len(values) + 1)]
        empty += [f"{sql.null(types.TEXT)} AS kit_path", f"{sql.null(types.INTEGER)} AS kit_row"]
        table = self.warehouse.materialize(f"SELECT {', '.join(empty)} WHERE FALSE")
        for start in range(0, len(entries), FILES_PER_COPY):
            listed = ", ".join(sql.string(entry.path) for entry in entries[start : start + FILES_PER_COPY])
            rows(
                f"COPY INTO {table} FROM (SELECT {', '.join(values)}, {_METADATA} "
                f"FROM {sql.string(self.stage + '/')}) FILES = ({listed}) "
                f"FILE_FORMAT = ({format}) ON_ERROR = ABORT_STATEMENT"
            )
        paths = [path for (path,) in rows(f"SELECT DISTINCT kit_path FROM {table}")]
        prefix = self._prefix(entries[0].name, paths)
        known = (
            f"({SQL.string(e.name.removeprefix(prefix))}, {SQL.string(e.name)}, {self._numbers[e.name]})"
            for e in entries
        )
        shape = {"kit_path": types.TEXT, FILE: types.TEXT, "kit_number": types.INTEGER}
        files = self.warehouse.ingest(
            f"SELECT * FROM (VALUES {', '.join(known)}) AS f({SQL.names(shape)})", shape
        )
        place = f"f.kit_number * {ROWS_PER_FILE} + c.kit_row AS {sql.name(SEQUENCE)}"
        joined = f"{table} AS c JOIN {files} AS f ON c.kit_path = f.kit_path"
        return f"(SELECT c.*, f.{sql.name(FILE)}, {place} FROM {joined}) AS copied"

    def _prefix(self, name: str, paths: Sequence[str]) -> str:
        """What METADATA$FILENAME leaves out of a listed name: the bucket, or the stage."""
        for prefix in ["", *(name[: slash.end()] for slash in re.finditer("/", name))]:
            if all(prefix + path in self._numbers for path in paths):
                return prefix
        raise SourceError(f"Snowflake copied {paths[0]}, which {self.stage} did not list.")

    def _layouts(self, naming: Naming, entries: Sequence[Entry]) -> list[tuple[Syntax, Table, list[Entry]]]:
        """The files by their separator and header."""
        last, heads = (self.options.skip or 0) + SAMPLE_ROWS, defaultdict[str, list[str]](list)
        first_lines = [f"IFF(METADATA$FILE_ROW_NUMBER <= {last}, $1, NULL)"]
        lines = self._copy(
            entries, first_lines, types.TEXT, f"TYPE = CSV FIELD_DELIMITER = NONE {_AS_WRITTEN}"
        )
        query = (
            f"SELECT {self.sql.name(FILE)}, kit_row, v1 FROM {lines} WHERE kit_row <= {last} ORDER BY kit_row"
        )
        for name, number, line in self.warehouse.rows(query):
            heads[name] += ["\n"] * (number - 1 - len(heads[name])) + [f"{line or ''}\n"]
        layouts: dict[object, tuple[Syntax, Table, list[Entry]]] = {}
        for entry in entries:
            if found := find_layout(heads[entry.name], entry.name, self.options):
                syntax, table = found
                naming.report(table)
                layout = replace(syntax, file=""), *table.names, table.first_line, table.may_group_by_point
                layouts.setdefault(layout, (syntax, table, []))[2].append(entry)
        return list(layouts.values())

    def _texts(self, naming: Naming, entries: Sequence[Entry]) -> tuple[str, Selected]:
        sql, layouts = self.sql, self._layouts(naming, entries) if entries else []
        copied = [self._copy_texts(naming, *layout) for layout in layouts]
        aliases = {f: f"t{n}" for n, f in enumerate(dict.fromkeys(f for _, values in copied for f in values))}
        selects = []
        for rows, values in copied:
            listed = [f"{values.get(f, sql.null(types.TEXT))} AS {alias}" for f, alias in aliases.items()]
            selects.append(f"SELECT {', '.join(listed)}, {sql.names([FILE, SEQUENCE])} FROM {rows}")
        nothing = f"{sql.null(types.TEXT)} AS {sql.name(FILE)}, 0 AS {sql.name(SEQUENCE)}"
        rows = f"({' UNION ALL '.join(selects) or f'SELECT {nothing} WHERE FALSE'}) AS texts"
        declared = {f for f, one in zip(aliases, naming.declared(list(aliases)), strict=True) if one}
        columns = naming.text_columns(
            {f: alias for f, alias in aliases.items() if f not in declared}, self.options.decimal
        )
        inference = Inference(self.warehouse.rows, sql)
        naming.infer(inference, rows, columns)
        return rows, {
            f: (alias, types.TEXT) if f in declared else (inference.typed(columns[f]), columns[f].type)
            for f, alias in aliases.items()
        }

    def _copy_texts(
        self, naming: Naming, syntax: Syntax, table: Table, entries: Sequence[Entry]
    ) -> tuple[str, dict[str, str]]:
        """The rows that are not blank, and each field's SQL."""
        sql, width = self.sql, len(table.names)
        format = (
            f"TYPE = CSV FIELD_DELIMITER = {sql.string(syntax.separator)} "
            f"SKIP_HEADER = {table.first_line - 1} "
            f"FIELD_OPTIONALLY_ENCLOSED_BY = {sql.string(syntax.quote) if syntax.quote else 'NONE'} "
            f"TRIM_SPACE = {sql.literal(syntax.padded)} SKIP_BLANK_LINES = TRUE {_AS_WRITTEN}"
        )
        # A transforming COPY does not count fields. But an empty one is '', and a missing one null.
        places = range(1, width + 3)
        copied = self._copy(entries, [f"${place}" for place in places], types.TEXT, format)
        filled = " OR ".join(f"TRIM(v{place}) <> ''" for place in places)
        same = [f"TRIM(v{at}, {sql.string(PADDING)}) = {sql.string(n)}" for at, n in table.heading(1)]
        repeats = " AND ".join(same) or "FALSE"
        file = sql.name(FILE)
        from_end = f"ROW_NUMBER() OVER (PARTITION BY {file} ORDER BY kit_row DESC)"
        rows = f"(SELECT * FROM {copied} WHERE ({filled}) AND NOT COALESCE({repeats}, FALSE)) AS filled"
        if self.options.footer:
            rows = f"(SELECT * FROM {rows} QUALIFY {from_end} > {self.options.footer}) AS body"
        last_named = max(place for place, name in enumerate(table.names, 1) if name)
        broken = f"v{last_named} IS NULL OR v{width + 1} <> '' OR v{width + 2} IS NOT NULL"
        for name, row in self.warehouse.rows(
            f"SELECT {sql.name(FILE)}, kit_row FROM {rows} WHERE {broken} LIMIT 1"
        ):
            raise SourceError(
                f"{name}, row {row} below the header: it does not have the header's {width} fields.",
                next_step="Correct the row. If the file is right, pass separator= or skip=.",
            )
        values = [f"NULLIF(v{place}, '')" for place in range(1, width + 1)]
        if self.options.footer is None:
            first_value = f"COALESCE({', '.join(values)}, '')"
            for name, label in self.warehouse.rows(
                f"SELECT {file}, {first_value} FROM {rows} QUALIFY {from_end} = 1"
            ):
                refuse_total(name, label)
        if table.may_group_by_point:
            numbers = compress(zip(table.names, values, strict=True), naming.may_be_number(table.names))
            self._refuse_unclear_numbers(rows, list(numbers))
        [counts] = self.warehouse.rows(
            f"SELECT {', '.join(f'COUNT({value})' for value in values)} FROM {rows}"
        )
        columns = zip(naming.fields.match(table.names), values, table.names, counts, strict=True)
        return rows, {field: value for field, value, name, count in columns if name or count}

    def _refuse_unclear_numbers(self, rows: str, columns: Sequence[tuple[str, str]]) -> None:
        file = self.sql.name(FILE)
        unclear = [
            f"IFF(BOOLAND_AGG({self.sql.matches(v, GROUPED_OR_WHOLE)}), MAX(IFF(CONTAINS({v}, '.'), {v}, NULL)), NULL)"
            for _, v in columns
        ]
        for name, *found in self.warehouse.rows(
            f"SELECT {', '.join([file, *unclear])} FROM {rows} GROUP BY {file}"
        ):
            for (column, _), value in compress(zip(columns, found, strict=True), found):
                raise unclear_number(name, column, value)

    def _variants(self, naming: Naming, entries: Sequence[Entry], reader: str) -> tuple[str, Selected]:
        sql = self.sql
        rows = self._copy(entries, ["$1"], types.JSON, _FORMATS[reader])
        if self.warehouse.value(f"SELECT COUNT(*) FROM {rows} WHERE TYPEOF(v1) <> 'OBJECT'"):
            raise SourceError(
                "With stage=, each JSON record must be an object.", next_step="Leave out stage=."
            )
        kinds: dict[str, set[str]] = defaultdict(set)
        members = f"{rows}, LATERAL FLATTEN(input => v1) AS m"
        for name, kind in self.warehouse.rows(
            f"SELECT DISTINCT m.key, TYPEOF(m.value) FROM {members} ORDER BY 1"
        ):
            kinds[name] |= {kind} - {"NULL_VALUE", None}
        refuse_wide(len(kinds))
        selected, numbers = Selected(), dict[str, str]()
        for field, (name, seen) in zip(naming.fields.match(list(kinds)), kinds.items(), strict=True):
            value = f"STRIP_NULL_VALUE(GET(v1, {sql.string(name)}))"
            plain = {_KINDS.get(kind, types.TEXT) for kind in seen}
            # Only text loses a double's digits, so a mix that holds one stays whole, as a nested value does.
            if seen & {"OBJECT", "ARRAY"} or (
                len(plain) > 1 and not seen <= {"INTEGER", "DECIMAL", "DOUBLE"}
            ):
                selected[field] = value, types.JSON
            elif len(plain) == 1 and plain != {types.TEXT}:
                self._refuse_nanoseconds(rows, name, value, *plain)
                selected[field] = f"CAST({value} AS {sql.type(*plain)})", plain.pop()
            else:
                exact = sql.text(f"AS_DOUBLE({value})", types.DOUBLE)
                text = f"CAST({value} AS VARCHAR)"
                text = (
                    f"CASE WHEN TYPEOF({value}) = 'DOUBLE' THEN {exact} ELSE {text} END"
                    if "DOUBLE" in seen
                    else text
                )
                selected[field] = text, types.TEXT
                if "VARCHAR" not in seen:
                    numbers[field] = f"n{len(numbers)}"
        listed = ["copied.*", *(f"{selected[field][0]} AS {alias}" for field, alias in numbers.items())]
        rows = f"(SELECT {', '.join(listed)} FROM {rows}) AS variants"
        columns, inference = naming.text_columns(numbers), Inference(self.warehouse.rows, sql)
        inference.settle(rows, list(columns.values()))
        return rows, selected | {field: (inference.typed(one), one.type) for field, one in columns.items()}

    def _refuse_nanoseconds(self, rows: str, field: str, value: str, type_: str) -> None:
        """The kit's times hold microseconds, and a cast would drop the rest."""
        if type_ not in _IN_NANOSECONDS:
            return
        finer = f"CAST({value} AS {_IN_NANOSECONDS[type_]}) <> CAST({value} AS {self.sql.type(type_)})"
        for (name,) in self.warehouse.rows(f"SELECT {self.sql.name(FILE)} FROM {rows} WHERE {finer} LIMIT 1"):
            raise SourceError(
                f"{name}: {field} has times with nanoseconds, which stage= cannot keep.",
                next_step="Leave out stage=, and they load as text.",
            )

    def _declared(self, rows: str, value: str, type_: str, declared: Declared) -> tuple[str, str]:
        sql, wanted = self.sql, declared.type
        if type_ in (wanted, types.NULL) or (wanted == types.JSON and type_ != types.TEXT):
            return sql.convert(value, type_, wanted), wanted
        found = text = sql.convert(value, type_, types.TEXT)
        if type_ == types.TEXT and types.is_number(wanted):
            text = number_text(sql, text, self.options.decimal)
        typed = cast(sql, text, declared.cast)
        misfits = f"{rows} WHERE {found} IS NOT NULL AND {typed} IS NULL"
        for name, misfit in self.warehouse.rows(f"SELECT {sql.name(FILE)}, {found} FROM {misfits} LIMIT 1"):
            raise SourceError(
                f"{name}: {declared.name} holds {misfit[:200]!r}, which does not fit the type {wanted}.",
                next_step="Declare a type that holds it, such as string, or correct the file.",
            )
        return typed, wanted
