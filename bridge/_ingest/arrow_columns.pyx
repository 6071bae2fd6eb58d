"""Finds the tensor in Arrow's arrays: lists around lists around one primitive type."""
cimport cython
from libc.stdint cimport int32_t, uintptr_t
from libc.string cimport memcpy

from bridge.core.dtype cimport as_dtype
from bridge.core.pending cimport pending_chunks
from bridge.core.tensor cimport pending_copy

import json
import math
from functools import lru_cache, partial

import numpy

from bridge._ingest.array_interface import at_address
from bridge.core.allocate import empty
from bridge.core.copies import copy_ndarray
from bridge.core.dtype_table import ROWS
from bridge.core.errors import DTypeError, LayoutError, not_numeric

ELEMENTS = {row.arrow_format: as_dtype(row.name) for row in ROWS if row.arrow_format}
BYTE = as_dtype("uint8")
BOOL = as_dtype("bool")
LIST_OFFSETS = {"+l": as_dtype("int32"), "+L": as_dtype("int64")}
STRING_FORMATS = ("u", "U", "z", "Z", "vu", "vz", "w")
DEEPEST_LISTS = 63
BITS_AT_A_TIME = 1 << 16


cdef class Chunk:
    """Owns one ArrowArray."""

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)


cdef bytes next_text(const char **cursor):
    cdef int32_t length
    memcpy(&length, cursor[0], 4)
    cursor[0] += 4 + length
    return (cursor[0] - length)[:length]


cdef dict metadata_of(const schema_t *schema):
    cdef int32_t count = 0
    cdef const char *cursor = schema.metadata
    if cursor != NULL:
        memcpy(&count, cursor, 4)
        cursor += 4
    return dict([(next_text(&cursor), next_text(&cursor)) for _ in range(count)])


cdef Column column_for(const schema_t *schema):
    if schema.release == NULL:
        raise LayoutError("The Arrow schema was released already.")
    nodes = []
    while len(nodes) <= DEEPEST_LISTS:
        metadata = metadata_of(schema)
        extension = (metadata.get(b"ARROW:extension:name"), metadata.get(b"ARROW:extension:metadata"))
        if schema.dictionary != NULL:
            column_for(schema.dictionary)  # Strings are reported as strings.
            raise DTypeError("A dictionary-encoded Arrow array has no DLPack form. Decode it first.")
        nodes.append((<bytes>schema.format, extension))
        if schema.n_children != 1:
            return cached_column(tuple(nodes))
        schema = schema.children[0]
    raise LayoutError(f"Arrow lists are nested more than {DEEPEST_LISTS} deep.")


@cython.final
cdef class Column:
    """What a schema says."""

    def __init__(self, nodes):
        self.levels = []
        for raw_format, (extension, parameters) in nodes:
            format = raw_format.decode(errors="replace")
            if format.partition(":")[0] in STRING_FORMATS:
                raise not_numeric("Arrow strings and binaries")
            if format == "+s":
                raise not_numeric("Tables and Arrow structs", "Convert one column at a time")
            if format.startswith("t") or format in ("n", "+m"):
                raise not_numeric(f"Dates, times, maps and nulls (Arrow format {format!r})")
            is_bool8 = extension == b"arrow.bool8" and format == "c"
            if extension == b"arrow.fixed_shape_tensor" and len(nodes) == 2 and format.startswith("+w:"):
                self.read_tensor_type(json.loads(parameters), int(format[3:]))
            elif extension and not is_bool8:
                raise DTypeError(f"Arrow extension type {extension!r} has no DLPack form. Use its storage.")
            if format in ELEMENTS:
                self.element, self.bit_packed = BOOL if is_bool8 else ELEMENTS[format], format == "b"
                self.order = self.order or list(range(len(nodes)))
                return
            if not (format.startswith("+w:") or format in LIST_OFFSETS):
                raise DTypeError(f"Arrow format {format!r} has no DLPack form. Cast it to a number type.")
            self.levels.append(LIST_OFFSETS.get(format) or int(format[3:]))
        raise LayoutError("An Arrow list's schema does not have exactly one child.")

    cdef int read_tensor_type(self, parameters, row_size) except -1:
        self.row_shape = parameters["shape"]
        axes = list(range(len(self.row_shape)))
        permutation = parameters.get("permutation") or axes
        if math.prod(self.row_shape) != row_size or sorted(permutation) != axes:
            raise LayoutError(f"The Arrow tensor type {parameters} does not fit lists of {row_size}.")
        self.order = [0] + [axis + 1 for axis in permutation]
        return 0

    cdef tuple locate(self, Chunk chunk):
        """The chunk's shape, the address of its values, and the position there of the first."""
        cdef const array_t *array = &chunk.array
        start, count, shape = 0, array.length, [array.length]
        for level in self.levels:
            start = check_range(chunk, array, start, count, 1 if type(level) is int else 2, 1)
            if type(level) is int:
                start, size = start * level, level
            else:
                start, size = even_lists(chunk, array, level, start, count)
            shape.append(size)
            count *= size
            array = array.children[0]
        start = check_range(chunk, array, start, count, 2, 0)
        return shape, <uintptr_t>array.buffers[1], start

    cdef list stored_shape(self, list nested):
        return nested if self.row_shape is None else nested[:1] + self.row_shape

    cdef list logical(self, list by_stored_axis):
        return [by_stored_axis[axis] for axis in self.order]

    cdef Tensor values(self, Chunk chunk):
        nested, address, start = self.locate(chunk)
        stored = self.stored_shape(nested)
        if self.bit_packed:
            unpack = partial(unpack_booleans, chunk, address, start, stored, self.order)
            return pending_copy(self.element, self.logical(stored), "Arrow stores booleans as bits", unpack)
        strides, stride = [], 1
        for extent in reversed(stored):
            strides.append(stride)
            stride *= extent
        strides.reverse()
        first = address + start * (self.element.width >> 3) if address else 0
        shape = tuple(self.logical(stored))
        tensor = at_address(chunk, first, True, self.element, shape, tuple(self.logical(strides)), "cpu")
        return canonical_booleans(tensor) if self.element is BOOL else tensor

    cdef Tensor join(self, list chunks):
        if not chunks:
            nested = [0] + [level if type(level) is int else 0 for level in self.levels]
            return empty(self.logical(self.stored_shape(nested)), self.element)
        if len(chunks) == 1:
            return self.values(chunks[0])
        parts = [self.values(chunk) for chunk in chunks]
        row_shape = parts[0].shape[1:]
        if any([part.shape[1:] != row_shape for part in parts]):
            raise ragged()
        shape = (sum([part.shape[0] for part in parts]), *row_shape)
        reason = f"the column has {len(parts)} chunks"
        return pending_chunks(parts, shape, self.element, reason)


