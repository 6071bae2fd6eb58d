"""The way into csrc/copy. Every result is in C order, at an address that the caller provides."""
cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from bridge.core.abi cimport DL_FLOAT, DLDataType
from bridge.core.casts cimport is_cast
from bridge.core.dtype cimport to_numpy
from bridge.core.pending cimport FileRange, file_range_of
from bridge.core.tensor cimport nbytes_of

import os

import numpy

from bridge.core.errors import FormatError
from bridge.core.threads import thread_limit

cdef extern from "copy/copy.h" nogil:
    enum:
        COPY_MAX_RANK, COPY_MAX_THREADS, COPY_MAX_FILE_ELEMENT, COPY_BYTES_PER_THREAD, COPY_BFLOAT

    ctypedef enum copy_status:
        COPY_DONE, COPY_MISFIT, COPY_NO_MEMORY, COPY_FILE_ENDED, COPY_READ_FAILED

    ctypedef void *copy_conversion

    ctypedef struct copy_source:
        const char *data
        const int64_t *strides
        int64_t size
        copy_conversion swap
        copy_conversion convert

    ctypedef struct copy_batch

    ctypedef struct copy_file:
        int descriptor
        int64_t offset

    ctypedef struct copy_failure:
        copy_status status
        int64_t number
        int error

    copy_batch *copy_batch_new()
    void copy_batch_free(copy_batch *)
    copy_status copy_batch_add(
        copy_batch *, int64_t, int, const int64_t *, const copy_source *, const copy_file *, char *, int64_t
    )
    int64_t copy_batch_bytes(const copy_batch *)
    bint copy_batch_step(copy_batch *, int, copy_failure *)
    copy_status copy_array(int, const int64_t *, const copy_source *, char *, int64_t, int)
    copy_status copy_stack(int, const int64_t *, const copy_source *, int64_t, int, char *, int64_t, int)
    copy_status copy_repack(int, const int64_t *, const copy_source *, int64_t, int, bint, char *, int)
    copy_conversion copy_find_cast(DLDataType, DLDataType)
    copy_conversion copy_find_finite_cast()
    copy_conversion copy_find_swap(int64_t size)
    const char *copy_kernel_set()

cnp.import_array()

cdef enum:
    # For less, getting the GIL back from a busy thread would take far longer than the copy.
    BYTES_WITH_GIL = 16384


def kernel_set():
    """The instructions that copies use here: "avx512", "avx2", "neon" or "plain"."""
    return copy_kernel_set().decode()


cdef int threads_for(int64_t nbytes) except -1:
    """The most that a copy may use, given the bytes that it reads and writes."""
    return 1 if nbytes < 2 * COPY_BYTES_PER_THREAD else thread_limit(COPY_MAX_THREADS)


cdef bint all_fitted(copy_status status) except -1:
    if status == COPY_NO_MEMORY:
        raise MemoryError("Cannot allocate the buffers of a copy.")
    return status == COPY_DONE


