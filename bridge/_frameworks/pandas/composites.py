"""The list columns of pandas: those stored in Arrow, and object columns of lists or arrays."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import pandas

from bridge._convert.composites import Composite, Part, Ragged, missing_rows, offsets_of
from bridge._frameworks.pandas import exact_array
from bridge.core.errors import DTypeError, LayoutError

_ROWS = (list, tuple, numpy.ndarray)
_WHY_NEW = "each row of the pandas column is an object of its own"
_DEEPEST_LISTS = 63


def _first_present(items: Iterable[Any]) -> Any:
    return next(
        (item for item in items if not (pandas.api.types.is_scalar(item) and pandas.isna(item))), None
    )


def _holds_rows_of_numbers(column: Any) -> bool:
    """Judged by the first row and the first value. With no value at all, it may as well."""
    if not isinstance(_first_present(column), _ROWS):
        return False
    value = _first_present(_values_in(column, 0))
    return value is None or (
        isinstance(value, int | float | complex | numpy.generic) and not isinstance(value, str | bytes)
    )


def _values_in(items: Iterable[Any], depth: int) -> Iterator[Any]:
    for item in items:
        if isinstance(item, _ROWS) and depth < _DEEPEST_LISTS and numpy.iterable(item):
            yield from _values_in(item, depth + 1)
        else:
            yield item


def _are_alike(rows: list[Any]) -> bool:
    """Whether they are plain arrays that differ only in their first axis."""
    if not all(type(row) is numpy.ndarray and not row.dtype.hasobject for row in rows):
        return False
    if len(kinds := {row.dtype.newbyteorder("=") for row in rows}) > 1:
        raise DTypeError(f"The rows of the column differ in dtype: {', '.join(sorted(map(str, kinds)))}.")
    return len({row.shape[1:] for row in rows}) == 1


def _read_objects(column: Any) -> Ragged:
    items = list(column)
    levels: list[Part] = []
    while isinstance(_first_present(items), _ROWS):
        if len(levels) == _DEEPEST_LISTS:
            raise LayoutError(f"Lists are nested more than {_DEEPEST_LISTS} deep.")
        if others := [item for item in items if not isinstance(item, _ROWS)]:
            if pandas.isna(numpy.fromiter(others, object)).all():
                raise missing_rows(len(others), len(items))
            raise LayoutError("The column holds both lists and other objects.")
        levels.append(offsets_of(list(map(len, items)), _WHY_NEW))
        # An empty row says nothing of the dtype, and would often make it float64.
        filled = [row for row in items if len(row)] or items[:1]
        if _are_alike(filled):
            return Ragged(Part(numpy.concatenate(filled), _WHY_NEW), tuple(levels))
        items = list(itertools.chain.from_iterable(filled))
    if nulls := sum(item is None or item is pandas.NA or item is numpy.ma.masked for item in items):
        raise LayoutError(f"The lists hold nulls ({nulls} of {len(items)} values). Fill or drop them first.")
    return Ragged(Part(exact_array(items), _WHY_NEW), tuple(levels))


def _read_arrow(column: Any) -> Ragged:
    from bridge._frameworks.arrow.composites import read_lists

    return read_lists(getattr(column, "array", column).__arrow_array__())


def take_apart(obj: Any) -> Composite | None:
    if not isinstance(obj, pandas.Series | pandas.api.extensions.ExtensionArray):
        return None
    if isinstance(obj.dtype, pandas.ArrowDtype):
        from bridge._frameworks.arrow.composites import is_ragged

        return Composite("ragged", _read_arrow) if is_ragged(obj.dtype.pyarrow_dtype) else None
    is_ragged_objects = pandas.api.types.is_object_dtype(obj.dtype) and _holds_rows_of_numbers(obj)
    return Composite("ragged", _read_objects) if is_ragged_objects else None
