from bridge.core.tensor cimport Tensor


cdef class OnSharing:
    cdef int run(self) except -1


cdef class Source:
    cdef bint is_table
    cdef public OnSharing on_sharing

    cdef Tensor read(self, object obj)


cdef Source source_of(object obj)
cpdef Tensor ingest(object obj)
cdef Tensor try_ingest(object obj, Source source)
cdef object not_a_tensor(object obj)
cdef Tensor shareable(Tensor tensor)