cdef int repack(
    const DLTensor *source, int64_t size, int64_t count, int bits, bint pack, void *result
) except -1:
    """Packs or unpacks `count` values, which the source holds in elements of `size` bytes."""
    cdef int axis
    cdef copy_status status
    cdef int64_t[COPY_MAX_RANK] shape, strides
    cdef copy_source stored = copy_source(<const char *>source.data, &strides[0], 1, NULL, NULL)
    cdef int threads = threads_for(count + count * bits // 8)
    for axis in range(source.ndim):
        shape[axis], strides[axis] = source.shape[axis], source.strides[axis] * size
    shape[source.ndim], strides[source.ndim] = size, 1
    with nogil:
        status = copy_repack(source.ndim + 1, shape, &stored, count, bits, pack, <char *>result, threads)
    return all_fitted(status)


cdef inline DLDataType part_of(DType element) noexcept:
    """The engine takes a complex number as two real ones."""
    return DLDataType(DL_FLOAT, element.dl.bits // 2, 1) if is_complex(element) else element.dl


cdef bint rounds_once(DType bfloat16) except -1:
    """Older releases of ml_dtypes round a float64 to float32 first, which the engine does not."""
    return numpy.array(1 + 2.0**-8 + 2.0**-40).astype(to_numpy(bfloat16)) != 1


cdef int bfloat16_rounds_once = -1


cdef bint has_cast(DType source, DType wanted, bint keep_finite) except -1:
    """Whether the engine casts one type to the other. Both are NumPy's or ml_dtypes'."""
    global bfloat16_rounds_once
    if is_complex(source) or is_complex(wanted):
        return {source.name, wanted.name} == {"complex64", "complex128"}
    if keep_finite and wanted.dl.bits == 16:
        return False
    if wanted.dl.code == COPY_BFLOAT and source.dl.bits == 64:
        if bfloat16_rounds_once < 0:
            bfloat16_rounds_once = rounds_once(wanted)
        if not bfloat16_rounds_once:
            return False
    return source.dl.lanes == wanted.dl.lanes == 1 and copy_find_cast(source.dl, wanted.dl) != NULL


# What csrc/copy is told of a source. One more axis holds the parts of each element, which are swapped
# and cast singly.
cdef struct description_t:
    int rank
    int64_t shape[COPY_MAX_RANK]
    int64_t strides[COPY_MAX_RANK]
    int64_t result_size  # Of a part.
    copy_source source


cdef int describe_source(
    description_t *out, Tensor tensor, DType wanted, bint keep_finite, bint in_parts
) except -1:
    """The tensor is host memory, an ndarray or a file range. If its elements are packed, it is in C order."""
    cdef int axis, rank = tensor.dl.ndim
    cdef DType element = tensor.element
    cdef int64_t size = element.width >> 3, parts = 1
    cdef bint swapped = False, casts = is_cast(element, wanted)
    cdef cnp.ndarray array
    out.source = copy_source(<const char *>tensor.dl.data, &out.strides[0], 0, NULL, NULL)
    for axis in range(rank):
        out.shape[axis], out.strides[axis] = tensor.dl.shape[axis], tensor.dl.strides[axis] * size
    if tensor.pending is not None and tensor.pending.array is not None:
        array = <cnp.ndarray>tensor.pending.array
        out.source.data, swapped = cnp.PyArray_BYTES(array), not cnp.PyArray_ISNOTSWAPPED(array)
        for axis in range(rank):
            out.strides[axis] = cnp.PyArray_STRIDE(array, axis)
    elif tensor.pending is not None:
        swapped = file_range_of(tensor).swapped
        in_parts |= size > COPY_MAX_FILE_ELEMENT

    if element.width % 8:
        rank, size = 0, nbytes_of(tensor)
        parts = size
    elif in_parts or casts or swapped:
        parts = size if element.dl.bits % 8 else element.dl.lanes << is_complex(element)
    out.rank, out.shape[rank] = rank + 1, parts
    out.result_size = out.source.size = out.strides[rank] = size // parts if parts else 1
    if swapped:
        out.source.swap = copy_find_swap(out.source.size)
    if casts:
        out.result_size = (wanted.width >> 3) // parts
        out.source.convert = copy_find_cast(part_of(element), part_of(wanted))
        if keep_finite and part_of(element).code == DL_FLOAT and (out.source.size, out.result_size) == (8, 4):
            out.source.convert = copy_find_finite_cast()
    return 0


cdef bint convert(Tensor source, DType wanted, void *result, bint keep_finite) except -1:
    """Copies host memory or an ndarray now. A cast must pass `has_cast`. False if a value does not fit."""
    cdef description_t d
    cdef copy_status status
    describe_source(&d, source, wanted, keep_finite, False)
    cdef int64_t nbytes = nbytes_of(source) + (source.count * wanted.width >> 3)
    if nbytes <= BYTES_WITH_GIL:
        return all_fitted(copy_array(d.rank, d.shape, &d.source, <char *>result, d.result_size, 1))
    cdef int threads = threads_for(nbytes)
    with nogil:
        status = copy_array(d.rank, d.shape, &d.source, <char *>result, d.result_size, threads)
    return all_fitted(status)


@cython.final
cdef class Jobs:
    """Copies that share the engine's threads."""

    def __cinit__(self):
        self.added = []
        self.batch = copy_batch_new()
        if self.batch == NULL:
            raise MemoryError

    def __dealloc__(self):
        copy_batch_free(<copy_batch *>self.batch)

    cdef int add(self, Tensor source, DType wanted, void *result, bint keep_finite, owner) except -1:
        """As `convert`, but later, and from a file range too. `owner` must keep the result alive."""
        cdef description_t d
        cdef copy_file file
        cdef FileRange stored = file_range_of(source)
        describe_source(&d, source, wanted, keep_finite, False)
        if stored is not None:
            file.descriptor, file.offset = stored.file.fileno(), stored.offset
        self.added.append((source, owner))
        return all_fitted(copy_batch_add(
            <copy_batch *>self.batch, len(self.added) - 1, d.rank, d.shape, &d.source,
            NULL if stored is None else &file, <char *>result, d.result_size,
        ))

    cdef tuple run(self):
        """None, or the owner of a copy that failed, with its exception or None if a value does not fit."""
        cdef copy_failure failure
        cdef copy_batch *batch = <copy_batch *>self.batch
        cdef int threads = threads_for(copy_batch_bytes(batch))
        cdef bint more = True
        # Even the smallest read may wait for a disk, but it counts as more than this.
        if copy_batch_bytes(batch) < BYTES_WITH_GIL // 2:
            more = copy_batch_step(batch, 1, &failure)
        while more:
            with nogil:
                more = copy_batch_step(batch, threads, &failure)
            PyErr_CheckSignals()
        if failure.status == COPY_DONE:
            return None
        source, owner = self.added[failure.number]
        cdef FileRange stored = file_range_of(source)
        if failure.status == COPY_FILE_ENDED:
            return owner, FormatError(f"{stored.title()}: The file ends before its last byte.")
        if failure.status == COPY_READ_FAILED:
            return owner, OSError(failure.error, os.strerror(failure.error), stored.file.name)
        all_fitted(failure.status)
        return owner, None


cdef bint stack_sources(list sources, int axis, DType wanted, void *result) except -1:
    """As `convert`, for several of one shape, along a new axis. Leaves out each that is None."""
    cdef copy_status status
    cdef description_t d
    cdef Tensor source = next(filter(None, sources), None)
    if source is None:
        return True
    cdef Py_ssize_t index, count = len(sources), rank = source.dl.ndim + 1
    cdef int threads = threads_for(2 * count * source.count * (wanted.width >> 3))
    cdef copy_source *parts = <copy_source *>PyMem_Calloc(count, sizeof(copy_source) + rank * sizeof(int64_t))
    if parts == NULL:
        raise MemoryError
    cdef int64_t *strides = <int64_t *>(parts + count)
    try:
        for index in range(count):
            if sources[index] is not None:
                describe_source(&d, sources[index], wanted, False, True)
                parts[index] = d.source
                parts[index].strides = strides + index * rank
                memcpy(strides + index * rank, d.strides, rank * sizeof(int64_t))
        with nogil:
            status = copy_stack(rank, d.shape, parts, count, axis, <char *>result, d.result_size, threads)
    finally:
        PyMem_Free(parts)
    return all_fitted(status)
