"""Exports that the host reads directly: NumPy arrays and the buffer protocol."""
cimport numpy as cnp
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES,
    PyBUF_WRITABLE, PyBuffer_IsContiguous,
)
from cpython.exc cimport PyErr_Occurred
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF

from bridge.core.abi cimport DL_CPU, MAX_RANK
from bridge.core.backend cimport backend_of
from bridge.core.device cimport host_can_read
from bridge.core.dtype cimport to_numpy
from bridge.core.tensor cimport READ_ONLY, nbytes_of

from bridge.core.errors import DeviceError, DTypeError, LayoutError

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # Each steals a reference: to the dtype, and to the base.
    object PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, void *
    )
    int PyArray_SetBaseObject(cnp.ndarray, object) except -1

cnp.import_array()

# Given a null address, NumPy would allocate, and some buffer consumers would fail.
cdef double[2] nothing


cdef inline void *host_address(Tensor tensor) except NULL:
    if tensor.dl.device.device_type != DL_CPU:
        if not host_can_read(tensor.dl.device):
            raise DeviceError(
                f"The host cannot read memory on {tensor.device}. Copy it with bridge.to(x, 'numpy')."
            )
        backend_of(tensor.dl.device).wait_on_host(tensor)
    return tensor.dl.data if tensor.dl.data != NULL else <void *>nothing


cpdef object to_ndarray(Tensor tensor):
    """A NumPy array on the tensor's memory."""
    descr = tensor.element.numpy_dtype
    if descr is None:
        descr = to_numpy(tensor.element)
    if descr is None:
        raise DTypeError(f"NumPy has no dtype for {tensor.element}. Bitcast it, or let bridge.to unpack it.")
    return ndarray_as(tensor, descr)


cdef object ndarray_as(Tensor tensor, descr):
    cdef int axis
    cdef cnp.npy_intp[MAX_RANK] shape, strides
    cdef void *data = host_address(tensor)
    for axis in range(tensor.dl.ndim):
        shape[axis] = tensor.dl.shape[axis]
        strides[axis] = tensor.dl.strides[axis] * (tensor.element.width >> 3)
    Py_INCREF(descr)
    array = PyArray_NewFromDescr(
        &PyArray_Type, <cnp.dtype>descr, tensor.dl.ndim, shape, strides, data,
        0 if tensor.flags & READ_ONLY else cnp.NPY_ARRAY_WRITEABLE, NULL,
    )
    Py_INCREF(tensor)
    PyArray_SetBaseObject(<cnp.ndarray>array, tensor)
    return array


cdef inline bint asks(int flags, int wanted) noexcept:
    return flags & wanted == wanted


cdef char order_asked(int flags) noexcept:
    if asks(flags, PyBUF_C_CONTIGUOUS) or not asks(flags, PyBUF_STRIDES):
        return b"C"
    if asks(flags, PyBUF_F_CONTIGUOUS):
        return b"F"
    return b"A" if asks(flags, PyBUF_ANY_CONTIGUOUS) else 0


cdef int fill_buffer(Tensor tensor, Py_buffer *buffer, int flags) except -1:
    cdef int axis
    cdef int ndim = tensor.dl.ndim
    if PyErr_Occurred():  # torch.asarray asks again, without clearing the refusal below.
        return -1
    if tensor.element.width % 8 or (asks(flags, PyBUF_FORMAT) and tensor.element.buffer_format is None):
        raise DTypeError(f"The buffer protocol has no format for {tensor.element}. Use bitcast() first.")
    if asks(flags, PyBUF_WRITABLE) and tensor.flags & READ_ONLY:
        raise LayoutError("A writable buffer was asked of a read-only tensor. Call copy() first.")
    if flags == PyBUF_WRITABLE:
        raise LayoutError(
            "The reader asks for writable bytes and not for their dtype, so it may misread them, as "
            "torch.asarray does. Use bridge.to, or pass memoryview(tensor) if you mean the bytes."
        )
    buffer.buf = host_address(tensor)
    cdef Py_ssize_t *dims = <Py_ssize_t *>PyMem_Malloc(2 * ndim * sizeof(Py_ssize_t))
    if dims == NULL:
        raise MemoryError
    buffer.internal = dims
    buffer.len = nbytes_of(tensor)
    buffer.itemsize = tensor.element.width >> 3
    buffer.readonly = tensor.flags & READ_ONLY != 0
    buffer.format = <char *>tensor.element.buffer_format if asks(flags, PyBUF_FORMAT) else NULL
    buffer.ndim = ndim
    buffer.shape = dims if ndim else NULL
    buffer.strides = dims + ndim if ndim else NULL
    buffer.suboffsets = NULL
    for axis in range(ndim):
        buffer.shape[axis] = tensor.dl.shape[axis]
        buffer.strides[axis] = tensor.dl.strides[axis] * buffer.itemsize

    cdef char order = order_asked(flags)
    if order and not PyBuffer_IsContiguous(buffer, order):
        PyMem_Free(dims)
        raise LayoutError(
            f"A contiguous buffer was asked of shape {tensor.shape} with strides {tensor.strides}. "
            "Call copy() first."
        )
    if not asks(flags, PyBUF_STRIDES):
        buffer.strides = NULL
    if not asks(flags, PyBUF_ND):
        buffer.shape = NULL
        buffer.ndim = 1
    return 0


cdef void free_buffer(Py_buffer *buffer) noexcept:
    PyMem_Free(buffer.internal)
