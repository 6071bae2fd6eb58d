from typing import Any, SupportsIndex

from bridge.core.tensor import Tensor, _Shape

def wrap(
    data: object,
    dtype: object,
    shape: _Shape,
    *,
    strides: _Shape | None = None,
    offset: SupportsIndex = 0,
    nbytes: SupportsIndex | None = None,
    device: object = "cpu",
    readonly: bool | None = None,
    deallocator: Any = None,
    arg: object = None,
) -> Tensor: ...
