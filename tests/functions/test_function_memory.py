"""The function cannot disturb its caller's memory, and nothing dangles or leaks."""

import gc
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from dialects import JAX, TF, TORCH, assert_close, each_pair, eager_and_jit, sample, values

import bridge

SIZE = 1 << 14


def address(tensor):
    return bridge.view(tensor).data_ptr


@pytest.mark.parametrize(("caller", "callee"), [(TORCH, JAX), (TORCH, TF), (JAX, TF), (TF, JAX)], ids=repr)
def test_a_framework_that_never_writes_shares_its_arguments(caller, callee):
    seen = []
    x = caller.tensor(sample(SIZE))
    bridge.function(callee.name)(lambda x: (seen.append(address(x)), x + 1)[1])(x)
    assert seen == [address(x)]


def test_numpy_gets_a_read_only_view():
    seen = []
    x = torch.ones(SIZE)
    bridge.function("numpy")(lambda x: (seen.append((address(x), x.flags.writeable)), x + 1)[1])(x)
    assert seen == [(address(x), False)]


@pytest.mark.parametrize("name", ["torch", "numpy", "tensorflow"])
def test_a_compiled_call_copies_each_argument_once(name):
    seen, x = [], JAX.tensor(sample(SIZE))
    foreign = jax.jit(bridge.function(name, out=lambda x: x)(lambda x: (seen.append(address(x)), x + 1)[1]))
    foreign(x).block_until_ready()
    with bridge.track_copies() as copies:
        foreign(x).block_until_ready()
    assert address(x) not in seen
    assert [copy.nbytes_copied for copy in copies] == [4 * SIZE]


@each_pair
def test_each_result_is_copied_at_most_once(caller, callee):
    foreign, x = bridge.function(callee.name)(callee.sin), caller.tensor(sample(SIZE))
    with bridge.track_copies() as copies:
        foreign(x)
    of_the_argument = 4 * SIZE if callee is TORCH else 0
    assert sum(copy.nbytes_copied for copy in copies) - of_the_argument <= 4 * SIZE


CALLEES = {
    "jax": ("jax", jnp.exp),
    "jitted": ("jax", jax.jit(jnp.exp)),
    "tensorflow": ("tensorflow", tf.exp),
}


@pytest.mark.parametrize("kind", CALLEES)
def test_writing_to_a_result_leaves_the_residual_alone(kind):
    name, exp = CALLEES[kind]
    x = TORCH.tensor(sample(SIZE)).requires_grad_()
    bridge.function(name)(exp)(x).mul_(2).sum().backward()
    assert_close(x.grad, 2 * numpy.exp(sample(SIZE)))


@pytest.mark.parametrize("kind", CALLEES)
def test_writing_to_an_argument_before_the_backward_pass_raises(kind):
    name, exp = CALLEES[kind]
    x = torch.ones(SIZE, requires_grad=True) * 1
    result = bridge.function(name)(exp)(x)
    x.zero_()
    assert_close(result, numpy.full(SIZE, numpy.e))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_writing_to_a_constant_before_the_backward_pass_changes_nothing():
    scale, x = (
        bridge.to(numpy.full(SIZE, 2, "float32"), "numpy", copy=True),
        torch.ones(SIZE).requires_grad_(),
    )
    result = bridge.function("jax")(jnp.multiply)(x, scale)
    scale[:] = 0
    result.sum().backward()
    assert set(x.grad.tolist()) == {2}


def test_assigning_to_a_variable_before_the_backward_pass_changes_nothing():
    variable = tf.Variable(tf.fill([SIZE], 3.0))
    with tf.GradientTape() as tape:
        result = bridge.function("torch")(torch.square)(variable)
    variable.assign_add(tf.ones(SIZE))
    assert set(values(tape.gradient(result, variable))) == {6}


@pytest.mark.parametrize("name", ["jax", "tensorflow", "numpy"])
def test_a_result_that_is_the_argument_is_a_tensor_of_its_own(name):
    x = torch.ones(SIZE)
    bridge.function(name)(lambda x: x)(x).zero_()
    assert x.sum() == SIZE


