from libc.stdint cimport int64_t

from bridge.core.abi cimport DLDevice
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor, draft_t


cdef Tensor copy_of(Tensor tensor, DType target_dtype, DLDevice destination, object stream)
cdef int draft_as(draft_t *draft, Tensor tensor, DType target_dtype) except -1
cdef Tensor allocate_like(Tensor tensor, DType target_dtype)
cdef Tensor retyped(Tensor tensor, DType target_dtype)
cdef Tensor reported_on(Tensor tensor, DLDevice device)
cdef object ndarray_of(Tensor tensor)
cdef bint engine_fills(Tensor result, Tensor source, bint keep_finite) except -1
cdef int fill(object jobs, Tensor result, Tensor source, bint keep_finite, object owner) except -1
cdef int refuse_values(Tensor source, DType wanted, bint keep_finite) except -1
cdef int check_movable(DLDevice device) except -1
cdef list first_values(Tensor tensor, int count)


cdef inline bint same_storage(DType element, DType target_dtype) noexcept:
    return element.width == target_dtype.width and element.dl.lanes == target_dtype.dl.lanes


cdef inline int64_t values_in(Tensor tensor) noexcept:
    return tensor.count * tensor.element.dl.lanes
