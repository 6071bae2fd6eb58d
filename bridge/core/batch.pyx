"""Batches of copies. Casting, packing, moving, loading and stacking are all a `Copy`."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from bridge.core.abi cimport DL_CPU, DLTensor, layout_reach
from bridge.core.allocate cimport allocate, allocate_for_file
from bridge.core.backend cimport Backend, backend_of
from bridge.core.casts cimport check_cast, check_copy_as, is_cast, unpacked
from bridge.core.copies cimport (
    allocate_like, check_movable, copy_of, draft_as, engine_fills, fill, refuse_values, retyped, same_storage,
    values_in,
)
from bridge.core.device cimport as_device, host, same_device
from bridge.core.dtype cimport as_dtype
from bridge.core.engine cimport Jobs
from bridge.core.parts cimport parts_of, place_for
from bridge.core.pending cimport Checksum, FileRange, file_range_of, in_file
from bridge.core.tensor cimport (
    PENDING, READ_ONLY, derive, describe, draft_t, is_c_order, measure, nbytes_of, start_draft,
)

from bridge.core.errors import FormatError, LayoutError
from bridge.core.threads import thread_limit

cdef enum:
    PART_BYTES = 4 << 20  # What is read at a time where the engine cannot do all the work.
    THREADED_CHECKSUM_BYTES = 1 << 20
    MOST_CHECKSUM_THREADS = 4


@cython.final
cdef class Copy:
    """The source's values, to be written to the destination in its dtype. `run_copies` does it.

    The source is memory on any device, or pending. The destination is memory in C order, with as many
    values in any shape.
    """

    def __init__(
        self, Tensor source not None, Tensor destination not None, stream=None, keep_finite=False, label=None
    ):
        if destination.flags & (PENDING | READ_ONLY):
            raise LayoutError("The destination of a copy must be writable memory.")
        if destination.dl.device.device_type == DL_CPU and not is_c_order(destination):
            raise LayoutError("The destination of a copy must be in C order.")
        if values_in(source) != values_in(destination):
            raise LayoutError(f"Cannot copy shape {source.shape} into shape {destination.shape}.")
        if is_cast(source.element, destination.element):
            check_cast(source.element, destination.element)
        self.source, self.destination, self.stream = source, destination, stream
        self.keep_finite, self.label = keep_finite, label


cdef int run_on_devices(list copies) except -1:
    cdef Copy copy
    cdef Backend backend
    cdef dict batches = {}
    for copy in copies:
        device = copy.destination.dl.device
        backend = backend_of(copy.source.dl.device if device.device_type == DL_CPU else device)
        batches.setdefault(backend, []).append(copy)
    for backend, batch in batches.items():
        backend.run(batch)
    return 0


cdef Copy new_copy(Tensor source, DType wanted, DLDevice device, stream, bint one_of_many=False):
    """A copy into new, aligned memory. Where making a pending source is all it takes, it is done already."""
    cdef draft_t draft
    cdef Copy copy = Copy.__new__(Copy)
    check_copy_as(source, wanted)
    copy.stream = stream
    if source.pending is not None and source.pending.make is not None:
        is_as_made = same_storage(source.element, wanted) and not is_cast(source.element, wanted)
        if is_as_made and same_device(source.dl.device, device):
            source = source.pending.make()
            if same_device(source.dl.device, device):
                copy.source = copy.destination = retyped(source, wanted)
                return copy
        elif source.dl.device.device_type != DL_CPU:
            source = source.pending.make()
    if source.dl.device.device_type != DL_CPU or device.device_type != DL_CPU:
        check_movable(source.dl.device)
        check_movable(device)
    draft_as(&draft, source, wanted)
    draft.dl.device = device
    copy.source = source
    if one_of_many and device.device_type == DL_CPU and file_range_of(source) is not None:
        copy.destination = allocate_for_file(&draft.dl, wanted)
    else:
        copy.destination = allocate(&draft.dl, wanted, False)
    return copy


def plan_copy(Tensor source not None, dtype, device, stream=None, keep_finite=False, label=None):
    """A `Copy` whose destination is new, aligned memory of `dtype` on `device`."""
    cdef Copy copy = new_copy(source, as_dtype(dtype), as_device(device), stream, True)
    copy.keep_finite, copy.label = keep_finite, label
    return copy


cdef Tensor bytes_in_file(FileRange stored, int64_t start, int64_t end, Checksum checksum):
    cdef draft_t draft
    start_draft(&draft, (end - start,), host())
    return in_file(describe(&draft.dl, as_dtype("uint8"), PENDING), stored, start, False, checksum)


cdef Tensor checked_in_parts(Tensor source):
    """A file range, ready to be read once, whole or part by part in C order.

    If those bytes would not pass as they are in the file, its checksum is verified now.
    """
    cdef layout_reach reach
    cdef FileRange stored = file_range_of(source)
    cdef Checksum checksum = stored.checksum
    if checksum is None:
        return source
    measure(&source.dl, source.element, &reach)
    if reach.before + reach.after < checksum.end - checksum.start:
        return source  # It is a part already.
    if stored.swapped or not is_c_order(source):
        buffer = None
        for part in parts_of(bytes_in_file(stored, checksum.start, checksum.end, checksum), PART_BYTES):
            buffer = allocate_like(part, part.dtype) if buffer is None else buffer
            run_copies([Copy(part, place_for(part, part.dtype, buffer))])
        checksum = None
    else:
        checksum = checksum.restarted()
    copy = describe(&source.dl, source.element, PENDING)
    return in_file(copy, stored, stored.offset, stored.swapped, checksum)


cdef int add_to_checksum(FileRange stored, Tensor read) except -1:
    """`read` is in C order, and has the bytes from the range's offset on."""
    cdef draft_t draft
    cdef Checksum checksum = stored.checksum
    if stored.offset < checksum.position:  # They are being read again, to explain an error.
        return 0
    if stored.offset > checksum.position:
        raise RuntimeError(f"{stored.title()}: Its parts must be read in order.")
    start_draft(&draft, (nbytes_of(read),), host())
    draft.dl.data = read.dl.data
    data = memoryview(derive(read, &draft.dl, as_dtype("uint8"))).toreadonly()
    for start in range(0, len(data), 16 * PART_BYTES):
        checksum.value = checksum.update(data[start:start + 16 * PART_BYTES], checksum.value)
        PyErr_CheckSignals()
    checksum.position += len(data)
    if checksum.position == checksum.end and checksum.value != checksum.expected:
        raise FormatError(f"{stored.title()}: Its bytes do not match their checksum, so the file is corrupt.")
    return 0


