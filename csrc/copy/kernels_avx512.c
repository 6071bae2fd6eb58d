/* Leaves short rows to the AVX2 set. */
#include "kernels.h"

#ifdef COPY_HAS_AVX
#include <immintrin.h>

#define KERNEL static __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi")))
#define FLOATS 16

enum { LANES = 4, WINDOWS = 1 };
typedef __m512i vector;

KERNEL ALWAYS_INLINE vector load(const void *place) { return _mm512_loadu_si512(place); }
KERNEL ALWAYS_INLINE void store(void *place, vector value) { _mm512_storeu_si512(place, value); }

#define load_windows(first, second) load(first)
#define store_windows(first, second, value) store(first, value)
#define store_window store
#define load_picks load

KERNEL ALWAYS_INLINE vector pick(vector bytes, vector picks) {
    return _mm512_maskz_permutexvar_epi8(~_mm512_movepi8_mask(picks), picks, bytes);
}

KERNEL ALWAYS_INLINE vector zip_low(vector a, vector b, int size) {
    if (size <= 2) return size == 1 ? _mm512_unpacklo_epi8(a, b) : _mm512_unpacklo_epi16(a, b);
    return size == 4 ? _mm512_unpacklo_epi32(a, b) : _mm512_unpacklo_epi64(a, b);
}

KERNEL ALWAYS_INLINE vector zip_high(vector a, vector b, int size) {
    if (size <= 2) return size == 1 ? _mm512_unpackhi_epi8(a, b) : _mm512_unpackhi_epi16(a, b);
    return size == 4 ? _mm512_unpackhi_epi32(a, b) : _mm512_unpackhi_epi64(a, b);
}

KERNEL ALWAYS_INLINE bool has_nan(__m512 values) {
    return _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q) != 0;
}

