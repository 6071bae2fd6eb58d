"""PyTorch's adapter as in a CUDA build, on the stand-in. Only what torch.cuda reports is replaced."""

from types import SimpleNamespace

import pytest
import torch
from scene import STALE, WRITTEN, Producer

import bridge
from bridge import _frameworks
from bridge._frameworks import torch as adapter
from bridge._frameworks.torch.allocators import allocate
from bridge._frameworks.torch.streams import streams_in_use


@pytest.fixture(params=["fast route", "public route"])
def read(request, monkeypatch):
    """read(array) is a tensor on it, of a fresh type, since readers are cached by type."""
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    reader = adapter._fast_source.__wrapped__() if request.param == "fast route" else adapter._read_checked
    monkeypatch.setattr(_frameworks, "reader_for", lambda cls: reader)
    fresh = type("Fresh", (torch.Tensor,), {})
    return lambda memory: torch.from_numpy(memory).as_subclass(fresh)


@pytest.fixture
def streams(driver, monkeypatch):
    """Starts PyTorch's CUDA, and gives its current stream on each device."""
    streams = [driver.new_stream(index=index) for index in range(2)]
    monkeypatch.setattr(torch.cuda, "_initialized", True)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda index: SimpleNamespace(cuda_stream=streams[index].handle)
    )
    return streams


def being_filled(driver, stream):
    return driver.memory(Producer(driver, stream, "cuda_host").address, 4)


@pytest.mark.parametrize("index", [0, 1])
def test_a_copy_from_any_device_is_awaited(driver, read, streams, index):
    pinned = read(being_filled(driver, streams[index]))
    assert pinned.tolist() == STALE
    array = bridge.to(pinned, "numpy", copy=False)
    assert (array.ctypes.data, array.tolist()) == (pinned.data_ptr(), WRITTEN)
    assert bridge.view(pinned).device == "cpu"


@pytest.mark.parametrize("failure", [None, "ILLEGAL_ADDRESS"])
def test_ordinary_memory_waits_for_nothing(driver, read, streams, failure):
    driver.failing["PointerGetAttributes"] = failure
    assert bridge.to(read(torch.ones(2).numpy()), "numpy").tolist() == [1, 1]
    assert driver.calls["PointerGetAttributes"] == 1
    assert driver.host_waits() == 0


def test_the_driver_is_left_alone_until_pytorch_has_started_it(driver, read):
    pinned = read(being_filled(driver, driver.new_stream()))
    driver.calls.clear()
    bridge.view(pinned)
    assert driver.calls == {}


def test_the_wait_is_refused_during_capture(driver, read, streams):
    streams[0].capturing = True
    with pytest.raises(bridge.DeviceError, match="graph capture"):
        bridge.to(read(being_filled(driver, streams[1])), "numpy")


@pytest.mark.parametrize("failures", [0, 1, 2])
def test_its_allocator_is_tried_again_when_memory_runs_out(driver, streams, monkeypatch, failures):
    asked, empty = [], torch.empty

    def on_the_cpu(shape, dtype, device):
        asked.append(str(device))
        if len(asked) <= failures:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return empty(shape, dtype=dtype)

    bridge.view(empty(1))
    monkeypatch.setattr(torch, "empty", on_the_cpu)
    if failures == 2:
        with pytest.raises(MemoryError, match="CUDA out of memory"):
            allocate((2, 3), bridge.dtype("bfloat16"), 1)
    else:
        destination, own = allocate((2, 3), bridge.dtype("bfloat16"), 1)
        assert (destination.data_ptr, own.shape, own.dtype) == (own.data_ptr(), (2, 3), torch.bfloat16)
    assert asked == ["cuda:1"] * min(failures + 1, 2)


def test_the_first_hand_over_goes_through_torch_cuda_which_starts_it(monkeypatch):
    asked = []
    default = SimpleNamespace(cuda_stream=0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: asked.append(index) or default)
    source = adapter._fast_source.__wrapped__()
    assert source.stream(0) == (0, source)
    # Later ones ask the exchange table, which in a CUDA build needs a real driver.
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        assert source.stream(0) == (0, source)
    assert asked == [0]


@pytest.mark.parametrize(("stream_id", "lasts"), [(35, True), (8192, False)])
def test_only_its_own_streams_are_taken_to_last(monkeypatch, stream_id, lasts):
    current = SimpleNamespace(cuda_stream=8192, stream_id=stream_id)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: current)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert streams_in_use(0) == []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert streams_in_use(0) == [(8192, current if lasts else None)]
