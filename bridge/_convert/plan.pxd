from bridge._convert.request cimport request_t
from bridge._convert.target cimport Target
from bridge.core.abi cimport DLDevice
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor

cdef enum cause_t:
    SHARED
    # Copies that someone else makes.
    TARGET_COPIES
    PRODUCER_COPIED
    # Copies that we make.
    REQUESTED
    CAST
    NARROWING
    NOT_IN_MEMORY
    ELSEWHERE
    PACKING
    NOT_C_ORDER
    STRIDES
    UNALIGNED
    WOULD_BE_WRITABLE
    WOULD_CHANGE_CONSTANTS


cdef struct plan_t:
    cause_t cause
    DLDevice destination  # Where the memory is to be.
    DLDevice reported_device  # What the target is told, which differs for pinned and managed memory.
    bint needs_warning  # It shares a layout that the target only tolerates.


cdef DType make_plan(plan_t *plan, Tensor tensor, DType wanted, Target target, const request_t *request)
cdef str reason_for(const plan_t *plan, Tensor tensor, DType target_dtype, Target target)
