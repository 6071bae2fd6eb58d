import sys
import tracemalloc

import dlpack
import numpy
import pytest
import torch
import tvm_ffi
from support.process import output_of

import bridge

NAMES = {
    "view": bridge.view,
    "to": bridge.to,
    "wrap": bridge.wrap,
    "array": numpy.ones((16, 16), "float32"),
    "tensor": torch.ones(16, 16),
    "ours": bridge.zeros((16, 16), "float32"),
    "buffer": bytearray(1024),
    # Bound in advance, so that no peer pays for an attribute look-up that we do not.
    "tvm_from_dlpack": tvm_ffi.from_dlpack,
    "np_from_dlpack": numpy.from_dlpack,
    "torch_from_dlpack": torch.from_dlpack,
    "from_numpy": torch.from_numpy,
    "pydlpack": dlpack.asdlpack,
    "np_array": numpy.array,
}
RACES = {
    "view(ndarray)": ("view(array)", {"tvm_from_dlpack(array)": 3.5}),
    "view(torch tensor)": ("view(tensor)", {"tvm_from_dlpack(tensor)": 1.0}),
    "to(torch tensor, 'numpy')": (
        "to(tensor, 'numpy')",
        {"np_from_dlpack(tensor)": 8, "tensor.numpy()": 2.3},
    ),
    "to(ndarray, 'torch')": (
        "to(array, 'torch')",
        {"torch_from_dlpack(array)": 2.7, "from_numpy(array)": 1.0},
    ),
    "Tensor.__dlpack__()": ("ours.__dlpack__()", {"array.__dlpack__()": 1.0}),
    "wrap a bytearray, into NumPy": (
        "to(wrap(buffer, 'uint8', (1024,)), 'numpy')",
        {"np_from_dlpack(pydlpack(buffer))": 50},
    ),
}


@pytest.mark.parametrize("title", RACES)
def test_call(race, title):
    race(title, *RACES[title], NAMES)


def test_time_does_not_depend_on_size(race):
    names = {**NAMES, "gigabyte": numpy.empty((2**14, 2**14), "float32")}
    race("1 GB to torch, against 1 KB", "to(gigabyte, 'torch')", {"to(array, 'torch')": None}, names)


def test_a_dict_costs_no_more_than_single_calls(race):
    names = {**NAMES, "state": {f"layer{n}": torch.ones(16, 16) for n in range(1000)}}
    peers = {"{k: to(v, 'numpy') for k, v in state.items()}": 1.0}
    race("dict of 1,000 tensors to NumPy", "to(state, 'numpy')", peers, names)


@pytest.mark.parametrize("layout", ["dense", "reversed", "transposed"])
def test_a_forced_copy(race, layout):
    block = numpy.ones((4096, 4096), "float32")
    names = {**NAMES, "x": {"dense": block, "reversed": block[::-1], "transposed": block.T}[layout]}
    peers = {"np_array(x, order='C', copy=True)": 1 / 1.1}
    race(f"copy 64 MB, {layout}", "to(x, 'torch', copy=True)", peers, names, rounds=15)


def test_memory(figure):
    small, large = numpy.zeros((2, 2, 2, 2)), numpy.ones((4096, 4096), "float32")[::-1]
    tracemalloc.start()
    views = [bridge.view(small) for _ in range(10_000)]
    per_view = (tracemalloc.get_traced_memory()[0] - sys.getsizeof(views)) / len(views)
    del views
    tracemalloc.reset_peak()
    bridge.to(large, "torch")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    figure("a view of rank 4", f"{per_view:.0f} bytes", "400")
    figure("peak memory of a forced copy", f"{peak / large.nbytes:.3f} buffers", "1")


def test_import_time(figure, tmp_path):
    code = (
        "import numpy, time; start = time.perf_counter(); import bridge; print(time.perf_counter() - start)"
    )
    with_bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(tmp_path)}
    best = min(float(output_of(code, env=with_bytecode)) for _ in range(10))
    figure("import bridge, after NumPy", f"{best * 1e3:.1f} ms", "15")
