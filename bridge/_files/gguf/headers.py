"""Reads a header with the package's reader, which by itself trusts counts and is slow on vocabularies."""

import struct
from typing import Any, NamedTuple

import gguf
import numpy

from bridge._files.access import File, truncated
from bridge._files.reporting import quoted
from bridge.core.errors import FormatError

_ARRAY, _STRING = int(gguf.GGUFValueType.ARRAY), int(gguf.GGUFValueType.STRING)
_DEEPEST_NESTING = 16


class Described(NamedTuple):
    name: str
    shape: tuple[int, ...]  # With the fastest axis last, which the file has first.
    kind: int
    offset: int  # In the file.


class Header(NamedTuple):
    metadata: dict[str, Any]
    tensors: list[Described]
    big_endian: bool


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: str | None = None) -> Any:
        """The package's own gives an empty array past the end, and then loops for as long as a count says."""
        element = numpy.dtype(dtype).newbyteorder(override_order or self.byte_order)
        end = offset + int(count) * element.itemsize
        if end > len(self.data):
            raise truncated("its header", end, len(self.data))
        return numpy.ndarray(int(count), element, self.data, offset)

    def _get_field_parts(self, offset: int, kind: int) -> tuple[int, list[Any], list[int], list[Any]]:
        """The package's own makes several arrays for each element of a list. This gives the list."""
        if kind != _ARRAY:
            return super()._get_field_parts(offset, kind)  # type: ignore[no-any-return]
        values, end = self._list_at(offset, 1)
        return end - offset, [values], [0], [gguf.GGUFValueType.ARRAY]

    def _list_at(self, offset: int, depth: int) -> tuple[list[Any], int]:
        kind, count = int(self._get(offset, "u4")[0]), int(self._get(offset + 4, "u8")[0])
        offset += 12
        if kind == _STRING:
            return self._strings_at(offset, count)
        if kind != _ARRAY:
            numbers = self._get(offset, self.gguf_scalar_to_np[gguf.GGUFValueType(kind)], count)
            return numbers.tolist(), offset + numbers.nbytes
        if depth == _DEEPEST_NESTING:
            raise FormatError(f"The lists in its header are nested more than {_DEEPEST_NESTING} deep.")
        lists = []
        for _ in range(count):
            inner, offset = self._list_at(offset, depth + 1)
            lists.append(inner)
        return lists, offset

    def _strings_at(self, offset: int, count: int) -> tuple[list[str], int]:
        data, strings = memoryview(self.data), []
        length_at = struct.Struct(">Q" if self.endianess == gguf.GGUFEndian.BIG else "<Q").unpack_from
        for _ in range(count):
            start = offset + 8
            offset = start + (length_at(data, offset)[0] if start <= len(data) else 0)
            if offset > len(data):
                raise truncated("its header", offset, len(data))
            strings.append(str(data[start:offset], "utf-8", "backslashreplace"))
        return strings, offset

    def _build_tensors(self, start: int, fields: list[Any]) -> None:
        """The package's own refuses the whole file for one type that it does not know."""
        for field in fields:
            *_, dims, kind, offset = field.parts
            shape = tuple(dims.tolist()[::-1])
            self.tensors.append(Described(field.name, shape, int(kind[0]), int(start) + int(offset[0])))


def _value(field: Any) -> Any:
    value = field.parts[-1]
    if field.types[0] == _ARRAY:
        return value
    return value.tobytes().decode(errors="backslashreplace") if field.types[0] == _STRING else value.item()


def header_of(file: File) -> Header:
    descriptor = file.descriptor()
    try:
        with open(descriptor.fileno(), "rb", buffering=0, closefd=False) as opened:
            reader = _Reader(opened)
    except FormatError:
        raise
    except (ValueError, KeyError, OverflowError) as error:
        raise FormatError(
            f"The GGUF header is corrupt, or of another version: {quoted(str(error))}"
        ) from None
    metadata = {key: _value(field) for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    return Header(metadata, reader.tensors, reader.endianess == gguf.GGUFEndian.BIG)
