"""Real races between CuPy, PyTorch and JAX. A race counts only if the unprotected hand-over loses it."""

import functools
import itertools
import json
import threading
from ctypes import byref, c_void_p
from types import SimpleNamespace

import cupy
import jax
import ml_dtypes
import numpy
import pytest
import torch
from scene import on_another_thread, soon
from support.dlpack import Description
from support.exchange import table
from support.process import ROOT, output_of, run_python
from support.samples import samples_in

import bridge
from bridge._cli import races
from bridge._cli.races import CYCLES, SIZE, Cupy, Jax, Torch, outcome_of, protected
from bridge._cuda import backlog
from bridge._frameworks.jax.streams import compute_stream

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]

FROM_DLPACK = {"torch": torch.from_dlpack, "cupy": cupy.from_dlpack, "jax": jax.dlpack.from_dlpack}
donating_step = jax.jit(lambda x: x + 1, donate_argnums=0)


def on(make_stream, side):
    side.stream = make_stream()
    return side


SIDES = {
    "torch": Torch,
    "torch legacy": lambda: on(torch.cuda.default_stream, Torch()),
    "cupy": Cupy,
    "cupy per-thread": lambda: on(functools.partial(cupy.cuda.Stream, ptds=True), Cupy()),
    "jax": Jax,
}
# The legacy and per-thread streams wait for each other, so that pair has no race to lose.
PAIRS = [
    pair
    for pair in itertools.permutations(SIDES, 2)
    if pair[0].split()[0] != pair[1].split()[0] and set(pair) != {"torch legacy", "cupy per-thread"}
]
each_race = pytest.mark.parametrize("race", [races.read_behind_a_slow_write, races.slow_read_before_reuse])


def through_dlpack(x, consumer):
    return FROM_DLPACK[consumer.name](bridge.view(x))


def warmed(side):
    """With its kernels loaded and its pool grown, either of which would wait for the device."""
    with side.current():
        side.to_host(side.copy(side.slow_copy(side.full(0.0))))
    torch.cuda.synchronize()
    return side


@each_race
@pytest.mark.parametrize("hand_over", [protected, through_dlpack])
@pytest.mark.parametrize(("producer", "consumer"), PAIRS)
def test_race(producer, consumer, race, hand_over):
    assert outcome_of(race, SIDES[producer], SIDES[consumer], hand_over) == "ok"


@each_race
@pytest.mark.parametrize("producer", ["torch", "jax"])
def test_race_on_a_stream_that_is_not_recognised(producer, race):
    def as_bare_handle(x, consumer):
        with cupy.cuda.Stream.null:
            return cupy.from_dlpack(bridge.view(x).__dlpack__(stream=consumer.stream.ptr))

    assert outcome_of(race, SIDES[producer], Cupy, as_bare_handle) == "ok"


def test_race_to_a_per_thread_stream_released_elsewhere():
    producer, consumer = warmed(Torch()), warmed(SIDES["cupy per-thread"]())
    with producer.current(), consumer.current():
        held = [protected(producer.full(5.0), consumer)]
        seen = consumer.slow_copy(held[0])
        on_another_thread(held.clear)
        _successors = [producer.full(-1.0) for _ in range(16)]
        assert consumer.holds(seen, 5.0)


@each_race
def test_race_through_the_borrowed_export(race):
    """The Tensor has gone before the producer reuses its memory, and the kernel is still queued then."""

    def borrowing(x, consumer):
        tensor, description, stream = bridge.view(x), Description(), c_void_p()
        with torch.cuda.stream(torch.cuda.default_stream()):
            table.borrow(tensor, byref(description))
            table.work_stream(2, 0, byref(stream))
        assert stream.value == consumer.stream.ptr
        memory = cupy.cuda.UnownedMemory(description.data, tensor.nbytes, tensor)
        return cupy.ndarray(tensor.shape, "float32", cupy.cuda.MemoryPointer(memory, 0))

    assert outcome_of(race, Torch, Cupy, borrowing) == "ok"


@pytest.mark.parametrize("consumer", ["cupy", "jax"])
def test_neither_hand_over_nor_release_blocks_the_host(consumer):
    producer, consumer = Torch(), SIDES[consumer]()
    with producer.current(), consumer.current():
        x = producer.full(1.0)
        protected(x, consumer)
        torch.cuda.synchronize()
        backlog.drain()
        before = bridge.live_count()
        torch.cuda._sleep(5 * CYCLES)
        protected(x, consumer)
        assert not producer.stream.query()
    assert soon(lambda: bridge.live_count() <= before)


def test_one_large_tensor_handed_over_often_does_not_block_the_host():
    producer, consumer = Torch(), Cupy()
    with producer.current(), consumer.current():
        x = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        protected(x, consumer)
        torch.cuda._sleep(5 * CYCLES)
        for _ in range(20):
            protected(x, consumer)
        assert not producer.stream.query()


