"""Files that are written by hand, so that these tests also run where no framework is installed."""

import random
from collections import Counter

import ml_dtypes
import pytest
from files.formats import pickles
from files.formats.comparing import assert_same_bits, loaded
from files.formats.damage import ROUNDS, SEED, fuzzed, onnx_file, onnx_tensor
from files.formats.pickles import VALUES, Raw, call, legacy_file, storage, tensor, zip_file
from files.graphs.wire.protos import field, floats, tag

import bridge

pytestmark = pytest.mark.usefixtures("no_leaks")

# Protobuf lets a list come packed, one number at a time, or in a mixture of the two.
ONNX_LISTS = onnx_file(
    onnx_tensor([3], 1, field(4, floats(1, 2)), tag(4, 5) + floats(3)),
    onnx_tensor([3], 5, field(5, -1), field(5, b"\x02\x03")),
)


def test_python_2_and_old_builders(saved):
    def old(*layout, view=None):
        return call(
            "torch._utils._rebuild_tensor", storage(view, key=b"0", kind="torch.cuda.FloatStorage"), *layout
        )

    whole = old(0, (6,), (1,))
    element = call("numpy.dtype", b"f4", 0, 1, state=(3, b"<", None, None, None, -1, -1, 0))
    items = {
        "größe".encode(): whole,
        b"view": old(1, (2,), (1,), view=(b"9", 2, 3)),
        b"parameter": call("torch.nn.parameter.Parameter", whole),
        b"variable": call("torch.autograd.variable.Variable", state=(whole, None, None, True, False)),
        b"oldest": call("torch.FloatTensor", state=(storage(None), 0, (6,), (1,))),
        b"array": call(
            "numpy.core.multiarray._reconstruct", state=(1, (6,), element, False, VALUES.tobytes())
        ),
        b"instance": Raw(b"(" + pickles.name("old.Style") + b"o" + pickles.spelled({b"w": whole}) + b"b"),
    }
    found = loaded(
        saved(legacy_file(call("collections.OrderedDict", [list(pair) for pair in items.items()])))
    )
    names = ["größe", "parameter", "variable", "oldest", "array", "instance/w"]
    assert_same_bits(found, dict.fromkeys(names, VALUES) | {"view": VALUES[3:5]})


def test_a_tensor_from_xla(saved):
    value = call(
        "torch._utils._rebuild_device_tensor_from_cpu_tensor", tensor(), pickles.name("torch.bfloat16")
    )
    expected = VALUES.reshape(2, 3).astype(ml_dtypes.bfloat16)
    assert_same_bits(loaded(saved(zip_file({"w": value}))), {"w": expected})


def test_the_tar_format(saved):
    path = saved(pickles.tar_file())
    assert_same_bits(loaded(path), {"matrix": VALUES.reshape(2, 3), "vector": VALUES[3::2]})


def test_torchscript_that_declares_no_buffers(saved):
    module = call("__torch__.Net", state={"weight": tensor(), "mean": tensor()})
    code = {"code/__torch__.py": b'class Net(Module):\n  __parameters__ = ["weight", ]\n  mean : Tensor\n'}
    assert list(loaded(saved(zip_file(module, code)))) == ["weight", "mean"]


def test_onnx_lists_in_pieces(saved):
    assert {name: value.tolist() for name, value in loaded(saved(ONNX_LISTS)).items()} == {
        "w": [1, 2, 3],
        "w#2": [-1, 2, 3],
    }


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "data", [legacy_file({"w": [tensor(on=storage(None))]}), ONNX_LISTS], ids=["pt", "onnx"]
)
def test_damage_gives_values_or_a_format_error(tmp_path, data):
    rng, outcomes = random.Random(SEED), Counter()
    for _ in range(ROUNDS):
        (tmp_path / "model").write_bytes(fuzzed(rng, data))
        try:
            bridge.load(tmp_path / "model")
            outcomes["read"] += 1
        except bridge.FormatError:
            outcomes["refused"] += 1
    assert set(outcomes) == {"read", "refused"}
