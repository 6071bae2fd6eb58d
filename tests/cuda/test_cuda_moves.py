"""Moves between the host and a device, through rings of pinned memory."""

import itertools
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy
import pytest
from device_cases import LAYOUT_TYPES, cast, random_views
from scene import Framework, numbered, on_device, queue_read, soon, values

import bridge
from bridge import _frameworks
from bridge._cuda import handover, ring
from bridge.core.batch import plan_copy, run_copies
from bridge.core.pending import file_range

SLOT = 1024
NAMES = (f"pooled{number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def small_slots(monkeypatch):
    monkeypatch.setattr(ring, "SLOT_BYTES", SLOT)


@pytest.fixture
def pooled(driver, monkeypatch):
    """A framework whose pool gives out blocks that a kernel on its stream has yet to read."""
    pool = SimpleNamespace(stream=driver.new_stream(), name=next(NAMES), earlier_reads=[])

    def allocate(shape, element, index):
        nbytes = max(4, numpy.prod(shape) * element.bits // 8)
        address = driver.allocate(nbytes, index=index)
        driver.memory(address, nbytes)[:] = 3
        pool.earlier_reads.append(queue_read(driver, pool.stream, address))
        tensor = bridge.wrap(address, element, shape, nbytes=nbytes, device=f"cuda:{index}")
        handover.from_pool_of(tensor, pool.stream.handle, pool.stream)
        return tensor, tensor

    monkeypatch.setitem(_frameworks._registered, pool.name, Framework(pool.stream, allocate=allocate).target)
    return pool


def bytes_on(driver, stream, tensor):
    """As the next kernel on that stream sees them."""
    with driver.lock:
        stream.finish()
        return driver.memory(tensor.data_ptr, tensor.nbytes).tobytes()


@pytest.mark.parametrize(("source", "wanted"), LAYOUT_TYPES)
def test_random_layouts_up_and_down(driver, target, source, wanted):
    name = target(stream := driver.new_stream())
    for view in random_views(source, 12, 2000):
        expected = cast(view, wanted).tobytes()
        assert bytes_on(driver, stream, bridge.to(view, name, dtype=wanted)) == expected
        assert bridge.to(on_device(driver, view), "numpy", dtype=wanted).tobytes() == expected
    assert 0 < driver.bytes_of("cuda_host") <= SLOT * ring.SLOTS_IN_RING


@pytest.mark.parametrize("cut", [lambda x: x, lambda x: x.T])
def test_packed_values_up_and_down(driver, cut):
    array = cut(numpy.random.default_rng(0).integers(-8, 8, (101, 67)).astype(ml_dtypes.int4))
    packed = bridge.to(array, bridge.Tensor, device="cuda", dtype=(0, 4, 1))
    assert (packed.nbytes, values(packed).tobytes()) == ((array.size + 1) // 2, array.tobytes())
    wide = on_device(driver, cut(cut(array).astype("i2", order="C")))
    assert values(bridge.to(wide, bridge.Tensor, device="cpu", dtype=(0, 4, 1))).tobytes() == array.tobytes()


def test_the_host_fills_one_slot_while_others_cross(driver, target):
    bridge.to(numpy.ones(SLOT * ring.SLOTS_IN_RING, "u1"), target(driver.new_stream()))
    assert (driver.calls["MemcpyAsync"], driver.host_waits()) == (ring.SLOTS_IN_RING, 0)


def test_small_tensors_cross_together(driver, target, monkeypatch):
    monkeypatch.setattr(ring, "SLOT_BYTES", 1 << 20)
    arrays = {size: numbered((size,), "c16") for size in range(1, 91)}
    moved = bridge.to(arrays, target(driver.new_stream()))
    assert (driver.launches.total(), driver.calls["MemcpyAsync"], driver.host_waits()) == (1, 0, 0)
    back = values(moved)
    assert (driver.launches.total(), driver.calls["MemcpyAsync"], driver.host_waits()) == (2, 0, 2)
    assert all(back[size].tobytes() == array.tobytes() for size, array in arrays.items())


def test_an_upload_waits_for_no_kernel_and_overwrites_nothing_that_one_reads(driver, pooled):
    arrays = [numbered((size,), "u1") for size in (20 * SLOT + 5, 4, 70)]
    expected = [array.tobytes() for array in arrays]
    moved = bridge.to(arrays, pooled.name)
    for array in arrays:
        array[:] = 0
    assert pooled.earlier_reads == [[]] * 3
    assert [bytes_on(driver, pooled.stream, tensor) for tensor in moved] == expected
    assert pooled.earlier_reads == [[3] * 4] * 3


def test_an_upload_goes_straight_to_memory_that_is_no_longer_in_use(driver, pooled, monkeypatch):
    query = driver.EventQuery
    monkeypatch.setattr(driver, "EventQuery", lambda event: driver.finish() or query(event))
    array = numbered((5 * SLOT,), "u1")
    assert bytes_on(driver, pooled.stream, bridge.to(array, pooled.name)) == array.tobytes()
    assert driver.calls["MemAllocFromPoolAsync"] == 0


def test_an_upload_to_a_full_device_waits_for_the_kernels(driver, pooled):
    driver.capacity["cuda"] = 0
    array = numbered((9 * SLOT,), "u1")
    assert bytes_on(driver, pooled.stream, bridge.to(array, pooled.name)) == array.tobytes()
    assert pooled.earlier_reads == [[3] * 4]


def test_a_download_needs_no_room_on_the_device(driver):
    array = numbered((70, 90), "i2").T
    driver.capacity["cuda"] = 0
    assert values(on_device(driver, array)).tobytes() == array.tobytes()


def test_a_pools_memory_is_written_behind_its_stream_when_another_is_named(driver, pooled):
    array, named = numbered((8,), "u1"), driver.new_stream()
    for source in (array, on_device(driver, array)):
        assert (
            bytes_on(driver, named, bridge.to(source, pooled.name, stream=named, copy=True))
            == array.tobytes()
        )
    driver.finish()
    assert pooled.earlier_reads == [[3] * 4] * 2


@pytest.mark.parametrize("is_intact", [True, False])
def test_a_file_is_read_into_the_ring(driver, tmp_path, is_intact):
    array = numbered((5 * SLOT,), "i2")
    (tmp_path / "values").write_bytes(b"odd" + array.tobytes())
    with (tmp_path / "values").open("rb") as opened:
        file = SimpleNamespace(fileno=opened.fileno, name="values", check_unchanged=lambda: None)
        checksum = zlib.crc32, zlib.crc32(array) + (not is_intact)
        copy = plan_copy(file_range(file, 3, "int16", array.shape, checksum=checksum), "float32", "cuda")
        if is_intact:
            run_copies([copy])
            assert values(copy.destination).tolist() == array.tolist()
        else:
            with pytest.raises(bridge.FormatError, match="checksum"):
                run_copies([copy])
    assert copy.failed != is_intact


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_weights_are_saved_from_the_device_and_loaded_onto_it(driver, pooled, tmp_path, suffix):
    arrays = {"w": numpy.linspace(-9, 9, 7000, dtype="f4").reshape(70, 100).T, "b": numpy.arange(5)}
    bridge.save(path := tmp_path / f"model.{suffix}", {k: on_device(driver, x) for k, x in arrays.items()})
    loaded = bridge.load(path, device="cuda:1")
    assert {str(tensor.device) for tensor in loaded.values()} == {"cuda:1"}
    assert all(numpy.array_equal(values(loaded[name]), array) for name, array in arrays.items())
    with bridge.open(path) as weights:
        rows = bridge.to(weights["w"][10:90], pooled.name, dtype="bfloat16")
    assert bytes_on(driver, pooled.stream, rows) == cast(arrays["w"][10:90], ml_dtypes.bfloat16).tobytes()


@pytest.mark.parametrize(("source", "destination"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda:1")])
def test_an_error_halfway_names_its_copy_and_leaves_the_ring_usable(driver, source, destination):
    good, bad = numpy.arange(3 * SLOT), numpy.append(numpy.arange(3 * SLOT), 2**40)
    tensors = [bridge.to(array, bridge.Tensor, device=source) for array in (good, bad, good)]
    copies = [plan_copy(tensor, "int32", destination) for tensor in tensors]
    with pytest.raises(bridge.DTypeError, match=str(2**40)):
        run_copies(copies)
    assert [copy.failed for copy in copies] == [False, True, False]
    del copies
    assert values(bridge.to(tensors[0], bridge.Tensor, device=destination)).tolist() == good.tolist()


@pytest.mark.parametrize(
    ("kind", "room", "message"),
    [
        ("cuda", 10 * SLOT, "on cuda:0"),
        ("cuda_host", 0, "of pinned memory"),
        ("cuda_host", 2 * SLOT, "of pinned memory"),
    ],
)
def test_running_out_frees_what_was_made(driver, target, kind, room, message):
    arrays, name = [numbered((4 * SLOT,), "u1") for _ in range(3)], target(driver.new_stream())
    driver.capacity[kind], plenty = room, driver.capacity[kind]
    with pytest.raises(MemoryError, match=message):
        bridge.to(arrays, name)
    assert soon(lambda: driver.finish() or driver.bytes_of("cuda") == 0)
    driver.capacity[kind] = plenty
    assert [x.tobytes() for x in values(bridge.to(arrays, name))] == [
        numbered((4 * SLOT,), "u1").tobytes()
    ] * 3


def test_pinned_memory_is_capped_whatever_the_threads(driver):
    driver.capacity["cuda_host"] = SLOT * ring.SLOTS_IN_RING * ring.MOST_RINGS
    start = threading.Barrier(8)

    def there_and_back(seed):
        array = numpy.arange(seed, seed + 2 * SLOT)
        start.wait()
        return numpy.array_equal(values(bridge.from_dlpack(array, device=f"cuda:{seed % 2}")), array)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(there_and_back, range(8)))


def test_pinned_memory_is_freed_when_idle_but_not_before_it_has_crossed(driver, target, monkeypatch):
    monkeypatch.setattr(ring, "SECONDS_KEPT", 0.05)
    array, stream = numbered((3 * SLOT,), "u1"), driver.new_stream()
    moved = bridge.to(array, target(stream))
    assert soon(lambda: driver.bytes_of("cuda_host") == 0)
    assert bytes_on(driver, stream, moved) == array.tobytes()
