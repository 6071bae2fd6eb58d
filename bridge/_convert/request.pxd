from cpython.object cimport PyObject

from bridge._convert.target cimport Target
from bridge.core.abi cimport DLDevice
from bridge.core.dtype cimport DType


# What the caller asked for. The objects are borrowed, and None where they were not given.
cdef struct request_t:
    int copy  # As copy_mode gives it.
    bint share_readonly
    bint c_order
    bint in_container
    bint has_device
    DLDevice device
    PyObject *placement
    PyObject *stream
    PyObject *dtype  # A DType, a dict from DType to DType, or "auto".


cdef object read_options(
    request_t *request, Target target, object target_spec, object device, object dtype, object order
)
cdef dict options_of(const request_t *request)
cdef object read_options_in(request_t *request, Target target, dict options)
cdef DType wanted_dtype(DType element, Target target, const request_t *request)


cdef inline void start_request(request_t *request, int copy, bint share_readonly, stream) noexcept:
    request.copy, request.share_readonly, request.stream = copy, share_readonly, <PyObject *>stream
    request.c_order = request.in_container = request.has_device = False
    request.placement = request.dtype = <PyObject *>None
