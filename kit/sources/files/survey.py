"""The facts that `kit.engines.inference` asks about plain numbers, taken while a file's rows are in memory.
It saves reading them again. What is not proved here, such as a number with an exponent, is left to SQL."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.engines.inference import EXACT_LENGTH, Facts, Written
from kit.values import types

_MINUS, _ZERO = b"-0"

Survey = dict[str, Facts]  # by kind


def survey(column: pa.ChunkedArray) -> Survey:
    """For each kind that it can tell, the facts about a column of text."""
    text = column.drop_null().combine_chunks()
    if not (count := len(text)):
        return {types.INTEGER: (0, 0), types.DOUBLE: (0, 0)}
    offsets = np.frombuffer(text.buffers()[1], np.int32, count + 1, 4 * text.offset)
    data, starts = np.frombuffer(text.buffers()[2], np.uint8), offsets[:-1]
    lengths, marks = np.diff(offsets), np.count_nonzero(data[offsets[0] : offsets[-1]] - _ZERO > 9)
    if marks > 2 * count or not lengths.all():
        return {}
    negative, points = data.take(starts) == _MINUS, np.full(count, -1, np.int32)
    if others := marks - np.count_nonzero(negative):
        points = np.frombuffer(pc.find_substring(text, ".").buffers()[1], np.int32, count)
    has_point = points >= 0
    whole = np.where(has_point, points, lengths)
    scales, digits = (lengths - whole - 1), whole - negative
    # Each character must be a digit, a leading minus, or the only point, which has digits on both sides.
    if others != np.count_nonzero(has_point) or not (digits.all() and scales.all()):
        return {}
    leading_zero = data.take(starts + negative) == _ZERO
    if (leading_zero & (digits > 1)).any():
        return {}
    found: Survey = {}
    if others or digits.max() < 19:  # a longer integer may be out of range
        found[types.INTEGER] = count, 0 if others or (leading_zero & negative).any() else count
    if lengths.max() <= EXACT_LENGTH or (others and _are_doubles(text, lengths > EXACT_LENGTH)):
        padded = others and np.count_nonzero((data.take(offsets[1:] - 1) == _ZERO) & (scales > 1))
        least, most = (scales[has_point].min(), scales.max()) if others else (0, 0)
        found[types.DOUBLE] = (count, count, *Written(0, padded, 0, whole.max(), least, most))
    return found


def _are_doubles(text: pa.Array, chosen: np.ndarray) -> bool:
    """Whether each chosen number is the shortest spelling of a double."""
    mask = pa.py_buffer(np.packbits(chosen, bitorder="little"))  # pa.array would import pandas
    long = text.filter(pa.Array.from_buffers(pa.bool_(), len(text), [None, mask]))
    return bool(long.cast(pa.float64()).cast(pa.string()).equals(long))


def by_kind(files: Collection[Sequence[Survey]]) -> dict[str, list[Facts]]:
    """Each file's facts, for the kinds that every survey of every file tells."""
    kinds = {types.INTEGER, types.DOUBLE}.intersection(*(one for file in files for one in file))
    return {kind: [_added([one[kind] for one in file]) for file in files] for kind in kinds}


def _added(parts: Sequence[Facts]) -> Facts:
    """The facts of one file, from those of its parts."""
    columns = list(zip(*(part for part in parts if part[0]), strict=True))
    counts = [sum(column) for column in columns[:5]] or [0, 0]
    if not columns[5:]:
        return tuple(counts)
    whole, least, scale = columns[5:]
    return (*counts, max(whole), min(filter(None, least), default=0), max(scale))
