"""Parts of a tensor, which may be pending: by an index, or one after another for streaming."""
from bridge.core.abi cimport DL_CPU
from bridge.core.allocate cimport allocate
from bridge.core.batch cimport Copy, checked_in_parts, run_copies
from bridge.core.casts cimport unpacked
from bridge.core.copies cimport copy_of, draft_as
from bridge.core.dtype cimport DType, as_dtype
from bridge.core.pending cimport FileRange, file_range_of, in_file, pending_chunks, pending_ndarray
from bridge.core.tensor cimport (
    PENDING, derive, describe, draft_t, is_c_order, nbytes_of, pending_copy, start_draft,
)

from functools import partial
from itertools import product
from operator import index as as_integer

from bridge.core.errors import LayoutError

cdef enum:
    GROUP = 8  # So many elements of any width fill whole bytes.


cdef list read_index(index, tuple shape):
    """A range or an integer from 0 for each axis, and None for each new one."""
    given = list(index) if isinstance(index, tuple) else [index]
    ellipses = [position for position, item in enumerate(given) if item is Ellipsis]
    named = len([item for item in given if item is not None]) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("An index can have only one ellipsis.")
    if named > len(shape):
        raise IndexError(f"The index names {named} axes, but shape {shape} has {len(shape)}.")
    rest = ellipses[0] if ellipses else len(given)
    given[rest:rest + 1] = [slice(None)] * (len(shape) - named)
    items, axis = [], 0
    for item in given:
        if isinstance(item, slice):
            item = range(shape[axis])[item]
        elif item is not None:
            if isinstance(item, bool) or not hasattr(item, "__index__") or getattr(item, "ndim", 0):
                raise IndexError(f"An index takes integers, slices, ... and None, not {type(item).__name__}.")
            item = as_integer(item)
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(f"Index {item} is out of range for axis {axis} of shape {shape}.")
            item %= shape[axis]
        axis += item is not None
        items.append(item)
    return items


cdef tuple as_index(list items):
    index = []
    for item in items:
        if type(item) is range:
            item = slice(item.start, item.stop if item.stop >= 0 else None, item.step) if item else slice(0)
        index.append(item)
    return (*index, ...)


cdef Tensor moved(Tensor tensor, draft_t *draft, int64_t nbytes, bint checked):
    """The draft, so many bytes on from a tensor in memory or in a file."""
    cdef FileRange stored = file_range_of(tensor)
    if stored is None:
        draft.dl.data, draft.dl.byte_offset = <char *>tensor.dl.data + nbytes, tensor.dl.byte_offset
        return derive(tensor, &draft.dl, tensor.element)
    part = describe(&draft.dl, tensor.element, PENDING)
    return in_file(part, stored, stored.offset + nbytes, stored.swapped, stored.checksum if checked else None)


def _cut_from_copy(Tensor tensor, index):
    cdef DType element = tensor.element
    whole = copy_of(tensor, unpacked(element) if element.width % 8 else element, tensor.dl.device, None)
    return copy_of(sliced(whole, index), element, tensor.dl.device, None)


cdef Tensor sliced_chunks(Tensor tensor, list items, tuple shape):
    cdef Tensor chunk
    cdef int64_t start = 0, end
    rows, kept = items[0], []
    for chunk in tensor.pending.pieces:
        end = start + chunk.dl.shape[0]
        if type(rows) is range:
            rising = rows if rows.step > 0 else rows[::-1]
            before, until = [len(range(rising.start, row, rising.step)) for row in (start, end)]
            inside = rising[before:until]
            if inside:
                own = range(inside.start - start, inside.stop - start, inside.step)
                kept.append(sliced(chunk, as_index([own if rows.step > 0 else own[::-1], *items[1:]])))
        elif start <= rows < end:
            return sliced(chunk, as_index([rows - start, *items[1:]]))
        start = end
    return pending_chunks(kept if rows.step > 0 else kept[::-1], shape, tensor.element, tensor.pending.reason)


