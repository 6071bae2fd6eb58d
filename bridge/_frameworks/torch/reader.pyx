"""Reads an ordinary PyTorch tensor with no Python frame. The adapter deals with all the others."""
from cpython.exc cimport PyErr_Clear
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t

from bridge._frameworks.torch.storages cimport StorageHolder
from bridge._ingest.dispatch cimport Source
from bridge._ingest.dlpack cimport exchange_table, peek_capsule
from bridge.core.abi cimport DL_COMPLEX, DL_CPU, DL_CUDA, DL_UINT, DLPackExchangeAPI, DLTensor
from bridge.core.dtype cimport from_triple
from bridge.core.tensor cimport Tensor, describe

from bridge._frameworks.torch.streams import current_stream

cdef extern from "<stdbool.h>":
    ctypedef bint c_bool "bool"

# A C++ function of `const at::Tensor &`.
ctypedef c_bool (*predicate_t)(const void *) noexcept
ctypedef int (*borrow_t)(void *, DLTensor *) noexcept


cdef class TorchSource(Source):
    cdef const DLPackExchangeAPI *table
    cdef object to_dlpack  # None unless this release has no exchange table.
    cdef predicate_t native_is_neg
    cdef predicate_t native_is_conj
    cdef object is_neg
    cdef object is_conj
    cdef StorageHolder holder
    cdef object int8
    cdef object uint8
    cdef object read_unusual
    cdef set own_streams
    cdef object from_pool_of
    cdef object wait_if_pinned
    cdef dict cuda_globals  # None in a build without CUDA.

    def __init__(
        self, torch, StorageHolder holder not None, read_unusual, wait_if_pinned, uintptr_t native_is_neg,
        uintptr_t native_is_conj,
    ):
        self.table = exchange_table(torch.Tensor)
        if self.table == NULL or self.table.dltensor_from_py_object_no_sync == NULL:
            self.to_dlpack = torch.utils.dlpack.to_dlpack
        self.native_is_neg, self.native_is_conj = <predicate_t>native_is_neg, <predicate_t>native_is_conj
        self.is_neg, self.is_conj = torch.Tensor.is_neg, torch.Tensor.is_conj
        self.holder = holder
        self.int8, self.uint8 = torch.int8, torch.uint8
        self.read_unusual, self.wait_if_pinned = read_unusual, wait_if_pinned
        self.cuda_globals = vars(torch.cuda) if torch.version.cuda else None
        # Empty, so that the first hand-over asks torch.cuda and so starts it. The exchange table does not.
        self.own_streams = set()

    cpdef tuple stream(self, int index):
        """The current stream, and an owner unless it is borrowed: PyTorch never destroys its own."""
        cdef void *current = NULL
        if self.table == NULL:
            return current_stream(index)
        if self.own_streams:
            self.table.current_work_stream(DL_CUDA, index, &current)
            if (handle := <uintptr_t>current) in self.own_streams:
                return handle, self
        handle, owner = current_stream(index)
        if owner is None:
            return handle, None
        self.own_streams.add(handle)
        return handle, self

    cdef bint is_lazy(self, obj, bint is_complex) except -1:
        cdef const void *handle = <char *><PyObject *>obj + sizeof(PyObject)
        if self.native_is_neg != NULL:
            return self.native_is_neg(handle) or (is_complex and self.native_is_conj(handle))
        return self.is_neg(obj) or (is_complex and self.is_conj(obj))

    cdef inline Tensor describe_borrowed(self, obj):
        cdef DLTensor dl
        # Called as a plain C function, since a `try` costs time even when nothing is raised.
        if (<borrow_t>self.table.dltensor_from_py_object_no_sync)(<void *>obj, &dl) != 0:
            PyErr_Clear()
            return None
        if dl.data == NULL or dl.device.device_type not in (DL_CPU, DL_CUDA):
            return None
        # `dl` borrows its shape, so it is copied before any call that could let another thread run.
        return describe(&dl, from_triple(dl.dtype, False), 0)

    cdef Tensor describe_exported(self, obj):
        cdef Tensor tensor
        try:
            tensor = peek_capsule(self.to_dlpack(obj))
        except Exception:
            return None
        return tensor if tensor.count and tensor.dl.device.device_type == DL_CPU else None

    cdef Tensor read(self, obj):
        cdef Tensor tensor
        tensor = self.describe_borrowed(obj) if self.to_dlpack is None else self.describe_exported(obj)
        if tensor is None:
            return self.read_unusual(obj)
        cdef const DLTensor *dl = &tensor.dl
        if self.is_lazy(obj, dl.dtype.code == DL_COMPLEX):
            return self.read_unusual(obj)
        # torch.int4 and its kin are exported as 8-bit integers.
        if dl.dtype.bits == 8 and dl.dtype.code <= DL_UINT and obj.dtype not in (self.int8, self.uint8):
            return self.read_unusual(obj)
        if not self.holder.attach(tensor, obj):
            return self.read_unusual(obj)
        if dl.device.device_type == DL_CUDA:
            if self.from_pool_of is None:
                from bridge._cuda.handover import from_pool_of
                self.from_pool_of = from_pool_of
            handle, owner = self.stream(dl.device.device_id)
            self.from_pool_of(tensor, handle, owner)
        elif self.cuda_globals is not None and self.cuda_globals.get("_initialized") is not False:
            self.wait_if_pinned(tensor)
        return tensor
