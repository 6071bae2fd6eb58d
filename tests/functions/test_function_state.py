"""Randomness, state, exceptions, nesting and threads."""

import concurrent.futures
import itertools
import re

import jax
import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from dialects import JAX, TF, TORCH, assert_close, each_pair, eager_and_traced, sample, values

import bridge

RANDOM = {
    "torch": torch.rand,
    "tensorflow": tf.random.Generator.from_seed(0).uniform,
    "jax": numpy.random.default_rng(0).random,
}


@each_pair
@eager_and_traced
def test_both_passes_see_the_same_random_numbers(caller, callee, mode):
    if (callee, mode) == (JAX, "traced_gradients"):
        with pytest.raises(Exception, match="gave other results"):  # NumPy's generator cannot be put back.
            noise_of_both_passes(caller, callee, mode)
    else:
        backward, forward = noise_of_both_passes(caller, callee, mode)
        assert len(set(values(forward))) > 16
        assert_close(backward, forward)


def noise_of_both_passes(caller, callee, mode):
    foreign = bridge.function(callee.name)(lambda x: x * RANDOM[callee.name](tuple(x.shape)))
    # The gradient of x is the noise as the backward pass knows it, and that of y as the forward pass drew it.
    return getattr(caller, mode)(
        lambda x, y: caller.sum(foreign(x) * y), *(caller.tensor(numpy.ones(32, "float32")) for _ in range(2))
    )


@pytest.mark.parametrize(
    "transform",
    [jax.vmap, lambda f: lambda x: jax.lax.map(f, x), jax.checkpoint],
    ids=["vmap", "scan", "checkpoint"],
)
@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_dropout_under_jax_transforms(transform, outer):
    dropout, ones = transform(bridge.function("torch")(torch.nn.Dropout())), jnp.ones((3, 64))
    backward, forward = outer(jax.grad(lambda x, y: (dropout(x) * y).sum(), (0, 1)))(ones, ones)
    assert len({tuple(row) for row in forward.tolist()}) == 3
    assert_close(backward, forward)


def test_xla_neither_merges_calls_nor_lifts_them_out_of_loops():
    noise = bridge.function("torch")(torch.rand_like)

    @jax.jit
    def draws(x):
        return jnp.stack([noise(x), noise(x), *jax.lax.scan(lambda *_: (None, noise(x)), None, length=3)[1]])

    assert len(set(draws(jnp.zeros(())).tolist())) == 5


@eager_and_traced
@pytest.mark.parametrize("caller", [JAX, TF], ids=repr)
def test_a_module_with_state_runs_once_a_step(caller, mode):
    module, native = torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    foreign, x = bridge.function("torch")(module), sample(5, 3)
    found = getattr(caller, mode)(lambda x: caller.sum(caller.sin(foreign(x))), caller.tensor(x))
    assert_close(found[0], TORCH.gradients(lambda x: native(x).sin().sum(), TORCH.tensor(x))[0], 1e-4)
    assert module.num_batches_tracked == 1
    assert_close(module.running_mean, native.running_mean)
    assert module.weight.grad is None


def test_a_second_pass_leaves_the_random_numbers_as_pytorch_would():
    dropout, ones = torch.nn.Dropout(), torch.ones(64)
    foreign = bridge.function("torch")(dropout)
    step = jax.jit(jax.grad(lambda x: foreign(foreign(x)).sum()))
    torch.manual_seed(0)
    found = [values(step(jnp.ones(64))) for _ in range(3)]
    torch.manual_seed(0)
    assert_close(numpy.stack(found), torch.stack([dropout(dropout(ones)) for _ in range(3)]))


def test_a_second_pass_draws_the_same_numbers_from_a_generator_of_the_functions_own():
    own, twin = (torch.Generator().manual_seed(0) for _ in range(2))
    foreign = bridge.function("torch")(lambda x: x * torch.rand(3, generator=own))
    step = jax.jit(jax.grad(lambda x: foreign(x).sum()))
    # At zero, the results would agree whatever was drawn.
    found = [values(step(jnp.zeros(3))) for _ in range(2)]
    assert_close(numpy.stack(found), torch.stack([torch.rand(3, generator=twin) for _ in range(2)]))


