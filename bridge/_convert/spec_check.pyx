"""The part of TensorSpec that runs on every request."""
cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport int64_t, uint64_t

from bridge._ingest.dlpack cimport peek_capsule
from bridge.core.dtype cimport DType, as_dtype, from_numpy
from bridge._ingest.dispatch cimport ingest
from bridge.core.tensor cimport Tensor

from bridge.core import dtype_table
from bridge.core.datatype import DataType
from bridge.core.errors import BridgeError

cdef extern from "numpy/arrayobject.h":
    PyObject *descr_of "(PyObject *)PyArray_DESCR"(cnp.ndarray)

cnp.import_array()

# By name, by enum name and by number, and the same for each one's _REF twin.
cdef dict OPAQUE = {
    spelling: DataType(number) for name, label, number in dtype_table.OPAQUE_ROWS
    for spelling in (name, label, number, f"{name}_ref", f"{label}_REF", number + dtype_table.REF_OFFSET)
}
cdef tuple ARROW_STRINGS = ("string", "large_string", "string_view", "binary", "large_binary", "binary_view")


cpdef object element_type(spec):
    """The DataType of any framework's dtype, or its DType if TensorFlow has no such type."""
    cdef DType element
    if isinstance(spec, cnp.dtype):
        if spec.kind in "SUTO":
            return DataType.DT_STRING
        element = from_numpy(spec)
    else:
        spelling = spec if isinstance(spec, (DataType, str)) else getattr(spec, "as_datatype_enum", None)
        if spelling in OPAQUE:
            return OPAQUE[spelling]
        element = as_dtype(spec)
    return element if element.tf is None else element.tf


cdef tuple shape_and_dtype(x):
    """Asking for them, unlike an export, waits for no device."""
    if isinstance(x, (str, bytes)):
        return (), DataType.DT_STRING
    if type(x).__module__.startswith("pyarrow") and str(getattr(x, "type", "")) in ARROW_STRINGS:
        return (len(x),), DataType.DT_STRING
    try:
        return None if getattr(x.shape, "rank", 0) is None else tuple(x.shape), element_type(x.dtype)
    except (AttributeError, TypeError, RuntimeError):
        pass
    cdef Tensor tensor = peek_capsule(x) if PyCapsule_CheckExact(x) else ingest(x)
    return tensor.shape, element_type(tensor.element)


cdef class Checker:
    cdef tuple extents  # None for any rank.
    cdef frozenset allowed  # None for any dtype.
    cdef uint64_t allowed_bits

    def __init__(self, tuple extents, frozenset allowed):
        self.extents, self.allowed = extents, allowed
        self.allowed_bits = <uint64_t>-1 if allowed is None else 0
        for element in allowed or ():
            if element not in OPAQUE:
                self.allowed_bits |= as_dtype(element).bit

    @cython.final
    cdef bint surely_fits(self, DType element, int ndim, const int64_t *shape) except -1:
        cdef int axis
        cdef int64_t extent
        if not element.bit & self.allowed_bits:
            return False
        if self.extents is None:
            return True
        if len(self.extents) != ndim:
            return False
        for axis in range(ndim):
            extent = self.extents[axis]
            if extent != -1 and extent != shape[axis]:
                return False
        return True

    @cython.final
    cdef bint allows_shape(self, tuple shape) except -1:
        if self.extents is None:
            return True
        if shape is None or len(shape) != len(self.extents):
            return False
        return all([wanted == -1 or wanted == extent for wanted, extent in zip(self.extents, shape)])

    def check(self, x, /):
        """Check a tensor against this spec, reading only its shape and dtype.

        Parameters
        ----------
        x : object
            A tensor of any framework, or a string or an array of strings.

        Returns
        -------
        object
            `x` itself.

        Raises
        ------
        SpecError
            If `x` does not meet the spec, or is not a tensor.
        """
        try:
            if cnp.PyArray_CheckExact(x):
                if (<cnp.dtype>descr_of(x)).kind not in b"SUTO" and self.surely_fits(
                    from_numpy(<object>descr_of(x)), cnp.PyArray_NDIM(x), <int64_t *>cnp.PyArray_DIMS(x)
                ):
                    return x
            elif type(x) is Tensor:
                if self.surely_fits((<Tensor>x).element, (<Tensor>x).dl.ndim, (<Tensor>x).dl.shape):
                    return x
            shape, element = shape_and_dtype(x)
        except (BridgeError, TypeError) as error:
            raise self._unreadable(x, error) from error
        if self.allows_shape(shape) and (self.allowed is None or element in self.allowed):
            return x
        raise self._mismatch(shape, element)
