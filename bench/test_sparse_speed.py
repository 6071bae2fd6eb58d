"""Sparse and ragged tensors of 10 million entries, beside the glue that projects write by hand."""

import jax
import numpy
import pyarrow
import pytest
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental.sparse import BCSR

import bridge

ROWS, ENTRIES = 500_000, 10_000_000


@pytest.fixture(scope="module")
def matrix():
    rng = numpy.random.default_rng(0)
    cuts = numpy.sort(rng.integers(0, ENTRIES, ROWS - 1))
    offsets = numpy.concatenate([[0], cuts, [ENTRIES]]).astype("int32")
    walk = rng.integers(1, 1000, ENTRIES).cumsum()
    starts = numpy.concatenate([[0], walk])[offsets[:-1]]
    indices = (walk - starts.repeat(numpy.diff(offsets))).astype("int32")
    return scipy.sparse.csr_array((rng.random(ENTRIES, "float32"), indices, offsets), shape=(ROWS, ROWS))


def torch_glue(m, checked):
    parts = map(torch.from_numpy, (m.indptr, m.indices, m.data))
    return torch.sparse_csr_tensor(*parts, m.shape, check_invariants=checked)


def scipy_glue(t):
    m = scipy.sparse.csr_array(
        (t.values().numpy(), t.col_indices().numpy(), t.crow_indices().numpy()), t.shape
    )
    m.check_format()
    return m.has_canonical_format


def tensorflow_glue(m):
    coo = m.tocoo()
    return tf.SparseTensor(numpy.stack([coo.row, coo.col], axis=1).astype("int64"), coo.data, coo.shape)


def test_scipy_to_torch(race, matrix):
    names = {"to": bridge.to, "m": matrix, "torch_glue": torch_glue}
    peers = {"torch_glue(m, checked=True)": 1, "m.indices.max()": None}
    race("SciPy CSR to PyTorch", "to(m, 'torch', copy=False)", peers, names, rounds=15)


def test_torch_to_scipy(race, matrix):
    names = {"to": bridge.to, "m": matrix, "t": torch_glue(matrix, False), "scipy_glue": scipy_glue}
    peers = {"scipy_glue(t)": 1, "m.indices.max()": None}
    race("PyTorch CSR to SciPy", "to(t, 'scipy', copy=False)", peers, names, rounds=15)


def test_scipy_to_jax(race, matrix):
    names = {"to": bridge.to, "m": matrix, "BCSR": BCSR, "ready": jax.block_until_ready}
    race("SciPy CSR to JAX", "ready(to(m, 'jax'))", {"ready(BCSR.from_scipy_sparse(m))": 3}, names, rounds=15)


def test_scipy_to_tensorflow(race, matrix):
    names = {"to": bridge.to, "m": matrix, "tensorflow_glue": tensorflow_glue}
    race("SciPy CSR to TensorFlow", "to(m, 'tensorflow')", {"tensorflow_glue(m)": None}, names, rounds=4)


def test_unsorted_scipy_to_torch(race, matrix):
    shuffled = numpy.random.default_rng(0).permutation(ROWS).astype("int32")[matrix.indices]
    unsorted = scipy.sparse.csr_array((matrix.data, shuffled, matrix.indptr), shape=matrix.shape)
    names = {"to": bridge.to, "m": unsorted, "torch_glue": torch_glue}
    peers = {"c = m.copy(); c.sum_duplicates(); torch_glue(c, False)": None}
    race("unsorted SciPy CSR to PyTorch", "to(m, 'torch')", peers, names, rounds=2)


@pytest.mark.parametrize("shares", [False, True])
def test_arrow_lists_to_a_jagged_tensor(race, matrix, shares):
    """Arrow's memory is read-only, so PyTorch gets a copy by default."""
    column = pyarrow.ListArray.from_arrays(matrix.indptr, matrix.data)

    def through_lists():
        rows = column.to_pylist()
        offsets = torch.tensor([0, *map(len, rows)]).cumsum(0)
        values = torch.tensor([value for row in rows for value in row])
        return torch.nested.nested_tensor_from_jagged(values, offsets)

    names = {"to": bridge.to, "column": column, "through_lists": through_lists}
    title, ours = "Arrow lists to a jagged tensor", f"to(column, 'torch', share_readonly={shares})"
    race(f"{title}, share_readonly={shares}", ours, {"through_lists()": 100}, names, rounds=2)
