"""`stack`: many tensors, or a table's columns, as one tensor."""
cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcmp

from bridge._ingest.dispatch cimport ingest
from bridge.core.abi cimport DL_CPU, DL_CUDA, DLDevice, DLTensor
from bridge.core.allocate cimport allocate
from bridge.core.backend cimport backend_of
from bridge.core.batch cimport Copy, new_copy, run_copies
from bridge.core.casts cimport cast_with_numpy, check_cast, check_lanes, is_cast, unpacked
from bridge.core.copies cimport check_movable, copy_of, ndarray_of
from bridge.core.device cimport host
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.engine cimport has_cast, stack_sources
from bridge.core.host cimport to_ndarray
from bridge.core.parts cimport place_for, sliced
from bridge.core.tensor cimport Tensor, derive, draft_t, nbytes_of, start_draft
from bridge.core.tracking cimport record_copy

from collections import deque
from collections.abc import Mapping
from operator import index

import numpy

from bridge._ingest.tables import column_names, table_reader
from bridge.core.errors import BridgeError, DTypeError, LayoutError

# These hold all their items at once. Any other iterable may refill one buffer for each.
cdef tuple COLLECTIONS = (list, tuple, dict, type({}.values()), deque, numpy.ndarray)


@cython.final
cdef class Parts:
    """The tensors to be stacked, each with the name that an error gives it."""

    cdef object table  # None if they are not its columns.
    cdef list keys  # None for a sequence, and for a table until they are needed.
    cdef list tensors

    cdef object key(self, Py_ssize_t position):
        if self.keys is None and self.table is not None:
            self.keys = column_names(self.table)
        return position if self.keys is None else self.keys[position]

    cdef str name(self, Py_ssize_t position):
        return f"tensors[{self.key(position)!r}]"

    cdef object blaming(self, Py_ssize_t position, error):
        return type(error)(f"Cannot stack {self.name(position)}: {error}")

    cdef Tensor read(self, item, Py_ssize_t position):
        cdef Tensor tensor
        try:
            tensor = ingest(item)
            check_movable(tensor.dl.device)
        except (BridgeError, TypeError) as error:
            if not isinstance(error, BridgeError) and type(error) is not TypeError:
                raise
            raise self.blaming(position, error) from error.__cause__
        return tensor


cdef Parts read_table(table, list columns):
    """`columns` has those that have been read already, and None for the others."""
    cdef Py_ssize_t position
    cdef Parts parts = Parts.__new__(Parts)
    parts.table = table
    parts.tensors = [None] * len(column_names(table)) if columns is None else columns
    for position in range(len(parts.tensors)):
        if parts.tensors[position] is None:
            parts.tensors[position] = parts.read(table[parts.key(position)], position)
    return parts


cdef Parts read_parts(given):
    cdef Parts parts = Parts.__new__(Parts)
    cdef Tensor tensor
    cdef bint may_refill = not isinstance(given, COLLECTIONS)
    if type(given) is not list and type(given) is not tuple:
        if isinstance(given, Mapping):
            parts.keys, given = list(given), given.values()
        elif not hasattr(given, "__iter__"):
            raise TypeError(f"stack takes a sequence of tensors or a table, not {type(given).__name__}.")
    parts.tensors = []
    for item in given:
        tensor = parts.read(item, len(parts.tensors))
        # The entries of an open file stay as they are.
        if may_refill and (parts.keys is None or tensor.pending is None or tensor.pending.file_range is None):
            tensor = copy_of(tensor, tensor.element, home_of(tensor), None)
        parts.tensors.append(tensor)
    return parts


cdef inline DLDevice home_of(Tensor tensor) noexcept:
    """Pinned and managed memory is stacked on the host."""
    return tensor.dl.device if tensor.dl.device.device_type == DL_CUDA else host()


cdef DType choose_dtype(Parts parts, dtype):
    cdef Tensor tensor
    cdef DType first = (<Tensor>parts.tensors[0]).element
    cdef DType wanted = first if dtype is None else as_dtype(dtype), checked = None
    for position, tensor in enumerate(parts.tensors):
        if tensor.element is wanted or tensor.element is checked:
            continue
        checked = tensor.element
        if dtype is None and tensor.element != first:
            raise DTypeError(
                f"Cannot stack {parts.name(position)}, which is {tensor.element}, with {parts.name(0)}, "
                f"which is {first}. Pass dtype= to cast them all to one type."
            )
        try:
            check_cast(tensor.element, wanted)
        except DTypeError as error:
            raise parts.blaming(position, error) from None
    return wanted


