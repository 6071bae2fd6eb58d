"""Fresh memory, aligned so that every framework can share it."""
cimport cython

from bridge.core.abi cimport DL_CPU
from bridge.core.backend cimport backend_of, has_backend
from bridge.core.device cimport as_device
from bridge.core.dtype cimport as_dtype
from bridge.core.storage cimport new_memory, new_storage
from bridge.core.tensor cimport PENDING, describe, draft_t, nbytes_of, start_draft

from bridge.core.errors import DeviceError

cdef extern from "slab.h":
    ctypedef struct slab_pages:
        char *start
        size_t length

    bint slab_take(slab_pages *slab, size_t nbytes, slab_pages *block)
    void slab_unmap(void *pages) noexcept

cdef enum:
    FEWEST_SLAB_BYTES = 128 << 10  # From here up, malloc would map fresh pages too.

cdef slab_pages slab
cdef object slab_guard = object()


cdef inline Tensor without_memory(const DLTensor *prototype, DType element):
    cdef DLTensor wanted = prototype[0]
    wanted.data, wanted.strides, wanted.byte_offset = NULL, NULL, 0
    cdef Tensor tensor = describe(&wanted, element, PENDING)
    tensor.flags = 0
    return tensor


cdef Tensor allocate(const DLTensor *prototype, DType element, bint zeroed):
    """A C-order tensor of the prototype's shape on its device."""
    cdef Tensor tensor = without_memory(prototype, element)
    if has_backend(prototype.device):
        backend_of(prototype.device).allocate(tensor, zeroed)
        return tensor
    if prototype.device.device_type != DL_CPU:
        raise DeviceError(f"Cannot allocate on {tensor.device}. Allocate there yourself, then wrap it.")
    tensor.storage = new_memory(nbytes_of(tensor), zeroed)
    if tensor.storage == NULL:
        raise MemoryError(f"Cannot allocate {nbytes_of(tensor)} bytes for shape {tensor.shape} of {element}.")
    tensor.dl.data = tensor.storage.owner
    return tensor


cdef Tensor allocate_for_file(const DLTensor *prototype, DType element):
    """The same on the host, for one of the many tensors that a file is about to fill."""
    cdef bint taken
    cdef Tensor tensor = without_memory(prototype, element)
    if nbytes_of(tensor) < FEWEST_SLAB_BYTES:
        return allocate(prototype, element, False)
    tensor.storage = new_storage(sizeof(slab_pages))
    cdef slab_pages *block = <slab_pages *>tensor.storage.owner
    with cython.critical_section(slab_guard):
        taken = slab_take(&slab, nbytes_of(tensor), block)
    if not taken:
        return allocate(prototype, element, False)
    tensor.storage.drop, tensor.dl.data = slab_unmap, block.start
    return tensor


cdef Tensor from_arguments(shape, dtype, device, bint zeroed):
    cdef draft_t draft
    start_draft(&draft, shape, as_device(device))
    return allocate(&draft.dl, as_dtype(dtype), zeroed)


def empty(shape, dtype, *, device="cpu"):
    """Allocate a tensor whose contents are undefined.

    Parameters
    ----------
    shape
        An integer, or a sequence of them.
    dtype
        Anything that `bridge.dtype` takes.
    device
        Where to allocate: the CPU, or CUDA's device, pinned or managed memory.

    Returns
    -------
    Tensor
        It is writable, in C order and aligned to 64 bytes.

    Raises
    ------
    DTypeError, LayoutError, DeviceError
        If the dtype, the shape or the device is invalid.
    MemoryError
        If there is not enough memory.
    """
    return from_arguments(shape, dtype, device, False)


def zeros(shape, dtype, *, device="cpu"):
    """Allocate a tensor with every bit clear.

    Parameters
    ----------
    shape
        An integer, or a sequence of them.
    dtype
        Anything that `bridge.dtype` takes.
    device
        Where to allocate: the CPU, or CUDA's device, pinned or managed memory.

    Returns
    -------
    Tensor
        It is writable, in C order and aligned to 64 bytes.

    Raises
    ------
    DTypeError, LayoutError, DeviceError
        If the dtype, the shape or the device is invalid.
    MemoryError
        If there is not enough memory.
    """
    return from_arguments(shape, dtype, device, True)
