"""TensorFlow's sparse and ragged tensors."""

import math
from typing import Any

import tensorflow as tf

from bridge._convert.composites import (
    INT64,
    Composite,
    Part,
    Ragged,
    RaggedTarget,
    Sparse,
    SparseTarget,
    reach_of,
)
from bridge.core.dtype import DType
from bridge.core.errors import LayoutError


def _read_sparse(tensor: Any) -> Sparse:
    values, indices = Part(tensor.values), Part(tensor.indices)
    return Sparse("coo", tuple(Part(tensor.dense_shape).array.tolist()), values, indices)


def _read_ragged(tensor: Any) -> Ragged:
    values = Part(tensor.flat_values)
    levels, reach = [], slice(None)
    for splits in tensor.nested_row_splits:
        levels.append(Part(splits).rows(slice(reach.start, None if reach.stop is None else reach.stop + 1)))
        reach = reach_of(levels[-1])
    return Ragged(values.rows(reach), tuple(levels))


def take_apart(obj: object) -> Composite | None:
    if isinstance(obj, tf.SparseTensor):
        return Composite("sparse", _read_sparse)
    return Composite("ragged", _read_ragged) if isinstance(obj, tf.RaggedTensor) else None


def _index_types(_format: str, shape: tuple[int, ...]) -> tuple[DType, ...]:
    if math.prod(shape) >= 2**63:
        raise LayoutError(f"tensorflow cannot hold shape {shape}, which has 2**63 elements or more.")
    return (INT64,)


def _build_sparse(sparse: Sparse) -> Any:
    return tf.SparseTensor(sparse.indices, sparse.values, tf.constant(sparse.shape, tf.int64))


def sparse_target() -> SparseTarget:
    return SparseTarget(
        _build_sparse,
        native=(tf.SparseTensor,),
        formats=("coo",),
        index_types=_index_types,
        coordinates="by entry",
        needs_canonical_coo=True,
    )


def _build_ragged(ragged: Ragged) -> Any:
    return tf.RaggedTensor.from_nested_row_splits(ragged.values, ragged.offsets, validate=False)


def ragged_target() -> RaggedTarget:
    return RaggedTarget(_build_ragged, native=(tf.RaggedTensor,), prefers_int64=True)
