"""JAX as the caller: its transformations and their compositions."""

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch
from dialects import JAX, TF, TORCH, assert_close, eager_and_jit, enable_x64, sample
from torch.utils.checkpoint import checkpoint

import bridge


def layer(m):
    return lambda x, w: m.sin(x @ w) * m.sum(x)


def summed(function):
    return lambda x, w: function(x, w).sum()


def scanned(function):
    return lambda xs, w: jax.lax.scan(lambda h, x: (function(h + x, w) / 4, None), xs[0], xs)[0]


def grad(function):
    return jax.grad(summed(function), 1)


def vmap(function):
    return jax.vmap(function, (0, None))


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "grad of jit": lambda f: grad(jax.jit(f)),
    "vmap": vmap,
    "vmap of another axis": lambda f: jax.vmap(f, (1, None), 1),
    "vmap of an empty axis": lambda f: lambda x, w: vmap(f)(x[:0], w),
    "jit of vmap": lambda f: jax.jit(vmap(f)),
    "vmap of jit": lambda f: vmap(jax.jit(f)),
    "vmap of grad": lambda f: vmap(grad(f)),
    "grad of vmap": lambda f: grad(vmap(f)),
    "jit of vmap of grad": lambda f: jax.jit(vmap(grad(f))),
    "jit of grad of vmap": lambda f: jax.jit(grad(vmap(f))),
    "scan": scanned,
    "grad of scan": lambda f: grad(scanned(f)),
    "jit of grad of scan of vmap": lambda f: lambda x, w: jax.jit(grad(scanned(vmap(f))))(x[:, None], w),
    "vmap of grad of scan": lambda f: lambda x, w: vmap(grad(scanned(f)))(x[:, :, None], w),
    "grad of cond": lambda f: grad(lambda x, w: jax.lax.cond(w[0, 0] > -2, f, lambda x, w: x, x, w)),
    "grad of checkpoint": lambda f: grad(jax.checkpoint(f)),
    "jacrev": lambda f: jax.jacrev(f, 1),
    "jit of jacrev": lambda f: jax.jit(jax.jacrev(f, 1)),
    "jacfwd": lambda f: jax.jacfwd(f, 1),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    x, w, transform = JAX.tensor(sample(3, 2, 3)), JAX.tensor(sample(3, 3, seed=1)), TRANSFORMS[name]
    expected = transform(layer(JAX))(x, w)
    for callee in (TORCH, TF) if "vmap" in name else (TORCH,):
        assert_close(transform(bridge.function(callee.name)(layer(callee)))(x, w), expected, 1e-4)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("form", [lambda module: module, torch.jit.script], ids=["module", "script"])
def test_shapes_are_inferred_without_data_and_without_touching_a_module(form):
    module = form(torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5), torch.nn.Dropout()))
    state = torch.get_rng_state()
    shape = jax.eval_shape(bridge.function("torch")(module), jax.ShapeDtypeStruct((1 << 36, 3), "float32"))
    assert (shape.shape, shape.dtype) == ((1 << 36, 5), "float32")
    assert module[1].num_batches_tracked == 0
    assert module[1].running_mean.tolist() == [0] * 5
    assert torch.equal(state, torch.get_rng_state())


