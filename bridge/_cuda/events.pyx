"""Events: points in the work queued on a stream. These are the driver calls that every hand-over pays for."""
cimport cython
from libc.stdint cimport uintptr_t

from bridge._cuda.abi cimport (
    DRIVER_FIRST_CAPTURE_ERROR, DRIVER_INVALID_CONTEXT, DRIVER_NOT_READY, EVENT_UNTIMED, STREAM_LEGACY,
    STREAM_PER_THREAD, cu_result,
)
from bridge._cuda.driver cimport (
    can_clean_up, check, cu, spare_events_of, thread_may_call_driver, vouch_for_thread, within,
)

from bridge.core.errors import DeviceError

ctypedef cu_result (*step_t)(cu_event, cu_stream) noexcept nogil

# (context, handle) of each event that has yet to be destroyed.
cdef list unwanted = []


cdef cu_result ask_capture(cu_event _event, cu_stream stream) noexcept nogil:
    # The legacy stream answers with an error while a stream that it synchronises with is capturing.
    cdef unsigned capturing = 0
    cdef cu_result status = cu.StreamIsCapturing(stream, &capturing)
    return <cu_result>DRIVER_FIRST_CAPTURE_ERROR if status == 0 and capturing else status


cdef cu_result record(cu_event event, cu_stream stream) noexcept nogil:
    if <uintptr_t>stream == STREAM_LEGACY:
        return ask_capture(event, stream) or cu.EventRecord(event, stream)
    # Recording does a capture no harm, but using the event would. Asking afterwards also sees a
    # capture that another thread has only just begun.
    return cu.EventRecord(event, stream) or ask_capture(event, stream)


cdef cu_result wait(cu_event event, cu_stream stream) noexcept nogil:
    return ask_capture(event, stream) or cu.StreamWaitEvent(stream, event, 0)


cdef cu_result query(cu_event event, cu_stream _stream) noexcept nogil:
    return cu.EventQuery(event)


cdef cu_result in_context(cu_context context, step_t step, cu_event event, cu_stream stream) noexcept nogil:
    """Switches context only if it must. Handles know their own, but a default stream is the current one's."""
    cdef cu_context current = NULL
    cdef cu_result status
    if <uintptr_t>stream != STREAM_LEGACY and <uintptr_t>stream != STREAM_PER_THREAD:
        status = step(event, stream)
        if status != DRIVER_INVALID_CONTEXT:
            return status
    status = cu.CtxGetCurrent(&current)
    if status != 0 or current == context:
        return status or step(event, stream)
    status = cu.CtxPushCurrent(context)
    if status == 0:
        status = step(event, stream)
        cu.CtxPopCurrent(&current)
    return status


cdef int destroy_unwanted() except -1:
    cdef uintptr_t context, handle
    while True:
        try:
            context, handle = unwanted.pop()
            with within(<cu_context>context), nogil:
                cu.EventDestroy(<cu_event>handle)
        except IndexError:
            return 0
        except DeviceError:
            pass  # It went with its context.


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Event:
    def __dealloc__(self):
        # The driver keeps what a queued wait still needs.
        if self.handle == NULL:
            return
        if self.spares is not None:
            self.spares.append(<uintptr_t>self.handle)
        elif can_clean_up():
            unwanted.append((<uintptr_t>self.context, <uintptr_t>self.handle))
            if thread_may_call_driver():
                destroy_unwanted()

    cdef bint has_happened(self) except -1:
        """Call it in a `within` block, or it would invalidate another thread's capture."""
        cdef cu_result status
        with nogil:
            status = in_context(self.context, query, self.handle, NULL)
        return status != DRIVER_NOT_READY and check(status, "query an event") == 0

    cdef int block_host(self) except -1:
        cdef cu_result status = 0
        with within(self.context), nogil:
            status = cu.EventSynchronize(self.handle)
        return check(status, "wait for queued work")

    cdef int block_stream(self, cu_stream stream, cu_context context) except -1:
        cdef cu_result status
        with nogil:
            status = in_context(context, wait, self.handle, stream)
        return check(status, "hand a tensor over from another stream")


cdef Event new_event(cu_context context):
    cdef Event event = Event.__new__(Event)
    cdef cu_result status = 0
    event.context, event.spares = context, spare_events_of(context)
    if event.spares is not None:
        try:
            event.handle = <cu_event><uintptr_t>event.spares.pop()
            return event
        except IndexError:
            pass
    vouch_for_thread()
    with within(context), nogil:
        status = cu.EventCreate(&event.handle, EVENT_UNTIMED)
    check(status, "create an event")
    return event


cdef Event record_stream(cu_stream stream, cu_context context):
    cdef Event event = new_event(context)
    cdef cu_result status
    with nogil:
        status = in_context(context, record, event.handle, stream)
    check(status, "wait for a stream")
    return event


cdef int check_not_capturing(cu_stream stream, cu_context context, str action) except -1:
    cdef cu_result status
    with nogil:
        status = in_context(context, ask_capture, NULL, stream)
    return check(status, action)
