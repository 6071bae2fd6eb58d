"""Lays tensors over storages, after checking that they fit."""
from libc.stdint cimport int64_t

from bridge.core.abi cimport DL_CPU, layout_reach
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.tensor cimport (
    PENDING, READ_ONLY, Tensor, derive, draft_t, is_c_order, measure, nbytes_of, set_strides, start_draft,
)

from bridge.core.errors import FormatError, LayoutError


cdef int lay_out(
    draft_t *draft, layout_reach *reach, DType element, shape, strides, offset, nbytes
) except -1:
    try:
        start_draft(draft, shape, host())
        if strides is not None:
            set_strides(draft, strides)
        measure(&draft.dl, element, reach)
    except (LayoutError, TypeError) as error:
        raise FormatError(f"Its layout is invalid: {error}") from None
    if reach.size and not reach.before <= offset <= nbytes - reach.after:
        stepping = "" if strides is None else f" with strides {tuple(strides)}"
        raise FormatError(
            f"Its {nbytes} bytes do not hold shape {tuple(shape)} of {element}{stepping}, which reaches "
            f"bytes {offset - reach.before} to {offset + reach.after}."
        )
    return 0


cdef class Layout:
    """Where a tensor lies in a storage. Strides count elements, and the other numbers count bytes."""

    cdef readonly object storage, offset
    cdef readonly DType dtype
    cdef readonly tuple shape, strides
    cdef readonly bint big_endian
    cdef readonly int64_t nbytes  # Of its values in C order.
    cdef readonly int64_t start, end  # The bytes that it reaches.

    def __init__(self, storage, DType dtype not None, shape, strides=None, offset=0, bint big_endian=False):
        cdef draft_t draft
        cdef layout_reach reach
        lay_out(&draft, &reach, dtype, shape, strides, offset, storage.nbytes)
        self.storage, self.dtype, self.shape, self.offset = storage, dtype, tuple(shape), offset
        self.strides = None if strides is None else tuple(strides)
        self.big_endian = big_endian and dtype.dl.bits > 8
        if reach.size:
            self.nbytes = (reach.size * dtype.width + 7) >> 3
            self.start, self.end = <int64_t>offset - reach.before, <int64_t>offset + reach.after


def nbytes_in(DType element not None, shape, /):
    cdef draft_t draft
    cdef layout_reach reach
    lay_out(&draft, &reach, element, shape, None, 0, 1 << 62)
    return (reach.size * element.width + 7) >> 3


def view_in(Tensor memory not None, DType element not None, shape, strides, offset, bint readonly, /):
    """A view of `memory`, which is in C order, from byte `offset`."""
    cdef draft_t draft
    cdef layout_reach reach
    lay_out(&draft, &reach, element, shape, strides, offset, nbytes_of(memory))
    draft.dl.data, draft.dl.device = memory.dl.data, memory.dl.device
    draft.dl.byte_offset = memory.dl.byte_offset + (<int64_t>offset if reach.size else 0)
    cdef Tensor view = derive(memory, &draft.dl, element)
    if readonly:
        view.flags |= READ_ONLY
    return view


def bytes_in_place(Tensor tensor not None, /):
    """The tensor as flat bytes, if it is host memory in C order. Otherwise None."""
    if tensor.flags & PENDING or tensor.dl.device.device_type != DL_CPU:
        return None
    if tensor.element.dl.bits < 8 or not is_c_order(tensor):  # A copy clears the bits beside narrow values.
        return None
    return view_in(tensor, as_dtype("uint8"), (nbytes_of(tensor),), None, 0, True)


def reach_in(_nbytes, element, shape, _strides, _offset, /):
    return (nbytes_in(element, shape),)
