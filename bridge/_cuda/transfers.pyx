"""Runs a batch of copies that involve a device: chooses the stream of each, and the way that it goes."""
cimport cython
from libc.stdint cimport int64_t

from bridge._cuda.abi cimport cu_address, cu_context, cu_result
from bridge._cuda.driver cimport check, cu, primary_context, within
from bridge._cuda.handover cimport on_stream, wait_on_host
from bridge._cuda.kernels cimport Launcher, has_kernel, is_same_bytes, launcher_on, may_misfit, queue_bytes
from bridge._cuda.leases cimport lease_to_stream
from bridge._cuda.memory cimport clear
from bridge._cuda.moves cimport download, upload
from bridge._cuda.steps cimport run_steps, step_of, step_to
from bridge._cuda.streams cimport Stream, legacy_stream, order, producer_stream_of, raw
from bridge.core.abi cimport DL_CPU, DL_CUDA, DL_CUDA_MANAGED, DLDevice, DLTensor, layout_reach
from bridge.core.allocate cimport allocate
from bridge.core.batch cimport Copy, new_copy, run_copies
from bridge.core.copies cimport copy_of, reported_on
from bridge.core.device cimport host
from bridge.core.dtype cimport as_dtype
from bridge.core.parts cimport sliced
from bridge.core.tensor cimport (
    STREAM_ORDERED, address_of, derive, draft_t, is_c_order, measure, nbytes_of, start_draft,
)


cdef inline bint is_on_gpu(Tensor tensor) noexcept:
    return tensor.dl.device.device_type in (DL_CUDA, DL_CUDA_MANAGED)


cdef inline bint is_on(Tensor tensor, int index) noexcept:
    return is_on_gpu(tensor) and tensor.dl.device.device_id == index


cdef Tensor on_host(Tensor tensor):
    """Pinned memory, once it has been written, is the CPU's like any other."""
    if tensor.dl.device.device_type == DL_CPU:
        return tensor
    wait_on_host(tensor)
    return reported_on(tensor, host())


cdef Tensor mirror_on_host(Tensor tensor):
    """The same description, on a host copy of all the bytes that it spans."""
    cdef layout_reach reach
    cdef draft_t draft
    measure(&tensor.dl, tensor.element, &reach)
    start_draft(&draft, reach.before + reach.after, tensor.dl.device)
    draft.dl.data = <char *>tensor.dl.data - reach.before
    cdef Tensor span = derive(tensor, &draft.dl, as_dtype("uint8"))
    span = copy_of(span, span.element, host(), None)
    cdef DLTensor mirrored = tensor.dl
    mirrored.data, mirrored.device = <char *>span.dl.data + reach.before, host()
    return derive(span, &mirrored, tensor.element)


cdef Stream choose_stream(consumer, Tensor destination, Tensor source):
    """The consumer's, the destination's or the source's: the first on the destination's device."""
    cdef int index = destination.dl.device.device_id
    cdef Stream stream
    for stream in (
        consumer if type(consumer) is Stream else None,
        producer_stream_of(destination) if destination.flags & STREAM_ORDERED else None,
        producer_stream_of(source) if is_on(source, index) else None,
    ):
        if stream is not None and stream.usable() and stream.context() == primary_context(index):
            return stream
    return legacy_stream(index)


