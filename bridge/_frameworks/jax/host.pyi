from collections.abc import Callable
from typing import Any, final

from bridge._convert.target import Receiver
from bridge._ingest.dispatch import Source
from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

class HostSource(Source):
    def __init__(self, read_unusual: Callable[[Any], Tensor]) -> None: ...

@final
class Sweeper: ...

class HostReceiver(Receiver):
    def __init__(
        self,
        arguments_for: Callable[[tuple[int, ...], DType, Any], tuple[Any, ...]],
        default_device: Any,
        collect_garbage: Callable[[], None],
        receive_unusual: Callable[[Tensor], Any],
    ) -> None: ...
