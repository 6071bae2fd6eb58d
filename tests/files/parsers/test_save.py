"""`save`: what it writes, and what it refuses."""

import dataclasses
import json
from typing import NamedTuple

import ml_dtypes
import numpy
import pytest
from files.parsers.builders import as_lists

import bridge
from bridge._files import streaming

GRID = numpy.arange(12, dtype="float32").reshape(3, 4)
each_suffix = pytest.mark.parametrize("suffix", [".safetensors", ".NPZ"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@each_suffix
def test_each_layout_is_saved_by_its_values(tmp_path, suffix):
    long = numpy.arange(streaming.PIECE_BYTES // 2 + 6, dtype="int32")
    arrays = {
        "plain": GRID,
        "tied": GRID,
        "transposed": GRID.T,
        "reversed": GRID[::-1, ::2],
        "broadcast": numpy.broadcast_to(GRID[0], (2, 4)),
        "big-endian": GRID.astype(">i2"),
        "scalar": numpy.array(True),
        "empty": GRID[:0],
        "long": long,
        "long and transposed": long.reshape(2, -1).T,
    }
    path = tmp_path / f"new/folder/m{suffix}"
    bridge.save(path, arrays)
    for loaded in (
        bridge.to(bridge.load(path), "numpy"),
        *([dict(numpy.load(path))] if suffix == ".NPZ" else []),
    ):
        assert list(loaded) == list(arrays)
        for name, array in arrays.items():
            assert loaded[name].dtype == array.dtype.newbyteorder("=")
            assert numpy.array_equal(loaded[name], array), name


class Moments(NamedTuple):
    mean: object
    count: object


@dataclasses.dataclass
class State:
    moments: object
    unused: object = None


def test_nested_keys_are_joined(path):
    groups = [{"lr": 0.1, "betas": (0.9, 1), "nesterov": False, "fused": None}]
    bridge.save(
        path, {"a": State(Moments(GRID[0], 3)), "groups": groups, ("x", 1): {0: GRID[0]}}, dtype="float16"
    )
    loaded = bridge.load(path)
    assert as_lists(loaded) == {
        "a/moments/mean": [0, 1, 2, 3],
        "a/moments/count": 3,
        "groups/0/lr": 0.1,
        "groups/0/betas/0": 0.9,
        "groups/0/betas/1": 1,
        "groups/0/nesterov": False,
        "x/1/0": [0, 1, 2, 3],
    }
    assert (loaded["x/1/0"].dtype.name, loaded["groups/0/nesterov"].dtype.name) == ("float16", "bool")


def holding_itself():
    container = {}
    container["self"] = container
    return container


@pytest.mark.parametrize(
    ("tensors", "options", "error", "cause"),
    [
        ({"a/b": GRID, "a": {"b": GRID}}, {}, ValueError, r"\['a/b'\] and \['a', 'b'\] would both be saved"),
        ({1: GRID, "1": GRID}, {}, ValueError, "would both be saved as '1'"),
        ({"a": {"f": print}}, {}, bridge.DTypeError, "Cannot save 'a/f'"),
        ({"n": 2**70}, {}, bridge.DTypeError, "Cannot save 'n'"),
        ({"s": "adam"}, {}, bridge.DTypeError, r"'s' \(strings\). Leave them out, or save as .npz"),
        ({"s": {1, 2}}, {}, TypeError, "no order"),
        ({"z": GRID.astype("c16")}, {}, bridge.DTypeError, r"'z' \(complex128\).*save as .npz"),
        ({"w": numpy.ones(3, ml_dtypes.float4_e2m1fn)}, {}, bridge.DTypeError, "whole bytes"),
        ({"w": numpy.array([300])}, {"dtype": "int8"}, bridge.DTypeError, "'w'.*300 is outside"),
        ({"__metadata__": GRID}, {}, bridge.FormatError, "reserves this name"),
        ({"\udcff": GRID}, {}, bridge.FormatError, "not Unicode"),
        (GRID, {}, TypeError, "takes a container"),
        (holding_itself(), {}, bridge.LayoutError, "holds itself"),
        ({"w": GRID}, {"metadata": {"step": 1}}, TypeError, "'step' maps to int"),
        ({"w": GRID}, {"max_shard_bytes": 0}, ValueError, "positive number"),
        ({"w": GRID}, {"max_shard_bytes": "5GB"}, ValueError, "positive number"),
        ({"w": numpy.broadcast_to(GRID[0, 0], (2**25, 2**25))}, {}, OSError, f"need {2**52} bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_saved_is_named_and_the_old_file_stays(path, tensors, options, error, cause):
    path.write_bytes(b"old")
    with pytest.raises(error, match=cause):
        bridge.save(path, tensors, **options)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    "name", ["../up", "a/../../up", "/root", "C:x", "a\\b", "a\0b", "a.npy", "n" * 70_000], ids=len
)
def test_a_name_that_npz_would_misread(tmp_path, name):
    with pytest.raises(bridge.FormatError, match="npz cannot hold the names"):
        bridge.save(tmp_path / "m.npz", {"a": GRID, name: GRID})


def test_the_path_must_suit(tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.safetensors or \.npz"):
        bridge.save(tmp_path / "m.pt", {})
    with pytest.raises(ValueError, match="Only safetensors"):
        bridge.save(tmp_path / "m.npz", [GRID, GRID], max_shard_bytes=1)
    (tmp_path / "m.npz").mkdir()
    with pytest.raises(OSError, match="not a file"):
        bridge.save(tmp_path / "m.npz", {})


def test_dtype_is_as_in_to(tmp_path, path):
    tensors = {"w": GRID / 3, "ids": numpy.arange(3), "narrow": GRID.astype(ml_dtypes.float4_e2m1fn)}
    for rule in ("bfloat16", {"int64": "uint8"}, None):
        bridge.save(path, tensors, dtype=rule)
        loaded, expected = bridge.to(bridge.load(path), "numpy"), bridge.to(tensors, "numpy", dtype=rule)
        for name in tensors:
            assert (loaded[name].dtype, loaded[name].tolist()) == (
                expected[name].dtype,
                expected[name].tolist(),
            )
    bridge.save(tmp_path / "m.npz", tensors, dtype="auto")
    assert [x.dtype for x in dict(numpy.load(tmp_path / "m.npz")).values()] == ["float32", "int64", "float32"]


def test_auto_widens_values_that_do_not_fill_whole_bytes(path):
    bridge.save(path, {"w": numpy.array([1, -2, 3], ml_dtypes.float4_e2m1fn)}, dtype="auto")
    assert as_lists(bridge.load(path)) == {"w": [1, -2, 3]}


def test_npz_holds_strings(tmp_path):
    strings = {"words": numpy.array([["é", "cat"], ["", "b"]]).T, "name": "adam", "raw": b"\xff"}
    bridge.save(tmp_path / "m.npz", strings)
    assert as_lists(dict(numpy.load(tmp_path / "m.npz"))) == as_lists(strings)


def test_metadata_is_carried_from_format_to_format(tmp_path):
    metadata = {"format": "pt", "note": "é\n\x1b"}
    bridge.save(source := tmp_path / "a.safetensors", [GRID, GRID], metadata=metadata, max_shard_bytes=1)
    for name, most in (("b.npz", None), ("c.safetensors", 1), ("d.safetensors", None)):
        with bridge.open(source) as weights:
            bridge.save(source := tmp_path / name, weights, max_shard_bytes=most)
    with bridge.open(source) as weights:
        assert weights.metadata == metadata
        bridge.save(source, weights, metadata={"long": "x" * 70_000, "short": ""})
    with bridge.open(source) as weights, pytest.warns(UserWarning, match="'long', which is too long for npz"):
        bridge.save(tmp_path / "e.npz", weights)
    with bridge.open(tmp_path / "e.npz") as weights:
        assert weights.metadata == {"short": ""}


def test_shards_have_the_names_and_index_of_hugging_face(path):
    tensors = {"a": GRID, "b": GRID[0], "large": numpy.ones(100, "float32"), "c": GRID}
    bridge.save(path, tensors, max_shard_bytes=64)
    one, two, three = (f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3))
    assert sorted(file.name for file in path.parent.iterdir()) == [one, two, three, f"{path.name}.index.json"]
    assert json.loads(path.with_name(f"{path.name}.index.json").read_text()) == {
        "metadata": {"total_size": 512},
        "weight_map": {"a": one, "b": one, "large": two, "c": three},
    }
    assert as_lists(bridge.load(path)) == as_lists(bridge.load(path.parent)) == as_lists(tensors)
    bridge.save(path, tensors, max_shard_bytes=512)
    assert list(path.parent.iterdir()) == [path]
