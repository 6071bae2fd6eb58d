"""ONNX models give what the package onnx gives."""

import numpy
import onnx
import pytest
from files.formats.comparing import assert_same_bits, loaded
from onnx import TensorProto, helper, numpy_helper

import bridge

NUMERIC = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def weight(name, *values):
    return numpy_helper.from_array(numpy.array(values, "float32"), name)


def graph(initializers=(), nodes=(), **more):
    return helper.make_graph(nodes, "graph", [], [], initializers, **more)


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


@pytest.fixture
def save(saved):
    return lambda graph, **more: saved(helper.make_model(graph, **more).SerializeToString())


def external(tmp_path, location, **place):
    tensor = TensorProto(name="w", dims=[2], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    (tmp_path / "model").mkdir(exist_ok=True)
    (tmp_path / "model/data").write_bytes(numpy.arange(4, dtype="float32").tobytes())
    path = tmp_path / "model/model.onnx"
    path.write_bytes(helper.make_model(graph([tensor])).SerializeToString())
    return path


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5)])
def test_every_type_as_raw_bytes_and_in_its_field(save, shape):
    tensors = []
    for kind in NUMERIC:
        values = numpy.random.default_rng(kind).normal(size=shape) * 5
        values = numpy.asarray(values).astype(helper.tensor_dtype_to_np_dtype(kind))
        tensors.append(numpy_helper.from_array(values, f"raw {kind}"))
        tensors.append(helper.make_tensor(f"listed {kind}", kind, shape, values.reshape(-1)))
    tensors.append(helper.make_tensor("strings", TensorProto.STRING, [2, 1], ["é".encode(), b""]))
    path = save(graph(tensors))
    for options in ({}, {"mmap": True}):
        assert_same_bits(
            loaded(path, **options), {each.name: numpy_helper.to_array(each) for each in tensors}
        )


def test_constants(save):
    values = {
        "float": 1.5,
        "floats": [1.0, 2.0],
        "int": -3,
        "ints": [1 << 40],
        "string": "a",
        "strings": ["b"],
    }
    nodes = [constant(kind, **{f"value_{kind}": value}) for kind, value in values.items()]
    nodes.append(constant("tensor", value=weight("unused name", 4)))
    nodes.append(helper.make_node("ConstantOfShape", ["ints"], ["filled"], value=weight("", 0)))
    nodes.append(helper.make_node("Conv", [], ["convolved"], pads=[1, 1]))
    expected = {kind: numpy.array(value, "f4" if "float" in kind else None) for kind, value in values.items()}
    assert_same_bits(loaded(save(graph(nodes=nodes))), expected | {"tensor": numpy.float32([4])})


def test_subgraphs_functions_and_training(saved):
    loop = helper.make_node("Loop", [], ["looped"], body=graph([weight("deep", 4)]))
    branches = {"else_branch": graph([weight("w", 2)]), "then_branch": graph([weight("w", 3)], [loop])}
    function = helper.make_function("own", "F", [], [], [constant("inner", value=weight("", 5))], [])
    model = helper.make_model(
        graph([weight("w", 1)], [helper.make_node("If", [], ["chosen"], **branches)]), functions=[function]
    )
    model.training_info.add(algorithm=graph([weight("rate", 6)]))
    helper.set_model_props(model, {"author": "me"})
    path = saved(model.SerializeToString())
    found = {name: value.item() for name, value in loaded(path).items()}
    assert found == {"w": 1, "w#2": 2, "w#3": 3, "deep": 4, "inner": 5, "rate": 6}
    with bridge.open(path) as weights:
        assert weights.metadata == {"author": "me"}


def test_weights_in_attributes_and_sparse_ones(save):
    indices = numpy_helper.from_array(numpy.array([5]))
    nodes = [
        helper.make_node("LinearRegressor", [], ["y"], domain="ai.onnx.ml", coefficients=[2.0], targets=1),
        helper.make_node("Custom", [], ["z"], domain="own", table=weight("", 3)),
    ]
    model = graph(
        nodes=nodes, sparse_initializer=[helper.make_sparse_tensor(weight("s", 7), indices, [2, 3])]
    )
    found = {name: value.tolist() for name, value in loaded(save(model)).items()}
    assert found == {
        "y/coefficients": [2],
        "z/table": [3],
        "s/values": [7],
        "s/indices": [5],
        "s/size": [2, 3],
    }


def test_an_unknown_type_is_named(save):
    tensors = [weight("w", 1), TensorProto(name="new", data_type=99, raw_data=b"x")]
    assert list(loaded(save(graph(tensors)), warns=["'new'", "99"])) == ["w"]


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    model = helper.make_model(
        graph([weight("a", 1, 2), weight("b", 3)], [constant("c", value=weight("c", 4))])
    )
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data", **options)
    assert {name: value.tolist() for name, value in loaded(tmp_path).items()} == {
        "a": [1, 2],
        "b": [3],
        "c": [4],
    }


def test_a_folder_is_not_taken_for_its_external_data(tmp_path):
    model = helper.make_model(graph([weight("a", 1, 2)]))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert loaded(tmp_path)["a"].tolist() == [1, 2]


def test_external_data_needs_no_length(tmp_path):
    assert loaded(external(tmp_path, "./data", offset=4))["w"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("location", "place", "cause"),
    [
        ("../secret", {}, "inside the model's folder"),
        ("{}/secret", {}, "inside the model's folder"),
        ("link", {}, "outside the model's folder"),
        ("absent", {}, "missing"),
        ("", {}, "missing"),
        ("data", {"offset": 12}, "'data'.*truncated"),
        ("data", {"offset": -4}, "offset or length"),
        ("data", {"length": 12}, "needs 8"),
    ],
)
def test_bad_external_data(tmp_path, location, place, cause):
    (tmp_path / "secret").write_bytes(bytes(8))
    path = external(tmp_path, location.format(tmp_path), **place)
    (tmp_path / "model/link").symlink_to(tmp_path / "secret")
    with pytest.raises(bridge.FormatError, match=cause):
        bridge.load(path)


def test_a_download_that_was_cut_off(save, saved):
    data = save(graph([weight("w", *range(99))]), producer_name="test").read_bytes()
    for length in range(20, len(data) - 10, 23):
        with pytest.raises(bridge.FormatError, match="truncated"):
            bridge.load(saved(data[:length]))
