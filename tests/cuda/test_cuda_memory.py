"""Allocating, and copies between every two kinds of memory."""

import itertools
import threading
from types import SimpleNamespace

import numpy
import pytest
from scene import WRITTEN, Producer, numbered, on_device, queue_read, read_now, soon, values

import bridge
from bridge import _frameworks

PLACES = ["cpu", "cuda:0", "cuda:1", "cuda_host", "cuda_managed:0", "cuda_managed:1"]


@pytest.mark.parametrize("device", PLACES[1:])
def test_zeros(driver, device):
    tensor = bridge.zeros((2, 3), "float32", device=device)
    (block,) = driver.blocks.values()
    assert tensor.device == device == bridge.Device(block.kind, block.index)
    assert (tensor.data_ptr, len(block.bytes), driver.host_waits()) == (block.address, 24, 0)
    assert values(tensor).tolist() == [[0] * 3] * 2
    del tensor
    assert soon(lambda: block.address not in driver.blocks)


@pytest.mark.parametrize("driver", [{"has_pools": True}, {"has_pools": False}], indirect=True)
def test_device_memory_comes_from_a_pool_where_there_is_one(driver):
    earlier = driver.contexts[0].legacy.queue()
    tensor = bridge.empty(4, "uint8", device="cuda")
    assert len(read_now(driver, driver.new_stream(), tensor.data_ptr)) == 4  # It is valid on any stream.
    assert (len(driver.pools), earlier.done) == (driver.attributes[115], False)
    del tensor
    driver.finish()
    assert not driver.blocks


def test_a_free_follows_the_default_stream(driver):
    tensor = bridge.empty(4, "uint8", device="cuda")
    seen = queue_read(driver, driver.contexts[0].legacy, tensor.data_ptr)
    del tensor
    driver.finish()
    assert (len(seen), driver.blocks) == (4, {})


def test_a_free_beside_a_capture_on_a_blocking_stream_comes_later(driver):
    first, second = (bridge.empty(4, "uint8", device="cuda") for _ in range(2))
    (stream := driver.new_stream(blocking=True)).capturing = True
    del first
    stream.capturing = False
    assert len(driver.blocks) == 2
    del second
    assert not driver.blocks


@pytest.mark.parametrize(("device", "place"), [("cuda:1", "on cuda:1"), ("cuda_host", "of pinned memory")])
def test_running_out_of_memory(driver, device, place):
    with pytest.raises(MemoryError, match=f"allocate 2147483648 bytes {place}"):
        bridge.empty(2**31, "uint8", device=device)


def test_deferred_memory_is_awaited_before_running_out(driver):
    driver.capacity["cuda"] = 100
    bridge.zeros(100, "uint8", device="cuda")
    hardware = threading.Timer(0.05, driver.finish)
    hardware.start()
    assert bridge.empty(100, "uint8", device="cuda").nbytes == 100
    hardware.join()


def test_the_caches_of_frameworks_are_emptied_before_running_out(driver, monkeypatch):
    driver.capacity["cuda"] = 100
    cached = {1: driver.allocate(100, index=1)}
    allocator = SimpleNamespace(release_cache=lambda index: driver.blocks.pop(cached[index]))
    monkeypatch.setattr(_frameworks, "parts_in_use", {"allocators": [allocator]}.get)
    assert bridge.empty(100, "uint8", device="cuda:1").nbytes == 100


@pytest.mark.parametrize("driver", [{"concurrent_managed_access": False}], indirect=True)
def test_the_host_gets_a_copy_of_managed_memory_that_it_could_fault_on(driver):
    producer = Producer(driver, driver.new_stream(), "cuda_managed")
    tensor = producer.tensor()
    for array in (bridge.to(tensor, "numpy"), bridge.to(tensor, "numpy", device="cpu")):
        assert (array.tolist(), array.ctypes.data != producer.address) == (WRITTEN, True)
    with pytest.raises(bridge.CopyRequiredError):
        bridge.to(tensor, "numpy", copy=False)
    for share in (numpy.asarray, lambda x: x.__dlpack__(), lambda x: x.__dlpack__(dl_device=(1, 0))):
        with pytest.raises(bridge.DeviceError, match="no concurrent managed access"):
            share(tensor)
    assert bridge.view(tensor, stream=driver.new_stream()).data_ptr == producer.address


