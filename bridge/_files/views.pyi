from collections.abc import Sequence

from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

def reach_in(
    nbytes: int, element: DType, shape: Sequence[int], strides: Sequence[int] | None, offset: int, /
) -> tuple[int, int, int]: ...
def view_in(
    memory: Tensor,
    element: DType,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    offset: int,
    readonly: bool,
    /,
) -> Tensor: ...
def bytes_in_place(tensor: Tensor, /) -> Tensor | None: ...
