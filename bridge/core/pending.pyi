from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias, final, type_check_only

from numpy.typing import NDArray

from bridge.core.tensor import Tensor, _Shape

_Update: TypeAlias = Callable[[Any, int], int]

@type_check_only
class _File(Protocol):
    @property
    def name(self) -> str: ...
    def fileno(self) -> int: ...
    def check_unchanged(self) -> None: ...

@final
class Checksum: ...

@final
class FileRange: ...

def file_range(
    file: _File,
    offset: int,
    dtype: object,
    shape: _Shape,
    strides: Sequence[int] | None = None,
    byte_order: Literal["little", "big"] = "little",
    checksum: tuple[_Update, int] | tuple[_Update, int, int] | None = None,
    name: str | None = None,
) -> Tensor: ...
def pending_ndarray(array: NDArray[Any], dtype: object, reason: str) -> Tensor: ...
def pending_chunks(chunks: list[Tensor], shape: _Shape, dtype: object, reason: str) -> Tensor: ...
