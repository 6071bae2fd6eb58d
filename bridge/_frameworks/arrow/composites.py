"""Arrow's lists. Those of fixed size below the innermost ragged axis are dense axes of the values."""

from typing import Any

import numpy
import pyarrow

from bridge._convert.composites import (
    Composite,
    Part,
    Ragged,
    RaggedTarget,
    missing_rows,
    offsets_of,
    reach_of,
)

_WITH_OFFSETS = (pyarrow.ListType, pyarrow.LargeListType)
_LISTS = (*_WITH_OFFSETS, pyarrow.ListViewType, pyarrow.LargeListViewType, pyarrow.FixedSizeListType)


def is_ragged(kind: Any) -> bool:
    """Whether it is lists of numbers, some of which have no fixed size."""
    varies = False
    while isinstance(kind, _LISTS):
        varies |= not isinstance(kind, pyarrow.FixedSizeListType)
        kind = kind.value_type
    if isinstance(kind, pyarrow.BaseExtensionType):
        return varies  # The reader of the values knows which of these are numbers.
    types = pyarrow.types
    return varies and (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _open(lists: Any) -> tuple[Part, Any]:
    """The offsets of one array of lists, and the items that they reach."""
    if isinstance(lists.type, _WITH_OFFSETS):
        offsets = Part(lists.offsets)
        return offsets, lists.values[reach_of(offsets)]
    lists.validate(full=True)  # Or flattening could read out of bounds.
    if isinstance(lists.type, pyarrow.FixedSizeListType):
        lengths = numpy.full(len(lists), lists.type.list_size)
    else:
        lengths = lists.sizes.to_numpy()
    return offsets_of(lengths, f"Arrow's {lists.type} has no offsets of this kind"), lists.flatten()


def read_lists(column: Any) -> Ragged:
    chunks = column.chunks if isinstance(column, pyarrow.ChunkedArray) else [column]
    kind, levels = column.type, []
    while is_ragged(kind):
        if nulls := sum(chunk.null_count for chunk in chunks):
            raise missing_rows(nulls, sum(map(len, chunks)))
        opened = [_open(chunk) for chunk in chunks if len(chunk)]
        if len(opened) == 1:
            levels.append(opened[0][0])
        else:
            lengths = [numpy.diff(offsets.array) for offsets, _ in opened]
            why = f"the column has {len(opened)} chunks" if opened else ""
            levels.append(offsets_of(numpy.concatenate(lengths) if lengths else [], why))
        kind, chunks = kind.value_type, [items for _, items in opened]
    return Ragged(Part(pyarrow.chunked_array(chunks, kind)), tuple(levels))


def take_apart(obj: Any) -> Composite | None:
    is_column = isinstance(obj, pyarrow.Array | pyarrow.ChunkedArray)
    return Composite("ragged", read_lists) if is_column and is_ragged(obj.type) else None


def _build(ragged: Ragged) -> Any:
    items = ragged.values
    if isinstance(items.type, pyarrow.FixedShapeTensorType):
        # Plain lists, because few of Arrow's functions and consumers look inside an extension type.
        shape, items = (len(items), *items.type.shape), items.storage.values
        for axis in range(len(shape) - 1, 0, -1):
            kind, count = pyarrow.list_(items.type, shape[axis]), int(numpy.prod(shape[:axis]))
            items = pyarrow.Array.from_buffers(kind, count, [None], null_count=0, children=[items])
    for offsets in reversed(ragged.offsets):
        lists = pyarrow.ListArray if offsets.type == pyarrow.int32() else pyarrow.LargeListArray
        items = lists.from_arrays(offsets, items)
    return items


def ragged_target() -> RaggedTarget:
    return RaggedTarget(_build, native=(pyarrow.Array, pyarrow.ChunkedArray))
