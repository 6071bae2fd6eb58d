"""Gradients equal those of the same function written in the caller's own framework."""

import jax
import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from dialects import (
    JAX,
    TF,
    TORCH,
    assert_close,
    each_caller,
    each_pair,
    eager_and_traced,
    sample,
    values,
)

import bridge

TOLERANCES = {"float32": 1e-5, "float64": 1e-12, "bfloat16": 6e-2, "complex64": 1e-5}


def layer(m):
    # The conjugate makes it not holomorphic, so a gradient in the wrong convention cannot pass.
    return lambda x, w: m.sin(x @ w) * m.conj(x)


def loss_of(m, function):
    return lambda x, w: m.sum(m.real(m.sin(function(x * w, w)) * x))


@each_pair
@eager_and_traced
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_gradients_equal_native_ones(caller, callee, mode, dtype):
    foreign = bridge.function(callee.name)(layer(callee))
    arrays = sample(3, 3, dtype=dtype), sample(3, 3, dtype=dtype, seed=1)
    with caller.precision(dtype):
        found = getattr(caller, mode)(loss_of(caller, foreign), *map(caller.tensor, arrays))
        expected = caller.gradients(loss_of(caller, layer(caller)), *map(caller.tensor, arrays))
    for gradient, native in zip(found, expected, strict=True):
        assert isinstance(gradient, caller.type)
        assert bridge.dtype(gradient.dtype) == bridge.dtype(dtype)
        assert_close(gradient, native, TOLERANCES[dtype])


@pytest.mark.parametrize("caller", [TORCH, TF], ids=repr)
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_jitted_function_has_the_same_gradients(caller, dtype):
    foreign = bridge.function("jax")(jax.jit(layer(JAX)))
    for seed in (0, 2):
        arrays = sample(3, 3, dtype=dtype, seed=seed), sample(3, 3, dtype=dtype, seed=1)
        found = caller.gradients(loss_of(caller, foreign), *map(caller.tensor, arrays))
        expected = caller.gradients(loss_of(caller, layer(caller)), *map(caller.tensor, arrays))
        for gradient, native in zip(found, expected, strict=True):
            assert_close(gradient, native, TOLERANCES[dtype])


@each_pair
@eager_and_traced
def test_each_gradient_has_the_dtype_of_its_argument(caller, callee, mode):
    foreign = bridge.function(callee.name)(
        lambda x, y: callee.cast(callee.cast(x, "float32") * y, "complex64")
    )
    x, y = sample(4, dtype="bfloat16"), sample(4, seed=1)
    found = getattr(caller, mode)(
        lambda x, y: caller.sum(caller.real(foreign(x, y))), caller.tensor(x), caller.tensor(y)
    )
    assert [values(gradient).dtype.name for gradient in found] == ["bfloat16", "float32"]
    assert_close(found[0], y, 1e-2)
    assert_close(found[1], x)


@each_pair
@eager_and_traced
def test_unused_arguments_and_results(caller, callee, mode):
    foreign = bridge.function(callee.name)(lambda x, y, z: (x * x, y * y, callee.cast(x, "int32")))
    x = sample(4)
    found = getattr(caller, mode)(
        lambda *args: caller.sum(foreign(*args)[0]), *(caller.tensor(x) for _ in range(3))
    )
    for gradient, expected in zip(found, (2 * x, 0 * x, 0 * x), strict=True):
        assert_close(gradient, expected)


@each_pair
@eager_and_traced
def test_one_tensor_in_several_places(caller, callee, mode):
    @bridge.function(callee.name)
    def foreign(x, y):
        product = x * y
        return product, product, x

    def loss(x):
        first, second, third = foreign(x, x)
        return caller.sum(first + 2 * second + 5 * third)

    assert_close(getattr(caller, mode)(loss, caller.tensor(sample(4)))[0], 6 * sample(4) + 5)


