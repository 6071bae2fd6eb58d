"""The checks that stand between a source's indices and a target that would trust them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from bridge._convert.composites.forms import BLOCKED, BY_COLUMN, Sparse
from bridge._convert.composites.parts import Array, Part
from bridge._convert.composites.scans import scan_axis, scan_compressed
from bridge.core.errors import DTypeError, LayoutError


class Findings(NamedTuple):
    is_canonical: bool
    has_unused: bool = False  # Padding, or entries beyond the last offset.


def integers(part: Part) -> Array:
    """Indices or offsets on the host, as int32 or int64."""
    array = part.array
    if array.dtype.kind not in "iu":
        raise DTypeError(f"Indices and offsets must be integers, not {part.tensor.dtype}.")
    is_usual = array.dtype.kind == "i" and array.itemsize >= 4 and array.flags.aligned
    return array if is_usual else array.astype(numpy.int64)


def _unsigned(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def check_ascending(offsets: Array) -> None:
    if (falls := offsets[..., 1:] < offsets[..., :-1]).any():
        *batch, at = numpy.unravel_index(falls.argmax(), falls.shape)
        before, after = offsets[tuple(batch)][at : at + 2]
        raise LayoutError(f"The offsets go backwards, from {before} to {after} at position {at + 1}.")


def _fits(found: tuple[int, ...], sparse: Sparse, *rest: int) -> bool:
    """A batch axis of one is broadcast."""
    batch = zip(found, sparse.batch, strict=False)
    has_rank = len(found) == sparse.batch_ndim + len(rest)
    return (
        has_rank and found[sparse.batch_ndim :] == rest and all(ours in (1, whole) for ours, whole in batch)
    )


def _parts_agree(sparse: Sparse) -> bool:
    values, indices, batch_ndim = sparse.values, sparse.indices, sparse.batch_ndim
    if len(values.shape) <= batch_ndim or not (isinstance(indices, tuple) or indices.shape):
        return False
    if len(sparse.shape) < batch_ndim + sparse.sparse_ndim or min(sparse.shape, default=0) < 0:
        return False
    count, block = values.shape[batch_ndim], sparse.block
    if sparse.format in BLOCKED:
        extents = sparse.shape[batch_ndim:]
        if len(block) < 2 or 0 in block or extents[0] % block[0] or extents[1] % block[1]:
            return False
    if not _fits(values.shape, sparse, count, *block, *sparse.dense):
        return False
    if isinstance(indices, tuple):
        return all(_fits(axis.shape, sparse, count) for axis in indices)
    if sparse.format == "coo":
        return _fits(indices.shape, sparse, count, sparse.sparse_ndim)
    rows = sparse.grid[sparse.format in BY_COLUMN]
    return _fits(indices.shape, sparse, count) and _fits(sparse.offsets.shape, sparse, rows + 1)


def check_shapes(sparse: Sparse) -> None:
    if not _parts_agree(sparse):
        shapes: list[str] = []
        sparse.map(lambda name, part: shapes.append(f"{name} {part.shape}"))
        raise LayoutError(
            f"A {sparse.format.upper()} tensor of shape {sparse.shape} cannot have {', '.join(shapes)}."
        )


def by_batch(array: Array, sparse: Sparse) -> Array:
    """With one batch axis in place of however many it has."""
    rest = array.shape[sparse.batch_ndim :]
    if array.shape != sparse.batch + rest:
        array = numpy.broadcast_to(array, sparse.batch + rest)
    return array.reshape(math.prod(sparse.batch), *rest)


def coordinates_of(sparse: Sparse) -> list[Array]:
    """COO's indices along each sparse axis, with the batches end to end."""
    if isinstance(sparse.indices, tuple):
        axes = list(map(integers, sparse.indices))
    else:
        axes = list(numpy.moveaxis(integers(sparse.indices), -1, 0))
    return [by_batch(axis, sparse).reshape(-1) for axis in axes]


def _refuse_stray(indices: Array, sparse: Sparse, axis: int) -> None:
    extent = sparse.grid[axis]
    stray = indices < 0 if sparse.is_padded else (indices < 0) | (indices >= extent)
    if stray.any():
        unit = " blocks" if sparse.block else ""
        raise LayoutError(
            f"Index {indices[stray][0]} is out of range for axis {sparse.batch_ndim + axis} of a sparse "
            f"tensor, whose extent is {extent}{unit}."
        )


def scan_coordinates(axes: Sequence[Array], extents: Sequence[int], count: int) -> tuple[bool, bool]:
    """Whether all are in range, and whether each entry lies after the one before it."""
    ascends = numpy.zeros(count, numpy.uint8)
    from_last = zip(axes[::-1], extents[::-1], strict=True)
    in_range = all(scan_axis(_unsigned(axis), extent, ascends) for axis, extent in from_last)
    return in_range, in_range and bool(ascends[1:].all())


def _examine_coordinates(sparse: Sparse) -> Findings:
    axes = coordinates_of(sparse)
    count = math.prod(sparse.batch) * sparse.values.shape[sparse.batch_ndim]
    in_range, ascend = scan_coordinates(axes, sparse.grid, count)
    if not in_range:
        for axis, indices in enumerate(axes):
            _refuse_stray(indices, sparse, axis)
    return Findings(ascend, not in_range)


def _examine_compressed(sparse: Sparse) -> Findings:
    offsets, indices = (
        numpy.ascontiguousarray(by_batch(integers(part), sparse)) for part in (sparse.offsets, sparse.indices)
    )
    count, ends = indices.shape[1], offsets[:, -1]
    if offsets[:, 0].any():
        raise LayoutError("The offsets of a sparse tensor must start at 0.")
    check_ascending(offsets)
    if (ends > count).any():
        raise LayoutError(f"The offsets end at {ends.max()}, but there are only {count} entries.")
    axis = int(sparse.format not in BY_COLUMN)
    in_range, ascend = scan_compressed(_unsigned(offsets), _unsigned(indices), sparse.grid[axis])
    if not in_range:
        _refuse_stray(indices[numpy.arange(count) < ends[:, None]], sparse, axis)
    return Findings(ascend, not in_range or bool((ends < count).any()))


def examine(sparse: Sparse) -> Findings:
    """Reads every index once, and raises for any that no framework would accept."""
    return _examine_coordinates(sparse) if sparse.format == "coo" else _examine_compressed(sparse)
