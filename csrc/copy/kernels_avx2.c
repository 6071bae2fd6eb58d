#include "kernels.h"

#ifdef COPY_HAS_AVX
#include <immintrin.h>
#include <string.h>

#define KERNEL static __attribute__((target("avx2,f16c")))
#define FLOATS 8

enum { LANES = 2, WINDOWS = 2 };
typedef __m256i vector;

KERNEL ALWAYS_INLINE vector load_windows(const char *first, const char *second) {
    return _mm256_loadu2_m128i((const void *)second, (const void *)first);
}

KERNEL ALWAYS_INLINE void store_window(char *place, vector value) {
    _mm_storeu_si128((void *)place, _mm256_castsi256_si128(value));
}

/* In this order, since the two may overlap. */
KERNEL ALWAYS_INLINE void store_windows(char *first, char *second, vector value) {
    store_window(first, value);
    _mm_storeu_si128((void *)second, _mm256_extracti128_si256(value, 1));
}

KERNEL ALWAYS_INLINE vector load_picks(const uint8_t *picks) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)picks));
}

KERNEL ALWAYS_INLINE vector pick(vector bytes, vector picks) { return _mm256_shuffle_epi8(bytes, picks); }

KERNEL ALWAYS_INLINE vector pick_in_lanes(vector bytes, const uint8_t *picks) {
    return pick(bytes, load_picks(picks));
}

KERNEL ALWAYS_INLINE vector load_lanes(const char *source, const int64_t *offsets, int step, int lanes) {
    return load_windows(source + offsets[0], source + offsets[(lanes - 1) * step]);
}

KERNEL ALWAYS_INLINE void store_lanes(char *place, vector value, int lanes) {
    if (lanes == 1) store_window(place, value);
    else _mm256_storeu_si256((void *)place, value);
}

KERNEL ALWAYS_INLINE void store_twelves(char *place, vector value, int lanes) {
    if (lanes == 1) {
        memcpy(place, &value, 12);
        return;
    }
    vector joined = _mm256_permutevar8x32_epi32(value, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 3, 7));
    store_window(place, joined);
    _mm_storel_epi64((void *)(place + VECTOR_BYTES), _mm256_extracti128_si256(joined, 1));
}

KERNEL ALWAYS_INLINE vector zip_low(vector a, vector b, int size) {
    if (size <= 2) return size == 1 ? _mm256_unpacklo_epi8(a, b) : _mm256_unpacklo_epi16(a, b);
    return size == 4 ? _mm256_unpacklo_epi32(a, b) : _mm256_unpacklo_epi64(a, b);
}

KERNEL ALWAYS_INLINE vector zip_high(vector a, vector b, int size) {
    if (size <= 2) return size == 1 ? _mm256_unpackhi_epi8(a, b) : _mm256_unpackhi_epi16(a, b);
    return size == 4 ? _mm256_unpackhi_epi32(a, b) : _mm256_unpackhi_epi64(a, b);
}

KERNEL ALWAYS_INLINE bool has_nan(__m256 values) {
    return _mm256_movemask_ps(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)) != 0;
}

KERNEL ALWAYS_INLINE bool narrow(const char *floats, char *halves) {
    __m256 values = _mm256_loadu_ps((const void *)floats);
    _mm_storeu_si128((void *)halves, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    return has_nan(values);
}

KERNEL ALWAYS_INLINE bool widen(const char *halves, char *floats) {
    __m256 values = _mm256_cvtph_ps(_mm_loadu_si128((const void *)halves));
    _mm256_storeu_ps((void *)floats, values);
    return has_nan(values);
}

#include "template_casts.h"
#include "template_cells.h"
#include "template_packing.h"
#include "template_shuffle.h"
#include "template_transpose.h"

KERNEL void transpose_narrow(const copy_tile *tile, const char *source, char *result,
                             const int64_t *row_result, copy_lookahead *ahead) {
    transpose_tile(tile, source, result, row_result, ahead, 1);
}

KERNEL ALWAYS_INLINE void store_halves(char *row, int64_t second, __m128i halves) {
    _mm_storel_epi64((void *)row, halves);
    _mm_storeh_pi((void *)(row + second), _mm_castsi128_ps(halves));
}

/* A row fills more than half of a lane, so the lane takes its first half-lane and its last. */
KERNEL ALWAYS_INLINE void transpose_few_columns(const copy_tile *tile, const char *source, char *result,
                                                const int64_t *row_result, copy_lookahead *ahead, int cell) {
    const int side = VECTOR_BYTES / cell, half = side / 2, adjacent = tile->adjacent_rows;
    const int64_t second_half = tile->columns - half;
    int64_t column_source[VECTOR_BYTES];
    for (int i = 0; i < side; i++) column_source[i] = tile->column_source[i % half + i / half * second_half];
    spread_fetches(ahead, tile->rows / adjacent * pieces(adjacent, LANES * side));
    for (int group = 0; group < tile->rows; group += adjacent) {
        const char *start = source + tile->row_source[group];
        for (int next = 0; next < adjacent; next += LANES * side) {
            int64_t low = smaller(next, adjacent - side), high = smaller(next + side, adjacent - side);
            const int64_t *low_rows = row_result + group + low, *high_rows = row_result + group + high;
            vector rows[VECTOR_BYTES];
            fetch_some(ahead);
            UNROLLED for (int i = 0; i < side; i++)
                rows[i] = load_windows(start + column_source[i] + low * cell,
                                       start + column_source[i] + high * cell);
            transpose_in_lanes(rows, cell);
            UNROLLED for (int i = 0; i < side; i++) {
                store_halves(result + low_rows[i], second_half * cell, _mm256_castsi256_si128(rows[i]));
                store_halves(result + high_rows[i], second_half * cell, _mm256_extracti128_si256(rows[i], 1));
            }
        }
    }
}

KERNEL void transpose_thin(const copy_tile *tile, const char *source, char *result, const int64_t *row_result,
                           copy_lookahead *ahead) {
    switch (tile->cell) {
        case 1: transpose_few_columns(tile, source, result, row_result, ahead, 1); break;
        case 2: transpose_few_columns(tile, source, result, row_result, ahead, 2); break;
        default: transpose_few_columns(tile, source, result, row_result, ahead, 4);
    }
}

void copy_avx2_cells(const copy_tile *tile, const char *source, char *result, const int64_t *row_result,
                     copy_lookahead *ahead) {
    move_cells(tile, source, result, row_result, ahead);
}

static const copy_vector_kernel narrow_transposes = {VECTOR_BYTES, VECTOR_BYTES, transpose_narrow, NULL};
const copy_vector_kernel copy_avx2_transposes = {2 * VECTOR_BYTES, VECTOR_BYTES, transpose,
                                                 &narrow_transposes};
static const copy_vector_kernel thin_transposes = {VECTOR_BYTES / 2, VECTOR_BYTES, transpose_thin, NULL};
const copy_vector_kernel copy_avx2_shuffles = {VECTOR_BYTES, 0, shuffle, NULL};

const copy_kernels copy_kernels_avx2 = {
    "avx2", move_cells, &copy_avx2_transposes, &copy_avx2_shuffles,
    swap16, swap32, swap64, casts, pack, unpack, &thin_transposes,
};
#endif
