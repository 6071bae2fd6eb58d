"""The adapter record: what a framework accepts, and how to hand a tensor to it."""
cimport cython
from cpython.object cimport PyObject_TypeCheck, PyTypeObject

from bridge.core.abi cimport HAS_GIL, DLPackExchangeAPI
from bridge._ingest.dlpack cimport exchange_table
from bridge.core.backend cimport backend_of
from bridge.core.device cimport as_device
from bridge.core.export cimport export_managed
from bridge.core.host cimport to_ndarray
from bridge.core.storage cimport give_managed
from bridge.core.tensor cimport BY_CONVENTION, READ_ONLY, SNAPSHOT, derive

from types import ModuleType
from weakref import WeakKeyDictionary

from bridge.core import hooks

cdef dict LAYOUTS = {"any": ANY_STRIDES, "forward": FORWARD_STRIDES, "dense": DENSE, "c": C_ORDER}
# By every spelling that has been asked for.
cdef dict targets = {}
cdef object targets_by_type = WeakKeyDictionary()


cdef class Receiver:
    """Makes a framework's tensor of a Tensor that meets its limits."""

    cdef object receive(self, Tensor tensor):
        raise NotImplementedError

    def __call__(self, Tensor tensor not None):
        return self.receive(tensor)


cdef class NdarrayReceiver(Receiver):
    cdef object receive(self, Tensor tensor):
        return to_ndarray(tensor)


cdef class TensorReceiver(Receiver):
    cdef object receive(self, Tensor tensor):
        if tensor.flags & SNAPSHOT:
            tensor.flags &= ~SNAPSHOT
        return outliving_call(tensor)


cdef class FunctionReceiver(Receiver):
    cdef object function

    def __cinit__(self, function):
        self.function = function

    cdef object receive(self, Tensor tensor):
        return self.function(tensor)


cdef class ExchangeReceiver(Receiver):
    """For a tensor type that has a C exchange table."""
    cdef const DLPackExchangeAPI *table

    def __cinit__(self, cls):
        self.table = exchange_table(cls)
        if self.table == NULL:
            raise NotImplementedError(f"{cls} has no DLPack C exchange API.")

    cdef object receive(self, Tensor tensor):
        return give_managed(export_managed(tensor, 0), self.table)


