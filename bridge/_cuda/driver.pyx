"""The driver: loaded on first use into a table of functions. Its errors, devices and contexts."""
cimport cython

from bridge._cuda.abi cimport (
    CAPTURE_RELAXED, DRIVER_FIRST_CAPTURE_ERROR, DRIVER_LAST_CAPTURE_ERROR, DRIVER_NOT_PERMITTED,
    DRIVER_OUT_OF_MEMORY, DRIVER_SYMBOLS, MEMORY_ON_HOST, POINTER_DEVICE_ORDINAL, POINTER_IS_MANAGED,
    POINTER_MEMORY_TYPE, STREAM_NON_BLOCKING, cu_stream,
)
from bridge.core.abi cimport DL_CUDA, DL_CUDA_HOST, DL_CUDA_MANAGED
from bridge.core.device cimport host

import ctypes
import os
import sys
import threading

from bridge.core.errors import DeviceError

cdef extern from *:
    "static _Thread_local int is_vouched_for;"
    bint is_vouched_for

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

cdef enum:
    UNTRIED
    LOADED
    ABSENT

cdef int state = UNTRIED
cdef str why_absent = ""
cdef list gpus = []
cdef object loading = threading.RLock()
cdef object is_finalizing = sys.is_finalizing


class NotNowError(DeviceError):
    """The call is not allowed at this moment, as during graph capture."""


def use_library(library):
    """Takes the functions from `library`, an object like a ctypes one. None goes back to the system's."""
    global state
    state = UNTRIED
    if library is not None:
        start(library)


cdef int load() except -1:
    with loading:
        if state != UNTRIED:
            return 0
        try:
            library = ctypes.CDLL(LIBRARY)
        except OSError as error:
            return do_without(f"the NVIDIA driver could not be loaded ({error})")
        return start(library)


cdef int start(library) except -1:
    global state, gpus
    cdef cu_result status
    cdef int index, count = 0
    cdef Gpu gpu
    for position, symbol in enumerate(DRIVER_SYMBOLS.decode().split()):
        function = getattr(library, symbol, None)
        if function is None:
            # Frameworks may well be using such a driver, so ordering cannot just be skipped.
            raise DeviceError(f"The NVIDIA driver has no {symbol}. Install a newer one.")
        (<void **>&cu)[<int>position] = <void *><uintptr_t>ctypes.cast(function, ctypes.c_void_p).value
    with nogil:
        status = cu.Init(0) or cu.DeviceGetCount(&count)
    if status != 0:
        return do_without(f"the NVIDIA driver did not start: {error_text(status)}")
    found = [Gpu() for _ in range(count)]
    for index, gpu in enumerate(found):
        with nogil:
            status = cu.DeviceGet(&gpu.handle, index)
        check(status, "find a device")
    gpus = found
    state = LOADED
    return 0


cdef int do_without(str reason) except -1:
    global state, why_absent
    why_absent = reason
    state = ABSENT
    return 0


cdef bint has_driver() except -1:
    """Without one this process can have queued no work, so there is nothing to order."""
    if state == UNTRIED:
        load()
    return state == LOADED


cdef bint can_clean_up() except -1:
    """Not while Python takes its modules apart. Freeing may also wait for the device, which exit must not."""
    return state == LOADED and not is_finalizing()


cdef void vouch_for_thread() noexcept:
    """Notes that this thread is not the driver's own: it is ours, or a user has asked for CUDA work on it."""
    global is_vouched_for
    is_vouched_for = True


cdef bint thread_may_call_driver() noexcept:
    """For deleters. Any other thread may be inside a stream's host function, where a call can deadlock."""
    return is_vouched_for


def _after_fork():
    global loading
    loading = threading.RLock()
    if state == LOADED:
        do_without("this process was forked from one that had used it. Use the 'spawn' start method")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


cdef str error_text(cu_result status):
    cdef const char *name = NULL
    cdef const char *meaning = NULL
    if cu.GetErrorName(status, &name) or cu.GetErrorString(status, &meaning):
        return f"error {status}"
    return f"{name.decode()} ({meaning.decode()})"


cdef int check(cu_result status, str action) except -1:
    if status == 0:
        return 0
    if DRIVER_FIRST_CAPTURE_ERROR <= status <= DRIVER_LAST_CAPTURE_ERROR:
        raise NotNowError(
            f"Cannot {action} during CUDA graph capture. Do it before the capture begins, and keep "
            "the producer and the consumer on the capturing stream."
        )
    message = f"CUDA could not {action}: {error_text(status)}."
    if status == DRIVER_OUT_OF_MEMORY:
        raise MemoryError(message)
    if status == DRIVER_NOT_PERMITTED:
        raise NotNowError(message)
    raise DeviceError(message)


@cython.final
cdef class Gpu:
    def __cinit__(self):
        self.kernels, self.spare_events, self.wait_only_streams = {}, [], {}


