"""Awkward's lists of numbers."""

from typing import Any

import awkward
import numpy

from bridge._convert.composites import Composite, Part, Ragged, missing_rows
from bridge.core.errors import DeviceError, LayoutError, not_numeric
from bridge.core.tensor import made_read_only

_WHY_NEW = "the rows of the Awkward array do not lie end to end"


def _buffers_of(layout: Any) -> list[Any]:
    """The offsets and values that it has."""
    own = [layout.offsets.data] if isinstance(layout, awkward.contents.ListOffsetArray) else []
    if layout.is_numpy:
        return [layout.data]
    return own + _buffers_of(layout.content) if hasattr(layout, "content") else own


def _part(array: Any, originals: list[Any]) -> Part:
    part = Part.derived(array, originals, _WHY_NEW)
    if not part.why_new:
        made_read_only(part.tensor)
    return part


def _without_options(layout: Any) -> Any:
    if not layout.is_option:
        return layout
    if nulls := int(numpy.count_nonzero(layout.mask_as_bool(valid_when=False))):
        if layout.content.is_list:
            raise missing_rows(nulls, len(layout))
        raise LayoutError(f"The lists hold nulls ({nulls} of {len(layout)} values). Fill or drop them first.")
    return layout.content[: len(layout)]


def _read(array: Any) -> Ragged:
    if awkward.backend(array) != "cpu":
        raise DeviceError('Only an Awkward array on the "cpu" backend can be read. Use ak.to_backend first.')
    if array.fields:
        raise not_numeric("Awkward records", "Convert one field at a time")
    if fault := awkward.validity_error(array):
        raise LayoutError(f"The offsets or indices of the Awkward array are invalid: {fault}")
    originals, levels = _buffers_of(array.layout), []
    layout = _without_options(array.layout.to_packed())
    while not layout.purelist_isregular and layout.is_list:
        if layout.parameter("__array__") in ("string", "bytestring"):
            raise not_numeric("Strings")
        if layout.is_regular:
            layout = layout.to_ListOffsetArray64()
        levels.append(_part(layout.offsets.data, originals))
        layout = _without_options(layout.content)
    values = awkward.to_numpy(layout, allow_missing=False)
    return Ragged(_part(values, originals), tuple(levels))


def take_apart(obj: Any) -> Composite | None:
    is_ragged = isinstance(obj, awkward.Array) and obj.ndim > 1 and not obj.layout.purelist_isregular
    return Composite("ragged", _read) if is_ragged else None
