"""One copy: to C order, to another dtype, between packed and padded storage, or between devices."""
from libc.stdint cimport uint8_t
from libc.string cimport memset

from bridge.core.abi cimport DL_CPU, DLTensor
from bridge.core.allocate cimport allocate
from bridge.core.backend cimport has_backend
from bridge.core.batch cimport Copy, new_copy, run_copies
from bridge.core.casts cimport cast_into, check_copy_as, is_cast
from bridge.core.device cimport device_object, host
from bridge.core.dtype cimport as_dtype, from_triple, to_numpy
from bridge.core.engine cimport Jobs, convert, has_cast, repack
from bridge.core.host cimport to_ndarray
from bridge.core.parts cimport parts_of
from bridge.core.pending cimport pending_ndarray
from bridge.core.tensor cimport READ_ONLY, derive, is_c_order, nbytes_of, start_draft

import numpy

from bridge.core.errors import DeviceError, DTypeError, LayoutError

cdef extern from "bits.h" nogil:
    void bits_gather(const DLTensor *, int64_t source_width, int64_t bits, int64_t count, uint8_t *, int64_t)


cdef int draft_as(draft_t *draft, Tensor tensor, DType target_dtype) except -1:
    """The shape of the same values in `target_dtype`: where lanes differ, the last axis makes up for it."""
    draft.dl = tensor.dl
    draft.dl.strides = NULL
    if target_dtype.dl.lanes != tensor.element.dl.lanes:
        shape = tensor.shape or (1,)
        last = shape[-1] * tensor.element.dl.lanes // target_dtype.dl.lanes
        start_draft(draft, (*shape[:-1], last), tensor.dl.device)
        draft.dl.data = tensor.dl.data
    return 0


cdef Tensor retyped(Tensor tensor, DType target_dtype):
    """The same bytes under `target_dtype`. If the lanes differ, the tensor must be in C order."""
    cdef draft_t draft
    if target_dtype.dl.lanes == tensor.element.dl.lanes:
        return derive(tensor, &tensor.dl, target_dtype)
    draft_as(&draft, tensor, target_dtype)
    return derive(tensor, &draft.dl, target_dtype)


cdef Tensor reported_on(Tensor tensor, DLDevice device):
    """Pinned or managed memory, presented as belonging to a device that can reach it."""
    cdef DLTensor labelled = tensor.dl
    labelled.device = device
    cdef Tensor result = derive(tensor, &labelled, tensor.element)
    if device.device_type == DL_CPU:
        result.producer_stream = None
    return result


cdef Tensor lanes_as_axis(Tensor tensor):
    cdef int axis
    cdef draft_t draft
    cdef int lanes = tensor.element.dl.lanes
    start_draft(&draft, (*tensor.shape, lanes), tensor.dl.device)
    for axis in range(tensor.dl.ndim):
        draft.strides[axis] = tensor.dl.strides[axis] * lanes
    draft.strides[tensor.dl.ndim] = 1
    draft.dl.data, draft.dl.strides, draft.dl.dtype = tensor.dl.data, draft.strides, tensor.dl.dtype
    draft.dl.dtype.lanes = 1
    return derive(tensor, &draft.dl, from_triple(draft.dl.dtype, tensor.element.padded))


cdef int gather_bits(Tensor result, Tensor tensor) except -1:
    cdef int64_t bits = result.element.width, slot = result.element.width
    if not same_storage(tensor.element, result.element):
        bits, slot = result.element.dl.bits, result.element.width // result.element.dl.lanes
        if tensor.element.dl.lanes > 1:
            tensor = lanes_as_axis(tensor)
    cdef int64_t nbytes = nbytes_of(result)
    with nogil:
        memset(result.dl.data, 0, nbytes)
        bits_gather(&tensor.dl, tensor.element.width, bits, tensor.count, <uint8_t *>result.dl.data, slot)
    return 0


cdef object ndarray_of(Tensor tensor):
    """For host memory, or a pending ndarray."""
    return to_ndarray(tensor) if tensor.pending is None else tensor.pending.array


cdef inline bint is_repacked(DType element, DType wanted) noexcept:
    return element.width * wanted.dl.lanes != wanted.width * element.dl.lanes


cdef bint engine_fills(Tensor result, Tensor source, bint keep_finite) except -1:
    """Whether the copy is one job for the engine, which may then wait for others."""
    cdef DType element = source.element
    if is_cast(element, result.element):
        return has_cast(element, result.element, keep_finite)
    if element.width % 8 and (source.count * element.width % 8 or not is_c_order(source)):
        return False
    return not is_repacked(element, result.element)


