"""The plan: a tensor against a target's limits. It shares, copies or refuses, and says why."""
from libc.stdint cimport uintptr_t

from bridge.core.abi cimport (
    DL_CPU, DL_CUDA, DL_CUDA_MANAGED, layout_is_dense, layout_is_forward,
)
from bridge.core.copies cimport check_movable
from bridge.core.device cimport cuda, device_object, host, host_can_read, is_cuda, reaches
from bridge.core.target cimport ANY_STRIDES, C_ORDER, DENSE, FORWARD_STRIDES
from bridge.core.tensor cimport BY_CONVENTION, INTERNED, PENDING, READ_ONLY, SNAPSHOT, address_of, is_c_order

from bridge.core.errors import CopyRequiredError, DeviceError, DTypeError, LayoutError, copy_required


cdef inline bint runs_on(Target target, int device_type) noexcept:
    return target.devices >> device_type & 1


cdef bint find_label(dl_device *label, dl_device memory, Target target) noexcept:
    """A device of the target's from which it can use such memory."""
    if runs_on(target, memory.device_type):
        label[0] = memory
    elif memory.device_type == DL_CUDA_MANAGED and runs_on(target, DL_CUDA):
        label[0] = dl_device(DL_CUDA, memory.device_id)
    elif host_can_read(memory) and runs_on(target, DL_CPU):
        label[0] = host()
    else:
        return False
    return True


cdef int choose_device(plan_t *plan, Tensor tensor, Target target, const request_t *request) except -1:
    cdef dl_device source = tensor.dl.device
    plan.place = request.device if request.has_device else source
    if not find_label(&plan.label, plan.place, target):
        if request.has_device or not (runs_on(target, DL_CPU) or runs_on(target, DL_CUDA)):
            raise DeviceError(f"{target.name} cannot hold a tensor on {device_object(plan.place)} here.")
        plan.place = host() if runs_on(target, DL_CPU) else dl_device(DL_CUDA, cuda().current_index())
        plan.label = plan.place
    return 0


cdef inline bint fits_layout(Tensor tensor, Target target) noexcept:
    if target.layout == ANY_STRIDES:
        return True
    if target.layout == FORWARD_STRIDES:
        return layout_is_forward(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides)
    if target.layout == DENSE:
        return layout_is_dense(tensor.dl.ndim, tensor.dl.shape, tensor.dl.strides, tensor.count)
    return is_c_order(tensor)


cdef inline uintptr_t alignment_needed(DType form, Target target) noexcept:
    if target.takes_unaligned:
        return 1
    cdef uintptr_t natural = (form.dl.bits + 7) >> 3
    return max(natural & -natural, target.alignment)


cdef inline bint same_bytes(Tensor tensor, DType form) noexcept:
    if form.padded != tensor.element.padded:
        return False
    return form.dl.lanes == tensor.dl.dtype.lanes or is_c_order(tensor)


cdef cause_t find_cause(
    const plan_t *plan, Tensor tensor, DType form, Target target, const request_t *request
) noexcept:
    if tensor.flags & PENDING:
        return NOT_IN_MEMORY
    if not reaches(tensor.dl.device, plan.place):
        return ELSEWHERE
    if form is not tensor.element and not same_bytes(tensor, form):
        return PACKING
    if form.bit & target.copied:
        return TARGET_COPIES
    if request.copy == 1:
        return REQUESTED
    if tensor.count == 0:
        return SHARED
    if not fits_layout(tensor, target):
        return STRIDES
    if address_of(tensor) & (alignment_needed(form, target) - 1):
        return UNALIGNED
    if tensor.flags & SNAPSHOT:
        return PRODUCER_COPIED
    if target.writes:
        if tensor.flags & (READ_ONLY | BY_CONVENTION) == READ_ONLY and not request.share_readonly:
            return WOULD_BE_WRITABLE
        if tensor.flags & INTERNED and tensor.count == 1 and request.copy != 0:
            return WOULD_CHANGE_CONSTANTS
    return SHARED


cdef int check_lanes(Tensor tensor, DType form, Target target) except -1:
    if form.dl.lanes > 1 and (tensor.dl.ndim == 0 or tensor.dl.shape[tensor.dl.ndim - 1] % form.dl.lanes):
        raise LayoutError(
            f"{target.name} holds {tensor.element} only as {form}, {form.dl.lanes} along the last axis, "
            f"which shape {tensor.shape} does not allow. Pad that axis."
        )
    return 0


cdef DType make_plan(plan_t *plan, Tensor tensor, Target target, const request_t *request):
    """Returns the dtype that the target is to get. Refusing is raising."""
    cdef DType form = tensor.element
    if not form.bit & target.accepted:
        form = target.form_of(form)
        if form is None:
            raise DTypeError(f"{target.name} has no dtype for {tensor.element}. Cast it, or bitcast a view.")
        if form.dl.lanes != tensor.dl.dtype.lanes:
            check_lanes(tensor, form, target)
    if target.check is not None:
        target.check(tensor)
    choose_device(plan, tensor, target, request)
    if form.bit & target.host_only and plan.label.device_type != DL_CPU:
        if request.has_device:
            raise DeviceError(f"{target.name} takes {form} only on the CPU. Move it there afterwards.")
        plan.place = plan.label = host()

    plan.cause = find_cause(plan, tensor, form, target, request)
    if plan.cause == SHARED:
        return form
    if request.copy == 0:
        reason = reason_for(plan, tensor, form, target)
        if plan.cause == WOULD_BE_WRITABLE:
            raise CopyRequiredError(
                f"Cannot share: {reason}. Pass share_readonly=True if nothing will write to it, "
                "or copy=None to allow one copy."
            )
        raise copy_required(reason)
    if plan.cause >= REQUESTED and not (tensor.dl.device.device_type == plan.place.device_type == DL_CPU):
        check_movable(tensor.dl.device)
        check_movable(plan.place)
        cuda().check_available(device_object(plan.place if is_cuda(plan.place) else tensor.dl.device))
    return form


cdef dict LAYOUT_NEEDS = {
    FORWARD_STRIDES: "cannot take negative strides",
    DENSE: "needs a dense block, with no gaps, repeats or negative strides",
    C_ORDER: "needs C order",
}


cdef str reason_for(const plan_t *plan, Tensor tensor, DType form, Target target):
    name = target.name
    if plan.cause == SHARED:
        return f"{name} can use the memory as it is"
    if plan.cause == TARGET_COPIES:
        return target.copy_reason
    if plan.cause == PRODUCER_COPIED:
        return "the producer copies its data to export it"
    if plan.cause == REQUESTED:
        return "copy=True was given"
    if plan.cause == NOT_IN_MEMORY:
        return tensor.pending[0]
    if plan.cause == ELSEWHERE:
        return f"the tensor is on {tensor.device}, and {name} is to have it on {device_object(plan.place)}"
    if plan.cause == PACKING:
        return f"{tensor.element} must be {'unpacked' if form.padded else 'packed'} into {name}'s {form}"
    if plan.cause == STRIDES:
        return f"{name} {LAYOUT_NEEDS[target.layout]}, and shape {tensor.shape} has strides {tensor.strides}"
    if plan.cause == UNALIGNED:
        return (
            f"address {address_of(tensor):#x} is not a multiple of {alignment_needed(form, target)}, "
            f"the alignment that {name} needs"
        )
    if plan.cause == WOULD_BE_WRITABLE:
        return f"the memory is read-only, and {name} cannot mark it so"
    return f"the source caches its scalars, so a write through {name} would change later constants"
