"""PyTorch as the caller: autograd, torch.func and torch.compile."""

import collections
import dataclasses
import re
import types

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch
import torch.utils.checkpoint
from dialects import JAX, TF, TORCH, assert_close, sample

import bridge
from bridge._frameworks.torch import dynamo


def layer(m):
    return lambda x, w: m.sin(x @ w) * m.sum(x)


native = layer(TORCH)


@pytest.fixture(params=["jax", "jitted", "tensorflow"])
def foreign(request):
    torch.compiler.reset()
    if request.param == "tensorflow":
        return bridge.function("tensorflow")(layer(TF))
    return bridge.function("jax")(jax.jit(layer(JAX)) if request.param == "jitted" else layer(JAX))


def operands(*batch, rows=2):
    return TORCH.tensor(sample(*batch, rows, 3)), TORCH.tensor(sample(3, 3, seed=1))


def test_backward_accumulates_and_can_be_repeated(foreign):
    x, w = operands()
    total = foreign(x, w.requires_grad_()).sum()
    total.backward(retain_graph=True)
    total.backward()
    assert x.grad is None
    assert_close(w.grad, 2 * torch.autograd.grad(native(x, w).sum(), w)[0])
    with pytest.raises(RuntimeError, match="second time"):
        total.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_without_gradients(foreign, mode):
    x, w = operands()
    w.requires_grad_()
    with mode():
        result = foreign(x * 1, w)
    assert not result.requires_grad
    assert_close(result, native(x, w))


def test_integer_results_have_no_gradient():
    foreign = bridge.function("jax")(lambda x: (x.max(), x.argmax()))
    value, index = foreign(torch.tensor([1.0, 5, 2], requires_grad=True))
    assert (value.requires_grad, index.requires_grad, index.item()) == (True, False, 1)


def summed(function):
    return lambda x, w: function(x, w).sum()


def saved_elsewhere(function):
    def call(*args):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):  # This copies, even on the CPU.
            return function(*args)

    return call


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(summed(f), 1),
    "vmap": lambda f: torch.vmap(f, (0, None)),
    "vmap of another axis": lambda f: torch.vmap(f, (1, None), 1),
    "vmap of grad": lambda f: torch.vmap(torch.func.grad(summed(f), 1), (0, None)),
    "grad of vmap": lambda f: torch.func.grad(summed(torch.vmap(f, (0, None))), 1),
    "jacrev": lambda f: torch.func.jacrev(f, 1),
    "jacfwd": lambda f: torch.func.jacfwd(f, 1),
    "hessian": lambda f: torch.func.hessian(summed(f), 1),
    "backward of vmap": lambda f: lambda *args: TORCH.gradients(summed(torch.vmap(f, (0, None))), *args)[1],
    "jacobian": lambda f: lambda *args: torch.autograd.functional.jacobian(f, args, vectorize=True)[1],
    "forward jacobian": lambda f: (
        lambda *args: torch.autograd.functional.jacobian(f, args, vectorize=True, strategy="forward-mode")[1]
    ),
    "functionalize": lambda f: torch.func.functionalize(lambda x, w: f(x.clone().add_(1), w).mul_(2)),
    "backward of functionalize": lambda f: (
        lambda *args: TORCH.gradients(summed(torch.func.functionalize(f)), *args)[1]
    ),
    "save_on_cpu": lambda f: lambda *args: TORCH.gradients(saved_elsewhere(summed(f)), *args)[1],
    "checkpoint": lambda f: (
        lambda *args: TORCH.gradients(
            lambda *args: torch.utils.checkpoint.checkpoint(summed(f), *args, use_reentrant=False), *args
        )[1]
    ),
}


@pytest.mark.parametrize("foreign", ["jitted", "tensorflow"], indirect=True)
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(foreign, name):
    transform = TRANSFORMS[name]
    assert_close(transform(foreign)(*operands(2)), transform(native)(*operands(2)), 1e-4)


