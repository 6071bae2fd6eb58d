"""Checks a header's entries, and says where each one lies."""
from bridge._files.access import Span, check_ranges
from bridge._files.entries import filling
from bridge._files.reporting import quoted
from bridge._files.safetensors.format import DTYPES
from bridge.core.errors import FormatError


cdef bint is_integers(values) except -1:
    if type(values) is not list:
        return False
    for value in <list>values:
        if type(value) is not int:
            return False
    return True


cdef tuple parse_entry(name, entry):
    """The dtype, the shape, and the start and end of the bytes."""
    try:
        stored, shape, offsets = entry["dtype"], entry["shape"], entry["data_offsets"]
        start, end = offsets
        element = (<dict>DTYPES).get(stored)
        valid = is_integers(shape) and is_integers(offsets) and 0 <= start <= end
    except (KeyError, TypeError, ValueError):
        valid = False
    if not valid:
        raise FormatError(
            f"tensor {quoted(name)}: Its entry needs a dtype, a shape of integers, and two data_offsets that "
            "rise from 0 or more."
        )
    if element is None:
        raise FormatError(f"tensor {quoted(name)}: The dtype {quoted(str(stored))} is unknown.")
    return element, tuple(shape), start, end


cdef int check_tiling(dict parsed, body, size) except -1:
    ranges = [(body + start, body + end, name) for name, (_, _, start, end) in parsed.items()]
    check_ranges(ranges, size)
    if spare := size - body - sum([end - start for start, end, _ in ranges]):
        raise FormatError(f"The file is corrupt: {spare} of its bytes belong to no tensor.")
    return 0


def entries_of(dict header not None, file, body):
    """The tensors' bytes start at `body`."""
    cdef dict entries = {}
    cdef bint is_in_order = True
    reached = 0
    for name, entry in header.items():
        _, _, start, end = entries[name] = parse_entry(name, entry)
        is_in_order, reached = is_in_order and start == reached, end
    if not is_in_order or body + reached != file.size:
        check_tiling(entries, body, file.size)
    new_tuple = tuple.__new__  # It spares each Span a call in Python.
    for name, (element, shape, start, end) in entries.items():
        try:
            entries[name] = filling(new_tuple(Span, (file, body + start, end - start, None)), element, shape)
        except FormatError as error:
            raise FormatError(f"tensor {quoted(name)}: {error}") from None
    return entries
