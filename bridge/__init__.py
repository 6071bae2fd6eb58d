"""Hand tensors between NumPy, PyTorch, CuPy, JAX, TensorFlow and Arrow without copying."""

import importlib as _importlib
import typing as _typing

from bridge import _stored_names
from bridge._convert.convert import from_dlpack, to
from bridge._convert.explain import explain
from bridge._frameworks import register
from bridge._ingest.dispatch import view
from bridge.core.allocate import empty, zeros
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
from bridge.core.route import Route
from bridge.core.storage import live_count
from bridge.core.tensor import Tensor
from bridge.core.tracking import track_copies
from bridge.core.wrap import wrap

__version__ = "0.2.0"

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
    "TensorSpec",
    "const_node",
    "dtype",
    "empty",
    "explain",
    "from_dlpack",
    "from_tensor_proto",
    "function",
    "get_include",
    "live_count",
    "load",
    "load_constants",
    "load_inputs",
    "parse_specs",
    "register",
    "save",
    "share",
    "stack",
    "to",
    "to_tensor_proto",
    "track_copies",
    "view",
    "wrap",
    "zeros",
    "zeros_like",
]

if _typing.TYPE_CHECKING:
    from bridge._capi import get_include
    from bridge._convert.specs import TensorSpec, parse_specs
    from bridge._convert.stack import stack
    from bridge._convert.zeros_like import zeros_like
    from bridge._files.graphs.loading import load_constants, load_inputs
    from bridge._files.graphs.tensor_proto import from_tensor_proto
    from bridge._files.graphs.writing import const_node, to_tensor_proto
    from bridge._files.loading import load
    from bridge._files.opening import open as open
    from bridge._files.saving import save
    from bridge._functions import function
    from bridge._processes.sharing import share
else:
    # Most programs use none of these, so they are imported on first use.
    _HOMES = {
        "TensorSpec": "bridge._convert.specs",
        "const_node": "bridge._files.graphs.writing",
        "from_tensor_proto": "bridge._files.graphs.tensor_proto",
        "function": "bridge._functions",
        "get_include": "bridge._capi",
        "load": "bridge._files.loading",
        "load_constants": "bridge._files.graphs.loading",
        "load_inputs": "bridge._files.graphs.loading",
        "open": "bridge._files.opening",  # Not in __all__, or `import *` would hide the built-in one.
        "parse_specs": "bridge._convert.specs",
        "save": "bridge._files.saving",
        "share": "bridge._processes.sharing",
        "stack": "bridge._convert.stack",
        "to_tensor_proto": "bridge._files.graphs.writing",
        "zeros_like": "bridge._convert.zeros_like",
    }

    def __getattr__(name):
        if name not in __all__ and name not in _HOMES:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        if name not in globals():
            home = _importlib.import_module(_HOMES[name])
            globals()[name] = _stored_names.publish(getattr(home, name))
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_HOMES})

    _stored_names.publish_all(globals())
