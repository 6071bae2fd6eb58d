"""Every dtype and every kind of file, written by one side and read by the other."""

import math

import numpy
import pytest
import tensorflow as tf
import torch
from google.protobuf import text_format
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import bridge
from bridge import DataType, TensorSpec, const_node, from_tensor_proto, to_tensor_proto
from bridge.core.dtype import in_numpy
from bridge.core.dtype_table import ROWS

v1 = tf.compat.v1
SHAPES = st.lists(st.integers(0, 3), max_size=3).map(tuple)
each_dtype = pytest.mark.parametrize(
    "dtype", [DataType[row[3]] for row in ROWS if row[3]], ids=lambda d: d.name
)
briefly = settings(max_examples=20)


def value_bits(dtype):
    return 1 if dtype is DataType.DT_BOOL else 2 ** min(dtype.dl.bits, 8) - 1


def random_array(data, dtype, shape):
    """Any bit pattern of the type, NaNs too."""
    descr = in_numpy(dtype.dl)
    nbytes = math.prod(shape) * descr.itemsize
    raw = numpy.frombuffer(data.draw(st.binary(min_size=nbytes, max_size=nbytes)), numpy.uint8)
    return (raw & value_bits(dtype)).view(descr).reshape(shape)


def bits(array, dtype):
    if tf.is_tensor(array):
        array = numpy.asarray(array.numpy())
    raw = numpy.frombuffer(numpy.asarray(array).tobytes(), numpy.uint8)
    return tuple(array.shape), (raw & value_bits(dtype)).tobytes()


def holds(value, dtype, array):
    return value.dtype.tf is dtype and (value.shape, numpy.asarray(value).tobytes()) == bits(array, dtype)


@each_dtype
@briefly
@given(data=st.data(), shape=SHAPES)
def test_tensorflow_reads_what_we_write(dtype, data, shape):
    array = random_array(data, dtype, shape).T
    tensor = bridge.view(array).bitcast(dtype)
    message = TensorProto.FromString(to_tensor_proto(tensor))
    assert message.dtype == dtype
    assert bits(tf.make_ndarray(message), dtype) == bits(array, dtype)
    assert bits(tf.io.parse_tensor(to_tensor_proto(tensor), int(dtype)), dtype) == bits(array, dtype)
    node = v1.NodeDef.FromString(const_node("c", tensor))
    assert (node.name, node.op, node.attr["dtype"].type) == ("c", "Const", dtype)
    assert node.attr["value"].tensor == message


@each_dtype
@briefly
@given(data=st.data(), shape=SHAPES)
def test_we_read_what_tensorflow_writes(dtype, data, shape):
    array = random_array(data, dtype, shape)
    message = tf.make_tensor_proto(array.view(tf.as_dtype(int(dtype)).as_numpy_dtype), int(dtype))
    expected = tf.make_ndarray(message)
    assert holds(from_tensor_proto(message), dtype, expected)
    assert holds(from_tensor_proto(message.SerializeToString()), dtype, expected)


def typed_field(dtype, array):
    name = dtype.dl.name
    if name.startswith(("float8", "float4")):
        return {"float8_val": array.tobytes()}
    if name in ("float16", "bfloat16"):
        return {"half_val": array.view(numpy.uint16).tolist()}
    if name.startswith("complex"):
        return {
            "scomplex_val" if name == "complex64" else "dcomplex_val": array.view(array.real.dtype).tolist()
        }
    own = {"float32": "float", "float64": "double", **{n: n for n in ("int64", "uint32", "uint64", "bool")}}
    return {f"{own.get(name, 'int')}_val": array.tolist()}


@each_dtype
@briefly
@given(data=st.data(), shape=SHAPES, listed=st.integers(0, 5))
def test_typed_fields_decode_as_in_the_runtime(dtype, data, shape, listed):
    message = TensorProto(
        dtype=dtype,
        tensor_shape=tf.TensorShape(shape).as_proto(),
        **typed_field(dtype, random_array(data, dtype, (listed,))),
    )
    assert holds(
        from_tensor_proto(message), dtype, tf.io.parse_tensor(message.SerializeToString(), int(dtype))
    )


