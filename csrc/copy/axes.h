/* The first step of every copy's plan, on the host or on a device. Stateless and inline. */
#ifndef BRIDGE_COPY_AXES_H
#define BRIDGE_COPY_AXES_H

#include <stdint.h>

typedef struct {
    int64_t extent, source_stride, result_stride;
} copy_axis;

/* Drops axes of one element, and merges those that step evenly through both source and result.
 * Returns the new rank. */
static inline int copy_merge_axes(int rank, copy_axis *axes) {
    int merged = 0;
    for (int index = 0; index < rank; index++) {
        copy_axis axis = axes[index];
        if (axis.extent == 1) continue;
        if (merged > 0 && axes[merged - 1].source_stride == axis.extent * axis.source_stride &&
            axes[merged - 1].result_stride == axis.extent * axis.result_stride)
            axis.extent *= axes[--merged].extent;
        axes[merged++] = axis;
    }
    return merged;
}

#endif
