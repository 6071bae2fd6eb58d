cimport cython

from bridge.core.abi cimport DLDevice
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


@cython.final
cdef class Copy:
    cdef readonly Tensor source, destination
    cdef readonly object stream
    cdef public bint keep_finite  # Whether a finite float that would become infinite is an error.
    cdef public object label  # The caller's own.
    cdef public bint failed


cdef Copy new_copy(Tensor source, DType wanted, DLDevice device, object stream, bint one_of_many=*)
cpdef int run_copies(list copies) except -1
cdef Tensor checked_in_parts(Tensor source)
