"""JAX on a CUDA device. It computes on one stream, and waits for imported arrays on a few others."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from bridge._cuda.framework_streams import WaitOnlyStream
from bridge._cuda.handover import from_scheduler
from bridge._frameworks.jax.devices import is_cuda
from bridge.core.tensor import Tensor

# XLA takes its four streams for imports in turn, and other threads may be taking turns too.
_TURNS = 32


def borrows_handle(_stream: object) -> bool:
    return False


def _has_started() -> bool:
    try:
        from jax._src.xla_bridge import backends_are_initialized

        return bool(backends_are_initialized())
    except ImportError:
        return False  # Its streams then go unrecognised, which is slower and as safe.


def streams_in_use(index: int) -> list[tuple[int, object]]:
    # Asking for its devices would start JAX, which takes most of the GPU's memory.
    return _wait_only_streams(index) if _has_started() else []


@functools.cache
def _wait_only_streams(index: int) -> list[tuple[int, object]]:
    for device in jax.local_devices():
        if is_cuda(device) and device.local_hardware_id == index:
            owner = WaitOnlyStream(functools.partial(compute_stream, device))
            handles = {device.get_stream_for_external_ready_events() for _ in range(_TURNS)}
            return [(handle, owner) for handle in handles]
    return []


def _ask_a_computation(device: Any) -> int:
    from jax.experimental.buffer_callback import buffer_callback

    seen: list[int] = []
    report = buffer_callback(
        lambda context, _out: seen.append(context.stream), jax.ShapeDtypeStruct((1,), "u1")
    )
    result = jax.jit(report, out_shardings=jax.sharding.SingleDeviceSharding(device))()
    # The callback runs when the computation is queued, which is usually at once.
    if not seen:
        result.block_until_ready()
    return seen[0]


@functools.cache
def compute_stream(device: Any) -> int | None:
    """JAX tells it only to a callback. None for a release that has no such callbacks."""
    try:
        # On a thread of its own, where nothing is being traced.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(_ask_a_computation, device).result()
    except Exception:
        return None


def read_on_cuda(array: Any, device: Any, export: Callable[[Any, int | None], Tensor]) -> Tensor:
    """XLA refuses to donate an array while it is exported, and reuses memory behind its compute stream."""
    return from_scheduler(
        functools.partial(export, array), device.local_hardware_id, array.is_ready(), compute_stream(device)
    )