@cython.final
@cython.internal
cdef class Queue:
    """The copies of a batch that write to one device behind one stream."""
    cdef Stream stream
    cdef int index
    cdef Launcher launcher
    cdef list destinations, uploads
    cdef bint may_be_in_use  # Whether earlier work on the stream may use a destination's memory.
    cdef list sources  # Each is held for the stream. Its release must follow the launches.
    cdef Tensor misfit  # A byte that a kernel sets.
    cdef list checked  # The copies that may set it.

    def __cinit__(self, Stream stream, int index):
        # A graph would replay the copy into memory that it does not own.
        stream.refuse_capture("copy a tensor")
        self.stream, self.index, self.launcher = stream, index, launcher_on(stream, index)
        self.destinations, self.uploads, self.sources, self.checked = [], [], [], []

    cdef int claim(self, Tensor destination) except -1:
        """Makes it belong to the stream."""
        cdef Stream own = producer_stream_of(destination)
        cdef bint is_pooled = destination.flags & STREAM_ORDERED
        if not (is_pooled and own.is_same(self.stream) and own.usable()):
            if is_pooled or destination.producer_stream is not None:
                order(own, self.stream)
                self.may_be_in_use = True
            lease_to_stream(destination, self.stream)
        self.may_be_in_use |= is_pooled
        self.destinations.append(destination)
        return 0

    cdef Tensor held(self, Tensor source):
        self.sources.append(on_stream(source, self.stream))
        return source

    cdef int add(self, Copy copy) except -1:
        """Its destination has been claimed, and is in C order unless a kernel can make the copy."""
        cdef Tensor source = copy.source
        cdef Copy step
        if not is_on_gpu(source):
            self.uploads.append(step_of(copy, on_host(source), copy.destination))
        elif not has_kernel(source, copy.destination.element):
            step = step_to(copy, host())
            run_steps([step])
            step = step_of(copy, step.destination, copy.destination)
            upload([step], self.stream, self.index, self.may_be_in_use)
        elif is_on(source, self.index):
            self.add_kernel(copy)
        elif is_same_bytes(source, copy.destination.element):
            self.copy_from_peer(copy.destination, source)
        else:
            step = step_to(copy, DLDevice(DL_CUDA, source.dl.device.device_id))
            run_steps([step])
            self.copy_from_peer(copy.destination, step.destination)
        return 0

    cdef int add_kernel(self, Copy copy) except -1:
        cdef draft_t draft
        cdef cu_address misfit = 0
        if may_misfit(copy.source.element, copy.destination.element, copy.keep_finite):
            if self.misfit is None:
                start_draft(&draft, 1, DLDevice(DL_CUDA, self.index))
                self.misfit = allocate(&draft.dl, as_dtype("uint8"), False)
                clear(self.misfit, self.stream)
            misfit = address_of(self.misfit)
            self.checked.append(copy)
        return self.launcher.add(copy.destination, self.held(copy.source), misfit, copy.keep_finite)

    cdef int copy_from_peer(self, Tensor destination, Tensor source) except -1:
        cdef cu_address to = address_of(destination), start = address_of(self.held(source))
        cdef int64_t nbytes = nbytes_of(source)
        if DL_CUDA_MANAGED in (source.dl.device.device_type, destination.dl.device.device_type):
            return queue_bytes(to, start, nbytes, self.stream)
        cdef cu_context own = primary_context(self.index), other = primary_context(source.dl.device.device_id)
        cdef cu_result status = 0
        with within(own), nogil:
            status = cu.MemcpyPeerAsync(to, own, start, other, nbytes, raw(self.stream))
        return check(status, f"copy from {source.device} to {destination.device}")

    cdef int finish(self) except -1:
        cdef Tensor destination
        self.launcher.flush()
        if self.uploads:
            upload(self.uploads, self.stream, self.index, self.may_be_in_use)
        if self.misfit is not None and memoryview(copy_of(self.misfit, self.misfit.element, host(), None))[0]:
            # A kernel only says that some value does not fit. The host goes on to find it, and raises.
            for copy in self.checked:
                run_steps([step_to(copy, host())])
        cdef Stream lasting = self.stream.beyond_call()
        if lasting is not self.stream:
            for destination in self.destinations:
                destination.producer_stream = lasting
        return 0


cdef int run(list copies) except -1:
    cdef Copy copy
    cdef Queue queue
    cdef Stream stream
    cdef Tensor source, destination
    cdef dict queues = {}, downloads = {}
    cdef list on_cpu = []
    for copy in copies:
        source, destination = copy.source, copy.destination
        if source.count == 0:
            continue
        if is_on_gpu(destination):
            stream = choose_stream(copy.stream, destination, source)
            key = destination.dl.device.device_id, stream.handle
            queue = queues.get(key)
            if queue is None:
                queue = queues[key] = Queue(stream, destination.dl.device.device_id)
            queue.claim(destination)
            queue.add(copy)
            continue
        if destination.dl.device.device_type != DL_CPU:
            destination = reported_on(destination, host())
        if not is_on_gpu(source):
            on_cpu.append(step_of(copy, on_host(source), destination))
        elif source.element.width % 8 and not is_c_order(source):
            on_cpu.append(step_of(copy, mirror_on_host(source), destination))
        else:
            downloads.setdefault(source.dl.device.device_id, []).append(step_of(copy, source, destination))
    for queue in queues.values():
        queue.finish()
    for index, steps in downloads.items():
        download(steps, index)
    return run_steps(on_cpu)


cdef int stack(Tensor result, list tensors, int axis) except -1:
    if result.count == 0:
        return 0
    cdef int index = result.dl.device.device_id
    cdef Tensor tensor, place
    cdef Copy gathering
    first = next((tensor for tensor in tensors if is_on(tensor, index)), result)
    cdef Queue queue = Queue(choose_stream(None, result, first), index)
    queue.claim(result)
    copies, gatherings = [], []
    for position, tensor in enumerate(tensors):
        place = sliced(result, (slice(None),) * axis + (position,))
        if tensor.pending is None and is_on(tensor, index) and has_kernel(tensor, result.element):
            pass
        elif is_on_gpu(tensor) or not is_c_order(place):
            # Only a kernel writes to a strided place, so the values first come beside it.
            gathering = new_copy(tensor, result.element, result.dl.device, queue.stream)
            gatherings.append(gathering)
            tensor = gathering.destination
        copies.append(Copy(tensor, place))
    run_copies(gatherings)
    for copy in copies:
        queue.add(copy)
    return queue.finish()
