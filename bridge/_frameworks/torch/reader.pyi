from collections.abc import Callable
from types import ModuleType
from typing import Any

from bridge._frameworks.torch.storages import StorageHolder
from bridge._ingest.dispatch import Source
from bridge.core.tensor import Tensor

class TorchSource(Source):
    def __init__(
        self,
        torch: ModuleType,
        holder: StorageHolder,
        read_unusual: Callable[[Any], Tensor],
        wait_if_pinned: Callable[[Tensor], None],
        native_is_neg: int,
        native_is_conj: int,
    ) -> None: ...
    def stream(self, index: int) -> tuple[int, object]: ...
