"""The Tensor handle, and the checks that every description passes to become one."""
cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.number cimport PyIndex_Check
from libc.stdint cimport UINTPTR_MAX, uint64_t

from bridge.core.abi cimport (
    DL_CPU, DL_CUDA, DL_CUDA_MANAGED, LAYOUT_NEGATIVE_EXTENT, LAYOUT_OK, LAYOUT_SIZE_OVERFLOW, layout_fault,
    layout_fill_c_order, layout_measure, layout_reshape,
)
# Some of these import Tensor in turn, which is sound as long as none of them uses it while importing.
from bridge.core.backend cimport backend_of
from bridge.core.copies cimport copy_of, first_values
from bridge.core.device cimport as_device, check_device, device_object, device_pair, has_addresses
from bridge.core.dtype cimport as_dtype
from bridge.core.export cimport dunder_dlpack
from bridge.core.host cimport fill_buffer, free_buffer, to_ndarray
from bridge.core.keeper cimport allow_tracking, track_derived, traverse_tensor, untrack
from bridge.core.sealed cimport seal
from bridge.core.storage cimport hold, release, storage_retain
from bridge.core.tracking cimport record_copy

from operator import index

import numpy

from bridge.core import hooks
from bridge.core.errors import CopyRequiredError, DTypeError, LayoutError

cdef enum:
    VALUES_IN_REPR = 6

# For adapters written in Python.
IMMUTABLE = READ_ONLY | BY_CONVENTION


@cython.final
cdef class Pending:
    """Stands for the memory of a tensor that has none yet."""


