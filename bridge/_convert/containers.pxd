from bridge._ingest.dispatch cimport Source


cdef class Deferred:
    cdef str path
    cdef object result

    cdef object finish(self)


cdef class Walk:
    cdef bint each_occurrence  # Whether a leaf that is held twice is visited twice.
    cdef bint visits_plain_values
    cdef dict seen  # By id: (the object, held so that its id stays its own; what it became).
    cdef list trail  # For each container that is open: how it writes a key, and its current key.
    cdef str fixed_path  # Takes the place of the trail, unless it is None.
    cdef list deferred  # Each comes after those that it is made of. None while there are none.
    cdef bint in_table
    cdef bint met_number
    cdef bint met_other

    cdef object leaf(self, object obj, Source source)
    cdef int passed(self, object obj, object error) except -1
    cdef int prepare_deferred(self) except -1
    cdef str path(self)
    cdef Deferred defer(self, Deferred later)
    cdef object built(self, object original, object values, object build)
    cdef object finished(self, object result)
    cdef object run(self, object container)


cdef bint is_top_container(object obj) except -1


cdef inline bint is_walked(obj, Source source) except -1:
    """Whether `to` treats its argument as a container."""
    return is_top_container(obj) if source is None else source.is_table
