/* The device's copies: a strided gather and a tiled transposition, each with or without a cast.
 *
 * `make ptx` compiles this file to bridge/_cuda/kernels.ptx. It is also plain C, and the tests compile it for
 * the host with their own definitions of the macros below. So it uses no intrinsic, and does in integers
 * whatever a GPU and a CPU might do differently. */
#include "job.h"

#ifdef __CUDACC__
#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(KERNEL_THREADS) name(const kernel_job job)
#define DEVICE static __device__ __forceinline__
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define AT(type, address) (*(type *)(address))
#define UNROLL(times) _Pragma(#times)
#define ALIGNED(bytes) __align__(bytes)
#endif

typedef unsigned long long u64;
typedef struct ALIGNED(16) {
    u64 low, high;
} vector;

/* Casts. Each gives the bits that NumPy and ml_dtypes give, those of a NaN included. */

enum { FLOAT16 = KERNEL_FLOAT + 2, FLOAT32 = KERNEL_FLOAT + 4, FLOAT64 = KERNEL_FLOAT + 8 };
enum { BFLOAT16 = KERNEL_BFLOAT + 2 };

#define REINTERPRET(name, from_type, to_type) \
    DEVICE to_type name(from_type value) {    \
        to_type same;                         \
        memcpy(&same, &value, sizeof same);   \
        return same;                          \
    }
REINTERPRET(float_of, unsigned, float)
REINTERPRET(double_of, u64, double)
REINTERPRET(bits_of_float, float, unsigned)
REINTERPRET(bits_of_double, double, u64)

DEVICE int size_of(int type) { return type & KERNEL_SIZE_MASK; }
DEVICE int kind_of(int type) { return type & ~KERNEL_SIZE_MASK; }
DEVICE u64 sign_of(int type) { return 1ull << (8 * size_of(type) - 1); }
DEVICE int fraction_of(int type) {
    return type == FLOAT32 ? 23 : type == BFLOAT16 ? 7 : type == FLOAT16 ? 10 : 52;
}
DEVICE u64 infinity_of(int type) { return sign_of(type) - (1ull << fraction_of(type)); }

/* The next few take and give magnitudes that are not NaNs. They round to nearest, and ties to even. */

DEVICE float widened(unsigned bits, int from) {
    if (from != FLOAT16) return float_of(from == BFLOAT16 ? bits << 16 : bits);
    if (bits < 0x400) return (float)bits * (1.0f / (1 << 24));
    return float_of(bits == 0x7c00 ? 0x7f800000 : (bits << 13) + 0x38000000);
}

DEVICE unsigned narrowed(float value, int to) {
    unsigned bits = bits_of_float(value);
    if (to == FLOAT32) return bits;
    if (to == BFLOAT16) return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    if (value >= 65520.0f) return 0x7c00;
    /* The sum's last place is that of a subnormal float16, so the addition rounds. */
    if (bits < 0x38800000) return bits_of_float(value + 0.5f) - bits_of_float(0.5f);
    return (bits - 0x38000000 + 0xfff + (bits >> 13 & 1)) >> 13;
}

/* Drops the `low` bits. The last bit kept says whether any was set, so a later rounding is the only one. */
DEVICE u64 rounded_to_odd(u64 bits, int low) {
    const u64 dropped = (1ull << low) - 1;
    return (bits | ((bits & dropped) + dropped)) & ~dropped;
}

DEVICE u64 cast_magnitude(u64 bits, int from, int to) {
    if (from == FLOAT64)
        return narrowed((float)double_of(to == FLOAT32 ? bits : rounded_to_odd(bits, 40)), to);
    const float value = widened((unsigned)bits, from);
    return to == FLOAT64 ? bits_of_double(value) : narrowed(value, to);
}

DEVICE u64 float_from_integer(u64 magnitude, int to) {
    if (to == FLOAT64) return bits_of_double((double)magnitude);
    if (to != BFLOAT16 || magnitude >> 24 == 0) return narrowed((float)magnitude, to);
    const double exact = (double)(magnitude >> 53 ? rounded_to_odd(magnitude, 11) : magnitude);
    return cast_magnitude(bits_of_double(exact), FLOAT64, BFLOAT16);
}

DEVICE u64 cast_nan(u64 bits, int from, int to) {
    const u64 quiet = 1ull << 63;
    u64 payload = bits << (64 - fraction_of(from));
    if (to == BFLOAT16 || (from == BFLOAT16 && to == FLOAT16))
        payload = quiet;
    else if (from != FLOAT16 && to != FLOAT16 && (from == FLOAT64 || to == FLOAT64))
        payload |= quiet;
    payload >>= 64 - fraction_of(to);
    return infinity_of(to) | (payload ? payload : 1);
}

