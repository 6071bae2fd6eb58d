"""What may be passed and returned, who counts as the caller, and what is refused."""

import collections
import dataclasses
import functools
import inspect
import io
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy
import pyarrow
import pytest
import tensorflow as tf
import torch
from dialects import JAX, TORCH, assert_close, each_callee, each_pair, eager_and_traced, sample, values

import bridge

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    table: object
    ids: object
    label: str


@each_pair
@eager_and_traced
def test_containers_keywords_plain_values_and_integers(caller, callee, mode):
    def written(m):
        def function(batch, weights, power, *, bias=None, negate=False):
            assert (batch.label, bias, type(power)) == ("rows", None, int)
            rows = m.take(batch.table, batch.ids) ** power * weights["scale"][0]
            return {
                "rows": Pair(-rows if negate else rows, batch.ids + 1),
                "label": batch.label,
                "none": None,
            }

        return function

    def loss_of(function):
        def loss(table, scale):
            result = function(Batch(table, ids, "rows"), power=2, weights={"scale": [scale]}, negate=True)
            assert (result["label"], result["none"]) == ("rows", None)
            return caller.sum(result["rows"].first * caller.cast(result["rows"].second, "float32"))

        return loss

    ids, arrays = caller.tensor(numpy.int32([2, 0, 2])), (sample(4), sample(3, seed=1))
    foreign = bridge.function(callee.name)(written(callee))
    found = getattr(caller, mode)(loss_of(foreign), *map(caller.tensor, arrays))
    expected = caller.gradients(loss_of(written(caller)), *map(caller.tensor, arrays))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


@each_pair
def test_shapes_change_between_calls(caller, callee):
    foreign = bridge.function(callee.name)(lambda x: callee.sum(x * x))
    for shape in [(2,), (3, 4), (), (0, 3)]:
        assert_close(caller.gradients(foreign, caller.tensor(sample(*shape)))[0], 2 * sample(*shape))


@each_callee
@pytest.mark.parametrize("target", ["numpy", "arrow", "mlx", "onnxruntime"])
def test_other_targets_get_the_call_alone(callee, target):
    x = bridge.to(sample(4), target)
    result = bridge.function(callee.name)(callee.sin)(x)
    assert type(result) is type(x)
    assert_close(result, numpy.sin(sample(4)))


def test_a_bridge_tensor_gives_a_bridge_tensor():
    result = bridge.function("torch")(torch.cos)(bridge.zeros(2, "float32"))
    assert (type(result), values(result).tolist()) == (bridge.Tensor, [1, 1])


def test_a_function_written_for_another_target():
    foreign = bridge.function("arrow")(lambda x: x.take(pyarrow.array([1, 0])))
    assert foreign(torch.tensor([1, 2])).tolist() == [2, 1]


@each_callee
def test_with_its_own_tensors_it_is_the_function_as_written(callee):
    x = callee.tensor(sample(2))
    assert bridge.function(callee.name)(lambda x: x)(x) is x
    assert bridge.function(callee.name)(lambda n: n + 1)(1) == 2


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_numpy_arrays_and_the_functions_own_tensors_are_constants(transform):
    foreign = bridge.function("torch")(lambda a, x, b: torch.mul(a, x) * b)
    gradient = jax.grad(lambda x: foreign(numpy.float32([2, 3]), x, torch.tensor([5.0, 7])).sum())
    assert transform(gradient)(jnp.ones(2)).tolist() == [10, 21]


def test_numpy_arrays_beside_its_own_tensors_are_converted():
    x = torch.ones(2, requires_grad=True)
    bridge.function("torch")(torch.dot)(numpy.float32([2, 3]), x).backward()
    assert x.grad.tolist() == [2, 3]


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_random_key_may_be_passed_to_jax(transform):
    noisy = transform(lambda key, x: x * jax.random.normal(key, x.shape))
    x = torch.ones(3, requires_grad=True)
    bridge.function("jax")(noisy)(jax.random.key(1), x).sum().backward()
    assert_close(x.grad, noisy(jax.random.key(1), jnp.ones(3)))


