"""Reads a sparse array that has SciPy's attributes, as CuPy's have too. It imports neither."""

from typing import Any

from bridge._convert.composites import Part, Sparse, reach_of

# These keep their entries in no arrays that another framework has.
_CONVERTED = {"dok": "coo", "lil": "csr", "dia": "csr"}


def read_sparse(array: Any) -> Sparse:
    why_new = ""
    if array.format in _CONVERTED:
        why_new = f"the {array.format.upper()} format becomes {_CONVERTED[array.format].upper()} first"
        array = array.asformat(_CONVERTED[array.format], copy=True)
    shape, values = tuple(map(int, array.shape)), Part(array.data, why_new)
    if array.format == "coo":
        axes = array.coords if hasattr(array, "coords") else (array.row, array.col)
        return Sparse("coo", shape, values, tuple(Part(axis, why_new) for axis in axes))
    indices, offsets = Part(array.indices, why_new), Part(array.indptr, why_new)
    if len(shape) == 1:
        used = reach_of(offsets)
        return Sparse("coo", shape, values.rows(used), (indices.rows(used),))
    return Sparse(array.format, shape, values, indices, offsets)
