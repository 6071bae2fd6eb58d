cimport cython
from libc.stdint cimport int64_t

from bridge.core.tensor cimport Tensor


@cython.final
cdef class Checksum:
    cdef object update, expected, initial, value
    cdef int64_t start, end  # The bytes of the file that it covers.
    cdef int64_t position  # `value` is that of the bytes before this one.

    cdef Checksum restarted(self)


@cython.final
cdef class FileRange:
    cdef object file
    cdef object name
    cdef int64_t offset  # Of the first element. The tensor has the strides.
    cdef bint swapped
    cdef Checksum checksum  # May be None.

    cdef str title(self)


cdef Tensor in_file(Tensor tensor, FileRange stored, int64_t offset, bint swapped, Checksum checksum)
cpdef Tensor file_range(
    object file, int64_t offset, object dtype, object shape, object strides=*, str byte_order=*,
    tuple checksum=*, object name=*,
)
cpdef Tensor pending_ndarray(object array, object dtype, str reason)
cpdef Tensor pending_chunks(list chunks, object shape, object dtype, str reason)


cdef inline FileRange file_range_of(Tensor tensor):
    return None if tensor.pending is None else <FileRange>tensor.pending.file_range
