"""Turns any object into a Tensor. How to read a type is decided once and cached."""
cimport numpy as cnp
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.pycapsule cimport PyCapsule_CheckExact
from libc.stdint cimport uintptr_t

from bridge.core.abi cimport DL_CPU, DL_CUDA, HAS_GIL, DLPackExchangeAPI, DLManagedTensorVersioned
from bridge._ingest.buffers cimport read_buffer, read_ndarray
from bridge._ingest.dlpack cimport exchange_table, read_dlpack, take_capsule
from bridge.core.backend cimport backend_of, has_backend
from bridge.core.dtype cimport from_numpy
from bridge.core.managed cimport take_managed, was_copied
from bridge.core.tensor cimport PENDING, READ_ONLY, SNAPSHOT

import ctypes

import numpy

from bridge._ingest import instances
from bridge._ingest.tables import is_table
from bridge.core import hooks
from bridge.core.errors import (
    BridgeError, DeviceError, DTypeError, LayoutError, copy_required, not_numeric, refused_by,
)
from bridge.core.wrap import wrap

cnp.import_array()

# ctypes and others make types without end, and the cache keeps each alive.
cdef Py_ssize_t MOST_CACHED_TYPES = 512
cdef dict sources = {}
# A loop mostly meets one type, and this saves it the look-up.
cdef object last_type = None
cdef Source last_source = None


cdef class OnSharing:
    """What an adapter does whenever one of its framework's tensors comes to share memory with another."""

    cdef int run(self) except -1:
        raise NotImplementedError


cdef class Source:
    """Reads the instances of one type. Adapters subclass it in Cython, or give a plain function."""

    cdef Tensor read(self, obj):
        return <Tensor>obj


cdef class FunctionSource(Source):
    cdef object function

    def __cinit__(self, function):
        self.function = function

    cdef Tensor read(self, obj):
        try:
            return self.function(obj)
        except Exception as error:
            raise refused_by(obj, error)


cdef class NdarraySource(Source):
    cdef Tensor read(self, obj):
        return read_ndarray(obj)


cdef class BufferSource(Source):
    cdef Tensor read(self, obj):
        try:
            return read_buffer(obj)
        except Exception as error:
            return instances.read_any(obj, refused_by(obj, error))


cdef class CapsuleSource(Source):
    cdef Tensor read(self, obj):
        return take_capsule(obj)


cdef class DLPackSource(Source):
    cdef Tensor read(self, obj):
        try:
            return read_dlpack(obj)
        except BridgeError as error:
            return instances.read_any(obj, error)


cdef class TableSource(Source):
    def __cinit__(self):
        self.is_table = True

    cdef Tensor read(self, obj):
        raise not_numeric("Tables", "Convert one column at a time, or give the table to bridge.to")


cdef class ExchangeSource(Source):
    cdef const DLPackExchangeAPI *table

    cdef Tensor read(self, obj):
        cdef DLManagedTensorVersioned *managed = NULL
        cdef void *stream = NULL
        try:
            self.table.managed_tensor_from_py_object_no_sync(<void *>obj, &managed)
        except Exception as error:
            return instances.read_any(obj, refused_by(obj, error))
        cdef bint copied = was_copied(managed)
        cdef Tensor tensor = take_managed(managed)
        if copied:
            tensor.flags |= SNAPSHOT
        if tensor.dl.device.device_type == DL_CPU:
            return tensor
        if tensor.dl.device.device_type != DL_CUDA:
            return read_dlpack(obj)  # Only the producer can order work on this device.
        self.table.current_work_stream(DL_CUDA, tensor.dl.device.device_id, &stream)
        backend_of(tensor.dl.device).written_on(tensor, <uintptr_t>stream)
        return tensor


cdef Source ITSELF = Source()
cdef Source NDARRAY = NdarraySource()
# For types that promise nothing. It is never asked to read.
cdef Source UNKNOWN = Source()
NOT_A_TENSOR = UNKNOWN


def _read_scalar(scalar):
    element = from_numpy(scalar.dtype)
    # An integer scalar would be taken for an address, and only raw bytes suit every dtype.
    return wrap(numpy.frombuffer(scalar, "u1"), element, ())


def _refuse_masked(_array):
    raise LayoutError("A masked array has no DLPack form. Use its filled() or its data.")


def _refuse_record(_record):
    raise DTypeError("A ctypes structure or union has no DLPack form. Use bridge.wrap to give it a dtype.")


cdef bint is_ctypes_record(cls) except -1:
    # A packed one calls itself bytes.
    while issubclass(cls, ctypes.Array):
        cls = cls._type_
    return issubclass(cls, (ctypes.Structure, ctypes.Union))


