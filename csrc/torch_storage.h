/* Holding the bytes of a PyTorch storage, which PyTorch itself would free when it moves the storage. */
#ifndef BRIDGE_TORCH_STORAGE_H
#define BRIDGE_TORCH_STORAGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef void (*torch_deleter)(void *context);

/* How c10::StorageImpl begins. The adapter checks each field on samples before it relies on this. */
typedef struct {
    void *object_header[2];
    char *data;
    torch_deleter deleter;
    void *context;
    int16_t device;
    int64_t nbytes;
    bool nbytes_is_symbolic;
    bool resizable;
} torch_storage;

/* How c10::TensorImpl begins. */
typedef struct {
    void *object_header[2];
    torch_storage *storage;
} torch_tensor;

/* Stands in for a storage's deleter, and calls it after the storage and every view have let go.
 * PyTorch has a counting deleter too, but two threads can both find its count at zero. */
typedef struct {
    atomic_size_t holders;
    torch_deleter deleter;
    void *context;
} torch_bytes;

static void torch_bytes_release(void *held) {
    torch_bytes *bytes = held;
    if (atomic_fetch_sub_explicit(&bytes->holders, 1, memory_order_acq_rel) != 1) return;
    if (bytes->context != NULL) bytes->deleter(bytes->context);
    free(bytes);
}

/* Null if memory ran out. Only one thread at a time may call it. */
static inline torch_bytes *torch_bytes_hold(torch_storage *storage) {
    torch_bytes *bytes = storage->context;
    if (storage->deleter == torch_bytes_release) {
        atomic_fetch_add_explicit(&bytes->holders, 1, memory_order_relaxed);
    } else if ((bytes = malloc(sizeof *bytes)) != NULL) {
        atomic_init(&bytes->holders, 2);
        bytes->deleter = storage->deleter;
        bytes->context = storage->context;
        storage->context = bytes;
        storage->deleter = torch_bytes_release;
    }
    return bytes;
}

#endif
