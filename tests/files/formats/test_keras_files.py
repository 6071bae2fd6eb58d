"""Keras's files give what h5py and Keras give."""

import io
import sys
import zipfile

import h5py
import keras
import numpy
import pytest
from files.formats.comparing import assert_same_bits, loaded
from files.formats.pickles import zipped

import bridge


def datasets(source):
    found = {}

    def visit(name, member):
        if isinstance(member, h5py.Dataset):
            values = member[...]
            found[name] = values.view(member.attrs["dtype"]) if values.dtype.kind == "V" else values

    with h5py.File(source) as file:
        file.visititems(visit)
    return found


@pytest.fixture(scope="module")
def model():
    layers = [
        keras.layers.Dense(300),
        keras.layers.BatchNormalization(),
        keras.layers.Dense(2, dtype="bfloat16"),
    ]
    return keras.Sequential([keras.Input((4,)), *layers])


def test_an_archive_and_weights_alone(model, tmp_path, saved):
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    expected = datasets(tmp_path / "model.weights.h5")
    assert len(expected) == len(model.weights)
    assert_same_bits({"w": expected["layers/dense_1/vars/0"]}, {"w": model.layers[2].get_weights()[0]})
    with zipfile.ZipFile(tmp_path / "model.keras") as archive:
        deflated = zipped({name: archive.read(name) for name in archive.namelist()}, zipfile.ZIP_DEFLATED)
    for path in (tmp_path / "model.keras", tmp_path / "model.weights.h5", saved(deflated)):
        assert_same_bits(loaded(path), expected)


def test_shards(model, tmp_path):
    model.save_weights(tmp_path / "model.weights.json", max_shard_size=5e-6)
    shards = list(tmp_path.glob("*.h5"))
    assert len(shards) > 1
    assert_same_bits(
        loaded(tmp_path), {name: value for each in shards for name, value in datasets(each).items()}
    )


def test_the_older_format(tmp_path):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, name="out")], name="net")
    model.save(tmp_path / "model.h5")
    names = ("model_weights/out/net/out/kernel", "model_weights/out/net/out/bias")
    assert_same_bits(loaded(tmp_path / "model.h5"), dict(zip(names, model.get_weights(), strict=True)))


@pytest.mark.parametrize("options", [{}, {"libver": "latest", "userblock_size": 512}])
def test_every_way_to_store_a_dataset(tmp_path, options):
    path, values = tmp_path / "model.h5", numpy.arange(24).reshape(4, 6)
    with h5py.File(path, "w", **options) as file:
        for code in ("?", "u1", ">i2", "f2", ">f4", "f8", "c8", ">c16"):
            file[f"types/{code}"] = values.astype(code)
        file["scalar"], file["empty"], file["größe"] = 1.5, numpy.zeros((0, 2)), values
        file["strings"], file["fixed"] = ["cat", "dög"], numpy.array([b"ab"])
        file.create_dataset("gzip", data=values, chunks=(3, 2), compression="gzip", shuffle=True)
        file.create_dataset("unwritten", (3,), "f4", fillvalue=7)
        narrow = h5py.h5t.STD_I32LE.copy()
        narrow.set_precision(24)
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((2,)))
        file["narrow"][:] = [-5, 5]
        file["types/loop"], file["soft"], file["tied"] = file["types"], h5py.SoftLink("/soft"), file["größe"]
    found = loaded(path)
    assert numpy.shares_memory(found.pop("tied"), found["größe"])
    assert_same_bits(found, datasets(path))


def test_other_files_are_never_opened(tmp_path):
    with h5py.File(tmp_path / "secret.h5", "w") as file:
        file["key"] = numpy.ones(2)
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["w"], file["records"] = 1, numpy.zeros(2, "f4,i4")
        file["link"] = h5py.ExternalLink(tmp_path / "secret.h5", "key")
        file.create_dataset("raw", (8,), "u1", external=[(tmp_path / "secret.h5", 0, 8)])
        layout = h5py.VirtualLayout((2,), "f8")
        layout[:] = h5py.VirtualSource(tmp_path / "secret.h5", "key", (2,))
        file.create_virtual_dataset("virtual", layout)
    assert list(loaded(tmp_path / "model.h5", warns=["'link'", "'raw'", "'virtual'", "'records'"])) == ["w"]


def small_file():
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file["w"] = numpy.ones(999)
    return buffer.getvalue()


def test_a_download_that_was_cut_off(saved):
    with pytest.raises(bridge.FormatError, match="truncated"):
        bridge.load(saved(small_file()[:-100]))


def test_without_h5py(saved, monkeypatch):
    path = saved(small_file())
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'dlpack-bridge\[keras\]'"):
        bridge.load(path)
