from collections.abc import Sequence

from typing_extensions import disjoint_base

from bridge._files.access import Decoded, Span
from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

@disjoint_base
class Layout:
    def __init__(
        self,
        storage: Span | Decoded,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        offset: int = 0,
        big_endian: bool = False,
    ) -> None: ...
    @property
    def storage(self) -> Span | Decoded: ...
    @property
    def offset(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...] | None: ...
    @property
    def big_endian(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...

def nbytes_in(element: DType, shape: Sequence[int], /) -> int: ...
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
def reach_in(
    _nbytes: int, element: DType, shape: Sequence[int], _strides: None, _offset: int, /
) -> tuple[int]: ...
