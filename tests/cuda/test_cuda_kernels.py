"""Copies within a device. The stand-in runs the kernels' own source, and NumPy gives the expected bits."""

import ml_dtypes
import numpy
import pytest
from device_cases import CASTS, INTEGERS, LAYOUT_TYPES, cast, hard_values, limits, random_views
from scene import WRITTEN, Producer, numbered, on_device, read_now, soon, values

import bridge
from bridge._cuda import kernels
from bridge.core.batch import plan_copy, run_copies


def copied(driver, tensor, dtype=None):
    """The bytes of its copy on the device."""
    result = bridge.to(tensor, bridge.Tensor, copy=True, dtype=dtype)
    assert (result.device, result.shape) == (tensor.device, tensor.shape)
    driver.finish()
    return driver.memory(result.data_ptr, result.nbytes).tobytes()


@pytest.mark.parametrize(("source", "wanted"), LAYOUT_TYPES)
def test_random_layouts(driver, source, wanted):
    for turn, view in enumerate(random_views(source, 100, 20000)):
        assert copied(driver, on_device(driver, view, turn % 2), wanted) == cast(view, wanted).tobytes()
    families = {name.partition("_")[0] for name in driver.launches}
    assert families == ({"gather"} if source == "complex128" else {"gather", "transpose"})
    assert (driver.calls["ModuleLoadData"], driver.calls["MemHostAlloc"], driver.host_waits()) == (2, 0, 0)


def test_every_cast(driver):
    wrong = []
    for source, wanted in CASTS:
        array = hard_values(source, wanted)
        if copied(driver, on_device(driver, array.copy()), wanted) != cast(array, wanted).tobytes():
            wrong.append((source.name, wanted.name))
    assert (wrong, driver.launches["gather_cast"]) == ([], len(CASTS))


def test_an_integer_that_does_not_fit_is_named_as_on_the_host(driver):
    tried = 0
    for source, wanted in CASTS:
        for value in (limits(wanted)[0] - 1, limits(wanted)[1] + 1) if wanted in INTEGERS else ():
            if limits(source)[0] <= value <= limits(source)[1]:
                with pytest.raises(bridge.DTypeError, match=f"the value {value} is outside"):
                    copied(driver, on_device(driver, numpy.array([0] * 40 + [value, 1], source)), wanted)
                tried += 1
    assert tried == 62


@pytest.mark.parametrize(("value", "fits"), [(65519, True), (numpy.inf, True), (-65520, False)])
def test_a_finite_value_may_have_to_stay_finite(driver, value, fits):
    copies = [
        plan_copy(on_device(driver, numpy.array([1, each], "f4")), "float16", "cuda", keep_finite=True)
        for each in (1, value, 2)
    ]
    if fits:
        run_copies(copies)
    else:
        with pytest.raises(bridge.DTypeError, match="65520"):
            run_copies(copies)
    assert [copy.failed for copy in copies] == [False, not fits, False]


@pytest.mark.parametrize(
    ("shape", "dtype", "cut", "kernel"),
    [
        ((130, 70), "f4", lambda x: x.T, "transpose_4"),
        ((70, 40, 3, 3), "i2", lambda x: x.transpose(2, 3, 1, 0), "transpose_2"),
        ((2, 64, 9, 9), "i8", lambda x: x.transpose(0, 2, 3, 1), "transpose_8"),
        ((70, 90), "u1", lambda x: x[::-1].T, "transpose_1"),
        ((70, 90, 4), "u1", lambda x: x.transpose(1, 0, 2), "transpose_4"),
        ((2, 30, 30, 3), "u1", lambda x: x.transpose(0, 3, 1, 2), "gather_1"),
        ((30, 40), "f4", lambda x: x[4:, 8:], "gather_16"),
        ((30, 40), "f4", lambda x: x[:, 2:], "gather_8"),
        ((2,) * 16, "u1", lambda x: x.T, "transpose_1"),
    ],
)
def test_the_kernel_that_a_layout_gets(driver, shape, dtype, cut, kernel):
    view = cut(numbered(shape, dtype))
    assert (copied(driver, on_device(driver, view)), driver.launches) == (view.tobytes(), {kernel: 1})


def test_a_dense_copy_needs_no_kernel(driver):
    array = numbered((3, 5), "f4")
    assert (copied(driver, on_device(driver, array)), driver.calls["ModuleLoadData"]) == (array.tobytes(), 0)


def test_a_copy_of_too_many_elements_is_cut_up(driver, monkeypatch):
    monkeypatch.setattr(kernels, "MOST_ELEMENTS", 1500)
    for view in random_views("i2", 30, 20000):
        for dtype in ("int16", "float32"):
            assert copied(driver, on_device(driver, view), dtype) == cast(view, dtype).tobytes()


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_elements_at_an_odd_address(driver, dtype):
    raw = on_device(driver, numbered((33,), "u1"))
    tensor = bridge.wrap(raw.data_ptr, "int64", 2, strides=[-2], offset=17, nbytes=33, device="cuda")
    assert (
        copied(driver, tensor, dtype) == numbered((33,), "u1")[1:].view("i8")[2::-2].astype(dtype).tobytes()
    )


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, "complex64"])
def test_casts_with_no_kernel_go_through_the_host(driver, dtype):
    view = numpy.linspace(-3, 3, 12, dtype="f4").reshape(3, 4).T
    assert copied(driver, on_device(driver, view), dtype) == cast(view, dtype).tobytes()


def test_the_tensors_of_a_container_share_launches(driver, target):
    arrays = [numbered((size,), "i2") for size in range(1, 201)]
    results = bridge.to([on_device(driver, x) for x in arrays], target(driver.new_stream()), dtype="int32")
    assert (driver.launches, driver.host_waits()) == ({"gather_cast": 3}, 0)
    assert [x.tolist() for x in values(results)] == [x.tolist() for x in arrays]


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_stack(driver, axis, dtype):
    arrays = [x.copy().T for x in numbered((100, 17, 20), "i2")]
    stacked = bridge.stack([on_device(driver, x, index=1) for x in arrays], axis=axis, dtype=dtype)
    assert (stacked.device, driver.launches.total(), driver.host_waits()) == ("cuda:1", 2, 0)
    assert values(stacked).tobytes() == cast(numpy.stack(arrays, axis), dtype or "i2").tobytes()


@pytest.mark.parametrize("axis", [0, 1])
def test_stack_from_everywhere_follows_each_producer(driver, axis):
    places = [("cuda", 0), ("cuda", 0), ("cuda", 1), ("cuda_host", 0), ("cuda_managed", 0)]
    producers = [Producer(driver, driver.new_stream(index=index), kind, index) for kind, index in places]
    parts = [numpy.array(WRITTEN, ">i2"), *(producer.tensor() for producer in producers)]
    stacked = bridge.stack(parts, axis=axis, dtype="int32")
    del parts
    assert (stacked.device, values(stacked).tolist()) == ("cuda:0", numpy.stack([WRITTEN] * 6, axis).tolist())
    assert soon(lambda: driver.finish() or all(producer.returns for producer in producers))


def test_a_stacked_tensor_is_ready_on_any_stream(driver):
    stacked = bridge.stack([Producer(driver, driver.new_stream()).tensor()])
    ready = bridge.view(stacked, stream=(consumer := driver.new_stream()))
    assert read_now(driver, consumer, ready.data_ptr) == WRITTEN