def test_jax_tells_its_compute_stream():
    side = warmed(Jax())
    result = side.slow_copy(side.full(1.0))
    stream = torch.cuda.ExternalStream(compute_stream(jax.devices()[0]))
    assert not stream.query()
    result.block_until_ready()
    assert soon(stream.query)


def test_jax_donation_writes_to_shared_memory_but_not_to_read_only_memory():
    x = torch.zeros(SIZE, device="cuda")
    read_only = bridge.wrap(x.data_ptr(), "float32", SIZE, nbytes=4 * SIZE, device="cuda", readonly=True)
    assert bridge.explain(read_only, "jax").action == "copy"
    donating_step(bridge.to(read_only, "jax")).block_until_ready()
    assert not x.any()
    donating_step(bridge.to(x, "jax")).block_until_ready()
    assert x.all()


@pytest.mark.parametrize("consumer", ["torch", "torch legacy", "cupy"])
def test_jax_donates_straight_after_the_last_view(consumer):
    consumer, params = warmed(SIDES[consumer]()), donating_step(jax.numpy.zeros(SIZE))
    with consumer.current():
        for value in (1.0, 2.0, 3.0):
            address = params.unsafe_buffer_pointer()
            seen = consumer.slow_copy(protected(params, consumer))
            params = donating_step(params)
            assert consumer.holds(seen, value)
            assert params.unsafe_buffer_pointer() == address


def test_a_consumer_of_jax_waits_for_nothing_else():
    producer = warmed(Jax())

    def overtakes():
        consumer = warmed(Torch())
        torch.cuda._sleep(10 * CYCLES)
        with consumer.current():
            assert consumer.holds(protected(producer.slow_copy(producer.full(3.0)), consumer), 3.0)
        return not torch.cuda.default_stream().query()

    assert any(overtakes() for _ in range(races.ATTEMPTS))


def test_minus_one_on_the_way_into_jax():
    def overtakes():
        producer = warmed(Torch())
        with producer.current():
            x = producer.slow_copy(producer.full(1.0))
            torch.cuda._sleep(5 * CYCLES)
            bridge.to(x, "jax", stream=-1).block_until_ready()
            return not producer.stream.query()

    assert any(overtakes() for _ in range(races.ATTEMPTS))


def batches(consumer, count):
    x, stream = torch.ones(SIZE, device="cuda"), cupy.cuda.Stream(non_blocking=True)
    held = [bridge.to(x, "jax") if consumer == "jax" else bridge.view(x, stream=stream) for _ in range(count)]
    torch.cuda.synchronize()
    return held


# The global mode also forbids calls that XLA makes on its own threads.
@pytest.mark.parametrize(("consumer", "mode"), [("jax", "thread_local"), ("stream", "global")])
def test_releases_on_another_thread_leave_a_capture_alone(consumer, mode):
    held, x, graph = batches(consumer, 10), torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    x += 0
    with torch.cuda.graph(graph, capture_error_mode=mode):
        x += 1
        on_another_thread(lambda: (held.clear(), backlog.drain()))
        x += 1
    graph.replay()
    assert x.tolist() == [2] * 4


@pytest.mark.parametrize("consumer", ["jax", "stream"])
def test_a_prefetch_thread_leaves_the_captures_of_xla_alone(consumer):
    @jax.jit
    def step(weights, x):
        for _ in range(12):
            x = jax.numpy.tanh(x @ weights)
        return x

    weights, held, stop = jax.numpy.ones((512, 512)), batches(consumer, 1000), threading.Event()
    results = [step(weights, weights).block_until_ready()]

    def drop_batches():
        while held and not stop.wait(0.0005):
            held.pop()

    prefetcher = threading.Thread(target=drop_batches)
    prefetcher.start()
    try:
        # Each result is at a new address, so XLA captures again.
        while held and len(results) < 1000:
            results.append(step(weights, results[-1]).block_until_ready())
    finally:
        stop.set()
        prefetcher.join()
    assert len(results) > 10
    assert numpy.allclose(results[-1], 1)


def test_the_exchange_api_during_capture():
    tensor, graph = bridge.zeros(4, "float32", device="cuda"), torch.cuda.CUDAGraph()
    x, stream = torch.zeros(4, device="cuda"), c_void_p()
    x += 0
    with torch.cuda.graph(graph):
        table.borrow(tensor, byref(Description()))
        table.work_stream(2, 0, byref(stream))
        assert stream.value == torch.cuda.current_stream().cuda_stream
        x += 1
    graph.replay()
    assert x.tolist() == [1] * 4


def test_cuda_core_views_pinned_memory():
    view = pytest.importorskip("cuda.core.utils").StridedMemoryView
    pinned, stream = bridge.zeros(4, "uint8", device="cuda_host"), torch.cuda.Stream()
    assert view.from_dlpack(pinned, stream.cuda_stream).ptr == pinned.data_ptr


