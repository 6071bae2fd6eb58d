cimport cython
from libc.stdint cimport int32_t, int64_t

from bridge.core.abi cimport DLTensor
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor, draft_t
from bridge._files.graphs.wire cimport wire_span


# Bytes that hold TensorProtos, and the memory that their repeated values may still claim.
@cython.final
cdef class Origin:
    cdef Tensor held
    cdef wire_span span
    cdef int64_t allowance
    cdef size_t smallest_view  # A tensor of fewer bytes is copied.


cdef Origin origin_of(object buffer)
cdef bint read_shape(wire_span message, draft_t *draft) except -1
cdef object shape_of(const DLTensor *dl)
cdef int64_t size_of(const DLTensor *dl, DType element) except -1
cdef object read_tensor(wire_span message, Origin origin, int32_t *dtype)
cdef str dtype_name(int32_t dtype)