cached_column = lru_cache(maxsize=64)(Column)


cdef Tensor canonical_booleans(Tensor tensor):
    """Arrow's bool8 takes any byte but 0 for true, which other frameworks would miscount."""
    stored = numpy.asarray(tensor.bitcast(BYTE))
    if stored.max(initial=0) <= 1:
        return tensor
    reason = "its true values are not stored as 1"
    return pending_copy(BOOL, tensor.shape, reason, partial(copy_ndarray, stored, BOOL))


def unpack_booleans(chunk, address, start, stored, order):
    """Unpacks a block at a time, so that the only large buffer is the result."""
    result = empty([stored[axis] for axis in order], "bool")
    in_stored_order = numpy.asarray(result).transpose(numpy.argsort(order))
    flat = in_stored_order.reshape(-1) if in_stored_order.flags.c_contiguous else in_stored_order.flat
    for done in range(0, result.size, BITS_AT_A_TIME):
        count = min(BITS_AT_A_TIME, result.size - done)
        flat[done:done + count] = read_bits(chunk, address, start + done, count)
    return result


def read_bits(chunk, address, start, count):
    nbytes = (start % 8 + count + 7) // 8 if count else 0
    packed = at_address(chunk, address and address + start // 8, True, BYTE, nbytes, None, "cpu")
    return numpy.unpackbits(numpy.asarray(packed), bitorder="little")[start % 8:][:count].view(bool)


cdef object ragged():
    return LayoutError("The Arrow lists are ragged: they differ in length. Pad them first.")


cdef object check_range(Chunk chunk, const array_t *array, start, count, int buffers, int children):
    """Checks that `count` slots from `start` exist and are not null. Returns their place in the buffers."""
    if array.n_buffers != buffers or array.n_children != children:
        raise LayoutError(f"Arrow's n_buffers ({array.n_buffers}) or n_children does not fit the schema.")
    if min(array.offset, start, count) < 0 or start + count > array.length:
        raise LayoutError(f"An Arrow array of length {array.length} has no {count} values from {start}.")
    start += array.offset
    # null_count may be unknown, or count nulls that lie outside the slice.
    if array.null_count != 0 and array.buffers[0] != NULL:
        nulls = count - numpy.count_nonzero(read_bits(chunk, <uintptr_t>array.buffers[0], start, count))
        if nulls:
            raise LayoutError(f"The Arrow array has nulls ({nulls} of {count}). Fill or drop them first.")
    return start


cdef tuple even_lists(Chunk chunk, const array_t *array, offset_type, start, count):
    if count == 0:
        return 0, 0
    address = <uintptr_t>array.buffers[1] and <uintptr_t>array.buffers[1] + start * offset_type.bits // 8
    offsets = numpy.asarray(at_address(chunk, address, True, offset_type, count + 1, None, "cpu"))
    sizes = numpy.diff(offsets)
    if (sizes != sizes[0]).any():
        raise ragged()
    return int(offsets[0]), int(sizes[0])
