"""What each kind of path stands for, and the files that are not ours."""

import gzip
import os
import pickle
import sys
import warnings

import numpy
import pytest
from files.graphs.wire.protos import ONE, WRAPPERS, const, field, node
from files.parsers.builders import (
    Checkpoint,
    as_lists,
    safetensors_file,
    safetensors_of_floats,
    stored,
    table,
)
from numpy.lib.format import write_array_header_1_0
from support.process import output_of

import bridge

FROZEN = const("c", ONE)
TRAINED = FROZEN + node("w", "VarHandleOp")
VERSION_1 = table([(b"", field(1, field(1, "w")))])


@pytest.fixture(autouse=True)
def warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def checkpoint(prefix, value=2):
    return Checkpoint(2).add("w", numpy.array(value, "float32")).write(prefix)


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


@pytest.mark.parametrize(
    "name", ["m.ckpt-1", "m.ckpt-1.index", "m.ckpt-1.data-00001-of-00002", "checkpoint", ""]
)
def test_each_path_of_a_checkpoint(tmp_path, name):
    checkpoint(tmp_path / "m.ckpt-1")
    checkpoint(tmp_path / "m.ckpt-0", 0)
    written(
        tmp_path / "checkpoint", 'all_model_checkpoint_paths: "m.ckpt-0"\nmodel_checkpoint_path: "m.ckpt-1"'
    )
    for path in (tmp_path / name, str(tmp_path / name), os.fsencode(tmp_path / name)):
        assert as_lists(bridge.load(path)) == {"w": 2}


@pytest.mark.parametrize(
    "line",
    [
        'model_checkpoint_path: "/home/someone/run/né"',
        r'model_checkpoint_path: "gs://bucket/n\303\251"',
        r'model_checkpoint_path: "C:\\Users\\someone\\né"',
        r'model_checkpoint_path: "C:\new\né"',
        'model_checkpoint_path: "run/né"',
        r'model_checkpoint_path: "\156\xc3\xA9"',
        "\ufeff# model_checkpoint_path: 'old'\r\n  model_checkpoint_path : 'né'  # the best\r\n",
    ],
)
def test_the_checkpoint_file_is_followed_to_beside_itself(tmp_path, line):
    checkpoint(tmp_path / "né")
    written(tmp_path / "checkpoint", line)
    assert as_lists(bridge.load(tmp_path)) == {"w": 2}


def test_the_escapes_of_a_checkpoint_file_are_decoded(tmp_path):
    checkpoint(tmp_path / "in side/a\tb\n")
    written(tmp_path / "checkpoint", r'model_checkpoint_path: "in side/a\tb\n"')
    assert as_lists(bridge.load(tmp_path)) == {"w": 2}


@pytest.mark.parametrize("prefix", ["{}/run/ckpt", "../run/ckpt"])
def test_a_checkpoint_file_leads_only_to_its_own_folder(tmp_path, refused, prefix):
    checkpoint(tmp_path / "run/ckpt", 9)
    checkpoint(tmp_path / "copy/ckpt")
    for folder in ("run", "copy", "elsewhere"):
        written(tmp_path / folder / "checkpoint", f'model_checkpoint_path: "{prefix.format(tmp_path)}"')
    assert as_lists(bridge.load(tmp_path / "run")) == {"w": 9}
    assert as_lists(bridge.load(tmp_path / "copy")) == {"w": 2}
    refused(tmp_path / "elsewhere", "not in its folder")


