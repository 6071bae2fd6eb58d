"""Damaged files give values or a FormatError. BRIDGE_FUZZ_ROUNDS and BRIDGE_FUZZ_SEED vary the run."""

import io
import json
import random
from collections import Counter

import numpy
import pytest
from files.graphs.wire.test_wire_fuzz import EDGES, ROUNDS, SEED, damaged, exactly, random_shape, touch
from files.parsers.builders import Checkpoint, as_lists, entry, safetensors_file, stored, table

import bridge
from bridge._files.checkpoints.records import split_strings
from bridge._files.checkpoints.table import table_items

ODD_VALUES = [*EDGES, 2**64, 1.5, True, None, "", "F32", "\ud800", [], {}, [0], [[1], 2], [1, 2, 3]]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning"),
]


def random_array(rng, shape):
    if rng.random() < 0.3:
        strings = [rng.randbytes(rng.choice([0, 1, 200])) for _ in range(numpy.prod(shape, dtype=int))]
        return numpy.fromiter(strings, object).reshape(shape)
    values = numpy.arange(numpy.prod(shape, dtype=int)) + rng.randint(0, 99)
    return values.astype(rng.choice(["bool", "int8", "float16", "int64", "complex64"])).reshape(shape)


def random_tiling(rng, extents):
    """Cuts the region in two along some axis, and perhaps each part again."""
    axis = rng.randrange(len(extents))
    start, length = extents[axis]
    if length < 2 or rng.random() < 0.3:
        return [extents]
    cut = rng.randint(1, length - 1)
    halves = (
        [*extents[:axis], half, *extents[axis + 1 :]] for half in ((start, cut), (start + cut, length - cut))
    )
    return [tile for half in halves for tile in random_tiling(rng, half)]


def random_checkpoint(rng):
    checkpoint, arrays = Checkpoint(2, rng.choice("<>")), {}
    for name in ("a", "ab", "b")[: rng.randint(1, 3)]:
        shape = [rng.randint(0, 3) for _ in range(rng.randint(0, 3))]
        arrays[name] = random_array(rng, shape)
        if shape and rng.random() < 0.5:
            tiles = random_tiling(rng, [(0, extent) for extent in shape])
            checkpoint.add_slices(name, arrays[name], *tiles, shards=rng.choices([0, 0, 0, 1], k=len(tiles)))
        else:
            checkpoint.add(name, arrays[name], rng.randint(0, 1))
    return checkpoint, arrays


def test_any_sound_checkpoint_gives_its_arrays(tmp_path):
    rng = random.Random(SEED)
    for _ in range(ROUNDS // 20):
        checkpoint, arrays = random_checkpoint(rng)
        checkpoint.write(tmp_path / "ckpt", per_block=rng.randint(1, 9), snappy=rng.random() < 0.5)
        assert as_lists(bridge.load(tmp_path / "ckpt")) == as_lists(arrays)


def load_and_touch(path, verify=True):
    for value in bridge.to(bridge.load(path, verify=verify), "numpy").values():
        touch(value)


def read_table(rng, _folder):
    items = [
        (bytes([97, number]) * rng.randint(1, 3), rng.randbytes(number))
        for number in range(rng.randint(0, 7))
    ]
    data = table(items, snappy=rng.random() < 0.3, edit=lambda block: damaged(rng, block, 0.1))
    list(table_items(exactly(damaged(rng, data, 0.2)), rng.random() < 0.3))


def read_strings(rng, _folder):
    data = Checkpoint().add("w", numpy.array([b"", b"ab", bytes(130)], object)).shards[0]
    split_strings(exactly(damaged(rng, data, 0.5)), rng.choice([3, 3, 3, *EDGES[:-2]]))


def read_checkpoint(rng, folder):
    checkpoint, _ = random_checkpoint(rng)
    if rng.random() < 0.3:
        place = (rng.choice([0, 0, 4, 4, *EDGES]) for _ in range(2))
        checkpoint.entries[b"a"] = entry(rng.randint(1, 34), random_shape(rng), *place)
    checkpoint.entries = {key: damaged(rng, value, 0.1) for key, value in checkpoint.entries.items()}
    checkpoint.shards = [damaged(rng, shard, 0.1) for shard in checkpoint.shards]
    load_and_touch(checkpoint.write(folder / "ckpt"), verify=rng.random() < 0.3)


def read_state_file(rng, folder):
    Checkpoint().write(folder / "ckpt")
    (folder / "checkpoint").write_bytes(damaged(rng, rb'model_checkpoint_path: "C:\\run\303\251/ckpt"', 0.6))
    load_and_touch(folder)


def read_safetensors(rng, folder):
    entries = {
        "a": stored("BF16", [2, 1], 0, 4),
        "b": stored("F4", [2, 4], 4, 8),
        "c": stored("I8", [0, 1], 8, 8),
    }
    while rng.random() < 0.4:
        parent = entries[rng.choice("abc")]
        key = rng.choice(list(parent))
        if isinstance(parent[key], list) and parent[key] and rng.random() < 0.7:
            parent[key] = [*parent[key][:-1], rng.choice(ODD_VALUES)]
        else:
            parent[key] = rng.choice(ODD_VALUES)
    data = safetensors_file(damaged(rng, json.dumps(entries).encode(), 0.1), rng.randbytes(8))
    (folder / "m.safetensors").write_bytes(damaged(rng, data, 0.1))
    index = {"weight_map": {name: rng.choice(["m.safetensors"] * 200 + ODD_VALUES) for name in entries}}
    (folder / "m.json").write_bytes(damaged(rng, json.dumps(index).encode(), 0.2))
    load_and_touch(folder / rng.choice(["m.safetensors", "m.json"]))


def read_numpy(rng, folder):
    buffer = io.BytesIO()
    rng.choice([numpy.save, numpy.savez, numpy.savez_compressed])(buffer, numpy.ones((2, 2), "float32"))
    (folder / "m.npz").write_bytes(damaged(rng, buffer.getvalue(), 0.6))
    load_and_touch(folder / "m.npz")


@pytest.mark.parametrize(
    "read", [read_table, read_strings, read_checkpoint, read_state_file, read_safetensors, read_numpy]
)
def test_damage_gives_values_or_a_format_error(tmp_path, read):
    rng, rounds, outcomes = random.Random(SEED), ROUNDS // 4, Counter()
    for _ in range(rounds):
        try:
            read(rng, tmp_path)
            outcomes["read"] += 1
        except bridge.FormatError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > rounds / 20, outcomes
