"""Copies, casts and stack. A cost is our time over that of `ndarray.copy()` of the result."""

import statistics
import time

import cv2
import jax
import ml_dtypes
import numpy
import pandas
import polars
import pytest
import torch
from common_copies import CASES
from support.layouts import STEPS, random_shape, random_view

import bridge
from bridge._cli.timing import best_seconds

DENSE = "result.copy()"
PAUSE = "sleep(0.02)"
LAYOUTS = 200
FLOATS = ["float64", "float32", "float16", "bfloat16"]
CASTS = [
    *((source, wanted) for source in ("uint8", *FLOATS) for wanted in FLOATS if source != wanted),
    ("int64", "int32"),
]


def sample(shape, dtype):
    return numpy.random.default_rng(0).integers(0, 256, shape, "uint8").astype(dtype)


def raw(result):
    return bridge.to(result, "numpy").tobytes()


@pytest.fixture(scope="module")
def costs(figure):
    found = []
    yield found
    if len(found) == len(CASES):
        figure("ten common copies: geometric mean cost", f"{statistics.geometric_mean(found):.2f}", "2")


@pytest.mark.parametrize("title", CASES)
def test_common_copy(race, costs, title):
    shape, dtype, view, in_torch, in_opencv = CASES[title]
    x = sample(shape, dtype)
    wanted = "float32" if "planar" in title else x.dtype.name
    in_numpy = f"{view}.astype('{wanted}', order='C')"
    names = {"to": bridge.to, "cv2": cv2, "torch": torch, "x": x, "t": bridge.to(x, "torch")}
    names["j"], names["xla"] = jax.numpy.array(x), jax.jit(eval(f"lambda x: {view}.astype('{wanted}')"))
    names["result"] = eval(in_numpy, names)
    ours = f"to({view}, 'numpy', dtype='{wanted}', order='C')"
    peers = {in_numpy: 1, in_torch: 1, "xla(j).block_until_ready()": 1, in_opencv: 1 / 1.25, DENSE: None}
    for statement in (ours, *peers):
        assert raw(eval(statement, names)) == raw(names["result"]), statement
    costs.append(1 / race(title, ours, peers, names, rounds=8)[DENSE])


@pytest.mark.parametrize(("kind", "steps"), [("", (1, 1, 1, -1)), (" with steps", STEPS)])
def test_random_layouts(figure, kind, steps):
    """Of 1 to 8 MB: permuted, cropped and reversed. With steps, a copy reads many times what it writes."""
    found = []
    for seed in range(LAYOUTS):
        rng = numpy.random.default_rng(seed)
        dtype = numpy.dtype(rng.choice(["uint8", "uint16", "float32", "int64", "complex128"]))
        x = random_view(rng, random_shape(rng, 2 ** rng.uniform(20, 23) / dtype.itemsize), dtype, steps)
        names = {"tensor": bridge.view(x), "result": x.copy()}
        assert raw(names["tensor"].copy()) == x.tobytes()
        ours, dense = best_seconds(["tensor.copy()", DENSE], names, rounds=5)
        found.append((ours / dense, f"{dtype}, shape {x.shape}, strides {names['tensor'].strides}"))
    mean = statistics.mean(cost for cost, _ in found)
    figure(f"{LAYOUTS} random layouts{kind}: mean cost", f"{mean:.2f}", "" if kind else "3")
    figure("  the worst: {1}".format(*max(found)), f"{max(found)[0]:.1f}", "" if kind else "5")


@pytest.mark.parametrize(("source", "wanted"), CASTS)
def test_dense_cast(figure, source, wanted):
    x = sample(4 << 20, source)
    names = {"to": bridge.to, "torch": torch, "sleep": time.sleep, "t": bridge.to(x, "torch", copy=True)}
    statements = [f"to(t, 'torch', dtype='{wanted}')", f"t.to(torch.{wanted})"]
    assert raw(eval(statements[0], names)) == x.astype(wanted).tobytes()
    # PyTorch's threads spin for some milliseconds after its lap. A pause before each lap keeps it even.
    ours, _, theirs, _ = best_seconds([statements[0], PAUSE, statements[1], PAUSE], names, rounds=30)
    figure(f"4 M {source} to {wanted}: PyTorch's time over ours", f"{theirs / ours:.2f}x", "1x")


@pytest.mark.parametrize("shape", [(4, 4), (32, 32), (16, 16, 3)])
def test_small_copy(race, shape):
    x = sample(shape, "float32").T
    race(
        f"float32 {shape}, transposed",
        "tensor.copy()",
        {"x.copy()": None},
        {"x": x, "tensor": bridge.view(x)},
    )


def test_byte_swap(race):
    names = {"to": bridge.to, "x": sample(4 << 20, ">f4")}
    race("4 M big-endian float32", "to(x, 'torch')", {"x.astype('float32')": 1}, names, rounds=20)


def test_packing(race):
    x = sample(16 << 20, ml_dtypes.float4_e2m1fn)
    names = {"to": bridge.to, "x": x, "bits": x.view("uint8")}
    race("16 M float4, packed", "to(x, 'torch')", {"bits[::2] | bits[1::2] << 4": 1}, names, rounds=20)


def test_stack_into_jax(race):
    images = [image.copy() for image in sample((256, 224, 224, 3), "uint8")]
    names = {"bridge": bridge, "numpy": numpy, "jnp": jax.numpy, "images": images}
    ours = "bridge.to(bridge.stack(images), 'jax').block_until_ready()"
    assert raw(eval(ours, names)) == numpy.stack(images).tobytes()
    peers = {"jnp.asarray(numpy.stack(images)).block_until_ready()": 2}
    race("256 images, stacked into JAX", ours, peers, names, rounds=20)


def test_stack_of_columns(race):
    names = {"bridge": bridge, "numpy": numpy, "columns": list(sample((32, 200_000), "float64"))}
    ours = "bridge.stack(columns, axis=1, dtype='float32')"
    race("32 columns as rows", ours, {"numpy.stack(columns, axis=1, dtype='float32')": 1}, names, rounds=20)


@pytest.mark.parametrize("kinds", [["float64"], ["float64", "int64", "float64"]], ids="+".join)
@pytest.mark.parametrize(
    ("library", "own"),
    [(pandas, "frame.to_numpy('float32')"), (polars, "frame.to_numpy().astype('float32')")],
    ids=["pandas", "polars"],
)
def test_stack_of_a_small_frame(race, library, own, kinds):
    columns = {
        f"c{at}": column.astype(kinds[at % len(kinds)]) for at, column in enumerate(sample((50, 256), "u1"))
    }
    names = {"stack": bridge.stack, "frame": library.DataFrame(columns)}
    ours = "stack(frame, axis=1, dtype='float32')"
    assert raw(eval(ours, names)) == eval(own, names).tobytes()
    race(f"{library.__name__}, 256 x 50 of {' and '.join(sorted(set(kinds)))}", ours, {own: 0.5}, names)


def test_many_small_casts(race):
    arrays = dict(enumerate(sample((1000, 64, 64), "float64")))
    names = {"to": bridge.to, "arrays": arrays}
    peers = {"{key: array.astype('float32') for key, array in arrays.items()}": 1}
    race("1,000 arrays of 32 KB, cast", "to(arrays, 'numpy', dtype='float32')", peers, names, rounds=20)
