/* Chooses the shape of a tile and the kernel that moves it. plan.h explains the terms. */
#include <stddef.h>

#include "draft.h"
#include "kernels.h"

/* A tile may pass each aim by half, where that saves cutting an axis. */
enum {
    MOST_COLUMNS = MAX_COLUMNS * 2 / 3,
    MOST_ROWS = MAX_ROWS * 2 / 3,
    TRANSPOSED_RUN_BYTES = 256,
    SHUFFLED_ROW_BYTES = 4096,
    SHUFFLED_REPEATS = 24, /* Enough to pay for starting a step. */
    GATHERED_ROW_BYTES = 192,
    GATHERED_COLUMNS = 32,
    LONG_ROW_BYTES = 2048,
};

enum {
    CELLS_PER_COMPILED_BYTE = 80, /* Fewer would not repay the compiling of a shuffle's step. */
    USUAL_STEPS = 3,
    COST_OF_MOVE = 3, /* In instructions. */
    COST_OF_THIN_RUN = 4, /* For the few cells on the short side of a thin transposition. */
    FEWEST_THIN_CELLS = 48, /* Fewer are moved faster one at a time. */
    FEW_CELLS = 8192, /* For these, a long table of columns takes too long to fill. */
};

/* How much to take of an axis that multiplies what a tile `has`. */
static int64_t multiplier(int64_t has, int64_t extent, int64_t aim, int64_t grain) {
    if (extent * has <= aim + aim / 2) return extent;
    return aim < 2 * has ? 1 : piece_of(extent, aim / has, grain);
}

/* The fewest runs of `bytes` that fill whole units, of a power of two. */
static int64_t grain_of(int64_t bytes, int64_t unit) { return unit / smaller(unit, bytes & -bytes); }

static void start_tile(draft *d) {
    copy_tile *tile = d->tile;
    tile->columns = tile->rows = tile->adjacent_rows = 1;
    tile->column_source[0] = tile->row_source[0] = tile->row_result[0] = 0;
    d->first_column_axis = d->rank;
    for (int axis = 0; axis < d->rank; axis++) d->taken[axis] = 1;
}

/* Takes the next axis of the result, if it carries on from the columns so far. */
static bool add_columns(draft *d, int64_t aim) {
    copy_tile *tile = d->tile;
    int index = d->first_column_axis - 1;
    if (index < 0 || d->taken[index] > 1) return false;
    const copy_axis *axis = &d->axes[index];
    if (axis->result_stride != tile->columns * d->result_cell) return false;
    int64_t grain = grain_of(tile->columns * tile->cell, LINE_BYTES);
    int64_t count = multiplier(tile->columns, axis->extent, aim, grain);
    if (count == 1) return false;
    repeat(tile->column_source, tile->columns, count, 1, count, axis->source_stride);
    tile->columns *= (int)count;
    d->taken[index] = count;
    d->first_column_axis = index;
    return count == axis->extent;
}

/* Takes the axis that carries on in the source from the rows so far, in the order of its addresses. */
static bool add_adjacent_rows(draft *d, int64_t aim) {
    copy_tile *tile = d->tile;
    int index = 0;
    while (index < d->rank &&
           (d->taken[index] > 1 || magnitude(d->axes[index].source_stride) != tile->rows * tile->cell))
        index++;
    if (index == d->rank) return false;
    const copy_axis *axis = &d->axes[index];
    int64_t grain = grain_of(tile->rows * tile->cell, tile->cell == 3 ? VECTOR_BYTES : LINE_BYTES);
    int64_t count = multiplier(tile->rows, axis->extent, aim, grain);
    if (count == 1) return false;
    int64_t direction = axis->source_stride < 0 ? -1 : 1;
    for (int row = 0; direction < 0 && row < tile->rows; row++) {
        tile->row_source[row] += (count - 1) * axis->source_stride;
        tile->row_result[row] += (count - 1) * axis->result_stride;
    }
    repeat(tile->row_source, tile->rows, count, 1, count, direction * axis->source_stride);
    repeat(tile->row_result, tile->rows, count, 1, count, direction * axis->result_stride);
    tile->adjacent_rows = tile->rows *= (int)count;
    d->taken[index] = count;
    return count == axis->extent;
}

