"""`load`, `open` and `save` of a cached 1 GB model, beside TensorFlow and safetensors."""

import os
import shutil

import jax
import numpy
import pytest
import safetensors.flax
import safetensors.numpy
import safetensors.torch
import tensorflow as tf
import torch
from first_calls import beside_peer
from support.process import output_of

import bridge
from bridge._cli.timing import best_seconds

MB = 10**6
NAMES = [f"layer_{index}/weights" for index in range(100)]
ROUNDS = 3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the same 100 tensors of 10 MB as a checkpoint and as safetensors."""
    folder = tmp_path_factory.mktemp("models")
    array = numpy.random.default_rng(0).random((625, 4000), "float32")
    tensors, whole = [tf.constant(array)] * len(NAMES), [""] * len(NAMES)
    tf.raw_ops.SaveV2(prefix=str(folder / "m"), tensor_names=NAMES, shape_and_slices=whole, tensors=tensors)
    safetensors.numpy.save_file(dict.fromkeys(NAMES, array), folder / "m.safetensors")
    os.sync()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def names(folder):
    paths = {"index": folder / "m.index", "path": folder / "m.safetensors", "out": folder / "out.safetensors"}
    return {**globals(), **paths}


def peak_megabytes(statement, setup=""):
    """How far a new process's peak of resident memory grows."""
    code = f"""
        import re, bridge
        from bridge import load, open, save, to
        from pathlib import Path
        {setup}

        def kilobytes(field):
            return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

        before = kilobytes("VmRSS")
        result = {statement}
        print(kilobytes("VmHWM") - before)
    """
    return int(output_of(code)) * 1024 / MB


def with_tensorflow(index):
    reader = tf.train.load_checkpoint(str(index.with_suffix("")))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert all(numpy.array_equal(ours[name], theirs[name]) for name in NAMES[::33])


def touched(tensors):
    """A mapping has not read its file until each page has been used."""
    return [tensor.view(-1)[::1024].sum() for tensor in tensors.values()]


def synced(save_file, tensors, path):
    """As `bridge.save` does, it waits for the disk."""
    save_file(tensors, path)
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def test_load_checkpoint(race, names):
    assert_equal(bridge.load(names["index"]), with_tensorflow(names["index"]))
    race(
        "load, checkpoint with checksums, 1 GB",
        "bridge.load(index)",
        {"with_tensorflow(index)": 2},
        names,
        ROUNDS,
    )


def test_load_safetensors(race, figure, names):
    first = beside_peer(names["path"], "import safetensors.numpy", "safetensors.numpy.load_file")
    figure("load, safetensors, 1 GB, in a new process", first, "5x")
    assert_equal(bridge.load(names["path"]), safetensors.numpy.load_file(names["path"]))
    race(
        "load, safetensors, 1 GB",
        "bridge.load(path)",
        {"safetensors.numpy.load_file(path)": 5},
        names,
        ROUNDS,
    )


@pytest.mark.parametrize("mmap", [False, True])
def test_load_into_pytorch(race, names, mmap):
    """This peer maps the file."""
    ours = f"touched(bridge.to(bridge.load(path, mmap={mmap}), 'torch'))"
    peers = {"touched(safetensors.torch.load_file(path))": None}
    race(f"load into PyTorch and touch each page, mmap={mmap}", ours, peers, names, ROUNDS)


def test_load_memory(figure, folder):
    for name in ("m.index", "m.safetensors"):
        peak = peak_megabytes(f"load({str(folder / name)!r})")
        figure(f"load, {name}: peak beyond the result", f"{peak - 1000:.0f} MB", "under 50 MB")


def convert(path, out):
    with bridge.open(path) as weights:
        bridge.save(out, weights, dtype="bfloat16")


def convert_with_pytorch(path, out):
    tensors = {name: x.to(torch.bfloat16) for name, x in safetensors.torch.load_file(path).items()}
    synced(safetensors.torch.save_file, tensors, out)


def test_convert(race, names):
    peers = {"convert_with_pytorch(path, out)": 2}
    race("float32 to bfloat16, file to file, 1 GB", "convert(path, out)", peers, names, ROUNDS)


def test_convert_memory(figure, names):
    """The larger model names each tensor ten times, which reads and writes as much as a file of 10 GB."""
    for times in (1, 10):
        statement = f"save({str(names['out'])!r}, [open({str(names['path'])!r})] * {times}, dtype='bfloat16')"
        figure(
            f"float32 to bfloat16, {times} GB: peak", f"{peak_megabytes(statement):.0f} MB", "under 150 MB"
        )
    names["out"].unlink()


def into_jax(path):
    with bridge.open(path) as weights:
        return jax.block_until_ready(bridge.to(weights, "jax", dtype="bfloat16"))


def into_jax_with_safetensors(path):
    return jax.block_until_ready(
        {name: x.astype("bfloat16") for name, x in safetensors.flax.load_file(path).items()}
    )


def test_into_jax(race, figure, names):
    race(
        "into JAX as bfloat16, 1 GB", "into_jax(path)", {"into_jax_with_safetensors(path)": 2}, names, ROUNDS
    )
    statement = f"to(open({str(names['path'])!r}), 'jax', dtype='bfloat16')"
    peak = peak_megabytes(statement, "import jax; jax.devices()")
    figure("into JAX as bfloat16: peak beyond the result", f"{peak - 500:.0f} MB", "under 150 MB")


def rows(path):
    with bridge.open(path) as weights:
        return bridge.to(weights[NAMES[50]][:100], "numpy")


def rows_with_safetensors(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.get_slice(NAMES[50])[:100]


def test_rows(race, figure, names):
    assert numpy.array_equal(rows(names["path"]), rows_with_safetensors(names["path"]))
    race("open, and read 100 rows of one tensor", "rows(path)", {"rows_with_safetensors(path)": 1}, names, 30)
    peak = peak_megabytes(f"to(open({str(names['path'])!r})[{NAMES[50]!r}][:100], 'numpy')")
    figure("100 rows of one tensor: peak", f"{peak:.0f} MB", "under 24 MB")


def test_rows_of_an_open_file(race, names):
    with (
        bridge.open(names["path"]) as names["weights"],
        safetensors.safe_open(names["path"], "numpy") as names["file"],
    ):
        ours, peers = "bridge.to(weights[NAMES[50]][:100], 'numpy')", {"file.get_slice(NAMES[50])[:100]": 1}
        race("100 rows of one tensor in an open file", ours, peers, names, 30)


def test_save(race, names):
    names["arrays"] = bridge.to(bridge.load(names["path"]), "numpy")
    peers = {"synced(safetensors.numpy.save_file, arrays, out)": 1}
    race("save and sync, 1 GB", "bridge.save(out, arrays)", peers, names, ROUNDS)


def test_growth(figure, folder):
    paths = [folder / f"{count}.safetensors" for count in (10_000, 100_000)]
    for path in paths:
        safetensors.numpy.save_file(dict.fromkeys(map(str, range(int(path.stem))), numpy.ones(4)), path)
    few, many = best_seconds(["load(paths[0])", "load(paths[1])"], {"load": bridge.load, "paths": paths}, 1)
    figure("load, time for 100,000 tensors over 10,000", f"{many / few:.1f}x ({many:.2f} s)", "about 10x")
