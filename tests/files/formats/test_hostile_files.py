"""Crafted and damaged files give values or a FormatError, within a cap on memory and time."""

import json
import sys

import numpy
import onnx
import pytest
import torch
from files.formats import hostile, pickles
from files.formats import test_gguf_files as gguf_files
from files.formats import test_onnx_files as onnx_files
from support.process import run_python

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's."),
]


def write_seeds(folder):
    torch.manual_seed(0)
    values = torch.ones(2, 3)
    checkpoint = {
        "module": torch.nn.Sequential(torch.nn.Linear(1, 1)),
        "views": [values, values.T, torch.ones(2, dtype=torch.complex64).conj(), values.to(torch.uint16)],
        "quantized": torch.quantize_per_channel(values, torch.ones(2), torch.zeros(2), 0, torch.quint8),
        "sparse": values.to_sparse(),
        "arrays": (numpy.ones((2, 2), order="F"), numpy.array(["a"]), {1}),
    }
    torch.save(checkpoint, folder / "zip.pt")
    torch.save(checkpoint, folder / "legacy.pt", pickle_protocol=5, _use_new_zipfile_serialization=False)
    torch.jit.script(checkpoint["module"]).save(folder / "script.pt")

    weight, make_tensor = onnx_files.weight, onnx.helper.make_tensor
    listed = [
        make_tensor(f"t{kind}", kind, [3], [b"a" if kind == 8 else 1] * 3) for kind in (1, 7, 8, 10, 22)
    ]
    branch = onnx.helper.make_node("If", [], ["y"], then_branch=onnx_files.graph([weight("w", 1, 2)]))
    nodes = [branch, onnx_files.constant("c", value_ints=[1]), onnx_files.constant("d", value=weight("", 1))]
    onnx.save(onnx.helper.make_model(onnx_files.graph(listed, nodes)), folder / "model.onnx")

    tensors = {"plain": numpy.ones((2, 2), "f2"), "blocks": gguf_files.blocks(gguf_files.Kind.Q4_0, 2)}
    gguf_files.write(folder / "model.gguf", tensors, {"tokens": ["a", "b"], "nested": [[1]]})

    def fill(file):
        file["layers/dense/vars/0"], file["strings"] = numpy.ones(3, "f4"), ["a"]
        file.create_dataset("gzip", data=numpy.ones(9), compression="gzip")

    (folder / "model.keras").write_bytes(pickles.zipped({"model.weights.h5": hostile.hdf5_file(fill)}))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    write_seeds(folder)
    return json.loads(run_python("-m", "files.formats.hostile", folder, timeout=3000).stdout)


def test_crafted_files(report):
    wrong = {
        title: (cause, message)
        for title, (cause, message) in report["crafted"].items()
        if (message is not None if cause is None else cause not in (message or ""))
    }
    assert report["crafted"]
    assert wrong == {}


def test_fuzzing_reaches_both_outcomes(report):
    assert len(report["fuzzed"]) == 7
    for seed, outcomes in report["fuzzed"].items():
        assert outcomes["refused"], seed
        assert "read" in outcomes or seed == "model.keras", seed  # It has too few rounds to be sure of both.


def test_no_framework_is_imported(report):
    assert report["frameworks"] == []