/* Repeats what the tile has, up to its full size, along the axes that stay nearest in the source. */
static void add_other_rows(draft *d) {
    copy_tile *tile = d->tile;
    int64_t aim = smaller(MOST_ROWS, TILE_BYTES / (tile->columns * tile->cell)), rows = tile->rows;
    int64_t counts[COPY_MAX_RANK];
    for (int axis = 0; axis < d->rank; axis++) counts[axis] = 1;
    while (2 * rows <= aim) {
        int nearest = -1;
        int64_t least = INT64_MAX;
        for (int axis = d->rank - 1; axis >= 0; axis--) {
            int64_t distance = magnitude(d->axes[axis].source_stride) * d->taken[axis];
            if (counts[axis] == 1 && d->taken[axis] < d->axes[axis].extent && distance < least)
                nearest = axis, least = distance;
        }
        if (nearest < 0) break;
        int64_t available = pieces(d->axes[nearest].extent, d->taken[nearest]);
        rows *= counts[nearest] = piece_of(available, aim / rows, grain_of(rows, 4));
    }
    /* In the result's order, so that rows which meet there are converted together. */
    for (int index = d->rank - 1; index >= 0; index--) {
        if (counts[index] == 1) continue;
        const copy_axis *axis = &d->axes[index];
        int64_t step = d->taken[index], spanned = smaller(counts[index] * step, axis->extent);
        repeat(tile->row_source, tile->rows, counts[index], step, spanned - step, axis->source_stride);
        repeat(tile->row_result, tile->rows, counts[index], step, spanned - step, axis->result_stride);
        tile->rows *= (int)counts[index];
        d->taken[index] = spanned;
    }
}

static bool has_adjacent_rows(const draft *d) {
    for (int axis = 0; axis < d->rank - 1; axis++)
        if (magnitude(d->axes[axis].source_stride) == d->tile->cell) return true;
    return false;
}

/* Grows the columns and the adjacent rows in turn, since both may want the same axis. */
static void take_crossing_runs(draft *d) {
    copy_tile *tile = d->tile;
    int64_t column_aim = smaller(MOST_COLUMNS, TRANSPOSED_RUN_BYTES / tile->cell);
    int64_t row_aim = smaller(column_aim, TILE_BYTES / TRANSPOSED_RUN_BYTES);
    bool more_columns = true, more_rows = true;
    while (more_columns || more_rows) {
        if (more_columns && (!more_rows || tile->columns <= tile->rows))
            more_columns = add_columns(d, column_aim);
        else
            more_rows = add_adjacent_rows(d, row_aim);
    }
}

/* Whether rows of the result would evict one another before a transposition had filled their lines, as
 * they do when they lie a large power of two apart. */
static bool rows_collide(const copy_tile *tile) {
    enum { CACHE_SETS = 64, CACHE_WAYS = 8 };
    uint8_t lines_in_set[CACHE_SETS] = {0};
    if (tile->columns * tile->cell < 2 * LINE_BYTES) return false;
    for (int row = 0; row < tile->adjacent_rows; row++)
        if (++lines_in_set[tile->row_result[row] / LINE_BYTES % CACHE_SETS] > CACHE_WAYS) return true;
    return false;
}

/* The axis along which a shuffle repeats: the last that is long enough, or else the longest. */
static int choose_repeating_axis(const draft *d, int width) {
    int best = -1;
    int64_t most = 0, columns = 1;
    for (int index = d->rank - 1; index >= 0 && most < SHUFFLED_REPEATS; index--) {
        const copy_axis *axis = &d->axes[index];
        int64_t unit = columns * d->tile->cell;
        if (unit > MAX_COLUMNS || axis->result_stride != columns * d->result_cell) break;
        int64_t repeats = axis->extent / larger(1, width / unit);
        if (repeats > most) best = index, most = repeats;
        columns *= axis->extent;
    }
    return best;
}