cpdef Tensor sliced(Tensor tensor, index):
    """NumPy's basic indexing. Nothing is read or made until the result is copied."""
    cdef draft_t draft
    cdef int axis = 0, new_axis = 0
    cdef int64_t first = 0
    items = read_index(index, tensor.shape)
    shape = tuple([1 if item is None else len(item) for item in items if type(item) is not int])
    start_draft(&draft, shape, tensor.dl.device)
    draft.dl.strides = draft.strides
    for item in items:
        if item is None:
            draft.strides[new_axis] = 1
        elif type(item) is int:
            first += <int64_t>item * tensor.dl.strides[axis]
        else:
            draft.strides[new_axis] = tensor.dl.strides[axis] * <int64_t>(item.step if len(item) > 1 else 1)
            first += <int64_t>(item.start if item else 0) * tensor.dl.strides[axis]
        axis += item is not None
        new_axis += type(item) is not int
    if 0 in shape:
        first = 0

    if tensor.pending is None or tensor.pending.file_range is not None:
        if first * tensor.element.width % 8 == 0:
            is_whole = describe(&draft.dl, tensor.element, PENDING).count == tensor.count
            return moved(tensor, &draft, first * tensor.element.width // 8, is_whole)
    elif tensor.pending.array is not None:
        return pending_ndarray(tensor.pending.array[as_index(items)], tensor.element, tensor.pending.reason)
    elif tensor.pending.pieces is not None and items[0] is not None:
        return sliced_chunks(tensor, items, shape)
    reason = "it starts within a byte" if tensor.pending is None else tensor.pending.reason
    make = partial(_cut_from_copy, tensor, as_index(items))
    return pending_copy(tensor.element, shape, reason, make, tensor.device)


def _runs_of(Tensor source, int64_t most):
    cdef draft_t draft
    cdef int64_t first = 0
    while first < source.count:
        start_draft(&draft, (min(most, source.count - first),), source.dl.device)
        yield moved(source, &draft, first * source.element.width // 8, True)
        first += most


def _boxes_of(Tensor source, int64_t most):
    shape = source.shape
    cdef int axis = 0
    cdef int64_t below = source.count // shape[0]
    while below > most:
        axis += 1
        below //= shape[axis]
    for outer in product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], most // below):
            yield sliced(source, (*outer, slice(start, start + most // below)))


def _boxes_between(Tensor source, int64_t first, int64_t end):
    cdef int64_t below = source.count // source.dl.shape[0]
    row, skipped = divmod(first, below)
    last, rest = divmod(end, below)
    if skipped:
        yield from _boxes_between(sliced(source, row), skipped, rest if row == last else below)
        row += 1
    if row < last:
        yield sliced(source, slice(row, last))
    if row <= last and rest:
        yield from _boxes_between(sliced(source, last), 0, rest)


def _gather(Tensor source, int64_t first, int64_t end):
    cdef draft_t draft
    start_draft(&draft, (end - first,), source.dl.device)
    result, copies, done = allocate(&draft.dl, source.element, False), [], 0
    for box in _boxes_between(source, first, end):
        copies.append(Copy(box, place_for(box, source.element, result, done)))
        done += box.nbytes
    run_copies(copies)
    return result


def _gathered_runs_of(Tensor source, int64_t most):
    """For a strided source whose rows need not end on a whole byte, once they are packed."""
    for first in range(0, source.count, most):
        end = min(first + most, source.count)
        yield pending_copy(source.element, end - first, "it is strided", partial(_gather, source, first, end))


def _parts_of(Tensor source, int64_t most_bytes, DType wanted):
    cdef DType element = source.element
    cdef int64_t width = max(element.width, wanted.width * element.dl.lanes // wanted.dl.lanes)
    cdef int64_t most = max(1, min(most_bytes, 1LL << 59) * 8 // width)
    cdef bint has_bits = element.width % 8 or wanted.width % 8 or wanted.dl.lanes > element.dl.lanes
    if source.count == 0:
        return
    if source.count <= most:
        yield source
        return
    if source.pending is not None:
        if source.pending.pieces is not None and not (
            has_bits and any([piece.size % GROUP for piece in source.pending.pieces[:-1]])
        ):
            for piece in source.pending.pieces:
                yield from _parts_of(piece, most_bytes, wanted)
            return
        if source.pending.file_range is not None:
            source = checked_in_parts(source)
        elif source.pending.array is None:
            source = copy_of(source, element, source.dl.device, None)
    if has_bits:
        most = max(<int64_t>GROUP, most - most % GROUP)
    if is_c_order(source) and (source.pending is None or source.pending.array is None):
        yield from _runs_of(source, most)
    elif not has_bits:
        yield from _boxes_of(source, most)
    elif element.width % 8 or source.dl.device.device_type != DL_CPU:
        yield from _runs_of(copy_of(source, element, source.dl.device, None), most)
    else:
        yield from _gathered_runs_of(source, most)


cpdef object parts_of(Tensor source, int64_t most_bytes, dtype=None):
    """Tensors whose values, each in C order, are the source's in a row.

    Each is at most `most_bytes`, as it is and as `dtype`, if that holds eight elements. Each starts on a
    whole byte. A checksum is verified as the parts are copied, which must be in order. A source that can
    only be made whole is made when the first part is asked for. So is a copy in C order of packed values.
    """
    return _parts_of(source, most_bytes, source.element if dtype is None else as_dtype(dtype))


cpdef Tensor place_for(Tensor part, dtype, Tensor buffer, int64_t offset=0):
    """Room in C order for the part's values as `dtype`, from so many bytes into a buffer."""
    cdef draft_t draft
    cdef DType wanted = as_dtype(dtype)
    if buffer.pending is not None or not is_c_order(buffer):
        raise LayoutError("A buffer must be memory in C order.")
    draft_as(&draft, part, wanted)
    draft.dl.device, draft.dl.byte_offset = buffer.dl.device, 0
    draft.dl.data = <char *>buffer.dl.data + offset
    cdef Tensor place = derive(buffer, &draft.dl, wanted)
    if not 0 <= offset <= nbytes_of(buffer) - nbytes_of(place):
        raise LayoutError(
            f"{nbytes_of(place)} bytes at offset {offset} do not fit a buffer of {nbytes_of(buffer)}."
        )
    return place
