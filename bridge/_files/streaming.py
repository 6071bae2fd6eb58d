"""Gives a tensor's values a piece at a time, so that no tensor need be in memory whole."""

import math
from collections.abc import Iterator
from typing import Any

import numpy

from bridge._convert.convert import to
from bridge._files.entries import BYTE
from bridge._files.views import bytes_in_place
from bridge.core.allocate import empty
from bridge.core.batch import Copy, run_copies
from bridge.core.dtype import DType, dtype
from bridge.core.parts import parts_of, place_for
from bridge.core.tensor import Tensor

PIECE_BYTES = 16 << 20


def shape_in_values(shape: tuple[int, ...], element: DType) -> tuple[int, ...]:
    """An element may hold several values. In a file, as in NumPy, the last axis counts each."""
    return shape if element.lanes == 1 else (*shape[:-1], math.prod(shape[-1:]) * element.lanes)


class Streamer:
    """It has one buffer, so a piece is valid only until the next is asked for."""

    def __init__(self, piece_bytes: int = PIECE_BYTES) -> None:
        self._buffer = empty(piece_bytes, BYTE)
        self._bytes = memoryview(self._buffer)

    def pieces(self, tensor: Tensor, element: DType) -> Iterator[memoryview]:
        """The bytes of the values as `element`, in C order. The tensor may be pending, or on any device."""
        for part in parts_of(tensor, len(self._bytes), element):
            if part.dtype is element and (ready := bytes_in_place(part)) is not None:
                yield memoryview(ready)
            else:
                place = place_for(part, element, self._buffer)
                run_copies([Copy(part, place)])
                yield self._bytes[: place.nbytes]

    def arrays(self, tensor: Tensor) -> Iterator[numpy.ndarray[Any, Any]]:
        """The values as flat NumPy arrays."""
        sample = to(empty(0, tensor.dtype), "numpy")  # NumPy gives a narrow type's values a byte each.
        for piece in self.pieces(tensor, dtype(sample.dtype)):
            yield numpy.frombuffer(piece, sample.dtype)