@given(data=st.data(), shape=SHAPES)
def test_strings_both_ways(data, shape):
    items = [data.draw(st.binary(max_size=200)) for _ in range(math.prod(shape))]
    array = numpy.array(items, object).reshape(shape)
    theirs = tf.io.parse_tensor(to_tensor_proto(array), tf.string)
    assert (theirs.shape, tf.reshape(theirs, [-1]).numpy().tolist()) == (shape, items)
    for proto in (tf.make_tensor_proto(array, tf.string), tf.io.serialize_tensor(theirs).numpy()):
        ours = from_tensor_proto(proto)
        assert (ours.dtype, ours.shape, ours.ravel().tolist()) == (object, shape, items)


def test_a_const_node_runs_in_a_graph():
    graph = v1.GraphDef(node=[v1.NodeDef.FromString(const_node("w", torch.arange(300.0)))])
    with tf.Graph().as_default(), v1.Session() as session:
        (output,) = tf.import_graph_def(graph, return_elements=["w:0"])
        assert session.run(output).tolist() == list(range(300))


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("kind", ["GraphDef", "MetaGraphDef"])
def test_a_graph_that_tensorflow_saved(saved, kind, as_text):
    weights = numpy.random.default_rng(0).random((3, 4), "float32")
    with tf.Graph().as_default() as graph:
        tf.matmul(v1.placeholder(tf.float32, (None, 3), "x"), tf.constant(weights, name="w"))
        v1.placeholder(tf.string, name="text")
        tf.constant(["é", ""], name="words")
        tf.constant(2, tf.bfloat16, (5,), name="twos")
        v1.add_to_collection("names", "a")
        message = graph.as_graph_def(add_shapes=True) if kind == "GraphDef" else v1.train.export_meta_graph()
    path = saved(text_format.MessageToString(message) if as_text else message.SerializeToString())

    constants = bridge.to(bridge.load_constants(path), "torch")
    assert list(constants) == ["w", "words", "twos"]
    assert numpy.array_equal(constants["w"], weights)
    assert constants["words"].tolist() == ["é".encode(), b""]
    assert constants["twos"].add_(1).tolist() == [3] * 5
    assert bridge.load_inputs(path) == {
        "x": TensorSpec((None, 3), "float32", "x"),
        "text": TensorSpec(None, "string", "text"),
    }


def test_a_saved_model_gives_its_functions_constants_and_not_its_variables(tmp_path, saved):
    module = tf.Module()
    module.bias = tf.Variable([123.0, 456.0])
    module.serve = tf.function(
        lambda x: x * tf.constant([2.0, 3.0], name="scale") + module.bias,
        input_signature=[tf.TensorSpec((None, 2), name="x")],
    )
    tf.saved_model.save(module, tmp_path, signatures=module.serve)
    text = saved(str(SavedModel.FromString((tmp_path / "saved_model.pb").read_bytes())))
    for path in (tmp_path, text):
        constants = {
            name: numpy.asarray(value).tolist() for name, value in bridge.load_constants(path).items()
        }
        assert [value for name, value in constants.items() if name.endswith("/scale")] == [[2, 3]]
        assert [123, 456] not in constants.values()
        assert bridge.load_inputs(path)["serving_default_x"].shape == (-1, 2)


def test_misaligned_content_is_copied_once_and_explained(saved):
    copied = []
    for name in ("w", "ww", "www", "wwww"):
        graph = v1.GraphDef(node=[v1.NodeDef.FromString(const_node(name, torch.arange(1024.0)))])
        weights = bridge.load_constants(saved(graph.SerializeToString()), mmap=True)[name]
        converted, route = bridge.to(weights, "torch"), bridge.explain(weights, "torch")
        assert converted.tolist() == list(range(1024))
        assert route.zero_copy == (converted.data_ptr() == weights.data_ptr)
        copied.append("not a multiple of 4" in route.reason)
    assert sorted(copied) == [False, True, True, True]


def test_another_message_is_refused():
    for message in (v1.GraphDef(), v1.NodeDef(), tf.TensorShape([1]).as_proto()):
        with pytest.raises(TypeError, match=type(message).__name__):
            from_tensor_proto(message)
