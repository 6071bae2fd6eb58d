"""PyTorch's files give what PyTorch saved in them."""

import argparse
import collections
import dataclasses
import enum
import io
import json
import os
import pathlib
import zipfile

import ml_dtypes
import numpy
import pytest
import torch
from files.formats.comparing import assert_same_bits, loaded
from files.formats.pickles import Raw, call, legacy_file, storage, tensor, zip_file, zipped
from torch import nn

import bridge

pytestmark = pytest.mark.filterwarnings("ignore")
each_layout = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
DTYPES = """bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64
complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu""".split()  # noqa: SIM905


def as_array(value):
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
    data = torch.empty(value.shape, dtype=value.dtype).copy_(value).reshape(-1).view(torch.uint8).numpy()
    return data.view(str(value.dtype).removeprefix("torch.")).reshape(value.shape)


def arrays(tensors, prefix=""):
    return {prefix + name: as_array(value) for name, value in tensors.items()}


def of_dtype(name):
    return (torch.rand(2, 3, dtype=torch.complex128 if "complex" in name else None) * 9).to(
        getattr(torch, name)
    )


@pytest.fixture
def save(tmp_path):
    def write(value, is_zip=True, protocol=2):
        path = tmp_path / "Model.v2"
        torch.save(value, path, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
        return path

    return write


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@each_layout
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_every_dtype_and_layout(save, is_zip, protocol):
    matrix, numbers = torch.randn(4, 6), torch.randn(3, dtype=torch.complex64)
    tensors = {name: of_dtype(name) for name in DTYPES} | {
        "scalar": torch.tensor(2.5),
        "empty": torch.zeros(0, 3),
        "empty slice": matrix[4:],
        "transposed": matrix.T,
        "stepped": matrix[1:, ::2],
        "expanded": matrix[0].expand(5, 6),
        "windows": matrix.unfold(1, 3, 1),
        "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "conjugate": numbers.conj(),
        "negative": torch.randn(3)._neg_view(),
        "both": numbers.conj()._neg_view(),
        "parameter": nn.Parameter(torch.randn(2)),
    }
    path = save(tensors, is_zip, protocol)
    for options in ({}, {"mmap": True}):
        assert_same_bits(loaded(path, **options), arrays(tensors))
    with bridge.open(path) as weights:
        assert list(weights) == list(tensors)
        assert_same_bits(bridge.to(weights, "numpy"), arrays(tensors))
        assert bridge.to(weights["stepped"][1:, 1], "numpy").tolist() == matrix[2:, 2].tolist()


def test_packed_fp4(save):
    data = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    found = bridge.to(bridge.load(save({"w": data.view(torch.float4_e2m1fn_x2)})), "torch")["w"]
    assert found.dtype == torch.float4_e2m1fn_x2
    assert torch.equal(found.view(torch.uint8), data)


@each_layout
def test_views_share_one_storage(save, is_zip):
    base = torch.zeros(4, 4)
    found = loaded(
        save({"a": base, "tied": base, "row": base[2], "wide": base[2, 1].expand(10**6, 10**6)}, is_zip)
    )
    found["a"][2, 1] = 7
    assert found["tied"][2, 1] == found["row"][1] == found["wide"][-1, -1] == 7


def test_big_endian(save, saved):
    tensors = {name: of_dtype(name) for name in DTYPES}
    members = members_of(save(tensors))
    members["Model/byteorder"] = b"big"
    for key, value in enumerate(tensors.values()):
        width = value.element_size() // (2 if value.is_complex() else 1)
        members[f"Model/data/{key}"] = as_array(value).view(f"u{width}").byteswap().tobytes()
    for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        for options in ({}, {"mmap": True}):
            assert_same_bits(loaded(saved(zipped(members, compression)), **options), arrays(tensors))


def test_an_archive_that_was_unpacked_and_packed_again(save, saved):
    tensors = {"w": torch.randn(3)}
    members = {
        name.replace("Model/", "downloads/模型/"): data for name, data in members_of(save(tensors)).items()
    }
    members = {"downloads/": b"", **members, "__MACOSX/downloads/._data.pkl": b"junk"}
    assert_same_bits(loaded(saved(zipped(members, zipfile.ZIP_DEFLATED))), arrays(tensors))


def test_checksums(save):
    path = save({"w": torch.full((4,), 1.0)})
    path.write_bytes(path.read_bytes().replace(numpy.ones(4, "f4").tobytes(), bytes(16)))
    with pytest.raises(bridge.FormatError, match="checksum"):
        bridge.load(path)
    assert loaded(path, verify=False)["w"].tolist() == [0] * 4
    torch.serialization.set_crc32_options(False)
    try:
        assert loaded(save({"w": torch.ones(2)}))["w"].tolist() == [1, 1]
    finally:
        torch.serialization.set_crc32_options(True)


def test_a_bare_tensor_has_the_files_name(save):
    assert list(loaded(save(torch.ones(2)))) == ["Model"]


class Color(enum.Enum):
    RED = "red"


class Attributes(dict):
    """Its items are its attributes too."""

    def __init__(self, **items):
        super().__init__(items)
        self.__dict__.update(items)


class Stack(list):
    pass


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: object


class Slots:
    __slots__ = ("weight",)


class Keywords:
    def __getnewargs_ex__(self):
        return (), {"weight": torch.ones(1)}


class Harmful:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Subclass(torch.Tensor):
    pass


Pair = collections.namedtuple("Pair", "left right")


@each_layout
@pytest.mark.parametrize("protocol", [2, 5])
def test_names_in_every_kind_of_container(save, tmp_path, is_zip, protocol):
    one, slots, subclass = torch.ones(1), Slots(), torch.ones(1).as_subclass(Subclass)
    slots.weight = subclass.scale = one
    tagged = nn.Parameter(torch.ones(1))
    tagged.note = "frozen"
    config = argparse.Namespace(rate=0.1, mean=one, children=[])
    config.children.append(argparse.Namespace(parent=config))  # As OmegaConf's nodes point at their parents.
    checkpoint = {
        "list": [one, 3, (None, one)],
        "keys": {7: one, (1, "a"): one, Color.RED: one, None: one, b"raw": one, "7": one * 1},
        "args": config,
        "default": collections.defaultdict(list, w=one),
        "deque": collections.deque([one]),
        "attributes": Attributes(w=one),
        "stack": Stack([one]),
        "pair": Pair(1, one),
        "set": {one},
        "frozen": frozenset([one]),
        "dataclass": Slotted(one),
        "slots": slots,
        "subclass": subclass,
        "tagged": tagged,
        "storage": torch.ones(1).storage(),
        "plain": [numpy.float64(0.5), torch.Size([1]), torch.float16, torch.device("cpu"), range(3), 10**30],
        "harmful": Harmful(tmp_path / "made"),
    }
    names = ["list/0", "list/2/1", "keys/7", "keys/(1, 'a')", "keys/red", "keys/None", "keys/raw", "keys/7#2"]
    names += ["args/mean", "default/w", "deque/0", "attributes/w", "stack/0", "pair/1", "set/0", "frozen/0"]
    names += ["dataclass/weight", "slots/weight", "subclass", "subclass/scale", "tagged", "storage"]
    if protocol == 5:
        checkpoint["keywords"] = Keywords()
        names.append("keywords/1/weight")
    assert_same_bits(loaded(save(checkpoint, is_zip, protocol)), dict.fromkeys(names, one.numpy()))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [2, 5])