/* Measures the stretches of a row, which spans the axes from `first` on. */
static void find_stretches(copy_row *row, const draft *d, int first) {
    cluster stretch = find_cluster(d, first, true, VECTOR_BYTES);
    row->span = stretch.span;
    row->depth[0] = stretch.below;
    for (int axis = d->rank - 1, length = 1; axis > first; length *= (int)d->taken[axis--]) {
        int64_t stride = stretch.has_axis[axis] ? d->axes[axis].source_stride : 0;
        repeat(row->depth, length, d->taken[axis], 1, d->taken[axis], stride);
    }
    row->units_share_stretches = stretch.has_axis[first];
}

/* `thin_side` is that of a thin transposition which the shuffle must beat, or 0. */
static bool try_shuffle(draft *d, int width, int64_t most_steps, int thin_side) {
    copy_tile *tile = d->tile;
    int index = choose_repeating_axis(d, width);
    if (index < 0) return false;
    while (d->first_column_axis > index + 1) add_columns(d, MAX_COLUMNS);
    copy_row row;
    row.width = width;
    row.unit_columns = tile->columns;
    row.unit_stride = d->axes[index].source_stride;
    int64_t unit = tile->columns * tile->cell;
    int64_t aim = larger(SHUFFLED_REPEATS, SHUFFLED_ROW_BYTES / unit);
    d->taken[index] = piece_of(d->axes[index].extent, aim, grain_of(unit, LINE_BYTES));
    tile->columns *= (int)d->taken[index];
    find_stretches(&row, d, index);
    if (row.span < width || tile->columns * tile->cell < width) return false;
    int64_t moves = tile->columns * (tile->cell & (tile->cell - 1) ? 2 : 1);
    int64_t budget = thin_side ? moves * COST_OF_THIN_RUN / thin_side : moves * COST_OF_MOVE;
    return copy_compile_shuffle(tile, &row, budget, most_steps);
}

static bool suits(const copy_tile *tile, const copy_vector_kernel *kernel) {
    return tile->columns * tile->cell >= kernel->width && tile->rows * tile->cell >= kernel->height;
}

static copy_move choose_kernel(draft *d, int64_t cells) {
    const copy_kernels *kernels = copy_best_kernels();
    copy_tile *tile = d->tile;
    int thin_side = 0;
    if (kernels->transposes != NULL && (tile->cell <= 4 || tile->cell == 8) && has_adjacent_rows(d)) {
        start_tile(d);
        take_crossing_runs(d);
        d->kind = TRANSPOSED;
        for (const copy_vector_kernel *kernel = kernels->transposes; kernel; kernel = kernel->narrower) {
            if (!suits(tile, kernel) || (tile->cell == 3 && kernel->height > VECTOR_BYTES)) continue;
            d->needs_stage = kernel->width < LINE_BYTES && rows_collide(tile);
            return kernel->move;
        }
        const copy_vector_kernel *thin = kernels->thin_transposes;
        if (thin != NULL && suits(tile, thin) && tile->cell != 3 && tile->cell != 8 &&
            tile->columns > 1 && tile->rows > 1 && tile->columns * tile->rows >= FEWEST_THIN_CELLS)
            thin_side = (int)smaller(tile->columns, tile->rows);
    }
    d->kind = SHUFFLED;
    for (const copy_vector_kernel *kernel = kernels->shuffles; kernel; kernel = kernel->narrower) {
        int64_t most_steps = cells / (kernel->width * CELLS_PER_COMPILED_BYTE);
        if (tile->cell >= VECTOR_BYTES || most_steps < USUAL_STEPS) continue;
        start_tile(d);
        if (try_shuffle(d, kernel->width, smaller(most_steps, MAX_STEPS), thin_side)) return kernel->move;
    }
    if (thin_side != 0) {
        start_tile(d);
        take_crossing_runs(d);
        d->kind = TRANSPOSED;
        return kernels->thin_transposes->move;
    }
    d->kind = GATHERED;
    start_tile(d);
    int64_t aim = larger(1, smaller(GATHERED_COLUMNS, LONG_ROW_BYTES / tile->cell));
    if (cells > FEW_CELLS) aim = larger(aim, GATHERED_ROW_BYTES / tile->cell);
    while (add_columns(d, aim)) {}
    return kernels->cells;
}

copy_move copy_choose_tile(draft *d, int64_t cells) {
    d->needs_stage = false;
    copy_move move = choose_kernel(d, cells);
    add_other_rows(d);
    return move;
}
