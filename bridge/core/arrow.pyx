"""Ingest through Arrow's C data interface, with no Arrow library."""
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcpy

from bridge.core.dtype cimport as_dtype
from bridge.core.tensor cimport pending_copy

import json
import math
from functools import partial

import numpy

from bridge.core.allocate import empty
from bridge.core.array_interface import at_address
from bridge.core.dtype_table import ROWS
from bridge.core.errors import DTypeError, LayoutError, not_numeric

cdef struct schema_t:
    const char *format
    const char *name
    const char *metadata
    int64_t flags
    int64_t n_children
    schema_t **children
    schema_t *dictionary
    void (*release)(schema_t *) noexcept
    void *private_data

cdef struct array_t:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void **buffers
    array_t **children
    array_t *dictionary
    void (*release)(array_t *) noexcept
    void *private_data

cdef struct stream_t:
    int (*get_schema)(stream_t *, schema_t *) noexcept
    int (*get_next)(stream_t *, array_t *) noexcept
    const char *(*get_last_error)(stream_t *) noexcept
    void (*release)(stream_t *) noexcept
    void *private_data

ELEMENTS = {row[6]: as_dtype(row[0]) for row in ROWS if row[6]}
BYTE = as_dtype("uint8")
LIST_OFFSETS = {"+l": as_dtype("int32"), "+L": as_dtype("int64")}
STRING_FORMATS = ("u", "U", "z", "Z", "vu", "vz", "w")
DEEPEST_LISTS = 63


cdef class Chunk:
    """Owns one ArrowArray."""
    cdef array_t array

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


cdef class Column:
    """What a schema says: lists around lists around one primitive type."""
    cdef list levels  # Outermost first: a fixed size, or the dtype of a variable list's offsets.
    cdef object element
    cdef bint bit_packed
    cdef object tensor_type  # The fixed-shape tensor extension's parameters.

    cdef int parse(self, const schema_t *schema) except -1:
        if schema.release == NULL:
            raise LayoutError("The Arrow schema was released already.")
        self.levels = []
        while True:
            format = schema.format.decode(errors="replace")
            metadata = metadata_of(schema)
            extension = metadata.get(b"ARROW:extension:name", b"").decode(errors="replace")
            if schema.dictionary != NULL:
                Column().parse(schema.dictionary)
                raise DTypeError("A dictionary-encoded Arrow array has no DLPack form. Decode it first.")
            if format.partition(":")[0] in STRING_FORMATS:
                raise not_numeric("Arrow strings and binaries")
            if format == "+s":
                raise not_numeric("Tables and Arrow structs", "Convert one column at a time")
            if extension == "arrow.fixed_shape_tensor" and not self.levels and format.startswith("+w:"):
                self.tensor_type = json.loads(metadata[b"ARROW:extension:metadata"])
            elif extension:
                raise DTypeError(f"Arrow extension type {extension!r} has no DLPack form. Use its storage.")
            if format in ELEMENTS:
                self.element = ELEMENTS[format]
                self.bit_packed = format == "b"
                return 0
            if not (format.startswith("+w:") or format in LIST_OFFSETS) or schema.n_children != 1:
                raise DTypeError(f"Arrow format {format!r} has no DLPack form. Cast it to a number type.")
            if len(self.levels) == DEEPEST_LISTS:
                raise LayoutError(f"Arrow lists are nested more than {DEEPEST_LISTS} deep.")
            self.levels.append(LIST_OFFSETS.get(format) or int(format[3:]))
            schema = schema.children[0]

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

    cdef tuple arrange(self, list shape):
        """The logical shape, and the order of the stored axes that gives it."""
        if self.tensor_type is None:
            return shape, list(range(len(shape)))
        stored = self.tensor_type["shape"]
        order = self.tensor_type.get("permutation") or range(len(stored))
        if len(shape) != 2 or math.prod(stored) != shape[1] or sorted(order) != list(range(len(stored))):
            raise LayoutError(f"The Arrow tensor type {self.tensor_type} does not fit lists of {shape[1:]}.")
        return [shape[0], *stored], [0, *[axis + 1 for axis in order]]

    def values(self, Chunk chunk not None):
        """A read-only Tensor, or for booleans a function that unpacks them; and the shape."""
        nested, address, start = self.locate(chunk)
        stored, order = self.arrange(nested)
        shape = [stored[axis] for axis in order]
        if self.bit_packed:
            return partial(unpack_booleans, chunk, address, start, stored, order), shape
        strides = [math.prod(stored[axis + 1:]) for axis in order]
        first = address + start * self.element.bits // 8 if address else 0
        return at_address(chunk, first, True, self.element, shape, strides, "cpu"), shape

    def join(self, list chunks not None):
        if not chunks:
            stored, order = self.arrange([0, *[level if type(level) is int else 0 for level in self.levels]])
            return empty([stored[axis] for axis in order], self.element)
        parts, shapes = zip(*[self.values(chunk) for chunk in chunks])
        if len(parts) == 1 and not self.bit_packed:
            return parts[0]
        if any([shape[1:] != shapes[0][1:] for shape in shapes]):
            raise ragged()
        shape = [sum([shape[0] for shape in shapes]), *shapes[0][1:]]
        reason = "Arrow stores booleans as bits" if self.bit_packed else f"the column has {len(parts)} chunks"
        return pending_copy(self.element, shape, reason, partial(concatenate, parts, shape, self.element))


