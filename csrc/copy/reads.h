/* A copy whose source is in a file, cut into boxes that are read one at a time.
 *
 * A box is read straight into the result if it lies there as it does in the file. Otherwise it is read
 * into a buffer that fits the cache, and copied from there. */
#ifndef BRIDGE_COPY_READS_H
#define BRIDGE_COPY_READS_H

#include "plan.h"

enum { READ_BUFFER_BYTES = 256 << 10 };

typedef struct {
    int file;
    int64_t offset;    /* Of the first element. */
    int64_t box_count;
    int64_t box_bytes; /* That a whole box reads. */
    bool direct;
    bool in_runs; /* Whether each element of a box's last axis takes a read of its own. */
    uint8_t order[COPY_MAX_RANK]; /* The axes, from the shortest stride in the file to the longest. */
    int32_t taken[COPY_MAX_RANK]; /* How many elements of each axis a box spans. */
} copy_reads;

/* The job is simplified and not empty. `file` and `offset` are set already. */
void copy_plan_reads(copy_reads *, const copy_job *);

/* Cuts the job down to one box, and runs that. `buffer` has READ_BUFFER_BYTES, or may be null for a
 * direct read. COPY_READ_FAILED leaves its cause in errno. */
copy_status copy_read_box(const copy_reads *, copy_job *, int64_t box, char *buffer);

#endif
