"""Fits a ragged tensor to a target: offsets that are sound, start at zero and have one dtype."""

from collections.abc import Sequence

import numpy

from bridge._convert.composites.checks import check_ascending, integers
from bridge._convert.composites.forms import Ragged, RaggedTarget
from bridge._convert.composites.parts import INT32, INT64, Array, Part, new_array
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError


def missing_rows(missing: int, count: int) -> LayoutError:
    return LayoutError(
        f"Rows are missing: the lists have nulls ({missing} of {count}). Fill or drop them first."
    )


def reach_of(offsets: Part) -> slice:
    """What these offsets cover of the level below them. Faulty ones are found when it is arranged."""
    if len(offsets.shape) != 1 or offsets.shape == (0,):
        raise LayoutError(f"The offsets of a ragged tensor cannot have shape {offsets.shape}.")
    first, last = (max(int(end), 0) for end in integers(offsets)[[0, -1]])
    return slice(first, max(first, last))


def offsets_of(lengths: Sequence[int] | Array, why_new: str) -> Part:
    offsets = new_array((len(lengths) + 1,), INT64)
    offsets[0] = 0
    numpy.cumsum(lengths, dtype=numpy.int64, out=offsets[1:])
    return Part(offsets, why_new)


def _shortest_and_longest(part: Part, items: int) -> tuple[int, int]:
    """Raises unless the offsets divide exactly that many items into rows."""
    offsets = integers(part)
    check_ascending(offsets)
    first, last = int(offsets[0]), int(offsets[-1])
    if first < 0 or last - first != items:
        raise LayoutError(f"The offsets run from {first} to {last}, which is out of range for the values.")
    lengths = numpy.diff(offsets)
    return (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)


def _from_zero(part: Part, element: DType) -> Part:
    offsets = integers(part)
    if offsets[0] == 0:
        return part.typed(element)
    rebased = numpy.subtract(offsets, offsets[0], out=new_array(offsets.shape, element))
    return Part(rebased, "the rows are a slice, and their offsets must start at zero")


def arrange_ragged(ragged: Ragged, limits: RaggedTarget, name: str, *, may_widen: bool) -> Ragged:
    """The form from which the target `name` is to build, checked."""
    values, levels = ragged.values, list(ragged.offsets)
    counts = [level.shape[0] - 1 for level in levels] + [values.shape[0]]
    lengths = list(map(_shortest_and_longest, levels, counts[1:]))
    while len(levels) > 1 and not limits.nests:
        shortest, longest = lengths.pop()
        if shortest != longest:
            raise LayoutError(
                f"In {name} only axis 1 can be ragged, and the rows along axis {len(levels)} differ in "
                "length. Pad them first."
            )
        values = values.reshaped((levels.pop().shape[0] - 1, longest, *values.shape[1:]))
    is_narrow = all(level.tensor.dtype == INT32 for level in levels)
    element = INT32 if is_narrow and not (may_widen and limits.prefers_int64) else INT64
    return Ragged(values, tuple(_from_zero(level, element) for level in levels), *lengths[-1])
