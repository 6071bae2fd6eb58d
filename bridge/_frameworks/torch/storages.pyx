"""Keeps a view valid when PyTorch moves its storage, as `resize_`, `out=` and `share_memory_` do.

Where it can, a view takes a share of the bytes themselves, which then outlive the move. That replaces the
storage's deleter, by which PyTorch recognises device, pinned and shared memory. Such a storage refuses to be
resized instead, for as long as it has a view.
"""
cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t

from bridge.core.abi cimport DL_CPU
from bridge.core.storage cimport hold, new_storage, release
from bridge.core.tensor cimport describe

cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

cdef extern from "torch_storage.h":
    ctypedef struct torch_storage:
        char *data
        void *deleter
        void *context
        int64_t nbytes
        c_bool resizable

    ctypedef struct torch_tensor:
        torch_storage *storage

    void *torch_bytes_hold(torch_storage *)
    void torch_bytes_release(void *) noexcept

cdef dict view_counts = {}  # By the address of each storage that has been made to refuse.


@cython.final
@cython.internal
@cython.no_gc
cdef class ResizeBan:
    cdef object storage
    cdef torch_storage *fields

    def __dealloc__(self):
        if self.fields == NULL:
            return
        with cython.critical_section(view_counts):
            if others := view_counts.pop(<uintptr_t>self.fields) - 1:
                view_counts[<uintptr_t>self.fields] = others
            else:
                self.fields.resizable = True


cdef object unresizable(storage, torch_storage *fields):
    """An object that holds the storage, and keeps it from being resized."""
    cdef ResizeBan ban = ResizeBan.__new__(ResizeBan)
    ban.storage = storage
    with cython.critical_section(view_counts):
        count = view_counts.get(<uintptr_t>fields, 0)
        if count or fields.resizable:
            view_counts[<uintptr_t>fields] = count + 1
            ban.fields, fields.resizable = fields, False
    return ban


cdef inline torch_storage *storage_in(tensor) noexcept:
    return (<torch_tensor **>(<char *><PyObject *>tensor + sizeof(PyObject)))[0].storage


cdef inline bint lies_in(Tensor tensor, const torch_storage *storage) noexcept:
    """False if the storage was freed or shrunk, or has no memory: `data` is then only an offset into it."""
    cdef int axis
    cdef int64_t span = 1, start = <char *>tensor.dl.data - storage.data
    for axis in range(tensor.dl.ndim):
        span += (tensor.dl.shape[axis] - 1) * tensor.dl.strides[axis]
    return storage.data != NULL and 0 <= start <= storage.nbytes - span * (tensor.element.width >> 3)


@cython.final
cdef class StorageHolder:
    """Raises NotImplementedError unless the storages of the sample tensors have the expected fields.

    allocated, borrowed: a tensor from PyTorch's allocator, and one that cannot be resized.
    has_handle: whether a tensor's C++ object follows the header of its Python object.
    knows_deleter: says whether PyTorch relies on the deleter of a CPU tensor's storage.
    """

    def __init__(self, allocated, borrowed, bint has_handle, knows_deleter):
        cdef torch_storage *fields
        self.untyped_storage, self.knows_deleter = type(allocated).untyped_storage, knows_deleter
        self.follows_pointers, self.replaceable = has_handle, {}
        for sample in (borrowed, allocated):
            storage = sample.untyped_storage()
            fields = <torch_storage *><uintptr_t>storage._cdata
            found = (<uintptr_t>fields.data, fields.nbytes, fields.resizable)
            if found != (storage.data_ptr(), storage.nbytes(), sample is allocated):
                raise NotImplementedError
            self.follows_pointers = self.follows_pointers and storage_in(sample) == fields
        if fields.context != fields.data:
            raise NotImplementedError
        self.usual_deleter = fields.deleter

    cdef bint can_replace_deleter(self, void *address, tensor) except -1:
        cdef void *deleter = (<torch_storage *>address).deleter
        if deleter == <void *>torch_bytes_release or deleter == self.usual_deleter:
            return True
        if <uintptr_t>deleter not in self.replaceable:
            self.replaceable[<uintptr_t>deleter] = not self.knows_deleter(tensor)
        return self.replaceable[<uintptr_t>deleter]

    cdef storage_t *hold_bytes(self, tensor, void *address, bint on_cpu) except NULL:
        if not on_cpu or not self.can_replace_deleter(address, tensor):
            # The tensor would not do as the owner: `set_` and `.data =` give it another storage.
            return hold(unresizable(self.untyped_storage(tensor), <torch_storage *>address))
        cdef storage_t *storage = new_storage(0)
        with cython.critical_section(self):
            storage.owner = torch_bytes_hold(<torch_storage *>address)
        if storage.owner == NULL:
            release(storage, True)
            raise MemoryError
        storage.drop, storage.needs_python = torch_bytes_release, True  # The deleter may take the GIL.
        return storage

    cdef bint attach(self, Tensor description, tensor) except -1:
        """Gives a description of `tensor` its storage. False if the memory is not there."""
        cdef torch_storage *fields
        if self.follows_pointers:
            fields = storage_in(tensor)
        else:
            fields = <torch_storage *><uintptr_t>self.untyped_storage(tensor)._cdata
        if fields == NULL or not lies_in(description, fields):
            return False
        description.storage = self.hold_bytes(tensor, fields, description.dl.device.device_type == DL_CPU)
        return True

    def __call__(self, Tensor exported not None, tensor):
        """An object that keeps the memory of `exported`, which is an export of `tensor`, where it is."""
        cdef Tensor holder = describe(&exported.dl, exported.element, 0)
        address = <void *><uintptr_t>self.untyped_storage(tensor)._cdata
        holder.storage = self.hold_bytes(tensor, address, exported.dl.device.device_type == DL_CPU)
        return holder