def test_numpys_scalars_and_paths_name_their_tensors(save, protocol):
    keys = {str(label): label for label in (*numpy.array([2, 0, 1]), *numpy.array(["cat", "dög", ""]))}
    keys |= {"0.5": numpy.float32(0.5), "raw": numpy.bytes_(b"raw"), "(7, 'a')": (numpy.uint8(7), "a")}
    keys["/images/a.png"] = pathlib.PurePosixPath("/images/a.png")
    keys[str(len(keys))] = ml_dtypes.bfloat16(9)  # Any other key gives its position.
    values = {name: torch.randn(2) for name in keys}
    path = save({key: values[name] for name, key in keys.items()}, protocol=protocol)
    assert_same_bits(loaded(path), arrays(values))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_arrays(save, protocol):
    cube = numpy.arange(24.0).reshape(2, 3, 4)
    expected = {
        "c": cube,
        "fortran": numpy.asfortranarray(cube),
        "permuted": cube.transpose(1, 0, 2),
        "swapped": cube.astype(">c8"),
        "scalar": numpy.array(3, "u2"),
        "empty": numpy.zeros((0, 2), "?"),
        "bfloat16": cube.astype(ml_dtypes.bfloat16),
        "labels": numpy.array([["cat"], ["dög"]]),
        "codes": numpy.array([b"ab"]),
    }
    objects = numpy.empty(2, object)
    objects[1] = cube
    odd = {"records": numpy.zeros(2, "f4,i4"), "masked": numpy.ma.ones(2), "objects": objects}
    found = loaded(save(expected | odd, protocol=protocol), warns=["'records'", "'masked'"])
    assert_same_bits(found, expected | {"objects/1": cube})
    found["c"][0] = 1  # The memory is its own.


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(1))
        self.body = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4))
        self.lstm = nn.LSTM(4, 2, bidirectional=True)
        self.again = self.body[0]

    def forward(self, x):
        return self.lstm(self.body(x) * self.scale)[0]


