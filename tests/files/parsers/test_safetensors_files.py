import json

import numpy
import pytest
from files.parsers.builders import as_lists, safetensors_file, safetensors_of_floats, stored

import bridge

PAIR = stored("F32", [2], 0, 8)


@pytest.fixture
def file(tmp_path):
    def write(data, name="model.safetensors"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def index(file):
    return lambda weight_map: file(
        json.dumps({"weight_map": weight_map}).encode(), "set/m.safetensors.index.json"
    )


def test_mapped_tensors_are_copy_on_write_views_whatever_the_name(file):
    data = safetensors_of_floats(b=1, a=2)
    path = file(data, "blob")
    loaded = bridge.load(path, mmap=True)
    assert (list(loaded), loaded["a"].data_ptr - loaded["b"].data_ptr) == (["b", "a"], 4)
    numpy.asarray(loaded["a"])[...] = 7
    assert (as_lists(loaded), path.read_bytes()) == ({"b": 1, "a": 7}, data)


def test_a_header_whose_length_looks_like_a_pickle(file):
    data = safetensors_file(json.dumps({"w": PAIR}).encode().ljust(0x0280), bytes(8))
    assert as_lists(bridge.load(file(data))) == {"w": [0, 0]}


def test_no_tensors_and_empty_ones(file):
    assert bridge.load(file(safetensors_file({"__metadata__": {"format": "pt"}}))) == {}
    entries = {"before": stored("I8", [0], 0, 0), "w": PAIR, "after": stored("F64", [3, 0], 8, 8)}
    assert bridge.load(file(safetensors_file(entries, bytes(8))))["after"].shape == (3, 0)


def test_types_narrower_than_a_byte_are_packed(file):
    entries = {"four": stored("F4", [1, 2], 0, 1), "six": stored("F6_E2M3", [4], 1, 4)}
    loaded = bridge.load(
        file(safetensors_file(entries, b"\x42" + (8 | 16 << 6 | 40 << 18).to_bytes(3, "little")))
    )
    assert as_lists(bridge.to(loaded, "numpy")) == {"four": [[1, 2]], "six": [1, 2, 0, -1]}


@pytest.mark.parametrize(
    ("entries", "size", "cause"),
    [
        ({"w": PAIR}, 7, "truncated.* 'w' ends"),
        ({"w": PAIR}, 9, "1 of its bytes belong to no tensor"),
        ({"w": stored("F32", [2], 4, 12)}, 12, "4 of its bytes belong to no tensor"),
        ({"w": PAIR, "x": stored("F32", [2], 4, 12)}, 12, "'x' overlap those of 'w'"),
        ({"w": stored("F32", [2], 0, 2**70)}, 8, "past the end"),
        ({"w": stored("F32", [1], 0, 8)}, 8, "'w': It has 8 bytes"),
        ({"w": stored("F32", [3], 0, 8)}, 8, "'w': Its 8 bytes do not hold"),
        ({"w": stored("F32", [-2], 0, 8)}, 8, "negative"),
        ({"w": stored("F32", [2**64], 0, 8)}, 8, "overflows"),
        ({"w": stored("F32", [1] * 65, 0, 4)}, 4, "at most 64"),
        ({"w": stored("F32", [2.0], 0, 8)}, 8, "shape of integers"),
        ({"w": stored("F32", [True], 0, 4)}, 4, "shape of integers"),
        ({"w": stored("F32", [2], -8, 0)}, 8, "data_offsets"),
        ({"w": stored("F32", [2], 8, 0)}, 8, "data_offsets"),
        ({"w": stored("F128", [2], 0, 8)}, 8, "'F128' is unknown"),
        ({"w": {"dtype": "F32"}}, 8, "'w': Its entry needs"),
        ({"w": []}, 8, "'w': Its entry needs"),
        (b'{"w": {}, "w": {}}', 0, "'w' comes twice"),
        (b'{"\xff": {}}', 0, "not valid JSON"),
        (b'{"w":' + b"[" * 200_000, 0, "not valid JSON"),
        (b"[]", 0, "not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_named(file, refused, entries, size, cause):
    refused(file(safetensors_file(entries, bytes(size))), cause)


def test_every_truncation_is_found(file, refused):
    data = safetensors_of_floats(a=1, b=2)
    for length in range(1, len(data)):
        refused(file(data[:length]), "truncated")
    refused(file(b"\xff" * 20), "limit is 100 MB")


def test_a_sharded_set_in_the_order_of_its_index(file, index, tmp_path):
    file(safetensors_of_floats(a=1, c=3), "set/one.safetensors")
    # As a download cache keeps it.
    (tmp_path / "set/two.safetensors").symlink_to(file(safetensors_of_floats(b=2), "blob"))
    path = index({"a": "one.safetensors", "b": "./two.safetensors", "c": "one.safetensors"})
    for loaded in (bridge.load(path), bridge.load(path.parent)):
        assert list(as_lists(loaded).items()) == [("a", 1), ("b", 2), ("c", 3)]
    with pytest.warns(UserWarning, match="does not list: 'c'"):
        assert list(bridge.load(index({"a": "one.safetensors"}))) == ["a"]


@pytest.mark.parametrize(
    "name", ["../outside", "sub/../../outside", "..\\outside", "C:outside", "a\0b", None]
)
def test_a_shard_name_cannot_leave_the_folder(file, index, refused, name):
    outside = file(safetensors_of_floats(w=1), "outside")
    refused(index({"w": name or str(outside)}), "does not stay inside")


def test_a_bad_set_is_named(file, index, refused):
    refused(index({"w": "one"}), "'one', which it needs, is missing")
    shard = file(safetensors_of_floats(x=1), "set/one")
    refused(index({"w": "one"}), "lists 'w' here, but it is missing", shard)
    refused(index({"w": "one"}), "Git LFS", file(b"version https://git-lfs.github.com/spec/v1\n", "set/one"))
    refused(index({"w": 1}), "not an index of shards")
    refused(file(b'{"hidden_size": 3}', "config.json"), "not an index of shards")
    refused(file(b'{"weight_map": {', "index.json"), "not valid JSON.*line 1 column 17")


def test_shards_may_have_any_format_but_that_of_an_index(file, index, refused, tmp_path):
    file(safetensors_of_floats(a=1), "set/one.bin")
    numpy.savez(tmp_path / "set/two", b=2)
    assert as_lists(bridge.load(index({"a": "one.bin", "b": "two.npz"}))) == {"a": 1, "b": 2}
    refused(index({"a": "m.safetensors.index.json"}), "it is JSON")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_as_an_editor_saves_it(file, encoding):
    file(safetensors_of_floats(é=1), "né")
    text = '\r\n{\r\n\t"weight_map": {"é": "né"}\r\n}\r\n'
    assert as_lists(bridge.load(file(text.encode(encoding), "index"))) == {"é": 1}
