from typing import Any

from numpy.typing import NDArray

from bridge.core.dtype import DType
from bridge.core.tensor import Tensor

def copied(tensor: Tensor, dtype: object = None) -> Tensor: ...
def copy_ndarray(array: NDArray[Any], element: DType) -> Tensor: ...
def copy_into(destination: Tensor, source: Tensor) -> None: ...
