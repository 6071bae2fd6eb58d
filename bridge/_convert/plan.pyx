"""The plan: a tensor against a target's limits. It shares, copies or refuses, and says why."""
from libc.stdint cimport uintptr_t

from bridge._convert.target cimport ANY_STRIDES, C_ORDER, DENSE, FORWARD_STRIDES, layout_t
from bridge.core.abi cimport DL_CPU, DL_CUDA, DL_CUDA_MANAGED, layout_is_dense, layout_is_forward
from bridge.core.backend cimport backend_of, has_backend
from bridge.core.casts cimport check_cast
from bridge.core.copies cimport check_movable
from bridge.core.device cimport device_object, host, host_can_read, reaches
from bridge.core.dtype cimport contains
from bridge.core.tensor cimport BY_CONVENTION, PENDING, READ_ONLY, SNAPSHOT, address_of, is_c_order

from bridge.core.errors import CopyRequiredError, DeviceError, DTypeError, LayoutError, copy_required


cdef inline bint runs_on(Target target, int device_type) noexcept:
    return target.devices >> device_type & 1


cdef inline bint is_out_of_reach_of_host(DLDevice memory) except -1:
    """Some devices kill a process that touches their managed memory while they are at work."""
    return memory.device_type == DL_CUDA_MANAGED and not backend_of(memory).shares_with_host(memory)


cdef bint find_reported_device(DLDevice *reported, DLDevice memory, Target target) except -1:
    """A device of the target's from which it can use such memory."""
    if memory.device_type == DL_CUDA_MANAGED and runs_on(target, DL_CUDA):
        reported[0] = DLDevice(DL_CUDA, memory.device_id)
    elif host_can_read(memory) and runs_on(target, DL_CPU) and not is_out_of_reach_of_host(memory):
        reported[0] = host()
    else:
        return False
    return True


cdef inline int choose_device(plan_t *plan, Tensor tensor, Target target, const request_t *request) except -1:
    cdef DLDevice device = request.device if request.has_device else tensor.dl.device
    plan.destination = plan.reported_device = device
    return 0 if runs_on(target, device.device_type) else choose_other_device(plan, target, request)


cdef int choose_other_device(plan_t *plan, Target target, const request_t *request) except -1:
    cdef DLDevice device = plan.destination
    if find_reported_device(&plan.reported_device, device, target):
        return 0
    # The target's first device is the CPU if it has that.
    cdef DLDevice first = host()
    while first.device_type < 31 and not runs_on(target, first.device_type):
        first.device_type += 1
    if request.has_device or not (first.device_type == DL_CPU or has_backend(first)):
        raise DeviceError(f"{target.name} cannot hold a tensor on {device_object(device)} here.")
    if has_backend(first):
        first.device_id = backend_of(first).current_index()
    plan.destination = plan.reported_device = first
    return 0


cdef inline bint fits_layout(Tensor tensor, layout_t layout) noexcept:
    if layout == ANY_STRIDES:
        return True
    if layout == FORWARD_STRIDES:
        return layout_is_forward(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides)
    if layout == DENSE:
        return layout_is_dense(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides, tensor.count)
    return is_c_order(tensor)


cdef inline uintptr_t alignment_needed(DType target_dtype, Target target) noexcept:
    if target.takes_unaligned:
        return 1
    cdef uintptr_t natural = (target_dtype.dl.bits + 7) >> 3
    return max(natural & -natural, target.alignment)


cdef inline bint same_bytes(Tensor tensor, DType target_dtype) noexcept:
    if target_dtype.padded != tensor.element.padded:
        return False
    return target_dtype.dl.lanes == tensor.dl.dtype.lanes or is_c_order(tensor)


cdef inline int find_cause(
    plan_t *plan, Tensor tensor, DType target_dtype, Target target, const request_t *request
) except -1:
    if tensor.flags & PENDING:
        return NOT_IN_MEMORY
    if not reaches(tensor.dl.device, plan.destination):
        return ELSEWHERE
    if plan.destination.device_type == DL_CPU and is_out_of_reach_of_host(tensor.dl.device):
        return ELSEWHERE
    if target_dtype is not tensor.element and not same_bytes(tensor, target_dtype):
        return PACKING
    if request.c_order and not is_c_order(tensor):
        return NOT_C_ORDER
    if contains(target.copied, target_dtype):
        return TARGET_COPIES
    if request.copy == 1:
        return REQUESTED
    if tensor.count == 0:
        return SHARED
    if not fits_layout(tensor, target.layout):
        if request.copy != 0 or target.tolerates is None:
            return STRIDES
        if not fits_layout(tensor, DENSE) or not target.tolerates(target_dtype):
            return STRIDES
        plan.needs_warning = True
    if address_of(tensor) & (alignment_needed(target_dtype, target) - 1):
        return UNALIGNED
    if tensor.flags & SNAPSHOT:
        return PRODUCER_COPIED
    if target.writes >> plan.reported_device.device_type & 1:
        if tensor.flags & READ_ONLY and not request.share_readonly:
            if not tensor.flags & BY_CONVENTION:
                return WOULD_BE_WRITABLE
            if request.copy != 0:  # copy=False asks for what the frameworks' own exports do.
                return WOULD_CHANGE_CONSTANTS
    return SHARED


