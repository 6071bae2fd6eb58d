"""What a format lists: each tensor's dtype and shape, and how to get its values later."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy

from bridge._convert.convert import as_tensor
from bridge._files.access import Decoded, File, Span
from bridge._files.reporting import naming
from bridge._files.views import Layout, nbytes_in, view_in
from bridge.core.allocate import empty
from bridge.core.copies import copied
from bridge.core.dtype import DType, dtype
from bridge.core.errors import FormatError
from bridge.core.pending import file_range, pending_chunks
from bridge.core.tensor import Tensor, pending_copy
from bridge.core.wrap import wrap

if TYPE_CHECKING:
    from bridge._files.graphs.reading import GraphFile

IN_A_FILE = "the values are in a file"
ALIGNMENT = 64  # What JAX and TensorFlow need in order to share.
BYTE = dtype("uint8")
_BYTES_COMPUTED_AT_ONCE = 8 << 20
_COMPLEX_CODES = (dtype("complex64").code, dtype("bcomplex32").code)


class Stored(Layout):
    """A tensor that lies in a storage."""

    __slots__ = ()

    def pending(self, file: File | None = None, name: str | None = None) -> Tensor:
        """A Tensor that reads the values when it is copied. `file` and `name` are for errors."""
        storage = self.storage
        if self.nbytes == 0:
            return empty(self.shape, self.dtype)
        if isinstance(storage, Span) and storage.file.held:
            return self._range(storage, name)
        return pending_copy(self.dtype, self.shape, IN_A_FILE, partial(_named, file, name, self._fetch, name))

    def read(self) -> Tensor:
        """The values, in new memory in C order."""
        return copied(self.pending())

    def _range(self, span: Span, name: str | None) -> Tensor:
        return file_range(
            span.file.descriptor(),
            span.offset + self.offset,
            self.dtype,
            self.shape,
            self.strides,
            "big" if self.big_endian else "little",
            span.checksum[:] if span.checksum and self.end - self.start == span.nbytes else None,
            name,
        )

    def _fetch(self, name: str | None) -> Tensor:
        if isinstance(self.storage, Span):
            return copied(self._range(self.storage, name))
        data = numpy.frombuffer(self.storage.decoded(), "u1")[self.start : self.end]
        if self.big_endian:  # The two halves of a complex number are swapped each on its own.
            data = data.view(
                f"u{self.dtype.bits // (16 if self.dtype.code in _COMPLEX_CODES else 8)}"
            ).byteswap()
        return wrap(
            data, self.dtype, self.shape, strides=self.strides, offset=self.offset - self.start
        ).copy()

    def identity(self) -> tuple[object, ...]:
        return self.storage, self.dtype, self.shape, self.strides, self.offset, self.big_endian

    def is_dense_alone(self) -> bool:
        """Whether reading it by itself, in C order, expands no broadcast and skips no checksum."""
        reach = self.end - self.start
        return self.nbytes == self.storage.nbytes == reach if has_checksum(self) else self.nbytes <= reach

    def view_in(self, memory: Tensor, first_byte: int) -> Tensor:
        """The tensor as a view of `memory`, whose start is `first_byte` of the storage."""
        return view_in(memory, self.dtype, self.shape, self.strides, self.offset - first_byte, False)


def filling(
    storage: Span | Decoded, element: DType, shape: Sequence[int], big_endian: bool = False
) -> Stored:
    """A tensor in C order that must be the whole of its storage."""
    entry = Stored(storage, element, shape, None, 0, big_endian)
    if entry.nbytes != storage.nbytes:
        raise FormatError(
            f"It has {storage.nbytes} bytes, but shape {entry.shape} of {element} needs {entry.nbytes}."
        )
    return entry


class Computed:
    """A tensor that `compute()` gives, or with `by_rows`, whose rows `compute(start, stop)` gives."""

    __slots__ = ("_by_rows", "_compute", "dtype", "nbytes", "shape")

    def __init__(
        self, dtype: DType, shape: Sequence[int], compute: Callable[..., Any], by_rows: bool = False
    ) -> None:
        self.nbytes = nbytes_in(dtype, shape)
        self.dtype, self.shape, self._compute, self._by_rows = dtype, tuple(shape), compute, by_rows

    def pending(self, file: File | None = None, name: str | None = None) -> Tensor:
        def part(shape: tuple[int, ...], *rows: int) -> Tensor:
            make = partial(_named, file, name, self._checked, shape, *rows)
            return pending_copy(self.dtype, shape, IN_A_FILE, make)

        if self.nbytes == 0:
            return empty(self.shape, self.dtype)
        if not self._by_rows:
            return part(self.shape)
        count, *row_shape = self.shape
        # Eight rows of any packed type end on a whole byte.
        step = max(1, _BYTES_COMPUTED_AT_ONCE * count // self.nbytes)
        step += -step % (8 if self.dtype.bits < 8 else 1)
        bounds = [(start, min(start + step, count)) for start in range(0, count, step)]
        chunks = [part((stop - start, *row_shape), start, stop) for start, stop in bounds]
        return chunks[0] if len(chunks) == 1 else pending_chunks(chunks, self.shape, self.dtype, IN_A_FILE)

    def read(self) -> Tensor:
        return copied(self.pending())

    def _checked(self, shape: tuple[int, ...], *rows: int) -> Tensor:
        values: Tensor = as_tensor(self._compute(*rows), copy=True)
        if (values.shape, values.dtype) != (shape, self.dtype):
            raise FormatError(f"Its values are {values.dtype} of shape {values.shape}, unlike its header.")
        return values


class Joined:
    """A tensor whose parts follow one another along the first axis."""

    __slots__ = ("dtype", "nbytes", "parts", "shape")

    def __init__(self, dtype: DType, shape: Sequence[int], parts: Sequence[Stored | Computed]) -> None:
        self.dtype, self.shape, self.parts = dtype, tuple(shape), parts
        self.nbytes = sum(part.nbytes for part in parts)

    def pending(self, file: File | None = None, name: str | None = None) -> Tensor:
        return pending_chunks(
            [part.pending(file, name) for part in self.parts], self.shape, self.dtype, IN_A_FILE
        )


def _named(file: File | None, name: str | None, make: Callable[..., Tensor], *arguments: Any) -> Tensor:
    if file is None:
        return make(*arguments)
    file.check_open()
    with naming(file.path, name):
        return make(*arguments)


# A Tensor is a small or broadcast value in aligned memory of its own, and a NumPy array holds strings.
Listed: TypeAlias = "Stored | Computed | Joined | Tensor | numpy.ndarray[Any, Any]"


def pending_of(entry: Stored | Computed | Joined | Tensor, file: File, name: str) -> Tensor:
    """A Tensor that gives each copy of it memory of its own. `file` and `name` are for errors."""
    if not isinstance(entry, Tensor):
        return entry.pending(file, name)
    if entry.ndim == 0:
        return pending_copy(entry.dtype, (), IN_A_FILE, entry.copy)
    return pending_chunks([entry], entry.shape, entry.dtype, IN_A_FILE)


def has_checksum(entry: Listed) -> bool:
    if isinstance(entry, Joined):
        return any(map(has_checksum, entry.parts))
    return (
        isinstance(entry, Stored) and isinstance(entry.storage, Span) and entry.storage.checksum is not None
    )


@dataclass
class Contents:
    """All that a format says of a file."""

    entries: dict[str, Listed] = field(default_factory=dict)
    # Why each entry that may hold weights cannot be read, as a phrase.
    refused: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Whether the format has made sure that no two storages overlap.
    is_checked: bool = False
    # What the format calls its entries.
    kind: str = "tensors"
    # TensorFlow's graph, whose constants and inputs the commands give too.
    graph: GraphFile | None = None
    # Why the weights are missing, where only such a graph can be read.
    missing: str | None = None
