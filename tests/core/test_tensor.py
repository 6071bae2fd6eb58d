import copy
import ctypes
import hashlib
import io
import math
import tracemalloc

import ml_dtypes
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support.memory import address

import bridge
from bridge import view


def grid():
    return numpy.arange(24, dtype="f4").reshape(2, 3, 4)


@st.composite
def strided_arrays(draw):
    shape = draw(npst.array_shapes(min_dims=0, max_dims=5, min_side=1, max_side=4))
    array = numpy.arange(math.prod(shape), dtype="i2").reshape(shape)
    steps = draw(st.tuples(*[st.sampled_from([1, 1, 2, -1])] * len(shape)))
    order = draw(st.permutations(range(len(shape))))
    return array[(..., *[slice(None, None, step) for step in steps])].transpose(order)


def test_attributes():
    source = grid()[::-1, 1:, ::2]
    tensor = view(source)
    assert (tensor.shape, tensor.strides, tensor.ndim) == ((2, 2, 2), (-12, 4, 2), 3)
    assert (tensor.size, tensor.nbytes, tensor.data_ptr) == (8, 32, address(source))
    assert (tensor.dtype, tensor.device, tensor.readonly) == (bridge.dtype("float32"), "cpu", False)


def test_it_is_a_handle():
    tensor = view(grid())
    assert view(tensor) is tensor
    assert tensor != tensor.reshape(tensor.shape)
    for construct in (bridge.Tensor, lambda: bridge.Tensor.__new__(bridge.Tensor), lambda: tensor + 1):
        with pytest.raises(TypeError):
            construct()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (5, 7), (1,) * 63 + (2,)])
@pytest.mark.parametrize("name", ["bool", "bfloat16", "complex128", "int4"])
def test_allocation(shape, name):
    for tensor in (bridge.zeros(shape, name), bridge.zeros_like(bridge.empty(shape, name))):
        assert (tensor.shape, tensor.dtype.name, tensor.data_ptr % 64, tensor.readonly) == (
            shape,
            name,
            0,
            False,
        )
        assert not any(numpy.asarray(tensor).tobytes())


def test_zeros_like_takes_what_cannot_be_viewed():
    made = bridge.zeros_like(numpy.ones((2, 3), numpy.dtype("i4").newbyteorder()).T)
    assert (made.shape, made.strides, made.dtype.name) == ((3, 2), (2, 1), "int32")


def test_an_impossible_allocation_is_a_memory_error():
    with pytest.raises(MemoryError, match=str(2**59)):
        bridge.empty(2**59, "uint8")


@given(strided_arrays(), st.data())
def test_reshape_shares_exactly_when_numpy_can(array, data):
    shape, left = [], array.size
    for _ in range(data.draw(st.integers(0, 4))):
        shape.append(data.draw(st.sampled_from([n for n in range(1, left + 1) if left % n == 0])))
        left //= shape[-1]
    expected = array.reshape([*shape, -1])
    if numpy.shares_memory(expected, array):
        reshaped = view(array).reshape([*shape, -1])
        assert reshaped.data_ptr == address(array)
        assert numpy.array_equal(reshaped, expected)
    else:
        with pytest.raises(bridge.CopyRequiredError, match=r"copy\(\)"):
            view(array).reshape([*shape, -1])


@pytest.mark.parametrize("shape", [(5, 5), (-1, 5), (-1, -1), (0, -1), (-2, -12)])
def test_reshape_refuses_another_size(shape):
    with pytest.raises(bridge.LayoutError):
        view(grid()).reshape(shape)


def test_bitcast():
    source = grid().T
    bits = view(source).bitcast("uint32")
    assert bits.data_ptr == address(source)
    assert numpy.array_equal(bits, source.view("u4"))
    with pytest.raises(bridge.DTypeError, match=r"32 bits.*16 bits"):
        bits.bitcast("float16")


@given(strided_arrays(), st.sampled_from([bridge.Tensor.copy, copy.copy, copy.deepcopy]))
def test_a_copy_is_writable_aligned_and_in_c_order(array, make_copy):
    array.flags.writeable = False
    copied = numpy.asarray(make_copy(view(array)))
    assert numpy.array_equal(copied, array)
    assert not numpy.shares_memory(copied, array)
    assert (copied.flags.writeable, copied.flags.c_contiguous, address(copied) % 64) == (True, True, 0)


def test_a_copy_keeps_the_payload_of_a_nan():
    bits = numpy.array([0x7F800001, 0xFFC12345], "u4")
    assert numpy.array_equal(view(bits[::-1]).bitcast("float32").copy().bitcast("uint32"), bits[::-1])


@given(strided_arrays())
def test_the_buffer_protocol_describes_any_strides(array):
    exported = memoryview(view(array))
    assert (exported.format, exported.shape, exported.tolist()) == ("h", array.shape, array.tolist())


def test_buffer_requests_that_cannot_be_met():
    assert hashlib.sha1(view(grid())).digest() == hashlib.sha1(grid()).digest()
    with pytest.raises(BufferError, match="contiguous"):
        hashlib.sha1(view(grid().T))
    with pytest.raises(TypeError):
        io.BytesIO(b"ab").readinto(view(b"cd"))
    with pytest.raises(BufferError, match="bfloat16"):
        memoryview(bridge.zeros(2, "bfloat16"))
    assert ctypes.c_int32.from_buffer(view(numpy.array(7, "i4"))).value == 7


def test_dunder_array():
    source = grid().astype(ml_dtypes.bfloat16)
    tensor = view(source)
    assert address(numpy.asarray(tensor, copy=False)) == address(source)
    assert numpy.asarray(tensor).dtype == source.dtype
    assert not numpy.shares_memory(numpy.array(tensor), source)
    assert numpy.array_equal(numpy.asarray(tensor, "f8"), grid())
    with pytest.raises(ValueError, match="copy"):
        tensor.__array__("f8", copy=False)


def test_repr():
    assert repr(view(grid().T)) == (
        "bridge.Tensor([0.0, 12.0, 4.0, 16.0, 8.0, 20.0, ...], shape=(4, 3, 2), dtype=float32, device=cpu)"
    )
    assert repr(bridge.wrap(b"\xf1", (0, 4, 1), 2)) == (
        "bridge.Tensor([1, -1], shape=(2,), dtype=int4_packed, device=cpu, readonly=True)"
    )
    assert "[0x0201]" in repr(bridge.wrap(b"\x01\x02", (1, 8, 2), ()))


def test_a_view_of_rank_4_costs_at_most_400_bytes():
    source = numpy.zeros((2, 2, 2, 2))
    tracemalloc.start()
    views = [view(source) for _ in range(2000)]
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0 < used / len(views) <= 400
