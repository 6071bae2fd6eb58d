/* The C API of bridge, for C99 and C++11. `bridge.get_include()` gives this file's folder, and there is
 * nothing to link: the functions are reached through a capsule.
 *
 * Each function but bridge_release needs the GIL, and fails by setting a Python exception and
 * returning null or -1. Ownership passes only on success. */
#ifndef BRIDGE_H
#define BRIDGE_H

#include <Python.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Versions only add. An extension runs with any release whose version is at least its header's. */
#define BRIDGE_API_VERSION 1

/* DLPack 1.x's structs, field for field, under names that cannot clash with dlpack.h. */

typedef struct BridgeDevice {
    int32_t device_type;
    int32_t device_id;
} BridgeDevice;

typedef struct BridgeDType {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
} BridgeDType;

typedef struct BridgeTensor {
    void *data;
    BridgeDevice device;
    int32_t ndim;
    BridgeDType dtype;
    int64_t *shape;
    int64_t *strides; /* In elements. */
    uint64_t byte_offset;
} BridgeTensor;

typedef struct BridgeVersion {
    uint32_t major;
    uint32_t minor;
} BridgeVersion;

typedef struct BridgeManagedTensor {
    BridgeVersion version;
    void *manager_ctx;
    void (*deleter)(struct BridgeManagedTensor *self);
    uint64_t flags;
    BridgeTensor dl_tensor;
} BridgeManagedTensor;

enum { BRIDGE_DEVICE_CPU = 1, BRIDGE_DEVICE_CUDA = 2 };

/* The bits of BridgeManagedTensor.flags. */
enum { BRIDGE_FLAG_READ_ONLY = 1, BRIDGE_FLAG_IS_COPIED = 2, BRIDGE_FLAG_PADDED = 4 };

/* What bridge_borrow can be asked for. */
enum {
    BRIDGE_ON_CPU = 1,
    BRIDGE_C_ORDER = 2,
    BRIDGE_WRITABLE = 4,
    BRIDGE_MAY_COPY = 8 /* Without this, a tensor that would need a copy is an error. */
};

/* TensorFlow's numbers, so a TF_DataType or a tensorflow::DataType will do as well. */
enum {
    BRIDGE_DT_INVALID = 0,
    BRIDGE_DT_FLOAT = 1,
    BRIDGE_DT_DOUBLE = 2,
    BRIDGE_DT_INT32 = 3,
    BRIDGE_DT_UINT8 = 4,
    BRIDGE_DT_INT16 = 5,
    BRIDGE_DT_INT8 = 6,
    BRIDGE_DT_STRING = 7,
    BRIDGE_DT_COMPLEX64 = 8,
    BRIDGE_DT_INT64 = 9,
    BRIDGE_DT_BOOL = 10,
    BRIDGE_DT_QINT8 = 11,
    BRIDGE_DT_QUINT8 = 12,
    BRIDGE_DT_QINT32 = 13,
    BRIDGE_DT_BFLOAT16 = 14,
    BRIDGE_DT_QINT16 = 15,
    BRIDGE_DT_QUINT16 = 16,
    BRIDGE_DT_UINT16 = 17,
    BRIDGE_DT_COMPLEX128 = 18,
    BRIDGE_DT_HALF = 19,
    BRIDGE_DT_RESOURCE = 20,
    BRIDGE_DT_VARIANT = 21,
    BRIDGE_DT_UINT32 = 22,
    BRIDGE_DT_UINT64 = 23,
    BRIDGE_DT_FLOAT8_E5M2 = 24,
    BRIDGE_DT_FLOAT8_E4M3FN = 25,
    BRIDGE_DT_FLOAT8_E4M3FNUZ = 26,
    BRIDGE_DT_FLOAT8_E4M3B11FNUZ = 27,
    BRIDGE_DT_FLOAT8_E5M2FNUZ = 28,
    BRIDGE_DT_INT4 = 29,
    BRIDGE_DT_UINT4 = 30,
    BRIDGE_DT_INT2 = 31,
    BRIDGE_DT_UINT2 = 32,
    BRIDGE_DT_FLOAT4_E2M1FN = 33
};

/* Runs once, on whichever thread lets go last, with or without the GIL. */
typedef void (*BridgeDeallocator)(void *data, size_t len, void *arg);

