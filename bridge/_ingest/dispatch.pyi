from collections.abc import Callable
from typing import Any

from bridge.core.tensor import Tensor

class OnSharing: ...

class Source:
    on_sharing: OnSharing | None

class FunctionSource(Source):
    def __new__(cls, function: Callable[[Any], Tensor | None], /) -> FunctionSource: ...

NOT_A_TENSOR: Source

def ingest(obj: object) -> Tensor: ...
def view(obj: object, /, *, stream: object = None) -> Tensor: ...
