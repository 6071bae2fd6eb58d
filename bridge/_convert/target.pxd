cimport cython
from libc.stdint cimport uint32_t, uint64_t

from bridge._ingest.dispatch cimport OnSharing
from bridge.core.dtype cimport DType, DTypeSet
from bridge.core.tensor cimport Tensor

cdef enum layout_t:
    ANY_STRIDES
    FORWARD_STRIDES
    DENSE
    C_ORDER


cdef class Receiver:
    cdef object receive(self, Tensor tensor)


@cython.final
cdef class Target:
    cdef readonly str name
    cdef readonly str version
    cdef readonly frozenset dtypes
    cdef readonly tuple native
    cdef uint64_t accepted  # The bits of the types that it has been found to hold.
    cdef object confirm
    cdef uint64_t narrowed  # The bits of the types that `computes_in` may change.
    cdef object computes_in
    cdef str narrow_reason
    cdef DTypeSet host_only
    cdef DTypeSet copied
    cdef str copy_reason
    cdef uint32_t devices  # One bit for each DLPack device type.
    cdef uint32_t writes  # Likewise.
    cdef layout_t layout
    cdef object tolerates
    cdef object warn
    cdef size_t alignment
    cdef bint takes_unaligned
    cdef object last_foreign  # A type that is not native, remembered to save the walk over its bases.
    cdef object check
    cdef object stream
    cdef object locate
    cdef object receive_on
    cdef object allocate
    cdef OnSharing on_sharing
    cdef Receiver receiver

    cdef bint holds(self, DType element) except -1
    cdef DType dtype_for(self, DType element)
    cdef bint owns(self, object obj) noexcept


cdef Target any_tensor()
cdef Target find_target(object spec)
