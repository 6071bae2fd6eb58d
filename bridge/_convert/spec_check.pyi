from typing import TypeVar

from typing_extensions import disjoint_base

from bridge.core.datatype import DataType
from bridge.core.dtype import DType

_T = TypeVar("_T")

def element_type(spec: object) -> DataType | DType: ...

@disjoint_base
class Checker:
    def __init__(
        self, extents: tuple[int, ...] | None, allowed: frozenset[DataType | DType] | None
    ) -> None: ...
    def check(self, x: _T, /) -> _T: ...
