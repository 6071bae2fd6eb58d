/* The one parameter of every kernel. The host and the device lay it out alike: it has no padding. */
#ifndef BRIDGE_CUDA_JOB_H
#define BRIDGE_CUDA_JOB_H

enum {
    KERNEL_THREADS = 256,     /* In a block. */
    KERNEL_TILE = 64,         /* The rows, and the columns, that a block transposes. */
    KERNEL_VECTOR_BYTES = 16, /* The widest load or store. */
    KERNEL_MOST_ELEMENTS = 0x7fffffff,
    KERNEL_MOST_AXES = 30, /* As many as so many elements can have. */
    KERNEL_MOST_PIECES = 96
};

/* A type is its kind plus its size in bytes. */
enum {
    KERNEL_SIZE_MASK = 0x1f,
    KERNEL_UNSIGNED = 0x20,
    KERNEL_SIGNED = 0x40,
    KERNEL_BOOL = 0x60,
    KERNEL_FLOAT = 0x80,
    KERNEL_BFLOAT = 0xa0
};

typedef struct {
    long long source_stride, result_stride; /* In bytes. */
    unsigned extent;
    unsigned multiplier, shift; /* They divide by the extent: see kernel_set_extent. */
    unsigned unused;
} kernel_axis;

/* What the pieces of a job have in common. */
typedef struct {
    unsigned long long misfit; /* The address of a byte that is set if a value does not fit, or 0. */
    int from, to;              /* The types of a cast. */
    int keep_finite;           /* Whether a finite value that becomes infinite is a misfit. */
    int rank;
    int column_rank;     /* In a transposition the first so many axes are columns, and the rest rows. */
    unsigned columns;    /* The product of their extents. */
    unsigned per_thread; /* In a gather, 1, or the elements in an aligned vector of a dense result. */
    unsigned unused;
    kernel_axis axes[KERNEL_MOST_AXES]; /* The fastest comes first. The count of a piece bounds the last. */
} kernel_layout;

typedef struct {
    unsigned long long source, result;
    unsigned count, unused;
} kernel_piece;

/* Each row of the grid copies one piece. So one launch stacks many tensors, or scatters small ones. */
typedef struct {
    kernel_layout layout;
    kernel_piece pieces[KERNEL_MOST_PIECES];
} kernel_job;

#ifndef __CUDACC__
/* For n < 2^31, n / extent is ((n * multiplier >> 32) + n) >> shift. A GPU has no instruction to divide. */
static inline void kernel_set_extent(kernel_axis *axis, unsigned extent) {
    unsigned shift = 0;
    while (1ull << shift < extent) shift++;
    axis->extent = extent;
    axis->shift = shift;
    axis->multiplier = (unsigned)((((1ull << shift) - extent) << 32) / extent + 1);
}
#endif

#endif