def test_a_jitted_function_with_static_arguments():
    foreign = bridge.function("jax")(jax.jit(lambda x, n, how: getattr(x[:n], how)(), static_argnums=(1, 2)))
    for count, how, expected in [(2, "sum", [1, 1, 0]), (1, "sum", [1, 0, 0]), (2, "mean", [0.5, 0.5, 0])]:
        (found,) = TORCH.gradients(lambda x, count=count, how=how: foreign(x, count, how), torch.ones(3))
        assert found.tolist() == expected


def test_a_jitted_function_may_donate_its_argument():
    foreign = bridge.function("jax")(jax.jit(lambda x: x * x, donate_argnums=0))
    x = torch.full((64,), 3.0)
    assert foreign(x).tolist() == [9] * 64
    assert TORCH.gradients(lambda x: foreign(x).sum(), x)[0].tolist() == [6] * 64
    assert x.tolist() == [3] * 64


def test_token_ids_reach_jax_in_the_width_that_it_computes_in():
    foreign = bridge.function("jax")(lambda ids: ids + 1)
    assert foreign(torch.tensor([4])).tolist() == [5]
    with pytest.raises(bridge.BridgeError, match=str(1 << 40)):
        foreign(torch.tensor([1 << 40]))


@each_callee
def test_strided_arguments_and_results(callee):
    x = sample(3, 4)
    assert_close(bridge.function(callee.name)(lambda x: x[::2] + 0)(x.T[::-1]), x.T[::-1][::2])
    transposed = bridge.function("torch")(lambda x: x.conj().T.expand(2, -1, -1))
    z = sample(3, 4, dtype="complex64")
    assert_close(jax.jit(transposed)(JAX.tensor(z)), numpy.stack([z.conj().T] * 2))


def test_a_method_can_be_decorated():
    class Spring:
        stiffness = 3.0

        @bridge.function("jax")
        def energy(self, x):
            return self.stiffness * jnp.sum(x**2)

    assert TORCH.gradients(Spring().energy, torch.ones(1))[0].tolist() == [6]


@bridge.function(jax)
def documented(x, scale=2):
    """Scales."""
    return x * scale


def test_it_keeps_its_name_documentation_and_signature_and_can_be_pickled():
    assert (documented.__name__, documented.__doc__) == ("documented", "Scales.")
    assert str(inspect.signature(documented)) == "(x, scale=2)"
    assert pickle.loads(pickle.dumps(documented)) is documented


def doubled(x):
    return x * 2


@pytest.mark.parametrize(
    "written",
    [doubled, documented, functools.partial(operator.mul, 2)],
    ids=["function", "wrapper", "partial"],
)
def test_a_model_that_holds_a_wrapper_can_be_saved(written):
    model, file = torch.nn.Identity(), io.BytesIO()
    model.double_it = bridge.function("jax")(written)
    torch.save(model, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert TORCH.gradients(loaded.double_it, torch.ones(()))[0] == 2


def test_a_decorated_module_is_pickled_with_its_weights():
    foreign, x = bridge.function("torch")(torch.nn.Linear(2, 2)), jnp.ones(2)
    assert_close(jax.jit(pickle.loads(pickle.dumps(foreign)))(x), foreign(x))


def test_two_callers_with_gradients_are_refused():
    with pytest.raises(TypeError, match="both torch and tensorflow"):
        documented(torch.ones(1), tf.ones(1))


@pytest.mark.parametrize(
    ("decorate", "error", "message"),
    [
        (lambda: bridge.function(jnp.sin), TypeError, "needs the name of a framework"),
        (lambda: bridge.function("theano"), ValueError, "Unknown target 'theano'"),
        (lambda: bridge.function("jax")(3), TypeError, "decorates a function"),
        (lambda: bridge.function("numpy", vjp=3), TypeError, "vjp must be a function"),
        (lambda: bridge.function("numpy", out=(2, 3)), TypeError, "TensorSpec for each result"),
        (lambda: bridge.function("numpy", out=bridge.TensorSpec(None, "int8")), bridge.SpecError, "a shape"),
    ],
)
def test_bad_options_are_refused_at_once(decorate, error, message):
    with pytest.raises(error, match=message):
        decorate()