def test_a_folder_does_not_hide_a_prefix_of_the_same_name(tmp_path):
    written(checkpoint(tmp_path / "m") / "notes.txt", "x")
    assert as_lists(bridge.load(tmp_path / "m")) == {"w": 2}
    written(tmp_path / "m/a.safetensors", safetensors_of_floats(w=3))
    with pytest.warns(UserWarning, match=r"and not the checkpoint .*m\.index"):
        assert as_lists(bridge.load(tmp_path / "m")) == {"w": 3}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('model_checkpoint_path: "gone"', "'gone', which is not in its folder"),
        ('model_checkpoint_path: "checkpoint"', "not in its folder"),
        (r'model_checkpoint_path: "a\000b"', "not in its folder"),
        ('all_model_checkpoint_paths: "ckpt"', "it has 0"),
        ('model_checkpoint_path: "ckpt"\nmodel_checkpoint_path: "other"', "it has 2"),
        ('model_checkpoint_path: "ckpt"'.encode("utf-16"), "must be UTF-8"),
    ],
)
def test_a_bad_checkpoint_file(tmp_path, refused, text, cause):
    checkpoint(tmp_path / "ckpt")
    refused(tmp_path, cause, written(tmp_path / "checkpoint", text))


@pytest.mark.parametrize(
    ("file", "named"),
    [("old", "old"), ("old-00000-of-00002", "old"), ("old-00000-of-00002", "old-?????-of-00002")],
)
def test_a_version_1_checkpoint_is_named(tmp_path, refused, file, named):
    written(tmp_path / "checkpoint", f'model_checkpoint_path: "{named}"')
    meta = written(tmp_path / "old.meta", WRAPPERS["MetaGraphDef"](TRAINED))
    written(tmp_path / file, VERSION_1)
    for path in (tmp_path, tmp_path / named):
        refused(path, "version 1 checkpoint", tmp_path / file)
    refused(meta, "version 1 checkpoint")


@pytest.mark.parametrize(
    ("message", "file", "prefix"),
    [("SavedModel", "saved_model.pb", "variables/variables"), ("MetaGraphDef", "m.ckpt.meta", "m.ckpt")],
)
def test_a_graph_gives_its_variables_or_if_frozen_its_constants(tmp_path, refused, message, file, prefix):
    path = written(tmp_path / file, WRAPPERS[message](TRAINED))
    refused(path, rf"has variables \('w'\).*{prefix}.index' is missing.*load_constants")
    checkpoint(tmp_path / prefix)
    assert as_lists(bridge.load(path)) == as_lists(bridge.load(tmp_path)) == {"w": 2}
    with pytest.warns(UserWarning, match=r"has variables \('w'\).*bridge\.load reads") as caught:
        assert list(bridge.load_constants(path)) == ["c"]
    assert caught[0].filename == __file__
    frozen = written(tmp_path / "frozen", WRAPPERS[message](FROZEN)).replace(path)
    assert as_lists(bridge.load(frozen)) == as_lists(bridge.load_constants(frozen)) == {"c": 1}


def test_a_graph_written_once_takes_the_latest_checkpoint_and_says_so(tmp_path):
    checkpoint(tmp_path / "m-500")
    written(tmp_path / "checkpoint", 'model_checkpoint_path: "m-500"')
    with pytest.warns(UserWarning, match="latest checkpoint .*m-500.index"):
        assert as_lists(bridge.load(written(tmp_path / "m.meta", WRAPPERS["MetaGraphDef"](TRAINED)))) == {
            "w": 2
        }


def test_a_folder_stands_for_its_one_model(tmp_path, refused):
    written(tmp_path / "config.json", '{"a": 1}')
    written(tmp_path / "unet/notes", "x")
    refused(tmp_path, "no file of weights. It has 'config.json'.* its folders, 'unet'")
    shard = written(tmp_path / "model-00001-of-00002.safetensors", safetensors_of_floats(w=2))
    refused(tmp_path, "not its set's index")
    shard.rename(tmp_path / "a.safetensors")
    written(tmp_path / "._a.safetensors", "What macOS leaves on a foreign disk")
    assert as_lists(bridge.load(tmp_path)) == {"w": 2}
    written(tmp_path / "b.safetensors", safetensors_of_floats(w=3))
    refused(tmp_path, "'a.safetensors', 'b.safetensors'. Give the path of one")


