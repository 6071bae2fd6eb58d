"""Shows the garbage collector the Python objects that a storage holds, so that their cycles are collected.

Tensors and exports share a storage, and each reference must be reported exactly once. So the storage gets one
Keeper, which reports what it holds, and each tracked Tensor reports the Keeper. While anything else holds the
storage, such as another framework's tensor, the Keeper looks to the collector as if it were in use.
"""
cimport cython
from cpython.object cimport Py_TYPE
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport uint64_t

from bridge.core.storage cimport drop_t, release, storage_references, storage_retain, storage_t

import atexit
import gc
import io
import sys

from bridge.core import reachability

cdef extern from "Python.h":
    const unsigned long Py_TPFLAGS_IMMUTABLETYPE
    Py_ssize_t Py_REFCNT(PyObject *)
    bint PyMemoryView_Check(PyObject *)
    PyObject *PyMemoryView_GET_BASE(PyObject *)
    bint is_collectable "PyObject_IS_GC"(PyObject *)
    void start_tracking "PyObject_GC_Track"(void *)
    void stop_tracking "PyObject_GC_UnTrack"(void *)

# These are still needed at exit, after Python has cleared this module's namespace.
cdef object imported_modules = sys.modules
cdef object tracked_objects = gc.get_objects
cdef list collector_callbacks = gc.callbacks
cdef object unreachable_from_outside = reachability.unreachable_from_outside

cdef uint64_t keepers_made = 0
cdef list suspects = []  # The keepers that the running collection has found to be garbage.
cdef storage_t no_memory  # What a collected tensor is left with. Its first reference is never released.
storage_retain(&no_memory)


@cython.final
@cython.no_gc
@cython.internal
cdef class Keeper:
    cdef storage_t *storage  # It holds the keeper. Null once the memory has been given back.
    cdef drop_t drop  # With `owner`, what the storage had before the keeper stepped in.
    cdef void *owner
    cdef PyObject *held[2]  # The references that `drop` will release.
    cdef size_t tensors  # How many tracked Tensors hold the storage.
    cdef uint64_t serial
    cdef GarbageDetector detector

    def __dealloc__(self):
        stop_tracking(<void *>self)


@cython.final
@cython.internal
cdef class GarbageDetector:
    """Finds the moment at which a cycle's deallocator can run.

    The collector first calls every `__del__` of the garbage, which may still read the tensor or save it.
    Then it takes the objects apart, and the deallocator could no longer be called. So our `__del__` rescues
    the keeper with all that it holds, and leaves only the detector to be taken apart, which is the signal.
    Except at exit we then wait for the collection to end, by when a tensor in no cycle has gone by itself.
    """

    cdef PyObject *keeper
    cdef object itself
    cdef bint has_reported

    def __del__(self):
        if self.keeper != NULL:
            suspects.append(<object>self.keeper)
            self.itself, self.has_reported = self, True
            detach_detector(<Keeper>self.keeper)

    def __dealloc__(self):
        if not self.has_reported:
            return
        if not imported_modules:
            settle_suspects()
        elif after_collection not in collector_callbacks:
            collector_callbacks.append(after_collection)


def _after_collection(_phase, _figures):
    if suspects:
        settle_suspects()


cdef object after_collection = _after_collection


cdef int attach_detector(Keeper keeper) except -1:
    keeper.detector = GarbageDetector.__new__(GarbageDetector)
    keeper.detector.keeper = <PyObject *>keeper
    return 0


cdef void detach_detector(Keeper keeper) noexcept:
    if keeper.detector is not None:
        keeper.detector.keeper = NULL
        keeper.detector = None


cdef inline bint only_tensors_hold(Keeper keeper) noexcept:
    return keeper.storage != NULL and 0 < keeper.tensors == storage_references(keeper.storage)


cdef list take_suspects():
    """Those that still have their memory. Each gets a new detector, in case it turns out to be in use."""
    cdef Keeper keeper
    cdef list remaining = []
    while suspects:
        keeper = suspects.pop()
        if keeper.storage != NULL:
            attach_detector(keeper)
            remaining.append(keeper)
    return remaining


cdef list garbage_tensors(list keepers, dict memoryviews):
    """Also lists in `memoryviews`, by the id of what they view, those that are garbage too."""
    if not imported_modules:
        # At exit there is nowhere to be saved, and no later collection to wait for.
        doomed = set(keepers)
        return [obj for obj in tracked_objects() if is_kept(obj) and <object>(<Tensor>obj).keeper in doomed]
    garbage = unreachable_from_outside(keepers)
    for obj in garbage:
        if PyMemoryView_Check(<PyObject *>obj):
            memoryviews.setdefault(<size_t>PyMemoryView_GET_BASE(<PyObject *>obj), []).append(obj)
    return [obj for obj in garbage if is_kept(obj)]


cdef bint release_all(memoryviews) except -1:
    """A deallocator can still reach them, and they would point to freed memory. False if one is in use."""
    try:
        for view in memoryviews:
            view.release()
    except BufferError:
        return False
    return True