cdef int fill_with_bits(Tensor result, Tensor tensor) except -1:
    """The values are of one type, and are narrower than a byte."""
    if tensor.pending is not None:
        tensor = copy_of(tensor, tensor.element, host(), None)
    cdef DLTensor stored = tensor.dl
    cdef DType element = tensor.element
    cdef int64_t size = element.width >> 3, nbytes = nbytes_of(tensor), one = 1
    if element.width % 8:
        if not is_c_order(tensor):
            return gather_bits(result, tensor)
        stored.ndim, stored.shape, stored.strides, size = 1, &nbytes, &one, 1
    if is_repacked(element, result.element):
        return repack(&stored, size, values_in(tensor), element.dl.bits, element.padded, result.dl.data)
    convert(tensor, element, result.dl.data, False)
    (<uint8_t *>result.dl.data)[nbytes - 1] &= 0xff >> (-(tensor.count * element.width) & 7)
    return 0


cdef int fill(jobs, Tensor result, Tensor source, bint keep_finite, owner) except -1:
    """Writes host memory or a pending ndarray to host memory in C order.

    With `jobs`, what `engine_fills` is only added to them, under `owner`, and may be a file range too.
    """
    if source.count == 0:
        return 0
    if not engine_fills(result, source, keep_finite):
        if is_cast(source.element, result.element):
            return cast_into(result, source, keep_finite)
        return fill_with_bits(result, source)
    if jobs is not None:
        return (<Jobs>jobs).add(source, result.element, result.dl.data, keep_finite, owner)
    if not convert(source, result.element, result.dl.data, keep_finite):
        refuse_values(source, result.element, keep_finite)
    return 0


cdef int refuse_values(Tensor source, DType wanted, bint keep_finite) except -1:
    """The engine only says that a value does not fit. NumPy goes on to find it."""
    cdef Tensor part
    for part in parts_of(source, 1 << 20):
        cast_into(allocate_like(part, wanted), copy_of(part, part.element, host(), None), keep_finite)
    raise DTypeError(f"Cannot cast {source.element} to {wanted}: a value did not fit, and has changed since.")


cdef Tensor allocate_like(Tensor tensor, DType target_dtype):
    """Host memory in C order for the tensor's values."""
    cdef draft_t draft
    draft_as(&draft, tensor, target_dtype)
    draft.dl.device = host()
    return allocate(&draft.dl, target_dtype, False)


cdef Tensor copy_of(Tensor tensor, DType target_dtype, DLDevice destination, stream):
    """The values as `target_dtype`, in new, aligned, C-order memory on `destination`."""
    cdef Tensor result
    if tensor.dl.device.device_type == destination.device_type == DL_CPU and (
        tensor.pending is None or tensor.pending.array is not None
    ):  # A batch of one would only take longer.
        if target_dtype is not tensor.element:
            check_copy_as(tensor, target_dtype)
        result = allocate_like(tensor, target_dtype)
        fill(None, result, tensor, False, None)
        return result
    cdef Copy copy = new_copy(tensor, target_dtype, destination, stream)
    run_copies([copy])
    return copy.destination


def copied(Tensor tensor not None, dtype=None):
    """The same on the host, for Python."""
    return copy_of(tensor, tensor.element if dtype is None else as_dtype(dtype), host(), None)


cdef int check_movable(DLDevice device) except -1:
    if device.device_type != DL_CPU and not has_backend(device):
        raise DeviceError(f"Cannot copy to or from {device_object(device)}. Move it with its own framework.")
    return 0


def copy_ndarray(array, DType element not None):
    """An aligned C-order Tensor with the values of an array, as NumPy would cast them."""
    array = numpy.asarray(array)
    if array.dtype == to_numpy(element):
        return copied(pending_ndarray(array, element, "it is an ndarray"))
    cdef draft_t draft
    start_draft(&draft, array.shape, host())
    result = allocate(&draft.dl, element, False)
    numpy.copyto(to_ndarray(result), array, casting="unsafe")
    return result


def copy_into(Tensor destination not None, Tensor source not None):
    """Copies bits. Both are host memory, with as many elements, stored alike.

    The destination is in C order.
    """
    if not (
        destination.dl.device.device_type == source.dl.device.device_type == DL_CPU
        and destination.pending is source.pending is None
        and destination.count == source.count
        and same_storage(destination.element, source.element)
        and is_c_order(destination)
        and not destination.flags & READ_ONLY
    ):
        raise LayoutError(f"Cannot copy {source!r} into {destination!r}.")
    fill(None, destination, retyped(source, destination.element), False, None)


cdef list first_values(Tensor tensor, int count):
    """As text, in C order. Types that NumPy cannot read are shown as their bits."""
    cdef DType element = tensor.element
    cdef int64_t slot = (element.width + 7) // 8
    gathered = bytearray(count * slot)
    bits_gather(&tensor.dl, element.width, element.width, count, gathered, 8 * slot)
    descr = to_numpy(from_triple(element.dl, True))
    if descr is None:
        return ["0x" + gathered[start:start + slot][::-1].hex() for start in range(0, count * slot, slot)]
    return [str(value) for value in numpy.frombuffer(gathered, descr)]
