# csrc/storage.c and csrc/managed.c hold state, so other modules reach them through this one.
from libc.stdint cimport uint64_t

from bridge.core.abi cimport dl_exchange, dl_legacy, dl_managed, dl_tensor

ctypedef void (*drop_t)(void *owner) noexcept


cdef extern from "storage.h" nogil:
    enum:
        STORAGE_ALIGNMENT

    ctypedef struct storage_t:
        drop_t drop
        void *owner
        bint needs_python

    storage_t *storage_retain(storage_t *)


cdef storage_t *new_storage(size_t room) except NULL
cdef storage_t *new_memory(size_t nbytes, bint zeroed) noexcept nogil
cdef storage_t *hold(object owner) except NULL
cdef storage_t *hold_buffer(object exporter, int flags) except NULL
cdef storage_t *adopt(void *owner, drop_t drop) except NULL
cdef void release(storage_t *storage, bint attached) noexcept nogil

cdef dl_managed *new_managed(storage_t *storage, const dl_tensor *tensor, uint64_t flags) noexcept nogil
cdef dl_legacy *new_legacy(storage_t *storage, const dl_tensor *tensor) noexcept nogil
cdef storage_t *adopt_managed(dl_managed *managed) except NULL
cdef storage_t *adopt_legacy(dl_legacy *legacy) except NULL
cdef void drop_managed(void *managed) noexcept
cdef void drop_legacy(void *legacy) noexcept
cdef object give_managed(dl_managed *managed, const dl_exchange *consumer)
