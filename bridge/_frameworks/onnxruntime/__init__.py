"""ONNX Runtime's OrtValue, as a source and a target.

What DLPack carries differs between releases, from nothing to every type. So each type is tried once,
and goes through NumPy where DLPack would fail or change it.
"""

import functools
from collections.abc import Callable
from typing import Any

import onnxruntime
from onnxruntime import OrtValue

from bridge import _frameworks
from bridge._convert.target import Target
from bridge._frameworks.onnxruntime.capsules import ValueReceiver, ValueSource
from bridge._ingest.array_interface import at_address
from bridge._ingest.dlpack import take_capsule
from bridge.core.allocate import zeros
from bridge.core.dtype import DType, dtype
from bridge.core.errors import DeviceError, DTypeError, LayoutError, not_numeric
from bridge.core.export import legacy_capsule
from bridge.core.host import to_ndarray
from bridge.core.tensor import Tensor, also_holding

# By their numbers in ONNX's TensorProto.DataType.
_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4_packed",
    22: "int4_packed",
    23: "float4_e2m1fn_packed",
    24: "float8_e8m0fnu",
    25: "uint2_packed",
    26: "int2_packed",
}
_ELEMENTS = {number: dtype(name) for number, name in _NAMES.items()}
_NUMBERS = {element: number for number, element in _ELEMENTS.items()}
_RELEASE = f"ONNX Runtime {onnxruntime.__version__}"


def _read(value: Any) -> Tensor:
    if not value.has_value():
        raise LayoutError("The OrtValue is empty.")
    kind = value.data_type()
    if not value.is_tensor():
        raise LayoutError(f"The OrtValue is a {kind}, and not one dense tensor.")
    if "string" in kind:
        raise not_numeric("Strings")
    if (element := _ELEMENTS.get(value.element_type())) is None:
        raise DTypeError(f"ONNX Runtime's {kind} has no DLPack form.")
    if value.device_name().lower() == "cpu":
        return at_address(value, value.data_ptr(), False, element, value.shape(), None, "cpu")
    try:
        capsule = value.__dlpack__()
    except Exception as error:  # Its own exceptions have no narrower base.
        raise DeviceError(f"{_RELEASE} cannot export a {kind} on {value.device_name()}.") from error
    return also_holding(take_capsule(capsule), value).bitcast(element)  # Some releases call bool uint8.


def _from_dlpack(tensor: Tensor) -> Any:
    return OrtValue.from_dlpack(legacy_capsule(tensor))


def _from_numpy(tensor: Tensor) -> Any:
    return OrtValue.ortvalue_from_numpy(to_ndarray(tensor))


def _from_bits(tensor: Tensor) -> Any:
    bits = to_ndarray(tensor.bitcast(f"uint{tensor.dtype.bits}"))
    return OrtValue.ortvalue_from_numpy_with_onnx_type(bits, _NUMBERS[tensor.dtype])


def _carries(receive: Callable[[Tensor], Any], element: DType, read: Callable[[Any], Tensor] = _read) -> bool:
    sample = zeros((2, 4), element)
    try:
        back = read(receive(sample))
    except Exception:
        return False
    return (back.data_ptr, back.shape, back.dtype) == (sample.data_ptr, sample.shape, element)


@functools.cache
def _public_route(element: DType) -> Callable[[Tensor], Any] | None:
    return next(
        (route for route in (_from_dlpack, _from_numpy, _from_bits) if _carries(route, element)), None
    )


def _receive(tensor: Tensor) -> Any:
    route = _public_route(tensor.dtype)
    assert route is not None  # The plan has confirmed the type.
    return route(tensor)


def _native_class() -> Any:
    return onnxruntime.capi._pybind_state.OrtValue


@functools.cache
def _native_source() -> ValueSource | None:
    """The short cut past OrtValue's Python methods, or None unless it works."""
    if not _frameworks.use_private_calls:
        return None
    try:
        source = ValueSource(_native_class(), _read)
    except AttributeError:
        return None
    return source if _carries(_from_numpy, dtype("bool"), source) else None


@functools.cache
def _native_receiver() -> ValueReceiver | None:
    """The short cut past OrtValue's Python methods, for the types for which it works."""
    if not _frameworks.use_private_calls:
        return None
    try:
        trial = ValueReceiver(_native_class(), OrtValue, _NUMBERS, _receive)
    except AttributeError:
        return None
    carried = [element for element in _NUMBERS if _carries(trial, element)]
    return ValueReceiver(_native_class(), OrtValue, carried, _receive) if carried else None


def reader_for(cls: type) -> object:
    if issubclass(cls, OrtValue):
        return _native_source() or _read
    return _read if cls.__name__ == "OrtValue" else None  # The native value has the same methods.


def target() -> Target:
    return Target(
        "onnxruntime",
        _native_receiver() or _receive,
        version=onnxruntime.__version__,
        dtypes=_NUMBERS,
        confirm=lambda element: _public_route(element) is not None,
        layout="c",
        writes=True,  # Through `update_inplace`, and to a value that is bound as an output.
        native=(OrtValue,),
    )


def routes() -> dict[str, str]:
    """Which of its routes this installation takes, for `doctor`."""
    public = "from_dlpack" if hasattr(OrtValue, "from_dlpack") else "ortvalue_from_numpy"
    return {
        "read": "native to_dlpack (private)" if _native_source() else "data_ptr (public)",
        "receive": "native from_dlpack (private)" if _native_receiver() else f"{public} (public)",
    }
