# cython: boundscheck=False, wraparound=False
"""One pass over a sparse tensor's indices, which finds whether they are in range and in order.

Indices come as unsigned integers, and each comparison is the top bit of a difference. Compilers vectorise
that at either width with no special instructions.
"""
from libc.stdint cimport uint8_t, uint32_t, uint64_t

ctypedef fused index_t:
    uint32_t
    uint64_t

ctypedef fused offset_t:
    uint32_t
    uint64_t

cdef enum:
    # So many indices stay in the cache until the starts of their rows have been looked at.
    BLOCK = 4096


cdef inline index_t top_bit(index_t value) noexcept nogil:
    return value >> (8 * sizeof(index_t) - 1)


cdef inline index_t outside(index_t index, index_t last) noexcept nogil:
    """Its top bit is set if `index` is negative or above `last`."""
    return index | <index_t>(last - index)


cdef inline index_t falls(index_t before, index_t index) noexcept nogil:
    """1 unless `index` is the greater. Both must be in range."""
    return top_bit(<index_t>(index - before - 1))


cdef inline index_t last_index(const index_t *_kind, uint64_t extent) noexcept nogil:
    return <index_t>(min(extent, <uint64_t>1 << (8 * sizeof(index_t) - 1)) - 1)


cdef (bint, bint) scan_matrix(
    const offset_t *offsets, size_t rows, const index_t *indices, uint64_t extent
) noexcept nogil:
    """Counts the falls among all the indices, and takes away those at which a row starts."""
    cdef size_t count = offsets[rows], start = 1, stop, at, row = 1, previous = 0, unexplained = 0
    cdef index_t last = last_index(indices, extent), found
    if count == 0:
        return True, True
    cdef index_t faults = outside(indices[0], last)
    while start < count:
        stop, found = min(start + BLOCK, count), 0
        for at in range(start, stop):
            faults |= outside(indices[at], last)
            found += falls(indices[at - 1], indices[at])
        while row < rows and offsets[row] < stop:
            at = offsets[row]
            if at > previous:
                found -= falls(indices[at - 1], indices[at])
            previous = at
            row += 1
        unexplained += found
        start = stop
    return not top_bit(faults), unexplained == 0


def scan_compressed(const offset_t[:, ::1] offsets, const index_t[:, ::1] indices, uint64_t extent):
    """Whether all are in range, and whether each row ascends. Each batch's offsets must be sound."""
    cdef bint all_in_range = True, all_ascend = True, in_range, ascend
    cdef Py_ssize_t batch
    with nogil:
        for batch in range(offsets.shape[0]):
            in_range, ascend = scan_matrix(
                &offsets[batch, 0], offsets.shape[1] - 1, &indices[batch, 0], extent
            )
            all_in_range &= in_range
            all_ascend &= ascend
    return all_in_range, all_in_range and all_ascend


def scan_axis(const index_t[:] indices, uint64_t extent, uint8_t[::1] ascends):
    """Whether all are in range. Given the axes from last to first, `ascends` comes to say which entries
    lie after the one before them.
    """
    cdef Py_ssize_t at, count = indices.shape[0]
    if count == 0:
        return True
    cdef index_t before = indices[0], index, last = last_index(&indices[0], extent)
    cdef index_t faults = outside(before, last)
    with nogil:
        for at in range(1, count):
            index = indices[at]
            faults |= outside(index, last)
            ascends[at] = (index > before) | ((index == before) & ascends[at])
            before = index
    return not top_bit(faults)