def test_a_gradient_is_a_tensor_of_its_own():
    x, y = (torch.ones(SIZE, requires_grad=True) for _ in range(2))
    seed = torch.ones(SIZE)
    bridge.function("jax")(lambda x, y: x + y)(x, y).backward(seed)
    x.grad.zero_()
    assert y.grad.sum() == seed.sum() == SIZE


@eager_and_jit
def test_a_function_may_reuse_its_result(transform):
    total = torch.zeros(SIZE)
    accumulate = transform(bridge.function("torch")(total.add_))
    first = accumulate(jnp.ones(SIZE)).block_until_ready()
    second = accumulate(jnp.ones(SIZE)).block_until_ready()
    assert (first[0], second[0]) == (1, 2)


def write_through_numpy(x):
    x.numpy()[:] *= 2
    return x


@eager_and_jit
@pytest.mark.parametrize(
    "double",
    [lambda x: x.mul_(2), lambda x: x.data.mul_(2), write_through_numpy],
    ids=["in place", "through data", "through numpy"],
)
def test_pytorch_may_write_to_its_argument_on_any_call(transform, double):
    x, foreign = (
        jnp.ones(SIZE),
        bridge.function("torch", out=lambda x: x)(lambda x: double(x) if writes else x * 2),
    )
    call = transform(lambda x: foreign(x) + x)
    for writes in (False, True, True):  # noqa: B007
        assert (set(call(x).tolist()), set(values(x))) == ({3}, {1})


@eager_and_jit
def test_numpy_may_not_write_to_its_argument(transform):
    x, foreign = jnp.ones(SIZE), bridge.function("numpy", out=lambda x: x)(lambda x: numpy.add(x, 2, out=x))
    with pytest.raises(Exception, match="read-only"):
        transform(foreign)(x).block_until_ready()
    assert set(values(x)) == {1}


@eager_and_jit
def test_an_operation_in_place_has_its_gradient(transform):
    x, foreign = jnp.array([-1.0, 2]), bridge.function("torch")(torch.nn.ReLU(inplace=True))
    assert transform(jax.grad(lambda x: (foreign(x) * x).sum()))(x).tolist() == [0, 4]
    assert values(x).tolist() == [-1, 2]


@pytest.mark.parametrize("target", ["jax", "tensorflow", "numpy"])
def test_batch_norm_in_training_leaves_the_callers_statistics_alone(target):
    x, mean, variance = bridge.to(
        [sample(4, 64), numpy.zeros(64, "f"), numpy.ones(64, "f")], target, copy=True
    )
    foreign = bridge.function("torch")(torch.nn.functional.batch_norm)
    for training in (False, True):
        foreign(x, mean, variance, training=training)
    assert (set(values(mean)), set(values(variance))) == ({0}, {1})


@eager_and_jit
def test_a_backward_pass_may_write_to_its_gradient(transform):
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, gradient: gradient.neg_())

    seed = jnp.ones(SIZE)
    pull = transform(lambda seed: jax.vjp(bridge.function("torch")(Reversed.apply), seed)[1](seed)[0])
    assert (set(values(pull(seed))), set(values(seed))) == ({-1}, {1})


KEEPERS = {
    "the tensor": ("torch", lambda x: x),
    "a view": ("torch", lambda x: x[1:].detach()),
    "its array": ("torch", lambda x: x.numpy()[1:]),
    "a bridge tensor": ("torch", bridge.view),
    "a jax array": ("torch", lambda x: bridge.to(x, "jax")),
    "an array": ("numpy", lambda x: x),
    "a view of an array": ("numpy", lambda x: x[1:]),
    "a tensorflow tensor": ("tensorflow", lambda x: x),
}


@pytest.mark.parametrize("what", KEEPERS)
def test_an_argument_that_outlives_a_compiled_call_keeps_its_values(what):
    first_kept = 2
    (name, keep), kept = KEEPERS[what], []

    @bridge.function(name, out=lambda x: x)
    def foreign(x):
        if step >= first_kept:
            kept.append(keep(x))
        return x + 1

    compiled = jax.jit(lambda x: foreign(x * 2) * 3)
    for step in range(5):
        compiled(jnp.full(SIZE, step, "float32")).block_until_ready()
    assert [set(values(x)) for x in kept] == [{2 * step} for step in range(first_kept, 5)]


