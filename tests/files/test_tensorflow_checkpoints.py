"""Checkpoints and models that TensorFlow writes, beside what TensorFlow reads from them."""

import keras
import numpy
import pytest
import tensorflow as tf
from files.parsers.builders import Checkpoint, as_lists
from support.process import ROOT, run_python
from tensorflow.python.framework import dtypes

import bridge
from bridge._cli import main
from bridge.core.dtype_table import ROWS

v1 = tf.compat.v1
GRID = numpy.arange(60, dtype="float32").reshape(5, 4, 3)
WORDS = numpy.array([[b"", b"\xff\0"], [b"cat" * 100, b"dog"]], object)


def assert_as_tensorflow_reads(loaded, prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    keys = set(reader.get_variable_to_shape_map()) - {"_CHECKPOINTABLE_OBJECT_GRAPH"}
    expected = {key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): reader.get_tensor(key) for key in keys}
    assert expected
    assert as_lists(loaded) == as_lists(expected)


def save(prefix, names, tensors, slices=None):
    slices = slices or [""] * len(names)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors)
    return prefix


def test_every_dtype(tmp_path):
    tensors = {"string": WORDS, "no_strings": tf.zeros((0, 2), tf.string), "empty": GRID[:0], "scalar": 1.5}
    # Not every release of TensorFlow has, or can save, all the narrowest types.
    rows = [row for row in ROWS if row.tf_enum and (row.bits > 8 or hasattr(dtypes, row.name))]
    for row in rows:
        kind = getattr(dtypes, row.name)
        stored = row.name[1:] if row.quantized else kind.as_numpy_dtype
        tensors[row.name] = tf.constant(numpy.array([[1, 0, -1]]).astype(stored), kind)
    loaded = bridge.load(save(tmp_path / "ckpt", list(tensors), list(tensors.values())))
    assert_as_tensorflow_reads(loaded, tmp_path / "ckpt")
    assert all(loaded[row.name].dtype.tf == row.tf_number for row in rows)


def test_merged_shards_and_an_index_of_many_blocks(tmp_path):
    names = [f"{number:04}{'n' * 400}" for number in range(800)]
    parts = [str(save(tmp_path / f"part{n}", names[n::2], list(range(n, 800, 2)))) for n in range(2)]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "ckpt"))
    assert (tmp_path / "ckpt.index").stat().st_size > 256 << 10
    assert as_lists(bridge.load(tmp_path / "ckpt.data-00001-of-00002")) == {
        name: int(name[:4]) for name in names
    }


@pytest.mark.parametrize("cut", [1, 63, 64, 8191, 8192, 2**20])
def test_a_slice_is_found_wherever_it_starts(tmp_path, cut):
    values = numpy.arange(2 * (cut + 2)).astype("int8").reshape(2, -1)
    slices = [f"2 {cut + 2} -:{extent}" for extent in (f"0,{cut}", f"{cut},2")]
    loaded = bridge.load(save(tmp_path / "ckpt", ["é/w"] * 2, [values[:, :cut], values[:, cut:]], slices))
    assert numpy.array_equal(loaded["é/w"], values)


def test_a_version_1_graph_with_partitioned_variables(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        for axis in range(3):
            partitioner = v1.fixed_size_partitioner(3, axis)
            v1.get_variable(f"w{axis}", GRID.shape, partitioner=partitioner, use_resource=axis == 0)
        step = v1.get_variable("step", initializer=1)
        session.run(v1.global_variables_initializer())
        session.run(step.assign(7))
        prefix = v1.train.Saver().save(session, str(tmp_path / 'a "é"'), global_step=7)
    for path in (prefix, f"{prefix}.meta", tmp_path):
        loaded = bridge.load(path)
        assert_as_tensorflow_reads(loaded, prefix)
        assert (loaded["w1"].shape, as_lists(loaded)["step"]) == (GRID.shape, 7)


def test_objects_with_a_table_and_an_iterator(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["cat"], [3])
    state = tf.train.Checkpoint(w=tf.Variable(GRID), table=table, rows=iter(tf.data.Dataset.range(3)))
    tf.train.CheckpointManager(state, tmp_path, 1).save()
    with pytest.warns(UserWarning, match="rows.*DT_VARIANT"):
        loaded = as_lists(bridge.load(tmp_path))
    assert loaded == {
        "save_counter": 1,
        "table/.ATTRIBUTES/table-keys": [b"cat"],
        "table/.ATTRIBUTES/table-values": [3],
        "w": GRID.tolist(),
    }


@pytest.mark.parametrize("snappy", [False, True])
@pytest.mark.parametrize("byte_order", "<>")
def test_tensorflow_agrees_on_forms_that_it_no_longer_writes_here(tmp_path, byte_order, snappy):
    checkpoint = Checkpoint(2, byte_order).add("words", WORDS).add("z", (GRID + 1j).astype("complex64"), 1)
    checkpoint.add_slices("w", GRID[0], [(0, 1), (0, -1)], [(1, 3), (0, -1)], shards=[1, 0])
    prefix = checkpoint.write(tmp_path / "ckpt", snappy=snappy)
    assert_as_tensorflow_reads(bridge.load(prefix), prefix)


def test_a_version_1_checkpoint_is_refused(tmp_path):
    tf.raw_ops.SaveSlices(
        filename=str(tmp_path / "old"), tensor_names=["w"], shapes_and_slices=[""], data=[GRID]
    )
    with pytest.raises(bridge.FormatError, match="version 1 checkpoint"):
        bridge.load(tmp_path / "old")


@pytest.fixture(scope="module")
def model():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, bias_initializer="ones")])


def test_a_keras_model_is_exported_with_its_weights(model, tmp_path, capsys):
    model.export(tmp_path / "model", verbose=False)
    expected = [weight.tolist() for weight in model.get_weights()]
    loaded = bridge.load(tmp_path / "model")
    assert_as_tensorflow_reads(loaded, tmp_path / "model/variables/variables")
    assert main(["export", str(tmp_path / "model"), str(tmp_path / "out.npz")]) == 0
    assert f"{len(loaded)} of {len(loaded)} variables" in capsys.readouterr().out
    with numpy.load(tmp_path / "out.npz") as saved:
        assert [saved[f"variables/{number}"].tolist() for number in range(2)] == expected


def test_the_keras_example():
    assert "PyTorch matches Keras on 256 images" in run_python(ROOT / "examples/keras_in_pytorch.py").stdout
