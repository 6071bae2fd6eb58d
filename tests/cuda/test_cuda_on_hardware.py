"""Real races between CuPy, PyTorch and JAX. Each first shows that the unprotected hand-over loses."""

import itertools
import os
from contextlib import nullcontext
from types import SimpleNamespace

import cupy
import jax
import ml_dtypes
import numpy
import pytest
import torch
from scene import soon
from support.process import ROOT, output_of
from support.samples import samples_in

import bridge

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

SIZE = 1 << 18
CYCLES = 500_000_000  # About a third of a second.
# A fresh value each time, so that what an earlier run left in a block never passes for the right one.
VALUES = map(float, itertools.count(1))


class Torch:
    name, from_dlpack = "torch", staticmethod(torch.from_dlpack)

    def __init__(self, default=False):
        self.stream = torch.cuda.default_stream() if default else torch.cuda.Stream()

    def current(self):
        return torch.cuda.stream(self.stream)

    def full(self, value):
        return torch.full((SIZE,), value, device="cuda")

    def copy(self, x):
        return x.clone()

    def slow_copy(self, x):
        torch.cuda._sleep(CYCLES)
        return x.clone()

    def values(self, x):
        return set(x.cpu().tolist())


class Cupy:
    name, from_dlpack = "cupy", staticmethod(cupy.from_dlpack)

    def __init__(self, **kind):
        self.stream = cupy.cuda.Stream(**kind)
        self.spin = cupy.RawKernel(
            'extern "C" __global__ void spin(long long cycles) {'
            "  for (long long start = clock64(); clock64() - start < cycles;); }",
            "spin",
        )

    def current(self):
        return self.stream

    def full(self, value):
        return cupy.full(SIZE, value, "f4")

    def copy(self, x):
        return x + 0

    def slow_copy(self, x):
        self.spin((1,), (1,), (numpy.int64(CYCLES),))
        return x + 0

    def values(self, x):
        return set(x.get().tolist())


class Jax:
    name, from_dlpack = "jax", staticmethod(jax.dlpack.from_dlpack)
    current = nullcontext

    def __init__(self):
        self.ballast = jax.numpy.full((8192, 8192), 1 / 8192)

    @staticmethod
    @jax.jit
    def after_ballast(ballast, x):
        for _ in range(12):
            ballast = jax.numpy.matmul(ballast, ballast, precision="highest")
        return jax.numpy.where(ballast.sum() > 0, x, -1)

    def full(self, value):
        return jax.numpy.full(SIZE, value, "float32")

    def copy(self, x):
        return x + 0

    def slow_copy(self, x):
        return self.after_ballast(self.ballast, x)

    def values(self, x):
        return set(numpy.asarray(x).tolist())


SIDES = {
    "torch": Torch,
    "torch legacy": lambda: Torch(default=True),
    "cupy": lambda: Cupy(non_blocking=True),
    "cupy per-thread": lambda: Cupy(ptds=True),
    "jax": Jax,
}
# The legacy and per-thread streams wait for each other, so that pair has no race to lose.
PAIRS = [
    pair
    for pair in itertools.permutations(SIDES, 2)
    if pair[0].split()[0] != pair[1].split()[0] and set(pair) != {"torch legacy", "cupy per-thread"}
]


def protected(x, consumer):
    return bridge.to(x, consumer.name, copy=False)


def through_dlpack(x, consumer):
    return consumer.from_dlpack(bridge.view(x))


def unprotected(x, consumer):
    """The address alone: nothing waits, and nothing is held."""
    alias = bridge.wrap(bridge.view(x).data_ptr, "float32", SIZE, nbytes=4 * SIZE, device="cuda")
    return consumer.from_dlpack(
        SimpleNamespace(
            __dlpack__=lambda **_: alias.__dlpack__(stream=-1), __dlpack_device__=alias.__dlpack_device__
        )
    )


def read_behind_a_slow_write(producer, consumer, hand_over):
    value = next(VALUES)
    with producer.current(), consumer.current():
        x = producer.slow_copy(producer.full(value))
        seen = consumer.copy(hand_over(x, consumer))
        torch.cuda.synchronize()
        return consumer.values(seen) == {value}


def slow_read_before_reuse(producer, consumer, hand_over):
    value = next(VALUES)
    with producer.current(), consumer.current():
        x = producer.full(value)
        torch.cuda.synchronize()
        seen = consumer.slow_copy(hand_over(x, consumer))
        del x
        _successors = [producer.full(-1.0) for _ in range(16)]
        torch.cuda.synchronize()
        return consumer.values(seen) == {value}


# Even reading a JAX array's address orders the legacy stream, and the per-thread one with it.
NO_RACE = [("jax", consumer, read_behind_a_slow_write) for consumer in ("torch legacy", "cupy per-thread")]
RACES = [(*pair, race) for pair in PAIRS for race in (read_behind_a_slow_write, slow_read_before_reuse)]


@pytest.mark.parametrize("hand_over", [protected, through_dlpack])
@pytest.mark.parametrize(("producer", "consumer", "race"), [race for race in RACES if race not in NO_RACE])
def test_race(producer, consumer, race, hand_over):
    sides = SIDES[producer](), SIDES[consumer]()
    # Compiling, loading a kernel and growing a pool all wait for the device, which would hide the race.
    for warming in (unprotected, hand_over):
        race(*sides, warming)
    assert not race(*sides, unprotected)
    assert race(*sides, hand_over)


@pytest.mark.parametrize("consumer", ["cupy", "jax"])
def test_neither_hand_over_nor_release_blocks_the_host(consumer):
    producer, consumer = Torch(), SIDES[consumer]()
    with producer.current(), consumer.current():
        x = producer.full(1.0)
        protected(x, consumer)
        torch.cuda.synchronize()
        before = bridge.live_count()
        torch.cuda._sleep(CYCLES)
        protected(x, consumer)
        assert not producer.stream.query()
    assert soon(lambda: bridge.live_count() <= before)


def test_a_million_hand_overs_do_not_grow():
    x, before, peak = torch.ones(4, device="cuda"), bridge.live_count(), 0
    with cupy.cuda.Stream(non_blocking=True):
        for turn in range(1_000_000):
            if turn % 100_000 == 0:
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


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
def test_the_gather_kernel(dtype):
    host = (numpy.arange(300 * 70 * 16) % 251).astype(dtype).reshape(300, 70, 16)
    array = bridge.to(host, "cupy")
    for cut in (lambda x: x[::-1], lambda x: x[3:, ::-2, 1::3], lambda x: x.T[::-1]):
        assert numpy.array_equal(bridge.to(cut(array), "torch").cpu().numpy(), cut(host))


@pytest.mark.parametrize("device", ["cuda", "cuda_host", "cuda_managed"])
def test_zeros(device):
    tensor = bridge.zeros(SIZE, "int32", device=device)
    assert tensor.data_ptr % 64 == 0
    assert not bridge.to(tensor, "numpy").any()
    assert bridge.explain(tensor, "numpy").zero_copy == (device != "cuda")


def test_managed_memory_reaches_numpy_after_its_work():
    side = Cupy(non_blocking=True)
    with side.current(), cupy.cuda.using_allocator(cupy.cuda.MemoryPool(cupy.cuda.malloc_managed).malloc):
        array = side.slow_copy(side.full(5.0))
        host = bridge.to(array, "numpy", copy=False)
    assert (host.ctypes.data, set(host.tolist())) == (array.data.ptr, {5})


def test_a_pinned_torch_tensor_reaches_numpy_after_its_copy():
    side, pinned = Torch(), torch.zeros(SIZE, pin_memory=True)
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
