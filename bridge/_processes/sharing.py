"""`share`: a copy in memory that other processes can map."""

import errno
import os
import re
import sys
from pathlib import Path
from typing import Any, Protocol, overload

from bridge._convert.containers import map_leaves
from bridge._convert.convert import identity_of_view, to
from bridge._processes.blocks import check_on_cpu
from bridge._processes.messages import explained, wait_for_a_delivery
from bridge._processes.registry import mapped
from bridge._processes.segment import Segment
from bridge.core.batch import Copy, run_copies
from bridge.core.tensor import Tensor
from bridge.core.tracking import record_copy
from bridge.core.wrap import wrap

_PATIENCE_FOR_A_DESCRIPTOR = 2.0
_ALIGNMENT = 64  # What JAX and TensorFlow need in order to share.


class _Array(Protocol):
    @property
    def shape(self) -> object: ...
    @property
    def dtype(self) -> object: ...


@overload
def share(x: _Array | bytes | bytearray | memoryview, /) -> Tensor: ...
@overload
def share(x: object, /) -> Any: ...
def share(x: object, /) -> Any:
    """Put tensors in shared memory, so that multiprocessing sends them without copying.

    Parameters
    ----------
    x
        A tensor of any framework on the CPU, or a container or table of them, as for `to`.

    Returns
    -------
    Tensor or container
        A writable copy in C order, or a container like `x` whose copies lie in one block. A tensor that
        already lies in memory from `share` gives a view, with its strides and its read-only flag.

    Raises
    ------
    DeviceError
        If a tensor is not on the CPU.
    MemoryError
        If the machine cannot spare the memory.
    OSError
        If the process has no file descriptor left. Each block of shared memory takes one.
    TypeError
        If `x` is neither a tensor nor a container.
    """
    tensors = to(x, Tensor)
    if isinstance(tensors, Tensor):
        return _copy_to_one_segment([tensors]).get(_identity(tensors), tensors)
    copies = _copy_to_one_segment(_tensors_in(tensors))
    return map_leaves(tensors, lambda leaf: copies.get(_identity(leaf), leaf))


def _identity(leaf: object) -> object:
    """Equal for identical views, such as tied weights, and None for what is no tensor."""
    return identity_of_view(leaf) if isinstance(leaf, Tensor) else None


def _tensors_in(container: object) -> list[Tensor]:
    leaves = []

    def note(leaf: object) -> object:
        leaves.append(leaf)
        return leaf

    map_leaves(container, note)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _copy_to_one_segment(tensors: list[Tensor]) -> dict[object, Tensor]:
    """By identity, a copy of each tensor that has values and is not shared yet."""
    places: dict[object, tuple[Tensor, int]] = {}
    size = 0
    for tensor in tensors:
        check_on_cpu(tensor, "share")
        if (
            (key := _identity(tensor)) not in places
            and tensor.size
            and mapped.holding(tensor.data_ptr) is None
        ):
            offset = size + -size % _ALIGNMENT
            places[key] = tensor, offset
            size = offset + tensor.nbytes
    if not places:
        return {}
    segment = mapped.add(_allocate(size))
    copies = [
        Copy(source, wrap(segment, source.dtype, source.shape, offset=offset))
        for source, offset in places.values()
    ]
    run_copies(copies)
    for copy in copies:
        record_copy("bridge.share was called", copy.source.nbytes)
    return {_identity(copy.source): copy.destination for copy in copies}


def _spare_bytes() -> int:
    fields = re.findall(rb"(?:MemAvailable|SwapFree): +(\d+) kB", Path("/proc/meminfo").read_bytes())
    return 1024 * sum(map(int, fields))


def _allocate(size: int) -> Segment:
    shortage = f"Cannot allocate {size} bytes of shared memory"
    may_retry = True
    while True:
        try:
            # Linux would not refuse: it would kill a process to make room.
            if sys.platform == "linux" and size > (spare := _spare_bytes()):
                raise MemoryError(f"{shortage}: the machine has {spare} to spare.")
            return Segment(f"/bridge-{os.urandom(11).hex()}", size)
        except OSError as error:
            if error.errno in (errno.ENOMEM, errno.ENOSPC, errno.EFBIG):
                raise MemoryError(f"{shortage}: {error.strerror}.") from error
            if error.errno != errno.EMFILE or not may_retry:
                raise explained(error) from None
        # A producer that runs ahead of its receiver gets a descriptor back with each delivery.
        may_retry = wait_for_a_delivery(_PATIENCE_FOR_A_DESCRIPTOR)