@pytest.mark.parametrize(
    ("foreign", "dynamic"), [("jitted", None), ("tensorflow", True)], indirect=["foreign"]
)
def test_compile_with_changing_shapes(foreign, dynamic):
    compiled = torch.compile(
        lambda x, w: foreign(x * 2, w).cos().sum(), fullgraph=True, dynamic=dynamic, backend="aot_eager"
    )
    for rows in (2, 4, 5):
        expected = TORCH.gradients(lambda x, w: native(x * 2, w).cos().sum(), *operands(rows=rows))
        for pair in zip(TORCH.gradients(compiled, *operands(rows=rows)), expected, strict=True):
            assert_close(*pair, 1e-4)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(
    "written",
    [lambda m, x, w: m.sin(x @ w).mean(), lambda m, x, w: x[:4] @ w * len(x)],
    ids=["any size", "specialised"],
)
def test_compile_with_a_last_shorter_batch(dynamic, written):
    torch.compiler.reset()
    foreign = bridge.function("jax")(lambda x, w: (written(jnp, x, w), x.shape))
    compiled = torch.compile(
        lambda x, w: foreign(x, w)[0].sum() / len(x), fullgraph=True, dynamic=dynamic, backend="aot_eager"
    )
    for rows in (8, 8, 6, 3, 1):
        expected = TORCH.gradients(lambda x, w: written(torch, x, w).sum() / len(x), *operands(rows=rows))
        assert_close(TORCH.gradients(compiled, *operands(rows=rows))[0], expected[0])


