"""The containers, tables and targets that real programs have."""

import datetime

import array_api_strict
import jax
import numpy
import optax
import pandas
import polars
import pyarrow
import pytest
import tensorflow as tf
import torch
import transformers
from flax import nnx
from support.memory import address
from torch.utils import _pytree

import bridge
from bridge import LayoutError, explain, to


def test_a_flax_state_keeps_its_params():
    model = nnx.Linear(2, 3, rngs=nnx.Rngs(0))
    graph, state = nnx.split(model)
    in_torch = to(state, "torch")
    params = nnx.filter_state(in_torch, nnx.Param)
    assert [type(leaf) for leaf in jax.tree.leaves(params)] == [torch.Tensor] * 2
    x = jax.numpy.ones((1, 2))
    assert numpy.array_equal(nnx.merge(graph, to(in_torch, "jax"))(x), model(x))


def test_every_leaf_of_a_flax_model_is_cast():
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.stem = nnx.Sequential(nnx.Linear(2, 2, rngs=rngs), nnx.relu)
            self.blocks = nnx.List([nnx.Linear(2, 2, rngs=rngs) for _ in range(2)])
            self.heads = nnx.Dict({"first": nnx.Linear(2, 1, rngs=rngs)})

        def __call__(self, x):
            return self.heads["first"](self.blocks[1](self.blocks[0](self.stem(x))))

    model, x = Model(nnx.Rngs(0)), jax.numpy.ones(2, "bfloat16")
    cast = to(model, "jax", dtype="bfloat16")
    assert [leaf.dtype for leaf in jax.tree.leaves(cast)] == ["bfloat16"] * 8
    assert [leaf.dtype for leaf in jax.tree.leaves(model)] == ["float32"] * 8
    assert cast(x).tolist() == jax.tree.map(lambda leaf: leaf.astype("bfloat16"), model)(x).tolist()
    assert len(explain(model, "jax", dtype="bfloat16").parts) == 8


def test_a_registered_mapping_with_a_leaf_beside_its_items():
    class Scaled(dict):
        pass

    def unflatten(keys, values):
        made = Scaled(zip(keys, values[1:], strict=True))
        made.scale = values[0]
        return made

    jax.tree_util.register_pytree_node(Scaled, lambda it: ([it.scale, *it.values()], tuple(it)), unflatten)
    converted = to(unflatten(["w"], [numpy.ones(1), numpy.ones(2)]), "torch")
    assert (type(converted.scale), type(converted["w"])) == (torch.Tensor, torch.Tensor)


def test_an_unknown_object_that_holds_tensors_is_named():
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16)
    output = transformers.GPT2LMHeadModel(config)(torch.tensor([[1, 2]]), use_cache=True)
    with pytest.warns(UserWarning, match=r"\['output'\].*Cache holds tensors") as caught:
        converted = to(
            {"output": output, "config": config, "when": datetime.date.min, "f": torch.relu}, "numpy"
        )
    assert (len(caught), type(converted["output"].logits)) == (1, numpy.ndarray)
    assert "Cache holds tensors" in str(explain(output, "numpy"))


def test_a_training_state_with_a_prng_key():
    params = {"w": jax.numpy.ones(3)}
    state = {"params": params, "optimiser": optax.adam(0.1).init(params), "key": jax.random.key(0)}
    converted = to(state, "numpy")
    assert converted["key"] is state["key"]
    assert jax.tree.structure(converted) == jax.tree.structure(state)
    assert address(converted["optimiser"][0].mu["w"]) == state["optimiser"][0].mu["w"].unsafe_buffer_pointer()


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_a_registered_pytree_node(framework):
    class Node:
        def __init__(self, value, label):
            self.value, self.label = value, label

    def flatten(node):
        return [node.value], node.label

    if framework == "jax":
        jax.tree_util.register_pytree_node(Node, flatten, lambda label, values: Node(*values, label))
    else:
        _pytree.register_pytree_node(Node, flatten, lambda values, label: Node(*values, label))
    values = numpy.ones(2)
    converted = to(Node(values, "first"), "torch")
    assert (type(converted), converted.label, converted.value.data_ptr()) == (Node, "first", address(values))


