/* Runs csrc/cuda/kernels.cu on the host, one thread after another, and checks every access to memory. */
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    unsigned long long address, nbytes;
    char *bytes;
} region;

static struct {
    unsigned x, y;
} blockIdx, threadIdx;

static const region *regions, *regions_end;
static const char *fault;

static void *translate(unsigned long long address, size_t size) {
    static _Alignas(16) char nowhere[16];
    if (address % size) fault = "misaligned address";
    for (const region *each = regions; each < regions_end && !fault; each++)
        if (address >= each->address && address + size <= each->address + each->nbytes)
            return each->bytes + (address - each->address);
    fault = fault ? fault : "illegal address";
    return nowhere;
}

/* Each pass runs every thread from its start to one barrier further. So a thread sees what others wrote
 * only if a barrier lies between. That serves because no thread writes global memory before the last one. */
static jmp_buf leave_thread;
static int barriers_to_pass;

#define BARRIER() \
    if (barriers_to_pass-- == 0) longjmp(leave_thread, 1)
#define KERNEL(name) void name(const kernel_job job)
#define DEVICE static inline
#define SHARED static
#define AT(type, address) (*(type *)translate(address, sizeof(type)))
#define UNROLL(times)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))

#include "cuda/kernels.cu"

const size_t job_bytes = sizeof(kernel_job);

static int stops_at_barrier(void (*kernel)(kernel_job), const kernel_job *job, int pass) {
    barriers_to_pass = pass;
    if (setjmp(leave_thread)) return 1;
    kernel(*job);
    return 0;
}

/* Returns null, or what went wrong. */
const char *launch(void (*kernel)(kernel_job), const kernel_job *job, unsigned columns, unsigned rows,
                   unsigned threads, const region *given, size_t region_count) {
    regions = given, regions_end = given + region_count, fault = NULL;
    for (blockIdx.y = 0; blockIdx.y < rows; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < columns; blockIdx.x++)
            for (unsigned pass = 0, stopped = threads; stopped; pass++) {
                stopped = 0;
                for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
                    stopped += stops_at_barrier(kernel, job, pass);
                if (stopped % threads) return "only some threads of a block reached a barrier";
            }
    return fault;
}