cdef Source classify(obj):
    cls = type(obj)
    if cnp.PyArray_Check(obj):
        masked = any([base.__module__.startswith("numpy.ma") for base in cls.__mro__])
        return FunctionSource(_refuse_masked) if masked else NDARRAY
    if isinstance(obj, numpy.generic):
        return FunctionSource(_read_scalar)
    if PyCapsule_CheckExact(obj):
        return CapsuleSource()
    if hasattr(cls, "__bridge_tensor__"):  # One of our own lazy sources, such as a file's entry.
        return FunctionSource(cls.__bridge_tensor__)
    if is_table(cls):
        return TableSource()
    if is_ctypes_record(cls):
        return FunctionSource(_refuse_record)
    reader = hooks.frameworks().reader_for(cls)
    if reader is not None:
        return reader if isinstance(reader, Source) else FunctionSource(reader)
    if instances.is_sparse(cls):
        return FunctionSource(instances.refuse_sparse)
    cdef ExchangeSource exchange = ExchangeSource()
    exchange.table = exchange_table(cls)
    if exchange.table != NULL:
        return exchange
    if hasattr(cls, "__dlpack__") and not hasattr(cls, "__arrow_c_array__"):
        return DLPackSource()
    if hasattr(cls, "__dlpack__"):
        # Arrow's own DLPack export would turn the nulls inside a list into numbers.
        from bridge._ingest.arrow import read_arrow
        return FunctionSource(read_arrow)
    if PyObject_CheckBuffer(obj):
        return BufferSource()
    return FunctionSource(instances.read_any) if instances.has_protocol(cls) else UNKNOWN


cdef Source source_of(obj):
    """None if the type alone does not make `obj` a tensor."""
    if cnp.PyArray_CheckExact(obj):
        return NDARRAY
    if type(obj) is Tensor:
        return ITSELF
    return last_source if type(obj) is last_type else look_up(obj)


cdef Source look_up(obj):
    global last_type, last_source
    source = sources.get(type(obj))
    if source is None:
        if len(sources) >= MOST_CACHED_TYPES:
            sources.clear()
        source = sources[type(obj)] = classify(obj)
    if source is UNKNOWN:
        return None
    if HAS_GIL:
        old_type, old_source = last_type, last_source  # Dropping these could run code between the two stores.
        last_type, last_source = type(obj), <Source>source
        del old_type, old_source
    return <Source>source


cdef Tensor try_ingest(obj, Source source):
    """None if `obj` is not a tensor. The result may be PENDING."""
    return instances.read_any(obj) if source is None else source.read(obj)


cdef object not_a_tensor(obj):
    if isinstance(obj, str):
        return not_numeric("Strings")
    return TypeError(
        f"{type(obj).__name__} is not a tensor: it offers no DLPack, buffer, array or Arrow interface. "
        "Make an array of it first."
    )


cpdef Tensor ingest(obj):
    if cnp.PyArray_CheckExact(obj):
        return read_ndarray(obj)
    cdef Tensor tensor = try_ingest(obj, source_of(obj))
    if tensor is None:
        raise not_a_tensor(obj)
    return tensor


cdef Tensor shareable(Tensor tensor):
    """A freshly ingested tensor, made fit to give to users."""
    if tensor.flags & PENDING:
        raise copy_required(tensor.pending.reason)
    if tensor.flags & SNAPSHOT:
        if not tensor.flags & READ_ONLY:
            raise copy_required("the producer copied its data to export it")
        tensor.flags &= ~SNAPSHOT
    return tensor


def view(obj, /, *, stream=None):
    """Look at the memory of any tensor, through any protocol that it offers. This never copies.

    Parameters
    ----------
    obj
        A tensor of any framework, a buffer or a DLPack capsule.
    stream
        For CUDA memory, the stream on which the result is to be ready.

    Returns
    -------
    Tensor
        It keeps the memory alive.

    Raises
    ------
    CopyRequiredError
        If the values can only be had by copying them.
    DTypeError, LayoutError, DeviceError
        If `obj` has no DLPack form, or `stream` does not suit its device.
    TypeError
        If `obj` is not a tensor.
    """
    cdef Source source = source_of(obj)
    cdef Tensor tensor = read_ndarray(obj) if source is NDARRAY else try_ingest(obj, source)
    if tensor is None:
        raise not_a_tensor(obj)
    if tensor.flags & (PENDING | SNAPSHOT):
        shareable(tensor)
    if source is not None and source.on_sharing is not None:
        source.on_sharing.run()
    if stream is None and tensor.producer_stream is None:
        return tensor
    if not has_backend(tensor.dl.device):
        raise DeviceError(f"stream must be None for a tensor on {tensor.device}, not {stream!r}.")
    return backend_of(tensor.dl.device).outliving_call(tensor, stream)