def test_doctor():
    report = json.loads(run_python("-m", "bridge", "doctor", "--json").stdout)["cuda"]
    found = {(pair["source"], pair["target"]): (pair["waits"], pair["holds"]) for pair in report["pairs"]}
    assert {found[pair] for pair in itertools.permutations(FROM_DLPACK, 2)} == {("ok", "ok")}


def test_many_hand_overs_do_not_grow():
    x, before, peak = torch.ones(4, device="cuda"), bridge.live_count(), 0
    with cupy.cuda.Stream(non_blocking=True):
        for turn in range(100_000):
            if turn % 20_000 == 0:
                torch.cuda._sleep(CYCLES)
            bridge.to(x, "cupy")
            peak = max(peak, bridge.live_count() - before)
    assert peak < 10_000  # 4,096 may wait, and the reaper may be letting go of as many.
    assert soon(lambda: bridge.live_count() <= before)


def test_graph_capture():
    x, graph, stream = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    warm = bridge.to(x, "cupy")
    warm += 1
    with torch.cuda.graph(graph, stream=stream):
        with pytest.raises(bridge.DeviceError, match="graph capture"):
            bridge.to(x, "cupy")
        with cupy.cuda.Stream.from_external(stream):
            array = bridge.to(x, "cupy")
            array += 1
    graph.replay()
    graph.replay()
    assert x.tolist() == [3] * 4


@pytest.mark.parametrize(
    ("name", "targets"),
    [("bfloat16", ["torch", "cupy", "jax"]), ("float8_e4m3fn", ["torch", "jax"]), ("bool", ["cupy", "jax"])],
)
def test_dtypes_are_shared(name, targets):
    host = numpy.arange(4).astype(getattr(ml_dtypes, name, name))
    x = first = bridge.from_dlpack(bridge.view(host), device="cuda")
    for target in targets:
        x = bridge.to(x, target, copy=False)
        assert bridge.view(x).data_ptr == first.data_ptr
    assert bridge.to(x, "numpy").tobytes() == host.tobytes()


def test_a_release_in_a_host_function():
    producer, consumer, before = warmed(Torch()), warmed(Cupy()), bridge.live_count()
    with producer.current(), consumer.current():
        held = [protected(producer.full(5.0), consumer)]
        seen = consumer.slow_copy(held[0])
        consumer.stream.launch_host_func(list.clear, held)
        assert consumer.holds(seen, 5.0)
    assert soon(lambda: not held and bridge.live_count() <= before)


@pytest.mark.parametrize("device", ["cuda", "cuda_host", "cuda_managed"])
def test_zeros(device):
    tensor = bridge.zeros(SIZE, "int32", device=device)
    assert tensor.data_ptr % 64 == 0
    assert not bridge.to(tensor, "numpy").any()
    assert bridge.explain(tensor, "numpy").zero_copy == (device != "cuda")


def test_managed_memory_reaches_numpy_after_its_work():
    side = Cupy()
    with side.current(), cupy.cuda.using_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc):
        array = side.slow_copy(side.full(5.0))
        host = bridge.to(array, "numpy", copy=False)
    assert (host.ctypes.data, set(host.tolist())) == (array.data.ptr, {5})


def test_a_pinned_torch_tensor_reaches_numpy_after_its_copy():
    side, pinned = warmed(Torch()), torch.zeros(SIZE, pin_memory=True)
    with side.current():
        x = side.full(5.0)
        torch.cuda._sleep(CYCLES)
        pinned.copy_(x, non_blocking=True)
        assert not pinned.numpy().any()
        host = bridge.to(pinned, "numpy", copy=False)
    assert (host.ctypes.data, set(host.tolist())) == (pinned.data_ptr(), {5})


def test_a_hand_over_starts_pytorchs_cuda():
    code = """
    import bridge, cupy, torch
    print(bridge.to(cupy.arange(3), "torch").is_cuda, torch.cuda.is_initialized())
    """
    assert output_of(code) == "True True"


def test_the_cuda_array_interface_both_ways():
    array = cupy.arange(6).reshape(2, 3).T
    tensor = bridge.view(SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__))
    back = cupy.asarray(SimpleNamespace(__cuda_array_interface__=tensor.__cuda_array_interface__))
    assert (tensor.device, back.data.ptr, back.tolist()) == ("cuda:0", array.data.ptr, array.tolist())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_second_device():
    array = bridge.to(torch.arange(4, device="cuda:1"), "cupy", copy=False)
    assert (array.device.id, torch.cuda.current_device()) == (1, 0)
    assert bridge.to(array, "torch", device="cuda:0").tolist() == [0, 1, 2, 3]


def test_the_sample_in_the_docs():
    (sample,) = samples_in(ROOT / "docs/cuda.md", "python gpu")
    assert output_of(sample + "cupy.cuda.Device().synchronize(); print(cupy.isfinite(total))") == "True"
