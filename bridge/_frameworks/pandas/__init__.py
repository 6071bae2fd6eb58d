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
from bridge.core.tensor import Tensor, made_read_only, pending_copy


def _is_row(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (
        has_protocol(type(cell)) and not isinstance(cell, numpy.generic)
    )


def _is_present(cell: object) -> bool:
    return cell is not None and cell is not pandas.NA and not isinstance(cell, float)


def exact_array(items: Any) -> Any:
    """`numpy.array`, which would round large integers if they stand beside floats or need uint64."""
    values = numpy.array(items)
    if values.dtype not in ("float64", "complex128") or not (abs(values) >= 2**53).any():
        return values
    objects = numpy.array(items, object)
    integers = [int(item) for item in objects.flat if isinstance(item, int | numpy.integer)]
    if len(integers) == objects.size and min(integers) >= 0:
        return objects.astype(numpy.uint64)
    if rounded := [integer for integer in integers if float(integer) != integer]:
        raise DTypeError(f"No dtype holds both {rounded[0]} and the column's other values. Cast them first.")
    return values


def _as_array(cell: Any) -> Any:
    if type(cell) is numpy.ndarray:
        if not cell.dtype.hasobject or cell.ndim == 0:
            return cell
        cell = cell.tolist()  # Parquet's nested lists are arrays of arrays.
    if not _is_row(cell):
        raise LayoutError(f"A row of the column is {cell!r:.40}, and not an array. Fill or drop it first.")
    if not isinstance(cell, list | tuple):
        return to_ndarray(as_tensor(cell, device="cpu"))
    try:
        return exact_array(cell)
    except ValueError:
        raise LayoutError("The lists inside a row differ in length. Pad them first.") from None


def _stacked(rows: list[Any], shape: tuple[int, ...], element: DType) -> Tensor:
    whole = empty(shape, element)
    numpy.stack(rows, out=to_ndarray(whole))
    return whole


def _read_rows(cells: Any) -> Tensor:
    """A column whose cells are arrays, as embeddings are when pandas reads them from Parquet."""
    for row in map(_as_array, filter(_is_row, cells)):
        ingest(row)  # Lists of strings are reported as strings.
        if row.size:
            break
    rows = list(map(_as_array, cells))
    if len({row.shape for row in rows}) > 1:
        raise LayoutError("The rows of the column differ in length. Pad them first.")
    kinds = {row.dtype.newbyteorder("=") for row in rows}
    if len(kinds) > 1:
        if not all(isinstance(cell, list | tuple) for cell in cells):
            raise DTypeError(f"The rows of the column differ in dtype: {', '.join(sorted(map(str, kinds)))}.")
        rows = list(exact_array(list(cells)))
    element, shape = dtype(rows[0].dtype.newbyteorder("=")), (len(rows), *rows[0].shape)
    reason = "each row of the column is an array of its own"
    return pending_copy(element, shape, reason, partial(_stacked, rows, shape, element))


def _read_column(column: Any) -> Tensor:
    kind = column.dtype
    if isinstance(kind, numpy.dtype) or isinstance(column, pandas.arrays.NumpyExtensionArray):
        cells = numpy.asarray(column)
        if cells.dtype == object and _is_row(next((cell for cell in cells if _is_present(cell)), None)):
            return _read_rows(cells)
        return (
            made_read_only(read_ndarray(cells)) if isinstance(column, pandas.Index) else read_ndarray(cells)
        )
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
    # Other columns may share it, until one of them is written.
    return made_read_only(read_ndarray(column.to_numpy(kind.numpy_dtype)))


def reader_for(cls: type) -> Callable[[Any], Tensor] | None:
    is_column = issubclass(cls, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)
    return _read_column if is_column else None
