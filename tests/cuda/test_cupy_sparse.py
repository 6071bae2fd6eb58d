"""Sparse tensors on a device: the real CuPy's arrays on the stand-in's memory, where no kernel can run."""

from types import SimpleNamespace

import cupy
import cupyx.scipy.sparse
import numpy
import pytest
import scipy.sparse
from test_cupy_adapter import use  # noqa: F401

import bridge

DENSE = numpy.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], "float32")


@pytest.fixture(autouse=True)
def no_kernels(use, monkeypatch):  # noqa: F811
    """What CuPy's constructors ask of the device is answered on the host."""

    def on_host(array):
        return bridge.to(array, "numpy") if isinstance(array, cupy.ndarray) else array

    def stack(scalars):
        return SimpleNamespace(get=lambda: list(map(on_host, scalars)))

    monkeypatch.setattr(cupy, "stack", stack)
    monkeypatch.setattr(cupy.ndarray, "max", lambda array: on_host(array).max())
    monkeypatch.setattr(cupy.ndarray, "min", lambda array: on_host(array).min())
    cusparse = SimpleNamespace(MatDescriptor=SimpleNamespace(create=lambda: None))
    monkeypatch.setitem(vars(cupyx), "cusparse", cusparse)
    monkeypatch.setattr(cupy, "asarray", lambda array: array)


@pytest.mark.parametrize(("format", "kept"), [("coo", "coo"), ("csr", "csr"), ("csc", "csc"), ("bsr", "csr")])
def test_there_and_back(format, kept):
    there = bridge.to(scipy.sparse.csr_array(DENSE).asformat(format), "cupy")
    assert type(there) is getattr(cupyx.scipy.sparse, f"{kept}_array")
    assert there.has_canonical_format
    assert bridge.to(there, "cupy") is there
    numpy.testing.assert_array_equal(bridge.to(there, "scipy").toarray(), DENSE)


def test_repeated_entries_are_summed_for_cusparse():
    repeated = scipy.sparse.coo_array(([1.0, 2.0, 4.0], ([1, 0, 1], [0, 0, 0])), shape=(2, 1))
    assert bridge.to(bridge.to(repeated, "cupy").data, "numpy").tolist() == [2, 5]


def test_indices_that_are_made_on_the_host_join_the_values_on_their_device():
    there = bridge.to(scipy.sparse.csr_array(DENSE), "cupy", device="cuda:1")
    there.indptr = bridge.to(there.indptr, "numpy").astype("int64")
    there.indptr = bridge.to(there.indptr, "cupy", device="cuda:1")
    again = bridge.to(there, "cupy", copy=True)
    assert again.indptr.dtype == "int32"
    assert {part.data.device_id for part in (again.data, again.indices, again.indptr)} == {1}
    numpy.testing.assert_array_equal(bridge.to(again, "scipy").toarray(), DENSE)


def test_indices_on_a_device_are_checked():
    there = bridge.to(scipy.sparse.csr_array(DENSE), "cupy")
    there.indices = bridge.to(numpy.array([1, 3, 0, 4], "int32"), "cupy")
    with pytest.raises(bridge.LayoutError, match="Index 4 is out of range"):
        bridge.to(there, "scipy")


def test_what_cupy_cannot_hold():
    with pytest.raises(bridge.DTypeError, match="no sparse tensors of int64"):
        bridge.to(scipy.sparse.csr_array(DENSE.astype("int64")), "cupy")
    with pytest.raises(bridge.LayoutError, match="2 dimensions"):
        bridge.to(scipy.sparse.coo_array(DENSE[0]), "cupy")