DEVICE u64 cast_float(u64 bits, const kernel_layout *layout) {
    const int from = layout->from, to = layout->to;
    const u64 sign = bits & sign_of(from) ? sign_of(to) : 0, magnitude = bits & (sign_of(from) - 1);
    if (magnitude > infinity_of(from)) return sign | cast_nan(magnitude, from, to);
    const u64 result = cast_magnitude(magnitude, from, to);
    if (layout->keep_finite && result == infinity_of(to) && magnitude != infinity_of(from))
        AT(unsigned char, layout->misfit) = 1;
    return sign | result;
}

DEVICE u64 cast_integer(u64 bits, const kernel_layout *layout) {
    const int from = layout->from, to = layout->to;
    if (kind_of(from) == KERNEL_BOOL) bits = bits != 0;
    const int negative = kind_of(from) == KERNEL_SIGNED && bits & sign_of(from);
    const u64 magnitude = negative ? 2 * sign_of(from) - bits : bits, ones = 2 * sign_of(to) - 1;
    if (kind_of(to) >= KERNEL_FLOAT) {
        const u64 result = float_from_integer(magnitude, to);
        if (layout->keep_finite && result == infinity_of(to)) AT(unsigned char, layout->misfit) = 1;
        return (negative ? sign_of(to) : 0) | result;
    }
    const u64 highest = kind_of(to) == KERNEL_BOOL ? 1 : kind_of(to) == KERNEL_SIGNED ? ones >> 1 : ones;
    const u64 lowest = kind_of(to) == KERNEL_SIGNED ? sign_of(to) : 0;
    if (magnitude > (negative ? lowest : highest)) AT(unsigned char, layout->misfit) = 1;
    return (negative ? 0 - magnitude : magnitude) & ones;
}

/* Elements. A `size` is a constant once these are inlined. CAST stands for those of the layout's types. */

enum { CAST = 0 };

DEVICE u64 load(u64 address, int size, const kernel_layout *layout) {
    if (size == CAST) size = size_of(layout->from);
    if (size == 4) return AT(const unsigned, address);
    if (size == 2) return AT(const unsigned short, address);
    return size == 1 ? AT(const unsigned char, address) : AT(const u64, address);
}

DEVICE u64 converted(u64 bits, int size, const kernel_layout *layout) {
    if (size != CAST) return bits;
    return kind_of(layout->from) >= KERNEL_FLOAT ? cast_float(bits, layout) : cast_integer(bits, layout);
}

DEVICE void store(u64 address, u64 bits, int size, const kernel_layout *layout) {
    if (size == CAST) size = size_of(layout->to);
    if (size == 4) AT(unsigned, address) = (unsigned)bits;
    else if (size == 2) AT(unsigned short, address) = (unsigned short)bits;
    else if (size == 1) AT(unsigned char, address) = (unsigned char)bits;
    else AT(u64, address) = bits;
}

typedef struct {
    long long source, result; /* Offsets in bytes. */
    unsigned along_first;     /* The index on the first of the axes. */
} place;

/* The place of an element, counted through the axes from `first` up to `end`. */
DEVICE place locate(const kernel_layout *layout, int first, int end, unsigned index) {
    place found = {0, 0, index};
    UNROLL(unroll 1)
    for (int at = first; at < end - 1; at++) {
        const kernel_axis *axis = &layout->axes[at];
        const unsigned outer = ((unsigned)((u64)index * axis->multiplier >> 32) + index) >> axis->shift;
        const unsigned along = index - outer * axis->extent;
        found.source += along * axis->source_stride;
        found.result += along * axis->result_stride;
        if (at == first) found.along_first = along;
        index = outer;
    }
    found.source += index * layout->axes[end - 1].source_stride;
    found.result += index * layout->axes[end - 1].result_stride;
    return found;
}

/* Each thread makes one vector of the result, or else one element. */
DEVICE void gather(const kernel_job *job, int size) {
    const kernel_layout *layout = &job->layout;
    const kernel_piece piece = job->pieces[blockIdx.y];
    unsigned index = (blockIdx.x * KERNEL_THREADS + threadIdx.x) * layout->per_thread;
    if (index >= piece.count) return;
    if (size == KERNEL_VECTOR_BYTES) {
        const place at = locate(layout, 0, layout->rank, index);
        AT(vector, piece.result + at.result) = AT(const vector, piece.source + at.source);
        return;
    }
    if (layout->per_thread == 1 || piece.count - index < layout->per_thread) {
        const unsigned end = layout->per_thread == 1 ? index + 1 : piece.count;
        UNROLL(unroll 1)
        for (; index < end; index++) {
            const place at = locate(layout, 0, layout->rank, index);
            const u64 bits = converted(load(piece.source + at.source, size, layout), size, layout);
            store(piece.result + at.result, bits, size, layout);
        }
        return;
    }
    place at = locate(layout, 0, layout->rank, index);
    const u64 result = piece.result + at.result;
    const int width = 8 * (size == CAST ? size_of(layout->to) : size);
    vector made = {0, 0};
    UNROLL(unroll 2)
    for (int bit = 0; bit < 8 * KERNEL_VECTOR_BYTES; bit += width, index++) {
        if (at.along_first == layout->axes[0].extent) at = locate(layout, 0, layout->rank, index);
        const u64 bits = converted(load(piece.source + at.source, size, layout), size, layout) << (bit & 63);
        made.low |= bit < 64 ? bits : 0;
        made.high |= bit < 64 ? 0 : bits;
        at.source += layout->axes[0].source_stride;
        at.along_first++;
    }
    AT(vector, result) = made;
}

