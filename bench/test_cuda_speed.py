"""Hand-overs, moves and copies of CUDA tensors beside the native calls.

A hand-over is timed with its ordering and its release, and a move or a copy until the device has finished it.
"""

import os
import statistics
from contextlib import ExitStack

import numpy
import pytest
import torch
from common_copies import CASES

import bridge

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

ROUNDS = 50
FEW_ROUNDS = 3
GIGABYTE = 10**9
WEIGHTS = [f"w{number}" for number in range(125)]  # Of 32 MB each.
ROUTES = [
    ("torch", "cupy", "cupy.from_dlpack(x)", 3),
    ("cupy", "torch", "torch.from_dlpack(x)", 3),
    ("torch", "jax", "jax.dlpack.from_dlpack(x)", 2),
    ("cupy", "jax", "jax.dlpack.from_dlpack(x)", 1),
    ("jax", "torch", "torch.from_dlpack(x)", 2),
    ("jax", "cupy", "cupy.from_dlpack(x)", 1),
]


@pytest.fixture(params=["default streams", "own streams"])
def scene(request):
    """The kind of streams that are current, and for each source the names that a statement may use."""
    import cupy
    import jax

    with ExitStack() as stack:
        if request.param == "own streams":
            stack.enter_context(torch.cuda.stream(torch.cuda.Stream()))
            stack.enter_context(cupy.cuda.Stream(non_blocking=True))
        shape = (256, 256)
        sources = {
            "torch": torch.ones(shape, device="cuda"),
            "cupy": cupy.ones(shape, "f4"),
            "jax": jax.numpy.ones(shape),
        }
        torch.cuda.synchronize()
        modules = {"bridge": bridge, "cupy": cupy, "jax": jax, "torch": torch}
        yield request.param, {name: {**modules, "x": x} for name, x in sources.items()}


@pytest.mark.parametrize(("source", "target", "peer", "aim"), ROUTES)
def test_hand_over(race, scene, source, target, peer, aim):
    streams, names = scene
    x = names[source]["x"]
    assert bridge.view(bridge.to(x, target, copy=False)).data_ptr == bridge.view(x).data_ptr
    race(
        f"CUDA {source} to {target}, {streams}",
        f"bridge.to(x, {target!r}, copy=False)",
        {peer: aim},
        names[source],
        ROUNDS,
    )


@pytest.mark.parametrize("source", ["torch", "cupy"])
def test_view(race, scene, source):
    StridedMemoryView = pytest.importorskip("cuda.core.utils").StridedMemoryView
    streams, names = scene
    x = names[source]["x"]
    assert bridge.view(x, stream=1).data_ptr == StridedMemoryView.from_dlpack(x, 1).ptr
    race(
        f"CUDA view of {source}, {streams}",
        "bridge.view(x, stream=1)",
        {"StridedMemoryView.from_dlpack(x, 1)": 1},
        {**names[source], "StridedMemoryView": StridedMemoryView},
        ROUNDS,
    )


@pytest.fixture
def names():
    """What a statement may use. `done(x)` waits for the device."""
    import cupy
    import jax

    def done(result):
        if isinstance(result, jax.Array):
            result.block_until_ready()
        torch.cuda.synchronize()
        return result

    yield {"bridge": bridge, "to": bridge.to, "cupy": cupy, "jax": jax, "torch": torch, "done": done}
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def raw(result):
    return bridge.to(result, "numpy").tobytes()


