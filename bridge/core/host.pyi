from typing import Any

from numpy.typing import NDArray

from bridge.core.tensor import Tensor

def to_ndarray(tensor: Tensor) -> NDArray[Any]: ...