cdef tuple common_shape(Parts parts):
    cdef Tensor tensor
    cdef Tensor first = parts.tensors[0]
    cdef int rank = first.dl.ndim
    shape = first.shape
    for position, tensor in enumerate(parts.tensors):
        if tensor.dl.ndim != rank or memcmp(tensor.dl.shape, first.dl.shape, rank * sizeof(int64_t)):
            raise LayoutError(
                f"Cannot stack {parts.name(position)}, of shape {tensor.shape}, with {parts.name(0)}, "
                f"of shape {shape}. Pad or crop them to one shape."
            )
    return shape


cdef int run_blaming(Parts parts, list copies) except -1:
    """Each copy's label is the position of its tensor."""
    try:
        return run_copies(copies)
    except DTypeError as error:
        for copy in copies:
            if copy.failed:
                raise parts.blaming(copy.label, error) from None
        raise


cdef inline bint is_readable(Tensor tensor) noexcept:
    """Whether the engine can stack it as it is."""
    if tensor.pending is None:
        return tensor.dl.device.device_type == DL_CPU
    return tensor.pending.array is not None


cdef list pieces_in_memory(Tensor tensor, position, list copies):
    """Memory or pending ndarrays that make up the tensor along its first axis, once `copies` have run."""
    cdef Copy copy
    if is_readable(tensor):
        return [tensor]
    if tensor.pending is not None and tensor.pending.pieces is not None:
        chunks = tensor.pending.pieces
        return [piece for chunk in chunks for piece in pieces_in_memory(chunk, position, copies)]
    copy = new_copy(tensor, tensor.element, host(), None)
    copy.label = position
    copies.append(copy)
    return [copy.destination]


cdef list aligned_pieces(list columns):
    """Cuts each tensor's pieces wherever another's end. Gives, for each stretch, one piece of each."""
    if all([len(pieces) == 1 for pieces in columns]):
        return [[pieces[0] for pieces in columns]]
    waiting = [[piece for piece in reversed(pieces) if piece.size] for pieces in columns]
    stretches = []
    while waiting[0]:
        rows = min([(<Tensor>pieces[-1]).dl.shape[0] for pieces in waiting])
        stretch = []
        for pieces in waiting:
            piece = pieces.pop()
            if (<Tensor>piece).dl.shape[0] > rows:
                pieces.append(sliced(piece, slice(rows, None)))
                piece = sliced(piece, slice(rows))
            stretch.append(piece)
        stretches.append(stretch)
    return stretches


cdef int stack_with_numpy(Tensor result, list pieces, int axis, position) except -1:
    """Writes one of the tensors."""
    cdef Tensor piece
    place = to_ndarray(result)[(slice(None),) * axis + (position, ...)]
    for piece in pieces:
        array = ndarray_of(piece)
        part = place if len(pieces) == 1 else place[:len(array)]
        cast_with_numpy(part, result.element, array, piece.element, False)
        if len(pieces) > 1:
            place = place[len(array):]
    return 0


cdef inline bint engine_takes(Tensor tensor, DType wanted) except -1:
    return not is_cast(tensor.element, wanted) or has_cast(tensor.element, wanted, False)


cdef int fill_on_host(Tensor result, Parts parts, int axis) except -1:
    cdef Tensor tensor
    cdef DType wanted = result.element
    cdef int64_t nbytes = nbytes_of(result) // len(parts.tensors)
    cdef list copies = [], columns = None, stretches = [parts.tensors], pieces
    if not all([is_readable(tensor) for tensor in parts.tensors]):
        if axis == 0:
            for position, tensor in enumerate(parts.tensors):
                row = place_for(tensor, wanted, result, position * nbytes)
                copies.append(Copy(tensor, row, label=position))
            return run_blaming(parts, copies)
        columns = [pieces_in_memory(tensor, at, copies) for at, tensor in enumerate(parts.tensors)]
        run_blaming(parts, copies)
        stretches = aligned_pieces(columns)

    cdef char *place = <char *>result.dl.data
    cdef bint fits = True
    cdef list sources
    for pieces in stretches:
        sources = [tensor if engine_takes(tensor, wanted) else None for tensor in pieces]
        fits &= stack_sources(sources, axis, wanted, place)
        place += (wanted.width >> 3) * len(pieces) * (<Tensor>pieces[0]).count
    for position, tensor in enumerate(parts.tensors):
        # The engine only says that a value does not fit. NumPy goes on to find it.
        if sources[position] is None or not fits:
            try:
                stack_with_numpy(result, [tensor] if columns is None else columns[position], axis, position)
            except DTypeError as error:
                raise parts.blaming(position, error) from None
    return 0