cdef int settle_suspects() except -1:
    """Takes the memory from the tensors that no `__del__` has saved, which breaks their cycles."""
    keepers = take_suspects()
    if not keepers:
        return 0
    memoryviews = {}
    tensors = garbage_tensors(keepers, memoryviews)
    # The newest first, because it may wrap an older one.
    tensors.sort(key=serial_of, reverse=True)
    holders = [Py_REFCNT(<PyObject *>tensor) for tensor in tensors]
    for position, tensor in enumerate(tensors):
        if Py_REFCNT(<PyObject *>tensor) > holders[position]:  # A deallocator has just saved it.
            continue
        if release_all(memoryviews.get(<size_t><void *>tensor, ())):
            make_empty(tensor)
    return 0


cdef inline bint is_kept(obj) noexcept:
    return type(obj) is Tensor and (<Tensor>obj).keeper != NULL


cdef uint64_t serial_of(Tensor tensor) noexcept:
    return (<Keeper>tensor.keeper).serial


cdef void make_empty(Tensor tensor) noexcept:
    """A deallocator can still reach the tensor, so it must stay valid."""
    cdef storage_t *storage = tensor.storage
    untrack(tensor)
    tensor.storage = storage_retain(&no_memory)
    if tensor.dl.ndim == 0:
        tensor.dl.ndim, tensor.dl.strides = 1, tensor.dl.shape + 1
        tensor.dl.strides[0] = 1
    tensor.dl.data, tensor.dl.shape[0], tensor.count = NULL, 0, 0
    release(storage, True)


cdef void drop_kept(void *owner) noexcept:
    cdef Keeper keeper = <Keeper>owner
    keeper.storage = NULL
    detach_detector(keeper)
    keeper.drop(keeper.owner)
    Py_DECREF(keeper)


cdef int traverse_keeper(PyObject *obj, visit_t visit, void *context) noexcept:
    cdef int position, stop = 0
    if (<Keeper>obj).storage == NULL:
        return 0
    cdef PyObject *references[4]
    references[0], references[1] = (<Keeper>obj).held[0], (<Keeper>obj).held[1]
    references[2] = <PyObject *>(<Keeper>obj).detector
    references[3] = obj if only_tensors_hold(<Keeper>obj) else NULL  # The storage's reference.
    for position in range(4):
        if references[position] != NULL and not stop:
            stop = visit(references[position], context)
    return stop


cdef int traverse_tensor(PyObject *tensor, visit_t visit, void *context) noexcept:
    cdef PyObject *keeper = (<Tensor>tensor).keeper
    # A device's back end may have put a storage of its own in between, whose holders are unknown.
    if keeper == NULL or (<Keeper>keeper).storage != (<Tensor>tensor).storage:
        return 0
    return visit(keeper, context)


cdef bint exporter_can_lead_back(PyObject *exporter) noexcept:
    """Built-in buffers, such as an mmap, refer to no other object, and so need not be tracked."""
    if exporter != NULL and PyMemoryView_Check(exporter):
        exporter = PyMemoryView_GET_BASE(exporter)
    if exporter == NULL or not is_collectable(exporter):
        return False
    return is_kept(<object>exporter) or not Py_TYPE(<object>exporter).tp_flags & Py_TPFLAGS_IMMUTABLETYPE


cdef int track(Tensor tensor, PyObject *held, PyObject *also_held) except -1:
    """For a new tensor with a new storage, which owns a reference to each object that is not null."""
    global keepers_made
    cdef storage_t *storage = tensor.storage
    cdef Keeper keeper = Keeper.__new__(Keeper)
    attach_detector(keeper)
    keepers_made += 1
    keeper.storage, keeper.drop, keeper.owner = storage, storage.drop, storage.owner
    keeper.held[0], keeper.held[1], keeper.serial = held, also_held, keepers_made
    Py_INCREF(keeper)
    storage.drop, storage.owner = drop_kept, <void *>keeper
    start_tracking(<void *>keeper)
    join(tensor, keeper)
    return 0


cdef void track_derived(Tensor tensor, Tensor base) noexcept:
    """For a new tensor that has just taken a reference to the storage of a tracked one."""
    if (<Keeper>base.keeper).storage == tensor.storage:
        join(tensor, <Keeper>base.keeper)


cdef void join(Tensor tensor, Keeper keeper) noexcept:
    Py_INCREF(keeper)
    tensor.keeper = <PyObject *>keeper
    with cython.critical_section(keeper):
        keeper.tensors += 1
    start_tracking(<void *>tensor)


cdef void untrack(Tensor tensor) noexcept:
    """For a tracked tensor that is about to release its storage."""
    stop_tracking(<void *>tensor)
    cdef Keeper keeper = <Keeper>tensor.keeper
    tensor.keeper = NULL
    with cython.critical_section(keeper):
        keeper.tensors -= 1
    Py_DECREF(keeper)


def _flush_global_files():
    """A cycle that the collector cannot see keeps the main script's files from being closed at exit."""
    if not keepers_made:
        return
    for value in list(getattr(sys.modules.get("__main__"), "__dict__", {}).values()):
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            try:
                if value.writable():
                    value.flush()
            except (OSError, ValueError):  # It is closed, or closing it will report the failure.
                pass


allow_tracking(Keeper, traverse_keeper)
atexit.register(_flush_global_files)
