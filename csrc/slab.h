/* Cuts blocks from mappings of huge pages. Page faults are most of the cost of loading a model, and most
 * of its tensors are too small to get huge pages of their own. Each block is unmapped by itself. */
#ifndef BRIDGE_SLAB_H
#define BRIDGE_SLAB_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Mapped bytes: a block, or what is left of a slab. */
typedef struct {
    char *start;
    size_t length;
} slab_pages;

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>

enum { SLAB_SPARE_BYTES = 64 << 20, SLAB_HUGE_PAGE = 2 << 20 };

static inline void slab_unmap(void *pages) {
    const slab_pages *block = pages;
    if (block->length > 0) munmap(block->start, block->length);
}

static inline slab_pages slab_cut(slab_pages *slab, size_t length) {
    slab->start += length;
    slab->length -= length;
    return (slab_pages){slab->start - length, length};
}

/* False if there is no such memory. The caller keeps other threads away from `slab`. */
static inline bool slab_take(slab_pages *slab, size_t nbytes, slab_pages *block) {
    size_t length = nbytes + -nbytes % (size_t)sysconf(_SC_PAGESIZE);
    if (length > slab->length) {
        size_t total = length + SLAB_SPARE_BYTES;
        char *start = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) return false;
        slab_unmap(slab);
        *slab = (slab_pages){start, total};
        slab_pages unaligned = slab_cut(slab, -(uintptr_t)start % SLAB_HUGE_PAGE);
        slab_unmap(&unaligned);
        madvise(slab->start, slab->length, MADV_HUGEPAGE);
    }
    *block = slab_cut(slab, length);
    return true;
}
#else
static inline void slab_unmap(void *pages) {}
static inline bool slab_take(slab_pages *slab, size_t nbytes, slab_pages *block) { return false; }
#endif

#endif
