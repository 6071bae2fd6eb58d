/* Checked arithmetic on shapes and strides. Stateless and inline: it runs on every hand-over. */
#ifndef BRIDGE_LAYOUT_H
#define BRIDGE_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 64 };

typedef enum { LAYOUT_OK, LAYOUT_NEGATIVE_EXTENT, LAYOUT_SIZE_OVERFLOW, LAYOUT_STRIDE_OVERFLOW } layout_fault;

typedef struct {
    int64_t size;   /* Elements. */
    int64_t before; /* Bytes reached below the first element's address. */
    int64_t after;  /* Bytes reached from that address on. */
    int axis;       /* Where a fault was found. */
} layout_reach;

/* Both factors are non-negative. */
static inline bool layout_product_overflows(int64_t a, int64_t b, int64_t *product) {
#if defined(__GNUC__)
    return __builtin_mul_overflow(a, b, product);
#else
    if (a != 0 && b > INT64_MAX / a) return true;
    *product = a * b;
    return false;
#endif
}

/* Counts in bits, because packed elements are narrower than a byte. So the limit is 2**60 bytes.
 * `strides` may be null for C order. */
static inline layout_fault layout_measure(int ndim, const int64_t *shape, const int64_t *strides,
                                          int64_t width, layout_reach *out) {
    int64_t size = 1, bits = width, span = width, below = 0;
    bool empty = false;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        int64_t extent = shape[axis], stride = strides ? strides[axis] : size, step, travel;
        out->axis = axis;
        if (extent < 0) return LAYOUT_NEGATIVE_EXTENT;
        if (extent == 0) {
            empty = true;
            extent = 1;
        }
        if (layout_product_overflows(bits, extent, &bits)) return LAYOUT_SIZE_OVERFLOW;
        size *= extent;
        if (stride == INT64_MIN || layout_product_overflows(stride < 0 ? -stride : stride, width, &step) ||
            layout_product_overflows(step, extent - 1, &travel) || travel > INT64_MAX - span)
            return LAYOUT_STRIDE_OVERFLOW;
        span += travel;
        if (stride < 0) below += travel;
    }
    out->size = empty ? 0 : size;
    out->before = empty ? 0 : (int64_t)(((uint64_t)below + 7) / 8);
    out->after = empty ? 0 : (int64_t)(((uint64_t)(span - below) + 7) / 8);
    return LAYOUT_OK;
}

/* Everything below takes a layout that layout_measure has accepted. */

static inline void layout_fill_c_order(int ndim, const int64_t *shape, int64_t *strides) {
    int64_t stride = 1;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        if (shape[axis] > 1) stride *= shape[axis];
    }
}

static inline bool layout_is_c_order(int ndim, const int64_t *shape, const int64_t *strides) {
    int64_t expected = 1;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        if (shape[axis] > 1 && strides[axis] != expected) return false;
        expected *= shape[axis];
    }
    return true;
}

static inline bool layout_is_forward(int ndim, const int64_t *shape, const int64_t *strides) {
    for (int axis = 0; axis < ndim; axis++)
        if (shape[axis] > 1 && strides[axis] < 0) return false;
    return true;
}

/* Whether some order of the axes is C order. */
static inline bool layout_is_dense(int ndim, const int64_t *shape, const int64_t *strides, int64_t size) {
    for (int64_t covered = 1; covered < size;) {
        int axis = 0;
        while (axis < ndim && (shape[axis] == 1 || strides[axis] != covered)) axis++;
        if (axis == ndim) return false;
        covered *= shape[axis];
    }
    return true;
}

/* Finds strides under which `new_shape`, of the same non-zero size, visits the same elements in the
 * same order. New axes are cut from runs of old axes that step evenly through memory. */
static inline bool layout_reshape(int ndim, const int64_t *shape, const int64_t *strides, int new_ndim,
                                  const int64_t *new_shape, int64_t *new_strides) {
    int64_t left = 1, stride = 1; /* What remains of the current run, and its step. */
    for (int axis = new_ndim - 1; axis >= 0; axis--) {
        while (left % new_shape[axis] != 0) {
            if (shape[--ndim] == 1) continue;
            if (left == 1) stride = strides[ndim];
            else if (strides[ndim] != stride * left) return false;
            left *= shape[ndim];
        }
        new_strides[axis] = stride;
        left /= new_shape[axis];
        stride *= new_shape[axis];
    }
    return true;
}

#endif
