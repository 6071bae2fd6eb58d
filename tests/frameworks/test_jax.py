import gc
import warnings

import jax
import jax.numpy as jnp
import numpy
import pytest
from support.memory import Counted, address, aligned
from support.process import ROOT, run_python

import bridge
from bridge import CopyRequiredError, DTypeError, LayoutError, _frameworks, explain, to, view
from bridge._frameworks import jax as adapter
from bridge._frameworks.jax.receiving import enable_x64


def test_it_takes_the_routes_that_it_should():
    assert {"private" in route for route in adapter.routes().values()} == {_frameworks.use_private_calls}


def test_on_several_devices():
    env = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    run_python("-m", "pytest", "-q", ROOT / "tests/frameworks/jax_on_four_devices.py", env=env)


def test_a_transposed_weight_is_copied_to_c_order():
    weight = aligned(numpy.arange(6, dtype="f4").reshape(2, 3))
    assert "C order" in explain(weight.T, "jax").reason
    assert (jax.device_put(to(weight.T, "jax"), may_alias=False) + 0).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_transposed_weight_is_shared_on_demand_with_a_warning():
    weight = aligned(numpy.arange(6, dtype="f4").reshape(2, 3))
    if not adapter.receiving.imports_permutations(bridge.dtype("float32")):
        assert jax.__version_info__ < (0, 10)
        with pytest.raises(CopyRequiredError, match="C order"):
            to(weight.T, "jax", copy=False)
        return
    with pytest.warns(UserWarning, match="scramble") as caught:
        array = to({"w": weight.T}, "jax", copy=False)["w"]
    assert (array.unsafe_buffer_pointer(), caught[0].filename) == (address(weight), __file__)
    assert (array + 0).tolist() == weight.T.tolist()


@pytest.mark.parametrize("device", [None, jax.devices()[0]], ids=["anywhere", "committed"])
@pytest.mark.parametrize("strides", [(0, 3, 0, 1), (1, 3, 99, 1), (-6, 3, -1, 1)])
def test_the_stride_of_a_unit_axis_does_not_matter(strides, device):
    block = aligned(numpy.arange(6, dtype="f4"))
    image = numpy.lib.stride_tricks.as_strided(block, (1, 2, 1, 3), [4 * stride for stride in strides])
    array = to(image, "jax", copy=False, device=device)
    compiled = jax.jit(lambda x: x + 1).lower(jax.ShapeDtypeStruct(image.shape, "float32")).compile()
    assert (compiled(array).tolist(), array.unsafe_buffer_pointer()) == ((image + 1).tolist(), address(block))


@pytest.mark.parametrize("level", ["disallow", "disallow_explicit"])
def test_sharing_is_not_a_transfer(level):
    source = aligned(numpy.ones(2, "f4"))
    with jax.transfer_guard(level):
        assert to(source, "jax").unsafe_buffer_pointer() == address(source)


def test_auto_gives_what_jax_computes_with():
    batch = {"ids": numpy.arange(3), "x": numpy.ones(2), "mask": numpy.ones(2, "u1")}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        converted = to(batch, "jax", dtype="auto")
        ids = converted["ids"]
        assert jax.lax.fori_loop(0, 2, lambda _, y: y + jnp.ones_like(ids), ids).tolist() == [2, 3, 4]
    assert [array.dtype for array in converted.values()] == ["int32", "float32", "uint8"]
    with enable_x64(True):
        assert to(batch["ids"], "jax", dtype="auto").dtype == "int64"


@pytest.mark.parametrize("rule", ["a new array", "wait", "copy"])
def test_each_way_to_stage_batches_keeps_their_values(rule):
    slow = jax.jit(lambda x, eye: jax.lax.fori_loop(0, 10, lambda _, y: y @ eye, eye)[0, 0] * x[0])
    eye, results = jnp.eye(200), []
    for step in range(6):
        if rule == "a new array" or step == 0:
            staging = to(bridge.empty(1000, "float32"), "numpy")
        if rule == "wait":
            jax.block_until_ready(results)
        staging[...] = step
        results.append(slow(to(staging, "jax", copy=rule == "copy"), eye))
    assert [float(result) for result in results] == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("options", [{}, {"dtype": "auto"}, {"dtype": {"uint8": "float32"}}])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64", "complex128"])
def test_without_x64_values_arrive_as_from_asarray(dtype, options):
    source = aligned((numpy.arange(6) * 1.1).astype(dtype))
    array, native = to(source, "jax", **options), jnp.asarray(source)
    assert (array.dtype, jnp.ones_like(array).dtype, array.tolist()) == (*[native.dtype] * 2, native.tolist())
    assert "jax_enable_x64" in explain(source, "jax", **options).reason
    with pytest.raises(CopyRequiredError, match="jax_enable_x64"):
        to(source, "jax", copy=False, **options)
    with enable_x64(True):
        assert to(source, "jax", copy=False, **options).unsafe_buffer_pointer() == address(source)


@pytest.mark.parametrize("value", [2**40 + 1, -(2**31) - 1, numpy.uint64(2**32), 1e39, -1e300, 1e39j])
def test_without_x64_a_value_that_does_not_fit_is_an_error(value):
    with pytest.raises(DTypeError, match="jax_enable_x64"):
        to(numpy.array([value] * 3), "jax")
    with pytest.raises(DTypeError, match=r"At \['b'\].*jax_enable_x64"):
        to({"a": numpy.ones(2), "b": numpy.array([value])}, "jax")


