import array
import ctypes
import mmap
from types import SimpleNamespace

import ml_dtypes
import numpy
import pytest
from support.memory import address, aligned

import bridge
from bridge import CopyRequiredError, DTypeError, LayoutError, to, view
from bridge.core.dtype_table import STANDARD


@pytest.mark.parametrize(
    "name", [*STANDARD, "bfloat16", "float8_e4m3fn", "float8_e8m0fnu", "int4", "float6_e2m3fn"]
)
def test_ndarrays_and_scalars(name):
    source = numpy.ones((2, 3), getattr(ml_dtypes, name, name))
    back = to(view(source), "numpy")
    assert (view(source).dtype.name, back.dtype, address(back)) == (name, source.dtype, address(source))
    scalar = to(source[0, 0], "numpy", copy=False)
    assert (scalar.shape, scalar.dtype, scalar.flags.writeable) == ((), source.dtype, False)
    assert scalar.tobytes() == source[0, 0].tobytes()


@pytest.mark.parametrize("code", "bBhHiIlLqQfd")
def test_the_array_module(code):
    source = array.array(code, [1, 2, 3])
    converted = to(source, "numpy", copy=False)
    converted[0] = 7
    assert (source[0], converted.dtype) == (7, numpy.dtype(code))


@pytest.mark.parametrize(
    "kind", [ctypes.c_bool, ctypes.c_long, ctypes.c_ushort, ctypes.c_float, ctypes.c_size_t]
)
def test_ctypes(kind):
    source = (kind * 3 * 2)()
    converted = to(source, "numpy", copy=False)
    converted[1, 2] = 1
    assert (source[1][2], converted.shape, converted.dtype) == (1, (2, 3), numpy.dtype(kind))
    assert view(kind()).shape == ()


def test_bytes_and_mappings_keep_their_access():
    assert view(b"abc").readonly
    assert view(mmap.mmap(-1, 4, access=mmap.ACCESS_READ)).readonly
    assert not view(mmap.mmap(-1, 4)).readonly
    assert to(memoryview(b"abcd")[::-2], "numpy").tolist() == [100, 98]
    with pytest.raises(ValueError, match="WRITEABLE"):
        to(b"abc", "numpy").flags.writeable = True


def test_a_viewed_mapping_cannot_be_closed():
    mapping = mmap.mmap(-1, 4)
    tensor = view(mapping)
    with pytest.raises(BufferError):
        mapping.close()
    del tensor
    mapping.close()


def swapped():
    return numpy.arange(3).astype(numpy.dtype("i4").newbyteorder())


def field_of_records():
    return numpy.array([(0, 0), (0, 1), (0, 2)], "i1,i4")["f1"]


@pytest.mark.parametrize(("make", "cause"), [(swapped, "byte order"), (field_of_records, "byte strides")])
@pytest.mark.parametrize(
    "protocol", [memoryview, lambda a: SimpleNamespace(a=a, __array_interface__=a.__array_interface__)]
)
def test_what_dlpack_cannot_describe_is_copied_or_refused(make, cause, protocol):
    for must_share in (view, lambda obj: to(obj, "numpy", copy=False)):
        with pytest.raises(CopyRequiredError, match=cause):
            must_share(protocol(make()))
    copied = to(protocol(make()), "numpy")
    assert (copied.tolist(), copied.dtype) == ([0, 1, 2], numpy.dtype("i4"))


def test_unaligned_memory_is_shared_with_numpy():
    source = aligned(numpy.arange(3.0), offset=1)
    converted = to(view(source), "numpy", copy=False)
    assert (address(converted), converted.flags.aligned, converted.sum()) == (address(source), False, 3)


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        (numpy.array(["a"]), DTypeError, "Strings"),
        (numpy.array([None]), DTypeError, "object"),
        (numpy.str_("a"), DTypeError, "Strings"),
        ("text", DTypeError, "Strings"),
        (numpy.zeros(1, "i4,f4"), DTypeError, "f0"),
        (numpy.zeros(1, "m8[s]"), DTypeError, "timedelta"),
        (numpy.ma.array([1, 2], mask=[0, 1]), LayoutError, "masked"),
        ((ctypes.c_void_p * 2)(), DTypeError, "format"),
        (3.5, TypeError, "float is not a tensor"),
        (None, TypeError, "NoneType is not a tensor"),
        (numpy.ndarray, TypeError, "type is not a tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_refusals(source, error, cause):
    with pytest.raises(error, match=cause):
        view(source)


def interface(**fields):
    return SimpleNamespace(__array_interface__={"version": 3, "typestr": "=i2", "shape": (2, 3), **fields})


def test_the_array_interface():
    source = numpy.arange(12, dtype="i2")
    by_address = view(interface(data=(address(source) + 8, True), strides=(12, -4)))
    assert (numpy.asarray(by_address).tolist(), by_address.readonly) == ([[4, 2, 0], [10, 8, 6]], True)
    assert view(interface(data=source, offset=4)).data_ptr == address(source) + 4
    assert view(interface(data=source, shape=(1,) * 64)).ndim == 64
    assert view(interface(data=source, shape=())).data_ptr == address(source)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"data": bytes(11)}, "reaches"),
        ({"data": (0, False)}, "null"),
        ({"data": (-1, False)}, "data"),
        ({"shape": (2, -3)}, "negative"),
        ({"shape": None}, "shape"),
        ({"data": None}, "data None"),
        ({"offset": "a"}, "offset 'a'"),
        ({"shape": (1,) * 65}, "64"),
        ({"strides": (2,)}, "strides"),
        ({"typestr": "|O"}, "object"),
        ({"typestr": "nonsense"}, "typestr"),
        ({"mask": b"1"}, "mask"),
    ],
)
def test_a_faulty_array_interface(fields, cause):
    with pytest.raises(bridge.BridgeError, match=cause):
        view(interface(**{"data": bytes(12), **fields}))


def test_dunder_array_is_the_last_resort():
    class Computed:
        def __array__(self, dtype=None, copy=None):
            return numpy.array([1, 2], dtype, copy=copy)

    assert to(Computed(), "numpy").tolist() == [1, 2]
    assert "producer copies" in bridge.explain(Computed(), "numpy").reason  # And we do not copy again.
    with pytest.raises(CopyRequiredError):
        view(Computed())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_old_dunder_array_that_may_be_sharing_is_copied():
    kept = numpy.ones(2)
    old = type("Old", (), {"__array__": lambda self: kept, "dtype": "float64"})()
    assert bridge.explain(old, "numpy").action == "copy"
    assert not numpy.shares_memory(to(old, "numpy"), kept)


def test_a_closed_mapping_is_refused():
    mapping = mmap.mmap(-1, 4)
    mapping.close()
    assert "closed" in bridge.explain(mapping, "numpy").reason


@pytest.mark.parametrize("name", STANDARD)
def test_our_buffers_give_numpy_its_usual_scalar_type(name):
    assert numpy.asarray(bridge.zeros(1, name)).dtype.type is numpy.dtype(name).type
