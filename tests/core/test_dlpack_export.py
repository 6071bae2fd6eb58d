import enum

import numpy
import pytest
from support.dlpack import IS_COPIED, PADDED, READ_ONLY, Producer, name_of, struct_in
from support.memory import address

import bridge
from bridge import view

NEW = {"max_version": (1, 0)}


@pytest.mark.parametrize(
    ("max_version", "name"),
    [
        (None, b"dltensor"),
        ((0, 8), b"dltensor"),
        ((1, 0), b"dltensor_versioned"),
        ((7, 3), b"dltensor_versioned"),
    ],
)
def test_the_capsule_describes_the_tensor(max_version, name):
    source = numpy.zeros((4, 6), "i2")[1:, ::-2]
    capsule = view(source).__dlpack__(max_version=max_version)
    described = struct_in(capsule).tensor
    assert name_of(capsule) == name
    assert (described.data, described.byte_offset) == (address(source), 0)
    assert (described.ndim, described.shape[:2], described.strides[:2]) == (2, [3, 3], [6, -2])
    assert (described.code, described.bits, described.lanes) == (0, 16, 1)
    assert (described.device_type, described.device_id) == view(source).__dlpack_device__() == (1, 0)


def test_version_and_flags():
    def flags(tensor, **options):
        return struct_in(tensor.__dlpack__(**NEW, **options)).flags

    struct = struct_in(bridge.zeros(2, "int8").__dlpack__(**NEW))
    assert (struct.major, struct.minor, struct.flags) == (1, 4, 0)
    assert flags(view(b"ab")) == READ_ONLY
    assert flags(view(b"ab"), copy=True) == IS_COPIED
    assert flags(bridge.zeros(2, "int4")) == PADDED
    assert flags(bridge.zeros(2, (0, 4, 1))) == 0


def test_a_legacy_capsule_never_loses_a_flag():
    with pytest.raises(BufferError, match="read-only"):
        view(b"ab").__dlpack__()
    with pytest.raises(BufferError, match="one to a byte"):
        bridge.zeros(2, "int4").__dlpack__(copy=True)
    assert bytes(view(view(b"ab").__dlpack__(copy=True))) == b"ab"


def test_strides_are_never_null_and_empty_data_is():
    producer = Producer(strides=None)
    assert struct_in(view(producer).__dlpack__()).tensor.strides[:2] == [3, 1]
    assert struct_in(bridge.zeros((0, 3), "int8").__dlpack__()).tensor.data is None


def test_a_quantized_type_exports_as_its_integer():
    tensor = bridge.zeros(2, bridge.DataType.DT_QUINT8)
    assert tensor.dtype.tf is bridge.DataType.DT_QUINT8
    assert numpy.from_dlpack(tensor).dtype == "uint8"


@pytest.mark.parametrize("copy", [None, False, True])
def test_copy_and_device_arguments(copy):
    source = numpy.arange(3.0)
    results = (
        view(view(source).__dlpack__(copy=copy, dl_device=(1, 0), **NEW)),
        bridge.from_dlpack(source, copy=copy, device="cpu"),
    )
    for result in results:
        assert (result.data_ptr != address(source)) == bool(copy)
        assert numpy.array_equal(result, source)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream": 1}, ValueError),
        ({"stream": -1}, ValueError),
        ({"dl_device": (8, 0)}, BufferError),
        ({"dl_device": (2, 0), "copy": False}, BufferError),
        ({"max_version": 1}, TypeError),
        ({"max_version": ("1", 0)}, TypeError),
        ({"copy": "never"}, TypeError),
    ],
)
def test_bad_arguments(options, error):
    with pytest.raises(error):
        bridge.zeros(2, "int8").__dlpack__(**options)


def test_arguments_are_keywords():
    with pytest.raises(TypeError):
        bridge.zeros(2, "int8").__dlpack__(None)


def test_from_dlpack_needs_the_protocol():
    with pytest.raises(AttributeError, match="bytearray has no __dlpack__"):
        bridge.from_dlpack(bytearray(2))


def test_device_types_are_enums_in_both_directions():
    tensor = bridge.zeros(2, "int8")
    assert isinstance(tensor.__dlpack_device__()[0], enum.IntEnum)
    plain_enum = enum.Enum("Kind", {"CPU": 1})
    assert view(tensor.__dlpack__(dl_device=(plain_enum.CPU, 0))).data_ptr == tensor.data_ptr