def concatenate(parts, shape, element):
    joined = empty(shape, element)
    arrays = [part() if callable(part) else numpy.asarray(part) for part in parts]
    numpy.concatenate(arrays, out=numpy.asarray(joined))
    return joined


def unpack_booleans(chunk, address, start, stored, order):
    return read_bits(chunk, address, start, math.prod(stored)).reshape(stored).transpose(order)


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


cdef int check_stream(stream_t *stream, int status) except -1:
    cdef const char *message
    if status != 0:
        message = stream.get_last_error(stream)
        cause = message.decode(errors="replace") if message else status
        raise LayoutError(f"The Arrow stream failed: {cause}")
    return 0


cdef object read_stream(capsule):
    cdef stream_t *stream = <stream_t *>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    cdef schema_t schema
    cdef Column column = Column()
    cdef Chunk chunk
    if stream.release == NULL:
        raise LayoutError("The Arrow stream was released already.")
    check_stream(stream, stream.get_schema(stream, &schema))
    try:
        column.parse(&schema)
    finally:
        if schema.release != NULL:
            schema.release(&schema)
    chunks = []
    while True:
        chunk = Chunk()
        check_stream(stream, stream.get_next(stream, &chunk.array))
        if chunk.array.release == NULL:
            return column.join(chunks)
        if chunk.array.length:
            chunks.append(chunk)


def read_arrow(obj):
    if not hasattr(obj, "__arrow_c_array__"):
        return read_stream(obj.__arrow_c_stream__())
    schema_capsule, array_capsule = obj.__arrow_c_array__()
    cdef Column column = Column()
    column.parse(<schema_t *>PyCapsule_GetPointer(schema_capsule, "arrow_schema"))
    cdef array_t *array = <array_t *>PyCapsule_GetPointer(array_capsule, "arrow_array")
    if array.release == NULL:
        raise LayoutError("The Arrow array was released already.")
    cdef Chunk chunk = Chunk()
    chunk.array = array[0]
    array.release = NULL  # Moved, as the interface puts it.
    return column.join([chunk])


def element_type(data_type):
    capsule = data_type.__arrow_c_schema__()
    cdef Column column = Column()
    column.parse(<schema_t *>PyCapsule_GetPointer(capsule, "arrow_schema"))
    if column.levels:
        raise DTypeError(f"Arrow type {data_type} is a list, not an element type. Give its value type.")
    return column.element
