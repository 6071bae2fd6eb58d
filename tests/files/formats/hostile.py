"""A program that reads crafted and damaged files under a cap on memory and time, with no framework."""

import faulthandler
import io
import json
import random
import resource
import signal
import struct
import sys
import warnings
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import numpy
from files.formats.damage import ROUNDS, SEED, fuzzed, onnx_file, onnx_tensor
from files.formats.pickles import (
    Raw,
    call,
    legacy_file,
    name,
    spelled,
    storage,
    tar_file,
    tensor,
    zip_file,
    zipped,
)
from files.graphs.wire.protos import field

import bridge

MOST_BYTES, MOST_SECONDS = 400 << 20, 10
HUGE = 1 << 40


def doubled(first, times):
    """Each tuple holds the one before it twice."""
    return Raw(first + b"2\x86" * times)


def onnx_nested(depth):
    graph = onnx_tensor([1], 2, field(9, b"x"))
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return onnx_file(graph)


def gguf_string(text):
    return struct.pack("<Q", len(text)) + text


def gguf_file(values=(), tensors=()):
    """A value is its type and its bytes. A tensor is its dimensions, its type and its offset."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(values))
    for number, value in enumerate(values):
        header += gguf_string(b"key%d" % number) + value
    for number, (dims, kind, offset) in enumerate(tensors):
        header += gguf_string(b"w%d" % number) + struct.pack(
            f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset
        )
    return header + bytes(-len(header) % 32 + 256)


def gguf_list(kind, count, data=b""):
    return struct.pack("<IIQ", 9, kind, count) + data


def hdf5_file(fill):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        fill(file)
    return buffer.getvalue()


def endless_hdf5():
    """An object of no length in the heap of strings keeps the HDF5 library in a loop."""
    data = hdf5_file(lambda file: file.create_dataset("w", data=["text"]))
    start = data.index(b"GCOL") + 16
    return data[:start] + bytes(16) + data[start + 16 :]


def crafted():
    """Each file, and a phrase of its error, or None if it is harmless and loads."""
    colliding = b"".join(spelled(number * (2**61 - 1)) + b"N" for number in range(60_000))
    many = Raw(b"(" + b"N" * 100_000 + b"tr\xff\0\0\0")
    complex_numbers = storage(length=3, kind="torch.ComplexFloatStorage")
    conjugate = tensor((HUGE,), (0,), on=complex_numbers, bits={"conj": True})
    large_conjugate = tensor((1 << 20,), (0,), on=complex_numbers, bits={"conj": True})
    element = call("numpy.dtype", "f8", state=(3, "<"))
    with_tensor = {
        "memo index": (Raw(b"Nr\xff\xff\xff\x7f"), "memo index"),
        "memo index in text": (Raw(b"Np2000000000\n"), "memo index"),
        "long bytes": (Raw(b"\x8e" + struct.pack("<Q", HUGE)), "no end"),
        "long bytearray": (Raw(b"\x96" + struct.pack("<Q", HUGE)), "no end"),
        "long frame": (Raw(b"\x95" + struct.pack("<Q", HUGE) + b"N"), None),
        "extension": (Raw(b"\x82\x01"), "opcode"),
        "calls": ([call("builtins.bytearray", HUGE), call("builtins.exec", "raise SystemExit(1)")], None),
        "slow hash": ({doubled(b"N", 99): 1}, None),
        "slow hash in a set": (Raw(b"\x8f(" + doubled(b"N", 99) + b"\x90"), None),
        "slow hash in a frozenset": (Raw(b"(" + doubled(b"N", 99) + b"\x91"), None),
        "deep hash": ({Raw(b"N" + b"\x85" * 200_000): 1}, None),
        "colliding keys": (Raw(b"}(" + colliding + b"u"), None),
        "deep stand-ins": (Raw(name("a.b") + b")R" * 100_000), None),
        "shared arguments": ([many, *[Raw(name("a.b") + b"j\xff\0\0\0R")] * 20_000], "limit"),
        "many names": (doubled(tensor(), 99), "limit"),
        "long names": (Raw(tensor() + b"\x85" * 20_000), "limit"),
        "cycle": (Raw(b"]q\x09(h\x09" + tensor() + b"e"), None),
        "state on a builder": (
            Raw(name("torch._utils._rebuild_tensor_v2") + spelled((None, {"x": 1})) + b"b"),
            None,
        ),
        "offset": (tensor(offset=1), "do not hold"),
        "negative offset": (tensor(offset=-1), "offset"),
        "stride": (tensor(strides=(HUGE, 1)), "do not hold"),
        "negative stride": (tensor(strides=(-3, 1), offset=3), "stride"),
        "overflow": (tensor((1 << 62, 4), (4, 1)), "layout"),
        "axes": (tensor((1,) * 65, (1,) * 65), "65 axes"),
        "storage size": (tensor((HUGE,), (1,), on=storage(length=HUGE)), "do not hold"),
        "storage key": (tensor(on=storage(key="../../secret")), "no member"),
        "expanded": (tensor((HUGE,), (0,)), None),
        "expanded conjugate": (conjugate, "limit"),
        "one conjugate, many names": (doubled(large_conjugate, 12), None),
        "array": (
            call("numpy.core.multiarray._reconstruct", state=(1, (HUGE,), element, False, b"")),
            "do not hold",
        ),
    }
    for title, (value, cause) in with_tensor.items():
        yield f"PyTorch: {title}", zip_file([tensor(), value]), cause
    yield "PyTorch: compressed pickle", zip_file(Raw(b"}" * 20_000_000), (), zipfile.ZIP_DEFLATED), "limit"
    yield "PyTorch: legacy size", legacy_file(tensor(on=storage(None, length=HUGE))), "two sizes"
    yield "PyTorch: legacy view", legacy_file(tensor(on=storage(("1", 1, 6)))), "outside its storage"
    yield "PyTorch: past a view", legacy_file(tensor(on=storage(("1", 0, 5)))), "outside its storage"
    yield "PyTorch: no storage", legacy_file(tensor(on=storage(None)), ()), "missing"

    yield "ONNX: shape", onnx_file(onnx_tensor([HUGE], 1, field(9, bytes(4)))), "do not hold"
    yield "ONNX: listed", onnx_file(onnx_tensor([HUGE], 7, field(7, 1))), "do not hold"
    yield "ONNX: strings", onnx_file(onnx_tensor([HUGE], 8)), "0 strings"
    yield "ONNX: negative", onnx_file(onnx_tensor([-1, -1], 1, field(9, bytes(4)))), "layout"
    yield "ONNX: axes", onnx_file(onnx_tensor([1] * 65, 1)), "64"
    yield "ONNX: nested", onnx_nested(3000), None
    yield "ONNX: one name", onnx_file(onnx_tensor([0], 1) * 20_000), None
    attributes = field(5, field(5, field(2, 99))) * 50_000
    yield "ONNX: long names", onnx_file(field(1, field(2, b"n" * 500_000) + attributes)), "limit"

    for kind in (0, 8, 9):
        yield f"GGUF: list of type {kind}", gguf_file([gguf_list(kind, HUGE)]), "truncated"
    yield "GGUF: long list", gguf_file([gguf_list(0, 2_000_000, bytes(2_000_000))]), None
    yield "GGUF: nested", gguf_file([struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 5000]), "nested"
    yield "GGUF: tensor count", b"GGUF" + struct.pack("<IQQ", 3, HUGE, 0) + bytes(99), "truncated"
    yield "GGUF: shape", gguf_file((), [((32, HUGE), 8, 0)]), "truncated"
    yield "GGUF: overflow", gguf_file((), [((1 << 32, 1 << 32), 0, 0)]), "layout"
    yield "GGUF: overlap", gguf_file((), [((32,), 8, 0)] * 2), "overlap"

    yield "Keras: unwritten", hdf5_file(lambda file: file.create_dataset("w", (HUGE,), "f4")), "limit"
    yield "Keras: endless", endless_hdf5(), "limit of time"
    padded = hdf5_file(lambda file: None) + bytes(80 << 20)
    yield "Keras: compressed", zipped({"model.weights.h5": padded}, zipfile.ZIP_DEFLATED), "limit"


def outcome(path, data):
    """The error's message, or None. Any other exception ends the program, as does the cap on time."""
    path.write_bytes(data)
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        for value in bridge.load(path).values():
            if isinstance(value, numpy.ndarray):
                value.tolist()
            elif value.nbytes < 1 << 20:
                value.copy()
    except bridge.FormatError as error:
        return str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def main(folder):
    """Reads the crafted files, and mutations of those in `folder`."""
    warnings.simplefilter("ignore")
    faulthandler.register(signal.SIGPROF, chain=True)
    seeds = {path.name: path.read_bytes() for path in sorted(folder.iterdir())} | {"tar.pt": tar_file()}
    cases = list(crafted())
    with open("/proc/self/statm") as sizes:
        limit = int(sizes.read().split()[5]) * resource.getpagesize() + MOST_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    report = {"crafted": {}, "fuzzed": {}}
    for title, data, cause in cases:
        print(title, file=sys.stderr)
        report["crafted"][title] = cause, outcome(folder / "crafted", data)
    for seed, data in seeds.items():
        rng, path = random.Random(f"{SEED} {seed}"), folder / f"fuzzed {seed}"
        rounds = ROUNDS // 50 if seed.endswith((".h5", ".keras")) else ROUNDS  # Each starts a process.
        report["fuzzed"][seed] = Counter(
            "refused" if outcome(path, fuzzed(rng, data)) else "read" for _ in range(rounds)
        )
    report["frameworks"] = sorted({"torch", "onnx", "keras", "tensorflow"} & set(sys.modules))
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
