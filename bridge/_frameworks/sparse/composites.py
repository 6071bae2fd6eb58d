"""The COO, GCXS and DOK arrays of the `sparse` package."""

from typing import Any

import sparse

from bridge._convert.composites import Composite, Part, Sparse
from bridge.core.errors import LayoutError


def _read(array: Any) -> Sparse:
    if array.fill_value != 0:
        raise LayoutError(
            f"The sparse array has a fill value of {array.fill_value}, but targets fill only with zero."
        )
    shape = tuple(map(int, array.shape))
    if isinstance(array, sparse.COO):
        return Sparse("coo", shape, Part(array.data), Part(array.coords.T))
    if isinstance(array, sparse.GCXS) and array.ndim == 2:
        by_row = tuple(array.compressed_axes) == (0,)
        return Sparse(
            "csr" if by_row else "csc", shape, Part(array.data), Part(array.indices), Part(array.indptr)
        )
    originals = [array.data, array.indices] if isinstance(array, sparse.GCXS) else []
    coo, why_new = array.asformat("coo"), f"a {type(array).__name__} array becomes COO first"
    values, indices = (Part.derived(each, originals, why_new) for each in (coo.data, coo.coords.T))
    return Sparse("coo", shape, values, indices)


def take_apart(obj: object) -> Composite | None:
    # A program may have a module of its own by this name.
    return Composite("sparse", _read) if isinstance(obj, getattr(sparse, "SparseArray", ())) else None
