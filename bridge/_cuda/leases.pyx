"""Leases: storages that give the memory back only after the work queued by a consumer has finished.

Some producers cannot wait for that, since they refuse to reuse memory in place while it is exported.
They get it back at once, and the stream in `returns_to` waits instead, or the host if there is none.
"""
cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uintptr_t

from bridge._cuda.abi cimport STREAM_PER_THREAD
from bridge._cuda.backlog cimport defer, expect_release, leave_to_reaper, make_room
from bridge._cuda.driver cimport (
    can_clean_up, has_driver, primary_context, thread_may_call_driver, wait_for_device, within,
)
from bridge._cuda.events cimport Event
from bridge._cuda.streams cimport legacy_stream, order, producer_stream_of, set_producer_stream
from bridge.core.storage cimport adopt, release, storage_retain, storage_t
from bridge.core.tensor cimport STREAM_ORDERED, address_of, nbytes_of

from collections import deque

from bridge._cuda.device_waits import next_device_wait
from bridge._cuda.driver import NotNowError
from bridge.core.errors import DeviceError

# Past so many on one Tensor, a single lease to the whole device takes the place of further ones.
cdef int MOST_ADDED_LEASES = 8
# Leases that ended at a moment when no event could be recorded.
cdef object postponed = deque()


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Lease:
    cdef storage_t *memory
    cdef uintptr_t address
    cdef int64_t nbytes
    cdef Stream stream  # None stands for every stream of the device.
    cdef int index
    cdef Stream returns_to

    def __dealloc__(self):
        if self.memory != NULL:
            release(self.memory, True)

    cdef Stream stream_in_reach(self):
        if self.stream is None or self.stream.usable():
            return self.stream
        # The legacy stream waits for the default streams of all threads.
        return legacy_stream(self.index) if self.stream.handle == STREAM_PER_THREAD else None

    cdef int return_now(self, Stream stream) except -1:
        if stream is None:
            return wait_for_device(self.index)
        return order(stream, self.returns_to) if self.returns_to.usable() else stream.block_host()

    cdef int defer_if_busy(self, Stream stream) except -1:
        cdef Event event = stream.record()
        with within(NULL):
            if event.has_happened():
                return 0
        return defer(self, self.address, self.nbytes, event, (self.index, stream.handle, id(stream.thread)))

    cdef int defer_for_device(self) except -1:
        return defer(self, self.address, self.nbytes, next_device_wait(self.index), self.index)

    cdef bint end(self) except -1:
        """False if it had to be postponed."""
        cdef Stream stream
        try:
            stream = self.stream_in_reach()
            if self.returns_to is not None:
                self.return_now(stream)
            elif stream is None:
                self.defer_for_device()
            else:
                self.defer_if_busy(stream)
        except (NotNowError, MemoryError):
            postponed.append(self)
            return False
        except DeviceError:
            self.defer_for_device()  # The error may be this stream's alone.
        except BaseException:
            postponed.append(self)
            raise
        return True

    def __call__(self):
        if self.end():
            retry_postponed()


cdef void drop_lease(void *owner) noexcept:
    cdef Lease lease = <Lease>owner
    if has_driver() and not can_clean_up():
        return  # The device may still be reading, so the memory stays held until the process ends.
    Py_DECREF(lease)
    if not has_driver():
        return
    if not thread_may_call_driver():
        leave_to_reaper(lease)
    elif lease.end():
        retry_postponed()


cpdef int retry_postponed() except -1:
    cdef Lease lease
    while postponed:
        try:
            lease = postponed.popleft()
        except IndexError:
            break  # Another thread took it.
        if not lease.end():
            break
    return 0


cdef inline Lease lease_in(storage_t *storage):
    return <Lease>storage.owner if storage.drop == drop_lease else None


cdef Lease new_lease(Tensor tensor, Stream stream, int index):
    """It holds no memory yet."""
    cdef Lease lease = Lease.__new__(Lease), earlier = lease_in(tensor.storage)
    lease.address, lease.nbytes = address_of(tensor), nbytes_of(tensor)
    lease.stream, lease.index = stream, index
    lease.returns_to = producer_stream_of(tensor).returns_to if earlier is None else earlier.returns_to
    primary_context(index)  # A missing device is an error now, and not in the deleter.
    expect_release()
    if lease.returns_to is None:
        make_room(lease.address)
    return lease


cdef int install(Tensor tensor, Lease lease, storage_t *memory) except -1:
    cdef storage_t *current = tensor.storage
    lease.memory = storage_retain(memory)
    tensor.storage = adopt(<void *>lease, drop_lease)
    Py_INCREF(lease)
    release(current, True)
    return 0


cdef int replace_lease(Tensor tensor, Stream stream, int index) except -1:
    """Leaves out the earlier lease, which other views hold, so that repeated hand-overs build no chain."""
    cdef Lease earlier = lease_in(tensor.storage)
    if earlier is not None and earlier.stream is None and stream is None and earlier.index == index:
        return 0
    cdef Lease lease = new_lease(tensor, stream, index)
    return install(tensor, lease, tensor.storage if earlier is None else earlier.memory)


cdef int lease_to_device(Tensor tensor, int index) except -1:
    """For a consumer whose stream is unknown. No one else may have `tensor` yet."""
    tensor.flags &= ~STREAM_ORDERED
    return replace_lease(tensor, None, index)


cdef int lease_to_stream(Tensor tensor, Stream stream) except -1:
    """Makes `tensor`, which is ready on `stream` and which no one else has yet, belong to that stream."""
    replace_lease(tensor, stream.for_release(), stream.device_index())
    tensor.flags |= STREAM_ORDERED
    return set_producer_stream(tensor, stream)


cdef int add_lease(Tensor tensor, Stream stream) except -1:
    """For a consumer that only borrows: the user's own Tensor holds the lease, on top of those it has."""
    cdef Stream ready = producer_stream_of(tensor)
    if tensor.flags & STREAM_ORDERED and ready.is_same(stream) and ready.usable():
        return 0
    cdef int count = 0, index = stream.device_index()
    cdef Lease lease = lease_in(tensor.storage)
    while lease is not None:
        if lease.index == index and (lease.stream is None or lease.stream.is_same(stream)):
            return 0
        lease, count = lease_in(lease.memory), count + 1
    lease = new_lease(tensor, stream.for_release() if count < MOST_ADDED_LEASES else None, index)
    with cython.critical_section(tensor):
        return install(tensor, lease, tensor.storage)
