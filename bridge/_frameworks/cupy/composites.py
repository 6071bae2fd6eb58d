"""The sparse arrays and matrices of `cupyx.scipy.sparse`."""

from typing import Any

import cupy
import cupyx.scipy.sparse

from bridge._convert.composites import INT32, INT64, Composite, Sparse, SparseTarget
from bridge._frameworks.scipy_interface import read_sparse
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError

# Older releases have only matrices, whose indices are always int32.
_HAS_ARRAYS = hasattr(cupyx.scipy.sparse, "csr_array")


def take_apart(obj: object) -> Composite | None:
    return Composite("sparse", read_sparse) if cupyx.scipy.sparse.issparse(obj) else None


def _index_types(_format: str, shape: tuple[int, ...]) -> tuple[DType, ...]:
    if len(shape) != 2:
        raise LayoutError(f"cupy takes sparse tensors of 2 dimensions, not of {len(shape)}.")
    return (INT32, INT64) if _HAS_ARRAYS else (INT32,)


def _build(sparse: Sparse) -> Any:
    kind = getattr(cupyx.scipy.sparse, f"{sparse.format}_{'array' if _HAS_ARRAYS else 'matrix'}")
    parts = (sparse.values, sparse.indices, sparse.offsets)
    with cupy.cuda.Device(sparse.values.data.device_id):
        array = kind(parts[:2] if sparse.format == "coo" else parts, shape=sparse.shape)
    array.has_canonical_format = sparse.is_canonical
    return array


def sparse_target() -> SparseTarget:
    return SparseTarget(
        _build,
        native=(cupyx.scipy.sparse.sparray if _HAS_ARRAYS else cupyx.scipy.sparse.spmatrix,),
        formats=("coo", "csr", "csc"),
        index_types=_index_types,
        coordinates="vectors",
        value_types=("bool", "float32", "float64", "complex64", "complex128"),
        needs_canonical_coo=True,  # cuSPARSE assumes it, and sorts in place.
    )
