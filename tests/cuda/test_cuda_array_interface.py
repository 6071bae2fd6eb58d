from types import SimpleNamespace

import numpy
import pytest
from scene import KINDS, WRITTEN, Producer, on_device, read_now, stream_of_kind

import bridge


def exporter(address, **fields):
    interface = {"version": 3, "shape": (4,), "typestr": "|u1", "data": (address, False), **fields}
    return SimpleNamespace(__cuda_array_interface__=interface)


def test_export(driver):
    tensor = on_device(driver, numpy.zeros((2, 3), "f4").T)
    assert tensor.__cuda_array_interface__ == {
        "version": 3,
        "shape": (3, 2),
        "typestr": "<f4",
        "data": (tensor.data_ptr, False),
        "strides": (4, 12),
        "stream": 1,
    }
    empty = bridge.wrap(8192, "bool", (0, 2), nbytes=0, device="cuda", readonly=True).__cuda_array_interface__
    assert (empty["data"], empty["strides"], empty["typestr"]) == ((0, True), None, "|b1")


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_the_exported_stream_is_alive_and_follows_the_work(driver, kind, owned):
    producer = Producer(driver, stream_of_kind(driver, kind))
    tensor = bridge.view(producer.tensor(owned=owned))
    if not owned and kind.endswith("blocking"):
        driver.destroy(producer.stream)
    named = {1: driver.contexts[0].legacy, **driver.streams}[tensor.__cuda_array_interface__["stream"]]
    assert read_now(driver, named, producer.address) == WRITTEN


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "int4"])
def test_types_that_it_cannot_name(dtype):
    tensor = bridge.wrap(8192, dtype, 4, nbytes=8, device="cuda")
    assert not hasattr(tensor, "__cuda_array_interface__")
    with pytest.raises(bridge.DTypeError, match=dtype):
        _ = tensor.__cuda_array_interface__


@pytest.mark.parametrize(
    ("kind", "index", "device"),
    [
        ("cuda", 0, "cuda:0"),
        ("cuda", 1, "cuda:1"),
        ("cuda_managed", 1, "cuda_managed:1"),
        ("cuda_host", 1, "cuda_host"),
    ],
)
@pytest.mark.parametrize("stream_kind", ["legacy", "non-blocking"])
def test_import_finds_the_device_and_waits(driver, kind, index, device, stream_kind):
    producer = Producer(driver, stream_of_kind(driver, stream_kind, index), kind, index)
    tensor = bridge.view(exporter(producer.address, stream=producer.stream.handle))
    assert (tensor.device, tensor.data_ptr, driver.host_waits()) == (device, producer.address, 0)
    assert bridge.to(tensor, "numpy").tolist() == WRITTEN


def test_an_older_version_is_taken_to_use_the_legacy_stream(driver):
    producer, consumer = Producer(driver, driver.contexts[0].legacy), driver.new_stream()
    _held = bridge.view(exporter(producer.address, version=2), stream=consumer)
    assert read_now(driver, consumer, producer.address) == WRITTEN


def test_import_keeps_strides_the_flag_and_the_exporter(driver):
    producer = Producer(driver, driver.new_stream())
    source = exporter(0, data=(producer.address + 2, True), typestr="<i2", shape=(2,), strides=(-2,))
    source.memory = producer.tensor()
    tensor = bridge.view(source)
    del source
    assert (tensor.strides, tensor.readonly, tensor.dtype.name, producer.returns) == ((-1,), True, "int16", 0)
    del tensor
    assert producer.returns == 1


def test_an_empty_array_has_no_address_to_look_up(driver):
    assert bridge.view(exporter(0, shape=(0, 2))).shape == (0, 2)


def test_strides_between_elements_need_a_copy(driver):
    records = numpy.array([(1, 300), (2, -400)], "u1,<i4")
    raw = on_device(driver, records.view("u1").copy())
    field = exporter(raw.data_ptr + 1, typestr="<i4", shape=(2,), strides=(5,))
    assert bridge.to(field, "numpy").tolist() == [300, -400]
    with pytest.raises(bridge.CopyRequiredError, match=r"strides \(5,\)"):
        bridge.view(field)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"stream": 0}, bridge.DeviceError, "forbids stream 0"),
        ({"stream": -1}, bridge.DeviceError, "forbids stream -1"),
        ({"stream": numpy.int64(-1)}, bridge.DeviceError, "forbids stream -1"),
        ({"stream": "main"}, TypeError, "stream must be"),
        ({"version": 4}, bridge.LayoutError, "version 4"),
        ({"mask": object()}, bridge.LayoutError, "mask"),
        ({"typestr": ">i2"}, bridge.DTypeError, "byte order"),
        ({"strides": (1, 1)}, bridge.LayoutError, "2 entries"),
        ({"shape": (-1,)}, bridge.LayoutError, "negative"),
        ({"data": None}, bridge.LayoutError, "data"),
        ({"data": (0, False)}, bridge.LayoutError, "null"),
        ({"data": (8192, False)}, bridge.DeviceError, "0x2000, which is not CUDA memory"),
    ],
)
def test_bad_interfaces(driver, fields, error, message):
    with pytest.raises(error, match=message):
        bridge.view(exporter(driver.allocate(8), **fields))
