"""A frame's columns as pandas holds them: in blocks, each a matrix with a row for each of its columns."""

from functools import cache
from typing import Any

import numpy
import pandas
from numpy.typing import NDArray

from bridge import _frameworks

Blocks = list[tuple[NDArray[numpy.intp], NDArray[Any]]]


def _private_blocks(frame: Any) -> Blocks:
    return [
        (block.mgr_locs.as_array, block.values)
        for block in frame._mgr.blocks
        if type(block.values) is numpy.ndarray
    ]


@cache
def _has_private_blocks() -> bool:
    try:
        blocks = _private_blocks(pandas.DataFrame({"a": [1, 2], "b": [0.5, 1.5], "c": [3, 4]}))
        columns = {at: row.tolist() for places, rows in blocks for at, row in zip(places, rows, strict=True)}
        are_indices = all(places.dtype == numpy.intp for places, _ in blocks)
    except Exception:
        return False
    return are_indices and columns == {0: [1, 2], 1: [0.5, 1.5], 2: [3, 4]}


def blocks_of(frame: Any) -> tuple[Blocks, int] | None:
    """The blocks that are ndarrays, each after its columns' positions, and the number of all columns.

    None if the columns must be asked for one at a time.
    """
    names = frame.columns
    if not (_frameworks.use_private_calls and _has_private_blocks() and names.is_unique):
        return None
    return _private_blocks(frame), len(names)
