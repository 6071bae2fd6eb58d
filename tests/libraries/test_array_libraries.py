"""Arrays of the libraries that are sources only: converted, and shared only where that is certain."""

import ctypes
import io

import dask.array
import h5py
import keras
import numpy
import pyarrow
import pytest
import scipy.sparse
import torch
import xarray
import zarr
from support.memory import address
from support.process import output_of

import bridge
from bridge import CopyRequiredError, DTypeError, LayoutError, explain, to

VALUES = numpy.arange(6, dtype="f4").reshape(2, 3)


def in_hdf5(values):
    return h5py.File(io.BytesIO(), "w").create_dataset("x", data=values)


@pytest.mark.parametrize(
    "store",
    [zarr.array, dask.array.from_array, in_hdf5, lambda x: xarray.DataArray(x).chunk(1)],
    ids=["zarr", "dask", "h5py", "xarray on dask"],
)
def test_a_lazy_array_is_a_quiet_copy(store, recwarn):
    lazy = store(VALUES)
    recwarn.clear()
    for converted in (to(lazy, "torch"), to({"x": lazy}, "torch")["x"]):
        assert (type(converted), converted.tolist()) == (torch.Tensor, VALUES.tolist())
        converted += 1
    assert numpy.asarray(lazy).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert numpy.asarray(to(lazy, "jax")).tolist() == VALUES.tolist()
    assert not recwarn
    assert explain(lazy, "torch").action == "copy"
    with pytest.raises(CopyRequiredError):
        to(lazy, "torch", copy=False)


@pytest.mark.parametrize("target", ["numpy", "torch", "jax"])
def test_a_lazy_array_is_computed_once(target):
    runs = []
    lazy = dask.array.ones(4, dtype="f4").map_blocks(lambda x: runs.append(1) or x * 2)
    runs.clear()
    explain(lazy, target)
    assert runs == []
    assert to(lazy, target).tolist() == [2] * 4
    assert runs == [1]


@pytest.mark.parametrize("wrap", [xarray.DataArray, lambda x: xarray.Variable(("a", "b"), x)])
def test_an_xarray_is_shared_alone_and_in_a_container(wrap):
    values = VALUES.copy()
    assert to(wrap(values), "torch", copy=False).data_ptr() == address(values)
    assert to({"x": wrap(values)}, "torch", copy=False)["x"].data_ptr() == address(values)


def test_an_xarray_dataset_becomes_a_dict():
    converted = to(xarray.Dataset({"x": (("a", "b"), VALUES)}), "torch")
    assert (type(converted), converted["x"].data_ptr()) == (dict, address(VALUES))


def test_a_zarr_group_is_not_returned_unconverted():
    group = zarr.group()
    group["x"] = VALUES
    with pytest.raises(LayoutError, match=r"dict\(group.arrays"):
        to(group, "torch")
    assert to(dict(group.arrays()), "torch")["x"].tolist() == VALUES.tolist()


def test_a_lazy_masked_array_does_not_lose_its_mask():
    with pytest.raises(LayoutError, match="masked"):
        to(dask.array.ma.masked_less(dask.array.arange(3), 1), "torch")


def test_a_keras_variable_shares_its_real_tensor():
    variable = keras.Variable(VALUES)
    assert address(to(variable, "numpy", copy=False)) == bridge.view(variable.value).data_ptr


class OnlyArray:
    def __init__(self, make):
        self.make = make

    def __array__(self, dtype=None, copy=None):
        return self.make()


def test_an_array_method_that_ignores_copy_false_is_not_believed():
    with pytest.raises(CopyRequiredError):
        to(OnlyArray(VALUES.copy), "torch", copy=False)
    assert to(OnlyArray(VALUES.copy), "torch").tolist() == VALUES.tolist()


def test_what_an_array_method_returns_is_checked():
    with pytest.raises(LayoutError, match="masked"):
        to(OnlyArray(lambda: numpy.ma.masked_less(VALUES, 2)), "torch")
    with pytest.raises(LayoutError, match="returned list"):
        to(OnlyArray(list), "torch")
    assert to(OnlyArray(lambda: VALUES.astype(">f4")), "torch").tolist() == VALUES.tolist()


def test_a_producers_exception_gets_the_path_and_keeps_its_type():
    def fail():
        raise OSError("the disk is gone")

    with pytest.raises(bridge.BridgeError, match=r"\['a'\]\[0\].*the disk is gone") as caught:
        to({"a": [OnlyArray(fail)]}, "torch")
    assert isinstance(caught.value, OSError)


@pytest.mark.parametrize("pack", [{}, {"_pack_": 1, "_layout_": "ms"}])
@pytest.mark.parametrize("base", [ctypes.Structure, ctypes.Union])
def test_a_ctypes_record_is_not_taken_for_a_number(base, pack):
    point = type("Point", (base,), {**pack, "_fields_": [("x", ctypes.c_float), ("y", ctypes.c_float)]})
    for source in (point(), (point * 3)(), memoryview(point())):
        with pytest.raises((DTypeError, LayoutError)):
            bridge.view(source)


def test_arrows_bool8():
    column = pyarrow.Bool8Array.from_numpy(numpy.array([True, False, True]))
    converted = to(column, "numpy")
    assert (converted.dtype, converted.tolist()) == (bool, [True, False, True])
    other_truths = pyarrow.Bool8Array.from_numpy(numpy.array([2, 0, -1], "i1"))
    assert to(other_truths, "numpy").view("u1").tolist() == [1, 0, 1]


def test_an_object_with_only_an_arrow_device_array():
    column = pyarrow.array([1.5, 2.5])
    only = type("Only", (), {"__arrow_c_device_array__": staticmethod(column.__arrow_c_device_array__)})()
    converted = to(only, "numpy", copy=False)
    assert (address(converted), converted.tolist()) == (column.buffers()[1].address, [1.5, 2.5])


@pytest.mark.parametrize("sparse", [scipy.sparse.csr_array, scipy.sparse.coo_matrix, scipy.sparse.dok_array])
def test_a_sparse_array_is_called_sparse(sparse):
    with pytest.raises(LayoutError, match="sparse"):
        bridge.view(sparse(VALUES))


def test_the_date_library_arrow_is_not_taken_for_pyarrow():
    code = """
        import sys, arrow, bridge
        now = arrow.utcnow()
        print(bridge.to([now], "numpy")[0] is now, "pyarrow" in sys.modules)
    """
    assert output_of(code) == "True False"