/* Each block reads a tile along its rows, which lie close together in the source, and writes it along its
 * columns. As in csrc/copy, tables give the offsets of both, so the loops see two axes whatever the rank. */
typedef struct {
    long long row_source[KERNEL_TILE], row_result[KERNEL_TILE];
    long long column_source[KERNEL_TILE], column_result[KERNEL_TILE];
} tile_tables;

/* The spare word puts the cells of a row in different banks. An element of 8 bytes takes two planes. */
typedef unsigned tile_plane[KERNEL_TILE][KERNEL_TILE + 1];

DEVICE unsigned at_most(unsigned value, unsigned limit) { return value < limit ? value : limit; }

DEVICE void transpose(const kernel_job *job, int size, tile_tables *tables, tile_plane *planes) {
    const kernel_layout *layout = &job->layout;
    const kernel_piece piece = job->pieces[blockIdx.y];
    const unsigned columns = layout->columns, rows = piece.count / columns;
    const unsigned across = (columns + KERNEL_TILE - 1) / KERNEL_TILE;
    const unsigned first_row = blockIdx.x / across * KERNEL_TILE;
    const unsigned first_column = blockIdx.x % across * KERNEL_TILE;
    const unsigned lane = threadIdx.x % KERNEL_TILE, line = threadIdx.x / KERNEL_TILE;
    const int lines = KERNEL_THREADS / KERNEL_TILE, is_wide = size == 8 || size == CAST;
    if (first_row >= rows) return; /* The whole block leaves, so none waits at a barrier. */

    /* Past an edge the last row or column is read again, so that no load needs a test. */
    if (line == 0) {
        const unsigned row = at_most(first_row + lane, rows - 1);
        const place at = locate(layout, layout->column_rank, layout->rank, row);
        tables->row_source[lane] = at.source;
        tables->row_result[lane] = at.result;
    } else if (line == 1) {
        const place at = locate(layout, 0, layout->column_rank, at_most(first_column + lane, columns - 1));
        tables->column_source[lane] = at.source;
        tables->column_result[lane] = at.result;
    }
    BARRIER();

    const u64 source = piece.source + tables->row_source[lane];
    u64 loaded[KERNEL_TILE * KERNEL_TILE / KERNEL_THREADS];
    UNROLL(unroll)
    for (int turn = 0; turn < KERNEL_TILE / lines; turn++)
        loaded[turn] = load(source + tables->column_source[turn * lines + line], size, layout);
    UNROLL(unroll)
    for (int turn = 0; turn < KERNEL_TILE / lines; turn++) {
        planes[0][turn * lines + line][lane] = (unsigned)loaded[turn];
        if (is_wide) planes[1][turn * lines + line][lane] = (unsigned)(loaded[turn] >> 32);
    }
    BARRIER();

    if (first_column + lane >= columns) return;
    const u64 result = piece.result + tables->column_result[lane];
    UNROLL(unroll 1)
    for (unsigned row = line; row < at_most(rows - first_row, KERNEL_TILE); row += lines) {
        const u64 bits = planes[0][lane][row] | (is_wide ? (u64)planes[1][lane][row] << 32 : 0);
        store(result + tables->row_result[row], converted(bits, size, layout), size, layout);
    }
}

#define TRANSPOSITION(name, size, plane_count)  \
    KERNEL(name) {                              \
        SHARED tile_tables tables;              \
        SHARED tile_plane planes[plane_count];  \
        transpose(&job, size, &tables, planes); \
    }

KERNEL(gather_1) { gather(&job, 1); }
KERNEL(gather_2) { gather(&job, 2); }
KERNEL(gather_4) { gather(&job, 4); }
KERNEL(gather_8) { gather(&job, 8); }
KERNEL(gather_16) { gather(&job, 16); }
KERNEL(gather_cast) { gather(&job, CAST); }
TRANSPOSITION(transpose_1, 1, 1)
TRANSPOSITION(transpose_2, 2, 1)
TRANSPOSITION(transpose_4, 4, 1)
TRANSPOSITION(transpose_8, 8, 2)
TRANSPOSITION(transpose_cast, CAST, 2)
