"""Hand-over: a consumer waits for the producer's stream, and the producer's memory for the consumer's."""
from bridge._cuda.abi cimport cu_stream
from bridge._cuda.driver cimport (
    active_indices, create_stream, destroy_stream, device_at, has_driver, primary_context,
)
from bridge._cuda.events cimport record_stream
from bridge._cuda.leases cimport lease_to_device, lease_to_stream
from bridge._cuda.streams cimport (
    index_of, legacy_stream, no_stream, order, producer_stream_of, set_producer_stream, stream_of,
)
from bridge.core.abi cimport DL_CPU, DL_CUDA
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport STREAM_ORDERED, address_of, derive, draft_t, start_draft

from bridge.core.errors import DeviceError


cpdef int written_on(Tensor tensor, uintptr_t handle, owner) except -1:
    """Notes the producer's stream on a tensor that has just been read."""
    return set_producer_stream(tensor, stream_of(handle, owner, index_of(tensor.dl.device)))


cpdef int from_pool_of(Tensor tensor, uintptr_t handle, owner) except -1:
    """The same, for memory that its allocator reuses only behind the work on that stream."""
    tensor.flags |= STREAM_ORDERED
    return written_on(tensor, handle, owner)


def from_scheduler(export, int index, bint is_written, pool_stream):
    """Reads from a framework that tracks each tensor's own work, and cannot wait to get its memory back.

    `export(handle)` gives the Tensor and makes that stream wait for it, or the host for None. The
    framework reuses memory only behind the work on `pool_stream`, a handle that lasts, or None if unknown.
    """
    cdef Stream ready = no_stream(index)
    cdef Tensor tensor = export(None) if is_written else export_with_event(export, ready)
    if pool_stream is None or tensor.dl.device.device_type != DL_CUDA:
        ready.returns_to = no_stream(index)
    else:
        ready.returns_to = stream_of(pool_stream, True, index)
    tensor.producer_stream = ready
    return tensor


cdef Tensor export_with_event(export, Stream ready):
    # The consumer is not known yet. On a stream that has no other work, an event follows this tensor alone.
    cdef uintptr_t handle = create_stream(ready.index)
    try:
        tensor = export(handle)
        ready.last_seen = record_stream(<cu_stream>handle, primary_context(ready.index))
    finally:
        destroy_stream(handle, ready.index)
    return tensor


def as_destination(Tensor block not None, shape, DType element not None):
    """The start of a block that a framework has allocated for us, and so does not hold constant."""
    cdef draft_t draft
    start_draft(&draft, shape, block.dl.device)
    draft.dl.data = <void *>address_of(block)
    cdef Tensor destination = derive(block, &draft.dl, element)
    destination.flags = 0
    return destination


cdef Tensor new_view(Tensor tensor):
    return derive(tensor, &tensor.dl, tensor.element)


cdef Tensor on_stream(Tensor tensor, Stream stream):
    """`tensor`, fit for work on `stream` until its last view has gone."""
    cdef Stream ready = producer_stream_of(tensor)
    if tensor.flags & STREAM_ORDERED and ready.is_same(stream) and ready.usable():
        return tensor
    if tensor.count == 0 or not has_driver():
        return tensor
    order(ready, stream)
    tensor = new_view(tensor)
    lease_to_stream(tensor, stream)
    return tensor


cdef Tensor on_unknown_stream(Tensor tensor, int index):
    """`tensor`, which has been written, fit for work on any stream of that device."""
    if tensor.count == 0 or not has_driver():
        return tensor
    tensor = new_view(tensor)
    lease_to_device(tensor, index)
    return tensor


cdef Tensor unordered(Tensor tensor):
    """`tensor`, marked so that a target which goes on to call `__dlpack__` does not wait after all."""
    cdef Stream marked = producer_stream_of(tensor).copy()
    marked.unordered = True
    tensor = new_view(tensor)
    tensor.producer_stream = marked
    return tensor


cdef Tensor outliving_call(Tensor tensor):
    """`tensor`, with no stream that is valid only during this call."""
    if tensor.producer_stream is None:
        return tensor
    cdef Stream later = (<Stream>tensor.producer_stream).beyond_call()
    if later is not tensor.producer_stream:
        tensor = new_view(tensor)
        tensor.producer_stream = later
    return tensor


cdef int wait_on_host(Tensor tensor) except -1:
    if tensor.count == 0 or not has_driver():
        return 0
    if tensor.producer_stream is not None or tensor.dl.device.device_type == DL_CUDA:
        return producer_stream_of(tensor).block_host()
    # Any device can write pinned and managed memory, and DLPack's index does not say which does.
    for index in active_indices():
        legacy_stream(index).block_host()
    return 0


def wait_if_pinned(Tensor tensor not None, current_stream):
    """For a framework that calls pinned memory the CPU's, though a copy from any device may be filling it."""
    try:
        if tensor.count == 0 or not has_driver() or device_at(address_of(tensor)).device_type == DL_CPU:
            return
    except DeviceError:
        return  # Ordinary memory must stay usable after CUDA has failed.
    for index in active_indices():
        handle, owner = current_stream(index)
        stream_of(handle, owner, index).block_host()
