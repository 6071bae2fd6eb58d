import gc
import os
import re
import sys
from pathlib import Path

import numpy
import pytest
from files.graphs.wire import protos
from files.graphs.wire.protos import (
    ONE,
    WRAPPERS,
    attr,
    const,
    dense,
    field,
    floats,
    node,
    placeholder,
    tensor,
)
from support.process import output_of

import bridge
from bridge import DataType, FormatError, TensorSpec, load_constants, load_inputs

pytestmark = pytest.mark.usefixtures("no_leaks")

WEIGHTS = numpy.arange(64, dtype="float32")
GRAPH = (
    placeholder("x", DataType.DT_FLOAT, (-1, 3))
    + const("w", dense(WEIGHTS))
    + node("y", "NewOp", attr("value", field(8, ONE)), field(77, b"new"))
    + protos.library("f", const("w", ONE, number=3))
)
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@each_wrapper
def test_each_message_is_recognised(saved, wrap):
    path = saved(wrap(GRAPH))
    constants = {name: numpy.asarray(value).tolist() for name, value in load_constants(path).items()}
    assert constants == {"w": WEIGHTS.tolist(), "f/w": 1}
    assert load_inputs(path) == {"x": TensorSpec((-1, 3), "float32", "x")}


@each_wrapper
@pytest.mark.parametrize(
    ("graph", "names"),
    [
        (field(4, field(1, 27)), []),
        (field(2) + field(4, field(1, 27)), []),
        (protos.library("f", const("c", ONE, number=3)), ["f/c"]),
        (field(1, attr("value", field(8, ONE)), field(2, "Const"), field(1, "c")), ["c"]),
        (field(99, b"new") + node("c", "HostConst", attr("value", field(8, ONE))), ["c"]),
    ],
)
def test_unusual_graphs_are_recognised(saved, wrap, graph, names):
    assert list(load_constants(saved(wrap(graph)))) == names


def test_a_saved_model_is_found_in_its_folder(tmp_path):
    with pytest.raises(FormatError, match=r"has no saved_model\.pb"):
        load_constants(tmp_path)
    (tmp_path / "saved_model.pb").write_bytes(WRAPPERS["SavedModel"](GRAPH))
    assert list(load_constants(str(tmp_path))) == ["w", "f/w"]


def test_of_several_meta_graphs_the_one_for_serving_is_read(saved):
    tagged = [("train",), ("serve", "tpu"), ("serve",)]
    model = protos.saved_model(*(protos.meta_graph(const(tags[-1], ONE), *tags) for tags in tagged))
    with pytest.warns(UserWarning, match="3 MetaGraphs, read the one tagged 'serve'"):
        assert list(load_constants(saved(model))) == ["serve"]


def test_a_write_never_reaches_the_file_and_the_view_outlives_it(saved):
    path = saved(GRAPH)
    weights = numpy.asarray(load_constants(path)["w"])
    weights[0] = 99
    assert path.read_bytes() == GRAPH
    if os.name == "posix":
        path.unlink()
    gc.collect()
    assert weights[:2].tolist() == [99, 1]


if sys.platform == "linux":

    @each_wrapper
    def test_only_mmap_leaves_content_in_a_mapping_that_goes_with_its_last_view(saved, wrap):
        def mappings():
            found = re.findall(rf"(\w+)-(\w+) rw-p .*{path}\n", Path("/proc/self/maps").read_text())
            return [range(int(start, 16), int(end, 16)) for start, end in found]

        path = saved(wrap(const("w", dense(numpy.ones(1024, "float32")))))
        weights = load_constants(path)["w"]
        assert mappings() == []
        weights = load_constants(path, mmap=True)["w"]
        (mapping,) = mappings()
        assert weights.data_ptr in mapping
        del weights
        assert mappings() == []

    @each_wrapper
    def test_mapping_leaves_none_of_the_file_resident(saved, wrap):
        block = dense(numpy.ones(100_000, "float32"))
        path = saved(wrap(b"".join(const(f"w{index}", block) for index in range(30))))
        constants = load_constants(path, mmap=True)
        assert re.search(rf"(?s){path}\n.*?\nRss: +(\d+)", Path("/proc/self/smaps").read_text())[1] == "0"
        assert all(numpy.asarray(constant).all() for constant in constants.values())


def test_what_cannot_be_read_is_left_out_by_name(saved):
    graph = (
        const("r", tensor("resource", ())) + const("v", tensor("variant", ())) + const("n", tensor(77, ()))
    )
    graph += protos.library("f", node("p", "Const", attr("value", field(9, "v")), number=3))
    expected = r"'r' \(DT_RESOURCE\), 'v' \(DT_VARIANT\), 'n' \(unknown dtype 77\), 'f/p'"
    with pytest.warns(UserWarning, match=expected) as caught:
        assert list(load_constants(saved(graph + const("kept", ONE)))) == ["kept"]
    assert caught[0].filename == __file__