@cython.final
@cython.no_gc
@cython.freelist(32)
cdef class Tensor:
    """A handle on memory with a shape, strides and a dtype. Get one from `view`, `wrap` or `empty`."""

    def __dealloc__(self):
        if self.keeper != NULL:
            untrack(self)
        if self.dl.ndim > INLINE_RANK:
            PyMem_Free(self.dl.shape)
        if self.storage != NULL:
            release(self.storage, True)

    @property
    def shape(self):
        return as_tuple(self.dl.shape, self.dl.ndim)

    @property
    def strides(self):
        """In elements."""
        return as_tuple(self.dl.strides, self.dl.ndim)

    @property
    def ndim(self):
        return self.dl.ndim

    @property
    def size(self):
        return self.count

    @property
    def nbytes(self):
        return nbytes_of(self)

    @property
    def dtype(self):
        return self.element

    @property
    def device(self):
        return device_object(self.dl.device)

    @property
    def readonly(self):
        return self.flags & READ_ONLY != 0

    @property
    def data_ptr(self):
        """The address of the first element."""
        return address_of(self)

    def reshape(self, shape):
        """The same memory under another shape, in which one extent may be -1. Never copies."""
        cdef int axis
        cdef draft_t draft
        cdef layout_reach reach
        start_draft(&draft, shape, self.dl.device)
        for axis in range(draft.dl.ndim):
            if draft.shape[axis] == -1:
                if -1 in as_tuple(draft.shape + axis + 1, draft.dl.ndim - axis - 1):
                    raise LayoutError(f"shape {shape!r} has more than one unknown extent.")
                draft.shape[axis] = 1
                measure(&draft.dl, self.element, &reach)
                draft.shape[axis] = self.count // reach.size if reach.size else -1
        measure(&draft.dl, self.element, &reach)
        if reach.size != self.count:
            raise LayoutError(f"Cannot reshape {self.shape}, {self.count} elements, to shape {shape!r}.")
        if not is_c_order(self):
            draft.dl.strides = draft.strides
            if not layout_reshape(
                self.dl.ndim, self.dl.shape, self.dl.strides, draft.dl.ndim, draft.shape, draft.strides
            ):
                raise CopyRequiredError(
                    f"Shape {self.shape} with strides {self.strides} cannot be seen as {shape!r}. "
                    "Call copy() first."
                )
        draft.dl.data, draft.dl.byte_offset = self.dl.data, self.dl.byte_offset
        return derive(self, &draft.dl, self.element)

    def bitcast(self, dtype):
        """The same bits as another dtype of equal width. Never copies."""
        cdef DType element = as_dtype(dtype)
        if element.width != self.element.width:
            raise DTypeError(
                f"Cannot bitcast {self.element} ({self.element.width} bits) to {element} "
                f"({element.width} bits): the widths must be equal."
            )
        return derive(self, &self.dl, element)

    def copy(self):
        """A writable copy on the same device, in C order and aligned to 64 bytes."""
        copied = copy_of(self, self.element, self.dl.device, None)
        record_copy("Tensor.copy was called", nbytes_of(self))
        return copied

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Export a DLPack capsule, as the array API standard specifies."""
        return dunder_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        return device_pair(self.dl.device)

    @property
    def __cuda_array_interface__(self):
        if self.dl.device.device_type not in (DL_CUDA, DL_CUDA_MANAGED):
            raise AttributeError(f"A tensor on {self.device} has no __cuda_array_interface__.")
        return backend_of(self.dl.device).array_interface(self)

    def __array__(self, dtype=None, copy=None):
        return numpy.array(to_ndarray(self), dtype=dtype, copy=copy)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        fill_buffer(self, buffer, flags)
        buffer.obj = self

    def __releasebuffer__(self, Py_buffer *buffer):
        free_buffer(buffer)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, _memo, /):
        return self.copy()

    def __reduce_ex__(self, protocol):
        return hooks.reduce_tensor(self, protocol)

    def __repr__(self):
        values = "..."
        if self.dl.device.device_type == DL_CPU and self.pending is None:
            shown = first_values(self, min(self.count, VALUES_IN_REPR))
            values = f"[{', '.join(shown + ['...'] * (self.count > VALUES_IN_REPR))}]"
        readonly = ", readonly=True" if self.flags & READ_ONLY else ""
        details = f"shape={self.shape}, dtype={self.element}, device={self.device}{readonly}"
        return f"bridge.Tensor({values}, {details})"


seal(Tensor)
allow_tracking(Tensor, traverse_tensor)


cdef tuple as_tuple(const int64_t *values, int count):
    cdef int position
    return tuple([values[position] for position in range(count)])


cdef int raise_layout_fault(layout_fault fault, const DLTensor *dl, int axis) except -1:
    shape = as_tuple(dl.shape, dl.ndim)
    if fault == LAYOUT_NEGATIVE_EXTENT:
        raise LayoutError(f"shape {shape} has a negative extent on axis {axis}.")
    if fault == LAYOUT_SIZE_OVERFLOW or dl.strides == NULL:
        raise LayoutError(f"The size of shape {shape} overflows the limit of 2**60 bytes.")
    raise LayoutError(
        f"strides {as_tuple(dl.strides, dl.ndim)} overflow the limit of 2**60 bytes under shape {shape}."
    )


cdef inline int check_layout(const DLTensor *dl, DType element, layout_reach *reach) except -1:
    if not 0 <= dl.ndim <= MAX_RANK:
        raise LayoutError(f"ndim is {dl.ndim}, and the rank must be from 0 to {<int>MAX_RANK}.")
    if dl.shape == NULL and dl.ndim > 0:
        raise LayoutError(f"shape is null, though ndim is {dl.ndim}.")
    cdef layout_fault fault = layout_measure(dl.ndim, dl.shape, dl.strides, element.width, reach)
    if fault != LAYOUT_OK:
        raise_layout_fault(fault, dl, reach.axis)
    return 0


cdef int measure(const DLTensor *dl, DType element, layout_reach *reach) except -1:
    return check_layout(dl, element, reach)


cdef inline int check_addresses(const DLTensor *dl, const layout_reach *reach) except -1:
    cdef uintptr_t start = <uintptr_t>dl.data
    if start == 0:
        raise LayoutError(f"data is null, though shape {as_tuple(dl.shape, dl.ndim)} is not empty.")
    if dl.byte_offset > UINTPTR_MAX - start:
        raise LayoutError(f"byte_offset {dl.byte_offset} overflows the address space from data {start:#x}.")
    start += dl.byte_offset
    if <uint64_t>reach.before >= start or <uint64_t>reach.after > UINTPTR_MAX - start:
        raise LayoutError(f"shape and strides reach outside the address space from data {start:#x}.")
    return 0


cdef int check_description(const DLTensor *dl, DType element) except -1:
    """The checks of `describe`, for host memory that is handed on without a Tensor."""
    cdef layout_reach reach
    check_layout(dl, element, &reach)
    return 0 if reach.size == 0 else check_addresses(dl, &reach)


cdef Tensor describe(const DLTensor *dl, DType element, uint32_t flags):
    """A checked copy of `dl`, whose own dtype field is ignored. The caller attaches the storage."""
    cdef int axis
    cdef layout_reach reach
    cdef int ndim = dl.ndim
    check_layout(dl, element, &reach)
    if reach.size != 0 and not flags & PENDING:
        check_addresses(dl, &reach)

    cdef Tensor tensor = Tensor.__new__(Tensor)
    cdef int64_t *dims = tensor.inline_dims
    if ndim > INLINE_RANK:
        dims = <int64_t *>PyMem_Malloc(2 * ndim * sizeof(int64_t))
        if dims == NULL:
            raise MemoryError
    tensor.dl = dl[0]
    tensor.dl.dtype = element.dl
    tensor.dl.shape, tensor.dl.strides = dims, dims + ndim
    for axis in range(ndim):
        dims[axis] = dl.shape[axis]
        if dl.strides != NULL:
            dims[ndim + axis] = dl.strides[axis]
    if dl.strides == NULL:
        layout_fill_c_order(ndim, dims, dims + ndim)
    tensor.element = element
    tensor.count = reach.size
    tensor.flags = flags

    if dl.device.device_type == DL_CPU:
        tensor.dl.device.device_id = 0
    else:
        check_device(dl.device)
    # Several consumers ignore or refuse byte_offset.
    if dl.byte_offset != 0 and has_addresses(dl.device):
        tensor.dl.data = <void *>address_of(tensor)
        tensor.dl.byte_offset = 0
    return tensor


cdef Tensor derive(Tensor base, const DLTensor *dl, DType element):
    """Another description of `base`'s memory."""
    cdef Tensor tensor = describe(dl, element, base.flags)
    if base.pending is not None:
        if base.pending.file_range is None:
            raise CopyRequiredError(f"Cannot make a view, since {base.pending.reason}. Call copy() first.")
        tensor.pending = base.pending
        return tensor
    tensor.storage = storage_retain(base.storage)
    if base.keeper != NULL:
        track_derived(tensor, base)
    tensor.producer_stream = base.producer_stream
    return tensor


