# The C API for Cython. bridge.h describes it: add bridge.get_include() to include_dirs.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "bridge.h":
    enum:
        BRIDGE_API_VERSION
        BRIDGE_DEVICE_CPU, BRIDGE_DEVICE_CUDA
        BRIDGE_FLAG_READ_ONLY, BRIDGE_FLAG_IS_COPIED, BRIDGE_FLAG_PADDED
        BRIDGE_ON_CPU, BRIDGE_C_ORDER, BRIDGE_WRITABLE, BRIDGE_MAY_COPY

    enum:
        BRIDGE_DT_INVALID, BRIDGE_DT_FLOAT, BRIDGE_DT_DOUBLE, BRIDGE_DT_INT32, BRIDGE_DT_UINT8
        BRIDGE_DT_INT16, BRIDGE_DT_INT8, BRIDGE_DT_STRING, BRIDGE_DT_COMPLEX64, BRIDGE_DT_INT64
        BRIDGE_DT_BOOL, BRIDGE_DT_QINT8, BRIDGE_DT_QUINT8, BRIDGE_DT_QINT32, BRIDGE_DT_BFLOAT16
        BRIDGE_DT_QINT16, BRIDGE_DT_QUINT16, BRIDGE_DT_UINT16, BRIDGE_DT_COMPLEX128, BRIDGE_DT_HALF
        BRIDGE_DT_RESOURCE, BRIDGE_DT_VARIANT, BRIDGE_DT_UINT32, BRIDGE_DT_UINT64, BRIDGE_DT_FLOAT8_E5M2
        BRIDGE_DT_FLOAT8_E4M3FN, BRIDGE_DT_FLOAT8_E4M3FNUZ, BRIDGE_DT_FLOAT8_E4M3B11FNUZ
        BRIDGE_DT_FLOAT8_E5M2FNUZ, BRIDGE_DT_INT4, BRIDGE_DT_UINT4, BRIDGE_DT_INT2, BRIDGE_DT_UINT2
        BRIDGE_DT_FLOAT4_E2M1FN

    ctypedef struct BridgeDevice:
        int32_t device_type
        int32_t device_id

    ctypedef struct BridgeDType:
        uint8_t code
        uint8_t bits
        uint16_t lanes

    ctypedef struct BridgeTensor:
        void *data
        BridgeDevice device
        int32_t ndim
        BridgeDType dtype
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset

    ctypedef struct BridgeVersion:
        uint32_t major
        uint32_t minor

    ctypedef struct BridgeManagedTensor:
        BridgeVersion version
        void *manager_ctx
        void (*deleter)(BridgeManagedTensor *self) noexcept nogil
        uint64_t flags
        BridgeTensor dl_tensor

    ctypedef void (*BridgeDeallocator)(void *data, size_t len, void *arg) noexcept nogil

    int bridge_import() except -1
    object bridge_new_tensor(
        int dtype, const int64_t *dims, int num_dims, void *data, size_t len,
        BridgeDeallocator deallocator, void *arg,
    )
    object bridge_from_dlpack(BridgeManagedTensor *tensor)
    BridgeManagedTensor *bridge_borrow(object tensor, unsigned int needs) except NULL
    BridgeManagedTensor *bridge_borrow_on_stream(object tensor, unsigned int needs, void *stream) except NULL
    void bridge_release(BridgeManagedTensor *tensor) noexcept nogil
    int bridge_dtype_to_dlpack(int dtype, BridgeDType *out) except -1
    int bridge_dtype_from_dlpack(BridgeDType dtype) except -1
