/* Runs the copy engine on jobs from standard input, and writes the results to standard output.
 *
 * Each job runs twice: with its sources and result starting where a mapping starts, and ending where
 * one ends. Pages of a source that hold none of its elements are unreadable too. kernel_sets.py
 * writes the jobs. */
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "copy/copy.h"

enum { ARRAY, STACK, PACK, UNPACK };
enum { MOST_SOURCES = 256, NO_KERNEL = -1 };

typedef struct {
    char *start, *data;
    int64_t length;
} fenced;

typedef struct {
    int64_t nbytes, offset, strides[COPY_MAX_RANK];
    char *bytes;
} stored;

static int64_t page;

static void require(bool condition, const char *complaint) {
    if (condition) return;
    fprintf(stderr, "%s\n", complaint);
    exit(1);
}

static int64_t number(void) {
    int64_t value;
    require(fread(&value, sizeof value, 1, stdin) == 1, "The job is cut short.");
    return value;
}

static DLDataType dtype(void) {
    int64_t key = number();
    return (DLDataType){(uint8_t)(key >> 8), (uint8_t)key, 1};
}

static fenced fence(int64_t nbytes, bool at_end) {
    int64_t inside = (nbytes + page - 1) / page * page;
    char *start = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, "Cannot map.");
    require(inside == 0 || mprotect(start + page, inside, PROT_READ | PROT_WRITE) == 0, "Cannot unprotect.");
    return (fenced){start, start + page + (at_end ? inside - nbytes : 0), inside + 2 * page};
}

static void mark_pages(char *used, int64_t at, int rank, const int64_t *shape, const int64_t *strides,
                       int64_t size) {
    /* Elements so close together leave no page out. */
    for (; rank > 0 && shape[rank - 1] > 0 && llabs(strides[rank - 1]) <= page; rank--) {
        int64_t travel = strides[rank - 1] * (shape[rank - 1] - 1);
        if (travel < 0) at += travel;
        size += llabs(travel);
    }
    if (rank == 0) memset(used + at / page, 1, (at + size - 1) / page - at / page + 1);
    for (int64_t i = 0; rank > 0 && i < shape[0]; i++)
        mark_pages(used, at + i * strides[0], rank - 1, shape + 1, strides + 1, size);
}

static void protect(fenced memory, int rank, const int64_t *shape, const copy_source *source) {
    char *used = calloc(memory.length / page, 1);
    mark_pages(used, source->data - memory.start, rank, shape, source->strides, source->size);
    mprotect(memory.start + page, memory.length - 2 * page, PROT_READ);
    for (int64_t i = 1; i < memory.length / page - 1; i++)
        if (!used[i]) mprotect(memory.start + i * page, page, PROT_NONE);
    free(used);
}

static void run_job(int64_t operation) {
    static stored stores[MOST_SOURCES];
    copy_source sources[MOST_SOURCES];
    int64_t shape[COPY_MAX_RANK];
    int threads = (int)number(), axis_or_bits = (int)number();
    int64_t result_size = number(), result_count = number(), values = number();
    int count = (int)number(), rank = (int)number();
    bool has_kernels = true;
    require(count <= MOST_SOURCES, "Too many sources.");
    for (int axis = 0; axis < rank; axis++) shape[axis] = number();
    for (int i = 0; i < count; i++) {
        stored *store = &stores[i];
        for (int axis = 0; axis < rank; axis++) store->strides[axis] = number();
        int64_t size = number(), swapped = number();
        DLDataType from = dtype(), to = dtype();
        sources[i] = (copy_source){NULL, store->strides, size, swapped ? copy_find_swap(size) : NULL,
                                   copy_find_cast(from, to)};
        has_kernels &= to.bits == 0 || sources[i].convert != NULL;
        store->offset = number();
        store->nbytes = number();
        store->bytes = malloc(store->nbytes + 1);
        require(fread(store->bytes, 1, store->nbytes, stdin) == (size_t)store->nbytes,
                "The data is cut short.");
    }

    for (int at_end = 0; at_end < 2; at_end++) {
        fenced memory[MOST_SOURCES], result = fence(result_size * result_count, at_end);
        memset(result.data, 0xa5, result_size * result_count);
        for (int i = 0; i < count; i++) {
            memory[i] = fence(stores[i].nbytes, at_end);
            memcpy(memory[i].data, stores[i].bytes, stores[i].nbytes);
            sources[i].data = memory[i].data + stores[i].offset;
            protect(memory[i], rank, shape, &sources[i]);
        }
        int64_t status = NO_KERNEL;
        if (operation >= PACK)
            status = copy_repack(rank, shape, sources, values, axis_or_bits, operation == PACK, result.data,
                                 threads);
        else if (has_kernels && operation == STACK)
            status = copy_stack(rank, shape, sources, count, axis_or_bits, result.data, result_size, threads);
        else if (has_kernels)
            status = copy_array(rank, shape, sources, result.data, result_size, threads);
        fwrite(&status, sizeof status, 1, stdout);
        fwrite(result.data, 1, result_size * result_count, stdout);
        fflush(stdout);
        for (int i = 0; i < count; i++) munmap(memory[i].start, memory[i].length);
        munmap(result.start, result.length);
    }
    for (int i = 0; i < count; i++) free(stores[i].bytes);
}

int main(void) {
    page = sysconf(_SC_PAGESIZE);
    printf("%s\n", copy_kernel_set());
    fflush(stdout);
    for (int64_t operation; fread(&operation, sizeof operation, 1, stdin) == 1;) run_job(operation);
    return 0;
}
