from libc.stdint cimport uint32_t

from bridge.core.tensor cimport Tensor


cpdef Tensor read_ndarray(object array)
cpdef Tensor read_buffer(object exporter, uint32_t flags=*, object element=*)
cdef Tensor read_plain_buffer(object exporter, uint32_t flags)
cdef bint is_self_sufficient(object array) noexcept
