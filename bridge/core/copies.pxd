from bridge.core.abi cimport dl_device
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


cdef Tensor copy_of(Tensor tensor, DType form, dl_device place, object stream)
cdef Tensor retyped(Tensor tensor, DType form)
cdef Tensor moved_label(Tensor tensor, dl_device device)
cdef int check_movable(dl_device device) except -1
cdef list first_values(Tensor tensor, int count)
