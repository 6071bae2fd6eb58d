"""Loading the driver, its errors, and the ends of a process."""

import ctypes
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
from scene import WRITTEN, Producer, Scheduler, on_device, queue_read, soon
from stand_in import Driver, declared_functions
from support.process import output_of, run_python

import bridge
from bridge._cuda import backlog, ring
from bridge._cuda import driver as loader

PRELUDE = """if True:
    import os, sys
    import bridge
    from bridge._cuda.driver import use_library
    from scene import *
    from stand_in import Driver
    driver = Driver()
    use_library(driver)
"""


def output_with_driver(code):
    return output_of(PRELUDE + code, env={"PYTHONPATH": str(Path(__file__).parent)})


@pytest.fixture(params=["could not be loaded", "CUDA_ERROR_NO_DEVICE"])
def why_no_driver(request, monkeypatch):
    monkeypatch.setattr(loader, "LIBRARY", "libcuda-that-is-missing.so")
    deviceless = Driver()
    deviceless.failing["Init"] = "NO_DEVICE"
    loader.use_library(deviceless if "NO_DEVICE" in request.param else None)
    yield request.param
    loader.use_library(None)


def test_importing_bridge_loads_no_cuda():
    code = "import sys, bridge; bridge.to(bytearray(2), 'numpy'); print('bridge._cuda' in sys.modules)"
    assert output_of(code) == "False"


def test_asking_for_cuda_with_no_driver(why_no_driver):
    carried = bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda")
    for ask in (
        lambda: bridge.empty(4, "uint8", device="cuda"),
        lambda: bridge.zeros(0, "uint8", device="cuda_host"),
        lambda: bridge.from_dlpack(numpy.ones(2), device="cuda"),
        lambda: bridge.to(carried, "numpy"),
        carried.copy,
    ):
        with pytest.raises(bridge.DeviceError, match=why_no_driver):
            ask()
    assert bridge.explain(carried, "numpy").action == "refuse"


