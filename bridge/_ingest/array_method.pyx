"""Ingest through `__array__`, which may copy even when it is asked not to."""
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject

from bridge._ingest.dispatch cimport ingest
from bridge.core.abi cimport DL_CPU, layout_reach
from bridge.core.dtype cimport from_numpy
from bridge.core.pending cimport pending_ndarray
from bridge.core.tensor cimport PENDING, READ_ONLY, SNAPSHOT, Tensor, address_of, measure, pending_copy

from functools import partial

import numpy

from bridge.core.copies import copied
from bridge._ingest.instances import held_by
from bridge.core.errors import BridgeError, LayoutError, refused_by

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)

cdef extern from "numpy/arrayobject.h":
    PyObject *base_of "PyArray_BASE"(cnp.ndarray)

cnp.import_array()

cdef enum holder_t:
    ONLY_US
    SOMEONE_ELSE
    UNKNOWN


cdef holder_t holder_of(PyObject *array) noexcept:
    """Who holds the memory of an array to which the caller has one reference."""
    while array != NULL and cnp.PyArray_Check(<object>array):
        if Py_REFCNT(array) > 1:
            return SOMEONE_ELSE
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return ONLY_US
        array = base_of(<cnp.ndarray>array)
    return UNKNOWN


cdef bint lies_in(Tensor part, candidate) except -1:
    cdef layout_reach reach
    cdef Tensor whole
    try:
        whole = ingest(candidate)
    except (BridgeError, TypeError):
        return False
    if whole.flags & (PENDING | SNAPSHOT) or whole.dl.device.device_type != DL_CPU:
        return False
    measure(&whole.dl, whole.element, &reach)
    return address_of(whole) - reach.before <= address_of(part) < address_of(whole) + reach.after


cdef bint is_reachable(Tensor tensor, wrapper) except -1:
    """Whether the memory is that of a tensor or a buffer which `wrapper` holds."""
    for held in held_by(wrapper):
        # Reading anything else might compute it, or consume it.
        if hasattr(type(held), "__dlpack__") or cnp.PyArray_Check(held) or PyObject_CheckBuffer(held):
            if held is not wrapper and lies_in(tensor, held):
                return True
    return False


cdef Tensor read_result(obj, bint promised_to_share):
    try:
        array = obj.__array__(copy=False) if promised_to_share else obj.__array__()
    except Exception as error:
        if promised_to_share and isinstance(error, (ValueError, TypeError)):
            return read_result(obj, False)
        raise refused_by(obj, error)
    if not cnp.PyArray_Check(array):
        raise LayoutError(f"{type(obj).__name__}.__array__ returned {type(array).__name__}, not an array.")
    cdef holder_t holder = holder_of(<PyObject *>array)
    cdef Tensor tensor = ingest(array)
    if tensor.flags & PENDING or tensor.count == 0:
        return tensor
    if holder == ONLY_US and not tensor.flags & READ_ONLY:
        tensor.flags |= SNAPSHOT
        return tensor
    if promised_to_share and (holder == SOMEONE_ELSE or (holder == UNKNOWN and is_reachable(tensor, obj))):
        return tensor
    reason = f"{type(obj).__name__} has only an __array__, which does not promise to share its own memory"
    return pending_ndarray(array, tensor.element, reason)


def _compute(lazy):
    return read_result(lazy, False)


def _compute_aligned(lazy, element, shape):
    cdef Tensor tensor = read_result(lazy, False)
    if (tensor.element, tensor.shape) != (element, shape):
        raise LayoutError(
            f"The {type(lazy).__name__} claims shape {shape} of {element}, "
            f"but computed {tensor.shape} of {tensor.element}."
        )
    return copied(tensor)


def read_array_method(obj):
    shape, descr = getattr(obj, "shape", None), getattr(obj, "dtype", None)
    # An array in chunks is computed or read from a store, so it is left alone until its values are needed.
    if not (hasattr(type(obj), "chunks") and isinstance(descr, numpy.dtype) and isinstance(shape, tuple)):
        return read_result(obj, True)
    if isinstance(getattr(obj, "_meta", None), numpy.ndarray):
        ingest(obj._meta)  # Dask's sample of a chunk. It shows a mask, which `__array__` would drop.
    if any([extent != extent for extent in shape]):  # An extent that is not known yet is NaN.
        return read_result(obj, False)
    element = from_numpy(descr)
    reason = f"{type(obj).__name__} is lazy, so its values must be computed or read"
    cdef Tensor tensor = pending_copy(element, shape, reason, partial(_compute_aligned, obj, element, shape))
    tensor.pending.compute = partial(_compute, obj)
    return tensor