def verify(list reads):
    cdef Copy copy
    for copy, stored, result in reads:
        try:
            add_to_checksum(stored, result)
        except FormatError:
            copy.failed = True
            raise


cdef int verify_all(dict reads_by_checksum) except -1:
    """Large tensors take turns on several threads, since checksums cost as much as reading."""
    cdef list large = []
    for reads in reads_by_checksum.values():
        if nbytes_of(reads[0][2]) >= THREADED_CHECKSUM_BYTES:
            large.append(reads)
        else:
            verify(reads)
    if not large:
        return 0
    import threading
    from concurrent.futures import ThreadPoolExecutor

    is_exiting = not threading.main_thread().is_alive()  # No thread can start then.
    threads = 1 if is_exiting else thread_limit(min(len(large), MOST_CHECKSUM_THREADS))
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 else map)(verify, large))
    return 0


@cython.final
cdef class HostBatch:
    """Gathers what the engine can do in one go, and does the rest as it comes."""

    cdef Jobs jobs
    cdef dict files  # Each that is read, by its id.
    cdef dict unchecked  # For each checksum, a list of (a copy, its range, where the bytes will be).
    cdef Copy current  # The one to blame.

    cdef int add(self, Tensor result, Tensor source) except -1:
        cdef Tensor piece, place
        cdef int64_t done = 0
        cdef bint keep_finite = self.current.keep_finite
        if source.pending is None or source.pending.array is not None:
            return fill(self.jobs, result, source, keep_finite, (self.current, source, result))
        if source.pending.file_range is not None:
            return self.read(result, source)
        if source.pending.pieces is None:
            # It is let go before the next is made.
            return fill(None, result, source.pending.make(), keep_finite, None)
        if result.element.width % 8 or result.element.dl.lanes > 1:
            if any([values_in(piece) % 8 for piece in source.pending.pieces[:-1]]):
                whole = copy_of(source, unpacked(source.element), host(), None)
                return fill(None, result, whole, keep_finite, None)
        for piece in source.pending.pieces:
            place = place_for(piece, result.element, result, done)
            self.add(place, piece)
            done += nbytes_of(place)
        return 0

    cdef int read(self, Tensor result, Tensor source) except -1:
        if source.count == 0:
            return 0
        source = checked_in_parts(source)
        cdef FileRange stored = file_range_of(source)
        cdef bint keep_finite = self.current.keep_finite
        self.files[id(stored.file)] = stored.file
        if engine_fills(result, source, keep_finite) and (
            stored.checksum is None or not is_cast(source.element, result.element)
        ):
            if stored.checksum is not None:
                self.unchecked.setdefault(stored.checksum, []).append((self.current, stored, result))
            return fill(self.jobs, result, source, keep_finite, (self.current, source, result))
        if source.element.width % 8 and not is_c_order(source):
            return fill(None, result, read_span(source), keep_finite, None)
        cdef Tensor part, read, place, buffer = None
        cdef int64_t done = 0
        for part in parts_of(source, PART_BYTES, result.element):
            if part.pending is not None and part.pending.make is not None:
                part = part.pending.make()
            elif part.pending is not None:
                if buffer is None or nbytes_of(buffer) < nbytes_of(part):
                    buffer = allocate_like(part, part.element)
                read = place_for(part, part.element, buffer)
                read_as_stored(read, part)
                part = read
            place = place_for(part, result.element, result, done)
            fill(None, place, part, keep_finite, None)
            done += nbytes_of(place)
            PyErr_CheckSignals()
        return 0

    cdef int run(self, list copies) except -1:
        cdef Tensor source, result
        for self.current in copies:
            self.add(self.current.destination, self.current.source)
            PyErr_CheckSignals()
        self.current = None
        failure = self.jobs.run()
        if failure is not None:
            (self.current, source, result), error = failure
            if error is None:
                refuse_values(source, result.element, self.current.keep_finite)
            raise error
        return verify_all(self.unchecked) if self.unchecked else 0


