from libc.stdint cimport int64_t

from bridge._cuda.events cimport Event


cdef int defer(object holder, int64_t nbytes, Event event, object lane) except -1
cdef int make_room() except -1
cpdef int drain() except -1