/* What the capsule holds. Call the functions below instead. */
typedef struct BridgeAPI {
    uint32_t version;
    PyObject *(*new_tensor)(int, const int64_t *, int, void *, size_t, BridgeDeallocator, void *);
    PyObject *(*from_dlpack)(BridgeManagedTensor *);
    BridgeManagedTensor *(*borrow)(PyObject *, unsigned int, void *);
    int (*dtype_to_dlpack)(int, BridgeDType *);
    int (*dtype_from_dlpack)(BridgeDType);
} BridgeAPI;

/* Each source file keeps its own pointer, found on first use. */
static inline const BridgeAPI *bridge_api(void) {
    static const BridgeAPI *api;
    if (api != NULL) return api;
    PyObject *module = PyImport_ImportModule("bridge._capi");
    if (module == NULL) return NULL;
    Py_DECREF(module);
    const BridgeAPI *found = (const BridgeAPI *)PyCapsule_Import("bridge._capi.API", 0);
    if (found != NULL && found->version < BRIDGE_API_VERSION) {
        PyErr_Format(PyExc_ImportError,
                     "This extension needs version %d of bridge's C API, and the installed bridge has "
                     "version %d. Upgrade dlpack-bridge.",
                     BRIDGE_API_VERSION, (int)found->version);
        return NULL;
    }
    return api = found;
}

/* Call it as your module starts, so that a missing or older bridge fails the import. Returns 0. */
static inline int bridge_import(void) { return bridge_api() ? 0 : -1; }

/* A new bridge.Tensor in C order on the `len` bytes of host memory at `data`. Never copies. */
static inline PyObject *bridge_new_tensor(int dtype, const int64_t *dims, int num_dims, void *data,
                                          size_t len, BridgeDeallocator deallocator, void *arg) {
    const BridgeAPI *api = bridge_api();
    return api ? api->new_tensor(dtype, dims, num_dims, data, len, deallocator, arg) : NULL;
}

/* A new bridge.Tensor that owns `tensor`: for any strides, device, DLPack dtype and flags. */
static inline PyObject *bridge_from_dlpack(BridgeManagedTensor *tensor) {
    const BridgeAPI *api = bridge_api();
    return api ? api->from_dlpack(tensor) : NULL;
}

/* As bridge_borrow, with CUDA memory made ready on `stream`, a cudaStream_t. Host memory ignores it. */
static inline BridgeManagedTensor *bridge_borrow_on_stream(PyObject *object, unsigned int needs,
                                                           void *stream) {
    const BridgeAPI *api = bridge_api();
    return api ? api->borrow(object, needs, stream) : NULL;
}

/* The memory of any framework's tensor, aligned to its element type and valid until bridge_release. */
static inline BridgeManagedTensor *bridge_borrow(PyObject *object, unsigned int needs) {
    return bridge_borrow_on_stream(object, needs, NULL);
}

/* From any thread, with or without the GIL. Null is ignored. */
static inline void bridge_release(BridgeManagedTensor *tensor) {
    if (tensor != NULL && tensor->deleter != NULL) tensor->deleter(tensor);
}

/* Stores DLPack's type for a BRIDGE_DT_ number. Returns 0. */
static inline int bridge_dtype_to_dlpack(int dtype, BridgeDType *out) {
    const BridgeAPI *api = bridge_api();
    return api ? api->dtype_to_dlpack(dtype, out) : -1;
}

/* Returns the BRIDGE_DT_ number of DLPack's type. */
static inline int bridge_dtype_from_dlpack(BridgeDType dtype) {
    const BridgeAPI *api = bridge_api();
    return api ? api->dtype_from_dlpack(dtype) : -1;
}

/* To and from dlpack.h's own types, whether that is included before this file or after it. */

struct DLManagedTensorVersioned;

static inline struct DLManagedTensorVersioned *bridge_to_dl(BridgeManagedTensor *tensor) {
    return (struct DLManagedTensorVersioned *)tensor;
}

static inline BridgeManagedTensor *bridge_from_dl(struct DLManagedTensorVersioned *tensor) {
    return (BridgeManagedTensor *)tensor;
}

#ifdef __cplusplus
}
#endif

/* `dtype` as a DLDataType or a BridgeDType. It is evaluated three times. */
#ifdef __cplusplus
#define BRIDGE_DTYPE_AS(Type, dtype) (Type{(dtype).code, (dtype).bits, (dtype).lanes})
#else
#define BRIDGE_DTYPE_AS(Type, dtype) ((Type){(dtype).code, (dtype).bits, (dtype).lanes})
#endif

#endif
