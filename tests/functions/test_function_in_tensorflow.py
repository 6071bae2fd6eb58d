"""TensorFlow as the caller: tapes, graphs and input pipelines."""

import jax.numpy as jnp
import numpy
import pytest
import tensorflow as tf
import torch
from dialects import JAX, TF, TORCH, assert_close, sample

import bridge


def layer(m):
    return lambda x, w: m.sin(x @ w) * m.sum(x)


@pytest.fixture(params=[TORCH, JAX], ids=repr)
def foreign(request):
    return bridge.function(request.param.name)(layer(request.param))


def gradient(function, x, w):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(function(x, w))
    return tape.gradient(loss, w)


@pytest.mark.parametrize("graph", ["none", "inside the tape", "around the tape"])
def test_a_variable_gets_its_gradient(foreign, graph):
    x, w = TF.tensor(sample(2, 3)), tf.Variable(sample(3, 3))
    function = tf.function(foreign) if graph == "inside the tape" else foreign
    find = tf.function(gradient) if graph == "around the tape" else gradient
    for _ in range(2):
        assert_close(find(function, x, w), gradient(layer(TF), x, w))
        w.assign_add(tf.ones_like(w))


def test_a_graph_that_ran_without_a_tape_can_be_differentiated_later(foreign):
    x, w, graph = TF.tensor(sample(2, 3)), tf.Variable(sample(3, 3)), tf.function(foreign)
    assert_close(graph(x, w), layer(TF)(x, w))
    assert_close(gradient(graph, x, w), gradient(layer(TF), x, w))


def test_a_persistent_tape_gives_a_jacobian(foreign):
    x, w = TF.tensor(sample(2, 3)), tf.Variable(sample(3, 3))
    with tf.GradientTape(persistent=True) as tape:
        results = foreign(x, w), layer(TF)(x, w)
    assert_close(*(tape.jacobian(result, w, experimental_use_pfor=False) for result in results))


def test_a_loop_in_a_graph(foreign):
    def looped(function):
        @tf.function
        def loop(x, w):
            for _ in tf.range(3):
                x = function(x, w) / 2
            return x

        return loop

    x, w = TF.tensor(sample(2, 3)), tf.Variable(sample(3, 3))
    assert_close(gradient(looped(foreign), x, w), gradient(looped(layer(TF)), x, w), 1e-4)


def test_an_unknown_batch_size_stays_unknown(foreign):
    w = tf.Variable(sample(3, 5))
    graph = tf.function(lambda x: foreign(x, w), input_signature=[tf.TensorSpec([None, 3])])
    assert graph.get_concrete_function().output_shapes.as_list() == [None, 5]
    for rows in (1, 4):
        x = TF.tensor(sample(rows, 3))
        assert_close(gradient(lambda x, _: graph(x), x, w), gradient(layer(TF), x, w))


def test_an_unknown_rank_is_refused():
    with pytest.raises(Exception, match="unknown rank"):
        tf.function(bridge.function("jax")(jnp.sin)).get_concrete_function(tf.TensorSpec(None))


def test_a_parallel_map_over_ragged_batches(foreign):
    rows, w = sample(10, 3), TF.tensor(sample(3, 3))
    batches = tf.data.Dataset.from_tensor_slices(rows).batch(4)
    mapped = batches.map(lambda x: foreign(x, w), num_parallel_calls=3)
    assert mapped.element_spec.shape.as_list() == [None, 3]
    for found, x in zip(mapped, batches, strict=True):
        assert_close(found, layer(TF)(x, w))


def test_a_map_whose_results_have_shapes_that_depend_on_the_data():
    unique = bridge.function("numpy", out=bridge.TensorSpec((-1,), "int32"))(numpy.unique)
    dataset = tf.data.Dataset.from_tensor_slices([[1, 1, 2], [3, 3, 3]]).map(unique)
    assert [row.tolist() for row in dataset.as_numpy_iterator()] == [[1, 2], [3]]


def test_a_tape_does_not_see_a_foreign_function_call_tensorflow():
    weight = tf.Variable(3.0)
    inner = bridge.function("tensorflow")(lambda x: x * weight)
    outer = bridge.function("torch")(lambda x: torch.sin(inner(x)))
    assert_close(TF.gradients(outer, tf.constant(0.5))[0], 3 * numpy.cos(1.5))


def test_a_graph_that_is_compiled_with_xla_is_refused(foreign):
    with pytest.raises(tf.errors.InvalidArgumentError, match="PyFunc"):
        tf.function(foreign, jit_compile=True)(tf.ones((2, 3)), tf.ones((3, 3)))


def test_a_function_that_branches_on_a_tensor_can_be_traced_as_a_tf_function():
    @bridge.function("tensorflow")
    @tf.function
    def magnitude(x):
        if x < 0:
            x = -x
        return x

    assert JAX.traced_gradients(magnitude, jnp.float32(-2))[0] == -1


def test_a_size_that_is_unknown_cannot_be_returned_as_a_plain_value():
    foreign, batches = bridge.function("torch")(lambda x: (x, len(x))), tf.data.Dataset.range(6)
    with pytest.raises(Exception, match="return it as a tensor"):
        batches.batch(4).map(foreign)
    assert [int(size) for _, size in batches.batch(3, drop_remainder=True).map(foreign)] == [3, 3]


@pytest.mark.parametrize("transform", [lambda f: f, tf.function], ids=["eager", "graph"])
def test_a_forward_accumulator(transform):
    cube = bridge.function("torch")(lambda x: x**3)

    def tangent(x):
        with tf.autodiff.ForwardAccumulator(x, tf.constant(1.0)) as accumulator:
            result = cube(x) + x
        return accumulator.jvp(result)

    assert transform(tangent)(tf.constant(2.0)) == 13


@pytest.mark.parametrize("find", [gradient, tf.function(gradient)], ids=["eager", "graph"])
def test_the_gradient_of_a_vectorized_map(find):
    def mapped(function):
        return lambda xs, w: tf.vectorized_map(lambda x: function(x, w), xs, warn=False)

    xs, w = TF.tensor(sample(4, 2, 3)), tf.Variable(sample(3, 3))
    assert_close(
        find(mapped(bridge.function("torch")(layer(TORCH))), xs, w), gradient(mapped(layer(TF)), xs, w)
    )


def test_a_graph_has_no_int32_tensor_that_would_pin_the_call_to_the_cpu():
    graph = tf.function(bridge.function("torch")(torch.sin)).get_concrete_function(tf.TensorSpec([2])).graph
    (node,) = (n for f in graph.as_graph_def().library.function for n in f.node_def if n.op == "EagerPyFunc")
    assert list(node.attr["Tout"].list.type) == [tf.float32.as_datatype_enum, tf.uint8.as_datatype_enum]
