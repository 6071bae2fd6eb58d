import ml_dtypes
import numpy
import pytest
from casting import cast
from support.layouts import awkward_view, random_shape

import bridge

ROW = numpy.arange(3, dtype="int64")


def test_any_layouts_along_any_axis(rng):
    for size in (*2 ** rng.uniform(0, 13, 100), 200_000):
        shape = random_shape(rng, size, most_axes=4)
        dtype = numpy.dtype(rng.choice(["uint8", "float16", "float32", "complex128"]))
        orders = rng.choice(["<", "<", ">"], rng.integers(1, 6))
        arrays = [awkward_view(rng, shape, dtype.newbyteorder(order)) for order in orders]
        axis = rng.integers(-len(shape) - 1, len(shape) + 1)
        expected = numpy.stack([array.astype(dtype) for array in arrays], axis)
        result = bridge.stack(arrays, axis=axis)
        assert (result.shape, result.dtype) == (expected.shape, bridge.dtype(dtype))
        assert numpy.asarray(result).tobytes() == expected.tobytes()


def test_the_result_is_new_aligned_writable_and_in_c_order():
    result = bridge.stack([numpy.broadcast_to(ROW, (2, 3))])
    assert (result.strides, result.data_ptr % 64, result.readonly) == ((6, 3, 1), 0, False)
    assert not numpy.shares_memory(result, ROW)


@pytest.mark.parametrize("given", [tuple, iter, numpy.array, lambda rows: dict(zip("ab", rows, strict=True))])
def test_any_iterable_or_mapping(given):
    assert numpy.asarray(bridge.stack(given([ROW, -ROW]))).tolist() == [[0, 1, 2], [0, -1, -2]]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
def test_an_iterable_that_refills_one_buffer(axis, dtype):
    buffer = numpy.zeros(2, dtype)

    def refilled():
        for value in range(3):
            buffer[:] = value
            yield buffer

    class Loader:
        def __len__(self):
            return 3

        def __iter__(self):
            return refilled()

    for given in (refilled(), Loader(), map(memoryview, refilled())):
        result = numpy.asarray(bridge.stack(given, axis=axis))
        assert numpy.moveaxis(result, axis, 0).tolist() == [[0, 0], [1, 1], [2, 2]]


def test_scalars_and_empty_tensors():
    assert numpy.asarray(bridge.stack([numpy.array(1.5), numpy.array(2.5)])).tolist() == [1.5, 2.5]
    assert bridge.stack([numpy.zeros((0, 3))] * 2, axis=1, dtype="float16").shape == (0, 2, 3)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("wanted", ["float32", "complex64", ml_dtypes.bfloat16])
def test_mixed_dtypes_are_cast_by_the_engine_or_by_numpy(rng, axis, wanted):
    dtypes = ["bool", "uint8", "uint32", ">i2", "float32", "float64", ml_dtypes.float8_e5m2, ml_dtypes.int4]
    arrays = [rng.integers(0, 8, (70, 90)).astype(dtype) for dtype in dtypes]
    expected = numpy.stack([cast(array.astype("float64"), wanted) for array in arrays], axis)
    assert numpy.asarray(bridge.stack(arrays, axis=axis, dtype=wanted)).tobytes() == expected.tobytes()


def test_packed_tensors_stay_packed():
    rows = [bridge.wrap(bytes(data), "uint4_packed", 3) for data in ([0x21, 0x03], [0x54, 0x06])]
    result = bridge.stack(rows, axis=1)
    assert (result.dtype, result.nbytes) == (rows[0].dtype, 3)
    assert bridge.to(result, "numpy").astype(int).tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize(
    ("tensors", "options", "error", "message"),
    [
        ([], {}, bridge.LayoutError, "at least one"),
        (7, {}, TypeError, "not int"),
        ([ROW, "text"], {}, TypeError, r"tensors\[1\]"),
        ([ROW, ROW[:2]], {}, bridge.LayoutError, r"tensors\[1\], of shape \(2,\)"),
        ({"a": ROW, "b": ROW / 2}, {}, bridge.DTypeError, r"tensors\['b'\], which is float64.*dtype="),
        ([ROW, ROW / 2], {"dtype": "int32"}, bridge.DTypeError, r"tensors\[1\].*fractions"),
        ([ROW, ROW << 30], {"dtype": "int32"}, bridge.DTypeError, r"tensors\[1\].*2147483648"),
        ([ROW, -ROW], {"dtype": "uint8", "axis": 1}, bridge.DTypeError, r"tensors\[1\].*-2"),
        ([ROW], {"axis": 2}, bridge.LayoutError, "from -2 to 1"),
        ([ROW], {"axis": 0.0}, TypeError, "integer"),
        ([numpy.zeros((1,) * 64)], {}, bridge.LayoutError, "64"),
    ],
)
def test_what_cannot_be_stacked(tensors, options, error, message):
    with pytest.raises(error, match=message):
        bridge.stack(tensors, **options)


def test_device_memory_is_refused():
    with pytest.raises(bridge.DeviceError, match=r"tensors\[1\]: Cannot copy to or from rocm"):
        bridge.stack([ROW, bridge.wrap(4096, "int64", 3, nbytes=24, device="rocm:0")])
