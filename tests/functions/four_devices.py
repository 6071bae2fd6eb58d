"""JAX on four devices. test_function_compositions.py runs these in a process that has them."""

import os
import time

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch
from compositions import IN_JAX, ON_DEVICES, ROWS, WHOLE, by_rows, check, draws, layer, shard_map
from numpy.testing import assert_allclose

import bridge

F = bridge.function("torch")
eager_and_jit = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])


def sharded(values):
    return jax.device_put(numpy.float32(values), by_rows(values))


@pytest.mark.parametrize(
    "names",
    list(draws(IN_JAX, int(os.environ.get("BRIDGE_COMPOSITIONS", "6")), 1, ON_DEVICES)),
    ids=", ".join,
)
def test_a_composition(names):
    check(IN_JAX | ON_DEVICES, names, F(layer(torch)), layer(jnp), "jax")


@eager_and_jit
def test_a_replicated_argument_gets_the_sum_of_its_gradients(transform):
    total = shard_map(lambda w, x: jax.lax.psum(F(torch.mul)(w, x).sum(), "rows"), (WHOLE, ROWS), WHOLE)
    for_w, for_x = transform(jax.grad(total, (0, 1)))(jnp.float32(3), jnp.float32([1, 10, 100, 1000]))
    assert (for_w, for_x.tolist()) == (1111, [3] * 4)


@eager_and_jit
def test_the_function_sees_a_sharded_argument_whole(transform):
    reverse = bridge.function("numpy", out=lambda x: x, vjp=lambda _, g: (g[::-1],))(lambda x: x[::-1])
    x = sharded(range(4))
    assert transform(reverse)(x).tolist() == [3, 2, 1, 0]
    assert transform(jax.grad(lambda x: (reverse(x) * x).sum()))(x).tolist() == [6, 4, 2, 0]
    assert transform(reverse)(jax.device_put(x, jax.devices()[1])).devices() == {jax.devices()[1]}


@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="This JAX has no explicit sharding.")
@eager_and_jit
@pytest.mark.parametrize("inner", [lambda f: f, jax.vmap], ids=["whole", "vmap"])
def test_explicit_sharding(transform, inner):
    with jax.set_mesh(jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))):
        x = jax.device_put(numpy.arange(8, dtype="float32"), ROWS)
        found = transform(jax.grad(lambda x: (inner(F(torch.sin))(x) * x).sum()))(x)
        expected = jax.grad(lambda x: (jnp.sin(x) * x).sum())(x)
    assert_allclose(found, expected, 1e-5)
    assert found.sharding.is_equivalent_to(expected.sharding, 1)


def test_sharded_arguments_make_one_call():
    norm, dropout, x = torch.nn.BatchNorm1d(8), torch.nn.Dropout(), sharded(numpy.ones((4, 8)))
    foreign = F(lambda x: norm(x) * 0 + dropout(x))
    backward, forward = jax.jit(jax.grad(lambda x, y: (foreign(x) * y).sum(), (0, 1)))(jnp.ones((4, 8)), x)
    for shard in backward.addressable_shards:
        assert_allclose(shard.data, numpy.asarray(forward)[shard.index])
    assert norm.num_batches_tracked == 1


def test_the_replicas_of_pmap_take_turns():
    module = torch.nn.Linear(2, 1, bias=False)
    module.register_forward_pre_hook(lambda *_: time.sleep(0.001))
    weight = module.weight
    foreign = F(lambda w, x: torch.func.functional_call(module, {"weight": w}, x).sum())
    step, x = jax.pmap(jax.grad(foreign), in_axes=(None, 0)), jnp.arange(8.0).reshape(4, 2)
    for gradient in [step(jnp.ones((1, 2)), x) for _ in range(20)]:
        assert_allclose(gradient[:, 0], x)
    assert module.weight is weight


def test_calls_nest_under_pmap_and_still_take_turns():
    inside, crowds = [], []
    innermost = F(torch.sin)
    inner = bridge.function("jax")(jax.jit(lambda x: innermost(x @ x)))

    @bridge.function("torch", out=lambda x: x)
    def outer(x):
        inside.append(x)
        crowds.append(len(inside))
        result = inner(x)
        inside.pop()
        return result

    x = jnp.stack([jnp.eye(200) * scale for scale in range(4)])
    assert_allclose(jax.pmap(outer)(x), jnp.sin(x @ x), 1e-5)
    assert crowds == [1] * 4
