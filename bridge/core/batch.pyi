from typing import Any, final

from bridge.core.tensor import Tensor

@final
class Copy:
    keep_finite: bool
    label: Any
    failed: bool
    def __init__(
        self,
        source: Tensor,
        destination: Tensor,
        stream: object = None,
        keep_finite: bool = False,
        label: object = None,
    ) -> None: ...
    @property
    def source(self) -> Tensor: ...
    @property
    def destination(self) -> Tensor: ...
    @property
    def stream(self) -> object: ...

def plan_copy(
    source: Tensor,
    dtype: object,
    device: object,
    stream: object = None,
    keep_finite: bool = False,
    label: object = None,
) -> Copy: ...
def run_copies(copies: list[Copy]) -> int: ...
