"""Memory that its last view has let go of, held until an event has happened.

`defer` runs inside deleters: on any thread, and within any other code, even this module's. So it
never waits for a lock, and holders are dropped only after the lock has been released.
"""
cimport cython

from bridge._cuda.driver cimport has_driver

import atexit
import queue
import threading
import time
from collections import deque

from bridge._cuda.driver import NotNowError
from bridge.core.errors import DeviceError

MOST_BLOCKS = 4096
MOST_BYTES = 2 << 30
# So many may wait whatever their size, so that the host can stay a step ahead of the device.
FEW_BLOCKS = 2
SECONDS_BETWEEN_POLLS = 0.002


@cython.final
@cython.internal
@cython.no_gc
cdef class Entry:
    cdef object holder
    cdef int64_t nbytes
    cdef Event event
    cdef object lane


cdef object arrivals = deque()
cdef object lock = threading.Lock()
# The lock guards these three. Within a lane events happen in order, so only its first is queried.
cdef dict lanes = {}
cdef Py_ssize_t blocks = 0
cdef object total_bytes = 0

cdef object wakeups = queue.SimpleQueue()
cdef object reaper = None
cdef object reaping = threading.RLock()
cdef bint exiting = False


cdef int defer(holder, int64_t nbytes, Event event, lane) except -1:
    cdef Entry entry = Entry.__new__(Entry)
    entry.holder, entry.nbytes, entry.event, entry.lane = holder, nbytes, event, lane
    arrivals.append(entry)
    if wakeups.empty():
        wakeups.put(None)
    collect()
    return 0


cdef bint is_over(Entry entry) except -1:
    try:
        return entry.event.has_happened()
    except NotNowError:
        return False
    except DeviceError:
        return True  # A context that has failed runs nothing more.


cdef int collect() except -1:
    """Lets go of what is finished, unless someone else is at it."""
    global blocks, total_bytes
    cdef Entry entry
    finished = []
    if not lock.acquire(False):
        return 0
    try:
        while arrivals:
            blocks += 1
            entry = arrivals.popleft()
            if entry.lane not in lanes:
                lanes[entry.lane] = deque()
            lanes[entry.lane].append(entry)
            total_bytes += entry.nbytes
        for lane, entries in list(lanes.items()):
            while entries and is_over(entries[0]):
                entry = entries.popleft()
                finished.append(entry)
                blocks -= 1
                total_bytes -= entry.nbytes
            if not entries:
                del lanes[lane]
    finally:
        lock.release()
    return 0


cdef int catch_up() except -1:
    # A poll, because waiting for one lane would ignore the progress of the others.
    before = blocks + len(arrivals)
    collect()
    if blocks + len(arrivals) >= before:
        time.sleep(SECONDS_BETWEEN_POLLS / 10)
    return 0


cdef bint is_full() except -1:
    return blocks + len(arrivals) >= MOST_BLOCKS or (blocks > FEW_BLOCKS and total_bytes > MOST_BYTES)


cdef int make_room() except -1:
    """Call before taking on memory that may be deferred later, since a deleter must not wait."""
    global reaper
    if reaper is None and not exiting:
        reaper = threading.Thread(target=_reap, name="bridge-cuda-reaper", daemon=True)
        try:
            reaper.start()
        except RuntimeError:
            reaper = None  # Python is shutting down, or is out of threads. Releases still collect.
    while is_full():
        catch_up()
    return 0


cpdef int drain() except -1:
    """Waits until everything that was deferred has gone back to its producer."""
    while blocks or arrivals:
        catch_up()
    with reaping:  # The reaper may have taken the last of it, and not have let go yet.
        return 0


def _reap():
    # It queries events and never touches a stream, on which a capture may begin at any moment.
    while not exiting:
        wakeups.get()
        while (blocks or arrivals) and not exiting and has_driver():
            time.sleep(SECONDS_BETWEEN_POLLS)
            with reaping:
                collect()


@atexit.register
def _stop_reaper():
    # Python would kill it later, perhaps inside a framework's destructor, which aborts the process.
    global exiting
    exiting = True
    wakeups.put(None)
    if reaper is not None and reaper.is_alive():
        reaper.join()
