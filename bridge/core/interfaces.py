"""Ingest through protocols that an instance, and not only its type, may offer."""

from functools import partial
from typing import Any

import numpy

from bridge.core.array_interface import read_array_interface
from bridge.core.buffers import read_ndarray
from bridge.core.capsules import read_dlpack
from bridge.core.copies import copy_ndarray
from bridge.core.dtype import dtype
from bridge.core.errors import DTypeError
from bridge.core.tensor import Tensor, pending_copy


def read_any(obj: Any) -> Tensor | None:
    """None if `obj` is not a tensor."""
    if isinstance(obj, type):
        return None
    if hasattr(obj, "__dlpack__"):
        return read_dlpack(obj)
    if (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        from bridge._cuda import read_cuda_array_interface

        return read_cuda_array_interface(obj, interface)
    if (tensor := read_array_interface(obj)) is not None:
        return tensor
    # A column may offer both. Going to Arrow turns its NaNs into nulls, and going to NumPy its
    # nulls into NaNs, so each is read in the form that it is stored in.
    numpy_backed = isinstance(getattr(obj, "dtype", None), numpy.dtype)
    if not numpy_backed and (hasattr(obj, "__arrow_c_array__") or hasattr(obj, "__arrow_c_stream__")):
        from bridge.core.arrow import read_arrow

        return read_arrow(obj)
    return _read_dunder_array(obj, numpy_backed) if hasattr(obj, "__array__") else None


def _read_dunder_array(obj: Any, numpy_backed: bool) -> Tensor:
    kind = type(obj).__name__
    if hasattr(obj, "dtype") and not numpy_backed:
        raise DTypeError(f"{kind} has dtype {obj.dtype}, which is not NumPy's. Convert it to an array first.")
    try:
        return read_ndarray(numpy.asarray(obj, copy=False))
    except ValueError:
        array = numpy.asarray(obj)
    element = dtype(array.dtype.newbyteorder("="))
    reason = f"{kind} has no memory to share, only an __array__ that copies"
    return pending_copy(element, array.shape, reason, partial(copy_ndarray, array, element))
