import pickle

import numpy
import pytest
from support.dlpack import Producer, struct_in

import bridge
from bridge import Device, DeviceError

UNREADABLE = 0x1000  # Reading this address from the host would kill the test.


@pytest.mark.parametrize(
    ("spec", "text", "pair"),
    [
        ("cpu", "cpu", (1, 0)),
        ("cuda", "cuda:0", (2, 0)),
        ("CUDA:1", "cuda:1", (2, 1)),
        ((10, 3), "rocm:3", (10, 3)),
    ],
)
def test_parsing_and_printing(spec, text, pair):
    device = Device(spec)
    assert (str(device), (device.type, device.index)) == (text, pair)
    assert device == Device(text) == Device(*pair) == pickle.loads(pickle.dumps(device))
    assert {device: 1}[Device(text)] == 1


@pytest.mark.parametrize(
    "spec", ["gpu", "cuda:-1", "cuda:x", "cuda:", "", (99, 0), (2, -1), 3, "cuda:99999999999"]
)
def test_bad_devices(spec):
    with pytest.raises(DeviceError):
        Device(spec)


@pytest.mark.parametrize("device", ["rocm:1", "metal:0", "vulkan:2"])
def test_device_memory_is_carried_and_never_read(device):
    tensor = bridge.wrap(UNREADABLE, "float32", (2, 3), nbytes=24, device=device)
    again = bridge.from_dlpack(tensor.__dlpack__(max_version=(1, 0)))
    assert (again.data_ptr, again.device, again.shape) == (UNREADABLE, Device(device), (2, 3))
    assert repr(tensor) == f"bridge.Tensor(..., shape=(2, 3), dtype=float32, device={device})"
    for read in (memoryview, numpy.asarray):
        with pytest.raises(DeviceError, match="host cannot read"):
            read(tensor)


def test_an_opaque_handle_keeps_its_byte_offset_apart():
    producer = Producer(data=UNREADABLE, device_type=4, byte_offset=16)
    exported = struct_in(bridge.view(producer).__dlpack__()).tensor
    assert (exported.data, exported.byte_offset) == (UNREADABLE, 16)
    del exported


def test_other_devices_cannot_be_allocated_or_copied():
    tensor = bridge.wrap(UNREADABLE, "float32", 2, nbytes=8, device="metal:0")
    for attempt in (tensor.copy, lambda: bridge.zeros_like(tensor), lambda: bridge.to(tensor, "numpy")):
        with pytest.raises(DeviceError, match="metal"):
            attempt()
    assert bridge.explain(tensor, "numpy").action == "refuse"
