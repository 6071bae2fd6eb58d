"""The core's device interface, for device, pinned and managed memory."""
cimport cython
from libc.stdint cimport uintptr_t

from bridge._cuda cimport driver, handover, interface, transfers
from bridge._cuda.abi cimport HAS_CONCURRENT_MANAGED_ACCESS, STREAM_LEGACY
from bridge._cuda.driver cimport device_has, gpu_at, has_driver
from bridge._cuda.leases cimport add_lease
from bridge._cuda.memory cimport attach_memory
from bridge._cuda.streams cimport (
    Stream, current_stream, index_of, legacy_stream, order, parse_stream, producer_stream_of, stream_of,
)
from bridge.core.abi cimport DL_CPU, DL_CUDA_HOST, DL_CUDA_MANAGED, DLDevice
from bridge.core.backend cimport Backend
from bridge.core.tensor cimport Tensor

from bridge._cuda.driver import NotNowError
from bridge.core.errors import DeviceError

# Stands for stream=-1: the caller sees to the ordering.
cdef object UNORDERED = object()


@cython.final
cdef class CudaBackend(Backend):
    cdef int check_available(self, DLDevice device) except -1:
        gpu_at(device.device_id)
        return 0

    cdef int current_index(self) except -1:
        return driver.current_index()

    cdef bint shares_with_host(self, DLDevice device) except -1:
        # Without concurrent access, the host faults on managed memory whenever any kernel is running.
        if device.device_type != DL_CUDA_MANAGED or not has_driver():
            return True
        return device_has(device.device_id, HAS_CONCURRENT_MANAGED_ACCESS)

    cdef int allocate(self, Tensor tensor, bint zeroed) except -1:
        return attach_memory(tensor, zeroed)

    cdef int run(self, list copies) except -1:
        return transfers.run(copies)

    cdef int stack(self, Tensor result, list tensors, int axis) except -1:
        return transfers.stack(result, tensors, axis)

    cdef int written_on(self, Tensor tensor, uintptr_t stream) except -1:
        return handover.written_on(tensor, stream, None)

    cdef object consumer_stream(self, object stream, object target_stream, DLDevice device):
        cdef int index = index_of(device)
        chosen = None if stream is None else parse_stream(stream, index) or UNORDERED
        if target_stream is None or chosen is UNORDERED:
            return chosen
        own = target_stream(index)
        if own is None:
            return None  # The host will wait, which serves the chosen stream as well.
        handle, owner = own
        return stream_of(handle, owner, index) if chosen is None else chosen

    cdef int wait_on_host(self, Tensor tensor) except -1:
        if tensor.count and not self.shares_with_host(tensor.dl.device):
            raise DeviceError(
                f"The host cannot use memory on {tensor.device} in place, because that GPU has no concurrent "
                "managed access. Copy it with bridge.to(x, 'numpy')."
            )
        return handover.wait_on_host(tensor)

    cdef int order_before(self, Tensor tensor, object stream) except -1:
        cdef Stream consumer = parse_stream(stream, index_of(tensor.dl.device))
        if consumer is not None and has_driver():
            order(producer_stream_of(tensor), consumer)
        return 0

    cdef Tensor for_consumer(self, Tensor tensor, object stream, DLDevice device):
        if stream is UNORDERED:
            return handover.unordered(tensor)
        if stream is not None:
            return handover.on_stream(tensor, <Stream?>stream)
        if device.device_type in (DL_CPU, DL_CUDA_HOST):
            self.wait_on_host(tensor)
            return tensor
        handover.wait_on_host(tensor)
        return handover.on_unknown_stream(tensor, device.device_id)

    cdef Tensor for_dlpack_consumer(self, Tensor tensor, object stream, DLDevice device):
        if type(stream) is int and stream == 0:
            raise DeviceError("DLPack forbids stream 0. Give 1 for the legacy default stream.")
        cdef Stream consumer = None if stream is None else parse_stream(stream, index_of(device))
        if tensor.producer_stream is not None and (<Stream>tensor.producer_stream).unordered:
            return tensor
        if stream is not None:
            return tensor if consumer is None else handover.on_stream(tensor, consumer)
        # A consumer on the host names no stream, and takes managed memory as it is.
        if device.device_type in (DL_CPU, DL_CUDA_HOST):
            self.wait_on_host(tensor)
            return tensor
        if device.device_type == DL_CUDA_MANAGED:
            self.wait_on_host(tensor)
        return handover.on_stream(tensor, legacy_stream(device.device_id))

    cdef Tensor outliving_call(self, Tensor tensor, object stream):
        cdef Stream consumer = None if stream is None else parse_stream(stream, index_of(tensor.dl.device))
        return handover.outliving_call(tensor if consumer is None else handover.on_stream(tensor, consumer))

    cdef void *work_stream(self, DLDevice device) except? NULL:
        cdef uintptr_t handle = current_stream(index_of(device)).handle
        return NULL if handle == STREAM_LEGACY else <void *>handle

    cdef int lend_to_work_stream(self, Tensor tensor) except -1:
        if tensor.count == 0 or not has_driver():
            return 0
        cdef Stream work = current_stream(index_of(tensor.dl.device))
        try:
            if tensor.dl.device.device_type == DL_CUDA_HOST:
                handover.wait_on_host(tensor)  # The consumer may read it there.
            else:
                order(producer_stream_of(tensor), work)
        except NotNowError:
            pass  # A graph cannot wait for work outside it. Whoever replays it sees to that.
        return add_lease(tensor, work)

    cdef dict array_interface(self, Tensor tensor):
        return interface.array_interface(tensor)


BACKEND = CudaBackend()
