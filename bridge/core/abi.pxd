# The stateless declarations of csrc/.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "dlpack_abi.h" nogil:
    enum:
        DL_MAJOR, DL_MINOR
        DL_CPU, DL_CUDA, DL_CUDA_HOST, DL_ROCM, DL_ROCM_HOST, DL_CUDA_MANAGED, DL_ONEAPI
        DL_INT, DL_UINT, DL_FLOAT, DL_COMPLEX, DL_BOOL, DL_LAST_CODE
        DL_READ_ONLY, DL_IS_COPIED, DL_PADDED

    ctypedef struct dl_version:
        uint32_t major
        uint32_t minor

    ctypedef struct dl_device:
        int32_t device_type
        int32_t device_id

    ctypedef struct dl_dtype:
        uint8_t code
        uint8_t bits
        uint16_t lanes

    ctypedef struct dl_tensor:
        void *data
        dl_device device
        int32_t ndim
        dl_dtype dtype
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset

    ctypedef struct dl_legacy:
        dl_tensor dl_tensor
        void (*deleter)(dl_legacy *) noexcept

    ctypedef struct dl_managed:
        dl_version version
        void (*deleter)(dl_managed *) noexcept
        uint64_t flags
        dl_tensor dl_tensor

    ctypedef struct dl_exchange_header:
        dl_version version
        dl_exchange_header *prev_api

    ctypedef void (*dl_set_error)(void *, const char *, const char *) noexcept


cdef extern from "dlpack_abi.h":
    ctypedef struct dl_exchange:
        dl_exchange_header header
        int (*managed_tensor_allocator)(dl_tensor *, dl_managed **, void *, dl_set_error) noexcept nogil
        int (*managed_tensor_from_py_object_no_sync)(void *, dl_managed **) except -1
        int (*managed_tensor_to_py_object_no_sync)(dl_managed *, void **) except -1
        int (*dltensor_from_py_object_no_sync)(void *, dl_tensor *) except -1
        int (*current_work_stream)(int32_t, int32_t, void **) except -1


cdef extern from *:
    """
    #ifdef Py_GIL_DISABLED
    #define HAS_GIL 0
    #else
    #define HAS_GIL 1
    #endif
    """
    # Whether a cache in plain variables is safe.
    const bint HAS_GIL


cdef extern from "layout.h" nogil:
    enum:
        MAX_RANK

    ctypedef enum layout_fault:
        LAYOUT_OK, LAYOUT_NEGATIVE_EXTENT, LAYOUT_SIZE_OVERFLOW, LAYOUT_STRIDE_OVERFLOW

    ctypedef struct layout_reach:
        int64_t size
        int64_t before
        int64_t after
        int axis

    layout_fault layout_measure(int, const int64_t *, const int64_t *, int64_t width, layout_reach *)
    void layout_fill_c_order(int, const int64_t *, int64_t *)
    bint layout_is_c_order(int, const int64_t *, const int64_t *)
    bint layout_is_forward(int, const int64_t *, const int64_t *)
    bint layout_is_dense(int, const int64_t *, const int64_t *, int64_t size)
    bint layout_reshape(int, const int64_t *, const int64_t *, int, const int64_t *, int64_t *)