@each_caller
@eager_and_traced
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_numpy_with_a_handwritten_gradient(caller, mode, dtype):
    def vjp(args, gradient):
        x, scale = args
        return (gradient * numpy.conj(scale * numpy.cos(x)), None)

    @bridge.function("numpy", vjp=vjp, out=lambda x, scale=3: x)
    def foreign(x, scale=3):
        assert type(x) is numpy.ndarray
        return scale * numpy.sin(x)

    x = sample(4, dtype=dtype)
    found = getattr(caller, mode)(lambda x: caller.sum(caller.real(foreign(x) * x)), caller.tensor(x))
    expected = caller.gradients(lambda x: caller.sum(caller.real(3 * caller.sin(x) * x)), caller.tensor(x))
    assert_close(found[0], expected[0])


def test_a_handwritten_gradient_follows_containers_and_is_cast():
    def vjp(args, gradients):
        (parts,) = args
        assert_close(gradients["unused"], numpy.zeros(2))
        wide = gradients["product"].astype("float64")
        return ({"b": wide * parts["a"], "a": wide * parts["b"]},)

    foreign = bridge.function("numpy", vjp=vjp)(lambda p: {"product": p["a"] * p["b"], "unused": p["a"]})
    a, b = torch.tensor([1.0, 2], requires_grad=True), torch.tensor([3.0, 4], requires_grad=True)
    foreign({"a": a, "b": b})["product"].sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), a.grad.dtype) == ([3, 4], [1, 2], torch.float32)


def test_a_handwritten_gradient_replaces_the_frameworks_own():
    rounded = bridge.function("jax", vjp=lambda args, gradient: (gradient,))(jnp.round)
    x = torch.tensor([0.4, 1.7], requires_grad=True)
    (rounded(x) * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ((None,), "no gradient for an argument of shape"),
        ((numpy.ones(3),), r"of shape \(3,\) for an argument"),
    ],
)
def test_a_faulty_handwritten_gradient_is_refused(gradients, message):
    foreign = bridge.function("numpy", vjp=lambda args, gradient: gradients)(numpy.sin)
    with pytest.raises(bridge.SpecError, match=message):
        foreign(torch.ones(2, requires_grad=True)).sum().backward()


@each_caller
@eager_and_traced
def test_numpy_without_a_vjp_raises_rather_than_giving_zeros(caller, mode):
    foreign = bridge.function("numpy", out=lambda x: x)(numpy.sin)
    with pytest.raises(Exception, match="numpy computes no gradients"):
        getattr(caller, mode)(lambda x: caller.sum(foreign(x)), caller.tensor(sample(3)))


@pytest.mark.parametrize(
    ("caller", "name", "detached"),
    [(JAX, "torch", lambda x: x.detach() * 2), (TORCH, "tensorflow", lambda x: tf.constant(x.numpy() * 2))],
    ids=["torch", "tensorflow"],
)
def test_a_function_that_leaves_its_autodiff_raises(caller, name, detached):
    foreign = bridge.function(name)(detached)
    with pytest.raises(RuntimeError, match="no result of the function is connected"):
        caller.gradients(lambda x: caller.sum(foreign(x)), caller.tensor(sample(3)))


def test_a_python_float_is_a_result_and_never_a_constant():
    total = bridge.function("numpy", vjp=lambda args, g: (g * 2 * args[0],))(lambda x: float(x @ x))
    assert jax.grad(total)(jnp.ones(2)).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="no result of the function is connected"):
        jax.grad(bridge.function("torch")(lambda x: x.sum().item()))(jnp.ones(2))


def curved(m):
    return lambda x: m.sin(x * m.conj(x) + x) * m.sum(x)


def jax_hvp(loss, x):
    return jax.grad(lambda x: jnp.vdot(jnp.cos(x), jax.grad(loss)(x)).real)(x)


