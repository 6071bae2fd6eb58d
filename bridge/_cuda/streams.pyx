"""Streams: how long a handle may be used, and ordering one stream before another."""
cimport cython

from bridge._cuda.abi cimport STREAM_LEGACY, STREAM_PER_THREAD, cu_result
from bridge._cuda.driver cimport (
    check, cu, current_index, gpu_at, has_driver, primary_context, wait_for_device, within,
)
from bridge._cuda.events cimport check_not_capturing, record_stream
from bridge.core.abi cimport DL_CUDA_HOST

import threading

from bridge._cuda.driver import NotNowError
from bridge._cuda.framework_streams import (
    WaitOnlyStream, owner_of, reported_handle, still_reports, streams_in_use,
)
from bridge.core.errors import DeviceError
from bridge.core.pointers import address_in

# A handle is an address, and nothing is mapped this low.
cdef uintptr_t LOWEST_HANDLE = 4096
# Its __dict__ stands for the thread, whose number would be used again.
cdef object per_thread = threading.local()


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Stream:
    cdef bint lasts(self) noexcept:
        """Whether the handle can be kept for use after this call, on any thread."""
        return self.handle == STREAM_LEGACY or self.owner is not None

    cdef bint usable(self) except -1:
        """Whether the handle means this stream here and now."""
        if self.handle == STREAM_PER_THREAD:
            return self.thread is per_thread.__dict__
        return not self.outlived and (not self.closable or still_reports(self.owner, self.handle))

    cdef bint is_same(self, Stream other) noexcept:
        return self.handle == other.handle and (
            self.handle > STREAM_PER_THREAD or (self.index == other.index and self.thread is other.thread)
        )

    cdef cu_context context(self) except NULL:
        cdef cu_result status
        # An adapter knows the device of its framework's stream.
        if self.handle <= STREAM_PER_THREAD or (self.owner is not None and not self.closable):
            return primary_context(self.index)
        if self.known_context == NULL:
            with nogil:
                status = cu.StreamGetCtx(raw(self), &self.known_context)
            check(status, "find the context of a stream")
        return self.known_context

    cdef int device_index(self) except -1:
        """Where it runs, which for managed and peer memory need not be the tensor's device."""
        if self.context() == primary_context(self.index):
            return self.index
        with within(self.context()):
            return current_index()

    cdef int refuse_capture(self, str action) except -1:
        return check_not_capturing(raw(self), self.context(), action)

    cdef Event record(self):
        """An event that follows the work queued here, as far as that can be known. None if it is done."""
        if self.usable():
            return record_stream(raw(self), self.context())
        if self.last_seen is None and self.handle != 0:
            wait_for_device(self.index)
        return self.last_seen

    cdef int block_host(self) except -1:
        cdef Event event = self.record()
        return 0 if event is None else event.block_host()

    cdef Stream copy(self):
        cdef Stream copied = Stream.__new__(Stream)
        copied.handle, copied.index, copied.known_context = self.handle, self.index, self.known_context
        copied.owner, copied.closable, copied.thread = self.owner, self.closable, self.thread
        copied.outlived, copied.last_seen = self.outlived, self.last_seen
        copied.unordered, copied.returns_to = self.unordered, self.returns_to
        return copied

    cdef Stream beyond_call(self):
        """This stream, in a form that a Tensor can keep."""
        if self.lasts() or self.outlived:
            return self
        cdef Stream later = self.copy()
        later.outlived = True
        try:
            if has_driver():
                later.last_seen = self.record()
        except NotNowError:
            pass  # An event recorded in a capture would be of no use after it.
        return later

    cdef Stream for_release(self):
        """Where the work of a consumer that named this stream can be found later. None if nowhere."""
        if type(self.owner) is WaitOnlyStream:
            handle = self.owner.find_work_stream()
            return None if handle is None else stream_of(handle, self, self.index)
        return self if self.lasts() or self.handle == STREAM_PER_THREAD else None


cdef Stream stream_of(uintptr_t handle, owner, int index):
    cdef Stream stream = Stream.__new__(Stream)
    stream.handle, stream.index = handle or STREAM_LEGACY, index
    if handle == STREAM_PER_THREAD:
        stream.thread = per_thread.__dict__
    elif handle > STREAM_PER_THREAD:
        stream.owner = owner
    return stream


cdef Stream legacy_stream(int index):
    return stream_of(STREAM_LEGACY, None, index)


cdef Stream no_stream(int index):
    cdef Stream stream = Stream.__new__(Stream)
    stream.index, stream.outlived = index, True
    return stream


cdef Stream current_stream(int index):
    """The first stream that a framework has made current on this thread, or else the legacy one."""
    if has_driver():
        for handle, owner in streams_in_use(index):
            if handle > STREAM_LEGACY and type(owner) is not WaitOnlyStream:
                return stream_of(handle, owner, index)
    return legacy_stream(index)


cdef Stream recognise(handle, int index):
    """DLPack passes a bare number, but it is usually a stream that some framework has in use."""
    wait_only = gpu_at(index).wait_only_streams
    if (known := wait_only.get(handle)) is not None:
        return known
    for candidate, owner in streams_in_use(index):
        if candidate == handle:
            stream = stream_of(handle, owner, index)
            if type(owner) is WaitOnlyStream:
                wait_only[handle] = stream
            return stream
    return stream_of(handle, None, index)


cdef Stream parse_stream(spec, int index):
    """A user's or a consumer's stream. None for -1, which asks for no ordering."""
    owner = None
    handle = spec if type(spec) is int else address_in(spec)
    if handle is None:
        handle, owner = address_in(reported_handle(spec)), owner_of(spec)
    if handle is None:
        raise TypeError(f"stream must be an integer or a CUDA stream, not {type(spec).__name__}.")
    if handle == -1:
        return None
    if not 0 <= handle <= <uintptr_t>-1 or (STREAM_PER_THREAD < handle < LOWEST_HANDLE and has_driver()):
        raise DeviceError(
            f"stream {handle} is not a CUDA stream. Give a stream's handle, 1 for the legacy default "
            "stream, 2 for the per-thread one, or -1 for no ordering."
        )
    if owner is None and handle > STREAM_PER_THREAD and has_driver():
        return recognise(handle, index)
    cdef Stream stream = stream_of(handle, owner, index)
    stream.closable = stream.owner is not None
    return stream


cdef int index_of(DLDevice device) except -1:
    # Pinned memory belongs to no one device.
    return current_index() if device.device_type == DL_CUDA_HOST else device.device_id


cdef Stream producer_stream_of(Tensor tensor):
    if tensor.producer_stream is None:
        return legacy_stream(index_of(tensor.dl.device))
    return <Stream>tensor.producer_stream


cdef int set_producer_stream(Tensor tensor, Stream stream) except -1:
    is_default = stream.handle == STREAM_LEGACY and stream.index == tensor.dl.device.device_id
    tensor.producer_stream = None if is_default else stream
    return 0


cdef int order(Stream producer, Stream consumer) except -1:
    """Makes later work on `consumer` follow what is queued on `producer`."""
    if producer.is_same(consumer):
        if producer.usable():
            return 0
        # A handle that has outlived its call may have passed to a new stream, but a capture cannot wait.
        try:
            consumer.refuse_capture("wait")
        except NotNowError:
            return 0
    cdef Event event = producer.record()
    return 0 if event is None else event.block_stream(raw(consumer), consumer.context())
