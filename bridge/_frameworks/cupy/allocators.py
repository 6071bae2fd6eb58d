"""Results in CuPy's own memory, so that they are pooled and show in its statistics."""

import contextlib
from typing import Any

import cupy

from bridge._cuda.handover import from_pool_of
from bridge._cuda.memory import making_room
from bridge._frameworks.cupy.streams import current_stream
from bridge._ingest.dispatch import ingest
from bridge.core.dtype import DType, in_numpy
from bridge.core.tensor import Tensor


def allocate(shape: tuple[int, ...], element: DType, index: int) -> tuple[Tensor, Any]:
    with cupy.cuda.Device(index):
        own = making_room(lambda: cupy.empty(shape, in_numpy(element)), index)
    destination = ingest(own)
    # Whatever the allocator, its memory is fit only for work behind the current stream.
    from_pool_of(destination, *current_stream(index))
    return destination, own


def release_cache(index: int) -> None:
    # It raises if this CuPy cannot work with the driver.
    with contextlib.suppress(RuntimeError), cupy.cuda.Device(index):
        cupy.get_default_memory_pool().free_all_blocks()
