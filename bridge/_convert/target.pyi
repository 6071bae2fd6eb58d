from collections.abc import Callable, Iterable
from typing import Any, Literal, final

from bridge._ingest.dispatch import OnSharing
from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

class Receiver:
    def __call__(self, tensor: Tensor) -> Any: ...

class NdarrayReceiver(Receiver): ...

class ExchangeReceiver(Receiver):
    def __new__(cls, tensor_type: type, /) -> ExchangeReceiver: ...

@final
class Target:
    def __init__(
        self,
        name: str,
        receive: Callable[[Tensor], Any],
        *,
        dtypes: Iterable[object] | None,
        devices: Iterable[object] | None = ...,
        layout: Literal["any", "forward", "dense", "c"] = "any",
        alignment: int | None = 1,
        writes: bool | tuple[str, ...] = False,
        native: Iterable[type] = (),
        host_only: Iterable[object] = (),
        copied: Iterable[object] = (),
        copy_reason: str = "",
        confirm: Callable[[DType], bool] | None = None,
        check: Callable[[Tensor], None] | None = None,
        stream: Callable[[int], tuple[int, object] | None] | None = None,
        version: str = "",
        narrowed: Iterable[object] = (),
        computes_in: Callable[[DType], DType] | None = None,
        narrow_reason: str = "",
        tolerates: Callable[[DType], bool] | None = None,
        warn: Callable[[Tensor], None] | None = None,
        locate: Callable[[Any], tuple[object, object]] | None = None,
        receive_on: Callable[[Tensor, Any], Any] | None = None,
        allocate: Callable[[tuple[int, ...], DType, int], tuple[Tensor, Any] | None] | None = None,
        on_sharing: OnSharing | None = None,
    ) -> None: ...
    @property
    def version(self) -> str: ...
    @property
    def native(self) -> tuple[type, ...]: ...
    @property
    def name(self) -> str: ...
    @property
    def dtypes(self) -> frozenset[DType] | None: ...

def through_dlpack(from_dlpack: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]: ...
