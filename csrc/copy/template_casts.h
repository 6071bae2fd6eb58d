/* Byte swaps and casts, in loops that compilers vectorise. Each cast gives the bits that NumPy and
 * ml_dtypes give. The including file defines KERNEL. With FLOATS it also defines `narrow` and `widen`, which
 * convert so many values between float32 and float16, and say whether one is a NaN. */
#include <string.h>

/* Defines a copy_conversion. `value` and `checked` are expressions in `x`; the second must fit 32 bits. */
#define CHECKED_LOOP(name, from_type, to_type, value, checked)                        \
    KERNEL ALWAYS_INLINE bool name(const char *source, char *result, int64_t count) { \
        uint64_t seen = 0;                                                            \
        for (int64_t i = 0; i < count; i++) {                                         \
            from_type x;                                                              \
            memcpy(&x, source + i * sizeof x, sizeof x);                              \
            to_type converted = (to_type)(value);                                     \
            memcpy(result + i * sizeof converted, &converted, sizeof converted);      \
            seen |= (checked);                                                        \
        }                                                                             \
        return seen >> 32 == 0;                                                       \
    }
#define LOOP(name, from_type, to_type, value) CHECKED_LOOP(name, from_type, to_type, value, 0)

KERNEL ALWAYS_INLINE uint32_t reversed32(uint32_t x) {
    return x << 24 | (x & 0xff00) << 8 | (x >> 8 & 0xff00) | x >> 24;
}

LOOP(swap16, uint16_t, uint16_t, x << 8 | x >> 8)
LOOP(swap32, uint32_t, uint32_t, reversed32(x))
LOOP(swap64, uint64_t, uint64_t, (uint64_t)reversed32((uint32_t)x) << 32 | reversed32((uint32_t)(x >> 32)))

KERNEL ALWAYS_INLINE float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

KERNEL ALWAYS_INLINE uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To nearest, ties to even. A NaN keeps only its sign. */
KERNEL ALWAYS_INLINE uint32_t bfloat16_of(uint32_t bits) {
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), nan = (bits & 0x80000000) | 0x7fc00000;
    return ((int32_t)(bits & 0x7fffffff) > 0x7f800000 ? nan : rounded) >> 16;
}

/* A float32 that rounds to either 16-bit type as the float64 itself would. It keeps twelve bits of
 * the fraction, the last of which says whether anything was dropped. */
KERNEL ALWAYS_INLINE float rounded_to_odd(uint64_t bits) {
    const uint64_t dropped = ((uint64_t)1 << 40) - 1;
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    double value;
    memcpy(&value, &bits, sizeof value);
    return (float)value;
}

/* From halfway between the largest float32 and the next power of two, a value rounds to infinity. */
KERNEL ALWAYS_INLINE bool overflows_float32(double value) {
    const uint64_t halfway = 0x47effffff0000000, infinity = 0x7ff0000000000000;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (bits & INT64_MAX) - halfway < infinity - halfway;
}

LOOP(boolean_to_float32, uint8_t, float, x != 0)
LOOP(boolean_to_float64, uint8_t, double, x != 0)
LOOP(uint8_to_float32, uint8_t, float, x)
LOOP(uint8_to_float64, uint8_t, double, x)
LOOP(uint8_to_bfloat16, uint8_t, uint16_t, bits_of(x) >> 16)
LOOP(int8_to_float32, int8_t, float, x)
LOOP(uint16_to_float32, uint16_t, float, x)
LOOP(int16_to_float32, int16_t, float, x)
LOOP(int32_to_float32, int32_t, float, x)
LOOP(int32_to_float64, int32_t, double, x)
LOOP(int32_to_int64, int32_t, int64_t, x)
LOOP(int64_to_float32, int64_t, float, x)
LOOP(int64_to_float64, int64_t, double, x)
CHECKED_LOOP(int64_to_int32, uint64_t, uint32_t, x, x + 0x80000000)
CHECKED_LOOP(uint64_to_uint32, uint64_t, uint32_t, x, x)
LOOP(bfloat16_to_float32, uint16_t, uint32_t, (uint32_t)x << 16)
LOOP(bfloat16_to_float64, uint16_t, double, float_of((uint32_t)x << 16))
LOOP(float32_to_bfloat16, uint32_t, uint16_t, bfloat16_of(x))
LOOP(float32_to_float64, float, double, x)
LOOP(float64_to_bfloat16, uint64_t, uint16_t, bfloat16_of(bits_of(rounded_to_odd(x))))
LOOP(float64_to_float32, double, float, x)
CHECKED_LOOP(float64_to_finite32, double, float, x, (uint64_t)overflows_float32(x) << 32)

#ifdef FLOATS
LOOP(float32_to_float32, uint32_t, uint32_t, x)
LOOP(float64_to_odd, uint64_t, float, rounded_to_odd(x))
LOOP(bfloat16_to_plain_nans, uint16_t, uint32_t, bfloat16_of((uint32_t)x << 16) << 16)

/* The bits of a NaN in a type of another width, with as much of its payload as fits. */
KERNEL ALWAYS_INLINE uint64_t resized_nan(uint64_t nan, int from_bits, int to_bits) {
    const int from_fraction = from_bits == 16 ? 10 : from_bits == 32 ? 23 : 52;
    const int to_fraction = to_bits == 16 ? 10 : to_bits == 32 ? 23 : 52;
    uint64_t payload = nan << (64 - from_fraction) >> (64 - to_fraction);
    uint64_t sign = (uint64_t)1 << (to_bits - 1), infinity = sign - ((uint64_t)1 << to_fraction);
    return (nan >> (from_bits - 1) ? sign : 0) | infinity | (payload ? payload : 1);
}