@pytest.fixture(scope="module")
def gigabyte():
    """Pageable memory, and a pinned copy of it."""
    x = numpy.arange(GIGABYTE // 4, dtype="i4")
    return {"x": x, "t": torch.from_numpy(x), "pinned": torch.from_numpy(x).pin_memory()}


@pytest.mark.parametrize(
    ("target", "peer"), [("torch", "t.to('cuda')"), ("cupy", "cupy.asarray(x)"), ("jax", "jax.device_put(x)")]
)
def test_upload(race, names, gigabyte, target, peer):
    names, ours = {**names, **gigabyte}, f"done(to(x, {target!r}, device='cuda'))"
    assert numpy.array_equal(bridge.to(eval(ours, names), "numpy"), names["x"])
    peers = {"done(pinned.to('cuda', non_blocking=True))": 1 / 1.3, f"done({peer})": 1}
    race(f"1 GB up to {target}", ours, peers, names, FEW_ROUNDS)


# JAX keeps what it has downloaded, so both sides are given a new array on the same memory each time.
@pytest.mark.parametrize(
    ("source", "given", "peer"),
    [
        ("torch", "d", "{}.to('cpu')"),
        ("cupy", "d", "cupy.asnumpy({})"),
        ("jax", "jax.dlpack.from_dlpack(on_device)", "jax.device_get({})"),
    ],
)
def test_download(race, names, gigabyte, source, given, peer):
    names, ours = {**names, **gigabyte, "on_device": gigabyte["pinned"].cuda()}, f"to({given}, 'numpy')"
    names["d"] = bridge.to(names["on_device"], source, copy=False)
    assert numpy.array_equal(eval(ours, names), names["x"])
    peers = {"done(pinned.copy_(on_device, non_blocking=True))": 1 / 1.5, peer.format(given): 1}
    race(f"1 GB down from {source}", ours, peers, names, FEW_ROUNDS)


@pytest.mark.parametrize(("way", "source", "destination"), [("up", "cpu", "cuda"), ("down", "cuda", "cpu")])
def test_many_small_tensors(race, names, way, source, destination):
    names["batch"] = {f"k{number}": torch.rand(4096, device=source) for number in range(1000)}
    ours = f"done(to(batch, 'torch', device={destination!r}))"
    peer = f"done({{k: v.to({destination!r}) for k, v in batch.items()}})"
    torch.testing.assert_close(eval(ours, names), eval(peer, names), rtol=0, atol=0)
    race(f"1,000 tensors of 16 KB {way}", ours, {peer: 5}, names, 10)


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "model.safetensors"
    layer = torch.rand(4000, 4000).bfloat16()
    bridge.save(path, {name: layer + number for number, name in enumerate(WEIGHTS)})
    yield str(path)
    path.unlink()


def with_safetensors(path):
    return pytest.importorskip("safetensors.torch").load_file(path, device="cuda:0")


def with_fastsafetensors(path):
    """Its tensors last only while the file is open, so this returns a copy of one."""
    with pytest.importorskip("fastsafetensors").fastsafe_open([path], device="cuda:0", nogds=True) as opened:
        loaded = {name: opened.get_tensor(name) for name in WEIGHTS}
        return {"w7": loaded["w7"].clone()}


@pytest.mark.parametrize(("peer", "aim"), [(with_safetensors, 3), (with_fastsafetensors, 1)])
def test_a_cached_file_onto_the_device(race, names, weights_file, peer, aim):
    def load(path):
        with bridge.open(path) as weights:
            return bridge.to(weights, "torch", device="cuda")

    assert torch.equal(load(weights_file)["w7"], peer(weights_file)["w7"])
    names.update({"load": load, peer.__name__: peer, "path": weights_file})
    race("4 GB of safetensors", "done(load(path))", {f"done({peer.__name__}(path))": aim}, names, FEW_ROUNDS)


@pytest.fixture(scope="module")
def costs(figure):
    found = []
    yield found
    if len(found) == len(CASES):
        figure("ten copies on CUDA: geometric mean cost", f"{statistics.geometric_mean(found):.2f}", "1.5")


@pytest.mark.parametrize("title", CASES)
def test_common_copy(race, names, costs, title):
    """Twenty are queued before each wait, which would otherwise take as long as a copy does."""
    shape, dtype, view, in_torch, _ = CASES[title]
    array = numpy.random.default_rng(0).integers(0, 256, shape, "uint8").astype(dtype)
    wanted = "float32" if "planar" in title else array.dtype.name
    names["t"] = bridge.to(array, "torch", device="cuda")
    names["v"] = eval(view, {"x": bridge.to(names["t"], "cupy", copy=False)})
    names["result"] = eval(in_torch, names)
    ours = f"to(v, 'torch', dtype='{wanted}', order='C', copy=True)"
    assert raw(eval(ours, names)) == raw(names["result"]) == eval(view, {"x": array}).astype(wanted).tobytes()
    ours, peer, dense = (f"done([{copy} for _ in range(20)])" for copy in (ours, in_torch, "result.clone()"))
    costs.append(1 / race(f"CUDA {title}", ours, {peer: 1, dense: None}, names, 10)[dense])