def test_without_x64_infinities_stay_and_a_cast_that_was_asked_for_may_make_them():
    assert str(to(numpy.array([-numpy.inf, numpy.nan, 1e-300]), "jax").tolist()) == "[-inf, nan, 0.0]"
    assert to(numpy.array([1e39]), "jax", dtype="float32").tolist() == [numpy.inf]
    with pytest.raises(DTypeError, match="jax_enable_x64"):
        to(numpy.ones(1, "f4"), "jax", dtype="float64")


def test_a_training_step_does_not_change_the_weights_that_it_came_from():
    import torch

    source = jnp.ones(4)
    weight = to(source, "torch").requires_grad_()
    weight.sum().backward()
    torch.optim.SGD([weight], lr=1).step()
    assert (weight.tolist(), source.tolist()) == ([0] * 4, [1] * 4)
    assert "share_readonly" in explain(source, "torch").reason
    assert to(source, "torch", share_readonly=True).data_ptr() == source.unsafe_buffer_pointer()
    assert torch.from_dlpack(view(source)).data_ptr() == source.unsafe_buffer_pointer()


@pytest.mark.parametrize("between", ["jax", "tensorflow", "onnxruntime", "arrow", "numpy"])
def test_a_read_only_mapping_is_never_written(between, tmp_path):
    numpy.save(tmp_path / "w.npy", numpy.ones(64, "f4"))
    mapped = numpy.load(tmp_path / "w.npy", mmap_mode="r")
    assert to(to(mapped, between), "torch").add_(1).tolist() == [2] * 64
    assert (mapped == 1).all()


def test_without_a_cpu_back_end_a_host_tensor_goes_to_the_default_device(monkeypatch):
    """As under JAX_PLATFORMS=tpu."""
    for module in (adapter, adapter.receiving, adapter.devices):
        monkeypatch.setattr(module, "has_cpu", lambda: False)
    monkeypatch.setattr(adapter.receiving, "host_receiver", adapter.receiving.host_receiver.__wrapped__)
    target, source = adapter.target(), aligned(numpy.ones(2, "f4"))
    assert (to(source, target).tolist(), explain(source, target).action) == ([1, 1], "copy")


def test_each_shape_and_dtype_gets_its_own_description():
    sources = [
        bridge.zeros(*kind) for kind in [(6, "float32"), (6, "int32"), ((6, 1), "int32"), ((1, 6), "int32")]
    ]
    found = [(array.shape, array.dtype.name) for array in to(sources, "jax")]
    assert found == [(source.shape, source.dtype.name) for source in sources]


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_a_tracer_is_refused(transform):
    with pytest.raises(LayoutError, match="tracer"):
        transform(lambda x: to(x, "numpy"))(jnp.float32(1))


def test_a_constant_can_be_converted_under_jit():
    constant = numpy.arange(2, dtype="f4")
    assert jax.jit(lambda x: to(x, "jax") + to(constant, "jax"))(jnp.ones(2)).tolist() == [1, 2]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_deleted_array_is_refused(dtype):
    array = jnp.ones(2, dtype)
    array.delete()
    with pytest.raises(LayoutError, match="deleted"):
        view(array)


def test_a_key_is_refused_alone_and_passes_through_a_container():
    key = jax.random.key(0)
    with pytest.raises(DTypeError, match="key_data"):
        to(key, "numpy")
    state = to({"key": key, "w": jnp.ones(2)}, "numpy")
    assert (state["key"] is key, type(state["w"])) == (True, numpy.ndarray)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pending_work_is_awaited(dtype):
    @jax.jit
    def slow(x):
        return jax.lax.fori_loop(0, 30, lambda _, y: y @ x, x).astype(dtype)

    pending = slow(jnp.eye(400))
    assert to(pending, "numpy", copy=False).astype("f4").trace() == 400


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2"])
@pytest.mark.parametrize("pull", [lambda x: x.delete(), jax.jit(lambda x: x + 1, donate_argnums=0)])
def test_a_view_survives_deletion_and_donation(dtype, pull):
    source = jnp.full(100_000, 3, dtype)
    kept = to(source, "numpy", copy=False)
    results = [pull(source), *(jnp.full(100_000, 9, dtype) for _ in range(4))]
    jax.block_until_ready(results)
    assert (kept == 3).all()


def test_donation_does_not_write_to_shared_memory():
    source = aligned(numpy.ones(1000, "f4"))
    source.flags.writeable = False
    assert jax.jit(lambda x: x + 1, donate_argnums=0)(to(source, "jax", copy=False))[0] == 2
    assert (source == 1).all()


def test_arrays_are_read_only_in_numpy_and_shared_on_demand():
    source = jnp.ones(4)
    assert not to(source, "numpy").flags.writeable
    assert to(source, "torch", copy=False).data_ptr() == source.unsafe_buffer_pointer()
    assert address(numpy.from_dlpack(view(view(source).__dlpack__()))) == source.unsafe_buffer_pointer()


@pytest.mark.parametrize("receive", [lambda t: to(t, "jax"), jnp.from_dlpack])
def test_the_deallocator_waits_for_jax(receive):
    counted = Counted()
    array = receive(counted.tensor())
    gc.collect()
    assert counted.calls == []
    del array
    gc.collect()
    assert len(counted.calls) == 1


@pytest.mark.parametrize("device", [None, jax.devices()[0]], ids=["anywhere", "committed"])
def test_the_deallocator_runs_as_the_array_goes(device):
    counted = Counted()
    array = to(counted.tensor(), "jax", device=device)
    assert counted.calls == []
    del array
    if not _frameworks.use_private_calls:
        gc.collect()  # On its public route, JAX lets go at its next call or the next collection.
    assert len(counted.calls) == 1


def test_dtype_objects():
    assert [bridge.dtype(spec).name for spec in (jnp.float32, jnp.bfloat16)] == ["float32", "bfloat16"]