JAX_DERIVATIVES = {
    "grad of grad": jax_hvp,
    "jit of grad of grad": lambda loss, x: jax.jit(lambda x: jax_hvp(loss, x))(x),
    "third": lambda loss, x: jax.grad(lambda x: jax_hvp(loss, x).real.sum())(x),
    "jvp": lambda loss, x: jax.jvp(loss, (x,), (jnp.cos(x),))[1],
    "jvp of grad": lambda loss, x: jax.jvp(jax.grad(loss), (x,), (jnp.cos(x),))[1],
}


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("derivative", JAX_DERIVATIVES)
def test_higher_derivatives_of_pytorch_in_jax(derivative, dtype):
    x, derive = JAX.tensor(sample(3, dtype=dtype)), JAX_DERIVATIVES[derivative]
    found, expected = (
        derive(lambda x, function=function: jnp.sin(function(x)).real.sum(), x)
        for function in (bridge.function("torch")(curved(TORCH)), curved(JAX))
    )
    assert_close(found, expected, 1e-4)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_hessian_of_pytorch_in_jax(transform):
    x, foreign = JAX.tensor(sample(3)), bridge.function("torch")(curved(TORCH))
    assert_close(transform(jax.hessian(foreign))(x), jax.hessian(curved(JAX))(x), 1e-4)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_derivatives_of_jax_in_pytorch_match_finite_differences(transform, dtype):
    foreign = bridge.function("jax")(transform(curved(JAX)))
    x = TORCH.tensor(sample(2, dtype=dtype)).requires_grad_()
    assert torch.autograd.gradcheck(foreign, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(foreign, x)


def test_the_second_derivative_of_a_linear_function_is_zero():
    foreign = bridge.function("torch")(lambda x: 3 * x)
    assert jax.grad(jax.grad(foreign))(jnp.float32(2)) == 0


def second_derivative(caller, function, x):
    if caller is TORCH:
        (first,) = torch.autograd.grad(function(x.requires_grad_()).sum(), x, create_graph=True)
        return torch.autograd.grad(first.sum(), x)[0]
    return caller.gradients(
        lambda x: caller.sum(caller.gradients(lambda x: caller.sum(function(x)), x)[0]), x
    )[0]


@each_pair
def test_second_derivatives_between_all_pairs(caller, callee):
    foreign = bridge.function(callee.name)(lambda x: x * x * x)
    assert_close(second_derivative(caller, foreign, caller.tensor(sample(3))), 6 * sample(3))


@each_caller
def test_a_second_derivative_of_a_handwritten_gradient_raises(caller):
    foreign = bridge.function("numpy", out=lambda x: x, vjp=lambda args, g: (g * numpy.cos(args[0]),))(
        numpy.sin
    )
    with pytest.raises(NotImplementedError, match="Second derivatives"):
        second_derivative(caller, foreign, caller.tensor(sample(3)))


def square_with(backward):
    class Square(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: x * x)
        setup_context = staticmethod(lambda ctx, inputs, _: ctx.save_for_backward(*inputs))

    Square.backward = staticmethod(backward)
    return bridge.function("torch")(lambda x: (Square.apply(x) + x).sum())


def square_gradient(ctx, gradient):
    return 2 * gradient * ctx.saved_tensors[0]


@tf.custom_gradient
def square_in_tensorflow(x):
    return x * x, lambda gradient: tf.stop_gradient(2 * gradient * x)


@pytest.mark.parametrize(
    "foreign",
    [
        square_with(torch.autograd.function.once_differentiable(square_gradient)),
        square_with(lambda ctx, gradient: square_gradient(ctx, gradient).detach()),
        bridge.function("tensorflow")(lambda x: TF.sum(square_in_tensorflow(x))),
    ],
    ids=["declared", "detached", "tensorflow"],
)
def test_a_backward_pass_that_cannot_be_differentiated_raises(foreign):
    x = jnp.ones(2)
    assert jax.grad(foreign)(x).tolist() in ([2, 2], [3, 3])
    for derive in (lambda x: jax.jvp(foreign, (x,), (x,)), jax.jacfwd(foreign), jax.hessian(foreign)):
        with pytest.raises(NotImplementedError, match="only once"):
            derive(x)


def test_a_custom_backward_pass_that_can_be_differentiated_is():
    assert_close(jax.hessian(square_with(square_gradient))(jnp.ones(2)), 2 * numpy.eye(2))
