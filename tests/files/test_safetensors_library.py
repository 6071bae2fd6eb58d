"""Files that safetensors and PyTorch write, and what the frameworks make of the ones that we write."""

import numpy
import pytest
import safetensors
import safetensors.torch
import torch
from files.parsers.builders import as_lists

import bridge
from bridge._cli import main
from bridge.core.dtype_table import ROWS


def bytes_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).tolist()


def assert_same(ours, theirs):
    assert {name: (x.dtype, x.shape, bytes_of(x)) for name, x in ours.items()} == {
        name: (x.dtype, x.shape, bytes_of(x)) for name, x in theirs.items()
    }


@pytest.fixture
def every_dtype():
    """Those that this PyTorch can be handed."""
    names = [row.name for row in ROWS if row.safetensors and row.bits >= 8] + ["float4_e2m1fn_x2"]
    pattern = torch.tensor([[1, 0, 1, 1] * 4] * 3, dtype=torch.uint8)
    return {name: pattern.clone().view(getattr(torch, name)) for name in names if hasattr(torch, name)}


def test_every_dtype_is_read_and_written_again(every_dtype, tmp_path):
    source, out = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    safetensors.torch.save_file(every_dtype, source, {"format": "pt"})
    loaded = bridge.load(source)
    assert {"bfloat16", "float8_e4m3fn"} <= set(loaded)
    assert_same(bridge.to(loaded, "torch"), every_dtype)
    assert main(["show", str(source)]) == main(["export", str(source), str(out)]) == 0
    assert_same(safetensors.torch.load_file(out), every_dtype)
    with safetensors.safe_open(out, "pt") as file:
        assert file.metadata() == {"format": "pt"}


@pytest.mark.parametrize("target", ["jax", "tensorflow"])
def test_an_export_is_shared_from_the_file(tmp_path, target):
    sizes = {
        "odd": ("int8", 3),
        "a": ("int8", 64),
        "b": ("float32", 5),
        "c": ("float32", 48),
        "d": ("float16", 32),
    }
    arrays = {name: numpy.arange(count, dtype=dtype) for name, (dtype, count) in sizes.items()}
    numpy.savez(tmp_path / "in.npz", **arrays)
    assert main(["export", str(tmp_path / "in.npz"), str(tmp_path / "out.safetensors")]) == 0
    loaded = bridge.load(tmp_path / "out.safetensors", mmap=True)
    assert list(as_lists(loaded).items()) == list(as_lists(arrays).items())
    assert loaded["b"].data_ptr % 4 == 0
    for name in "acd":
        assert bridge.view(bridge.to(loaded[name], target, copy=False)).data_ptr == loaded[name].data_ptr
