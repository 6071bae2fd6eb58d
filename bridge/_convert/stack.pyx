"""`stack`: many tensors, or a table's columns, as one tensor."""
from libc.stdint cimport int64_t

from bridge._ingest.dispatch cimport ingest
from bridge.core.abi cimport DL_CPU
from bridge.core.allocate cimport allocate
from bridge.core.backend cimport backend_of
from bridge.core.batch cimport Copy, new_copy, run_copies
from bridge.core.casts cimport cast_with_numpy, check_cast, check_lanes, is_cast, unpacked
from bridge.core.copies cimport copy_of, ndarray_of, reported_on
from bridge.core.device cimport host, host_can_read
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.engine cimport has_cast, stack_sources
from bridge.core.host cimport to_ndarray
from bridge.core.parts cimport place_for, sliced
from bridge.core.tensor cimport Tensor, draft_t, nbytes_of, start_draft
from bridge.core.tracking cimport record_copy

from collections.abc import Mapping
from operator import index

from bridge._ingest.tables import columns_of
from bridge.core.errors import BridgeError, DeviceError, DTypeError, LayoutError


cdef class Parts:
    """The tensors to be stacked, each with the name that an error gives it."""

    cdef list keys  # None for a sequence.
    cdef list tensors

    cdef str name(self, Py_ssize_t position):
        return f"tensors[{position if self.keys is None else self.keys[position]!r}]"

    cdef object blaming(self, Py_ssize_t position, error):
        return type(error)(f"Cannot stack {self.name(position)}: {error}")


cdef Parts read_parts(given):
    cdef Parts parts = Parts.__new__(Parts)
    cdef Tensor tensor
    if type(given) is not list and type(given) is not tuple:
        named = columns_of(given)
        if named is None and isinstance(given, Mapping):
            named = given
        if named is not None:
            parts.keys, given = list(named), named.values()
        elif not hasattr(given, "__iter__"):
            raise TypeError(f"stack takes a sequence of tensors or a table, not {type(given).__name__}.")
    parts.tensors = []
    for item in given:
        try:
            tensor = ingest(item)
            if not host_can_read(tensor.dl.device):
                raise DeviceError(f"It is on {tensor.device}. Move it, or use its framework's stack.")
        except (BridgeError, TypeError) as error:
            if not isinstance(error, BridgeError) and type(error) is not TypeError:
                raise
            raise parts.blaming(len(parts.tensors), error) from error.__cause__
        if tensor.dl.device.device_type != DL_CPU:
            backend_of(tensor.dl.device).wait_on_host(tensor)
            tensor = reported_on(tensor, host())
        parts.tensors.append(tensor)
    if not parts.tensors:
        raise LayoutError("stack needs at least one tensor.")
    return parts


cdef DType choose_dtype(Parts parts, dtype):
    cdef Tensor tensor
    cdef DType first = (<Tensor>parts.tensors[0]).element
    cdef DType wanted = first if dtype is None else as_dtype(dtype)
    for position, tensor in enumerate(parts.tensors):
        if tensor.element is wanted:
            continue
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
    shape = parts.tensors[0].shape
    for position, tensor in enumerate(parts.tensors):
        if tensor.shape != shape:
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


cdef list pieces_in_memory(Tensor tensor, position, list copies):
    """Memory or pending ndarrays that make up the tensor along its first axis, once `copies` have run."""
    cdef Copy copy
    if tensor.pending is None or tensor.pending.array is not None:
        return [tensor]
    if tensor.pending.pieces is not None:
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


cdef int fill(Tensor result, Parts parts, int axis) except -1:
    cdef Tensor tensor
    cdef DType wanted = result.element
    cdef int64_t nbytes = nbytes_of(result) // len(parts.tensors)
    cdef list copies = []
    if result.count == 0:
        return 0
    if axis == 0 and any([tensor.pending is not None for tensor in parts.tensors]):
        for position, tensor in enumerate(parts.tensors):
            copies.append(Copy(tensor, place_for(tensor, wanted, result, position * nbytes), label=position))
        return run_blaming(parts, copies)

    columns = [pieces_in_memory(tensor, position, copies) for position, tensor in enumerate(parts.tensors)]
    run_blaming(parts, copies)
    by_engine = [
        not is_cast(tensor.element, wanted) or has_cast(tensor.element, wanted, False)
        for tensor in parts.tensors
    ]
    cdef char *place = <char *>result.dl.data
    cdef bint fits = True
    for pieces in aligned_pieces(columns):
        sources = [piece if taken else None for piece, taken in zip(pieces, by_engine)]
        fits &= stack_sources(sources, axis, wanted, place)
        place += (wanted.width >> 3) * len(pieces) * (<Tensor>pieces[0]).count
    for position in range(len(columns)):
        # The engine only says that a value does not fit. NumPy goes on to find it.
        if not by_engine[position] or not fits:
            try:
                stack_with_numpy(result, columns[position], axis, position)
            except DTypeError as error:
                raise parts.blaming(position, error) from None
    return 0


def stack(tensors, /, *, axis=0, dtype=None):
    """Copy tensors of one shape into a new tensor that has one more axis.

    Parameters
    ----------
    tensors
        An iterable of tensors in host memory, from any frameworks. A table gives its columns, and a
        mapping its values.
    axis
        The place of the new axis in the result. For a table, 1 keeps each row a row.
    dtype
        The type to cast every tensor to. It is needed if their dtypes differ.

    Returns
    -------
    Tensor
        It is on the CPU, writable, in C order and aligned to 64 bytes, so every framework can share it.

    Raises
    ------
    LayoutError
        If there are no tensors, their shapes differ, or `axis` is out of range.
    DTypeError
        If their dtypes differ and none is given, the cast is refused, or an integer does not fit.
    DeviceError
        If the host cannot read one of them.
    TypeError
        If one of them is not a tensor.
    """
    cdef Tensor tensor
    cdef draft_t draft
    cdef Parts parts = read_parts(tensors)
    cdef DType wanted = choose_dtype(parts, dtype)
    cdef DType working = wanted
    # Elements that fill whole bytes, and are not cast, are stacked as they are.
    if wanted.width % 8 or any([tensor.element != wanted for tensor in parts.tensors]):
        working = unpacked(wanted)
        parts.tensors = [
            tensor if unpacked(tensor.element) is tensor.element
            else copy_of(tensor, unpacked(tensor.element), host(), None)
            for tensor in parts.tensors
        ]
    shape = common_shape(parts)
    axis = index(axis)
    if not -len(shape) - 1 <= axis <= len(shape):
        raise LayoutError(
            f"axis is {axis}, and must be from {-len(shape) - 1} to {len(shape)} for shape {shape}."
        )
    axis %= len(shape) + 1
    shape = (*shape[:axis], len(parts.tensors), *shape[axis:])
    check_lanes(shape, working, wanted)
    start_draft(&draft, shape, host())
    cdef Tensor result = allocate(&draft.dl, working, False)
    fill(result, parts, axis)
    if working is not wanted:
        result = copy_of(result, wanted, host(), None)
    record_copy("stack was called", nbytes_of(result))
    return result


stack.__module__ = "bridge"
