"""Reads the header of an npy file with NumPy's own parser."""

import io
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from bridge._files.access import Decoded, File, Span, truncated
from bridge._files.entries import Contents, Listed, Stored
from bridge._files.reporting import quoted
from bridge._files.views import nbytes_in
from bridge.core.dtype import dtype
from bridge.core.errors import DTypeError, FormatError

LONGEST_HEADER = 10_012  # NumPy's own limit, and what comes before the text.


class UnreadableError(FormatError):
    """The array is sound, but cannot be read. The message is a phrase that says why."""


class Header(NamedTuple):
    length: int
    shape: tuple[int, ...]
    is_fortran: bool
    element: numpy.dtype[Any]

    @property
    def end(self) -> int:
        return self.length + math.prod(self.shape) * self.element.itemsize


def parse_header(start: bytes) -> Header:
    stream = io.BytesIO(start)
    try:
        parse = read_array_header_1_0 if read_magic(stream) == (1, 0) else read_array_header_2_0
        shape, is_fortran, element = parse(stream)
    except Exception as error:  # Damage surfaces from tokenize and ast, under a dozen types.
        if "not a valid dtype descriptor" in str(error):
            hint = ", which is all that NumPy saves of float8_e5m2" * ("f1'" in str(error))
            raise UnreadableError(f"the unknown dtype {str(error).rpartition(': ')[2][:50]}{hint}") from None
        cause = quoted(str(error) or type(error).__name__)
        raise FormatError(f"The array is truncated or corrupt. NumPy says: {cause}") from None
    if element.hasobject:
        raise UnreadableError("pickled Python objects, which bridge never loads")
    return Header(stream.tell(), shape, is_fortran, element)


def _strings(header: Header, storage: Span | Decoded) -> Listed:
    nbytes_in(dtype("uint8"), header.shape)  # It refuses an invalid shape.
    data = bytearray(storage.read())
    if isinstance(storage, Span):
        storage.check(data)
    return numpy.ndarray(header.shape, header.element, data, header.length, order="CF"[header.is_fortran])  # type: ignore[arg-type]


def entry_in(header: Header, storage: Span | Decoded) -> Listed:
    """`storage` starts with the header."""
    stored, shape = header.element, header.shape
    if header.end > storage.nbytes:
        raise truncated("the array", header.end, storage.nbytes)
    if stored.kind in "SU":
        return _strings(header, storage)
    try:
        element = dtype(stored.newbyteorder("="))
    except DTypeError:
        is_nameless = stored.kind == "V" and stored.names is None and stored.itemsize <= 2
        hint = ", which is all that NumPy saves of a type such as bfloat16" * is_nameless
        raise UnreadableError(f"dtype {stored.str}{hint}") from None
    strides = [math.prod(shape[:axis]) for axis in range(len(shape))] if header.is_fortran else None
    big_endian = stored.str[0] == ">"
    if isinstance(storage, Span):
        return Stored(storage.after(header.length), element, shape, strides, 0, big_endian)
    return Stored(storage, element, shape, strides, header.length, big_endian)


def read(file: File) -> Contents:
    """The one array, under the file's name without its suffix."""
    try:
        header = parse_header(file.read(0, min(file.size, LONGEST_HEADER)))
        contents = Contents({Path(file.path).stem: entry_in(header, file.span(0, file.size))})
    except UnreadableError as error:
        raise FormatError(f"The array holds {error}.") from None
    if header.end < file.size:
        contents.notes.append(f"Left out the {file.size - header.end} bytes that follow its first array.")
    return contents