def test_device_tensors_are_carried_with_no_driver(why_no_driver, no_leaks):
    tensor = bridge.view(bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda:5"), stream=7)
    again = bridge.view(tensor.__dlpack__(stream=2))
    assert (again.data_ptr, again.device) == (8192, "cuda:5")


def test_a_driver_that_is_too_old_is_not_passed_over():
    with pytest.raises(bridge.DeviceError, match="has no cuStreamIsCapturing"):
        loader.use_library(Driver(without=["StreamIsCapturing"]))


def test_a_device_that_is_not_there(driver):
    with pytest.raises(bridge.DeviceError, match=r"no cuda:2\. The number of CUDA devices is 2"):
        bridge.empty(4, "uint8", device="cuda:2")
    with pytest.raises(bridge.DeviceError, match="no cuda:2"):
        bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda:2").__dlpack__()


def use_everything(driver, stream):
    tensor = bridge.view(on_device(driver, numpy.ones((2, 2)).T), stream=stream)
    bridge.to(bridge.view(tensor, stream=1), "numpy")
    numpy.asarray(bridge.zeros(4, "uint8", device="cuda_managed"))
    bridge.empty(4, "uint8", device="cuda_host")
    bridge.from_dlpack(bridge.from_dlpack(numpy.ones(2), device="cuda:1"), device="cuda:0")
    Scheduler(driver).tensor()


REPORTED = re.compile(
    r"Primary|Ctx(Get|Push)Current|^Stream(?!Destroy)|^Event[CRS]|^Mem(?!Free|Alloc$|PoolTrim)|Module|LaunchK|Attribute$"
)


@pytest.mark.parametrize("function", [name for name, _, _ in declared_functions() if REPORTED.search(name)])
def test_a_failed_call_is_reported_and_leaks_nothing(driver, function):
    stream = driver.new_stream()
    driver.failing[function] = "INVALID_VALUE"
    with pytest.raises(bridge.DeviceError, match=r"CUDA could not .*: CUDA_ERROR_INVALID_VALUE"):
        use_everything(driver, stream)
    driver.failing.clear()
    use_everything(driver, stream)


def test_every_call_is_made_without_the_gil(driver, tmp_path):
    """Each function is reached through a C one that counts the calls made while holding it."""
    symbols = [symbol for _, symbol, _ in declared_functions() if not symbol.startswith("cuGetError")]
    parameters, arguments = ", ".join(f"long {name}" for name in "abcdefghijk"), ", ".join("abcdefghijk")
    (tmp_path / "spy.c").write_text(
        "int PyGILState_Check(void);\n"
        + "".join(
            f"int held_{symbol}; unsigned (*real_{symbol})({parameters});\n"
            f"unsigned {symbol}({parameters}) "
            f"{{ held_{symbol} += PyGILState_Check(); return real_{symbol}({arguments}); }}\n"
            for symbol in symbols
        )
    )
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    subprocess.run([*compiler, "-shared", "-fPIC", "spy.c", "-o", "spy.so"], cwd=tmp_path, check=True)
    spy = ctypes.CDLL(tmp_path / "spy.so")
    spy.cuGetErrorName = spy.cuGetErrorString = driver.cuGetErrorName
    for symbol in symbols:
        real = ctypes.cast(getattr(driver, symbol), ctypes.c_void_p)
        ctypes.c_void_p.in_dll(spy, f"real_{symbol}").value = real.value
    loader.use_library(spy)
    driver.thread.contexts.append(driver.contexts[0])
    use_everything(driver, driver.new_stream())
    interface = bridge.empty(4, "uint8", device="cuda").__cuda_array_interface__
    bridge.view(SimpleNamespace(__cuda_array_interface__={**interface, "data": (driver.allocate(4), False)}))
    driver.thread.contexts.pop()
    loader.wait_for_device(0)
    ring.empty_rings()
    with pytest.raises(MemoryError):
        bridge.empty(2**31, "uint8", device="cuda")
    backlog.drain()
    assert {name for name, _, _ in declared_functions() if not driver.calls[name]} == {
        "GetErrorString",
        "EventDestroy",
        "MemAlloc",
    }
    assert [symbol for symbol in symbols if ctypes.c_int.in_dll(spy, f"held_{symbol}").value] == []


@pytest.mark.parametrize("function", ["StreamIsCapturing", "EventRecord", "EventQuery"])
def test_memory_goes_back_once_the_context_has_failed(driver, function):
    producer = Producer(driver, driver.new_stream())
    held = bridge.view(producer.tensor(), stream=producer.stream)
    driver.failing[function] = driver.failing["CtxSynchronize"] = "ILLEGAL_ADDRESS"
    del held
    assert soon(lambda: producer.returns == 1)


@pytest.mark.parametrize("error", ["OUT_OF_MEMORY", "NOT_PERMITTED"])
def test_memory_stays_held_while_no_event_can_be_recorded(driver, error):
    producer = Producer(driver, driver.new_stream())
    first, second = (bridge.view(producer.tensor(), stream=producer.stream) for _ in range(2))
    seen = queue_read(driver, producer.stream, producer.address)
    driver.failing["EventRecord"] = error
    del first
    driver.failing.clear()
    driver.finish()
    assert (seen, producer.returns) == (WRITTEN, 0)
    del second
    assert producer.returns == 2


def test_memory_stays_held_while_its_event_cannot_be_queried(driver):
    producer = Producer(driver, driver.new_stream())
    held = bridge.view(producer.tensor(), stream=producer.stream)
    driver.failing["EventQuery"] = "NOT_PERMITTED"
    del held
    assert producer.returns == 0


def test_a_forked_child_never_calls_the_driver():
    output = output_with_driver("""
    producer = Producer(driver, driver.new_stream())
    held = [bridge.view(producer.tensor(), stream=2), bridge.zeros(4, "uint8", device="cuda")]
    bridge.view(producer.tensor(), stream=producer.stream)
    with driver.lock:
        child = os.fork()
    if child == 0:
        driver.calls.clear()
        held.clear()
        try:
            bridge.empty(4, "uint8", device="cuda")
        except bridge.DeviceError as error:
            print("spawn" in str(error), dict(driver.calls))
        sys.exit()
    print(os.waitpid(child, 0)[1])
    """)
    assert output.splitlines() == ["True {}", "0"]


def test_exit_neither_waits_for_the_device_nor_frees_what_it_reads():
    output = output_with_driver("""
    stream = driver.new_stream()
    stream.queue()
    bridge.view(bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda", deallocator=print), stream=stream)
    """)
    assert output == ""


def test_exit_handlers_still_order_their_work():
    code = """if True:
    import atexit
    atexit.register(lambda: print(bridge.to(bridge.view(producer.tensor(), stream=1), "numpy").tolist()))
    """
    output = output_of(
        f"{code}\n{PRELUDE}    producer = Producer(driver, driver.new_stream())",
        env={"PYTHONPATH": str(Path(__file__).parent)},
    )
    assert output == str(WRITTEN)


def test_tensors_that_outlive_their_modules_exit_quietly():
    # A module imported before bridge is cleared after it.
    code = """
    import stat
    stream = driver.new_stream()
    stream.queue()
    stat.held = [bridge.empty(4, "uint8", device="cuda")] + [
        bridge.view(bridge.wrap(8192, "uint8", 4, nbytes=4, device="cuda", deallocator=print), stream=named)
        for named in (stream, stream.handle, 2)
    ]
    """
    finished = run_python("-c", PRELUDE + code, env={"PYTHONPATH": str(Path(__file__).parent)})
    assert (finished.stdout, finished.stderr) == ("", "")
