"""TensorFlow, as a source and a target."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy
import tensorflow as tf

from bridge import frameworks
from bridge.core.allocate import zeros
from bridge.core.buffers import read_buffer
from bridge.core.capsules import take_capsule
from bridge.core.copies import copy_ndarray
from bridge.core.datatype import DataType
from bridge.core.dtype import DType, dtype
from bridge.core.dtype_table import ROWS, STANDARD
from bridge.core.errors import LayoutError
from bridge.core.export import legacy_capsule
from bridge.core.host import to_ndarray
from bridge.core.target import Target
from bridge.core.tensor import CACHES_SCALARS, Tensor, pending_copy

_BY_NAME = {**vars(tf.dtypes.experimental), **vars(tf.dtypes)}
_TF_DTYPES = {dtype(row[0]): _BY_NAME[row[0]] for row in ROWS if row[0] in _BY_NAME}
_ELEMENTS = {known.as_datatype_enum: element for element, known in _TF_DTYPES.items()}
_CPU = "/device:CPU:0"
_THROUGH_DLPACK = frozenset(map(dtype, (*STANDARD, "bfloat16")))
_FP8_AND_NARROWER = [element for element in _TF_DTYPES.keys() - _THROUGH_DLPACK if not element.quantized]


class _Calls(NamedTuple):
    enum_of: Callable[[Any], int]
    from_capsule: Callable[[object], Any]
    from_ndarray: Callable[[Any], Any]


def _constant(array: Any) -> Any:
    with tf.init_scope(), tf.device(_CPU):
        return tf.constant(array)


_PUBLIC = _Calls(attrgetter("dtype.as_datatype_enum"), tf.experimental.dlpack.from_dlpack, _constant)


@functools.cache
def _calls() -> _Calls:
    """TensorFlow's private calls if they work. They are faster, and share what tf.constant copies."""
    if not frameworks.use_private_calls:
        return _PUBLIC
    try:
        from tensorflow.python import _pywrap_tfe
        from tensorflow.python.eager.context import context, ensure_initialized
        from tensorflow.python.framework.ops import EagerTensor

        def from_capsule(capsule: object) -> Any:
            return _pywrap_tfe.TFE_FromDlpackCapsule(capsule, context()._handle)

        ensure_initialized()
        private = _Calls(EagerTensor._datatype_enum, from_capsule, lambda array: EagerTensor(array, _CPU))
        sample = zeros(2, "float32")
        for made in (private.from_capsule(legacy_capsule(sample)), private.from_ndarray(to_ndarray(sample))):
            if (private.enum_of(made), read_buffer(made).data_ptr) != (DataType.DT_FLOAT, sample.data_ptr):
                return _PUBLIC
    except Exception:
        return _PUBLIC
    return private


@functools.cache
def _has_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def _read_from_gpu(tensor: Any, element: DType) -> Tensor:
    if element.quantized:
        return _read(tf.bitcast(tensor, element.name[1:])).bitcast(element)
    if element in _THROUGH_DLPACK:
        return take_capsule(tf.experimental.dlpack.to_dlpack(tensor), CACHES_SCALARS)
    reason = f"TensorFlow exports {element} from a GPU only by copying it to the host"
    return pending_copy(element, tuple(tensor.shape), reason, lambda: copy_ndarray(tensor.numpy(), element))


def _read(tensor: Any) -> Tensor:
    # The dtype comes first, because exporting a string aborts the process.
    number = _calls().enum_of(tensor)
    element = _ELEMENTS.get(number) or dtype(tensor.dtype)
    if _has_gpu() and "CPU" not in tensor.backing_device:
        return _read_from_gpu(tensor, element)
    return read_buffer(tensor, CACHES_SCALARS, element)


def _read_any(value: Any) -> Tensor:
    tensor = tf.convert_to_tensor(value)
    if tf.is_symbolic_tensor(tensor):
        return _refuse_symbolic(tensor)
    return _read(tensor)


def _refuse_symbolic(_tensor: object) -> Tensor:
    raise LayoutError("A symbolic TensorFlow tensor has no data. Convert it inside tf.py_function.")


def _refuse_composite(value: object) -> Tensor:
    raise LayoutError(f"A tf.{type(value).__name__} has no DLPack form. Make it dense, or convert its parts.")


def reader_for(cls: type) -> Callable[[Any], Tensor] | None:
    if issubclass(cls, tf.__internal__.EagerTensor):
        return _read
    if issubclass(cls, tf.Variable):
        return _read_any
    if issubclass(cls, tf.Tensor):
        return _refuse_symbolic
    return (
        _refuse_composite if issubclass(cls, tf.SparseTensor | tf.RaggedTensor | tf.IndexedSlices) else None
    )


def _receive(tensor: Tensor) -> Any:
    element = tensor.dtype
    if element in _THROUGH_DLPACK:
        return _calls().from_capsule(legacy_capsule(tensor))
    if element.quantized:
        return tf.bitcast(_calls().from_capsule(legacy_capsule(tensor)), _TF_DTYPES[element])
    return _calls().from_ndarray(to_ndarray(tensor))


def target() -> Target:
    return Target(
        "tensorflow",
        _receive,
        dtypes=_TF_DTYPES,
        devices=("cpu", "cuda") if _has_gpu() else ("cpu",),
        layout="c",
        alignment=64,
        native=(tf.Tensor,),
        host_only=_FP8_AND_NARROWER,
        copied=_FP8_AND_NARROWER if _calls() is _PUBLIC else (),
        copy_reason="this TensorFlow takes 8-bit floats and narrower types only through tf.constant",
        stream=lambda _index: None,  # TensorFlow does not tell its stream.
    )
