"""One dense part of a composite, which remembers whether it is still the source's memory."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy
from numpy.typing import NDArray

from bridge._convert.composites.views import on_host, view_of, why_pending
from bridge._ingest.dispatch import ingest
from bridge.core.allocate import empty
from bridge.core.dtype import DType, dtype
from bridge.core.host import to_ndarray
from bridge.core.tensor import in_c_order

Array = NDArray[Any]
INT32, INT64 = dtype("int32"), dtype("int64")


def new_array(shape: tuple[int, ...], element: object) -> Array:
    """Aligned, so that every target can share it."""
    return to_ndarray(empty(shape, element))


class Part:
    """`why_new` says why `source` is a copy that was made for this call, and is "" if it is not one."""

    def __init__(self, source: Any, why_new: str = "") -> None:
        self.source = source
        self.tensor = ingest(source)
        self.shape = self.tensor.shape
        self.why_new = why_new
        self.cast: DType | None = None  # For indices that the target needs in another dtype.
        self._array: Array | None = None

    @classmethod
    def derived(cls, array: Array, originals: Iterable[Array], why_new: str) -> Part:
        """For what a framework made of `originals`, and may or may not have copied."""
        is_view = array.size == 0 or any(numpy.may_share_memory(array, each) for each in originals)
        return cls(array, "" if is_view else why_new)

    @property
    def array(self) -> Array:
        """Its values on the host, to be read."""
        if self._array is None:
            self._array = to_ndarray(on_host(self.tensor))
        return self._array

    def _in_memory(self) -> Part:
        why = why_pending(self.tensor)
        return Part(self.array, self.why_new or why) if why else self

    def _view(self, shape: tuple[int, ...], strides: tuple[int, ...], start: int = 0) -> Part:
        return Part(view_of(self.tensor, shape, strides, start), self.why_new)

    def rows(self, chosen: slice) -> Part:
        start, stop, _ = chosen.indices(self.shape[0])
        if (start, stop) == (0, self.shape[0]):
            return self
        part = self._in_memory()
        strides = part.tensor.strides
        return part._view((max(stop - start, 0), *self.shape[1:]), strides, start * strides[0])

    def columns(self) -> tuple[Part, ...]:
        """Its slices along the last axis."""
        part = self._in_memory()
        *strides, step = part.tensor.strides
        return tuple(part._view(self.shape[:-1], tuple(strides), at * step) for at in range(self.shape[-1]))

    def transposed(self) -> Part:
        part = self._in_memory()
        return part._view(self.shape[::-1], part.tensor.strides[::-1])

    def reshaped(self, shape: tuple[int, ...]) -> Part:
        if shape == self.shape:
            return self
        part = self._in_memory()
        if not in_c_order(part.tensor):
            ordered = new_array(self.shape, self.tensor.dtype)
            ordered[...] = part.array
            part = Part(ordered, part.why_new or "they change shape, and are not in C order")
        return Part(part.tensor.reshape(shape), part.why_new)

    def typed(self, element: DType) -> Part:
        """The same indices, to be cast on their way if they have another dtype."""
        if element == self.tensor.dtype:
            return self
        # The checks have brought them to the host already.
        part = Part(self.tensor if self.tensor.device == "cpu" else self.array, self.why_new)
        part.cast = element
        return part


def new_indices(indices: Array, element: DType, why_new: str) -> Part:
    array = new_array(indices.shape, element)
    array[...] = indices
    return Part(array, why_new)
