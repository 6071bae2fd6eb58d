"""Events: points in the work queued on a stream, or on a whole context."""
cimport cython

from bridge._cuda.abi cimport EVENT_UNTIMED, cu_result
from bridge._cuda.driver cimport can_clean_up, check, cu, is_done, within

from bridge.core.errors import DeviceError


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Event:
    def __dealloc__(self):
        if self.handle == NULL or not can_clean_up():
            return
        try:
            # The driver keeps what a queued wait still needs.
            with within(self.context), nogil:
                cu.EventDestroy(self.handle)
        except DeviceError:
            pass  # It went with its context.

    cdef bint has_happened(self) except -1:
        cdef cu_result status = 0
        with within(self.context), nogil:
            status = cu.EventQuery(self.handle)
        return is_done(status, "query an event")

    cdef int block_host(self) except -1:
        cdef cu_result status = 0
        with within(self.context), nogil:
            status = cu.EventSynchronize(self.handle)
        return check(status, "wait for queued work")

    cdef int block_stream(self, cu_stream stream, cu_context context) except -1:
        cdef cu_result status = 0
        with within(context), nogil:
            status = cu.StreamWaitEvent(stream, self.handle, 0)
        return check(status, "make a stream wait")


cdef Event record_stream(cu_stream stream, cu_context context):
    cdef Event event = Event.__new__(Event)
    cdef cu_result status = 0
    event.context = context
    with within(context), nogil:
        status = cu.EventCreate(&event.handle, EVENT_UNTIMED) or cu.EventRecord(event.handle, stream)
    check(status, "record an event")
    return event


cdef Event record_context(cu_context context):
    """Follows the work on all of the context's streams. It invalidates any capture under way there."""
    cdef Event event = Event.__new__(Event)
    cdef cu_result status = 0
    event.context = context
    with within(context), nogil:
        # An older driver can only wait, after which an event that was never recorded says the same.
        status = cu.EventCreate(&event.handle, EVENT_UNTIMED) or (
            cu.CtxSynchronize() if cu.CtxRecordEvent == NULL else cu.CtxRecordEvent(context, event.handle)
        )
    check(status, "record the work on a device")
    return event