def test_none_is_no_container_though_jax_calls_it_a_node():
    with pytest.raises(TypeError, match="NoneType"):
        to(None, "numpy")


def test_tied_weights_stay_tied_in_a_copy():
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16)
    state = transformers.GPT2LMHeadModel(config).state_dict()
    copied = to(state, "numpy", copy=True)
    assert address(copied["lm_head.weight"]) == address(copied["transformer.wte.weight"])
    assert address(copied["lm_head.weight"]) != state["lm_head.weight"].data_ptr()


@pytest.mark.parametrize(
    "table_of", [pandas.DataFrame, polars.DataFrame, pyarrow.table, pyarrow.record_batch]
)
def test_a_table_becomes_a_dict_of_columns(table_of):
    day = datetime.datetime(2020, 1, 2)
    table = table_of(
        {"x": [1.5, 2.5], "id": [1, 2], "ok": [True, False], "name": ["a", "b"], "day": [day] * 2}
    )
    columns = to(table, "torch")
    assert list(columns) == ["x", "id", "ok", "name", "day"]
    assert [type(column) is torch.Tensor for column in columns.values()] == [True] * 3 + [False] * 2
    assert [columns[name].tolist() for name in ("x", "id", "ok")] == [[1.5, 2.5], [1, 2], [True, False]]
    assert address(to(table, "numpy")["x"]) == bridge.view(table["x"]).data_ptr
    assert explain(table, "numpy").parts["['name']"].action == "pass"
    assert to([table], "torch")[0] is table


def test_a_column_with_nulls_passes_through_with_a_warning():
    with pytest.warns(UserWarning, match=r"\['x'\].*nulls"):
        assert to(pyarrow.table({"x": [1, None]}), "numpy")["x"].to_pylist() == [1, None]


def test_a_repeated_column_name_is_refused():
    with pytest.raises(LayoutError, match="'x'"):
        to(pandas.DataFrame([[1, 2]], columns=["x", "x"]), "numpy")


@pytest.mark.parametrize(
    "make", [torch.ones, jax.numpy.ones, tf.ones, array_api_strict.ones, lambda n: pyarrow.array([1] * n)]
)
def test_a_tensor_as_the_target(make):
    like, source = make(2), bridge.zeros(3, "float32")
    converted = to(source, like)
    assert isinstance(converted, pyarrow.Array if isinstance(like, pyarrow.Array) else type(like))
    assert bridge.view(converted).data_ptr == source.data_ptr


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (torch.nn.Parameter(torch.ones(1)), torch.Tensor),
        (torch.Tensor, torch.Tensor),
        (jax.Array, jax.Array),
        (jax.numpy, jax.Array),
        (tf.Tensor, tf.Tensor),
        (array_api_strict, type(array_api_strict.ones(1))),
    ],
)
def test_a_type_or_a_namespace_as_the_target(target, expected):
    assert isinstance(to(numpy.ones(2, "f4"), target), expected)


def test_explain_says_that_gradients_stay_behind():
    assert "bridge.function" in explain(torch.ones(1, requires_grad=True), "numpy").reason
    assert "gradients" not in explain(torch.ones(1), "numpy").reason


def test_a_flax_variable_stays_constant():
    variable = nnx.Param(jax.numpy.ones(16))
    to(variable, "torch").zero_()
    assert variable.sum() == 16
    assert to(variable, "torch", copy=False).data_ptr() == variable.unsafe_buffer_pointer()


def test_a_proxy_is_read_as_its_tensor():
    class Proxy:
        def __init__(self, tensor):
            self.tensor = tensor

        def __getattr__(self, name):
            return getattr(self.tensor, name)

    assert to(Proxy(torch.tensor([1j]).conj().imag), "numpy").tolist() == [-1]
    tensor = torch.ones(1000)
    seen = to(Proxy(tensor), "numpy", copy=False)
    tensor.resize_(10**6)
    _reusing = [torch.zeros(1000) for _ in range(50)]
    assert seen.sum() == 1000


def test_an_array_of_arrays_is_named():
    batch = {"rows": numpy.array([numpy.ones(1), numpy.ones(2)], object), "words": numpy.array(["a", None])}
    with pytest.warns(UserWarning, match=r"\['rows'\].*holds tensors") as caught:
        to(batch, "torch")
    assert len(caught) == 1
