/* Chooses the kernel set when the program runs, so that one build serves every processor. */
#include "kernels.h"

#include <stdatomic.h>
#include <stddef.h>

#if defined(COPY_HAS_AVX) && !defined(COPY_KERNELS)
#include <cpuid.h>

static const copy_kernels *best_of_x86(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C))
        return &copy_kernels_plain;
    /* VBMI rules out the older processors that AVX-512 slows down. */
    if (__builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return &copy_kernels_avx512;
    return &copy_kernels_avx2;
}
#endif

const copy_kernels *copy_best_kernels(void) {
#if defined(COPY_KERNELS) /* The tests name each set in turn. */
    return &COPY_KERNELS;
#elif defined(COPY_HAS_AVX)
    static const copy_kernels *_Atomic chosen;
    if (chosen == NULL) chosen = best_of_x86();
    return chosen;
#elif defined(COPY_HAS_NEON)
    return &copy_kernels_neon;
#else
    return &copy_kernels_plain;
#endif
}

const char *copy_kernel_set(void) { return copy_best_kernels()->name; }

copy_conversion copy_find_cast(DLDataType from, DLDataType to) {
    int from_key = from.code << 8 | from.bits, to_key = to.code << 8 | to.bits;
    const copy_cast *cast = copy_best_kernels()->casts;
    while (cast->convert != NULL && (cast->from != from_key || cast->to != to_key)) cast++;
    return cast->convert;
}

copy_conversion copy_find_finite_cast(void) {
    return copy_find_cast((DLDataType){DL_FLOAT, 64, 1}, (DLDataType){COPY_FINITE_FLOAT, 32, 1});
}

copy_conversion copy_find_swap(int64_t size) {
    const copy_kernels *kernels = copy_best_kernels();
    return size == 2 ? kernels->swap16 : size == 4 ? kernels->swap32 : size == 8 ? kernels->swap64 : NULL;
}
