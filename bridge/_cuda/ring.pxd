cimport cython

from bridge._cuda.events cimport Event
from bridge._cuda.memory cimport Allocation
from bridge._cuda.streams cimport Stream


@cython.final
cdef class Slot:
    cdef Allocation memory
    cdef Event crossed  # Follows the device's last use of the memory, or is None.
    cdef list unpacking  # The host copies that take out what has crossed.


@cython.final
cdef class Ring:
    cdef object lock
    cdef list slots  # The one that was taken longest ago comes first.
    cdef dict streams  # By device index.
    cdef double last_used
    cdef bint is_watched

    cdef Stream stream_on(self, int index)
    cdef Slot take(self, int index)
    cdef int finish(self) except -1
    cdef int abandon(self, object in_use) except -1
    cdef int give_back(self) except -1
    cdef int empty(self) except -1


cdef Ring borrow_ring()
