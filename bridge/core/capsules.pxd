from libc.stdint cimport uint32_t

from bridge.core.abi cimport DL_IS_COPIED, DL_MAJOR, dl_exchange, dl_managed
from bridge.core.tensor cimport Tensor


cdef Tensor take_if_sound(dl_managed *managed)
cdef Tensor take_managed(dl_managed *managed)
cpdef Tensor take_capsule(object capsule, uint32_t flags=*)
cdef Tensor peek_capsule(object capsule)
cpdef Tensor read_dlpack(object producer)
cdef const dl_exchange *exchange_table(object cls) except? NULL


cdef inline bint was_copied(const dl_managed *managed) noexcept:
    # Under another major version, the flags may not be read.
    return managed != NULL and managed.version.major == DL_MAJOR and managed.flags & DL_IS_COPIED != 0
