"""The options of `to` and `explain`: which device, dtype and order they ask for."""
from bridge._ingest.dispatch cimport ingest
from bridge.core.abi cimport DL_BOOL, DL_INT, DL_UINT, DLDataType
from bridge.core.device cimport as_device, device_object
from bridge.core.dtype cimport as_dtype, from_triple, to_numpy
from bridge.core.export cimport copy_mode

from collections.abc import Mapping
from functools import lru_cache
from types import ModuleType

import numpy

from bridge.core.errors import BridgeError, DTypeError


cdef object device_of_tensor(tensor):
    try:
        return ingest(tensor).device
    except BridgeError:
        return getattr(tensor, "device", None)  # It is sparse, say, but still names its device.


cdef object dtype_rule(dtype):
    if isinstance(dtype, Mapping):
        return {as_dtype(source): as_dtype(wanted) for source, wanted in dtype.items()}
    return dtype if isinstance(dtype, str) and dtype == "auto" else as_dtype(dtype)


cdef object read_options(request_t *request, Target target, target_spec, device, dtype, order):
    """Returns the objects that `request` borrows, which the caller holds while it uses that."""
    placement = None
    if order is not None and not (isinstance(order, str) and order == "C"):
        raise ValueError(f"order must be None or 'C', not {order!r}.")
    if device is not None and target.locate is not None:
        device, placement = target.locate(device)
    elif device is None and not isinstance(target_spec, (str, ModuleType, type, Target)):
        if target.locate is None:
            device = device_of_tensor(target_spec)
        else:
            device, placement = target.locate(target_spec)
    if device is not None:
        request.has_device, request.device = True, as_device(device)
    rule = None if dtype is None else dtype_rule(dtype)
    request.c_order = order is not None
    request.placement, request.dtype = <PyObject *>placement, <PyObject *>rule
    return placement, rule


cdef dict options_of(const request_t *request):
    """The request as `to`'s keyword arguments, and `in_container`."""
    device = device_object(request.device) if request.has_device else None
    return dict(
        copy=None if request.copy < 0 else request.copy == 1,
        device=device if <object>request.placement is None else <object>request.placement,
        stream=<object>request.stream,
        share_readonly=request.share_readonly,
        dtype=<object>request.dtype,
        order="C" if request.c_order else None,
        in_container=request.in_container,
    )


cdef object read_options_in(request_t *request, Target target, dict options):
    """The reverse. Any option may be left out. Returns what `request` borrows."""
    get = options.get
    start_request(request, copy_mode(get("copy")), get("share_readonly", False), get("stream"))
    request.in_container = get("in_container", False)
    return read_options(request, target, target, get("device"), get("dtype"), get("order"))


cdef str kind_of(DType element):
    if element.dl.code == DL_BOOL:
        return "bool"
    if element.dl.code in (DL_INT, DL_UINT):
        return "integer"
    return "complex" if "complex" in element.name else "float"


cdef bint holds_every_value(DType wide, DType narrow) except -1:
    wide_descr, narrow_descr = to_numpy(wide), to_numpy(narrow)
    if wide_descr is None or narrow_descr is None:
        return False
    if narrow.dl.bits > 16:
        return numpy.can_cast(narrow_descr, wide_descr)
    # NumPy's rules for safe casts do not know these types, but they have few enough values to try.
    values = numpy.arange(2**narrow.bits).astype(f"u{narrow_descr.itemsize}").view(narrow_descr)
    with numpy.errstate(all="ignore"):
        before = values.astype("f8")
        after = before.astype(wide_descr).astype("f8")
    return ((before.view("u8") == after.view("u8")) | (numpy.isnan(before) & numpy.isnan(after))).all()


@lru_cache(maxsize=256)
def _narrowest_holding(DType element, Target target):
    """`element` itself if the target has no type that holds all its values."""
    cdef DType candidate
    cdef DLDataType triple = element.dl
    triple.lanes = 1
    for candidate in sorted(target.dtypes, key=lambda each: (each.bits, each.code, each.name)):
        # Frameworks store types narrower than 16 bits, but compute only with the integers among them.
        is_ordinary = candidate.dl.bits >= (8 if kind_of(candidate) == "integer" else 16)
        if is_ordinary and not candidate.quantized and kind_of(candidate) == kind_of(element):
            if target.holds(candidate) and holds_every_value(candidate, from_triple(triple, True)):
                return candidate
    return element


cdef DType wanted_dtype(DType element, Target target, const request_t *request):
    """The dtype that the values are to have: `element` itself, unless they are to be cast."""
    rule = <object>request.dtype
    cdef DType wanted = None
    if type(rule) is DType:
        if not request.in_container or kind_of(rule) == kind_of(element):
            wanted = rule
    elif type(rule) is dict:
        wanted = rule.get(element)
    elif rule is not None:
        if not element.bit & target.accepted and target.dtype_for(element) is None:
            element = _narrowest_holding(element, target)
        return target.computes_in(element) if element.bit & target.narrowed else element
    if wanted is not None and wanted.bit & target.narrowed and target.computes_in(wanted) is not wanted:
        raise DTypeError(f"{target.name} has no {wanted}, because {target.narrow_reason}.")
    return element if wanted is None or wanted == element else wanted


def dtype_asked(DType element not None, Target target not None, dtype, bint in_container):
    """The dtype that values are to have in the target, given `to`'s argument."""
    cdef request_t request
    _borrowed = read_options_in(&request, target, {"dtype": dtype, "in_container": in_container})
    element = wanted_dtype(element, target, &request)
    return target.computes_in(element) if element.bit & target.narrowed else element
