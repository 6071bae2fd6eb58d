"""The real CuPy's arrays, on the stand-in's memory. Only its calls into the CUDA runtime are replaced."""

import contextlib
import math
import weakref

import cupy
import ml_dtypes
import numpy
import pytest
from scene import WRITTEN, Producer, on_device, queue_read, read_now, soon

import bridge
from bridge import _frameworks
from bridge._frameworks import cupy as adapter
from bridge.core.dtype_table import STANDARD

ITS_OWN = "the owner of what CuPy has allocated"


@pytest.fixture
def use(driver, monkeypatch):
    """use(stream) makes it CuPy's current one."""
    current = [cupy.cuda.Stream.null]
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda index: current[-1])

    def dlpack_device(array):
        block = driver.block_at(array.data.ptr)
        return 13 if block and block.kind == "cuda_managed" else 2, array.data.device_id

    monkeypatch.setattr(cupy.ndarray, "__dlpack_device__", dlpack_device)

    @contextlib.contextmanager
    def on(index):
        devices.append(index)
        yield
        devices.pop()

    def empty(shape, dtype):
        nbytes = math.prod(shape) * dtype.itemsize
        memory = cupy.cuda.UnownedMemory(
            driver.allocate(nbytes, index=devices[-1]), nbytes, ITS_OWN, devices[-1]
        )
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    devices = []
    monkeypatch.setattr(cupy.cuda, "Device", on)
    monkeypatch.setattr(cupy, "empty", empty)
    return lambda stream: current.append(cupy.cuda.Stream.from_external(stream))


def unowned_array(producer, index=0):
    memory = cupy.cuda.UnownedMemory(producer.address, 4, producer.tensor(), index)
    return cupy.ndarray((4,), "u1", cupy.cuda.MemoryPointer(memory, 0))


@pytest.fixture
def pooled_array(driver):
    """An array on a chunk of a pool that has gone, so that nothing is freed."""
    memory = cupy.cuda.Memory.__new__(cupy.cuda.Memory)
    memory.ptr = driver.allocate(4)
    pooled = cupy.cuda.memory.PooledMemory(cupy.cuda.memory._Chunk(memory, 0, 4, None), weakref.ref(set()))
    yield cupy.ndarray((4,), "u1", cupy.cuda.MemoryPointer(pooled, 0))
    memory.ptr = 0


@pytest.mark.parametrize("name", [*STANDARD, "bfloat16"])
def test_each_dtype_there_and_back(driver, use, name):
    host = numpy.zeros((3, 4), getattr(ml_dtypes, name, name))[::-1, ::2]
    tensor = on_device(driver, host, index=1)
    array = bridge.to(tensor, "cupy", copy=False)
    assert type(array) is cupy.ndarray
    assert (array.dtype, array.shape, array.strides) == (host.dtype, host.shape, host.strides)
    assert (array.data.ptr, array.data.device_id) == (tensor.data_ptr, 1)
    back = bridge.view(array)
    for field in ("dtype", "shape", "strides", "data_ptr", "device"):
        assert getattr(back, field) == getattr(tensor, field)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1,) * 64])
def test_unusual_shapes(use, shape):
    array = bridge.to(numpy.ones(shape, "f4"), cupy)
    assert bridge.to(array, "numpy").tolist() == numpy.ones(shape).tolist()


def test_a_copy_is_cupys_own_array_filled_on_its_stream(driver, use):
    use(stream := driver.new_stream(index=1))
    array = bridge.to(numpy.array(WRITTEN, "u1"), "cupy", device="cuda:1")
    assert (array.data.mem._owner, array.data.device_id, driver.host_waits()) == (ITS_OWN, 1, 0)
    assert read_now(driver, stream, array.data.ptr) == WRITTEN


def test_cupy_has_no_fp8(use):
    with pytest.raises(bridge.DTypeError, match="cupy has no dtype for float8_e5m2"):
        bridge.to(bridge.empty(2, "float8_e5m2", device="cuda"), "cupy")


def test_into_cupy_waits_and_holds(driver, use):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    use(consumer)
    array = bridge.to(producer.tensor(pooled=True), "cupy")[1:]
    seen = queue_read(driver, consumer, producer.address)
    del array
    assert (producer.returns, driver.host_waits()) == (0, 0)
    driver.finish()
    assert seen == WRITTEN
    assert soon(lambda: producer.returns == 1)


def test_out_of_cupy_waits_for_its_current_stream(driver, use, target):
    producer, consumer = Producer(driver, driver.new_stream()), driver.new_stream()
    use(producer.stream)
    held = bridge.to(unowned_array(producer), target(consumer))
    assert (held.data_ptr, producer.returns) == (producer.address, 0)
    assert read_now(driver, consumer, producer.address) == WRITTEN


def test_pooled_memory_on_the_same_stream_costs_no_driver_call(driver, use, target, pooled_array):
    driver.calls.clear()
    assert bridge.to(pooled_array, target(driver.contexts[0].legacy)).data_ptr == pooled_array.data.ptr
    assert driver.calls == {}


def test_memory_that_cupy_only_borrows_is_held_on_the_same_stream(driver, use, target):
    producer = Producer(driver, driver.contexts[0].legacy)
    bridge.to(unowned_array(producer), target(producer.stream))
    assert producer.returns == 0


def test_managed_memory_is_shared_with_numpy_and_cupy(driver, use):
    producer = Producer(driver, driver.new_stream(), "cuda_managed")
    array = bridge.to(producer.tensor(), "cupy", copy=False)
    host = bridge.to(array, "numpy", copy=False)
    assert (host.ctypes.data, host.tolist()) == (producer.address, WRITTEN)


def test_read_only_memory_is_copied(driver, use):
    tensor = bridge.wrap(driver.allocate(4), "uint8", 4, nbytes=4, device="cuda", readonly=True)
    assert bridge.to(tensor, "cupy").data.ptr != tensor.data_ptr
    assert bridge.to(tensor, "cupy", share_readonly=True).data.ptr == tensor.data_ptr


def test_its_own_array_comes_back_as_it_is(use, pooled_array):
    assert bridge.to(pooled_array, "cupy") is bridge.to(pooled_array, "cupy", device="cuda:0") is pooled_array
    assert bridge.to(pooled_array, "cupy", device="cuda:1").data.device_id == 1


@pytest.mark.parametrize("change", ["none", "class is gone", "blocks are managed", "private calls are off"])
def test_the_private_class_of_pooled_blocks_is_tried_first(
    driver, use, target, pooled_array, monkeypatch, change
):
    if change == "class is gone":
        monkeypatch.delattr(cupy.cuda.memory, "PooledMemory")
    elif change == "blocks are managed":
        driver.block_at(pooled_array.data.ptr).kind = "cuda_managed"
    monkeypatch.setattr(_frameworks, "use_private_calls", change != "private calls are off")
    source = adapter._source.__wrapped__()
    monkeypatch.setattr(adapter, "_source", lambda: source)
    # Readers are cached by type.
    array = type("Fresh", (cupy.ndarray,), {})((4,), "u1", pooled_array.data)
    assert bridge.view(array).device == ("cuda_managed:0" if change == "blocks are managed" else "cuda:0")
    bridge.to(array, target(driver.contexts[0].legacy))
    is_private = change == "none"
    assert ("private" in adapter.routes()["read"], driver.calls["EventRecord"] == 0) == (
        is_private,
        is_private,
    )
