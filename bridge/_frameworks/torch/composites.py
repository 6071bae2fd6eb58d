"""PyTorch's sparse and nested tensors."""

import math
from typing import Any

import torch

from bridge._convert.composites import (
    INT32,
    INT64,
    Composite,
    Part,
    Ragged,
    RaggedTarget,
    Sparse,
    SparseTarget,
    offsets_of,
    reach_of,
)
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError

_FORMATS: dict[torch.layout, Any] = {
    getattr(torch, f"sparse_{format}"): format for format in ("coo", "csr", "csc", "bsr", "bsc")
}


def _read_sparse(tensor: Any) -> Sparse:
    tensor, format, shape = tensor.detach(), _FORMATS[tensor.layout], tuple(tensor.shape)
    if format == "coo":
        # The methods without an underscore refuse a tensor that is not coalesced.
        return Sparse(format, shape, Part(tensor._values()), Part(tensor._indices().t()))
    if format in ("csr", "bsr"):
        indices, offsets = tensor.col_indices(), tensor.crow_indices()
    else:
        indices, offsets = tensor.row_indices(), tensor.ccol_indices()
    return Sparse(format, shape, Part(tensor.values()), Part(indices), Part(offsets), offsets.ndim - 1)


def _read_rows(tensor: Any, why_new: str) -> Ragged:
    rows = tensor.unbind()
    if any(row.ndim == 0 or row.shape[1:] != rows[0].shape[1:] for row in rows):
        raise LayoutError("A nested tensor can be converted only if axis 1 alone is ragged. Pad it first.")
    values = torch.cat(rows) if rows else torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return Ragged(Part(values, why_new), (offsets_of([len(row) for row in rows], why_new),))


@torch.no_grad()
def _read_nested(tensor: Any) -> Ragged:
    if tensor.layout != torch.jagged:
        return _read_rows(tensor, "a nested tensor of strided layout has no offsets")
    if not isinstance(tensor.shape[1], torch.SymInt):
        raise LayoutError("The ragged axis of a jagged tensor must be axis 1. Transpose it back first.")
    if tensor.lengths() is not None:
        return _read_rows(tensor, "the jagged tensor has gaps between its rows")
    offsets = Part(tensor.offsets())
    return Ragged(Part(tensor.values()).rows(reach_of(offsets)), (offsets,))


def take_apart(obj: object) -> Composite | None:
    if not isinstance(obj, torch.Tensor):
        return None
    if obj.is_nested:
        return Composite("ragged", _read_nested)
    return Composite("sparse", _read_sparse) if obj.layout in _FORMATS else None


def _index_types(format: str, shape: tuple[int, ...]) -> tuple[DType, ...]:
    if math.prod(shape) >= 2**63:
        raise LayoutError(f"torch cannot hold shape {shape}, which has 2**63 elements or more.")
    return (INT64,) if format == "coo" else (INT32, INT64)


def _build_sparse(sparse: Sparse) -> Any:
    values, shape = sparse.values, sparse.shape
    options = {"dtype": values.dtype, "device": values.device, "check_invariants": False}
    if sparse.format == "coo":
        return torch.sparse_coo_tensor(
            sparse.indices, values, shape, is_coalesced=sparse.is_canonical, **options
        )
    layout = getattr(torch, f"sparse_{sparse.format}")
    return torch.sparse_compressed_tensor(
        sparse.offsets, sparse.indices, values, shape, layout=layout, **options
    )


def sparse_target() -> SparseTarget:
    return SparseTarget(
        _build_sparse,
        native=(torch.Tensor,),
        formats=tuple(_FORMATS.values()),
        index_types=_index_types,
        coordinates="by axis",
        needs_square_blocks=True,  # It holds others, but cannot multiply them.
        has_dense_axes=True,
        has_batch_axes=True,
    )


def _build_jagged(ragged: Ragged) -> Any:
    # Without the longest length, padding would make each row as long as all of them together.
    return torch.nested.nested_tensor_from_jagged(
        ragged.values, ragged.offsets[0], min_seqlen=ragged.shortest, max_seqlen=ragged.longest
    )


def ragged_target() -> RaggedTarget:
    return RaggedTarget(_build_jagged, native=(torch.Tensor,), nests=False)
