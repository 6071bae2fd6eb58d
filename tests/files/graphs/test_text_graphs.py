import random
import tracemalloc

import numpy
import pytest
from google.protobuf import text_encoding
from support.process import output_of

from bridge import FormatError, TensorSpec, load_constants, load_inputs

CLEAN = r"""node {
  name: "x"
  op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 name: "batch" } } } }
}
node {
  name: "w"
  op: "Const"
  attr {
    key: "value"
    value { tensor { dtype: DT_INT8 tensor_shape { dim { size: 3 } } tensor_content: "\001#\x7b" } }
  }
}
library { function {
  signature { name: "f" }
  node_def {
    name: "é"
    op: "Const"
    attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: -inf } } }
  }
} }
"""
UNKNOWN = 'node { name: "n" op: "New" new: [1, 2] newer < a: A_B [type.example.com/c.D] { e: "}" } > }\n'


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n# it's {{{ a \"graph\n\n" + CLEAN.replace("\n", " # } é\n") + "# end",
        CLEAN.replace("{", "<").replace("}", ">"),
        CLEAN.replace(" {", ": {").replace('"', "'"),
        CLEAN.replace("\n", " "),
        "future: 1\n" + UNKNOWN + CLEAN,
        f"meta_info_def {{ tags: 'a' }} graph_def {{ {CLEAN} }}",
        f"saved_model_schema_version: 1 meta_graphs {{ graph_def {{ {CLEAN} }} }}",
    ],
    ids=range(11),
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_text_as_people_save_it(saved, text):
    path = saved(text)
    constants = load_constants(path)
    assert {name: numpy.asarray(value).tolist() for name, value in constants.items()} == {
        "w": [1, 35, 123],
        "f/é": -numpy.inf,
    }
    assert not constants["w"].readonly
    assert load_inputs(path) == {"x": TensorSpec((-1,), "float32", "x")}


def test_a_text_saved_model_is_found_in_its_folder_and_chosen_by_its_tags(tmp_path):
    serving = f"meta_graphs {{ meta_info_def {{ tags: 'serve' }} graph_def {{ {CLEAN} }} }}"
    (tmp_path / "saved_model.pbtxt").write_text("meta_graphs { }" + serving, encoding="utf-8")
    with pytest.warns(UserWarning, match="2 MetaGraphs"):
        assert list(load_inputs(tmp_path)) == ["x"]


def test_an_empty_graph_has_no_constants(saved):
    assert load_constants(saved("versions { producer: 27 }")) == {}


def test_a_misspelt_field_of_a_tensor_is_refused(saved):
    with pytest.raises(FormatError, match=r"line 20: .* the unknown field 'flaot_val'"):
        load_constants(saved(CLEAN.replace("float_val", "flaot_val")))


@pytest.mark.parametrize("quote", "\"'")
def test_long_content_is_read_whole_in_memory_near_its_own_size(saved, quote):
    content = bytes(random.Random(0).choices(b"\0\xff\\\"'#7{", k=100_000))
    literal = quote + text_encoding.CEscape(content, False) + quote
    text = CLEAN.replace("size: 3", f"size: {len(content)}").replace(r'"\001#\x7b"', f"'' {literal}")
    path = saved(f"# it's {literal}\n{text}")
    assert numpy.asarray(load_constants(path)["w"]).tobytes() == content
    tracemalloc.start()
    load_constants(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * len(text)


def nested(depth):
    return "node { op: 'NoOp' " + "a {\n" * (depth - 1) + "}" * depth


def test_nesting_up_to_the_limit_is_read(saved):
    assert load_constants(saved(nested(100))) == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (nested(101), "line 100: Messages are nested more than 100 deep"),
        (nested(100_000), "nested more than 100 deep"),
        (CLEAN[: CLEAN.index('op: "Const"')], "truncated: it ends on line 9"),
        (CLEAN.replace("DT_INT8", "DT_INT7"), "line 12, column .*DT_INT7"),
        (CLEAN.replace("DT_INT8", str(2**40)), "does not parse.*out of range"),
        (CLEAN.replace("size: 3", "size: 4"), "node 'w': tensor_content has 3 bytes"),
        (CLEAN.replace("size: 3", f"size: {2**63}"), "line 12.*out of range"),
        (CLEAN.replace('"w"', '"\x1b' + "w" * 9999), "line 8.*missing ending quote"),
        (CLEAN.encode("latin-1"), "not UTF-8"),
        ("model { name: 'ssd' }", "not a GraphDef"),
        ("node { calculator: 'Flow' }", "not a GraphDef"),
        ("name: ci\non:\n  - push\n", "does not parse"),
    ],
    ids=range(12),
)
def test_bad_text_gets_a_short_printable_error(saved, text, cause):
    path = saved(text)
    with pytest.raises(FormatError, match=f"{path.name}': .*{cause}") as caught:
        load_constants(path)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 600


@pytest.mark.filterwarnings("ignore")
def test_damaged_text_gives_a_value_or_a_format_error(saved):
    rng = random.Random(0)
    pieces = [
        *"{}<>[]:,;'\"\\#-\n\0",
        "",
        "\\777",
        "\\ud800",
        "1e999",
        "9" * 30,
        "DT_STRING",
        "[a.b]",
        "node",
    ]
    refused = 0
    for _ in range(400):
        start = rng.randrange(len(CLEAN))
        try:
            load_constants(saved(CLEAN[:start] + rng.choice(pieces) + CLEAN[start + rng.randint(0, 9) :]))
        except FormatError:
            refused += 1
    assert 40 < refused < 400


def test_text_and_writing_work_where_tensorflow_cannot_be_imported(saved):
    code = f"""
        import sys
        sys.modules["tensorflow"] = None
        import bridge, numpy
        weights = bridge.load_constants({str(saved(CLEAN))!r})["w"]
        print(numpy.asarray(bridge.from_tensor_proto(bridge.to_tensor_proto(weights))).tolist())
    """
    assert output_of(code) == "[1, 35, 123]"


def test_tensorflows_descriptors_can_be_loaded_after_ours():
    code = """
        import bridge
        proto = bridge.to_tensor_proto("a")
        from tensorflow.core.framework.tensor_pb2 import TensorProto
        print(TensorProto.FromString(proto).string_val)
    """
    assert output_of(code) == "[b'a']"
