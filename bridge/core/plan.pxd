from cpython.object cimport PyObject

from bridge.core.abi cimport dl_device
from bridge.core.dtype cimport DType
from bridge.core.target cimport Target
from bridge.core.tensor cimport Tensor

cdef enum cause_t:
    SHARED
    # Copies that someone else makes.
    TARGET_COPIES
    PRODUCER_COPIED
    # Copies that we make.
    REQUESTED
    NOT_IN_MEMORY
    ELSEWHERE
    PACKING
    STRIDES
    UNALIGNED
    WOULD_BE_WRITABLE
    WOULD_CHANGE_CONSTANTS


cdef struct request_t:
    int copy  # As copy_mode gives it.
    bint share_readonly
    bint has_device
    dl_device device
    PyObject *stream


cdef struct plan_t:
    cause_t cause
    dl_device place  # Where the memory is to be.
    dl_device label  # The device that the target is told, which differs for pinned and managed memory.


cdef DType make_plan(plan_t *plan, Tensor tensor, Target target, const request_t *request)
cdef str reason_for(const plan_t *plan, Tensor tensor, DType form, Target target)
