"""Calls between PyTorch, JAX and CuPy on a real device: values, placement, and the order of streams."""

import itertools
import os

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch

import bridge

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

SIZE = 1 << 16
CYCLES = 150_000_000  # About a tenth of a second.
# A fresh value each time, so that what an earlier run left in a block never passes for the right one.
VALUES = map(float, itertools.count(1))
RAMP = numpy.linspace(-1, 1, 64, dtype="float32")
eager_and_jit = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])


def on_host(tensor):
    return bridge.to(tensor, "numpy").astype("float32")


def is_on_gpu(tensor):
    return bridge.view(tensor).device == "cuda:0"


@eager_and_jit
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 5e-2)])
def test_jax_in_pytorch(transform, dtype, tolerance):
    foreign = bridge.function("jax")(transform(lambda x: jnp.sin(x) * x))
    x = torch.tensor(RAMP, device="cuda", dtype=dtype, requires_grad=True)
    result = foreign(x)
    result.sum().backward()
    assert (result.is_cuda, x.grad.is_cuda, x.grad.dtype) == (True, True, dtype)
    numpy.testing.assert_allclose(on_host(result), numpy.sin(RAMP) * RAMP, atol=tolerance)
    numpy.testing.assert_allclose(on_host(x.grad), numpy.cos(RAMP) * RAMP + numpy.sin(RAMP), atol=tolerance)


def test_jax_in_compiled_pytorch():
    foreign = bridge.function("jax")(jnp.sin)
    x = torch.tensor(RAMP, device="cuda", requires_grad=True)
    torch.compile(lambda x: foreign(x * 2).sum(), fullgraph=True, backend="aot_eager")(x).backward()
    numpy.testing.assert_allclose(on_host(x.grad), 2 * numpy.cos(2 * RAMP), atol=1e-5)


@eager_and_jit
def test_a_pytorch_module_in_jax(transform):
    module = torch.nn.Sequential(torch.nn.Linear(64, 3), torch.nn.Tanh()).cuda()
    foreign = bridge.function("torch")(module)
    value, gradient = transform(jax.value_and_grad(lambda x: foreign(x).sum()))(jnp.asarray(RAMP))
    x = torch.tensor(RAMP, device="cuda", requires_grad=True)
    expected = module(x).sum()
    expected.backward()
    assert is_on_gpu(gradient)
    numpy.testing.assert_allclose(on_host(value), on_host(expected), atol=1e-5)
    numpy.testing.assert_allclose(on_host(gradient), on_host(x.grad), atol=1e-5)


@eager_and_jit
def test_dropout_is_the_same_in_both_passes(transform):
    dropout, ones = bridge.function("torch")(torch.nn.Dropout()), jnp.ones((3, 64))
    backward, forward = transform(jax.grad(lambda x, y: (jax.vmap(dropout)(x) * y).sum(), (0, 1)))(ones, ones)
    assert set(on_host(forward).flat) == {0, 2}
    numpy.testing.assert_array_equal(on_host(backward), on_host(forward))


@eager_and_jit
def test_cupy_with_a_handwritten_gradient_in_jax(transform):
    import cupy

    def vjp(args, gradient):
        return (gradient * cupy.cos(args[0]),)

    foreign = bridge.function("cupy", out=lambda x: x, vjp=vjp)(lambda x: cupy.sin(x))
    gradient = transform(jax.grad(lambda x: foreign(x).sum()))(jnp.asarray(RAMP))
    numpy.testing.assert_allclose(on_host(gradient), numpy.cos(RAMP), atol=1e-5)


def test_cupy_as_the_caller():
    import cupy

    result = bridge.function("torch")(torch.sin)(cupy.asarray(RAMP))
    numpy.testing.assert_allclose(result.get(), numpy.sin(RAMP), atol=1e-5)


