"""CUDA: what the core calls for a tensor in device, pinned or managed memory."""

from bridge._cuda.driver import check_available, current_index
from bridge._cuda.foreign import torch_stream
from bridge._cuda.handover import (
    consumer_stream,
    for_consumer,
    for_dlpack_consumer,
    from_pool_of,
    kept,
    order_before,
    wait_if_pinned,
    wait_on_host,
    written_on,
)
from bridge._cuda.interface import array_interface, read_cuda_array_interface
from bridge._cuda.memory import attach_memory
from bridge._cuda.transfers import copy, mirror_on_host

__all__ = [
    "array_interface",
    "attach_memory",
    "check_available",
    "consumer_stream",
    "copy",
    "current_index",
    "for_consumer",
    "for_dlpack_consumer",
    "from_pool_of",
    "kept",
    "mirror_on_host",
    "order_before",
    "read_cuda_array_interface",
    "torch_stream",
    "wait_if_pinned",
    "wait_on_host",
    "written_on",
]
