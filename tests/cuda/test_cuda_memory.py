"""Allocating, moving and copying."""

import itertools
import math
import random

import ml_dtypes
import numpy
import pytest
from scene import WRITTEN, Producer, on_device, read_now, soon

import bridge
from bridge._cuda import gather

PLACES = ["cpu", "cuda:0", "cuda:1", "cuda_host", "cuda_managed:0", "cuda_managed:1"]


def values(tensor):
    return bridge.to(tensor, "numpy")


def numbered(shape, dtype):
    raw = random.Random(0).randbytes(math.prod(shape) * numpy.dtype(dtype).itemsize)
    return numpy.frombuffer(raw, dtype).reshape(shape).copy()


@pytest.mark.parametrize("device", PLACES[1:])
def test_zeros(driver, device):
    tensor = bridge.zeros((2, 3), "float32", device=device)
    (block,) = driver.blocks.values()
    assert tensor.device == device == bridge.Device(block.kind, block.index)
    assert (tensor.data_ptr, len(block.bytes), driver.host_waits()) == (block.address, 24, 0)
    assert values(tensor).tolist() == [[0] * 3] * 2
    del tensor
    assert soon(lambda: not driver.blocks)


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


def random_view(seed, dtype):
    choose = random.Random(seed)
    array = numbered([choose.choice([1, 2, 3, 4, 8]) for _ in range(choose.randint(1, 3))], dtype)
    cuts = [slice(choose.randrange(n) // 2 or None, None, choose.choice([1, 1, -1, 2])) for n in array.shape]
    view = array[tuple(cuts)].transpose(choose.sample(range(array.ndim), array.ndim))
    return numpy.broadcast_to(view, (2, *view.shape)) if seed % 4 == 0 else view


@pytest.mark.parametrize("dtype", ["u1", ml_dtypes.bfloat16, "f4", "i8", "c16"])
def test_strided_copies_match_numpy(driver, dtype):
    for seed in range(25):
        view = random_view(seed, dtype)
        assert values(on_device(driver, view, seed % 2).copy()).tobytes() == view.tobytes()
    assert driver.calls["LaunchKernel"] > 10
    assert driver.calls["ModuleLoadData"] == 2


def test_a_strided_tensor_is_copied_on_the_device(driver, target):
    array = numbered((3, 4), "i4")[:, ::-1]
    copied = bridge.to(on_device(driver, array), target(driver.new_stream()))
    assert (driver.calls["LaunchKernel"], driver.calls["MemcpyAsync"], driver.host_waits()) == (1, 0, 0)
    assert values(copied).tolist() == array.tolist()


def test_a_grid_smaller_than_the_tensor(driver, monkeypatch):
    monkeypatch.setattr(gather, "MOST_BLOCKS", 3)
    monkeypatch.setattr(gather, "THREADS_PER_BLOCK", 4)
    array = numbered((7, 9), "u2").T
    assert values(on_device(driver, array)).tolist() == array.tolist()


def test_elements_at_an_odd_address(driver):
    raw = on_device(driver, numbered((33,), "u1"))
    tensor = bridge.wrap(raw.data_ptr, "int64", 2, strides=[-2], offset=17, nbytes=33, device="cuda")
    assert values(tensor).tolist() == numbered((33,), "u1")[1:].view("i8")[2::-2].tolist()


def test_the_most_axes_fit_the_kernels_parameter():
    tensor = bridge.wrap(8192, "uint8", (2,) * 59, strides=(1,) * 59, nbytes=60, device="cuda")
    job, blocks, _ = gather.plan_gather(tensor, tensor)
    assert (len(job), blocks) == (gather.JOB_BYTES, gather.MOST_BLOCKS)
    assert f"job[{gather.JOB_BYTES}]".encode() in gather.kernel_source()


@pytest.mark.parametrize(
    ("step", "offset", "expected"), [(1, 0, [1, 2, 3]), (2, 0, [1, 3, 5]), (-1, 2, [5, 4, 3])]
)
def test_packed_elements_go_through_the_host(driver, step, offset, expected):
    raw = on_device(driver, numpy.array([0x21, 0x43, 0x65], "u1"))
    packed = bridge.wrap(raw.data_ptr, (1, 4, 1), 3, strides=[step], offset=offset, nbytes=3, device="cuda")
    assert values(packed).tolist() == values(packed.copy()).tolist() == expected
