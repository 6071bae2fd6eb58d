"""`to` and `from_dlpack`: ingest, plan, export."""
cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact

from bridge._convert.containers cimport Deferred, Walk, is_walked
from bridge._convert.plan cimport NARROWING, NOT_IN_MEMORY, REQUESTED, SHARED, make_plan, reason_for
from bridge._convert.request cimport options_of, read_options, read_options_in, start_request, wanted_dtype
from bridge._convert.target cimport C_ORDER, any_tensor, find_target
from bridge._ingest.dispatch cimport Source, ingest, not_a_tensor, source_of, try_ingest
from bridge._ingest.dlpack cimport peek_capsule, take_capsule
from bridge.core.abi cimport DL_CPU, DL_CUDA, DLDevice
from bridge.core.backend cimport backend_of, has_backend
from bridge.core.batch cimport Copy, new_copy, run_copies
from bridge.core.copies cimport copy_of, reported_on, retyped
from bridge.core.device cimport as_device, device_object, same_device
from bridge.core.export cimport copy_mode
from bridge.core.tensor cimport PENDING, address_of, is_c_order
from bridge.core.tracking cimport is_tracking, record_copy

import warnings
from functools import partial
from importlib import import_module

from numpy import ndarray

from bridge._convert.spreads import Spread
from bridge._ingest.instances import refuse_if_holding_tensors
from bridge.core import hooks
from bridge.core.errors import BridgeError, DeviceError, DTypeError, LayoutError, passing_through


cdef bint is_on_requested_device(obj, Target target, const request_t *request) except -1:
    placement = <object>request.placement
    if placement is not None:
        return placement.holds(obj) if isinstance(placement, Spread) else target.locate(obj)[1] == placement
    # Its own word is taken first, since a sparse tensor, say, can stay as it is but cannot be read.
    if device_object(request.device) == str(getattr(obj, "device", "")):
        return True
    return same_device(ingest(obj).dl.device, request.device)


cdef bint stays_as_it_is(obj, Target target, const request_t *request) except -1:
    """Whether `obj` is the target's own tensor, and all that was asked for already."""
    if not target.owns(obj) or request.copy == 1:
        return False
    if request.has_device or <object>request.placement is not None:
        if not is_on_requested_device(obj, target, request):
            return False
    if <object>request.dtype is None and not request.c_order:
        return True
    cdef Tensor tensor = ingest(obj)
    if request.c_order and (target.layout != C_ORDER if tensor.flags & PENDING else not is_c_order(tensor)):
        return False
    if tensor.flags & PENDING and <object>request.dtype is tensor.element:
        # NumPy's float32 is in this machine's byte order.
        return getattr(getattr(obj, "dtype", None), "isnative", True)
    return wanted_dtype(tensor.element, target, request) is tensor.element


cdef int check_stream_applies(Tensor tensor, const request_t *request) except -1:
    if not request.in_container and not has_backend(tensor.dl.device):
        raise DeviceError(f"stream must be None for a tensor on {tensor.device}.")
    return 0


cdef DType plan_for(plan_t *plan, Tensor tensor, Target target, const request_t *request):
    cdef DType wanted = tensor.element
    if <object>request.dtype is not None:
        wanted = wanted_dtype(wanted, target, request)
    cdef DType target_dtype = make_plan(plan, tensor, wanted, target, request)
    if <object>request.stream is not None and not has_backend(plan.destination):
        check_stream_applies(tensor, request)
    return target_dtype


cpdef object identity_of_view(Tensor tensor):
    """Equal for two tensors that are the same values in the same memory. None where that is unknown."""
    if tensor.flags & PENDING or tensor.count == 0:
        return None
    return address_of(tensor), tensor.device, tensor.element, tensor.shape, tensor.strides