cdef int read_integers(values, int64_t *out, str field) except -1:
    cdef Py_ssize_t position
    if type(values) is not tuple:
        if PyIndex_Check(values) and not getattr(values, "ndim", 0):
            values = (values,)
        elif not hasattr(values, "__len__") or isinstance(values, (str, bytes, set, dict)):
            raise TypeError(f"{field} must be a sequence of integers, not {type(values).__name__}.")
    cdef Py_ssize_t count = len(values)
    if count > MAX_RANK:
        raise LayoutError(f"{field} has {count} entries, and the rank can be at most {<int>MAX_RANK}.")
    for position in range(count):
        value = values[position]
        try:
            out[position] = value if type(value) is int else index(value)
        except OverflowError:
            raise LayoutError(f"{field}[{position}] overflows 64 bits.") from None
        except TypeError:
            raise TypeError(f"{field}[{position}] must be an integer, not {type(value).__name__}.") from None
    return count


cdef int start_draft(draft_t *draft, shape, DLDevice device) except -1:
    """C order, at no address yet."""
    draft.dl.ndim = read_integers(shape, draft.shape, "shape")
    draft.dl.shape = draft.shape
    draft.dl.strides = NULL
    draft.dl.data = NULL
    draft.dl.byte_offset = 0
    draft.dl.device = device
    return 0


cdef int set_strides(draft_t *draft, strides) except -1:
    cdef int count = read_integers(strides, draft.strides, "strides")
    if count != draft.dl.ndim:
        raise LayoutError(f"strides has {count} entries, but shape has {draft.dl.ndim}.")
    draft.dl.strides = draft.strides
    return 0


cpdef Tensor pending_copy(element, shape, str reason, make, device="cpu"):
    """Stands for values that can only be had by calling `make`, which copies them into a new Tensor."""
    cdef draft_t draft
    start_draft(&draft, shape, as_device(device))
    cdef Tensor tensor = describe(&draft.dl, as_dtype(element), PENDING)
    tensor.pending = Pending.__new__(Pending)
    tensor.pending.reason, tensor.pending.make = reason, make
    return tensor


def in_c_order(Tensor tensor not None, /):
    return is_c_order(tensor)


def made_read_only(Tensor tensor not None, /):
    """For a tensor that has just been read, whose library holds it constant but exports it as writable."""
    if not tensor.flags & (PENDING | SNAPSHOT):
        tensor.flags |= READ_ONLY
    return tensor


cpdef Tensor also_holding(Tensor tensor, owner):
    """`tensor`, in a new storage that keeps `owner` alive as well."""
    cdef Tensor holder = describe(&tensor.dl, tensor.element, tensor.flags)
    holder.storage = hold((tensor, owner))
    holder.producer_stream = tensor.producer_stream
    return holder
