/* The part of the CUDA driver's binary interface that bridge calls. The names are ours, so that this
 * file and NVIDIA's cuda.h can meet in one translation unit, where tests/cuda compares them. */
#ifndef BRIDGE_CUDA_ABI_H
#define BRIDGE_CUDA_ABI_H

#include <stddef.h>

typedef unsigned cu_result;
typedef unsigned long long cu_address;
typedef struct CUctx_st *cu_context;
typedef struct CUevent_st *cu_event;
typedef struct CUfunc_st *cu_kernel;
typedef struct CUmod_st *cu_module;
typedef struct CUmemPoolHandle_st *cu_pool;
typedef struct CUstream_st *cu_stream;

typedef struct {
    unsigned kind, handle_types, location_kind;
    int location;
    void *security;
    unsigned char zeros[64];
} cu_pool_properties;

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_INVALID_CONTEXT = 201,
    DRIVER_NOT_READY = 600,
    DRIVER_NOT_PERMITTED = 800,
    DRIVER_FIRST_CAPTURE_ERROR = 900,
    DRIVER_LAST_CAPTURE_ERROR = 908
};

enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2, STREAM_NON_BLOCKING = 1 };
enum { CAPTURE_RELAXED = 2, EVENT_UNTIMED = 2, PINNED_PORTABLE = 1, MANAGED_GLOBAL = 1 };
enum { POINTER_MEMORY_TYPE = 2, POINTER_IS_MANAGED = 8, POINTER_DEVICE_ORDINAL = 9, MEMORY_ON_HOST = 1 };
enum { HAS_CONCURRENT_MANAGED_ACCESS = 89, HAS_POOLS = 115 };
enum { POOL_RESIDENT = 1, POOL_ON_DEVICE = 1, POOL_RELEASE_THRESHOLD = 4 };

/* Each row is a name without its "cu", the suffix of the symbol to look up, and the parameters. */
#define DRIVER_FUNCTIONS(X)                                                                          \
    X(Init, "", (unsigned))                                                                          \
    X(GetErrorName, "", (cu_result, const char **))                                                  \
    X(GetErrorString, "", (cu_result, const char **))                                                \
    X(DeviceGetCount, "", (int *))                                                                   \
    X(DeviceGet, "", (int *, int))                                                                   \
    X(DeviceGetAttribute, "", (int *, unsigned, int))                                                \
    X(DevicePrimaryCtxRetain, "", (cu_context *, int))                                               \
    X(DevicePrimaryCtxGetState, "", (int, unsigned *, int *))                                        \
    X(CtxGetCurrent, "", (cu_context *))                                                             \
    X(CtxGetDevice, "", (int *))                                                                     \
    X(CtxPushCurrent, "_v2", (cu_context))                                                           \
    X(CtxPopCurrent, "_v2", (cu_context *))                                                          \
    X(CtxSynchronize, "", (void))                                                                    \
    X(ThreadExchangeStreamCaptureMode, "", (unsigned *))                                             \
    X(StreamCreate, "", (cu_stream *, unsigned))                                                     \
    X(StreamDestroy, "_v2", (cu_stream))                                                             \
    X(StreamGetCtx, "", (cu_stream, cu_context *))                                                   \
    X(StreamIsCapturing, "", (cu_stream, unsigned *))                                                \
    X(StreamSynchronize, "", (cu_stream))                                                            \
    X(StreamWaitEvent, "", (cu_stream, cu_event, unsigned))                                          \
    X(EventCreate, "", (cu_event *, unsigned))                                                       \
    X(EventRecord, "", (cu_event, cu_stream))                                                        \
    X(EventQuery, "", (cu_event))                                                                    \
    X(EventSynchronize, "", (cu_event))                                                              \
    X(EventDestroy, "_v2", (cu_event))                                                               \
    X(PointerGetAttributes, "", (unsigned, unsigned *, void **, cu_address))                         \
    X(MemAlloc, "_v2", (cu_address *, size_t))                                                       \
    X(MemAllocManaged, "", (cu_address *, size_t, unsigned))                                         \
    X(MemHostAlloc, "", (void **, size_t, unsigned))                                                 \
    X(MemFree, "_v2", (cu_address))                                                                  \
    X(MemFreeHost, "", (void *))                                                                     \
    X(MemPoolCreate, "", (cu_pool *, const cu_pool_properties *))                                    \
    X(MemPoolSetAttribute, "", (cu_pool, unsigned, void *))                                          \
    X(MemPoolTrimTo, "", (cu_pool, size_t))                                                          \
    X(MemAllocFromPoolAsync, "", (cu_address *, size_t, cu_pool, cu_stream))                         \
    X(MemFreeAsync, "", (cu_address, cu_stream))                                                     \
    X(MemsetD8Async, "", (cu_address, unsigned char, size_t, cu_stream))                             \
    X(MemcpyAsync, "", (cu_address, cu_address, size_t, cu_stream))                                  \
    X(MemcpyPeerAsync, "", (cu_address, cu_context, cu_address, cu_context, size_t, cu_stream))      \
    X(ModuleLoadData, "", (cu_module *, const void *))                                               \
    X(ModuleGetFunction, "", (cu_kernel *, cu_module, const char *))                                 \
    X(LaunchKernel, "", (cu_kernel, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
                         unsigned, cu_stream, void **, void **))

#define DRIVER_FIELD(name, suffix, parameters) cu_result(*name) parameters;
typedef struct {
    DRIVER_FUNCTIONS(DRIVER_FIELD)
} cu_table;

/* In the order of the table's fields, with a space after each. */
#define DRIVER_SYMBOL(name, suffix, parameters) "cu" #name suffix " "
#define DRIVER_SYMBOLS DRIVER_FUNCTIONS(DRIVER_SYMBOL)

#endif
