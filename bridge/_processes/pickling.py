"""The pickled form of a Tensor. docs/processes.md specifies it, and every later release must read it."""

import sys
from collections.abc import Callable
from pickle import PickleBuffer
from typing import Any, TypeAlias

import numpy

from bridge._convert.convert import as_tensor
from bridge._processes.blocks import as_bytes, check_on_cpu, is_dense
from bridge.core.errors import FormatError
from bridge.core.tensor import Tensor, in_c_order
from bridge.core.tracking import record_copy
from bridge.core.wrap import wrap

Reduction: TypeAlias = tuple[Callable[..., Tensor], tuple[Any, ...]]

FORMAT_VERSION = 1
_FIELDS = ("dtype", "shape", "strides", "byte_order", "in_place", "data")
_COMPLEX_CODES = (5, 18)


def reduce_tensor(tensor: Tensor, protocol: int) -> Reduction:
    check_on_cpu(tensor, "pickle")
    if not is_dense(tensor):
        gathered = tensor.copy()
        tensor = wrap(as_bytes(gathered), tensor.dtype, tensor.shape, readonly=tensor.readonly)
    strides = None if in_c_order(tensor) else tensor.strides
    in_place = protocol >= 5
    block = as_bytes(tensor)
    if not in_place:
        record_copy("pickle's protocols before 5 need bytes", tensor.nbytes)
    data = PickleBuffer(block) if in_place else bytes(block)
    state = (tensor.dtype.name, tensor.shape, strides, sys.byteorder, in_place, data)
    return load_tensor, (FORMAT_VERSION, *state)


def load_tensor(version: object = None, /, *state: Any) -> Tensor:
    if type(version) is not int or version != FORMAT_VERSION:
        raise FormatError(
            f"The pickled Tensor has format version {version!r}, and this release reads {FORMAT_VERSION}. "
            "If a later release wrote it, upgrade dlpack-bridge."
        )
    try:
        return _from_state(state)
    except (TypeError, ValueError) as error:
        raise FormatError(f"The pickled Tensor is malformed: {error}") from error


def _from_state(state: tuple[Any, ...]) -> Tensor:
    if len(state) != len(_FIELDS):
        raise ValueError(f"it has {len(state)} fields, not the {len(_FIELDS)} of {', '.join(_FIELDS)}.")
    dtype, shape, strides, byte_order, in_place, data = state
    if type(dtype) is not str or type(shape) is not tuple or type(in_place) is not bool:
        raise TypeError("dtype must be a str, shape a tuple and in_place a bool.")
    if byte_order not in ("little", "big"):
        raise ValueError(f"byte_order is {byte_order!r}, not 'little' or 'big'.")
    # A memoryview, so that wrap can never take the data for an address.
    buffer = memoryview(data)
    tensor = wrap(buffer, dtype, shape, strides=strides)
    if tensor.nbytes != buffer.nbytes or not is_dense(tensor):
        raise ValueError(
            f"shape {shape} of {dtype} with strides {tensor.strides} is not a dense block "
            f"of the {buffer.nbytes} bytes of data."
        )
    if in_place and byte_order == sys.byteorder:
        return tensor
    block = as_bytes(tensor)
    if byte_order != sys.byteorder and tensor.dtype.bits > 8:
        parts = 2 if tensor.dtype.code in _COMPLEX_CODES else 1
        numbers = numpy.asarray(block).reshape(-1, (tensor.dtype.bits // parts + 7) // 8)
        block = as_tensor(numbers[:, ::-1])
    return wrap(block.copy(), dtype, shape, strides=strides)
