"""Reads the sorted table that a checkpoint's index is. The format comes from LevelDB.

The file is a run of blocks of keys and values. A footer locates the last block, which locates the others.
"""
from libc.stdint cimport uint64_t

from bridge._files.graphs.wire cimport hold_bytes, next_varint, wire_length, wire_span
from bridge.core.tensor cimport Tensor

from bridge._files.checkpoints.checksums import checksum
from bridge.core.errors import FormatError

cdef enum:
    FOOTER_BYTES = 48
    TRAILER_BYTES = 5  # After each block: its compression, and its checksum.
    UNCOMPRESSED = 0
    SNAPPY = 1
    # Snappy's densest element turns 3 bytes into 64.
    GREATEST_EXPANSION = 22
    # A key repeats the start of the one before it for free, so a long one would multiply the file's size.
    LONGEST_KEY = 4096

cdef bytes MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")


cdef bint has_footer(data) except -1:
    return len(data) >= FOOTER_BYTES and bytes(data[-len(MAGIC):]) == MAGIC


cdef list varints(data, int count):
    cdef wire_span span
    cdef Tensor _held = hold_bytes(data, &span)
    return [next_varint(&span) for _ in range(count)]


cdef object decompressed(block):
    import cramjam  # Only early releases of TensorFlow compressed an index.

    if varints(block, 1)[0] > GREATEST_EXPANSION * len(block):
        raise FormatError("The index is corrupt: a block claims more bytes than it could expand to.")
    try:
        return bytes(cramjam.snappy.decompress_raw(bytes(block)))
    except cramjam.DecompressionError as error:
        raise FormatError(f"The index is corrupt: a block does not decompress ({error}).") from None


cdef object read_block(file, start, size, bint verify):
    end = start + size
    if end + TRAILER_BYTES > len(file) - FOOTER_BYTES:
        raise FormatError(f"The index is corrupt: a block ends at byte {end}, past the end of its blocks.")
    stored_checksum = int.from_bytes(file[end + 1:end + TRAILER_BYTES], "little")
    if verify and checksum([file[start:end + 1]]) != stored_checksum:
        raise FormatError(f"The index is corrupt: the block at byte {start} does not match its checksum.")
    if file[end] == SNAPPY:
        return decompressed(file[start:end])
    if file[end] != UNCOMPRESSED:
        raise FormatError(f"The block at byte {start} has the unknown compression {file[end]}.")
    return file[start:end]


cdef list block_items(block):
    cdef wire_span span
    cdef Tensor _held = hold_bytes(block, &span)
    cdef uint64_t shared, fresh, value_length
    cdef bytes key = b""
    cdef list items = []
    # A block ends with the 4-byte offsets at which a search may start, and their count.
    cdef uint64_t offsets_length = 4 * (int.from_bytes(block[-4:], "little") + 1)
    if offsets_length > wire_length(span):
        raise FormatError("The index is corrupt: a block is shorter than its list of offsets.")
    span.end -= offsets_length
    while span.at != span.end:
        shared = next_varint(&span)
        fresh = next_varint(&span)
        value_length = next_varint(&span)
        if shared > <size_t>len(key) or fresh > wire_length(span) or value_length > wire_length(span) - fresh:
            raise FormatError("The index is corrupt: an entry does not fit its block.")
        if shared + fresh > LONGEST_KEY:
            raise FormatError(f"A name has {shared + fresh} bytes, and the limit is {<int>LONGEST_KEY}.")
        key = key[:shared] + span.at[:fresh]
        items.append((key, span.at[fresh:fresh + value_length]))
        span.at += fresh + value_length
    return items


def table_items(data, bint verify, /):
    """Yields each key with its value, both as bytes, in the order of the keys."""
    file = memoryview(data)
    if not has_footer(file):
        raise FormatError("This is not the index of a checkpoint, or it is truncated: it lacks the footer.")
    # The first two numbers locate a block that TensorFlow leaves empty.
    start, size = varints(file[-FOOTER_BYTES:], 4)[2:]
    reached, last_key = 0, None
    for _, location in block_items(read_block(file, start, size, verify)):
        start, size = varints(location, 2)
        if start < reached:
            raise FormatError(f"The index is corrupt: the block at byte {start} overlaps the one before it.")
        reached = start + size + TRAILER_BYTES
        for key, value in block_items(read_block(file, start, size, verify)):
            if last_key is not None and key <= last_key:
                raise FormatError("The index is corrupt: its names repeat, or are out of order.")
            last_key = key
            yield key, value
