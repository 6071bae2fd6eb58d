"""Rings of pinned buffers, through which memory crosses between the host and a device.

A move borrows a whole ring. Its slots are pinned as they are needed, and freed once it has been idle a while.
"""
cimport cython

from bridge._cuda.backlog cimport defer
from bridge._cuda.driver cimport can_clean_up, create_stream, destroy_stream, vouch_for_thread, within
from bridge._cuda.memory cimport allocate_now
from bridge._cuda.steps cimport run_steps
from bridge._cuda.streams cimport stream_of
from bridge.core.abi cimport DL_CUDA_HOST

import threading
import time

from bridge._cuda.device_waits import next_device_wait
from bridge.core.errors import DeviceError

SLOT_BYTES = 8 << 20
SLOTS_IN_RING = 4
MOST_RINGS = 4
SECONDS_KEPT = 10.0


@cython.final
cdef class Slot:
    pass


cdef bint has_crossed(Slot slot) except -1:
    if slot.crossed is None:
        return True
    with within(NULL):
        return slot.crossed.has_happened()


cdef int finish_slot(Slot slot) except -1:
    if slot.crossed is not None:
        slot.crossed.block_host()
    unpacking, slot.unpacking, slot.crossed = slot.unpacking, [], None
    return run_steps(unpacking) if unpacking else 0


@cython.final
cdef class Ring:
    def __cinit__(self):
        self.lock, self.slots, self.streams = threading.Lock(), [], {}

    cdef Stream stream_on(self, int index):
        """It has only this ring's work, so no one's kernels hold a slot up."""
        if index not in self.streams:
            self.streams[index] = stream_of(create_stream(index), self, index)
        return self.streams[index]

    cdef Slot take(self, int index):
        """A slot that is free. It waits for the oldest only when the ring is full."""
        cdef Slot slot
        if len(self.slots) >= SLOTS_IN_RING or (self.slots and has_crossed(self.slots[0])):
            finish_slot(self.slots[0])
            slot = self.slots.pop(0)
        else:
            slot = Slot.__new__(Slot)
            slot.memory, slot.unpacking = allocate_now(DL_CUDA_HOST, index, SLOT_BYTES), []
        self.slots.append(slot)
        return slot

    cdef int finish(self) except -1:
        for slot in self.slots:
            finish_slot(slot)
        return 0

    cdef int abandon(self, in_use) except -1:
        """Drops the work in hand. The slots and `in_use` are held until the queued copies have run."""
        cdef Slot slot
        cdef Stream stream
        for slot in self.slots:
            slot.unpacking = []
        held = self.slots, in_use
        for stream in self.streams.values():
            try:
                stream.block_host()
            except (DeviceError, MemoryError):
                self.slots = []
                defer(held, 0, 0, next_device_wait(stream.index), stream.index)
        return 0

    cdef int give_back(self) except -1:
        try:
            self.last_used = time.monotonic()
            if not self.is_watched:
                threading.Thread(target=self._watch, name="bridge-cuda-ring", daemon=True).start()
                self.is_watched = True
        except RuntimeError:
            pass  # Python is shutting down, or is out of threads.
        finally:
            self.lock.release()
        return 0

    def _watch(self):
        vouch_for_thread()
        while True:
            time.sleep(max(0, self.last_used + SECONDS_KEPT - time.monotonic()))
            with self.lock:
                if time.monotonic() >= self.last_used + SECONDS_KEPT:
                    self.is_watched = False
                    self.empty()
                    return

    cdef int empty(self) except -1:
        if can_clean_up():
            self.abandon(None)
            for index, stream in self.streams.items():
                destroy_stream((<Stream>stream).handle, index)
            self.slots, self.streams = [], {}
        return 0


cdef list rings = [Ring() for _ in range(MOST_RINGS)]


cdef Ring borrow_ring():
    """Waits while all are in use, which is what caps the pinned memory."""
    cdef Ring ring
    while True:
        for ring in rings:
            if ring.lock.acquire(False):
                return ring
        time.sleep(0.001)


def empty_rings():
    """Frees them now, whether or not they have been idle."""
    cdef Ring ring
    for ring in rings:
        with ring.lock:
            ring.empty()
            ring.is_watched = False
