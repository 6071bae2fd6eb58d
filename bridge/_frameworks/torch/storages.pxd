cimport cython

from bridge.core.storage cimport storage_t
from bridge.core.tensor cimport Tensor


@cython.final
cdef class StorageHolder:
    cdef object untyped_storage
    cdef object knows_deleter
    cdef bint follows_pointers
    cdef void *usual_deleter
    cdef dict replaceable  # By the address of a deleter.

    cdef bint can_replace_deleter(self, void *address, object tensor) except -1
    cdef storage_t *hold_bytes(self, object tensor, void *address, bint on_cpu) except NULL
    cdef bint attach(self, Tensor description, object tensor) except -1
