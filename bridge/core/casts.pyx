"""Casts: which are allowed, and those that the engine has no kernel for."""
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from bridge.core.abi cimport DL_BOOL, DL_INT, DL_UINT, DLDataType
from bridge.core.copies cimport allocate_like, copy_of, fill, ndarray_of
from bridge.core.device cimport host
from bridge.core.dtype cimport from_triple, to_numpy
from bridge.core.engine cimport is_complex
from bridge.core.host cimport to_ndarray
from bridge.core.parts cimport parts_of, place_for
from bridge.core.tensor cimport nbytes_of

import numpy

from bridge.core.errors import DTypeError, LayoutError

cdef enum:
    VALUES_AT_A_TIME = 16384
    PACKED_PART_BYTES = 128 << 10

cdef enum kind_t:  # A cast never goes down this list.
    INTEGER
    REAL
    COMPLEX


cdef inline kind_t kind_of(DType element) noexcept:
    if element.dl.code in (DL_BOOL, DL_INT, DL_UINT):
        return INTEGER
    return COMPLEX if is_complex(element) else REAL


cdef DType unpacked(DType element):
    """The type that holds one of `element`'s values in whole bytes, as NumPy does."""
    if element.dl.bits >= 8:
        return element
    return from_triple(DLDataType(element.dl.code, element.dl.bits, 1), True)


cdef bint is_cast(DType source, DType wanted) except -1:
    """False if the two differ at most in how the same bits of each value are stored."""
    if source is wanted:
        return False
    if source.dl.code != wanted.dl.code or source.dl.bits != wanted.dl.bits:
        return True
    return source.dl.bits >= 8 and source.dl.lanes != wanted.dl.lanes


cdef int check_cast(DType source, DType wanted) except -1:
    if unpacked(source) is unpacked(wanted) or source == wanted:
        return 0
    for element in (source, wanted):
        if to_numpy(unpacked(element)) is None:
            raise DTypeError(
                f"Cannot cast {source} to {wanted}: neither NumPy nor ml_dtypes has {element}."
            )
    if kind_of(source) == COMPLEX and kind_of(wanted) != COMPLEX:
        raise DTypeError(
            f"Cannot cast {source} to {wanted}, which would drop the imaginary parts. "
            "Take the real parts or the magnitudes first."
        )
    if kind_of(source) > kind_of(wanted):
        raise DTypeError(
            f"Cannot cast {source} to {wanted}, which would drop the fractions. "
            "Round the values and cast them in their own framework."
        )
    return 0


cdef tuple range_of(DType integer):
    if integer.dl.code == DL_BOOL:
        return 0, 1
    values = (<object>1) << integer.dl.bits
    return (0, values - 1) if integer.dl.code == DL_UINT else (-values // 2, values // 2 - 1)


cdef int check_fit(values, DType source, DType wanted) except -1:
    lowest, highest = range_of(wanted)
    for value in (int(values.min()), int(values.max())):
        if not lowest <= value <= highest:
            raise DTypeError(
                f"Cannot cast {source} to {wanted}: the value {value} is outside {lowest} to {highest}."
            )
    return 0


cdef int check_finite(values, cast, DType source, DType wanted) except -1:
    lost = numpy.isfinite(values.real) & ~numpy.isfinite(cast.real)
    if kind_of(source) == COMPLEX:
        lost |= numpy.isfinite(values.imag) & ~numpy.isfinite(cast.imag)
    if lost.any():
        raise DTypeError(f"Cannot cast {source} to {wanted}: the value {values[lost][0]} is too large.")
    return 0


cdef int cast_with_numpy(result, DType wanted, array, DType source, bint keep_finite) except -1:
    """A block at a time, so that each value is checked and cast while it is in the cache."""
    read_as = array.dtype
    if source.dl.bits < 8 and kind_of(source) == INTEGER:
        read_as = numpy.int8
    elif not numpy.can_cast(read_as, result.dtype, "unsafe"):  # ml_dtypes lacks some pairs of its own types.
        read_as = numpy.float32
    blocks = numpy.nditer(
        [array, result],
        ["buffered", "external_loop", "zerosize_ok"],
        [["readonly"], ["writeonly"]],
        [read_as, result.dtype],
        casting="unsafe",
        buffersize=VALUES_AT_A_TIME,
    )
    with blocks, numpy.errstate(all="ignore"):
        for values, place in blocks:
            if kind_of(wanted) == INTEGER:
                check_fit(values, source, wanted)
            numpy.copyto(place, values, "unsafe")
            if keep_finite and kind_of(wanted) != INTEGER:
                check_finite(values, place, source, wanted)
            PyErr_CheckSignals()
    return 0


cdef int check_lanes(tuple shape, DType source, DType wanted) except -1:
    if wanted.dl.bits < 8 and (shape or (1,))[-1] * source.dl.lanes % wanted.dl.lanes:
        raise LayoutError(
            f"{wanted} holds {wanted.dl.lanes} values along the last axis, "
            f"which shape {shape} does not allow. Pad that axis."
        )
    return 0


cdef int check_copy_as(Tensor tensor, DType wanted) except -1:
    if is_cast(tensor.element, wanted):
        check_cast(tensor.element, wanted)
    return check_lanes(tensor.shape, tensor.element, wanted) if wanted.dl.lanes > 1 else 0


cdef Tensor stored_as(Tensor part, DType element, bint keep_finite):
    if part.pending is not None:
        part = copy_of(part, part.element, host(), None)
    if part.element is element:
        return part
    cdef Tensor result = allocate_like(part, element)
    fill(None, result, part, keep_finite, None)
    return result


cdef int cast_into(Tensor result, Tensor source, bint keep_finite) except -1:
    """Both are on the host. Packed values are held unpacked only a part at a time."""
    cdef DType before = unpacked(source.element), after = unpacked(result.element)
    cdef Tensor part, place
    cdef int64_t done = 0
    if before is source.element and after is result.element:
        array = ndarray_of(source)
        return cast_with_numpy(to_ndarray(result).reshape(array.shape), after, array, before, keep_finite)
    for part in parts_of(source, PACKED_PART_BYTES, result.element):
        place = place_for(part, result.element, result, done)
        done += nbytes_of(place)
        part = stored_as(part, before, False)
        if after is not result.element:
            part = stored_as(part, after, keep_finite)
        fill(None, place, part, keep_finite, None)
    return 0
