"""The files beside this one were written by the first release, and must load in every later release."""

import functools
import pickle
from pathlib import Path

import numpy
import pytest
from support.process import output_of

import bridge


@pytest.fixture(params=[2, 5])
def stored(request):
    return pickle.loads(
        (Path(__file__).parent / f"public_types_protocol_{request.param}.pickle").read_bytes()
    )


def test_devices(stored):
    assert stored["device"] == bridge.Device("cuda:1")
    assert stored["dlpack_device"] == bridge.zeros(1, "int8").__dlpack_device__() == (1, 0)
    assert type(stored["dlpack_device"][0]) is type(bridge.zeros(1, "int8").__dlpack_device__()[0])


def test_dtypes(stored):
    assert stored["dtypes"] == list(map(bridge.dtype, ["bfloat16", "qint8", "int4_packed", "float32_x4"]))
    assert stored["data_type"] is bridge.DataType.DT_HALF


def test_a_route(stored):
    route = stored["route"]
    assert route == bridge.Route("copy", "a reason")
    assert (route.zero_copy, route.nbytes_copied, dict(route.parts), route.where) == (False, 0, {}, None)
    assert pickle.loads(pickle.dumps(route)) == route


def test_a_spec(stored):
    spec = stored["spec"]
    assert type(spec) is bridge.TensorSpec
    assert (spec.name, spec.dtype, spec.shape) == ("image", bridge.DataType.DT_FLOAT, (-1, 224))


def test_errors(stored):
    assert len(stored["errors"]) == 7
    for error in stored["errors"]:
        assert (type(error), error.args) == (getattr(bridge, type(error).__name__), ("a message",))


def test_public_functions_and_classes(stored):
    assert {"to", "view", "load_constants", "Tensor"} <= stored["names"].keys()
    assert all(value is getattr(bridge, name) for name, value in stored["names"].items())


def test_a_former_module_serves_a_pickle_that_imports_bridge_and_holds_no_other_name():
    code = """
        import pickle, sys
        print(pickle.loads(b"cbridge.graphs.loading\\nload_inputs\\n.").__name__)
        print(hasattr(sys.modules["bridge.graphs.loading"], "to"))
    """
    assert output_of(code).split() == ["load_inputs", "False"]


def test_a_new_pickle_of_a_function_names_only_the_package():
    pickled = pickle.dumps(functools.partial(bridge.view, b"ab"))
    assert b"bridge." not in pickled
    assert numpy.asarray(pickle.loads(pickled)()).tolist() == [97, 98]
