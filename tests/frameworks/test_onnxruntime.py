import gc

import numpy
import onnxruntime
import pytest
from onnxruntime import OrtValue
from support.memory import Counted, address

import bridge
from bridge import DTypeError, LayoutError, _frameworks, explain, to, view
from bridge._frameworks import onnxruntime as adapter

pytestmark = pytest.mark.usefixtures("no_leaks")


def test_it_takes_the_routes_that_it_should():
    has_short_cut = _frameworks.use_private_calls and hasattr(adapter._native_class(), "from_dlpack")
    assert ("private" in adapter.routes()["receive"]) == has_short_cut


def test_a_value_keeps_its_array_alive_through_a_view():
    counted = Counted()
    kept = view(OrtValue.ortvalue_from_numpy(numpy.asarray(counted.tensor())))
    gc.collect()
    assert counted.calls == []
    del kept
    assert len(counted.calls) == 1


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_the_deallocator_runs_once_after_the_value(dtype):
    counted = Counted()
    values = [to(counted.tensor(dtype=dtype), "onnxruntime") for _ in range(50)]
    assert counted.calls == []
    del values
    assert len(counted.calls) == 50


def test_the_native_value_is_read_too():
    values = numpy.arange(3.0)
    value = OrtValue.ortvalue_from_numpy(values)
    assert address(to(value._get_c_value(), "numpy")) == address(values)


def test_an_update_does_not_reach_read_only_memory():
    source = numpy.frombuffer(bytes(8), "f4")
    value = to(source, "onnxruntime")
    value.update_inplace(numpy.ones(2, "f4"))
    assert (value.numpy().tolist(), source.tolist()) == ([1, 1], [0, 0])


def test_a_sparse_value_is_refused():
    device = onnxruntime.OrtDevice.make("cpu", 0)
    sparse = onnxruntime.SparseTensor.sparse_coo_from_numpy([4], numpy.ones(1), numpy.zeros(1, "i8"), device)
    with pytest.raises(LayoutError, match="not one dense tensor"):
        view(OrtValue.ort_value_from_sparse_tensor(sparse))


def test_a_refusal_names_the_release():
    source = bridge.zeros(2, "float8_e3m4")
    with pytest.raises(DTypeError, match=onnxruntime.__version__) as caught:
        to(source, "onnxruntime")
    assert explain(source, "onnxruntime").reason == str(caught.value)
