"""Describes a strided copy to the kernel in gather.ptx."""

import math
import struct
from importlib.resources import files

from bridge.core.tensor import Tensor

JOB_BYTES = 1064
WIDEST_UNIT = 16
THREADS_PER_BLOCK = 256
MOST_BLOCKS = 65535


def kernel_source() -> bytes:
    return files("bridge._cuda").joinpath("gather.ptx").read_bytes()


def _byte_axes(source: Tensor) -> list[tuple[int, int]]:
    """Extents and strides in bytes, innermost first. The first is a run of adjacent bytes."""
    itemsize = source.nbytes // source.size
    axes = [(itemsize, 1)]
    for extent, stride in zip(reversed(source.shape), reversed(source.strides), strict=True):
        inner_extent, inner_stride = axes[-1]
        if stride * itemsize == inner_extent * inner_stride:
            axes[-1] = (inner_extent * extent, inner_stride)
        elif extent > 1:
            axes.append((extent, stride * itemsize))
    return axes


def plan_gather(destination: Tensor, source: Tensor) -> tuple[bytes, int, int]:
    """The kernel's parameter, and the numbers of blocks and of threads in each. `source` is not empty."""
    (run, _), *outer = _byte_axes(source)
    unit = math.gcd(WIDEST_UNIT, run, source.data_ptr, *(stride for _, stride in outer))
    axes = outer if run == unit and outer else [(run // unit, unit), *outer]
    count = source.nbytes // unit
    job = struct.pack("=5Q", destination.data_ptr, source.data_ptr, count, unit, len(axes))
    job += b"".join(struct.pack("=2q", *axis) for axis in axes)
    return job.ljust(JOB_BYTES, b"\0"), min(-(-count // THREADS_PER_BLOCK), MOST_BLOCKS), THREADS_PER_BLOCK
