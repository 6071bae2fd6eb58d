"""Results in PyTorch's own CUDA memory, so that they are pooled and show in its statistics."""

import torch

from bridge._frameworks.torch.internals import untraced
from bridge._frameworks.torch.streams import current_stream
from bridge._ingest.dispatch import view
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError
from bridge.core.tensor import Tensor


@untraced
def allocate(shape: tuple[int, ...], element: DType, index: int) -> tuple[Tensor, torch.Tensor] | None:
    from bridge._cuda.handover import from_pool_of
    from bridge._cuda.memory import making_room

    def empty() -> torch.Tensor:
        try:
            return torch.empty(shape, dtype=getattr(torch, element.name), device=torch.device("cuda", index))
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    own = making_room(empty, index)
    try:
        destination = view(own)
    except LayoutError:
        return None  # Under a transform or a tracer, a new tensor has no memory.
    from_pool_of(destination, *current_stream(index))
    return destination, own


def release_cache(_index: int) -> None:
    torch.cuda.empty_cache()
