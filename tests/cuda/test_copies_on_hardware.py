"""Kernels, moves and allocators on a real GPU, and whole jobs that use them."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import cupy
import jax
import numpy
import pytest
import torch
from device_cases import CASTS, LAYOUT_TYPES, cast, hard_values, random_views
from scene import soon, values

import bridge
from bridge._cli.races import CYCLES
from bridge._cuda import backlog, ring

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
each_target = pytest.mark.parametrize("target", ["torch", "cupy", "jax"])


def on_gpu(array):
    """A Tensor with the values and strides of `array`, which PyTorch has moved."""
    base = array if array.base is None else array.base
    memory = torch.frombuffer(bytearray(base.tobytes()), dtype=torch.uint8).cuda()
    strides = [stride // array.itemsize for stride in array.strides]
    where = {"offset": array.ctypes.data - base.ctypes.data, "nbytes": base.nbytes, "device": "cuda"}
    owner = {"deallocator": lambda *_: None, "arg": memory}
    return bridge.wrap(memory.data_ptr(), array.dtype, array.shape, strides=strides, **where, **owner)


def raw(result):
    """Its bytes, as PyTorch downloads them."""
    tensor = bridge.view(result, stream=1)
    flat = bridge.wrap(tensor.data_ptr, "uint8", tensor.nbytes, nbytes=tensor.nbytes, device="cuda")
    return torch.from_dlpack(flat).cpu().numpy().tobytes()


@pytest.mark.parametrize(("source", "wanted"), LAYOUT_TYPES)
@pytest.mark.parametrize(("count", "size"), [(100, 20_000), (8, 5_000_000)])
def test_random_layouts_within_up_and_down(source, wanted, count, size):
    for view in random_views(source, count, size):
        tensor, expected = on_gpu(view), cast(view, wanted).tobytes()
        assert raw(bridge.to(tensor, bridge.Tensor, dtype=wanted, copy=True)) == expected
        assert raw(bridge.to(view, bridge.Tensor, dtype=wanted, device="cuda")) == expected
        assert bridge.to(tensor, "numpy", dtype=wanted).tobytes() == expected


@pytest.mark.parametrize(("source", "wanted"), CASTS, ids=str)
def test_cast(source, wanted):
    array = hard_values(source, wanted).copy()
    assert raw(bridge.to(on_gpu(array), bridge.Tensor, dtype=wanted)) == cast(array, wanted).tobytes()


def test_token_ids_are_narrowed_for_jax_with_a_check():
    ids = torch.arange(9, device="cuda")
    assert bridge.to(ids, "jax").tolist() == list(range(9))
    with pytest.raises(bridge.DTypeError, match="outside"):
        bridge.to(ids << 31, "jax")


def test_more_elements_than_one_launch_takes():
    x = torch.randint(256, (50_000, 44_000), dtype=torch.uint8, device="cuda")
    assert torch.equal(bridge.to(x.T, "torch", order="C"), x.T)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_stack(axis):
    parts = list(torch.rand(200, 33, 65, device="cuda"))
    stacked = bridge.stack(
        [parts[0].cpu(), cupy.from_dlpack(parts[1]), *parts[2:]], axis=axis, dtype="float16"
    )
    assert torch.equal(bridge.to(stacked, "torch"), torch.stack(parts, axis).half())


@each_target
def test_many_small_tensors_up_and_down(target):
    arrays = [numpy.arange(size, dtype="i2") for size in range(1000)]
    back = values(bridge.to(arrays, target, device="cuda"))
    assert all(map(numpy.array_equal, back, arrays))


@each_target
def test_a_result_is_in_the_targets_own_pool(target):
    in_use = {
        "torch": torch.cuda.memory_allocated,
        "cupy": cupy.get_default_memory_pool().used_bytes,
        "jax": lambda: jax.devices()[0].memory_stats()["bytes_in_use"],
    }[target]
    gc.collect()
    backlog.drain()
    array, before = numpy.ones(64 << 20, "u1"), in_use()
    result = bridge.to(array, target, device="cuda")
    assert in_use() - before >= array.nbytes
    assert numpy.array_equal(jax.device_get(result) if target == "jax" else values(result), array)
    del result
    jax.numpy.ones(1).block_until_ready()  # JAX lets go of imports during its next call.
    assert soon(lambda: in_use() - before < array.nbytes)


def test_an_upload_waits_for_no_kernel_and_overwrites_nothing_that_one_reads():
    array = numpy.full(25 << 20, 2, "f4")
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for cycles in (CYCLES, 20 * CYCLES):  # The first turn pins memory and loads kernels, which may wait.
            torch.cuda.synchronize()
            earlier = torch.ones(array.size, device="cuda")
            torch.cuda._sleep(cycles)
            total, address = earlier.max(), earlier.data_ptr()
            del earlier
            moved = bridge.to(array, "torch", device="cuda")
            was_busy = not stream.query()
            assert (moved.data_ptr(), total.item(), moved.min().item()) == (address, 1, 2)
            del moved
    assert was_busy


def test_a_copy_does_not_stall_the_host():
    x = torch.rand(1024, 1024, device="cuda")
    for cycles in (1, 5 * CYCLES):
        torch.cuda.synchronize()
        torch.cuda._sleep(cycles)
        bridge.to(x.T, "cupy", order="C"), bridge.view(x.T).copy()
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize("target", ["cupy", bridge.Tensor])
def test_a_copy_when_pytorch_has_cached_the_device(target):
    x = torch.ones(1 << 28, device="cuda")
    cupy.get_default_memory_pool().free_all_blocks()
    torch.empty(torch.cuda.mem_get_info()[0] - (600 << 20), dtype=torch.uint8, device="cuda")
    assert bridge.to(bridge.to(x, target, copy=True), "torch").min().item() == 1


@pytest.mark.parametrize("target", ["torch", "cupy", "jax", bridge.Tensor])
def test_running_out_of_device_memory(target):
    small, before = numpy.ones(4 << 20, "u1"), torch.cuda.memory_allocated()
    with pytest.raises(MemoryError):
        bridge.to([small, numpy.broadcast_to(small[0], 1 << 41)], target, device="cuda")
    assert numpy.array_equal(values(bridge.to(small, target, device="cuda")), small)
    assert soon(lambda: torch.cuda.memory_allocated() <= before)


def test_a_move_after_the_ring_has_been_freed(monkeypatch):
    ring.empty_rings()
    monkeypatch.setattr(ring, "SECONDS_KEPT", 0.01)
    for turn in range(5):
        assert bridge.to(numpy.full(5 << 20, turn), "torch", device="cuda").unique().tolist() == [turn]
        time.sleep(0.005 * turn)


@each_target
def test_a_file_onto_the_device(tmp_path, target):
    weights = {"large": torch.rand(3000, 3001), "small": torch.rand(7)}
    bridge.save(tmp_path / "model.safetensors", weights)
    loaded = bridge.to(bridge.load(tmp_path / "model.safetensors", device="cuda"), target, copy=False)
    assert {name: raw(x) for name, x in loaded.items()} == {
        k: x.numpy().tobytes() for k, x in weights.items()
    }


def test_a_transformers_weights_cross_three_frameworks_at_one_address():
    weights = moved = torch.nn.TransformerEncoderLayer(256, 4, device="cuda").state_dict()
    for target in ("cupy", "jax", "torch"):
        moved = bridge.to(moved, target, copy=False)
    assert [x.data_ptr() for x in moved.values()] == [x.data_ptr() for x in weights.values()]
    torch.testing.assert_close(dict(moved), dict(weights), rtol=0, atol=0)


def test_a_jax_loss_and_a_prefetch_thread_give_the_native_gradients():
    batches = numpy.random.default_rng(0).random((20, 2, 512, 256), "f4")
    model = torch.nn.Linear(256, 256, device="cuda")
    jax_loss = bridge.function("jax")(jax.jit(lambda guess, truth: ((guess - truth) ** 2).mean()))

    def gradients(loss, moved):
        return [torch.autograd.grad(loss(model(x), y), model.weight) for x, y in moved]

    expected = gradients(torch.nn.functional.mse_loss, torch.from_numpy(batches).cuda())
    with ThreadPoolExecutor(1) as prefetcher:
        moved = prefetcher.map(lambda batch: bridge.to(batch, "torch", device="cuda"), batches)
        torch.testing.assert_close(gradients(jax_loss, moved), expected)
