from collections.abc import Callable
from typing import Any, final

from bridge.core.tensor import Tensor

@final
class StorageHolder:
    def __init__(
        self, allocated: Any, borrowed: Any, has_handle: bool, knows_deleter: Callable[[Any], bool]
    ) -> None: ...
    def __call__(self, exported: Tensor, tensor: Any) -> object: ...