cdef Gpu gpu_at(int index):
    if not has_driver():
        raise DeviceError(f"CUDA is not available: {why_absent}.")
    if index >= len(gpus):
        raise DeviceError(f"There is no cuda:{index}. The number of CUDA devices is {len(gpus)}.")
    return gpus[index]


cdef cu_context primary_context(int index) except NULL:
    """The context that every framework uses. It is retained for the life of the process."""
    cdef Gpu gpu = gpu_at(index)
    cdef cu_context context = NULL
    cdef cu_result status
    if gpu.context == NULL:
        with nogil:
            status = cu.DevicePrimaryCtxRetain(&context, gpu.handle)
        check(status, f"open cuda:{index}")
        gpu.context = context
    return gpu.context


cdef list spare_events_of(cu_context context):
    """None for any context but a primary one, since it may be destroyed with its events."""
    cdef Gpu gpu
    for gpu in gpus:
        if gpu.context == context:
            return gpu.spare_events
    return None


def spare_events():
    return {handle for gpu in gpus for handle in (<Gpu>gpu).spare_events}


cdef list active_indices():
    """The devices that this process has opened. Opening another would cost memory on it."""
    cdef unsigned flags = 0
    cdef int active = 0
    cdef cu_result status
    cdef Gpu gpu
    indices = []
    for index, gpu in enumerate(gpus):
        with nogil:
            status = cu.DevicePrimaryCtxGetState(gpu.handle, &flags, &active)
        check(status, "ask about a device")
        if active:
            indices.append(index)
    return indices


cdef bint device_has(int index, unsigned attribute) except -1:
    cdef int handle = gpu_at(index).handle, answer = 0
    cdef cu_result status
    with nogil:
        status = cu.DeviceGetAttribute(&answer, attribute, handle)
    check(status, "ask about a device")
    return answer != 0


cpdef int current_index() except -1:
    """The calling thread's device, as the frameworks set it."""
    cdef cu_context context = NULL
    cdef int handle = 0
    cdef cu_result status = 0
    cdef Gpu gpu
    if has_driver():
        with nogil:
            status = cu.CtxGetCurrent(&context)
            if context != NULL:
                status = cu.CtxGetDevice(&handle)
    check(status, "find the current device")
    return 0 if context == NULL else [gpu.handle for gpu in gpus].index(handle)


cdef DLDevice device_at(uintptr_t address) except *:
    """The CPU, for memory that the driver does not know."""
    cdef unsigned[3] asked = [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL]
    cdef unsigned memory_type = 0, is_managed = 0
    cdef int index = 0
    cdef cu_result status
    cdef void *answers[3]
    answers[0], answers[1], answers[2] = &memory_type, &is_managed, &index
    with nogil:
        status = cu.PointerGetAttributes(3, asked, answers, address)
    check(status, "look up an address")
    if memory_type == 0:
        return host()
    if is_managed:
        return DLDevice(DL_CUDA_MANAGED, max(index, 0))
    return DLDevice(DL_CUDA_HOST, 0) if memory_type == MEMORY_ON_HOST else DLDevice(DL_CUDA, index)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Within:
    """Makes a context current for a block, unless it is null, and leaves the thread as it was found.

    The block runs in relaxed capture mode. In the default mode a query or a free would invalidate a
    graph capture on any thread, even on an unrelated stream.
    """

    def __enter__(self):
        cdef cu_result status = 0
        self.capture_mode = CAPTURE_RELAXED
        with nogil:
            if self.context != NULL:
                status = cu.CtxPushCurrent(self.context)
            if status == 0:
                cu.ThreadExchangeStreamCaptureMode(&self.capture_mode)
        check(status, "enter a context")

    def __exit__(self, _kind, _error, _traceback):
        cdef cu_context popped
        with nogil:
            cu.ThreadExchangeStreamCaptureMode(&self.capture_mode)
            if self.context != NULL:
                cu.CtxPopCurrent(&popped)


cdef Within within(cu_context context):
    cdef Within block = Within.__new__(Within)
    block.context = context
    return block


cdef uintptr_t create_stream(int index) except 0:
    """A stream that waits for no other."""
    cdef cu_stream stream = NULL
    cdef cu_result status = 0
    with within(primary_context(index)), nogil:
        status = cu.StreamCreate(&stream, STREAM_NON_BLOCKING)
    check(status, "create a stream")
    return <uintptr_t>stream


cdef int destroy_stream(uintptr_t handle, int index) except -1:
    """Its queued work still runs."""
    try:
        with within(primary_context(index)), nogil:
            cu.StreamDestroy(<cu_stream>handle)
    except DeviceError:
        pass  # It went with its context.
    return 0


cpdef int wait_for_device(int index) except -1:
    """The last resort, since it invalidates a graph capture there. The driver promises no other way."""
    cdef cu_result status = 0
    with within(primary_context(index)), nogil:
        status = cu.CtxSynchronize()
    return check(status, "wait for a device")
