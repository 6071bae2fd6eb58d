"""Decodes the values of a checkpoint's index: a BundleHeaderProto, then one BundleEntryProto a tensor."""
cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t

from bridge._files.graphs.tensor_proto cimport dtype_name, read_shape, shape_of, size_of
from bridge._files.graphs.values cimport Encoding, content_strings, encoding_of
from bridge._files.graphs.wire cimport (
    WIRE_FIXED32, hold_bytes, is_bytes, is_varint, next_field, wire_field, wire_span,
)
from bridge.core.device cimport host
from bridge.core.tensor cimport Tensor, draft_t, start_draft

from bridge.core.errors import FormatError

cdef enum:
    HEADER_SHARDS = 1
    HEADER_BYTE_ORDER = 2
    HEADER_VERSION = 3
    VERSION_MIN_CONSUMER = 2
    ENTRY_DTYPE = 1
    ENTRY_SHAPE = 2
    ENTRY_SHARD = 3
    ENTRY_OFFSET = 4
    ENTRY_SIZE = 5
    ENTRY_CHECKSUM = 6
    ENTRY_SLICE = 7
    SLICE_EXTENT = 1
    EXTENT_START = 1
    EXTENT_LENGTH = 2

cdef enum:
    FORMAT_VERSION = 1  # Of the bundle itself. TensorFlow calls a checkpoint in this format version 2.
    CHECKSUM_BYTES = 4


cdef inline wire_span span_of(bytes message) noexcept:
    cdef const uint8_t *start = message
    return wire_span(start, start + len(message))


def read_header(bytes message not None, /):
    """The number of shards, and their byte order."""
    cdef wire_field field, part
    cdef wire_span rest = span_of(message)
    cdef int32_t shards = 0
    cdef bint big_endian = False
    while next_field(&rest, &field):
        if is_varint(&field, HEADER_SHARDS):
            shards = <int32_t>field.value
        elif is_bytes(&field, HEADER_SHARDS):  # The older format starts with a list of its tensors.
            raise FormatError(
                "This is a version 1 checkpoint, which bridge does not read. Read it with "
                "tf.train.load_checkpoint, or restore it in TensorFlow and save it again."
            )
        elif is_varint(&field, HEADER_BYTE_ORDER):
            big_endian = field.value != 0
        elif is_bytes(&field, HEADER_VERSION):
            while next_field(&field.body, &part):
                if is_varint(&part, VERSION_MIN_CONSUMER) and <int32_t>part.value > FORMAT_VERSION:
                    raise FormatError(
                        f"The checkpoint needs a reader of bundle version {<int32_t>part.value}, "
                        f"and bridge reads version {<int>FORMAT_VERSION}."
                    )
    return shards, "big" if big_endian else "little"


cdef tuple read_slice(wire_span message):
    cdef wire_field field, part
    cdef int64_t start, length
    extents = []
    while next_field(&message, &field):
        if is_bytes(&field, SLICE_EXTENT):
            start, length = 0, -1
            while next_field(&field.body, &part):
                if is_varint(&part, EXTENT_START):
                    start = <int64_t>part.value
                elif is_varint(&part, EXTENT_LENGTH):
                    length = <int64_t>part.value
            extents.append((start, length))
    return tuple(extents)


@cython.final
cdef class Record:
    """Where a tensor lies. A partitioned one has only slices, with entries of their own."""

    cdef readonly str name
    cdef readonly str dtype_name
    cdef readonly object element  # A DType, or None if the values are not numbers.
    cdef readonly tuple shape
    cdef readonly int32_t shard
    cdef readonly int64_t offset
    cdef readonly int64_t size
    cdef readonly uint32_t checksum
    cdef readonly list slices  # For each, a start and a length along every axis. -1 is the whole length.

    def __init__(self, str name not None, bytes message not None):
        cdef draft_t draft
        cdef wire_field field
        cdef wire_span rest = span_of(message)
        cdef int32_t dtype = 0
        start_draft(&draft, (), host())
        self.name, self.slices = name, []
        while next_field(&rest, &field):
            if is_varint(&field, ENTRY_DTYPE):
                dtype = <int32_t>field.value
            elif is_bytes(&field, ENTRY_SHAPE):
                read_shape(field.body, &draft)
            elif is_varint(&field, ENTRY_SHARD):
                self.shard = <int32_t>field.value
            elif is_varint(&field, ENTRY_OFFSET):
                self.offset = <int64_t>field.value
            elif is_varint(&field, ENTRY_SIZE):
                self.size = <int64_t>field.value
            elif field.number == ENTRY_CHECKSUM and field.type == WIRE_FIXED32:
                self.checksum = int.from_bytes(field.body.at[:CHECKSUM_BYTES], "little")
            elif is_bytes(&field, ENTRY_SLICE):
                self.slices.append(read_slice(field.body))
        cdef Encoding encoding = encoding_of(dtype)
        self.element = None if encoding is None else encoding.element
        self.dtype_name, self.shape = dtype_name(dtype), shape_of(&draft.dl)
        if dtype <= 0:
            raise FormatError("The entry is corrupt: it has no dtype.")
        if self.offset < 0 or self.size < 0:
            raise FormatError("The entry is corrupt: its offset or its size is negative.")
        size_of(&draft.dl, self.element)


def split_strings(data, int64_t count, /):
    """A shard keeps a checksum of the strings' lengths between those and their bodies."""
    cdef wire_span span
    cdef Tensor _held = hold_bytes(data, &span)
    return content_strings(span, count, CHECKSUM_BYTES)