def test_inferring_shapes_leaves_no_stand_in_in_a_module():
    class Positions(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            if not hasattr(self, "cache"):
                self.cache = torch.arange(len(x))
            self.calls += 1
            return x + self.cache * self.calls

    module = Positions()
    foreign = jax.jit(bridge.function("torch")(lambda x: module(x)))
    assert [foreign(jnp.zeros(3)).tolist() for _ in range(2)] == [[0, 1, 2], [0, 2, 4]]


def test_parameters_may_be_arguments():
    module, x = torch.nn.Linear(3, 1), torch.ones(3)
    foreign = bridge.function("torch")(lambda weights: torch.func.functional_call(module, weights, x).sum())
    gradients = jax.jit(jax.grad(foreign))(bridge.to(dict(module.named_parameters()), "jax"))
    module(x).backward()
    assert_close(gradients["weight"], module.weight.grad)


@pytest.mark.filterwarnings("ignore:Graph break")
def test_a_compiled_module_can_be_traced():
    module = torch.nn.Linear(3, 2)
    whole = hasattr(torch.compiler, "set_stance")  # Older releases cannot be told to stand back.
    foreign = bridge.function("torch")(torch.compile(module, fullgraph=whole, backend="eager"))
    assert_close(jax.jit(foreign)(jnp.ones(3)), module(torch.ones(3)))


def test_a_lazy_module_must_have_run_before_it_is_traced():
    foreign, x = bridge.function("torch")(torch.nn.LazyLinear(2)), jnp.ones(3)
    with pytest.raises(bridge.SpecError, match="LazyLinear has no weights yet"):
        jax.jit(foreign)(x)
    assert_close(foreign(x), jax.jit(foreign)(x))


def test_inference_follows_autocast():
    linear = torch.autocast("cpu")(torch.nn.Linear(3, 2).forward)
    assert jax.jit(bridge.function("torch")(lambda x: linear(x.cpu())))(jnp.ones(3)).dtype == "bfloat16"


def test_shapes_may_change_between_calls():
    foreign = jax.jit(bridge.function("torch")(lambda x: torch.cat([x, x])))
    assert [foreign(jnp.ones(size)).shape for size in (1, 3, 0, 1)] == [(2,), (6,), (0,), (2,)]


def test_wide_results_are_narrowed_as_jax_does():
    foreign = bridge.function("torch")(lambda x: (x.argmax(), x.double() * 2))
    for transform in (lambda f: f, jax.jit):
        index, doubled = transform(foreign)(jnp.array([1.0, 3.0]))
        assert (index.dtype, doubled.dtype, index, doubled.tolist()) == ("int32", "float32", 1, [2, 6])
        assert transform(jax.grad(lambda x: foreign(x)[1].sum()))(jnp.ones(2)).tolist() == [2, 2]


@eager_and_jit
def test_an_integer_that_jax_cannot_hold_is_refused(transform):
    foreign = bridge.function("torch")(lambda x: x.long() << 40)
    with pytest.raises(Exception, match=str(1 << 40)):
        transform(foreign)(jnp.ones(1)).block_until_ready()


def test_a_function_that_needs_data_asks_for_out():
    def positives(x):
        return x[x > 0] * x.max().item()

    x = jnp.array([1.0, -1, 2])
    assert bridge.function("torch")(positives)(x).tolist() == [2, 4]
    assert jax.grad(lambda x: bridge.function("torch")(positives)(x).sum())(x).tolist() == [2, 0, 2]
    with pytest.raises(bridge.SpecError, match="out="):
        jax.jit(bridge.function("torch")(positives))(x)
    declared = jax.jit(bridge.function("torch", out=bridge.TensorSpec((2,), "float32"))(positives))
    assert declared(x).tolist() == [2, 4]
    with pytest.raises(Exception, match=r"returned float32 of shape \(3,\), but was traced as"):
        declared(abs(x)).block_until_ready()


def test_out_may_be_a_container_or_a_function_of_the_arguments():
    def out(x, *, copies):
        return {
            "tiled": bridge.TensorSpec((x.shape[0] * copies,), x.dtype),
            "n": bridge.TensorSpec((), "int32"),
        }

    @bridge.function("numpy", out=out)
    def foreign(x, *, copies):
        return {"n": numpy.count_nonzero(x), "tiled": numpy.tile(x, copies)}

    result = jax.jit(lambda x: foreign(x, copies=2))(jnp.array([0.0, 4]))
    assert (result["n"], result["tiled"].tolist()) == (1, [0, 4, 0, 4])


def test_a_pullback_outlives_later_forward_passes():
    foreign = jax.jit(bridge.function("torch")(torch.nn.Dropout()))
    passes = [jax.vjp(foreign, jnp.ones(64)) for _ in range(3)]
    for result, pullback in passes:
        assert_close(pullback(jnp.ones(64))[0], result)


@eager_and_jit
def test_labels_reach_pytorch_as_int64(transform):
    logits, labels = sample(4, 3), numpy.int32([0, 2, 1, 2])
    found = transform(jax.grad(bridge.function("torch")(torch.nn.functional.cross_entropy)))(
        *map(jnp.asarray, (logits, labels))
    )
    assert_close(found, (jax.nn.softmax(logits) - jax.nn.one_hot(labels, 3)) / 4)
    with enable_x64(True):
        assert bridge.function("torch")(torch.neg)(jnp.asarray(labels)).dtype == "int32"


@eager_and_jit
def test_a_shape_may_be_returned(transform):
    foreign = bridge.function("torch")(lambda x: (x.T, x.shape))
    assert transform(lambda x: foreign(x)[0].reshape(foreign(x)[1]))(jnp.ones((2, 3))).shape == (2, 3)
    assert transform(lambda x: jnp.zeros(bridge.function("torch")(lambda x: x.shape)(x)))(
        jnp.ones(2)
    ).shape == (2,)


def test_a_symbolic_batch_size_as_keras_has():
    export = pytest.importorskip("jax.export")
    (batch,) = export.symbolic_shape("batch")
    x, linear = jax.ShapeDtypeStruct((batch, 3), "float32"), torch.nn.Linear(3, 5)
    assert jax.eval_shape(bridge.function("torch")(linear), x).shape == (batch, 5)
    assert jax.eval_shape(bridge.function("torch")(torch.flatten), x).shape == (3 * batch,)
    with pytest.raises(bridge.SpecError, match="not in proportion to the symbol batch"):
        jax.eval_shape(bridge.function("torch")(lambda x: x[:8]), x)


@eager_and_jit
@pytest.mark.parametrize("inner", [lambda f: f, jax.grad], ids=["call", "gradient"])
def test_vmap_makes_one_call_where_pytorch_can(transform, inner):
    calls, x = [], JAX.tensor(sample(50, 3))
    foreign = bridge.function("torch", out=bridge.TensorSpec((), "float32"))(
        lambda x: calls.append(1) or x.sin().sum()
    )
    assert_close(transform(jax.vmap(inner(foreign)))(x), jax.vmap(inner(lambda x: jnp.sin(x).sum()))(x))
    assert len(calls) == (2 if inner is jax.grad else 1)


@eager_and_jit
def test_vmap_loops_over_a_function_that_looks_at_values(transform):
    foreign = jax.vmap(bridge.function("torch", out=lambda x: x)(lambda x: x * x if x > 0 else -x))
    found = transform(jax.value_and_grad(lambda x: foreign(x).sum()))(jnp.array([3.0, -1]))
    assert (found[0], found[1].tolist()) == (10, [6, -1])


@eager_and_jit
def test_vmap_of_a_handwritten_gradient(transform):
    foreign = bridge.function("numpy", out=lambda x, w: x, vjp=lambda args, g: (g * args[1], g * args[0]))(
        numpy.multiply
    )
    x, w = jnp.array([1.0, 10]), jnp.float32(3)
    for_x, for_w = transform(jax.grad(lambda *args: jax.vmap(foreign, (0, None))(*args).sum(), (0, 1)))(x, w)
    assert (for_x.tolist(), for_w) == ([3, 3], 11)
    assert transform(jax.vmap(jax.grad(foreign, 1), (0, None)))(x, w).tolist() == [1, 10]


@pytest.mark.parametrize(
    "plain", [int, lambda x: bool(x > 1), lambda x: x if x > 1 else None], ids=["int", "bool", "None"]
)
def test_vmap_refuses_plain_values_that_differ_among_items(plain):
    foreign = jax.vmap(bridge.function("torch")(lambda x: (x, plain(x))))
    with pytest.raises(bridge.SpecError, match="must be the same for every item"):
        foreign(jnp.array([1.0, 2]))


@eager_and_jit
@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_inside_the_function(transform, reentrant):
    linear, x = torch.nn.Linear(3, 3), sample(3)
    foreign = bridge.function("torch")(
        lambda x: checkpoint(lambda x: linear(x).sin(), x, use_reentrant=reentrant).sum()
    )
    assert_close(
        transform(jax.grad(foreign))(JAX.tensor(x)),
        TORCH.gradients(lambda x: linear(x).sin().sum(), TORCH.tensor(x))[0],
    )
    assert linear.weight.grad is None


def test_derivatives_can_be_transposed():
    def transposed(function):
        x = JAX.tensor(sample(2, 3))
        pushed = jax.vmap(lambda tangent: jax.jvp(function, (x[0],), (tangent,))[1])
        return jax.linear_transpose(pushed, x)(x)[0]

    assert_close(
        transposed(bridge.function("torch")(lambda x: x.sin().cumsum(0))),
        transposed(lambda x: jnp.sin(x).cumsum()),
    )
