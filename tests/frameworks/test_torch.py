import contextlib
import re
import warnings
from multiprocessing.reduction import ForkingPickler

import ml_dtypes
import numpy
import pytest
import torch
from support.memory import Counted, address

import bridge
from bridge import CopyRequiredError, DeviceError, DTypeError, LayoutError, _frameworks, explain, to, view
from bridge._frameworks import torch as adapter
from bridge._frameworks.torch import internals
from bridge._frameworks.torch.storages import StorageHolder
from bridge.core.dtype_table import FLOAT8

pytestmark = pytest.mark.usefixtures("no_leaks")


class Tagged(torch.Tensor):
    pass


def test_it_takes_the_routes_that_it_should():
    private = _frameworks.use_private_calls
    has_exchange_api = hasattr(torch.Tensor, "__dlpack_c_exchange_api__")
    assert isinstance(adapter.reader_for(torch.Tensor), adapter.TorchSource) == private
    assert (internals.storage_holder() is not None) == private
    assert ("private" in adapter.routes()["read"]) == (private and has_exchange_api)
    assert ("exchange" in adapter.routes()["receive"]) == (private and has_exchange_api)
    assert (internals.overrides_off() is not contextlib.nullcontext) == private
    assert bool(internals.pytree_registry()) == private


def test_a_refusal_names_the_release():
    source = bridge.zeros(2, "float8_e3m4")
    with pytest.raises(DTypeError, match=re.escape(torch.__version__)) as caught:
        to(source, "torch")
    assert explain(source, "torch").reason == str(caught.value)


def write_through_numpy(x):
    hidden = x * 1
    to(hidden, "numpy")[0] = 5
    return hidden + 1


def write_to_the_source(x):
    hidden = x * 1
    array = to(hidden, "numpy")
    hidden.add_(1)
    return torch.as_tensor(array * 2)


def write_through_pytorch(x):
    array = x.numpy() * 1
    to(array, "torch").add_(1)
    return torch.as_tensor(array * 2)


def write_in_a_helper(x):
    can_compile_subclasses = hasattr(torch.compiler, "set_stance")

    def as_array(tensor):
        return numpy.asarray(view(tensor.as_subclass(Tagged) if can_compile_subclasses else tensor))

    hidden = x * 1
    as_array(hidden)[0] = 5
    return hidden + 1


@pytest.mark.filterwarnings("ignore:.*builtin")
@pytest.mark.parametrize(
    "model", [write_through_numpy, write_to_the_source, write_through_pytorch, write_in_a_helper]
)
def test_a_write_under_torch_compile_gives_what_eager_code_gives(model):
    compiled = torch.compile(model, backend="aot_eager")
    for x in (torch.ones(2), torch.full((2,), 3.0)):
        assert compiled(x).tolist() == model(x).tolist()
    assert torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")(x).tolist() == [4, 4]


@pytest.mark.filterwarnings("ignore:.*builtin")
def test_torch_compile_leaves_the_adapter_alone():
    graphs = []

    def model(x):
        return to(to(x.conj(), "numpy"), "torch", copy=True) * 2

    compiled = torch.compile(model, backend=lambda graph, _inputs: graphs.append(graph) or graph)
    assert compiled(torch.tensor([1 + 1j])).tolist() == [2 - 2j]
    assert len(graphs) == 2  # The conjugate, and the product.


@pytest.mark.parametrize(
    "dress",
    [lambda t: t, torch.nn.Parameter, lambda t: t.as_subclass(Tagged), lambda t: t.requires_grad_() * 1],
    ids=["plain", "parameter", "subclass", "with grad_fn"],
)
def test_writes_go_through_and_gradients_do_not_cross(dress):
    source = dress(torch.zeros(2, 3))
    array = to(source, "numpy", copy=False)
    array[1, 2] = 5
    back = to(array, torch, copy=False)
    back[0, 0] = 7
    assert source.tolist() == [[7, 0, 0], [0, 0, 5]]
    assert (type(back), back.requires_grad) == (torch.Tensor, False)
    assert to(source, "torch") is source


def test_inference_tensors():
    with torch.inference_mode():
        source = torch.ones(2)
    assert view(source).data_ptr == source.data_ptr()


@pytest.mark.parametrize("name", [name for name in ("bfloat16", *FLOAT8) if hasattr(torch, name)])
def test_narrow_floats_mean_the_same_in_numpy(name):
    source = torch.tensor([0.5, 2.0, 4.0]).to(getattr(torch, name))
    array = to(source, "numpy", copy=False)
    assert (array.dtype, array.astype("f4").tolist()) == (getattr(ml_dtypes, name), [0.5, 2.0, 4.0])
    assert bridge.dtype(source.dtype).name == name


