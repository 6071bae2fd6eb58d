"""Finds the slices of a partitioned variable, and checks that they make up the whole of it."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from bridge._files.checkpoints.records import Record
from bridge.core.errors import FormatError

SLICE_MARK = b"\0"  # Starts the key of every slice.


class Part(NamedTuple):
    record: Record
    region: tuple[slice, ...]


def _ordered_integer(number: int) -> bytes:
    """TensorFlow's OrderedCode: a 1 bit for each byte, a 0 bit, then the number. Negatives are inverted."""
    if number < 0:
        return bytes(byte ^ 0xFF for byte in _ordered_integer(~number))
    length = number.bit_length() // 7 + 1
    return (((1 << length) - 1) << 7 * length | number).to_bytes(length, "big")


def _slice_key(name: str, extents: Sequence[tuple[int, int]]) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = (_ordered_integer(number) for extent in extents for number in extent)
    return b"".join([SLICE_MARK, name.encode().replace(b"\0", b"\0\xff"), b"\0\1", rank, *numbers])


def _take_part(whole: Record, extents: Sequence[tuple[int, int]], slices: dict[bytes, Record]) -> Part:
    if len(extents) != len(whole.shape):
        raise FormatError(f"A slice has {len(extents)} axes, but the shape is {whole.shape}.")
    record = slices.pop(_slice_key(whole.name, extents), None)
    if record is None:
        raise FormatError(f"The slice with starts and lengths {extents} is missing, or is listed twice.")
    region = tuple(
        slice(0, full) if length == -1 else slice(start, start + length)
        for (start, length), full in zip(extents, whole.shape, strict=True)
    )
    inside = all(0 <= span.start <= span.stop <= full for span, full in zip(region, whole.shape, strict=True))
    shape = tuple(span.stop - span.start for span in region)
    if not inside or (record.dtype_name, record.shape, record.slices) != (whole.dtype_name, shape, []):
        raise FormatError(f"The slice with starts and lengths {extents} does not fit shape {whole.shape}.")
    return Part(record, region)


def take_parts(whole: Record, slices: dict[bytes, Record]) -> list[Part]:
    """Removes the variable's slices from `slices`, and returns them in the order of their starts."""
    parts = [_take_part(whole, extents, slices) for extents in whole.slices]
    return sorted(parts, key=lambda part: [span.start for span in part.region])


def check_tiling(shape: Sequence[int], parts: Sequence[Part]) -> None:
    """Call this once the parts are known to be in a file, which bounds the memory that it takes."""
    stored, needed = sum(math.prod(part.record.shape) for part in parts), math.prod(shape)
    if stored != needed:
        raise FormatError(f"Its slices hold {stored} elements, but shape {shape} needs {needed}.")
    if needed == 0:
        return
    # With the count right, a gap means an overlap. The slices' edges cut the shape into a few cells.
    edges = [
        sorted({0, full, *(edge for span in spans for edge in (span.start, span.stop))})
        for full, *spans in zip(shape, *(part.region for part in parts), strict=True)
    ]
    covered = numpy.zeros([len(cuts) - 1 for cuts in edges], bool)
    for part in parts:
        cells = (
            slice(bisect_left(cuts, span.start), bisect_left(cuts, span.stop))
            for cuts, span in zip(edges, part.region, strict=True)
        )
        covered[tuple(cells)] = True
    if not covered.all():
        raise FormatError("Its slices overlap.")
