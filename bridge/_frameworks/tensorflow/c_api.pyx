"""Hands CPU tensors of every dtype to and from TensorFlow through its C API, with no Python frame."""
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from bridge.core.abi cimport DL_CPU, HAS_GIL, MAX_RANK
from bridge.core.device cimport host
from bridge.core.dtype cimport DType
from bridge._ingest.dispatch cimport Source
from bridge.core.storage cimport adopt, drop_t, release, storage_retain, storage_t
from bridge._convert.target cimport Receiver
from bridge.core.tensor cimport BY_CONVENTION, READ_ONLY, Tensor, describe, draft_t, nbytes_of

import ctypes

cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

ctypedef void (*deallocator_t)(void *, size_t, void *) noexcept nogil

# Handles, tensors, contexts and statuses are all opaque.
cdef struct functions_t:
    void *(*handle_in)(object) noexcept
    object (*eager_tensor_around)(void *handle, c_bool is_packed)
    void *(*new_handle)(
        void *context, const char *device, int dtype, const int64_t *dims, int ndim, void *data,
        size_t nbytes, deallocator_t, void *arg, void *status,
    ) noexcept
    int (*dtype_of)(void *handle) noexcept
    void *(*resolve)(void *handle, void *status) noexcept nogil
    int (*rank_of)(void *tensor) noexcept
    int64_t (*extent_of)(void *tensor, int axis) noexcept
    void *(*data_of)(void *tensor) noexcept
    drop_t delete_tensor
    void *(*new_status)() noexcept nogil
    void (*delete_status)(void *status) noexcept nogil

cdef functions_t tf


cdef int bind(void *slot, library, str name) except -1:
    cdef uintptr_t address = ctypes.cast(library[name], ctypes.c_void_p).value
    memcpy(slot, &address, sizeof(address))
    return 0


def link(library):
    """Finds the functions in a ctypes library. Call it before making either class."""
    # These two are C++ functions of its Python binding. Their mangled names pin their parameters.
    bind(&tf.handle_in, library, "_Z18EagerTensor_HandlePK7_object")
    bind(&tf.eager_tensor_around, library, "_Z21EagerTensorFromHandleP16TFE_TensorHandleb")
    bind(&tf.new_handle, library, "TFE_NewTensorHandleFromDeviceMemory")
    bind(&tf.dtype_of, library, "TFE_TensorHandleDataType")
    bind(&tf.resolve, library, "TFE_TensorHandleResolve")
    bind(&tf.rank_of, library, "TF_NumDims")
    bind(&tf.extent_of, library, "TF_Dim")
    bind(&tf.data_of, library, "TF_TensorData")
    bind(&tf.delete_tensor, library, "TF_DeleteTensor")
    bind(&tf.new_status, library, "TF_NewStatus")
    bind(&tf.delete_status, library, "TF_DeleteStatus")


# One status is kept for reuse, under the GIL.
cdef void *spare_status = NULL


cdef inline void *take_status() noexcept:
    global spare_status
    cdef void *status = spare_status
    spare_status = NULL
    return tf.new_status() if status == NULL else status


cdef inline void give_back(void *status, bint is_ok) noexcept:
    global spare_status
    if HAS_GIL and is_ok and spare_status == NULL:
        spare_status = status
    else:
        tf.delete_status(status)


cdef class EagerSource(Source):
    """For tensors on the CPU only: TensorFlow would copy any other to the host."""
    cdef dict elements
    cdef object read_unusual

    def __init__(self, dict elements not None, read_unusual):
        self.elements, self.read_unusual = elements, read_unusual

    def __call__(self, obj):
        return self.read(obj)

    cdef Tensor read(self, obj):
        cdef draft_t draft
        cdef int axis
        cdef void *resolved = NULL
        cdef void *status
        cdef void *handle = tf.handle_in(obj)
        cdef DType element = self.elements.get(tf.dtype_of(handle)) if handle != NULL else None
        if element is not None:
            status = take_status()
            with nogil:  # It waits for a pending operation, which may be running Python.
                resolved = tf.resolve(handle, status)
            give_back(status, resolved != NULL)
        if resolved == NULL:
            return self.read_unusual(obj)
        draft.dl.ndim, draft.dl.shape, draft.dl.strides = tf.rank_of(resolved), draft.shape, NULL
        draft.dl.data, draft.dl.byte_offset, draft.dl.device = tf.data_of(resolved), 0, host()
        for axis in range(min(draft.dl.ndim, <int>MAX_RANK)):
            draft.shape[axis] = tf.extent_of(resolved, axis)
        cdef Tensor tensor
        try:
            tensor = describe(&draft.dl, element, READ_ONLY | BY_CONVENTION)
            tensor.storage = adopt(resolved, tf.delete_tensor)
        except BaseException:
            tf.delete_tensor(resolved)
            raise
        return tensor


cdef void release_storage(void *_data, size_t _nbytes, void *storage) noexcept nogil:
    release(<storage_t *>storage, False)


cdef class EagerReceiver(Receiver):
    """context_globals: those of the module that keeps the eager context, which can be replaced."""
    cdef dict context_globals
    cdef object receive_unusual

    def __init__(self, dict context_globals not None, receive_unusual):
        self.context_globals, self.receive_unusual = context_globals, receive_unusual

    cdef object receive(self, Tensor tensor):
        capsule = getattr(self.context_globals["_context"], "_context_handle", None)
        if capsule is None or tensor.dl.device.device_type != DL_CPU:
            return self.receive_unusual(tensor)
        cdef void *context = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        cdef int dtype = tensor.element.tf
        cdef void *status = take_status()
        # It calls the deallocator even if it fails. An empty tensor's address may be unaligned.
        cdef void *handle = tf.new_handle(
            context, "CPU:0", dtype, tensor.dl.shape, tensor.dl.ndim,
            tensor.dl.data if tensor.count else NULL, nbytes_of(tensor),
            release_storage, storage_retain(tensor.storage), status,
        )
        give_back(status, handle != NULL)
        return self.receive_unusual(tensor) if handle == NULL else tf.eager_tensor_around(handle, False)