def test_compile_keeps_the_batch_size_dynamic_beside_sizes_that_are_fixed():
    weights, graphs = jnp.ones((3, 2)), []
    foreign = bridge.function("jax")(lambda x: (x @ weights).ravel())
    compiled = torch.compile(
        lambda x: foreign(x) + 1, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    assert [compiled(torch.ones(rows, 3)).tolist() for rows in (5, 7, 4)] == [[4] * 10, [4] * 14, [4] * 8]
    assert len(graphs) == 1


def test_a_sparse_gradient_may_come_back():
    table = torch.ones(3, 2, requires_grad=True)
    doubled = bridge.function("jax")(lambda x: x * 2)(table)
    torch.nn.functional.embedding(torch.tensor([2, 2]), doubled, sparse=True).sum().backward()
    assert table.grad.tolist() == [[0, 0], [0, 0], [4, 4]]


@pytest.mark.parametrize("compiled", [False, True])
def test_the_containers_of_parameters(compiled):
    named, listed = (
        torch.nn.ParameterDict({"a": torch.tensor(2.0)}),
        torch.nn.ParameterList([torch.tensor(3.0)]),
    )
    foreign = bridge.function("jax")(lambda named, listed, x: named["a"] * listed[0] * x)
    call = lambda x: foreign(named, listed, x)  # noqa: E731
    (torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call)(
        torch.ones(())
    ).backward()
    assert (named["a"].grad, listed[0].grad) == (3, 2)


def test_vmap_makes_one_call():
    calls, x = [], TORCH.tensor(sample(50, 3))
    assert_close(
        torch.vmap(bridge.function("jax")(lambda x: calls.append(1) or jnp.cumsum(x)))(x), x.cumsum(1)
    )
    assert calls == [1]
    x = TORCH.tensor(sample(200, 3))
    assert_close(
        torch.vmap(bridge.function("tensorflow")(lambda x: calls.append(1) or x * TF.sum(x)))(x),
        x * x.sum(1, True),
    )
    assert len(calls) <= 3


@pytest.mark.parametrize("name", ["grad", "vmap", "vmap of grad"])
def test_compile_of_a_transform(name):
    transform, foreign = TRANSFORMS[name], bridge.function("jax")(jax.jit(layer(JAX)))
    torch.compiler.reset()
    compiled = torch.compile(transform(foreign), fullgraph=True, backend="aot_eager")
    assert_close(compiled(*operands(2)), transform(native)(*operands(2)), 1e-4)


def test_compile_with_the_default_backend(request):
    # Loading the code that PyTorch 2.5 compiles makes the thread flush tiny floats to zero.
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    foreign = bridge.function("jax")(jax.jit(layer(JAX)))
    compiled = torch.compile(lambda x, w: (foreign(x + 1, w) * 2).sum(), fullgraph=True)
    expected = TORCH.gradients(lambda x, w: (native(x + 1, w) * 2).sum(), *operands())
    for pair in zip(TORCH.gradients(compiled, *operands()), expected, strict=True):
        assert_close(*pair, 1e-4)


Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Batch:
    x: object
    power: int


def test_compile_with_containers_and_plain_values():
    @bridge.function("jax")
    def foreign(batch, *, scale, name):
        powers = batch.x**batch.power * scale
        return {name: Pair(powers.min(), powers.max()), "count": 3}

    def spread(x, scale, power):
        result = foreign(Batch(x, power), scale=scale, name="range")
        return (result["range"].high - result["range"].low) * result["count"]

    compiled = torch.compile(spread, fullgraph=True, backend="aot_eager")
    for scale, power in [(1.0, 2), (2.0, 3), (0.5, 3), (0.5, 4)]:
        x = torch.tensor([1.0, 2, 3], requires_grad=True)
        compiled(x, scale, power).backward()
        assert x.grad.tolist() == [-3 * power * scale, 0, power * 3**power * scale]


def test_compile_with_a_method_and_a_numpy_array():
    class Spring:
        stiffness = 3.0

        @bridge.function("jax")
        def energy(self, x, rest):
            return self.stiffness * jnp.sum((x - rest) ** 2)

    spring, rest = Spring(), numpy.zeros(1, "float32")
    compiled = torch.compile(lambda x: spring.energy(x, rest), fullgraph=True, backend="aot_eager")
    if not dynamo.takes_objects():
        with pytest.raises(Exception, match=re.escape(f"PyTorch {torch.__version__} cannot compile")):
            compiled(torch.ones(1))
        return
    assert TORCH.gradients(compiled, torch.ones(1))[0].tolist() == [6]
    rest[0] = 2
    assert TORCH.gradients(compiled, torch.ones(1))[0].tolist() == [-6]


def test_compile_refuses_a_container_whose_tensors_it_would_take_for_constants():
    foreign, box = bridge.function("jax")(lambda box: box.x * 2), types.SimpleNamespace(x=torch.ones(1))
    with pytest.raises(Exception, match=r"(tensors in|is given) a SimpleNamespace"):
        torch.compile(lambda x: foreign(box) + x, fullgraph=True, backend="eager")(torch.ones(1))


def test_compile_never_runs_the_function_on_made_up_data():
    seen = []

    @bridge.function("jax")
    def foreign(x):
        if not isinstance(x, jax.core.Tracer):
            seen.append(x.tolist())
        return x + 1

    assert torch.compile(foreign, fullgraph=True, backend="aot_eager")(torch.tensor([7.0])).tolist() == [8]
    assert seen == [[7]]


def test_many_functions_can_be_compiled():
    with torch._dynamo.config.patch(cache_size_limit=1):
        for number in range(3):
            foreign = bridge.function("jax")(lambda x, number=number: x + number)
            assert torch.compile(foreign, fullgraph=True, backend="eager")(torch.zeros(())).item() == number


def test_a_pytorch_function_is_compiled_as_it_is_written():
    own = bridge.function("torch")(torch.nn.Linear(3, 3))
    x = operands()[0]
    assert_close(torch.compile(lambda x: own(x), fullgraph=True, backend="eager")(x), own(x))


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_trace_that_would_store_the_result_as_a_constant_is_refused():
    foreign = bridge.function("jax")(jnp.sin)
    with pytest.raises(NotImplementedError, match="cannot record sin"):
        torch.jit.trace(lambda x: foreign(x) + x, torch.ones(2))


def test_meta_tensors_give_shapes():
    result = bridge.function("jax")(jnp.outer)(torch.empty(3, device="meta"), torch.empty(5, device="meta"))
    assert (result.shape, result.is_meta) == ((3, 5), True)
