"""Memory that its last view has let go of, held until an event has happened.

`defer` and `leave_to_reaper` run inside deleters, and so within any other code, even this module's.
They never wait for a lock, and holders are dropped only after the lock has been released.
"""
cimport cython

from bridge._cuda.driver cimport has_driver, vouch_for_thread, within
from bridge._cuda.events cimport Event

import atexit
import queue
import threading
import time
from collections import deque

from bridge._cuda.driver import NotNowError
from bridge.core.errors import DeviceError

MOST_ENTRIES = 4096
MOST_BYTES = 2 << 30
# So many may wait whatever their size, so that the host can stay a step ahead of the device.
FEW_BLOCKS = 2
SECONDS_BETWEEN_POLLS = 0.002


@cython.final
@cython.internal
@cython.no_gc
cdef class Entry:
    cdef object holder
    cdef object address
    cdef int64_t nbytes
    cdef object event  # An Event or a DeviceWait.
    cdef object lane


@cython.final
@cython.internal
cdef class Block:
    """The entries at one address. However often it was handed over, its memory is held only once."""
    cdef Py_ssize_t entries
    cdef int64_t nbytes


cdef object arrivals = deque()
cdef object left_to_reaper = deque()
cdef object lock = threading.Lock()
# The lock guards these four. Within a lane events happen in order, so only its first is queried.
cdef dict lanes = {}
cdef dict blocks = {}
cdef Py_ssize_t entry_count = 0
cdef object total_bytes = 0

cdef object wakeups = queue.SimpleQueue()
cdef object reaper = None
reaping = threading.RLock()
cdef bint exiting = False


cdef int defer(holder, uintptr_t address, int64_t nbytes, event, lane) except -1:
    cdef Entry entry = Entry.__new__(Entry)
    entry.holder, entry.address, entry.nbytes, entry.event, entry.lane = holder, address, nbytes, event, lane
    arrivals.append(entry)
    if wakeups.empty():
        wakeups.put(None)
    if lock.acquire(False):
        try:
            admit_arrivals()
        finally:
            lock.release()
    return 0


cdef int leave_to_reaper(release) except -1:
    """Has `release` called soon, for a deleter whose own thread may not call the driver."""
    left_to_reaper.append(release)
    if wakeups.empty():
        wakeups.put(None)
    return 0


cdef int admit_arrivals() except -1:
    global entry_count, total_bytes
    cdef Entry entry
    cdef Block block
    while arrivals:
        entry_count += 1
        entry = arrivals.popleft()
        if entry.lane not in lanes:
            lanes[entry.lane] = deque()
        lanes[entry.lane].append(entry)
        block = blocks.setdefault(entry.address, Block.__new__(Block))
        block.entries += 1
        if entry.nbytes > block.nbytes:
            total_bytes += entry.nbytes - block.nbytes
            block.nbytes = entry.nbytes
    return 0


cdef int discharge(Entry entry) except -1:
    global entry_count, total_bytes
    cdef Block block = blocks[entry.address]
    entry_count -= 1
    block.entries -= 1
    if block.entries == 0:
        total_bytes -= block.nbytes
        del blocks[entry.address]
    return 0


cdef bint is_over(event) except -1:
    try:
        return (<Event>event).has_happened() if type(event) is Event else event.has_happened()
    except NotNowError:
        return False
    except DeviceError:
        return True  # A context that has failed runs nothing more.


cdef list take_finished():
    """Empty if someone else is at it."""
    finished = []
    if not lock.acquire(False):
        return finished
    try:
        admit_arrivals()
        for lane, entries in list(lanes.items()):
            while entries and is_over((<Entry>entries[0]).event):
                finished.append(entries.popleft())
                discharge(finished[-1])
            if not entries:
                del lanes[lane]
    finally:
        lock.release()
    return finished


cdef int collect() except -1:
    # The deallocators run in the block too, since a free at this arbitrary moment could spoil a capture.
    vouch_for_thread()
    with within(NULL):
        while left_to_reaper:
            try:
                release = left_to_reaper.popleft()
            except IndexError:
                break  # Another thread took it.
            release()
            del release
        take_finished()
    return 0


cdef inline Py_ssize_t waiting() except -1:
    return entry_count + len(arrivals) + len(left_to_reaper)


cdef int catch_up() except -1:
    # A poll, because waiting for one lane would ignore the progress of the others.
    before = waiting()
    collect()
    if waiting() >= before:
        time.sleep(SECONDS_BETWEEN_POLLS / 10)
    return 0


cdef bint has_room_for(uintptr_t address) except -1:
    if waiting() >= MOST_ENTRIES:
        return False
    return len(blocks) <= FEW_BLOCKS or total_bytes <= MOST_BYTES or address in blocks


cdef int expect_release() except -1:
    """Call before making anything whose deleter needs the driver."""
    global reaper
    vouch_for_thread()
    if reaper is None and not exiting:
        reaper = threading.Thread(target=_reap, name="bridge-cuda-reaper", daemon=True)
        try:
            reaper.start()
        except RuntimeError:
            reaper = None  # Python is shutting down, or is out of threads. A full backlog still collects.
    return 0


cdef int make_room(uintptr_t address) except -1:
    """Call before taking on memory that may be deferred later, so that its deleter need not wait."""
    while not has_room_for(address):
        catch_up()
    return 0


cpdef int drain() except -1:
    """Waits until everything that was deferred has gone back to its producer."""
    while True:
        while waiting():
            catch_up()
        with reaping:  # The reaper may have taken the last of it, and not have finished yet.
            if not waiting():
                return 0


def _reap():
    while not exiting:
        wakeups.get()
        while waiting() and not exiting and has_driver():
            time.sleep(SECONDS_BETWEEN_POLLS)
            with reaping:
                if waiting():
                    collect()


@atexit.register
def _stop_reaper():
    # Python would kill it later, perhaps inside a framework's destructor, which aborts the process.
    global exiting
    exiting = True
    wakeups.put(None)
    if reaper is not None and reaper.is_alive():
        reaper.join()
