"""The two forms, and what an adapter says about its framework as a target of each.

A form holds `Part`s when an adapter reads it, and the target's own tensors when one builds from it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from bridge.core.dtype import DType

Format = Literal["coo", "csr", "csc", "bsr", "bsc"]
BLOCKED = ("bsr", "bsc")
BY_COLUMN = ("csc", "bsc")


class Sparse(NamedTuple):
    """Its axes are, in order: batch axes, sparse axes and dense axes. Duplicate entries mean their sum."""

    format: Format
    shape: tuple[int, ...]
    values: Any  # (*batch, entries, *block, *dense)
    # (*batch, entries). In COO it is (*batch, entries, sparse axes), or a tuple with a vector for each axis.
    indices: Any
    offsets: Any = None  # (*batch, rows or columns + 1), except in COO.
    batch_ndim: int = 0
    is_canonical: bool = False  # Sorted, with no duplicates. A source's word for it never reaches another.
    is_padded: bool = False  # An index beyond its axis marks an entry that is not used.

    @property
    def batch(self) -> tuple[int, ...]:
        return self.shape[: self.batch_ndim]

    @property
    def sparse_ndim(self) -> int:
        if self.format != "coo":
            return 2
        return len(self.indices) if isinstance(self.indices, tuple) else int(self.indices.shape[-1])

    @property
    def dense(self) -> tuple[int, ...]:
        return self.shape[self.batch_ndim + self.sparse_ndim :]

    @property
    def block(self) -> tuple[int, ...]:
        return tuple(self.values.shape[self.batch_ndim + 1 :][:2]) if self.format in BLOCKED else ()

    @property
    def grid(self) -> tuple[int, ...]:
        """The extents of the sparse axes, as the indices count them."""
        extents = self.shape[self.batch_ndim :][: self.sparse_ndim]
        return tuple(map(int.__floordiv__, extents, self.block)) if self.block else extents

    def map(self, function: Callable[[str, Any], Any]) -> Sparse:
        """With `function(name, part)` in place of each part."""
        values = function("values", self.values)
        if isinstance(self.indices, tuple):
            indices = tuple(function(f"indices[{axis}]", part) for axis, part in enumerate(self.indices))
        else:
            indices = function("indices", self.indices)
        offsets = None if self.offsets is None else function("offsets", self.offsets)
        return self._replace(values=values, indices=indices, offsets=offsets)


class Ragged(NamedTuple):
    """Rows of different lengths, which may hold such rows in turn."""

    values: Any  # (items, *dense)
    # A vector for each ragged axis, outermost first. When it is read, a vector may start above zero, but the
    # level below it must be cut to what it reaches: see `reach_of`.
    offsets: tuple[Any, ...]
    shortest: int = 0  # Of the innermost rows. These two are filled in for the target.
    longest: int = 0

    def map(self, function: Callable[[str, Any], Any]) -> Ragged:
        """With `function(name, part)` in place of each part."""
        names = [f"offsets[{level}]" for level in range(len(self.offsets))]
        values = function("values", self.values)
        offsets = tuple(map(function, names if len(names) > 1 else ["offsets"], self.offsets))
        return self._replace(values=values, offsets=offsets)


class Composite(NamedTuple):
    """What an adapter's `take_apart` says of an object, before any of it is read."""

    kind: Literal["sparse", "ragged"]
    read: Callable[[Any], Sparse | Ragged]


class SparseTarget(NamedTuple):
    """What an adapter's `sparse_target` gives. Every compressed format reaches `build` canonical."""

    build: Callable[[Sparse], Any]
    native: tuple[type, ...]
    formats: tuple[Format, ...]  # COO is among them.
    # For a format and a shape, narrowest first. It raises a BridgeError if the target cannot hold that shape.
    index_types: Callable[[Format, tuple[int, ...]], tuple[DType, ...]]
    # COO's indices, in C order: a matrix with a row for each entry or for each axis, or a tuple of vectors.
    # Only "strided vectors" may have gaps.
    coordinates: Literal["by entry", "by axis", "vectors", "strided vectors"]
    value_types: tuple[str, ...] | None = None  # If they are fewer than for its dense tensors.
    needs_canonical_coo: bool = False
    needs_square_blocks: bool = False
    has_dense_axes: bool = False
    has_batch_axes: bool = False  # In its compressed formats.


class RaggedTarget(NamedTuple):
    """What an adapter's `ragged_target` gives. Offsets reach `build` in one dtype, and start at zero."""

    build: Callable[[Ragged], Any]
    native: tuple[type, ...]
    nests: bool = True  # Whether it can have more than one ragged axis.
    prefers_int64: bool = False  # It holds int32 offsets too, but cannot mix them with its usual ones.
