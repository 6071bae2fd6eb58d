from bridge._convert.containers cimport Walk
from bridge._convert.plan cimport plan_t
from bridge._convert.request cimport request_t
from bridge._convert.target cimport Target
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor


cdef bint stays_as_it_is(object obj, Target target, const request_t *request) except -1
cdef DType plan_for(plan_t *plan, Tensor tensor, Target target, const request_t *request)
cdef int check_stream_applies(Tensor tensor, const request_t *request) except -1
cdef object composite_behind(object obj, object refusal, Walk walk)
cdef dict composite_options(const request_t *request, Walk walk)
cdef list shards_of(Tensor tensor, object spread)
cdef request_t request_for_shard(const request_t *request, object shard) except *
cpdef object identity_of_view(Tensor tensor)
cdef object bytes_in_copy(Tensor tensor, DType target_dtype)
