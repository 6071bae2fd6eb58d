"""Awkward Array, as a source. Its arrays are immutable, and often lie in Arrow's memory."""

from collections.abc import Callable
from typing import Any

import awkward

from bridge._ingest.instances import read_any
from bridge.core.tensor import Tensor, made_read_only


def _read_even(array: Any) -> Tensor | None:
    tensor = read_any(array)
    return None if tensor is None else made_read_only(tensor)


def reader_for(cls: type) -> Callable[[Any], Tensor | None] | None:
    return _read_even if issubclass(cls, awkward.Array) else None
