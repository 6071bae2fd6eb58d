"""SciPy's sparse arrays and matrices."""

import functools
from typing import Any

import scipy.sparse

from bridge._convert.composites import INT32, INT64, Composite, Sparse, SparseTarget
from bridge._frameworks.scipy_interface import read_sparse
from bridge.core.dtype import DType
from bridge.core.dtype_table import STANDARD
from bridge.core.errors import LayoutError


def take_apart(obj: object) -> Composite | None:
    return Composite("sparse", read_sparse) if scipy.sparse.issparse(obj) else None


@functools.cache
def _holds(ndim: int) -> bool:
    try:
        return bool(scipy.sparse.coo_array((1,) * ndim).ndim == ndim)
    except (TypeError, ValueError):
        return False


def _index_types(_format: str, shape: tuple[int, ...]) -> tuple[DType, ...]:
    if not shape or not _holds(len(shape)):
        raise LayoutError(f"SciPy {scipy.__version__} has no sparse arrays of {len(shape)} dimensions.")
    return (INT32, INT64) if len(shape) <= 2 else (INT64,)


def _build(sparse: Sparse) -> Any:
    kind = getattr(scipy.sparse, f"{sparse.format}_array")
    parts = (sparse.values, sparse.indices, sparse.offsets)
    array = kind(parts[:2] if sparse.format == "coo" else parts, shape=sparse.shape)
    array.has_canonical_format = sparse.is_canonical
    return array


def sparse_target() -> SparseTarget:
    return SparseTarget(
        _build,
        native=(scipy.sparse.sparray,),  # A matrix always becomes an array, since `*` differs between them.
        formats=("coo", "csr", "csc", "bsr"),
        index_types=_index_types,
        coordinates="strided vectors",
        value_types=tuple(name for name in STANDARD if name != "float16"),
    )