cdef object bytes_in_copy(Tensor tensor, DType target_dtype):
    values = <object>tensor.count * tensor.dl.dtype.lanes
    return (values * target_dtype.width // target_dtype.dl.lanes + 7) // 8


cdef inline object consumer_stream(const plan_t *plan, Target target, const request_t *request):
    cdef DLDevice device = plan.reported_device
    if not has_backend(device):
        return None
    return backend_of(device).consumer_stream(<object>request.stream, target.stream, device)


cdef Tensor ordered_for(Tensor tensor, DLDevice device, Target target, stream):
    # The receiver orders the rest through `__dlpack__`, which knows only the reported device's work.
    other_device = not has_backend(device) or device.device_id != tensor.dl.device.device_id
    if stream is not None or target.stream is not None or other_device:
        tensor = backend_of(tensor.dl.device).for_consumer(tensor, stream, device)
    return tensor if same_device(tensor.dl.device, device) else reported_on(tensor, device)


cdef inline object export(Tensor tensor, const plan_t *plan, Target target, const request_t *request, stream):
    if has_backend(tensor.dl.device):
        tensor = ordered_for(tensor, plan.reported_device, target, stream)
    if <object>request.placement is not None:
        return target.receive_on(tensor, <object>request.placement)
    return target.receiver.receive(tensor)


@cython.final
@cython.internal
cdef class CopiedTensor(Deferred):
    """The result of a copy that has been planned."""
    cdef Copy copy  # None where the target or the producer makes the copy.
    cdef Tensor tensor
    cdef object own  # The target's tensor on that memory, if it came from the target's allocator.
    cdef plan_t plan
    cdef Target target
    cdef request_t request
    cdef object placement  # What `request` borrows.
    cdef object stream
    cdef str reason  # None unless copies are being tracked.
    cdef object nbytes

    cdef object finish(self):
        result = self.own
        if result is None or <object>self.request.stream is not None:
            result = export(self.tensor, &self.plan, self.target, &self.request, self.stream)
        self.copy = self.tensor = None  # A target that copies again need not wait for the others.
        if self.reason is not None:
            record_copy(f"At {self.path}: {self.reason}" if self.path else self.reason, self.nbytes)
        return result

    cdef CopiedTensor replica(self, placement):
        """The same copy, given to the target once more."""
        cdef CopiedTensor other = CopiedTensor.__new__(CopiedTensor)
        other.tensor, other.plan, other.target = self.tensor, self.plan, self.target
        other.request, other.placement, other.stream = self.request, placement, self.stream
        other.request.placement = <PyObject *>placement
        return other


cdef int plan_our_copy(CopiedTensor later, Tensor tensor, DType target_dtype, bint one_of_many) except -1:
    cdef DLDevice device = later.plan.destination
    allocated = None
    if device.device_type == DL_CUDA and later.target.allocate is not None:
        if tensor.count and target_dtype.dl.lanes == tensor.dl.dtype.lanes:
            allocated = later.target.allocate(tensor.shape, target_dtype, device.device_id)
    if allocated is None:
        later.copy = new_copy(tensor, target_dtype, device, later.stream, one_of_many)
    else:
        later.copy, later.own = Copy(tensor, allocated[0], later.stream), allocated[1]
    later.copy.keep_finite = later.plan.cause == NARROWING
    later.tensor = later.copy.destination
    return 0


cdef int run_all(list results, Walk walk) except -1:
    """Runs their copies as one batch."""
    cdef CopiedTensor later
    try:
        run_copies([later.copy for later in results])
    except BridgeError as error:
        for later in results:
            if later.copy.failed:
                if walk is not None:
                    walk.fixed_path = later.path
                if later.plan.cause == NARROWING and isinstance(error, DTypeError):
                    error.args = (f"{error} The cast is needed because {later.target.narrow_reason}.",)
                break
        raise
    return 0


cdef inline bint is_tiny(Tensor tensor) noexcept:
    """Whether copying it takes less time than adding it to a batch."""
    return tensor.count <= 2048 and tensor.dl.device.device_type == DL_CPU and not tensor.flags & PENDING


cdef object convert_by_copy(
    Tensor tensor, DType target_dtype, const plan_t *plan, Target target, const request_t *request,
    Conversion walk,
):
    """In a walk, the result may be deferred."""
    cdef request_t for_computed
    if plan.cause == NOT_IN_MEMORY and tensor.pending.compute is not None:
        # Computing a lazy array is its copy, if the target can take the outcome as it is.
        for_computed = request[0]
        for_computed.copy = -1
        return convert_tensor(tensor.pending.compute(), None, target, &for_computed, walk)
    view = None if walk is None else identity_of_view(tensor)
    if view is not None and (view := (view, <object>request.placement)) in walk.copies:
        return walk.copies[view][1]
    if (walk is None or is_tiny(tensor)) and plan.destination.device_type == DL_CPU:
        if REQUESTED <= plan.cause != NARROWING and not is_tracking():
            copy = export(copy_of(tensor, target_dtype, plan.destination, None), plan, target, request, None)
            if view is not None:
                walk.copies[view] = tensor, copy
            return copy
    cdef CopiedTensor later = CopiedTensor.__new__(CopiedTensor)
    later.plan, later.target, later.request = plan[0], target, request[0]
    later.placement, later.stream = <object>request.placement, consumer_stream(plan, target, request)
    if is_tracking():
        later.reason = reason_for(plan, tensor, target_dtype, target)
        later.nbytes = bytes_in_copy(tensor, target_dtype)
    if plan.cause >= REQUESTED:
        plan_our_copy(later, tensor, target_dtype, walk is not None)
    else:
        later.tensor = tensor if target_dtype is tensor.element else retyped(tensor, target_dtype)
    if walk is None:
        if later.copy is not None:
            run_all([later], None)
        return later.finish()
    if view is not None:
        walk.copies[view] = tensor, later
    return walk.defer(later)


cdef inline int announce_sharing(Source source, Target target) except -1:
    if target.on_sharing is not None:
        return target.on_sharing.run()
    return 0 if source is None or source.on_sharing is None else source.on_sharing.run()


cdef inline object convert_tensor(
    Tensor tensor, Source source, Target target, const request_t *request, Conversion walk
):
    cdef plan_t plan
    cdef DType target_dtype = plan_for(&plan, tensor, target, request)
    if plan.cause != SHARED:
        return convert_by_copy(tensor, target_dtype, &plan, target, request, walk)
    if plan.needs_warning:
        target.warn(tensor)
    announce_sharing(source, target)
    if target_dtype is not tensor.element:
        tensor = retyped(tensor, target_dtype)
    return export(tensor, &plan, target, request, consumer_stream(&plan, target, request))


cdef list shards_of(Tensor tensor, spread):
    """Each Shard with its part of the tensor, and the position of the first one that has the same copy."""
    from bridge.core.parts import sliced

    cdef dict firsts = {}
    return [
        (shard, sliced(tensor, shard.slices), firsts.setdefault((repr(shard.slices), shard.device), position))
        for position, shard in enumerate(spread.shards(tensor.shape))
    ]


cdef request_t request_for_shard(const request_t *request, shard) except *:
    cdef request_t placed = request[0]
    placement = shard.placement
    placed.has_device, placed.device, placed.placement = True, as_device(shard.device), <PyObject *>placement
    return placed


cdef object convert_spread(Tensor tensor, Target target, const request_t *request, Conversion walk):
    cdef request_t placed
    cdef list parts = []
    if walk is None:
        walk = start_conversion(target, request, "")
        return walk.finished(convert_spread(tensor, target, request, walk))
    if tensor.flags & PENDING and tensor.pending.file_range is None and request.copy != 0:
        tensor = copy_of(tensor, tensor.element, tensor.dl.device, None)  # Once, and not for each part.
    spread = <object>request.placement
    for shard, part, first in shards_of(tensor, spread):
        if first < len(parts) and isinstance(parts[first], CopiedTensor):
            parts.append(walk.defer((<CopiedTensor>parts[first]).replica(shard.placement)))
        else:
            placed = request_for_shard(request, shard)
            parts.append(convert_tensor(part, None, target, &placed, walk))
    return walk.built(None, parts, partial(spread.assemble, tensor.shape))


cdef int check_before_consuming(capsule, Target target, const request_t *request) except -1:
    """A refusal must leave a sound capsule usable: it may be the only hold on its data."""
    cdef plan_t plan
    cdef Tensor tensor
    try:
        tensor = peek_capsule(capsule)
    except BridgeError:
        return 0
    plan_for(&plan, tensor, target, request)
    return 0


cdef object convert_own(obj, Tensor tensor, Target target, const request_t *request, Conversion walk):
    """A copy or a cast of the target's own tensor stays where that was placed."""
    cdef request_t placed = request[0]
    placement = target.locate(obj)[1]
    placed.placement = <PyObject *>placement
    return convert_tensor(tensor, None, target, &placed, walk)


cdef object composites():
    return import_module("bridge._convert.composites")


cdef object composite_behind(obj, refusal, Walk walk):
    """For an object that is no dense tensor: its sparse or ragged form, or None if it is to pass through.

    refusal: the error from reading it, or None if it offers no way to be read.
    """
    composite = hooks.frameworks().composite_of(obj)
    if composite is not None:
        return composite
    if walk is not None and (refusal is None or (type(obj) is ndarray and obj.dtype == object)):
        refuse_if_holding_tensors(obj)
    if refusal is None:
        if walk is None:
            raise not_a_tensor(obj)
        return None
    # Unlike a container's parts, a column with nulls is no error.
    in_table = walk is not None and walk.in_table
    raise passing_through(refusal) if in_table and isinstance(refusal, (DTypeError, LayoutError)) else refusal


cdef dict composite_options(const request_t *request, Walk walk):
    if isinstance(<object>request.placement, Spread):
        raise DeviceError("A sparse or ragged tensor cannot be spread over devices. Convert its parts.")
    return dict(options_of(request), in_table=walk is not None and walk.in_table)


cdef object convert_composite(obj, refusal, Target target, const request_t *request, Conversion walk):
    composite = composite_behind(obj, refusal, walk)
    if composite is None:
        return obj
    # Not only where it shares: torch.compile would trace the Python that takes it apart, and fail.
    announce_sharing(source_of(obj), target)
    where = "" if walk is None else walk.path()
    return composites().convert(composite, obj, target, composite_options(request, walk), where)


cdef object as_it_is(obj, const request_t *request):
    cdef Tensor tensor
    if <object>request.stream is not None:
        tensor = ingest(obj)
        check_stream_applies(tensor, request)
        if has_backend(tensor.dl.device):
            backend_of(tensor.dl.device).order_before(tensor, <object>request.stream)
    return obj


cdef inline object convert_one(obj, Source source, Target target, const request_t *request, Conversion walk):
    cdef Tensor tensor
    if PyCapsule_CheckExact(obj):
        check_before_consuming(obj, target, request)
    try:
        if type(obj) is not target.last_foreign and stays_as_it_is(obj, target, request):
            return as_it_is(obj, request)
        tensor = try_ingest(obj, None) if source is None else source.read(obj)
    except BridgeError as refusal:
        return convert_composite(obj, refusal, target, request, walk)
    if tensor is None:
        return convert_composite(obj, None, target, request, walk)
    if target.locate is not None and not request.has_device:
        if <object>request.placement is not None:
            return convert_spread(tensor, target, request, walk)
        if target.owns(obj):
            return convert_own(obj, tensor, target, request, walk)
    return convert_tensor(tensor, source, target, request, walk)


@cython.final
@cython.internal
cdef class Conversion(Walk):
    cdef Target target
    cdef request_t request
    cdef dict copies  # By view and placement: (its Tensor, held so that the address is not reused; result).

    cdef object leaf(self, obj, Source source):
        return convert_one(obj, source, self.target, &self.request, self)

    cdef int passed(self, _obj, error) except -1:
        if not error._not_numeric:
            warnings.warn(f"At {self.path()}: left unconverted. {error}")
        return 0

    cdef int prepare_deferred(self) except -1:
        copied = [later for later in self.deferred if type(later) is CopiedTensor]
        return run_all([later for later in copied if (<CopiedTensor>later).copy is not None], self)


cdef Conversion start_conversion(Target target, const request_t *request, str fixed_path):
    cdef Conversion walk = Conversion.__new__(Conversion)
    walk.target, walk.request, walk.copies, walk.fixed_path = target, request[0], {}, fixed_path
    return walk


def to_at(str where not None, obj, Target target not None, dict options not None):
    """`to` of one part of a composite, which `track_copies` records under that path."""
    cdef request_t request
    _borrowed = read_options_in(&request, target, options)
    cdef Conversion walk = start_conversion(target, &request, where)
    return walk.finished(convert_one(obj, source_of(obj), target, &request, walk))


def to(obj, target, /, *, copy=None, device=None, stream=None, share_readonly=False, dtype=None, order=None):
    """Give a tensor, or every tensor in a container, to another framework.

    Parameters
    ----------
    obj
        A tensor of any framework, a container of them, or a table.
    target
        A framework's name, module, tensor type or array API namespace. It may also be a tensor,
        which gives its framework and, unless `device` is given, its device.
    copy
        None shares whenever it can, False shares or raises, and True always gives new memory.
    device
        Where the result is to be. Moving is a copy. For JAX it may be a `Sharding`.
    stream
        The CUDA stream on which the result will be used.
    share_readonly
        Share read-only memory, and that of JAX and TensorFlow, with a target that cannot mark it
        read-only. You promise not to write to it.
    dtype
        Cast to one dtype, by a mapping from dtype to dtype, or with "auto" only what the target
        cannot compute with. In a container, one dtype applies only to tensors of its own kind:
        float, integer or complex. A cast is a copy.
    order
        "C" asks for a result in C order.

    Returns
    -------
    object
        The target's own tensor, or a container like `obj` that holds such tensors. A table becomes
        a dict of its columns. The result is detached from any gradients.

    Raises
    ------
    CopyRequiredError
        If `copy` is False and the memory cannot be shared.
    DTypeError, LayoutError, DeviceError
        If `obj` has no form in the target, or a value does not fit `dtype`.
    TypeError
        If `obj` is neither a tensor nor a container.
    ValueError
        If `target` or `order` is unknown.
    """
    cdef request_t request
    cdef Target found = find_target(target)
    start_request(
        &request, -1 if copy is None else 0 if copy is False else copy_mode(copy),
        share_readonly, stream,
    )
    if device is not None or dtype is not None or order is not None or type(target) is not str:
        _borrowed = read_options(&request, found, target, device, dtype, order)
    cdef Source source = source_of(obj)
    if not is_walked(obj, source):
        return convert_one(obj, source, found, &request, None)
    request.in_container = True
    return start_conversion(found, &request, None).run(obj)


class _NoDLPackError(AttributeError, TypeError):
    """The array API standard asks for an AttributeError here."""


def as_tensor(obj, /, *, device=None, copy=None):
    """Like `view`, but under the rules of `to`: it copies what it cannot share."""
    cdef request_t request
    start_request(&request, copy_mode(copy), False, None)
    if device is not None:
        request.has_device, request.device = True, as_device(device)
    return convert_one(obj, source_of(obj), any_tensor(), &request, None)


def from_dlpack(obj, /, *, device=None, copy=None):
    """The array API standard's `from_dlpack`.

    Parameters
    ----------
    obj
        An object with `__dlpack__`, or a bare DLPack capsule, which is consumed.
    device
        Where the result is to be. Moving is a copy.
    copy
        None shares whenever it can, False shares or raises, and True always gives new memory.

    Returns
    -------
    Tensor

    Raises
    ------
    AttributeError
        If `obj` has no `__dlpack__`.
    CopyRequiredError
        If `copy` is False and the memory cannot be shared.
    DTypeError, LayoutError, DeviceError
        If the producer's description is faulty, or the device cannot be reached.
    """
    if not PyCapsule_CheckExact(obj) and not hasattr(obj, "__dlpack__"):
        raise _NoDLPackError(f"{type(obj).__name__} has no __dlpack__. bridge.view reads other protocols.")
    try:
        return as_tensor(obj, device=device, copy=copy)
    except DeviceError as error:
        if device is None or PyCapsule_CheckExact(obj) or type(obj) is Tensor:
            raise
        # The producer may be able to reach a device that we cannot.
        wanted = device_object(as_device(device))
        try:
            capsule = obj.__dlpack__(max_version=(1, 0), dl_device=(wanted.type, wanted.index), copy=copy)
        except Exception:
            raise error from None
    tensor = take_capsule(capsule)
    if tensor.device != wanted:
        raise DeviceError(f"{type(obj).__name__} gave a tensor on {tensor.device} when asked for {wanted}.")
    return tensor
