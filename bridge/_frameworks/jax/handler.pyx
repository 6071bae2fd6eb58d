"""The C function that a compiled XLA program calls. It presents XLA's buffers as Tensors."""
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int64_t, uint32_t, uintptr_t
from libc.string cimport memcmp

from bridge._frameworks.jax.xla_abi cimport (
    FFI_MAJOR, FFI_MINOR, METADATA_EXTENSION, UNKNOWN_ERROR, api_t, buffers_t, error_request_t, frame_t,
    ordinal_request_t, stream_request_t,
)
from bridge.core.abi cimport DL_CPU, DL_CUDA, DLDevice, DLTensor
from bridge.core.dtype cimport DType
from bridge.core.storage cimport hold
from bridge.core.tensor cimport BY_CONVENTION, READ_ONLY, Tensor, describe

import atexit
import contextlib
import secrets
import time
import weakref

from bridge._convert.convert import as_tensor
from bridge._frameworks.autodiff.floats import with_default_floats
from bridge.core.copies import copy_into

cdef extern from "Python.h":
    void *PyGILState_GetThisThreadState() nogil
    void PyErr_SetInterrupt() nogil

cdef extern from *:
    """
    #include <stdatomic.h>
    static atomic_int bridge_xla_threads, bridge_exiting;
    """
    int xla_threads "bridge_xla_threads"  # How many are in Python, or on their way there.
    int exiting "bridge_exiting"
    int atomic_fetch_add(void *, int) nogil

# A weak reference to each Handler, by its key.
cdef dict handlers = {}
cdef bint names_devices = False


cdef class Handler:
    """Answers one call in a compiled program, which has `key` as its only attribute and must hold this.

    A subclass defines `__call__(operands, outputs, stream)`. The Tensors are valid only during that.
    It returns None, or the text of an error. On the CPU `stream` is None.
    """
    cdef readonly object key
    cdef tuple operand_types
    cdef tuple result_types
    cdef bint on_cuda
    cdef object __weakref__

    def __init__(self, operand_types, result_types, on_cuda):
        self.operand_types, self.result_types = tuple(operand_types), tuple(result_types)
        self.on_cuda = on_cuda
        # Random, so that a program which another process compiled finds nothing here.
        key = self.key = secrets.randbits(63)
        handlers[key] = weakref.ref(self, lambda _: handlers.pop(key))

    def on_xla_thread(self):
        """A context for a call that holds up one of the CPU client's own threads."""
        return contextlib.nullcontext()


cdef list tensors_on(const buffers_t *buffers, tuple types, DLDevice device, uint32_t flags):
    cdef DLTensor dl
    cdef Tensor tensor
    cdef Py_ssize_t position
    cdef list tensors = []
    dl.device, dl.strides, dl.byte_offset = device, NULL, 0
    for position in range(buffers.count):
        buffer = buffers.items[position]
        dl.data, dl.ndim, dl.shape = buffer.data, buffer.rank, buffer.dims
        tensor = describe(&dl, <DType?>types[position], flags)
        tensor.storage = hold(None)
        tensors.append(tensor)
    return tensors


cdef object stream_and_device(const frame_t *frame, DLDevice *device):
    cdef stream_request_t stream = stream_request_t(sizeof(stream_request_t), NULL, frame.context, NULL)
    cdef ordinal_request_t ordinal = ordinal_request_t(sizeof(ordinal_request_t), NULL, frame.context, 0)
    if frame.api.get_stream(&stream) != NULL or frame.api.get_ordinal(&ordinal) != NULL:
        raise RuntimeError("XLA named no CUDA stream or device for the call.")
    device[0] = DLDevice(DL_CUDA, ordinal.ordinal)
    return <uintptr_t>stream.stream


cdef void *error_of(const api_t *api, str failure):
    if failure is None:
        return NULL
    cdef bytes message = failure.encode(errors="replace")
    cdef error_request_t request = error_request_t(sizeof(error_request_t), NULL, message, UNKNOWN_ERROR)
    return api.create_error(&request)


cdef object answer(const frame_t *frame, bint on_xla_thread):
    global names_devices
    names_devices = frame.api.struct_size >= sizeof(api_t)
    reference = handlers.get((<int64_t *>frame.attributes.items[0].value)[0])
    cdef Handler handler = None if reference is None else reference()
    if handler is None:
        return "This program calls a bridge.function, so it runs only in the process that compiled it."
    cdef DLDevice device = DLDevice(DL_CPU, 0)
    stream = stream_and_device(frame, &device) if handler.on_cuda else None
    operands = tensors_on(&frame.operands, handler.operand_types, device, READ_ONLY | BY_CONVENTION)
    outputs = tensors_on(&frame.results, handler.result_types, device, 0)
    if handler.on_cuda or not on_xla_thread:
        return with_default_floats(handler, operands, outputs, stream)
    with handler.on_xla_thread():
        return with_default_floats(handler, operands, outputs, stream)


cdef void *answer_or_fail(const frame_t *frame, bint on_xla_thread) noexcept with gil:
    try:
        return error_of(frame.api, answer(frame, on_xla_thread))
    except BaseException as error:
        failure = error_of(frame.api, repr(error))
        if isinstance(error, KeyboardInterrupt):
            PyErr_SetInterrupt()  # XLA passes on only text. Python raises it again after the program.
        return failure


cdef void *answer_on_xla_thread(const frame_t *frame) noexcept nogil:
    cdef const char *reason = "Python is exiting."
    cdef error_request_t refusal = error_request_t(sizeof(error_request_t), NULL, reason, UNKNOWN_ERROR)
    atomic_fetch_add(&xla_threads, 1)
    cdef void *failure = frame.api.create_error(&refusal) if exiting else answer_or_fail(frame, True)
    atomic_fetch_add(&xla_threads, -1)
    return failure


@atexit.register
def _wait_for_xla_threads():
    """A thread that asks for the GIL of an interpreter that is ending hangs, or aborts the process."""
    atomic_fetch_add(&exiting, 1)
    while xla_threads:
        time.sleep(0.001)


cdef void *entry(const frame_t *frame) noexcept nogil:
    if frame.extension == NULL or frame.extension.kind != METADATA_EXTENSION:
        if PyGILState_GetThisThreadState() == NULL:
            return answer_on_xla_thread(frame)
        return answer_or_fail(frame, False)
    metadata = frame.extension.metadata
    metadata.version.major, metadata.version.minor, metadata.traits = FFI_MAJOR, FFI_MINOR, 0
    return NULL


cdef bint fits(Tensor output, Tensor tensor) noexcept:
    if tensor.element is not output.element or tensor.dl.ndim != output.dl.ndim:
        return False
    return memcmp(tensor.dl.shape, output.dl.shape, output.dl.ndim * sizeof(int64_t)) == 0


def write_on_host(list outputs not None, list results not None, make_fit):
    """Copies each result. One that does not fit goes through `make_fit(result, position)` first."""
    cdef Tensor tensor
    for position, output in enumerate(outputs):
        tensor = as_tensor(results[position])
        if tensor.dl.device.device_type != DL_CPU or not fits(output, tensor):
            tensor = as_tensor(make_fit(tensor, position), device="cpu")
        copy_into(output, tensor)


def entry_capsule():
    return PyCapsule_New(<void *>entry, NULL, NULL)


def xla_names_devices():
    """Whether this XLA tells a handler which GPU it is on. That is known once any handler has been called."""
    return names_devices
