from libc.stdint cimport int64_t

from bridge.core.tensor cimport Tensor


cpdef Tensor sliced(Tensor tensor, object index)
cpdef object parts_of(Tensor source, int64_t most_bytes, object dtype=*)
cpdef Tensor place_for(Tensor part, object dtype, Tensor buffer, int64_t offset=*)
