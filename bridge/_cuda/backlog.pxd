from libc.stdint cimport int64_t, uintptr_t


cdef int defer(object holder, uintptr_t address, int64_t nbytes, object event, object lane) except -1
cdef int leave_to_reaper(object release) except -1
cdef int expect_release() except -1
cdef int make_room(uintptr_t address) except -1
cpdef int drain() except -1
