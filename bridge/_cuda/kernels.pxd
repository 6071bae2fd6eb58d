cimport cython
from libc.stdint cimport int64_t

from bridge._cuda.abi cimport cu_address
from bridge._cuda.streams cimport Stream
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


@cython.final
cdef class Launcher:
    cdef Stream stream
    cdef int index
    cdef dict unsent

    cdef int add_bytes(self, cu_address result, cu_address source, int64_t nbytes) except -1
    cdef int add(self, Tensor result, Tensor source, cu_address misfit, bint keep_finite) except -1
    cdef int flush(self) except -1


cdef Launcher launcher_on(Stream stream, int index)
cdef bint is_same_bytes(Tensor source, DType wanted) except -1
cdef bint has_kernel(Tensor source, DType wanted) except -1
cdef bint may_misfit(DType source, DType wanted, bint keep_finite) except -1
cdef int queue_bytes(cu_address result, cu_address source, int64_t nbytes, Stream stream) except -1