KERNEL ALWAYS_INLINE bool narrow(const char *floats, char *halves) {
    __m512 values = _mm512_loadu_ps(floats);
    _mm256_storeu_si256((void *)halves, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    return has_nan(values);
}

KERNEL ALWAYS_INLINE bool widen(const char *halves, char *floats) {
    __m512 values = _mm512_cvtph_ps(_mm256_loadu_si256((const void *)halves));
    _mm512_storeu_ps(floats, values);
    return has_nan(values);
}

#include "template_casts.h"
#include "template_packing.h"
#include "template_shuffle.h"
#include "template_square.h"

/* Transposes a square whose rows are whole cache lines, so that no line has to stay in the cache. */
KERNEL ALWAYS_INLINE void transpose_lines(const char *source, const int64_t *column_source, char *result,
                                          const int64_t *row_result, int cell) {
    const int side = VECTOR_BYTES / cell;
    vector rows[LANES][VECTOR_BYTES];
    for (int lane = 0; lane < LANES; lane++) {
        vector loaded[VECTOR_BYTES];
        UNROLLED for (int i = 0; i < side; i++) loaded[i] = load(source + column_source[lane * side + i]);
        transpose_in_lanes(loaded, cell);
        UNROLLED for (int i = 0; i < side; i++) rows[lane][i] = loaded[i];
    }
#define EVEN_LANES(a, b) _mm512_shuffle_i32x4(a, b, 0x88)
#define ODD_LANES(a, b) _mm512_shuffle_i32x4(a, b, 0xdd)
    for (int i = 0; i < side; i++) {
        vector even[] = {EVEN_LANES(rows[0][i], rows[1][i]), EVEN_LANES(rows[2][i], rows[3][i])};
        vector odd[] = {ODD_LANES(rows[0][i], rows[1][i]), ODD_LANES(rows[2][i], rows[3][i])};
        store(result + row_result[i], EVEN_LANES(even[0], even[1]));
        store(result + row_result[side + i], EVEN_LANES(odd[0], odd[1]));
        store(result + row_result[2 * side + i], ODD_LANES(even[0], even[1]));
        store(result + row_result[3 * side + i], ODD_LANES(odd[0], odd[1]));
    }
}

KERNEL ALWAYS_INLINE void transpose_cells(const copy_tile *tile, const char *source, char *result,
                                          const int64_t *row_result, copy_lookahead *ahead, int cell) {
    const int side = LINE_BYTES / cell, columns = tile->columns, adjacent = tile->adjacent_rows;
    const int across = (int)pieces(columns, side), down = (int)pieces(adjacent, side);
    spread_fetches(ahead, tile->rows / adjacent * across * down);
    for (int group = 0; group < tile->rows; group += adjacent) {
        for (int i = 0; i < across; i++) {
            for (int j = 0; j < down; j++) {
                int64_t column = smaller(i * side, columns - side), row = smaller(j * side, adjacent - side);
                fetch_some(ahead);
                transpose_lines(source + tile->row_source[group] + row * cell, tile->column_source + column,
                                result + column * cell, row_result + group + row, cell);
            }
        }
    }
}

KERNEL void transpose(const copy_tile *tile, const char *source, char *result, const int64_t *row_result,
                      copy_lookahead *ahead) {
    switch (tile->cell) {
        case 1: transpose_cells(tile, source, result, row_result, ahead, 1); break;
        case 2: transpose_cells(tile, source, result, row_result, ahead, 2); break;
        case 4: transpose_cells(tile, source, result, row_result, ahead, 4); break;
        default: transpose_cells(tile, source, result, row_result, ahead, 8);
    }
}

KERNEL ALWAYS_INLINE uint64_t first_bytes(int64_t count) {
    return count >= LINE_BYTES ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}

/* A line of columns, by adjacent rows that fill less than a lane. */
KERNEL ALWAYS_INLINE void transpose_few_rows(const char *source, const int64_t *column_source, int columns,
                                             char *result, const int64_t *row_result, int rows, int cell) {
    const int side = VECTOR_BYTES / cell;
    const __mmask16 in_rows = (__mmask16)first_bytes(rows * cell);
    vector built[VECTOR_BYTES];
#define LANE(lane) _mm_maskz_loadu_epi8(in_rows, source + column_source[lane * side + i])
    UNROLLED for (int i = 0; i < side; i++) {
        built[i] = _mm512_inserti32x4(_mm512_castsi128_si512(LANE(0)), LANE(1), 1);
        built[i] = _mm512_inserti32x4(_mm512_inserti32x4(built[i], LANE(2), 2), LANE(3), 3);
    }
    transpose_in_lanes(built, cell);
    UNROLLED for (int i = 0; i < side - 1; i++)
        if (i < rows) _mm512_mask_storeu_epi8(result + row_result[i], first_bytes(columns * cell), built[i]);
}

/* A line of adjacent rows, by columns that fill less than a lane. */
KERNEL ALWAYS_INLINE void transpose_few_columns(const char *source, const int64_t *column_source, int columns,
                                                char *result, const int64_t *row_result, int rows, int cell) {
    const int side = VECTOR_BYTES / cell;
    const __mmask16 in_columns = (__mmask16)first_bytes(columns * cell);
    vector built[VECTOR_BYTES];
    _Alignas(LINE_BYTES) __m128i lanes[VECTOR_BYTES][LANES];
    UNROLLED for (int i = 0; i < side; i++)
        built[i] = _mm512_maskz_loadu_epi8(first_bytes(rows * cell), source + column_source[i]);
    transpose_in_lanes(built, cell);
    UNROLLED for (int i = 0; i < side; i++) store(lanes[i], built[i]);
    UNROLLED_BY_FOUR for (unsigned row = 0; row < (unsigned)rows; row++)
        _mm_mask_storeu_epi8(result + row_result[row], in_columns, lanes[row % side][row / side]);
}

/* Masks keep each load and store to the tile's own bytes. */
KERNEL ALWAYS_INLINE void transpose_thin_cells(const copy_tile *tile, const char *source, char *result,
                                               const int64_t *row_result, copy_lookahead *ahead, int cell) {
    const int line = LINE_BYTES / cell, columns = tile->columns, adjacent = tile->adjacent_rows;
    int64_t column_source[MAX_COLUMNS]; /* Up to a whole line, with the last column repeated. */
    for (int column = 0; column < pieces(columns, line) * line; column++)
        column_source[column] = tile->column_source[smaller(column, columns - 1)];
    spread_fetches(ahead, tile->rows / adjacent * pieces(larger(columns, adjacent), line));
    for (int group = 0; group < tile->rows; group += adjacent) {
        const char *start = source + tile->row_source[group];
        for (int at = 0; at < larger(columns, adjacent); at += line) {
            fetch_some(ahead);
            if (adjacent * cell < VECTOR_BYTES)
                transpose_few_rows(start, column_source + at, columns - at, result + at * cell,
                                   row_result + group, adjacent, cell);
            else
                transpose_few_columns(start + at * cell, column_source, columns, result,
                                      row_result + group + at, (int)smaller(line, adjacent - at), cell);
        }
    }
}

KERNEL void transpose_thin(const copy_tile *tile, const char *source, char *result, const int64_t *row_result,
                           copy_lookahead *ahead) {
    switch (tile->cell) {
        case 1: transpose_thin_cells(tile, source, result, row_result, ahead, 1); break;
        case 2: transpose_thin_cells(tile, source, result, row_result, ahead, 2); break;
        default: transpose_thin_cells(tile, source, result, row_result, ahead, 4);
    }
}

static const copy_vector_kernel transposes = {LINE_BYTES, LINE_BYTES, transpose, &copy_avx2_transposes};
static const copy_vector_kernel thin_transposes = {0, 0, transpose_thin, NULL};
static const copy_vector_kernel shuffles = {WIDEST_WINDOW, 0, shuffle, &copy_avx2_shuffles};

const copy_kernels copy_kernels_avx512 = {
    "avx512", copy_avx2_cells, &transposes, &shuffles, swap16, swap32, swap64, casts, pack, unpack,
    &thin_transposes,
};
#endif
