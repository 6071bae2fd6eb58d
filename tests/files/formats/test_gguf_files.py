"""GGUF files give what the package gguf gives."""

import sys
from argparse import Namespace

import gguf
import ml_dtypes
import numpy
import pytest
from files.formats.comparing import assert_same_bits, loaded
from gguf import GGMLQuantizationType as Kind
from gguf.scripts.gguf_convert_endian import convert_byteorder

import bridge

PLAIN = {
    name: numpy.arange(6).reshape(2, 3).astype(name) for name in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")
}


def write(path, tensors, metadata=(), **options):
    """A tensor is an array, or a type and its blocks."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for key, value in dict(metadata).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, value in tensors.items():
        kind, value = value if isinstance(value, tuple) else (None, value)
        writer.add_tensor(name, value.copy(), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def blocks(kind, *rows):
    return kind, numpy.random.default_rng(kind).integers(
        0, 256, (*rows, 2 * gguf.GGML_QUANT_SIZES[kind][1]), "u1"
    )


def dequantized(tensors):
    with numpy.errstate(all="ignore"):
        return {name: gguf.dequantize(data, kind) for name, (kind, data) in tensors.items()}


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_plain_types_and_metadata(tmp_path, order):
    metadata = {
        "tokens": ["a", "é", ""],
        "scores": [0.5, 1.0],
        "nested": [[1], [2, 3]],
        "on": True,
        "size": 7,
    }
    path = write(tmp_path / "model", PLAIN, metadata, endianess=order)
    assert_same_bits(loaded(path), PLAIN)
    with bridge.open(path) as weights:
        assert weights.metadata == {"general.architecture": "llama", **metadata}


def test_every_quantized_type(tmp_path):
    kinds = [kind for kind in gguf.quants._type_traits if kind != Kind.BF16]
    tensors = {f"{kind.name} {rows}": blocks(kind, *rows) for kind in kinds for rows in ((), (3,), (2, 3))}
    halves = numpy.arange(4).astype(ml_dtypes.bfloat16)
    path = write(
        tmp_path / "model", tensors | {"halves": (Kind.BF16, halves.view("u1")), "new": blocks(Kind.Q8_K)}
    )
    assert_same_bits(loaded(path, warns=["'new'", "Q8_K"]), dequantized(tensors) | {"halves": halves})


def test_a_large_tensor_is_dequantized_in_parts(tmp_path):
    tensors = {"w": blocks(Kind.Q8_0, 1100, 32)}
    with bridge.open(write(tmp_path / "model", tensors)) as weights:
        found = bridge.to({"all": weights["w"], "some": weights["w"][1020:1030, 3]}, "numpy")
    expected = dequantized(tensors)["w"]
    assert_same_bits(found, {"all": expected, "some": expected[1020:1030, 3]})


def test_quantized_blocks_in_big_endian_order(tmp_path, monkeypatch):
    tensors = {
        kind.name: blocks(kind, 2) for kind in (Kind.Q4_0, Kind.Q8_0, Kind.Q4_K, Kind.Q6_K, Kind.MXFP4)
    }
    path = write(tmp_path / "model", tensors)
    monkeypatch.setattr("builtins.input", lambda prompt: "YES")
    convert_byteorder(gguf.GGUFReader(path, "r+"), Namespace(order="big", dry_run=False))
    assert_same_bits(loaded(path), dequantized(tensors))
    path = write(tmp_path / "other", {"w": blocks(Kind.Q5_K)}, endianess=gguf.GGUFEndian.BIG)
    assert loaded(path, warns=["'w'", "big-endian"]) == {}


def test_a_split_file(tmp_path):
    write(tmp_path / "model.gguf", PLAIN, split_max_tensors=3)
    first, second, third = sorted(tmp_path.iterdir())
    for path in (tmp_path, first, third):
        assert_same_bits(loaded(path), PLAIN)
    second.write_bytes(third.read_bytes())
    with pytest.raises(bridge.FormatError, match=r"00002-of-00003.*part 2 of 3"):
        bridge.load(first)
    second.unlink()
    with pytest.raises(bridge.FormatError, match=r"00002-of-00003.*missing"):
        bridge.load(first)
    with pytest.raises(bridge.FormatError, match="one of 3 parts"):
        bridge.load(first.rename(tmp_path / "renamed.gguf"))


def test_a_download_that_was_cut_off(tmp_path, saved):
    data = write(tmp_path / "model", PLAIN, {"tokens": ["a", "b"]}).read_bytes()
    for length in range(5, len(data) - 32, 11):
        with pytest.raises(bridge.FormatError, match="truncated"):
            bridge.load(saved(data[:length]))


def test_without_the_package(tmp_path, monkeypatch):
    path = write(tmp_path / "model", PLAIN)
    bridge.load(path)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'dlpack-bridge\[gguf\]'"):
        bridge.load(path)