@pytest.mark.parametrize(
    ("make", "kind", "values"),
    [
        (lambda: torch.tensor([1 + 2j]).conj(), "conjugate", [1 - 2j]),
        (lambda: torch.tensor([1 + 2j]).conj().imag, "negative", [-2]),
        (lambda: torch.nn.Parameter(torch.tensor([1 + 2j]).conj()), "conjugate", [1 - 2j]),
        (lambda: torch.tensor([1 + 2j]).conj().as_subclass(Tagged), "conjugate", [1 - 2j]),
        (lambda: torch._efficientzerotensor(2), "zero", [0, 0]),
        (lambda: torch._efficientzerotensor(8)[6:], "zero", [0, 0]),
    ],
)
def test_lazy_views_are_resolved_by_a_copy(make, kind, values):
    if kind == "zero" and not _frameworks.use_private_calls:
        assert "no memory" in explain(make(), "numpy").reason
        return
    assert to(make(), "numpy").tolist() == numpy.asarray(bridge.from_dlpack(make())).tolist() == values
    assert explain(make(), "numpy").action == "copy"
    with pytest.raises(CopyRequiredError, match=kind):
        view(make())


def freed(start=0, nbytes=0):
    tensor = torch.ones(1000)[start:]
    tensor.untyped_storage().resize_(nbytes)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(2)


@pytest.mark.parametrize(
    ("make", "error", "cause"),
    [
        (lambda: torch.eye(2).to_sparse(), LayoutError, "sparse"),
        (lambda: torch.eye(2).to_sparse_csr(), LayoutError, "sparse"),
        (lambda: torch.nested.nested_tensor([[1.0], [1.0, 2.0]]), LayoutError, "nested"),
        (lambda: torch.nested.nested_tensor([[1.0], [1.0, 2.0]], layout=torch.jagged), LayoutError, "nested"),
        (lambda: torch.ones(2, device="meta"), DeviceError, "meta"),
        (lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8), DTypeError, "quantized"),
        (lambda: torch.masked.masked_tensor(torch.ones(1), torch.tensor([True])), LayoutError, "masked"),
        (lambda: torch.empty(2, dtype=torch.bits8), DTypeError, "bits8"),
        (torch.nn.UninitializedParameter, LayoutError, "uninitialized"),
        (fake, LayoutError, "FakeTensor"),
        (freed, LayoutError, "freed"),
        (lambda: freed(start=10), LayoutError, "freed"),
        (lambda: freed(nbytes=8), LayoutError, "freed"),
    ],
)
def test_refusals(make, error, cause):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        source = make()
    with pytest.raises(error, match=cause):
        view(source)
    assert explain(source, "onnxruntime").action == "refuse"


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_tensor_under_a_transform_is_refused(transform):
    with pytest.raises(LayoutError, match="transformed"):
        transform(lambda x: view(x[1:]))(torch.ones(2, 2))


@pytest.mark.parametrize("name", [name for name in ("int4", "uint4") if hasattr(torch, name)])
def test_4_bit_integers_are_not_misread_as_bytes(name):
    assert view(torch.zeros(2, dtype=torch.int8).view(getattr(torch, name))).dtype.name == name


def test_read_only_memory():
    source = numpy.frombuffer(b"abcd", "u1")
    to(source, "torch").zero_()
    assert source.tobytes() == b"abcd"
    with pytest.raises(CopyRequiredError, match="share_readonly=True"):
        to(source, "torch", copy=False)
    assert to(source, "torch", copy=False, share_readonly=True).data_ptr() == address(source)


def test_a_foreign_byte_order_is_converted():
    assert to(numpy.array([1, 2], numpy.dtype("i4").newbyteorder()), "torch").tolist() == [1, 2]


def test_a_reversed_axis_of_one_row_is_shared():
    source = numpy.ones((1, 3))[::-1]
    assert to(source, "torch", copy=False).data_ptr() == address(source)


def test_the_default_device_does_not_matter():
    with torch.device("meta"):
        assert to(numpy.ones(2), "torch").tolist() == [1, 1]


@pytest.mark.parametrize("receive", [lambda t: to(t, "torch"), torch.from_dlpack])
def test_the_deallocator_waits_for_pytorch(receive):
    counted = Counted()
    row = receive(counted.tensor())[1]
    assert counted.calls == []
    del row
    assert len(counted.calls) == 1


