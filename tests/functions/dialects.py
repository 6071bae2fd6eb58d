"""The same few words in each framework that has gradients, so that one test serves every pair."""

import itertools
from contextlib import nullcontext

import jax
import jax.experimental
import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch

import bridge

enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


def values(tensor):
    return numpy.array(bridge.to(tensor, "numpy"))


def sample(*shape, dtype="float32", seed=0):
    real, imaginary = numpy.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return numpy.asarray(real + 1j * imaginary if dtype.startswith("complex") else real).astype(dtype)


def assert_close(found, expected, tolerance=1e-5):
    found, expected = values(found), values(numpy.asarray(expected) if numpy.isscalar(expected) else expected)
    assert found.shape == expected.shape
    numpy.testing.assert_allclose(found.astype(complex), expected.astype(complex), tolerance, tolerance)


class Dialect:
    def __repr__(self):
        return self.name

    def tensor(self, array):
        return bridge.to(numpy.asarray(array), self.name, copy=True)

    def precision(self, dtype):
        return nullcontext()


class Torch(Dialect):
    name, type = "torch", torch.Tensor
    sin, sum, conj, real = map(staticmethod, (torch.sin, torch.sum, torch.conj, torch.real))

    def cast(self, x, dtype):
        return x.to(getattr(torch, dtype))

    def take(self, x, indices):
        return x[indices]

    def gradients(self, loss, *args):
        args = [arg.requires_grad_() for arg in args]
        return torch.autograd.grad(loss(*args), args)

    def traced_gradients(self, loss, *args):
        torch.compiler.reset()
        return self.gradients(torch.compile(loss, fullgraph=True, backend="aot_eager"), *args)


class Jax(Dialect):
    name, type = "jax", jax.Array
    sin, sum, conj, real = map(staticmethod, (jnp.sin, jnp.sum, jnp.conj, jnp.real))

    def precision(self, dtype):
        return enable_x64(dtype in ("float64", "complex128"))

    def cast(self, x, dtype):
        return x.astype(dtype)

    def take(self, x, indices):
        return x[indices]

    def gradients(self, loss, *args):
        return jax.grad(loss, range(len(args)))(*args)

    def traced_gradients(self, loss, *args):
        return jax.block_until_ready(jax.jit(jax.grad(loss, range(len(args))))(*args))


class TensorFlow(Dialect):
    name, type = "tensorflow", tf.Tensor
    sin, sum, conj, real = map(staticmethod, (tf.sin, tf.reduce_sum, tf.math.conj, tf.math.real))
    cast, take = staticmethod(tf.cast), staticmethod(tf.gather)

    def gradients(self, loss, *args):
        with tf.GradientTape() as tape:
            tape.watch(args)
            value = loss(*args)
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(value, args)]

    def traced_gradients(self, loss, *args):
        return tf.function(lambda *tensors: self.gradients(loss, *tensors), autograph=False)(*args)


DIALECTS = TORCH, JAX, TF = Torch(), Jax(), TensorFlow()
each_caller = pytest.mark.parametrize("caller", DIALECTS, ids=repr)
each_callee = pytest.mark.parametrize("callee", DIALECTS, ids=repr)
each_pair = pytest.mark.parametrize(("caller", "callee"), list(itertools.permutations(DIALECTS, 2)), ids=repr)
eager_and_traced = pytest.mark.parametrize("mode", ["gradients", "traced_gradients"])
eager_and_jit = pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
