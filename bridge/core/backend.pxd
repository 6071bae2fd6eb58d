from libc.stdint cimport uintptr_t

from bridge.core.abi cimport DL_CPU, DLDevice
from bridge.core.tensor cimport Tensor


cdef class Backend:
    cdef int check_available(self, DLDevice device) except -1
    cdef int current_index(self) except -1
    cdef bint shares_with_host(self, DLDevice device) except -1
    cdef int allocate(self, Tensor tensor, bint zeroed) except -1
    cdef int run(self, list copies) except -1
    cdef int stack(self, Tensor result, list tensors, int axis) except -1
    cdef int written_on(self, Tensor tensor, uintptr_t stream) except -1
    cdef object consumer_stream(self, object stream, object target_stream, DLDevice device)
    cdef int wait_on_host(self, Tensor tensor) except -1
    cdef int order_before(self, Tensor tensor, object stream) except -1
    cdef Tensor for_consumer(self, Tensor tensor, object stream, DLDevice device)
    cdef Tensor for_dlpack_consumer(self, Tensor tensor, object stream, DLDevice device)
    cdef Tensor outliving_call(self, Tensor tensor, object stream)
    cdef void *work_stream(self, DLDevice device) except? NULL
    cdef int lend_to_work_stream(self, Tensor tensor) except -1
    cdef dict array_interface(self, Tensor tensor)


cdef Backend backend_of(DLDevice device)
cdef bint is_served(int device_type) noexcept


cdef inline bint has_backend(DLDevice device) noexcept:
    return device.device_type != DL_CPU and is_served(device.device_type)
