cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uintptr_t

from bridge.core.abi cimport MAX_RANK, DLDevice, DLTensor, layout_is_c_order, layout_reach
from bridge.core.dtype cimport DType
from bridge.core.storage cimport storage_t

cdef enum:
    INLINE_RANK = 4

cdef enum:
    READ_ONLY = 1
    # With READ_ONLY: the memory is writable, and only its framework's convention says otherwise.
    BY_CONVENTION = 2
    # The producer copied its data in order to export it, and nobody else has that copy.
    SNAPSHOT = 4
    # There is no memory yet: see `pending`.
    PENDING = 8
    # The producer's allocator reuses this memory only behind the work on the stream in `producer_stream`.
    STREAM_ORDERED = 16


# Where values are that no DLPack tensor can describe in place. Only `reason` is for general use: a copy
# reads the rest. One of `make`, `array`, `pieces` and `file_range` is set.
@cython.final
cdef class Pending:
    cdef str reason  # Why the values cannot be shared.
    cdef object make  # A function that copies them into a new, aligned, C-order Tensor.
    cdef object compute  # Beside `make`, for a lazy array: a function that computes them, in any layout.
    cdef object array  # An ndarray that has them, in either byte order and with any strides.
    cdef list pieces  # Host Tensors that follow one another along the first axis.
    cdef object file_range  # A FileRange.


@cython.final
@cython.no_gc
cdef class Tensor:
    cdef DLTensor dl
    cdef storage_t *storage
    cdef DType element
    cdef int64_t count
    cdef uint32_t flags
    # None unless the flag PENDING is set. Users never meet such a tensor.
    cdef Pending pending
    # For device memory: the stream whose queued work writes it. None is the default stream.
    cdef object producer_stream
    # Set only if the garbage collector tracks this tensor: see keeper.pyx.
    cdef PyObject *keeper
    cdef int64_t inline_dims[2 * INLINE_RANK]


# A description under construction, with room for any rank.
cdef struct draft_t:
    DLTensor dl
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]


cdef int measure(const DLTensor *dl, DType element, layout_reach *reach) except -1
cdef int check_description(const DLTensor *dl, DType element) except -1
cdef Tensor describe(const DLTensor *dl, DType element, uint32_t flags)
cdef Tensor derive(Tensor base, const DLTensor *dl, DType element)
cdef int start_draft(draft_t *draft, object shape, DLDevice device) except -1
cdef int set_strides(draft_t *draft, object strides) except -1
cpdef Tensor pending_copy(object element, object shape, str reason, object make, object device=*)
cpdef Tensor also_holding(Tensor tensor, object owner)


cdef inline uintptr_t address_of(Tensor tensor) noexcept:
    return <uintptr_t>tensor.dl.data + tensor.dl.byte_offset


cdef inline int64_t nbytes_of(Tensor tensor) noexcept:
    return <int64_t>((<unsigned long long>(tensor.count * tensor.element.width) + 7) >> 3)


cdef inline bint is_c_order(Tensor tensor) noexcept:
    return tensor.count == 0 or layout_is_c_order(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides)
