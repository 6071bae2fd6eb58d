"""What a part needs from the core: views of a Tensor on any device, and its values on the host."""
from libc.stdint cimport int64_t

from bridge.core.copies cimport copy_of
from bridge.core.device cimport host, host_can_read
from bridge.core.tensor cimport PENDING, Tensor, derive, draft_t, set_strides, start_draft

from bridge.core.errors import DTypeError


def why_pending(Tensor tensor not None):
    """Why its values are not in memory, or "" if they are."""
    return tensor.pending.reason if tensor.flags & PENDING else ""


def on_host(Tensor tensor not None):
    """The tensor if the host can read it, and otherwise a copy in C order."""
    if not tensor.flags & PENDING and host_can_read(tensor.dl.device):
        return tensor
    return copy_of(tensor, tensor.element, host(), None)


def view_of(Tensor tensor not None, shape, strides, int64_t start):
    """Some of a tensor that is in memory, from `start` elements after its first. This is unchecked."""
    cdef draft_t draft
    if tensor.element.width % 8:
        raise DTypeError(f"Packed {tensor.element} values cannot be sliced. Cast them first.")
    start_draft(&draft, shape, tensor.dl.device)
    set_strides(&draft, strides)
    draft.dl.data, draft.dl.byte_offset = tensor.dl.data, tensor.dl.byte_offset
    if 0 not in shape:
        draft.dl.data = <char *>draft.dl.data + start * (tensor.element.width >> 3)
    return derive(tensor, &draft.dl, tensor.element)
