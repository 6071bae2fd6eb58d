"""Random compositions of a caller's transformations. Each turns one function of (x, w) into another.

Both arguments and the result are 4 by 4, so that any can follow any other. This imports no TensorFlow.
"""

import functools
import random

import jax
import jax.numpy as jnp
import numpy
import torch
import torch.utils.checkpoint
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import bridge


def layer(m):
    return lambda x, w: m.sin(x @ w) * x + w / 2


def rolled(m, x):
    return m.stack([x, x[:, [1, 2, 3, 0]] / 2])


IN_JAX = {
    "jit": jax.jit,
    "checkpoint": jax.checkpoint,
    "grad x": lambda f: jax.grad(lambda x, w: jnp.sin(f(x, w)).sum()),
    "grad w": lambda f: jax.grad(lambda x, w: jnp.sin(f(x, w)).sum(), 1),
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (w, jnp.cos(x)))[1],
    "jacrev": lambda f: lambda x, w: jax.jacrev(lambda x: f(x, w)[0, :2])(x).sum(0),
    "jacfwd": lambda f: lambda x, w: jax.jacfwd(lambda s: f(x * s[0], w * s[1]))(jnp.ones(2)).sum(2),
    "vmap x": lambda f: lambda x, w: jax.vmap(f, (0, None))(rolled(jnp, x), w).sum(0),
    "vmap w": lambda f: lambda x, w: jax.vmap(f, (None, 2), 1)(x, rolled(jnp, w).T).sum(1),
    "scan": lambda f: lambda x, w: jax.lax.scan(lambda h, x: (f(h + x, w) / 2, None), x, rolled(jnp, x))[0],
    "cond": lambda f: lambda x, w: jax.lax.cond(x[0, 0] > 0, f, lambda x, w: f(w, x), x, w),
    "stop_gradient": lambda f: lambda x, w: jax.lax.stop_gradient(f(x, w)) * x,
}

IN_PYTORCH = {
    "grad x": lambda f: torch.func.grad(lambda x, w: f(x, w).sin().sum()),
    "grad w": lambda f: torch.func.grad(lambda x, w: f(x, w).sin().sum(), 1),
    "jvp": lambda f: lambda x, w: torch.func.jvp(f, (x, w), (w * 1, x.cos()))[1],
    "jacrev": lambda f: lambda x, w: torch.func.jacrev(lambda x: f(x, w)[0, :2])(x).sum(0),
    "jacfwd": lambda f: lambda x, w: torch.func.jacfwd(lambda s: f(x * s[0], w * s[1]))(torch.ones(2)).sum(2),
    "vmap x": lambda f: lambda x, w: torch.vmap(f, (0, None))(rolled(torch, x), w).sum(0),
    "vmap w": lambda f: lambda x, w: torch.vmap(f, (None, 1), 1)(x, rolled(torch, w).transpose(0, 1)).sum(1),
    "write": lambda f: lambda x, w: f(x, w).mul_(2),
    "detach": lambda f: lambda x, w: f(x, w).detach() * x,
    "twice": lambda f: lambda x, w: f(f(x, w) / 2, w),
}


def shard_map(function, in_specs, out_specs):
    mesh = Mesh(numpy.array(jax.devices()), ["rows"])
    if hasattr(jax, "shard_map"):
        return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs)
    from jax.experimental.shard_map import shard_map

    return shard_map(function, mesh, in_specs, out_specs, check_rep=False)


def by_rows(x):
    return NamedSharding(Mesh(numpy.array(jax.devices()), ["rows"]), PartitionSpec("rows"))


ROWS, WHOLE = PartitionSpec("rows"), PartitionSpec()
ON_DEVICES = {
    "sharded": lambda f: jax.jit(lambda x, w: f(jax.lax.with_sharding_constraint(x, by_rows(x)), w)),
    "shard_map": lambda f: jax.jit(
        shard_map(lambda row, w: jax.lax.psum(f(row * w, w), "rows") / 4, (ROWS, WHOLE), WHOLE)
    ),
    "pmap": lambda f: lambda x, w: jax.pmap(lambda row, w: f(row * w, w), in_axes=(0, None))(x, w).mean(0),
}


def draws(transforms, count, seed, among=()):
    """Lists of names, innermost first. Each has one of `among`, if that is given."""
    generator = random.Random(seed)
    for _ in range(count):
        names = generator.choices(list(transforms), k=generator.randint(2, 3) - bool(among))
        if among:
            names.insert(generator.randint(0, len(names)), generator.choice(list(among)))
        yield names


def check(transforms, names, foreign, native, target):
    x, w = (
        bridge.to(each, target, copy=True)
        for each in numpy.random.default_rng(0).uniform(-1, 1, (2, 4, 4)).astype("f")
    )
    found, expected = (
        bridge.to(functools.reduce(lambda f, name: transforms[name](f), names, function)(x, w), "numpy")
        for function in (foreign, native)
    )
    numpy.testing.assert_allclose(found, expected, 1e-4, 1e-4 * abs(expected).max(), err_msg=str(names))