class Averaged(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(()))

    def forward(self, x):
        self.average = self.average + x.detach().mean()
        return x


@pytest.mark.parametrize("out", [None, lambda x: x], ids=["inferred", "declared"])
def test_a_method_that_replaces_a_buffer_does_so_once(out):
    module = Averaged()
    foreign = bridge.function("torch", out=out)(module.forward)  # Calling it runs no hook of the module's.
    jax.jit(jax.grad(lambda x: (foreign(x) * x).sum()))(jnp.full(2, 3.0)).block_until_ready()
    assert module.average.item() == 3


def stateful_model():
    torch.manual_seed(0)
    spectral = torch.nn.utils.spectral_norm(torch.nn.Linear(3, 3))
    return torch.nn.Sequential(spectral, Averaged(), torch.nn.BatchNorm1d(3), torch.nn.Dropout())


@pytest.mark.parametrize("loop", [False, True], ids=["once", "scan"])
def test_a_second_pass_starts_from_the_state_of_the_first_and_changes_none(loop):
    xs, module = sample(3 if loop else 1, 5, 3), stateful_model()
    foreign = bridge.function("torch")(lambda x: module(x).sin().sum())
    found = values(
        jax.jit(jax.grad(lambda xs: jax.lax.map(foreign, xs).sum() if loop else foreign(xs[0])))(
            JAX.tensor(xs)
        )
    )
    native = stateful_model()
    (expected,) = TORCH.gradients(lambda xs: sum(native(x).sin().sum() for x in xs), TORCH.tensor(xs))
    assert_close(found, expected, 1e-4)
    torch.testing.assert_close(module.state_dict(), native.state_dict())


@pytest.mark.parametrize(
    "derive",
    [lambda f: jax.jit(jax.grad(f)), jax.hessian, lambda f: lambda x: jax.vmap(jax.grad(f))(x[None])],
    ids=["jit", "hessian", "vmap"],
)
@pytest.mark.parametrize("callee", [TORCH, TF], ids=repr)
def test_a_tensor_that_the_function_closes_over_is_changed_once(derive, callee):
    count = torch.zeros(()) if callee is TORCH else tf.Variable(0.0, trainable=False)
    increment = count.add_ if callee is TORCH else count.assign_add
    foreign = bridge.function(callee.name)(lambda x: (increment(1.0), callee.sum(x**3))[1])
    derive(foreign)(jnp.ones(2)).block_until_ready()
    assert values(count) == 1


def test_a_vmap_that_has_to_loop_changes_state_once_for_each_item():
    norm = torch.nn.BatchNorm1d(3)
    jax.vmap(bridge.function("torch")(norm))(JAX.tensor(sample(4, 5, 3)))
    assert norm.num_batches_tracked == 4


def test_weights_that_change_before_a_compiled_backward_pass_are_an_error():
    linear = torch.nn.Linear(2, 2)
    result, pullback = jax.vjp(jax.jit(bridge.function("torch")(linear)), jnp.ones(2))
    result.block_until_ready()
    linear.weight.data.add_(1)
    with pytest.raises(Exception, match="gave other results"):
        pullback(result)[0].block_until_ready()


@pytest.mark.parametrize("caller", [JAX, TF], ids=repr)
def test_tiny_floats_are_not_flushed_to_zero(caller):
    foreign = bridge.function("torch")(lambda x: (x * 1e-38).log())
    compiled = (jax.jit if caller is JAX else tf.function)(foreign)
    assert_close(compiled(caller.tensor(numpy.ones(1 << 17, "f"))), numpy.full(1 << 17, numpy.log(1e-38)))
    assert torch.full((1 << 17,), 1e-38).log().isfinite().all()


@each_pair
def test_state_that_changes_between_the_passes_does_not_reach_the_gradient(caller, callee):
    scales = itertools.count(2)
    foreign = bridge.function(callee.name)(lambda x: x * float(next(scales)))
    (found,) = caller.gradients(lambda x: caller.sum(foreign(foreign(x))), caller.tensor(sample(1)))
    assert (values(found).tolist(), next(scales)) == ([6], 4)


