from bridge.core.tensor cimport Tensor


cpdef object to_ndarray(Tensor tensor)
cdef object ndarray_as(Tensor tensor, object descr)
cdef int fill_buffer(Tensor tensor, Py_buffer *buffer, int flags) except -1
cdef void free_buffer(Py_buffer *buffer) noexcept