@cython.final
cdef class Target:
    """One framework's limits.

    receive: a Receiver, or a function that does the same.
    version: the installed release, which refusals name.
    dtypes, devices: what it holds; None for anything.
    confirm: says whether it really has one of `dtypes`, where that is costly to find out.
    narrowed, computes_in, narrow_reason: dtypes that it may be set up to do without, a function that
        gives the dtype that it now uses for one, and why. Values that do not fit that are an error.
    tolerates, warn: says, for a dtype, whether it imports a block with permuted axes, which it may then
        mishandle. Only copy=False shares such a tensor, after passing it to `warn`.
    alignment: in bytes, on top of the element's own; None if it reads any address.
    writes: whether it may write to memory that it cannot mark read-only, or the devices where it may.
    native: the types that are its own already.
    host_only: dtypes that it takes only on the CPU.
    copied, copy_reason: dtypes that `receive` copies itself, from host memory in any layout.
    check: raises a BridgeError for a shape that it cannot hold.
    stream: gives its stream for a CUDA device index, or None if the host must wait instead.
        Without this function, `receive` orders the work itself, through `__dlpack__`.
    locate, receive_on: for a framework that tells places apart which DLPack does not. `locate` turns
        the user's `device`, or a tensor of its own, into a device and a placement. Unless that is None,
        `receive_on(tensor, placement)` takes the place of `receive`. A placement may be a `Spread`.
    allocate: gives memory from its own allocator, for a shape, a dtype and a CUDA device index: a Tensor
        to fill, and its own tensor on that memory or None. It gives None for what it cannot allocate.
    on_sharing: runs whenever it is given memory that the source still has.
    """

    def __init__(
        self, name, receive, *, dtypes, devices=("cpu",), layout="any", alignment=1, writes=False,
        native=(), host_only=(), copied=(), copy_reason="", confirm=None, check=None, stream=None,
        version="", narrowed=(), computes_in=None, narrow_reason="", tolerates=None, warn=None, locate=None,
        receive_on=None, allocate=None, on_sharing=None,
    ):
        if layout not in LAYOUTS:
            raise ValueError(f"layout is {layout!r}, and must be one of {', '.join(map(repr, LAYOUTS))}.")
        if alignment is not None and alignment not in (1, 2, 4, 8, 16, 32, 64):
            raise ValueError(f"alignment is {alignment!r}, and must be a power of two up to 64, or None.")
        if not all([isinstance(cls, type) for cls in native]):
            raise TypeError(f"Tensor types must be classes, not {native!r}.")
        self.name, self.native = name, tuple(native)
        self.receiver = receive if isinstance(receive, Receiver) else FunctionReceiver(receive)
        self.check, self.stream, self.copy_reason = check, stream, copy_reason
        self.layout, self.tolerates, self.warn = LAYOUTS[layout], tolerates, warn
        self.version, self.locate, self.receive_on = version, locate, receive_on
        self.alignment, self.takes_unaligned = alignment or 1, alignment is None
        self.dtypes = None if dtypes is None else DTypeSet(dtypes).members
        self.confirm, self.allocate, self.on_sharing = confirm, allocate, on_sharing
        self.narrowed, self.computes_in = DTypeSet(narrowed).mask, computes_in
        self.narrow_reason = narrow_reason
        self.copied = DTypeSet(copied)
        self.host_only = DTypeSet([*host_only, *self.copied.members])
        self.devices = device_mask(devices)
        self.writes = device_mask(writes if isinstance(writes, tuple) else None if writes else ())

    cdef bint holds(self, DType element) except -1:
        if self.dtypes is not None and element not in self.dtypes:
            return False
        if self.confirm is not None and not self.confirm(element):
            return False
        self.accepted |= element.bit
        return True

    cdef DType dtype_for(self, DType element):
        """The dtype in which this target holds such values, or None."""
        if self.holds(element):
            return element
        if element.quantized:
            return self.dtype_for(element.plain)
        if element.dl.bits >= 8 or not element.in_table:
            return None
        cdef DType other, found = None
        for other in self.dtypes:
            if other.in_table and other.dl.code == element.dl.code and other.dl.bits == element.dl.bits:
                if (found is None or other.padded == element.padded) and self.holds(other):
                    found = other
        return found

    cdef bint owns(self, obj) noexcept:
        cdef Py_ssize_t position
        if type(obj) is self.last_foreign:
            return False
        for position in range(len(self.native)):
            if PyObject_TypeCheck(obj, <PyTypeObject *>self.native[position]):
                return True
        if HAS_GIL:
            self.last_foreign = type(obj)
        return False


cdef uint32_t device_mask(devices) except? 0:
    """None stands for every device."""
    cdef uint32_t mask = <uint32_t>-1 if devices is None else 0
    for device in devices or ():
        mask |= 1 << as_device(device).device_type
    return mask


cdef inline Tensor outliving_call(Tensor tensor):
    if tensor.producer_stream is None:
        return tensor
    return backend_of(tensor.dl.device).outliving_call(tensor, None)


def through_dlpack(from_dlpack):
    """A `receive` for a consumer that calls `__dlpack__`, and may ask for a legacy capsule."""
    def receive(Tensor tensor not None):
        if tensor.flags & READ_ONLY:
            # The plan has settled that this consumer may have it, with or without the flag.
            tensor = derive(tensor, &tensor.dl, tensor.element)
            tensor.flags |= BY_CONVENTION
        return from_dlpack(outliving_call(tensor))
    return receive


cdef Target ANY_TENSOR = Target("bridge", TensorReceiver(), dtypes=None, devices=None, alignment=None)


cdef Target any_tensor():
    """The target that takes every Tensor as it is."""
    return ANY_TENSOR


cdef Target find_target(spec):
    """For a name, a module, a tensor type, a tensor or a Target."""
    if type(spec) is not str and not isinstance(spec, (str, ModuleType)):
        return target_of_tensor(spec)
    target = targets.get(spec)
    if target is None:
        target = targets[spec] = <Target?>hooks.frameworks().target_for(spec)
    return <Target>target


cdef Target target_of_tensor(spec):
    if type(spec) is Target:
        return <Target>spec
    cls = spec if isinstance(spec, type) else type(spec)
    if cls is Tensor:
        return ANY_TENSOR
    name = targets_by_type.get(cls) or hooks.frameworks().framework_of(cls)
    if name is not None and (
        hasattr(cls, "shape") or hasattr(cls, "todense") or issubclass(cls, find_target(name).native)
    ):
        targets_by_type[cls] = name
        return find_target(name)
    if cls is not spec and hasattr(cls, "__array_namespace__"):
        return find_target(spec.__array_namespace__())
    raise TypeError(f"target must be a framework's name, module, tensor or tensor type, not {cls.__name__}.")