MESSAGE = "the sensor is 100% {offline}"


class Refused(Exception):
    pass


def refuse(*_):
    raise Refused(MESSAGE)


@each_pair
def test_an_exception_reaches_an_eager_caller_as_it_is(caller, callee):
    foreign, x = bridge.function(callee.name)(refuse), caller.tensor(sample(2))
    with pytest.raises(Refused, match=re.escape(MESSAGE)):
        foreign(x)
    with pytest.raises(Refused):
        caller.gradients(foreign, x)


@each_pair
@pytest.mark.parametrize("out", [None, lambda x: x], ids=["while tracing", "while running"])
def test_an_exception_reaches_a_traced_caller_with_its_message(caller, callee, out):
    foreign = bridge.function(callee.name, out=out)(refuse)
    with pytest.raises(Exception, match=re.escape(MESSAGE)):
        caller.traced_gradients(lambda x: caller.sum(foreign(x)), caller.tensor(sample(2)))


@eager_and_traced
@pytest.mark.parametrize("caller", [TORCH, JAX], ids=repr)
def test_an_exception_in_the_backward_pass_reaches_the_caller(caller, mode):
    foreign = bridge.function("numpy", vjp=refuse, out=lambda x: x)(numpy.sin)
    with pytest.raises(Exception, match="the sensor is"):
        getattr(caller, mode)(lambda x: caller.sum(foreign(x)), caller.tensor(sample(2)))


def in_threads(function, items):
    """A deadlock fails the test instead of hanging it."""
    pool = concurrent.futures.ThreadPoolExecutor(4)
    try:
        return list(pool.map(function, items, timeout=120))
    finally:
        pool.shutdown(wait=False)


@each_pair
@eager_and_traced
@pytest.mark.parametrize("size", [3, 300])
def test_calls_nest(caller, callee, mode, size):
    inner = bridge.function(caller.name)(lambda x: caller.sin(x @ x))
    outer = bridge.function(callee.name)(lambda x: inner(x * 2) * x)
    x = sample(size, size) / size
    (found,) = getattr(caller, mode)(lambda x: caller.sum(outer(x)), caller.tensor(x))
    assert_close(found, TORCH.gradients(lambda x: (torch.sin(4 * x @ x) * x).sum(), TORCH.tensor(x))[0])


@each_pair
def test_threads_share_a_function(caller, callee):
    foreign = bridge.function(callee.name)(lambda x: callee.sum(x * x))

    def gradient(number):
        x = caller.tensor(numpy.full(1 + number % 3, number, "float32"))
        return values(caller.gradients(foreign, x)[0])[0]

    assert in_threads(gradient, range(40)) == list(range(0, 80, 2))


def test_threads_share_a_compiled_step_with_dropout():
    dropout, ones = bridge.function("torch")(torch.nn.Dropout()), jnp.ones(256)
    step = jax.jit(jax.grad(lambda x, y: (dropout(x) * y).sum(), (0, 1)))
    assert all(in_threads(lambda _: numpy.array_equal(*step(ones, ones)), range(200)))


def test_threads_share_a_compiled_jacobian_of_dropout():
    dropout, ones = bridge.function("torch")(torch.nn.Dropout()), jnp.ones(8)
    step = jax.jit(jax.jacrev(lambda x: (dropout(x),) * 2, has_aux=True))
    for jacobian, result in in_threads(lambda _: jax.block_until_ready(step(ones)), range(24)):
        assert_close(jacobian, numpy.diag(result))


def test_threads_share_nested_calls_whose_arguments_are_still_being_computed():
    product = jax.jit(lambda x: x @ x)
    inner = bridge.function("jax")(product)
    outer = bridge.function("torch")(lambda x: inner(x) + 1)
    step, x = jax.jit(jax.value_and_grad(lambda x: outer(x @ x).mean())), jnp.eye(256)
    assert set(in_threads(lambda _: float(step(product(product(x)))[0]), range(24))) == {1 + 1 / 256}
