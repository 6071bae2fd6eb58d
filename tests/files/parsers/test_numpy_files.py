import contextlib
import warnings
import zipfile
from pathlib import Path

import ml_dtypes
import numpy
import pytest
from files.parsers.builders import as_lists

import bridge

GRID = numpy.arange(6, dtype="float32").reshape(2, 3)
ARRAYS = {
    "c_order": GRID,
    "fortran": numpy.asfortranarray(GRID),
    "big_endian": GRID.astype(">i2"),
    "scalar": numpy.array(True),
    "empty": GRID[:0],
    "words": numpy.array(["cat", "é"]),
}


class Witness:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ARRAYS)
def test_npy_is_named_after_its_file(tmp_path, name):
    numpy.save(tmp_path / name, ARRAYS[name])
    loaded = bridge.load(tmp_path / f"{name}.npy")
    assert as_lists(loaded) == {name: ARRAYS[name].tolist()}
    assert type(loaded[name]) is (numpy.ndarray if name == "words" else bridge.Tensor)


def test_npy_can_be_mapped_copy_on_write(tmp_path):
    numpy.save(tmp_path / "w", GRID)
    array = numpy.asarray(bridge.load(tmp_path / "w.npy", mmap=True)["w"])
    with open(tmp_path / "w.npy", "r+b") as file:
        file.seek(-4, 2)
        file.write(numpy.float32(9).tobytes())
    assert array[-1, -1] == 9
    array[:] = 0
    assert numpy.load(tmp_path / "w.npy")[0, 1] == 1


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
@pytest.mark.parametrize("arrays", [ARRAYS, {}, {"x": GRID, "x.npy": -GRID}])
def test_npz(tmp_path, save, arrays):
    with open(tmp_path / "no_suffix", "wb") as file:
        save(file, **arrays)
    assert as_lists(bridge.load(tmp_path / "no_suffix")) == as_lists(arrays)


def test_what_has_no_tensor_form_is_left_out_by_name(tmp_path):
    numpy.savez(tmp_path / "m", w=GRID, day=numpy.zeros(1, "M8[D]"), record=numpy.zeros(1, "i4,f4"))
    with zipfile.ZipFile(tmp_path / "m.npz", "a") as archive:
        archive.writestr("notes.txt", "text")
    with (
        pytest.warns(UserWarning, match=r"'day' \(.*'notes.txt' \(not an array"),
        pytest.warns(UserWarning, match=r"cannot be read: 'record' \("),
    ):
        assert list(bridge.load(tmp_path / "m.npz")) == ["w"]


def test_nothing_is_unpickled(tmp_path, refused):
    objects = numpy.array([Witness(tmp_path / "ran")])
    numpy.save(tmp_path / "m", objects)
    refused(tmp_path / "m.npy", "pickled Python objects")
    numpy.savez(tmp_path / "m", objects, config={"rate": 0.1}, w=GRID)
    with pytest.warns(UserWarning, match=r"'config' \(pickled Python objects.*'arr_0' \(pickled"):
        assert list(bridge.load(tmp_path / "m.npz")) == ["w"]
    assert not (tmp_path / "ran").exists()


def test_a_type_that_numpy_saved_without_its_name_is_explained(tmp_path):
    numpy.savez(tmp_path / "m", w=GRID.astype(ml_dtypes.bfloat16))
    with pytest.warns(UserWarning, match="'w' .*such as bfloat16"):
        assert bridge.load(tmp_path / "m.npz") == {}


@pytest.mark.parametrize(("save", "name"), [(numpy.save, "m.npy"), (numpy.savez, "m.npz")])
def test_every_truncation_is_found(tmp_path, refused, save, name):
    save(tmp_path / name, GRID)
    whole = (tmp_path / name).read_bytes()
    for length in range(1, len(whole)):
        (tmp_path / name).write_bytes(whole[:length])
        refused(tmp_path / name, "truncated")


def test_a_second_array_in_an_npy_file_is_not_dropped_silently(tmp_path):
    with open(tmp_path / "w.npy", "wb") as file:
        numpy.save(file, GRID)
        numpy.save(file, GRID)
    with pytest.warns(UserWarning, match="152 bytes that follow"):
        assert as_lists(bridge.load(tmp_path / "w.npy")) == {"w": GRID.tolist()}


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_a_flipped_byte_gives_every_array_or_is_reported(tmp_path, save):
    arrays = {"a": GRID, "b": GRID.T.astype(">i2"), "c": numpy.array(["x"])}
    save(path := tmp_path / "m.npz", **arrays)
    whole = path.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        with warnings.catch_warnings(record=True) as caught, contextlib.suppress(bridge.FormatError):
            warnings.simplefilter("always")
            loaded = as_lists(bridge.load(path))
            reported = {
                name for name in arrays for warning in caught if f"'{name}' (" in str(warning.message)
            }
            assert loaded == as_lists({name: arrays[name] for name in arrays.keys() - reported}), position


@pytest.mark.parametrize(
    ("method", "cause"), [(zipfile.ZIP_DEFLATED, "limit is 1032"), (zipfile.ZIP_BZIP2, "deflate")]
)
def test_a_small_member_cannot_expand_without_limit(tmp_path, refused, method, cause):
    with zipfile.ZipFile(tmp_path / "m.npz", "w", method) as archive:
        archive.writestr("w.npy", bytes(1000))
        archive.getinfo("w.npy").file_size = 2**31 - 1
    refused(tmp_path / "m.npz", cause)


def test_an_earlier_archive_in_the_same_file_is_named(tmp_path):
    with open(tmp_path / "twice.npz", "wb") as file:
        numpy.savez(file, first=1)
        numpy.savez(file, second=2)
    with pytest.warns(UserWarning, match="before its last archive"):
        assert list(bridge.load(tmp_path / "twice.npz")) == ["second"]
