cdef extern from "cuda_abi.h" nogil:
    ctypedef unsigned cu_result
    ctypedef unsigned long long cu_address
    ctypedef void *cu_context
    ctypedef void *cu_event
    ctypedef void *cu_kernel
    ctypedef void *cu_module
    ctypedef void *cu_pool
    ctypedef void *cu_stream

    ctypedef struct cu_pool_properties:
        unsigned kind, location_kind
        int location

    enum:
        DRIVER_OUT_OF_MEMORY, DRIVER_INVALID_CONTEXT, DRIVER_NOT_READY, DRIVER_NOT_PERMITTED
        DRIVER_FIRST_CAPTURE_ERROR, DRIVER_LAST_CAPTURE_ERROR
        STREAM_LEGACY, STREAM_PER_THREAD, STREAM_NON_BLOCKING
        CAPTURE_RELAXED, EVENT_UNTIMED, PINNED_PORTABLE, MANAGED_GLOBAL
        POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL, MEMORY_ON_HOST
        HAS_CONCURRENT_MANAGED_ACCESS, HAS_POOLS, POOL_RESIDENT, POOL_ON_DEVICE, POOL_RELEASE_THRESHOLD

    const char *DRIVER_SYMBOLS

    ctypedef struct cu_table:
        cu_result (*Init)(unsigned) noexcept nogil
        cu_result (*GetErrorName)(cu_result, const char **) noexcept nogil
        cu_result (*GetErrorString)(cu_result, const char **) noexcept nogil
        cu_result (*DeviceGetCount)(int *) noexcept nogil
        cu_result (*DeviceGet)(int *, int) noexcept nogil
        cu_result (*DeviceGetAttribute)(int *, unsigned, int) noexcept nogil
        cu_result (*DevicePrimaryCtxRetain)(cu_context *, int) noexcept nogil
        cu_result (*DevicePrimaryCtxGetState)(int, unsigned *, int *) noexcept nogil
        cu_result (*CtxGetCurrent)(cu_context *) noexcept nogil
        cu_result (*CtxGetDevice)(int *) noexcept nogil
        cu_result (*CtxPushCurrent)(cu_context) noexcept nogil
        cu_result (*CtxPopCurrent)(cu_context *) noexcept nogil
        cu_result (*CtxSynchronize)() noexcept nogil
        cu_result (*ThreadExchangeStreamCaptureMode)(unsigned *) noexcept nogil
        cu_result (*StreamCreate)(cu_stream *, unsigned) noexcept nogil
        cu_result (*StreamDestroy)(cu_stream) noexcept nogil
        cu_result (*StreamGetCtx)(cu_stream, cu_context *) noexcept nogil
        cu_result (*StreamIsCapturing)(cu_stream, unsigned *) noexcept nogil
        cu_result (*StreamSynchronize)(cu_stream) noexcept nogil
        cu_result (*StreamWaitEvent)(cu_stream, cu_event, unsigned) noexcept nogil
        cu_result (*EventCreate)(cu_event *, unsigned) noexcept nogil
        cu_result (*EventRecord)(cu_event, cu_stream) noexcept nogil
        cu_result (*EventQuery)(cu_event) noexcept nogil
        cu_result (*EventSynchronize)(cu_event) noexcept nogil
        cu_result (*EventDestroy)(cu_event) noexcept nogil
        cu_result (*PointerGetAttributes)(unsigned, unsigned *, void **, cu_address) noexcept nogil
        cu_result (*MemAlloc)(cu_address *, size_t) noexcept nogil
        cu_result (*MemAllocManaged)(cu_address *, size_t, unsigned) noexcept nogil
        cu_result (*MemHostAlloc)(void **, size_t, unsigned) noexcept nogil
        cu_result (*MemFree)(cu_address) noexcept nogil
        cu_result (*MemFreeHost)(void *) noexcept nogil
        cu_result (*MemPoolCreate)(cu_pool *, const cu_pool_properties *) noexcept nogil
        cu_result (*MemPoolSetAttribute)(cu_pool, unsigned, void *) noexcept nogil
        cu_result (*MemPoolTrimTo)(cu_pool, size_t) noexcept nogil
        cu_result (*MemAllocFromPoolAsync)(cu_address *, size_t, cu_pool, cu_stream) noexcept nogil
        cu_result (*MemFreeAsync)(cu_address, cu_stream) noexcept nogil
        cu_result (*MemsetD8Async)(cu_address, unsigned char, size_t, cu_stream) noexcept nogil
        cu_result (*MemcpyAsync)(cu_address, cu_address, size_t, cu_stream) noexcept nogil
        cu_result (*MemcpyPeerAsync)(
            cu_address, cu_context, cu_address, cu_context, size_t, cu_stream
        ) noexcept nogil
        cu_result (*ModuleLoadData)(cu_module *, const void *) noexcept nogil
        cu_result (*ModuleGetFunction)(cu_kernel *, cu_module, const char *) noexcept nogil
        cu_result (*LaunchKernel)(
            cu_kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cu_stream,
            void **, void **,
        ) noexcept nogil