@pytest.mark.parametrize("name", ["M.SAFETENSORS", "weights.dat", "pytorch_model.bin", "checkpoint"])
def test_a_folder_gives_its_weights_under_any_name(tmp_path, name):
    written(tmp_path / "README.md", "# A model")
    written(tmp_path / "training_args.bin", pickle.dumps({}))
    written(tmp_path / name, safetensors_of_floats(w=2))
    assert as_lists(bridge.load(tmp_path)) == {"w": 2}


def test_a_hub_folder_gives_its_model_and_names_any_other_weights(tmp_path):
    folder = tmp_path / "snapshots/main"
    for name in (
        "pytorch_model.bin",
        "tf_model.h5",
        "model.fp16.safetensors",
        "optimizer.pt",
        "onnx/model.onnx",
    ):
        written(folder / name, "x")
    blob = written(tmp_path / "blobs/0f", safetensors_of_floats(w=2))
    (folder / "model.safetensors").symlink_to("../../blobs/0f")
    assert as_lists(bridge.load(folder)) == {"w": 2}
    written(folder / "2_Dense/model.safetensors", "x")
    written(folder / "head.pt", "x")
    with pytest.warns(UserWarning, match=r"other weights: '2_Dense.+model.safetensors', 'head.pt'\.$"):
        assert as_lists(bridge.load(folder)) == {"w": 2}
    blob.unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        bridge.load(folder)


@pytest.mark.parametrize(
    ("chosen", "other"),
    [
        ("model.safetensors", "model.encoder.safetensors"),
        ("sd-v1.5.safetensors", "sd-v1.4.ckpt"),
        ("model.safetensors", "2_Dense/pytorch_model.bin"),
    ],
)
def test_other_weights_are_named_whatever_their_format_or_dots(tmp_path, chosen, other):
    written(tmp_path / chosen, safetensors_of_floats(w=2))
    written(tmp_path / other, "x")
    with pytest.warns(UserWarning, match=f"other weights: .*{os.path.basename(other)}"):
        assert as_lists(bridge.load(tmp_path)) == {"w": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("name", ["w.safetensors", "w.npy"])
def test_a_mapped_model_may_be_larger_than_memory(tmp_path, name):
    size = 1 << 39
    with open(tmp_path / name, "wb") as file:
        if name == "w.npy":
            write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (size,)})
        else:
            file.write(safetensors_file({"w": stored("U8", [size], 0, size)}))
        file.truncate(file.tell() + size)
    weights = numpy.asarray(bridge.load(tmp_path / name, mmap=True)["w"])
    (tmp_path / name).unlink()
    weights[-1] = 7
    assert (weights.size, weights[-2:].tolist()) == (size, [0, 7])


def test_a_shard_without_its_index(tmp_path, refused):
    refused(written(tmp_path / "ckpt.data-00000-of-00001", "x"), "ckpt.index', is missing")


def test_a_missing_path_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        bridge.load(tmp_path / "nothing")


@pytest.mark.parametrize("name", ["model", "model.safetensors", "model.npz", "model.index"])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 48\n", "git lfs pull"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied', "web page"),
        (b"PK\3\4" + bytes(50), "download that was cut off"),
        (gzip.compress(FROZEN, mtime=0), "Unpack it"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_named(tmp_path, refused, name, data, cause):
    refused(written(tmp_path / name, data), cause)


def test_an_unknown_file_lists_the_formats(tmp_path, refused):
    refused(written(tmp_path / "notes", "?"), "not a file of safetensors, PyTorch, .* nor a GraphDef")


def test_the_libraries_for_checksums_and_snappy_are_imported_on_use(tmp_path):
    code = f"""
        import sys, bridge
        print("fastcrc" in sys.modules)
        bridge.load({str(checkpoint(tmp_path / "ckpt"))!r})
        print(*(name in sys.modules for name in ("fastcrc", "cramjam", "google.protobuf")))
    """
    assert output_of(code).split() == ["False", "True", "False", "False"]
