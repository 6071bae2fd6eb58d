"""TensorFlow, as a source and a target."""

import ctypes
import functools
from typing import Any, NamedTuple

import tensorflow as tf

from bridge import _frameworks
from bridge._convert.target import Target
from bridge._frameworks.tensorflow.c_api import EagerReceiver, EagerSource, link
from bridge._ingest.buffers import read_buffer
from bridge._ingest.dlpack import take_capsule
from bridge.core.allocate import zeros
from bridge.core.copies import copy_ndarray
from bridge.core.dtype import DType, dtype
from bridge.core.dtype_table import ROWS, STANDARD
from bridge.core.errors import DeviceError, LayoutError, not_numeric
from bridge.core.export import legacy_capsule
from bridge.core.host import to_ndarray
from bridge.core.tensor import IMMUTABLE, Tensor, pending_copy

_BY_NAME = {**vars(tf.dtypes.experimental), **vars(tf.dtypes)}
_TF_DTYPES = {dtype(row.name): _BY_NAME[row.name] for row in ROWS if row.tf_enum and row.name in _BY_NAME}
_ELEMENTS = {known.as_datatype_enum: element for element, known in _TF_DTYPES.items()}
_THROUGH_DLPACK = frozenset(map(dtype, (*STANDARD, "bfloat16")))
_FP8_AND_NARROWER = [element for element in _TF_DTYPES.keys() - _THROUGH_DLPACK if not element.quantized]


@functools.cache
def _gpu_count() -> int:
    return len(tf.config.list_logical_devices("GPU"))


def _check_gpu_numbers() -> None:
    # Its DLPack structs carry its own number for a GPU, where CUDA's belongs.
    visible = [device.name for device in tf.config.get_visible_devices("GPU")]
    if visible != [f"/physical_device:GPU:{index}" for index in range(_gpu_count())]:
        raise DeviceError(
            "TensorFlow numbers its GPUs differently from CUDA, because some are hidden or virtual. "
            "Choose GPUs with CUDA_VISIBLE_DEVICES instead."
        )


def _read_from_gpu(tensor: Any, element: DType) -> Tensor:
    _check_gpu_numbers()
    if element.quantized:
        return _read(tf.bitcast(tensor, element.name[1:])).bitcast(element)
    if element in _THROUGH_DLPACK:
        return take_capsule(tf.experimental.dlpack.to_dlpack(tensor), IMMUTABLE)
    reason = f"TensorFlow exports {element} from a GPU only by copying it to the host"
    return pending_copy(element, tuple(tensor.shape), reason, lambda: copy_ndarray(tensor.numpy(), element))


def _current_value(variable: Any) -> Any:
    # Once it has been gathered from, a plain read would copy all of it.
    if tf.executing_eagerly() and type(variable).__name__ == "ResourceVariable":
        return variable.read_value_no_copy()
    return tf.convert_to_tensor(variable)


def _read(value: Any) -> Tensor:
    """The public route, which any tensor or variable may take."""
    tensor = _current_value(value) if isinstance(value, tf.Variable) else value
    if tf.is_symbolic_tensor(tensor):
        raise LayoutError("A symbolic TensorFlow tensor has no data. Convert it inside tf.py_function.")
    # The dtype comes first, because exporting a string aborts the process.
    element = _ELEMENTS.get(tensor.dtype.as_datatype_enum) or dtype(tensor.dtype)
    if _gpu_count() and "CPU" not in tensor.backing_device:
        return _read_from_gpu(tensor, element)
    return read_buffer(tensor, IMMUTABLE, element)


def _refuse_composite(value: Any) -> Tensor:
    if value.dtype == tf.string:
        raise not_numeric("Strings")
    raise LayoutError(f"A tf.{type(value).__name__} has no DLPack form. Use bridge.to, or convert its parts.")


def _receive(tensor: Tensor) -> Any:
    """The public route."""
    element = tensor.dtype
    if tensor.device != "cpu":
        _check_gpu_numbers()
    with tf.init_scope():
        if element in _FP8_AND_NARROWER:
            with tf.device("/device:CPU:0"):
                return tf.constant(to_ndarray(tensor))
        imported = tf.experimental.dlpack.from_dlpack(legacy_capsule(tensor))
        return tf.bitcast(imported, _TF_DTYPES[element]) if element.quantized else imported


class _ShortCuts(NamedTuple):
    source: EagerSource
    receiver: EagerReceiver
    eager_class: type


@functools.cache
def _c_api() -> _ShortCuts | None:
    """None unless TensorFlow's C API can be reached, and shares a sample in each direction."""
    if not _frameworks.use_private_calls:
        return None
    sample = zeros((2, 3), "float32")
    try:
        from tensorflow.python import _pywrap_tfe
        from tensorflow.python.eager import context

        link(ctypes.CDLL(_pywrap_tfe.__file__))
        context.ensure_initialized()
        source, receiver = EagerSource(_ELEMENTS, _read), EagerReceiver(vars(context), _receive)
        eager = _receive(sample)
        found = {(back.data_ptr, back.shape, back.dtype) for back in (source(eager), _read(receiver(sample)))}
    except Exception:
        return None
    works = found == {(sample.data_ptr, sample.shape, sample.dtype)}
    return _ShortCuts(source, receiver, type(eager)) if works else None


def reader_for(cls: type) -> object:
    if issubclass(cls, tf.Tensor) and (c_api := _c_api()) and cls is c_api.eager_class and not _gpu_count():
        return c_api.source
    if issubclass(cls, tf.Tensor | tf.Variable):
        return _read
    return (
        _refuse_composite if issubclass(cls, tf.SparseTensor | tf.RaggedTensor | tf.IndexedSlices) else None
    )


def target() -> Target:
    c_api = _c_api()
    return Target(
        "tensorflow",
        c_api.receiver if c_api else _receive,
        version=tf.__version__,
        dtypes=_TF_DTYPES,
        devices=("cpu", "cuda") if _gpu_count() else ("cpu",),
        layout="c",
        alignment=64,
        native=(tf.Tensor,),
        host_only=_FP8_AND_NARROWER,
        copied=() if c_api else _FP8_AND_NARROWER,
        copy_reason="this TensorFlow takes 8-bit floats and narrower types only through tf.constant",
        stream=lambda _index: None,  # TensorFlow does not tell its stream.
    )


def routes() -> dict[str, str]:
    """Which of its routes this installation takes, for `doctor`."""
    return {
        "read": "C API (private)" if _c_api() and not _gpu_count() else "buffer protocol (public)",
        "receive": "C API (private)" if _c_api() else "DLPack (public)",
    }