cdef DType storage_in_target(Tensor tensor, DType wanted, Target target):
    cdef DType found = target.dtype_for(wanted)
    if found is None:
        release = f" (version {target.version})" if target.version else ""
        raise DTypeError(
            f"{target.name} has no dtype for {wanted}{release}. Cast it with dtype=, or bitcast a view."
        )
    if found.dl.lanes > 1 and found.dl.lanes != tensor.dl.dtype.lanes:
        if tensor.dl.ndim == 0 or tensor.dl.shape[tensor.dl.ndim - 1] % found.dl.lanes:
            raise LayoutError(
                f"{target.name} holds {wanted} only as {found}, {found.dl.lanes} along the last axis, "
                f"which shape {tensor.shape} does not allow. Pad that axis."
            )
    return found


cdef int check_copy(const plan_t *plan, Tensor tensor) except -1:
    cdef DLDevice source = tensor.dl.device, destination = plan.destination
    if source.device_type == destination.device_type == DL_CPU:
        return 0
    check_movable(source)
    check_movable(destination)
    device = destination if has_backend(destination) else source
    return backend_of(device).check_available(device)


cdef DType make_plan(plan_t *plan, Tensor tensor, DType wanted, Target target, const request_t *request):
    """Returns the dtype in which the target is to get values of `wanted`. Refusing is raising."""
    plan.cause = CAST
    # Unlike a cast that was asked for, narrowing must change no value by more than its rounding.
    if tensor.element.bit & target.narrowed:
        if wanted is tensor.element or isinstance(<object>request.dtype, str):
            plan.cause, wanted = NARROWING, target.computes_in(tensor.element)
    cdef DType target_dtype = wanted
    if wanted is not tensor.element:
        check_cast(tensor.element, wanted)
        target_dtype = storage_in_target(tensor, wanted, target)
    elif not wanted.bit & target.accepted:
        target_dtype = storage_in_target(tensor, wanted, target)
    if target.check is not None:
        target.check(tensor)
    choose_device(plan, tensor, target, request)
    if plan.reported_device.device_type != DL_CPU and contains(target.host_only, target_dtype):
        if request.has_device:
            raise DeviceError(f"{target.name} takes {target_dtype} only on the CPU. Move it afterwards.")
        plan.destination = plan.reported_device = host()

    plan.needs_warning = False
    if wanted is tensor.element:
        plan.cause = <cause_t>find_cause(plan, tensor, target_dtype, target, request)
    if plan.cause != SHARED:
        check_copy_allowed(plan, tensor, target_dtype, target, request)
    return target_dtype


cdef int check_copy_allowed(
    const plan_t *plan, Tensor tensor, DType target_dtype, Target target, const request_t *request
) except -1:
    if request.copy == 0:
        reason = reason_for(plan, tensor, target_dtype, target)
        if plan.cause == WOULD_BE_WRITABLE:
            raise CopyRequiredError(
                f"Cannot share: {reason}, if nothing will write to it. Pass copy=None to allow one copy."
            )
        raise copy_required(reason)
    return check_copy(plan, tensor) if plan.cause >= REQUESTED else 0


cdef dict LAYOUT_NEEDS = {
    FORWARD_STRIDES: "cannot take negative strides",
    DENSE: "needs a dense block, with no gaps, repeats or negative strides",
    C_ORDER: "needs C order",
}


cdef str reason_for(const plan_t *plan, Tensor tensor, DType target_dtype, Target target):
    name = target.name
    if plan.cause == SHARED:
        return f"{name} can use the memory as it is"
    if plan.cause == TARGET_COPIES:
        return target.copy_reason
    if plan.cause == PRODUCER_COPIED:
        return "the producer copies its data to export it"
    if plan.cause == REQUESTED:
        return "copy=True was given"
    if plan.cause == CAST:
        return f"{tensor.element} is to be cast to {target_dtype}"
    if plan.cause == NARROWING:
        return f"{target.narrow_reason}, so {name} takes {tensor.element} as {target_dtype}"
    if plan.cause == NOT_IN_MEMORY:
        return tensor.pending.reason
    if plan.cause == ELSEWHERE:
        destination = device_object(plan.destination)
        return f"the tensor is on {tensor.device}, and {name} is to have it on {destination}"
    if plan.cause == PACKING:
        change = "unpacked" if target_dtype.padded else "packed"
        return f"{tensor.element} must be {change} into {name}'s {target_dtype}"
    if plan.cause == NOT_C_ORDER:
        return f"order='C' was given, and shape {tensor.shape} has strides {tensor.strides}"
    if plan.cause == STRIDES:
        return f"{name} {LAYOUT_NEEDS[target.layout]}, and shape {tensor.shape} has strides {tensor.strides}"
    if plan.cause == UNALIGNED:
        return (
            f"address {address_of(tensor):#x} is not a multiple of {alignment_needed(target_dtype, target)}, "
            f"the alignment that {name} needs"
        )
    if plan.cause == WOULD_BE_WRITABLE:
        return f"the memory is read-only, and {name} cannot mark it so; share_readonly=True shares it"
    return (
        f"the source's framework holds the memory constant, and {name} cannot mark it read-only; "
        "share_readonly=True or copy=False shares it"
    )
