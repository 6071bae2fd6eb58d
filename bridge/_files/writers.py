"""What `save` and the writer of a format agree on."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy

from bridge.core.dtype import DType


class Planned(NamedTuple):
    """A tensor as it will be stored."""

    dtype: DType | numpy.dtype[Any]  # NumPy's, for strings.
    shape: tuple[int, ...]
    nbytes: int
    pieces: Callable[[], Iterable[memoryview]]  # Its bytes, in C order.


class Writer(NamedTuple):
    name: str
    # The type in which the format stores such values, or None if it has none.
    stored_as: Callable[[DType], DType | None]
    holds_strings: bool
    # Why the format cannot hold a name among these names, or None.
    name_objection: Callable[[str, Collection[str]], str | None]
    longest_metadata: int  # As JSON.
    write: Callable[[BinaryIO, Mapping[str, Planned], Mapping[str, str]], None]
