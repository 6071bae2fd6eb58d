cimport cython
from libc.stdint cimport uintptr_t

from bridge._cuda.abi cimport cu_context, cu_module, cu_result, cu_table
from bridge.core.abi cimport DLDevice

# Filled once has_driver() is true. Nearly any function may wait for the driver's lock, so they are
# called without the GIL, which a host function on some stream may need first.
cdef cu_table cu


@cython.final
cdef class Gpu:
    cdef int handle
    cdef cu_context context  # The primary one, or null until it is first needed.
    cdef cu_module module  # Null until a kernel is first needed.
    cdef dict kernels  # Their handles, by name.
    cdef object pool  # See memory.pyx. None until it is first needed.
    cdef list spare_events  # Their handles.
    cdef dict wait_only_streams  # Each that has been met, by handle.


@cython.final
@cython.no_gc
cdef class Within:
    cdef cu_context context
    cdef unsigned capture_mode


cdef bint has_driver() except -1
cdef bint can_clean_up() except -1
cdef void vouch_for_thread() noexcept
cdef bint thread_may_call_driver() noexcept
cdef int check(cu_result status, str action) except -1
cdef Gpu gpu_at(int index)
cdef cu_context primary_context(int index) except NULL
cdef list spare_events_of(cu_context context)
cdef list active_indices()
cdef bint device_has(int index, unsigned attribute) except -1
cdef DLDevice device_at(uintptr_t address) except *
cdef Within within(cu_context context)
cdef uintptr_t create_stream(int index) except 0
cdef int destroy_stream(uintptr_t handle, int index) except -1
cpdef int wait_for_device(int index) except -1
cpdef int current_index() except -1
