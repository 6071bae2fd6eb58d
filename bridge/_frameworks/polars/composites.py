"""The list columns of Polars, which are Arrow's."""

from typing import Any

import polars

from bridge._convert.composites import Composite, Ragged
from bridge.core.errors import LayoutError


def _read(column: Any) -> Ragged:
    try:
        import pyarrow
    except ModuleNotFoundError as error:
        raise LayoutError("A ragged Polars column is read through PyArrow. Install pyarrow first.") from error
    from bridge._frameworks.arrow.composites import read_lists

    return read_lists(pyarrow.chunked_array(column))  # Unlike to_arrow(), this leaves the chunks apart.


def take_apart(obj: object) -> Composite | None:
    if not isinstance(obj, polars.Series):
        return None
    kind: Any = obj.dtype
    varies = False
    while isinstance(kind, polars.List | polars.Array):
        varies |= isinstance(kind, polars.List)
        kind = kind.inner
    holds_numbers = kind.is_integer() or kind.is_float() or kind == polars.Boolean
    return Composite("ragged", _read) if varies and holds_numbers else None
