"""`to` and `from_dlpack`: ingest, plan, export."""
cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact

from bridge._convert.containers cimport Walk, is_walked
from bridge._convert.plan cimport NOT_IN_MEMORY, REQUESTED, SHARED, make_plan, reason_for
from bridge._convert.request cimport read_options, start_request, wanted_dtype
from bridge._convert.target cimport C_ORDER, any_tensor, find_target
from bridge._ingest.dispatch cimport Source, ingest, not_a_tensor, source_of, try_ingest
from bridge._ingest.dlpack cimport peek_capsule, take_capsule
from bridge.core.abi cimport DLDevice
from bridge.core.backend cimport backend_of, has_backend
from bridge.core.copies cimport copy_of, reported_on, retyped
from bridge.core.device cimport as_device, device_object, same_device
from bridge.core.export cimport copy_mode
from bridge.core.tensor cimport PENDING, address_of, is_c_order
from bridge.core.tracking cimport is_tracking, record_copy

import warnings

from bridge.core.errors import BridgeError, DeviceError


cdef bint is_on_requested_device(obj, Target target, const request_t *request) except -1:
    if <object>request.placement is not None:
        return target.locate(obj)[1] == <object>request.placement
    # Its own word is taken first, since a sparse tensor, say, can stay as it is but cannot be read.
    if device_object(request.device) == str(getattr(obj, "device", "")):
        return True
    return same_device(ingest(obj).dl.device, request.device)


cdef bint stays_as_it_is(obj, Target target, const request_t *request) except -1:
    """Whether `obj` is the target's own tensor, and all that was asked for already."""
    if not target.owns(obj) or request.copy == 1:
        return False
    if request.has_device and not is_on_requested_device(obj, target, request):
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


cdef DType plan_for(plan_t *plan, Tensor tensor, DType wanted, Target target, const request_t *request):
    cdef DType target_dtype = make_plan(plan, tensor, wanted, target, request)
    if <object>request.stream is not None and not has_backend(plan.destination):
        check_stream_applies(tensor, request)
    return target_dtype


cdef object identity_of_view(Tensor tensor):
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


cdef object export_copy(
    Tensor tensor, DType target_dtype, const plan_t *plan, Target target, const request_t *request,
    Conversion walk,
):
    cdef request_t for_computed
    if plan.cause == NOT_IN_MEMORY and tensor.pending.compute is not None:
        # Computing a lazy array is its copy, if the target can take the outcome as it is.
        for_computed = request[0]
        for_computed.copy = -1
        return convert_tensor(tensor.pending.compute(), target, &for_computed, walk)
    view = None if walk is None else identity_of_view(tensor)
    if view is not None and view in walk.copies:
        return walk.copies[view][1]
    stream = consumer_stream(plan, target, request)
    cdef Tensor copied = tensor
    if plan.cause >= REQUESTED:
        copied = copy_of(tensor, target_dtype, plan.destination, stream)
    elif target_dtype is not tensor.element:
        copied = retyped(tensor, target_dtype)
    result = export(copied, plan, target, request, stream)
    if view is not None:
        walk.copies[view] = tensor, result
    if is_tracking():
        reason = reason_for(plan, tensor, target_dtype, target)
        path = "" if walk is None else f"At {walk.path()}: "
        record_copy(path + reason, bytes_in_copy(tensor, target_dtype))
    return result


cdef inline object convert_tensor(Tensor tensor, Target target, const request_t *request, Conversion walk):
    cdef plan_t plan
    cdef DType wanted = tensor.element
    if <object>request.dtype is not None:
        wanted = wanted_dtype(wanted, target, request)
    cdef DType target_dtype = plan_for(&plan, tensor, wanted, target, request)
    if plan.cause != SHARED:
        return export_copy(tensor, target_dtype, &plan, target, request, walk)
    if plan.needs_warning:
        target.warn(tensor)
    if target_dtype is not tensor.element:
        tensor = retyped(tensor, target_dtype)
    return export(tensor, &plan, target, request, consumer_stream(&plan, target, request))


cdef int check_before_consuming(capsule, Target target, const request_t *request) except -1:
    """A refusal must leave a sound capsule usable: it may be the only hold on its data."""
    cdef plan_t plan
    cdef Tensor tensor
    try:
        tensor = peek_capsule(capsule)
    except BridgeError:
        return 0
    plan_for(&plan, tensor, wanted_dtype(tensor.element, target, request), target, request)
    return 0


cdef object convert_own(obj, Tensor tensor, Target target, const request_t *request, Conversion walk):
    """A copy or a cast of the target's own tensor stays where that was placed."""
    cdef request_t placed = request[0]
    placement = target.locate(obj)[1]
    placed.placement = <PyObject *>placement
    return convert_tensor(tensor, target, &placed, walk)


cdef object convert_one(obj, Source source, Target target, const request_t *request, Conversion walk):
    cdef Tensor tensor
    if stays_as_it_is(obj, target, request):
        if <object>request.stream is not None:
            tensor = ingest(obj)
            check_stream_applies(tensor, request)
            if has_backend(tensor.dl.device):
                backend_of(tensor.dl.device).order_before(tensor, <object>request.stream)
        return obj
    if PyCapsule_CheckExact(obj):
        check_before_consuming(obj, target, request)
    tensor = try_ingest(obj, source)
    if tensor is not None:
        if target.locate is not None and not request.has_device and target.owns(obj):
            return convert_own(obj, tensor, target, request, walk)
        return convert_tensor(tensor, target, request, walk)
    if walk is None:
        raise not_a_tensor(obj)
    return obj


@cython.final
@cython.internal
cdef class Conversion(Walk):
    cdef Target target
    cdef request_t request
    cdef dict copies  # By view: (its Tensor, held so that the address stays its own; the result).

    cdef object leaf(self, obj, Source source):
        return convert_one(obj, source, self.target, &self.request, self)

    cdef int passed(self, _obj, error) except -1:
        if not error._not_numeric:
            warnings.warn(f"At {self.path()}: left unconverted. {error}")
        return 0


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
        Where the result is to be. Moving is a copy.
    stream
        The CUDA stream on which the result will be used.
    share_readonly
        Share read-only memory with a target that cannot mark it so. You promise not to write to it.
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
    start_request(&request, -1 if copy is None else copy_mode(copy), share_readonly, stream)
    if device is not None or dtype is not None or order is not None or type(target) is not str:
        _borrowed = read_options(&request, found, target, device, dtype, order)
    cdef Source source = source_of(obj)
    if not is_walked(obj, source):
        return convert_one(obj, source, found, &request, None)
    request.in_container = True
    cdef Conversion walk = Conversion.__new__(Conversion)
    walk.target, walk.request, walk.copies = found, request, {}
    return walk.run(obj)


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
