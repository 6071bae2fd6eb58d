from bridge.core.abi cimport dl_tensor
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


cdef Tensor allocate(const dl_tensor *prototype, DType element, bint zeroed)
