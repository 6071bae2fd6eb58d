"""`open`: entries, their parts, and files that change while they are open."""

import copy
import gc
import json
import os
import pickle
import random
import sys
from pathlib import Path

import ml_dtypes
import numpy
import pytest
from files.graphs.wire.protos import const, dense, field, floats, tensor
from files.parsers.builders import Checkpoint, as_lists, safetensors_file, safetensors_of_floats, stored

import bridge
from bridge._files import access, entries
from bridge._files.loading import read_entries
from bridge._files.models import Model
from bridge._files.opening import Weights

BLOCK = numpy.arange(2 * 3 * 4 * 50, dtype="float32").reshape(6, 4, 50)
FLOAT = bridge.dtype("float32")
ALL = (0, -1)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def with_numpy(save, array, name):
    def write(folder):
        save(folder / name, **{"w" if name.endswith("z") else "arr": array})
        return folder / name

    return write


def with_bridge(folder):
    bridge.save(folder / "m.safetensors", {"w": BLOCK})
    return folder / "m.safetensors"


def as_graph(folder):
    (folder / "m.pb").write_bytes(const("w", dense(BLOCK)))
    return folder / "m.pb"


def partitioned(*slices):
    return lambda folder: Checkpoint().add_slices("w", BLOCK, *slices).write(folder / "m")


WRITERS = {
    "safetensors": with_bridge,
    "npy": with_numpy(numpy.save, BLOCK, "w.npy"),
    "npy in Fortran order": with_numpy(numpy.save, numpy.asfortranarray(BLOCK), "w.npy"),
    "npz, big-endian": with_numpy(numpy.savez, BLOCK.astype(">f4"), "m.npz"),
    "npz, compressed": with_numpy(numpy.savez_compressed, numpy.asfortranarray(BLOCK, ">f4"), "m.npz"),
    "graph": as_graph,
    "checkpoint": lambda folder: Checkpoint().add("w", BLOCK).write(folder / "m"),
    "cut into rows": partitioned([(0, 2), ALL, ALL], [(2, 4), ALL, ALL]),
    "cut into columns": partitioned([ALL, (0, 1), ALL], [ALL, (1, 3), ALL]),
}
each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def random_index(rng, shape):
    items = []
    for extent in shape[: rng.randint(0, len(shape))]:
        bounds = [rng.choice([None, rng.randint(-extent - 1, extent + 1)]) for _ in range(2)]
        whole = slice(*bounds, rng.choice([None, 2, -1, -3]))
        items += [None] * (rng.random() < 0.1)
        items.append(rng.randrange(-extent, extent) if extent and rng.random() < 0.3 else whole)
    return (*items, ...)


@each_format
def test_an_entry_indexes_as_an_array_does(tmp_path, write):
    rng = random.Random(0)
    with bridge.open(write(tmp_path)) as weights:
        whole = weights["w"]
        assert (list(weights), whole.shape, whole.dtype, whole.nbytes) == (["w"], BLOCK.shape, FLOAT, 4800)
        for _ in range(40):
            entry, expected = whole, BLOCK
            for _ in range(2):
                index = random_index(rng, expected.shape)
                entry, expected = entry[index], expected[index]
                assert (entry.shape, entry.nbytes) == (expected.shape, expected.nbytes)
                assert bridge.to(entry, "numpy").tolist() == expected.tolist()
        for index in (6, (0, 0, 0, 0), [0, 1], "a"):
            with pytest.raises(IndexError):
                whole[index]


@each_format
def test_an_entry_is_a_source_and_its_results_outlive_the_file(tmp_path, write):
    with bridge.open(write(tmp_path)) as weights:
        entry = weights["w"]
        cast, first, second = (bridge.to(weights, "numpy", dtype=dtype) for dtype in ("bfloat16", None, None))
        rows = bridge.stack([entry[3], entry[1]])
        bridge.save(tmp_path / "out.npz", {"part": entry[::-2, 1]})
        with pytest.raises(bridge.CopyRequiredError):
            bridge.to(entry, "numpy", copy=False)
    first["w"][:] = 0
    assert (type(cast), cast["w"].tobytes()) == (dict, BLOCK.astype(ml_dtypes.bfloat16).tobytes())
    assert (second["w"].tolist(), numpy.asarray(rows).tolist()) == (BLOCK.tolist(), BLOCK[[3, 1]].tolist())
    assert numpy.load(tmp_path / "out.npz")["part"].tolist() == BLOCK[::-2, 1].tolist()
    with pytest.raises(ValueError, match="is closed"):
        bridge.to(entry, "numpy")


@each_format
def test_loaded_weights_are_aligned_and_do_not_depend_on_the_file(tmp_path, write):
    loaded = bridge.load(write(tmp_path))["w"]
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert (loaded.data_ptr % 64, loaded.strides, loaded.readonly) == (0, (200, 50, 1), False)
    assert numpy.asarray(loaded).tolist() == BLOCK.tolist()


