from bridge.core.abi cimport DLTensor
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


cdef Tensor allocate(const DLTensor *prototype, DType element, bint zeroed)
cdef Tensor allocate_for_file(const DLTensor *prototype, DType element)
