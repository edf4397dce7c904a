"""CSV and TSV as batches of text. Arrow parses each tidy block; the csv module takes the others, since
it is strict and knows the line."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from kit.project.errors import SourceError
from kit.sources.formats.grid import SAMPLE_ROWS, Row, Table, find_table, refuse_late_table, usual_width
from kit.sources.formats.options import Options

BLOCK = 2**21  # characters; a larger block costs more in page faults than it saves
MAX_LINE = 2**24
SEPARATORS = ",;\t|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class Syntax:
    file: str
    separator: str
    quote: str | None
    padded: bool = False  # a space follows each separator

    def rows(self, lines: Iterable[str], first_line: int = 1, strict: bool = True) -> Iterator[Row]:
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                row = Row(line, cells, first_line + reader.line_num)
                line = row.next_line
                yield row
        except csv.Error as error:
            raise SourceError(
                f"{self.file}, line {line}: the row's quotes do not pair up ({error}).",
                next_step="Correct the row, or pass quote=None if quotes are plain text in this file.",
            ) from None

    def parse(self, block: bytes, width: int) -> pa.Table | None:
        """The rows of a block, or None if it needs the csv module."""
        data, names = pa.py_buffer(block), [str(at) for at in range(width)]
        # Arrow would drop a leading mark, and let a quote that never closes swallow the rows after it.
        if block.startswith(BOM_UTF8) or not (self._has_paired_quotes(block) or self._is_well_quoted(data)):
            return None
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=data.size + 1),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, quote_char=self.quote or False, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _has_paired_quotes(self, block: bytes) -> bool:
        """The usual case of `_is_well_quoted`, where no field without quotes around it holds one."""
        if not self.quote or self.quote.encode() not in block:
            return True
        data, is_edge = np.frombuffer(block, np.uint8), np.zeros(256, bool)
        is_edge[list(f"{self.quote}{self.separator}\r\n".encode())] = True
        beside = np.flatnonzero(data == ord(self.quote))
        beside[::2] -= 1
        beside[1::2] += 1
        return len(beside) % 2 == 0 and bool(is_edge.take(data.take(beside, mode="clip")).all())

    def _is_well_quoted(self, data: pa.Buffer) -> bool:
        quote, end = rf"\x{ord(str(self.quote)):02x}", rf"\x{ord(self.separator):02x}\r\n"
        field = f"(?:(?:{quote}[^{quote}]*{quote})+|[^{quote}{end}][^{end}]*)?"
        offsets = pa.py_buffer(bytes(4) + data.size.to_bytes(4, "little"))
        whole = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, data])
        return pc.match_substring_regex(whole, f"^{field}(?:[{end}]{field})*$")[0].as_py()


def _without_blank_rows(table: pa.Table) -> pa.Table:
    blank = None
    for column in table.columns:
        empty = pc.or_kleene(column.is_null(), pc.utf8_is_space(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))


def read_delimited(
    text: TextIO, file: str, options: Options, keep_empty: bool = False
) -> tuple[Table, Iterator[pa.Table]] | None:
    """The table in a file and its rows, or None for an empty file."""
    head = list(islice(lines_of(text, file), (options.skip or 0) + SAMPLE_ROWS))
    if not (found := find_layout(head, file, options)):
        refuse_late_table(file, (line.strip(SEPARATORS + " \r\n") for line in lines_of(text, file)))
        return None
    syntax, table = found
    table.keeps_empty = keep_empty
    started = head[table.first_line - 1 :]
    if options.footer or syntax.padded:
        rows = syntax.rows(chain(started, lines_of(text, file)), table.first_line)
        return table, table.batches(rows, options.footer)
    return table, _blocks("".join(started), text, syntax, table)


def find_layout(head: Sequence[str], file: str, options: Options) -> tuple[Syntax, Table] | None:
    """A file's separator and header, from its first lines."""
    skipped, marks = options.skip or 0, SEPARATORS
    if head and (told := re.fullmatch(r"sep=(.)\s*", head[0])):  # Excel's hint
        marks, skipped = told[1], max(skipped, 1)
    elif (options.format or file.lower()).endswith("tsv") and any("\t" in line for line in head):
        marks = "\t"
    lines = head[skipped:]
    syntaxes = [
        Syntax(file, mark, options.quote, _is_padded(lines, mark)) for mark in options.separator or marks
    ]
    samples = {syntax: list(syntax.rows(lines, skipped + 1, strict=False)) for syntax in syntaxes}
    syntax = _most_regular(samples)
    table = find_table(file, samples[syntax], options, syntax.separator)
    return (syntax, table) if table else None


def _is_padded(lines: Sequence[str], mark: str) -> bool:
    after = [line.partition(mark)[2] for line in lines if mark in line and line.strip(f"{mark} \r\n")]
    spaced = [text.startswith(" ") for text in after if not text.startswith('"')]
    return mark != "\t" and all(spaced) and 2 * len(spaced) > len(after)


def _most_regular(samples: dict[Syntax, list[Row]]) -> Syntax:
    """The syntax that splits the most rows alike."""
    scores = {}
    for syntax, rows in samples.items():
        count, width = usual_width(rows)
        splits_first = bool(rows) and len(rows[0].cells) > 1
        scores[syntax] = (count if width > 1 else 0, splits_first)
    best, *tied = (syntax for syntax, score in scores.items() if score == max(scores.values()))
    if tied and scores[best][0]:
        raise SourceError(
            f"{best.file}: both {best.separator!r} and {tied[0].separator!r} split its rows evenly.",
            next_step="Pass the right one as separator=.",
        )
    return best


def _blocks(start: str, text: TextIO, syntax: Syntax, table: Table) -> Iterator[pa.Table]:
    line, rest = table.first_line, lines_of(text, table.file)
    while block := start + text.read(BLOCK) + next(rest, ""):
        start, data = "", block.encode()
        if (parsed := syntax.parse(data, len(table.names))) is not None:
            yield parsed if table.keeps_empty else _without_blank_rows(parsed)
            line += _count_lines(data)
            continue
        # The block may end inside quotes; its last row then reads on.
        lines, rows = io.StringIO(block, newline="").readlines(), []
        for row in syntax.rows(chain(lines, rest), line):
            rows.append(row)
            if row.next_line >= line + len(lines):
                break
        yield from table.batches(rows, 0)
        line = rows[-1].next_line


def _count_lines(block: bytes) -> int:
    data = np.frombuffer(block, np.uint8)
    ends = data == ord("\n")
    if b"\r" in block:
        returns = data == ord("\r")
        ends[1:] &= ~returns[:-1]
        ends |= returns
    return int(np.count_nonzero(ends))


def lines_of(text: TextIO, file: str) -> Iterator[str]:
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise SourceError(f"{file} has a line of over {MAX_LINE:,} characters, which is the limit.")
        yield line
