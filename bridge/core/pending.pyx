"""Pending tensors that a copy reads where they lie: in a file, in an awkward ndarray or in chunks."""
cimport cython

from bridge.core.abi cimport DL_CPU, layout_reach
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, as_dtype, to_numpy
from bridge.core.engine cimport is_complex
from bridge.core.tensor cimport (
    PENDING, Pending, describe, draft_t, measure, pending_copy, set_strides, start_draft,
)

import sys

import numpy

from bridge.core.errors import FormatError, LayoutError

cdef int64_t LARGEST_OFFSET = 1LL << 62


@cython.final
cdef class Checksum:
    """What a range of a file must add up to, and how far one reading of it has come."""

    cdef Checksum restarted(self):
        cdef Checksum fresh = Checksum.__new__(Checksum)
        fresh.update, fresh.expected, fresh.initial = self.update, self.expected, self.initial
        fresh.value = self.initial
        fresh.start, fresh.end, fresh.position = self.start, self.end, self.start
        return fresh


@cython.final
cdef class FileRange:
    """Where a tensor's bytes are in an open file."""

    cdef str title(self):
        """How an error starts."""
        return f"{self.file.name!r}" + ("" if self.name is None else f": tensor {self.name!r}")


cdef Tensor in_file(Tensor tensor, FileRange stored, int64_t offset, bint swapped, Checksum checksum):
    """Completes a new description, as lying in the same file as `stored`."""
    cdef FileRange place = FileRange.__new__(FileRange)
    place.file, place.name = stored.file, stored.name
    place.offset, place.swapped, place.checksum = offset, swapped, checksum
    tensor.pending = Pending.__new__(Pending)
    tensor.pending.reason = "its values are in a file, and must be read"
    tensor.pending.file_range = place
    return tensor


cpdef Tensor file_range(
    file, int64_t offset, dtype, shape, strides=None, str byte_order="little", tuple checksum=None, name=None
):
    """A pending host tensor whose first element is `offset` bytes into an open file.

    `file` has `name`, `fileno()`, and `check_unchanged()`, which is called after each batch of reads.
    `strides` are in elements. `checksum` is `(update, expected, initial=0)`: from `initial`,
    `update(buffer, value)` must give `expected` over all the bytes that the tensor spans. `name` is the
    tensor's, for errors.
    """
    cdef draft_t draft
    cdef layout_reach reach
    cdef DType element = as_dtype(dtype)
    cdef FileRange stored = FileRange.__new__(FileRange)
    stored.file, stored.name = file, name
    if byte_order != "little" and byte_order != "big":
        raise ValueError(f"byte_order is {byte_order!r}, and must be 'little' or 'big'.")
    start_draft(&draft, shape, host())
    if strides is not None:
        set_strides(&draft, strides)
    measure(&draft.dl, element, &reach)
    if not reach.before <= offset <= LARGEST_OFFSET:
        raise FormatError(f"{stored.title()}: At offset {offset}, it reaches outside the file.")
    cdef Checksum check = None
    if checksum is not None:
        check = Checksum.__new__(Checksum)
        check.update, check.expected, check.initial = checksum if len(checksum) == 3 else (*checksum, 0)
        check.start, check.end = offset - reach.before, offset + reach.after
    swapped = byte_order != sys.byteorder and element.dl.bits > 8
    if swapped and element.dl.bits >> is_complex(element) not in (16, 32, 64):
        raise FormatError(f"{stored.title()}: {element} cannot be read in the other byte order.")
    return in_file(describe(&draft.dl, element, PENDING), stored, offset, swapped, check)


cpdef Tensor pending_ndarray(array, dtype, str reason):
    """For an array that DLPack cannot describe in place. Its type is `dtype`, in either byte order."""
    cdef Tensor tensor = pending_copy(dtype, array.shape, reason, None)
    descr = to_numpy(tensor.element)
    if not (array.dtype.type is descr.type or numpy.can_cast(array.dtype, descr, "equiv")):
        raise TypeError(f"An array of {array.dtype} does not hold {tensor.element}.")
    tensor.pending.array = numpy.asarray(array)
    return tensor


cpdef Tensor pending_chunks(list chunks, shape, dtype, str reason):
    """For host tensors of that dtype, which may be pending, that follow one another along the first axis."""
    cdef Tensor chunk, tensor = pending_copy(dtype, shape, reason, None)
    row_shape, rows = tensor.shape[1:], 0
    for chunk in chunks:
        if (
            chunk.dl.ndim == 0 or chunk.shape[1:] != row_shape or chunk.dl.device.device_type != DL_CPU
            or chunk.element.width != tensor.element.width
        ):
            raise LayoutError(f"A chunk of shape {chunk.shape} is no part of shape {tensor.shape}.")
        rows += chunk.dl.shape[0]
    if (rows,) != tensor.shape[:1]:
        raise LayoutError(f"The chunks do not add up to shape {tensor.shape}.")
    tensor.pending.pieces = chunks
    return tensor
