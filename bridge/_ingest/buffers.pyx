"""Ingest of host memory that is described in bytes: NumPy arrays and the buffer protocol."""
cimport numpy as cnp
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_STRIDES
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from bridge.core.abi cimport DL_BOOL, DL_COMPLEX, DL_FLOAT, DL_INT, DL_UINT, MAX_RANK, DLDataType
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, from_numpy, from_triple
from bridge.core.keeper cimport exporter_can_lead_back, track
from bridge.core.lenders cimport protect, unprotected_lender
from bridge.core.pending cimport pending_ndarray
from bridge.core.storage cimport hold, hold_buffer, release, storage_retain, storage_t
from bridge.core.tensor cimport READ_ONLY, also_holding, describe, draft_t

import numpy

from bridge.core.errors import DTypeError, LayoutError

cdef extern from "numpy/arrayobject.h":
    PyObject *base_of "PyArray_BASE"(cnp.ndarray)
    PyObject *descr_of "(PyObject *)PyArray_DESCR"(cnp.ndarray)

cdef extern from "Python.h":
    enum:
        PY_LITTLE_ENDIAN
    bint PyMemoryView_Check(PyObject *)
    PyObject *PyMemoryView_GET_BASE(PyObject *)

cnp.import_array()


cdef inline bint draft_from_bytes(
    draft_t *draft, void *data, int ndim, const Py_ssize_t *shape, const Py_ssize_t *strides, DType element
) noexcept:
    """False if some stride is not a whole number of elements. Their size is a power of two."""
    cdef int axis
    cdef int shift = 0
    cdef int64_t itemsize = element.width >> 3, remainders = 0
    cdef bint empty = False
    while (1 << shift) < itemsize:
        shift += 1
    draft.dl.data, draft.dl.byte_offset, draft.dl.device, draft.dl.ndim = data, 0, host(), ndim
    draft.dl.shape = draft.shape
    draft.dl.strides = draft.strides if strides != NULL else NULL
    for axis in range(ndim):
        draft.shape[axis] = shape[axis]
        empty |= shape[axis] == 0
        if strides != NULL:
            draft.strides[axis] = strides[axis] >> shift
            if shape[axis] > 1:
                remainders |= strides[axis] & (itemsize - 1)
    return remainders == 0 or empty


cdef inline storage_t *our_storage(PyObject *owner) noexcept:
    """The storage behind one of our own exports, to be held in its place so that no chain builds up."""
    if owner != NULL and PyMemoryView_Check(owner):
        owner = PyMemoryView_GET_BASE(owner)
    return (<Tensor>owner).storage if owner != NULL and type(<object>owner) is Tensor else NULL


cdef bint is_self_sufficient(array) noexcept:
    """Whether a plain reference to the array is the right way to hold its memory."""
    cdef PyObject *base = base_of(<cnp.ndarray>array)
    return cnp.PyArray_CheckExact(array) and (
        base == NULL or (our_storage(base) == NULL and unprotected_lender(array) == NULL)
    )


cpdef Tensor read_ndarray(obj):
    cdef draft_t draft
    cdef cnp.ndarray array = <cnp.ndarray>obj
    cdef DType element = from_numpy(<object>descr_of(array))
    if not cnp.PyArray_ISNOTSWAPPED(array):
        return pending_ndarray(obj, element, f"dtype {obj.dtype} has a foreign byte order")
    if not draft_from_bytes(
        &draft, cnp.PyArray_DATA(array), cnp.PyArray_NDIM(array), <Py_ssize_t *>cnp.PyArray_DIMS(array),
        <Py_ssize_t *>cnp.PyArray_STRIDES(array), element,
    ):
        return pending_ndarray(obj, element, f"byte strides {obj.strides} are not whole {element} elements")
    cdef Tensor tensor = describe(&draft.dl, element, 0 if cnp.PyArray_ISWRITEABLE(array) else READ_ONLY)
    if (base_of(array) == NULL and cnp.PyArray_CheckExact(obj)) or is_self_sufficient(obj):
        tensor.storage = hold(obj)
    else:
        hold_with_base(tensor, obj)
    return tensor


