"""Picks the protocol that a pandas column is stored in, because each of the others converts it.

Going to Arrow turns NaNs into nulls and may copy, and going to NumPy turns nulls into NaNs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy
import pandas

from bridge._convert.convert import as_tensor
from bridge._ingest.arrow import read_arrow
from bridge._ingest.buffers import read_ndarray
from bridge._ingest.dispatch import ingest
from bridge._ingest.instances import has_protocol
from bridge.core.allocate import empty
from bridge.core.dtype import DType, dtype
from bridge.core.errors import DTypeError, LayoutError, not_numeric
from bridge.core.host import to_ndarray
from bridge.core.tensor import Tensor, pending_copy


def _is_row(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (
        has_protocol(type(cell)) and not isinstance(cell, numpy.generic)
    )


def _is_present(cell: object) -> bool:
    return cell is not None and cell is not pandas.NA and not isinstance(cell, float)


def _as_array(cell: Any) -> Any:
    if type(cell) is numpy.ndarray:
        return cell
    if not _is_row(cell):
        raise LayoutError(f"A row of the column is {cell!r:.40}, and not an array. Fill or drop it first.")
    if not isinstance(cell, list | tuple):
        return to_ndarray(as_tensor(cell, device="cpu"))
    try:
        return numpy.array(cell)
    except ValueError:
        raise LayoutError("The lists inside a row differ in length. Pad them first.") from None


def _stacked(rows: list[Any], shape: tuple[int, ...], element: DType) -> Tensor:
    whole = empty(shape, element)
    numpy.stack(rows, out=to_ndarray(whole))
    return whole


def _read_rows(cells: Any) -> Tensor:
    """A column whose cells are arrays, as embeddings are when pandas reads them from Parquet."""
    ingest(_as_array(next(filter(_is_row, cells))))  # Lists of strings are reported as strings.
    rows = list(map(_as_array, cells))
    if len({row.shape for row in rows}) > 1:
        raise LayoutError("The rows of the column differ in length. Pad them first.")
    kinds = {row.dtype.newbyteorder("=") for row in rows}
    if len(kinds) > 1 and not all(isinstance(cell, list | tuple) for cell in cells):
        raise DTypeError(f"The rows of the column differ in dtype: {', '.join(sorted(map(str, kinds)))}.")
    element, shape = dtype(numpy.result_type(*kinds)), (len(rows), *rows[0].shape)
    reason = "each row of the column is an array of its own"
    return pending_copy(element, shape, reason, partial(_stacked, rows, shape, element))


def _read_column(column: Any) -> Tensor:
    kind = column.dtype
    if isinstance(kind, numpy.dtype) or isinstance(column, pandas.arrays.NumpyExtensionArray):
        cells = numpy.asarray(column)
        if cells.dtype == object and _is_row(next((cell for cell in cells if _is_present(cell)), None)):
            return _read_rows(cells)
        return read_ndarray(cells)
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