cdef int read_as_stored(Tensor result, Tensor source) except -1:
    """A file range that is in C order or has elements of whole bytes. Spare bits stay as they are."""
    cdef FileRange stored = file_range_of(source)
    cdef Jobs jobs = Jobs.__new__(Jobs)
    jobs.add(source, result.element, result.dl.data, False, None)
    failure = jobs.run()
    if failure is not None:
        raise failure[1]
    return 0 if stored.checksum is None else add_to_checksum(stored, result)


cdef Tensor read_span(Tensor source):
    """The same description, on a copy of all the bytes that a file range spans."""
    cdef layout_reach reach
    cdef FileRange stored = file_range_of(source)
    cdef DLTensor described = source.dl
    measure(&described, source.element, &reach)
    cdef Tensor span = bytes_in_file(stored, stored.offset - reach.before, stored.offset + reach.after, None)
    span = copy_of(span, span.element, host(), None)
    described.data = <char *>span.dl.data + reach.before
    return derive(span, &described, source.element)


cdef int run_on_host(list copies) except -1:
    cdef HostBatch batch = HostBatch.__new__(HostBatch)
    batch.jobs, batch.files, batch.unchecked = Jobs.__new__(Jobs), {}, {}
    try:
        batch.run(copies)
    except Exception:
        for file in batch.files.values():  # A change would explain the error.
            file.check_unchanged()
        if batch.current is not None:
            batch.current.failed = True
        raise
    for file in batch.files.values():
        file.check_unchanged()
    return 0


cpdef int run_copies(list copies) except -1:
    """Does them all. After an error, the one at fault has `failed` set, and no destination can be used."""
    cdef Copy copy
    cdef list on_host = [], on_devices = []
    for copy in copies:
        if copy.source is copy.destination:
            continue
        if copy.source.dl.device.device_type == copy.destination.dl.device.device_type == DL_CPU:
            on_host.append(copy)
            continue
        if copy.source.pending is not None and copy.source.dl.device.device_type != DL_CPU:
            copy.source = copy.source.pending.make()
        on_devices.append(copy)
    if on_host:
        run_on_host(on_host)
    if on_devices:
        run_on_devices(on_devices)
    return 0
