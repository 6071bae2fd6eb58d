/* A copy, cut into tiles of one shape that fit the cache.
 *
 * A cell is a run of bytes that are adjacent in both source and result. A tile has rows of cells,
 * and each row is adjacent in the result. Tables give the offsets of the rows and the columns, so a
 * kernel sees two axes whatever the rank, and whichever way the strides point. Where an extent is no
 * multiple of a tile's, the last tile steps back over the one before, so no kernel has a remainder. */
#ifndef BRIDGE_COPY_PLAN_H
#define BRIDGE_COPY_PLAN_H

#include "axes.h"
#include "copy.h"
#include "lookahead.h"

enum { VECTOR_BYTES = 16, WIDEST_WINDOW = 64, LINE_BYTES = 64 };
enum { MAX_COLUMNS = 384, MAX_ROWS = 384, STAGE_BYTES = 40 << 10 };
enum { MAX_STEPS = 48, MAX_WINDOWS = 160, MAX_WINDOWS_IN_STEP = 16 };

/* The result's strides are positive and fall from each axis to the next. */
typedef struct {
    copy_source source; /* Its strides are not read. */
    char *result;
    int64_t result_size;
    int rank;
    copy_axis axes[COPY_MAX_RANK];
} copy_job;

/* One store of a vector, which is the union of a few shuffled windows on the source, and its repeats. */
typedef struct {
    int window_count, repeats;
    int offset, result_stride; /* In the row. */
    int64_t source_stride;
} copy_step;

/* Builds a row. The steps take their windows from one list, in order. */
typedef struct {
    int step_count, window_count;
    copy_step steps[MAX_STEPS];
    int64_t window_source[MAX_WINDOWS];
    uint8_t window_picks[MAX_WINDOWS][WIDEST_WINDOW]; /* For each byte, its place in the window or NO_PICK. */
} copy_shuffle;

enum { NO_PICK = 0x80 };

typedef struct copy_tile copy_tile;

/* Writes row `r` at `result + row_result[r]`. */
typedef void (*copy_move)(const copy_tile *, const char *source, char *result, const int64_t *row_result,
                          copy_lookahead *);

struct copy_tile {
    int64_t cell; /* In bytes of the source. */
    int columns, rows;
    int adjacent_rows; /* Rows come in groups of so many, which lie a cell apart in the source. */
    int64_t column_source[MAX_COLUMNS], row_source[MAX_ROWS], row_result[MAX_ROWS];
    copy_shuffle shuffle;
};

/* Visits `count` tiles, `step` elements apart but never past `last`. */
typedef struct {
    int64_t count, step, last, source_stride, result_stride;
} copy_loop;

typedef struct {
    copy_move move; /* Null if each cell is converted where it lies. */
    bool staged;    /* Whether a tile is moved to a buffer, and from there to the result. */
    int depth;
    int64_t tile_count;
    copy_loop loops[COPY_MAX_RANK];
    copy_tile tile;
    copy_lines source_lines, result_lines; /* Those worth fetching ahead. */
} copy_plan;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t pieces(int64_t whole, int64_t piece) { return (whole + piece - 1) / piece; }

/* plan.c */

/* A job with a C-order result. Returns the number of elements. */
int64_t copy_describe(copy_job *, int rank, const int64_t *shape, const copy_source *, char *result,
                      int64_t result_size);
static inline void copy_simplify(copy_job *job) { job->rank = copy_merge_axes(job->rank, job->axes); }
/* The job is simplified and not empty. */
void copy_make_plan(copy_plan *, const copy_job *);

/* shuffle.c */

/* A row as the repeats of a unit, whose columns alone are in the tile's table. A shuffle loads whole
 * vectors, so it reads bytes that it does not need. It does so only within a stretch: a set of columns
 * whose gaps are too short to hide the end of a mapping or of an allocation. */
typedef struct {
    int width; /* Of a window. */
    int unit_columns;
    int64_t unit_stride;
    bool units_share_stretches;
    int64_t span;               /* The bytes in a stretch. */
    int64_t depth[MAX_COLUMNS]; /* How far each column of the first unit lies into its stretch. */
} copy_row;

/* False if a row would take more than `budget` instructions, or `most_steps`, which is at most MAX_STEPS. */
bool copy_compile_shuffle(copy_tile *, const copy_row *, int64_t budget, int64_t most_steps);

/* run.c. Both are false if a value does not fit. */

bool copy_run(copy_job *, int threads);
/* Writes `count` elements from the `first` in C order, side by side at the job's result. */
bool copy_run_range(const copy_job *, int64_t first, int64_t count);

#endif
