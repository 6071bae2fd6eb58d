"""A host tensor seen as one block of bytes."""
from bridge.core.abi cimport DL_CPU, layout_is_dense
from bridge.core.dtype cimport as_dtype
from bridge.core.tensor cimport Tensor, derive, draft_t, nbytes_of, start_draft

from bridge.core.errors import DeviceError


def check_on_cpu(Tensor tensor not None, str action):
    if tensor.dl.device.device_type != DL_CPU:
        raise DeviceError(
            f"Cannot {action} a tensor on {tensor.device}. "
            "Move it to the CPU first, with bridge.from_dlpack(x, device='cpu')."
        )


def is_dense(Tensor tensor not None):
    """Whether some order of its axes is C order."""
    return layout_is_dense(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides, tensor.count)


def as_bytes(Tensor dense not None):
    """The memory of a dense tensor, as a uint8 vector."""
    cdef draft_t draft
    start_draft(&draft, nbytes_of(dense), dense.dl.device)
    draft.dl.data = dense.dl.data
    return derive(dense, &draft.dl, as_dtype("uint8"))