@eager_and_jit
def test_numpy_results_come_back_to_the_device(transform):
    foreign = bridge.function("numpy", out=lambda x: x, vjp=lambda _, g: (g[::-1],))(lambda x: x[::-1])
    gradient = transform(jax.grad(lambda x: (foreign(x) * RAMP).sum()))(jnp.asarray(RAMP))
    x = torch.tensor(RAMP, device="cuda", requires_grad=True)
    (foreign(x) * x.detach()).sum().backward()
    for found in (gradient, x.grad):
        assert is_on_gpu(found)
        numpy.testing.assert_array_equal(on_host(found), RAMP[::-1])


@eager_and_jit
def test_wide_integers_are_narrowed(transform):
    index = transform(bridge.function("torch")(torch.argmax))(jnp.asarray(RAMP))
    assert (index.dtype, int(index), is_on_gpu(index)) == ("int32", 63, True)
    ids = torch.tensor([4, 2], device="cuda")
    assert bridge.function("jax")(transform(lambda ids: ids + 1))(ids).tolist() == [5, 3]


@eager_and_jit
def test_pytorch_may_write_to_its_argument(transform):
    x = jnp.ones(SIZE)
    result = transform(bridge.function("torch")(lambda x: x.mul_(2)))(x)
    assert (set(on_host(result)), set(on_host(x))) == ({2}, {1})


def test_a_function_may_donate_its_argument():
    foreign = bridge.function("jax")(jax.jit(lambda x: x * x, donate_argnums=0))
    x = torch.full((64,), 3.0).cuda()
    assert (foreign(x).tolist(), x.tolist()) == ([9] * 64, [3] * 64)


def test_jax_waits_for_the_callers_stream_and_the_caller_for_jax():
    ballast = jnp.full((4096, 4096), 1 / 4096)

    @jax.jit
    def slow_double(ballast, x):
        for _ in range(12):
            ballast = jnp.matmul(ballast, ballast, precision="highest")
        return jnp.where(ballast.sum() > 0, x * 2, -1)

    foreign = bridge.function("jax")(lambda x: slow_double(ballast, x))
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in itertools.islice(VALUES, 3):
            x = torch.zeros(SIZE, device="cuda")
            torch.cuda._sleep(CYCLES)
            result = foreign(x.fill_(value))
            x.zero_()
            assert set(result.tolist()) == {2 * value}


@eager_and_jit
def test_jax_waits_for_a_slow_pytorch_function(transform):
    side = torch.cuda.Stream()

    @bridge.function("torch", out=lambda x: x)
    def slow_double(x):
        torch.cuda._sleep(CYCLES)
        return x * 2

    call = transform(lambda x: slow_double(x + 1) + 1)
    with torch.cuda.stream(side):
        results = {value: call(jnp.full(SIZE, value)) for value in itertools.islice(VALUES, 4)}
    for value, result in results.items():
        assert set(on_host(result)) == {2 * value + 3}


@pytest.mark.parametrize("first_kept", [0, 2])
def test_an_argument_that_outlives_a_compiled_call_keeps_its_values(first_kept):
    kept = []

    @bridge.function("torch", out=lambda x: x)
    def foreign(x):
        if step >= first_kept:
            kept.append(x[1:])
        return x + 1

    compiled = jax.jit(lambda x: foreign(x * 2) * 3)
    for step in range(5):
        compiled(jnp.full(SIZE, step, "float32")).block_until_ready()
    assert [set(x.tolist()) for x in kept] == [{2 * step} for step in range(first_kept, 5)]


def test_an_exception_reaches_the_caller_and_the_device_still_works():
    @bridge.function("torch", out=lambda x: x)
    def refuse(x):
        raise ValueError("the sensor is offline")

    with pytest.raises(Exception, match="the sensor is offline"):
        jax.jit(refuse)(jnp.ones(2)).block_until_ready()
    assert jax.jit(bridge.function("torch")(torch.neg))(jnp.ones(2)).tolist() == [-1, -1]