@pytest.mark.parametrize("replace", [torch.Tensor.set_, lambda t, other: setattr(t, "data", other)])
def test_a_view_survives_its_source_taking_other_storage(replace):
    counted = Counted()
    source = to(counted.tensor(), "torch")
    kept = view(source)
    replace(source, torch.ones(9))
    assert counted.calls == []
    del kept
    assert len(counted.calls) == 1


MOVES = {
    "resize_": lambda tensor: tensor.resize_(1 << 20),
    "out=": lambda tensor: torch.arange(1 << 20, out=tensor.resize_(0)),
    "the storage's resize_": lambda tensor: tensor.untyped_storage().resize_(0),
    "share_memory_": torch.Tensor.share_memory_,
    "sending": lambda tensor: ForkingPickler.loads(ForkingPickler.dumps(tensor)),
}


@pytest.mark.filterwarnings("ignore:.*resized")
@pytest.mark.parametrize("dress", [torch.Tensor.detach, lambda t: t.as_subclass(Tagged)])
@pytest.mark.parametrize("move", MOVES)
def test_a_view_keeps_its_bytes_when_pytorch_moves_the_storage(move, dress):
    source = torch.full((100_000,), 7.0)
    kept = to(dress(source), "numpy")
    if not _frameworks.use_private_calls:
        assert not source.untyped_storage().resizable()
        return
    MOVES[move](source)
    assert source.untyped_storage().data_ptr() != address(kept)
    others = [torch.zeros(100_000) for _ in range(4)]
    assert address(kept) not in [other.data_ptr() for other in others]
    assert (kept == 7).all()


@pytest.mark.parametrize("last", ["view", "source"])
def test_moved_bytes_are_freed_once_after_their_last_holder(last):
    if not _frameworks.use_private_calls:
        pytest.skip("The public route refuses the move, as the test above checks.")
    counted = Counted()
    held = {"source": to(counted.tensor(), "torch")}
    held["view"] = [view(held["source"]), view(held["source"][1:])]
    if last == "view":
        held["source"].share_memory_()
    del held["source" if last == "view" else "view"]
    assert counted.calls == []
    del held[last]
    assert len(counted.calls) == 1


def test_shared_memory_is_still_recognised_after_a_view():
    source = torch.ones(4).share_memory_()
    kept = view(source)
    assert (source.is_shared(), source.share_memory_().data_ptr()) == (True, kept.data_ptr)


def test_a_storage_whose_deleter_must_stay_refuses_to_move_while_it_has_a_view():
    """As on a GPU, and for pinned memory."""
    borrowed, source = torch.frombuffer(bytearray(8), dtype=torch.int32), torch.ones(4)
    elsewhere = bridge.wrap(source.data_ptr(), "float32", 4, nbytes=16, device="cuda")
    holder = StorageHolder(torch.ones(1), borrowed, False, lambda tensor: True)
    holders = [holder(elsewhere, source), holder(elsewhere, source)]
    while holders:
        with pytest.raises(RuntimeError, match="not resizable"):
            source.untyped_storage().resize_(0)
        holders.pop()
    assert source.untyped_storage().resize_(0).nbytes() == 0


@pytest.mark.parametrize("dress", [torch.Tensor.detach, lambda t: t.as_subclass(Tagged)])
def test_a_write_to_a_lazy_clone_does_not_reach_its_original(dress):
    original = torch.ones(4)
    clone = original._lazy_clone()
    to(dress(clone), "numpy")[0] = 5
    assert (original.tolist(), clone.tolist()) == ([1, 1, 1, 1], [5, 1, 1, 1])


@pytest.mark.parametrize("writable", [True, False])
def test_asarray_does_not_misread_a_tensor(writable):
    source = numpy.arange(4, dtype="i4").reshape(2, 2)
    source.flags.writeable = writable
    with pytest.raises(RuntimeError, match="buffer"):
        torch.asarray(view(source))
    assert bytes(view(source)) == numpy.frombuffer(view(source), "u1").tobytes() == source.tobytes()


def test_a_state_dict_loads_after_a_round_trip():
    model = torch.nn.BatchNorm1d(3)
    state = model.state_dict()
    back = to(to(state, "numpy", copy=False), "torch", copy=False)
    assert back._metadata == state._metadata
    assert [t.data_ptr() for t in back.values()] == [t.data_ptr() for t in state.values()]
    assert not model.load_state_dict(back).missing_keys


def test_structured_results_keep_their_type():
    result = to(torch.tensor([[1, 3]]).max(1), "numpy")
    assert (result.values.tolist(), result.indices.tolist()) == ([3], [1])
