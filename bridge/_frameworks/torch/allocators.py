"""Results in PyTorch's own CUDA memory, so that they are pooled and show in its statistics."""

import functools

import torch

from bridge._cuda.memory import making_room
from bridge._frameworks.torch.internals import untraced
from bridge._ingest.dispatch import ingest
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError
from bridge.core.tensor import Tensor

_device_at = functools.cache(functools.partial(torch.device, "cuda"))


def _empty(shape: tuple[int, ...], element: DType, index: int) -> torch.Tensor:
    try:
        return torch.empty(shape, dtype=getattr(torch, element.name), device=_device_at(index))
    except torch.cuda.OutOfMemoryError as error:
        raise MemoryError(str(error)) from None


@untraced
def allocate(shape: tuple[int, ...], element: DType, index: int) -> tuple[Tensor, torch.Tensor] | None:
    own = making_room(functools.partial(_empty, shape, element, index), index)
    try:
        return ingest(own), own
    except LayoutError:
        return None  # Under a transform or a tracer, a new tensor has no memory.


def release_cache(_index: int) -> None:
    torch.cuda.empty_cache()
