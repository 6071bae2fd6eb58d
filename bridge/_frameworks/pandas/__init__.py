"""Picks the protocol that a pandas column is stored in, because each of the others converts it.

Going to Arrow turns NaNs into nulls and may copy, and going to NumPy turns nulls into NaNs.
"""

from collections.abc import Callable
from typing import Any

import numpy
import pandas

from bridge._ingest.arrow import read_arrow
from bridge._ingest.buffers import read_ndarray
from bridge.core.errors import DTypeError, LayoutError, not_numeric
from bridge.core.tensor import Tensor


def _read_column(column: Any) -> Tensor:
    kind = column.dtype
    if isinstance(kind, numpy.dtype) or isinstance(column, pandas.arrays.NumpyExtensionArray):
        return read_ndarray(numpy.asarray(column))
    if isinstance(kind, pandas.ArrowDtype):
        return read_arrow(getattr(column, "array", column).__arrow_array__())
    if isinstance(kind, pandas.SparseDtype):
        raise LayoutError("A sparse pandas column has no DLPack form. Make it dense first.")
    if kind.kind == "O":
        raise not_numeric(f"Strings, categories and objects (pandas dtype {kind})")
    if kind.kind in "Mm":
        raise not_numeric(f"Dates and times (pandas dtype {kind})", "Convert them with astype()")
    if not hasattr(kind, "numpy_dtype"):
        raise DTypeError(f"pandas dtype {kind} has no DLPack form. Convert it with astype().")
    if nulls := column.isna().sum():
        raise LayoutError(f"The column has nulls ({nulls} of {len(column)}). Fill or drop them first.")
    values = column.to_numpy(kind.numpy_dtype).view()
    values.flags.writeable = False  # Other columns may share it, until one of them is written.
    return read_ndarray(values)


def reader_for(cls: type) -> Callable[[Any], Tensor] | None:
    is_column = issubclass(cls, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)
    return _read_column if is_column else None
