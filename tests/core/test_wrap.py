import array
import ctypes
import mmap

import cffi
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.memory import Counted, address

import bridge
from bridge import DataType, LayoutError, wrap

ffi = cffi.FFI()


@pytest.mark.parametrize(
    "make",
    [
        bytearray,
        lambda n: array.array("B", bytes(n)),
        lambda n: mmap.mmap(-1, n),
        lambda n: (ctypes.c_uint8 * n)(),
    ],
)
def test_a_buffer_is_written_through(make):
    buffer = make(12)
    numpy.asarray(wrap(buffer, DataType.DT_HALF, (2, 3)))[1, 2] = 1.0
    assert bytes(buffer) == bytes(10) + b"\x00\x3c"


@pytest.mark.parametrize(
    "as_pointer",
    [
        int,
        numpy.uint64,
        ctypes.c_void_p,
        lambda at: ctypes.cast(at, ctypes.POINTER(ctypes.c_float)),
        lambda at: ctypes.byref(ctypes.c_float.from_address(at)),
        lambda at: ffi.cast("float *", at),
    ],
)
def test_a_pointer_is_an_address_even_if_it_is_a_buffer_too(as_pointer):
    values = numpy.arange(6, dtype="f4")
    tensor = wrap(as_pointer(address(values)), "float32", (2, 3), nbytes=24)
    assert tensor.data_ptr == address(values)
    with pytest.raises(LayoutError, match="nbytes is required"):
        wrap(as_pointer(address(values)), "float32", (2, 3))


def test_a_python_deallocator_gets_the_whole_block():
    counted, memory = Counted(), numpy.zeros(8, "f4")
    tensor = wrap(address(memory), "float32", 2, offset=4, nbytes=32, deallocator=counted, arg="mine")
    assert counted.calls == []
    del tensor
    assert counted.calls == [(address(memory), 32, "mine")]


def test_c_deallocators():
    calls = []
    with_ctypes = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    with_cffi = ffi.callback("void(uintptr_t, size_t, uintptr_t)")
    for as_c_function, arg in ((with_ctypes, ctypes.c_void_p(7)), (with_cffi, ffi.cast("void *", 8))):
        # Nothing but the tensor keeps the function alive.
        tensor = wrap(
            4096, "uint8", 3, nbytes=5, deallocator=as_c_function(lambda *c: calls.append(c)), arg=arg
        )
        del tensor
    assert calls == [(4096, 5, 7), (4096, 5, 8)]


def test_the_export_is_held_until_the_last_view_goes():
    buffer, mapping = bytearray(8), mmap.mmap(-1, 8)
    views = [numpy.asarray(wrap(data, "uint8", 8)) for data in (buffer, mapping)]
    for pull_away in (buffer.clear, mapping.close):
        with pytest.raises(BufferError):
            pull_away()
    del views
    buffer.clear()
    mapping.close()


def test_a_deallocator_can_close_its_buffer():
    mapping = mmap.mmap(-1, 8)
    wrap(mapping, "uint8", 8, deallocator=lambda *_: mapping.close())
    assert mapping.closed


def test_readonly_is_inherited_and_cannot_be_dropped():
    assert wrap(b"abcd", "uint8", 4).readonly
    assert wrap(bytearray(4), "uint8", 4, readonly=True).readonly
    assert not wrap(bytearray(4), "uint8", 4).readonly
    with pytest.raises(LayoutError, match="read-only"):
        wrap(b"abcd", "uint8", 4, readonly=False)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"shape": (7,)}, LayoutError, "reaches bytes 0 to 28, but nbytes is 24"),
        ({"offset": 4}, LayoutError, "offset 4"),
        ({"offset": -4}, LayoutError, "offset is -4"),
        ({"shape": (0,), "offset": 25}, LayoutError, "offset 25"),
        ({"strides": (-3, 1)}, LayoutError, "reaches bytes -12"),
        ({"strides": (1,)}, LayoutError, "strides has 1"),
        ({"strides": (2**62, 1)}, LayoutError, "strides .* overflow"),
        ({"shape": (2, -3)}, LayoutError, "negative extent on axis 1"),
        ({"shape": (2**40, 2**40), "strides": (0, 0)}, LayoutError, "size .* overflows"),
        ({"shape": (2**64,)}, LayoutError, r"shape\[0\] overflows"),
        ({"shape": (1,) * 65}, LayoutError, "at most 64"),
        ({"shape": (2.0, 3)}, TypeError, r"shape\[0\]"),
        ({"shape": "23"}, TypeError, "shape"),
        ({"nbytes": 25}, LayoutError, "only 24 bytes"),
        ({"data": 0, "nbytes": 24}, LayoutError, "data is null"),
        ({"data": -8, "nbytes": 24}, LayoutError, "address space"),
        ({"data": 2**64 - 8, "nbytes": 24}, LayoutError, "address space"),
        ({"data": "text"}, TypeError, "address or a buffer"),
        ({"data": True}, TypeError, "address or a buffer"),
        ({"data": numpy.zeros(24)[::2]}, LayoutError, "contiguous"),
        ({"data": numpy.zeros(24, object)}, bridge.DTypeError, "object"),
        ({"data": memoryview(numpy.zeros(24, object))}, bridge.DTypeError, "object"),
        ({"dtype": DataType.DT_STRING}, bridge.DTypeError, "DT_STRING"),
        ({"device": "cuda:0"}, bridge.DeviceError, "host buffer"),
        ({"deallocator": 5}, TypeError, "deallocator"),
        ({"deallocator": ctypes.CFUNCTYPE(None)()}, TypeError, "non-null"),
    ],
)
def test_a_refusal_names_the_field_and_leaves_the_memory_with_the_caller(change, error, cause):
    counted, buffer = Counted(), bytearray(24)
    with pytest.raises(error, match=cause):
        wrap(**{"data": buffer, "dtype": "float32", "shape": (2, 3), "deallocator": counted, **change})
    buffer.clear()
    assert counted.calls == []


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-6, 6)), max_size=4), st.integers(0, 40))
def test_exactly_the_layouts_that_stay_inside_are_accepted(axes, first):
    shape, strides = [extent for extent, _ in axes], [stride for _, stride in axes]
    positions = first + sum(
        index * stride for index, stride in zip(numpy.indices(shape), strides, strict=True)
    )
    options = {"strides": strides, "offset": 2 * first}
    if numpy.min(positions) >= 0 and numpy.max(positions) < 40:
        tensor = wrap(numpy.arange(40, dtype="i2"), "int16", shape, **options)
        assert numpy.array_equal(tensor, positions)
        assert numpy.array_equal(tensor.copy(), positions)
    else:
        with pytest.raises(LayoutError, match="reaches"):
            wrap(numpy.arange(40, dtype="i2"), "int16", shape, **options)


def test_packed_elements_are_bounded_by_their_bits():
    assert wrap(bytes(3), (0, 4, 1), 6).nbytes == 3
    with pytest.raises(LayoutError, match="reaches bytes 0 to 4"):
        wrap(bytes(3), (0, 4, 1), 7)
