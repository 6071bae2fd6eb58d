cimport cython
from libc.stdint cimport int64_t

from bridge._cuda.abi cimport cu_address
from bridge._cuda.streams cimport Stream
from bridge.core.abi cimport DLDevice
from bridge.core.tensor cimport Tensor


@cython.final
@cython.no_gc
cdef class Allocation:
    cdef cu_address address
    cdef int64_t nbytes
    cdef int device_type
    cdef int index

    cdef Tensor as_bytes(self, DLDevice device)


cpdef Allocation allocate_now(int device_type, int index, int64_t nbytes)
cdef int attach_memory(Tensor tensor, bint zeroed) except -1
cdef int clear(Tensor tensor, Stream stream) except -1
