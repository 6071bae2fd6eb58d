from bridge.core.tensor cimport Tensor


cdef int run(list copies) except -1
cdef int stack(Tensor result, list tensors, int axis) except -1
