"""JAX's BCOO and BCSR arrays."""

from typing import Any

import jax
from jax.experimental.sparse import BCOO, BCSR

from bridge._convert.composites import INT32, INT64, Composite, Part, Sparse, SparseTarget
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError


def _read(array: Any) -> Sparse:
    return Sparse(
        "coo" if isinstance(array, BCOO) else "csr",
        tuple(map(int, array.shape)),
        Part(array.data),
        Part(array.indices),
        None if isinstance(array, BCOO) else Part(array.indptr),
        array.n_batch,
        is_canonical=array.indices_sorted and array.unique_indices,
        is_padded=True,
    )


def take_apart(obj: object) -> Composite | None:
    return Composite("sparse", _read) if isinstance(obj, BCOO | BCSR) else None


def _index_types(_format: str, shape: tuple[int, ...]) -> tuple[DType, ...]:
    if jax.config.jax_enable_x64:
        return INT32, INT64
    if max(shape, default=0) >= 2**31:
        raise LayoutError(f"Shape {shape} needs 64-bit indices, which JAX has only with jax_enable_x64 on.")
    return (INT32,)


def _build(sparse: Sparse) -> Any:
    claims = {"indices_sorted": sparse.is_canonical, "unique_indices": sparse.is_canonical}
    if sparse.format == "coo":
        return BCOO((sparse.values, sparse.indices), shape=sparse.shape, **claims)
    return BCSR((sparse.values, sparse.indices, sparse.offsets), shape=sparse.shape, **claims)


def sparse_target() -> SparseTarget:
    return SparseTarget(
        _build,
        native=(BCOO, BCSR),
        formats=("coo", "csr"),
        index_types=_index_types,
        coordinates="by entry",
        has_dense_axes=True,
        has_batch_axes=True,
    )
