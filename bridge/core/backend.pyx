"""All that the core asks of a device. Memory on a device with no back end is only carried."""
from bridge.core.device cimport device_object

from bridge.core import hooks
from bridge.core.device import DeviceType
from bridge.core.errors import DeviceError

cdef dict NAMES = {DeviceType[name].value: name for name in hooks.BACKENDS}
cdef dict loaded = {}


cdef class Backend:
    """Allocates, copies and orders work for one kind of device."""

    cdef int check_available(self, DLDevice device) except -1:
        """Raises a DeviceError that says why, unless the device can be used."""
        raise NotImplementedError

    cdef int current_index(self) except -1:
        """The calling thread's device."""
        raise NotImplementedError

    cdef bint shares_with_host(self, DLDevice device) except -1:
        """Whether the host may use pinned or managed memory there in place, whatever the device is doing."""
        raise NotImplementedError

    cdef int allocate(self, Tensor tensor, bint zeroed) except -1:
        """Gives a description that has no storage yet new memory on its device."""
        raise NotImplementedError

    cdef int run(self, list copies) except -1:
        """Runs each `Copy`, at least one end of which is this back end's.

        On return, sources on the host have been read and destinations there written. A destination on
        a device, which no one else may have yet, belongs to the stream on which its copy is queued.
        """
        raise NotImplementedError

    cdef int stack(self, Tensor result, list tensors, int axis) except -1:
        """Copies each of `tensors` to its place along `axis` of a new result, whose elements fill bytes."""
        raise NotImplementedError

    cdef int written_on(self, Tensor tensor, uintptr_t stream) except -1:
        """Notes the producer's stream on a tensor that has just been read."""
        raise NotImplementedError

    cdef object consumer_stream(self, object stream, object target_stream, DLDevice device):
        """The user's stream or else the target's, as a `Copy` and `for_consumer` take it."""
        raise NotImplementedError

    cdef int wait_on_host(self, Tensor tensor) except -1:
        """Blocks until the tensor has been written."""
        raise NotImplementedError

    cdef int order_before(self, Tensor tensor, object stream) except -1:
        """Makes the user's stream wait until the tensor has been written."""
        raise NotImplementedError

    cdef Tensor for_consumer(self, Tensor tensor, object stream, DLDevice device):
        """`tensor`, ready for work on that stream, and held until that work is done."""
        raise NotImplementedError

    cdef Tensor for_dlpack_consumer(self, Tensor tensor, object stream, DLDevice device):
        """The same, with the stream as `__dlpack__` takes it."""
        raise NotImplementedError

    cdef Tensor outliving_call(self, Tensor tensor, object stream):
        """`tensor`, fit for the user to keep, and ready on the user's stream if one is given."""
        raise NotImplementedError

    cdef void *work_stream(self, DLDevice device) except? NULL:
        """The stream on which a consumer of the C exchange API is to launch. Null is the default one."""
        raise NotImplementedError

    cdef int lend_to_work_stream(self, Tensor tensor) except -1:
        """Makes `tensor` itself fit for work on that stream, until its last view has gone."""
        raise NotImplementedError

    cdef dict array_interface(self, Tensor tensor):
        """The value of `__cuda_array_interface__`."""
        raise NotImplementedError


cdef bint is_served(int device_type) noexcept:
    return device_type in NAMES


cdef Backend backend_of(DLDevice device):
    """Imported when the first tensor needs it."""
    backend = loaded.get(device.device_type)
    if backend is None:
        if not has_backend(device):
            name = device_object(device)
            raise DeviceError(f"bridge only carries memory on {name}. Use its own framework.")
        backend = loaded[device.device_type] = <Backend?>hooks.load_backend(NAMES[device.device_type])
    return <Backend>backend