cdef inline bint is_recoded(DType element, DType wanted) noexcept:
    return element is not wanted and (element.dl.bits < 8 or wanted.dl.bits < 8)


cdef Tensor stack_parts(Parts parts, axis, dtype):
    cdef Tensor tensor
    cdef draft_t draft
    if not parts.tensors:
        raise LayoutError("stack needs at least one tensor.")
    cdef DType wanted = choose_dtype(parts, dtype)
    cdef DType working = wanted
    # Elements that fill whole bytes, and are not cast, are stacked as they are.
    if wanted.width % 8 or any([is_recoded(tensor.element, wanted) for tensor in parts.tensors]):
        working = unpacked(wanted)
        parts.tensors = [
            tensor if unpacked(tensor.element) is tensor.element
            else copy_of(tensor, unpacked(tensor.element), home_of(tensor), None)
            for tensor in parts.tensors
        ]
    shape = common_shape(parts)
    if not -len(shape) - 1 <= axis <= len(shape):
        raise LayoutError(
            f"axis is {axis}, and must be from {-len(shape) - 1} to {len(shape)} for shape {shape}."
        )
    axis %= len(shape) + 1
    shape = (*shape[:axis], len(parts.tensors), *shape[axis:])
    check_lanes(shape, working, wanted)
    cdef DLDevice device = host()
    for tensor in parts.tensors:
        if device.device_type == DL_CPU:
            device = home_of(tensor)
    start_draft(&draft, shape, device)
    cdef Tensor result = allocate(&draft.dl, working, False)
    if device.device_type != DL_CPU:
        backend_of(device).stack(result, parts.tensors, axis)
    elif result.count != 0:
        fill_on_host(result, parts, axis)
    return result if working is wanted else copy_of(result, wanted, device, None)


cdef Tensor stack_matrix(Tensor matrix, axis, dtype):
    """Its rows are a table's columns. None after an error, which must name its column."""
    cdef DLTensor turned = matrix.dl
    cdef int64_t[2] shape = [turned.shape[1], turned.shape[0]]
    cdef int64_t[2] strides = [turned.strides[1], turned.strides[0]]
    if not -2 <= axis <= 1:
        return None
    if axis % 2:
        turned.shape, turned.strides = shape, strides
        matrix = derive(matrix, &turned, matrix.element)
    try:
        return copy_of(matrix, matrix.element if dtype is None else as_dtype(dtype), host(), None)
    except BridgeError:
        return None


cdef Tensor stack_table(table, columns, axis, dtype):
    if type(columns) is Tensor:
        result = stack_matrix(columns, axis, dtype)
        if result is not None:
            return result
        columns = None
    return stack_parts(read_table(table, columns), axis, dtype)


def stack(tensors, /, *, axis=0, dtype=None):
    """Copy tensors of one shape into a new tensor that has one more axis.

    Parameters
    ----------
    tensors
        An iterable of tensors, from any frameworks. A table gives its columns, and a mapping its values.
    axis
        The place of the new axis in the result. For a table, 1 keeps each row a row.
    dtype
        The type to cast every tensor to. It is needed if their dtypes differ.

    Returns
    -------
    Tensor
        It is writable, in C order and aligned to 64 bytes, so every framework can share it. It is on the
        first GPU that holds one of the tensors, or else on the CPU.

    Raises
    ------
    LayoutError
        If there are no tensors, their shapes differ, or `axis` is out of range.
    DTypeError
        If their dtypes differ and none is given, the cast is refused, or an integer does not fit.
    DeviceError
        If one of them is on a device that bridge cannot copy from.
    TypeError
        If one of them is not a tensor.
    """
    cdef Tensor result
    axis = index(axis)
    read_columns = None if type(tensors) is list else table_reader(type(tensors))
    if read_columns is None:
        result = stack_parts(read_parts(tensors), axis, dtype)
    else:
        result = stack_table(tensors, read_columns(tensors), axis, dtype)
    record_copy("stack was called", nbytes_of(result))
    return result


stack.__module__ = "bridge"
