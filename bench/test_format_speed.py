"""`load` and `open`, beside the readers of PyTorch, ONNX, Keras and GGUF."""

import time

import gguf
import h5py
import numpy
import onnx
import pytest
import torch
from first_calls import beside_peer
from onnx import helper, numpy_helper
from support.process import output_of

import bridge

COUNT, SHAPE = 250, (1000, 1000)  # 1 GB of float32.


@pytest.fixture
def path(tmp_path):
    yield tmp_path / "model"
    (tmp_path / "model").unlink()


def weights(count=COUNT, shape=SHAPE):
    values = numpy.random.default_rng(0).random(shape, "float32")
    return {f"layers.{index}.weight": values + index for index in range(count)}


def save_pytorch(path, arrays):
    torch.save({name: torch.from_numpy(array) for name, array in arrays.items()}, path)


def save_onnx(path, arrays):
    model = helper.make_model(helper.make_graph([], "graph", [], []))
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    path.write_bytes(model.SerializeToString())


def save_gguf(path, arrays, tokens=()):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(list(tokens))
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_onnx(path):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}


def with_h5py(path):
    with h5py.File(path) as file:
        return {name: dataset[...] for name, dataset in file.items()}


def names_in(path):
    with bridge.open(path) as opened:
        return list(opened)


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert all(numpy.array_equal(ours[name], theirs[name]) for name in theirs)


def seconds_of(call, *arguments, rounds):
    laps = []
    for _ in range(rounds):
        start = time.perf_counter()
        call(*arguments)
        laps.append(time.perf_counter() - start)
    return min(laps)


def test_pytorch_mapped(race, path):
    save_pytorch(path, weights())
    names, peers = {"bridge": bridge, "torch": torch, "path": path}, {"torch.load(path, mmap=True)": None}
    race("load, PyTorch, 1 GB, mapped", "bridge.load(path, mmap=True, verify=False)", peers, names, rounds=3)


def test_pytorch(race, figure, path):
    save_pytorch(path, weights())
    assert_equal(bridge.load(path), torch.load(path))
    names = {"bridge": bridge, "torch": torch, "path": path}
    race("load, PyTorch, 1 GB, repeated", "bridge.load(path)", {"torch.load(path)": None}, names, rounds=3)
    for verify in (True, False):  # torch.load verifies no checksums.
        first = beside_peer(path, "import torch", "torch.load", verify)
        figure(f"load, PyTorch, 1 GB, in a new process, verify={verify}", first, "5x")

    ours = seconds_of(output_of, f"import bridge; print(list(bridge.open({str(path)!r})))", rounds=3)
    theirs = seconds_of(
        output_of, f"import torch; print(list(torch.load({str(path)!r}, mmap=True)))", rounds=2
    )
    measured = f"{ours * 1e3:.0f} ms, and PyTorch {theirs * 1e3:.0f} ms: {theirs / ours:.1f}x"
    figure("from a process's start to a PyTorch file's names", measured, "10x")


def test_onnx(race, path):
    save_onnx(path, weights())
    assert_equal(bridge.load(path), with_onnx(path))
    names = {"bridge": bridge, "with_onnx": with_onnx, "path": path}
    race("load, ONNX, 1 GB", "bridge.load(path)", {"with_onnx(path)": 3}, names, rounds=3)


def test_keras(race, path):
    with h5py.File(path, "w") as file:
        file.update(weights())
    assert_equal(bridge.load(path), with_h5py(path))
    names = {"bridge": bridge, "with_h5py": with_h5py, "path": path}
    race("load, HDF5, 1 GB", "bridge.load(path)", {"with_h5py(path)": None}, names, rounds=3)


def test_gguf_header(race, path):
    save_gguf(path, weights(shape=32), map(str, range(32_000)))
    assert names_in(path) == [tensor.name for tensor in gguf.GGUFReader(path).tensors]
    names = {"names_in": names_in, "gguf": gguf, "path": path}
    race("open, GGUF, 32,000 tokens", "names_in(path)", {"gguf.GGUFReader(path)": None}, names, rounds=2)


@pytest.mark.parametrize("save", [save_pytorch, save_onnx], ids=["PyTorch", "ONNX"])
def test_growth(request, figure, path, save):
    seconds = []
    for count in (10_000, 100_000):
        save(path, weights(count, 4))
        seconds.append(seconds_of(bridge.load, path, rounds=2))
    measured = f"{seconds[0]:.2f} s and {seconds[1]:.2f} s: {seconds[1] / seconds[0]:.1f}x"
    figure(f"load, {request.node.callspec.id}, 10,000 and 100,000 tensors", measured, "about 10x")