@each_layout
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_module_has_the_names_of_its_state_dict(save, is_zip, protocol):
    model = Network()
    assert_same_bits(loaded(save(model, is_zip, protocol)), arrays(model.state_dict()))
    model.register_buffer("mask", torch.ones(2), persistent=False)
    model.normed = nn.utils.weight_norm(nn.Linear(2, 2))
    found = loaded(save({"ema": model}, is_zip, protocol), warns=["'ema/mask', 'ema/normed.weight'."])
    assert_same_bits(found, arrays(model.state_dict(), "ema/"))


def test_a_compiled_module(save):
    model = torch.compile(nn.Sequential(torch.compile(nn.Linear(2, 3))))
    assert_same_bits(loaded(save(model)), arrays(model.state_dict()))


def test_a_graph_module(save):
    model = torch.fx.symbolic_trace(Network().body)
    assert_same_bits(loaded(save(model)), arrays(model.state_dict()))


def test_an_optimizer(save):
    model = nn.Linear(2, 1, bias=False)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(2)).backward()
    optimizer.step()
    state = optimizer.state[model.weight]
    found = loaded(save({"state": optimizer.state_dict(), "whole": optimizer}))
    expected = arrays(state, "state/state/0/") | arrays(state, "whole/state/0/")
    assert_same_bits(found, expected | {"whole/param_groups/0/params/0": as_array(model.weight)})


def test_torchscript(tmp_path):
    model, path = Network().eval(), tmp_path / "model.pt"
    for compiled in (torch.jit.script(model), torch.jit.trace(model, torch.ones(3, 4))):
        compiled.save(path)
        assert_same_bits(loaded(path), arrays(torch.jit.load(path).state_dict()))
    linear = nn.Linear(2, 3, bias=False).eval()
    torch.jit.freeze(torch.jit.script(linear)).save(path)
    assert_same_bits(loaded(path), {"CONSTANTS.c0": as_array(linear.weight)})


@each_layout
def test_quantized_tensors_are_dequantized(save, is_zip):
    values, scales = torch.randn(5, 67) * 9, torch.rand(67, dtype=torch.float64) / 3
    tensors = {
        str(kind): torch.quantize_per_tensor(values, 0.1, 3, kind)
        for kind in (torch.qint8, torch.quint8, torch.qint32)
    }
    tensors["large"] = torch.quantize_per_tensor(values, 1e-7, 5, torch.qint32)
    tensors["channels"] = torch.quantize_per_channel(values, scales, torch.arange(67), 1, torch.qint8)
    tensors["floats"] = torch.quantize_per_channel(values, scales.float(), torch.rand(67), 1, torch.quint8)
    narrow = torch.quantize_per_tensor(values, 0.1, 3, torch.quint4x2)
    found = loaded(save(tensors | {"narrow": narrow}, is_zip), warns=["'narrow' (it is quantized"])
    assert_same_bits(found, {name: value.dequantize() for name, value in tensors.items()})


