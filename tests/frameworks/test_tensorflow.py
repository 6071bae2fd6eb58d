from operator import attrgetter

import numpy
import pytest
import tensorflow as tf
from support.memory import Counted, address, aligned
from tensorflow.core.framework import types_pb2

import bridge
from bridge import DataType, DTypeError, LayoutError, _frameworks, explain, to, view
from bridge._frameworks import tensorflow as adapter
from bridge.core.dtype_table import ROWS


def test_it_takes_the_routes_that_it_should():
    assert {"private" in route for route in adapter.routes().values()} == {_frameworks.use_private_calls}
    assert (
        isinstance(adapter.reader_for(type(tf.ones(1))), adapter.EagerSource) == _frameworks.use_private_calls
    )


def test_a_reader_that_fails_its_sample_is_not_used(monkeypatch):
    monkeypatch.setattr(adapter, "EagerSource", lambda *_: lambda tensor: view(tensor).copy())
    assert adapter._c_api.__wrapped__() is None


def test_the_enum_is_tensorflows():
    assert {member.name: int(member) for member in DataType}.items() >= dict(
        types_pb2.DataType.items()
    ).items()


@pytest.mark.parametrize(
    "member", [DataType[row.tf_enum] for row in ROWS if row.tf_enum], ids=attrgetter("name")
)
def test_every_data_type_is_shared_both_ways(member):
    route = explain(bridge.zeros(2, member), "tf")
    if not hasattr(types_pb2, member.name):
        assert (route.action, tf.__version__ in route.reason) == ("refuse", True)
        return
    if not _frameworks.use_private_calls and "tf.constant" in route.reason:
        assert view(to(bridge.zeros(2, member), "tf")).dtype.tf is member
        return
    counted = Counted()
    source = counted.tensor(dtype=member)
    start = source.data_ptr
    tensor = to(source, "tf", copy=False)
    del source
    assert tensor.dtype == tf.as_dtype(int(member))
    assert bridge.dtype(tensor.dtype).tf is member
    back = view(tensor)
    del tensor
    assert (back.data_ptr, back.dtype.tf, back.shape, counted.calls) == (start, member, (2, 3), [])
    del back
    assert len(counted.calls) == 1


def test_a_variable_gives_its_current_value():
    variable = tf.Variable([1.0, 2.0])
    before = to(variable, "numpy", copy=False)
    variable.assign_add([1.0, 1.0])
    assert (before.tolist(), to(variable, "torch").tolist()) == ([1, 2], [2, 3])


def test_tensorflow_does_not_write_to_shared_memory():
    source = aligned(numpy.ones(1000, "f4"))
    source.flags.writeable = False
    tf.Variable(to(source, "tf", copy=False)).assign_add(tf.ones(1000))
    tf.function(lambda x: x + 1)(to(source, "tf", copy=False))
    assert (source == 1).all()


def test_strings_never_reach_the_exporter():
    strings = tf.constant(["a"])
    for source in (strings, tf.Variable(strings)):
        with pytest.raises(DTypeError, match="DT_STRING"):
            to(source, "torch")
    assert to({"text": strings, "x": tf.ones(1)}, "torch")["text"] is strings


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: tf.Variable(1.0).handle, DTypeError, "DT_RESOURCE"),
        (lambda: tf.data.experimental.to_variant(tf.data.Dataset.range(1)), DTypeError, "DT_VARIANT"),
        (lambda: tf.sparse.eye(2), LayoutError, "SparseTensor"),
        (lambda: tf.ragged.constant([[1], [1, 2]]), LayoutError, "RaggedTensor"),
        (lambda: tf.IndexedSlices(tf.ones(1), tf.constant([0])), LayoutError, "IndexedSlices"),
    ],
)
def test_refusals(make, error, cause):
    with pytest.raises(error, match=cause):
        view(make())


def test_a_symbolic_tensor_points_to_py_function():
    variable = tf.Variable([1.0])
    for pick in (lambda x: x, lambda _x: variable):
        with pytest.raises(LayoutError, match=r"tf\.py_function"):
            tf.function(lambda x, pick=pick: to(pick(x), "torch"), autograph=False)(tf.ones(1))

    @tf.function(autograph=False)
    def doubled(x):
        return tf.py_function(lambda eager: to(to(eager, "torch") * 2, "tf"), [x], tf.float32)

    assert doubled(tf.ones(2)).numpy().tolist() == [2, 2]


def test_a_write_cannot_change_later_constants():
    to(tf.constant(7.0), "torch").add_(1)
    assert tf.constant(7.0).numpy() == 7
    assert "share_readonly" in explain(tf.constant(7.0), "torch").reason
    assert to(tf.constant(7.0), "torch", copy=False).data_ptr() == address(to(tf.constant(7.0), "numpy"))


def test_each_epoch_of_a_cached_dataset_sees_the_same_values():
    batches = tf.data.Dataset.from_tensor_slices(tf.ones((4, 16))).batch(2).cache()
    seen = [to(batch, "torch").div_(2).mean().item() for _epoch in range(3) for batch in batches]
    assert seen == [0.5] * 6


def test_a_large_unaligned_array_does_not_abort():
    source = aligned(numpy.ones(10**6), offset=16)
    assert "multiple of 64" in explain(source, "tensorflow").reason
    assert tf.reduce_sum(to(source, "tensorflow") * 2).numpy() == 2 * 10**6


def test_a_quantized_tensor_reaches_others_as_its_integer():
    quantized = tf.quantization.quantize([0.0, 1.0], 0.0, 1.0, tf.quint8).output
    assert to(quantized, "torch", copy=False).tolist() == [0, 255]


def test_a_write_to_a_reshaped_scalar_cannot_change_later_constants():
    to(tf.constant(27.0)[None], "torch").add_(1)
    assert tf.constant(27.0).numpy() == 27


def test_an_embedding_table_is_shared_and_keeps_the_value_that_was_read():
    table = tf.Variable(tf.ones((4, 2)))
    tf.gather(table, [0])
    first, second = view(table), view(table)
    table.scatter_add(tf.IndexedSlices(tf.ones((1, 2)), tf.constant([0])))
    assert first.data_ptr == second.data_ptr
    assert (numpy.asarray(first).sum(), table.numpy().sum()) == (8, 10)


def test_tensorflows_own_containers():
    module = tf.Module()
    module.layers = [tf.ones(2)]
    tokens = tf.ragged.constant([["a"], ["b", "c"]])
    layers, same_tokens, weight = to([module.layers, tokens, tf.keras.Variable(numpy.ones(2, "f4"))], "numpy")
    assert (layers[0].tolist(), weight.tolist(), same_tokens is tokens) == ([1, 1], [1, 1], True)
    assert tf.is_tensor(module.layers[0])
