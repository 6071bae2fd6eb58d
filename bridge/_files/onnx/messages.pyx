"""A protobuf message whose fields are read where they lie, and that knows its place in the file."""
cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from bridge._files.graphs.wire cimport (
    WIRE_BYTES,
    WIRE_FIXED32,
    WIRE_FIXED64,
    WIRE_VARINT,
    is_bytes,
    is_varint,
    next_field,
    next_varint,
    text_of,
    wire_field,
    wire_length,
    wire_span,
)

from bridge.core.errors import FormatError

VARINT, FIXED32, FIXED64 = WIRE_VARINT, WIRE_FIXED32, WIRE_FIXED64


def message_in(data):
    """The message that is all of `data`."""
    cdef Message whole = Message.__new__(Message)
    whole.holder = memoryview(data)
    cdef const uint8_t[::1] view = whole.holder
    whole.origin = &view[0] if view.shape[0] else <const uint8_t *>b""
    whole.span = wire_span(whole.origin, whole.origin + view.shape[0])
    return whole


@cython.final
@cython.no_gc
cdef class Message:
    """Each method takes a field's number. Of a field that should come once, the last counts."""

    cdef object holder
    cdef const uint8_t *origin
    cdef wire_span span

    @property
    def offset(self):
        return self.span.at - self.origin

    @property
    def nbytes(self):
        return wire_length(self.span)

    def body(self):
        return PyBytes_FromStringAndSize(<const char *>self.span.at, wire_length(self.span))

    def parts(self, uint32_t number):
        """The messages or strings in a field."""
        cdef wire_span rest = self.span
        cdef wire_field field
        cdef Message part
        cdef list found = []
        while next_field(&rest, &field):
            if is_bytes(&field, number):
                part = Message.__new__(Message)
                part.holder, part.origin, part.span = self.holder, self.origin, field.body
                found.append(part)
        return found

    def has_any(self, uint64_t numbers):
        """Whether it has one of the fields whose bits are set in `numbers`."""
        cdef wire_span rest = self.span
        cdef wire_field field
        while next_field(&rest, &field):
            if field.number < 64 and numbers >> field.number & 1:
                return True
        return False

    def text(self, uint32_t number):
        cdef wire_span rest = self.span, found = wire_span(NULL, NULL)
        cdef wire_field field
        while next_field(&rest, &field):
            if is_bytes(&field, number):
                found = field.body
        return text_of(found)

    def integer(self, uint32_t number):
        cdef wire_span rest = self.span
        cdef wire_field field
        cdef int64_t found = 0
        while next_field(&rest, &field):
            if is_varint(&field, number):
                found = <int64_t>field.value
        return found

    def count(self, uint32_t number, int wire_type):
        """How many numbers a repeated field has, packed or not."""
        return self.copy(number, wire_type, 0, NULL, 0)

    def numbers(self, uint32_t number, int wire_type, size_t width):
        """A repeated field's numbers in little-endian order. Each integer keeps its lowest `width` bytes."""
        if wire_type != WIRE_VARINT:
            width = 4 if wire_type == WIRE_FIXED32 else 8
        cdef size_t count = self.copy(number, wire_type, 0, NULL, 0)
        cdef bytes values = PyBytes_FromStringAndSize(NULL, count * width)
        if <size_t>self.copy(number, wire_type, width, <uint8_t *>PyBytes_AS_STRING(values), count) != count:
            raise FormatError("The file changed while it was read.")
        return values

    cdef Py_ssize_t copy(
        self, uint32_t number, int wire_type, size_t width, uint8_t *out, size_t room
    ) except -1:
        """Counts the numbers, and writes the first `room` of them."""
        cdef wire_span rest = self.span
        cdef wire_field field
        cdef size_t count = 0, more, place, fixed_width = 4 if wire_type == WIRE_FIXED32 else 8
        cdef uint64_t value
        while next_field(&rest, &field):
            if field.number != number or (field.type != wire_type and field.type != WIRE_BYTES):
                continue
            if wire_type == WIRE_VARINT:
                while field.body.at != field.body.end:
                    value = next_varint(&field.body)
                    if count < room:
                        for place in range(width):
                            out[count * width + place] = <uint8_t>value
                            value >>= 8
                    count += 1
                continue
            if wire_length(field.body) % fixed_width:
                raise FormatError("The data is corrupt: a list of numbers ends inside one of them.")
            more = wire_length(field.body) // fixed_width
            if more and count + more <= room:
                memcpy(out + count * width, field.body.at, more * width)
            count += more
        return count
