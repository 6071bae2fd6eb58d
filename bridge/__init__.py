"""Hand tensors between NumPy, PyTorch, CuPy, JAX, TensorFlow and Arrow without copying."""

from bridge.core.allocate import empty, zeros
from bridge.core.convert import explain, from_dlpack, to
from bridge.core.datatype import DataType
from bridge.core.device import Device
from bridge.core.dtype import DType, dtype
from bridge.core.errors import (
    BridgeError,
    CopyRequiredError,
    DeviceError,
    DTypeError,
    FormatError,
    LayoutError,
    SpecError,
)
from bridge.core.ingest import view, zeros_like
from bridge.core.route import Route
from bridge.core.storage import live_count
from bridge.core.tensor import Tensor
from bridge.core.wrap import wrap
from bridge.frameworks import register

__all__ = [
    "BridgeError",
    "CopyRequiredError",
    "DType",
    "DTypeError",
    "DataType",
    "Device",
    "DeviceError",
    "FormatError",
    "LayoutError",
    "Route",
    "SpecError",
    "Tensor",
    "dtype",
    "empty",
    "explain",
    "from_dlpack",
    "live_count",
    "register",
    "to",
    "view",
    "wrap",
    "zeros",
    "zeros_like",
]
