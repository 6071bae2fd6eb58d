/* Turns a copy into loops over tiles. plan.h explains the terms. */
#include <stddef.h>

#include "draft.h"

enum {
    LONGEST_CELL = 64 << 10,
    CACHED_BYTES = 1 << 20, /* A copy that touches less gains nothing by fetching ahead. */
};

int64_t copy_describe(copy_job *job, int rank, const int64_t *shape, const copy_source *source, char *result,
                      int64_t result_size) {
    int64_t count = 1;
    job->source = *source;
    job->result = result;
    job->result_size = result_size;
    job->rank = rank;
    for (int axis = rank - 1; axis >= 0; axis--) {
        job->axes[axis] = (copy_axis){shape[axis], source->strides[axis], count * result_size};
        count *= shape[axis];
    }
    return count;
}

static void add_loop(copy_plan *plan, copy_axis axis, int64_t taken) {
    if (taken == axis.extent) return;
    int64_t count = pieces(axis.extent, taken);
    plan->loops[plan->depth++] =
        (copy_loop){count, taken, axis.extent - taken, axis.source_stride, axis.result_stride};
    plan->tile_count *= count;
}

void copy_make_plan(copy_plan *plan, const copy_job *job) {
    const copy_source *source = &job->source;
    copy_tile *tile = &plan->tile;
    draft d;
    d.tile = tile;
    d.rank = job->rank;

    /* The last axis goes into the cell if it is dense: whole, or a piece at a time. */
    copy_axis run = {1, source->size, job->result_size};
    if (d.rank > 0 && job->axes[d.rank - 1].source_stride == run.source_stride &&
        job->axes[d.rank - 1].result_stride == run.result_stride)
        run = job->axes[--d.rank];
    bool two_steps = source->swap != NULL && source->convert != NULL;
    int64_t longest = larger(1, (two_steps ? TILE_BYTES : LONGEST_CELL) / source->size);
    int64_t in_cell = piece_of(run.extent, longest, LINE_BYTES), cells = 1;
    tile->cell = in_cell * source->size;
    d.result_cell = in_cell * job->result_size;
    for (int axis = 0; axis < d.rank; axis++) cells *= (d.axes[axis] = job->axes[axis]).extent;

    plan->move = copy_choose_tile(&d, cells);
    bool converts = source->swap != NULL || source->convert != NULL;
    plan->staged = converts || d.needs_stage;
    plan->source_lines.count = plan->result_lines.count = 0;
    if (cells * (tile->cell + d.result_cell) >= CACHED_BYTES) copy_plan_lookahead(plan, &d);
    if (converts && !two_steps && in_cell >= LINE_BYTES) plan->move = NULL, plan->staged = false;

    plan->depth = 0;
    plan->tile_count = 1;
    for (int axis = 0; axis < d.rank; axis++) add_loop(plan, d.axes[axis], d.taken[axis]);
    add_loop(plan, run, in_cell);
}
