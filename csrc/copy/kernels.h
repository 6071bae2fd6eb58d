/* One set of kernels for each instruction set, all made from the same templates. */
#ifndef BRIDGE_COPY_KERNELS_H
#define BRIDGE_COPY_KERNELS_H

#include "plan.h"

#if defined(__GNUC__)
#if defined(__x86_64__)
#define COPY_HAS_AVX
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define COPY_HAS_NEON
#endif
#endif

enum { COPY_FINITE_FLOAT = 255 }; /* In place of a DLPack code: see copy_find_finite_cast. */

typedef struct {
    int from, to; /* Each is a DLPack code << 8 | bits. */
    copy_conversion convert;
} copy_cast;

/* Between `groups` of eight values, a byte each, and as many groups of `bits` bytes. */
typedef void (*copy_packer)(const uint8_t *source, uint8_t *result, int64_t groups, int bits);

/* A list of kernels, each of which needs `width` bytes in a row and `height` bytes of adjacent rows. */
typedef struct copy_vector_kernel {
    int width, height;
    copy_move move;
    const struct copy_vector_kernel *narrower;
} copy_vector_kernel;

typedef struct {
    const char *name;
    copy_move cells;
    const copy_vector_kernel *transposes; /* For cells of 1, 2, 4 or 8 bytes. The lowest take 3 too. */
    const copy_vector_kernel *shuffles;
    copy_conversion swap16, swap32, swap64;
    const copy_cast *casts; /* Up to one with no `convert`. */
    copy_packer pack, unpack;
    /* May be null. For cells of 1, 2 or 4 bytes, where the rows or the columns do not fill a vector. */
    const copy_vector_kernel *thin_transposes;
} copy_kernels;

extern const copy_kernels copy_kernels_avx512, copy_kernels_avx2, copy_kernels_neon, copy_kernels_plain;
extern const copy_vector_kernel copy_avx2_transposes, copy_avx2_shuffles;
void copy_avx2_cells(const copy_tile *, const char *, char *, const int64_t *, copy_lookahead *);

/* The best set that this processor runs. */
const copy_kernels *copy_best_kernels(void);

#endif