def test_memory_outlives_the_work_that_clears_it(driver):
    bridge.zeros(4, "uint8", device="cuda")
    assert len(driver.blocks) == 1
    driver.finish()
    assert soon(lambda: not driver.blocks)


@pytest.mark.parametrize("device", PLACES[1:])
def test_empty_tensors_need_no_memory(driver, device):
    tensor = bridge.from_dlpack(bridge.zeros((0, 3), "float32", device=device), device="cuda:1", copy=True)
    assert (values(tensor).shape, driver.blocks) == ((0, 3), {})


def test_pinned_memory_opens_only_the_current_device(driver):
    driver.thread.contexts.append(driver.contexts[1])
    bridge.empty(4, "uint8", device="cuda_host")
    assert driver.thread.contexts.pop() is driver.contexts[1]
    assert not driver.contexts[0].active


def test_repr_reads_no_device_memory(driver):
    shown = repr(bridge.zeros(2, "int8", device="cuda:1"))
    assert (shown, driver.host_waits()) == ("bridge.Tensor(..., shape=(2,), dtype=int8, device=cuda:1)", 0)


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize(("source", "destination"), list(itertools.product(PLACES, repeat=2)))
def test_every_move(driver, source, destination, strided):
    array = numbered((2, 3), "int16")
    tensor = bridge.from_dlpack(array, device=source, copy=True)
    if strided:
        values(tensor)
        owner, array = tensor, array.T
        tensor = bridge.wrap(owner.data_ptr, "int16", (3, 2), strides=(1, 3), nbytes=12, device=source)
    moved = bridge.from_dlpack(tensor, device=destination, copy=True)
    assert moved.device == destination and moved.data_ptr != tensor.data_ptr
    assert (values(moved).tolist(), moved.strides) == (array.tolist(), (array.shape[1], 1))


@pytest.mark.parametrize("owned", [True, False])
@pytest.mark.parametrize("memory", ["cuda", "cuda_host", "cuda_managed"])
@pytest.mark.parametrize("destination", PLACES)
def test_a_copy_follows_the_producers_work(driver, memory, destination, owned):
    producer = Producer(driver, driver.new_stream(), memory)
    moved = bridge.from_dlpack(bridge.view(producer.tensor(owned=owned)), device=destination, copy=True)
    assert values(moved).tolist() == WRITTEN


@pytest.mark.parametrize("owned", [True, False])
def test_a_copy_within_a_device_is_queued_and_holds_its_source(driver, target, owned):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    copied = bridge.to(producer.tensor(pooled=True), target(consumer, owned), copy=True)
    assert (driver.host_waits(), producer.returns) == (0, 0)
    assert read_now(driver, consumer, copied.data_ptr) == WRITTEN


def test_a_copy_that_is_dropped_at_once_outlives_its_kernel(driver):
    Producer(driver, driver.new_stream()).tensor().copy()
    assert len(driver.blocks) == 2


def test_a_host_source_may_change_once_it_has_moved(driver, target):
    array = numpy.array(WRITTEN, "u1")
    consumer = driver.new_stream()
    moved = bridge.to(array, target(consumer))
    array[:] = 0
    assert read_now(driver, consumer, moved.data_ptr) == WRITTEN


def test_a_host_tensor_goes_to_the_current_device(driver, target):
    name = target(driver.new_stream(index=1))
    driver.thread.contexts.append(driver.contexts[1])
    assert bridge.to(numpy.ones(2), name).device == "cuda:1"
    driver.thread.contexts.pop()


def test_moves_obey_copy(driver, target):
    tensor = bridge.zeros(4, "uint8", device="cuda")
    for source, name in [(tensor, "numpy"), (numpy.ones(2), target(None))]:
        route = bridge.explain(source, name)
        assert route.action == "copy" and "cuda:0" in route.reason
        with pytest.raises(bridge.CopyRequiredError, match="cuda:0"):
            bridge.to(source, name, copy=False)


@pytest.mark.parametrize(
    ("step", "offset", "expected"), [(1, 0, [1, 2, 3]), (2, 0, [1, 3, 5]), (-1, 2, [5, 4, 3])]
)
def test_packed_elements_go_through_the_host(driver, step, offset, expected):
    raw = on_device(driver, numpy.array([0x21, 0x43, 0x65], "u1"))
    packed = bridge.wrap(raw.data_ptr, (1, 4, 1), 3, strides=[step], offset=offset, nbytes=3, device="cuda")
    assert values(packed).tolist() == values(packed.copy()).tolist() == expected
