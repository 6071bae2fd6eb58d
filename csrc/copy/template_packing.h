/* Packing of values narrower than a byte, in loops that compilers vectorise. The including file
 * defines KERNEL. */

/* `bits` is a constant. A unit is the fewest values that fill whole bytes. */
KERNEL ALWAYS_INLINE void repack_units(const uint8_t *restrict source, uint8_t *restrict result,
                                       int64_t groups, int bits, bool packing) {
    const int units_in_group = bits & -bits, values = 8 / units_in_group, bytes = bits / units_in_group;
    const int reads = packing ? values : bytes, read_bits = packing ? bits : 8;
    const int writes = packing ? bytes : values, write_bits = packing ? 8 : bits;
    for (int64_t unit = 0; unit < groups * units_in_group; unit++) {
        UNROLLED for (int out = 0; out < writes; out++) {
            uint8_t built = 0;
            UNROLLED for (int in = 0; in < reads; in++) {
                int shift = in * read_bits - out * write_bits;
                if (shift <= -read_bits || shift >= write_bits) continue;
                uint8_t piece = source[unit * reads + in] & ((1 << read_bits) - 1);
                built |= (uint8_t)(shift >= 0 ? piece << shift : piece >> -shift);
            }
            result[unit * writes + out] = built & ((1 << write_bits) - 1);
        }
    }
}

/* For the widths that no framework has. */
KERNEL void repack_any(const uint8_t *source, uint8_t *result, int64_t groups, int bits, bool packing) {
    const int reads = packing ? 8 : bits, writes = packing ? bits : 8; /* Each is the other's bits too. */
    for (; groups > 0; groups--) {
        uint64_t group = 0;
        for (int in = 0; in < reads; in++)
            group |= (uint64_t)(*source++ & ((1 << writes) - 1)) << in * writes;
        for (int out = 0; out < writes; out++, group >>= reads) *result++ = group & ((1 << reads) - 1);
    }
}

KERNEL ALWAYS_INLINE void repack(const uint8_t *source, uint8_t *result, int64_t groups, int bits,
                                 bool packing) {
    switch (bits) {
        case 1: repack_units(source, result, groups, 1, packing); break;
        case 2: repack_units(source, result, groups, 2, packing); break;
        case 4: repack_units(source, result, groups, 4, packing); break;
        case 6: repack_units(source, result, groups, 6, packing); break;
        default: repack_any(source, result, groups, bits, packing);
    }
}

KERNEL void pack(const uint8_t *source, uint8_t *result, int64_t groups, int bits) {
    repack(source, result, groups, bits, true);
}

KERNEL void unpack(const uint8_t *source, uint8_t *result, int64_t groups, int bits) {
    repack(source, result, groups, bits, false);
}
