"""Ordinary host arrays into and out of JAX, with no Python frame. The adapter deals with all the others."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from bridge._convert.target cimport Receiver
from bridge._ingest.buffers cimport read_plain_buffer
from bridge._ingest.dispatch cimport Source
from bridge.core.abi cimport DL_CPU, HAS_GIL, DLTensor
from bridge.core.host cimport to_ndarray
from bridge.core.tensor cimport BY_CONVENTION, READ_ONLY, Tensor, describe, is_c_order


cdef class HostSource(Source):
    """Reads through the buffer protocol, which is several times as fast as JAX's DLPack export."""
    cdef object read_unusual

    def __init__(self, read_unusual):
        self.read_unusual = read_unusual

    cdef Tensor read(self, array):
        cdef Tensor tensor
        try:
            tensor = read_plain_buffer(array, READ_ONLY | BY_CONVENTION)
        except (BufferError, ValueError):
            tensor = None  # It is deleted, on several devices, not in C order, or of a type with no format.
        if tensor is not None:
            return tensor
        return self.read_unusual(array)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Sweeper:
    """Dies with an array, and has JAX let go of its memory then, rather than at its next call."""
    cdef object collect_garbage

    def __dealloc__(self):
        if self.collect_garbage is not None:
            self.collect_garbage()


@cython.final
cdef class Arguments:
    """What `batched_device_put` needs besides the values, for one shape, dtype and default device."""
    cdef Tensor description
    cdef object default_device
    cdef object put
    cdef object aval
    cdef object sharding
    cdef object devices

    cdef inline bint suit(self, Tensor tensor, default_device) noexcept:
        cdef const DLTensor *known = &self.description.dl
        return (
            default_device is self.default_device and tensor.element is self.description.element
            and tensor.dl.ndim == known.ndim
            and memcmp(tensor.dl.shape, known.shape, known.ndim * sizeof(int64_t)) == 0
        )


cdef class HostReceiver(Receiver):
    """Makes the call that `jax.device_put` ends in. Unlike a DLPack import, it commits to no device.

    arguments_for: gives (put, aval, sharding, [device]) for a shape, a DType and a value of
        `jax.default_device`. `put` is jaxlib's `batched_device_put`, or a function around it.
    collect_garbage: jaxlib's.
    """
    cdef object arguments_for
    cdef object default_device
    cdef object collect_garbage
    cdef object receive_unusual
    cdef Arguments last

    def __init__(self, arguments_for, default_device, collect_garbage, receive_unusual):
        self.arguments_for, self.default_device = arguments_for, default_device
        self.collect_garbage, self.receive_unusual = collect_garbage, receive_unusual

    cdef Arguments look_up(self, Tensor tensor, default_device):
        cdef Arguments found = Arguments.__new__(Arguments)
        found.description, found.default_device = describe(&tensor.dl, tensor.element, 0), default_device
        found.put, found.aval, found.sharding, found.devices = self.arguments_for(
            tensor.shape, tensor.element, default_device
        )
        if HAS_GIL:
            self.last = found
        return found

    cdef object receive(self, Tensor tensor):
        if tensor.element.padded or tensor.dl.device.device_type != DL_CPU or not is_c_order(tensor):
            return self.receive_unusual(tensor)
        default_device = self.default_device.value
        cdef Arguments given = self.last
        if given is None or not given.suit(tensor, default_device):
            given = self.look_up(tensor, default_device)
        try:
            array = given.put(given.aval, given.sharding, [to_ndarray(tensor)], given.devices, False)
        except RuntimeError:  # A transfer guard is on, though nothing is transferred.
            return self.receive_unusual(tensor)
        cdef Sweeper sweeper = Sweeper.__new__(Sweeper)
        sweeper.collect_garbage = self.collect_garbage
        array._bridge_sweeper = sweeper
        return array
