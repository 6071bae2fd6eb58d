"""Moves between the host and a device. The host works on one slot of a ring while others cross the bus."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from bridge._cuda.abi cimport cu_address
from bridge._cuda.driver cimport within
from bridge._cuda.events cimport Event
from bridge._cuda.kernels cimport Launcher, launcher_on, queue_bytes
from bridge._cuda.leases cimport lease_to_stream
from bridge._cuda.memory cimport allocate_now
from bridge._cuda.ring cimport Ring, Slot, borrow_ring
from bridge._cuda.steps cimport blame, run_steps, step_of
from bridge._cuda.streams cimport order, producer_stream_of, raw
from bridge.core.abi cimport DL_CUDA, DLDevice
from bridge.core.batch cimport Copy
from bridge.core.copies cimport values_in
from bridge.core.device cimport host
from bridge.core.dtype cimport DType
from bridge.core.parts cimport parts_of, place_for
from bridge.core.tensor cimport Tensor, address_of, nbytes_of

from bridge._cuda import ring as rings

cdef enum:
    PART_ALIGNMENT = 64


cdef class Move:
    """Cuts copies into parts, and lays the parts side by side in slots."""
    cdef Ring ring
    cdef int index
    cdef Stream crossing  # The ring's stream on the device.
    cdef Slot slot
    cdef Tensor buffer  # The slot's memory, or None between slots.
    cdef int64_t used

    cdef int add_part(self, Copy copy, Tensor part, int64_t offset) except -1:
        """`offset` is where the part goes in the destination, in bytes."""
        raise NotImplementedError

    cdef int send(self) except -1:
        """Queues what is in the slot."""
        raise NotImplementedError

    cdef int finish(self) except -1:
        return 0

    cdef Tensor place(self, Tensor part, DType element):
        """Room for the part in a slot."""
        if self.buffer is not None and self.used + bytes_as(part, element) > self.slot.memory.nbytes:
            self.end_slot()
        if self.buffer is None:
            self.slot = self.ring.take(self.index)
            self.buffer, self.used = self.slot.memory.as_bytes(host()), 0
        cdef Tensor place = place_for(part, element, self.buffer, self.used)
        self.used += (nbytes_of(place) + PART_ALIGNMENT - 1) // PART_ALIGNMENT * PART_ALIGNMENT
        return place

    cdef int end_slot(self) except -1:
        if self.buffer is not None:
            self.send()
            self.buffer = None
        return PyErr_CheckSignals()

    cdef int add(self, Copy copy) except -1:
        cdef Tensor part
        cdef int64_t offset = 0
        parts = parts_of(copy.source, rings.SLOT_BYTES, copy.destination.element)
        while True:
            try:
                part = next(parts, None)
            except Exception:
                blame(copy)
                raise
            if part is None:
                return 0
            if offset:
                self.end_slot()  # A checksum needs the parts of one source in order.
            self.add_part(copy, part, offset)
            offset += bytes_as(part, copy.destination.element)

    cdef int run(self, list copies, int index) except -1:
        self.index, self.ring = index, borrow_ring()
        try:
            self.crossing = self.ring.stream_on(index)
            for copy in copies:
                self.add(copy)
            self.end_slot()
            return self.finish()
        except BaseException:
            self.ring.abandon((self, copies))
            raise
        finally:
            self.ring.give_back()


cdef inline int64_t bytes_as(Tensor part, DType element) except -1:
    return (values_in(part) * element.width // element.dl.lanes + 7) // 8


@cython.final
@cython.internal
cdef class Upload(Move):
    cdef Stream consumer
    cdef Event vacated  # Follows the earlier work on the destinations' memory. None once it has happened.
    cdef list fills  # The host copies into the slot.
    cdef list addresses  # Where the result of each belongs on the device.
    cdef Tensor landing

    cdef int add_part(self, Copy copy, Tensor part, int64_t offset) except -1:
        place = self.place(part, copy.destination.element)
        self.fills.append(step_of(copy, part, place))
        self.addresses.append(address_of(copy.destination) + offset)
        return 0

    cdef int scatter(self, cu_address start, Stream stream) except -1:
        """From the slot, or from a copy of it at `start`, to the destinations."""
        cdef Copy fill
        cdef Launcher launcher = launcher_on(stream, self.index)
        for fill, address in zip(self.fills, self.addresses):
            offset = address_of(fill.destination) - self.slot.memory.address
            launcher.add_bytes(address, start + offset, nbytes_of(fill.destination))
        return launcher.flush()

    cdef Tensor find_landing(self):
        """None if the destinations can be written now. Otherwise memory where the slot's bytes can wait."""
        if self.vacated is None:
            return None
        with within(NULL):
            if self.vacated.has_happened():
                self.vacated = None
                return None
        try:
            landing = allocate_now(DL_CUDA, self.index, self.used).as_bytes(DLDevice(DL_CUDA, self.index))
        except MemoryError:
            # With no room, the ring has to wait for the earlier work after all.
            self.vacated.block_stream(raw(self.crossing), self.crossing.context())
            self.vacated = None
            return None
        lease_to_stream(landing, self.consumer)
        return landing

    cdef int send(self) except -1:
        cdef cu_address pinned = self.slot.memory.address
        run_steps(self.fills)
        self.landing = self.find_landing()
        if self.landing is None:
            self.scatter(pinned, self.crossing)
        else:
            queue_bytes(address_of(self.landing), pinned, self.used, self.crossing)
        self.slot.crossed = self.crossing.record()
        self.slot.crossed.block_stream(raw(self.consumer), self.consumer.context())
        if self.landing is not None:
            self.scatter(address_of(self.landing), self.consumer)
        self.fills, self.addresses, self.landing = [], [], None
        return 0


cdef int upload(list copies, Stream stream, int index, bint may_be_in_use) except -1:
    """From the CPU to destinations in C order that belong to `stream`. Returns once the sources are read.

    A framework's pool gives out memory that earlier work on the stream may still use.
    """
    cdef Upload move = Upload.__new__(Upload)
    move.consumer, move.fills, move.addresses = stream, [], []
    move.vacated = stream.record() if may_be_in_use else None
    return move.run(copies, index)


@cython.final
@cython.internal
cdef class Download(Move):
    cdef Launcher launcher
    cdef Stream awaited  # The last producer's stream, which is usually every producer's.
    cdef list made  # Parts that `parts_of` had to copy just now. Nothing else holds them.

    cdef int add_part(self, Copy copy, Tensor part, int64_t offset) except -1:
        cdef Stream producer = producer_stream_of(part)
        cdef bint is_usable = producer.usable()
        if part.storage != copy.source.storage:
            self.made.append(part)
            self.awaited = None
        if not (is_usable and self.awaited is not None and producer.is_same(self.awaited)):
            order(producer, self.crossing)
            self.awaited = producer if is_usable else None
        place = self.place(part, part.element)
        if self.launcher is None:
            self.launcher = launcher_on(self.crossing, self.index)
        self.launcher.add(place, part, 0, False)
        result = place_for(part, copy.destination.element, copy.destination, offset)
        self.slot.unpacking.append(step_of(copy, place, result))
        return 0

    cdef int send(self) except -1:
        self.launcher.flush()
        self.slot.crossed = self.crossing.record()
        return 0

    cdef int finish(self) except -1:
        return self.ring.finish()


cdef int download(list copies, int index) except -1:
    """To the CPU, from sources in C order or with elements of whole bytes. It needs no device memory."""
    cdef Download move = Download.__new__(Download)
    move.made = []
    return move.run(copies, index)
