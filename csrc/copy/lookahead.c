/* Lists the cache lines of a tile that are worth fetching ahead. */
#include "draft.h"

enum { LONG_RUN = 1024 };

/* If the kernel goes through them `in_order`, the processor foresees a long forward run by itself. */
static void list_lines(copy_lines *lines, const draft *d, bool in_source, bool in_order) {
    cluster run = find_cluster(d, 0, in_source, LINE_BYTES);
    lines->count = 0;
    if (in_order && run.span > LONG_RUN && run.below < LINE_BYTES) return;
    if (run.span >= (MAX_LINES - 1) * LINE_BYTES) return;
    for (int64_t at = 0; at < run.span + LINE_BYTES - 1; at += LINE_BYTES)
        lines->offsets[lines->count++] = smaller(at, run.span - 1) - run.below;
    for (int axis = d->rank - 1; axis >= 0; axis--) {
        int64_t count = run.has_axis[axis] ? 1 : smaller(d->taken[axis], MAX_LINES / lines->count);
        repeat(lines->offsets, lines->count, count, 1, count, stride_of(d, axis, in_source));
        lines->count *= (int)count;
    }
}

void copy_plan_lookahead(copy_plan *plan, const draft *d) {
    /* A shuffle's rows may each pass over the same bytes, so short ones are in no order. */
    int64_t in_a_row = d->kind == SHUFFLED ? d->tile->columns * d->tile->cell / 2 : d->tile->cell;
    list_lines(&plan->source_lines, d, true, in_a_row >= LONG_RUN);
    list_lines(&plan->result_lines, d, false, d->kind != TRANSPOSED);
}