def test_placeholder_forms(saved):
    dtype = attr("dtype", field(6, DataType.DT_STRING))
    graph = (
        node("none", "Placeholder", dtype)
        + node("unknown", "PlaceholderV2", dtype, attr("shape", field(7, field(3, 1))))
        + placeholder("scalar", DataType.DT_INT32_REF, ())
        + placeholder("new", 77, (0,))
    )
    with pytest.warns(UserWarning, match="'new' has the unknown dtype 77"):
        specs = load_inputs(saved(graph))
    assert [(spec.shape, spec.dtype) for spec in specs.values()] == [
        (None, DataType.DT_STRING),
        (None, DataType.DT_STRING),
        ((), DataType.DT_INT32),
        ((0,), None),
    ]


FILLS_200_MB = tensor("float32", (50_000_000,), field(5, floats(1, 2)))


@pytest.mark.parametrize(
    ("load", "graph", "cause"),
    [
        (load_constants, const("a", ONE) * 2, "node 'a': Two nodes"),
        (load_constants, const("a", tensor("variant", ())) + const("a", ONE), "node 'a': Two nodes"),
        (load_constants, GRAPH + const("f/w", ONE), "node 'f/w': Two nodes"),
        (load_constants, node("a", "Const"), "node 'a': A Const needs a tensor"),
        (load_constants, const("a\x1b[2J", tensor("int8", (-2,))), r"node 'a\\x1b\[2J': .*negative"),
        (load_constants, const(b"\xff", ONE), "not UTF-8"),
        (load_constants, const("a", FILLS_200_MB) + const("b", FILLS_200_MB), "node 'b': .*256 MiB in all"),
        (load_constants, node("a", "Const", attr("value", field(8, ONE) * 2)), "node 'a': .*several pieces"),
        (load_constants, protos.library("f" * 4097), "over 4096 bytes"),
        (load_constants, protos.saved_model(*[protos.meta_graph(GRAPH)] * 1001), "more than 1000"),
        (load_inputs, placeholder("x", 1, ()) * 2, "node 'x': Two nodes"),
        (load_inputs, placeholder("x", 1, (-2,)), "node 'x': An extent is -2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_file_the_node_and_the_cause(saved, load, graph, cause):
    path = saved(graph)
    with pytest.raises(FormatError, match=f"{path.name}': .*{cause}"):
        load(path)


@each_wrapper
def test_a_truncated_file_names_the_node(saved, wrap):
    data = wrap(GRAPH)
    with pytest.raises(FormatError, match="node 'w': The data is truncated"):
        load_constants(saved(data[: data.index(WEIGHTS.tobytes()) + 9]))


def test_every_truncation_of_a_saved_model_is_noticed(saved):
    data = WRAPPERS["SavedModel"](GRAPH)
    for length in range(1, len(data)):
        with pytest.raises(FormatError, match="truncated"):
            load_constants(saved(data[:length]))


@pytest.mark.parametrize(
    "data",
    [
        b'{"node": []}',
        b"version 1\noid sha256:00\n",
        bytes(100),
        tensor("int8", (2,), field(4, b"\x08\x01")),
        'node { name: "a" }'.encode("utf-16"),
    ],
)
def test_a_foreign_file_is_refused_with_its_first_bytes(saved, data):
    with pytest.raises(FormatError, match=f"not a GraphDef.*{re.escape(repr(data[:32]))}"):
        load_constants(saved(data))


@pytest.mark.parametrize(
    ("data", "kind"),
    [
        (b"PK\3\4" + bytes(40), "zip archive"),
        (b"\x89HDF\r\n\x1a\n" + bytes(40), "HDF5"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
        (field(1, 8) + field(2, "pytorch") + field(7, node("n", "Relu")), "ONNX"),
    ],
)
def test_a_well_known_format_is_named(saved, data, kind):
    with pytest.raises(FormatError, match=kind):
        load_constants(saved(data))


def test_an_empty_file_a_device_and_a_missing_file(saved, tmp_path):
    with pytest.raises(FormatError, match="empty"):
        load_constants(saved(b""))
    with pytest.raises(FormatError, match="pipe or a device"):
        load_constants(os.devnull)
    with pytest.raises(FileNotFoundError):
        load_constants(tmp_path / "missing.pb")


def test_binary_needs_neither_tensorflow_nor_protobuf_and_the_rest_says_so(saved):
    text = str(saved("node {}"))
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["tensorflow", "google", "ml_dtypes", "torch"]))
        import bridge
        print(list(bridge.load_constants({str(saved(GRAPH))!r})), bridge.from_tensor_proto({ONE!r}).shape)
        for call in (bridge.to_tensor_proto, bridge.load_inputs):
            try:
                call({text!r})
            except ModuleNotFoundError as error:
                print("pip install protobuf" in str(error))
    """
    assert output_of(code).splitlines() == ["['w', 'f/w'] ()", "True", "True"]


def test_strings_pass_through_to(saved):
    constants = load_constants(saved(const("s", tensor("string", (), field(8, b"a"))) + const("w", ONE)))
    converted = bridge.to(constants, "numpy")
    assert converted["s"] is constants["s"]
    assert converted["w"] == 1
