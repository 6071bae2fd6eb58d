"""Each framework's sparse tensors: how to make one from entries, and how to judge one by what it computes."""

from typing import NamedTuple

import jax
import numpy
import scipy.sparse
import tensorflow as tf
import torch
from jax.experimental.sparse import BCOO, BCSR

TARGETS = ("scipy", "numpy", "torch", "jax", "tensorflow")


class Entries(NamedTuple):
    """A matrix, whose entries may be in any order and repeated."""

    shape: tuple
    rows: numpy.ndarray
    columns: numpy.ndarray
    values: numpy.ndarray

    def dense(self):
        dense = numpy.zeros(self.shape, self.values.dtype)
        numpy.add.at(dense, (self.rows, self.columns), self.values)
        return dense

    def coordinates(self):
        return numpy.stack([self.rows, self.columns])

    def by_row(self):
        """The values, indices and offsets of CSR, with each row left in its order."""
        order = self.rows.argsort(kind="stable")
        offsets = numpy.searchsorted(self.rows[order], numpy.arange(self.shape[0] + 1))
        return self.values[order], self.columns[order], offsets.astype(self.rows.dtype)

    def by_column(self):
        return Entries(self.shape[::-1], self.columns, self.rows, self.values).by_row()

    def in_blocks(self, by_column=False):
        """Each entry as a block of 2 x 2 that holds nothing else."""
        blocks = numpy.zeros((len(self.values), 2, 2), self.values.dtype)
        blocks[numpy.arange(len(blocks)), self.rows % 2, self.columns % 2] = self.values
        grid = Entries((self.shape[0] // 2, self.shape[1] // 2), self.rows // 2, self.columns // 2, blocks)
        return grid.by_column() if by_column else grid.by_row()


def scipy_coo(entries, kind=scipy.sparse.coo_array):
    return kind((entries.values.copy(), (entries.rows, entries.columns)), shape=entries.shape)


def torch_compressed(layout, parts, shape):
    values, indices, offsets = map(torch.tensor, parts)
    return torch.sparse_compressed_tensor(
        offsets, indices, values, shape, layout=layout, check_invariants=False
    )


def padded_bcoo(entries):
    """With padding before and after, whose values must not count."""
    beyond = numpy.array([entries.shape], "int32")
    indices = numpy.concatenate([beyond, entries.coordinates().T, beyond])
    return BCOO((numpy.pad(entries.values, 1, constant_values=9), indices), shape=entries.shape)


def padded_bcsr(entries):
    values, indices, offsets = entries.by_row()
    indices = numpy.pad(indices, (0, 2), constant_values=entries.shape[1])
    return BCSR((numpy.pad(values, (0, 2)), indices, offsets), shape=entries.shape)


def pydata(format, entries, **options):
    import sparse

    if format == "coo":
        return sparse.COO(
            entries.coordinates(), entries.values, entries.shape, sorted=True, has_duplicates=False
        )
    parts = entries.by_row() if format == "csr" else entries.by_column()
    return sparse.GCXS(parts, shape=entries.shape, compressed_axes=(int(format == "csc"),))


SOURCES = {
    "scipy coo": scipy_coo,
    "scipy csr": lambda e: scipy.sparse.csr_array(e.by_row(), shape=e.shape),
    "scipy csc": lambda e: scipy.sparse.csc_array(e.by_column(), shape=e.shape),
    "scipy bsr": lambda e: scipy.sparse.bsr_array(e.in_blocks(), shape=e.shape),
    "scipy coo matrix": lambda e: scipy_coo(e, scipy.sparse.coo_matrix),
    "scipy csr matrix": lambda e: scipy.sparse.csr_matrix(e.by_row(), shape=e.shape),
    "scipy dia": lambda e: scipy_coo(e).todia(),
    "scipy dok": lambda e: scipy_coo(e).todok(),
    "scipy lil": lambda e: scipy_coo(e).tolil(),
    "torch coo": lambda e: torch.sparse_coo_tensor(
        torch.tensor(e.coordinates()), torch.tensor(e.values), e.shape, check_invariants=False
    ),
    "torch csr": lambda e: torch_compressed(torch.sparse_csr, e.by_row(), e.shape),
    "torch csc": lambda e: torch_compressed(torch.sparse_csc, e.by_column(), e.shape),
    "torch bsr": lambda e: torch_compressed(torch.sparse_bsr, e.in_blocks(), e.shape),
    "torch bsc": lambda e: torch_compressed(torch.sparse_bsc, e.in_blocks(by_column=True), e.shape),
    "jax coo": lambda e: BCOO((e.values, e.coordinates().T), shape=e.shape),
    "jax csr": lambda e: BCSR(e.by_row(), shape=e.shape),
    "jax padded coo": padded_bcoo,
    "jax padded csr": padded_bcsr,
    "tensorflow coo": lambda e: tf.SparseTensor(e.coordinates().T.astype("int64"), e.values, e.shape),
    "pydata coo": lambda e: pydata("coo", e),
    "pydata csr": lambda e: pydata("csr", e),
    "pydata csc": lambda e: pydata("csc", e),
}


def format_of(sparse):
    if isinstance(sparse, torch.Tensor):
        return str(sparse.layout).removeprefix("torch.sparse_")
    return "csr" if isinstance(sparse, BCSR) else getattr(sparse, "format", "coo")


def parts_of(sparse):
    """Its arrays as NumPy sees them in place, with the values first."""
    if isinstance(sparse, torch.Tensor):
        if format_of(sparse) == "coo":
            return [sparse._values().numpy(), sparse._indices().numpy()]
        by_row = format_of(sparse).endswith("r")
        names = ("col_indices", "crow_indices") if by_row else ("row_indices", "ccol_indices")
        return [getattr(sparse, name)().numpy() for name in ("values", *names)]
    if isinstance(sparse, tf.SparseTensor):
        return [numpy.asarray(memoryview(part)) for part in (sparse.values, sparse.indices)]
    if format_of(sparse) in ("dok", "lil", "dia"):
        return [sparse.toarray()]
    if hasattr(sparse, "coords"):
        return [sparse.data, *sparse.coords]
    names = ("data", "indices", "indptr")
    return [numpy.asarray(getattr(sparse, name)) for name in names if hasattr(sparse, name)]


def dense_of(sparse):
    if isinstance(sparse, torch.Tensor):
        return sparse.to_dense().numpy()
    if isinstance(sparse, tf.SparseTensor):
        return tf.sparse.to_dense(sparse).numpy()  # This fails unless the indices are canonical.
    return sparse.toarray() if scipy.sparse.issparse(sparse) else numpy.asarray(sparse.todense())


def _check_scipy(sparse, dense, probe):
    assert isinstance(sparse, scipy.sparse.sparray)
    numpy.testing.assert_array_equal(sparse @ probe, dense @ probe)
    # These trust `has_canonical_format`, and without it sort in place.
    numpy.testing.assert_array_equal(sparse.power(2).toarray(), dense**2)
    assert sparse.max() == dense.max()


def _check_torch(sparse, dense, probe):
    parts = list(map(torch.tensor, parts_of(sparse)))
    if format_of(sparse) == "coo":
        claim = sparse.is_coalesced()
        torch.sparse_coo_tensor(*parts[::-1], sparse.shape, is_coalesced=claim, check_invariants=True)
        numpy.testing.assert_array_equal(sparse.to_sparse_csr().to_dense(), dense)
    elif len(parts[0]):
        torch.sparse_compressed_tensor(
            *parts[::-1], sparse.shape, layout=sparse.layout, check_invariants=True
        )
    if format_of(sparse) != "bsc":  # It has no product on the CPU.
        numpy.testing.assert_array_equal(sparse @ torch.tensor(probe), dense @ probe)
    numpy.testing.assert_array_equal(sparse.to_sparse_coo().pow(2).to_dense(), dense**2)


_jitted_product = jax.jit(lambda sparse, probe: sparse @ probe)


def _check_jax(sparse, dense, probe):
    indices = numpy.asarray(sparse.indices)
    if isinstance(sparse, BCSR):
        rows = numpy.arange(sparse.shape[0]).repeat(numpy.diff(sparse.indptr))
        indices = numpy.stack([rows, indices], axis=1)
    steps = numpy.diff(indices @ [sparse.shape[1], 1])
    assert not (sparse.indices_sorted or sparse.unique_indices) or (steps > 0).all()
    numpy.testing.assert_array_equal(_jitted_product(sparse, probe), dense @ probe)


def _check_tensorflow(sparse, dense, probe):
    numpy.testing.assert_array_equal(tf.sparse.sparse_dense_matmul(sparse, probe), dense @ probe)
    numpy.testing.assert_array_equal(dense_of(tf.sparse.add(sparse, sparse)), dense * 2)


def check_computes_as(sparse, dense, target):
    """By a product and a call that depends on the order, each computed by the target."""
    probe = numpy.arange(dense.shape[1] * 2, dtype=dense.dtype).reshape(-1, 2) + 1
    assert tuple(sparse.shape) == dense.shape
    check = {"torch": _check_torch, "jax": _check_jax, "tensorflow": _check_tensorflow}.get(
        target, _check_scipy
    )
    check(sparse, dense, probe)