def test_a_quantized_module_gives_its_packed_weights(save, tmp_path):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))
    weight = as_array(model[0].weight().dequantize())
    torch.jit.script(model).save(tmp_path / "scripted")
    for path in (save(model), tmp_path / "scripted"):
        assert any(numpy.array_equal(found, weight) for found in loaded(path).values())


def test_sparse_and_nested_tensors_give_their_parts(save):
    dense = torch.tensor([[0.0, 2], [3, 0]])
    coo, csr, nested = (
        dense.to_sparse(),
        dense.to_sparse_csr(),
        torch.nested.nested_tensor([dense[0], dense[1, :1]]),
    )
    found = loaded(save({"coo": coo, "csr": csr, "nested": nested}))
    rebuilt = torch.sparse_coo_tensor(found["coo/indices"], found["coo/values"], tuple(found["coo/size"]))
    assert torch.equal(rebuilt.to_dense(), dense)
    parts = [found[f"csr/{part}"] for part in ("crow_indices", "col_indices", "values")]
    assert torch.equal(torch.sparse_csr_tensor(*parts, tuple(found["csr/size"])).to_dense(), dense)
    assert (found["nested/values"].tolist(), found["nested/sizes"].tolist()) == ([0, 2, 3], [[2], [1]])


def test_what_is_left_out_is_named(save, saved):
    inner = io.BytesIO()
    torch.save(torch.ones(300), inner)
    odd = {"meta": torch.ones(2, device="meta"), "bits": torch.ones(2).view(torch.bits16), "inner": inner}
    assert list(loaded(save({"w": torch.ones(1), **odd}), warns=["'meta'", "'bits'", "'inner/0'"])) == ["w"]
    future = call("torch._utils._rebuild_tensor_v9", storage())
    assert loaded(saved(zip_file({"w": future})), warns=["'w'", "_rebuild_tensor_v9"]) == {}
    assert loaded(saved(zip_file({"w": Raw(tensor() + b"0N")})), warns=["'data/0'"]) == {}
    assert list(loaded(saved(legacy_file([tensor(on=storage(None))]) * 2), warns=["end of the file"])) == [
        "0"
    ]


def test_a_sharded_folder(tmp_path):
    tensors, places = {"a.weight": torch.randn(2), "b.weight": torch.randn(3)}, {}
    for number, (name, value) in enumerate(tensors.items(), 1):
        places[name] = f"pytorch_model-0000{number}-of-00002.bin"
        torch.save({name: value}, tmp_path / places[name])
    torch.save(argparse.Namespace(), tmp_path / "training_args.bin")
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same_bits(loaded(tmp_path), arrays(tensors))


@each_layout
def test_a_download_that_was_cut_off(save, saved, is_zip):
    data = save(Network().state_dict(), is_zip).read_bytes()
    for length in range(40, len(data), 97):
        with pytest.raises(bridge.FormatError, match="truncated"):
            bridge.load(saved(data[:length]))


def test_a_distributed_checkpoint_is_not_taken_for_its_last_tensor(tmp_path):
    from torch.distributed import checkpoint

    checkpoint.save(nn.Linear(2, 3).state_dict(), checkpoint_id=tmp_path, no_dist=True)
    with pytest.raises(bridge.FormatError, match="several archives"):
        bridge.load(tmp_path / "__0_0.distcp")


def test_other_archives_are_named(tmp_path):
    with torch.package.PackageExporter(tmp_path / "package.pt") as package:
        package.extern("**")
        package.save_pickle("model", "data.pkl", torch.ones(2))
    with pytest.raises(bridge.FormatError, match=r"torch\.package"):
        bridge.load(tmp_path / "package.pt")