@each_format
def test_a_mapping_has_the_same_values(tmp_path, write):
    assert as_lists(bridge.load(write(tmp_path), mmap=True)) == {"w": BLOCK.tolist()}


def test_a_loaded_array_can_be_saved_over_its_file(tmp_path):
    numpy.save(tmp_path / "w", BLOCK)
    numpy.save(tmp_path / "w", numpy.asarray(bridge.load(tmp_path / "w.npy")["w"]))
    assert numpy.load(tmp_path / "w.npy").tolist() == BLOCK.tolist()


@each_format
@pytest.mark.parametrize("change", ["overwritten", "cut short", "replaced"])
def test_a_changed_file_gives_the_old_values_or_an_error(tmp_path, write, change):
    with bridge.open(write(tmp_path), verify=False) as weights:
        for path in list(tmp_path.iterdir()):
            size = path.stat().st_size
            if change == "replaced":
                path.unlink()
            path.write_bytes(bytes(size // 2 if change == "cut short" else size))
        try:
            assert as_lists(weights) == {"w": BLOCK.tolist()}
        except bridge.FormatError as error:
            assert change != "replaced"
            assert "has changed since it was opened" in str(error)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@linux_only
def test_only_what_is_used_is_read(tmp_path):
    size = 1 << 39
    with open(tmp_path / "m.safetensors", "wb") as file:
        file.write(safetensors_file({"w": stored("U8", [size // 1024, 1024], 0, size)}))
        file.seek(size - 1, os.SEEK_CUR)
        file.write(b"\7")
    for _ in range(2):  # The first round reads modules too.
        before = bytes_read()
        with bridge.open(tmp_path) as weights:
            bridge.explain(weights, "numpy")
            rows = bridge.to(weights["w"][-100:], "numpy")
    assert bytes_read() - before < rows.nbytes + 20_000
    assert (rows.shape, rows.sum(), rows[-1, -1]) == ((100, 1024), 7, 7)


def test_a_checksum_is_verified_when_all_of_a_tensor_is_read(tmp_path):
    Checkpoint().add("w", BLOCK).write(tmp_path / "m")
    (tmp_path / "m.data-00000-of-00001").write_bytes((BLOCK + 1).tobytes())
    with bridge.open(tmp_path / "m") as weights:
        for read in (
            lambda: bridge.to(weights, "numpy", dtype="float16"),
            lambda: bridge.save(tmp_path / "out.npz", weights),
            lambda: bridge.load(tmp_path / "m", mmap=True),
        ):
            with pytest.raises(bridge.FormatError, match=r"'w'.*checksum"):
                read()


def test_the_mapping_is_read_only_and_stays_in_its_process(tmp_path):
    with bridge.open(with_bridge(tmp_path)) as weights:
        assert (len(weights), "w" in weights, weights.get("x"), weights.metadata) == (1, True, None, {})
        with pytest.raises(TypeError):
            weights["x"] = BLOCK
        for clone in (pickle.dumps, copy.deepcopy):
            for value in (weights, weights["w"]):
                with pytest.raises(TypeError, match="Pass its path"):
                    clone(value)


def test_an_unreadable_entry_is_named_and_the_rest_are_given(tmp_path):
    numpy.savez(tmp_path / "m", w=BLOCK, odd=BLOCK.astype(ml_dtypes.float8_e5m2), words=["a", "b"])
    with pytest.warns(UserWarning, match="'odd' .*float8_e5m2") as caught:
        weights = bridge.open(tmp_path / "m.npz")
    with weights:
        assert as_lists(bridge.to(weights, "numpy")) == {"w": BLOCK.tolist(), "words": ["a", "b"]}
        with pytest.raises(KeyError, match="cannot be read"):
            weights["odd"]
    assert caught[0].filename == __file__


def test_a_broadcast_is_sliced_without_being_expanded(tmp_path):
    (tmp_path / "m").write_bytes(const("w", tensor("float32", (2**25, 2**25), field(5, floats(2)))))
    with bridge.open(tmp_path / "m") as weights:
        assert bridge.to(weights["w"][5, :3], "numpy").tolist() == [2, 2, 2]


def test_packed_values_can_be_cut_inside_a_byte(tmp_path):
    (tmp_path / "m").write_bytes(safetensors_file({"w": stored("F4", [2, 3], 0, 3)}, b"\x42\x65\x17"))
    with bridge.open(tmp_path / "m") as weights:
        assert bridge.to(weights["w"][1], "numpy").tolist() == [4, 6, 0.5]
        assert bridge.to(weights["w"][:, 1], "numpy", dtype="float32").tolist() == [2, 6]


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@linux_only
def test_a_model_may_have_more_files_than_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(access, "MOST_HELD_OPEN", 3)
    values = {f"w{number}": number for number in range(10)}
    for name, value in values.items():
        (tmp_path / name).write_bytes(safetensors_of_floats(**{name: value}))
    (tmp_path / "m.index.json").write_text(json.dumps({"weight_map": {name: name for name in values}}))
    gc.collect()
    before = descriptors()
    with bridge.open(tmp_path) as weights:
        assert as_lists(weights) == as_lists(bridge.load(tmp_path)) == values
        assert descriptors() == before + 3
        (tmp_path / "w0").replace(tmp_path / "w9")
        with pytest.raises(bridge.FormatError, match="has changed"):
            bridge.to(weights["w9"], "numpy")
    assert descriptors() == before


@linux_only
def test_a_model_that_is_dropped_or_refused_closes_its_files(tmp_path, refused):
    path = with_bridge(tmp_path)
    gc.collect()
    before = descriptors()
    assert as_lists(bridge.to(bridge.open(path), "numpy")) == {"w": BLOCK.tolist()}
    os.truncate(path, 100)
    refused(path, "truncated")
    assert descriptors() == before


@pytest.fixture
def listing(tmp_path):
    """listing(data, list_entries) is a model of a made-up format."""

    def model(data, list_entries):
        (tmp_path / "m").write_bytes(data)
        return Model(tmp_path / "m", read=lambda file: entries.Contents(list_entries(file)))

    return model


@pytest.mark.parametrize("kind", ["plain", "big-endian", "decoded", "mapped"])
def test_views_of_one_storage_share_memory(listing, kind):
    def views(file):
        span = file.span(1, 48)
        storage = access.Decoded(48, span.read) if kind == "decoded" else span
        layouts = {
            "tied": [(3, 2)],
            "too": [(3, 2)],
            "column": [(3,), (2,), 4],
            "wide": [(2**40, 2), (0, 1), 16],
        }
        return {
            name: entries.Stored(storage, FLOAT, *layout, big_endian=kind == "big-endian")
            for name, layout in layouts.items()
        }

    with listing(
        b"\0" + numpy.arange(12, dtype=">f4" if kind == "big-endian" else "<f4").tobytes(), views
    ) as model:
        loaded = bridge.to(read_entries(model, mmap=kind == "mapped"), "numpy")
        weights = Weights(model)
        assert weights["tied"] is weights["too"]
        assert bridge.to(weights["column"], "numpy").tolist() == [1, 3, 5]
    loaded["tied"][2, 1] = -1
    assert (loaded["too"][2].tolist(), loaded["column"].tolist()) == ([4, -1], [1, 3, -1])
    assert loaded["wide"][-1].tolist() == [4, -1]


@pytest.mark.parametrize(
    ("layout", "cause"),
    [([(3,), (1,), 8], "do not hold"), ([(2,), (-1,), 0], "do not hold"), ([(2,), (2**62,)], "overflow")],
)
def test_a_view_must_stay_in_its_storage(listing, layout, cause):
    with pytest.raises(bridge.FormatError, match=cause):
        listing(bytes(64), lambda file: {"w": entries.Stored(file.span(8, 16), FLOAT, *layout)})


def test_storages_may_not_overlap(listing):
    with pytest.raises(bridge.FormatError, match="'4' overlap those of '0'"):
        listing(
            bytes(64), lambda file: {str(at): entries.Stored(file.span(at, 8), FLOAT, [2]) for at in (0, 4)}
        )


def test_only_the_rows_that_are_used_are_computed(listing, monkeypatch):
    def rows(start, stop):
        asked.append((start, stop))
        return BLOCK[start:stop].astype(">f4")

    asked = []
    monkeypatch.setattr(entries, "_BYTES_COMPUTED_AT_ONCE", BLOCK[:2].nbytes)
    with Weights(listing(b"x", lambda _: {"w": entries.Computed(FLOAT, BLOCK.shape, rows, True)})) as weights:
        assert bridge.to(weights["w"][3:5], "numpy").tolist() == BLOCK[3:5].tolist()
    assert asked == [(2, 4), (4, 6)]


def test_a_named_file_may_be_a_link_only_as_a_download_cache_makes_them(tmp_path):
    folder = tmp_path / "cache/snapshots/main"
    for made in (folder, tmp_path / "cache/blobs", tmp_path / "other/blobs"):
        made.mkdir(parents=True)
        (made / "data").write_bytes(made.name.encode())
    links = {
        "hub": "../../blobs/data",
        "near": "data",
        "far": tmp_path / "other/blobs/data",
        "door": tmp_path,
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    files = access.OpenFiles(True)
    model = files.open(str(folder / "data"))
    assert (model.beside("hub").start, model.beside("near").start) == (b"blobs", b"main")
    for name in ("far", "door/other/blobs/data"):
        with pytest.raises(bridge.FormatError, match="leads outside"):
            model.beside(name)
    files.close()
