/* The copy engine: host arrays of any layout into C order. Nothing here needs the GIL. */
#ifndef BRIDGE_COPY_H
#define BRIDGE_COPY_H

#include <stdbool.h>
#include <stdint.h>

#include "dlpack_abi.h"
#include "layout.h"

/* Callers may split each element along one more axis. */
enum { COPY_MAX_RANK = MAX_RANK + 1 };
enum { COPY_MAX_THREADS = 8, COPY_MAX_FILE_ELEMENT = 64 };
/* Of source and result together. For less, waking a thread takes longer than it saves. */
enum { COPY_BYTES_PER_THREAD = 512 << 10 };

enum { COPY_BFLOAT = 4 }; /* A DLPack code. */

typedef enum { COPY_DONE, COPY_MISFIT, COPY_NO_MEMORY, COPY_FILE_ENDED, COPY_READ_FAILED } copy_status;

/* Converts `count` adjacent elements, at any alignment. False if one does not fit the new type. */
typedef bool (*copy_conversion)(const char *source, char *result, int64_t count);

typedef struct {
    const char *data;
    const int64_t *strides;  /* In bytes. */
    int64_t size;            /* Bytes in an element. */
    copy_conversion swap;    /* Null, or from copy_find_swap. */
    copy_conversion convert; /* Null, or from copy_find_cast. Follows the swap. */
} copy_source;

/* In what follows, `shape` is that of a source, the result is in C order and overlaps no source,
 * and `threads` is the most that may be used. */

copy_status copy_array(int rank, const int64_t *shape, const copy_source *source, char *result,
                       int64_t result_size, int threads);

/* Joins `count` sources along a new axis, which comes before their own `axis`. One with
 * null `data` is left out, and its places in the result are undefined. */
copy_status copy_stack(int rank, const int64_t *shape, const copy_source *sources, int64_t count, int axis,
                       char *result, int64_t result_size, int threads);

/* Packs `count` values of 1 to 7 `bits`, one to a byte, lowest bits first; or unpacks them. The
 * source's elements are single bytes. Spare bits of the result are cleared. */
copy_status copy_repack(int rank, const int64_t *shape, const copy_source *source, int64_t count, int bits,
                        bool pack, char *result, int threads);

/* Copies that are gathered, and then run together. */
typedef struct copy_batch copy_batch;

typedef struct {
    int descriptor;
    int64_t offset; /* Of the first element. */
} copy_file;

typedef struct {
    copy_status status;
    int64_t number; /* Of the copy. */
    int error;      /* An errno, with COPY_READ_FAILED. */
} copy_failure;

copy_batch *copy_batch_new(void);
void copy_batch_free(copy_batch *);
/* As copy_array, but later. With a `file`, the source's `data` is not read, and its elements have at
 * most COPY_MAX_FILE_ELEMENT bytes. */
copy_status copy_batch_add(copy_batch *, int64_t number, int rank, const int64_t *shape,
                           const copy_source *source, const copy_file *file, char *result,
                           int64_t result_size);
/* About how many bytes the copies read and write. */
int64_t copy_batch_bytes(const copy_batch *);
/* Does a fraction of a second's work, so that the caller can look for signals. False once all is done,
 * or a copy has failed. */
bool copy_batch_step(copy_batch *, int threads, copy_failure *);

/* Each is null if the engine has no such kernel. */
copy_conversion copy_find_cast(DLDataType from, DLDataType to);
/* For float64 to float32, where a finite value that would become infinite does not fit. */
copy_conversion copy_find_finite_cast(void);
copy_conversion copy_find_swap(int64_t size);

/* The name of the kernel set in use: "avx512", "avx2", "neon" or "plain". */
const char *copy_kernel_set(void);

#endif
