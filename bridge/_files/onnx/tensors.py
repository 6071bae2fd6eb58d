"""Makes the entry for a TensorProto, or for a list of values in an attribute."""

import math
import struct
from functools import partial
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from bridge._files.access import Decoded, File, Span
from bridge._files.entries import Stored, filling
from bridge._files.onnx.messages import FIXED32, FIXED64, VARINT, Message, message_in
from bridge._files.reporting import quoted
from bridge._files.views import reach_in
from bridge.core.dtype import DType, dtype
from bridge.core.errors import FormatError

# The fields of a TensorProto.
_DIMS, _DATA_TYPE, _SEGMENT, _STRINGS, NAME, _RAW_DATA, _EXTERNAL_DATA, _LOCATION = 1, 2, 3, 6, 8, 9, 13, 14
_IS_EXTERNAL = 1
_STRING_TYPE = 8


class Listing(NamedTuple):
    """A repeated field of numbers, and the bytes that each of them stands for."""

    number: int
    wire_type: int
    width: int


_FLOATS, _DOUBLES = Listing(4, FIXED32, 4), Listing(10, FIXED64, 8)
_BYTES, _HALVES = Listing(5, VARINT, 1), Listing(5, VARINT, 2)


def _packed(name: str) -> DType:
    return dtype((dtype(name).code, dtype(name).bits, 1))


# For each of ONNX's data types: the dtype of its raw bytes, and the field that can list its values instead.
_TYPES = {
    1: (dtype("float32"), _FLOATS),
    2: (dtype("uint8"), _BYTES),
    3: (dtype("int8"), _BYTES),
    4: (dtype("uint16"), _HALVES),
    5: (dtype("int16"), _HALVES),
    6: (dtype("int32"), Listing(5, VARINT, 4)),
    7: (dtype("int64"), Listing(7, VARINT, 8)),
    9: (dtype("bool"), _BYTES),
    10: (dtype("float16"), _HALVES),
    11: (dtype("float64"), _DOUBLES),
    12: (dtype("uint32"), Listing(11, VARINT, 4)),
    13: (dtype("uint64"), Listing(11, VARINT, 8)),
    14: (dtype("complex64"), _FLOATS),
    15: (dtype("complex128"), _DOUBLES),
    16: (dtype("bfloat16"), _HALVES),
    17: (dtype("float8_e4m3fn"), _BYTES),
    18: (dtype("float8_e4m3fnuz"), _BYTES),
    19: (dtype("float8_e5m2"), _BYTES),
    20: (dtype("float8_e5m2fnuz"), _BYTES),
    21: (_packed("uint4"), _BYTES),
    22: (_packed("int4"), _BYTES),
    23: (_packed("float4_e2m1fn"), _BYTES),
    24: (dtype("float8_e8m0fnu"), _BYTES),
    25: (_packed("uint2"), _BYTES),
    26: (_packed("int2"), _BYTES),
    27: (_packed("float6_e2m3fn"), _BYTES),
    28: (_packed("float6_e3m2fn"), _BYTES),
}


def key_values(message: Message, number: int) -> dict[str, str]:
    return {pair.text(1): pair.text(2) for pair in message.parts(number)}


def strings(message: Message, number: int) -> NDArray[Any]:
    """ONNX's strings are UTF-8. One that is not stays bytes."""

    def decoded(data: bytes) -> str | bytes:
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data

    return numpy.fromiter((decoded(part.body()) for part in message.parts(number)), object)


def _decoded(message: Span, listing: Listing, mask: int) -> Any:
    values = message_in(message.read()).numbers(*listing)
    return numpy.frombuffer(values, "u1") & mask if mask else values


def _byte_count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise FormatError(f"The offset or length of its external data is {quoted(text)}.")
    return int(text)


class Tensors:
    def __init__(self, file: File) -> None:
        self._file = file
        self._external: dict[str, File] = {}

    def entry(self, tensor: Message) -> Stored | NDArray[Any] | str:
        """A string says why it cannot be read."""
        dims = tensor.numbers(_DIMS, VARINT, 8)
        shape, data_type = struct.unpack(f"<{len(dims) // 8}q", dims), tensor.integer(_DATA_TYPE)
        if tensor.has_any(1 << _SEGMENT):
            return "it is only a segment of a tensor"
        if data_type == _STRING_TYPE:
            values = strings(tensor, _STRINGS)
            if reach_in(1 << 62, dtype("int64"), shape, None, 0)[0] != 8 * len(values):
                raise FormatError(
                    f"It has {len(values)} strings, but shape {shape} needs {math.prod(shape)}."
                )
            try:
                return values.reshape(shape)
            except ValueError:  # An empty array whose other axes are too long for NumPy.
                raise FormatError(f"Its shape {shape} is too large.") from None
        if data_type not in _TYPES:
            return f"its data type, number {data_type}, is unknown"
        element, listing = _TYPES[data_type]
        if tensor.integer(_LOCATION) == _IS_EXTERNAL:
            return filling(self._external_data(tensor, element, shape), element, shape)
        if raw := tensor.parts(_RAW_DATA):
            return filling(self._file.span(raw[-1].offset, raw[-1].nbytes), element, shape)
        if element.bits == 6:  # These alone are listed one by one. Narrower types are listed as packed bytes.
            padded = dtype(element.name.removesuffix("_packed"))
            return filling(self.listed(tensor, listing, 0x3F), padded, shape)
        return filling(self.listed(tensor, listing), element, shape)

    def listed(self, message: Message, listing: Listing, mask: int = 0) -> Span | Decoded:
        """The values in a repeated field. One packed run of floats is their bytes already."""
        nbytes = message.count(listing.number, listing.wire_type) * listing.width
        if listing.wire_type != VARINT:
            for run in message.parts(listing.number)[:1]:
                if run.nbytes == nbytes:
                    return self._file.span(run.offset, nbytes)
        return Decoded(
            nbytes, partial(_decoded, self._file.span(message.offset, message.nbytes), listing, mask)
        )

    def _external_data(self, tensor: Message, element: DType, shape: tuple[int, ...]) -> Span:
        place = key_values(tensor, _EXTERNAL_DATA)
        location = place.get("location", "")
        if location not in self._external:
            self._external[location] = self._file.beside(location)
        file, offset = self._external[location], _byte_count(place.get("offset", "0"))
        needed = reach_in(1 << 62, element, shape, None, 0)[0]
        try:
            return file.span(offset, _byte_count(place.get("length", "0")) or needed)
        except FormatError as error:
            raise FormatError(f"In {quoted(location)}: {error}") from None