def test_an_argument_in_a_traceback_keeps_its_values():
    errors = []

    @bridge.function("torch", out=lambda x: x)
    def foreign(x):
        errors.append(ValueError(x))
        raise errors[-1]

    compiled = jax.jit(lambda x: foreign(x * 2) * 3)
    for step in range(3):
        with pytest.raises(Exception, match="ValueError"):
            compiled(jnp.full(SIZE, step, "float32")).block_until_ready()
    assert [set(error.args[0].tolist()) for error in errors] == [{0}, {2}, {4}]


def torch_step():
    foreign, x = bridge.function("jax")(jax.jit(jnp.sin)), torch.ones(4, requires_grad=True)
    return lambda: foreign(x).sum().backward()


def abandoned_torch_step():
    foreign, x = bridge.function("tensorflow")(tf.sin), torch.ones(4, requires_grad=True)
    return lambda: foreign(x)


def compiled_torch_step():
    foreign, x = bridge.function("jax")(jax.jit(jnp.sin)), torch.ones(4, requires_grad=True)
    compiled = torch.compile(lambda x: foreign(x).sum(), fullgraph=True, backend="aot_eager")
    return lambda: compiled(x).backward()


def jax_step(transform=lambda f: f):
    foreign, x = bridge.function("torch")(torch.sin), jnp.ones(4)
    gradient = transform(jax.grad(lambda x: foreign(x).sum()))
    return lambda: gradient(x).block_until_ready()


def tensorflow_step(transform=lambda f: f):
    foreign, x = bridge.function("torch")(torch.sin), tf.ones(4)
    return transform(lambda: TF.gradients(foreign, x))


STEPS = {
    "torch": torch_step,
    "torch without backward": abandoned_torch_step,
    "torch.compile": compiled_torch_step,
    "jax": jax_step,
    "jit": lambda: jax_step(jax.jit),
    "tensorflow": tensorflow_step,
    "tf.function": lambda: tensorflow_step(tf.function),
}


@pytest.mark.parametrize("kind", STEPS)
def test_steps_leave_nothing_behind(kind):
    def after(count):
        for _ in range(count):
            step()
        gc.collect()
        sys._clear_type_cache()  # It keeps thousands of the names that C++ bindings make for each look-up.
        return numpy.array([bridge.live_count(), sys.getallocatedblocks()])

    step = STEPS[kind]()
    before = after(20)
    storages, blocks = after(100) - before
    assert storages < 10
    assert blocks < 90


def test_a_forward_pass_is_freed_by_its_backward_pass_without_the_collector():
    foreign, x = bridge.function("jax")(jax.jit(jnp.exp)), torch.ones(77, requires_grad=True)
    gc.disable()
    try:
        result = foreign(x).sum()
        assert (77,) in [array.shape for array in jax.live_arrays()]
        result.backward()
        assert (77,) not in [array.shape for array in jax.live_arrays()]
    finally:
        gc.enable()


UNUSED = {
    "has_aux": lambda f: jax.jit(jax.grad(lambda x: (x.sum(), f(x)), has_aux=True)),
    "stop_gradient": lambda f: jax.jit(jax.grad(lambda x: (jax.lax.stop_gradient(f(x)) * x).sum())),
    "dropped pullback": lambda f: lambda x: jax.vjp(f, x)[0],
    "dropped pullback of jit": lambda f: lambda x, f=jax.jit(f): jax.vjp(f, x)[0],  # noqa: B008
}


@pytest.mark.parametrize("kind", UNUSED)
def test_activations_are_not_kept_for_a_gradient_that_is_never_taken(kind):
    activations = []

    def metric(x):
        hidden = x.exp()
        activations.append(weakref.ref(hidden.untyped_storage()))
        return hidden.sin()

    step = UNUSED[kind](bridge.function("torch", out=lambda x: x)(metric))
    for _ in range(5):
        jax.block_until_ready(step(jnp.ones(4)))
    gc.collect()
    assert [activation() for activation in activations] == [None] * 5
