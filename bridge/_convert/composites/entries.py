"""A sparse tensor as a plain list of entries on the host, through which any format becomes any other.

Nothing here writes to the source, or allocates in proportion to the dense size. The values stay where they
are until entries are dropped or change places.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy

from bridge._convert.composites.checks import by_batch, coordinates_of, integers, scan_coordinates
from bridge._convert.composites.forms import BY_COLUMN, Sparse
from bridge._convert.composites.parts import Array, Part, new_array


class Entries(NamedTuple):
    extents: tuple[int, ...]
    axes: list[Array]  # The indices along each of them.
    values: Part  # (entries, *block, *dense)

    def _taken(self, chosen: Array, why: str) -> Entries:
        values = new_array((len(chosen), *self.values.shape[1:]), self.values.tensor.dtype)
        self.values.array.take(chosen, axis=0, out=values, mode="clip")  # The default mode buffers `out`.
        return Entries(self.extents, [axis[chosen] for axis in self.axes], Part(values, why))

    def without_padding(self) -> Entries:
        used = numpy.ones(self.values.shape[0], bool)
        for axis, extent in zip(self.axes, self.extents, strict=True):
            used &= axis < extent
        count = numpy.count_nonzero(used)
        if not used[:count].all():
            return self._taken(used.nonzero()[0], "the padding is left out")
        return Entries(self.extents, [axis[:count] for axis in self.axes], self.values.rows(slice(count)))

    def with_value_axes_indexed(self, how_many: int) -> Entries:
        """The first axes of each value become sparse axes, in which every place has an entry."""
        count, *rest = self.values.shape
        inner = tuple(rest[:how_many])
        size = math.prod(inner)
        axes = [axis.repeat(size) for axis in self.axes]
        axes += [numpy.tile(axis.ravel(), count) for axis in numpy.indices(inner, numpy.int64)]
        return Entries(self.extents + inner, axes, self.values.reshaped((count * size, *rest[how_many:])))

    def without_blocks(self) -> Entries:
        split = self.with_value_axes_indexed(2)
        *batch, rows, columns, height, width = split.extents
        *axes, row, column, down, across = split.axes
        axes += [row.astype(numpy.int64) * height + down, column.astype(numpy.int64) * width + across]
        return Entries((*batch, rows * height, columns * width), axes, split.values)

    def transposed(self) -> Entries:
        return Entries(self.extents[::-1], self.axes[::-1], self.values)

    def is_canonical(self) -> bool:
        return scan_coordinates(self.axes, self.extents, self.values.shape[0])[1]

    def _order(self) -> Array:
        count = self.values.shape[0]
        position_bits = count.bit_length()
        if math.prod(self.extents) >= 2**63:
            return numpy.lexsort(self.axes[::-1])
        keys = numpy.zeros(count, numpy.int64)
        for axis, extent in zip(self.axes, self.extents, strict=True):
            keys *= extent
            keys += axis
        if math.prod(self.extents) << position_bits >= 2**63:
            return keys.argsort(kind="stable")
        # NumPy sorts numbers several times as fast as it finds their order.
        keys <<= position_bits
        keys |= numpy.arange(count)
        keys.sort()
        keys &= (1 << position_bits) - 1
        return keys

    def summed(self, why: str) -> Entries:
        """Sorted, with duplicates added up, in new memory."""
        extents, axes, values = ordered = self._taken(self._order(), why)
        is_first = numpy.zeros(values.shape[0], bool)
        is_first[:1] = True
        for axis in axes:
            is_first[1:] |= axis[1:] != axis[:-1]
        if is_first.all():
            return ordered
        starts = is_first.nonzero()[0]
        sums = new_array((len(starts), *values.shape[1:]), values.tensor.dtype)
        numpy.add.reduceat(values.array, starts, axis=0, dtype=sums.dtype, out=sums)
        return Entries(extents, [axis[starts] for axis in axes], Part(sums, why))

    def row_offsets(self) -> Array:
        """For entries that are sorted."""
        offsets = numpy.zeros(self.extents[0] + 1, numpy.int64)
        numpy.bincount(self.axes[0], minlength=self.extents[0]).cumsum(out=offsets[1:])
        return offsets


def _uncompressed(sparse: Sparse, count: int) -> list[Array]:
    """The row and the column of each entry. Those after the last offset get a row beyond the end."""
    offsets = by_batch(integers(sparse.offsets), sparse)
    lengths = numpy.diff(offsets, append=count)
    rows = numpy.arange(offsets.shape[1], dtype=numpy.int32 if offsets.shape[1] < 2**31 else numpy.int64)
    major = numpy.tile(rows, len(offsets)).repeat(lengths.ravel())
    minor = by_batch(integers(sparse.indices), sparse).reshape(-1)
    return [minor, major] if sparse.format in BY_COLUMN else [major, minor]


def entries_of(sparse: Sparse) -> Entries:
    """For a tensor that has passed its checks. Its batch axes become sparse axes."""
    values, batch = sparse.values, sparse.batch
    count, *rest = values.shape[len(batch) :]
    axes = coordinates_of(sparse) if sparse.format == "coo" else _uncompressed(sparse, count)
    if values.shape[: len(batch)] != batch:
        repeated = new_array((*batch, count, *rest), values.tensor.dtype)
        repeated[...] = values.array
        values = Part(repeated, "one set of values serves several batches")
    batch_axes = [axis.ravel().repeat(count) for axis in numpy.indices(batch, numpy.int64)]
    return Entries(batch + sparse.grid, batch_axes + axes, values.reshaped((math.prod(batch) * count, *rest)))
