cimport cython
from libc.stdint cimport int64_t

from bridge.core.abi cimport DL_COMPLEX, DLTensor
from bridge.core.dtype cimport DType
from bridge.core.tensor cimport Tensor

cdef enum:
    BFLOAT_COMPLEX = 18  # A DLPack code.


@cython.final
cdef class Jobs:
    cdef void *batch
    cdef list added

    cdef int add(self, Tensor source, DType wanted, void *result, bint keep_finite, object owner) except -1
    cdef tuple run(self)


cdef bint convert(Tensor source, DType wanted, void *result, bint keep_finite) except -1
cdef int repack(
    const DLTensor *source, int64_t size, int64_t count, int bits, bint pack, void *result
) except -1
cdef bint has_cast(DType source, DType wanted, bint keep_finite) except -1
cdef bint stack_sources(list sources, int axis, DType wanted, void *result) except -1


cdef inline bint is_complex(DType element) noexcept:
    return element.dl.code in (DL_COMPLEX, BFLOAT_COMPLEX) and element.dl.bits % 16 == 0
