"""Device, pinned and managed memory of our own, and what to do when memory runs out."""
cimport cython
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memset

from bridge._cuda.abi cimport (
    HAS_POOLS, MANAGED_GLOBAL, PINNED_PORTABLE, POOL_ON_DEVICE, POOL_RELEASE_THRESHOLD, POOL_RESIDENT,
    STREAM_LEGACY, cu_context, cu_pool, cu_pool_properties, cu_result, cu_stream,
)
from bridge._cuda.backlog cimport drain, expect_release, leave_to_reaper
from bridge._cuda.driver cimport (
    Gpu, can_clean_up, check, create_stream, cu, device_has, gpu_at, primary_context, thread_may_call_driver,
    within,
)
from bridge._cuda.leases cimport lease_to_stream, retry_postponed
from bridge._cuda.streams cimport index_of, legacy_stream, raw
from bridge.core.abi cimport DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED
from bridge.core.device cimport device_object
from bridge.core.dtype cimport as_dtype
from bridge.core.storage cimport hold, new_storage
from bridge.core.tensor cimport address_of, describe, draft_t, nbytes_of, start_draft

from functools import partial

from bridge._cuda.driver import NotNowError
from bridge.core import hooks
from bridge.core.errors import DeviceError

# What a pool holds beyond this, and does not use, goes back to the driver at the next synchronisation.
cdef uint64_t POOL_BYTES_KEPT = 256 << 20


@cython.final
@cython.internal
cdef class Pool:
    """A device's stream-ordered pool. It is not the default one, whose settings others rely on."""
    cdef cu_pool handle
    cdef cu_stream stream  # It has no work but allocations.
    cdef int index
    cdef list unfreed  # Addresses that were let go while the default stream was out of use.

    cdef cu_result allocate(self, cu_address *address, size_t nbytes) noexcept nogil:
        # The wait is for no kernel, and makes the memory valid on every stream.
        cdef cu_result status = cu.MemAllocFromPoolAsync(address, nbytes, self.handle, self.stream)
        if status == 0:
            status = cu.StreamSynchronize(self.stream)
            if status != 0:
                cu.MemFreeAsync(address[0], self.stream)
        return status

    cdef int free_unfreed(self) except -1:
        """Behind the default stream, where a kernel may use `data_ptr` unasked. Leases see to the rest."""
        cdef cu_address address
        try:
            while self.unfreed:
                legacy_stream(self.index).refuse_capture("free memory")
                with within(primary_context(self.index)):
                    address = self.unfreed.pop()
                    with nogil:
                        cu.MemFreeAsync(address, <cu_stream>STREAM_LEGACY)
        except NotNowError:
            pass  # The next allocation or free tries again.
        except IndexError:
            pass  # Another thread took the last one.
        return 0


cdef Pool pool_of(int index):
    """None for a device that has no pools."""
    cdef Gpu gpu = gpu_at(index)
    if gpu.pool is None:
        found = new_pool(index) if device_has(index, HAS_POOLS) else False
        if gpu.pool is None:
            gpu.pool = found
    return gpu.pool or None


cdef Pool new_pool(int index):
    cdef Pool pool = Pool.__new__(Pool)
    cdef cu_pool_properties properties
    cdef cu_result status = 0
    memset(&properties, 0, sizeof(properties))
    properties.kind, properties.location_kind, properties.location = POOL_RESIDENT, POOL_ON_DEVICE, index
    with within(primary_context(index)), nogil:
        status = cu.MemPoolCreate(&pool.handle, &properties)
        status = status or cu.MemPoolSetAttribute(pool.handle, POOL_RELEASE_THRESHOLD, &POOL_BYTES_KEPT)
    check(status, "create a memory pool")
    pool.stream, pool.index, pool.unfreed = <cu_stream>create_stream(index), index, []
    return pool


def _free(int device_type, int index, cu_address address):
    cdef Pool pool
    try:
        pool = pool_of(index) if device_type == DL_CUDA else None
        if pool is not None:
            pool.unfreed.append(address)
            pool.free_unfreed()
            return
        with within(primary_context(index)), nogil:
            if device_type == DL_CUDA_HOST:
                cu.MemFreeHost(<void *><uintptr_t>address)
            else:
                cu.MemFree(address)
    except DeviceError:
        pass  # It went with its context.


