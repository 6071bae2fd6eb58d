"""`function` against the glue that people write by hand, and against the packages for one direction."""

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch

import bridge

# The rows and columns of an argument, and the number of laps.
SIZES = {"1 KB": (16, 16, 300), "16 MB": (1 << 18, 16, 12)}
each_size = pytest.mark.parametrize("size", SIZES)

jitted = jax.jit(lambda x, w: jnp.tanh(x @ w))


def in_torch(x, w):
    return torch.tanh(x @ w)


class ByHand(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        result, ctx.pullback = jax.vjp(jitted, jnp.from_dlpack(x.detach()), jnp.from_dlpack(w.detach()))
        return torch.from_dlpack(result)

    @staticmethod
    def backward(ctx, gradient):
        return tuple(map(torch.from_dlpack, ctx.pullback(jnp.from_dlpack(gradient.contiguous()))))


def through_pure_callback(x, w):
    def on_host(x, w):
        return in_torch(torch.from_dlpack(x), torch.from_dlpack(w)).numpy()

    return jax.pure_callback(on_host, jax.ShapeDtypeStruct(x.shape, x.dtype), x, w)


def operands(target, rows, columns):
    values = numpy.random.default_rng(0).standard_normal((rows + columns, columns), "float32") / columns**0.5
    return [bridge.to(part, target, copy=True) for part in (values[:rows], values[rows:])]


@each_size
def test_jax_in_pytorch(race, size):
    *shape, rounds = SIZES[size]
    x, w = (operand.requires_grad_() for operand in operands("torch", *shape))
    names = {"ours": bridge.function("jax")(jitted), "by_hand": ByHand.apply, "x": x, "w": w}
    torch.testing.assert_close(
        *(torch.autograd.grad(f(x, w).sum(), x) for f in (names["ours"], ByHand.apply))
    )
    title = f"a jitted JAX function in PyTorch, forward and backward, {size}"
    race(title, "ours(x, w).sum().backward()", {"by_hand(x, w).sum().backward()": 3}, names, rounds=rounds)


@each_size
def test_pytorch_in_jit(race, size):
    peer = pytest.importorskip("wrap_torch2jax")
    *shape, rounds = SIZES[size]
    x, w = operands("jax", *shape)
    calls = {
        "ours": jax.jit(bridge.function("torch")(in_torch)),
        "torch2jax": jax.jit(peer.torch2jax_without_vjp(in_torch, *operands("torch", *shape))),
        "pure_callback": jax.jit(through_pure_callback),
    }
    for call in calls.values():
        numpy.testing.assert_allclose(call(x, w), jitted(x, w), atol=1e-5)
    peers = {"torch2jax(x, w).block_until_ready()": 1, "pure_callback(x, w).block_until_ready()": None}
    title = f"a PyTorch function in jax.jit, {size}"
    race(title, "ours(x, w).block_until_ready()", peers, {**calls, "x": x, "w": w}, rounds=rounds)


@each_size
def test_the_gradient_of_pytorch_in_jit(race, size):
    peer = pytest.importorskip("wrap_torch2jax")
    *shape, rounds = SIZES[size]
    x, w = operands("jax", *shape)
    ours, theirs, native = (
        jax.jit(jax.value_and_grad(lambda x, w, f=f: f(x, w).sum(), (0, 1)))
        for f in (
            bridge.function("torch")(in_torch),
            peer.torch2jax(in_torch, *operands("torch", *shape)),
            jitted,
        )
    )
    for step in (ours, theirs):
        numpy.testing.assert_allclose(step(x, w)[1][0], native(x, w)[1][0], atol=1e-5)
    names = {"ours": ours, "torch2jax": theirs, "wait": jax.block_until_ready, "x": x, "w": w}
    title = f"a PyTorch function in jax.jit, forward and backward, {size}"
    race(title, "wait(ours(x, w))", {"wait(torch2jax(x, w))": 1}, names, rounds=rounds)


@pytest.mark.parametrize("caller", ["jax", "torch"])
def test_vmap_costs_about_one_batched_call(race, caller):
    x, w = operands(caller, 1024, 64)
    if caller == "jax":
        title, foreign, wait = (
            "PyTorch in jax.jit",
            bridge.function("torch")(in_torch),
            ".block_until_ready()",
        )
        names = {"mapped": jax.jit(jax.vmap(foreign, (0, None))), "batched": jax.jit(foreign)}
    else:
        title, foreign, wait = "JAX in PyTorch", bridge.function("jax")(jitted), ""
        names = {"mapped": torch.vmap(foreign, (0, None)), "batched": foreign}
    numpy.testing.assert_allclose(names["mapped"](x, w), names["batched"](x, w), atol=1e-5)
    peers = {f"batched(x, w){wait}": 1 / 3}
    race(f"vmap of {title}, 1,024 items", f"mapped(x, w){wait}", peers, {**names, "x": x, "w": w}, rounds=100)
