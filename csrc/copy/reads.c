#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#define _FILE_OFFSET_BITS 64
#include "reads.h"

#include <errno.h>

#ifdef _WIN32
#include <io.h>
#include <windows.h>

static int64_t pread(int file, char *to, size_t nbytes, int64_t offset) {
    OVERLAPPED place = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
    DWORD got;
    if (ReadFile((HANDLE)_get_osfhandle(file), to, (DWORD)nbytes, &got, &place)) return got;
    errno = EIO;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -1;
}
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

enum {
    DIRECT_BYTES = 1 << 20,
    FEWEST_MAPPED_BYTES = 32 << 10,
    GAP_BYTES = 4096, /* Reading through a shorter gap costs less than another call. */
    RUNS = 32,        /* Enough of the last axis to fill lines of the result. */
};

static copy_status read_fully(int file, char *to, int64_t nbytes, int64_t offset) {
    while (nbytes > 0) {
        int64_t got = pread(file, to, (size_t)nbytes, offset);
        if (got == 0) return COPY_FILE_ENDED;
        if (got < 0 && errno != EINTR) return COPY_READ_FAILED;
        if (got > 0) to += got, nbytes -= got, offset += got;
    }
    return COPY_DONE;
}

/* Fresh memory costs less to map in one call than a fault at a time. Older kernels refuse, harmlessly. */
static void map_pages(char *start, int64_t nbytes) {
#ifdef MADV_POPULATE_WRITE
    if (nbytes < FEWEST_MAPPED_BYTES) return;
    size_t before = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    madvise(start - before, before + (size_t)nbytes, MADV_POPULATE_WRITE);
#endif
}

/* Grows a box along the first `rank` axes while one read of at most `most` bytes can cover it. */
static void take_one_read(copy_reads *r, const copy_job *job, int rank, int64_t most) {
    r->box_bytes = job->source.size;
    for (int index = 0; index < job->rank; index++) r->taken[index] = 1;
    for (int turn = 0; turn < job->rank; turn++) {
        int index = r->order[turn];
        if (index >= rank) continue;
        int64_t extent = job->axes[index].extent, stride = magnitude(job->axes[index].source_stride);
        if (stride > r->box_bytes + GAP_BYTES) return;
        r->taken[index] = (int32_t)smaller(extent, (most - r->box_bytes) / larger(stride, 1) + 1);
        r->box_bytes += (r->taken[index] - 1) * stride;
        if (r->taken[index] < extent) return;
    }
}

static bool is_direct(const copy_job *job) {
    if (job->source.swap != NULL || job->source.convert != NULL) return false;
    if (job->rank == 0) return true;
    const copy_axis *last = &job->axes[job->rank - 1];
    return last->source_stride == job->source.size &&
           (job->rank == 1 || last->extent * last->source_stride >= 4 * GAP_BYTES);
}

void copy_plan_reads(copy_reads *r, const copy_job *job) {
    const int last = job->rank - 1;
    for (int index = 0; index <= last; index++) {
        int place = index;
        int64_t stride = magnitude(job->axes[index].source_stride);
        for (; place > 0 && magnitude(job->axes[r->order[place - 1]].source_stride) >= stride; place--)
            r->order[place] = r->order[place - 1];
        r->order[place] = (uint8_t)index;
        r->taken[index] = 1;
    }
    r->direct = is_direct(job);
    r->in_runs = false;
    if (r->direct) {
        r->box_bytes = job->source.size;
        if (last >= 0) { /* In even pieces, so that threads finish together. */
            int64_t extent = job->axes[last].extent;
            r->taken[last] = (int32_t)pieces(extent, pieces(extent, DIRECT_BYTES / r->box_bytes));
            r->box_bytes *= r->taken[last];
        }
    } else {
        take_one_read(r, job, job->rank, READ_BUFFER_BYTES);
        int64_t runs = last < 0 ? 0 : smaller(job->axes[last].extent, RUNS);
        r->in_runs = last >= 0 && r->taken[last] < runs;
        if (r->in_runs) {
            /* The line less keeps the runs from lying a power of two apart. */
            take_one_read(r, job, last, READ_BUFFER_BYTES / runs - LINE_BYTES);
            r->taken[last] = (int32_t)runs;
            r->box_bytes *= runs;
        }
    }
    r->box_count = 1;
    for (int index = 0; index <= last; index++)
        r->box_count *= pieces(job->axes[index].extent, r->taken[index]);
}

copy_status copy_read_box(const copy_reads *r, copy_job *job, int64_t box, char *buffer) {
    int64_t offset = r->offset, span = job->source.size, below = 0;
    for (int turn = 0; turn < job->rank; turn++) {
        int index = r->order[turn];
        copy_axis *axis = &job->axes[index];
        int64_t count = pieces(axis->extent, r->taken[index]), start = box % count * r->taken[index];
        box /= count;
        offset += start * axis->source_stride;
        job->result += start * axis->result_stride;
        axis->extent = smaller(r->taken[index], axis->extent - start);
        if (r->in_runs && index == job->rank - 1) continue;
        int64_t travel = (axis->extent - 1) * magnitude(axis->source_stride);
        span += travel;
        if (axis->source_stride < 0) below += travel;
    }
    if (job->rank == 1) map_pages(job->result, job->axes[0].extent * job->result_size);
    if (r->direct) return read_fully(r->file, job->result, span, offset);

    copy_axis whole = {1, 0, 0}, *runs = r->in_runs ? &job->axes[job->rank - 1] : &whole;
    for (int64_t run = 0; run < runs->extent; run++) {
        int64_t start = offset - below + run * runs->source_stride;
        copy_status status = read_fully(r->file, buffer + run * span, span, start);
        if (status != COPY_DONE) return status;
    }
    runs->source_stride = span;
    job->source.data = buffer + below;
    return copy_run(job, 1) ? COPY_DONE : COPY_MISFIT;
}