cdef int hold_with_base(Tensor tensor, array) except -1:
    cdef storage_t *first = our_storage(base_of(<cnp.ndarray>array))
    if first != NULL:
        tensor.storage = storage_retain(first)
        return 0
    cdef PyObject *lender = unprotected_lender(array)
    held = array if lender == NULL else (array, protect(lender))
    tensor.storage = hold(held)
    if exporter_can_lead_back(<PyObject *>array):
        track(tensor, <PyObject *>held, NULL)
    return 0


cdef DType element_of(const Py_buffer *buffer):
    """None unless the format is one number in native byte order. The width is `itemsize`'s to give."""
    cdef const char *format = buffer.format if buffer.format != NULL else <char *>b"B"
    cdef DLDataType triple = DLDataType(0, 0, 1)
    if format[0] in b"@=" or format[0] == (c"<" if PY_LITTLE_ENDIAN else c">"):
        format += 1
    if format[0] == c"Z" and format[1] in b"fd":
        triple.code = DL_COMPLEX
        format += 1
    elif format[0] in b"efd":
        triple.code = DL_FLOAT
    elif format[0] in b"bhilqn":
        triple.code = DL_INT
    elif format[0] in b"BHILQNc":
        triple.code = DL_UINT
    elif format[0] == c"?":
        triple.code = DL_BOOL
    else:
        return None
    if format[1] != 0 or buffer.itemsize not in (1, 2, 4, 8, 16):
        return None
    # ctypes describes a packed structure of any size as one byte.
    if format[0] in b"bBc?" and buffer.itemsize != 1:
        raise DTypeError(f"The buffer holds records of {buffer.itemsize} bytes, which have no DLPack form.")
    triple.bits = 8 * buffer.itemsize
    return from_triple(triple, False)


cdef Tensor describe_buffer(const Py_buffer *buffer, DType element, uint32_t flags):
    cdef draft_t draft
    if element is None:
        element = element_of(buffer)
    cdef bint strided = buffer.suboffsets == NULL and (buffer.ndim == 0 or buffer.shape != NULL)
    if not strided or not 0 <= buffer.ndim <= MAX_RANK:
        raise LayoutError(f"The buffer is not a strided block of rank 0 to 64: its ndim is {buffer.ndim}.")
    if element is None or not draft_from_bytes(
        &draft, buffer.buf, buffer.ndim, buffer.shape, buffer.strides, element
    ):
        return None
    return describe(&draft.dl, element, flags | (READ_ONLY if buffer.readonly else 0))


cdef Tensor read_plain_buffer(exporter, uint32_t flags):
    """For a framework's array, whose export is all that needs to be held. None for an unusual format."""
    cdef storage_t *storage = hold_buffer(exporter, PyBUF_RECORDS_RO)
    cdef Tensor tensor = None
    try:
        tensor = describe_buffer(<Py_buffer *>storage.owner, None, flags)
    finally:
        if tensor is None:
            release(storage, True)
        else:
            tensor.storage = storage
    return tensor


cpdef Tensor read_buffer(exporter, uint32_t flags=0, element=None):
    """Holds the export. `element` is for exporters that have no format for their type."""
    cdef storage_t *storage = hold_buffer(exporter, PyBUF_RECORDS_RO if element is None else PyBUF_STRIDES)
    cdef Py_buffer *buffer = <Py_buffer *>storage.owner
    cdef Tensor tensor = None
    cdef storage_t *first = our_storage(<PyObject *>exporter)
    try:
        tensor = describe_buffer(buffer, <DType?>element if element else None, flags)
        if tensor is not None:
            tensor.storage = storage_retain(storage if first == NULL else first)
            # Only a framework's adapter gives `element`, and its routes are hot.
            if first != NULL or element is not None or type(exporter) is bytes or type(exporter) is bytearray:
                return tensor
            if exporter_can_lead_back(<PyObject *>exporter):
                track(tensor, <PyObject *>buffer.obj, NULL)
            lender = unprotected_lender(exporter)
            return tensor if lender == NULL else also_holding(tensor, protect(lender))
    finally:
        release(storage, True)
    # NumPy knows the rest of the format language, such as byte orders, strings and records.
    exported = memoryview(exporter)
    try:
        return read_ndarray(numpy.asarray(exported))
    except (ValueError, RuntimeError) as error:
        raise DTypeError(f"Buffer format {exported.format!r} has no DLPack form.") from error