@cython.final
@cython.no_gc
cdef class Allocation:
    def __dealloc__(self):
        if self.address == 0 or not can_clean_up():
            return
        if thread_may_call_driver():
            _free(self.device_type, self.index, self.address)
        else:
            leave_to_reaper(partial(_free, self.device_type, self.index, self.address))

    cdef Tensor as_bytes(self, DLDevice device):
        cdef draft_t draft
        start_draft(&draft, self.nbytes, device)
        draft.dl.data = <void *><uintptr_t>self.address
        cdef Tensor tensor = describe(&draft.dl, as_dtype("uint8"), 0)
        tensor.storage = hold(self)
        return tensor


cpdef Allocation allocate_now(int device_type, int index, int64_t nbytes):
    """Memory that any stream may use at once. For pinned memory, `index` only gives the context."""
    cdef Allocation allocation = Allocation.__new__(Allocation)
    cdef cu_context context = primary_context(index)
    cdef Pool pool = pool_of(index) if device_type == DL_CUDA else None
    cdef cu_result status = 0
    cdef cu_address address = 0
    cdef void *pinned = NULL
    expect_release()
    if pool is not None:
        pool.free_unfreed()
    with within(context), nogil:
        if device_type == DL_CUDA_HOST:
            status = cu.MemHostAlloc(&pinned, nbytes, PINNED_PORTABLE)
            address = <uintptr_t>pinned
        elif device_type == DL_CUDA_MANAGED:
            status = cu.MemAllocManaged(&address, nbytes, MANAGED_GLOBAL)
        elif pool is None:
            status = cu.MemAlloc(&address, nbytes)
        else:
            status = pool.allocate(&address, nbytes)
    if status != 0:
        device = device_object(DLDevice(device_type, index))
        place = "of pinned memory" if device_type == DL_CUDA_HOST else f"on {device}"
        check(status, f"allocate {nbytes} bytes {place}")
    allocation.address, allocation.nbytes = address, nbytes
    allocation.device_type, allocation.index = device_type, index
    return allocation


def making_room(allocate, int index):
    """Calls `allocate`. If memory has run out, frees all that is cached or on its way back, and retries."""
    try:
        return allocate()
    except MemoryError:
        pass
    retry_postponed()
    drain()
    for module in hooks.frameworks().parts_in_use("allocators"):
        module.release_cache(index)
    cdef Pool pool = gpu_at(index).pool or None
    if pool is not None:
        with within(primary_context(index)), nogil:
            cu.MemPoolTrimTo(pool.handle, 0)
    return allocate()


cdef int attach_memory(Tensor tensor, bint zeroed) except -1:
    """Gives a description that has no storage yet new memory on its device."""
    cdef size_t nbytes = nbytes_of(tensor)
    cdef int index = index_of(tensor.dl.device), device_type = tensor.dl.device.device_type
    if nbytes == 0:
        gpu_at(index)
        tensor.storage = new_storage(0)
        return 0
    cdef Allocation allocation = making_room(partial(allocate_now, device_type, index, nbytes), index)
    tensor.storage = hold(allocation)
    tensor.dl.data = <void *><uintptr_t>allocation.address
    if zeroed and device_type == DL_CUDA_HOST:
        with nogil:
            memset(tensor.dl.data, 0, nbytes)
    elif zeroed:
        clear(tensor, legacy_stream(index))
    return 0


cdef int clear(Tensor tensor, Stream stream) except -1:
    """For new memory, which then belongs to that stream."""
    cdef cu_address address = address_of(tensor)
    cdef size_t nbytes = nbytes_of(tensor)
    cdef cu_result status = 0
    stream.refuse_capture("clear memory")
    lease_to_stream(tensor, stream)
    with within(stream.context()), nogil:
        status = cu.MemsetD8Async(address, 0, nbytes, raw(stream))
    return check(status, "clear memory")