/* Processors make a signalling NaN quiet, and NumPy's float16 casts do not. So NaNs are done again. Every
 * processor with these kernels is little-endian. */
KERNEL ALWAYS_INLINE void redo_nans(const char *source, int from_size, char *result, int to_size) {
    for (int i = 0; i < FLOATS; i++, source += from_size, result += to_size) {
        uint64_t bits = 0;
        memcpy(&bits, from_size == 2 ? source : result, 2);
        if ((bits & 0x7fff) <= 0x7c00) continue;
        memcpy(&bits, source, from_size);
        bits = resized_nan(bits, 8 * from_size, 8 * to_size);
        memcpy(result, &bits, to_size);
    }
}

/* Defines a copy_conversion from one that takes `group` values. */
#define IN_GROUPS(name, group, from_size, to_size)                                                     \
    KERNEL bool name(const char *source, char *result, int64_t count) {                                \
        for (; count >= group; count -= group, source += group * from_size, result += group * to_size) \
            name##_group(source, result);                                                              \
        if (count == 0) return true;                                                                   \
        char last[group * from_size] = {0}, converted[group * to_size];                                \
        memcpy(last, source, (size_t)count * from_size);                                               \
        name##_group(last, converted);                                                                 \
        memcpy(result, converted, (size_t)count * to_size);                                            \
        return true;                                                                                   \
    }

/* A group fills a vector of the narrower type, or compilers would not vectorise it. */
#define TO_FLOAT16(from, size, to_float32, vectors)                                       \
    KERNEL ALWAYS_INLINE void from##_to_float16_group(const char *source, char *result) { \
        char floats[vectors * FLOATS * 4];                                                \
        to_float32(source, floats, vectors * FLOATS);                                     \
        UNROLLED for (int at = 0; at < vectors * FLOATS; at += FLOATS)                    \
            if (narrow(floats + 4 * at, result + 2 * at) && size > 2)                     \
                redo_nans(source + size * at, size, result + 2 * at, 2);                  \
    }                                                                                     \
    IN_GROUPS(from##_to_float16, vectors * FLOATS, size, 2)

#define FROM_FLOAT16(to, size, vectors)                                                     \
    KERNEL ALWAYS_INLINE void float16_to_##to##_group(const char *source, char *result) {   \
        char floats[vectors * FLOATS * 4];                                                  \
        bool has_nans = false;                                                              \
        UNROLLED for (int at = 0; at < vectors * FLOATS; at += FLOATS)                      \
            has_nans |= widen(source + 2 * at, floats + 4 * at);                            \
        float32_to_##to(floats, result, vectors * FLOATS);                                  \
        for (int at = 0; has_nans && size > 2 && at < vectors * FLOATS; at += FLOATS)       \
            redo_nans(source + 2 * at, 2, result + size * at, size);                        \
    }                                                                                       \
    IN_GROUPS(float16_to_##to, vectors * FLOATS, 2, size)

TO_FLOAT16(uint8, 1, uint8_to_float32, 4)
TO_FLOAT16(bfloat16, 2, bfloat16_to_plain_nans, 2)
TO_FLOAT16(float32, 4, float32_to_float32, 1)
TO_FLOAT16(float64, 8, float64_to_odd, 1)
FROM_FLOAT16(bfloat16, 2, 4)
FROM_FLOAT16(float32, 4, 1)
FROM_FLOAT16(float64, 8, 1)
#endif

enum {
    KEY_boolean = DL_BOOL << 8 | 8,
    KEY_int8 = DL_INT << 8 | 8,
    KEY_int16 = DL_INT << 8 | 16,
    KEY_int32 = DL_INT << 8 | 32,
    KEY_int64 = DL_INT << 8 | 64,
    KEY_uint8 = DL_UINT << 8 | 8,
    KEY_uint16 = DL_UINT << 8 | 16,
    KEY_uint32 = DL_UINT << 8 | 32,
    KEY_uint64 = DL_UINT << 8 | 64,
    KEY_float16 = DL_FLOAT << 8 | 16,
    KEY_float32 = DL_FLOAT << 8 | 32,
    KEY_finite32 = COPY_FINITE_FLOAT << 8 | 32,
    KEY_float64 = DL_FLOAT << 8 | 64,
    KEY_bfloat16 = COPY_BFLOAT << 8 | 16,
};

#define CAST(from, to) {KEY_##from, KEY_##to, from##_to_##to}

static const copy_cast casts[] = {
    CAST(float64, float32), CAST(int64, int32),      CAST(uint8, float32),    CAST(float32, bfloat16),
    CAST(bfloat16, float32), CAST(float32, float64), CAST(float64, bfloat16), CAST(bfloat16, float64),
    CAST(uint8, float64),   CAST(uint8, bfloat16),   CAST(int8, float32),     CAST(uint16, float32),
    CAST(int16, float32),   CAST(int32, float32),    CAST(int32, float64),    CAST(int32, int64),
    CAST(int64, float32),   CAST(int64, float64),    CAST(uint64, uint32),    CAST(boolean, float32),
    CAST(boolean, float64), CAST(float64, finite32),
#ifdef FLOATS
    CAST(float32, float16), CAST(float16, float32),  CAST(float64, float16),  CAST(float16, float64),
    CAST(uint8, float16),   CAST(bfloat16, float16), CAST(float16, bfloat16),
#endif
    {0, 0, NULL},
};
