from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


cdef DType unpacked(DType element)
cdef bint is_cast(DType source, DType wanted) except -1
cdef int check_cast(DType source, DType wanted) except -1
cdef int check_lanes(tuple shape, DType source, DType wanted) except -1
cdef int check_copy_as(Tensor tensor, DType wanted) except -1
cdef int cast_with_numpy(object result, DType wanted, object array, DType source, bint keep_finite) except -1
cdef int cast_into(Tensor result, Tensor source, bint keep_finite) except -1
